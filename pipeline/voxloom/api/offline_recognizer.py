"""A recogniser for the jobs that segment, audit and score audio, and a cache of its transcripts."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import nn

from voxloom.audio.samples import Samples
from voxloom.config.load import validate
from voxloom.corpus.segmenting.alignment import Posteriors, space_of
from voxloom.data.cuts import FORMAT, Cut
from voxloom.families.backend import backend_for
from voxloom.families.language_id import CorpusLanguages
from voxloom.families.layer_cache import LayerCache
from voxloom.families.recognizer import RecognizerBackend
from voxloom.families.spec import ModelSpec
from voxloom.project.loading import find_model
from voxloom.project.project import VERSIONS
from voxloom.util import hashing
from voxloom.util.errors import VoxloomError
from voxloom.util.files import read_records, record_writer

WINDOW_SECONDS = (6.0, 20.0)  # follows the longest utterance that the model was trained on
CONTEXT_SECONDS = 1.0  # on each side of a window


class Label(NamedTuple):
    """A model's text for an utterance, and what tells how far to trust it."""

    text: str
    confidence: float | None  # None if the model gives no probabilities
    misses_speech: bool


class OfflineRecognizer:
    """A saved recogniser with its default `decode` settings. Its weights are loaded lazily."""

    def __init__(
        self,
        folder: Path,
        device: str = "cpu",
        may_approximate: bool = False,
        layer_cache: Path | None = None,
    ) -> None:
        backend = backend_for(ModelSpec.load(folder), find_model)
        backend.layer_cache = LayerCache(layer_cache)
        if not isinstance(backend, RecognizerBackend):
            raise VoxloomError(
                f"{folder} holds a {backend.spec.settings.model}, which is no recogniser."
            )
        if may_approximate:
            backend.allow_approximation()
        self._backend, self._folder, self._device = backend, folder, device
        self._settings = validate(backend.spec.settings.family.decode, {}, "Decoding")
        self.rate, self.tokenizer = backend.sample_rate, backend.alignment_tokenizer
        self.frame_seconds = backend.ctc_seconds  # None if it has no CTC head

    @cached_property
    def _model(self) -> nn.Module:
        return self._backend.load(self._folder, self._device)

    def texts(self, audio: Sequence[Samples], languages: Sequence[str]) -> list[str]:
        return self._backend.texts(self._model, audio, languages, self._settings)

    def labels(self, audio: Sequence[Samples], languages: Sequence[str]) -> Iterator[Label]:
        backend = self._backend
        for whole in backend.decode_utterances(self._model, audio, languages, self._settings):
            probs = [max(t.confidence, 1e-9) for t in whole.emissions if t.confidence is not None]
            confidence = round(geometric_mean(probs), 4) if probs else None
            yield Label(backend.text_of(whole.emissions), confidence, bool(whole.missed))

    def with_languages(self, corpus: Iterable[Cut]) -> Callable[[Cut], Cut]:
        """A function that fills in the language of the cuts that name none."""
        return self._backend.with_languages(self._model, corpus, self._settings)

    def language_of(self, audio: Iterable[Samples], named: str) -> str:
        """A recording's language: `named`, or else detected from some of its utterances."""
        if not self._backend.guesses_language(self._model, named, self._settings):
            return named
        detect = partial(self._backend.detect_language, self._model)
        return CorpusLanguages(((samples, "") for samples in audio), detect).of("")

    def posteriors(self, blocks: Iterable[Samples]) -> Posteriors:
        return Posteriors.of(
            self.log_probs(blocks), space_of(self.tokenizer), self.frame_seconds or 0
        )

    def log_probs(self, blocks: Iterable[Samples]) -> Iterator[NDArray[np.float32]]:
        """CTC log-probabilities of audio of any length, a window at a time."""
        assert self.frame_seconds
        longest = self._backend.spec.longest_seconds or max(WINDOW_SECONDS)
        size = round(float(np.clip(longest, *WINDOW_SECONDS)) / self.frame_seconds)
        context = round(CONTEXT_SECONDS / self.frame_seconds)
        hop = round(self.frame_seconds * self.rate)
        buffer, before = np.zeros(0, np.float32), 0
        for block in blocks:
            buffer = np.concatenate([buffer, block])
            while len(buffer) >= (needed := (before + size + context) * hop):
                yield self._window_log_probs(buffer[:needed])[before : before + size]
                buffer, before = buffer[(before + size - context) * hop :], context
        if len(buffer) >= self.rate // 10:
            yield self._window_log_probs(buffer)[before:]

    def _window_log_probs(self, samples: Samples) -> NDArray[np.float32]:
        with self._backend.running(self._model):
            return self._backend.log_probs(self._model, samples).float().cpu().numpy()


class TranscriptCache(dict[str, str]):
    """A cache of transcripts by the caller's key, stored in parts. Other models' are removed."""

    def __init__(self, folder: Path, model_digests: Iterable[str | None]) -> None:
        self._folder, self._model = folder, hashing.key(VERSIONS["transcribe"], list(model_digests))
        for part in folder.glob("*-*.jsonl.gz"):
            if not part.name.startswith(self._model):
                part.unlink(missing_ok=True)
                continue
            with suppress(OSError, EOFError, ValueError, zlib.error):  # it is decoded again
                self.update(next(read_records(part))["texts"])

    def add(self, part: dict[str, str]) -> None:
        name = f"{self._model}-{hashing.key(list(part))}.jsonl.gz"
        with record_writer(self._folder / name) as write:
            write({"format": FORMAT, "texts": part})
        self.update(part)
