"""WeNet's tar shards, in which KEY.txt lies beside KEY.wav: a list of them, a folder, or one."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from tarfile import TarFile

from voxloom.config.corpus import SOUND_SUFFIXES, Corpus
from voxloom.config.layouts import TAR_SUFFIXES
from voxloom.corpus.formats.import_log import remark
from voxloom.corpus.formats.lists import filled_lines
from voxloom.corpus.formats.paths import locate, walk
from voxloom.corpus.formats.rows import Rejection, Row
from voxloom.corpus.formats.unpack import content_of, open_tar
from voxloom.util.errors import VoxloomError


def read_wenet(corpus: Corpus, split: str) -> Iterator[Row | Rejection]:
    for place in corpus.sources[split]:
        for shard in _shards(place, corpus.encoding):
            yield from _rows(shard, corpus.encoding)


def _shards(place: Path, encoding: str) -> Iterator[Path]:
    if place.is_dir():
        for folder, names in walk(place):
            yield from (folder / name for name in names if name.lower().endswith(TAR_SUFFIXES))
    elif place.name.lower().endswith(TAR_SUFFIXES):
        yield place
    else:
        for source, line in filled_lines(place, encoding):
            if not (written := line.strip('"')).lower().endswith(TAR_SUFFIXES):
                raise VoxloomError(
                    f'{source} names no tar file: "{line[:60]}". Give each '
                    "shard a line. For WeNet's data.list, use `format: table`."
                )
            yield locate(written, place, "lists")


def _samples(archive: TarFile) -> Iterator[tuple[str, dict[str, bytes]]]:
    """Each run of files with one key, by suffix. A suffix that comes again starts another."""
    key, parts = "", dict[str, bytes]()
    for member in archive:
        path = PurePosixPath(member.name)
        if not member.isfile() or path.name.startswith("."):
            continue
        stem, suffix = member.name.rpartition(".")[0], path.suffix.lower()
        if parts and (stem != key or suffix in parts):
            yield key, parts
            parts = {}
        key, parts[suffix] = stem, content_of(archive, member)
    if parts:
        yield key, parts


def _rows(shard: Path, encoding: str) -> Iterator[Row | Rejection]:
    with open_tar(shard) as archive:
        for key, parts in _samples(archive):
            source, suffix = f"{shard}, {key}", next(filter(parts.get, SOUND_SUFFIXES), None)
            for unused in parts.keys() - {".txt", *SOUND_SUFFIXES}:
                remark(shard, f"its {unused} files are not used.")
            if not suffix:
                yield Rejection(key, source, "missing audio", "put its audio next to it in the tar")
                continue
            try:
                text = parts.get(".txt", b"").decode(encoding)
            except UnicodeError:
                cure = "its text is not UTF-8; name the corpus's `encoding`"
                yield Rejection(key, source, "malformed row", cure)
                continue
            yield Row(key, source, Path(key + suffix), text, packed=partial(bytes, parts[suffix]))
