"""The CTC loss (Graves et al. 2006). Token 0 is the blank.

torch's reads the lengths on the host, so on a GPU it waits, and no CUDA graph can hold it.
b: utterances, t: frames, v: vocabulary, u: tokens, s: states (a blank on each side of each token).
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from voxloom.ops.devices import at_least_fp32, beside, try_kernel, uses_triton
from voxloom.ops.lattice import IMPOSSIBLE


def ctc_loss(
    log_probs_btv: Tensor,
    tokens_bu: Tensor,
    frames_b: Tensor,
    lengths_b: Tensor,
    for_graph: bool = False,
) -> Tensor:
    """Each utterance's loss, or 0 where its text cannot fit. The lengths may be on the host."""
    if for_graph and uses_triton(log_probs_btv):
        tokens_bu, *sizes = (beside(log_probs_btv, v) for v in (tokens_bu, frames_b, lengths_b))
        states_bs = F.pad(F.pad(tokens_bu[..., None], (1, 0)).flatten(1), (0, 1))
        places_bts = states_bs[:, None].expand(-1, log_probs_btv.shape[1], -1)
        scores_bts = at_least_fp32(log_probs_btv.gather(2, places_bts))
        if sums := try_kernel("ctc_sums", scores_bts.detach(), states_bs, *sizes):
            return _FromSums.apply(scores_bts, *sums)
    log_probs_tbv = log_probs_btv.transpose(0, 1)
    return F.ctc_loss(
        log_probs_tbv, tokens_bu, frames_b, lengths_b, reduction="none", zero_infinity=True
    )


class _FromSums(torch.autograd.Function):
    """The forward and the backward sums both hold their own state's score."""

    @staticmethod
    def forward(ctx: Any, scores_bts: Tensor, before_bts: Tensor, after_bts: Tensor) -> Tensor:
        total_b = after_bts[:, 0, :2].logsumexp(1)
        has_no_path_b = total_b < IMPOSSIBLE / 2  # a NaN is neither, and reaches the loss
        is_unused_bts = (before_bts.minimum(after_bts) <= IMPOSSIBLE) | has_no_path_b[:, None, None]
        shares_bts = (before_bts + after_bts - scores_bts - total_b[:, None, None]).exp()
        ctx.save_for_backward(shares_bts.masked_fill(is_unused_bts, 0))
        return (-total_b).masked_fill(has_no_path_b, 0)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return -gradients[0][:, None, None] * ctx.saved_tensors[0], None, None
