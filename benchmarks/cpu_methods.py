"""What each method that is written for CPUs takes off a real job, on this processor.

Each is forced on and off in turn, on one thread, and the time is the CPU's.
"""

import os
import statistics
import sys
from collections.abc import Callable
from unittest.mock import patch

import numpy as np
import scipy.fft
import torch
from numpy.lib.stride_tricks import sliding_window_view

import preparation
import vits_step
import zipformer_step
from harness import cpu_seconds_of, machine
from voxloom.audio.fbank import Fbank, Floats
from voxloom.audio.fbank.kernel import FLOOR, PREEMPHASIS
from voxloom.launch.processes import ALLOCATOR

TURNS, FRAMES_IN_CACHE = 3, 128


def by_scipy(fbank: Fbank, samples: Floats, frames: int) -> Floats:
    """`Fbank.of_windows`, by SciPy's FFT."""
    emphasised = samples.copy()
    emphasised[1:] -= PREEMPHASIS * samples[:-1]
    raw, windows = (
        sliding_window_view(values, fbank.size)[:: fbank.hop][:frames]
        for values in (samples, emphasised)
    )
    means = np.einsum("tn->t", raw)[:, None] * ((1 - PREEMPHASIS) / fbank.size)
    padded = np.zeros((FRAMES_IN_CACHE, fbank.fft_size), np.float32)
    powers = np.empty((frames, fbank.mel_bins), np.float32)
    for first in range(0, frames, FRAMES_IN_CACHE):
        part = slice(first, first + FRAMES_IN_CACHE)
        block = padded[: len(means[part])]
        np.multiply(windows[part] - means[part], fbank.window, out=block[:, : fbank.size])
        powers[part] = np.abs(scipy.fft.rfft(block)) ** 2 @ fbank.filters.T
    return np.log(powers.clip(FLOOR))


def compare(label: str, job: Callable[[], object], target: str, off: object, on: object) -> None:
    def seconds(replacement: object) -> float:
        with patch(target, replacement):
            return cpu_seconds_of(job)

    _, *turns = [(seconds(off), seconds(on)) for _ in range(1 + TURNS)]
    without, with_it = map(statistics.median, zip(*turns, strict=True))
    print(f"| {label} | {without:.2f} | {with_it:.2f} | {1 - with_it / without:.0%} |", flush=True)


def main() -> None:
    preparation.CORES, switch = 1, (lambda: False, lambda: True)
    print("| method | job | CPU seconds without | with | saved |\n|---|---|---:|---:|---:|")
    compare(
        "Winograd and im2col convolutions | VITS step",
        vits_step.voxloom(),
        "voxloom.ops.convolution.prefers_products",
        *switch,
    )
    if torch.backends.mkldnn.is_available():
        compare(
            "oneDNN linear layers | Zipformer step",
            zipformer_step.voxloom(),
            "voxloom.ops.linear.prefers_onednn",
            *switch,
        )
    compare(
        "The filterbank kernel, against SciPy's FFT | preparation",
        preparation.prepared(preparation.ours),
        "voxloom.audio.fbank.Fbank.of_windows",
        by_scipy,
        Fbank.of_windows,
    )
    print(f"\n{machine(cores=1)}")


if __name__ == "__main__":
    variables = ALLOCATOR | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    if not variables.items() <= os.environ.items():  # these are read as a process starts
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | variables)
    main()
