"""Find the first cause of a failed training, from the ranks' status files and stderr."""

import re
import signal
from contextlib import suppress
from typing import NamedTuple

from voxloom.data.batches import collate
from voxloom.training import failed_batch
from voxloom.training.job import TrainingJob
from voxloom.training.rank_status import Outcome, Status
from voxloom.util.errors import duration, some

# torchrun names one failure at once, maybe a rank that only lost contact, and all at its end.
_EXITED = re.compile(r"exitcode *: (-?\d+)(?:\) local_rank: \d+)? \(pid: (\d+)\)")
_TERMINATED = re.compile(r"Sending process (\d+) closing signal")


class Ending(NamedTuple):
    """How a training attempt ended, with the message for the user."""

    outcome: Outcome
    message: str = ""


def explain_exit(
    job: TrainingJob, statuses: dict[int, Status], ranks: int, exit_code: int
) -> Ending:
    by_time = sorted(statuses.values(), key=lambda status: status.time)
    for status in by_time:
        if status.outcome in ("hopeless", "memory", "failed"):
            return Ending(status.outcome, status.message)
    leader = statuses.get(0)
    if leader and leader.outcome == "finished":
        return Ending("finished")
    if leader and leader.outcome == "paused":
        saved = f"Training was saved and stopped after step {leader.step}."
        return Ending("paused", f"{saved} Run `snakemake` again to go on from there.")

    stderr = job.paths.stderr.read_text(errors="replace")
    silent = [status for status in by_time if status.outcome is None]
    codes = {int(pid): int(code) for code, pid in _EXITED.findall(stderr)}
    terminated = set(map(int, _TERMINATED.findall(stderr)))
    dead = min(silent, key=lambda s: (s.pid not in codes, s.pid in terminated), default=None)
    details = f"The ranks' own output is in {job.paths.stderr}."
    if dead:
        code = codes.get(dead.pid, exit_code if ranks == 1 else 1)
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else "died"
        message = f"Rank {dead.rank} on {dead.host} {how} while {dead.phase} at step {dead.step}."
        if killed := code == -signal.SIGKILL:
            message += " Unless someone killed it, the host ran out of memory."
        replay = _save_batch(job, dead, ranks, message)
        return Ending("memory" if killed else "failed", f"{message} {details} {replay}".strip())
    if lost := next((status for status in by_time if status.outcome == "lost"), None):
        reason = lost.message.partition("\n")[0]
        return Ending("failed", f"The ranks lost contact ({reason}). Check the network. {details}")
    last = next((line for line in reversed(stderr.splitlines()) if "rror" in line), "no message")
    return Ending("failed", f"Training could not start ({last.strip()}). {details}")


def explain_stall(job: TrainingJob, statuses: dict[int, Status], ranks: int) -> Ending:
    limit = duration(60 * job.settings.stall_minutes)
    stacks = f"Stacks are in {job.paths.stderr}; if it was only slow, raise `stall_minutes`."
    if absent := [str(rank) for rank in range(ranks) if rank not in statuses]:
        return Ending("failed", f"Rank {some(absent)} never started. {stacks}")
    late = min(statuses.values(), key=lambda s: (s.phase == "waiting", s.step, s.time))
    if late.phase == "waiting":
        return Ending(
            "failed",
            f"All ranks hung for {limit} while summing gradients at step {late.step}, so a GPU "
            f"or the network is stuck. Run again with NCCL_DEBUG=INFO. {stacks}",
        )
    message = (
        f"Rank {late.rank} on {late.host} hung for {limit} while {late.phase} at step {late.step}."
    )
    return Ending("failed", f"{message} {stacks} {_save_batch(job, late, ranks, message)}".strip())


def _save_batch(job: TrainingJob, status: Status, ranks: int, cause: str) -> str:
    """Rebuild a dead or hung rank's batch from its step number, and save it for replay."""
    if status.phase == "computing" and len(rows := job.share(status.step, status.rank, ranks)):
        with suppress(OSError):
            batch = collate(job.train, rows, job.seed, status.step)
            folder = failed_batch.save(job, batch, status.step, status.rank, cause)
            failed_batch.add_last_checkpoint(job, folder)
            return failed_batch.how_to_replay(folder)
    return ""
