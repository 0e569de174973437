"""How importers find files on the disk."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from voxloom.config.data import AUDIO_SUFFIXES
from voxloom.corpus.lists import read_lines
from voxloom.corpus.rows import Rejection
from voxloom.errors import VoxloomError

FOLDERS_ABOVE = 4


def id_of(written: str, start: float | None = None) -> str:
    """For a row that has none: the audio's path less its suffix, and where the row starts."""
    path = PurePosixPath(written.replace("\\", "/"))
    name = str(path.with_suffix("") if path.suffix.lower() in AUDIO_SUFFIXES else path)
    return f"{name}-{round(start * 1000)}" if start else name


def locate(written: str, listing: Path) -> Path:
    """Other toolkits' paths start where they ran: here, beside the list, or in a folder above."""
    written = written.replace("\\", "/")
    starts = listing.parent, Path(), *listing.absolute().parents[1 : 1 + FOLDERS_ABOVE]
    return next(filter(os.path.isfile, (s / written for s in starts)), listing.parent / written)


def find_audio(*stems: Path) -> Path:
    """The first that exists, as it is or with an audio suffix. Else the first, as a WAV."""
    suffixes = "", *AUDIO_SUFFIXES, *map(str.upper, AUDIO_SUFFIXES)
    places = (Path(f"{stem}{suffix}") for stem in stems for suffix in suffixes)
    has_suffix = stems[0].suffix.lower() in AUDIO_SUFFIXES
    return next(filter(os.path.isfile, places), stems[0] if has_suffix else Path(f"{stems[0]}.wav"))


def walk(folder: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder under this one and its visible files, in a fixed order."""
    if not folder.is_dir():
        raise VoxloomError(f"{folder} is not a folder. Check the corpus's `format` and its `path`.")
    seen = set()
    for inner, folders, files in os.walk(folder, followlinks=True):
        is_new = os.path.realpath(inner) not in seen  # links can run in a circle
        seen.add(os.path.realpath(inner))
        folders[:] = sorted(n for n in folders if is_new and not n.startswith((".", "__MACOSX")))
        yield Path(inner), sorted(name for name in files if is_new and not name.startswith("."))


def audio_among(folder: Path, names: list[str]) -> list[Path]:
    return [folder / name for name in names if name.lower().endswith(AUDIO_SUFFIXES)]


def with_texts_beside(
    folder: Path, endings: tuple[str, ...], encoding: str
) -> Iterator[tuple[Path, str, str] | Rejection]:
    """Each audio file, the file beside it that holds its text, and that text."""
    for inner, files in walk(folder):
        by_lower = {name.lower(): name for name in files}
        for audio in audio_among(inner, files):
            names = (by_lower.get(f"{audio.stem}{ending}".lower()) for ending in endings)
            if name := next(filter(None, names), None):
                yield audio, str(inner / name), " ".join(read_lines(inner / name, encoding))
            else:
                wanted = audio.with_suffix(endings[0])
                cure = f"put its words in {wanted.name} beside it"
                yield Rejection(audio.stem, str(audio), "empty text", cure, str(wanted))
