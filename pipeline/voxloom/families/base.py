"""The interface of a model family. Nothing here imports torch, so a dry run stays quick."""

import math
import operator
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

from voxloom.config.base import SettingError, Settings
from voxloom.config.data import Features, FeatureSettings
from voxloom.config.presets import Preset
from voxloom.util.errors import VoxloomError, check_format
from voxloom.util.files import read_json, reading, write_json

Role = Literal["recognizes", "speaks", "codes"]
NewText = Literal["extend", "replace", "spell"]
CODEC_FORMAT = 1
JUDGE = "openai/whisper-base"  # of a voice's intelligibility


@dataclass(frozen=True)
class CodecShape:
    """What a model that works on codec tokens must know of its codec."""

    sample_rate: int
    hop: int
    codebooks: int
    codebook_size: int
    digest: str  # of its weights

    def save(self, folder: Path) -> None:
        write_json(folder / "codec.json", {"format": CODEC_FORMAT, **asdict(self)})

    @classmethod
    def load(cls, folder: Path) -> "CodecShape":
        if not (path := folder / "codec.json").is_file():
            raise VoxloomError(f"{folder} has no {path.name}. Copy the whole folder again.")
        with reading(path, "Copy it again."):
            fields = read_json(path)
            check_format(fields.pop("format"), CODEC_FORMAT, folder)
            return cls(**fields)


class Phase(NamedTuple):
    """A stretch of a training whose steps all cost the same, for `voxloom plan`."""

    first_step: int
    arch: dict[str, Any]  # overrides that make a short timing run's steps like these


class Capacity(NamedTuple):
    """The most that a model can take of one utterance."""

    seconds: float = math.inf
    tokens: float = math.inf


class NeededModel(NamedTuple):
    """Another model that an experiment needs. The workflow trains or downloads it first."""

    setting: str  # the key that names it, such as "arch.teacher"
    reference: str  # an experiment, a folder or a hub name
    role: Role | None = None  # what it must do, if it is one of Voxloom's families
    in_training: bool = True  # if not, only decoding and scoring use it


def ctc_frames_needed(tokens: Sequence[int]) -> int:
    """One for each token, and a blank between two that are the same."""
    return len(tokens) + sum(map(operator.eq, tokens, tokens[1:]))


