"""Has a file's content changed? Its size and times say when it must be read again to know."""

import gzip
import hashlib
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from voxloom.config.feature_stores import audio_files
from voxloom.config.paths import ORIGIN, SELECTION, Paths
from voxloom.families.model_folder import own_files
from voxloom.migrate.results import files_once_hashed
from voxloom.util import hashing
from voxloom.util.files import Stamp, read_json, stamp_of, write_json
from voxloom.util.locks import locked
from voxloom.util.remote import as_path, is_url
from voxloom.workflow.relocation import Location

# result: a file or folder under the output. model: a saved model's folder.
# noise: a folder of audio. file: a user's file. folder: the names in a user's folder.
Kind = Literal["result", "model", "noise", "file", "folder"]
BLOCK = 1 << 20
CACHE_FORMAT = 1


class Input(NamedTuple):
    """Something that a job reads."""

    kind: Kind
    path: Path


class Fingerprint(NamedTuple):
    """An input as a job found it."""

    kind: Kind
    name: str  # its path; a result's starts from the output
    stamp: Stamp
    digest: str | None  # None where only the size and the time of change are known


class Fingerprints:
    """Takes and compares the fingerprints of one project's files."""

    def __init__(self, paths: Paths, may_write: bool = False) -> None:
        self._paths, self._may_write = paths, may_write
        self._location = Location(paths)
        self._shared: dict[tuple[Kind, str], Stamp] = {}  # what many jobs read is looked at once
        self._digests: dict[tuple[Kind, str], str] = {}

    def name_of(self, read: Input) -> str:
        output = self._paths.output
        if read.kind not in ("result", "model") or not read.path.is_relative_to(output):
            return str(read.path)
        name = str(read.path.relative_to(output))
        return f"+/{name}" if read.kind == "model" else name

    def path_of(self, kind: Kind, name: str) -> Path:
        if kind == "result" or (kind == "model" and name.startswith("+/")):
            return self._paths.output / name.removeprefix("+/")
        return as_path(name)

    def take(self, read: Input) -> Fingerprint:
        kind, name = read.kind, self.name_of(read)
        return Fingerprint(kind, name, self.stamp(kind, name), self.digest(kind, name))

    def stamp(self, kind: Kind, name: str) -> Stamp:
        if kind in ("file", "folder"):
            return stamp_of(name)
        if (kind, name) not in self._shared:
            path = self.path_of(kind, name)
            stamps = [(str(f.relative_to(path)), stamp_of(f)) for f in self.files_of(kind, path)]
            self._shared[kind, name] = [hashing.number(stamps)] if path.exists() else None
        return self._shared[kind, name]

    def digest(self, kind: Kind, name: str) -> str:
        if is_url(name):  # its ETag stands for its content
            return hashing.key(stamp_of(name))
        if kind == "file":
            return _bytes_digest(Path(name))
        if kind == "folder":
            return _listing_digest(Path(name))
        if (kind, name) not in self._digests:
            path = self.path_of(kind, name)
            self._digests[kind, name] = self._joint_digest(kind, path, self.files_of(kind, path))
        return self._digests[kind, name]

    def is_unchanged(self, then: Fingerprint) -> bool:
        if self.digest(then.kind, then.name) == then.digest:
            return True
        if then.kind != "model" or not (path := self.path_of(then.kind, then.name)).is_dir():
            return False
        files = files_once_hashed(path)
        is_other = files != self.files_of(then.kind, path)
        return is_other and self._joint_digest(then.kind, path, files) == then.digest

    def _joint_digest(self, kind: Kind, path: Path, files: list[Path]) -> str:
        digests = self._cached(path, files) if kind == "noise" else map(self._content, files)
        names = (str(file.relative_to(path)) for file in files)
        return hashing.key(list(zip(names, digests, strict=True)))

    def files_of(self, kind: Kind, path: Path) -> list[Path]:
        if kind == "noise":
            return audio_files(path)
        if not path.is_dir():
            return [path]
        # Users keep exports and notes beside a model, and those are no part of it.
        if kind == "model" and ((path / "model.yaml").exists() or (path / "codec.json").exists()):
            return sorted(
                path / name for name in own_files(path) if name not in (ORIGIN, SELECTION)
            )
        return sorted(filter(Path.is_file, path.glob("[!.]*")))

    def _content(self, file: Path) -> str:
        """Cuts hold absolute paths, whose start must not count, or a move would change them."""
        if not file.name.endswith(".jsonl.gz"):
            return _bytes_digest(file)
        digest = hashlib.sha256()
        try:
            with gzip.open(file) as packed:
                while lines := packed.readlines(BLOCK):
                    digest.update(self._location.without_roots(b"".join(lines)))
        except (OSError, EOFError, zlib.error):
            return "unreadable"
        return digest.hexdigest()[:16]

    def _cached(self, folder: Path, files: list[Path]) -> Iterable[str]:
        """Every shard's job needs a noise folder's gigabytes, so one reads them for all."""
        record = self._paths.record("noise", hashing.key(folder))
        cache = record.with_suffix("").with_suffix(".json")
        if not self._may_write:
            return (digest for _, digest in _updated(cache, files).values())
        cache.parent.mkdir(parents=True, exist_ok=True)
        with locked(cache.with_suffix(".lock")):
            known = _updated(cache, files)
            write_json(cache, {"format": CACHE_FORMAT, "files": known})
        return (digest for _, digest in known.values())


def _updated(cache: Path, files: list[Path]) -> dict[str, tuple[Stamp, str]]:
    before = {}
    with suppress(OSError, ValueError, KeyError):
        before = read_json(cache)["files"]
    known = {}
    for file in files:
        now, (then, digest) = stamp_of(file), before.get(str(file), (None, ""))
        known[str(file)] = now, digest if now == then else _bytes_digest(file)
    return known


def _bytes_digest(path: Path) -> str:
    try:
        if not path.is_file():  # opening a pipe would wait for ever
            return "absent"
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    except (OSError, ValueError):
        return "unreadable"


def _listing_digest(folder: Path) -> str:
    try:
        return hashing.key(sorted(p.name for p in folder.iterdir() if not p.name.startswith(".")))
    except (OSError, ValueError):
        return "absent"
