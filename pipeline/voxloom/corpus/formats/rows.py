"""What every importer yields, `Row` or `Rejection`, and parsers for times and commands."""

import math
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from voxloom.audio.samples import Command
from voxloom.config.corpus import Corpus
from voxloom.util.errors import VoxloomError

NO_VALUE = ("na", "n/a", "nan", "null", "none", "-", "-1")  # what tables hold for "unknown"
TERMINAL_CODE = re.compile(r"\x1b\[[\d;]*[mK]")  # colours, in a recogniser's saved output


@dataclass(frozen=True)
class Row:
    """One utterance as a corpus lists it, before its audio is checked."""

    id: str
    source: str  # the file and line that it came from
    audio: Path | Command
    text: str
    speaker: str = ""
    language: str = ""
    start: float = 0.0
    end: float | None = None
    written: str = ""  # the audio's path as the user wrote it, if they did
    # An index, or a name such as "B" that a mono file ignores. By default, the mean of all.
    channel: int | str | None = None
    end_is_rough: bool = False  # it comes from a duration that may have been rounded
    end_is_doubtful: bool = False  # that duration may be in another unit, so a mismatch is listed
    id_needs_channel: bool = False  # the id was generated, and another channel's row may share it
    # No other row cuts its audio, so the times may be those of a recording that it was cut from.
    may_be_cut_already: bool = False
    is_model_labelled: bool = False
    # Gives a whole audio file, for audio that is in no file of its own. `audio` only names it.
    packed: Callable[[], bytes] | None = None

    @property
    def labels(self) -> tuple[str, str, str]:
        """Its text, speaker and language as a cut holds them: one name has one spelling."""
        speaker = unicodedata.normalize("NFC", self.speaker)
        text = TERMINAL_CODE.sub("", self.text).replace("\0", " ")
        return " ".join(text.split()), speaker, unicodedata.normalize("NFKC", self.language)


@dataclass(frozen=True)
class Rejection:
    """A row that is left out; or, among the warnings, one that is kept."""

    id: str
    source: str
    kind: str  # a few words, by which rejections are counted
    detail: str
    audio: str = ""  # the file to repair

    @property
    def reason(self) -> str:
        return f"{self.kind}: {self.detail}"


class BadRowError(Exception):
    """Raised while one row is read; the reader turns it into a `Rejection`."""

    def __init__(self, detail: str, kind: str = "malformed row") -> None:
        super().__init__(detail)
        self.kind = kind

    def of(self, name: object, source: str) -> Rejection:
        return Rejection(str(name or "")[:200], source, self.kind, str(self))


def command(line: str, source: str, corpus: Corpus) -> Command:
    if not corpus.allow_commands:
        raise VoxloomError(
            f'{source} gets its audio from a shell command ("{line[:60]}"). If you trust these '
            "files, give the corpus `allow_commands: true`."
        )
    return Command(line)


def seconds(value: object, what: str, commas_separate: bool = False) -> float:
    """`75.5`, `75,5`, `1,075.5`, `1:15.5` or `00:01:15,500`."""
    plain = "".join(unicodedata.normalize("NFKC", str(value)).split())
    plain = re.sub(r"(?<=\d)(s|secs?|seconds?)$", "", plain)
    # Those who write decimal commas separate their cells with something else.
    if commas_separate and re.fullmatch(r"[1-9]\d{0,2},\d{3}", plain):
        raise BadRowError(f'its {what} "{value}" could be thousands or decimals; drop the comma')
    plain = re.sub(r"[.,](?=\d{3}[.,])", "", plain).replace(",", ".")
    try:
        parts = [float(part) for part in plain.split(":")]
    except ValueError:
        parts = [math.nan]
    if not all(0 <= part < 1e9 for part in parts) or len(parts) > 3:
        raise BadRowError(f'its {what} is "{str(value)[:40]}"; write seconds, such as 12.5')
    return sum(part * 60**power for power, part in enumerate(reversed(parts)))
