"""All that a model is, but its weights: `model.yaml` and the tokenizer beside it."""

from dataclasses import dataclass
from pathlib import Path

import yaml

from voxloom.config.load import read_yaml, validate
from voxloom.config.schema import ModelSettings
from voxloom.errors import VoxloomError, check_format
from voxloom.files import write_text
from voxloom.text.tokenizer import Tokenizer

FORMAT = 1


@dataclass(frozen=True)
class Blueprint:
    settings: ModelSettings
    tokenizer: Tokenizer
    longest_seconds: float  # of the utterances that it was trained on

    def save(self, folder: Path) -> None:
        # Every value is spelled out, so that no later preset can change a saved model.
        settings = self.settings.model_dump(mode="json", include={"model", "features", "arch"})
        about = {"format": FORMAT, **settings, "longest_seconds": round(self.longest_seconds, 2)}
        write_text(folder / "model.yaml", yaml.safe_dump(about, sort_keys=False))
        self.tokenizer.save(folder)

    @classmethod
    def load(cls, folder: Path) -> "Blueprint":
        path = folder / "model.yaml"
        for needed in path, folder / "tokens.txt":
            if not needed.is_file():
                raise VoxloomError(
                    f"{folder} is not a saved model: it has no {needed.name}. "
                    "Give a whole folder such as results/experiments/NAME/model."
                )
        about = read_yaml(path, {})
        try:
            check_format(int(about.pop("format")), FORMAT, path)
            longest, tokenizer = float(about.pop("longest_seconds")), Tokenizer.load(folder)
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise VoxloomError(f"{folder} is damaged ({error}). Copy it again.") from None
        return cls(validate(ModelSettings, about, str(path)), tokenizer, longest)
