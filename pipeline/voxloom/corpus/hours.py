"""Estimate a corpus's hours of training audio before it is imported, from a few files' headers."""

import io
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import soundfile

from voxloom.config.corpus import Corpus
from voxloom.config.layouts import SOUND_SUFFIXES
from voxloom.corpus.formats import read_rows
from voxloom.corpus.formats.rows import Row
from voxloom.util.errors import VoxloomError
from voxloom.util.remote import as_path, exists

ALL_MEASURED_UP_TO = 16  # rows; after that, ever fewer are measured
CHARACTERS_PER_SECOND, BYTES_PER_SECOND = 14, 16_000  # where no header tells


def estimated_hours(corpus: Corpus, enough: float) -> float | None:
    """It stops reading at `enough`. None where the corpus cannot be read yet, or not quickly."""
    paths = corpus.sources.get("train", [])
    if corpus.format == "recipe" or not all(map(exists, paths)):
        return sum(part.hours for part in corpus.downloads) or None
    seconds = 0.0
    try:
        for length in _lengths(corpus, paths):
            if (seconds := seconds + length) >= 3600 * enough:
                break
    except (VoxloomError, OSError):  # the import says what is wrong
        return None
    return seconds / 3600


def _lengths(corpus: Corpus, paths: list[Path]) -> Iterator[float]:
    """A row that is not measured is taken to be as long as the last few that were."""
    measured: list[float] = []
    for number, row in enumerate(_rows(corpus, paths)):
        if row.end is not None and not row.end_is_doubtful:
            yield row.end - row.start
        elif not measured or number % (1 + number // ALL_MEASURED_UP_TO) == 0:
            measured = [*measured[-ALL_MEASURED_UP_TO:], _seconds(row)]
            yield measured[-1]
        else:
            yield sum(measured) / len(measured)


def _rows(corpus: Corpus, paths: list[Path]) -> Iterator[Row]:
    if corpus.format != "recordings":
        return (row for row in read_rows(corpus, "train") if isinstance(row, Row))
    files = (file for path in paths for file in _recordings(path))
    return (Row("", "", file, "") for file in files)


def _recordings(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return [file for file in sorted(path.rglob("[!.]*")) if file.suffix.lower() in SOUND_SUFFIXES]


def _seconds(row: Row) -> float:
    with suppress(soundfile.LibsndfileError, OSError, VoxloomError, TypeError):
        if row.packed or isinstance(row.audio, Path):
            with (
                io.BytesIO(row.packed())
                if row.packed
                else as_path(str(row.audio)).open("rb") as file
            ):
                header = soundfile.info(file)
            return max(0.0, min(header.duration, 10**6) - row.start)
    if not row.text and isinstance(row.audio, Path):
        return row.audio.stat().st_size / BYTES_PER_SECOND
    return len(row.text.encode()) / CHARACTERS_PER_SECOND
