"""The filters that remove training utterances, and counts of what each removes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from voxloom.config.data import Filter
from voxloom.data.cuts import Cut
from voxloom.text.normalize import characters
from voxloom.util.errors import VoxloomError, count, duration

TOO_MANY_TOKENS = "more_tokens_than_frames"
TOO_LONG = "longer_than_the_model_hears"
TEXT_TOO_LONG = "more_text_than_the_model_writes"
UNSPEAKABLE = "unspeakable_text"
KEPT = "kept"
ADVICE = {
    TOO_LONG: "Cut the recordings into shorter utterances.",
    TEXT_TOO_LONG: "Cut the recordings into shorter utterances.",
    TOO_MANY_TOKENS: "A recogniser emits 25 or 50 tokens a second at most, a voice one a frame: "
    "use fewer `tokens`, or check that the transcripts belong to the audio.",
    UNSPEAKABLE: "If the text is neither English nor Mandarin, set `tokens.language`; if it is "
    "phonemes already, `tokens.type: symbols`.",
}
CanEmit = Callable[[int, Sequence[int]], bool]


@lru_cache(1)  # an utterance's copies are consecutive
def _character_count(text: str) -> int:
    return len(characters(text))


def for_validation(limits: Filter) -> Filter:
    """Validation drops only what no loss can be computed on. Scoring drops nothing."""
    longest = max(limits.max_duration, Filter().max_duration)
    return Filter(min_duration=0, max_duration=longest, max_chars_per_second=1e9)


def judge(
    cut: Cut,
    tokens: Sequence[int],
    limits: Filter,
    can_emit: CanEmit,
    capacity: tuple[float, float] = (math.inf, math.inf),
) -> str:
    """The first filter that removes this cut, or KEPT. `capacity` is in seconds and tokens."""
    seconds = cut.duration
    rate = _character_count(cut.text) / seconds
    failed = {
        TOO_LONG: seconds > capacity[0],
        "min_duration": seconds < limits.min_duration,
        "max_duration": seconds > limits.max_duration,
        "min_chars_per_second": rate < limits.min_chars_per_second,
        "max_chars_per_second": rate > limits.max_chars_per_second,
        TEXT_TOO_LONG: len(tokens) > capacity[1],
        TOO_MANY_TOKENS: not can_emit(cut.stored.frames, tokens),
    }
    return next((name for name, fails in failed.items() if fails), KEPT)


@dataclass
class Funnel:
    """How many utterances and seconds were kept, and how many each filter removed."""

    utterances: dict[str, int] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)

    def add(self, outcome: str, seconds: float) -> None:
        self.utterances[outcome] = self.utterances.get(outcome, 0) + 1
        self.seconds[outcome] = self.seconds.get(outcome, 0) + seconds

    def as_json(self) -> dict[str, dict[str, float]]:
        return {
            outcome: {"utterances": number, "hours": round(self.seconds[outcome] / 3600, 6)}
            for outcome, number in sorted(self.utterances.items())
        }

    def __str__(self) -> str:
        return "; ".join(
            f"{outcome if outcome == KEPT else f'removed by {outcome}'}: "
            f"{count(self.utterances[outcome], 'utterance')} ({self.seconds[outcome] / 3600:.3f} h)"
            for outcome in sorted(self.utterances)
        )

    def require_some(self, limits: Filter) -> None:
        if KEPT in self.utterances:
            return
        worst = max(self.utterances, key=self.utterances.__getitem__)
        mean = duration(self.seconds[worst] / self.utterances[worst])
        advice = ADVICE.get(worst) or (
            f"Loosen `filter.{worst}`, which is {getattr(limits, worst):g}; "
            f"what it removed lasts {mean} on average."
        )
        raise VoxloomError(f"The filters leave nothing to train on ({self}). {advice}")
