"""`pretrained: openai/whisper-small`, and every other Whisper."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from voxloom.config.base import SettingError, Settings, Share, as_choice
from voxloom.families.asr.settings import Beam
from voxloom.families.base import Capacity
from voxloom.families.decode_settings import HotwordDecode, Weight
from voxloom.families.huggingface.family import (
    SUBWORD_BUDGET,
    PublishedArch,
    PublishedFamily,
    SpecAugmentArch,
    as_text,
    fine_tuning_preset,
    read_config,
    read_json_object,
)
from voxloom.families.huggingface.loop_limit import with_loop_limit
from voxloom.util.plugins import load_object

PROMPTED = "faster-whisper", "whisper.cpp"  # they take hotwords, as a prompt
POSITIONS_PER_SECOND = 50
SPECIAL_TOKENS = 5  # around the text, besides the language's
_WIDTHS = {"tiny": 384, "base": 512, "small": 768, "medium": 1024, "large": 1280}
_RATES = {"tiny": 1e-4, "base": 6e-5, "small": 3e-5, "medium": 1.5e-5, "large": 1e-5}
_BUDGET = replace(
    SUBWORD_BUDGET,
    repeated_hours=(0.5, 3),  # on less, the rate is too low to slow the decoder further
    slowed_part="decoder.layers",
    # On less, Adam would push down every token that the corpus lacks, at the full rate.
    trained_from_hours={"decoder.embed_tokens": 100},
)
_SETTINGS = {
    "tokens": {"type": "bpe"},
    "text": {"case": "keep", "punctuation": "keep"},
    "arch": {"spec_augment": {"frequency_width": 0.15, "time_masks": 0.5}},
    "train": {"packing": 0.5, "restore_punctuation": True, "blends": "auto"},
}


class WhisperArch(SpecAugmentArch):
    """How Whisper is fine-tuned."""

    padding_frames: Annotated[int, Field(ge=1, le=1500)] = 96
    """In training, the silence that fills the 30 s window is pooled into this many frames. 1500
    pools nothing."""
    timestamps: Share = 0.3
    """The share of the utterances that are not packed, and are trained with timestamps."""


class WhisperDecode(HotwordDecode):
    """How Whisper searches for text."""

    fused_beam = 5

    beam: Beam = 1
    """Hypotheses kept. 1 is greedy search. With `hotwords`, the default is 5."""
    hotword_boost: Weight = 0.3
    """Added for each letter of a hotword. A word's first two letters get a quarter of it."""
    prompt: Annotated[str, Field(max_length=2000)] | None = None
    """Text that each window is taken to follow. It sets the style, and the spelling of names."""
    engine: Literal["auto", "torch", "ctranslate2"] = "auto"
    """`ctranslate2` is int8 on a CPU, which is quicker, and takes no hotwords. `auto` uses it
    to transcribe recordings of over 90 s on a CPU, and never for scores."""
    language: str | None = None
    """For audio whose corpus names none, such as `de` or `German`. The default is `text.language`,
    or the one language that the model was tuned on; failing those, it is detected."""

    @model_validator(mode="before")
    @classmethod
    def _hotwords_need_a_beam(cls, given: Any) -> Any:
        if not isinstance(given, dict) or not given.get("hotwords"):
            return given
        if as_choice(given.get("engine"), ["ctranslate2"]) == "ctranslate2":
            raise SettingError("engine", 'is "ctranslate2", which takes no `hotwords`. Remove it.')
        return given | {"beam": cls.fused_beam if given.get("beam") is None else given["beam"]}


class Whisper(PublishedFamily):
    """An encoder over 30 s windows, and a decoder that writes subwords."""

    backend = "voxloom.families.huggingface.whisper.backend:WhisperBackend"
    export_formats = "faster-whisper", "whisper.cpp", "onnx", "transformers"
    published_types, example = ("whisper",), "openai/whisper-small"
    arch, decode = WhisperArch, WhisperDecode
    packs = writes_punctuation = forgets = True
    presets = {size: fine_tuning_preset(rate, _BUDGET, _SETTINGS) for size, rate in _RATES.items()}
    documented = {
        "`arch` of `whisper` and `wav2vec2`": SpecAugmentArch,
        "More `arch` of `whisper`": WhisperArch,
        "`decode` of `whisper`": WhisperDecode,
    }

    def describe(self, folder: Path) -> dict[str, Any]:
        generation = read_json_object(folder / "generation_config.json", is_needed=False)
        return {"config": as_text(read_config(folder, {})), "generation": as_text(generation)}

    def published_tokenizer(self, folder: Path) -> Any:
        return load_object("voxloom.families.huggingface.whisper.tokenizer:read_tokenizer")(folder)

    def arch_for_data(self, arch: WhisperArch, tokenizer: Any, train: Any) -> Settings:
        taught = load_object("voxloom.families.huggingface.whisper.tokenizer:taught_generation")
        generation = with_loop_limit(taught(arch.about, arch.generation, tokenizer, train), train)
        return arch.model_copy(update={"generation": as_text(generation)})

    def gains_from_repeats(self, tokenizer: Any, train: Any) -> bool:
        """Whisper knows English well, and there further epochs forget as much as they teach."""
        languages = train.utterances.tokens_at(0)
        is_other = (languages != tokenizer.end) & (languages != tokenizer.language_token("en"))
        return bool(is_other.mean() > 0.5)

    def packed(self, train: Any, arch: WhisperArch, tokenizer: Any, share: float, seed: int) -> Any:
        windows = load_object("voxloom.families.huggingface.whisper.windows:Windows")
        return windows(train, arch, tokenizer, share, seed)

    def check(self, features: Any, arch: PublishedArch) -> None:
        super().check(features, arch)
        self.capacity(arch)

    def capacity(self, arch: PublishedArch) -> Capacity:
        seconds = arch.number("max_source_positions") / POSITIONS_PER_SECOND
        return Capacity(seconds, arch.number("max_target_positions") - SPECIAL_TOKENS)

    def size_of(self, arch: WhisperArch) -> str:
        return min(_WIDTHS, key=lambda size: abs(_WIDTHS[size] - arch.number("d_model")))

    def weights_mb(self, arch: WhisperArch) -> int:
        squares = 12 * arch.number("encoder_layers") + 16 * arch.number("decoder_layers")
        width = arch.number("d_model")
        return 4 * width * (squares * width + arch.number("vocab_size")) // 10**6
