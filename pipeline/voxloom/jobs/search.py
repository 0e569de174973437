"""Save an experiment's `decode` with its model, and tune the language model's weights."""

import logging
import shutil
from pathlib import Path

from voxloom.config.paths import TRAINED_ON, SearchPaths
from voxloom.corpus.trained_on import TrainedOn
from voxloom.data.cuts import read_cuts
from voxloom.families.decode_settings import FusedDecode, HotwordDecode, LanguageModel
from voxloom.families.lm_files import read_hotwords
from voxloom.families.model_folder import (
    FORMAT,
    SETTINGS,
    read_search,
    saved_files,
    search_checksums,
)
from voxloom.jobs.runner import Context
from voxloom.migrate.model_folders import adopt_search
from voxloom.project.leaks import Leaks, language_model_data
from voxloom.project.saving import replace_files, staging_for
from voxloom.util import hashing
from voxloom.util.files import Record, write_json, write_text

log = logging.getLogger(__name__)


def run(context: Context, name: str) -> None:
    project, model = context.project, context.project.paths.model(name)
    decode, paths = project.experiments[name].decode, SearchPaths(model)
    saved = decode.model_dump(mode="json", exclude={"hotwords"}, exclude_defaults=True)
    fused = decode if isinstance(decode, FusedDecode) else None
    biased = decode if isinstance(decode, HotwordDecode) else None
    hotwords = biased.hotwords if biased else None
    copied: list[Path] = []
    if source := project.inherited_search(name):
        source_folder = project.references.folder(source)
        saved, copied = read_search(source_folder), saved_files(source_folder)
        hotwords = saved.pop("hotwords", None)
        (saved.get("lm") or {}).pop("arpa", None)
    elif fused and fused.lm:
        lm_folder = project.paths.language_model(project.language_model_name(name))
        ngrams, arpa = lm_folder / paths.ngrams.name, lm_folder / paths.arpa.name
        copied = list(filter(Path.exists, [ngrams, arpa]))
        saved["lm"] = _weights(context, name, fused, fused.lm.model_copy(update={"arpa": ngrams}))
    if biased and biased.is_fused:
        saved |= biased.model_dump(include={"method", "beam"})
    lines = [f"{line}\n" for line in read_hotwords(hotwords)]

    adopt_search(model)
    checksums = search_checksums(model)
    # The config may name files that the user keeps in this very folder.
    configured = {path.resolve() for path in (biased.files if biased else ())}
    forgotten = [file for file in checksums.files if (model / file).resolve() in configured]
    checksums.update({}, forgotten)
    with staging_for(model.with_name("search")) as staging:
        staged = SearchPaths(staging)
        staged.folder.mkdir()
        for path in copied:
            shutil.copyfile(path, staged.folder / path.name)
        if fused and fused.lm:
            language_model_data(project, name, not fused.lm.arpa).save(staged.trained_on)
        if lines:
            write_text(staged.hotwords, "".join(lines))
        # Decoding depends on this file alone, so it must change when the others do.
        files = staged.ngrams, staged.hotwords, staged.trained_on
        digest = hashing.file_digest(*filter(Path.exists, files))
        settings = {"decode": saved, "has_hotwords": bool(lines), "digest": digest}
        write_json(staged.settings, {"format": FORMAT, **settings})
        if paths.hotwords.resolve() in configured:
            staged.hotwords.unlink(missing_ok=True)
        replace_files(checksums, staging, SETTINGS)


def _weights(context: Context, name: str, decode: FusedDecode, lm: LanguageModel) -> Record:
    project = context.project
    if not project.tunes_search(name):
        if lm.untuned:
            log.warning(
                'Experiment "%s" has no valid split to tune its language model on, so it takes %s.',
                *(name, _format_weights(lm.weights)),
            )
        return lm.weights
    import torch  # plain settings need none

    from voxloom.api.lm_weights import tuned
    from voxloom.launch.devices import one_device

    torch.set_num_threads(context.threads)
    with one_device(project.paths.output) as device:
        model = project.paths.model(name)
        leaks = Leaks(project, name, "valid", TrainedOn.load(model / TRAINED_ON))
        cuts = read_cuts(*project.manifests(name, "valid"))
        inputs = model, (cut for cut in cuts if leaks.is_everything or cut not in leaks)
        weights, plain, fused = tuned(*inputs, decode, lm, project.experiments[name].text, device)
    rates = f"{plain:.2%} WER without the language model, and {fused:.2%}"
    log.info('Experiment "%s", valid: %s with %s.', name, rates, _format_weights(weights))
    return weights


def _format_weights(weights: dict[str, float]) -> str:
    return ", ".join(f"{key} {value:g}" for key, value in weights.items())
