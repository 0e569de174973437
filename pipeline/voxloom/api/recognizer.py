"""The Python interface to a saved recogniser, and its words with times and confidences."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np
import regex
import soxr
from numpy.typing import ArrayLike

from voxloom.audio.fbank import FRAME_SECONDS, Fbank, FbankStream
from voxloom.audio.samples import LOUDEST, Samples, resample
from voxloom.config.corpus import Segment
from voxloom.config.load import validate
from voxloom.corpus.speakers.channels import Channels
from voxloom.corpus.speakers.turns import SPEAKER_RATE, Timeline, Turn
from voxloom.families.model_folder import search_settings
from voxloom.families.settings import read_model_yaml
from voxloom.families.spec import ModelSpec
from voxloom.project.loading import find_model
from voxloom.text.tokenizers.base import tidy
from voxloom.text.words import UNSPACED
from voxloom.util.errors import VoxloomError

if TYPE_CHECKING:  # these load torch, which a refusal need not wait for
    from voxloom.api.diarizer import Diarizer
    from voxloom.families.recognizer import Emission, RecognizerBackend, TokenStream

# A model gives only a token's start time, so a word's last token is given this duration.
LAST_TOKEN_FRAMES = 20
PHRASE_PAUSE_SECONDS = 0.6
_INSIDE_UNSPACED = regex.compile(f"(?<=[{UNSPACED}，。！？、]) (?=[{UNSPACED}])")
_WORD = regex.compile(rf"[{UNSPACED}][\p{{M}}\p{{P}}ำຳ]*|[^\s{UNSPACED}]+")


@dataclass(frozen=True)
class Word:
    """In a script that is written without spaces, each character is a word."""

    word: str
    start: float  # in seconds
    end: float
    confidence: float | None  # from 0 to 1; None if the model's family gives none
    speaker: str | None = None  # such as S1, or A for a call's first channel


def _seconds(frames: float) -> float:
    return round(frames * FRAME_SECONDS, 2)


def words_of(emissions: Sequence[Emission], spell: Callable[[Iterable[int]], str]) -> list[Word]:
    """Group tokens into words, with their times and confidences."""
    text, owners, first = [], list[range](), 0
    for last in range(1, len(emissions) + 1):
        spelled = spell(emission.token for emission in emissions[first:last])
        # A byte-level token may hold only a part of a character.
        if not spelled.endswith("\ufffd") or last == len(emissions) or last - first > 3:
            text.append(spelled)
            owners += [range(first, last)] * len(spelled)
            first = last
    matches, tokens = list(_WORD.finditer(whole := "".join(text))), []
    for match in matches:
        offsets = range(*match.span())
        # Punctuation is not spoken, so it does not count towards the word's span.
        letters = [offset for offset in offsets if whole[offset].isalnum()] or offsets
        tokens.append(range(owners[letters[0]].start, owners[letters[-1]].stop))
    starts = [emissions[span.start].frame for span in tokens]
    words = []
    for match, span, start, limit in zip(matches, tokens, starts, [*starts[1:], math.inf]):  # noqa: B905
        last_token = emissions[span.stop - 1]
        end = min(last_token.frame + LAST_TOKEN_FRAMES, limit, last_token.until or math.inf)
        # A separate space token counts too: it is the evidence that the word ends here.
        is_closed = span.stop < len(emissions) and spell([emissions[span.stop].token]).isspace()
        probs = [emission.confidence for emission in emissions[span.start : span.stop + is_closed]]
        confidence = None if None in probs else round(math.prod(prob or 0 for prob in probs), 4)
        words.append(Word(match[0], _seconds(start), _seconds(max(end, start + 1)), confidence))
    return words


@dataclass(frozen=True)
class Transcript:
    """A recogniser's text, the tokens that spell it, and its words."""

    text: str
    tokens: list[str]
    times: list[float]  # when each token is emitted, in seconds
    words: list[Word] = field(default_factory=list)
    missed: list[tuple[float, float]] = field(default_factory=list)  # speech that got no words
    turns: list[Turn] = field(default_factory=list)  # who spoke when, if `speakers` asked for it


