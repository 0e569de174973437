"""The families of the published recognisers that have no family of their own."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from voxloom.config.base import Settings
from voxloom.families.base import Capacity, ctc_frames_needed
from voxloom.families.huggingface.family import (
    AS_WRITTEN,
    NEW_HEAD,
    SUBWORD_BUDGET,
    Json,
    PublishedArch,
    PublishedFamily,
    as_text,
    fine_tuning_preset,
    read_extractor,
    read_json_object,
    read_preprocessor,
)
from voxloom.families.huggingface.loop_limit import with_loop_limit
from voxloom.families.huggingface.wav2vec2.family import (
    BUDGET,
    Wav2Vec2Decode,
    read_alphabet,
)
from voxloom.util.files import Record, reading

PROCESSOR_FILES = "processor_config.json", "tokenizer_config.json", "special_tokens_map.json"
CHAT_TEMPLATE = "chat_template.jinja"
LONGEST_SECONDS, PROMPT_TOKENS = 30, 16
_PACKAGE = "voxloom.families.huggingface.auto"
# Encoders that are published with no head, and that AutoModelForCTC gives one.
_HEADLESS = "wav2vec2-bert", "wav2vec2-conformer", "data2vec-audio", "sew", "sew-d", "unispeech"
_WRITERS = "ForConditionalGeneration", "ForSpeechToText", "SpeechEncoderDecoderModel"
_LAYER_COUNTS = "hidden_layers", "encoder_layers", "decoder_layers"
_MOST_MB = {"small": 600, "base": 4000, "large": float("inf")}  # of weights in fp32
_RATES = {"small": 5e-5, "base": 2e-5, "large": 1e-5}


class AutoArch(PublishedArch):
    """What `pretrained` fills in for any other recogniser."""

    processor: Json = ""
    """The small files of its processor, by name."""
    capitals: bool = False
    """Write capitals, as its alphabet does."""


class Seq2SeqDecode(Settings):
    """How an encoder-decoder or an audio LLM is asked for text."""

    language: str | None = None
    """For a model whose prompt names it, such as `de`. The default is `text.language`."""


def _is_named(folder: Path, *endings: str) -> bool:
    """Whether it takes audio, and its class has one of these endings."""
    classes = read_json_object(folder / "config.json").get("architectures")
    names = map(str, classes) if isinstance(classes, list) else ()
    return "sampling_rate" in read_preprocessor(folder) and any(n.endswith(endings) for n in names)


def _processor_files(folder: Path) -> str:
    files: dict[str, Any] = {
        name: json.loads(as_text(read_json_object(folder / name)))
        for name in PROCESSOR_FILES
        if (folder / name).is_file()
    }
    if (path := folder / CHAT_TEMPLATE).is_file():
        with reading(path, "Download it again."):
            files[CHAT_TEMPLATE] = path.read_text("utf-8")
    return as_text(files)


def _weights_in(config: Record) -> int:
    """Roughly, from the config alone: a dry run has not downloaded the weights."""
    sizes = {key: value for key, value in config.items() if isinstance(value, int)}
    width = sizes.get("hidden_size", sizes.get("d_model", 0))
    layers = sum(value for key, value in sizes.items() if key.endswith(_LAYER_COUNTS))
    inner = (_weights_in(value) for value in config.values() if isinstance(value, dict))
    return width * (14 * layers * width + sizes.get("vocab_size", 0)) + sum(inner)


class AutoFamily(PublishedFamily):
    """What they share."""

    arch = AutoArch
    is_published, export_formats = True, ("transformers",)
    example = "UsefulSensors/moonshine-tiny"
    documented = {"More `arch` of any other transformers model": AutoArch}

    def size_of(self, arch: AutoArch) -> str:
        return next(size for size, most in _MOST_MB.items() if self.weights_mb(arch) <= most)

    def weights_mb(self, arch: AutoArch) -> int:
        return 4 * _weights_in(arch.about) // 10**6

    def fine_tuning_settings(self, arch: AutoArch) -> dict[str, Any]:
        return {"lora": True} if self.size_of(arch) == "large" else {}


class LetterCtc(AutoFamily):
    """A CTC model over letters, or an encoder that is given such a head."""

    backend = f"{_PACKAGE}.ctc:LetterCtcBackend"
    example, new_text, decode = "facebook/w2v-bert-2.0", "replace", Wav2Vec2Decode
    presets = {
        size: fine_tuning_preset(
            rate,
            BUDGET,
            {"tokens": {"type": "char"}, "train": {"lr_scale": {"lm_head": 10}}},
            NEW_HEAD,
        )
        for size, rate in _RATES.items()
    }

    @classmethod
    def takes(cls, folder: Path) -> bool:
        if _is_named(folder, "ForCTC"):
            return not SubwordCtc.takes(folder)
        return read_json_object(folder / "config.json").get("model_type") in _HEADLESS

    def describe(self, folder: Path) -> dict[str, Any]:
        read_extractor(folder)
        return super().describe(folder) | {"capitals": read_alphabet(folder).capitals}

    def can_emit(self, frames: int, tokens: Sequence[int]) -> bool:
        return ctc_frames_needed(tokens) <= frames // 2  # none has over 50 frames a second

    def published_tokenizer(self, folder: Path) -> Any:
        return read_alphabet(folder).tokenizer()


class SubwordCtc(AutoFamily):
    """A CTC model with a tokenizer.json."""

    backend = f"{_PACKAGE}.ctc:SubwordCtcBackend"
    presets = {size: fine_tuning_preset(rate, BUDGET) for size, rate in _RATES.items()}

    @classmethod
    def takes(cls, folder: Path) -> bool:
        has_letters = (folder / "vocab.json").is_file()
        has_subwords = (folder / "tokenizer.json").is_file()
        return _is_named(folder, "ForCTC") and has_subwords and not has_letters

    def describe(self, folder: Path) -> dict[str, Any]:
        return super().describe(folder) | {"processor": _processor_files(folder)}


class Seq2Seq(AutoFamily):
    """An encoder and a decoder, or a language model that takes audio."""

    backend = f"{_PACKAGE}.seq2seq:Seq2SeqBackend"
    decode, writes_punctuation = Seq2SeqDecode, True
    documented = {"`decode` of `transformers_seq2seq`": Seq2SeqDecode}
    presets = {
        size: fine_tuning_preset(
            rate,
            SUBWORD_BUDGET,
            {"tokens": {"type": "bpe"}, "text": AS_WRITTEN, "train": {"restore_punctuation": True}},
        )
        for size, rate in _RATES.items()
    }

    @classmethod
    def takes(cls, folder: Path) -> bool:
        return _is_named(folder, *_WRITERS)

    def describe(self, folder: Path) -> dict[str, Any]:
        return super().describe(folder) | {"processor": _processor_files(folder)}

    def arch_for_data(self, arch: AutoArch, tokenizer: Any, train: Any) -> Settings:
        if not (generation := json.loads(arch.generation or "{}")):
            return arch  # any generation config would hide the tokens that config.json names
        return arch.model_copy(update={"generation": as_text(with_loop_limit(generation, train))})

    def capacity(self, arch: AutoArch) -> Capacity:
        positions = arch.about.get(
            "max_target_positions", arch.about.get("max_position_embeddings")
        )
        if isinstance(positions, int) and positions > PROMPT_TOKENS:
            return Capacity(LONGEST_SECONDS, positions - PROMPT_TOKENS)
        return Capacity(LONGEST_SECONDS)
