"""Join a recording's words, cues or stretches of voice into utterances of a good length."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import regex
from numpy.typing import NDArray

from voxloom.audio.samples import Samples
from voxloom.text.words import UNSPACED

SENTENCE, CLAUSE, WORD = 0, 1, 2  # the unit that a piece ends
# Why a piece is left out.
UNSPOKEN = "text that was not spoken"
UNWRITTEN = "speech that the text lacks"
UNCUT = "no pause to cut at"
TOO_SHORT = "too short"
OVERLAP = "speakers overlap"
TWO_SPEAKERS = "two speakers in one cue"
DOUBTFUL = "doubtful label"
PAST_THE_END = "past the recording's end"
BEFORE_THE_START = "before the recording's start"
IN_A_GAP = "the recording has a gap"

_CLOSERS = r"[\p{Pe}\p{Pf}\p{Pi}\"'\s]*$"
_SENTENCE_END = regex.compile(rf"[\p{{Sentence_Terminal}}…]{_CLOSERS}")
_CLAUSE_END = regex.compile(rf"([\p{{Terminal_Punctuation}}—–)]|--){_CLOSERS}")
_ENDS_UNSPACED = regex.compile(rf"[{UNSPACED}，。！？、；：]$")

RATE, HOP, LEVEL_SECONDS = 16000, 160, 0.01
SMOOTHED_FRAMES, MAX_RANGE_DB, QUIET = 5, 45, 0.3
# What it costs for an utterance to start or end at a place.
ENDING_COSTS = np.array([0.0, 1.5, 3.0])  # of a sentence, a clause or a word
NO_PAUSE_COST, CLEAR_PAUSE_SECONDS, LOUD_COST = 4.0, 0.3, 4.0
LONG_PAUSE_SECONDS, LONG_PAUSE_COST = 1.0, 4.0  # inside an utterance, for each second more


class Piece(NamedTuple):
    """A word, a cue or a stretch of voice. Its text ends with the space after it, if any."""

    text: str
    start: float = 0.0
    end: float = 0.0
    speaker: str = ""
    ending: int = WORD
    left_out: str = ""
    confidence: float | None = None  # of a model's label


def ending_of(text: str) -> int:
    tail = text[-12:]
    return SENTENCE if _SENTENCE_END.search(tail) else CLAUSE if _CLAUSE_END.search(tail) else WORD


def spaced(text: str) -> str:
    """With the space that joins it to the next, in a script that has spaces."""
    return text if _ENDS_UNSPACED.match(text[-1:]) else f"{text} "


class JoinPolicy(NamedTuple):
    """How pieces are joined, which depends on how far their times are trusted."""

    margin: float  # seconds of pause that an utterance keeps at each end
    loss: float  # the cost of each second of speech that is left out
    keeps_long: bool  # whether one piece may be an utterance that is too long
    longest_pause: float  # inside an utterance
    reach: float  # seconds by which a margin grows while the sound goes on


# A CTC model marks only the middle of each sound, so its margins are wide.
ALIGNED = JoinPolicy(0.3, 8.0, keeps_long=False, longest_pause=np.inf, reach=0.6)
# Between two cues, there may be speech that nobody wrote down.
CUE_TIMED = JoinPolicy(0.1, 1000.0, keeps_long=True, longest_pause=2.0, reach=0)


class Loudness(NamedTuple):
    """The level of each 10 ms of a recording: 0 in its pauses, and 1 in its loud speech."""

    levels: NDArray[np.float16]

    @classmethod
    def of(cls, blocks: Iterable[Samples]) -> "Loudness":
        powers, pending = [np.zeros(0, np.float32)], np.zeros(0, np.float32)
        for block in blocks:
            pending = np.concatenate([pending, block])
            whole = len(pending) // HOP * HOP
            powers.append(pending[:whole].reshape(-1, HOP).var(axis=1))
            pending = pending[whole:]
        if len(power := np.concatenate(powers)) < SMOOTHED_FRAMES:
            return cls(np.zeros(len(power), np.float16))
        decibels = 10 * np.log10(np.convolve(power, np.ones(SMOOTHED_FRAMES, "f"), "same") + 1e-12)
        quiet, loud = np.percentile(decibels, [5, 90]).tolist()
        quiet = max(quiet, loud - MAX_RANGE_DB)
        return cls(((decibels - quiet) / max(1, loud - quiet)).clip(0, 2).astype(np.float16))

    @property
    def seconds(self) -> float:
        return len(self.levels) * LEVEL_SECONDS

    def next_quiet(self, time: float, reach: float) -> float:
        """The nearest quiet within `reach`, which is negative to look back; or else `time`."""
        first, step = round(time / LEVEL_SECONDS), 1 if reach > 0 else -1
        for frame in range(first, first + round(reach / LEVEL_SECONDS), step):
            if not 0 <= frame < len(self.levels) or self.levels[frame] < QUIET:
                return time + (frame - first) * LEVEL_SECONDS
        return time

    def quietest(self, start: float, end: float) -> tuple[float, float]:
        """The time and the level. Of equally quiet places, it is the one nearest the middle."""
        first = min(round(min(start, (start + end) / 2) / LEVEL_SECONDS), len(self.levels) - 1)
        levels = self.levels[first : max(first + 1, round(end / LEVEL_SECONDS))].astype(np.float32)
        off_centre = np.abs(np.arange(len(levels)) - len(levels) / 2) * (0.4 / len(levels))
        quietest = int((levels + off_centre).argmin())
        return (first + quietest) * LEVEL_SECONDS, float(levels[quietest])


def joined(
    pieces: list[Piece], loudness: Loudness, lengths: tuple[float, float], policy: JoinPolicy
) -> Iterator[Piece]:
    """Utterances, and what is left out between them. `lengths` are their limits in seconds."""
    spoken = [piece for piece in pieces if piece.left_out != UNSPOKEN]
    edges, first = _edges(spoken, loudness, policy), 0
    runs = itertools.groupby(pieces, lambda piece: (piece.left_out, piece.speaker))
    for (left_out, _), group in runs:
        run = list(group)
        if left_out:
            yield from [_merged(run, left_out)] if left_out == UNSPOKEN else run
        else:
            yield from _of_run(run, edges[first : first + len(run) + 1], lengths, policy)
        first += len(run) * (left_out != UNSPOKEN)


def _edges(pieces: list[Piece], loudness: Loudness, policy: JoinPolicy) -> NDArray[np.float64]:
    """For each place between pieces, with both ends: where an utterance before it would end, where
    one after it would start, and what either costs."""
    if not pieces:
        return np.zeros((0, 3))

    def lead(piece: Piece) -> float:
        return max(0, loudness.next_quiet(piece.start - policy.margin, -policy.reach))

    def tail(piece: Piece) -> float:
        return min(loudness.seconds, loudness.next_quiet(piece.end + policy.margin, policy.reach))

    edges = [(0.0, lead(pieces[0]), 0.0)]
    for before, after in itertools.pairwise(pieces):
        pause = after.start - before.end
        middle, level = loudness.quietest(before.end, after.start)
        end = start = middle
        if pause > policy.margin:
            end, start = tail(before), lead(after)
            if end > start:  # the margins meet
                end, start = min(end, middle), max(start, middle)
        cost = ENDING_COSTS[before.ending] + LOUD_COST * min(1, max(0, level - QUIET) / 0.4)
        cost += NO_PAUSE_COST * min(1, max(0, 1 - pause / CLEAR_PAUSE_SECONDS))
        edges.append((end, start, cost))
    return np.array([*edges, (tail(pieces[-1]), 0, 0)])


def _of_run(
    run: list[Piece], edges: NDArray[np.float64], lengths: tuple[float, float], policy: JoinPolicy
) -> Iterator[Piece]:
    """The cheapest way to cut pieces that may all be joined."""
    (shortest, longest), (ends, starts, costs) = lengths, edges.T
    pauses = np.array([0, *(b.start - a.end for a, b in itertools.pairwise(run))])
    waits = np.cumsum((pauses - LONG_PAUSE_SECONDS).clip(min=0)) * LONG_PAUSE_COST
    earliest, usual = starts[:-1].searchsorted(ends - longest).tolist(), (shortest + longest) / 2
    best, came_from = np.zeros(len(run) + 1), np.full(len(run) + 1, -1)
    opening = costs[:-1] - waits  # and `best`, once that is known
    after_pause = 0
    for last, piece in enumerate(run, start=1):
        after_pause = last - 1 if pauses[last - 1] > policy.longest_pause else after_pause
        opening[last - 1] += best[last - 1]
        best[last] = best[last - 1] + policy.loss * (piece.end - piece.start + 0.1)
        first = max(after_pause, min(earliest[last], last - policy.keeps_long))
        seconds = ends[last] - starts[first:last]
        if size := int(np.count_nonzero(seconds >= shortest)):
            totals = opening[first : first + size] + (seconds[:size] / usual - 1) ** 2
            cheapest = int(totals.argmin())
            if (total := totals[cheapest] + costs[last] + waits[last - 1]) < best[last]:
                best[last], came_from[last] = total, first + cheapest

    utterances, last = [], len(run)
    while last:
        if (first := int(came_from[last])) >= 0:
            whole = _merged(run[first:last], "")
            utterances.append(whole._replace(start=float(starts[first]), end=float(ends[last])))
        else:
            first = next(end for end in range(last, -1, -1) if not end or came_from[end] >= 0)
            is_alone = last - first == len(run) and ends[last] - starts[first] < shortest
            is_short = is_alone or policy.keeps_long
            utterances.append(_merged(run[first:last], TOO_SHORT if is_short else UNCUT))
        last = first
    return reversed(utterances)


def _merged(run: list[Piece], left_out: str) -> Piece:
    text = "".join(piece.text for piece in run).strip()
    return Piece(text, run[0].start, run[-1].end, run[0].speaker, run[-1].ending, left_out)
