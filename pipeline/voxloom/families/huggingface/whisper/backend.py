"""Builds, trains and decodes Whisper."""

from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import safetensors.torch
import torch
from pydantic import PrivateAttr
from torch import Tensor

from voxloom.audio.samples import Samples
from voxloom.config.paths import is_published
from voxloom.families.backend import WEIGHTS
from voxloom.families.exporting import Usage
from voxloom.families.huggingface.backend import PublishedBackend, load_stock
from voxloom.families.huggingface.family import HOP, SAMPLE_RATE, quiet_transformers
from voxloom.families.huggingface.whisper.decoding import TorchWindows
from voxloom.families.huggingface.whisper.family import PROMPTED, WhisperArch, WhisperDecode
from voxloom.families.huggingface.whisper.hotwords import HotwordTrie
from voxloom.families.huggingface.whisper.model import UNKNOWN, FrontEnd, Unbuilt, WhisperModel
from voxloom.families.huggingface.whisper.onnx import ONNX_FILES
from voxloom.families.huggingface.whisper.task import WhisperTask
from voxloom.families.huggingface.whisper.tokenizer import (
    ENGLISH_ONLY_SIZE,
    SpecialTokens,
    full_generation_config,
)
from voxloom.families.language_id import Probabilities, RecordingLanguage
from voxloom.families.lm_files import parse_hotwords
from voxloom.families.recognizer import Emission
from voxloom.families.spec import ModelSpec
from voxloom.text.languages import closest_language
from voxloom.text.tokenizers.published import MultilingualTokenizer
from voxloom.training.task import tensor_for
from voxloom.util.errors import VoxloomError, did_you_mean

if TYPE_CHECKING:
    from voxloom.families.huggingface.whisper.ctranslate import CTranslateWindows
    from voxloom.families.huggingface.whisper.export import WhisperExport

CPU_WINDOWS, GPU_WINDOWS, CPU_CACHE_BYTES = 16, 64, 4 * 10**9  # in a batch
CONVERTED_FROM_SECONDS = 100  # of windows. For less, converting the model costs more than it saves.
POOLED_BATCH_SECONDS = 120.0


class _RecordingDecode(WhisperDecode):
    """The settings for one recording, with what has been heard of its language."""

    _languages: RecordingLanguage[int] = PrivateAttr(default_factory=RecordingLanguage)

    @property
    def languages(self) -> RecordingLanguage[int]:
        return self._languages


def _weight_names(arch: WhisperArch) -> set[str]:
    layers = ["encoder.conv1", "encoder.conv2", "encoder.layer_norm", "decoder.layer_norm"]
    unbiased = ["encoder.embed_positions", "decoder.embed_positions", "decoder.embed_tokens"]
    for side, kinds in ("encoder", ["self_attn"]), ("decoder", ["self_attn", "encoder_attn"]):
        for block in (f"{side}.layers.{n}" for n in range(arch.number(f"{side}_layers"))):
            parts = [
                k + end for k in kinds for end in (".q_proj", ".v_proj", ".out_proj", "_layer_norm")
            ]
            layers += [f"{block}.{part}" for part in (*parts, "fc1", "fc2", "final_layer_norm")]
            unbiased += [f"{block}.{kind}.k_proj" for kind in kinds]
    weights = {f"{name}.weight" for name in layers + unbiased}
    return {"only_language", *weights, *(f"{name}.bias" for name in layers)}


