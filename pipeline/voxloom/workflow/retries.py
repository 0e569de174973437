"""Whether a failed cluster job is submitted again, judged from what it left behind."""

from pathlib import Path

from voxloom.config.paths import Paths, RunPaths
from voxloom.util.files import read_json

RETRIES_WITHOUT_PROGRESS = 2


def unfit_note(paths: Paths, kind: str) -> Path:
    """A job of this kind writes it when its machine has a `doctor` error, which no retry cures."""
    return paths.failures / f"{kind}.unfit"


class TrainingRetries:
    """A training is retried for as long as its checkpoint advances, with more of what it lacked."""

    def __init__(self, run: RunPaths) -> None:
        self.run = run
        self.doublings = 0  # of the memory that it asks for
        self.minutes = 0  # that the present attempt asked for
        self.least_minutes = 0  # for the next attempt
        self._newest, self._stalled = run.saved_steps()[-1:], 0

    def record_failure(self) -> bool:
        """Returns whether to submit it again."""
        # With no ending, Slurm killed the supervisor too: for its memory, or at its time limit.
        outcome = read_json(self.run.ending)["outcome"] if self.run.ending.exists() else None
        self.run.ending.unlink(missing_ok=True)
        self.doublings += outcome in ("memory", None)
        if outcome in ("paused", None):
            self.least_minutes = 2 * self.minutes
        before, self._newest = self._newest, self.run.saved_steps()[-1:]
        self._stalled = self._stalled + 1 if self._newest == before else 0
        return outcome != "hopeless" and self._stalled <= RETRIES_WITHOUT_PROGRESS
