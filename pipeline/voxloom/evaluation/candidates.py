"""Which model a fine-tuning saves: its start, its tuned weights, or a blend of the two.

Of the candidates within one standard error of the best, the one nearest the start is taken, since
it has forgotten least of what valid does not show. A candidate is out if it is clearly worse than
the start on any part of valid, or if valid is too small to rule out that it is worse.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from voxloom.evaluation.compare import paired_sums

CONFIDENCE = 0.95  # one-sided
TOLERATED_WER = 0.01  # a candidate must be shown not to lose more than this to the start
USELESS_WER = 0.9  # above this, a lower WER only means that a model writes less
TRUSTED_HOURS = 1  # of train
BROAD_HOURS = 10  # with less, train is taken to be narrower than what the model will hear
UNBLENDED_ERRORS = 0.8  # of a blend's, at most, to be worth what the tuned weights have forgotten
Errors = NDArray[np.float64]  # of each utterance: its word errors, or its distortion


class Part(NamedTuple):
    """One corpus's valid utterances, heard one by one or joined into long audio."""

    corpus: str
    is_long: bool = False

    def __str__(self) -> str:
        return f"{'long audio of ' * self.is_long}{self.corpus}"


Scores = Mapping[Part, Errors]


class Difference(NamedTuple):
    """By how much one model's score exceeds another's, from their errors on the same audio."""

    mean: float
    standard_error: float
    margin: float  # the truth lies within this of the mean, on either side with CONFIDENCE

    @classmethod
    def of(cls, changes: Errors, size: int) -> "Difference":
        """From independent changes in the errors, which are out of `size` in all."""
        mean = float(changes.sum()) / size
        if len(changes) < 2:
            return cls(mean, np.inf, np.inf)
        error = float(changes.std(ddof=1)) * len(changes) ** 0.5 / size
        return cls(mean, error, error * float(stdtrit(len(changes) - 1, CONFIDENCE)))


@dataclass(frozen=True)
class Sample:
    """The utterances that the candidates are scored on, by corpus."""

    metric: str
    sizes: Mapping[str, Sequence[int]]  # each one's words, or 1 for a metric that is a mean
    speakers: Mapping[str, Sequence[str]]
    guards: frozenset[str] = frozenset()  # corpora that are not trained on
    is_doubted: bool = False  # train is so small that a gain on valid is more likely chance
    may_forget: bool = False  # the tuned weights lose much on other speech, and no guard shows it

    def targets(self, parts: Iterable[Part]) -> list[Part]:
        """The parts on which the tuning is meant to gain."""
        parts = list(parts)
        return [part for part in parts if part.corpus not in self.guards] or parts

    def value(self, scores: Scores, parts: Sequence[Part] = ()) -> float:
        parts = parts or self.targets(scores)
        return float(sum(scores[part].sum() for part in parts) / self._size(parts))

    def _size(self, parts: Sequence[Part]) -> int:
        return max(1, sum(sum(self.sizes[part.corpus]) for part in parts))

    def difference(self, scores: Scores, other: Scores, parts: Sequence[Part] = ()) -> Difference:
        parts = parts or self.targets(scores)
        return Difference.of(self._changes(scores, other, parts)[0], self._size(parts))

    def _changes(self, scores: Scores, other: Scores, parts: Sequence[Part]) -> tuple[Errors, bool]:
        """An utterance is one observation, though it is heard both alone and in long audio."""
        changes = dict[str, Errors]()
        for part in parts:
            changes[part.corpus] = changes.get(part.corpus, 0) + scores[part] - other[part]
        speakers = [name and f"{c}/{name}" for c in changes for name in self.speakers[c]]
        return paired_sums(np.concatenate(list(changes.values())).tolist(), speakers)

    def most_loss(self, scores: Scores, start: Scores) -> float:
        """An upper bound on how much worse it is than the start.

        One speaker's large gain widens a t interval on both sides, though it makes no loss
        likelier. A bound that holds with the gains capped holds without that too.
        """
        parts = self.targets(scores)
        changes, is_by_speaker = self._changes(scores, start, parts)
        caps = np.unique(changes[changes < 0]) if is_by_speaker else ()
        capped = (Difference.of(changes.clip(cap), self._size(parts)) for cap in (-np.inf, *caps))
        return min(change.mean + change.margin for change in capped)

    def gains_clearly(self, scores: Scores, start: Scores, parts: Sequence[Part] = ()) -> bool:
        change = self.difference(scores, start, parts)
        return change.mean < -change.margin

    def harmed(self, scores: Scores, start: Scores) -> list[Part]:
        """The parts on which it is clearly worse than the start."""
        differences = {part: self.difference(scores, start, [part]) for part in scores}
        return [part for part, change in differences.items() if change.mean > change.margin]


def choose(sample: Sample, candidates: Mapping[float, Scores], start: Scores) -> float:
    """The share to save. The start is a candidate if `candidates` has the share 0."""
    eligible = {s: scores for s, scores in candidates.items() if not sample.harmed(scores, start)}
    if 0 in candidates:
        eligible = {s: scores for s, scores in eligible.items() if _gains(sample, scores, start)}
    if not eligible:
        return min(candidates)
    blended = [sample.value(scores) for share, scores in eligible.items() if 0 < share < 1]
    if sample.may_forget and blended and 1 in eligible:
        is_worth_it = sample.value(eligible[1]) <= UNBLENDED_ERRORS * min(blended)
        eligible = {share: eligible[share] for share in eligible if share < 1 or is_worth_it}
    best = min(eligible.values(), key=sample.value)
    behind = {share: sample.difference(scores, best) for share, scores in eligible.items()}
    return min(share for share, change in behind.items() if change.mean <= change.standard_error)


def needs_smaller_step(sample: Sample, candidates: Mapping[float, Scores], hours: float) -> bool:
    """Whether only the start and a smaller blend than all of these may be saved.

    On little audio, a gain that may be chance does not pay for what tuning forgets. On more, a few
    valid speakers must not cost most of a real gain.
    """
    start = candidates[0]
    if not (best := choose(sample, candidates, start)):
        return True
    return hours < TRUSTED_HOURS and not sample.gains_clearly(candidates[best], start)


def _gains(sample: Sample, scores: Scores, start: Scores) -> bool:
    change, is_wer = sample.difference(scores, start), sample.metric == "wer"
    if is_wer and sample.value(scores) >= USELESS_WER:
        return False
    if sample.is_doubted:
        return all(sample.gains_clearly(scores, start, [part]) for part in sample.targets(scores))
    is_safe = sample.most_loss(scores, start) < TOLERATED_WER * is_wer
    return is_safe and change.mean < -change.standard_error
