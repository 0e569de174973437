"""The RNN-T lattice: the sum over all alignments, and each arc's posterior probability.

b: utterances, t: frames, u: tokens so far (one more than the longest text). From node (t, u), the
blank arc leads to (t + 1, u) and the emit arc to (t, u + 1).
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from voxloom.ops import kernels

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
        blank_btu = blank_btu.where(
            in_time_bt1 & (places_u <= lengths_b[:, None, None]), IMPOSSIBLE
        )
        emit_btu = emit_btu.where(in_time_bt1 & (places_u < lengths_b[:, None, None]), IMPOSSIBLE)
        # `after` has one more frame, for the node that the last blank leads to.
        before_btu, after_btu = kernels.run(
            "lattice", "sweep", blank_btu, emit_btu, frames_b, lengths_b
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
