"""Finding the runs in the results, choosing the one to resume, and explaining restarts."""

import hashlib
import logging
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from voxloom.config.base import Settings
from voxloom.config.data import Filter
from voxloom.config.feature_stores import ORIGINAL
from voxloom.config.paths import MODEL_FILES, RunPaths, is_published, published_weights
from voxloom.config.text import Text, Tokens
from voxloom.config.train import FREE_TO_CHANGE, Train
from voxloom.families.base import CodecShape
from voxloom.migrate.settings import FIRST_WEIGHTS
from voxloom.project.project import Project
from voxloom.text.tokenizers.files import TokenizerFiles
from voxloom.training import run_folder
from voxloom.training.provenance import NAME, Provenance, validated_steps
from voxloom.training.run_record import RunRecord
from voxloom.util import hashing
from voxloom.util.errors import DamagedFileError, changes
from voxloom.util.files import Record, read_json, reading

log = logging.getLogger(__name__)
DATA_SETTINGS = {"corpus", "augment", "filter", "text", "tokens", "codec"}
INPUTS = {
    "data": "rows of train changed",
    "tokens": "its tokens changed",
    "codec": "its codec changed",
    "noise": "its noise or impulse responses changed",
    "models": "a model that it trains with changed",
    "start": "the weights that it starts from changed",
}
NO_CHECKPOINTS = "its checkpoints were deleted"
NEW_DATA = {"data", "noise"}  # the changes that `on_new_data: continue` allows


class Run(NamedTuple):
    """A folder with checkpoints, or with the model of a run whose checkpoints were deleted."""

    experiment: str
    stage: str
    paths: RunPaths
    record: RunRecord
    step: int  # of its newest checkpoint, or 0
    saved: Provenance | None = None  # its model, if the checkpoints to average are gone

    @property
    def is_set_aside(self) -> bool:
        return self.paths.experiment.parent.name == "set-aside"

    @property
    def reached(self) -> int:
        """The last step that it has weights of."""
        return max(self.step, self.record.end["step"] if self.saved and self.record.end else 0)

    @property
    def spec(self) -> Path:
        """The folder with its tokenizer."""
        return self.paths.spec if self.paths.spec.is_dir() else self.paths.experiment / "model"

    def saved_for(self, train: Train) -> Provenance | None:
        """The saved model, if these settings would average the same checkpoints."""
        return self.saved if self.saved and self.saved.averaging == averaging_of(train) else None

    def is_usable(self, train: Train) -> bool:
        return bool(self.step or self.saved_for(train))


def run_at(paths: RunPaths, experiment: str, stage: str) -> Run | None:
    steps, saved = paths.saved_steps(), Provenance.read(paths)
    record = RunRecord.read(paths) if steps else saved.record if saved else None
    if not record:
        return None
    if saved and (not saved.is_of(record) or _has_steps(paths, saved.steps)):
        saved = None
    return Run(experiment, stage, paths, record, max(steps, default=0), saved)


def lacks_checkpoints(paths: RunPaths, train: Train) -> bool:
    """Whether any checkpoint that the finished run's model averages has been deleted."""
    if not (run := run_at(paths, "", paths.stage)) or run.saved:
        return True
    if not run.record.end or Provenance.read(paths):
        return False
    return not _has_steps(paths, likely_averaged(paths, run.record.end["step"], train))


def _has_steps(paths: RunPaths, steps: list[int]) -> bool:
    """A checkpoint may also have been emptied, or be a link to a scratch disk that was purged."""
    return all(path.is_file() and path.stat().st_size for path in map(paths.checkpoint, steps))


def likely_averaged(paths: RunPaths, last: int, train: Train) -> list[int]:
    """For a model with no provenance: the steps that are averaged unless validation turns worse."""
    late = (step for step in validated_steps(paths) if 2 * last / 3 <= step < last)
    return [*late, last][-train.average :]


def set_aside_other_stages(project: Project, name: str) -> None:
    """Set aside the runs of stages that a change of family, or `train: false`, has orphaned."""
    for stage in stages_in(project.paths.experiment(name)):
        paths = project.paths.run(name, stage)
        if stage not in project.experiments[name].trainings and run_folder.has_run(paths):
            with run_folder.locked(paths):
                place = run_folder.has_run(paths) and run_folder.set_aside(paths)
            if place:
                log.warning("A run that %s no longer trains is set aside in %s.", name, place)


def own_run(project: Project, name: str, stage: str) -> Run | None:
    return run_at(project.paths.run(name, stage), name, stage)


