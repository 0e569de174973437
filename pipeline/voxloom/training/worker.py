"""One rank's process: it trains, and reports to the supervisor how that ended."""

import faulthandler
import gc
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import psutil
import torch

from voxloom.data.buckets import without_filler
from voxloom.training.distributed import LostContactError, Ranks
from voxloom.training.job import TrainingJob
from voxloom.training.loop import Pruner, Trainer
from voxloom.training.rank_status import Outcome, Reporter
from voxloom.training.task import Task
from voxloom.util.errors import VoxloomError, explain_os_error, some


def train_rank(
    job: TrainingJob,
    make_task: Callable[[], Task],
    reporter: Reporter,
    prune: Pruner | None,
    kind: type[Trainer] = Trainer,
) -> NoReturn:
    stop = threading.Event()
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: stop.set())
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)  # the supervisor asks a stalled rank where it is
    torch.set_flush_denormal(True)  # tiny moments and activations would slow a CPU many times over
    gc.freeze()
    gc.set_threshold(700)  # back to Python's default: a reference cycle may now hold GPU memory
    trainer = None
    try:
        # The supervisor names a stalled rank long before this time-out would blame the others.
        ranks = Ranks(reporter, 600 + 120 * job.settings.stall_minutes)
        torch.manual_seed(job.seed)
        trainer = kind(job, make_task(), ranks, prune)
        finished = trainer.run(lambda: stop.is_set() or (ranks.leads and job.paths.stop.exists()))
        reporter.end("finished" if finished else "paused")
    except Exception as error:
        if not isinstance(error, VoxloomError):
            traceback.print_exc()
        reporter.end(*_describe_failure(error, trainer, reporter))
    sys.stdout.flush()
    sys.stderr.flush()
    # No clean-up: a process group whose peer has gone can hang in its destructor.
    os._exit(0 if reporter.status.outcome in ("finished", "paused") else 1)


def _describe_failure(
    error: Exception, trainer: Trainer | None, reporter: Reporter
) -> tuple[Outcome, str]:
    if isinstance(error, VoxloomError):
        return "hopeless", str(error)
    # A sharded model's own forward and backward passes wait for the other ranks.
    is_peers = isinstance(error, torch.distributed.DistError) or "gloo" in str(error)
    if isinstance(error, LostContactError) or is_peers:
        return "lost", str(error)
    if isinstance(error, OSError):
        return "failed", explain_os_error(error)
    status = reporter.status
    when = f"at step {status.step}" if status.step else "before step 1"
    cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:300]}"
    message = f"Rank {status.rank} on {status.host} failed {when} with {cause}."
    if trainer and (batch := trainer.runner.current_batch):
        message += f" Its batch held {some(batch.names, 3)}."
        with suppress(OSError):
            message += (
                f" {trainer.save_failed(without_filler(batch), cause, trainer.runner.shards == 1)}"
            )
    return "memory" if isinstance(error, MemoryError) else "failed", message


def die_with(*pids: int) -> None:
    """Exit when any of these processes does, or an orphaned rank would corrupt the next attempt."""
    watched = [psutil.Process(pid) for pid in pids]

    def watch() -> None:
        with suppress(psutil.Error):
            while all(process.status() != psutil.STATUS_ZOMBIE for process in watched):
                time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
