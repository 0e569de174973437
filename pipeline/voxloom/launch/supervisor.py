"""Starts the ranks, stops them in time, and finds the first cause when they fail.

It is a process of its own, which runs no model, so it outlives a rank that crashes or hangs.
"""

import logging
import os
import re
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import psutil

from voxloom.launch import gpus, processes
from voxloom.launch.postmortem import Ending, explain_exit, explain_stall
from voxloom.launch.processes import Layout
from voxloom.training.job import TrainingJob
from voxloom.training.rank_status import Status, read_statuses
from voxloom.util.errors import count

log = logging.getLogger(__name__)
MARGIN_SHARE, MARGIN_SECONDS = 0.05, (20.0, 600.0)  # for one more step and a save
POLL_SECONDS = 0.2
START_SECONDS = 300  # imports from a cold network disk, and compilation
TORCHRUN_GRACE_SECONDS = 45  # it gives the other ranks 30 s, then says which one died


def parse_time_left(text: str) -> float | None:
    """squeue's `[days-][hours:]minutes:seconds`, or None for UNLIMITED and the like."""
    found = re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", text.strip())
    if not found:
        return None
    days, hours, minutes, seconds = (int(part or 0) for part in found.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def time_to_stop() -> float:
    """The `time.monotonic` time at which to save and stop, shortly before Slurm's limit.

    Snakemake passes on no warning signal, so this asks squeue.
    """
    if not (job := os.environ.get("SLURM_JOB_ID")):
        return float("inf")
    try:
        ask = ["squeue", "--noheader", "--jobs", job, "--format", "%L"]
        answer = subprocess.run(ask, capture_output=True, text=True, timeout=60, check=True)
    except (OSError, subprocess.SubprocessError) as error:
        log.warning(
            "Slurm did not say when this job ends (%s), so it cannot save just before.", error
        )
        return float("inf")
    if (left := parse_time_left(answer.stdout)) is None:
        return float("inf")
    margin = min(max(MARGIN_SHARE * left, MARGIN_SECONDS[0]), MARGIN_SECONDS[1])
    return time.monotonic() + left - margin


def supervise(job: TrainingJob, layout: Layout, arguments: list[str]) -> Ending:
    """Run a job's ranks until they end, and return how they did."""
    with _devices(layout) as (layout, uuids), job.paths.stderr.open("wb") as stderr:
        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, lambda *_: job.paths.stop.touch())
        # In a session of their own, so that Ctrl-C reaches them only as a request to save.
        ranks = subprocess.Popen(
            processes.command(layout, arguments),
            env=processes.environment(layout, uuids),
            stdin=subprocess.DEVNULL,
            stdout=sys.stderr,
            stderr=stderr,
            start_new_session=True,
        )
        try:
            stalled = _watch(job, ranks)
        finally:
            kill_process_tree(ranks)
    if stalled is not None:
        return explain_stall(job, stalled, layout.ranks)
    return explain_exit(job, read_statuses(job.paths.live), layout.ranks, ranks.returncode)


@contextmanager
def _devices(layout: Layout) -> Iterator[tuple[Layout, list[str]]]:
    uuids = gpus.visible() if layout.nodes == 1 else []
    if not uuids:
        yield layout, []
        return
    if len(uuids) < layout.per_node:
        log.warning(
            "`devices` is %d, but this machine has %s. That changes only the time.",
            *(layout.per_node, count(len(uuids), "GPU")),
        )
        layout = replace(layout, per_node=len(uuids))
    with gpus.wait_for(uuids, layout.per_node) as taken:
        yield layout, taken


def _watch(job: TrainingJob, ranks: subprocess.Popen[bytes]) -> dict[int, Status] | None:
    """Wait until the ranks exit, fail or stall. Returns their statuses only if they stalled."""
    stop_at, give_up_at = time_to_stop(), float("inf")
    statuses: dict[int, Status] = {}
    moved_at, first_step = time.monotonic(), 1 + max(job.paths.saved_steps(), default=0)
    while ranks.poll() is None and time.monotonic() < give_up_at:
        time.sleep(POLL_SECONDS)
        now, seen = time.monotonic(), statuses | read_statuses(job.paths.live)
        if seen != statuses:
            statuses, moved_at = seen, now
        outcomes = {status.outcome for status in statuses.values()}
        if outcomes & {"hopeless", "memory", "failed"}:
            give_up_at = min(give_up_at, now + 1)
        elif outcomes - {None}:
            give_up_at = min(give_up_at, now + TORCHRUN_GRACE_SECONDS)
        # Asked again, because the limit may have been extended.
        if now > stop_at and (stop_at := time_to_stop()) < now + 30:
            log.info("Slurm's time limit is near, so the run is saved and stopped.")
            job.paths.stop.touch()
            stop_at = float("inf")
        step = max((status.step for status in statuses.values()), default=0)
        patience = 60 * job.settings.stall_minutes
        if now - moved_at > (patience if step > first_step else max(patience, START_SECONDS)):
            _dump_stacks(ranks, statuses)
            return statuses
    return None


def _dump_stacks(ranks: subprocess.Popen[bytes], statuses: dict[int, Status]) -> None:
    pids = {status.pid for status in statuses.values() if status.host == socket.gethostname()}
    tree = _process_tree(ranks)
    if pids and len(tree) == 1:  # perhaps a client of the fork server, which passes the signal on
        pids.add(ranks.pid)
    for process in tree:
        if process.pid in pids:
            with suppress(psutil.Error):
                process.send_signal(signal.SIGUSR1)
                time.sleep(POLL_SECONDS)


def _process_tree(ranks: subprocess.Popen[Any]) -> list[psutil.Process]:
    with suppress(psutil.Error):
        if ranks.poll() is None:
            root = psutil.Process(ranks.pid)
            return [root, *root.children(recursive=True)]
    return []


def kill_process_tree(ranks: subprocess.Popen[Any]) -> None:
    for process in _process_tree(ranks):
        with suppress(psutil.Error):
            process.kill()
    ranks.wait()
