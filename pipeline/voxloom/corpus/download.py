"""Fetch a corpus's archive, check it, and unpack it into the corpus's folder."""

import hashlib
import os
import shutil
import tarfile
import zipfile
from pathlib import Path

import pooch

from voxloom.config.downloads import Download
from voxloom.util.errors import VoxloomError
from voxloom.util.files import atomic, remove


def download(source: Download, folder: Path) -> None:
    """Files that the folder already has are left as they are."""
    kind, _, digest = source.checksum.partition(":")
    work = folder.absolute().with_name(f".{folder.absolute().name}.download")
    mismatch = VoxloomError(
        f"{source.url} does not have the checksum {source.checksum}, so nothing was unpacked. Run "
        "again; if it differs again, the server holds another file."
    )
    pooch.get_logger().disabled = True
    try:
        checksum = None if kind == "contents" else source.checksum
        name = source.url.rpartition("/")[2]
        archive = Path(pooch.retrieve(source.url, checksum, name, work, progressbar=True))
    except ValueError:
        raise mismatch from None
    except OSError as error:
        raise VoxloomError(
            f"{source.url} could not be downloaded ({error}). Run again, or unpack it into "
            f"{folder} yourself and remove `download`."
        ) from None
    unpacked = work / "unpacked"
    remove(unpacked)
    _unpack(archive, unpacked)
    inside = list(unpacked.iterdir())
    root = inside[0] if len(inside) == 1 and inside[0].is_dir() else unpacked
    if kind == "contents" and contents_digest(root) != digest:
        remove(work)
        raise mismatch
    for inner in sorted(root.glob("wav/*.tar.gz")):  # AISHELL has one for each speaker
        _unpack(inner, inner.parent)
        inner.unlink()
    folder.mkdir(parents=True, exist_ok=True)
    _move_missing(root, folder)
    remove(work)


def _move_missing(source: Path, folder: Path) -> None:
    for entry in source.iterdir():
        target = folder / entry.name
        if entry.is_dir() and not entry.is_symlink() and target.is_dir():
            _move_missing(entry, target)
        elif not os.path.lexists(target):
            try:
                entry.rename(target)
            except OSError:  # another file system, where a kill must not leave half a copy
                with atomic(target) as partial:
                    shutil.move(entry, partial)


def contents_digest(root: Path) -> str:
    digest = hashlib.sha256()
    for name in sorted(p.relative_to(root).as_posix() for p in root.rglob("*") if p.is_file()):
        digest.update(name.encode() + b"\0" + hashlib.sha256((root / name).read_bytes()).digest())
    return digest.hexdigest()


def _unpack(archive: Path, folder: Path) -> None:
    try:
        # The filter refuses members that would land outside the folder; zip never lets them.
        shutil.unpack_archive(archive, folder, filter=None if archive.suffix == ".zip" else "data")
    except (tarfile.TarError, zipfile.BadZipFile, shutil.ReadError, EOFError) as error:
        raise VoxloomError(f"{archive} cannot be unpacked ({error}). Delete it.") from None
