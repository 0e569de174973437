"""A training's folder: who may write to it, and how runs move into and out of it.

No checkpoint is ever deleted here. A run that must make room is set aside.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from voxloom.config.paths import MODEL_FILES, RunPaths
from voxloom.training.provenance import (
    NAME,
    Provenance,
    averaged_files,
    averaged_path,
    provenance_path,
)
from voxloom.util import locks
from voxloom.util.errors import VoxloomError
from voxloom.util.files import PARTIAL, atomic, remove
from voxloom.util.ownership import have_same_bytes, new_place

LOCK_WAIT_SECONDS = 15  # a trainer that was just interrupted may still be saving


@contextmanager
def locked(paths: RunPaths) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            stack.enter_context(locks.locked(paths.lock, LOCK_WAIT_SECONDS))
        except locks.BusyError:
            raise VoxloomError(
                f"Another trainer is running in {paths.folder}. Wait for it or stop it; "
                "its lock goes when it does."
            ) from None
        yield


def is_running(paths: RunPaths) -> bool:
    return locks.is_locked(paths.lock)


def clear_last_attempt(paths: RunPaths) -> None:
    for leftover in [*paths.checkpoints.glob(f".*{PARTIAL}"), *paths.checkpoints.glob(".tmp*")]:
        if not leftover.is_dir() or leftover.name.startswith(f".{paths.spec.name}."):
            remove(leftover)
    remove(paths.live)
    paths.live.mkdir()


def _logs(paths: RunPaths) -> list[Path]:
    notes = paths.verdict, paths.dropped, paths.pace, paths.trained_on
    return [paths.metrics, paths.tensorboard, paths.log, paths.samples, *notes]


def has_run(paths: RunPaths) -> bool:
    """Whether a training has left weights here, as checkpoints or as the saved model."""
    return bool(any(paths.checkpoints.glob("step-*")) or Provenance.read(paths))


def set_aside(paths: RunPaths) -> Path | None:
    """Move the run out of the way, and return where to. None if there was nothing to keep."""
    saved = sorted(paths.checkpoints.glob("step-*"))
    if not has_run(paths) and not averaged_files(paths) and not _has_only_copy_of_model(paths):
        for path in paths.identity, paths.spec, paths.verdict, paths.dropped:
            remove(path)
        return None
    target = RunPaths(new_place(paths.set_aside))
    target.checkpoints.mkdir()
    # The record is copied first and removed last, so that a kill leaves no checkpoint without one.
    for path in filter(Path.exists, [paths.identity, paths.spec]):
        link(path, target.checkpoints / path.name)
    _link_model(paths, target)
    logs = zip([*_logs(paths), paths.failed], [*_logs(target), target.failed], strict=True)
    for path, destination in *logs, *((path, target.checkpoints / path.name) for path in saved):
        if path.exists():
            destination.parent.mkdir(exist_ok=True)
            path.rename(destination)
    forget_model(paths)
    for path in paths.finished, paths.spec, paths.identity:
        remove(path)
    return target.folder


def set_aside_model(paths: RunPaths) -> Path | None:
    """Keep a copy of the saved model and its scores, and leave the run where it is. None if there
    is no model, or it has been set aside already."""
    if not averaged_files(paths) and not _has_only_copy_of_model(paths):
        return None
    target = RunPaths(new_place(paths.set_aside))
    _link_model(paths, target)
    return target.folder


def forget_model(paths: RunPaths) -> None:
    """The saved model no longer stands for this folder's run."""
    for path in provenance_path(paths), *averaged_files(paths):
        remove(path)


def _link_model(paths: RunPaths, target: RunPaths) -> None:
    """The model stays in use until another is saved, so it is not moved."""
    for path in paths.experiment / "model", paths.experiment / "eval", provenance_path(paths):
        if path.exists():
            link(path, target.folder / path.name)
    for path in averaged_files(paths):
        link(path, target.checkpoints / path.name)


def _has_only_copy_of_model(paths: RunPaths) -> bool:
    model = paths.experiment / "model"
    names = [name for name in MODEL_FILES if (model / name).is_file()]
    patterns = "set-aside/*/model", "*/set-aside/*/model"
    copies = (copy for pattern in patterns for copy in paths.experiment.glob(pattern))
    return bool(names) and not any(
        all(have_same_bytes(model / name, copy / name) for name in names) for copy in copies
    )


def keep_averaged(provenance: Provenance, paths: RunPaths) -> None:
    """Put a saved model's weights among the checkpoints, where Snakemake deletes nothing."""
    files = {
        averaged_path(paths, f"{module}.safetensors"): path
        for module, path in provenance.modules.items()
    }
    for target, source in files.items():
        if target != source:
            link(source, target)
    replace(provenance, weights=list(files)).write(averaged_path(paths, NAME))


def set_aside_later_steps(paths: RunPaths, last_step: int) -> Path | None:
    if not (later := [step for step in paths.saved_steps() if step > last_step]):
        return None
    target = new_place(paths.set_aside)
    for path in filter(Path.exists, [paths.metrics, paths.identity]):
        shutil.copy(path, target)
    for step in later:
        paths.checkpoint(step).rename(target / paths.checkpoint(step).name)
    return target


def take_over(source: RunPaths, paths: RunPaths) -> None:
    """Fill an empty folder with another folder's run, which stays where it is."""
    paths.checkpoints.mkdir(parents=True, exist_ok=True)
    for path, destination in zip(_logs(source), _logs(paths), strict=True):
        if path.exists():  # copied, because logs are appended to
            with atomic(destination) as partial:
                (shutil.copytree if path.is_dir() else shutil.copyfile)(path, partial)
    for path in source.identity, source.spec, *map(source.checkpoint, source.saved_steps()[::-1]):
        if path.exists():
            link(path, paths.checkpoints / path.name)


def link(source: Path, target: Path) -> None:
    """A copy that takes no room where the file system has hard links. For files that are only
    ever replaced, never written in place."""

    def link_or_copy(file: str | Path, destination: str | Path) -> None:
        try:
            os.link(Path(file).resolve(), destination)
        except OSError:
            shutil.copyfile(file, destination)

    with atomic(target) as partial:
        if source.is_dir():
            unfinished = shutil.ignore_patterns(f".*{PARTIAL}")  # of a job that is running
            shutil.copytree(source, partial, True, unfinished, link_or_copy)
        else:
            link_or_copy(source, partial)
