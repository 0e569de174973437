"""The half of a model family that needs torch: building, training and running its model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache
from operator import methodcaller
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

import torch
from torch import Tensor, nn

from voxloom.config.base import Settings
from voxloom.config.data import Conditioning
from voxloom.data.cuts import Cut
from voxloom.families.exporting import Usage
from voxloom.families.layer_cache import LayerCache
from voxloom.families.spec import ModelSpec
from voxloom.training.checkpoints import load_tensors
from voxloom.training.job import TrainingJob
from voxloom.training.optimizers import under
from voxloom.training.task import Task
from voxloom.util.errors import VoxloomError, some
from voxloom.util.plugins import load_object

WEIGHTS = "model.safetensors"
NEW_ROW_NOISE = 0.1
A = TypeVar("A", bound=Settings)
F = TypeVar("F", bound=Settings)
Finder = Callable[[str], Path]  # from a model reference to its folder


class Backend(ABC, Generic[A, F]):
    """Builds and runs the model that a spec describes. A and F are its `arch` and `features`."""

    find_model: Finder = Path  # `backend_for` sets it
    layer_cache = LayerCache()  # the jobs of a fine-tuning set one that has a folder
    fitted_after_training: tuple[str, ...] = ()  # prefixes of the weights that `finished` sets

    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        self.arch = cast(A, spec.settings.arch)
        self.features = cast(F, spec.settings.features)

    @abstractmethod
    def build(self) -> nn.Module:
        """The whole model, untrained. With stages, it has a child named after each."""

    @abstractmethod
    def task(self, stage: str, warmup_steps: int) -> Task:
        """One training job, on a new model."""

    def needed_folder(self, purpose: str) -> Path:
        """The folder of one of `Family.needed_models`."""
        settings = self.spec.settings
        needed = settings.family.needed_models(settings.arch, settings.decode)
        return self.find_model(needed[purpose].reference)

    def load_needed(self, purpose: str) -> nn.Module:
        """One of `Family.needed_models`, on the CPU. It must be of a family that Voxloom has."""
        folder = self.needed_folder(purpose)
        return backend_for(ModelSpec.load(folder), self.find_model).load(folder)

    def tables(self) -> dict[str, list[str]]:
        """Weights that have a row for each token or speaker, and the names of those rows."""
        return {}

    def warnings(self, job: TrainingJob) -> list[str]:
        """Warnings about settings that are known to train badly in this family."""
        return []

    def facts(self) -> dict[str, float]:
        """Figures that follow from the model's shape, and are reported beside its scores."""
        return {}

    def export(self, folder: Path, output: Path) -> list[Path]:
        """Write the saved model in `folder` as ONNX files, and return their paths."""
        raise VoxloomError(f"{folder} holds a {self.spec.settings.model}, which has no export.")

    def export_names(self, folder: Path) -> list[str]:
        """The files that `export` will write, so that a name that is taken is refused at once."""
        return []

    def export_to_transformers(self, folder: Path, output: Path) -> list[Path]:
        raise VoxloomError(
            f"{folder} holds a {self.spec.settings.model}, which transformers has no class for. "
            "Use `--to onnx`."
        )

    def export_to(self, to: str, folder: Path, output: Path, int8: bool) -> list[Path]:
        """Any of `Family.export_formats`. The caller quantises ONNX files."""
        return (self.export if to == "onnx" else self.export_to_transformers)(folder, output)

    def usage(self, folder: Path, to: str) -> Usage | None:
        """For a recogniser: how a runtime is to run this export."""
        return None

    @cached_property
    def exported_model(self) -> Callable[[Path], Any]:
        """`load`, once for all the steps of an export."""
        return lru_cache(1)(self.load)

    def saved_weights(self, folder: Path) -> dict[str, Tensor]:
        if not (folder / WEIGHTS).is_file():
            raise VoxloomError(f"{folder} has no {WEIGHTS}. Copy the whole folder.")
        return load_tensors(folder / WEIGHTS)[0]

    def load(self, folder: Path, device: str = "cpu") -> nn.Module:
        return self.filled(self.build, folder, device)

    def filled(
        self, build: Callable[[], nn.Module], folder: Path, device: str, copies: bool = True
    ) -> nn.Module:
        """What `build` gives, with copies of the folder's weights or with those very tensors."""
        if device != "cpu" and not (device.startswith("cuda") and torch.cuda.is_available()):
            raise VoxloomError(f'Torch has no device "{device}" on this machine. Use "cpu".')
        with torch.inference_mode(False):  # a model may be loaded when it is first called
            model, cure = build(), "Copy the folder again."
            _load_exactly(model, self.saved_weights(folder), folder, cure, copies)
        return model.to(device).eval()

    def start_from(self, folder: Path, modules: dict[str, nn.Module], stage: str) -> int:
        """Load another model's weights to fine-tune them. Returns how many table rows are new."""
        source = backend_for(ModelSpec.load(folder, self.spec.settings.model), self.find_model)
        if source.spec.codec != self.spec.codec:
            raise VoxloomError(
                f"{folder} was trained on another codec's tokens. Set `codec: {folder / 'codec'}`."
            )
        if _input_signature(source.spec) != _input_signature(self.spec):
            raise VoxloomError(
                f"{folder} is a {source.spec.settings.family.label} on features {source.features}, "
                "and cannot be fine-tuned as this model. Use the same `features`."
            )
        prefix = f"{stage}." if stage else ""
        saved, initial = under(prefix, source.saved_weights(folder)), modules["model"].state_dict()
        is_fitted = methodcaller("startswith", self.fitted_after_training)
        saved = {key: values for key, values in saved.items() if not is_fitted(key)}
        saved |= {key: values for key, values in initial.items() if is_fitted(key)}
        new_names: set[str] = set()
        for key, names in self.tables().items():
            local_key, known = key.removeprefix(prefix), source.tables().get(key, [])
            if (
                local_key in saved
                and local_key in initial
                and saved[local_key].shape == (len(known), *initial[local_key].shape[1:])
            ):
                new_names.update(set(names) - set(known))
                saved[local_key] = _rows_by_name(saved[local_key], known, names, initial[local_key])
        cure = "Give this experiment the `size` and `arch` that its model.yaml describes."
        _load_exactly(modules["model"], saved, folder, cure)
        for name, module in modules.items():
            if name != "model" and (path := folder / f"{name}.safetensors").exists():
                _load_exactly(module, load_tensors(path)[0], path, cure)
        return len(new_names)

    def start_from_codec(self, folder: Path, modules: dict[str, nn.Module]) -> None:
        """For a new model over the tokens of the codec in `folder`: take what it needs of that."""

    def finished(
        self, weights: dict[str, Tensor], train: Iterable[Cut], is_blend: bool = False
    ) -> dict[str, Tensor]:
        """The averaged or blended weights, with whatever is then fitted to the training data."""
        return weights

    def blend(self, start: Path, tuned: dict[str, Tensor], share: float) -> dict[str, Tensor]:
        """Weights `share` of the way from the start's to the tuned (WiSE-FT, arXiv 2109.01903).

        What the start lacks, such as a new token's row, stays as it was tuned.
        """
        source = backend_for(ModelSpec.load(start, self.spec.settings.model), self.find_model)
        before, known, blended = source.saved_weights(start), source.tables(), dict(tuned)
        for key, names in self.tables().items():
            if key in before and key in known and len(before[key]) == len(known[key]):
                pairs = zip(_row_numbers(known[key], names), tuned[key], strict=True)
                before[key] = torch.stack([before[key][n] if n >= 0 else row for n, row in pairs])
        unblended = *self.spec.settings.family.only_for_training, *self.fitted_after_training
        for key, values in tuned.items():
            is_used = not key.startswith(unblended)
            if is_used and values.is_floating_point() and before[key].shape == values.shape:
                start_values = before[key].to(values)
                if not start_values.equal(values):  # a frozen weight needs no second copy
                    blended[key] = start_values.lerp(values, self.share_of(key, share))
        return blended

    def share_of(self, key: str, share: float) -> float:
        """How much of this tuned weight a blend takes."""
        return share


