"""The Conformer encoder (Gulati et al. 2020, arXiv 2005.08100).

It departs from the paper twice. LayerNorm replaces BatchNorm, so an utterance's output does not
depend on its batch. Rotary positions replace Transformer-XL's, so attention is one fused kernel.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voxloom.families.asr.encoders.base import Draws, Encoder
from voxloom.families.asr.encoders.frontend import Frontend, Masks
from voxloom.families.asr.settings import ConformerArch
from voxloom.nn.layers import FeedForward, Rotation, SelfAttention, branch_end, depthwise, within


class Convolution(nn.Module):
    """The Conformer's convolution module: a gate, then a centred depthwise convolution."""

    def __init__(self, width: int, kernel: int, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.gated = nn.Linear(width, 2 * width)
        self.depthwise = nn.Conv2d(
            width, width, (1, kernel), padding=(0, kernel // 2), groups=width
        )
        self.output = nn.Sequential(
            nn.LayerNorm(width), nn.SiLU(), branch_end(width, width), nn.Dropout(dropout)
        )

    def forward(self, hidden_bsd: Tensor, is_speech_bs: Tensor) -> Tensor:
        gated_bsd = F.glu(self.gated(self.norm(hidden_bsd))) * is_speech_bs[..., None]
        return self.output(depthwise(self.depthwise, gated_bsd))


class ConformerBlock(nn.Module):
    """Attention and convolution between two half-weighted feed-forward modules."""

    def __init__(self, width: int, heads: int, hidden: int, kernel: int, dropout: float) -> None:
        super().__init__()
        self.before = FeedForward(width, hidden, dropout)
        self.attention = SelfAttention(width, heads, dropout)
        self.convolution = Convolution(width, kernel, dropout)
        self.after = FeedForward(width, hidden, dropout)
        self.norm = nn.LayerNorm(width)

    def forward(self, hidden_bsd: Tensor, rotate: Rotation, is_speech_bs: Tensor) -> Tensor:
        hidden_bsd = hidden_bsd.add(self.before(hidden_bsd), alpha=0.5)
        hidden_bsd = hidden_bsd + self.attention(hidden_bsd, rotate, is_speech_bs[:, None, None])
        hidden_bsd = hidden_bsd + self.convolution(hidden_bsd, is_speech_bs)
        return self.norm(hidden_bsd.add(self.after(hidden_bsd), alpha=0.5))


class Conformer(Encoder):
    """A stack of Conformer blocks, in which each frame attends to the whole utterance."""

    def __init__(
        self,
        frontend: Frontend,
        layers: int,
        width: int,
        heads: int,
        feed_forward: int,
        kernel: int,
        dropout: float,
    ) -> None:
        super().__init__(frontend, width, heads, feed_forward)
        self.head_width = width // heads
        self.blocks = nn.ModuleList(
            ConformerBlock(width, heads, feed_forward, kernel, dropout) for _ in range(layers)
        )

    def forward(
        self,
        fbank_btm: Tensor,
        frames_b: Tensor,
        masks: Masks | None = None,
        draws: Draws | None = None,
    ) -> tuple[Tensor, Tensor]:
        hidden_bsd, kept_b = self.frontend(fbank_btm, frames_b, masks)
        is_speech_bs = within(kept_b, hidden_bsd.shape[1])
        rotate = Rotation(torch.arange(hidden_bsd.shape[1], device=kept_b.device), self.head_width)
        for block in self.blocks:
            hidden_bsd = block(hidden_bsd, rotate, is_speech_bs)
        return hidden_bsd, kept_b


def build(arch: ConformerArch, mel_bins: int) -> Conformer:
    frontend = Frontend(mel_bins, arch.channels, arch.width, arch.dropout, arch.center)
    return Conformer(
        frontend, arch.layers, arch.width, arch.heads, arch.feed_forward, arch.kernel, arch.dropout
    )
