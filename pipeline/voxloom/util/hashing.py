"""Hashes that are the same in every process, on every machine and in every release."""

import hashlib
import json
from pathlib import Path

from pydantic import BaseModel


def key(*parts: object) -> str:
    """A short hash of settings. A setting at its declared default does not change it."""
    return hashlib.sha256(_canonical(parts)).hexdigest()[:10]


def number(*parts: object) -> int:
    """64 evenly spread bits."""
    return int.from_bytes(hashlib.sha256(_canonical(parts)).digest()[:8], "big")


def file_digest(*paths: Path) -> str:
    digests = []
    for path in paths:
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return key(*digests)


def _canonical(parts: object) -> bytes:
    return json.dumps(parts, sort_keys=True, separators=(",", ":"), default=_plain).encode()


def _plain(value: object) -> object:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", exclude_defaults=True)
    if isinstance(value, Path):
        return value.as_posix()
    raise TypeError(f"{type(value).__name__} has no stable form to hash")