class WhisperBackend(PublishedBackend[WhisperArch]):
    """Decodes on whole 30 s windows, as other Whisper runtimes do."""

    subsampling, decodes_in_half = 2, True
    _pools_silence = False

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.tokenizer = cast(MultilingualTokenizer, spec.tokenizer)
        self.generation = full_generation_config(
            self.arch.about, self.arch.generation, self.tokenizer
        )
        self.special_tokens = SpecialTokens.of(self.tokenizer, self.generation)
        symbols, languages = self.tokenizer.symbols, self.special_tokens.languages
        self.languages = {symbols[token].strip("<|>"): token for token in languages}
        self.piece_seconds = self.window_seconds = spec.settings.family.capacity(self.arch).seconds
        self._hotwords, self._engine = (
            lru_cache(1)(self._read_hotwords),
            lru_cache(1)(self._convert),
        )

    def allow_approximation(self) -> None:
        self._pools_silence, self.window_seconds = True, 0.0

    def seconds_at_once(self, device: torch.device, settings: WhisperDecode) -> float:
        """As many windows as have room for their keys and values, and for copies of those."""
        if self._pools_silence:
            return POOLED_BATCH_SECONDS
        number, on_gpu = self.arch.number, device.type == "cuda"
        positions = number("max_source_positions") + settings.beam * number("max_target_positions")
        window_bytes = (
            4 * number("decoder_layers") * positions * number("d_model") * (2 if on_gpu else 4)
        )
        room, most = CPU_CACHE_BYTES, CPU_WINDOWS
        if on_gpu:
            cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
            room, most = (torch.cuda.mem_get_info(device)[0] + cached) // 2, GPU_WINDOWS
        return self.piece_seconds * max(1, min(most, room // window_bytes))

    def max_tokens(self, settings: WhisperDecode) -> float:
        limit = self.arch.number("max_target_positions")
        room = limit - len(self._prompt(settings, UNKNOWN))
        return min(room, limit // 2) if settings.engine == "ctranslate2" else room

    def config(self) -> Any:
        keys = "dropout", "attention_dropout", "activation_dropout"
        rates = dict.fromkeys(keys, self.arch.dropout)
        rates |= {"encoder_layerdrop": 0.0, "decoder_layerdrop": 0.0}
        return quiet_transformers().WhisperConfig.from_dict(self.arch.about | rates)

    def build(self) -> WhisperModel:
        return WhisperModel(quiet_transformers().WhisperForConditionalGeneration(self.config()))

    def task(self, stage: str, warmup_steps: int) -> WhisperTask:
        return WhisperTask(self, self.build(), warmup_steps)

    def share_of(self, key: str, share: float) -> float:
        """The decoder learns a corpus's wording, and the lowest quarter of each half fits it too
        closely. Both help little on that corpus, and harm elsewhere."""
        half, part, number, *_ = *key.split("."), "", ""
        is_low = part.startswith("conv")
        if part == "layers":
            is_low = 4 * int(number) < self.arch.number(f"{half}_layers")
        return share ** (1 + (half == "decoder") + is_low)

    def published_weights(self, folder: Path) -> dict[str, Tensor]:
        stock = load_stock(
            quiet_transformers().WhisperForConditionalGeneration, self.config(), folder
        )
        if not stock.proj_out.weight.equal(stock.model.decoder.embed_tokens.weight):
            raise VoxloomError(
                f"{folder} has an output layer that is not its embedding, which Voxloom cannot "
                "train or run. Start from the Whisper that it was made from."
            )
        return WhisperModel(stock).state_dict() | self._published_languages()

    def _published_languages(self) -> dict[str, Tensor]:
        forced = dict(self.generation.get("forced_decoder_ids") or ())
        only = self._token_of(self.generation.get("language") or "") or forced.get(1)
        only = only if only in self.special_tokens.languages else UNKNOWN
        return {"only_language": torch.tensor(only)}

    def load_for_recordings(self, folder: Path, device: str) -> torch.nn.Module:
        build = partial(self.load, folder, device)
        weights = self._plain_weights(folder) if device == "cpu" else {}
        if weights.keys() - {"usual_language"} != _weight_names(self.arch) or (
            weights["decoder.embed_tokens.weight"].shape
            != (len(self.tokenizer), self.arch.number("d_model"))
        ):
            return build()  # which converts any other layout, or says what is wrong with it
        return Unbuilt(self.arch.number("max_source_positions"), weights, cast(Any, build))

    def _plain_weights(self, folder: Path) -> dict[str, Tensor]:
        if not is_published(folder):
            return self.saved_weights(folder)
        try:
            stored = safetensors.torch.load_file(folder / WEIGHTS)
        except (OSError, safetensors.SafetensorError):
            return {}
        return {
            k.removeprefix("model."): v for k, v in stored.items()
        } | self._published_languages()

    def _token_of(self, language: str) -> int | None:
        return self.languages.get(closest_language(language.strip("<|>"), self.languages) or "")

    def prepare(self, settings: WhisperDecode) -> None:
        asked, known = settings.language, self.languages or ["en"]
        if asked and not closest_language(asked, known):
            raise VoxloomError(
                f'This model knows no language "{asked}". {did_you_mean(asked, known)}'
            )
        self._hotwords(settings.hotwords, settings.hotword_boost)
        limit = self.arch.number("max_target_positions") // 2 - 1
        if (size := len(self.tokenizer.subwords_of(settings.prompt or ""))) > limit:
            raise VoxloomError(
                f"The `prompt` has {size} tokens, and this model takes {limit}. Shorten it, or "
                "give its names as `hotwords`."
            )

    def _read_hotwords(
        self, spec: Path | tuple[str, ...] | None, boost: float
    ) -> HotwordTrie | None:
        hotwords = parse_hotwords(spec)
        return HotwordTrie(hotwords, boost, self.tokenizer) if hotwords else None

    def _convert(self, model: FrontEnd) -> Any:
        from voxloom.families.huggingface.whisper.ctranslate import load_engine

        weights = model.weights if isinstance(model, Unbuilt) else model.state_dict()
        tokens = list(self.tokenizer.symbols), self.generation, self.special_tokens.languages
        return load_engine(weights, self.arch.about, *tokens)

    def for_recording(
        self, model: WhisperModel, settings: WhisperDecode, seconds: float
    ) -> WhisperDecode:
        pays = seconds >= CONVERTED_FROM_SECONDS and model.filters_mf.device.type == "cpu"
        is_able = not settings.hotwords and self.arch.number("vocab_size") >= ENGLISH_ONLY_SIZE
        engine = (
            "ctranslate2" if settings.engine == "auto" and pays and is_able else settings.engine
        )
        return _RecordingDecode.model_construct(None, **dict(settings) | {"engine": engine})

    def _tokens_of(self, languages: str | None) -> list[int]:
        return [token for code in (languages or "").split(",") if (token := self._token_of(code))]

    def candidate_languages(self, model: WhisperModel, settings: WhisperDecode) -> list[int]:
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
        return bool(self.languages) and not self.candidate_languages(model, settings)

    def detect_language(self, model: WhisperModel, audio: Sequence[Samples]) -> list[Probabilities]:
        probabilities = []
        for samples in audio:
            pieces = (piece.samples for piece in self.splitter.pieces([samples]))
            first = next(pieces, samples[:SAMPLE_RATE])
            with self.running(model):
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
        # On a CPU, one window's activations stay in the cache.
        parts = samples_bn.split(len(samples_bn) if samples_bn.is_cuda else 1)
        return torch.cat([model.encode_whole(part) for part in parts]), None

    def _windows(
        self, model: Any, samples_bn: Tensor, lengths_b: Tensor, settings: WhisperDecode
    ) -> "TorchWindows | CTranslateWindows":
        if settings.engine != "ctranslate2":
            model = model.built() if isinstance(model, Unbuilt) else model
            encoded = self._encode(model, samples_bn, lengths_b)
            return TorchWindows(model, *encoded, self.generation, self.tokenizer.symbols)
        from voxloom.families.huggingface.whisper.ctranslate import CTranslateWindows

        mels = [model.log_mel(part, model.window)[0] for part in samples_bn.split(1)]
        limit = self.arch.number("max_target_positions")
        return CTranslateWindows(self._engine(model), mels, list(self.tokenizer.symbols), limit)

    def _prompt(self, settings: WhisperDecode, language: int) -> list[int]:
        special, before = self.special_tokens, self.tokenizer.subwords_of(settings.prompt or "")
        before = [special.previous, *before] if before else []
        return [*before, *special.prompt(language), special.no_timestamps]

    def transcribe(
        self, model: WhisperModel, inputs: Tensor, lengths_b: Tensor, settings: WhisperDecode
    ) -> list[list[Emission]]:
        windows, special = self._windows(model, inputs, lengths_b, settings), self.special_tokens
        frames, candidates = (
            (lengths_b // (2 * HOP)).tolist(),
            self.candidate_languages(model, settings),
        )
        languages = [candidates[0] if candidates else UNKNOWN] * len(frames)
        if special.languages and len(candidates) != 1:
            tokens = candidates or special.languages
            rows = windows.language_probabilities(special.start, special.languages)
            probs = [{t: row[t - special.languages.start] for t in tokens} for row in rows]
            if isinstance(settings, _RecordingDecode):
                languages = settings.languages.of(probs, frames)
            else:
                languages = [max(row, key=row.__getitem__) for row in probs]
        prompts = [self._prompt(settings, language) for language in languages]
        hotwords = self._hotwords(settings.hotwords, settings.hotword_boost)
        results = windows.transcribe(prompts, frames, settings.beam, hotwords)
        return [[each for each in tokens if each.token < special.end] for tokens in results]

    def _export(self, model: WhisperModel) -> "WhisperExport":
        from voxloom.families.huggingface.whisper.export import WhisperExport  # slow to import

        quiet_transformers()
        return WhisperExport(self, model)

    def write_published(self, model: WhisperModel, folder: Path) -> None:
        self._export(model).to_transformers(folder)

    def export(self, folder: Path, output: Path) -> list[Path]:
        return self._export(self.exported_model(folder)).to_onnx(output)

    def export_names(self, folder: Path) -> list[str]:
        return list(ONNX_FILES)

    def export_to(self, to: str, folder: Path, output: Path, int8: bool) -> list[Path]:
        if to not in PROMPTED:
            return super().export_to(to, folder, output, int8)
        export = self._export(self.exported_model(folder))
        (export.to_ggml if to == "whisper.cpp" else export.to_ctranslate2)(output, int8)
        export.write_hotwords(output)
        return sorted(output.iterdir())

    def usage(self, folder: Path, to: str) -> Usage:
        return self._export(self.exported_model(folder)).usage(to)