def backend_for(spec: ModelSpec, find_model: Finder = Path) -> Backend[Any, Any]:
    kind = spec.settings.family.backend
    backend = (load_object(kind) if isinstance(kind, str) else kind)(spec)
    backend.find_model = find_model
    return backend


def _row_numbers(known: list[str], names: list[str]) -> list[int]:
    """Each name's row among the known ones, or -1."""
    if names[: len(known)] == known:  # an imported table may hold a name twice
        return [*range(len(known)), *[-1] * (len(names) - len(known))]
    numbers = {name: index for index, name in enumerate(known)}
    return [numbers.get(name, -1) for name in names]


def _rows_by_name(saved: Tensor, known: list[str], names: list[str], initial: Tensor) -> Tensor:
    """Reorder a table's rows by name. A new name starts from the mean of the known rows, so as an
    output it is never likelier than the best known token, and the transcripts do not change."""
    indices, mean = _row_numbers(known, names), saved.mean(0)
    # A little of the random initial row tells the new names apart from the first step on.
    rows = [
        saved[index] if index >= 0 else mean + NEW_ROW_NOISE * row
        for index, row in zip(indices, initial, strict=True)
    ]
    return torch.stack(rows)


def _input_signature(spec: ModelSpec) -> tuple[object, ...]:
    features = spec.settings.features.model_dump(exclude=set(Conditioning.model_fields))
    return spec.settings.family.label, features


def _load_exactly(
    module: nn.Module, saved: dict[str, Tensor], source: Path, cure: str, copies: bool = True
) -> None:
    wanted = {key: values.shape for key, values in module.state_dict().items()}
    found = {key: values.shape for key, values in saved.items()}
    if wrong := [key for key in wanted | found if wanted.get(key) != found.get(key)]:
        raise VoxloomError(
            f"The weights in {source} do not fit the model: {some(wrong, 3)}. {cure}"
        )
    module.load_state_dict(saved, assign=not copies)
