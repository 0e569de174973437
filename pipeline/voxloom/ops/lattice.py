"""The RNN-T and TDT lattices: the sum over all alignments, and each arc's posterior probability.

b: utterances, t: frames, u: tokens so far (one more than the longest text). From node (t, u), the
blank arc leads to (t + 1, u) and the emit arc to (t, u + 1).
"""

import math
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from voxloom.ops.devices import for_each_utterance, run_kernel

IMPOSSIBLE = -1e30  # finite, so that the difference of two is no NaN


def lattice(
    blank_btu: Tensor, emit_btu: Tensor, frames_b: Tensor, lengths_b: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Each text's log-probability, and the posterior probability of each blank and emit arc.

    Arcs are log-probabilities in fp32 or fp64. Those outside an utterance's own lattice are unread.
    """
    return _Lattice.apply(blank_btu, emit_btu, frames_b, lengths_b)


class _Lattice(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, blank_btu: Tensor, emit_btu: Tensor, frames_b: Tensor, lengths_b: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        _, frames, places = blank_btu.shape
        places_u = torch.arange(places, device=blank_btu.device)
        in_time_bt1 = (torch.arange(frames, device=places_u.device) < frames_b[:, None])[..., None]
        lengths_b11 = lengths_b[:, None, None]
        blank_btu = blank_btu.where(in_time_bt1 & (places_u <= lengths_b11), IMPOSSIBLE)
        emit_btu = emit_btu.where(in_time_bt1 & (places_u < lengths_b11), IMPOSSIBLE)
        # `after` has one more frame, for the node that the last blank leads to.
        before_btu, after_btu = run_kernel(
            "lattice_sums", _sums_on_cpu, blank_btu, emit_btu, frames_b, lengths_b
        )
        total_b = after_btu[:, 0, 0]
        arrive_btu = before_btu - total_b[:, None, None]
        after_emit_btu = F.pad(after_btu[:, :-1, 1:], (0, 1), value=IMPOSSIBLE)
        shares = (
            (arrive_btu + blank_btu + after_btu[:, 1:]).exp().to(blank_btu.dtype),
            (arrive_btu + emit_btu + after_emit_btu).exp().to(blank_btu.dtype),
        )
        ctx.save_for_backward(*shares)
        ctx.mark_non_differentiable(*shares)
        return total_b.to(blank_btu.dtype, copy=True), *shares

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return *(gradients[0][:, None, None] * share for share in ctx.saved_tensors), None, None


def one_token_lattice(
    blank_btu: Tensor, emit_btu: Tensor, frames_b: Tensor, lengths_b: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """As `lattice`, where an emit arc also takes a frame: it leads to (t + 1, u + 1).

    Counting only the frames spent on blanks shears it into the usual lattice. A text with more
    tokens than frames has no path, and counts 0.
    """
    size, frames, places = blank_btu.shape
    times_t1 = torch.arange(frames + 1, device=frames_b.device)[:, None]
    places_u = torch.arange(places, device=frames_b.device)
    sheared_btu = (times_t1 + places_u).clamp(max=frames).expand(size, -1, -1)
    is_real_btu = sheared_btu < frames_b[:, None, None]  # the usual lattice's last blank is free
    arcs = (
        F.pad(arc_btu, (0, 0, 0, 1)).gather(1, sheared_btu).where(is_real_btu, 0)
        for arc_btu in (blank_btu, emit_btu)
    )
    blanks_b = (frames_b - lengths_b).clamp(min=0)
    total_b, *shares = lattice(next(arcs), next(arcs), blanks_b + 1, lengths_b)
    back_btu = (times_t1[:-1] - places_u).expand(size, -1, -1)
    exists_btu = (back_btu >= 0) & (times_t1[:-1] < frames_b[:, None, None])
    blank_share, emit_share = (s.gather(1, back_btu.clamp(min=0)) * exists_btu for s in shares)
    return total_b.where(lengths_b <= frames_b, 0), blank_share, emit_share


def duration_lattice(
    blank_btud: Tensor, emit_btud: Tensor, frames_b: Tensor, lengths_b: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """As `lattice`, with no gradient, where an arc of duration d also leads d frames on.

    A blank takes at least one frame, and only a blank may reach the end.
    """
    _, frames, places, durations = blank_btud.shape
    times_t, places_u, steps_d = (
        torch.arange(size, device=frames_b.device) for size in (frames, places, durations)
    )
    ends_td = times_t[:, None] + steps_d
    left_bt1d = (frames_b[:, None, None] - ends_td)[:, :, None]
    to_write_b1u1 = (lengths_b[:, None] - places_u)[:, None, :, None]
    is_blank_btud = (left_bt1d >= 0) & (to_write_b1u1 >= 0) & (steps_d > 0)
    blank_btud = blank_btud.where(is_blank_btud, IMPOSSIBLE)
    emit_btud = emit_btud.where((left_bt1d > 0) & (to_write_b1u1 > 0), IMPOSSIBLE)
    before_btu, after_btu = run_kernel(
        "duration_sums", _duration_sums_on_cpu, blank_btud, emit_btud, frames_b, lengths_b
    )
    total_b, dtype = after_btu[:, 0, 0], blank_btud.dtype
    arrive_btu1 = (before_btu - total_b[:, None, None])[..., None]
    after_btud = F.pad(after_btu, (0, 1), value=IMPOSSIBLE)[:, ends_td].mT
    return (
        total_b.to(dtype, copy=True),
        (arrive_btu1 + blank_btud + after_btud[:, :, :-1]).exp().to(dtype),
        (arrive_btu1 + emit_btud + after_btud[:, :, 1:]).exp().to(dtype),
    )


def _duration_sums_on_cpu(
    blank_btud: Tensor, emit_btud: Tensor, frames_b: Tensor, lengths_b: Tensor
) -> tuple[Tensor, Tensor]:
    size, frames, places, durations = blank_btud.shape
    blank, emit = blank_btud.contiguous().numpy(), emit_btud.contiguous().numpy()
    before, after = np.full((2, size, frames + durations, places), IMPOSSIBLE)

    def one(b: int) -> None:
        _duration_sweep(blank[b], emit[b], int(frames_b[b]), int(lengths_b[b]), before[b], after[b])

    for_each_utterance(one, blank_btud)
    return torch.from_numpy(before[:, :frames]), torch.from_numpy(after)


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator,unused-ignore]
def _duration_sweep(
    blank: Any, emit: Any, frames: int, length: int, before: Any, after: Any
) -> None:
    before[0, 0] = after[frames, length] = 0.0
    for t in range(frames):
        for u in range(length + 1):
            for d in range(blank.shape[2]):
                if d:
                    before[t + d, u] = _log_add(before[t + d, u], before[t, u] + blank[t, u, d])
                if u < length:
                    emitted = before[t, u] + emit[t, u, d]
                    before[t + d, u + 1] = _log_add(before[t + d, u + 1], emitted)
    for t in range(frames - 1, -1, -1):
        for u in range(length, -1, -1):
            for d in range(blank.shape[2]):
                if d:
                    after[t, u] = _log_add(after[t, u], blank[t, u, d] + after[t + d, u])
                if u < length:
                    after[t, u] = _log_add(after[t, u], emit[t, u, d] + after[t + d, u + 1])


def _sums_on_cpu(
    blank_btu: Tensor, emit_btu: Tensor, frames_b: Tensor, lengths_b: Tensor
) -> tuple[Tensor, Tensor]:
    size, frames, places = blank_btu.shape
    blank, emit = blank_btu.contiguous().numpy(), emit_btu.contiguous().numpy()
    before = np.full((size, frames, places), IMPOSSIBLE)
    after = np.full((size, frames + 1, places), IMPOSSIBLE)

    def one(b: int) -> None:
        _sweep(blank[b], emit[b], int(frames_b[b]), int(lengths_b[b]), before[b], after[b])

    for_each_utterance(one, blank_btu)
    return torch.from_numpy(before), torch.from_numpy(after)


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator,unused-ignore]
def _sweep(blank: Any, emit: Any, frames: int, length: int, before: Any, after: Any) -> None:
    before[0, 0] = 0.0
    for t in range(frames):
        for u in range(length + 1):
            if t:
                before[t, u] = before[t - 1, u] + blank[t - 1, u]
            if u:
                before[t, u] = _log_add(before[t, u], before[t, u - 1] + emit[t, u - 1])
    after[frames, length] = 0.0
    for t in range(frames - 1, -1, -1):
        for u in range(length, -1, -1):
            after[t, u] = blank[t, u] + after[t + 1, u]
            if u < length:
                after[t, u] = _log_add(after[t, u], emit[t, u] + after[t, u + 1])


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator,unused-ignore]
def _log_add(a: float, b: float) -> float:
    high, low = (a, b) if a > b else (b, a)
    # Most of a pruned lattice returns early here. A NaN does not, and so reaches the total.
    if low - high < -37.0 or (high <= IMPOSSIBLE and low <= IMPOSSIBLE):
        return high
    return high + math.log1p(math.exp(low - high))
