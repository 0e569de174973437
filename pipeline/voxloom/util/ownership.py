"""Which files Voxloom wrote, in folders where users keep their own too.

A file may be replaced only while it has the checksum that was recorded when it was written. Any
other is set aside or left alone.
"""

import fcntl
import hashlib
import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import cached_property
from pathlib import Path

from voxloom.util.errors import check_format, some
from voxloom.util.files import read_json, sync, write_json

log = logging.getLogger(__name__)
FORMAT = 1
SET_ASIDE = "set-aside"


def sha256(path: Path) -> str:
    """Empty for anything but a file."""
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def have_same_bytes(first: Path, second: Path) -> bool:
    if not (first.is_file() and second.is_file()):
        return False
    return first.stat().st_size == second.stat().st_size and sha256(first) == sha256(second)


class Checksums:
    """The hidden file that lists what Voxloom wrote into a folder, for one `purpose`."""

    def __init__(self, folder: Path, purpose: str) -> None:
        self.folder, self.path = folder, folder / f".voxloom-{purpose}.json"

    @cached_property
    def files(self) -> dict[str, list[str]]:
        """Each file's path from the folder, and the checksums that it may have. It has two while
        it is being replaced, and none if a release that kept no checksums wrote it."""
        try:
            stored = read_json(self.path)
            check_format(stored["format"], FORMAT, self.path)
            # The list travels with a model from elsewhere, and must not reach out of its folder.
            return {
                name: list(checksums)
                for name, checksums in stored["files"].items()
                if Path(name).parts and not {"/", ".."} & set(Path(name).parts)
            }
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return {}  # so nothing counts as Voxloom's

    def is_unedited(self, name: str) -> bool:
        return bool(self.files.get(name)) and sha256(self.folder / name) in self.files[name]

    def update(self, files: Mapping[str, list[str]], forgotten: Iterable[str] = ()) -> None:
        with _exclusively(self.folder):
            self.__dict__.pop("files", None)  # another process may have added some
            known = {name: self.files[name] for name in self.files.keys() - set(forgotten)}
            self.files = dict(sorted((known | dict(files)).items()))
            if self.files:
                write_json(self.path, {"format": FORMAT, "files": self.files})
            else:
                self.path.unlink(missing_ok=True)

    def adopt(self, names: Iterable[str], written: float) -> None:
        """List files that an earlier release wrote by this time. A newer one gets no checksum."""
        paths = {name: self.folder / name for name in names}
        self.update(
            {
                name: [sha256(path)] if path.stat().st_mtime <= written else []
                for name, path in paths.items()
            }
        )

    def move_in(self, staging: Path, names: list[str]) -> None:
        """Move these files into the folder, in this order. The caller has made room for them."""
        sync(staging)
        new = {name: [sha256(staging / name)] for name in names}
        self.update({name: [*self.files.get(name, ()), *new[name]] for name in names})
        for name in names:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / name).replace(self.folder / name)
        self.update(new)


@contextmanager
def _exclusively(folder: Path) -> Iterator[None]:
    """A lock on the folder itself leaves no file behind. Without `flock`, a lost update only makes
    a file count as the user's."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def files_under(folder: Path) -> list[str]:
    """The paths, from the folder, of all that is not hidden."""
    relative = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return sorted(
        path.as_posix() for path in relative if not any(part[0] == "." for part in path.parts)
    )


def new_place(set_aside: Path) -> Path:
    """Make the next numbered folder in a `set-aside` folder."""
    number = len(list(set_aside.glob("*")))
    while True:
        number += 1
        folder = set_aside / f"{number}-{datetime.now().astimezone():%Y-%m-%d-%H%M%S}"
        with suppress(FileExistsError):  # another job has just taken it
            folder.mkdir(parents=True)
            return folder


def set_aside_files(root: Path, paths: Sequence[Path], reason: str) -> None:
    """Move files into `root`'s set-aside folder, each under its path from `root`."""
    if not (names := [path.relative_to(root) for path in paths]):
        return
    # A run that was set aside has taken a copy of its model's whole folder along.
    for folder in sorted((root / SET_ASIDE).glob("*"), reverse=True):
        if all(_is_copy(folder / name, root / name) for name in names):
            for path in paths:
                path.unlink()
            break
    else:
        folder = new_place(root / SET_ASIDE)
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).rename(folder / name)
    shown = (str(name) for name in names if name.name[0] != ".")
    log.warning("Set aside in %s, %s: %s.", folder, reason, some(shown))


def _is_copy(copy: Path, path: Path) -> bool:
    return copy.resolve() != path.resolve() and have_same_bytes(copy, path)


def remove_empty_parents(path: Path, root: Path) -> None:
    for folder in path.relative_to(root).parents[:-1]:
        with suppress(OSError):  # it holds other files
            (root / folder).rmdir()
