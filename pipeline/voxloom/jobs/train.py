"""Supervise one training job, from the first step or from the newest checkpoint that it can use."""

import logging
import os
import shutil
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from voxloom.config.paths import RunPaths
from voxloom.corpus.splits import TRAIN, SplitHistory
from voxloom.corpus.trained_on import TrainedOn
from voxloom.families.spec import ModelSpec
from voxloom.jobs.runner import Context, add_log_file
from voxloom.launch.processes import Layout
from voxloom.launch.supervisor import supervise
from voxloom.project import runs
from voxloom.project.inputs import spec_of, training_job
from voxloom.project.presets import prepared_hours, size_for
from voxloom.project.project import Project
from voxloom.training import run_folder
from voxloom.training.job import TrainingJob
from voxloom.training.run_record import RunRecord
from voxloom.util import hashing
from voxloom.util.errors import VoxloomError, duration
from voxloom.util.files import Record, atomic, write_json

log = logging.getLogger(__name__)
FINISHED_FORMAT = 1


def run(context: Context, name: str, stage: str = "") -> None:
    project, paths = context.project, context.project.paths.run(name, stage)
    add_log_file(paths.log)
    runs.set_aside_other_stages(project, name)
    with run_folder.locked(paths):
        run_folder.clear_last_attempt(paths)
        shutil.copyfile(context.settings, paths.settings)
        before = RunRecord.read(paths) if paths.saved_steps() else None
        record = _make_room(context, name, stage)
        job = training_job(project, name, stage)
        spec = spec_of(project, name, job.train)
        _check_speakers(job, spec)
        record = replace(record, auto=job.auto | {"hours": prepared_hours(project, name)})
        record.write(paths)
        end = _kept_end(job, name)
        if place := run_folder.set_aside_later_steps(paths, job.steps):
            log.warning("Checkpoints past step %d are set aside in %s.", job.steps, place)
        with atomic(paths.spec) as folder:
            spec.save(folder)
        if end or _is_complete(job, record):
            step = (end or _last(paths))["step"]
            log.info('Experiment "%s" is trained already, to step %d.', job.name, step)
        else:
            has_new_data = bool(before and before.changed_inputs(record.inputs))
            _add_to_trained_on(project, name, paths, has_new_data)
            if context.twin is not None:
                raise VoxloomError(
                    f'Experiment "{job.name}": the run that it was to take over has changed. Run '
                    "`snakemake` again."
                )
            _check_size(project, job, name)
            _supervise(context, job, name)
        end = end or _last(paths)
        replace(record, end=end | {"length": runs.length_of(job.settings)}).write(paths)
        write_json(paths.finished, {"format": FINISHED_FORMAT, **end})


def _last(paths: RunPaths) -> dict[str, object]:
    step = paths.saved_steps()[-1]  # before `steps`, if it stopped early or was dropped
    return {"step": step, "checkpoint": hashing.file_digest(paths.checkpoint(step))}


def _is_complete(job: TrainingJob, record: RunRecord) -> bool:
    if not (steps := job.paths.saved_steps()) or not record.end:
        return False
    run = runs.Run(job.name, job.stage, job.paths, record, steps[-1])
    is_intact = record.end.get("checkpoint") in (None, _last(job.paths)["checkpoint"])
    return is_intact and runs.is_complete(run, job.settings)


def _kept_end(job: TrainingJob, name: str) -> Record | None:
    """Where the run ended, if its saved model stands in for checkpoints that were deleted. A model
    that cannot, and that no checkpoints could make again, is set aside."""
    paths, run = job.paths, runs.run_at(job.paths, name, job.stage)
    if run and run.record.end and (saved := run.saved_for(job.settings)):
        run_folder.keep_averaged(saved, paths)
        return {key: value for key, value in run.record.end.items() if key != "length"}
    # Training on deletes the older checkpoints, as it was asked to.
    has_gone_on = run and run.record.end and run.step > run.record.end["step"]
    if not has_gone_on and runs.lacks_checkpoints(paths, job.settings):
        if place := run_folder.set_aside_model(paths):
            log.warning("The model is set aside in %s, because %s.", place, runs.NO_CHECKPOINTS)
        run_folder.forget_model(paths)
    return None


