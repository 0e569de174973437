"""The interfaces of models that generate audio: for synthesis, and for scoring."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from voxloom.audio.samples import Samples
from voxloom.data.cuts import Cut
from voxloom.data.preprocess import samples_of
from voxloom.families.backend import A, Backend, F
from voxloom.scoring.distortion import mel_cepstral_distortion
from voxloom.text.tokenizers.phonemes import PhonemeTokenizer, UnspeakableError
from voxloom.util import hashing
from voxloom.util.errors import VoxloomError

UTTERANCES_AT_ONCE = 16
PAUSE_SECONDS = 0.25  # between sentences
# A row over either limit is processed in parts: attention costs the square of the length.
MAX_WHOLE_SECONDS, MAX_WHOLE_TOKENS = 40, 1500


class Resynthesized(NamedTuple):
    """A cut's real audio, the model's audio for it, and their scores."""

    cut: Cut
    real: Samples
    made: Samples
    figures: dict[str, float]  # each is averaged over the utterances that have it


class AudioBackend(Backend[A, F]):
    """The backend of a model that is scored by comparing its audio with a recording."""

    @property
    @abstractmethod
    def sample_rate(self) -> int: ...

    @abstractmethod
    def remake(self, model: Any, cuts: Sequence[Cut], settings: Any) -> Iterator[Resynthesized]:
        """Synthesise or reconstruct each cut. Afterwards, `facts` may describe these cuts too."""

    def real(self, cut: Cut) -> Samples:
        return samples_of(cut, self.sample_rate, self.features)


@dataclass(frozen=True)
class Request:
    """One text to speak, and its voice: a speaker's name, or a prompt with its tokens."""

    tokens: list[int]
    seed: int
    speaker: str = ""
    prompt: Samples = field(default_factory=lambda: np.zeros(0, np.float32))
    prompt_tokens: Sequence[int] = ()
    pause: float | None = None  # the seconds before it, in place of the usual

    @property
    def key(self) -> int:
        """The seed of this request's noise, which does not depend on its batch."""
        return hashing.number(self.seed, self.tokens) >> 1


def pause_before(requests: Sequence[Request], index: int) -> float:
    pause = requests[index].pause
    return PAUSE_SECONDS * bool(index) if pause is None else pause


def is_long(cut: Cut, tokens: Sequence[int]) -> bool:
    """Whether a row is too long to be spoken in one piece."""
    return cut.duration > MAX_WHOLE_SECONDS or len(tokens) > MAX_WHOLE_TOKENS


class SynthesizerBackend(AudioBackend[A, F]):
    """The backend of a text-to-speech model."""

    sentences_at_once = 1  # raise it where a batch is faster; the first audio then comes later

    @property
    def tokenizer(self) -> PhonemeTokenizer:
        assert isinstance(self.spec.tokenizer, PhonemeTokenizer)
        return self.spec.tokenizer

    @abstractmethod
    def speak(self, model: Any, requests: Sequence[Request], settings: Any) -> list[Samples]: ...

    @abstractmethod
    def requests(self, cuts: Sequence[Cut]) -> Iterator[Request]:
        """A request for each cut: its text, in its own voice or the best substitute."""

    def speak_sentences(
        self, model: Any, requests: Sequence[Request], settings: Any
    ) -> Iterator[Samples]:
        """Yield each request's samples in turn, each after its pause."""
        for first in range(0, len(requests), self.sentences_at_once):
            batch = requests[first : first + self.sentences_at_once]
            for index, generated in enumerate(self.speak(model, batch, settings), start=first):
                silence = round(pause_before(requests, index) * self.sample_rate)
                yield np.pad(generated, (silence, 0))

    def token_seconds(self, model: Any, request: Request, settings: Any) -> Sequence[float]:
        """How long `speak` makes each token last."""
        raise VoxloomError(f"A {self.spec.settings.model} does not know when it says each word.")

    def tokens_of(self, cut: Cut) -> list[int]:
        """Empty where the text cannot be spoken."""
        with suppress(UnspeakableError):
            return self.tokenizer.whole(cut.text, cut.language)
        return []

    def remake(self, model: Any, cuts: Sequence[Cut], settings: Any) -> Iterator[Resynthesized]:
        requests = self.requests(cuts)
        for first in range(0, len(cuts), UTTERANCES_AT_ONCE):
            group = [(cut, next(requests)) for cut in cuts[first : first + UTTERANCES_AT_ONCE]]
            short = [
                request
                for cut, request in group
                if request.tokens and not is_long(cut, request.tokens)
            ]
            spoken = iter(self.speak(model, short, settings) if short else ())
            for cut, request in group:
                real = self.real(cut)
                if not request.tokens:
                    generated = np.zeros_like(real)
                elif is_long(cut, request.tokens):
                    sentences = self.tokenizer.sentences(cut.text, cut.language, False)
                    parts = [replace(request, tokens=tokens) for tokens in sentences]
                    generated = np.concatenate(list(self.speak_sentences(model, parts, settings)))
                else:
                    generated = next(spoken)
                mcd = mel_cepstral_distortion(real, generated, self.sample_rate)
                figures = {"mcd": mcd, "unspeakable": not request.tokens}
                yield Resynthesized(cut, real, generated, figures)
