"""What the importers of other toolkits' checkpoints share."""

import os
import pickle
import zipfile
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from re import Match, sub
from typing import Any

import torch
from torch import Tensor

from voxloom.families.spec import ModelSpec
from voxloom.training.checkpoints import save_tensors
from voxloom.util.errors import VoxloomError
from voxloom.util.files import atomic

Weights = dict[str, Tensor]
Rules = Sequence[tuple[str, str | Callable[[Match[str]], str]]]
# A trainer's saved options often hold paths, which are unpickled as empty stubs.
_PATHS = [f"pathlib{m}.{system}Path" for m in ("", "._local") for system in ("Posix", "Windows")]


class _Ignored:
    def __init__(self, *parts: object) -> None:
        pass


def read_tensors(path: Path) -> Any:
    """Load a checkpoint with an unpickler that builds only tensors, numbers and containers."""
    stand_ins: list[Any] = [(_Ignored, name) for name in _PATHS]
    try:
        with torch.serialization.safe_globals(stand_ins):
            return torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, zipfile.BadZipFile, LookupError):
        raise VoxloomError(
            f"{path} is damaged, or holds more than tensors and numbers, which could run code. "
            "Copy it again, from a source that you trust."
        ) from None


def read_weights(path: Path, cure: str) -> Weights:
    """The weights under a checkpoint's "model" key."""
    saved = read_tensors(path)
    weights = saved.get("model") if isinstance(saved, dict) else None
    if not isinstance(weights, dict) or not all(isinstance(v, Tensor) for v in weights.values()):
        raise VoxloomError(f'{path} has no weights under "model". {cure}')
    return {str(key).removeprefix("module."): values for key, values in weights.items()}


def renamed(key: str, rules: Rules) -> str:
    for pattern, replacement in rules:
        key = sub(pattern, replacement, key)
    return key


def refuse_used_folder(output: Path) -> None:
    if os.path.lexists(output) and (not output.is_dir() or any(output.iterdir())):
        raise VoxloomError(f"{output} exists, and is left as it is. Name a new folder.")


def write_model(spec: ModelSpec, modules: dict[str, Weights], output: Path) -> None:
    refuse_used_folder(output)  # again, as a download and a conversion take a while
    # An empty folder that exists is filled in place, because it may be the working directory.
    with nullcontext(output) if output.exists() else atomic(output) as folder:
        spec.save(folder, with_decode=True)
        for name, weights in modules.items():
            save_tensors(folder / f"{name}.safetensors", weights, {})
