"""A training's folder: who may write to it, and how runs move into and out of it.

No checkpoint is ever deleted here. A run that must make room is set aside.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path

from voxloom.config.paths import RunPaths
from voxloom.util import locks
from voxloom.util.errors import VoxloomError
from voxloom.util.files import PARTIAL, atomic, remove

LOCK_WAIT_SECONDS = 15  # a trainer that was just interrupted may still be saving


@contextmanager
def locked(paths: RunPaths) -> Iterator[None]:
    with ExitStack() as held:
        try:
            held.enter_context(locks.locked(paths.lock, LOCK_WAIT_SECONDS))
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
    notes = paths.verdict, paths.dropped, paths.pace
    return [paths.metrics, paths.tensorboard, paths.log, paths.samples, *notes]


def set_aside(paths: RunPaths) -> Path | None:
    """Move the run out of the way, and return where to. None if there was nothing to keep."""
    saved = sorted(paths.checkpoints.glob("step-*"))
    results = [paths.experiment / name for name in ("model", "eval")]
    if not saved and not (paths.identity.exists() and (results[0] / "model.yaml").exists()):
        for path in paths.identity, paths.spec, paths.verdict, paths.dropped:
            remove(path)
        return None
    target = RunPaths(_new_place(paths))
    target.checkpoints.mkdir()
    # The record is copied first and removed last, so that a kill leaves no checkpoint without one.
    for path in filter(Path.exists, [paths.identity, paths.spec]):
        link(path, target.checkpoints / path.name)
    for path in filter(Path.exists, results):
        link(path, target.folder / path.name)
    logs = zip([*_logs(paths), paths.failed], [*_logs(target), target.failed], strict=True)
    for path, place in *logs, *((path, target.checkpoints / path.name) for path in saved):
        if path.exists():
            place.parent.mkdir(exist_ok=True)
            path.rename(place)
    for path in paths.finished, paths.spec, paths.identity:
        remove(path)
    return target.folder


def set_aside_later_steps(paths: RunPaths, last_step: int) -> Path | None:
    if not (later := [step for step in paths.saved_steps() if step > last_step]):
        return None
    target = _new_place(paths)
    for path in filter(Path.exists, [paths.metrics, paths.identity]):
        shutil.copy(path, target)
    for step in later:
        paths.checkpoint(step).rename(target / paths.checkpoint(step).name)
    return target


def take_over(source: RunPaths, paths: RunPaths) -> None:
    """Fill an empty folder with another folder's run, which stays where it is."""
    paths.checkpoints.mkdir(parents=True, exist_ok=True)
    for path, place in zip(_logs(source), _logs(paths), strict=True):
        if path.exists():  # copied, because logs are appended to
            with atomic(place) as partial:
                (shutil.copytree if path.is_dir() else shutil.copyfile)(path, partial)
    for path in source.identity, source.spec, *map(source.checkpoint, source.saved_steps()[::-1]):
        link(path, paths.checkpoints / path.name)


def link(source: Path, target: Path) -> None:
    """A copy that takes no room where the file system has hard links. For files that are only
    ever replaced, never written in place."""

    def link_or_copy(file: str | Path, place: str | Path) -> None:
        try:
            os.link(file, place)
        except OSError:
            shutil.copyfile(file, place)

    with atomic(target) as partial:
        if source.is_dir():
            shutil.copytree(source, partial, symlinks=True, copy_function=link_or_copy)
        else:
            link_or_copy(source, partial)


def _new_place(paths: RunPaths) -> Path:
    number = 1 + len(list(paths.set_aside.glob("*")))
    place = paths.set_aside / f"{number}-{datetime.now().astimezone():%Y-%m-%d-%H%M%S}"
    place.mkdir(parents=True)
    return place
