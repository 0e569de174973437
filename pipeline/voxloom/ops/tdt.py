"""The TDT loss, where each token has a duration (arXiv 2304.06795). Token 0 is the blank.

An RNN-T is the case in which a blank always takes one frame, and any other token none.

Nearly all of the cost is each node's softmax over the vocabulary, and nearly all nodes are on no
likely path. A softmax over only the utterance's own tokens is cheap, and overrates every arc. So
the lattice starts with those, and the nodes that its paths pass through get their true values,
until the rest hold next to nothing even when overrated. That leaves the loss and gradients exact.

b: utterances, t: frames, u: tokens so far, d: durations, j: the joiner's width, n: nodes,
a: a node's log-probabilities, which are the blank's, the next token's and each duration's.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from voxloom.ops.devices import at_least_fp32, beside
from voxloom.ops.lattice import IMPOSSIBLE, duration_lattice

TOLERANCE = {torch.float32: 1e-5, torch.float64: 1e-13}  # the probability that may be overrated
NODE_SHARE = 1e-3  # of the tolerance, below which one node does not count
MAX_ROUNDS = 12  # after which every node is computed
NODES_AT_ONCE = {"cpu": 256, "cuda": 8192}


class Joiner(NamedTuple):
    """Its logits are `weight @ activation(audio + text) + bias`: tokens, and then durations."""

    activation: Callable[[Tensor], Tensor]
    weight: Tensor
    bias: Tensor
    durations: tuple[int, ...] = ()  # none, for an RNN-T

    @property
    def vocabulary(self) -> int:
        return len(self.bias) - len(self.durations)


def tdt_loss(
    audio_btj: Tensor,
    text_buj: Tensor,
    joiner: Joiner,
    tokens_bu: Tensor,
    frames_b: Tensor,
    lengths_b: Tensor,
) -> Tensor:
    """Each utterance's loss. Tokens are padded with 0, and both lengths are on the host."""
    sizes = beside(audio_btj, frames_b), beside(audio_btj, lengths_b)
    return _Loss.apply(audio_btj, text_buj, joiner.weight, joiner.bias, joiner, tokens_bu, *sizes)


class _Loss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        audio_btj: Tensor,
        text_buj: Tensor,
        weight: Tensor,
        bias: Tensor,
        joiner: Joiner,
        tokens_bu: Tensor,
        frames_b: Tensor,
        lengths_b: Tensor,
    ) -> Tensor:
        next_bu, device = F.pad(tokens_bu, (0, 1)), audio_btj.device
        nodes_btua = _upper_bounds(audio_btj, text_buj, joiner, tokens_bu)
        tolerance = TOLERANCE[nodes_btua.dtype]
        times_t, places_u = (torch.arange(size, device=device) for size in nodes_btua.shape[1:3])
        in_time_bt, in_text_bu = times_t < frames_b[:, None], places_u <= lengths_b[:, None]
        is_bound_btu = in_time_bt[..., None] & in_text_bu[:, None]
        for rounds in range(MAX_ROUNDS + 2):
            total_b, shares_btua = _posteriors(nodes_btua, joiner.durations, frames_b, lengths_b)
            visits_btu = shares_btua[..., :2].sum(-1)
            counts_btu = visits_btu > NODE_SHARE * tolerance
            is_open_b11 = (visits_btu * is_bound_btu).sum((1, 2), keepdim=True) > tolerance
            is_due_btu = is_open_b11 & is_bound_btu & (counts_btu | (rounds == MAX_ROUNDS))
            if not len(due_n3 := is_due_btu.nonzero()):
                break
            for b, t, u in _in_chunks(due_n3):
                sums_nj = audio_btj[b, t] + text_buj[b, u]
                nodes_btua[b, t, u] = _log_probs(sums_nj, joiner, next_bu[b, u])
            is_bound_btu &= ~is_due_btu
        ctx.save_for_backward(audio_btj, text_buj, weight, bias, next_bu, shares_btua)
        ctx.joiner, ctx.nodes_n3 = joiner, (counts_btu & ~is_bound_btu).nonzero()
        kind = device.type
        ctx.autocast = kind, torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind)
        return -total_b

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        audio_btj, text_buj, weight, bias, next_bu, shares_btua = ctx.saved_tensors
        for_audio, for_text = (at_least_fp32(torch.zeros_like(x)) for x in (audio_btj, text_buj))
        weight, bias = (
            values.detach().requires_grad_(is_needed)
            for values, is_needed in zip((weight, bias), ctx.needs_input_grad[2:4], strict=True)
        )
        joiner = ctx.joiner._replace(weight=weight, bias=bias)
        for b, t, u in _in_chunks(ctx.nodes_n3):
            sums_nj = (audio_btj[b, t] + text_buj[b, u]).requires_grad_()
            with torch.enable_grad(), torch.autocast(*ctx.autocast):
                log_probs_na = _log_probs(sums_nj, joiner, next_bu[b, u])
            torch.autograd.backward(log_probs_na, -gradients[0][b, None] * shares_btua[b, t, u])
            assert sums_nj.grad is not None
            for_audio.index_put_((b, t), sums_nj.grad.to(for_audio), accumulate=True)
            for_text.index_put_((b, u), sums_nj.grad.to(for_text), accumulate=True)
        return for_audio, for_text, weight.grad, bias.grad, None, None, None, None


