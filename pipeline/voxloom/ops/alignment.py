"""Monotonic alignment search (arXiv 2005.11129): the likeliest token for each frame."""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from voxloom.ops.devices import for_each_utterance, run_kernel


@torch.no_grad()
def monotonic_alignment(scores_btu: Tensor, frames_b: Tensor, lengths_b: Tensor) -> Tensor:
    """(b, t): each frame's token, and 0 in padding. Tokens keep their order, and none is skipped,
    so an utterance needs at least as many frames as tokens."""
    inputs = (values.contiguous() for values in (scores_btu, frames_b, lengths_b))
    return run_kernel("monotonic_alignment", _search_on_cpu, *inputs)


def _search_on_cpu(scores_btu: Tensor, frames_b: Tensor, lengths_b: Tensor) -> Tensor:
    scores, path = scores_btu.numpy(), np.zeros(scores_btu.shape[:2], np.int64)

    def one(row: int) -> None:
        _search(scores[row], int(frames_b[row]), int(lengths_b[row]), path[row])

    for_each_utterance(one, scores_btu)
    return torch.from_numpy(path)


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator,unused-ignore]
def _search(scores: Any, frames: int, length: int, path: Any) -> None:
    best = np.full(length, -np.inf)
    best[0] = scores[0, 0]
    moved = np.zeros((frames, length), np.bool_)
    for t in range(1, frames):
        for u in range(min(t, length - 1), 0, -1):
            moved[t, u] = u == t or best[u - 1] > best[u]
            best[u] = best[u - moved[t, u]] + scores[t, u]
        best[0] += scores[t, 0]
    u = min(length, frames) - 1
    for t in range(frames - 1, -1, -1):
        path[t] = u
        u -= moved[t, u]
