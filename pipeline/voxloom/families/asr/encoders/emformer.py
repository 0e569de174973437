"""The Emformer encoder (Shi et al. 2021, arXiv 2010.10759), with a causal convolution (2110.05241).

Audio is cut into segments. Each attends to itself, to a copy of the frames just after it, to the
keys of the frames before it, and to a bank of vectors that summarise earlier segments.

b: utterances, n: segments, w: a segment's frames and then its look-ahead, d: width.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from voxloom.families.asr.encoders.frontend import Frontend
from voxloom.families.asr.encoders.segments import Layout, SegmentEncoder, State, history, windows
from voxloom.families.asr.settings import EmformerArch
from voxloom.nn.layers import FeedForward, Rotation, branch_end, depthwise, join_heads, split_heads
from voxloom.ops.attention import attend


class Spans(NamedTuple):
    """The length of a segment, and how far it sees in each direction."""

    segment: int  # frames
    look_ahead: int  # frames
    left: int  # frames
    memory: int  # segments


class LayerState(NamedTuple):
    """What one block keeps of earlier segments."""

    left: Tensor  # (b, left, 2d): keys and values
    memory: Tensor  # (b, memory, 2d)
    convolution: Tensor  # (b, kernel - 1, d)


class EmformerBlock(nn.Module):
    """Attention, a causal convolution and a feed-forward module, on all segments at once."""

    def __init__(
        self, spans: Spans, width: int, heads: int, hidden: int, kernel: int, dropout: float
    ) -> None:
        super().__init__()
        self.segment, self.heads = spans.segment, heads
        self.attention_norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.attention_output = branch_end(width, width)
        self.dropout = nn.Dropout(dropout)
        self.gated = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GLU())
        self.depthwise = nn.Conv2d(width, width, (1, kernel), groups=width)
        self.convolution_output = nn.Sequential(
            nn.LayerNorm(width), nn.SiLU(), branch_end(width, width), nn.Dropout(dropout)
        )
        self.feed_forward = FeedForward(width, hidden, dropout)
        self.norm = nn.LayerNorm(width)

    def forward(
        self, hidden_bnwd: Tensor, memory_bn1d: Tensor, layout: Layout, state: LayerState
    ) -> tuple[Tensor, Tensor, LayerState]:
        """`memory_bn1d` comes from the layer below, which is what lets segments run in parallel."""
        normal = self.attention_norm(torch.cat([hidden_bnwd, memory_bn1d], dim=2))
        current, current_memory = self.key_value(normal).split([hidden_bnwd.shape[2], 1], dim=2)
        left, next_left = history(state.left, current[:, :, : self.segment])
        bank, next_bank = history(state.memory, current_memory)
        summary = normal[:, :, : self.segment].mean(2, keepdim=True)
        mixed = self._attend(
            self.query(torch.cat([normal[:, :, :-1], summary], dim=2)),
            torch.cat([bank, left, current], dim=2),
            layout,
        )
        hidden_bnwd = hidden_bnwd + self.dropout(mixed[:, :, :-1])

        gated = self.gated(hidden_bnwd)
        before, next_before = history(state.convolution, gated[:, :, : self.segment])
        convolved = depthwise(self.depthwise, torch.cat([before, gated], dim=2).flatten(0, 1))
        hidden_bnwd = hidden_bnwd + self.convolution_output(convolved).view_as(hidden_bnwd)
        hidden_bnwd = self.norm(hidden_bnwd + self.feed_forward(hidden_bnwd))
        return hidden_bnwd, mixed[:, :, -1:], LayerState(next_left, next_bank, next_before)

    def _attend(self, queries: Tensor, keys_values: Tensor, layout: Layout) -> Tensor:
        parts = queries, *keys_values.chunk(2, dim=-1)
        query, key, value = (split_heads(part.flatten(0, 1), self.heads) for part in parts)
        mixed = attend(layout.rotate_query(query), layout.rotate_key(key), value, layout.visible)
        return self.attention_output(join_heads(mixed)).view_as(queries)


class Emformer(SegmentEncoder[LayerState]):
    """A stack of Emformer blocks. The same model serves streams and padded batches."""

    layer_state = LayerState

    def __init__(
        self,
        frontend: Frontend,
        spans: Spans,
        layers: int,
        width: int,
        heads: int,
        feed_forward: int,
        kernel: int,
        dropout: float,
    ) -> None:
        super().__init__(frontend, width, heads, feed_forward, spans.segment, spans.look_ahead)
        self.spans, self.kernel, self.head_width = spans, kernel, width // heads
        self.blocks = nn.ModuleList(
            EmformerBlock(spans, width, heads, feed_forward, kernel, dropout) for _ in range(layers)
        )

    def start(self, size: int) -> State[LayerState]:
        zeros, spans = self.frontend.mean.new_zeros, self.spans
        layer = LayerState(
            zeros(size, spans.left, 2 * self.width),
            zeros(size, spans.memory, 2 * self.width),
            zeros(size, self.kernel - 1, self.width),
        )
        return State(zeros(size, dtype=torch.long), [layer] * len(self.blocks))

    def advance(
        self, hidden_bsd: Tensor, kept_b: Tensor, state: State[LayerState]
    ) -> tuple[Tensor, State[LayerState]]:
        segment, look_ahead = self.spans.segment, self.spans.look_ahead
        count = (hidden_bsd.shape[1] - look_ahead) // segment
        hidden_bnwd = windows(hidden_bsd, count, segment, segment + look_ahead)
        memory_bn1d = hidden_bnwd[:, :, :segment].mean(2, keepdim=True)
        layout, layers = self._layout(count, kept_b, state.segments_b), []
        for block, held in zip(self.blocks, state.layers, strict=True):
            hidden_bnwd, memory_bn1d, held = block(hidden_bnwd, memory_bn1d, layout, held)
            layers.append(held)
        return hidden_bnwd[:, :, :segment].flatten(1, 2), State(state.segments_b + count, layers)

    def _layout(self, count: int, kept_b: Tensor, seen_b: Tensor) -> Layout:
        """Keys: the bank, the left context and the window. Queries: the window and a summary."""
        segment, look_ahead, left, memory = self.spans
        window, device = segment + look_ahead, kept_b.device
        place_k = torch.arange(-memory - left, window, device=device)
        number_n1 = torch.arange(count, device=device)[:, None]
        earlier_bn1 = seen_b[:, None, None] + number_n1
        in_bank_k = place_k < -left
        exists_bnk = (in_bank_k & (place_k + left + earlier_bn1 >= 0)) | (
            ~in_bank_k & (place_k + earlier_bn1 * segment >= 0)
        )
        # A segment that is all padding still sees its first frame, or its softmax would be NaN.
        is_real_bnk = (place_k + number_n1 * segment < kept_b[:, None, None]) | (place_k <= 0)
        place_q = torch.arange(window + 1, device=device)
        allowed_qk = ~((place_q == window)[:, None] & in_bank_k)  # a summary does not read the bank
        visible = (exists_bnk & is_real_bnk).flatten(0, 1)[:, None, None] & allowed_qk
        return Layout(
            Rotation(place_q, self.head_width), Rotation(place_k, self.head_width), visible
        )


def build(arch: EmformerArch, mel_bins: int) -> Emformer:
    return Emformer(
        Frontend(mel_bins, arch.channels, arch.width, arch.dropout, center=False),
        Spans(arch.segment, arch.look_ahead, arch.left_context, arch.memory),
        *(arch.layers, arch.width, arch.heads, arch.feed_forward, arch.kernel, arch.dropout),
    )
