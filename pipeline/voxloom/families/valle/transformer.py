"""The pre-norm Transformer of the AR and NAR models, with its key-value cache."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from voxloom.nn.convolutions import Conv
from voxloom.nn.layers import join_heads, position_angles, split_heads, within
from voxloom.ops.attention import attend


class Span(NamedTuple):
    """A padded batch of tokens or codes, with each row's length."""

    values: Tensor  # (b, u) tokens, or (b, t, q) codes
    lengths_b: Tensor

    @property
    def mask(self) -> Tensor:
        return within(self.lengths_b, self.values.shape[1])


class Shape(NamedTuple):
    """The sizes that the AR and NAR Transformers share."""

    width: int
    layers: int
    heads: int
    dropout: float
    text_kernel: int


class Cache:
    """One layer's key-value cache, allocated once for `room` positions."""

    def __init__(self, room: int) -> None:
        self._room, self._used = room, 0
        self._held: Tensor | None = None

    def extend(self, key_bhnk: Tensor, value_bhnk: Tensor) -> tuple[Tensor, Tensor]:
        size, heads, new, width = key_bhnk.shape
        if self._held is None:
            self._held = key_bhnk.new_empty(2, size, heads, self._room, width)
        keys, values = self._held[..., : self._used + new, :]
        keys[:, :, self._used :], values[:, :, self._used :] = key_bhnk, value_bhnk
        self._used += new
        return keys, values


class Positions(nn.Module):
    """Adds sinusoidal position embeddings, with a learned scale."""

    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.scale, self.dropout = nn.Parameter(torch.ones(1)), nn.Dropout(dropout)

    def forward(self, hidden_btd: Tensor, first_b: Tensor | int = 0) -> Tensor:
        _, size, width = hidden_btd.shape
        first_b1 = first_b if isinstance(first_b, int) else first_b[:, None]
        places = first_b1 + torch.arange(size, device=hidden_btd.device)
        angles = position_angles(places.flatten(), width).unflatten(0, places.shape)
        return self.dropout(hidden_btd + self.scale * torch.cat([angles.sin(), angles.cos()], -1))


class TextInput(nn.Module):
    """Embeds the text's tokens and their positions."""

    def __init__(self, vocabulary: int, shape: Shape) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, shape.width)
        kernel = shape.text_kernel
        self.context = Conv(shape.width, shape.width, kernel) if kernel > 1 else None
        self.positions = Positions(shape.dropout)

    def forward(self, text: Span) -> Tensor:
        hidden_bud = self.embedding(text.values)
        if self.context:
            hidden_bud = hidden_bud + self.context(hidden_bud * text.mask[..., None])
        return self.positions(hidden_bud)


class _Norm(nn.Module):
    """Layer norm; if adaptive, then scaled and shifted by the stage's vector."""

    def __init__(self, width: int, adaptive: bool) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.adapt = Conv(width, 2 * width).zeroed() if adaptive else None

    def forward(self, hidden_bnd: Tensor, stage_b1d: Tensor | None) -> Tensor:
        if not self.adapt:
            return self.norm(hidden_bnd)
        scale, shift = self.adapt(stage_b1d).chunk(2, dim=2)
        return torch.addcmul(shift, self.norm(hidden_bnd), 1 + scale)


class _Layer(nn.Module):
    def __init__(self, shape: Shape, adaptive: bool) -> None:
        super().__init__()
        width, self.heads = shape.width, shape.heads
        self.first_norm, self.second_norm = _Norm(width, adaptive), _Norm(width, adaptive)
        self.project, self.output = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.widen, self.narrow = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.dropout = nn.Dropout(shape.dropout)

    def forward(
        self, hidden_bnd: Tensor, visible: Tensor, stage_b1d: Tensor | None, cache: Cache | None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        parts = self.project(self.first_norm(hidden_bnd, stage_b1d)).chunk(3, dim=2)
        query, key, value = (split_heads(part, self.heads) for part in parts)
        if cache:
            key, value = cache.extend(key, value)
        mixed = attend(query, key, value, visible)
        hidden_bnd = hidden_bnd + self.dropout(self.output(join_heads(mixed)))
        wide_bnd = self.widen(self.second_norm(hidden_bnd, stage_b1d)).relu()
        return hidden_bnd + self.dropout(self.narrow(wide_bnd)), (query[:, 0], key[:, 0])


class Transformer(nn.Module):
    """A stack of pre-norm layers. If `adaptive`, its norms depend on the NAR stage."""

    def __init__(self, shape: Shape, adaptive: bool) -> None:
        super().__init__()
        self.layers = nn.ModuleList(_Layer(shape, adaptive) for _ in range(shape.layers))
        self.norm = _Norm(shape.width, adaptive)

    def forward(
        self,
        hidden_bnd: Tensor,
        visible_bnn: Tensor,
        stage_b1d: Tensor | None = None,
        caches: list[Cache] | None = None,
    ) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
        """The output, and the queries and keys of each layer's first head."""
        first_heads, visible = [], visible_bnn.unsqueeze(1)
        for index, layer in enumerate(self.layers):
            hidden_bnd, head = layer(hidden_bnd, visible, stage_b1d, caches and caches[index])
            first_heads.append(head)
        return self.norm(hidden_bnd, stage_b1d), first_heads
