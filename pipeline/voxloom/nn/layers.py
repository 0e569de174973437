"""Layers that several models share. None of them mixes utterances or reads padding."""

import math

import torch
from torch import Tensor, nn

from voxloom.ops.attention import attend


def within(lengths_b: Tensor, size: int) -> Tensor:
    """A (b, size) mask that is true before each length."""
    return torch.arange(size, device=lengths_b.device) < lengths_b[:, None]


def branch_end(inputs: int, outputs: int) -> nn.Linear:
    """A residual branch's last layer. Starting near zero, a model finds its alignment sooner."""
    layer = nn.Linear(inputs, outputs)
    with torch.no_grad():
        layer.weight.mul_(0.1)
        layer.bias.mul_(0.1)
    return layer


def blank_head(inputs: int, vocabulary: int) -> nn.Linear:
    """Most frames are blank (token 0). Starting there keeps the encoder from collapsing."""
    head = nn.Linear(inputs, vocabulary)
    with torch.no_grad():
        head.bias[0] = math.log(10 * vocabulary)
    return head


class FeedForward(nn.Sequential):
    """A Transformer's pre-norm feed-forward branch, without the residual sum."""

    def __init__(self, width: int, hidden: int, dropout: float) -> None:
        super().__init__(
            nn.LayerNorm(width),
            nn.Linear(width, hidden),
            nn.SiLU(),
            branch_end(hidden, width),
            nn.Dropout(dropout),
        )


def position_angles(positions_t: Tensor, width: int) -> Tensor:
    """(t, width / 2) angles of the sinusoidal and rotary position codes."""
    exponents = torch.arange(0, width, 2, device=positions_t.device, dtype=torch.float32) / width
    return positions_t[:, None].float() * 10_000.0**-exponents


class Rotation:
    """Rotary position embedding (arXiv 2104.09864): relative, and usable in fused attention."""

    def __init__(self, positions_t: Tensor, head_width: int) -> None:
        angles = position_angles(positions_t, head_width)
        self.cos = torch.cat([angles.cos(), angles.cos()], dim=-1)
        self.sin = torch.cat([-angles.sin(), angles.sin()], dim=-1)

    def __call__(self, heads_bhtk: Tensor) -> Tensor:
        first, second = heads_bhtk.chunk(2, dim=-1)
        turned = heads_bhtk * self.cos + torch.cat([second, first], dim=-1) * self.sin
        return turned.to(heads_bhtk.dtype)


def split_heads(hidden_btd: Tensor, heads: int) -> Tensor:
    return hidden_btd.unflatten(-1, (heads, -1)).transpose(1, 2)


def join_heads(heads_bhtk: Tensor) -> Tensor:
    return heads_bhtk.transpose(1, 2).flatten(2)


class SelfAttention(nn.Module):
    """Pre-norm multi-head self-attention with rotary positions, without the residual sum."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.project = nn.Linear(width, 3 * width)
        self.output = branch_end(width, width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, hidden_btd: Tensor, rotate: Rotation, visible: Tensor | None) -> Tensor:
        """`visible` broadcasts to (b, heads, t, t). Without it, attention is causal."""
        parts = self.project(self.norm(hidden_btd)).chunk(3, dim=-1)
        query, key, value = (split_heads(part, self.heads) for part in parts)
        mixed = attend(rotate(query), rotate(key), value, visible)
        return self.dropout(self.output(join_heads(mixed)))


def depthwise(convolution: nn.Conv2d, hidden_btd: Tensor) -> Tensor:
    """Run a (1, kernel) convolution along t. The view is channels-last, so nothing is copied."""
    return convolution(hidden_btd[:, None].permute(0, 3, 1, 2)).permute(0, 2, 3, 1)[:, 0]
