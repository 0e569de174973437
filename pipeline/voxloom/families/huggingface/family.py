"""What the families of published models share. A dry run reads it, so it imports nothing heavy."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator

from voxloom.config.base import Fraction, Settings, merged
from voxloom.config.data import FeatureSettings
from voxloom.config.presets import BLENDS, HOURS_FOR_A_GAIN, Budget, Preset
from voxloom.config.train import USUAL_RATE
from voxloom.families.asr.settings import SpecAugment
from voxloom.families.base import Family, NewText
from voxloom.util import hashing
from voxloom.util.errors import VoxloomError
from voxloom.util.files import Record
from voxloom.util.plugins import load_object

MAX_JSON_BYTES = 50_000_000
SAMPLE_RATE = 16000
# Keys that say where a model came from, or that would make transformers fetch or run other code.
_DROPPED_KEYS = {"attn_implementation", "auto_map", "custom_pipelines", "custom_generate"}
_DROPPED_KEYS |= {"transformers_version", "transformers_weights", "dtype", "torch_dtype"}
HOP = SAMPLE_RATE // 100

_TRAIN = {
    **{"save_every": "auto", "average": 1, "keep": 2, "best_margin": 0.1},
    **{"valid_seconds": 400, "clip": 1, "fit_memory": True, "lr": "auto", "blends": BLENDS},
}
SUBWORD_BUDGET = Budget(
    batch_seconds=256,
    epochs=2,
    steps=(60, 40_000),
    warmup_steps=(10, 500),
    steps_per_epoch=120,
    max_epochs=4,
    full_rate_hours=1,
)
NEW_HEAD = Budget(
    200, epochs=20, steps=(3000, 80_000), warmup_steps=(300, 2000), steps_per_epoch=100
)
AS_WRITTEN = {"case": "keep", "punctuation": "keep"}
_OWN_TOKENS = {"tokens": {"type": "bpe"}, "text": AS_WRITTEN}


def quiet_transformers() -> Any:
    """The library, with its progress bars off. It is slow to import, and most jobs never use it."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def read_json_object(path: Path, is_needed: bool = True) -> Record:
    if not path.is_file():
        if is_needed:
            raise VoxloomError(f"{path} is missing. Download the model's whole folder again.")
        return {}
    if path.stat().st_size > MAX_JSON_BYTES:
        raise VoxloomError(f"{path} is over {MAX_JSON_BYTES // 10**6} MB. Download it again.")
    try:
        return _mapping(path.read_bytes())
    except ValueError as error:
        raise VoxloomError(f"{path} is damaged ({error}). Download it again.") from None


