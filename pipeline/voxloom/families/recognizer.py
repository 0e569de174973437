"""What every speech recogniser offers: decoding cuts, audio of any length, and streams."""

import heapq
import logging
import math
import time
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from more_itertools import constrained_batches
from numpy.typing import NDArray
from torch import Tensor, nn

from voxloom.audio.fbank import FRAME_SECONDS, Fbank
from voxloom.audio.samples import Samples
from voxloom.config.base import Settings
from voxloom.data.batches import padded
from voxloom.data.cuts import Cut
from voxloom.data.preprocess import samples_of
from voxloom.data.sampler import micro_batches
from voxloom.families.backend import A, Backend
from voxloom.families.exporting import Usage
from voxloom.families.language_id import LANGUAGE_ID_POOL, CorpusLanguages, Probabilities
from voxloom.families.long_audio.checking import Checker, Decoded
from voxloom.families.long_audio.checking import Emission as Emission
from voxloom.families.long_audio.pieces import Piece, Splitter
from voxloom.ops.attention import without_cudnn_attention
from voxloom.text.tokenizers.base import Tokenizer, tidy
from voxloom.text.tokenizers.files import SPACE
from voxloom.text.words import split_words
from voxloom.training.memory import is_out_of_memory
from voxloom.training.task import tensor_for
from voxloom.util.errors import VoxloomError

log = logging.getLogger(__name__)
Frames = NDArray[Any]
Transcribe = Callable[[Any, Tensor, Tensor, Any], list[list[Emission]]]
DECODE_BATCH_SECONDS = 200.0
SORTED_SECONDS = 1000  # of audio is held at once, and batched by length
PIECE_SECONDS = (8.0, 40.0)
TIMED_STREAM_SECONDS = 20
LONGER_THAN_TRAINED = 1.25


def half_precision(device: torch.device) -> torch.dtype | None:
    has_tensor_cores = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 7
    return torch.float16 if has_tensor_cores else None


class TokenStream(Protocol):
    """One stream of a streaming recogniser, from filterbanks to tokens."""

    def accept(self, frames: Frames, last: bool = False) -> None: ...

    def best(self, has_ended: bool = True) -> tuple[list[Emission], list[Emission]]:
        """The tokens that are final, and those after them that the search may still revise."""


