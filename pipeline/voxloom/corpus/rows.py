"""What every importer yields, and how each reads its lists."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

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
