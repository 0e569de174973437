"""How importers read their lists: as lines, by key, or as JSON."""

import gzip
import io
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from voxloom.config.columns import COMMENTS, MAX_JSON
from voxloom.config.delimited import MAX_LINE
from voxloom.corpus.formats.import_log import watch
from voxloom.corpus.formats.rows import TERMINAL_CODE, Rejection
from voxloom.util.errors import VoxloomError
from voxloom.util.files import Record, open_text

ADVICE = "Save it as UTF-8 text, or name its encoding with the corpus's `encoding:` key."


def read_lines(
    path: Path, encoding: str, longest: int = MAX_LINE, advice: str = ADVICE
) -> Iterator[str]:
    if not watch("lists", path).is_file():
        raise VoxloomError(f"{path} is not a file. Check the corpus's `format`, and its `path`.")
    number = 0
    # Bad bytes become surrogates, so that the error can name their line.
    with open_text(path, encoding, "surrogateescape", newline="") as file:
        try:
            while line := file.readline(longest + 1):
                number += 1
                if len(line) > longest:
                    raise VoxloomError(
                        f"{path}, line {number} is over {longest:,} characters long. "
                        "Give each utterance a line of its own."
                    )
                if b"\0" in line.encode():
                    raise VoxloomError(
                        f"{path}, line {number} holds a NUL byte, as UTF-16 and binary files do. "
                        f"{advice}"
                    )
                yield TERMINAL_CODE.sub("", line).lstrip("\ufeff")
        except UnicodeError:
            name = encoding.removesuffix("-sig")
            raise VoxloomError(f"{path}, line {number or 1} is not {name} text. {advice}") from None
        except (EOFError, gzip.BadGzipFile, zlib.error):
            raise VoxloomError(f"{path} is damaged after line {number}. Copy it again.") from None


def filled_lines(
    path: Path, encoding: str, longest: int = MAX_LINE, advice: str = ADVICE
) -> Iterator[tuple[str, str]]:
    """Each non-empty line, as its source ("FILE, line N") and its text."""
    for number, line in enumerate(read_lines(path, encoding, longest, advice), start=1):
        if filled := line.strip().removesuffix("\x1a"):
            yield f"{path}, line {number}", filled


class Keyed(dict[str, tuple[str, str]]):
    """A file of `KEY REST` lines, as a map from each key to its source and its rest."""

    def __init__(self, path: Path, encoding: str, longest: int = MAX_LINE) -> None:
        self.path = path
        self.repeats: list[Rejection] = []
        for source, line in filled_lines(path, encoding, longest):
            key, *rest = line.split(maxsplit=1)
            if key in self:
                cure = f"{self[key][0]} has it too; remove one"
                self.repeats.append(Rejection(key, source, "duplicate id", cure))
            self.setdefault(key, (source, "".join(rest)))


def json_objects(path: Path, encoding: str) -> Iterator[tuple[str, Record] | Rejection]:
    """JSON Lines, or one JSON list."""
    _, first = next(filled_lines(path, encoding, MAX_JSON), ("", ""))
    for item in (_json_list if first.startswith("[") else _json_lines)(path, encoding):
        if isinstance(item, Rejection) or isinstance(item[1], dict):
            yield item
        else:
            yield Rejection("", item[0], "malformed row", "write it as a JSON object, in {}")


def _json_lines(path: Path, encoding: str) -> Iterator[tuple[str, Any] | Rejection]:
    for source, line in filled_lines(path, encoding, MAX_JSON):
        if line.startswith(COMMENTS):
            continue
        try:
            yield source, _parsed(line)
        except ValueError as error:
            yield Rejection("", source, "malformed row", f"it is not a line of JSON ({error})")


def _json_list(path: Path, encoding: str) -> Iterator[tuple[str, Any] | Rejection]:
    text = io.StringIO()
    for line in read_lines(path, encoding, MAX_JSON):
        text.write(line)
        if text.tell() > MAX_JSON:
            raise VoxloomError(f"{path} is over {MAX_JSON:,} characters. Use JSON Lines.")
    try:
        items = _parsed(text.getvalue().rstrip().removesuffix("\x1a"))
    except ValueError as error:
        raise VoxloomError(f"{path} is not JSON ({error}). Mend it, or write it again.") from None
    return ((f"{path}, item {number}", item) for number, item in enumerate(items, start=1))


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise ValueError("it nests too deeply") from None
