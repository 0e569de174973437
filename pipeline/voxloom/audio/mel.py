"""Mel spectrograms as librosa computes them by default, which published weights expect."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from voxloom.audio.samples import Samples

RATE, HOP = 16000, 160
# Slaney's scale is linear up to 1 kHz, which is 15 mels, and logarithmic from there.
KNEE_HZ, KNEE_MELS, LOG_STEP = 1000, 15, np.log(6.4) / 27


def power_spectrogram(samples: Samples, size: int) -> Samples:
    """(..., frames, bins) of 16 kHz audio, with centred Hann windows every 10 ms."""
    padded = np.pad(samples, [(0, 0)] * (samples.ndim - 1) + [(size // 2, size // 2)])
    window = np.hanning(size + 1)[:-1].astype(np.float32)
    spectrum = np.fft.rfft(sliding_window_view(padded, size, -1)[..., ::HOP, :] * window)
    return (spectrum.real**2 + spectrum.imag**2).astype(np.float32, copy=False)


def mel_spectrogram(samples: Samples, size: int, bins: int) -> Samples:
    """(..., frames, bins) of power."""
    return power_spectrogram(samples, size) @ mel_filters(size, bins)


@cache
def mel_filters(size: int, bins: int, rate: int = RATE) -> Samples:
    """(frequencies, bins) triangles of equal area."""
    mels = np.linspace(0, KNEE_MELS + np.log(rate / 2 / KNEE_HZ) / LOG_STEP, bins + 2)
    edges = KNEE_HZ * np.where(
        mels < KNEE_MELS, mels / KNEE_MELS, np.exp(LOG_STEP * (mels - KNEE_MELS))
    )
    hertz, (low, middle, high) = np.fft.rfftfreq(size, 1 / rate), sliding_window_view(edges, 3).T
    rising, falling = (
        (hertz[:, None] - low) / (middle - low),
        (high - hertz[:, None]) / (high - middle),
    )
    return (np.minimum(rising, falling).clip(min=0) * 2 / (high - low)).astype(np.float32)
