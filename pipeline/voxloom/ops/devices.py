"""Which implementation of an operation runs, and in which precision."""

import importlib
import logging
import os
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

log = logging.getLogger(__name__)
NODES_WORTH_A_THREAD = 20_000
ZEN_5 = 26  # its `cpu family`
CPU_INFO = Path("/proc/cpuinfo")
_is_as_on_gpu = _triton_has_failed = False


@contextmanager
def as_on_gpu() -> Iterator[None]:
    """A block in which CPU tensors skip the CPU-only methods, to count a GPU's operations."""
    global _is_as_on_gpu
    before, _is_as_on_gpu = _is_as_on_gpu, True
    try:
        yield
    finally:
        _is_as_on_gpu = before


def uses_cpu_methods(values: Tensor) -> bool:
    """Those methods are written for eager mode: the compiler does better with plain operations."""
    return values.is_cpu and not torch.compiler.is_compiling() and not _is_as_on_gpu


@cache
def amd_cpu_family() -> int:
    """25 for Zen 3 and 4, 26 for Zen 5, and 0 for a processor that is not AMD's."""
    about = CPU_INFO.read_text() if CPU_INFO.exists() else ""
    family = re.search(r"AuthenticAMD\s+cpu family\s*: (\d+)", about)
    return int(family[1]) if family else 0


def uses_triton(values: Tensor) -> bool:
    return (values.is_cuda or os.environ.get("TRITON_INTERPRET") == "1") and not _triton_has_failed


def try_kernel(name: str, *inputs: Tensor) -> Any:
    """Call a function of `triton_kernels`, or return None.

    Triton fails in many ways, each with its own exception: it may be missing, find no C compiler
    or `Python.h`, or have a cache that cannot be written. So the launch itself is the test.
    """
    global _triton_has_failed
    if not uses_triton(inputs[0]):
        return None
    try:
        return getattr(importlib.import_module("voxloom.ops.triton_kernels"), name)(*inputs)
    except Exception as error:
        if "out of memory" in str(error):  # the trainer redoes the step in smaller pieces
            raise
        _triton_has_failed = True
        log.warning(
            "Triton cannot run its kernels, so losses and alignments use slower code with the "
            "same results. It needs a C compiler (gcc, or one named by CC) and Python.h; "
            "`voxloom doctor` checks both. The error was %s: %.300s",
            *(type(error).__name__, str(error).strip().partition("\n")[0]),
        )
        return None


def run_kernel(name: str, on_cpu: Callable[..., Any], *inputs: Tensor) -> Any:
    """`try_kernel`, or else `on_cpu`. Results are on the inputs' device."""
    if (found := try_kernel(name, *inputs)) is not None:
        return found
    found, device = on_cpu(*(values.cpu() for values in inputs)), inputs[0].device
    return found.to(device) if isinstance(found, Tensor) else [part.to(device) for part in found]


def at_least_fp32(values: Tensor) -> Tensor:
    """Convert half precision to fp32, and leave fp64 as it is."""
    return values.to(torch.promote_types(values.dtype, torch.float32))


def full_precision(values: Tensor) -> torch.autocast:
    """A block with autocast turned off on the device of `values`."""
    return torch.autocast(values.device.type, enabled=False)


def for_each_utterance(work: Callable[[int], None], lattice_btu: Tensor) -> None:
    """On Python's threads, not numba's, whose pool would fight with torch's over the cores."""
    size = len(lattice_btu)
    threads = min(torch.get_num_threads(), size, 1 + lattice_btu.numel() // NODES_WORTH_A_THREAD)
    if threads == 1:
        list(map(work, range(size)))
    else:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(work, range(size)))


def beside(values: Tensor, from_host: Tensor) -> Tensor:
    """Copy to the device of `values`, through pinned memory so that the host does not wait."""
    if not (values.is_cuda and from_host.is_cpu):
        return from_host
    return from_host.pin_memory().to(values.device, non_blocking=True)
