"""When the saved model should come from the best checkpoints instead of the last ones.

The last checkpoints are the default, and a small rise in the validation loss does not change that.
Validation measures the raw weights while the model is their average (EMA), a small validation set
is noisy, and on a small corpus the loss creeps up while the error rate still falls.
"""

import math
from collections.abc import Iterable
from itertools import takewhile
from typing import NamedTuple

MARGIN = 0.5  # a validation is clearly worse when it exceeds the best by this share of the best
IN_A_ROW = 3  # and lastingly so when this many of the latest are


class Validation(NamedTuple):
    """The value of the task's `judged_by` metric at one step. Lower is better."""

    step: int
    loss: float | None  # None if it was not finite


def best_of(history: Iterable[Validation]) -> Validation | None:
    """The earliest of the lowest, or None if no loss was finite."""
    finite = (validation for validation in history if validation.loss is not None)
    return min(finite, key=_loss, default=None)


def best_steps(history: list[Validation], most: int) -> list[int]:
    """The best step and those that follow it, for as long as they are not clearly worse.

    It looks forward because the weight average lags behind the weights that were validated.
    """
    if not (best := best_of(history)):
        return []
    window = history[history.index(best) :][:most]
    close = takewhile(lambda later: not exceeds(later, best, MARGIN), window)
    return [validation.step for validation in close]


def has_turned_worse(history: list[Validation], best: Validation) -> bool:
    latest = [validation for validation in history if validation.step > best.step][-IN_A_ROW:]
    return len(latest) == IN_A_ROW and all(exceeds(later, best, MARGIN) for later in latest)


def exceeds(validation: Validation, best: Validation, margin: float | None) -> bool:
    """Whether it is worse than the best by more than this share. With no margin, it never is."""
    return margin is not None and _loss(validation) > _loss(best) + margin * abs(_loss(best))


def _loss(validation: Validation) -> float:
    return math.inf if validation.loss is None else validation.loss
