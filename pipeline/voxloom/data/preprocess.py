"""Loading an utterance's audio: resampling, silence trimming and loudness normalisation."""

import numpy as np

from voxloom.audio.samples import AudioError, Samples, read_audio, resample
from voxloom.config.base import Settings
from voxloom.config.data import Conditioning
from voxloom.data.cuts import Cut

WINDOW_SECONDS, MARGIN_SECONDS = 0.02, 0.06
LOUDNESS_BLOCK_SECONDS = 0.4  # of ITU-R BS.1770


def samples_of(cut: Cut, rate: int, features: Settings) -> Samples:
    path, cut_rate = cut.audio.source, cut.audio.sample_rate
    first, length = round(cut.start * cut_rate), round(cut.duration * cut_rate)
    samples, file_rate = read_audio(path, first, length, cut.channel)
    if (len(samples), file_rate) != (length, cut_rate):
        advice = "it has changed since it was imported; run `snakemake` again"
        raise AudioError(path, "changed audio", advice)
    return conditioned(resample(samples, cut_rate, rate), rate, features)


def conditioned(samples: Samples, rate: int, features: Settings) -> Samples:
    if not isinstance(features, Conditioning):
        return samples
    if features.trim_silence:
        samples = trimmed(samples, rate, features.silence_db)
    if features.loudness is not None:
        samples = normalize_loudness(samples, rate, features.loudness)
    return samples


def trimmed(samples: Samples, rate: int, below_db: float) -> Samples:
    """Trim silence from both ends, leaving a margin because speech starts and ends softly."""
    size, margin = round(WINDOW_SECONDS * rate), round(MARGIN_SECONDS * rate)
    powers = np.pad(samples, (0, -len(samples) % size), "edge").reshape(-1, size).var(axis=1)
    loud = np.flatnonzero(powers >= powers.max() * 10 ** (-below_db / 10))
    return samples[max(0, loud[0] * size - margin) : (loud[-1] + 1) * size + margin]


def normalize_loudness(samples: Samples, rate: int, lufs: float) -> Samples:
    """Scale to this loudness, or as near as is possible without clipping."""
    import pyloudnorm  # with scipy.signal, it takes a second to load

    block = int(LOUDNESS_BLOCK_SECONDS * rate) + 1
    tiled = np.resize(samples, max(block, len(samples)))
    loudness = pyloudnorm.Meter(rate).integrated_loudness(tiled)
    if not np.isfinite(loudness):
        return samples
    return samples * np.float32(min(10 ** ((lufs - loudness) / 20), 1 / np.abs(samples).max()))
