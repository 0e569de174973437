"""What the stages ask of a model family."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path

import torch
from torch import Tensor, nn

from voxloom.blueprint import Blueprint
from voxloom.config.base import Settings
from voxloom.errors import VoxloomError, some
from voxloom.files import Record
from voxloom.training.checkpoints import load_tensors
from voxloom.training.job import Job
from voxloom.training.optimizers import under
from voxloom.training.task import Task

WEIGHTS = "model.safetensors"


class Recipe(ABC):
    def __init__(self, blueprint: Blueprint) -> None:
        self.blueprint = blueprint

    @abstractmethod
    def build(self) -> nn.Module:
        """The whole model, untrained. With stages, it has a child named after each."""

    @abstractmethod
    def task(self, stage: str, warmup_steps: int) -> Task:
        """One training job, on a new model."""

    @abstractmethod
    def tables(self) -> dict[str, list[str]]:
        """Weights that have a row for each token or speaker, and the names of those rows."""

    @abstractmethod
    def decode(
        self, model: nn.Module, cuts: Iterable[Record], settings: Settings
    ) -> Iterator[Record]:
        """A record for each stored cut, with its `id`, `reference` and `hypothesis`."""

    def warnings(self, job: Job) -> list[str]:
        """What this family knows to go wrong with these settings."""
        return []

    def facts(self) -> dict[str, float]:
        """Figures that follow from the model's shape, and stand beside its scores."""
        return {}

    def load(self, folder: Path, device: str = "cpu") -> nn.Module:
        if not (folder / WEIGHTS).is_file():
            raise VoxloomError(f"{folder} has no {WEIGHTS}. Copy the whole folder.")
        if device != "cpu" and not (device.startswith("cuda") and torch.cuda.is_available()):
            raise VoxloomError(f'Torch has no device "{device}" on this machine. Use "cpu".')
        model = self.build()
        _load_exactly(model, load_tensors(folder / WEIGHTS)[0], folder, "Copy the folder again.")
        return model.to(device).eval()

    def start_from(self, folder: Path, module: nn.Module, stage: str) -> int:
        """Fine-tuning: rows follow their token's name. Returns how many names are new."""
        source = recipe_for(Blueprint.load(folder))
        theirs, ours = source.blueprint.settings, self.blueprint.settings
        if (theirs.model, theirs.features) != (ours.model, ours.features):
            raise VoxloomError(
                f"`init_from` is {folder}, a {theirs.model} on features {theirs.features}. "
                "Give this experiment the same `model` and `features`."
            )
        prefix = f"{stage}." if stage else ""
        saved, fresh = under(prefix, source.load(folder).state_dict()), module.state_dict()
        new_names: set[str] = set()
        for key, names in self.tables().items():
            own = key.removeprefix(prefix)
            if own in saved and own in fresh and saved[own].shape[1:] == fresh[own].shape[1:]:
                rows = dict(zip(source.tables()[key], saved[own], strict=True))
                new_names.update(set(names) - set(rows))
                saved[own] = torch.stack(
                    [rows.get(n, r) for n, r in zip(names, fresh[own], strict=True)]
                )
        _load_exactly(module, saved, folder, "Give this experiment the `arch` in its model.yaml.")
        return len(new_names)


def recipe_for(blueprint: Blueprint) -> Recipe:
    module = importlib.import_module(f"voxloom.recipes.{blueprint.settings.model}")
    recipe: Recipe = module.RECIPE(blueprint)
    return recipe


def _load_exactly(module: nn.Module, saved: dict[str, Tensor], folder: Path, cure: str) -> None:
    wanted = {key: values.shape for key, values in module.state_dict().items()}
    found = {key: values.shape for key, values in saved.items()}
    if wrong := [key for key in wanted | found if wanted.get(key) != found.get(key)]:
        raise VoxloomError(
            f"The weights in {folder} do not fit the model: {some(wrong, 3)}. {cure}"
        )
    module.load_state_dict(saved)
