"""A linear layer that runs on oneDNN on AMD's Zen 5 and later.

torch sends fp32 matrix products to MKL, which is half as fast as oneDNN there. On Intel's
processors and on a Zen 3, MKL is faster. `benchmarks/cpu_methods.py` measures it.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voxloom.ops.devices import ZEN_5, amd_cpu_family, uses_cpu_methods

LEAST_WEIGHTS = 1 << 15  # a smaller product gains less than oneDNN takes to set it up


def prefers_onednn() -> bool:
    return torch.backends.mkldnn.is_available() and amd_cpu_family() >= ZEN_5


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    is_fp32 = inputs.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    is_large = weight.numel() >= LEAST_WEIGHTS
    if is_fp32 and is_large and uses_cpu_methods(inputs) and prefers_onednn():
        return _Linear.apply(inputs.flatten(0, -2), weight, bias).unflatten(0, inputs.shape[:-1])
    return F.linear(inputs, weight, bias)


class Linear(nn.Linear):
    """`nn.Linear` through `linear`."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def use_fast_linear(model: nn.Module) -> None:
    """Make every `nn.Linear` of a model from elsewhere a `Linear`."""
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = Linear


def _product(left_nk: Tensor, right_mk: Tensor, bias_m: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(left_nk, right_mk, bias_m, "none", [], "")


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs_ni: Tensor, weight_oi: Tensor, bias_o: Tensor | None) -> Tensor:
        ctx.save_for_backward(inputs_ni if weight_oi.requires_grad else None, weight_oi)
        return _product(inputs_ni, weight_oi, bias_o)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (inputs_ni, weight_oi), gradient_no = ctx.saved_tensors, gradients[0].contiguous()
        for_inputs, for_weight, for_bias = ctx.needs_input_grad
        return (
            _product(gradient_no, weight_oi.T) if for_inputs else None,
            _product(gradient_no.T, inputs_ni.T) if for_weight else None,
            gradient_no.sum(0) if for_bias else None,
        )
