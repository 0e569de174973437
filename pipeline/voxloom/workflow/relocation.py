"""Cuts hold absolute paths, as Lhotse needs. When a project moves, they are rewritten in place."""

import gzip
import json
import re
import zlib
from contextlib import suppress
from pathlib import Path

from voxloom.config.paths import Paths
from voxloom.migrate.results import format1_location
from voxloom.util.files import gzip_writer, read_json, write_json

FORMAT = 1
CUTS = ("corpora/*/*", "prepared/*/imported/*", "prepared/*/corrected/*", "prepared/*/*/*/*/*-of-*")
BLOCK = 1 << 20


class Location:
    """The working directory and the output folder: now, and when the cuts were written."""

    def __init__(self, paths: Paths) -> None:
        self._paths = paths
        self._now = [str(paths.output.absolute()), str(Path.cwd())]
        self._then = self._stored() or self._now
        # In a cut, a path is the value of one of these keys.
        self._starts = {
            _opening(key, root): _opening(key, now)
            for roots in (self._then, self._now)
            for key, root, now in zip(("storage_path", "source"), roots, self._now, strict=True)
        }
        longest_first = sorted(self._starts, key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, longest_first)))

    def without_roots(self, lines: bytes) -> bytes:
        return self._pattern.sub(b"", lines)

    def path_now(self, path: Path) -> Path:
        """Where a cut's audio is, also before a run has rewritten the cuts of a moved project."""
        then = self._then[1]
        return Path(self._now[1], path.relative_to(then)) if path.is_relative_to(then) else path

    def update(self) -> None:
        """Only a real run calls this. A kill halfway is harmless: the next run does the rest."""
        if self._then != self._now:
            for pattern in CUTS:
                for file in self._paths.output.glob(f"{pattern}.jsonl.gz"):
                    self._rewrite(file)
        if self._then != self._now or not self._paths.location.exists():
            output, folder = self._now
            write_json(self._paths.location, {"format": FORMAT, "output": output, "folder": folder})

    def _rewrite(self, file: Path) -> None:
        with (
            suppress(gzip.BadGzipFile, EOFError, zlib.error),  # its job makes a damaged one again
            gzip.open(file) as old,
            gzip_writer(file) as new,
        ):
            while lines := old.readlines(BLOCK):
                new.write(self._pattern.sub(lambda found: self._starts[found[0]], b"".join(lines)))

    def _stored(self) -> list[str] | None:
        with suppress(OSError, ValueError, KeyError, TypeError):
            about = read_json(self._paths.location)
            return [about["output"], about["folder"]]
        return format1_location(self._paths.output, CUTS[-1])


def _opening(key: str, root: str) -> bytes:
    value = json.dumps(root.rstrip("/") + "/", ensure_ascii=False).removesuffix('"')
    return f'"{key}": {value}'.encode(errors="replace")
