"""Writing an experiment's model, or its search, into a folder where users keep files too."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from voxloom.families.model_folder import (
    DESCRIPTION,
    export_checksums,
    model_checksums,
    own_files,
)
from voxloom.migrate.model_folders import adopt_model, unlisted_export
from voxloom.util.files import partial_path, remove
from voxloom.util.ownership import (
    SET_ASIDE,
    Checksums,
    files_under,
    have_same_bytes,
    remove_empty_parents,
    set_aside_files,
    sha256,
)

log = logging.getLogger(__name__)


@contextmanager
def staging_for(path: Path) -> Iterator[Path]:
    staging = partial_path(path)
    staging.mkdir(parents=True)
    try:
        yield staging
    finally:
        remove(staging)


@contextmanager
def replacing_model(folder: Path) -> Iterator[Path]:
    """Yield a place to write a model. Its files then replace the old model's, and no others."""
    with staging_for(folder) as staging:
        yield staging
        adopt_model(folder)
        checksums = model_checksums(folder)
        if not _is_the_same(staging, checksums):
            _set_aside_exports(folder)
        replace_files(checksums, staging, DESCRIPTION)


def _is_the_same(staging: Path, checksums: Checksums) -> bool:
    """Whether the new model is the one that was saved before."""
    new = {name: [sha256(staging / name)] for name in files_under(staging)}
    present = own_files(checksums.folder)
    return new == checksums.files and all(map(checksums.is_unedited, present))


def _set_aside_exports(folder: Path) -> None:
    kept = {folder / name for name in own_files(folder)}
    stale = [path for path in exports_under(folder) if path not in kept]
    set_aside_files(folder.parent, stale, "as an export of the model before this one")
    for path in stale:
        remove_empty_parents(path, folder)
    for other in folder / "onnx", folder / "transformers":
        if any(other.glob("*.onnx")) or any(other.glob("*.safetensors")):
            log.warning("%s is from the model before this one. Export it again.", other)


def replace_files(checksums: Checksums, staging: Path, last: str) -> None:
    """Replace the files that `checksums` lists with the staged ones. Edited files, and others in
    the way, are set aside. `last` marks the folder as usable: it is removed first and added last.
    """
    folder = checksums.folder
    new = sorted(files_under(staging), key=lambda name: name == last)
    # A file, or a link to a folder elsewhere, may have the name of a folder that is needed.
    parents = {folder / parent for name in new for parent in Path(name).parents[:-1]}
    in_the_way = [path for path in sorted(parents) if path.is_symlink() or path.is_file()]
    set_aside_files(folder.parent, in_the_way, "to make room")
    names = sorted({*checksums.files, *new}, key=lambda name: name != last)
    present = [
        name
        for name in names
        if os.path.lexists(folder / name) and not (folder / name).parent.is_symlink()
    ]
    edited = [
        folder / name
        for name in present
        if not (checksums.is_unedited(name) or have_same_bytes(folder / name, staging / name))
    ]
    set_aside_files(folder.parent, edited, "as Voxloom cannot write them again")
    for name in present:
        (folder / name).unlink(missing_ok=True)
        if name not in new:
            remove_empty_parents(folder / name, folder)
    checksums.update({}, forgotten=set(names) - set(new))
    checksums.move_in(staging, new)


def exports_under(root: Path) -> list[Path]:
    """The files of every export in this folder or below it."""
    files: list[Path] = []
    for name, children, _ in os.walk(root):
        children[:] = [child for child in children if child != SET_ASIDE and child[0] != "."]
        checksums = export_checksums(folder := Path(name))
        names = sorted({*checksums.files, *unlisted_export(folder), checksums.path.name})
        files += filter(Path.is_file, (folder / name for name in names))
    return files
