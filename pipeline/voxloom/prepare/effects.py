"""Augmented copies of an utterance. Each draw is keyed on the copy and the utterance."""

from functools import lru_cache
from pathlib import Path

import numpy as np
import scipy.fft

from voxloom import hashing
from voxloom.audio import AudioError, Samples, open_audio, read_audio, resample
from voxloom.config.data import Copy
from voxloom.config.project import audio_files

DIRECT_TO_REVERBERANT_DB = (-3.0, 12.0)
TRIES = 10  # field recordings are often padded with digital silence


def make_copy(samples: Samples, rate: int, copy: Copy, copy_name: str, utterance: str) -> Samples:
    draw = np.random.default_rng(hashing.number(copy_name, utterance))
    samples = resample(samples, rate * copy.speed, rate)
    if copy.reverb:
        if copy.reverb.path:
            response = _measured_room(_pick(copy.reverb.path, draw), rate)
        else:
            response = simulated_room(draw.uniform(*copy.reverb.rt60), rate, draw)
        samples = reverberate(samples, response)
    if copy.noise:
        noise = _noise(copy.noise.path, len(samples), rate, draw)
        wanted_rms = _rms(samples) / 10 ** (draw.uniform(*copy.noise.snr) / 20)
        samples = samples + noise * np.float32(wanted_rms / _rms(noise))
    return samples * np.float32(draw.uniform(*copy.volume))


def reverberate(samples: Samples, response: Samples) -> Samples:
    """Keeps the length, the timing of the direct sound and the loudness."""
    direct = int(np.abs(response).argmax())
    size = scipy.fft.next_fast_len(len(samples) + len(response), real=True)
    spectrum = scipy.fft.rfft(samples, size) * scipy.fft.rfft(response, size)
    wet = scipy.fft.irfft(spectrum, size)[direct : direct + len(samples)]
    return wet * np.float32(_rms(samples) / (_rms(wet) or 1))


def simulated_room(rt60: float, rate: int, draw: np.random.Generator) -> Samples:
    """Polack's model: the direct sound, then noise that falls by 60 dB in `rt60` seconds."""
    seconds = np.arange(max(2, round(rt60 * rate))) / rate
    response = draw.standard_normal(len(seconds)) * 10 ** (-3 * seconds / rt60)
    response[0] = np.sqrt(np.sum(response**2)) * 10 ** (
        draw.uniform(*DIRECT_TO_REVERBERANT_DB) / 20
    )
    return response.astype(np.float32)


@lru_cache(maxsize=256)
def _measured_room(path: Path, rate: int) -> Samples:
    response = resample(*read_audio(path), rate)
    if not response.any():
        raise AudioError(path, "silent impulse response", "remove it from the folder")
    return response


def _noise(folder: Path, length: int, rate: int, draw: np.random.Generator) -> Samples:
    for _ in range(TRIES):
        path = _pick(folder, draw)
        with open_audio(path) as file:
            available, needed = file.frames, -(-length * file.samplerate // rate) + 1
        first = int(draw.integers(max(1, available - needed)))
        noise = resample(*read_audio(path, first, needed), rate)
        if noise.any() and _rms(tiled := np.resize(noise, length)):
            return tiled
    raise AudioError(path, "silent noise", f"{TRIES} draws in a row were; remove the silent files")


def _pick(folder: Path, draw: np.random.Generator) -> Path:
    files = audio_files(folder)
    return files[draw.integers(len(files))]


def _rms(samples: Samples) -> float:
    return float(np.sqrt(np.mean(np.square(samples, dtype=np.float64))))
