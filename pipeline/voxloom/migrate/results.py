"""Reads and upgrades the job records, runs and cuts that earlier releases left in the results."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from voxloom.config.paths import MODEL_FILES, OPTIONAL_MODEL_FILES, RunPaths
from voxloom.families.model_folder import DISCRIMINATOR_FILE, WEIGHTS, own_files
from voxloom.migrate.model_folders import SAME_JOB_SECONDS
from voxloom.project import runs
from voxloom.project.project import Project
from voxloom.training.provenance import Provenance, provenance_path, validated_steps
from voxloom.training.run_folder import is_running
from voxloom.training.run_record import NOT_RECORDED, RunRecord
from voxloom.util.errors import VoxloomError
from voxloom.util.files import read_records

if TYPE_CHECKING:
    from voxloom.workflow.job import Job
    from voxloom.workflow.schedule import Schedule


def upgrade_runs(schedule: Schedule) -> None:
    """Bring earlier releases' run records up to date while their inputs are still there."""
    for name in schedule.project.trained:
        for stage in schedule.project.experiments[name].trainings:
            _upgrade_run_record(schedule.project, name, stage)
            _add_provenance(schedule, name, stage)


def _upgrade_run_record(project: Project, name: str, stage: str) -> None:
    """Format 1 knew its first weights by whole files, which are about to be saved anew."""
    run = runs.own_run(project, name, stage)
    if not run or run.record.format > 1 or is_running(run.paths):
        return
    with suppress(OSError, VoxloomError):  # its data is not prepared
        if run.record.matches(now := runs.expected_record(project, name, stage)):
            inputs = now.inputs | {"noise": NOT_RECORDED}
            replace(now, inputs=inputs, end=run.record.end).write(run.paths)


def _add_provenance(schedule: Schedule, name: str, stage: str) -> None:
    """To a model that an earlier release saved, while its records still vouch for it."""
    project, paths = schedule.project, schedule.project.paths.run(name, stage)
    training, average = schedule.training(name, stage), schedule.average(name)
    if not has_model_without_provenance(paths) or not schedule.records.path(average).exists():
        return
    # That release saved no `trained_on`.
    if schedule.direct_cause(replace(average, undeclared=[]), has_inputs=False):
        return
    train, record = project.experiments[name].train_of(stage), RunRecord.read(paths)
    if not record:  # it went with the checkpoints
        has_data = all(read.path.exists() for read in training.inputs)
        if not has_data or schedule.direct_cause(training, has_inputs=False):
            return
        end = {"step": max(validated_steps(paths), default=1), "length": runs.length_of(train)}
        record = replace(runs.expected_record(project, name, stage), end=end)
    # A run that has begun again has no end, and one that has gone on has no `finished.json`.
    if not record.end or (paths.identity.exists() and not paths.finished.exists()):
        return
    steps = {*runs.likely_averaged(paths, record.end["step"], train), *paths.saved_steps()}
    model = project.paths.model(name)
    files = [model / file for file in own_files(model) if file in (WEIGHTS, DISCRIMINATOR_FILE)]
    provenance = Provenance(record, sorted(steps), runs.averaging_of(train), files)
    provenance.write(provenance_path(paths))


def has_model_without_provenance(paths: RunPaths) -> bool:
    """Whether an earlier release saved this run's model. One older than the metrics is not its."""
    try:
        saved = (paths.experiment / "model" / WEIGHTS).stat().st_mtime
        is_this_runs = paths.metrics.stat().st_mtime <= saved + SAME_JOB_SECONDS
    except OSError:
        return False
    return is_this_runs and not provenance_path(paths).exists()


def is_format1_import(job: Job) -> bool:
    """Of a job with no record. Format 1 kept none, and wrote cuts but not their fingerprints."""
    return job.kind == "import_corpus" and job.outputs[0].exists() and not job.outputs[-1].exists()


def files_once_hashed(model: Path) -> list[Path]:
    """Earlier releases chose a model's files by name alone, and so took some of the user's too."""
    names = MODEL_FILES + OPTIONAL_MODEL_FILES if (model / "model.yaml").exists() else ("",)
    found = (file for name in names for file in (model / name, *(model / name).glob("[!.]*")))
    return sorted(filter(Path.is_file, found))


def format1_location(output: Path, archives: str) -> list[str] | None:
    """The output folder and the working directory when the cuts were written. Format 1 did not
    store them, but the cuts of an archive, which the glob `archives` finds, name that archive."""
    for file in output.glob(f"{archives}.jsonl.gz"):
        with suppress(OSError, ValueError, LookupError, EOFError, StopIteration):
            archive = Path(next(read_records(file))["features"]["storage_path"])
            old = str(archive.parents[len(file.relative_to(output).parts) - 1])
            is_relative = not output.is_absolute() and old.endswith(f"/{output}")
            return [old, old.removesuffix(f"/{output}") if is_relative else str(Path.cwd())]
    return None
