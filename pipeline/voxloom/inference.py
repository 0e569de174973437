"""The Python interface to a saved recogniser."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from voxloom.audio import Samples, resample, stream_audio
from voxloom.blueprint import Blueprint
from voxloom.config.load import validate
from voxloom.errors import VoxloomError
from voxloom.fbank import FRAME_SECONDS, Fbank, FbankStream
from voxloom.models.frontend import SUBSAMPLING
from voxloom.recipes.recipe import recipe_for
from voxloom.recipes.recognition import Emission, Recognition

__all__ = ["Recognizer", "Transcript"]


@dataclass(frozen=True)
class Transcript:
    text: str
    tokens: list[str]
    times: list[float]  # when each token is emitted, in seconds


class Recognizer:
    def __init__(self, folder: str | PathLike[str], device: str = "cpu", **decode: Any) -> None:
        """`decode` takes the family's `decode:` keys, such as `method="greedy"`."""
        blueprint = Blueprint.load(Path(folder))
        recipe, settings = recipe_for(blueprint), blueprint.settings
        if not isinstance(recipe, Recognition):
            raise VoxloomError(f"{folder} holds a {settings.model}, which is no recogniser.")
        self._recipe, self._tokenizer = recipe, blueprint.tokenizer
        self._decode = validate(settings.family.decode, decode, "Decoding")
        self._model = recipe.load(Path(folder), device)
        self._fbank = Fbank(settings.features.sample_rate, settings.features.mel_bins)
        self.sample_rate: int = settings.features.sample_rate

    def transcribe(
        self, audio: str | PathLike[str] | ArrayLike, sample_rate: int | None = None
    ) -> Transcript:
        """A file of any length, or mono samples in [-1, 1] (by default at the model's rate)."""
        blocks: Iterable[Samples]
        if isinstance(audio, str | PathLike):
            blocks = stream_audio(Path(audio), self.sample_rate)
        else:
            blocks = [resample(_checked(audio), sample_rate or self.sample_rate, self.sample_rate)]
        emissions: list[Emission] = []
        for piece in self._recipe.pieces(self._frames(blocks)):
            emissions += self._recipe.recognize(self._model, [piece], self._decode)[0]
        return self._transcript(emissions)

    def _frames(self, blocks: Iterable[Samples]) -> Iterator[Samples]:
        stream = FbankStream(self._fbank)
        yield from map(stream.accept, blocks)
        yield stream.finish()

    def _transcript(self, emissions: list[Emission]) -> Transcript:
        return Transcript(
            self._tokenizer.decode(token for token, _ in emissions),
            [self._tokenizer.symbols[token] for token, _ in emissions],
            [round(frame * SUBSAMPLING * FRAME_SECONDS, 2) for _, frame in emissions],
        )


def _checked(audio: ArrayLike) -> Samples:
    samples = np.asarray(audio)
    if samples.ndim != 1 or samples.dtype.kind != "f" or not np.isfinite(samples).all():
        raise VoxloomError(
            f"Samples must be finite floats in one dimension, and these are {samples.dtype} of "
            f"shape {samples.shape}. Average the channels, and divide 16-bit samples by 32768."
        )
    return samples.astype(np.float32)