def _make_room(context: Context, name: str, stage: str) -> RunRecord:
    """Leave only checkpoints that can be resumed in the training's folder. Returns their record."""
    project, paths = context.project, context.project.paths.run(name, stage)
    wanted = runs.expected_record(project, name, stage)
    existing = runs.own_run(project, name, stage)
    twin, token = context.twin, context.forced
    if twin:
        chosen = runs.own_run(project, twin, stage)
        is_usable = existing and existing.is_usable(project.experiments[name].train_of(stage))
        is_same = existing and chosen and existing.record.end == chosen.record.end
        if existing and is_usable and is_same and existing.record.matches(wanted):
            chosen = existing
    elif token and twin is None:
        wanted.restart = token
        chosen = existing if existing and existing.record.restart == token else None
    else:
        spare = runs.spare_runs(project, name, stage, list(runs.all_runs(project)))
        chosen = runs.choose(project, name, stage, wanted, existing, spare)

    if not existing or chosen != existing:
        place = run_folder.set_aside(paths)
        if chosen:
            run_folder.take_over(chosen.paths, paths)
            if chosen.saved:
                run_folder.keep_averaged(chosen.saved, paths)
        if place:
            why = "; ".join(_causes(context, name, stage, existing, wanted)[:5])
            log.warning("The run in %s is set aside in %s, because %s.", paths.folder, place, why)
        if chosen:
            folder = chosen.paths.folder
            log.info("The run in %s has the same settings and data, and is taken over.", folder)
    elif existing.record.changed_inputs(wanted.inputs):
        log.warning("The data has changed, and the run goes on from step %d.", existing.step)
        return replace(wanted, auto=existing.record.auto, end=existing.record.end)
    if not chosen:
        wanted.write(paths)  # before `auto` is worked out, so that no earlier run's values are used
        return wanted
    kept = chosen.record
    return replace(wanted, auto=kept.auto, end=kept.end, restart=kept.restart)


def _causes(
    context: Context, name: str, stage: str, existing: runs.Run | None, wanted: RunRecord
) -> list[str]:
    if not existing:
        return ["it cannot be resumed"]
    project, record = context.project, existing.record
    found = runs.changed_settings(project, name, stage, record)
    found = found or runs.changed_inputs(project, name, record, wanted)
    if found and "hours" not in record.auto and record.changed_inputs(wanted.inputs):
        found.append(
            "if you changed nothing, this release reads the data differently (see CHANGELOG.md)"
        )
    if not found and not existing.step and not context.forced:
        return [runs.NO_CHECKPOINTS]
    return found or ["a new one is forced" if context.forced else "its twin has trained on"]


def _check_speakers(job: TrainingJob, spec: ModelSpec) -> None:
    if not (spec.speakers and job.paths.saved_steps() and job.paths.spec.is_dir()):
        return
    if ModelSpec.load(job.paths.spec).speakers != spec.speakers:
        raise VoxloomError(
            f'Experiment "{job.name}" cannot go on from its checkpoint, because its speakers have '
            "changed. Remove `on_new_data`; or keep it as it was, and fine-tune it on the new "
            "data in another experiment with `pretrained`."
        )


def _check_size(project: Project, job: TrainingJob, name: str) -> None:
    """The size was chosen before the corpus was imported, from an estimate that may be far off."""
    experiment, hours = project.experiments[name], prepared_hours(project, name)
    wanted = size_for(experiment.family, hours / 2)
    is_smallest = experiment.size == size_for(experiment.family, 0)
    is_too_small = is_smallest and wanted != experiment.size
    if experiment.is_unsized and is_too_small and not job.paths.saved_steps():
        raise VoxloomError(
            f'Experiment "{job.name}" has {duration(3600 * hours)} of audio, far more than was '
            f"foreseen when its size was chosen. Write `size: {size_for(experiment.family, hours)}`"
            f", or `size: {experiment.size}` to keep that."
        )


def _add_to_trained_on(project: Project, name: str, paths: RunPaths, has_new_data: bool) -> None:
    train, valid = project.fingerprints(name, "train"), project.fingerprints(name, "valid")
    known = [TrainedOn.of_splits(train, valid)]
    if paths.saved_steps() and paths.trained_on.exists():
        known.append(TrainedOn.load(paths.trained_on))
    elif paths.saved_steps() and has_new_data:
        # An earlier release began this run, and its manifests are in the history of the splits.
        files = map(project.split_history, project.corpora_with(name, "train"))
        for history in map(SplitHistory.load, filter(Path.exists, files)):
            rows = history.rows.select(history.splits == TRAIN)
            known.append(TrainedOn(rows, np.zeros(len(rows), bool)))
    TrainedOn.union(known).save(paths.trained_on)


def _supervise(context: Context, job: TrainingJob, name: str) -> None:
    cluster = context.project.config.cluster if "SLURM_JOB_ID" in os.environ else None
    node = cluster.node_for("train", job.settings.node) if cluster else None
    nodes, per_node = node.spread(job.settings.devices) if node else (1, job.settings.devices)
    arguments = ["job", "rank", str(context.settings), name, *filter(None, [job.stage])]
    began = time.monotonic()
    ending = supervise(job, Layout(nodes, per_node, context.threads), arguments)
    if node and node.price_per_hour:
        seconds = time.monotonic() - began
        cost = node.price_per_hour * nodes * per_node / (node.gpus or node.cpus) * seconds / 3600
        log.info("This job took %s, and its share of the nodes cost %.2f.", duration(seconds), cost)
    if ending.outcome != "finished":
        message = f'Experiment "{job.name}": {ending.message}'
        with suppress(OSError), job.paths.log.open("a", encoding="utf-8") as file:
            write_json(job.paths.ending, ending._asdict())
            file.write(f"{message}\n")
        raise VoxloomError(message)
