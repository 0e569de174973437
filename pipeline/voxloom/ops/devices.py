"""Where a loss is computed, and in which format."""

import os

import torch
from torch import Tensor


def at_least_fp32(values: Tensor) -> Tensor:
    """Leave mixed precision for a loss, without rounding a float64 run."""
    return values.to(torch.promote_types(values.dtype, torch.float32))


def uses_triton(values: Tensor) -> bool:
    return values.is_cuda or os.environ.get("TRITON_INTERPRET") == "1"


def beside(values: Tensor, from_host: Tensor) -> Tensor:
    """A copy from pinned memory does not make the host wait for the GPU."""
    return (
        from_host.pin_memory().to(values.device, non_blocking=True) if values.is_cuda else from_host
    )
