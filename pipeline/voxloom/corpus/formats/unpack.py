"""Audio that is inside an archive or a table, or that must be mixed, gets a file of its own."""

import hashlib
import io
import re
import tarfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import ArrayLike

from voxloom.config.corpus import SOUND_SUFFIXES
from voxloom.corpus.formats.import_log import watch
from voxloom.corpus.formats.rows import BadRowError, Rejection, Row
from voxloom.util.errors import VoxloomError, first_sentence
from voxloom.util.files import atomic

LARGEST_MEMBER = 1 << 30  # bytes
_UNPACKED_NAME = re.compile(r"[0-9a-f]{20}\.\w+")


def unpacked(rows: Iterable[Row | Rejection], folder: Path) -> Iterator[Row | Rejection]:
    """Files are named by their content, so a second import writes only what is new. Those that
    no row has any more are removed at the end."""
    used = set()
    for row in rows:
        if isinstance(row, Rejection) or not row.packed:
            yield row
            continue
        try:
            content, suffix = row.packed(), Path(str(row.audio)).suffix.lower()
        except BadRowError as error:
            yield error.of(row.id, row.source)
            continue
        name = hashlib.sha256(content).hexdigest()[:20]
        path = folder / name[:2] / f"{name}{suffix if suffix in SOUND_SUFFIXES else '.audio'}"
        if not path.exists() or path.stat().st_size != len(content):
            with atomic(path) as partial:
                partial.write_bytes(content)
        used.add(path.name)
        yield replace(row, audio=path, packed=None, written="")
    for path in folder.glob("??/*"):
        if _UNPACKED_NAME.fullmatch(path.name) and path.name not in used:
            path.unlink()


def as_flac(samples: ArrayLike, rate: int) -> bytes:
    """Mono samples, scaled down if they would clip."""
    values = np.asarray(samples, np.float32)
    if values.ndim != 1 or not len(values) or not np.isfinite(values).all():
        raise BadRowError("its samples are not one row of finite numbers", "unreadable audio")
    file = io.BytesIO()
    soundfile.write(file, values / max(1, np.abs(values).max()), rate, format="FLAC")
    return file.getvalue()


@contextmanager
def open_tar(path: Path) -> Iterator[tarfile.TarFile]:
    if not watch("lists", path).is_file():
        raise VoxloomError(f"{path} is not a file. Copy that shard there, or mend its path.")
    try:
        with path.open("rb") as raw, tarfile.open(str(path), fileobj=raw) as archive:
            yield archive
    except (tarfile.TarError, EOFError, zlib.error) as error:
        reason = first_sentence(error)
        raise VoxloomError(f"{path} is no whole tar file ({reason}). Copy it again.") from None


def content_of(archive: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    if member.size > LARGEST_MEMBER:
        raise VoxloomError(
            f"{Path(str(archive.name)).name} holds {member.name}, which is over "
            f"{LARGEST_MEMBER >> 30} GiB. Unpack it, and import it with `format: recordings`."
        )
    file = archive.extractfile(member) if member.isfile() else None
    return file.read() if file else b""