class Recognizer:
    """Transcribes files, samples and streams with a saved model."""

    def __init__(self, folder: str | PathLike[str], device: str = "cpu", **decode: Any) -> None:
        """`folder` is a saved or published model, an experiment of config.yaml or a hub name.

        `decode` takes the family's `decode:` keys, such as `method="greedy"`, in place of those
        that the model was saved with.
        """
        model_dir = find_model(folder)
        settings = read_model_yaml(model_dir)[0]
        if settings.family.role != "recognizes":
            raise VoxloomError(f"{folder} holds a {settings.model}, which is no recogniser.")
        self._decode = search_settings(model_dir, settings.family, decode)
        spec = ModelSpec.load(model_dir)
        from voxloom.families.backend import backend_for

        self._backend = backend = cast(
            "RecognizerBackend[Any]", backend_for(spec.for_decoding(self._decode), find_model)
        )
        backend.prepare(self._decode)
        self._model = backend.load_for_recordings(model_dir, device)
        self._device = device
        self.sample_rate: int = backend.sample_rate

    def transcribe(
        self,
        audio: str | PathLike[str] | ArrayLike,
        sample_rate: int | None = None,
        progress: Callable[[float], None] = lambda seconds: None,
        speakers: int | Literal["auto"] | None = None,
        speaker_model: str | PathLike[str] | None = None,
    ) -> Transcript:
        """A file of any length, or mono samples in [-1, 1] (by default at the model's rate).

        `progress` is called with the seconds of audio that are done. With `speakers`, each word
        names who said it. So it does in a file whose channels carry different speakers.
        """
        sides: dict[str, Callable[[int], Iterable[Samples]]]
        if isinstance(audio, str | PathLike):
            sides = dict(Channels.of(Path(audio)).sides())
        else:
            samples = _checked(audio)
            sides = {"": lambda rate: [resample(samples, sample_rate or self.sample_rate, rate)]}
        model = os.fspath(speaker_model) if speaker_model else None
        diarizer = diarizer_for(speakers, model, self._device) if speakers else None
        parts: list[Transcript] = []
        for channel, blocks in sides.items():
            turns = diarizer(blocks(SPEAKER_RATE), channel, len(sides)).turns if diarizer else []
            decoded = self._backend.decode_recording(
                self._model,
                blocks(self.sample_rate),
                self._decode,
                lambda seconds: progress(seconds if len(parts) + 1 == len(sides) else 0),
            )
            part, speaker_of = (
                _transcript(decoded.emissions, self._backend),
                Timeline(turns).speaker_of,
            )
            words = [
                replace(word, speaker=speaker_of(word.start, word.end) or channel or None)
                for word in part.words
            ]
            missed = [(_seconds(first), _seconds(last)) for first, last in decoded.missed]
            parts.append(replace(part, words=words, missed=missed, turns=turns))
        return _interleaved(parts) if parts[1:] else parts[0]

    def stream(self, sample_rate: int | None = None) -> Stream:
        """Start a stream of mono samples. Any number of streams can share this recogniser."""
        if not self._backend.streams:
            raise VoxloomError(
                f"This model is a {self._backend.spec.settings.model}, which needs whole "
                "utterances. Transcribe it without streaming, or train one with `streaming: true`."
            )
        tokens = self._backend.open_stream(self._model, self._decode)
        return Stream(tokens, self._backend, sample_rate or self.sample_rate)


