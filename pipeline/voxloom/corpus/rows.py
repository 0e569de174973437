"""What every importer yields, and how each reads its lists."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from voxloom.config.data import AUDIO_SUFFIXES
from voxloom.errors import VoxloomError

MAX_LINE = 100_000  # characters: about two hours of speech


@dataclass(frozen=True)
class Row:
    id: str
    source: str  # the file and line that it came from
    audio: Path
    text: str
    speaker: str = ""
    language: str = ""
    start: float = 0.0
    end: float | None = None
    written: str = ""  # the audio's path as the user wrote it, if they did


@dataclass(frozen=True)
class Rejection:
    id: str
    source: str
    kind: str  # a few words, by which rejections are counted
    detail: str
    audio: str = ""  # the file whose repair would cure it

    @property
    def reason(self) -> str:
        return f"{self.kind}: {self.detail}"


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    if not path.is_file():
        raise VoxloomError(f"{path} is not a file. Check the corpus's `path` or `splits`.")
    advice = "Save it as UTF-8 text, or name its encoding with the corpus's `encoding:` key."
    number = 0
    # Bad bytes become surrogates, so that the error can name their line.
    with path.open(encoding=encoding, errors="surrogateescape", newline="") as file:
        try:
            while line := file.readline(MAX_LINE + 1):
                number += 1
                if len(line) > MAX_LINE:
                    raise VoxloomError(
                        f"{path}, line {number} is over {MAX_LINE:,} characters long. "
                        "Give each utterance a line of its own."
                    )
                if b"\0" in line.encode():
                    raise UnicodeError
                yield line.lstrip("\ufeff")
        except UnicodeError:
            name = encoding.removesuffix("-sig")
            raise VoxloomError(f"{path}, line {number or 1} is not {name} text. {advice}") from None


def filled_lines(path: Path, encoding: str) -> Iterator[tuple[str, str]]:
    """Each line that holds something, after its file and number."""
    for number, line in enumerate(read_lines(path, encoding), start=1):
        if line.strip():
            yield f"{path}, line {number}", line.strip()


def piped_lines(path: Path, encoding: str) -> Iterator[tuple[str, list[str]]]:
    """Cells between `|`. These lists know no quoting, so a quote is part of the text."""
    for source, line in filled_lines(path, encoding):
        if line.strip("| \t"):
            yield source, line.split("|")


def find_audio(*stems: Path) -> Path:
    """The first that exists, as it is or with an audio suffix. Else the first, as a WAV."""
    suffixes = *AUDIO_SUFFIXES, *map(str.upper, AUDIO_SUFFIXES), ""
    places = (Path(f"{stem}{suffix}") for stem in stems for suffix in suffixes)
    return next(filter(os.path.isfile, places), Path(f"{stems[0]}.wav"))


def walk(folder: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder under this one and its visible files, in a fixed order."""
    if not folder.is_dir():
        raise VoxloomError(f"{folder} is not a folder. Check the corpus's `path` or `splits`.")
    seen = set()
    for inner, folders, files in os.walk(folder, followlinks=True):
        is_new = os.path.realpath(inner) not in seen  # links can run in a circle
        seen.add(os.path.realpath(inner))
        folders[:] = sorted(n for n in folders if is_new and not n.startswith((".", "__MACOSX")))
        yield Path(inner), sorted(name for name in files if is_new and not name.startswith("."))


def with_texts_beside(
    folder: Path, endings: tuple[str, ...], encoding: str
) -> Iterator[tuple[Path, str, str] | Rejection]:
    """Each audio file, the file beside it that holds its text, and that text."""
    for inner, files in walk(folder):
        by_lower = {name.lower(): name for name in files}
        for audio in (inner / name for name in files if name.lower().endswith(AUDIO_SUFFIXES)):
            names = (by_lower.get(f"{audio.stem}{ending}".lower()) for ending in endings)
            if name := next(filter(None, names), None):
                yield audio, str(inner / name), " ".join(read_lines(inner / name, encoding))
            else:
                cure = f"put its words in {audio.stem}{endings[0]} beside it"
                yield Rejection(
                    audio.stem, str(audio), "empty text", cure, f"{audio.with_suffix(endings[0])}"
                )
