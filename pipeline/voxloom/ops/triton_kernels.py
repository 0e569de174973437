"""The GPU kernels of the RNN-T, TDT and CTC lattices, and of monotonic alignment search.

Only `devices.try_kernel` imports this, since Triton may be missing.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from voxloom.ops.lattice import IMPOSSIBLE


def lattice_sums(
    blank_btu: Tensor, emit_btu: Tensor, frames_b: Tensor, lengths_b: Tensor
) -> tuple[Tensor, Tensor]:
    """The forward and backward sums: a program for each utterance and direction.

    Within a frame, the recursion over tokens is linear in the log semiring, so it is a scan.
    """
    size, frames, places = blank_btu.shape
    sums_2btu = blank_btu.new_full((2, size, frames + 1, places), IMPOSSIBLE)
    inputs = [values.contiguous() for values in (blank_btu, emit_btu, frames_b, lengths_b)]
    block = max(16, triton.next_power_of_2(places))
    with torch.cuda.device_of(blank_btu):
        _sweep[size, 2](*inputs, sums_2btu, size, frames, places, IMPOSSIBLE, block)
    return sums_2btu[0, :, :-1], sums_2btu[1]


@triton.jit  # type: ignore[untyped-decorator,unused-ignore]
def _chain(
    sum_a: tl.tensor, arcs_a: tl.tensor, sum_b: tl.tensor, arcs_b: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Join two stretches of a frame: each has the sum that ends it, and the arcs that cross it."""
    return _log_add(sum_a + arcs_b, sum_b), arcs_a + arcs_b


@triton.jit  # type: ignore[untyped-decorator,unused-ignore]
def _sweep(
    blank: tl.tensor,
    emit: tl.tensor,
    frames_b: tl.tensor,
    lengths_b: tl.tensor,
    sums: tl.tensor,
    size: tl.tensor,
    most_frames: tl.tensor,
    places: tl.tensor,
    impossible: tl.constexpr,
    block: tl.constexpr,
) -> None:
    utterance, backward = tl.program_id(0).to(tl.int64), tl.program_id(1)
    frames, length = tl.load(frames_b + utterance), tl.load(lengths_b + utterance)
    blank += utterance * most_frames * places
    emit += utterance * most_frames * places
    sums += (backward * size + utterance) * (most_frames + 1) * places

    # The backward sums are the forward ones with time and tokens reversed.
    lane = tl.arange(0, block)
    inside = lane <= length
    u = tl.where(backward == 1, length - lane, lane)
    row = tl.where(lane == 0, 0.0, impossible).to(sums.dtype.element_ty)
    tl.store(sums + frames * places + u, row, mask=inside & (backward == 1))
    done = 0
    while done < frames:
        t = tl.where(backward == 1, frames - 1 - done, done)
        # Forward, a node is entered by the arcs of the nodes before it; backward, by its own.
        node = t * places + u
        has_blank = inside & (t + backward > 0)
        row += tl.load(blank + node - (1 - backward) * places, mask=has_blank, other=0.0)
        arcs = tl.load(emit + node - (1 - backward), mask=inside & (lane > 0), other=impossible)
        row, _ = tl.associative_scan((row, arcs), 0, _chain)
        row = tl.maximum(row, impossible, propagate_nan=tl.PropagateNan.ALL)
        tl.store(sums + node, row, mask=inside)
        done += 1


def duration_sums(
    blank_btud: Tensor, emit_btud: Tensor, frames_b: Tensor, lengths_b: Tensor
) -> tuple[Tensor, Tensor]:
    """As `lattice_sums`. Arcs that take frames read stored rows; those that take none, the scan."""
    size, frames, places, durations = blank_btud.shape
    sums_2btu = blank_btud.new_full((2, size, frames + durations, places), IMPOSSIBLE)
    inputs = [values.contiguous() for values in (blank_btud, emit_btud, frames_b, lengths_b)]
    sizes, block = (size, frames, places, durations), max(16, triton.next_power_of_2(places))
    with torch.cuda.device_of(blank_btud):
        _duration_sweep[size, 2](*inputs, sums_2btu, *sizes, IMPOSSIBLE, block)
    return sums_2btu[0, :, :frames], sums_2btu[1]


