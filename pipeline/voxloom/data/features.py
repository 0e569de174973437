"""What is stored of an utterance: rows of 16-bit values, one row for each frame."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voxloom.audio.fbank import Fbank, as_halves
from voxloom.audio.samples import Samples, whole_frames
from voxloom.config.data import Features, FeatureSettings, Waveform
from voxloom.util.plugins import load_object

FULL_SCALE = 32768


class Extractor(ABC):
    """Turns an utterance's samples into the frames that are stored."""

    kind: str  # Lhotse's feature type
    rate: int
    hop: int
    digest = ""  # of what shapes the values, beside the settings
    at_once = 1  # utterances given to `together`

    @abstractmethod
    def each(self, samples: Samples) -> NDArray[Any]:
        """Runs on many threads."""

    def together(self, arrays: list[NDArray[Any]]) -> list[NDArray[Any]]:
        """Runs on one thread, on what `each` made: the place for a batched model."""
        return arrays


class Filterbanks(Extractor):
    """Log-mel filterbanks, as Kaldi computes them."""

    kind = "kaldi-fbank"

    def __init__(self, settings: Features) -> None:
        self.fbank = Fbank(settings.sample_rate, settings.mel_bins)
        self.rate, self.hop = settings.sample_rate, self.fbank.hop

    def each(self, samples: Samples) -> NDArray[Any]:
        return as_halves(self.fbank(samples))


class Waveforms(Extractor):
    """The samples themselves, as 16-bit frames of one hop each."""

    kind = "pcm16"

    def __init__(self, settings: Waveform) -> None:
        self.rate, self.hop = settings.sample_rate, settings.hop

    def each(self, samples: Samples) -> NDArray[np.int16]:
        # Scaled down where it would clip: float files and resamplers both pass full scale.
        scale = min(FULL_SCALE, (FULL_SCALE - 1) / max(float(np.abs(samples).max()), 1e-9))
        return np.rint(whole_frames(samples, self.hop) * scale).astype(np.int16)


def extractor_for(features: FeatureSettings) -> Extractor:
    return load_object(features.extractor)(features)
