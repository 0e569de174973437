"""Collating rows of an index into padded batches, and prefetching them on threads."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from voxloom.data.index import Index, Rows
from voxloom.util import hashing

T = TypeVar("T")


@dataclass(frozen=True)
class Batch:
    """b: utterances, t: frames, m: values in a frame, u: tokens. Padding is zero."""

    names: list[str]
    features_btm: NDArray[Any]  # filterbanks, samples or codes
    frames_b: NDArray[np.int64]
    tokens_bu: NDArray[np.int64]
    lengths_b: NDArray[np.int64]
    speakers_b: NDArray[np.int64]
    keys_b: NDArray[np.int64]  # hash of seed, step and utterance: seeds all randomness on the data
    partners_btm: NDArray[Any]  # another utterance of the same voice, if the index has `pairs`
    partner_frames_b: NDArray[np.int64]
    extra: dict[str, Any] = field(default_factory=dict)  # from `Task.extra_fields`

    @property
    def arrays(self) -> dict[str, Any]:
        return {key: values for key, values in vars(self).items() if key not in ("names", "extra")}

    @property
    def is_real_b(self) -> NDArray[np.bool_]:
        """False for filler rows."""
        return np.arange(len(self.frames_b)) < len(self.names)

    def uniform(self, purpose: str, count: int) -> NDArray[np.float64]:
        """(b, count) random numbers in [0, 1), independent of the other rows and of `count`."""
        return _uniform(self.keys_b, purpose, count)

    def only(self, row: int) -> "Batch":
        one = slice(row, row + 1)
        return Batch(
            self.names[one],
            self.features_btm[one, : self.frames_b[row]],
            self.frames_b[one],
            self.tokens_bu[one, : self.lengths_b[row]],
            self.lengths_b[one],
            self.speakers_b[one],
            self.keys_b[one],
            self.partners_btm[one, : self.partner_frames_b[row]],
            self.partner_frames_b[one],
        )


def _uniform(keys_b: NDArray[np.int64], purpose: str, count: int) -> NDArray[np.float64]:
    streams = _mix(keys_b.view(np.uint64) ^ np.uint64(hashing.number(purpose)))
    counters = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return (_mix(streams[:, None] + counters) >> np.uint64(11)) / 2.0**53


def _mix(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's output function."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def padded(arrays: Sequence[NDArray[Any]], dtype: type) -> NDArray[Any]:
    result: NDArray[Any] = np.zeros((len(arrays), *max(a.shape for a in arrays)), dtype)
    for row, values in zip(result, arrays, strict=True):
        row[: len(values)] = values
    return result


def collate(index: Index, rows: Rows, seed: int, step: int, text_rows: Rows | None = None) -> Batch:
    """With `text_rows`, the audio of `rows` is paired with the text of those."""
    text_rows = rows if text_rows is None else text_rows
    keys_b = _mix(index.keys[rows] ^ np.uint64(hashing.number(seed, step))).view(np.int64)
    partners: list[int | None] = [None] * len(rows)
    if index.pairs:
        partners = list(map(index.partner, rows, _uniform(keys_b, "partner", 1)[:, 0]))
    partner_frames = [0 if row is None else index.frames[row] for row in partners]
    return Batch(
        names=[index.name(row) for row in rows],
        features_btm=index.padded_features(list(rows), keys_b.tolist()),
        frames_b=index.frames[rows].astype(np.int64),
        tokens_bu=padded([index.tokens(row) for row in text_rows], np.int64),
        lengths_b=index.token_counts[text_rows].astype(np.int64),
        speakers_b=index.speakers[rows].astype(np.int64),
        keys_b=keys_b,
        partners_btm=index.padded_features(partners, (~keys_b).tolist()),
        partner_frames_b=np.array(partner_frames, np.int64),
    )


class ReadAhead(Generic[T]):
    """Loads the next steps on threads. Reads release the GIL, so no worker process is needed.

    Steps load at the same time, because a rank's share may be too few reads to hide their latency.
    So `load` must be safe to call from several threads.
    """

    def __init__(self, load: Callable[[int], T], steps_ahead: int = 3) -> None:
        self._load, self._steps_ahead = load, steps_ahead
        self._pool = ThreadPoolExecutor(steps_ahead + 1, "loader")
        self._pending: dict[int, Future[T]] = {}

    def take(self, step: int) -> T:
        for upcoming in range(step, step + self._steps_ahead + 1):
            if upcoming not in self._pending:
                self._pending[upcoming] = self._pool.submit(self._load, upcoming)
        return self._pending.pop(step).result()

    def if_loaded(self, step: int) -> T | None:
        """What `take` will return, if that needs no wait."""
        future = self._pending.get(step)
        return future.result() if future and future.done() and not future.exception() else None