class RecognizerBackend(Backend[A, Any]):
    """The backend of any model that turns speech into tokens. A subclass writes `transcribe`.

    Its inputs are filterbanks, unless the subclass overrides `inputs_of`.
    """

    subsampling = 1  # 10 ms frames in each frame of an `Emission`
    streams = False  # whether it has `open_stream`
    ctc_seconds: float | None = None  # the duration of a frame of `log_probs`, if it has them
    batch_seconds = DECODE_BATCH_SECONDS
    window_seconds = 0.0  # for a model that pads every input to a fixed window
    decodes_in_half = False  # whether it is right in fp16, on a GPU
    _batch_limit = math.inf  # in seconds, once memory has run out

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

    def load_for_recordings(self, folder: Path, device: str) -> nn.Module:
        """The model as `decode_recording` needs it. Override it if that is quicker than `load`."""
        return self.load(folder, device)

    def allow_approximation(self) -> None:
        """From here on, `texts` may take short cuts that change a few words. Scores never do."""

    @property
    def sample_rate(self) -> int:
        return self.features.sample_rate

    def inputs_of(self, samples: Samples) -> Frames:
        """From a piece of audio to what the model takes."""
        return Fbank(self.sample_rate, self.features.mel_bins)(samples)

    @property
    def splitter(self) -> Splitter:
        """A model does badly on audio that is longer than any it was trained on, and attention's
        cost is quadratic in the length."""
        usual = LONGER_THAN_TRAINED * self.spec.longest_seconds / FRAME_SECONDS
        most = round(np.clip(usual * FRAME_SECONDS, *PIECE_SECONDS) / FRAME_SECONDS)
        return Splitter(self.sample_rate, min(most, round(usual)), most)

    def max_tokens(self, settings: Any) -> float:
        """The most that it can write for one piece."""
        return math.inf

    def seconds_at_once(self, device: torch.device, settings: Any) -> float:
        return self.batch_seconds

    def decode(
        self, model: nn.Module, cuts: Iterable[Cut], settings: Settings
    ) -> Iterator[tuple[Cut, str]]:
        """Each cut with its transcript."""

        def seconds(cut: Cut) -> int:
            return math.ceil(max(cut.duration, self.window_seconds))

        for group in constrained_batches(cuts, SORTED_SECONDS, get_len=seconds, strict=False):
            audio = [samples_of(cut, self.sample_rate, self.features) for cut in group]
            texts = self.texts(model, audio, [cut.language for cut in group], settings)
            yield from zip(group, texts, strict=True)

    def texts(
        self,
        model: nn.Module,
        audio: Sequence[Samples],
        languages: Sequence[str],
        settings: Settings,
    ) -> list[str]:
        """The transcripts of whole utterances."""
        decoded = self.decode_utterances(model, audio, languages, settings)
        return [self.text_of(utterance.emissions) for utterance in decoded]

    def decode_utterances(
        self,
        model: nn.Module,
        audio: Sequence[Samples],
        languages: Sequence[str],
        settings: Settings,
    ) -> list[Decoded]:
        pieces = [list(self.splitter.pieces([samples])) for samples in audio]
        # Rows share batches, unless the model must settle on one language for a row's pieces.
        together = defaultdict[tuple[str, int | None], list[int]](list)
        for row, language in enumerate(languages):
            is_alone = len(pieces[row]) > 1 and self.guesses_language(model, language, settings)
            together[language, row if is_alone else None].append(row)
        wholes = [Decoded([], [])] * len(audio)
        for (language, alone), rows in together.items():
            decode = self.for_language(settings, language)
            decode = decode if alone is None else self.for_recording(model, decode, 0)
            checker = self._checker(self.transcribe, model, decode)
            decoded = iter(checker([piece for row in rows for piece in pieces[row]]))
            for row in rows:
                wholes[row] = checker.together([next(decoded) for _ in pieces[row]])
        return wholes

    def decode_recording(
        self,
        model: Any,
        blocks: Iterable[Samples],
        settings: Any,
        progress: Callable[[float], None] = lambda seconds: None,
    ) -> Decoded:
        """The tokens of audio of any length. `progress` gets the seconds that are done."""

        def seconds(piece: Piece) -> int:
            return math.ceil(max(len(piece) * FRAME_SECONDS, self.window_seconds))

        checker, parts, pieces = None, list[Decoded](), self.splitter.pieces(blocks)
        for group in constrained_batches(
            pieces, SORTED_SECONDS // 2, get_len=seconds, strict=False
        ):
            if not checker:
                settings = self.for_recording(model, settings, sum(map(seconds, group)))
                checker = self._checker(self.transcribe_with_times, model, settings)
            parts += checker(group)
            progress(float(group[-1].frames[-1]) * FRAME_SECONDS)
        return checker.together(parts) if checker else Decoded([], [])

    def for_recording(self, model: Any, settings: Any, seconds: float) -> Any:
        """The `decode` settings for all pieces of one recording, which has this much or more."""
        return settings

    def _checker(self, transcribe: Transcribe, model: nn.Module, settings: Any) -> Checker:
        decode = partial(self._in_batches, transcribe, model, settings)
        return Checker(decode, self.join, self.max_tokens(settings))

    @contextmanager
    def running(self, model: nn.Module) -> Iterator[None]:
        """Encloses any call of the model outside training."""
        device = next(model.parameters()).device
        half = half_precision(device) if self.decodes_in_half else None
        # Autocast keeps its copies of the weights under `no_grad`, and not in inference mode.
        no_gradients = torch.no_grad() if half else torch.inference_mode()
        with no_gradients, without_cudnn_attention, torch.autocast(device.type, half, bool(half)):
            yield

    def _in_batches(
        self, transcribe: Transcribe, model: nn.Module, settings: Any, pieces: Sequence[Piece]
    ) -> list[list[Emission]]:
        """Decode pieces in batches of similar length. Token times are in frames of 10 ms."""
        lengths = np.array([len(piece) * FRAME_SECONDS for piece in pieces], np.float32)
        seconds, device = lengths.clip(self.window_seconds), next(model.parameters()).device
        limit = min(self._batch_limit, self.seconds_at_once(device, settings))
        emissions: list[list[Emission]] = [[] for _ in pieces]
        batches = micro_batches(np.argsort(-lengths, kind="stable"), seconds, limit)
        while batches:
            inputs = [self.inputs_of(pieces[row].samples) for row in batches[0]]
            arrays = padded(inputs, np.float32), np.array(list(map(len, inputs)))
            try:
                with self.running(model):
                    tensors = (tensor_for(model, array) for array in arrays)
                    decoded = transcribe(model, next(tensors), next(tensors), settings)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if len(inputs) == 1:
                    raise VoxloomError(
                        f"The memory of {device} does not hold this model and one piece of audio. "
                        "Lower `beam`, or use a larger card or the CPU."
                    ) from None
                self._batch_limit = len(inputs) * float(seconds[batches[0]].max()) / 2
                batches = micro_batches(np.concatenate(batches), seconds, self._batch_limit)
                continue
            for row, tokens in zip(batches.pop(0), decoded, strict=True):
                emissions[row] = [t._replace(frame=t.frame * self.subsampling) for t in tokens]
        return emissions

    def usage(self, folder: Path, to: str) -> Usage:
        return Usage(self.sample_rate)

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

    @property
    def alignment_tokenizer(self) -> Tokenizer:
        return self.spec.tokenizer

    def log_probs(self, model: Any, samples: Samples) -> Tensor:
        """(frames, tokens of `alignment_tokenizer`), from a CTC head whose blank is token 0."""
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
        """A single stream's real-time factor on the first cuts. Splits decode in batches."""
        seconds, frames = 0.0, 0
        for cut in cuts:
            fbank_tm = self.inputs_of(samples_of(cut, self.sample_rate, self.features))
            began = time.perf_counter()
            self.open_stream(model, settings).accept(fbank_tm, last=True)
            seconds += time.perf_counter() - began
            if (frames := frames + len(fbank_tm)) * FRAME_SECONDS > TIMED_STREAM_SECONDS:
                break
        return seconds / (frames * FRAME_SECONDS)
