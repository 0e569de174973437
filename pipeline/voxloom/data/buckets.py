"""A small set of micro-batch shapes, because a GPU prepares plans and graphs for each one.

The set is fitted to the sampler's batches, not to the run's history, so a resumed run pads in
the same way.
"""

import math
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from voxloom.data.batches import Batch
from voxloom.data.index import Index, Rows
from voxloom.data.sampler import Mixture, Sampler

MAX_SHAPES = 64
SAMPLED_STEPS = (2000, 20_000)  # an epoch, within these bounds
MULTIPLE = 8  # of frames and tokens
SPARE_TOKENS = 1.1  # later epochs put other texts in a batch


class Shape(NamedTuple):
    """The size of a padded micro-batch."""

    rows: int
    frames: int
    tokens: int


class Shapes:
    """Cuts a rank's share of any step into micro-batches of at most MAX_SHAPES shapes.

    A shape holds at most `max_seconds` of padded audio, or one row.
    """

    def __init__(
        self, index: Index, sampler: Sampler | Mixture, ranks: int, max_seconds: float
    ) -> None:
        self._index = index
        frame_rate = index.frames.sum(dtype=np.float64) / index.seconds.sum(dtype=np.float64)
        max_frames = min(max_seconds * float(frame_rate), 1e12)
        counts = _shape_counts(index, sampler, ranks, max_frames)
        shapes = _merge_shapes(counts, max_frames, MAX_SHAPES - 1)
        # One shape takes any utterance, so no batch ever needs a new one.
        largest = _round_up(index.frames.max()), _round_up(index.token_counts.max())
        shapes.append(Shape(max(shapes, key=lambda shape: shape.frames).rows, *largest))
        self._table = np.array(shapes)
        rows, frames, _ = self._table.T
        rows[:] = np.minimum(rows, max_frames // frames).clip(min=1)

    def cut(self, share: Rows) -> list[tuple[Rows, Shape]]:
        """The fewest micro-batches, longest first, each in the smallest shape that allows that."""
        index, (rows, frames, tokens), pieces = self._index, self._table.T, []
        share = share[np.argsort(-index.frames[share].astype(np.int64), kind="stable")]
        while len(share):
            max_tokens = index.token_counts[share].max()
            fitting = np.flatnonzero((frames >= index.frames[share[0]]) & (tokens >= max_tokens))
            costs = tokens[fitting], (rows * frames)[fitting], -(-len(share) // rows[fitting])
            shape = Shape(*self._table[fitting[np.lexsort(costs)[0]]].tolist())
            pieces.append((share[: shape.rows], shape))
            share = share[shape.rows :]
        return pieces


def _round_up(size: float) -> int:
    return MULTIPLE * max(1, math.ceil(size / MULTIPLE))


def _shape_counts(
    index: Index, sampler: Sampler | Mixture, ranks: int, max_frames: float
) -> Counter[Shape]:
    """How many micro-batches of the sampled steps need each shape."""
    counts: Counter[Shape] = Counter()
    for step in range(1, 1 + int(np.clip(sampler.steps_per_epoch, *SAMPLED_STEPS))):
        batch = sampler.rows(step)
        frames = _round_up(index.frames[batch].max())
        tokens = _round_up(SPARE_TOKENS * index.token_counts[batch].max())
        # A batch's utterances have similar lengths, so ranks get the same number, or one more.
        per_rank, remainder = divmod(len(batch), ranks)
        for rows, rank_count in (per_rank, ranks - remainder), (per_rank + 1, remainder):
            if rows and rank_count:
                pieces = math.ceil(rows / max(1, max_frames // frames))
                counts[Shape(math.ceil(rows / pieces), frames, tokens)] += rank_count * pieces
    return counts


def _merge_shapes(counts: Counter[Shape], max_frames: float, count: int) -> list[Shape]:
    """Merge the two neighbours that add the least padding, until `count` shapes are left."""
    order = sorted(counts, key=lambda shape: (-shape.rows, shape.frames, shape.tokens))
    table, uses = np.array(order), np.array([counts[shape] for shape in order])
    while len(table) > count:
        joined = np.maximum(table[:-1], table[1:])
        before = uses * _area(table)
        added = (uses[:-1] + uses[1:]) * _area(joined) - before[:-1] - before[1:]
        # A shape that is too large loses rows, and its batches would take one more piece.
        is_too_large = (_area(joined) > max_frames) & (joined[:, 0] > 1)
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
        _pad_to(batch.features_btm, rows, shape.frames),
        _pad_to(batch.frames_b, rows, filler=1),
        _pad_to(batch.tokens_bu, rows, shape.tokens),
        _pad_to(batch.lengths_b, rows, filler=1),
        _pad_to(batch.speakers_b, rows),
        _pad_to(batch.keys_b, rows),
        _pad_to(batch.partners_btm, rows),
        _pad_to(batch.partner_frames_b, rows),
    )


def without_filler(batch: Batch) -> Batch:
    size = len(batch.names)
    return Batch(batch.names, **{name: values[:size] for name, values in batch.arrays.items()})


def _pad_to(values: NDArray[Any], *sizes: int, filler: int = 0) -> NDArray[Any]:
    padded = np.full((*sizes, *values.shape[len(sizes) :]), filler, values.dtype)
    padded[tuple(map(slice, values.shape))] = values
    return padded
