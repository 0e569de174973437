"""The pruned RNN-T loss (Kuang et al. 2022, arXiv 2206.13236). Token 0 is the blank.

b: utterances, t: frames, u: tokens so far, s: places in the band, v: vocabulary. Nothing here
waits for a GPU. All of it runs in fp32 under mixed precision.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from voxloom.ops.devices import at_least_fp32, beside, full_precision
from voxloom.ops.lattice import IMPOSSIBLE, lattice, one_token_lattice


class Losses(NamedTuple):
    """Each utterance's simple and pruned RNN-T loss."""

    simple_b: Tensor
    pruned_b: Tensor
    writes_b: Tensor  # whether a token beats the blank anywhere in the band


def bands(frames_b: Tensor, lengths_b: Tensor, band: int) -> Tensor:
    """A band of s moves on by s - 1 tokens a frame at most. A text that needs more gets it."""
    return ((lengths_b + frames_b - 1) // frames_b + 1).clamp(min=band)


def pruned_rnnt_loss(
    acoustic_btv: Tensor,
    language_buv: Tensor,
    join: Callable[[Tensor], Tensor],
    tokens_bu: Tensor,
    frames_b: Tensor,
    lengths_b: Tensor,
    band: int = 5,
    lm_smoothing: float = 0.25,
    acoustic_smoothing: float = 0.0,
    one_token: bool = False,
    widest: int = 0,
) -> Losses:
    """`join` takes (b, t, s) places in the text, and gives the joiner's (b, t, s, v) logits.

    With `one_token`, paths emit at most one token a frame, as the searches do (arXiv 2211.00484).
    `widest` is the largest of the `bands`. Without it, the lengths should be on the host.
    """
    sum_paths = one_token_lattice if one_token else lattice
    device, places = acoustic_btv.device, language_buv.shape[1]
    band_b = bands(frames_b, lengths_b, band)
    widest = min(widest or int(band_b.max()), places)
    frames_b, lengths_b, band_b = (beside(acoustic_btv, v) for v in (frames_b, lengths_b, band_b))
    next_bu = F.pad(tokens_bu, (0, 1))
    with full_precision(acoustic_btv):
        arcs = simple_arcs(
            acoustic_btv, language_buv, next_bu, lengths_b, lm_smoothing, acoustic_smoothing
        )
        simple_b, blank_share_btu, emit_share_btu = sum_paths(*arcs, frames_b, lengths_b)
        starts_bt = band_starts(
            blank_share_btu, emit_share_btu, frames_b, lengths_b, band_b, one_token
        )
    offsets_s = torch.arange(widest, device=device)
    places_bts = starts_bt[..., None] + offsets_s
    in_band_bts = (offsets_s < band_b[:, None, None]) & (places_bts <= lengths_b[:, None, None])
    inside_bts = places_bts.clamp(max=places - 1)

    log_probs_btsv = at_least_fp32(join(inside_bts)).log_softmax(-1)
    next_bts = next_bu.gather(1, inside_bts.flatten(1)).view_as(inside_bts)
    chosen_bts2 = log_probs_btsv.gather(3, torch.stack([torch.zeros_like(next_bts), next_bts], -1))
    nothing_btu = chosen_bts2.new_full((*starts_bt.shape, places + widest), IMPOSSIBLE)
    blank_btu, emit_btu = (
        nothing_btu.scatter(2, places_bts, arc_bts.where(in_band_bts, IMPOSSIBLE))[..., :places]
        for arc_bts in chosen_bts2.unbind(-1)
    )
    pruned_b, _, _ = sum_paths(blank_btu, emit_btu, frames_b, lengths_b)

    in_time_bt = torch.arange(starts_bt.shape[1], device=device) < frames_b[:, None]
    wins_bts = log_probs_btsv.detach().amax(-1) > chosen_bts2[..., 0]
    writes_b = (wins_bts & in_band_bts & in_time_bt[..., None]).any((1, 2))
    return Losses(-simple_b, -pruned_b, writes_b)


def simple_arcs(
    acoustic_btv: Tensor,
    language_buv: Tensor,
    next_bu: Tensor,
    lengths_b: Tensor,
    lm_smoothing: float,
    acoustic_smoothing: float,
) -> tuple[Tensor, Tensor]:
    """Blank and emit arcs of the simple, additive joiner (section 3.1), smoothed (section 3.4).

    Its normaliser is a matrix product, so no (b, t, u, v) tensor is made.
    """
    acoustic_btv = at_least_fp32(acoustic_btv).log_softmax(-1)
    language_buv = at_least_fp32(language_buv).log_softmax(-1)
    language_probs_buv = language_buv.exp()
    overlap_btu = acoustic_btv.exp() @ language_probs_buv.transpose(1, 2)
    normalizer_btu = overlap_btu.clamp(min=torch.finfo(overlap_btu.dtype).tiny ** 0.75).log()

    def arcs_of(scores_btv: Tensor) -> Tensor:
        emit_btu = scores_btv.gather(2, next_bu[:, None].expand(-1, scores_btv.shape[1], -1))
        return torch.stack([scores_btv[..., :1].expand_as(emit_btu), emit_btu])

    emit_bu = language_buv.gather(2, next_bu[..., None])[..., 0]
    language_2b1u = torch.stack([language_buv[..., 0], emit_bu])[:, :, None]
    joint_2btu = arcs_of(acoustic_btv) + language_2b1u - normalizer_btu
    arcs_2btu = (1 - lm_smoothing - acoustic_smoothing) * joint_2btu + lm_smoothing * language_2b1u
    if acoustic_smoothing:
        # The unigram prior is each utterance's own, so that its batch does not matter.
        is_text_bu = torch.arange(next_bu.shape[1], device=next_bu.device) <= lengths_b[:, None]
        prior_b1v = language_buv.where(is_text_bu[..., None], IMPOSSIBLE).logsumexp(1, keepdim=True)
        acoustic_2btu = arcs_of((acoustic_btv + prior_b1v).log_softmax(-1))
        arcs_2btu = arcs_2btu + acoustic_smoothing * acoustic_2btu
    return arcs_2btu[0], arcs_2btu[1]


def band_starts(
    blank_share_btu: Tensor,
    emit_share_btu: Tensor,
    frames_b: Tensor,
    lengths_b: Tensor,
    band_b: Tensor,
    one_token: bool = False,
) -> Tensor:
    """Where each frame's band begins (section 3.2). A path through the bands always exists."""
    _, frames, places = blank_share_btu.shape
    places_u = torch.arange(places, device=band_b.device)
    last_b1 = (lengths_b + 1 - band_b).clamp(min=0)[:, None]
    # The probability that a band keeps the path: it leaves the frame from inside, and did not enter
    # the band from below.
    leaves_btu = blank_share_btu + emit_share_btu if one_token else blank_share_btu
    below_btu = F.pad(leaves_btu.cumsum(2), (1, 0))
    ends_btu = (places_u + band_b[:, None, None]).clamp(max=places).expand(-1, frames, -1)
    kept_btu = below_btu.gather(2, ends_btu) - below_btu[..., :-1]
    if not one_token:
        kept_btu -= F.pad(emit_share_btu[..., :-1], (1, 0))
    starts_bt = kept_btu.where(places_u <= last_b1[..., None], -2).argmax(2)

    stride_b1 = 1 if one_token else band_b[:, None] - 1
    times_t = torch.arange(frames, device=band_b.device)
    lowest_bt = last_b1 - (frames_b[:, None] - 1 - times_t).clamp(min=0) * stride_b1
    starts_bt = starts_bt.clamp(lowest_bt, times_t * stride_b1).cummax(1).values
    # Raise earlier bands until each reaches the next.
    slack_bt = (starts_bt - times_t * stride_b1).flip(1).cummax(1).values.flip(1)
    return slack_bt + times_t * stride_b1
