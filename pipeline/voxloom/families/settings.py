"""The settings that describe one model, in a config and in a saved model's `model.yaml`."""

from pathlib import Path
from typing import Any, Self

from pydantic import Field, SerializeAsAny, ValidationInfo, field_validator, model_validator

from voxloom.config.base import Settings
from voxloom.config.data import FeatureSettings
from voxloom.config.load import read_yaml, validate
from voxloom.config.paths import is_published
from voxloom.families.base import Family
from voxloom.families.huggingface.family import read_json_object
from voxloom.families.registry import (
    BUILT_IN,
    canonical_name,
    family_class,
    family_named,
    installed,
    published_types,
)
from voxloom.migrate.settings import upgraded_settings
from voxloom.util.errors import VoxloomError, check_format

FORMAT = 3
PUBLISHED_SECONDS = 30.0  # the longest utterance that a published model is taken to know
DESCRIBED = {"model", "encoder", "streaming", "features", "arch"}  # the keys of model.yaml


class FamilyChoice(Settings):
    """The keys that choose a family and its variant."""

    model: str
    """The model family: a built-in one, an installed one, or `module:Class`."""
    encoder: str | None = None
    """A recogniser's encoder."""
    streaming: bool | None = None
    """Whether a recogniser writes while the audio arrives."""

    @field_validator("model")
    @classmethod
    def _known_family(cls, name: str) -> str:
        family_class(name := canonical_name(name))
        return name

    @model_validator(mode="after")
    def _known_variant(self) -> Self:
        family_named(self.model, self.encoder, self.streaming)
        return self

    @property
    def family(self) -> Family:
        return family_named(self.model, self.encoder, self.streaming)


def chosen_family(given: dict[str, Any]) -> Family | None:
    """The family that these keys choose, or None if they are wrong: validation reports that."""
    try:
        choice = {key: given.get(key) for key in FamilyChoice.model_fields}
        return FamilyChoice.model_validate(choice).family
    except ValueError:
        return None


class ModelSettings(FamilyChoice):
    """What it takes to build a model and run it."""

    features: SerializeAsAny[FeatureSettings] = Field(default={}, validate_default=True)
    """What the model hears. The keys are the family's."""
    arch: SerializeAsAny[Settings] = Field(default={}, validate_default=True)
    """Single values that override the size's. The keys are the family's."""
    decode: SerializeAsAny[Settings] = Field(default={}, validate_default=True)
    """How text is searched for, or audio made. The keys are the family's."""

    @field_validator("features", "arch", "decode", mode="before")
    @classmethod
    def _of_the_family(cls, given: Any, info: ValidationInfo) -> Any:
        if not (family := chosen_family(info.data)):
            return FeatureSettings()
        return getattr(family, str(info.field_name)).model_validate(given)

    @model_validator(mode="after")
    def _arch_fits_features(self) -> Self:
        self.family.check(self.features, self.arch)
        self.family.decoding_arch(self.arch, self.decode)
        return self

    def after_training(self) -> Self:
        return self.model_copy(update={"arch": self.family.trained_arch(self.arch)})

    def described(self) -> dict[str, Any]:
        """Every value is spelled out, so that no later preset can change a saved model."""
        return self.model_dump(mode="json", include=DESCRIBED, exclude_none=True)


def read_model_yaml(folder: Path, model: str | None = None) -> tuple[ModelSettings, float]:
    """A saved model's settings, and the seconds of the longest utterance that it trained on.

    A published model is read by the family `model`, if that takes its type.
    """
    if is_published(folder):
        return _read_published(folder, model), PUBLISHED_SECONDS
    path = folder / "model.yaml"
    for needed in path, folder / "tokens.txt":
        if not needed.is_file():
            raise VoxloomError(
                f"{folder} is not a saved model: it has no {needed.name}. "
                "Give a whole folder such as results/experiments/NAME/model."
            )
    record = read_yaml(path, {})
    try:
        check_format(version := int(record.pop("format")), FORMAT, path)
        longest = float(record.pop("longest_seconds"))
    except (KeyError, TypeError, ValueError) as error:
        raise VoxloomError(f"{path} is damaged ({error}). Copy it again.") from None
    _refuse_own_code(str(record.get("model")), folder)
    return validate(ModelSettings, upgraded_settings(record, version), str(path)), longest


def _read_published(folder: Path, model: str | None) -> ModelSettings:
    kind = str(read_json_object(folder / "config.json").get("model_type"))
    if kind not in (known := published_types([*filter(None, [model]), *BUILT_IN])):
        known = published_types(installed())  # this imports other packages
    name = known.get(kind) or next((n for n in BUILT_IN if family_class(n).takes(folder)), None)
    if not name:
        raise VoxloomError(
            f"{folder} is a transformers model of type {kind}. Voxloom fine-tunes and runs "
            "recognisers that AutoModelForCTC or AutoModelForSpeechSeq2Seq loads, with their "
            "preprocessor_config.json. docs/extending.md says how to add another kind."
        )
    record = {"model": name, "arch": family_named(name).describe(folder)}
    return validate(ModelSettings, record, str(folder))


def _refuse_own_code(model: str, folder: Path) -> None:
    """A model from elsewhere is data: opening it must not run a file that came with it."""
    module = Path(*model.partition(":")[0].split(".")).resolve()
    files = module.with_name(f"{module.name}.py"), module
    if ":" in model and module.is_relative_to(folder.resolve()) and any(map(Path.exists, files)):
        raise VoxloomError(
            f"{folder / 'model.yaml'} names code in the model's own folder ({model}), which "
            "Voxloom never runs. If you trust it, move it into your project and run from there."
        )
