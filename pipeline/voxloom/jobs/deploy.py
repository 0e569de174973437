"""Export a model for a runtime, and score it there against Voxloom's own score."""

import logging
from collections import defaultdict

import torch
from rapidfuzz.distance import Levenshtein

from voxloom.api.export import exported
from voxloom.api.piper_runtime import Piper
from voxloom.api.runtimes import Exported
from voxloom.config.deploy import Runtime
from voxloom.data.cuts import FORMAT, Cut
from voxloom.data.index import speaker_number
from voxloom.data.preprocess import samples_of
from voxloom.evaluation.compare import paired_test
from voxloom.evaluation.decoding import respell, scored_cuts
from voxloom.evaluation.judge import Judge
from voxloom.families.model_folder import search_settings
from voxloom.families.spec import ModelSpec
from voxloom.jobs.runner import Context
from voxloom.scoring.error_rates import error_rates
from voxloom.text.g2p.lexicon import as_written
from voxloom.text.languages import closest_language
from voxloom.text.normalize import Normalizer
from voxloom.text.words import split_words
from voxloom.util.errors import VoxloomError, count
from voxloom.util.files import Record, read_records, write_json, write_tsv
from voxloom.util.terminal import tracked

log = logging.getLogger(__name__)
TOLERATED_GAP = 0.01  # of WER, however sure it is
SHERPA_TOKENS_A_SECOND = 6  # at which it stops a model that writes token by token
PIPER_CAUSE = (
    "Piper reads all text with espeak-ng in the voice's one language, and has no lexicon. For "
    "Mandarin or mixed text, use sherpa-onnx."
)


def run(context: Context, name: str, runtime_name: str) -> None:
    project, paths, runtime = context.project, context.project.paths, Runtime.named(runtime_name)
    split, folder = project.deployed_split(name), paths.deployed(name, runtime_name)
    if cure := runtime.how_to_install():
        raise VoxloomError(f'Experiment "{name}": `deploy` needs {runtime.program}. {cure}')
    *ours, _ = read_records(paths.decoded(name, split))
    if not ours:
        raise VoxloomError(f'Experiment "{name}": {split} has nothing to score. Add other audio.')
    torch.set_num_threads(context.threads)
    files, export = exported(paths.model(name), folder, runtime.format, runtime.int8)
    cuts = {cut.id: cut for cut in scored_cuts(project, name, split)}
    label = f"running {name} in {runtime_name}"
    if runtime.role == "speaks":
        piper = Piper(next(path for path in files if path.suffix == ".onnx"))
        texts, seconds = _heard(context, name, piper, ours, cuts, label), piper.seconds
    elif export:
        export.threads = context.threads
        texts, seconds = _transcribed(context, name, export, ours, cuts, label), export.seconds
    else:
        raise VoxloomError(f'Experiment "{name}": {runtime.program} has no loader for this model.')
    scored = Normalizer(project.experiments[name].text).scored
    theirs = [row | {"hypothesis": scored(texts[row["id"]], row["language"])} for row in ours]
    respell(theirs)
    rows = (
        [a["id"], a["reference"], b["hypothesis"], a["hypothesis"]]
        for a, b in zip(ours, theirs, strict=True)
    )
    table = folder.with_name(f"{runtime_name}.tsv")  # not in the export, which may be published
    write_tsv(table, ("id", "reference", "hypothesis", "in_voxloom"), rows)

    scores, own = (
        error_rates([(row["reference"], row["hypothesis"]) for row in rows], True)
        for rows in (theirs, ours)
    )
    changes = [_errors(b) - _errors(a) for a, b in zip(ours, theirs, strict=True)]
    speakers = [cuts[row["id"]].named_speaker for row in ours]
    gap = paired_test(changes, scores["words"]["reference"], speakers)
    factor = seconds / sum(cuts[row["id"]].duration for row in ours)
    outcome = f"WER {scores['wer']:.2%} in {runtime_name}, against {own['wer']:.2%} in Voxloom"
    if gap["difference"] > TOLERATED_GAP and gap["interval_95"][0] > 0:
        by_cut = {cuts[row["id"]]: change for row, change in zip(ours, changes, strict=True)}
        cause = _cause(context, name, runtime, export, by_cut) if export else PIPER_CAUSE
        raise VoxloomError(
            f'Experiment "{name}", {split}: {outcome}, which is beyond the noise. {cause} The '
            f"export is in {folder}, and both transcripts are in {table}."
        )
    about = {"format": FORMAT, "runtime": runtime_name, "split": split, "utterances": len(ours)}
    speed = {"real_time_factor": factor, "threads": context.threads}
    beside = {"voxloom_wer": own["wer"], "gap_interval_95": gap["interval_95"]}
    write_json(paths.deployed_scores(name, runtime_name), about | scores | speed | beside)
    log.info("%s, %s: %s, at a real-time factor of %.3f.", name, split, outcome, factor)


