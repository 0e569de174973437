"""One process of a training job. The `train` job starts these; no rule does."""

import logging
import os
import sys
from functools import partial
from typing import Any

from voxloom.families.backend import WEIGHTS, Backend, backend_for
from voxloom.families.layer_cache import LayerCache
from voxloom.families.spec import ModelSpec
from voxloom.jobs.runner import Context, add_log_file
from voxloom.launch.devices import require_fit
from voxloom.launch.processes import SUPERVISOR, TIMING
from voxloom.project.inputs import training_job
from voxloom.project.project import Project
from voxloom.project.sweeps import why_pruned
from voxloom.training import worker
from voxloom.training.job import TrainingJob
from voxloom.training.loop import Trainer
from voxloom.training.rank_status import Reporter
from voxloom.training.task import Task
from voxloom.training.timed_trainer import TimedTrainer
from voxloom.util import terminal
from voxloom.util.errors import UnfitMachineError

log = logging.getLogger(__name__)


def run(context: Context, name: str, stage: str = "") -> None:
    worker.die_with(os.getppid(), int(os.environ.get(SUPERVISOR, os.getppid())))
    job, rank = training_job(context.project, name, stage), int(os.environ.get("RANK", "0"))

    # Standard output is the user's terminal; standard error, with its library noise, is a file.
    handler = terminal.Handler(sys.stdout)
    handler.setFormatter(logging.Formatter(f"[{job.name}] %(message)s"))
    logger = logging.getLogger("voxloom")
    logger.handlers = [handler]
    logger.setLevel(logging.INFO if rank == 0 else logging.WARNING)
    add_log_file(job.paths.log)

    reporter = Reporter(job.paths.live, rank)
    # One rank on each node looks at it, before anything touches a GPU.
    if os.environ.get("LOCAL_RANK", "0") == "0":
        try:
            require_fit(job.paths.folder, [job.settings])
        except UnfitMachineError as error:
            reporter.end("hopeless", str(error))
            sys.exit(1)

    def make_task() -> Task:
        backend = backend_for(ModelSpec.load(job.paths.spec), context.project.references.folder)
        backend.layer_cache = LayerCache(context.project.layer_cache(name))
        task = first_task(context.project, name, backend, job)
        (task.adapt if job.is_fine_tuned else task.calibrate)(job.train)
        for warning in backend.warnings(job) if rank == 0 else ():
            log.warning(warning)
        return task

    margin, prune = job.settings.drop_margin, None
    if margin is not None:
        prune = partial(why_pruned, context.project, name, stage, job.steps, margin)
    kind = TimedTrainer if TIMING in os.environ else Trainer
    worker.train_rank(job, make_task, reporter, prune, kind)


def first_task(project: Project, name: str, backend: Backend[Any, Any], job: TrainingJob) -> Task:
    """A training's task as it stands before step 1. The caller seeds torch."""
    task, prefix = backend.task(job.stage, job.warmup_steps), f"{job.stage}." if job.stage else ""
    if start := project.experiments[name].start_of(job.stage):
        new = backend.start_from(project.references.folder(start), task.modules, job.stage)
        log.info("The first weights are from %s; %d tokens or speakers are new.", start, new)
        task.token_tables = [key.removeprefix(prefix) for key in backend.tables()]
    elif backend.spec.codec:
        codec = project.paths.codec(project.codec_name(name))
        if (codec / WEIGHTS).exists():  # a timing on made-up data has only the codec's shape
            backend.start_from_codec(codec, task.modules)
    return task