class Stream:
    """Returned by `Recognizer.stream`. Apart from the text so far, its state has a fixed size."""

    def __init__(self, tokens: TokenStream, backend: RecognizerBackend[Any], rate: int) -> None:
        self._tokens, self._backend, model_rate = tokens, backend, backend.sample_rate
        self._fbank = FbankStream(Fbank(model_rate, backend.features.mel_bins))
        self._resampler = soxr.ResampleStream(rate, model_rate, 1) if rate != model_rate else None
        self._final_text, self._final_tokens, self._length = "", 0, 0
        self._finished = False

    def accept(self, samples: ArrayLike) -> str:
        """Take a chunk of any length; return the text so far. Beam search may revise its end."""
        self._feed(_checked(samples), last=False)
        final, tentative = self._tokens.best(has_ended=False)
        spell = self._backend.spec.tokenizer.spell
        self._final_text += spell(emission.token for emission in final[self._final_tokens :])
        self._final_tokens = len(final)
        return tidy(self._final_text + spell(emission.token for emission in tentative))

    def finish(self) -> Transcript:
        self._feed(np.zeros(0, np.float32), last=True)
        self._tokens.accept(rest := self._fbank.finish(), last=True)
        final, tentative = self._tokens.best()
        frames = self._length + len(rest)
        last, subsampling = max(0, frames - 1), self._backend.subsampling
        emissions = [
            emission._replace(frame=min(emission.frame * subsampling, last), until=frames)
            for emission in final + tentative
        ]
        return _transcript(emissions, self._backend)

    def _feed(self, samples: Samples, last: bool) -> None:
        if self._finished:
            raise VoxloomError("This stream has finished. Start another with `stream()`.")
        self._finished = last
        if self._resampler:
            samples = self._resampler.resample_chunk(samples, last)
        self._tokens.accept(frames := self._fbank.accept(samples))
        self._length += len(frames)


def _transcript(emissions: list[Emission], backend: RecognizerBackend[Any]) -> Transcript:
    tokenizer = backend.spec.tokenizer
    return Transcript(
        backend.text_of(emissions),
        [tokenizer.symbols[emission.token] for emission in emissions],
        [_seconds(emission.frame) for emission in emissions],
        words_of(emissions, backend.spell),
    )


@lru_cache(1)
def diarizer_for(speakers: object, model: str | None, device: str) -> Diarizer:
    from voxloom.api.diarizer import Diarizer

    if not (number := validate(Segment, {"speakers": speakers}, "Transcribing").speakers):
        raise VoxloomError("To name no speakers, leave `speakers` out.")
    return Diarizer(number, find_model(model) if model else None, device)


def joined_text(words: Iterable[Word]) -> str:
    return _INSIDE_UNSPACED.sub("", " ".join(word.word for word in words))


def _interleaved(channels: list[Transcript]) -> Transcript:
    """One transcript of a call. Where two speak at once, each one's phrase stays whole."""
    phrases: list[list[Word]] = []
    for channel in channels:
        end = -math.inf
        for word in channel.words:
            if word.start - end > PHRASE_PAUSE_SECONDS:
                phrases.append([])
            phrases[-1].append(word)
            end = word.end
    words = list(itertools.chain(*sorted(phrases, key=lambda phrase: phrase[0].start)))
    timed = (pair for each in channels for pair in zip(each.times, each.tokens, strict=True))
    tokens = sorted(timed, key=lambda pair: pair[0])
    return Transcript(
        joined_text(words),
        [token for _, token in tokens],
        [time for time, _ in tokens],
        words,
        sorted(span for each in channels for span in each.missed),
        sorted(turn for each in channels for turn in each.turns),
    )


def _checked(audio: ArrayLike) -> Samples:
    samples = np.asarray(audio)
    if samples.ndim != 1 or samples.dtype.kind != "f" or not np.isfinite(samples).all():
        raise VoxloomError(
            f"Samples must be finite floats in one dimension, and these are {samples.dtype} of "
            f"shape {samples.shape}. Average the channels, and divide 16-bit samples by 32768."
        )
    if (peak := np.abs(samples).max(initial=0)) > LOUDEST:
        raise VoxloomError(f"These samples are as large as {peak:.1e}. Scale them to [-1, 1].")
    return samples.astype(np.float32)