def _mapping(text: str | bytes) -> Record:
    try:
        parsed = json.loads(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(parsed, dict):
        raise ValueError("it holds no JSON object")
    return parsed


def as_text(config: Record) -> str:
    """A config as one JSON string for `arch`, so that no YAML reader changes a type inside it."""
    kept = {
        key: v for key, v in config.items() if key not in _DROPPED_KEYS and not key.startswith("_")
    }
    return json.dumps(kept, sort_keys=True, separators=(",", ":"))


def _cleaned_json(text: str) -> str:
    try:
        return text and as_text(_mapping(text))
    except ValueError as error:
        raise ValueError(f"is no JSON from a published model ({error}). Remove it.") from None


def read_config(folder: Path, refused: dict[str, str]) -> Record:
    """config.json. `refused` has the keys that must not be set, and what each one means."""
    config = read_json_object(folder / "config.json")
    for key, meaning in (refused | {"quantization_config": "is quantised"}).items():
        if config.get(key):
            raise VoxloomError(
                f"{folder} {meaning} (`{key}` in config.json), which Voxloom cannot train or run. "
                "Start from the model that it was made from."
            )
    if (rate := read_preprocessor(folder).get("sampling_rate", SAMPLE_RATE)) != SAMPLE_RATE:
        raise VoxloomError(f"{folder} hears {rate} Hz. Use a model for {SAMPLE_RATE} Hz audio.")
    return config


def read_preprocessor(folder: Path) -> Record:
    inner: Any = read_json_object(folder / "processor_config.json", False).get("feature_extractor")
    if isinstance(inner, dict):
        return inner
    return read_json_object(folder / "preprocessor_config.json", False)


def read_extractor(folder: Path) -> Record:
    """As `read_preprocessor`, for a model that cannot do without it."""
    if "feature_extractor_type" not in (settings := read_preprocessor(folder)):
        raise VoxloomError(f"{folder} has no preprocessor_config.json. Download it again.")
    return settings


Json = Annotated[str, AfterValidator(_cleaned_json)]


class Audio(FeatureSettings):
    """16 kHz samples, in frames of 10 ms. A published model computes its own features."""

    dtype = "int16"
    extractor = "voxloom.data.features:Waveforms"
    sample_rate: ClassVar[int] = SAMPLE_RATE
    hop: ClassVar[int] = HOP

    @property
    def label(self) -> str:
        return "audio16k"

    @property
    def shape(self) -> tuple[float, int]:
        return SAMPLE_RATE / HOP, HOP


class PublishedArch(Settings):
    """The keys that every published recogniser has."""

    config: Json = ""
    """The model's config.json, which `pretrained` fills in."""
    generation: Json = ""
    """Its generation_config.json, if it needs one."""
    preprocessor: Json = ""
    """Its preprocessor_config.json, if it needs one."""
    dropout: Fraction = 0.0
    """In place of each of the model's own rates. No layer is ever dropped whole."""

    @property
    def about(self) -> Record:
        return json.loads(self.config)

    def number(self, *keys: str) -> int:
        """A size in the config, under these nested keys."""
        value: Any = self.about
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        if not isinstance(value, int) or value < 1:
            raise ValueError(f"has no `{keys[-1]}` in its config.json. Download the model again.")
        return value


class SpecAugmentArch(PublishedArch):
    """Those keys, for a model that is trained with masks."""

    spec_augment: SpecAugment = SpecAugment()
    """Masks during training, in place of the model's own."""


def fine_tuning_preset(
    rate: float, budget: Budget, settings: Record | None = None, new_head: Budget | None = None
) -> Preset:
    """A `size` of a published model, with this peak learning rate on ample data."""
    whole = merged({"train": _TRAIN}, _OWN_TOKENS if settings is None else settings)
    new_head = new_head and replace(new_head, rate=rate)
    budget = replace(
        budget, rate=rate, hours_for_a_gain=budget.hours_for_a_gain or HOURS_FOR_A_GAIN
    )
    return Preset(budget, whole, rate / USUAL_RATE["adamw"], new_head)


class PublishedFamily(Family):
    """A recogniser that is always fine-tuned, so its presets are those of a fine-tuning."""

    features = Audio
    arch: type[PublishedArch] = PublishedArch
    new_text: ClassVar[NewText] = "spell"
    decode_threads = 8
    late_imports = ("transformers.modeling_utils", "transformers.generation.utils")
    example: ClassVar[str] = "OWNER/NAME"  # a model on the hub, for messages

    def describe(self, folder: Path) -> dict[str, Any]:
        return {
            "config": as_text(read_config(folder, {})),
            "generation": as_text(read_json_object(folder / "generation_config.json", False)),
            "preprocessor": as_text(read_preprocessor(folder)),
        }

    def published_tokenizer(self, folder: Path) -> Any:
        return load_object("voxloom.families.huggingface.backend:read_tokenizer")(folder)

    def check(self, features: Any, arch: PublishedArch) -> None:
        if not arch.config:
            raise ValueError(
                f"is a {self.label}, which starts from a published model. Name one, as in "
                f"`pretrained: {self.example}`."
            )
        if self.published_types and arch.about.get("model_type") not in self.published_types:
            raise ValueError(f"has an `arch.config` that is no {self.label}'s. Remove it.")
        self.weights_mb(arch)  # says which size is missing

    def weight_shapes(self, arch: PublishedArch) -> dict[str, Any]:
        return {"config": hashing.key(arch.config)}

    def preset(self, size: str, is_fine_tuned: bool = False) -> Preset:
        return super().preset(size)
