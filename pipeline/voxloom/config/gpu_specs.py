"""The GPU models that `voxloom plan` makes estimates for."""

import re

from pydantic import NonNegativeFloat, PositiveFloat

from voxloom.config.base import Settings


class GpuSpec(Settings):
    """A GPU model's specifications, from which `voxloom plan` estimates time and cost."""

    memory_gb: PositiveFloat
    """The memory of one GPU."""
    fp32_tflops: PositiveFloat
    """Peak fp32 throughput, with tensor cores (TF32) where it has them."""
    half_tflops: PositiveFloat
    """Peak dense fp16 or bf16 throughput, with fp32 accumulation."""
    memory_gb_per_second: PositiveFloat
    """Memory bandwidth."""
    link_gb_per_second: PositiveFloat = 8.0
    """All-reduce bandwidth between such GPUs. `voxloom doctor` measures it."""
    price_per_hour: NonNegativeFloat = 0.0
    """The price of one GPU for an hour."""


# docs/hardware.md has the sources. A data-centre card's bare name is its SXM form.
_TABLE = {
    "t4": (16, 8.1, 65, 300, 8),
    "2080ti": (11, 14.2, 57, 616, 8),
    "3090": (24, 35.6, 71, 936, 8),
    "4090": (24, 82.6, 165, 1008, 8),
    "l4": (24, 60, 121, 300, 8),
    "a10": (24, 62.5, 125, 600, 8),
    "a40": (48, 74.8, 150, 696, 8),
    "l40s": (48, 181, 362, 864, 8),
    "v100": (32, 15.7, 125, 900, 100),
    "v100-16gb": (16, 15.7, 125, 900, 100),
    "v100-pcie": (32, 14, 112, 900, 8),
    "v100-pcie-16gb": (16, 14, 112, 900, 8),
    "a100": (40, 156, 312, 1555, 200),
    "a100-80gb": (80, 156, 312, 2039, 200),
    "a100-pcie": (40, 156, 312, 1555, 8),
    "a100-pcie-80gb": (80, 156, 312, 1935, 8),
    "h100": (80, 495, 989, 3350, 350),
    "h100-pcie": (80, 378, 756, 2000, 8),
    "h100-nvl": (94, 418, 835, 3900, 8),
    "h200": (141, 495, 989, 4800, 350),
    "h200-nvl": (141, 418, 835, 4800, 8),
}
GPU_SPECS = {
    name: GpuSpec(**dict(zip(GpuSpec.model_fields, row, strict=False)))
    for name, row in _TABLE.items()
}


def find_gpu_spec(name: str, specs: dict[str, GpuSpec]) -> str | None:
    """The key for a name such as `2080Ti`, `v100-32` or `NVIDIA A100-SXM4-80GB`.

    It is the key that has the most words, all of them in the name; of two such, the later.
    """
    words = _words(name)
    # A MIG slice or a laptop's chip is far slower than the card that it is named after.
    is_less = re.search(r"\dg\.\d+gb|laptop", name.lower())
    fitting = (key for key in reversed(specs) if _words(key) <= words)
    keys = (key for key in fitting if not is_less or _words(key) == words)
    return max(keys, key=lambda key: len(_words(key)), default=None)


def _words(name: str) -> set[str]:
    """`RTX4090` is `4090`, and `80GB` and `80g` are `80`."""
    words = re.split(r"[\s_-]+", re.sub(r"[\s_-]ti\b", "ti", name.lower()))
    return {re.sub(r"^rtx(?=.)|(?<=\d)gb?$", "", word) for word in words}