@triton.jit  # type: ignore[untyped-decorator,unused-ignore]
def _log_add(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    high = tl.maximum(a, b)
    return high + tl.log(tl.exp(a - high) + tl.exp(b - high))


@triton.jit  # type: ignore[untyped-decorator,unused-ignore]
def _duration_sweep(
    blank: tl.tensor,
    emit: tl.tensor,
    frames_b: tl.tensor,
    lengths_b: tl.tensor,
    sums: tl.tensor,
    size: tl.tensor,
    most_frames: tl.tensor,
    places: tl.tensor,
    durations: tl.tensor,
    impossible: tl.constexpr,
    block: tl.constexpr,
) -> None:
    utterance, backward = tl.program_id(0).to(tl.int64), tl.program_id(1)
    frames, length = tl.load(frames_b + utterance), tl.load(lengths_b + utterance)
    blank += utterance * most_frames * places * durations
    emit += utterance * most_frames * places * durations
    sums += (backward * size + utterance) * (most_frames + durations) * places

    lane, forward = tl.arange(0, block), 1 - backward
    inside, sign = lane <= length, backward - forward
    u = tl.where(backward == 1, length - lane, lane)
    first = tl.where(lane == 0, 0.0, impossible).to(sums.dtype.element_ty)
    tl.store(sums + frames * places + u, first, mask=inside & (backward == 1))
    done = 0
    while done < frames:
        tl.debug_barrier()  # a lane reads what its neighbour stored
        t = tl.where(backward == 1, frames - 1 - done, done)
        node = t * places + u
        row = tl.where(done + backward == 0, first, impossible).to(sums.dtype.element_ty)
        d = 1
        while d < durations:
            other = node + sign * d * places
            # Forward, a node is entered by the arcs of the nodes before it; backward, by its own.
            arc = (node - forward * d * places) * durations + d
            has_blank = inside & (t + sign * d >= 0)
            has_emit = has_blank & (lane > 0)
            by_blank = tl.load(sums + other, mask=has_blank, other=impossible)
            by_blank += tl.load(blank + arc, mask=has_blank, other=0.0)
            by_emit = tl.load(sums + other + sign, mask=has_emit, other=impossible)
            by_emit += tl.load(emit + arc - forward * durations, mask=has_emit, other=0.0)
            row = _log_add(row, _log_add(by_blank, by_emit))
            d += 1
        in_frame = emit + (node - forward) * durations
        arcs = tl.load(in_frame, mask=inside & (lane > 0), other=0.0)
        row, _ = tl.associative_scan((row, arcs), 0, _chain)
        row = tl.maximum(row, impossible, propagate_nan=tl.PropagateNan.ALL)
        tl.store(sums + node, row, mask=inside)
        done += 1


def ctc_sums(
    scores_bts: Tensor, states_bs: Tensor, frames_b: Tensor, lengths_b: Tensor
) -> tuple[Tensor, Tensor]:
    """The forward and backward sums: a program for each utterance and direction."""
    size, frames, states = scores_bts.shape
    sums_2bts = scores_bts.new_full((2, size, frames, states), IMPOSSIBLE)
    inputs = [values.contiguous() for values in (scores_bts, states_bs, frames_b, lengths_b)]
    block = max(16, triton.next_power_of_2(states))
    with torch.cuda.device_of(scores_bts):
        _ctc_sweep[size, 2](*inputs, sums_2bts, size, frames, states, IMPOSSIBLE, block)
    return sums_2bts[0], sums_2bts[1]


@triton.jit  # type: ignore[untyped-decorator,unused-ignore]
def _ctc_sweep(
    scores: tl.tensor,
    tokens: tl.tensor,
    frames_b: tl.tensor,
    lengths_b: tl.tensor,
    sums: tl.tensor,
    size: tl.tensor,
    most_frames: tl.tensor,
    states: tl.tensor,
    impossible: tl.constexpr,
    block: tl.constexpr,
) -> None:
    utterance, backward = tl.program_id(0).to(tl.int64), tl.program_id(1)
    frames, last = tl.load(frames_b + utterance), 2 * tl.load(lengths_b + utterance)
    scores += utterance * most_frames * states
    sums += (backward * size + utterance) * most_frames * states

    # The backward sums are the forward ones with time and states reversed.
    lane = tl.arange(0, block)
    inside, one_back, two_back = lane <= last, tl.maximum(lane - 1, 0), tl.maximum(lane - 2, 0)
    s = tl.where(backward == 1, last - lane, lane)
    token = tl.load(tokens + utterance * states + s, mask=inside, other=0)
    may_skip = (lane > 1) & (token != tl.gather(token, two_back, 0))
    row = tl.where(lane == 0, 0.0, impossible).to(sums.dtype.element_ty)
    done = 0
    while done < frames:
        node = tl.where(backward == 1, frames - 1 - done, done) * states + s
        score = tl.load(scores + node, mask=inside, other=0.0)
        stepped = tl.where(lane > 0, tl.gather(row, one_back, 0), impossible)
        skipped = tl.where(may_skip, tl.gather(row, two_back, 0), impossible)
        row = _log_add(row, _log_add(stepped, skipped)) + score
        row = tl.maximum(row, impossible, propagate_nan=tl.PropagateNan.ALL)
        tl.store(sums + node, row, mask=inside)
        done += 1


def monotonic_alignment(scores_btu: Tensor, frames_b: Tensor, lengths_b: Tensor) -> Tensor:
    """A program for each utterance, and a lane for each token."""
    size, frames, tokens = scores_btu.shape
    moved_btu = torch.empty_like(scores_btu, dtype=torch.int8)
    path_bt = frames_b.new_zeros(size, frames)
    block = max(16, triton.next_power_of_2(tokens))
    with torch.cuda.device_of(scores_btu):
        _search[(size,)](scores_btu, frames_b, lengths_b, moved_btu, path_bt, frames, tokens, block)
    return path_bt


@triton.jit  # type: ignore[untyped-decorator,unused-ignore]
def _search(
    scores: tl.tensor,
    frames_b: tl.tensor,
    lengths_b: tl.tensor,
    moved: tl.tensor,
    path: tl.tensor,
    most_frames: tl.tensor,
    tokens: tl.tensor,
    block: tl.constexpr,
) -> None:
    utterance = tl.program_id(0).to(tl.int64)
    frames, length = tl.load(frames_b + utterance), tl.load(lengths_b + utterance)
    scores += utterance * most_frames * tokens
    moved += utterance * most_frames * tokens
    path += utterance * most_frames

    u = tl.arange(0, block)
    inside = u < length
    best = tl.load(scores + u, mask=u == 0, other=float("-inf"))
    t = 1
    while t < frames:
        earlier = tl.gather(best, tl.maximum(u - 1, 0), 0)
        moves = (earlier > best) | (u == t)
        tl.store(moved + t * tokens + u, moves.to(tl.int8), mask=inside)
        best = tl.where(moves, earlier, best) + tl.load(scores + t * tokens + u, inside, other=0.0)
        t += 1
    tl.debug_barrier()  # backtracking reads what other lanes stored
    token = tl.minimum(length, frames) - 1
    while t > 1:
        t -= 1
        tl.store(path + t, token)
        token -= tl.load(moved + t * tokens + token).to(tl.int64)