def own_record(project: Project, name: str, stage: str) -> RunRecord | None:
    """The record of the run in this training's folder, if it has the config's settings."""
    record = RunRecord.read(project.paths.run(name, stage))
    return record if record and record.settings == project.run_settings(name, stage) else None


def own_pace(project: Project, name: str, stage: str) -> Record | None:
    """The timings of that run, with the mean seconds per step."""
    path = project.paths.run(name, stage).pace
    if not (own_record(project, name, stage) and path.exists()):
        return None
    with suppress(DamagedFileError), reading(path):  # it only improves an estimate
        pace = read_json(path)
        return pace | {"step_seconds": sum(pace["seconds"].values()) / pace["steps_timed"]}
    return None


def is_on_present_data(project: Project, name: str, record: RunRecord) -> bool:
    """Whether the run trained on the rows that this experiment has now."""
    index = project.paths.index(project.index_name(name)) / "train.json"
    return index.exists() and read_json(index)["digest"] == record.inputs["data"]


def stages_in(experiment: Path) -> list[str]:
    """The stages that this folder has had runs of, under any family."""
    inner = (folder.name for folder in experiment.glob("checkpoints/*") if folder.is_dir())
    aside = (folder.parent.name for folder in experiment.glob("*/set-aside"))
    saved = (path.parent.name for path in experiment.glob(f"*/{NAME}"))
    return ["", *sorted({*inner, *aside, *saved} - {"blueprint", "model", "checkpoints", "eval"})]


def all_runs(project: Project) -> Iterator[Run]:
    for experiment in sorted(project.paths.experiment("").glob("[!.]*")):
        for stage in stages_in(experiment):
            here = RunPaths(experiment, stage)
            for paths in here, *map(RunPaths, sorted(here.set_aside.glob("*"))):
                if run := run_at(paths, experiment.name, stage):
                    yield run


def spare_runs(project: Project, name: str, stage: str, runs: list[Run]) -> list[Run]:
    """Runs with this training's settings that no experiment of the config is using, furthest
    first: those of a renamed experiment, and those that were set aside."""
    settings, options = project.run_settings(name, stage), _options(project, name, stage)

    def is_spare(run: Run) -> bool:
        if run.is_set_aside:
            return True
        other = project.experiments.get(run.experiment)
        is_used = other and stage in other.trainings
        if is_used and project.run_settings(run.experiment, stage) == run.record.settings:
            return False
        # Another config may be comparing, say, two precisions under two names.
        return run.record.options in ("", options) and not run_folder.is_running(run.paths)

    matching = (run for run in runs if run.stage == stage and run.record.settings == settings)
    usable = (run for run in matching if run.is_usable(project.experiments[name].train_of(stage)))
    return sorted(filter(is_spare, usable), key=lambda run: -run.reached)


def _options(project: Project, name: str, stage: str) -> str:
    train = project.experiments[name].train_of(stage)
    free = set(FREE_TO_CHANGE) - {"steps", "epochs"}
    return hashing.key(train.model_dump(mode="json", include=free, exclude_defaults=True))


def length_of(train: Train) -> Record:
    """The settings that decide when a run ends."""
    patience = train.patience if train.early_stop else None
    length = {"steps": train.steps, "epochs": train.epochs, "early_stop": train.early_stop}
    pruning = {} if train.drop_margin is None else {"drop_margin": train.drop_margin}
    return length | {"patience": patience} | pruning


def averaging_of(train: Train) -> Record:
    """The settings that decide which checkpoints make the model."""
    chosen = {
        "average": train.average,
        "best_margin": train.best_margin,
        "length": length_of(train),
    }
    return chosen | ({} if train.blends == (1,) else {"blends": list(train.blends_for())})


def is_complete(run: Run, train: Train) -> bool:
    """Whether the run has ended where these settings end it."""
    if run.saved_for(train):
        return True
    end = run.record.end
    if not end or end["step"] != run.step:
        return False
    return end.get("length") == length_of(train) or run.step == train.steps


def data_settings(project: Project, name: str) -> Record:
    experiment = project.experiments[name]
    settings = experiment.model_dump(mode="json", include=DATA_SETTINGS)
    # Only when set, as the records of older runs lack the key.
    return settings | ({"augment_on_the_fly": True} if experiment.augment_on_the_fly else {})


