"""Fingerprints of utterances, to find the same audio under another name, encoding or cut.

They hold no sound, text or name: only hashes, times, and the landmarks of `audio.landmarks`.
"""

from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import regex
import safetensors.numpy
from numpy.typing import NDArray

from voxloom.audio.landmarks import Landmarks
from voxloom.data.cuts import Cut
from voxloom.util import hashing
from voxloom.util.errors import VoxloomError, check_format
from voxloom.util.files import atomic

FORMAT = 1
NO_MATCH = -1
Rows = NDArray[np.intp]
Arrays = dict[str, NDArray[Any]]

SHARED_SECONDS = 0.5  # of one recording; neighbouring cuts may share a margin
# Distances between two landmarks' 128 bits. An MP3 copy's are near 3, and another take's over 20.
CANDIDATE_DISTANCE, MATCH_DISTANCE = 20, 28
MEAN_DISTANCES = (10, 16, 19, 23)  # that one, two, three and more matching landmarks may have
TIME_SLACK, EDGE_SECONDS = 0.06, 0.25
MAX_BUCKET_SIZE, LOOKUP_BATCH = 16, 200_000
_NUMBERED_SPEAKER = regex.compile(r"(?i)(speaker|spkr?|s)?[\W_]*(\d*|\w)")


@dataclass(frozen=True)
class Fingerprints:
    """The fingerprints of a set of utterances. The last two arrays have a row for each landmark."""

    ids: NDArray[np.uint64]
    speakers: NDArray[np.uint64]
    recordings: NDArray[np.uint64]  # a hash of the whole recording's samples
    starts: NDArray[np.float64]  # in that recording
    durations: NDArray[np.float64]
    landmark_counts: NDArray[np.uint32]
    landmark_seconds: NDArray[np.float32]
    landmark_codes: NDArray[np.uint64]

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def arrays(self) -> Arrays:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(*(arrays[field.name] for field in fields(cls)))

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls.from_arrays(read_arrays(path))

    def save(self, path: Path) -> None:
        write_arrays(path, self.arrays)

    @classmethod
    def joined(cls, parts: Sequence["Fingerprints"]) -> Self:
        arrays = [part.arrays for part in (FingerprintWriter("").finish(), *parts)]
        return cls(*(np.concatenate([part[name] for part in arrays]) for name in arrays[0]))

    def select(self, is_kept: NDArray[np.bool_]) -> "Fingerprints":
        *by_row, seconds, codes = self.arrays.values()
        landmarks = is_kept[self._landmark_rows]
        kept = (values[is_kept] for values in by_row)
        return Fingerprints(*kept, seconds[landmarks], codes[landmarks])  # type: ignore[call-arg]

    @cached_property
    def sounds(self) -> NDArray[np.uint64]:
        """A hash of each utterance's audio, equal only for identical samples."""
        return mixed(self.recordings, self.starts.view(np.uint64), self.durations.view(np.uint64))

    def find_in(self, other: "Fingerprints") -> Rows:
        """For each utterance, one of the other's that shares its audio, or NO_MATCH."""
        matches = lookup(self.sounds, other.sounds)
        return self._add_inexact_matches(matches, other, np.full(len(self), len(other)))

    def find_earlier(self) -> Rows:
        """For each utterance, an earlier one that shares its audio, or NO_MATCH."""
        rows, first = np.arange(len(self)), lookup(self.sounds, self.sounds)
        return self._add_inexact_matches(np.where(first < rows, first, NO_MATCH), self, rows)

    def _add_inexact_matches(self, matches: Rows, other: "Fingerprints", ends: Rows) -> Rows:
        """Match by overlap, then by landmarks. Only the other's rows before `ends` count."""
        if not len(self) or not len(other):
            return matches
        for rows, others in self._overlapping(other):
            is_new = (matches[rows] == NO_MATCH) & (others < ends[rows])
            matches[rows[is_new]] = others[is_new]
        for row, other_row, shift in self._candidates(other, matches == NO_MATCH, ends):
            if matches[row] == NO_MATCH and self._agrees(row, other, other_row, shift):
                matches[row] = other_row
        return matches

    def _overlapping(self, other: "Fingerprints") -> Iterator[tuple[Rows, Rows]]:
        """Pairs of cuts that share a stretch of one recording."""
        numbers = lookup(self.recordings, other.recordings)
        rows = np.flatnonzero(numbers != NO_MATCH)
        # The recordings are laid end to end on one time axis.
        span = 1 + max((side.starts + side.durations).max() for side in (self, other))
        starts = span * numbers[rows] + self.starts[rows]
        other_starts = span * lookup(other.recordings, other.recordings) + other.starts
        order = np.argsort(other_starts, kind="stable")
        ends = (other_starts + other.durations)[order]
        is_furthest = ends == np.maximum.accumulate(ends)
        furthest = np.maximum.accumulate(np.where(is_furthest, np.arange(len(ends)), 0))
        after = other_starts[order].searchsorted(starts)
        following = ((after + n).clip(0, len(order) - 1) for n in (0, 1))
        for positions in (furthest[(after - 1).clip(0)], *following):
            others = order[positions]
            shared = np.minimum(starts + self.durations[rows], ends[positions])
            shared -= np.maximum(starts, other_starts[others])
            shorter = np.minimum(self.durations[rows], other.durations[others])
            is_shared = shared > np.minimum(SHARED_SECONDS, shorter / 2)
            yield rows[is_shared], others[is_shared]

    @cached_property
    def _landmark_rows(self) -> NDArray[np.int32]:
        return np.repeat(np.arange(len(self), dtype=np.int32), self.landmark_counts)

    @cached_property
    def _landmark_offsets(self) -> NDArray[np.int64]:
        return np.concatenate([[0], self.landmark_counts.cumsum(dtype=np.int64)])

    def _candidates(
        self, other: "Fingerprints", is_unmatched: NDArray[np.bool_], ends: Rows
    ) -> list[tuple[int, int, float]]:
        """Two rows with a landmark alike, and the shift between them. Each of eight hash tables
        takes a run of the bits, long enough that few landmarks share it by chance."""
        pending, codes = np.flatnonzero(is_unmatched[self._landmark_rows]), other.landmark_codes
        if not len(pending) or not len(codes):
            return []
        bits, pairs = min(32, max(12, len(codes).bit_length() + 2)), []
        for table in range(8):
            keys = _run_of_bits(codes, table, bits)
            order = np.argsort(keys, kind="stable")
            keys = keys[order]
            for part in np.array_split(pending, 1 + len(pending) // LOOKUP_BATCH):
                query_keys = _run_of_bits(self.landmark_codes[part], table, bits)
                by_key = np.argsort(query_keys)  # a search in order stays in the cache
                queries, query_keys = part[by_key], query_keys[by_key]
                positions = keys.searchsorted(query_keys)
                for _ in range(MAX_BUCKET_SIZE):
                    is_in = keys[positions.clip(0, len(keys) - 1)] == query_keys
                    is_in &= positions < len(keys)
                    if not is_in.any():
                        break
                    queries, query_keys = queries[is_in], query_keys[is_in]
                    positions = positions[is_in]
                    hits = order[positions]
                    distances = _distance(self.landmark_codes[queries], codes[hits])
                    is_near = distances <= CANDIDATE_DISTANCE
                    is_near &= other._landmark_rows[hits] < ends[self._landmark_rows[queries]]
                    pairs.append(queries[is_near] * len(codes) + hits[is_near])
                    positions = positions + 1
        queries, hits = np.divmod(np.unique(np.concatenate([np.zeros(0, int), *pairs])), len(codes))
        shifts = other.landmark_seconds[hits] - self.landmark_seconds[queries]
        rows = self._landmark_rows[queries].tolist(), other._landmark_rows[hits].tolist()
        return sorted(zip(*rows, shifts.tolist(), strict=True))

    def _landmarks(self, row: int) -> Landmarks:
        first, last = self._landmark_offsets[row : row + 2]
        return Landmarks(self.landmark_seconds[first:last], self.landmark_codes[first:last])

    def _agrees(self, row: int, other: "Fingerprints", other_row: int, shift: float) -> bool:
        """Whether most landmarks match wherever the two overlap at this shift. One word can sound
        the same twice, so a few matches count only if one utterance lies inside the other."""
        landmarks, other_landmarks = self._landmarks(row), other._landmarks(other_row)
        seconds, other_seconds = landmarks.seconds + shift, other_landmarks.seconds
        lengths = self.durations[row], other.durations[other_row]
        nearest = ((other_seconds[1:] + other_seconds[:-1]) / 2).searchsorted(seconds)
        distances = _distance(landmarks.codes, other_landmarks.codes[nearest])
        is_on_time = abs(other_seconds[nearest] - seconds) < TIME_SLACK
        is_hit = is_on_time & (distances <= MATCH_DISTANCE)
        start, end = max(0, shift), min(lengths[0] + shift, lengths[1])
        hits = int(np.count_nonzero(is_hit))
        edge = EDGE_SECONDS * (hits > 2)  # where a cut changes the landmarks
        inside = [
            np.count_nonzero((start + edge < times) & (times < end - edge))
            for times in (seconds, other_seconds)
        ]
        mean = distances[is_hit].mean() if hits else np.inf
        # Landmarks in a pause are lost in noise, which very close matches make up for.
        if hits < (0.5 if hits > 1 and mean < MEAN_DISTANCES[0] - 2 else 0.7) * min(inside):
            return False
        is_enough = hits >= len(MEAN_DISTANCES) or end - start >= 0.8 * min(lengths)
        return bool(is_enough and mean <= MEAN_DISTANCES[min(hits, len(MEAN_DISTANCES)) - 1])


class FingerprintWriter:
    """Collects the fingerprints of a corpus's cuts."""

    def __init__(self, corpus: str) -> None:
        self._corpus, self._speakers = corpus, dict[str, int]()
        self._columns: list[array[Any]] = [array(code) for code in "QQQddIfQ"]

    def add(self, cut: Cut, landmarks: Landmarks | None = None) -> None:
        if cut.speaker not in self._speakers:
            self._speakers[cut.speaker] = speaker_hash(self._corpus, cut.named_speaker)
        recording = int(cut.audio_digest.partition(":")[0], 16)
        count = len(landmarks.seconds) if landmarks else 0
        hashes = hashing.number(cut.id), self._speakers[cut.speaker], recording
        row = *hashes, cut.start, cut.duration, count
        for column, value in zip(self._columns, row, strict=False):
            column.append(value)
        if landmarks:
            self._columns[-2].frombytes(landmarks.seconds.tobytes())
            self._columns[-1].frombytes(landmarks.codes.tobytes())

    def finish(self) -> Fingerprints:
        *others, codes = (np.asarray(column) for column in self._columns)
        return Fingerprints(*others, codes.reshape(-1, 2))  # type: ignore[call-arg]


def speaker_hash(corpus: str, speaker: str) -> int:
    """A name is the same person in every corpus. A number or an empty name is local to one."""
    return hashing.number(speaker, corpus if _NUMBERED_SPEAKER.fullmatch(speaker) else "")


def mixed(*columns: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """One evenly spread hash for each row, by SplitMix64's finaliser."""
    state = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        state = (state ^ column) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        state ^= state >> np.uint64(31)
    return state


def lookup(queries: NDArray[np.uint64], keys: NDArray[np.uint64]) -> Rows:
    """The first index of each query among the keys, or NO_MATCH."""
    if not len(keys):
        return np.full(len(queries), NO_MATCH)
    distinct, firsts = np.unique(keys, return_index=True)
    positions = distinct.searchsorted(queries).clip(0, len(distinct) - 1)
    return np.where(distinct[positions] == queries, firsts[positions], NO_MATCH)


def _run_of_bits(codes: NDArray[np.uint64], table: int, bits: int) -> NDArray[np.uint32]:
    pieces = codes.view(np.uint16)
    both = pieces[:, table] | pieces[:, (table + 1) % 8].astype(np.uint32) << np.uint32(16)
    return both & np.uint32(2**bits - 1)


def _distance(first: NDArray[np.uint64], second: NDArray[np.uint64]) -> NDArray[np.uint8]:
    different = np.bitwise_count(first ^ second)
    return different[:, 0] + different[:, 1]


def write_arrays(path: Path, arrays: Arrays) -> None:
    with atomic(path) as partial:
        partial.write_bytes(safetensors.numpy.save(arrays | {"format": np.array([FORMAT])}))


def read_arrays(path: Path) -> Arrays:
    try:
        arrays = safetensors.numpy.load_file(path)
        check_format(int(arrays.pop("format")[0]), FORMAT, path)
    except (safetensors.SafetensorError, KeyError):
        raise VoxloomError(f"{path} is damaged. Restore it, or delete it.") from None
    return arrays
