"""`origin.json`: what a saved model was made from, for the model card of its exports."""

from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from voxloom.config.paths import ORIGIN
from voxloom.families.model_folder import model_checksums
from voxloom.util.errors import check_format
from voxloom.util.files import read_json, reading, write_json

FORMAT = 1


@dataclass(frozen=True)
class Origin:
    """It names no corpus, path or speaker. What is not known is empty."""

    base_model: str = ""  # the model on the hub that it descends from
    license: str = ""  # that model's
    languages: list[str] = field(default_factory=list)
    hours: float = 0.0  # of its own training audio, without augmented copies
    note: str = ""  # why a fine-tuning kept its start

    def save(self, folder: Path) -> None:
        write_json(folder / ORIGIN, {"format": FORMAT, **asdict(self)})

    @classmethod
    def of(cls, folder: Path, hub_name: str = "") -> "Origin":
        """Of a saved model, or of a published one as its own card describes it."""
        if ORIGIN in model_checksums(folder).files and (path := folder / ORIGIN).is_file():
            with reading(path, "Delete it: the model does not depend on it."):
                fields = read_json(path)
                check_format(fields.pop("format"), FORMAT, path)
                return cls(**fields)
        from huggingface_hub.repocard import metadata_load

        card = {}
        with suppress(Exception):  # any README.md may lie there, and YAML has errors of its own
            card = metadata_load(folder / "README.md") or {}
        texts = {key: value for key, value in card.items() if isinstance(value, str)}
        return cls(
            hub_name.partition("@")[0] or texts.get("base_model", ""), texts.get("license", "")
        )