def expected_record(project: Project, name: str, stage: str) -> RunRecord:
    """The record that a new run would get. Its data must be prepared."""
    experiment, paths = project.experiments[name], project.paths
    symbols = TokenizerFiles.read(paths.tokenizer(project.tokens_name(name))).symbols
    inputs = {
        "data": read_json(paths.index(project.index_name(name)) / "train.json")["digest"],
        "tokens": hashing.key(symbols),
    }
    if experiment.family.needs_codec:
        inputs["codec"] = CodecShape.load(paths.codec(project.codec_name(name))).digest
    if noise := _noise_digests(project, name):
        inputs["noise"] = hashing.key(noise)
    needed = experiment.family_models
    if folders := [project.references.folder(m.reference) for m in needed if m.in_training]:
        inputs["models"] = hashing.key(list(map(_weights_digest, folders)))
    if reference := experiment.start_of(stage):
        folder = project.references.folder(reference)
        inputs["start"] = _weights_digest(folder)
        if not is_published(folder):
            inputs[FIRST_WEIGHTS] = hashing.file_digest(*(folder / name for name in MODEL_FILES))
        elif project.references.is_on_hub(reference):
            inputs["revision"] = project.references.revision(reference) or ""
    return RunRecord(
        project.run_settings(name, stage),
        inputs,
        experiment.preset.as_json(),
        data_settings=data_settings(project, name),
        options=_options(project, name, stage),
    )


def _noise_digests(project: Project, name: str) -> list[str]:
    """Digests of its noise and impulse responses, as the feature jobs recorded them."""
    stores = project.stores_of(name, "train")
    by_store = (read_json(store.markers[0]).get("noise", {}) for store in stores)
    pairs = (pair for digests in by_store for pair in digests.items())
    return sorted({digest for copy, digest in pairs if copy != ORIGINAL})


def _weights_digest(folder: Path) -> str:
    """Without the file's header, so that the same weights in a later format change nothing."""
    if is_published(folder):
        return hashing.file_digest(*published_weights(folder))
    with (folder / "model.safetensors").open("rb") as file:
        file.seek(8 + int.from_bytes(file.read(8), "little") % 2**32)
        weights = hashlib.file_digest(file, "sha256").hexdigest()
    return hashing.key(weights, TokenizerFiles.read(folder).symbols)


def changed_settings(project: Project, name: str, stage: str, record: RunRecord) -> list[str]:
    old, new = dict(record.settings), project.run_settings(name, stage)
    for key in "model", "size":  # everything else would differ too
        if old[key] != new[key]:
            return list(changes({key: old[key]}, {key: new[key]}))
    family = project.experiments[name].family
    for key, kind in ("features", family.features), ("arch", family.arch), ("train", Train):
        old[key], new[key] = _with_defaults(kind, old[key]), _with_defaults(kind, new[key])
    return list(changes(old, new))


def _with_defaults(kind: type[Settings], stored: Record) -> Record:
    """A record leaves defaults out, and the message names them too."""
    try:
        return kind.model_validate(stored).model_dump(mode="json")
    except ValueError:
        return stored


def changed_data_settings(project: Project, name: str, record: RunRecord) -> list[str]:
    old = dict(record.data_settings)
    for key, kind in ("tokens", Tokens), ("text", Text), ("filter", Filter):  # fields get added
        old |= {key: _with_defaults(kind, old[key])} if key in old else {}
    return list(changes(old, data_settings(project, name))) if old else []


def changed_inputs(project: Project, name: str, record: RunRecord, now: RunRecord) -> list[str]:
    """The settings that changed its inputs if any did, or else the inputs themselves."""
    changed = record.changed_inputs(now.inputs)
    if "data" in changed and "start" not in changed:
        changed = ["data"]  # tokens follow from the rows
    causes = changed_data_settings(project, name, record) if changed else []
    return causes or [INPUTS[key] for key in changed]


def can_resume(train: Train, record: RunRecord, now: RunRecord) -> bool:
    """Whether the run is resumed: it is unchanged, or it may continue with new data."""
    allowed = NEW_DATA if train.on_new_data == "continue" else set()
    return record.settings == now.settings and set(record.changed_inputs(now.inputs)) <= allowed


def choose(
    project: Project, name: str, stage: str, now: RunRecord, current: Run | None, spare: list[Run]
) -> Run | None:
    """The training's own run if it can resume, or else the furthest matching spare run."""
    train = project.experiments[name].train_of(stage)
    if current and current.is_usable(train) and can_resume(train, current.record, now):
        return current
    return next((run for run in spare if run.record.matches(now)), None)