def _in_chunks(nodes_n3: Tensor) -> Iterator[tuple[Tensor, ...]]:
    return (chunk.unbind(1) for chunk in nodes_n3.split(NODES_AT_ONCE[nodes_n3.device.type]))


def _log_probs(sums_nj: Tensor, joiner: Joiner, next_n: Tensor) -> Tensor:
    logits = at_least_fp32(F.linear(joiner.activation(sums_nj), joiner.weight, joiner.bias))
    tokens_nv, durations_nd = logits.split([joiner.vocabulary, len(joiner.durations)], 1)
    chosen_n2 = tokens_nv.log_softmax(1).gather(1, F.pad(next_n[:, None], (1, 0)))
    return torch.cat([chosen_n2, durations_nd.log_softmax(1)], 1)


def _upper_bounds(audio_btj: Tensor, text_buj: Tensor, joiner: Joiner, tokens_bu: Tensor) -> Tensor:
    """(b, t, u, a), as if the vocabulary were the blank and the utterance's own tokens."""
    size, places, _ = text_buj.shape
    own_bu, device = F.pad(tokens_bu, (1, 0)), text_buj.device
    is_repeat_b11u = (own_bu[:, :, None] == own_bu[:, None]).tril(-1).any(2)[:, None, None]
    duration_rows = torch.arange(joiner.vocabulary, len(joiner.bias), device=device)
    rows_bk = torch.cat([own_bu, duration_rows.expand(size, -1)], 1)
    weight_bjk, bias_b1k = joiner.weight[rows_bk].mT, joiner.bias[rows_bk][:, None]
    parts, frames = [], max(1, 8 * NODES_AT_ONCE[device.type] // (size * places))
    for part_btj in audio_btj.split(frames, 1):
        hidden_bnj = joiner.activation(part_btj[:, :, None] + text_buj[:, None]).flatten(1, 2)
        logits = at_least_fp32(bias_b1k.baddbmm(hidden_bnj, weight_bjk)).unflatten(1, (-1, places))
        own_btuu, durations_btud = logits[..., :places], logits[..., places:]
        total_btu = own_btuu.masked_fill(is_repeat_b11u, -torch.inf).logsumexp(3)
        next_btu = F.pad(own_btuu.diagonal(1, 2, 3), (0, 1))
        tokens_btu2 = torch.stack([own_btuu[..., 0] - total_btu, next_btu - total_btu], 3)
        parts.append(torch.cat([tokens_btu2, durations_btud.log_softmax(3)], 3))
    return torch.cat(parts, 1)


def _posteriors(
    nodes_btua: Tensor, durations: tuple[int, ...], frames_b: Tensor, lengths_b: Tensor
) -> tuple[Tensor, Tensor]:
    """Each text's log-probability, and its derivative by each of the nodes' values."""
    shape = (2, *nodes_btua.shape[:3], max(durations, default=1) + 1)
    blank_btud, emit_btud = nodes_btua.new_full(shape, IMPOSSIBLE)
    if durations:
        blank_btud[..., durations] = nodes_btua[..., :1] + nodes_btua[..., 2:]
        emit_btud[..., durations] = nodes_btua[..., 1:2] + nodes_btua[..., 2:]
    else:
        blank_btud[..., 1], emit_btud[..., 0] = nodes_btua.unbind(3)
    total_b, blank_btud, emit_btud = duration_lattice(blank_btud, emit_btud, frames_b, lengths_b)
    tokens_btu2 = torch.stack([blank_btud.sum(3), emit_btud.sum(3)], 3)
    return total_b, torch.cat([tokens_btu2, (blank_btud + emit_btud)[..., list(durations)]], 3)
