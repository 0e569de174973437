"""A failing batch, saved with what it takes to run it again on another machine."""

import shlex
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from voxloom.data.batches import Batch
from voxloom.training.job import TrainingJob
from voxloom.util.errors import VoxloomError, check_format
from voxloom.util.files import atomic, read_json, write_json

FORMAT = 1
WEIGHTS = "weights.safetensors"


@dataclass(frozen=True)
class Failure:
    """When and why a saved batch failed, with the settings needed to rebuild its task."""

    stage: str
    step: int
    warmup_steps: int
    cause: str


def save(job: TrainingJob, batch: Batch, step: int, rank: int, cause: str) -> Path:
    folder = job.paths.failed / f"step-{step}-rank-{rank}"
    arrays = {name: np.ascontiguousarray(values) for name, values in batch.arrays.items()}
    failure = Failure(job.stage, step, job.warmup_steps, cause)
    with atomic(folder) as partial:
        shutil.copytree(job.paths.spec, partial)
        record = {"format": FORMAT, "names": batch.names, **asdict(failure)}
        write_json(partial / "failure.json", record)
        save_file(arrays, partial / "batch.safetensors")
    return folder


def load(folder: Path) -> tuple[Batch, Failure]:
    try:
        record, arrays = read_json(folder / "failure.json"), load_file(folder / "batch.safetensors")
    except (OSError, ValueError, SafetensorError):
        raise VoxloomError(
            f"{folder} is not a saved batch. Give a folder under an experiment's `failed/`."
        ) from None
    check_format(record.pop("format"), FORMAT, folder)
    return Batch(record.pop("names"), **arrays, extra={}), Failure(**record)


def add_last_checkpoint(job: TrainingJob, folder: Path) -> None:
    """In place of the weights that it failed with, where those cannot be had."""
    for step in job.paths.saved_steps()[-1:]:
        shutil.copyfile(job.paths.checkpoint(step), folder / WEIGHTS)


def how_to_replay(folder: Path) -> str:
    command = f"voxloom replay {shlex.quote(str(folder))}"
    return f"To learn whether the data or the environment is at fault, run: {command}"
