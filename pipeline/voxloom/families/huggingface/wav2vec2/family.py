"""`pretrained: facebook/wav2vec2-base-960h`, and the models that share its design."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from voxloom.config.paths import adapter_name
from voxloom.config.presets import Budget
from voxloom.families.asr.settings import Beam
from voxloom.families.base import ctc_frames_needed
from voxloom.families.decode_settings import FusedDecode
from voxloom.families.huggingface.family import (
    NEW_HEAD,
    PublishedFamily,
    SpecAugmentArch,
    as_text,
    fine_tuning_preset,
    read_config,
    read_json_object,
    read_preprocessor,
)
from voxloom.text.tags import is_tag
from voxloom.text.tokenizers.files import SPACE, SPECIALS
from voxloom.util.files import Record
from voxloom.util.plugins import load_object

_WIDTHS = {"base": 768, "large": 1024, "xlarge": 1280}
_RATES = {"base": 1e-4, "large": 6e-5, "xlarge": 3e-5}
BUDGET = Budget(
    batch_seconds=120,
    epochs=1,
    steps=(80, 80_000),
    warmup_steps=(10, 500),
    steps_per_epoch=200,
    max_epochs=2,
    full_rate_hours=1,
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


class Alphabet(NamedTuple):
    """A published CTC head's rows, as Voxloom's characters. With no letters, it is unusable."""

    rows: dict[str, int | None]  # each of our symbols, and its row in the published head
    capitals: bool = False

    def tokenizer(self) -> Any:
        return load_object("voxloom.text.tokenizers.base:Tokenizer")(list(self.rows))


def _language_of(folder: Path) -> str:
    """For MMS, which has an alphabet and an adapter for each."""
    settings = read_json_object(folder / "tokenizer_config.json", is_needed=False)
    return str(settings.get("target_lang") or "eng")


def adapter_of(folder: Path) -> Path | None:
    path = folder / adapter_name(_language_of(folder))
    return path if path.parent == folder and path.is_file() else None


def read_alphabet(folder: Path) -> Alphabet:
    config, headless = read_json_object(folder / "config.json"), Alphabet(dict.fromkeys(SPECIALS))
    vocabulary = read_json_object(folder / "vocab.json", is_needed=False)
    settings = read_json_object(folder / "tokenizer_config.json", is_needed=False)
    if isinstance(inner := vocabulary.get(_language_of(folder)), dict):
        vocabulary = inner
    if "ForCTC" not in str(config.get("architectures")):
        return headless
    size = len(vocabulary) if adapter_of(folder) else config.get("vocab_size") or 0
    ids = {
        name: row for name, row in vocabulary.items() if isinstance(row, int) and 0 <= row < size
    }
    blank = ids.pop(_token(settings, "pad_token", "<pad>"), config.get("pad_token_id"))
    unknown = ids.pop(_token(settings, "unk_token", "<unk>"), None)
    space = ids.pop(_token(settings, "word_delimiter_token", "|"), None)
    letters = {name: token for name, token in ids.items() if token != blank and not is_tag(name)}
    if not letters or any(len(name) != 1 for name in letters):  # phonemes, or subwords
        return headless
    joined = "".join(letters)
    rows = dict(zip(SPECIALS, (blank, unknown), strict=True))
    if (space := letters.pop(" ", None) if space is None else space) is not None:
        rows[SPACE] = space
    lowered = {name.lower(): token for name, token in letters.items()}
    is_upper = joined.isupper() and len("".join(lowered)) == len(letters)
    capitals = is_upper and not settings.get("do_lower_case")
    return Alphabet(rows | (lowered if is_upper else letters), capitals)


def _token(settings: Record, key: str, default: str) -> str:
    token = settings.get(key) or default
    return str(token.get("content") if isinstance(token, dict) else token)


class Wav2Vec2Arch(SpecAugmentArch):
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
    export_formats = "onnx", "transformers"
    published_types = "wav2vec2", "hubert", "wavlm"
    example, new_text = "facebook/wav2vec2-base-960h", "replace"
    arch, decode = Wav2Vec2Arch, Wav2Vec2Decode
    presets = {
        size: fine_tuning_preset(rate, BUDGET, _SETTINGS, NEW_HEAD) for size, rate in _RATES.items()
    }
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
        return read_alphabet(folder).tokenizer()

    def can_emit(self, frames: int, tokens: Sequence[int]) -> bool:
        return ctc_frames_needed(tokens) <= (frames - 1) // 2

    def size_of(self, arch: Wav2Vec2Arch) -> str:
        return min(_WIDTHS, key=lambda size: abs(_WIDTHS[size] - arch.number("hidden_size")))

    def weights_mb(self, arch: Wav2Vec2Arch) -> int:
        return 48 * arch.number("num_hidden_layers") * arch.number("hidden_size") ** 2 // 10**6
