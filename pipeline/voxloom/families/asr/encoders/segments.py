"""What the encoders that work segment by segment share.

Training runs all segments at once and streaming runs one, both through `advance`.
b: utterances, n: segments, c: frames in a segment, h: rows of history, x: any width.
"""

from abc import abstractmethod
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.nn import functional as F

from voxloom.families.asr.encoder_table import SUBSAMPLING
from voxloom.families.asr.encoders.base import Draws, StreamingEncoder
from voxloom.families.asr.encoders.frontend import CONTEXT, Frontend, Masks
from voxloom.nn.layers import Rotation

L = TypeVar("L", bound=tuple[Tensor, ...])


class State(NamedTuple, Generic[L]):
    """All that a stream carries from one segment to the next. Its size is fixed."""

    segments_b: Tensor  # seen so far
    layers: list[L]


class Layout(NamedTuple):
    """The positions of a segment's queries and keys, and the mask, which all blocks share."""

    rotate_query: Rotation
    rotate_key: Rotation
    visible: Tensor  # (b * n, 1, queries or 1, keys)


class SegmentEncoder(StreamingEncoder[State[L]]):
    """A streaming encoder whose blocks each keep a state of type L, a named tuple of tensors."""

    frontend: Frontend
    layer_state: Any  # the class L

    def __init__(
        self,
        frontend: Frontend,
        width: int,
        heads: int,
        feed_forward: int,
        segment: int,
        look_ahead: int,
    ) -> None:
        super().__init__(frontend, width, heads, feed_forward)
        self.segment, self.look_ahead = segment, look_ahead
        self.context, self.hop = CONTEXT, SUBSAMPLING * segment
        self.window = CONTEXT + SUBSAMPLING * (segment + look_ahead)

    @abstractmethod
    def advance(
        self, hidden_bsd: Tensor, kept_b: Tensor, state: State[L]
    ) -> tuple[Tensor, State[L]]:
        """Encode whole segments and one look-ahead, of which the first `kept_b` frames are real."""

    def forward(
        self,
        fbank_btm: Tensor,
        frames_b: Tensor,
        masks: Masks | None = None,
        draws: Draws | None = None,
    ) -> tuple[Tensor, Tensor]:
        hidden_bsd, kept_b = self.frontend(fbank_btm, frames_b, masks)
        size, frames, _ = hidden_bsd.shape
        count = (frames + self.segment - 1) // self.segment
        padding = count * self.segment + self.look_ahead - frames
        padded_bsd = F.pad(hidden_bsd, (0, 0, 0, padding))
        hidden_bsd, _ = self.advance(padded_bsd, kept_b, self.start(size))
        return hidden_bsd[:, :frames], kept_b

    def step(self, fbank_btm: Tensor, frames_b: Tensor, state: State[L]) -> tuple[Tensor, State[L]]:
        place_t = torch.arange(fbank_btm.shape[1], device=fbank_btm.device) - CONTEXT
        has_context_b1 = state.segments_b[:, None] > 0
        is_real_bt = (place_t < frames_b[:, None]) & ((place_t >= 0) | has_context_b1)
        normal_btm = (fbank_btm - self.frontend.mean) / self.frontend.deviation
        hidden_bsd = self.frontend.subsample(normal_btm.masked_fill(~is_real_bt[..., None], 0))
        return self.advance(hidden_bsd, (frames_b + SUBSAMPLING - 1) // SUBSAMPLING, state)

    def flatten_state(self, state: State[L]) -> dict[str, Tensor]:
        parts = zip(self.layer_state._fields, zip(*state.layers, strict=True), strict=True)
        stacked = {name: torch.stack(tensors, 1) for name, tensors in parts}
        return {"segments": state.segments_b} | stacked

    def unflatten_state(self, tensors: dict[str, Tensor]) -> State[L]:
        parts = (tensors[name].unbind(1) for name in self.layer_state._fields)
        layers = [self.layer_state(*tensors) for tensors in zip(*parts, strict=True)]
        return State(tensors["segments"], layers)


def windows(values_bfx: Tensor, count: int, stride: int, size: int) -> Tensor:
    """(b, count, size, x): windows of `size` rows that start `stride` rows apart."""
    starts = torch.arange(count, device=values_bfx.device) * stride
    places = starts[:, None] + torch.arange(size, device=values_bfx.device)
    return values_bfx.index_select(1, places.flatten()).unflatten(1, (count, size))


def history(held_bhx: Tensor, new_bncx: Tensor) -> tuple[Tensor, Tensor]:
    """The h rows before each segment, and the h to hold for the next call."""
    _, count, stride, _ = new_bncx.shape
    joined = torch.cat([held_bhx, new_bncx.flatten(1, 2)], dim=1)
    return windows(joined, count, stride, held_bhx.shape[1]), joined[:, count * stride :]