class Family:
    """A kind of model: its settings, the data that it needs, and where its code is.

    A subclass sets `backend`, and overrides whatever differs from a recogniser on filterbanks.
    """

    backend: Any  # its `Backend` class, or "module:Class" to import it only when it is needed
    role: Role = "recognizes"
    features: type[FeatureSettings] = Features
    arch: type[Settings] = Settings
    decode: type[Settings] = Settings
    presets: dict[str, Preset] = {"tiny": Preset()}
    stages: tuple[str, ...] = ("",)  # separate trainings, which are joined into one model
    fine_tuning_rate = 0.1  # the share of the preset's learning rate that fine-tuning starts from
    forgets = False  # whether, tuned on a few hours and not blended, it loses much on other speech
    has_speakers = False  # whether the model learns a vector for each speaker
    default_codec: str | None = None  # set by a family that works on codec tokens
    default_codec_shape: CodecShape | None = None  # for planning before it is downloaded
    only_for_training: tuple[str, ...] = ()  # prefixes of the weights that inference never reads
    validation_samples = 0  # audio files that each validation writes
    # Any other is refused without loading the backend, which may refuse one of these too.
    export_formats: tuple[str, ...] = ("onnx", "transformers")
    documented: ClassVar[dict[str, type[Settings]]] = {}  # sections of the config reference
    # For `voxloom import`: patterns of the file's name, and each one's "module:function".
    importers: ClassVar[dict[str, str]] = {}
    # A pattern of the names of published models that its importer downloads, for `pretrained`.
    importable_names: ClassVar[str] = ""
    # The `model_type`s of transformers that it runs.
    published_types: ClassVar[tuple[str, ...]] = ()
    # What fine-tuning does about new characters. `replace` is `extend`, unless most text is new.
    new_text: ClassVar[NewText] = "extend"
    # Whether it takes `train.packing`, and so has `packed`; and `train.restore_punctuation`.
    packs = writes_punctuation = False
    decode_threads = 1
    late_imports: ClassVar[tuple[str, ...]] = ()  # slow ones that a run's jobs can share
    version: ClassVar[int] = 1  # raise it when old checkpoints must not be resumed

    def __init__(
        self, name: str, encoder: str | None = None, streaming: bool | None = None
    ) -> None:
        """The arguments are the experiment's `model`, `encoder` and `streaming`."""
        self.label = name  # tells it from every other family and variant, in keys and messages
        for key, value in ("encoder", encoder), ("streaming", streaming):
            if value:
                raise SettingError(key, f"is not a choice that a {name} has. Remove it.")

    @classmethod
    def variants(cls, name: str) -> list["Family"]:
        """One for each `encoder` and `streaming` that the family takes."""
        return [cls(name)]

    def check(self, features: Any, arch: Any) -> None:
        """Raise a ValueError that says what is needed, if these settings do not fit together."""

    def decoding_arch(self, arch: Any, decode: Any) -> Settings:
        """The `arch` to build the model with when it is run with these `decode` settings."""
        return arch

    def trained_arch(self, arch: Any) -> Settings:
        """The `arch` of a model once it has been trained with this one."""
        return arch

    def arch_for_data(self, arch: Any, tokenizer: Any, train: Any) -> Settings:
        """The `arch` of a model that is trained on this `Index`."""
        return arch

    def gains_from_repeats(self, tokenizer: Any, train: Any) -> bool:
        """Whether the budget's `repeated_hours` apply to this `Index`."""
        return True

    def packed(self, train: Any, arch: Any, tokenizer: Any, share: float, seed: int) -> Any:
        """An `Index` whose rows are groups of the utterances in `train`."""
        raise NotImplementedError

    def fine_tuning_settings(self, arch: Any) -> dict[str, Any]:
        """Defaults for `train`, where `pretrained` is a model with this `arch`."""
        return {}

    def preset_after(self, start: Any, given: dict[str, Any], language: str) -> Preset | None:
        """In place of the size's, where `pretrained` has the `arch` `start` and reads `language`.

        `given` is the experiment's own `arch`.
        """
        return None

    def sampling_choices(self, decode: Any) -> list[dict[str, float]]:
        """For a voice: values of `decode` to choose among on valid, the liveliest first."""
        return []

    def fitting_seconds(self, arch: Any, train_seconds: float) -> float:
        """About how long `Backend.finished` takes on one core, given this much training audio."""
        return 0

    def weight_shapes(self, arch: Any) -> dict[str, Any]:
        """The `arch` values that two models must share for one to take the other's weights."""
        return {name: value for name, value in arch if "dropout" not in name}

    def can_emit(self, frames: int, tokens: Sequence[int]) -> bool:
        """Whether an utterance with this many stored frames can be trained on these tokens."""
        return True

    def capacity(self, arch: Any) -> Capacity:
        return Capacity()

    def size_of(self, arch: Any) -> str | None:
        """The preset for a saved model. By default, it is the one with the nearest shapes."""
        return None

    def weights_mb(self, arch: Any) -> int:
        """For a model so large that its jobs must ask for more memory."""
        return 0

    @classmethod
    def takes(cls, folder: Path) -> bool:
        """Whether it runs this published model, whose type is in no `published_types`."""
        return False

    def describe(self, folder: Path) -> dict[str, Any]:
        """For one of `published_types`: its `arch`, as model.yaml would have it."""
        raise NotImplementedError

    def published_tokenizer(self, folder: Path) -> Any:
        """For one of `published_types`: its `Tokenizer`."""
        raise NotImplementedError

    def published_text(self, arch: Any) -> dict[str, Any]:
        """For one of `published_types`: its `text` settings, where they differ by model."""
        return {}

    def needed_models(self, arch: Any, decode: Any) -> dict[str, NeededModel]:
        """Other models by purpose, such as "teacher" or "vocoder". The backend opens them by it."""
        return {}

    def stored_features(self, features: Any, arch: Any, codec: str) -> FeatureSettings:
        """What is stored of each utterance. `codec` is the name of the experiment's, if any."""
        return features

    def needs_partners(self, arch: Any) -> bool:
        """Whether each utterance is paired in training with another of the same speaker."""
        return False

    def codec_shape(self, features: Any, arch: Any) -> CodecShape | None:
        """For a family whose models are codecs."""
        return None

    def phases(self, arch: Any) -> list[Phase]:
        return [Phase(1, {})]

    @property
    def is_published(self) -> bool:
        """Whether its models are transformers', or are fine-tuned from those."""
        return bool(self.published_types)

    @property
    def needs_codec(self) -> bool:
        return self.default_codec is not None

    def preset(self, size: str, is_fine_tuned: bool = False) -> Preset:
        preset = self.with_defaults(self.presets[size])
        return preset.for_fine_tuning(self.fine_tuning_rate) if is_fine_tuned else preset

    def with_defaults(self, preset: Preset) -> Preset:
        """They are in the preset, so a run that exists keeps its own: see project/presets.py."""
        preset = preset.under({"text": {"rules": 2}})
        if self.role != "speaks":
            return preset
        judge = {"recognizer": JUDGE} if "recognizer" in self.decode.model_fields else {}
        return preset.under({"tokens": {"reading": 2}, "decode": judge})
