"""`train.drop_margin`: ending a training that is clearly behind another of its sweep."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from voxloom.config.paths import RunPaths
from voxloom.training.metrics import read_metrics
from voxloom.training.selection import Validation, best_of, exceeds
from voxloom.training.task import Task

FORMAT = 1
GRACE = 0.25  # of a run, in which it is not judged: some settings only start more slowly
IN_A_ROW = 2


class Curve(NamedTuple):
    """One training's validations so far."""

    name: str
    steps: int  # of the whole run
    validations: list[Validation]

    @classmethod
    def read(cls, name: str, paths: RunPaths, steps: int, metric: str) -> "Curve":
        rows = (row for row in read_metrics(paths.metrics) if row["split"] == "valid")
        return cls(name, steps, [Validation(r["step"], r[metric]) for r in rows if metric in r])

    def best_by(self, share: float) -> Validation | None:
        return best_of(own for own in self.validations if own.step / self.steps <= share)


Rivals = Callable[[str], Iterable[Curve]]  # from a metric, to the runs in which it means the same


def metric_of(task: Task) -> str:
    """The whole loss depends on the weights of its terms, which the sweep may vary."""
    if task.judged_by != "loss":
        return task.judged_by
    return task.watch.term if task.watch else next(iter(task.terms(1)))


def why_dropped(own: Curve, rivals: Iterable[Curve], margin: float, metric: str) -> str | None:
    """Runs of different lengths are compared at the same share of each."""
    latest = [each for each in own.validations if each.step >= GRACE * own.steps][-IN_A_ROW:]
    for rival in rivals if len(latest) == IN_A_ROW else ():
        pairs = [(each, rival.best_by(each.step / own.steps)) for each in latest]
        if all(theirs and exceeds(ours, theirs, margin) for ours, theirs in pairs):
            return (
                f"It is dropped at step {latest[-1].step:,} of {own.steps:,}: its {metric} on "
                f"valid was over {margin:.0%} worse than that of {rival.name}, twice in a row. "
                "To train on, remove `drop_margin`."
            )
    return None
