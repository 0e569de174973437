"""Convolution along t with half the multiplications or fewer (Lavin and Gray, arXiv 1509.09308).

Each tile of 4 outputs is a product of polynomials, computed at p points. A kernel of over 5 taps is
cut into pieces of 4, which share the input's transform. r: rows, one for each tile and each phase
of the dilation; c: pieces; i, o: channels in and out.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

TILE = 4
POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)  # and infinity; these keep fp32's rounding near 1e-6


def convolve(values_bti: Tensor, weight_oki: Tensor, dilation: int) -> Tensor:
    """(b, t, o), padded with zeros to keep the length. The kernel is odd."""
    return _Convolve.apply(values_bti, weight_oki, dilation)


@cache
def _transforms(taps: int, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    """Winograd's matrices for a tile's inputs, a piece's taps, and a tile's outputs."""
    size = TILE + taps - 1

    def powers(count: int) -> Tensor:
        finite = torch.tensor(POINTS[: size - 1]).double()[:, None] ** torch.arange(count)
        return torch.cat([finite, torch.eye(count)[-1:].double()])

    return powers(size).inverse().T.to(dtype), powers(taps).to(dtype), powers(TILE).to(dtype)


class _Tiling:
    def __init__(self, shape: torch.Size, kernel: int, dilation: int, dtype: torch.dtype) -> None:
        (self.size, self.length, _), self.dilation, self.kernel = shape, dilation, kernel
        self.taps = kernel if kernel <= TILE + 1 else TILE
        self.pieces = -(-kernel // self.taps)
        # Utterances lie end to end, each with spare tiles that no output of its own reaches past.
        self.tiles = -(-self.length // (TILE * dilation)) + self.pieces
        self.rows = (self.size * self.tiles - self.pieces) * dilation
        self.inputs, self.weights, self.outputs = _transforms(self.taps, dtype)

    def laid_out(self, values_btd: Tensor, margin: int) -> Tensor:
        """(TILE, r * d): a line for each place in a tile."""
        after = self.tiles * TILE * self.dilation - margin - self.length
        padded = F.pad(values_btd, (0, 0, margin, after))
        return padded.view(self.size * self.tiles, TILE, -1).transpose(0, 1).reshape(TILE, -1)

    def input_points(self, values_btd: Tensor) -> Tensor:
        width = values_btd.shape[2]
        lines = self.laid_out(values_btd, self.dilation * (self.kernel // 2))
        shift, (current, following) = self.dilation * width, self.inputs.split(TILE, dim=1)
        points = current @ lines[:, :-shift]
        points.addmm_(following, lines[: following.shape[1], shift:])
        return points.view(len(points), -1, width)

    def from_input_points(self, gradient_prd: Tensor) -> Tensor:
        """The transpose of `input_points`, for its gradient."""
        points, width = gradient_prd.flatten(1), gradient_prd.shape[2]
        shift, (current, following) = self.dilation * width, self.inputs.T.split(TILE)
        lines = points.new_empty(TILE, points.shape[1] + shift)
        torch.mm(current, points, out=lines[:, :-shift])
        lines[:, -shift:] = 0
        lines[: len(following), shift:].addmm_(following, points)
        padded = lines.view(TILE, -1, shift).transpose(0, 1).reshape(self.size, -1, width)
        return padded.narrow(1, self.dilation * (self.kernel // 2), self.length)

    def piece(self, points_prd: Tensor, index: int) -> Tensor:
        return points_prd.narrow(1, index * self.dilation, self.rows)

    def product(self, points_pri: Tensor, weights_cpio: Tensor) -> Tensor:
        sums_pro = torch.bmm(self.piece(points_pri, 0), weights_cpio[0])
        for index in range(1, self.pieces):
            sums_pro.baddbmm_(self.piece(points_pri, index), weights_cpio[index])
        width = sums_pro.shape[2]
        tiles = sums_pro.new_empty(self.size * self.tiles, TILE, self.dilation * width)
        lines = (self.outputs.T @ sums_pro.flatten(1)).view(TILE, -1, self.dilation * width)
        tiles[: -self.pieces] = lines.transpose(0, 1)
        return tiles.view(self.size, -1, width)[:, : self.length]

    def weight_points(self, weight_oki: Tensor) -> Tensor:
        """(c, p, o, i)."""
        taps_koi = weight_oki.transpose(0, 1)
        if spare := self.pieces * self.taps - self.kernel:
            taps_koi = F.pad(taps_koi, (0, 0, 0, 0, 0, spare))
        points = self.weights @ taps_koi.reshape(self.pieces, self.taps, -1)
        return points.unflatten(2, taps_koi.shape[1:])


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values_bti: Tensor, weight_oki: Tensor, dilation: int) -> Tensor:
        tiling = _Tiling(values_bti.shape, weight_oki.shape[1], dilation, values_bti.dtype)
        points_pri, weights_cpoi = tiling.input_points(values_bti), tiling.weight_points(weight_oki)
        ctx.tiling = tiling
        ctx.save_for_backward(points_pri, weights_cpoi)
        return tiling.product(points_pri, weights_cpoi.mT)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (points_pri, weights_cpoi), tiling = ctx.saved_tensors, ctx.tiling
        outputs = weights_cpoi.shape[2]
        lines = tiling.laid_out(gradients[0], 0)[:, : tiling.rows * outputs]
        errors_pro = (tiling.outputs @ lines).view(-1, tiling.rows, outputs)
        of_points = torch.zeros_like(points_pri)
        of_taps = points_pri.new_empty(tiling.pieces, tiling.taps, weights_cpoi[0, 0].numel())
        for index, weights_poi in enumerate(weights_cpoi):
            tiling.piece(of_points, index).baddbmm_(errors_pro, weights_poi)
            of_weights_poi = torch.bmm(errors_pro.mT, tiling.piece(points_pri, index))
            torch.mm(tiling.weights.T, of_weights_poi.flatten(1), out=of_taps[index])
        of_weight = of_taps.view(-1, *weights_cpoi.shape[2:])[: tiling.kernel]
        return tiling.from_input_points(of_points), of_weight.transpose(0, 1), None
