"""The number format of a step, and the loss scale that fp16 needs."""

import timeit
from contextlib import AbstractContextManager

import torch

from voxloom.util.errors import VoxloomError

FIRST_SCALE = 2.0**14
GROW_AFTER = 1000  # steps with no overflow
# On a CPU, bf16 pays only in a large model. It is several times as quick with instructions for it
# and ten times slower without, so the trial's noise decides nothing.
BF16_PARAMETERS, BF16_SPEEDUP = 150_000_000, 1.5
_HALF_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def choose(wanted: str, capability: tuple[int, int] | None) -> str:
    """`capability` is the GPU's. Cards before Ampere only emulate bf16, slowly."""
    if wanted == "bf16" and capability and capability < (8, 0):
        raise VoxloomError("This GPU has no bf16. Set `train.precision` to auto or fp16.")
    if wanted != "auto":
        return wanted
    if capability is None or capability < (7, 0):  # no tensor cores
        return "fp32"
    return "bf16" if capability >= (8, 0) else "fp16"


def _product_seconds(dtype: torch.dtype) -> float:
    values = torch.ones(512, 512, dtype=dtype)
    return min(timeit.repeat(lambda: values @ values, number=1, repeat=5))


def on_a_cpu(trained_parameters: int) -> str:
    """What `auto` comes to."""
    if trained_parameters < BF16_PARAMETERS:
        return "fp32"
    speedup = _product_seconds(torch.float32) / _product_seconds(torch.bfloat16)
    return "bf16" if speedup > BF16_SPEEDUP else "fp32"


class Precision:
    """Mixed precision: the weights' dtype, the autocast context and fp16's dynamic loss scale."""

    def __init__(self, wanted: str, device: torch.device) -> None:
        on_gpu = device.type == "cuda"
        self.name = choose(wanted, torch.cuda.get_device_capability(device) if on_gpu else None)
        self.weights = torch.float64 if self.name == "fp64" else torch.float32
        self.scale = FIRST_SCALE if self.name == "fp16" else 1.0
        self.steps_since_overflow = 0
        self._device = device
        if on_gpu:
            torch.set_float32_matmul_precision("high")  # TF32

    def autocast(self) -> AbstractContextManager[object]:
        half = _HALF_DTYPES.get(self.name)
        return torch.autocast(self._device.type, half, enabled=half is not None)

    def shrink(self) -> bool:
        """Halve the loss scale after an overflow. False if there is no scale left to lower."""
        if self.name != "fp16" or self.scale <= 1:
            return False
        self.scale, self.steps_since_overflow = self.scale / 2, 0
        return True

    def count_good_step(self) -> None:
        """Count a step with no overflow, and double the loss scale after enough of them."""
        self.steps_since_overflow += 1
        if self.name == "fp16" and self.steps_since_overflow % GROW_AFTER == 0:
            self.scale = min(2 * self.scale, 2.0**24)
