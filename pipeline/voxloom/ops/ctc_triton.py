"""CTC's forward and backward sums on a GPU: a program for each utterance and direction."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from voxloom.ops.lattice import IMPOSSIBLE


def sweep(
    scores_bts: Tensor, states_bs: Tensor, frames_b: Tensor, sizes_b: Tensor
) -> tuple[Tensor, Tensor]:
    """The sums over all paths up to each node and on from it, without the node's own score."""
    size, frames, states = scores_bts.shape
    sums_2bts = scores_bts.new_full((2, size, frames, states), IMPOSSIBLE)
    inputs = (values.contiguous() for values in (scores_bts, states_bs, frames_b, sizes_b))
    block = max(16, triton.next_power_of_2(states))
    with torch.cuda.device_of(scores_bts):
        _sweep[size, 2](*inputs, sums_2bts, size, frames, states, IMPOSSIBLE, block)
    return sums_2bts[0], sums_2bts[1]


@triton.jit  # type: ignore[untyped-decorator,unused-ignore]
def _sweep(
    scores: tl.tensor,
    tokens: tl.tensor,
    frames_b: tl.tensor,
    sizes_b: tl.tensor,
    sums: tl.tensor,
    size: tl.tensor,
    most_frames: tl.tensor,
    states: tl.tensor,
    impossible: tl.constexpr,
    block: tl.constexpr,
) -> None:
    utterance, backward = tl.program_id(0).to(tl.int64), tl.program_id(1)
    frames, own_states = tl.load(frames_b + utterance), tl.load(sizes_b + utterance)
    scores += utterance * most_frames * states
    sums += (backward * size + utterance) * most_frames * states

    # The backward sums are the forward ones with time and states reversed.
    lane = tl.arange(0, block)
    inside = lane < own_states
    s = tl.where(backward == 1, own_states - 1 - lane, lane)
    one_back, two_back = tl.maximum(lane - 1, 0), tl.maximum(lane - 2, 0)
    token = tl.load(tokens + utterance * states + s, mask=inside, other=0)
    may_skip = (lane > 1) & (token != tl.gather(token, two_back, 0))
    row = tl.where(lane < 2, 0.0, impossible).to(sums.dtype.element_ty)
    done = 0
    while done < frames:
        at = tl.where(backward == 1, frames - 1 - done, done) * states + s
        tl.store(sums + at, row, mask=inside)
        stay = row + tl.load(scores + at, mask=inside, other=0.0)
        step = tl.where(lane > 0, tl.gather(stay, one_back, 0), impossible)
        skip = tl.where(may_skip, tl.gather(stay, two_back, 0), impossible)
        high = tl.maximum(stay, tl.maximum(step, skip))
        row = high + tl.log(tl.exp(stay - high) + tl.exp(step - high) + tl.exp(skip - high))
        done += 1
