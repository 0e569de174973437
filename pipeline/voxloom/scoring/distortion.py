"""Mel-cepstral distortion (Kubichek 1993) between two recordings, with dynamic time warping."""

import math
from typing import Any

import numba
import numpy as np
import scipy.fft
from numpy.typing import NDArray

from voxloom.audio.fbank import Fbank
from voxloom.audio.samples import Samples, resample

RATE, MEL_BINS, COEFFICIENTS = 16000, 40, 13
RANGE_DB = 80  # a floor below the loudest bin, or digital silence would outweigh the speech
# Frames (30 s) that the alignment may stray from the diagonal, so that time grows only linearly.
BAND = 3000
_FBANK = Fbank(RATE, MEL_BINS)


def mel_cepstral_distortion(real: Samples, generated: Samples, rate: int) -> float:
    """In dB, as the mean along the closest alignment. Loudness (coefficient 0) does not count."""
    first, second = (_cepstra(resample(samples, rate, RATE)) for samples in (real, generated))
    distance = _warped_distance(first, second, BAND)
    return float(10 * math.sqrt(2) / math.log(10) * distance)


def _cepstra(samples: Samples) -> NDArray[np.float64]:
    powers = _FBANK(np.pad(samples, (0, max(0, _FBANK.size - len(samples))))).astype(np.float64)
    powers = powers.clip(min=powers.max() - RANGE_DB * math.log(10) / 10)
    # So that the log amplitude is c0 + the sum of c[m] cos(m w).
    return np.ascontiguousarray(scipy.fft.dct(powers / 2)[:, 1 : COEFFICIENTS + 1] / MEL_BINS)


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator,unused-ignore]
def _warped_distance(first: Any, second: Any, band: int) -> float:
    """A diagonal step counts twice, so that every path has the same total weight."""
    costs = np.full(len(second) + 1, np.inf)
    costs[0] = 0.0
    for i in range(len(first)):
        start = max(0, i * len(second) // len(first) - band)
        stop = min(len(second), (i + 1) * len(second) // len(first) + band)
        diagonal, costs[start] = costs[start], np.inf
        for j in range(start, stop):
            squares = 0.0
            for m in range(first.shape[1]):
                squares += (first[i, m] - second[j, m]) ** 2
            distance = math.sqrt(squares)
            best = distance + min(diagonal + distance, costs[j], costs[j + 1])
            diagonal, costs[j + 1] = costs[j + 1], best
    return costs[-1] / (len(first) + len(second))
