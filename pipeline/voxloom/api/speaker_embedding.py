"""Speaker embeddings: from Resemblyzer's weights, or from any of transformers' speaker models."""

import importlib.util
from abc import ABC, abstractmethod
from pathlib import Path

import numpy as np
import torch
from torch import nn

from voxloom.audio.mel import RATE, mel_spectrogram
from voxloom.audio.samples import Samples, resample
from voxloom.config.corpus import SPEAKER_WEIGHTS_CURE
from voxloom.corpus.speakers.clustering import Vectors, unit
from voxloom.data.preprocess import trimmed
from voxloom.util.errors import VoxloomError, first_sentence

WINDOW = 24576  # samples, about 1.5 s
LEVEL = 0.04  # the RMS of each window. Resemblyzer hears linear power, so the level matters.
FFT_SIZE, MEL_BINS, WIDTH, LAYERS = 400, 40, 256, 3
SILENCE_DB = 35


class SpeakerEmbedder(ABC):
    """b: windows, n: samples at 16 kHz, d: the embeddings' width."""

    @classmethod
    def load(cls, folder: Path | None = None, device: str = "cpu") -> "SpeakerEmbedder":
        return _XVectors(folder, device) if folder else _Resemblyzer(device)

    @abstractmethod
    def _embed(self, samples_bn: Samples) -> torch.Tensor: ...

    @torch.inference_mode()
    def of_windows(self, samples_bn: Samples) -> Vectors:
        """(b, d), of length 1."""
        levelled_bn = samples_bn * (LEVEL / samples_bn.std(1, keepdims=True).clip(1e-6))
        return unit(self._embed(levelled_bn).float().cpu().numpy())

    def of_utterance(self, samples: Samples, rate: int) -> Vectors:
        """(d,): the mean of its windows."""
        samples = trimmed(resample(samples, rate, RATE), RATE, SILENCE_DB)
        samples = np.resize(samples, max(WINDOW, len(samples)))
        firsts = np.linspace(0, len(samples) - WINDOW, 2 * len(samples) // WINDOW).astype(int)
        return unit(self.of_windows(samples[firsts[:, None] + np.arange(WINDOW)]).mean(0))


class _Resemblyzer(SpeakerEmbedder):
    """An LSTM that was trained with the GE2E loss (arXiv 1710.10467)."""

    def __init__(self, device: str) -> None:
        package = importlib.util.find_spec("resemblyzer")  # importing it would need librosa
        if not package or not package.origin:
            raise VoxloomError(SPEAKER_WEIGHTS_CURE)
        path = Path(package.origin).with_name("pretrained.pt")
        saved = torch.load(path, "cpu", weights_only=True)["model_state"]
        lstm, linear = nn.LSTM(MEL_BINS, WIDTH, LAYERS, batch_first=True), nn.Linear(WIDTH, WIDTH)
        layers = nn.ModuleDict({"lstm": lstm, "linear": linear})
        layers.load_state_dict({name: saved[name] for name in layers.state_dict()})
        self._layers, self._device = layers.to(device), device

    def _embed(self, samples_bn: Samples) -> torch.Tensor:
        mel_btm = torch.from_numpy(mel_spectrogram(samples_bn, FFT_SIZE, MEL_BINS))
        hidden_btd = self._layers["lstm"](mel_btm.to(self._device))[0]
        return self._layers["linear"](hidden_btd[:, -1]).relu()


class _XVectors(SpeakerEmbedder):
    """What `AutoModelForAudioXVector` loads, such as microsoft/wavlm-base-plus-sv."""

    def __init__(self, folder: Path, device: str) -> None:
        from voxloom.families.huggingface.backend import load_stock
        from voxloom.families.huggingface.family import quiet_transformers, read_config

        transformers, about = quiet_transformers(), read_config(folder, {})
        if not any("XVector" in name for name in about.get("architectures") or ()):
            raise VoxloomError(
                f"{folder} is no speaker model. Name one that AutoModelForAudioXVector loads, such "
                "as microsoft/wavlm-base-plus-sv."
            )
        try:
            config = transformers.AutoConfig.for_model(**about)
            self._extractor = transformers.AutoFeatureExtractor.from_pretrained(
                folder, local_files_only=True, trust_remote_code=False
            )
        except (OSError, ValueError) as error:
            reason = first_sentence(error)
            raise VoxloomError(f"{folder} cannot be read ({reason}). Download it again.") from None
        self._model = load_stock(transformers.AutoModelForAudioXVector, config, folder).to(device)

    def _embed(self, samples_bn: Samples) -> torch.Tensor:
        inputs = self._extractor(list(samples_bn), sampling_rate=RATE, return_tensors="pt")
        return self._model(**inputs.to(self._model.device)).embeddings
