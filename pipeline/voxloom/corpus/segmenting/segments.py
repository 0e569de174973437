"""Join a recording's words, cues or stretches of voice into utterances of a good length."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import regex
from numpy.typing import NDArray

from voxloom.audio.samples import Samples
from voxloom.text.words import UNSPACED

# A recording as a series of pieces: words, cues or stretches of voice.


SENTENCE, CLAUSE, WORD = 0, 1, 2  # what ends with a piece
# Why a piece is left out.
UNSPOKEN = "text that was not spoken"
UNWRITTEN = "speech that the text lacks"
UNCUT = "no pause to cut at"
TOO_SHORT = "too short"
OVERLAP = "speakers overlap"
DOUBTFUL = "doubtful label"
PAST_THE_END = "past the recording's end"
BEFORE_THE_START = "before the recording's start"
IN_A_GAP = "the recording has a gap"

_CLOSERS = r"[\p{Pe}\p{Pf}\p{Pi}\"'\s]*$"
_SENTENCE_END = regex.compile(rf"[\p{{Sentence_Terminal}}…]{_CLOSERS}")
_CLAUSE_END = regex.compile(rf"([\p{{Terminal_Punctuation}}—–)]|--){_CLOSERS}")
_ENDS_UNSPACED = regex.compile(rf"[{UNSPACED}，。！？、；：]$")


class Piece(NamedTuple):
    """Its text ends with the space that follows it, if any does."""

    text: str
    start: float = 0.0
    end: float = 0.0
    speaker: str = ""
    ending: int = WORD
    left_out: str = ""


def ending_of(text: str) -> int:
    tail = text[-12:]
    return SENTENCE if _SENTENCE_END.search(tail) else CLAUSE if _CLAUSE_END.search(tail) else WORD


def spaced(text: str) -> str:
    """With the space that joins it to the next, in a script that has spaces."""
    return text if _ENDS_UNSPACED.match(text[-1:]) else f"{text} "


# Join pieces into utterances of a good length, which start and end in pauses.


RATE, HOP, LEVEL_SECONDS = 16000, 160, 0.01
SMOOTHED_FRAMES, MOST_RANGE_DB, QUIET = 5, 45, 0.3
# What it costs for an utterance to start or end at a place.
AT_ENDING = np.array([0.0, 1.5, 3.0])  # of a sentence, a clause or a word
WITHOUT_PAUSE, CLEAR_PAUSE_SECONDS, IF_LOUD = 4.0, 0.3, 4.0
LONG_PAUSE_SECONDS, FOR_LONG_PAUSE = 1.0, 4.0  # inside an utterance, for each second more


class Manner(NamedTuple):
    """How far the times of pieces are trusted."""

    margin: float  # seconds of pause that an utterance keeps at each end
    loss: float  # the cost of each second of speech that is left out
    keeps_long: bool  # whether one piece may be an utterance that is too long
    longest_pause: float  # inside an utterance
    reach: float  # seconds by which a margin grows while the sound goes on


# A CTC model marks only the middle of each sound, so its margins are wide.
ALIGNED = Manner(0.3, 8.0, keeps_long=False, longest_pause=np.inf, reach=0.6)
# Between two cues, there may be speech that nobody wrote down.
GIVEN = Manner(0.1, 1000.0, keeps_long=True, longest_pause=2.0, reach=0)


class Loudness(NamedTuple):
    """Of each 10 ms of a recording: 0 in its pauses, and 1 in its loud speech."""

    levels: NDArray[np.float16]

    @classmethod
    def of(cls, blocks: Iterable[Samples]) -> "Loudness":
        powers, held = [np.zeros(0, np.float32)], np.zeros(0, np.float32)
        for block in blocks:
            held = np.concatenate([held, block])
            whole = len(held) // HOP * HOP
            powers.append(held[:whole].reshape(-1, HOP).var(axis=1))
            held = held[whole:]
        if len(every := np.concatenate(powers)) < SMOOTHED_FRAMES:
            return cls(np.zeros(len(every), np.float16))
        decibels = 10 * np.log10(np.convolve(every, np.ones(SMOOTHED_FRAMES, "f"), "same") + 1e-12)
        quiet, loud = np.percentile(decibels, [5, 90]).tolist()
        quiet = max(quiet, loud - MOST_RANGE_DB)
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
        quietest = int(
            (
                levels + np.abs(np.arange(len(levels)) - len(levels) / 2) * (0.4 / len(levels))
            ).argmin()
        )
        return (first + quietest) * LEVEL_SECONDS, float(levels[quietest])


def joined(
    pieces: list[Piece], loudness: Loudness, lengths: tuple[float, float], manner: Manner
) -> Iterator[Piece]:
    """Utterances, and what is left out between them. `lengths` are the least and most seconds."""
    heard = [piece for piece in pieces if piece.left_out != UNSPOKEN]
    edges, first = _edges(heard, loudness, manner), 0
    for (left_out, _), group in itertools.groupby(
        pieces, lambda piece: (piece.left_out, piece.speaker)
    ):
        run = list(group)
        if left_out:
            yield from [_merged(run, left_out)] if left_out == UNSPOKEN else run
        else:
            yield from _of_run(run, edges[first : first + len(run) + 1], lengths, manner)
        first += len(run) * (left_out != UNSPOKEN)


def _edges(pieces: list[Piece], loudness: Loudness, manner: Manner) -> NDArray[np.float64]:
    """For each place between pieces, with both ends: where an utterance before it would end, where
    one after it would start, and what either costs."""
    if not pieces:
        return np.zeros((0, 3))

    def lead(piece: Piece) -> float:
        return max(0, loudness.next_quiet(piece.start - manner.margin, -manner.reach))

    def tail(piece: Piece) -> float:
        return min(loudness.seconds, loudness.next_quiet(piece.end + manner.margin, manner.reach))

    found = [(0.0, lead(pieces[0]), 0.0)]
    for before, after in itertools.pairwise(pieces):
        pause = after.start - before.end
        middle, level = loudness.quietest(before.end, after.start)
        end = start = middle
        if pause > manner.margin:
            end, start = tail(before), lead(after)
            if end > start:  # the margins meet
                end, start = min(end, middle), max(start, middle)
        cost = AT_ENDING[before.ending] + IF_LOUD * min(1, max(0, level - QUIET) / 0.4)
        cost += WITHOUT_PAUSE * min(1, max(0, 1 - pause / CLEAR_PAUSE_SECONDS))
        found.append((end, start, cost))
    return np.array([*found, (tail(pieces[-1]), 0, 0)])


def _of_run(
    run: list[Piece], edges: NDArray[np.float64], lengths: tuple[float, float], manner: Manner
) -> Iterator[Piece]:
    """The cheapest way to cut pieces that may all be joined."""
    (least, most), (ends, starts, costs) = lengths, edges.T
    pauses = np.array([0, *(b.start - a.end for a, b in itertools.pairwise(run))])
    waits = np.cumsum((pauses - LONG_PAUSE_SECONDS).clip(min=0)) * FOR_LONG_PAUSE
    earliest, usual = starts[:-1].searchsorted(ends - most).tolist(), (least + most) / 2
    best, came_from = np.zeros(len(run) + 1), np.full(len(run) + 1, -1)
    opening = costs[:-1] - waits  # and `best`, once that is known
    after_pause = 0
    for last, piece in enumerate(run, start=1):
        after_pause = last - 1 if pauses[last - 1] > manner.longest_pause else after_pause
        opening[last - 1] += best[last - 1]
        best[last] = best[last - 1] + manner.loss * (piece.end - piece.start + 0.1)
        first = max(after_pause, min(earliest[last], last - manner.keeps_long))
        seconds = ends[last] - starts[first:last]
        if size := int(np.count_nonzero(seconds >= least)):
            totals = opening[first : first + size] + (seconds[:size] / usual - 1) ** 2
            cheapest = int(totals.argmin())
            if (total := totals[cheapest] + costs[last] + waits[last - 1]) < best[last]:
                best[last], came_from[last] = total, first + cheapest

    found, last = [], len(run)
    while last:
        if (first := int(came_from[last])) >= 0:
            whole = _merged(run[first:last], "")
            found.append(whole._replace(start=float(starts[first]), end=float(ends[last])))
        else:
            first = next(end for end in range(last, -1, -1) if not end or came_from[end] >= 0)
            is_alone = last - first == len(run) and ends[last] - starts[first] < least
            is_short = is_alone or manner.keeps_long
            found.append(_merged(run[first:last], TOO_SHORT if is_short else UNCUT))
        last = first
    return reversed(found)


def _merged(run: list[Piece], left_out: str) -> Piece:
    text = "".join(piece.text for piece in run).strip()
    return Piece(text, run[0].start, run[-1].end, run[0].speaker, run[-1].ending, left_out)
