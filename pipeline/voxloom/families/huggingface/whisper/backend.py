"""Builds, trains, decodes and exports Whisper."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
import transformers
from torch import Tensor

from voxloom.audio.samples import Samples
from voxloom.families.huggingface.backend import PublishedBackend, load_stock
from voxloom.families.huggingface.family import HOP, SAMPLE_RATE, quiet_transformers
from voxloom.families.huggingface.whisper.decoding import beam_search, greedy_search, timed_tokens
from voxloom.families.huggingface.whisper.family import WhisperArch, WhisperDecode
from voxloom.families.huggingface.whisper.model import UNKNOWN, WhisperModel
from voxloom.families.huggingface.whisper.task import WhisperTask
from voxloom.families.huggingface.whisper.tokenizer import SpecialTokens, full_generation_config
from voxloom.families.language_id import Probabilities
from voxloom.families.model_folder import TRANSFORMERS_MARK
from voxloom.families.recognizer import Emission
from voxloom.families.spec import ModelSpec
from voxloom.ops.attention import without_cudnn_attention
from voxloom.text.languages import closest_language
from voxloom.text.tokenizers.files import SUBWORDS
from voxloom.text.tokenizers.published import MultilingualTokenizer
from voxloom.training.task import tensor_for
from voxloom.util.errors import VoxloomError, did_you_mean

WINDOWS_AT_ONCE = 8
POOLED_BATCH_SECONDS = 120.0


class WhisperBackend(PublishedBackend[WhisperArch]):
    """Decodes on whole 30 s windows, as other Whisper runtimes do."""

    _pools_silence = False

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        quiet_transformers()
        self.tokenizer = cast(MultilingualTokenizer, spec.tokenizer)
        self.generation = full_generation_config(
            self.arch.about, self.arch.generation, self.tokenizer
        )
        self.special_tokens = SpecialTokens.of(self.tokenizer, self.generation)
        symbols, languages = self.tokenizer.symbols, self.special_tokens.languages
        self.languages = {symbols[token].strip("<|>"): token for token in languages}
        self.piece_seconds = self.window_seconds = spec.settings.family.capacity(self.arch).seconds
        self.batch_seconds = WINDOWS_AT_ONCE * self.piece_seconds

    def allow_approximation(self) -> None:
        self._pools_silence, self.window_seconds = True, 0.0
        self.batch_seconds = POOLED_BATCH_SECONDS

    def config(self) -> Any:
        keys = "dropout", "attention_dropout", "activation_dropout"
        rates = dict.fromkeys(keys, self.arch.dropout)
        rates |= {"encoder_layerdrop": 0.0, "decoder_layerdrop": 0.0}
        return transformers.WhisperConfig.from_dict(self.arch.about | rates)

    def build(self) -> WhisperModel:
        return WhisperModel(transformers.WhisperForConditionalGeneration(self.config()))

    def task(self, stage: str, warmup_steps: int) -> WhisperTask:
        return WhisperTask(self, self.build(), warmup_steps)

    def published_weights(self, folder: Path) -> dict[str, Tensor]:
        stock = load_stock(transformers.WhisperForConditionalGeneration, self.config(), folder)
        if not stock.proj_out.weight.equal(stock.model.decoder.embed_tokens.weight):
            raise VoxloomError(
                f"{folder} has an output layer that is not its embedding, which Voxloom cannot "
                "train or run. Start from the Whisper that it was made from."
            )
        model, forced = WhisperModel(stock), dict(self.generation.get("forced_decoder_ids") or ())
        only = self._token_of(self.generation.get("language") or "") or forced.get(1)
        if only and only in self.special_tokens.languages:
            model.only_language.fill_(only)
        return model.state_dict()

    def _token_of(self, language: str) -> int | None:
        return self.languages.get(closest_language(language.strip("<|>"), self.languages) or "")

    def prepare(self, settings: WhisperDecode) -> None:
        asked, known = settings.language, self.languages or ["en"]
        if asked and not closest_language(asked, known):
            raise VoxloomError(
                f'This model knows no language "{asked}". {did_you_mean(asked, known)}'
            )

    def _tokens_of(self, languages: str | None) -> list[int]:
        return [token for code in (languages or "").split(",") if (token := self._token_of(code))]

    def _candidate_languages(self, model: WhisperModel, settings: WhisperDecode) -> list[int]:
        """The tokens of the languages that the audio may be in. Empty if none is named."""
        for named in settings.language, self.tokenizer.normalizer.settings.language:
            if tokens := self._tokens_of(named):
                return tokens
        return [] if (only := int(model.only_language)) == UNKNOWN else [only]

    def for_language(self, settings: WhisperDecode, language: str) -> WhisperDecode:
        is_known = self._tokens_of(language)
        return settings.model_copy(update={"language": language}) if is_known else settings

    def guesses_language(self, model: WhisperModel, language: str, settings: WhisperDecode) -> bool:
        settings = self.for_language(settings, language)
        return bool(self.languages) and not self._candidate_languages(model, settings)

    @torch.inference_mode()
    def detect_language(self, model: WhisperModel, audio: Sequence[Samples]) -> list[Probabilities]:
        probabilities = []
        for samples in audio:
            _, first = next(self.pieces([samples]), (0, samples[:SAMPLE_RATE]))
            with without_cudnn_attention:
                inputs = tensor_for(model, first[None]), tensor_for(model, np.array([len(first)]))
                probabilities += self.language_probabilities(model, *self._encode(model, *inputs))
        return probabilities

    def language_probabilities(
        self, model: WhisperModel, encoded_bsd: Tensor, bias: Tensor | None
    ) -> list[Probabilities]:
        start, languages = self.special_tokens.start, self.special_tokens.languages
        scores_bl = model.language_scores(encoded_bsd, bias, start, languages)
        return [dict(zip(self.languages, row, strict=True)) for row in scores_bl.exp().tolist()]

    def likeliest_languages(
        self,
        model: WhisperModel,
        encoded_bsd: Tensor,
        bias: Tensor | None,
        choices: list[list[int]],
    ) -> list[int]:
        """For each utterance, one of its `choices`, or of all languages where it has none."""
        if not self.languages or all(len(tokens) == 1 for tokens in choices):
            return [tokens[0] if tokens else UNKNOWN for tokens in choices]
        start, languages = self.special_tokens.start, self.special_tokens.languages
        scores_bl = model.language_scores(encoded_bsd, bias, start, languages)
        return [
            max(tokens or languages, key=lambda token: scores[token - languages.start])
            for tokens, scores in zip(choices, scores_bl.tolist(), strict=True)
        ]

    def _encode(
        self, model: WhisperModel, samples_bn: Tensor, lengths_b: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        if self._pools_silence:
            return model.encode(samples_bn, -(-lengths_b // HOP), self.arch.padding_frames)
        return model.encode_whole(samples_bn), None

    def _search(
        self, model: WhisperModel, samples_bn: Tensor, lengths_b: Tensor, settings: WhisperDecode
    ) -> Iterator[tuple[Tensor, list[int], list[int]]]:
        """Each utterance's encoder output, prompt and text tokens."""
        special = self.special_tokens
        encoded_bsd, bias = self._encode(model, samples_bn, lengths_b)
        choices = [self._candidate_languages(model, settings)] * len(encoded_bsd)
        languages = self.likeliest_languages(model, encoded_bsd, bias, choices)
        prompts = [[*special.prompt(language), special.no_timestamps] for language in languages]
        if settings.beam == 1:
            generated = greedy_search(model, encoded_bsd, bias, prompts, self.generation)
        else:
            generated = beam_search(model, encoded_bsd, prompts, self.generation, settings.beam)
        texts = ([token for token in tokens if token < special.end] for tokens in generated)
        return zip(encoded_bsd, prompts, texts, strict=True)

    def transcribe(
        self, model: WhisperModel, inputs: Tensor, lengths_b: Tensor, settings: WhisperDecode
    ) -> list[list[Emission]]:
        results = self._search(model, inputs, lengths_b, settings)
        return [[Emission(token, 0) for token in tokens] for _, _, tokens in results]

    def transcribe_with_times(
        self, model: WhisperModel, inputs: Tensor, lengths_b: Tensor, settings: WhisperDecode
    ) -> list[list[Emission]]:
        results = self._search(model, inputs, lengths_b, settings)
        return [
            timed_tokens(model, encoded_sd, prompt, tokens, length // (2 * HOP), self.generation)
            if tokens
            else []
            for (encoded_sd, prompt, tokens), length in zip(
                results, lengths_b.tolist(), strict=True
            )
        ]

    def write_published(self, model: WhisperModel, folder: Path) -> None:
        stock, generation = model.stock, dict(self.generation)
        for key in "forced_decoder_ids", "language", "task":
            generation.pop(key, None)
        if self.special_tokens.languages:
            generation["task"] = "transcribe"
        for token in self._candidate_languages(model, WhisperDecode())[:1]:
            generation["language"] = self.tokenizer.symbols[token].strip("<|>")
        # An older config holds the search's settings too, and they would override these.
        dropped = "forced_decoder_ids", "suppress_tokens", "begin_suppress_tokens", "max_length"
        config = self.arch.about | dict.fromkeys(dropped) | {TRANSFORMERS_MARK: True}
        stock.config = transformers.WhisperConfig.from_dict(config)
        stock.generation_config = transformers.GenerationConfig(**generation)
        stock.save_pretrained(folder, max_shard_size="100GB")
        (folder / SUBWORDS).write_text(self.tokenizer.subwords, "utf-8")
        transformers.WhisperTokenizer.from_pretrained(folder).save_pretrained(folder)
        sizes = {"feature_size": len(model.filters_mf), "chunk_length": round(self.piece_seconds)}
        transformers.WhisperFeatureExtractor(**sizes).save_pretrained(folder)
