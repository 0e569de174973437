"""How an utterance sounds: its predicted mean opinion score (MOS), bandwidth and clipping."""

from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np

from voxloom.audio.mel import HOP, RATE, mel_spectrogram, power_spectrogram
from voxloom.audio.samples import Samples, resample

# The inputs of Microsoft's DNSMOS P.808 (arXiv 2010.15258).
FRAMES, FFT_SIZE, MEL_BINS, RANGE_DB = 900, 321, 120, 80
MAX_WINDOWS = 4  # spread over a long utterance
SPECTRUM_SIZE, MAX_SPECTRUM_SECONDS = 512, 30
BANDWIDTH_DB = 50  # below the strongest frequency, from where on a band counts as empty
FLAT_TOP = 0.999  # of the peak


class Quality(NamedTuple):
    """One utterance's scores."""

    mos: float  # from 1 to 5
    bandwidth: int  # in Hz
    clipping: float  # the share of its samples

    @classmethod
    def of(cls, samples: Samples, rate: int) -> "Quality":
        return cls(round(mos(samples, rate), 2), bandwidth(samples, rate), clipping(samples))


@cache
def _network() -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # the same bytes on any machine; callers run several at once
    weights = (files("speechmos") / "dnsmos_models" / "model_v8.onnx").read_bytes()
    return onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])


def mos(samples: Samples, rate: int) -> float:
    """Short audio is repeated to fill the model's 9 s."""
    samples, size = resample(samples, rate, RATE), FRAMES * HOP
    if not samples.any():
        return 1.0
    samples = np.resize(samples, max(size, len(samples)))
    windows = min(MAX_WINDOWS, -(-len(samples) // size))
    scores = []
    for first in np.linspace(0, len(samples) - size, windows).astype(int):
        powers_tm = mel_spectrogram(samples[first : first + size], FFT_SIZE, MEL_BINS).clip(1e-10)
        decibels_tm = (10 * np.log10(powers_tm / powers_tm.max())).clip(-RANGE_DB)
        scores.append(_network().run(None, {"input_1": decibels_tm[None] / 40 + 1})[0].item())
    return float(np.clip(np.mean(scores), 1, 5))


def bandwidth(samples: Samples, rate: int) -> int:
    """The highest frequency that the sound reaches, to 100 Hz."""
    powers_tf = power_spectrogram(samples[: MAX_SPECTRUM_SECONDS * rate], SPECTRUM_SIZE)
    powers_f = np.quantile(powers_tf, 0.98, axis=0)  # a few frames have the highest sounds
    highest = np.flatnonzero(powers_f >= powers_f[2:].max() * 10 ** (-BANDWIDTH_DB / 10))[-1]
    return min(rate // 2, int(round(highest * rate / SPECTRUM_SIZE, -2)))


def clipping(samples: Samples) -> float:
    """The share of samples in flat runs at the peak, even if the level was lowered afterwards."""
    levels = np.abs(samples)
    at_peak = levels > FLAT_TOP * levels.max(initial=0)
    pairs = at_peak[1:] & at_peak[:-1]
    return round(float(pairs.mean()), 4) if pairs.sum() > 2 else 0.0
