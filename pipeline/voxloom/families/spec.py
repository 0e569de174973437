"""All of a model but its weights: `model.yaml`, the tokenizer, and its speakers or codec."""

from dataclasses import dataclass, replace
from pathlib import Path

import yaml

from voxloom.config.base import SettingError, Settings
from voxloom.config.paths import is_published
from voxloom.families.base import CodecShape, Family
from voxloom.families.settings import FORMAT, ModelSettings, read_model_yaml
from voxloom.text.tokenizers.base import Tokenizer
from voxloom.text.tokenizers.phonemes import load_tokenizer
from voxloom.util.errors import VoxloomError
from voxloom.util.files import read_json, reading, write_json, write_text

SPEAKERS_FORMAT = 1


@dataclass(frozen=True)
class ModelSpec:
    """What a backend needs to build a model."""

    settings: ModelSettings
    tokenizer: Tokenizer
    longest_seconds: float  # of the utterances that it was trained on
    speakers: tuple[str, ...] = ()  # those that it has a vector for
    codec: CodecShape | None = None

    def for_decoding(self, decode: Settings) -> "ModelSpec":
        try:
            arch = self.settings.family.decoding_arch(self.settings.arch, decode)
        except SettingError as error:
            raise VoxloomError(f"`{error.name}` {error}") from None
        settings = self.settings.model_copy(update={"arch": arch, "decode": decode})
        return replace(self, settings=settings)

    def after_training(self) -> "ModelSpec":
        return replace(self, settings=self.settings.after_training())

    def save(self, folder: Path, with_decode: bool = False) -> None:
        record = {"format": FORMAT, **self.settings.described()}
        if with_decode and (
            decode := self.settings.decode.model_dump(mode="json", exclude_defaults=True)
        ):
            record["decode"] = decode
        record["longest_seconds"] = round(self.longest_seconds, 2)
        write_text(folder / "model.yaml", yaml.safe_dump(record, sort_keys=False))
        if self.speakers:
            names = {"format": SPEAKERS_FORMAT, "names": self.speakers}
            write_json(folder / "speakers.json", names)
        if self.codec:
            self.codec.save(folder)
        self.tokenizer.save(folder)

    @classmethod
    def load(cls, folder: Path, model: str | None = None) -> "ModelSpec":
        settings, longest = read_model_yaml(folder, model)
        family = settings.family
        speakers = _read_speakers(folder / "speakers.json") if family.has_speakers else ()
        codec = CodecShape.load(folder) if family.needs_codec else None
        return cls(settings, tokenizer_of(folder, family), longest, speakers, codec)


def tokenizer_of(folder: Path, family: Family) -> Tokenizer:
    """The tokenizer of a saved or a published model."""
    if is_published(folder):
        return family.published_tokenizer(folder)
    return load_tokenizer(folder, needs_front_end=family.role == "speaks")


def _read_speakers(path: Path) -> tuple[str, ...]:
    if not path.is_file():
        raise VoxloomError(f"{path.parent} has no {path.name}. Copy the whole folder again.")
    with reading(path, "Copy it again."):
        return tuple(read_json(path)["names"])
