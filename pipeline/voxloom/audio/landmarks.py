"""Acoustic fingerprints that survive a new encoding, sample rate, level or cut.

A landmark is one of the loudest moments of a recording, with 128 bits that describe the spectrum
around it. They are signs of random projections (SimHash), so no sound can be rebuilt from them.
Saved models store these bits, so the recipe is part of their format.
"""

import hashlib
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from voxloom.audio.samples import Samples

BITS = 128
HOP_SECONDS, SMOOTHING_HOPS = 0.01, 15
REACH_HOPS = 40  # a landmark is the loudest moment this far to each side
NEAR_TIE = 0.9  # of that energy, so that a rounding error changes no landmark
LONGEST_PLATEAU_HOPS, FEWEST_BANDS = 30, 8
QUIETEST = 1e-9  # mean power
FRAME_SECONDS, FRAME_OFFSETS = 0.128, np.linspace(-0.28, 0.28, 8)
BAND_EDGES = np.geomspace(400, 3300, 41) - 100  # Hz, inside a telephone's band
FLOOR = 3e-4  # of a landmark's loudest band, under which noise and codecs differ
CONTEXT_HOPS = 60


class Landmarks(NamedTuple):
    """Of one stretch of audio, in the order of time."""

    seconds: NDArray[np.float32]
    codes: NDArray[np.uint64]  # (landmarks, 2)

    def between(self, start: float, end: float) -> "Landmarks":
        first, last = self.seconds.searchsorted([start, end])
        return Landmarks(self.seconds[first:last] - np.float32(start), self.codes[first:last])


class LandmarkFinder:
    """Takes a recording block by block, in memory that does not grow with its samples."""

    def __init__(self, rate: int) -> None:
        self._rate, self._hop = rate, max(1, round(HOP_SECONDS * rate))
        self._context = np.zeros(CONTEXT_HOPS * self._hop, np.float32)
        self._held, self._hops_done = [self._context], 0
        self._found: list[Landmarks] = []

    def accept(self, block: Samples) -> None:
        if len(self._held) > 1:  # most files are one block, and are searched only at their end
            self._search()
        self._held.append(block)

    def finish(self) -> Landmarks:
        self._held.append(self._context)
        self._search()
        return Landmarks(*map(np.concatenate, zip(*self._found, strict=True)))

    def _search(self) -> None:
        """Of all that is held, less the context at each end."""
        samples, hop = np.concatenate(self._held), self._hop
        hops = len(samples) // hop
        frames = samples[: hops * hop].reshape(hops, hop)
        power = np.einsum("th,th->t", frames, frames) / hop - (frames.sum(1) / hop) ** 2
        energy = np.convolve(power, _smoothing(), "same")
        inner = np.arange(CONTEXT_HOPS, max(CONTEXT_HOPS, hops - CONTEXT_HOPS))
        level = energy[inner]
        is_peak = (level > energy[inner - 1]) & (level >= energy[inner + 1]) & (level > QUIETEST)
        peaks = inner[is_peak]
        around = energy[peaks[:, None] + np.arange(-REACH_HOPS, REACH_HOPS + 1)]
        level = energy[peaks, None]
        is_top = (level >= NEAR_TIE * around).all(1)
        # Steady sound, such as a tone or hiss, has no landmarks.
        peaks = peaks[is_top & ((around > NEAR_TIE * level).sum(1) <= LONGEST_PLATEAU_HOPS)]
        before, top, after = energy[peaks - 1], energy[peaks], energy[peaks + 1]
        places = peaks + 0.5 + (before - after) / (2 * (before - 2 * top + after))
        seconds = (places - CONTEXT_HOPS + self._hops_done) * hop / self._rate
        codes, is_rich = _codes(samples, places * hop, self._rate)
        self._found.append(Landmarks(seconds[is_rich].astype(np.float32), codes[is_rich]))
        self._held, self._hops_done = [samples[len(inner) * hop :]], self._hops_done + len(inner)


def _codes(
    samples: Samples, centres: NDArray[np.float64], rate: int
) -> tuple[NDArray[np.uint64], NDArray[np.bool_]]:
    """Each one's bits, and whether its spectrum has enough in it to tell it from others."""
    window, bands = _analysis(rate)
    if not len(centres):
        return np.zeros((0, BITS // 64), np.uint64), np.zeros(0, bool)
    starts = (centres[:, None] + FRAME_OFFSETS * rate - len(window) / 2).astype(np.intp)
    frames_ltn = sliding_window_view(samples, len(window))[starts] * window
    # With no norm, NumPy would transform in float64, at under half the speed.
    spectra_ltf = np.fft.rfft(frames_ltn, norm="forward")[..., : len(bands)] * len(window)
    power_ltb = np.abs(spectra_ltf) ** 2 @ bands
    floor_l = FLOOR * power_ltb.max((1, 2)) + 1e-30
    levels_ltb = np.log(power_ltb + floor_l[:, None, None])
    # Of the two frames at its centre, which no edge of the file cuts into.
    bands_l = (power_ltb[:, 3:5] > floor_l[:, None, None]).any(1).sum(1)
    energy_l = np.einsum("ltn,ltn->l", frames_ltn, frames_ltn)
    is_in_band = power_ltb.sum((1, 2)) > FLOOR * len(window) * energy_l
    # What differs between takes of a word is the fine structure of its harmonics.
    detail_ltb = np.diff(levels_ltb, axis=2)
    detail_ltb -= detail_ltb.mean(1, keepdims=True)
    signs = detail_ltb.reshape(len(centres), -1) @ _projections() > 0
    return np.packbits(signs, axis=1).view("<u8"), is_in_band & (bands_l >= FEWEST_BANDS)


@cache
def _smoothing() -> NDArray[np.float64]:
    window = np.hanning(SMOOTHING_HOPS + 2)[1:-1]
    return window / window.sum()


@cache
def _analysis(rate: int) -> tuple[Samples, Samples]:
    """The window, and the (frequencies, bands) triangular filters."""
    size = max(2, 64 * round(FRAME_SECONDS * rate / 64))
    hertz = np.fft.rfftfreq(size, 1 / rate)
    hertz = hertz[hertz < BAND_EDGES[-1], None]
    low, middle, high = BAND_EDGES[:-2], BAND_EDGES[1:-1], BAND_EDGES[2:]
    slopes = np.minimum((hertz - low) / (middle - low), (high - hertz) / (high - middle))
    return np.hanning(size).astype(np.float32), slopes.clip(0).astype(np.float32)


@cache
def _projections() -> Samples:
    """From a hash, as no random generator promises the same numbers in every release."""
    inputs = len(FRAME_OFFSETS) * (len(BAND_EDGES) - 3)
    noise = np.frombuffer(hashlib.shake_128(b"landmarks").digest(inputs * BITS), np.uint8)
    return (noise.astype(np.float32) - 127.5).reshape(inputs, BITS)
