"""Average each training's checkpoints, and save the model as one movable folder."""

import json
import logging
import shutil

import torch
from torch import Tensor

from voxloom.config.paths import TRAINED_ON
from voxloom.families.backend import backend_for
from voxloom.families.spec import ModelSpec
from voxloom.jobs.rank import first_task
from voxloom.jobs.runner import Context
from voxloom.project import runs
from voxloom.project.inputs import spec_of, training_job
from voxloom.project.leaks import model_data
from voxloom.project.project import Project
from voxloom.project.saving import replacing_model
from voxloom.training import checkpoints, lora, run_folder
from voxloom.training.job import TrainingJob
from voxloom.training.metrics import read_metrics
from voxloom.training.optimizers import under
from voxloom.training.provenance import NAME, Provenance, averaged_path, provenance_path
from voxloom.training.run_record import RunRecord
from voxloom.util.errors import VoxloomError
from voxloom.util.files import read_json, write_text

log = logging.getLogger(__name__)
Modules = dict[str, dict[str, Tensor]]


def run(context: Context, name: str) -> None:
    project, paths = context.project, context.project.paths
    family = project.experiments[name].family
    modules: Modules = {}
    sources: list[tuple[TrainingJob, RunRecord, list[int]]] = []
    for stage in family.stages:
        job, finished = training_job(project, name, stage), runs.own_run(project, name, stage)
        prefix = f"{stage}." if stage else ""
        if not finished or not finished.is_usable(job.settings):
            raise VoxloomError(f"{job.paths.checkpoints} has no finished run. Run `snakemake`.")
        if saved := finished.saved_for(job.settings):
            steps, averaged = saved.steps, _saved_weights(saved, prefix, job)
        else:
            if finished.saved:  # only if run by hand, as the `train` job runs first
                run_folder.set_aside_model(job.paths)
            steps = checkpoints.steps_to_average(
                job.paths, read_json(job.paths.finished)["step"], job.settings
            )
            averaged = checkpoints.average(job.paths, steps)
            if job.is_fine_tuned and job.settings.may_freeze:
                averaged = _full_weights(project, name, job, averaged)
        for module, weights in averaged.items():
            modules.setdefault(module, {}).update({prefix + k: v for k, v in weights.items()})
        sources.append((job, finished.record, steps))
        log.info(
            'Experiment "%s": the model averages the checkpoints of steps %s.', job.name, steps
        )
    with replacing_model(paths.model(name)) as folder:
        spec_of(project, name, job.train).after_training().save(folder)
        for module, weights in modules.items():  # fine-tuning needs a discriminator's too
            checkpoints.save_tensors(folder / f"{module}.safetensors", weights, {})
        if family.needs_codec:
            shutil.copytree(paths.codec(project.codec_name(name)), folder / "codec")
    files = [paths.model(name) / f"{module}.safetensors" for module in sorted(modules)]
    for job, record, steps in sources:
        provenance = Provenance(record, steps, runs.averaging_of(job.settings), files)
        provenance.write(provenance_path(job.paths))
    model_data(project, name).save(project.paths.model(name) / TRAINED_ON)
    if len(family.stages) > 1:
        _join_metrics(project, name)


def _saved_weights(saved: Provenance, prefix: str, job: TrainingJob) -> Modules:
    """One stage's weights from the saved model, for a run whose checkpoints were deleted."""
    try:
        modules = {
            module: under(prefix, checkpoints.load_tensors(path)[0])
            for module, path in saved.modules.items()
        }
    except checkpoints.DamagedError as error:
        for path in provenance_path(job.paths), averaged_path(job.paths, NAME):
            path.unlink(missing_ok=True)
        raise VoxloomError(f"{error} Run `snakemake` to train the model again.") from None
    return {module: weights for module, weights in modules.items() if weights}


def _full_weights(project: Project, name: str, job: TrainingJob, trained: Modules) -> Modules:
    """Add the frozen weights, which no checkpoint holds, and merge the adapters."""
    torch.manual_seed(job.seed)  # as the trainer does, so a new token's frozen row is the same
    backend = backend_for(ModelSpec.load(job.paths.spec), project.references.folder)
    task = first_task(project, name, backend, job)
    return {
        key: lora.merged(module.state_dict() | trained.get(key, {}), job.settings.lora)
        for key, module in task.modules.items()
    }


def _join_metrics(project: Project, name: str) -> None:
    rows = (
        row | {"stage": stage}
        for stage in project.experiments[name].family.stages
        for row in read_metrics(project.paths.run(name, stage).metrics)
    )
    write_text(project.paths.run(name).metrics, "".join(json.dumps(row) + "\n" for row in rows))
