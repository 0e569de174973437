"""Speed, reverb, noise and volume augmentation, seeded by the copy's name and the utterance."""

import math
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from voxloom.audio.samples import AudioError, Samples, open_audio, read_audio, resample
from voxloom.config.data import Copy
from voxloom.config.feature_stores import audio_files
from voxloom.util import hashing

DIRECT_TO_REVERBERANT_DB = (-3.0, 12.0)
MAX_CACHED_SECONDS = 30
TRIES = 10  # field recordings are often padded with digital silence


def make_copy(samples: Samples, rate: int, copy: Copy, copy_name: str, utterance: str) -> Samples:
    rng = np.random.default_rng(hashing.number(copy_name, utterance))
    samples = resample(samples, rate * copy.speed, rate)
    if copy.reverb:
        if copy.reverb.path:
            room = _measured_room(_pick(copy.reverb.path, rng), rate)
        else:
            room = Room(simulated_room(rng.uniform(*copy.reverb.rt60), rate, rng))
        samples = room(samples)
    if copy.noise:
        noise, noise_rms = _noise(copy.noise.path, len(samples), rate, rng)
        target_rms = _rms(samples) / 10 ** (rng.uniform(*copy.noise.snr) / 20)
        samples = samples + noise * np.float32(target_rms / noise_rms)
    return samples if copy.volume == (1, 1) else samples * np.float32(rng.uniform(*copy.volume))


class Room:
    """An impulse response, ready to be applied block by block."""

    def __init__(self, response: Samples) -> None:
        self.response = response
        self._direct, self._tail = int(np.abs(response).argmax()), len(response) - 1

    def __call__(self, samples: Samples) -> Samples:
        """Keeps the length, the timing of the direct sound and the loudness."""
        # Overlap-save. SciPy's FFT is fastest on blocks in multiples of four.
        end, longest_step = self._direct + len(samples), max(4 * self._tail, 4096)
        blocks = 4 * math.ceil(max(end, 1) / (4 * longest_step))
        size = _fft_size(math.ceil(max(end, 1) / blocks) + self._tail)
        step = size - self._tail
        padded = np.pad(samples, (self._tail, blocks * step - len(samples)))
        spectra = scipy.fft.rfft(sliding_window_view(padded, size)[::step])
        spectra *= _spectrum(self, size)
        wet = scipy.fft.irfft(spectra, size)[:, self._tail :].ravel()[self._direct : end]
        return wet * np.float32(_rms(samples) / (_rms(wet) or 1))


def _fft_size(minimum: int) -> int:
    """One of five fast FFT sizes per octave, so that a room's cached spectra are reused."""
    unit = 1 << max(0, minimum.bit_length() - 4)
    return unit * next(units for units in (8, 9, 10, 12, 15, 16) if unit * units >= minimum)


@lru_cache(maxsize=256)
def _spectrum(room: Room, size: int) -> NDArray[np.complex64]:
    return np.asarray(scipy.fft.rfft(room.response, size))


def simulated_room(rt60: float, rate: int, rng: np.random.Generator) -> Samples:
    """Polack's model: the direct sound, then noise that falls by 60 dB in `rt60` seconds."""
    seconds = np.arange(max(2, round(rt60 * rate))) / rate
    response = rng.standard_normal(len(seconds)) * 10 ** (-3 * seconds / rt60)
    response[0] = np.sqrt(np.sum(response**2)) * 10 ** (rng.uniform(*DIRECT_TO_REVERBERANT_DB) / 20)
    return response.astype(np.float32)


@lru_cache(maxsize=256)
def _measured_room(path: Path, rate: int) -> Room:
    response = resample(*read_audio(path), rate)
    if not response.any():
        raise AudioError(path, "silent impulse response", "remove it from the folder")
    return Room(response)


def _noise(folder: Path, length: int, rate: int, rng: np.random.Generator) -> tuple[Samples, float]:
    """Noise of this length from a random file, and its RMS."""
    for _ in range(TRIES):
        path = _pick(folder, rng)
        noise = _noise_segment(path, length, rate, rng.random())
        tiled = noise if len(noise) == length else np.resize(noise, length)
        if len(noise) and (rms := _rms(tiled)):
            return tiled, rms
    raise AudioError(path, "silent noise", f"{TRIES} draws in a row were; remove the silent files")


def _noise_segment(path: Path, length: int, rate: int, position: float) -> Samples:
    """At most `length` samples. A short recording is cached; a long one is read in part."""
    frames, file_rate = _header(path)
    if frames <= MAX_CACHED_SECONDS * file_rate:
        whole = _cached_audio(path, rate)
        return whole[int(position * max(0, len(whole) - length)) :][:length]
    needed = -(-length * file_rate // rate) + 1
    return resample(*read_audio(path, int(position * max(0, frames - needed)), needed), rate)


@cache
def _header(path: Path) -> tuple[int, int]:
    with open_audio(path) as file:
        return file.frames, file.samplerate


@lru_cache(maxsize=128)
def _cached_audio(path: Path, rate: int) -> Samples:
    return resample(*read_audio(path), rate)


def _pick(folder: Path, rng: np.random.Generator) -> Path:
    files = audio_files(folder)
    return files[rng.integers(len(files))]


def _rms(samples: Samples) -> float:
    return float(np.sqrt(np.einsum("n,n->", samples, samples) / len(samples)))
