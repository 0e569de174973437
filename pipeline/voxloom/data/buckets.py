"""A small set of micro-batch shapes, because a GPU prepares plans and graphs for each one.

The set is fitted to the batches that the sampler gives. It depends on no run's history, so a
resumed run pads as the first did.
"""

import math
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from voxloom.data.batches import Batch
from voxloom.data.index import Index, Rows
from voxloom.data.sampler import Mixture, Sampler

MOST_SHAPES = 64
SAMPLED_STEPS = (2000, 20_000)  # an epoch, within these bounds
MULTIPLE = 8  # of frames and tokens
SPARE_TOKENS = 1.1  # later epochs put other texts in a batch


class Shape(NamedTuple):
    """The size of a padded micro-batch."""

    rows: int
    frames: int
    tokens: int


class Shapes:
    """Cuts a rank's share of any step into micro-batches of at most MOST_SHAPES shapes.

    A shape holds at most `most_seconds` of padded audio, or one row.
    """

    def __init__(
        self, index: Index, sampler: Sampler | Mixture, ranks: int, most_seconds: float
    ) -> None:
        self._index = index
        frame_rate = index.frames.sum(dtype=np.float64) / index.seconds.sum(dtype=np.float64)
        most_frames = min(most_seconds * float(frame_rate), 1e12)
        needs = _needs(index, sampler, ranks, most_frames)
        shapes = _merged(needs, most_frames, MOST_SHAPES - 1)
        # One shape takes any utterance, so no batch ever needs a new one.
        largest = _round_up(index.frames.max()), _round_up(index.token_counts.max())
        shapes.append(Shape(max(shapes, key=lambda shape: shape.frames).rows, *largest))
        self._table = np.array(shapes)
        rows, frames, _ = self._table.T
        rows[:] = np.minimum(rows, most_frames // frames).clip(min=1)

    def cut(self, share: Rows) -> list[tuple[Rows, Shape]]:
        """As few pieces as can be, longest first, each in the smallest shape that allows that."""
        index, (rows, frames, tokens), pieces = self._index, self._table.T, []
        share = share[np.argsort(-index.frames[share].astype(np.int64), kind="stable")]
        while len(share):
            most_tokens = index.token_counts[share].max()
            fitting = np.flatnonzero((frames >= index.frames[share[0]]) & (tokens >= most_tokens))
            costs = tokens[fitting], (rows * frames)[fitting], -(-len(share) // rows[fitting])
            shape = Shape(*self._table[fitting[np.lexsort(costs)[0]]].tolist())
            pieces.append((share[: shape.rows], shape))
            share = share[shape.rows :]
        return pieces


def _round_up(size: float) -> int:
    return MULTIPLE * max(1, math.ceil(size / MULTIPLE))


def _needs(
    index: Index, sampler: Sampler | Mixture, ranks: int, most_frames: float
) -> Counter[Shape]:
    """How many micro-batches of the sampled steps need each shape."""
    needs: Counter[Shape] = Counter()
    for step in range(1, 1 + int(np.clip(sampler.steps_per_epoch, *SAMPLED_STEPS))):
        batch = sampler.rows(step)
        frames = _round_up(index.frames[batch].max())
        tokens = _round_up(SPARE_TOKENS * index.token_counts[batch].max())
        # A batch's utterances are of like length, so ranks get the same number, or one more.
        each, more = divmod(len(batch), ranks)
        for rows, takers in (each, ranks - more), (each + 1, more):
            if rows and takers:
                pieces = math.ceil(rows / max(1, most_frames // frames))
                needs[Shape(math.ceil(rows / pieces), frames, tokens)] += takers * pieces
    return needs


def _merged(needs: Counter[Shape], most_frames: float, count: int) -> list[Shape]:
    """Join the two neighbours that add the least padding, until `count` shapes are left."""
    order = sorted(needs, key=lambda shape: (-shape.rows, shape.frames, shape.tokens))
    table, uses = np.array(order), np.array([needs[shape] for shape in order])
    while len(table) > count:
        joined = np.maximum(table[:-1], table[1:])
        before = uses * _area(table)
        added = (uses[:-1] + uses[1:]) * _area(joined) - before[:-1] - before[1:]
        # A shape that is too large loses rows, and its batches would take one more piece.
        is_too_large = (_area(joined) > most_frames) & (joined[:, 0] > 1)
        pair = int((added + is_too_large * (before[:-1] + before[1:])).argmin())
        table[pair], uses[pair] = joined[pair], uses[pair] + uses[pair + 1]
        table, uses = np.delete(table, pair + 1, axis=0), np.delete(uses, pair + 1)
    return [Shape(*sizes) for sizes in table.tolist()]


def _area(table: NDArray[np.int64]) -> NDArray[np.int64]:
    return table[:, 0] * table[:, 1]


class PaddedBatch(Batch):
    """A batch whose rows after the first `len(names)` are filler, which no loss may count.

    A filler row has one frame and one token, both zero, so that no softmax or mean is empty.
    """


def pad(batch: Batch, shape: Shape) -> PaddedBatch:
    rows = shape.rows
    return PaddedBatch(
        batch.names,
        _grown(batch.features_btm, rows, shape.frames),
        _grown(batch.frames_b, rows, filler=1),
        _grown(batch.tokens_bu, rows, shape.tokens),
        _grown(batch.lengths_b, rows, filler=1),
        _grown(batch.speakers_b, rows),
        _grown(batch.keys_b, rows),
        _grown(batch.partners_btm, rows),
        _grown(batch.partner_frames_b, rows),
    )


def without_filler(batch: Batch) -> Batch:
    size = len(batch.names)
    return Batch(batch.names, **{name: values[:size] for name, values in batch.arrays.items()})


def _grown(values: NDArray[Any], *sizes: int, filler: int = 0) -> NDArray[Any]:
    grown = np.full((*sizes, *values.shape[len(sizes) :]), filler, values.dtype)
    grown[tuple(map(slice, values.shape))] = values
    return grown
