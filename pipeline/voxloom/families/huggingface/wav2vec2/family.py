"""`pretrained: facebook/wav2vec2-base-960h`, and the models that share its design."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from voxloom.config.presets import Budget
from voxloom.families.asr.settings import Beam
from voxloom.families.base import ctc_frames_needed
from voxloom.families.decoding import FusedDecode
from voxloom.families.huggingface.family import PublishedArch, PublishedFamily, tuning
from voxloom.families.huggingface.files import as_text, read_config, read_preprocessor
from voxloom.families.huggingface.wav2vec2.alphabet import read_alphabet
from voxloom.util.plugins import load_object

_WIDTHS = {"base": 768, "large": 1024, "xlarge": 1280}
_RATES = {"base": 1e-4, "large": 6e-5, "xlarge": 3e-5}
_BUDGET = Budget(120, epochs=1, steps=(200, 40_000), warmup_steps=(30, 500), steps_per_epoch=200)
_NEW_HEAD = Budget(
    200, epochs=20, steps=(3000, 80_000), warmup_steps=(300, 2000), steps_per_epoch=100
)
_SETTINGS = {
    "tokens": {"type": "char"},
    "arch": {"spec_augment": {"frequency_masks": 0, "time_masks": 0.5}},
    "train": {"lr_scale": {"feature_extractor": 0, "head": 10}},
}
_REFUSED = {
    "add_adapter": "has layers after its encoder",
    "conv_pos_batch_norm": "normalises over the batch",
}


class Wav2Vec2Arch(PublishedArch):
    """How a model of the wav2vec2 line hears and writes. `pretrained` fills both in."""

    normalizes: bool = True
    """Scale each utterance to zero mean and unit variance."""
    capitals: bool = False
    """Write capitals, as the published alphabet does."""


class Wav2Vec2Decode(FusedDecode):
    """How it searches for text."""

    method: Literal["greedy", "beam"] = "greedy"
    """Greedy CTC, or prefix beam search."""
    beam: Beam = 8
    """Prefixes kept. With `lm` or `hotwords`, the defaults are `beam` and 32."""


class Wav2Vec2(PublishedFamily):
    """Convolutions over the samples, a transformer, and a CTC head over characters."""

    backend = "voxloom.families.huggingface.wav2vec2.backend:Wav2Vec2Backend"
    published_types = "wav2vec2", "hubert", "wavlm"
    example, new_text = "facebook/wav2vec2-base-960h", "replace"
    arch, decode = Wav2Vec2Arch, Wav2Vec2Decode
    presets = {size: tuning(rate, _BUDGET, _SETTINGS, _NEW_HEAD) for size, rate in _RATES.items()}
    documented = {
        "More `arch` of `wav2vec2`": Wav2Vec2Arch,
        "More `decode` of `wav2vec2`": Wav2Vec2Decode,
    }

    def describe(self, folder: Path) -> dict[str, Any]:
        return {
            "config": as_text(read_config(folder, _REFUSED)),
            "normalizes": bool(read_preprocessor(folder).get("do_normalize", True)),
            "capitals": read_alphabet(folder).capitals,
        }

    def published_tokenizer(self, folder: Path) -> Any:
        return load_object("voxloom.text.tokenizer:Tokenizer")(list(read_alphabet(folder).rows))

    def can_emit(self, frames: int, tokens: Sequence[int]) -> bool:
        return ctc_frames_needed(tokens) <= (frames - 1) // 2

    def size_of(self, arch: Wav2Vec2Arch) -> str:
        return min(_WIDTHS, key=lambda size: abs(_WIDTHS[size] - arch.number("hidden_size")))

    def weights_mb(self, arch: Wav2Vec2Arch) -> int:
        return 48 * arch.number("num_hidden_layers") * arch.number("hidden_size") ** 2 // 10**6
