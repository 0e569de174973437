"""A filterbank in one compiled pass: window, FFT, power and mel sums.

Each value has a lane for each of LANES frames, so every step is a vector operation and nothing
leaves the cache. Lanes never mix. A complex value is a pair: its real and its imaginary lanes.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from voxloom.audio.fbank.lanes import LANES, load, spread, store

PREEMPHASIS = np.float32(0.97)
FLOOR = np.finfo(np.float32).eps
_compiled: Callable[[Any], Any] = numba.njit(cache=True, nogil=True, error_model="numpy")


@_compiled
def mel_powers(
    samples: Any,
    hop: int,
    window: Any,
    turns: Any,
    order: Any,
    filters: Any,
    spans: Any,
    output: Any,
) -> None:
    """A real FFT of n values is a complex one of n / 2, with even samples as the real parts.

    `turns` holds cos and -sin of 2 pi k / n, and `order` reverses the bits of k < n / 2.
    """
    half, size = len(order), len(window)
    by_phase = np.zeros((hop, LANES + size // hop), np.float32)
    places = np.array([index % hop * by_phase.shape[1] + index // hop for index in range(size)])
    values, powers = np.zeros(2 * half * LANES, np.float32), np.zeros((half + 1, LANES), np.float32)
    sums = np.zeros((len(filters), LANES), np.float32)
    for first in range(0, len(output), LANES):
        _fold(samples[first * hop :], by_phase)
        _window(by_phase, places, window, values)
        _transform(values, turns, half)
        _powers(values, turns, order, powers)
        for mel in range(len(filters)):
            total = spread(0)
            for index in range(spans[mel, 0], spans[mel, 1]):
                total = total + spread(filters[mel, np.uint64(index)]) * load(powers, index * LANES)
            store(sums, mel * LANES, total)
        for lane in range(min(LANES, len(output) - first)):
            for mel in range(len(filters)):
                output[first + lane, mel] = FLOOR if sums[mel, lane] < FLOOR else sums[mel, lane]


@_compiled
def _fold(samples: Any, by_phase: Any) -> None:
    """A column for each hop, so that the same sample of successive frames lies side by side."""
    hop, columns = by_phase.shape
    for column in range(columns):
        hop_samples = samples[column * hop : (column + 1) * hop]
        for phase in range(len(hop_samples)):
            by_phase[phase, column] = hop_samples[phase]


@_compiled
def _window(by_phase: Any, places: Any, window: Any, values: Any) -> None:
    total = spread(0)
    for place in places:
        total = total + load(by_phase, place)
    mean = total * spread(1 / len(window))
    before = load(by_phase, 0) - mean
    for index in range(len(window)):
        now = load(by_phase, places[index]) - mean
        store(values, index * LANES, (now - spread(PREEMPHASIS) * before) * spread(window[index]))
        before = now
    values[len(window) * LANES :] = 0


@_compiled
def _transform(values: Any, turns: Any, half: int) -> None:
    """In place, by decimation in frequency, so the result is in bit-reversed order."""
    span = half // 4
    while span:  # two stages in each pass over the values
        stride = half // (2 * span)
        for offset in range(span):
            early, late = _turn(turns, offset * stride), _turn(turns, (offset + span) * stride)
            second = _turn(turns, 2 * offset * stride)
            for index in range(offset, half, 4 * span):
                a, c = _butterfly(_read(values, index), _read(values, index + 2 * span), early)
                b, d = _butterfly(
                    _read(values, index + span), _read(values, index + 3 * span), late
                )
                _write(values, index, span, _butterfly(a, b, second))
                _write(values, index + 2 * span, span, _butterfly(c, d, second))
        if span == 2:  # an odd number of stages leaves one
            none = _turn(turns, 0)
            for index in range(0, half, 2):
                pair = _butterfly(_read(values, index), _read(values, index + 1), none)
                _write(values, index, 1, pair)
        span //= 4


@_compiled
def _powers(values: Any, turns: Any, order: Any, powers: Any) -> None:
    half = len(order)
    for index in range(half // 2 + 1):
        a, b = _read(values, order[index]), _read(values, order[-index])
        even = a[0] + b[0], a[1] - b[1]
        odd = _times((a[1] + b[1], b[0] - a[0]), _turn(turns, index))
        store(powers, index * LANES, _power_of_half(even[0] + odd[0], even[1] + odd[1]))
        store(powers, (half - index) * LANES, _power_of_half(even[0] - odd[0], even[1] - odd[1]))


@_compiled
def _power_of_half(real: Any, imag: Any) -> Any:
    return spread(0.25) * (real * real + imag * imag)


@_compiled
def _butterfly(a: Any, b: Any, turn: Any) -> Any:
    return (a[0] + b[0], a[1] + b[1]), _times((a[0] - b[0], a[1] - b[1]), turn)


@_compiled
def _times(a: Any, b: Any) -> Any:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


@_compiled
def _turn(turns: Any, index: int) -> Any:
    return spread(turns[0, np.uint64(index)]), spread(turns[1, np.uint64(index)])


@_compiled
def _read(values: Any, index: int) -> Any:
    return load(values, 2 * index * LANES), load(values, (2 * index + 1) * LANES)


@_compiled
def _write(values: Any, first: int, span: int, pair: Any) -> None:
    for index, (real, imag) in (first, pair[0]), (first + span, pair[1]):
        store(values, 2 * index * LANES, real)
        store(values, (2 * index + 1) * LANES, imag)


@_compiled
def round_to_halves(singles: Any, halves: Any) -> None:
    """From the bits of float32 to those of float16, which NumPy does ten times as slowly. Logs
    never overflow, and those too small for a normal float16 become 0."""
    for index in range(len(singles)):
        sign, size = (singles[index] >> 16) & 0x8000, singles[index] & 0x7FFFFFFF
        rounded = (size + 0xFFF + ((size >> 13) & 1) - (112 << 23)) >> 13  # to the nearest even
        halves[index] = sign | (0 if size < (113 << 23) else min(rounded, 0x7E00))
