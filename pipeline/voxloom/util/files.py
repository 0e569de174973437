"""Atomic, reproducible writing of files, and reading that names a damaged one."""

import csv
import gzip
import io
import json
import os
import re
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from voxloom.util import hashing
from voxloom.util.errors import MAKE_AGAIN, DamagedFileError
from voxloom.util.remote import RemotePath, as_path, is_url

Record = dict[str, Any]
Stamp = list[int] | None  # None where nothing is there
PARTIAL = ".partial"
LONGEST_NAME = 255  # in bytes, on the usual file systems
_PLAIN_AFTER_MINUS = re.compile(r"-[\w./~ -]*")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a place to write a file or a folder; it becomes `path` only if the block succeeds."""
    path = path if path.name not in ("", "..") else path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = partial_path(path)
    try:
        yield partial
        sync(partial)
        if partial.is_dir():
            remove(path)
        partial.replace(path)
    finally:
        remove(partial)


def partial_path(path: Path) -> Path:
    return path.with_name(fitting_name(f".{path.name}", f".{os.getpid()}{PARTIAL}"))


def fitting_name(stem: str, suffix: str) -> str:
    """A file name that is not too long. A stem that must be cut ends in a hash of the whole."""
    room, encoded = LONGEST_NAME - len(os.fsencode(suffix)), os.fsencode(stem)
    if len(encoded) > room:
        ending = f"-{hashing.key(stem)}"
        stem = encoded[: room - len(ending)].decode(errors="ignore") + ending
    return stem + suffix


def sync(path: Path) -> None:
    for file in filter(Path.is_file, [path, *path.rglob("*")]):
        with file.open("rb") as written:
            os.fsync(written.fileno())


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_bytes(_printable(text))


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False) + "\n")


@contextmanager
def reading(path: Path, cure: str = MAKE_AGAIN) -> Iterator[None]:
    """For a block that parses a stored file and takes its values: any failure names the file."""
    try:
        yield
    except (
        *(ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError),
        *(EOFError, gzip.BadGzipFile, zlib.error, csv.Error),
    ):
        raise DamagedFileError(path, cure) from None


def read_json(path: Path) -> Any:
    with reading(path):
        return json.loads(path.read_bytes())


@contextmanager
def gzip_writer(path: Path) -> Iterator[gzip.GzipFile]:
    """Its header holds no name and no time, so reruns are identical."""
    with (
        atomic(path) as partial,
        partial.open("wb") as raw,
        gzip.GzipFile("", "wb", compresslevel=3, fileobj=raw, mtime=0) as compressed,
    ):
        yield compressed


@contextmanager
def record_writer(path: Path) -> Iterator[Callable[[Record], object]]:
    """Write gzipped JSON Lines."""
    with gzip_writer(path) as compressed:
        yield lambda record: compressed.write(
            _printable(json.dumps(record, ensure_ascii=False)) + b"\n"
        )


@contextmanager
def open_text(
    path: Path, encoding: str, errors: str, newline: str | None = None
) -> Iterator[TextIO]:
    """A user's file, which is compressed if its name ends in .gz."""
    with path.open("rb") as raw:
        unpacked: Any = gzip.GzipFile(fileobj=raw) if path.suffix.lower() == ".gz" else raw
        with io.TextIOWrapper(unpacked, encoding, errors, newline) as text:
            yield text


def _printable(text: str) -> bytes:
    return text.encode(errors="replace")  # a rejected file's name may not be Unicode


def read_records(*paths: Path) -> Iterator[Record]:
    for path in paths:
        with reading(path), gzip.open(path) as lines:
            yield from map(json.loads, lines)


def write_tsv(path: Path, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    with atomic(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n")
        writer.writerow(header)
        writer.writerows([_as_text(cell) for cell in row] for row in rows)


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts with a sign as a formula. One that starts with a
    minus and has no brackets, quotes or bars calls nothing, and ids and numbers must stay whole."""
    has_sign = cell.lstrip("'").startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if has_sign and not _PLAIN_AFTER_MINUS.fullmatch(cell) else cell


def from_spreadsheet(cell: str) -> str:
    """A cell as it was before `write_tsv` guarded it."""
    return cell[1:] if cell.startswith("'") and _as_text(cell[1:]) == cell else cell


def read_tsv(path: Path) -> Iterator[dict[str, str]]:
    """The rows that `write_tsv` wrote."""
    csv.field_size_limit(2**31 - 1)
    with reading(path), path.open(encoding="utf-8-sig", newline="") as file:
        rows = csv.reader(file, delimiter="\t")
        header = next(rows, [])
        for row in rows:
            cells = map(from_spreadsheet, row) if "\t'" in "\t".join(["", *row]) else row
            yield dict(zip(header, cells, strict=True))


def stamp_of(path: str | Path) -> Stamp:
    """A file's size and times, which change when it does.

    The status-change time is part of it, because `unzip` and `rsync -a` restore the other.
    """
    if is_url(path) and isinstance(remote := as_path(path), RemotePath):
        return remote.stamp()
    try:
        status = os.stat(path)  # noqa: PTH116 (a Path for each of a million files is slow)
    except (OSError, ValueError):
        return None
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def free_bytes(path: Path) -> int:
    """The free space on the disk that holds this path, or will."""
    whole = path.absolute()
    return shutil.disk_usage(next(filter(Path.exists, (whole, *whole.parents)))).free


def cache_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 (it never raises)
    return Path(home, "voxloom")
