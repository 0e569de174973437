"""What every speech recogniser offers: decoding stored cuts, audio of any length, and streams."""

import heapq
import itertools
import logging
import time
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from voxloom.audio.fbank import FRAME_SECONDS, Fbank, FbankStream
from voxloom.audio.samples import Samples
from voxloom.config.base import Settings
from voxloom.config.data import Features
from voxloom.data.batches import padded
from voxloom.data.cuts import Cut
from voxloom.data.index import read_features
from voxloom.data.preprocess import samples_of
from voxloom.data.sampler import micro_batches
from voxloom.families.backend import A, Backend
from voxloom.families.language_id import LANGUAGE_ID_POOL, CorpusLanguages, Probabilities
from voxloom.ops.attention import without_cudnn_attention
from voxloom.text.tokenizers.base import tidy
from voxloom.text.tokenizers.files import SPACE
from voxloom.text.words import split_words
from voxloom.training.task import tensor_for

log = logging.getLogger(__name__)


Rows = NDArray[Any]  # samples, or filterbank frames
Levels = NDArray[np.floating]  # of each 10 ms, in dB above digital silence
Span = tuple[int, int]
Frames = NDArray[Any]
# For cutting long audio at its pauses, in 10 ms frames.
SMOOTHED, PAUSE, MARGIN, QUIETEST, WINDOW = 5, 40, 25, 30, 6000
# A pause is near the noise floor, and that is well below the speech. Nothing louder is left out.
NEAR_FLOOR_DB, CONTRAST_DB, SILENT_DB = 8, 15, 3


DECODE_BATCH_SECONDS = 200.0
FBANKS_SORTED_AT_ONCE, WAVEFORMS_SORTED_AT_ONCE = 500, 64
PIECE_SECONDS = (8.0, 40.0)
PIECES_AT_ONCE, TIMED_STREAM_SECONDS = 16, 20
LONGER_THAN_TRAINED = 1.25
SILENT_POWER = 1.1920929e-07  # the floor of each mel bin


@dataclass(frozen=True)
class PauseSplitter:
    """Cuts long audio at pauses, into pieces like a model's training data. Lengths are frames."""

    levels_of: Callable[[Rows], Levels]
    usual: int  # longer audio is cut at every pause
    most: int  # a longer stretch with no pause is cut at its quietest moment
    hop: int = 1  # rows in a frame
    packs: bool = False  # join neighbours again, up to `most`, for a model with a fixed window

    def pieces(self, blocks: Iterable[Rows]) -> Iterator[tuple[int, Rows]]:
        """Each piece and its first frame. It buffers about a minute, whatever the block size."""
        buffer, first, hop, window = None, 0, self.hop, max(WINDOW, 2 * self.most)
        for block in blocks:
            buffer = block if buffer is None else np.concatenate([buffer, block])
            while len(buffer) > window * hop:
                spans = self._spans(buffer[: window * hop])
                is_open = bool(spans) and spans[-1][0] >= window - self.most
                rest = spans.pop()[0] if is_open else window
                yield from ((first + low, buffer[low * hop : high * hop]) for low, high in spans)
                first, buffer = first + rest, buffer[rest * hop :]
        if buffer is None or not len(buffer):
            return
        frames = len(buffer) // hop
        is_long = len(buffer) > self.usual * hop or (first and frames > PAUSE)
        for low, high in self._spans(buffer[: frames * hop]) if is_long else [(0, frames)]:
            yield first + low, buffer[low * hop : high * hop if high < frames else None]

    def _spans(self, rows: Rows) -> list[Span]:
        levels, spans = self.levels_of(rows), list[Span]()
        for low, high in self._split(levels, 0, len(levels)):
            if self.packs and spans and high - spans[-1][0] <= self.most:
                low = spans.pop()[0]
            spans.append((low, high))
        return spans

    def _split(self, levels: Levels, low: int, high: int) -> Iterator[Span]:
        spans = [(low + first, low + last) for first, last in _between_pauses(levels[low:high])]
        if spans == [(low, high)]:
            if high - low <= self.most:
                yield low, high
                return
            start, size = low + self.most // 3, min(QUIETEST, self.most // 2)
            sums = np.convolve(levels[start : low + self.most], np.ones(size), "valid")
            cut = start + int(sums.argmin()) + size // 2
            spans = [(low, cut), (cut, high)]
        for first, last in spans:  # each may have a noise floor of its own
            is_long = last - first > self.usual
            yield from self._split(levels, first, last) if is_long else [(first, last)]


