"""Builds, trains, decodes and exports Whisper."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
import transformers
from torch import Tensor

from voxloom.audio.samples import Samples
from voxloom.data.batches import padded
from voxloom.families.huggingface.backend import EXPORT_MARK, PublishedBackend, load_stock, quieten
from voxloom.families.huggingface.family import HOP, SAMPLE_RATE
from voxloom.families.huggingface.whisper.decoding import search, timed_tokens
from voxloom.families.huggingface.whisper.family import WhisperArch, WhisperDecode
from voxloom.families.huggingface.whisper.model import UNKNOWN, WhisperModel
from voxloom.families.huggingface.whisper.task import WhisperTask
from voxloom.families.huggingface.whisper.tokenizer import Steering, whole_generation
from voxloom.families.language_id import Probabilities
from voxloom.families.recognizer import Emission
from voxloom.families.spec import ModelSpec
from voxloom.ops.attention import without_cudnn_attention
from voxloom.text.languages import closest_language
from voxloom.text.tokenizers.byte_level import SubwordTokenizer
from voxloom.text.tokenizers.files import SUBWORDS
from voxloom.training.task import tensor_for
from voxloom.util.errors import VoxloomError, did_you_mean

WINDOWS_AT_ONCE = 8


class WhisperBackend(PublishedBackend[WhisperArch]):
    """It decodes on whole windows, as every other program does."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        quieten()
        self.tokenizer = cast(SubwordTokenizer, spec.tokenizer)
        self.generation = whole_generation(self.arch.about, self.arch.generation, self.tokenizer)
        self.steering = Steering.of(self.tokenizer, self.generation)
        symbols = self.tokenizer.symbols
        self.languages = {symbols[token].strip("<|>"): token for token in self.steering.languages}
        self.piece_seconds = self.least_seconds = spec.settings.family.capacity(self.arch).seconds
        self.batch_seconds = WINDOWS_AT_ONCE * self.piece_seconds

    def _config(self) -> Any:
        rates = dict.fromkeys(
            ("dropout", "attention_dropout", "activation_dropout"), self.arch.dropout
        )
        rates |= {"encoder_layerdrop": 0.0, "decoder_layerdrop": 0.0}
        return transformers.WhisperConfig.from_dict(self.arch.about | rates)

    def build(self) -> WhisperModel:
        return WhisperModel(transformers.WhisperForConditionalGeneration(self._config()))

    def task(self, stage: str, warmup_steps: int) -> WhisperTask:
        return WhisperTask(self, self.build(), warmup_steps)

    def published_weights(self, folder: Path) -> dict[str, Tensor]:
        stock = load_stock(transformers.WhisperForConditionalGeneration, self._config(), folder)
        if not stock.proj_out.weight.equal(stock.model.decoder.embed_tokens.weight):
            raise VoxloomError(
                f"{folder} has an output layer that is not its embedding, which Voxloom cannot "
                "train or run. Start from the Whisper that it was made from."
            )
        model, forced = WhisperModel(stock), dict(self.generation.get("forced_decoder_ids") or ())
        only = self._token_of(self.generation.get("language") or "") or forced.get(1)
        model.only_language.fill_(only if only and only in self.steering.languages else UNKNOWN)
        return model.state_dict()

    def _token_of(self, language: str) -> int | None:
        return self.languages.get(closest_language(language.strip("<|>"), self.languages) or "")

    def _choices(self, model: WhisperModel, language: str, settings: WhisperDecode) -> list[int]:
        """The tokens of the languages that an utterance may be in. Empty if nothing says."""
        asked, known = settings.language, self.languages or ["en"]
        if asked and not closest_language(asked, known):
            raise VoxloomError(
                f'This model knows no language "{asked}". {did_you_mean(asked, known)}'
            )
        for named in language, asked, self.tokenizer.normalizer.settings.language:
            if tokens := [t for code in (named or "").split(",") if (t := self._token_of(code))]:
                return tokens
        return [] if (only := int(model.only_language)) == UNKNOWN else [only]

    def guesses_language(self, model: WhisperModel, language: str, settings: WhisperDecode) -> bool:
        return bool(self.languages) and not self._choices(model, language, settings)

    @torch.inference_mode()
    def detect_language(self, model: WhisperModel, audio: Sequence[Samples]) -> list[Probabilities]:
        found = []
        for samples in audio:
            pieces = (piece for _, piece in self._pieces([samples]))
            with without_cudnn_attention:
                heard_bsd = self._encode(model, [next(pieces, samples[:SAMPLE_RATE])])
                found += self.language_probabilities(model, heard_bsd, None)
        return found

    def language_probabilities(
        self, model: WhisperModel, heard_bsd: Tensor, bias: Tensor | None
    ) -> list[Probabilities]:
        steering = self.steering
        scores_bl = model.language_scores(heard_bsd, bias, steering.start, steering.languages)
        return [dict(zip(self.languages, row, strict=True)) for row in scores_bl.exp().tolist()]

    def likeliest_languages(
        self, model: WhisperModel, heard_bsd: Tensor, bias: Tensor | None, choices: list[list[int]]
    ) -> list[int]:
        """For each utterance, one of its `choices`, or of all languages where it has none."""
        if not self.languages or all(len(tokens) == 1 for tokens in choices):
            return [tokens[0] if tokens else UNKNOWN for tokens in choices]
        steering = self.steering
        scores_bl = model.language_scores(heard_bsd, bias, steering.start, steering.languages)
        return [
            max(tokens or steering.languages, key=lambda t: scores[t - steering.languages.start])
            for tokens, scores in zip(choices, scores_bl.tolist(), strict=True)
        ]

    def _encode(self, model: WhisperModel, pieces: list[Samples]) -> Tensor:
        mel_bmt, _ = model.log_mel(tensor_for(model, padded(pieces, np.float32)), model.window)
        return model.encoder(mel_bmt).last_hidden_state

    def transcribe(
        self,
        model: WhisperModel,
        pieces: list[Samples],
        languages: list[str],
        settings: WhisperDecode,
        timed: bool,
    ) -> list[list[Emission]]:
        choices = [self._choices(model, language, settings) for language in languages]
        heard_bsd = self._encode(model, pieces)
        prompts = [
            [*self.steering.prompt(language), self.steering.no_timestamps]
            for language in self.likeliest_languages(model, heard_bsd, None, choices)
        ]
        found = []
        written = search(model, heard_bsd, prompts, self.generation, settings.beam)
        for heard_sd, prompt, own, piece in zip(heard_bsd, prompts, written, pieces, strict=True):
            tokens, kept = [at for at in own if at < self.steering.end], len(piece) // (2 * HOP)
            found.append(
                timed_tokens(model, heard_sd, prompt, tokens, kept, self.generation)
                if timed and tokens
                else [Emission(token, 0) for token in tokens]
            )
        return found

    def write_published(self, model: WhisperModel, folder: Path) -> None:
        stock, generation = model.stock, dict(self.generation)
        for key in "forced_decoder_ids", "language", "task":
            generation.pop(key, None)
        if self.steering.languages:
            generation["task"] = "transcribe"
        for token in self._choices(model, "", WhisperDecode())[:1]:
            generation["language"] = self.tokenizer.symbols[token].strip("<|>")
        # An older config holds the search's settings too, and they would override these.
        dropped = "forced_decoder_ids", "suppress_tokens", "begin_suppress_tokens", "max_length"
        about = self.arch.about | dict.fromkeys(dropped) | {EXPORT_MARK: True}
        stock.config = transformers.WhisperConfig.from_dict(about)
        stock.generation_config = transformers.GenerationConfig(**generation)
        stock.save_pretrained(folder, max_shard_size="100GB")
        (folder / SUBWORDS).write_text(self.tokenizer.subwords, "utf-8")
        transformers.WhisperTokenizer.from_pretrained(folder).save_pretrained(folder)
        sizes = {"feature_size": len(model.filters_mf), "chunk_length": round(self.piece_seconds)}
        transformers.WhisperFeatureExtractor(**sizes).save_pretrained(folder)
