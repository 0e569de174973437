"""From tokens to the prior of each: a Transformer with relative positions (arXiv 1803.02155)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from voxloom.nn.convolutions import Conv
from voxloom.nn.layers import join_heads, split_heads

REACH = 4  # tokens to each side that have a position vector


class _Layout(NamedTuple):
    """What the attention of all blocks shares. r: the tokens within reach of each."""

    near_ur: Tensor
    exists_ur: Tensor
    is_padding_b11u: Tensor


def _layout(length: int, mask_bu1: Tensor) -> _Layout:
    device = mask_bu1.device
    offsets_r = torch.arange(-REACH, REACH + 1, device=device)
    near_ur = torch.arange(length, device=device)[:, None] + offsets_r
    inside_ur = near_ur.clamp(0, length - 1)
    return _Layout(inside_ur, inside_ur == near_ur, mask_bu1.mT[:, None] == 0)


class TextEncoder(nn.Module):
    """Gives each token a hidden vector and a Gaussian prior over the latent."""

    def __init__(
        self,
        vocabulary: int,
        latent: int,
        width: int,
        layers: int,
        heads: int,
        feed_forward: int,
        kernel: int,
        dropout: float,
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, width)
        nn.init.normal_(self.embedding.weight, std=width**-0.5)
        self.blocks = nn.ModuleList(
            _Block(width, heads, feed_forward, kernel, dropout) for _ in range(layers)
        )
        self.end = Conv(width, 2 * latent)

    def forward(self, tokens_bu: Tensor, mask_bu1: Tensor) -> tuple[Tensor, Tensor]:
        """The hidden vectors, and the prior's means beside its log deviations."""
        hidden_bud = self.embedding(tokens_bu) * self.embedding.embedding_dim**0.5
        layout = _layout(tokens_bu.shape[1], mask_bu1)
        for block in self.blocks:
            hidden_bud = block(hidden_bud, mask_bu1, layout)
        return hidden_bud, self.end(hidden_bud)


class _Block(nn.Module):
    def __init__(self, width: int, heads: int, hidden: int, kernel: int, dropout: float) -> None:
        super().__init__()
        self.attention = _Attention(width, heads, dropout)
        self.widen, self.narrow = Conv(width, hidden, kernel), Conv(hidden, width, kernel)
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, hidden_bud: Tensor, mask_bu1: Tensor, layout: _Layout) -> Tensor:
        hidden_bud = self.first_norm(hidden_bud + self.dropout(self.attention(hidden_bud, layout)))
        wide_bud = self.dropout(self.widen(hidden_bud * mask_bu1).relu())
        return self.second_norm(hidden_bud + self.dropout(self.narrow(wide_bud * mask_bu1)))


class _Attention(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, size = heads, width // heads
        self.query, self.key, self.value, self.output = (Conv(width, width) for _ in range(4))
        for projection in self.query, self.key, self.value:
            nn.init.xavier_uniform_(projection.weight.squeeze(1))
        self.key_places, self.value_places = (
            nn.Parameter(torch.randn(1, 2 * REACH + 1, size) * size**-0.5) for _ in range(2)
        )
        self.dropout = nn.Dropout(dropout)

    def forward(self, hidden_bud: Tensor, layout: _Layout) -> Tensor:
        query, key, value = (
            split_heads(part(hidden_bud), self.heads) for part in (self.query, self.key, self.value)
        )
        query = query * query.shape[-1] ** -0.5
        near_bhur, exists_ur = layout.near_ur.expand(*query.shape[:2], -1, -1), layout.exists_ur
        scores = (query @ key.mT).scatter_add(3, near_bhur, query @ self.key_places.mT * exists_ur)
        shares = self.dropout(scores.masked_fill(layout.is_padding_b11u, -torch.inf).softmax(3))
        mixed = shares @ value + (shares.gather(3, near_bhur) * exists_ur) @ self.value_places
        return self.output(join_heads(mixed))
