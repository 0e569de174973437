"""`pretrained: nvidia/parakeet-tdt-0.6b-v3`, and every other Parakeet that transformers has."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Literal

from voxloom.families.asr.settings import Beam
from voxloom.families.base import ctc_frames_needed
from voxloom.families.decode_settings import FusedDecode, Weight
from voxloom.families.huggingface.family import (
    AS_WRITTEN,
    NEW_HEAD,
    SUBWORD_BUDGET,
    PublishedArch,
    PublishedFamily,
    SpecAugmentArch,
    as_text,
    fine_tuning_preset,
    read_config,
    read_extractor,
    read_json_object,
)
from voxloom.text.tags import is_tag
from voxloom.util.errors import VoxloomError
from voxloom.util.files import Record
from voxloom.util.plugins import load_object

SUBSAMPLING = 8
_PACKAGE = "voxloom.families.huggingface.parakeet"
_BUDGET = replace(
    SUBWORD_BUDGET,
    batch_seconds=240,
    # On less, Adam would push down every token that the corpus lacks, at the full rate.
    trained_from_hours={"lower": 10, "head": 100},
    rate_while_frozen={"lower": 3},
)
_SETTINGS = {
    "tokens": {"type": "bpe"},
    "arch": {"spec_augment": {"frequency_width": 0.15, "time_masks": 0.5}},
    # It makes few errors, so it takes more audio to tell its candidates apart.
    "train": {"restore_punctuation": True, "valid_seconds": 1200},
}
_PRESET = replace(fine_tuning_preset(1e-4, _BUDGET, _SETTINGS, NEW_HEAD), new_head_tokens=20)


def read_subwords(folder: Path) -> Record:
    """The `model` of its tokenizer.json."""
    model = read_json_object(path := folder / "tokenizer.json").get("model")
    if not (isinstance(model, dict) and isinstance(model.get("vocab"), dict) and "merges" in model):
        raise VoxloomError(f"{path} holds no BPE vocabulary. Download it again.")
    return model


class ParakeetArch(SpecAugmentArch):
    """How Parakeet writes. `pretrained` fills it in."""

    cased: bool = False
    """Whether it writes capitals and punctuation, which fine-tuning then keeps."""


class ParakeetDecode(FusedDecode):
    """How Parakeet searches for text."""

    fused_beam = 8

    method: Literal["greedy", "beam"] = "greedy"
    """Greedy search, or beam search."""
    beam: Beam = 4
    """Hypotheses kept. With `lm` or `hotwords`, the defaults are `beam` and 8."""
    hotword_boost: Weight = 0.5
    """Added for each letter of a hotword. A word's first two letters get a quarter of it."""


class Parakeet(PublishedFamily):
    """A FastConformer, and a transducer that may also predict each token's duration."""

    backend = f"{_PACKAGE}.backend:TransducerBackend"
    published_types: ClassVar[tuple[str, ...]] = "parakeet_tdt", "parakeet_rnnt"
    example, new_text = "nvidia/parakeet-tdt-0.6b-v3", "extend"
    arch, decode = ParakeetArch, ParakeetDecode
    writes_punctuation = True
    presets = {"base": _PRESET}
    documented = {
        "More `arch` of `parakeet`": ParakeetArch,
        "More `decode` of `parakeet`": ParakeetDecode,
    }

    def describe(self, folder: Path) -> dict[str, Any]:
        pieces = (piece for piece in read_subwords(folder)["vocab"] if not is_tag(piece))
        return {
            "config": as_text(read_config(folder, {})),
            "preprocessor": as_text(read_extractor(folder)),
            "cased": any(piece != piece.lower() for piece in pieces),
        }

    def published_tokenizer(self, folder: Path) -> Any:
        return load_object(f"{_PACKAGE}.tokenizer:read_tokenizer")(folder)

    def published_text(self, arch: ParakeetArch) -> dict[str, Any]:
        return AS_WRITTEN if arch.cased else {}

    def check(self, features: Any, arch: PublishedArch) -> None:
        super().check(features, arch)
        if arch.about["encoder_config"].get("subsampling_factor", SUBSAMPLING) != SUBSAMPLING:
            raise ValueError(f"has a `subsampling_factor` other than Parakeet's {SUBSAMPLING}.")

    def size_of(self, arch: ParakeetArch) -> str:
        return "base"

    def weights_mb(self, arch: ParakeetArch) -> int:
        layers, width = (
            arch.number("encoder_config", key) for key in ("num_hidden_layers", "hidden_size")
        )
        return 100 * layers * width**2 // 10**6


class ParakeetCtc(Parakeet):
    """The same encoder, with a CTC head."""

    backend = f"{_PACKAGE}.backend:CtcBackend"
    published_types, example = ("parakeet_ctc",), "nvidia/parakeet-ctc-0.6b"

    def can_emit(self, frames: int, tokens: Sequence[int]) -> bool:
        return ctc_frames_needed(tokens) <= -(-frames // SUBSAMPLING)