def _between_pauses(levels: Levels) -> Iterator[Span]:
    """The spans between pauses. Each keeps a margin of the pause, unless it is digital silence."""
    smooth = np.convolve(np.pad(levels, SMOOTHED // 2, "edge"), [1 / SMOOTHED] * SMOOTHED, "valid")
    floor, loud = np.percentile(smooth, [2, 95])
    limit = floor + NEAR_FLOOR_DB if loud - floor >= CONTRAST_DB else SILENT_DB
    edges = np.flatnonzero(np.diff((smooth < limit) | (levels < SILENT_DB), prepend=0, append=0))
    start = 0
    for first, last in edges.reshape(-1, 2).tolist():
        if last - first < PAUSE:
            continue
        margin = min(MARGIN, (last - first) // 2)
        before, after = (
            int(np.cumprod(side[:margin] >= SILENT_DB).sum())
            for side in (levels[first:last], levels[first:last][::-1])
        )
        if first:
            yield start, first + before
        start = last - after if last < len(levels) else last
    if start < len(levels):
        yield start, len(levels)


class Emission(NamedTuple):
    """A token, and when the model emitted it."""

    token: int
    frame: int  # after subsampling
    confidence: float | None = None  # the probability that it is right, as the model sees it
    until: int | None = None  # Voxloom sets it: the frame at which its piece of audio ends


def placed(
    emissions: Iterable[Emission], subsampling: int, first: int, size: int
) -> list[Emission]:
    """A piece's tokens, with their times converted to 10 ms frames of the whole audio."""
    last = max(0, size - 1)
    return [
        emission._replace(frame=first + min(emission.frame * subsampling, last), until=first + size)
        for emission in emissions
    ]


class TokenStream(Protocol):
    """One stream of a streaming recogniser, from filterbanks to tokens."""

    def accept(self, frames: Frames, last: bool = False) -> None: ...

    def best(self, has_ended: bool = True) -> tuple[list[Emission], list[Emission]]:
        """The tokens that are final, and those after them that the search may still revise."""


class RecognizerBackend(Backend[A, Any]):
    """The backend of any model that turns speech into tokens. A subclass writes `transcribe`.

    Its inputs are filterbanks, unless the subclass overrides `inputs_of` and `pieces`.
    """

    subsampling = 1  # 10 ms frames in each frame of an `Emission`
    streams = False  # whether it has `open_stream`
    ctc_seconds: float | None = None  # the duration of a frame of `log_probs`, if it has them
    hop = 1  # rows of input in 10 ms
    batch_seconds = DECODE_BATCH_SECONDS
    window_seconds = 0.0  # for a model that pads every input to a fixed window

    @abstractmethod
    def transcribe(
        self, model: Any, inputs: Tensor, lengths_b: Tensor, settings: Any
    ) -> list[list[Emission]]:
        """The tokens of each utterance in a padded batch. `settings` are the family's `decode`."""

    def transcribe_with_times(
        self, model: Any, inputs: Tensor, lengths_b: Tensor, settings: Any
    ) -> list[list[Emission]]:
        """Override it where finding each token's frame costs more. Scoring needs no times."""
        return self.transcribe(model, inputs, lengths_b, settings)

    def allow_approximation(self) -> None:
        """From here on, `texts` may take short cuts that change a few words. Scores never do."""

    @property
    def sample_rate(self) -> int:
        return self.features.sample_rate

    def inputs_of(self, blocks: Iterable[Samples]) -> Iterator[Rows]:
        """From audio to what the model takes, block by block."""
        stream = FbankStream(Fbank(self.sample_rate, self.features.mel_bins))
        yield from map(stream.accept, blocks)
        yield stream.finish()

    def pieces(self, blocks: Iterable[Rows]) -> Iterator[tuple[int, Rows]]:
        """Each piece and its first frame. A model does badly on audio that is longer than any it
        was trained on, and attention's cost is quadratic in the length."""
        usual = LONGER_THAN_TRAINED * self.spec.longest_seconds / FRAME_SECONDS
        most = round(np.clip(usual * FRAME_SECONDS, *PIECE_SECONDS) / FRAME_SECONDS)
        return PauseSplitter(_levels, min(most, round(usual)), most).pieces(blocks)

    def decode(
        self, model: nn.Module, cuts: Iterable[Cut], settings: Settings
    ) -> Iterator[tuple[Cut, str]]:
        """Each cut with its transcript. Stored features are used where a cut has them."""
        remaining = iter(cuts)
        size = FBANKS_SORTED_AT_ONCE if self.hop == 1 else WAVEFORMS_SORTED_AT_ONCE
        while group := list(itertools.islice(remaining, size)):
            inputs = (
                [_stored(cut)]
                if cut.features
                else self.inputs_of([samples_of(cut, self.sample_rate, self.features)])
                for cut in group
            )
            texts = self._texts(model, inputs, [cut.language for cut in group], settings)
            yield from zip(group, texts, strict=True)

    def texts(
        self,
        model: nn.Module,
        audio: Sequence[Samples],
        languages: Sequence[str],
        settings: Settings,
    ) -> list[str]:
        """The transcripts of whole utterances."""
        inputs = (self.inputs_of([samples]) for samples in audio)
        return self._texts(model, inputs, languages, settings)

    def emissions(self, model: Any, blocks: Iterable[Samples], settings: Any) -> list[Emission]:
        """The tokens of audio of any length, with their times in frames of 10 ms."""
        emissions, pieces = list[Emission](), self.pieces(self.inputs_of(blocks))
        while group := list(itertools.islice(pieces, PIECES_AT_ONCE)):
            for tokens in self._in_batches(self.transcribe_with_times, model, group, settings):
                self.join(emissions, tokens)
        return emissions

    def _texts(
        self,
        model: nn.Module,
        inputs: Iterable[Iterable[Rows]],
        languages: Sequence[str],
        settings: Settings,
    ) -> list[str]:
        by_language = defaultdict[str, list[tuple[int, tuple[int, Rows]]]](list)
        for row, (blocks, language) in enumerate(zip(inputs, languages, strict=True)):
            by_language[language] += ((row, piece) for piece in self.pieces(blocks))
        emissions: list[list[Emission]] = [[] for _ in languages]
        for language, pieces in by_language.items():
            decode = self.for_language(settings, language)
            decoded = self._in_batches(self.transcribe, model, [p for _, p in pieces], decode)
            for (row, _), tokens in zip(pieces, decoded, strict=True):
                self.join(emissions[row], tokens)
        return list(map(self.text_of, emissions))

    @torch.inference_mode()
    def _in_batches(
        self,
        transcribe: Callable[..., list[list[Emission]]],
        model: nn.Module,
        pieces: list[tuple[int, Rows]],
        settings: Settings,
    ) -> list[list[Emission]]:
        """Decode pieces in batches of similar length. Token times count from the audio's start."""
        if not pieces:
            return []
        lengths = np.array([len(piece) for _, piece in pieces])
        seconds = (lengths / self.hop * FRAME_SECONDS).astype(np.float32).clip(self.window_seconds)
        emissions: list[list[Emission]] = [[] for _ in pieces]
        for rows in micro_batches(np.arange(len(pieces)), seconds, self.batch_seconds):
            inputs = tensor_for(model, padded([pieces[row][1] for row in rows], np.float32))
            with without_cudnn_attention:
                decoded = transcribe(model, inputs, tensor_for(model, lengths[rows]), settings)
            for row, tokens in zip(rows, decoded, strict=True):
                frames = int(lengths[row]) // self.hop
                emissions[row] = placed(tokens, self.subsampling, pieces[row][0], frames)
        return emissions

    def spell(self, tokens: Iterable[int]) -> str:
        return self.spec.tokenizer.spell(tokens)

    def text_of(self, emissions: Iterable[Emission]) -> str:
        return tidy(self.spell(emission.token for emission in emissions))

    def join(self, before: list[Emission], after: list[Emission]) -> None:
        """Adds the next piece's tokens to `before`. The pause between them ends a word."""
        if before and after and SPACE in (symbols := self.spec.tokenizer.symbols):
            ends = self.spell([before[-1].token])[-1:] + self.spell([after[0].token])[:1]
            if " " not in ends and len(split_words(ends)) == 1:
                before.append(after[0]._replace(token=symbols.index(SPACE), confidence=1.0))
        before += after

    # For a model that is told the language.

    def for_language(self, settings: Any, language: str) -> Any:
        """The `decode` settings for an utterance that names this language."""
        return settings

    def guesses_language(self, model: Any, language: str, settings: Any) -> bool:
        """Whether the model would have to guess, for an utterance that names this language."""
        return False

    def detect_language(self, model: Any, audio: Sequence[Samples]) -> list[Probabilities]:
        """For each utterance. A model that `guesses_language` needs this."""
        raise NotImplementedError

    def with_languages(
        self, model: Any, corpus: Iterable[Cut], settings: Any
    ) -> Callable[[Cut], Cut]:
        """A function that fills in the language of the cuts that name none."""

        def is_unnamed(cut: Cut) -> bool:
            return self.guesses_language(model, cut.language, settings)

        def detect(cuts: list[Cut]) -> list[Probabilities]:
            audio = [samples_of(cut, self.sample_rate, Settings()) for cut in cuts]
            return self.detect_language(model, audio)

        if not self.guesses_language(model, "", settings):
            return lambda cut: cut
        unnamed = filter(is_unnamed, corpus)
        sample = heapq.nsmallest(LANGUAGE_ID_POOL, unnamed, key=lambda cut: cut.audio_digest)
        languages = CorpusLanguages(((cut, cut.text) for cut in sample), detect)
        if languages.codes:
            log.info(
                "The corpus names no language that the model knows. It hears %s in a sample, and "
                "keeps to that. To choose, name the language in the config or in a column.",
                " and ".join(f"`{code}`" for code in languages.codes),
            )
        return lambda cut: cut._replace(language=languages.of(cut.text)) if is_unnamed(cut) else cut

    # For forced alignment, and for tuning a language model's weights.

    def log_probs(self, model: Any, samples: Samples) -> Tensor:
        """(frames, tokens), from a CTC head whose blank is token 0."""
        raise NotImplementedError

    def encode(self, model: Any, samples: Samples) -> Tensor:
        """(frames, width) of one utterance, for `search`. A `FusedDecode` needs both."""
        raise NotImplementedError

    def search(
        self, model: Any, hidden_bsd: Tensor, kept_b: Tensor, settings: Any
    ) -> list[list[Emission]]:
        """Each whole utterance's tokens, from a padded batch of what `encode` gives."""
        raise NotImplementedError

    def prepare(self, settings: Any) -> None:
        """Check these `decode` settings, and load the files that they name."""

    # For streaming.

    def open_stream(self, model: Any, settings: Any) -> TokenStream:
        raise NotImplementedError

    def stream_factor(self, model: Any, cuts: Iterable[Cut], settings: Any) -> float:
        """A single stream's real-time factor on the first stored cuts. Splits decode in batches."""
        began, frames = time.perf_counter(), 0
        for fbank_tm in map(_stored, cuts):
            self.open_stream(model, settings).accept(fbank_tm, last=True)
            if (frames := frames + len(fbank_tm)) * FRAME_SECONDS > TIMED_STREAM_SECONDS:
                break
        return (time.perf_counter() - began) / (frames * FRAME_SECONDS)


def _levels(fbank_tm: Frames) -> Levels:
    return 10 * np.log10(np.exp(fbank_tm, dtype=np.float64).mean(axis=1) / SILENT_POWER)


def _stored(cut: Cut) -> Frames:
    stored = cut.stored
    return read_features(
        Path(stored.archive), stored.offset, stored.frames, stored.width, Features.dtype
    )