def _transcribed(
    context: Context,
    name: str,
    export: Exported,
    ours: list[Record],
    cuts: dict[str, Cut],
    label: str,
) -> dict[str, str]:
    """A text for each of `ours`, by id. The runtime is told the language that Voxloom used."""
    experiment, usage = context.project.experiments[name], export.usage
    by_language, texts = defaultdict[str, list[str]](list), dict[str, str]()
    for row in ours:
        named = row["language"] if "," not in row["language"] else ""
        known = closest_language(named, usage.known_languages) if named else None
        by_language[known or usage.language].append(row["id"])
    for language, ids in by_language.items():
        audio = (samples_of(cuts[key], usage.sample_rate, experiment.features) for key in ids)
        texts |= zip(
            ids, tracked(export.transcribe(audio, language), label, ids.__len__), strict=True
        )
    return texts


def _heard(
    context: Context, name: str, piper: Piper, ours: list[Record], cuts: dict[str, Cut], label: str
) -> dict[str, str]:
    """What the judge hears when Piper speaks each of `ours`, by id."""
    project, by_speaker = context.project, defaultdict[int, list[Record]](list)
    judge = Judge(project, name, project.deployed_split(name), "cpu")
    speakers = ModelSpec.load(project.paths.model(name)).speakers
    known = sorted(speakers)
    for row in ours:
        by_speaker[speakers.index(known[speaker_number(row["speaker"], known)])].append(row)
    texts = {}
    for speaker, rows in by_speaker.items():
        said = [as_written(cuts[row["id"]].text) for row in rows]
        audio = tracked(piper.speak(said, speaker, judge.rate), label, rows.__len__)
        for row, samples in zip(rows, audio, strict=True):
            texts[row["id"]] = judge.texts([samples], judge.rate, [row["language"]])[0]
    return texts


def _errors(row: Record) -> int:
    return Levenshtein.distance(split_words(row["reference"]), split_words(row["hypothesis"]))


def _cause(
    context: Context, name: str, runtime: Runtime, export: Exported, changes: dict[Cut, int]
) -> str:
    """The likeliest reason why the runtime makes more errors, and what to do about it."""
    project, window = context.project, export.usage.window_seconds
    decode = search_settings(project.paths.model(name), project.experiments[name].family, {})
    long = [change for cut, change in changes.items() if window and cut.duration > window - 0.5]
    if 2 * sum(long) > sum(changes.values()):
        return (
            f"Most of the gap is in {count(len(long), 'utterance')} of {window:g} s or more, which "
            f"{runtime.program} cuts off or cuts badly. Cut long audio at its pauses first."
        )
    if getattr(decode, "lm", None):
        return f"Voxloom's score is with a language model, and {runtime.program} takes none."
    if getattr(decode, "hotwords", None):
        use = "uses in another way" if export.usage.has_hotwords else "does not take for this model"
        return f"Voxloom's score is with hotwords, which {runtime.program} {use}."
    if getattr(decode, "prompt", None):
        return "Voxloom's score is with a `prompt`, which an export does not hold."
    if runtime.int8:
        return f"The likely cause is int8. Deploy to `{runtime.program}`, in full precision."
    if runtime.program == "sherpa-onnx" and window:
        return (
            f"sherpa-onnx is greedy, and stops at {SHERPA_TOKENS_A_SECOND} tokens a second, "
            "which is too few for some scripts. Try faster-whisper."
        )
    return (
        f"{runtime.program} has its own search, and does not skip silence or decode again as "
        "Voxloom does. See where the transcripts differ."
    )
