"""Samplers for one corpus or a mixture. Step n's batch is a pure function of data, seed and n."""

import heapq

import numpy as np
from numpy.typing import NDArray

from voxloom.data.index import Rows
from voxloom.util import hashing

JITTER = 0.025  # utterances within this ratio of duration trade places from epoch to epoch
Seconds = NDArray[np.float32]


class Sampler:
    """Each epoch sorts by jittered duration, splits at fixed bounds and shuffles the batches.

    With `packings`, an epoch takes the rows of one packing, and each packing has its turn.
    """

    def __init__(
        self, seconds: Seconds, batch_seconds: float, seed: int, packings: Rows | None = None
    ) -> None:
        self._seconds, self._seed = seconds, seed
        self._epoch: tuple[int, Rows, Rows] | None = None
        if packings is None:
            ends = np.cumsum(np.sort(seconds), dtype=np.float64)
            self._rows: list[Rows | None] = [None]
            self._bounds = [np.unique(_bounds(seconds, max(1, round(ends[-1] / batch_seconds))))]
        else:
            parts = [np.flatnonzero(packings == number) for number in np.unique(packings)]
            wanted = round(float(seconds.sum(dtype=np.float64)) / len(parts) / batch_seconds)
            batches = max(1, min(wanted, *map(len, parts)))
            self._rows = list(parts)
            self._bounds = [_rising(_bounds(seconds[rows], batches)) for rows in parts]
        self.steps_per_epoch = len(self._bounds[0]) - 1

    def rows(self, step: int) -> Rows:
        """Steps count from 1."""
        epoch, position = divmod(step - 1, self.steps_per_epoch)
        rows, bounds = self._rows[epoch % len(self._rows)], self._bounds[epoch % len(self._rows)]
        cached = self._epoch
        if cached is None or cached[0] != epoch:
            seconds = self._seconds if rows is None else self._seconds[rows]
            rng = np.random.default_rng([self._seed, epoch])
            jitter = 1 + JITTER * (2 * rng.random(len(seconds), np.float32) - 1)
            order = np.argsort(seconds * jitter, kind="stable")
            order = order if rows is None else rows[order]
            cached = self._epoch = epoch, order, rng.permutation(self.steps_per_epoch)
        _, order, batches = cached
        return order[bounds[batches[position]] : bounds[batches[position] + 1]]


def _bounds(seconds: Seconds, batches: int) -> Rows:
    """Where the sorted durations divide into batches of equal audio. Some may be empty."""
    ends, batches = np.cumsum(np.sort(seconds), dtype=np.float64), min(len(seconds), batches)
    middles = ends - np.diff(ends, prepend=0) / 2
    return np.append(np.searchsorted(middles, np.arange(batches) * ends[-1] / batches), len(ends))


def _rising(bounds: Rows) -> Rows:
    """The nearest bounds that leave no batch empty, so that all packings have as many."""
    counts = np.arange(len(bounds))
    return np.maximum.accumulate(bounds - counts).clip(max=bounds[-1] - counts[-1]) + counts


def packing_count(packings: Rows | None) -> int:
    return 1 if packings is None else int(packings.max()) + 1


def deal(rows: Rows, seconds: NDArray[np.float32], ranks: int) -> list[Rows]:
    """Split rows over ranks: longest first, each to the least loaded. A rank may get none."""
    loads = [(0.0, rank) for rank in range(ranks)]
    shares: list[list[int]] = [[] for _ in range(ranks)]
    for row in longest_first(rows, seconds):
        load, rank = loads[0]
        shares[rank].append(row)
        heapq.heapreplace(loads, (load + float(seconds[row]), rank))
    return [np.array(share, dtype=np.intp) for share in shares]


def longest_first(rows: Rows, seconds: NDArray[np.float32]) -> Rows:
    return rows[np.argsort(-seconds[rows], kind="stable")]


def micro_batches(rows: Rows, seconds: NDArray[np.float32], max_seconds: float) -> list[Rows]:
    """Pieces of at most `max_seconds` once padded, or of one utterance."""
    rows, pieces = longest_first(rows, seconds), []
    while len(rows):
        size = max(1, int(min(len(rows), max_seconds / float(seconds[rows[0]]))))
        pieces.append(rows[:size])
        rows = rows[size:]
    return pieces


def epoch_seconds(seconds: Seconds, corpora: dict[str, Rows], shares: dict[str, float]) -> float:
    """An epoch is one pass over the corpus with the largest share (the smallest, in a tie)."""
    largest = max(shares.values())
    leading = (corpora[name] for name, share in shares.items() if share == largest)
    return min(float(seconds[rows].sum(dtype=np.float64)) for rows in leading) / largest


class Mixture:
    """A sampler that mixes corpora by their shares of the audio, which add up to 1.

    Each step takes a whole batch from one corpus, so its utterances have similar lengths. The
    corpora take turns as evenly as their shares allow, and each goes through its own epochs.
    """

    def __init__(
        self,
        seconds: Seconds,
        corpora: dict[str, Rows],
        shares: dict[str, float],
        batch_seconds: float,
        seed: int,
        packings: Rows | None = None,
    ) -> None:
        self._seconds, self._names, turns = seconds, sorted(shares), packing_count(packings)
        self._rows = [corpora[name] for name in self._names]
        self._totals = np.array(
            [seconds[rows].sum(dtype=np.float64) / turns for rows in self._rows]
        )
        self._samplers = [
            Sampler(
                *(seconds[rows], batch_seconds, hashing.number(seed, name)),
                None if packings is None else packings[rows],
            )
            for name, rows in zip(self._names, self._rows, strict=True)
        ]
        # A corpus whose batches come out smaller needs more steps for the same audio.
        batches = self._totals / [sampler.steps_per_epoch for sampler in self._samplers]
        rates = np.array([shares[name] for name in self._names]) / batches
        self._rates = rates / rates.sum()
        epoch = epoch_seconds(seconds, corpora, shares) / turns
        self.steps_per_epoch = max(1, round(epoch * rates.sum()))

    def rows(self, step: int) -> Rows:
        """Steps count from 1."""
        taken = self._turns(step)
        corpus = int((taken - self._turns(step - 1)).argmax())
        return self._rows[corpus][self._samplers[corpus].rows(int(taken[corpus]))]

    def drawn(self, steps: int) -> dict[str, tuple[float, float]]:
        """For each corpus: its share of the audio of this many steps, and the passes over it."""
        seconds = np.zeros(len(self._names))
        for corpus, taken in enumerate(self._turns(steps).tolist()):
            sampler, rows = self._samplers[corpus], self._rows[corpus]
            epochs, rest = divmod(taken, sampler.steps_per_epoch)
            last = (self._seconds[rows[sampler.rows(taken - back)]].sum() for back in range(rest))
            seconds[corpus] = epochs * self._totals[corpus] + sum(last)
        figures = zip(seconds / seconds.sum(), seconds / self._totals, strict=True)
        return dict(zip(self._names, figures, strict=True))

    def _turns(self, steps: int) -> NDArray[np.int64]:
        """How many of the first `steps` each corpus takes.

        A corpus's turn n falls at the time (n - 1/2) / rate, and turns are taken in that order.
        """
        taken = np.floor(max(0, steps - len(self._rates)) * self._rates).astype(np.int64)
        for _ in range(steps - int(taken.sum())):
            taken[((taken + 0.5) / self._rates).argmin()] += 1
        return taken
