"""A Conformer that streams, with chunked attention and a causal convolution (arXiv 2012.05481).

A frame attends to its own segment and to a fixed number of frames before that segment. Rotary
positions count from the start of each segment, so they stay exact on a stream of any length.

b: utterances, s: frames, n: segments, c: frames in a segment, k: a segment's keys, d: width.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voxloom.families.asr.encoders.frontend import Frontend
from voxloom.families.asr.encoders.segments import Layout, SegmentEncoder, State, history
from voxloom.families.asr.settings import SegmentArch
from voxloom.nn.layers import FeedForward, Rotation, branch_end, depthwise, join_heads, split_heads
from voxloom.ops.attention import attend


class LayerState(NamedTuple):
    """What one block keeps of earlier segments."""

    left: Tensor  # (b, left context, 2d): keys and values
    convolution: Tensor  # (b, kernel - 1, d)


class ChunkedAttention(nn.Module):
    """Self-attention of each segment over itself and its left context."""

    def __init__(self, segment: int, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.segment, self.heads = segment, heads
        self.norm = nn.LayerNorm(width)
        self.project = nn.Linear(width, 3 * width)
        self.output = branch_end(width, width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, hidden_bsd: Tensor, layout: Layout, held: Tensor) -> tuple[Tensor, Tensor]:
        width = hidden_bsd.shape[2]
        projected = self.project(self.norm(hidden_bsd)).unflatten(1, (-1, self.segment))
        queries_bncd, current = projected.split([width, 2 * width], dim=-1)
        left, held = history(held, current)
        parts = queries_bncd, *torch.cat([left, current], dim=2).chunk(2, dim=-1)
        query, key, value = (split_heads(part.flatten(0, 1), self.heads) for part in parts)
        mixed = attend(layout.rotate_query(query), layout.rotate_key(key), value, layout.visible)
        return self.dropout(self.output(join_heads(mixed))).view_as(hidden_bsd), held


class CausalConvolution(nn.Module):
    """The Conformer's convolution module over earlier frames only, so it needs no padding mask."""

    def __init__(self, width: int, kernel: int, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.gated = nn.Linear(width, 2 * width)
        self.depthwise = nn.Conv2d(width, width, (1, kernel), groups=width)
        self.output = nn.Sequential(
            nn.LayerNorm(width), nn.SiLU(), branch_end(width, width), nn.Dropout(dropout)
        )

    def forward(self, hidden_bsd: Tensor, held: Tensor) -> tuple[Tensor, Tensor]:
        joined = torch.cat([held, F.glu(self.gated(self.norm(hidden_bsd)))], dim=1)
        return self.output(depthwise(self.depthwise, joined)), joined[:, hidden_bsd.shape[1] :]


class StreamingConformerBlock(nn.Module):
    """A Conformer block that takes and returns its state."""

    def __init__(
        self, segment: int, width: int, heads: int, hidden: int, kernel: int, dropout: float
    ) -> None:
        super().__init__()
        self.before = FeedForward(width, hidden, dropout)
        self.attention = ChunkedAttention(segment, width, heads, dropout)
        self.convolution = CausalConvolution(width, kernel, dropout)
        self.after = FeedForward(width, hidden, dropout)
        self.norm = nn.LayerNorm(width)

    def forward(
        self, hidden_bsd: Tensor, layout: Layout, state: LayerState
    ) -> tuple[Tensor, LayerState]:
        hidden_bsd = hidden_bsd.add(self.before(hidden_bsd), alpha=0.5)
        attended_bsd, left = self.attention(hidden_bsd, layout, state.left)
        hidden_bsd = hidden_bsd + attended_bsd
        convolved_bsd, convolution = self.convolution(hidden_bsd, state.convolution)
        hidden_bsd = hidden_bsd + convolved_bsd
        hidden_bsd = self.norm(hidden_bsd.add(self.after(hidden_bsd), alpha=0.5))
        return hidden_bsd, LayerState(left, convolution)


class StreamingConformer(SegmentEncoder[LayerState]):
    """A stack of Conformer blocks that sees no audio after the current segment."""

    layer_state = LayerState

    def __init__(
        self,
        frontend: Frontend,
        segment: int,
        left_context: int,
        layers: int,
        width: int,
        heads: int,
        feed_forward: int,
        kernel: int,
        dropout: float,
    ) -> None:
        super().__init__(frontend, width, heads, feed_forward, segment, look_ahead=0)
        self.left_context, self.kernel = left_context, kernel
        self.blocks = nn.ModuleList(
            StreamingConformerBlock(segment, width, heads, feed_forward, kernel, dropout)
            for _ in range(layers)
        )

    def start(self, size: int) -> State[LayerState]:
        zeros = self.frontend.mean.new_zeros
        layer = LayerState(
            zeros(size, self.left_context, 2 * self.width), zeros(size, self.kernel - 1, self.width)
        )
        return State(zeros(size, dtype=torch.long), [layer] * len(self.blocks))

    def advance(
        self, hidden_bsd: Tensor, kept_b: Tensor, state: State[LayerState]
    ) -> tuple[Tensor, State[LayerState]]:
        count = hidden_bsd.shape[1] // self.segment
        layout, layers = self._layout(count, kept_b, state.segments_b), []
        for block, held in zip(self.blocks, state.layers, strict=True):
            hidden_bsd, held = block(hidden_bsd, layout, held)
            layers.append(held)
        return hidden_bsd, State(state.segments_b + count, layers)

    def _layout(self, count: int, kept_b: Tensor, seen_b: Tensor) -> Layout:
        """A key is visible if it lies after the start of the stream and before its padding."""
        device, head_width = kept_b.device, self.width // self.heads
        place_k = torch.arange(-self.left_context, self.segment, device=device)
        frame_nk = torch.arange(count, device=device)[:, None] * self.segment + place_k
        exists_bnk = frame_nk + seen_b[:, None, None] * self.segment >= 0
        # A segment that is all padding still sees its first frame, or its softmax would be NaN.
        is_real_bnk = (frame_nk < kept_b[:, None, None]) | (place_k == 0)
        return Layout(
            Rotation(place_k[self.left_context :], head_width),
            Rotation(place_k, head_width),
            (exists_bnk & is_real_bnk).flatten(0, 1)[:, None, None],
        )


def build(arch: SegmentArch, mel_bins: int) -> StreamingConformer:
    return StreamingConformer(
        Frontend(mel_bins, arch.channels, arch.width, arch.dropout, center=False),
        arch.segment,
        arch.left_context,
        *(arch.layers, arch.width, arch.heads, arch.feed_forward, arch.kernel, arch.dropout),
    )
