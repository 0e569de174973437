"""One process of a training job. The `train` job starts these; no rule does."""

import logging
import os
import sys
from functools import partial

from voxloom.families.backend import backend_for
from voxloom.families.spec import ModelSpec
from voxloom.jobs.first_task import first_task
from voxloom.jobs.runner import Context, add_log_file
from voxloom.launch.devices import require_fit
from voxloom.launch.errors import UnfitMachineError
from voxloom.launch.processes import SUPERVISOR
from voxloom.project.inputs import training_job
from voxloom.project.rivals import rivals
from voxloom.training import worker
from voxloom.training.status import Reporter
from voxloom.training.task import Task
from voxloom.util import terminal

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
        backend = backend_for(ModelSpec.load(job.paths.spec))
        task = first_task(context.project, name, backend, job)
        (task.adapt if job.is_fine_tuned else task.calibrate)(job.train)
        for warning in backend.warnings(job) if rank == 0 else ():
            log.warning(warning)
        return task

    worker.work(job, make_task, reporter, partial(rivals, context.project, name, stage))
