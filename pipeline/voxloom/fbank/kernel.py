"""The heart of a filterbank in one compiled pass: window, FFT, power and mel sums.

Each array has a lane for each of LANES frames, so every step is a vector operation and nothing
leaves the cache. Lanes never mix.
"""

from typing import Any

import numba
import numpy as np

LANES = 16
PREEMPHASIS = np.float32(0.97)
FLOOR = np.finfo(np.float32).eps
_compiled: Any = numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})


@_compiled  # type: ignore[untyped-decorator]
def mel_powers(
    samples: Any, hop: int, window: Any, turns: Any, order: Any, filters: Any, spans: Any, made: Any
) -> None:
    """A real FFT of n values is a complex one of n / 2, with even samples as the real parts.

    `turns` holds cos and -sin of 2 pi k / n, and `order` reverses the bits of k < n / 2.
    """
    half, size = len(order), len(window)
    values = np.zeros(2 * half * LANES, np.float32)
    powers, sums = np.zeros((half + 1, LANES), np.float32), np.zeros(LANES, np.float32)
    row = np.zeros(size, np.float32)
    for first in range(0, len(made), LANES):
        lanes = min(LANES, len(made) - first)
        values[size * LANES :] = 0
        for lane in range(lanes):
            _windowed(samples[(first + lane) * hop :], window, row)
            for at in range(size):
                values[np.uint64(at * LANES + lane)] = row[at]
        _transform(values, turns, half)
        _powers(values, turns, order, powers)
        for mel in range(len(filters)):
            sums[:] = 0
            for at in range(spans[mel, 0], spans[mel, 1]):
                weight, own = filters[mel, at], powers[at]
                for lane in range(len(sums)):
                    sums[lane] += weight * own[lane]
            for lane in range(lanes):
                made[first + lane, mel] = FLOOR if sums[lane] < FLOOR else sums[lane]


@_compiled  # type: ignore[untyped-decorator]
def _windowed(samples: Any, window: Any, row: Any) -> None:
    total = np.float32(0)
    for at in range(len(row)):
        total += samples[at]
    mean = total / np.float32(len(row))
    for at in range(len(row) - 1):  # the window is 0 at the first sample
        row[at + 1] = (samples[at + 1] - mean - PREEMPHASIS * (samples[at] - mean)) * window[at + 1]


@_compiled  # type: ignore[untyped-decorator]
def _transform(values: Any, turns: Any, half: int) -> None:
    """In place, by decimation in frequency, so the result is in bit-reversed order."""
    span = half // 2
    while span:
        for offset in range(span):
            cos, sin = turns[0, offset * (half // span)], turns[1, offset * (half // span)]
            for at in range(offset, half, 2 * span):
                a, b = values[2 * LANES * at :], values[2 * LANES * (at + span) :]
                for lane in range(LANES):
                    a_real, a_imag, b_real, b_imag = (
                        a[lane],
                        a[LANES + lane],
                        b[lane],
                        b[LANES + lane],
                    )
                    real, imag = a_real - b_real, a_imag - b_imag
                    a[lane], a[LANES + lane] = a_real + b_real, a_imag + b_imag
                    b[lane], b[LANES + lane] = real * cos - imag * sin, real * sin + imag * cos
        span //= 2


@_compiled  # type: ignore[untyped-decorator]
def _powers(values: Any, turns: Any, order: Any, powers: Any) -> None:
    half = len(order)
    for at in range(half + 1):
        a, b = values[2 * LANES * order[at % half] :], values[2 * LANES * order[-at % half] :]
        cos, sin, own = turns[0, at], turns[1, at], powers[at]
        for lane in range(len(own)):
            odd_real, odd_imag = a[LANES + lane] + b[LANES + lane], b[lane] - a[lane]
            real = a[lane] + b[lane] + odd_real * cos - odd_imag * sin
            imag = a[LANES + lane] - b[LANES + lane] + odd_real * sin + odd_imag * cos
            own[lane] = np.float32(0.25) * (real * real + imag * imag)


@_compiled  # type: ignore[untyped-decorator]
def round_to_halves(singles: Any, halves: Any) -> None:
    """From the bits of float32 to those of float16, which NumPy does ten times as slowly. Logs
    never overflow, and those too small for a normal float16 become 0."""
    for at in range(len(singles)):
        sign, size = (singles[at] >> 16) & 0x8000, singles[at] & 0x7FFFFFFF
        rounded = (size + 0xFFF + ((size >> 13) & 1) - (112 << 23)) >> 13  # to the nearest even
        halves[at] = sign | (0 if size < (113 << 23) else min(rounded, 0x7E00))
