"""Convolutional layers along t of (b, t, d) tensors. Their weights are channels-last too."""

from typing import Any

import torch
from torch import Tensor, nn

from voxloom.nn.layers import branch_end
from voxloom.ops.convolution import convolve, input_gradient, upsample


def _uniform_weights(shape: tuple[int, ...], fan_in: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape).uniform_(-1, 1) * fan_in**-0.5)


class Conv(nn.Module):
    """A 1-D convolution, padded with zeros so that only the stride changes the length."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int = 1,
        stride: int = 1,
        dilation: int = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__()
        fan_in = kernel * inputs // groups
        self.weight = _uniform_weights((outputs, kernel, inputs // groups), fan_in)
        self.bias = _uniform_weights((outputs,), fan_in) if bias else None
        self._options = stride, dilation, groups

    def forward(self, hidden_btd: Tensor, slope: float | None = None) -> Tensor:
        """With `slope`, a leaky ReLU follows, in place."""
        return convolve(hidden_btd, self.weight, self.bias, *self._options, slope)

    def reuse(self, hidden_btd: Tensor, result_btd: Tensor, slope: float | None = None) -> Tensor:
        """`forward`, when its result is known. The gradient reaches only the input."""
        return _Reused.apply(hidden_btd, self.weight.detach(), result_btd, self._options, slope)

    def zeroed(self) -> "Conv":
        for weight in self.parameters():
            nn.init.zeros_(weight)
        return self


class _Reused(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        hidden_btd: Tensor,
        weight: Tensor,
        result_btd: Tensor,
        options: tuple[int, ...],
        slope: float | None,
    ) -> Tensor:
        ctx.save_for_backward(weight, result_btd)
        ctx.shape, ctx.slope = (hidden_btd.shape[1], *options), slope
        return result_btd

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (weight, result_btd), (gradient,) = ctx.saved_tensors, gradients
        if ctx.slope is not None:
            gradient = torch.ops.aten.leaky_relu_backward(gradient, result_btd, ctx.slope, True)
        return input_gradient(gradient, weight.to(gradient.dtype), *ctx.shape), *[None] * 4


class Upsample(nn.Module):
    """A transposed convolution that multiplies the length by exactly `factor`."""

    def __init__(self, inputs: int, outputs: int, kernel: int, factor: int) -> None:
        super().__init__()
        self.weight = _uniform_weights((inputs, kernel, outputs), kernel * outputs)
        self.bias = _uniform_weights((outputs,), kernel * outputs)
        self.factor = factor

    def forward(self, hidden_btd: Tensor) -> Tensor:
        return upsample(hidden_btd, self.weight, self.bias, self.factor)


class ConvNext(nn.Module):
    """A stack of ConvNeXt blocks (arXiv 2201.03545) between two projections."""

    def __init__(self, inputs: int, width: int, outputs: int, layers: int, kernel: int) -> None:
        super().__init__()
        self.start = nn.Linear(inputs, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                Conv(width, width, kernel, groups=width),
                nn.LayerNorm(width),
                nn.Linear(width, 3 * width),
                nn.GELU(),
                branch_end(3 * width, width),
            )
            for _ in range(layers)
        )
        self.end = nn.Linear(width, outputs)

    def forward(self, values_btd: Tensor, mask_bt1: Tensor | None = None) -> Tensor:
        hidden_btd = self.start(values_btd)
        for block in self.blocks:
            masked_btd = hidden_btd if mask_bt1 is None else hidden_btd * mask_bt1
            hidden_btd = hidden_btd + block(masked_btd)
        return self.end(hidden_btd)
