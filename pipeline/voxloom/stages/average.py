"""Average each training's last checkpoints, and save the model as one movable folder."""

import logging

from torch import Tensor

from voxloom.files import atomic, read_json
from voxloom.stages.jobs import blueprint_of, job_of
from voxloom.stages.runner import Context
from voxloom.training import checkpoints

log = logging.getLogger(__name__)


def run(context: Context, name: str) -> None:
    project = context.project
    weights: dict[str, Tensor] = {}
    for stage in project.experiments[name].family.stages:
        job = job_of(project, name, stage)
        last = read_json(job.paths.finished)["step"]
        steps = checkpoints.steps_to_average(job.paths.saved_steps(), last, job.settings)
        prefix = f"{stage}." if stage else ""
        weights |= {prefix + key: v for key, v in checkpoints.average(job.paths, steps).items()}
        log.info(
            'Experiment "%s": the model averages the checkpoints of steps %s.', job.name, steps
        )
    with atomic(project.paths.model(name)) as folder:
        blueprint_of(project, name, job.train).save(folder)
        checkpoints.save_tensors(folder / "model.safetensors", weights, {})
