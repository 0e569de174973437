"""Speakers' turns: who said a stretch of audio, and who is the same person in two recordings."""

import bisect
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

SPEAKER_RATE = 16000  # of the audio in which speakers are found
SAME_PERSON = 0.9  # the cosine of two speakers' mean embeddings, in different recordings


class Turn(NamedTuple):
    """A stretch in which one person speaks, in seconds."""

    start: float
    end: float
    speaker: str


def speaker_name(number: int) -> str:
    return f"S{number + 1}"


class Timeline:
    """Looks up turns that do not overlap."""

    def __init__(self, turns: Iterable[Turn]) -> None:
        self._turns = sorted(turns)
        self._ends = [turn.end for turn in self._turns]

    def seconds_of_each(self, start: float, end: float) -> dict[str, float]:
        """Of each speaker in this stretch, the longest first."""
        seconds, first = defaultdict[str, float](float), bisect.bisect(self._ends, start)
        for turn in self._turns[first : bisect.bisect_left(self._turns, (end,))]:
            seconds[turn.speaker] += min(end, turn.end) - max(start, turn.start)
        return dict(sorted(seconds.items(), key=lambda entry: -entry[1]))

    def speaker_of(self, start: float, end: float) -> str:
        """Who speaks most in this stretch, or else nearest to it."""
        if speakers := self.seconds_of_each(start, end):
            return next(iter(speakers))
        after = bisect.bisect(self._ends, start)
        near = self._turns[max(0, after - 1) : after + 1]
        return min(near, key=lambda t: max(t.start - end, start - t.end)).speaker if near else ""


class SpeakerLinker:
    """Gives a person one name in all recordings: that of the first in which they speak."""

    def __init__(self) -> None:
        self._names: list[str] = []
        self._voices = np.zeros((0, 0), np.float32)

    def names(self, recording: str, voices: Mapping[str, Sequence[float]]) -> dict[str, str]:
        """`voices` has the mean embedding of each of this recording's speakers."""
        names, known = dict[str, str](), len(self._names)
        if not voices:
            return names
        speakers, vectors = list(voices), np.array(list(voices.values()), np.float32)
        alike = vectors @ self._voices[:known].T if known else np.zeros((len(speakers), 1))
        while alike.max() >= SAME_PERSON:  # two speakers of one recording stay two people
            row, person = np.unravel_index(alike.argmax(), alike.shape)
            names[speakers[row]] = self._names[person]
            alike[row], alike[:, person] = -1, -1
        if len(self._voices) < known + len(speakers):
            self._voices = np.resize(self._voices, (2 * (known + len(speakers)), vectors.shape[1]))
        for speaker, vector in zip(speakers, vectors, strict=True):
            if speaker not in names:
                names[speaker], self._voices[len(self._names)] = f"{recording}/{speaker}", vector
                self._names.append(names[speaker])
        return names
