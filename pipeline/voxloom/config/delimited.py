"""Split the lines of a table, or of a `|` list, into records and cells."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator

from voxloom.config.layouts import SOUND_SUFFIXES

MAX_LINE = 100_000  # characters in a line or a record: about two hours of speech
Records = Iterator[tuple[int, list[str]]]  # each record's first line number, and its cells


def _csv_rows(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)


def quoted_cells(line: str, separator: str) -> list[str] | None:
    """None unless this is exactly one well-quoted record."""
    try:
        (cells,) = _csv_rows([line], separator)
    except (csv.Error, ValueError):
        return None
    return cells


def is_fence(line: str) -> bool:
    """Whether it is the line that Markdown puts around pasted text."""
    return "```" in line and bool(re.fullmatch(r"```\w*", line.strip()))


def table_records(lines: Iterable[str], separator: str, audio: int = 0, first: int = 1) -> Records:
    """`audio` is the position of that column, and `first` the number of the first line."""
    for number, text in whole_records(lines, separator, audio, first):
        yield number, quoted_cells(text, separator) or text.rstrip("\r\n").split(separator)


def whole_records(
    lines: Iterable[str], separator: str, audio: int = 0, first: int = 1
) -> Iterator[tuple[int, str]]:
    """Joins the lines of a record whose quoted cells hold line breaks.

    In a table that is not quoted at all, a transcript may open a quote, and a later one close it.
    The rows between them stay rows.
    """
    unread, ahead = (line or "\n" for line in lines), deque[str]()

    def continued(span: list[str]) -> Iterator[str]:
        size = len(span[0])
        yield span[0]
        while size <= MAX_LINE and (line := ahead.popleft() if ahead else next(unread, "")):
            span.append(line)
            size += len(line)
            yield line

    number = first
    while line := ahead.popleft() if ahead else next(unread, ""):
        span = [line]
        if '"' in line:
            try:
                cells = next(_csv_rows(continued(span), separator))
            except csv.Error:
                cells = []
            if span[1:] and (not cells or _holds_rows(span, cells, separator, audio)):
                ahead.extendleft(reversed(span[1:]))
                del span[1:]
        if not is_fence(line):
            yield number, "".join(span)
        number += len(span)


def _names_a_file(cell: str) -> bool:
    return cell.strip().lower().endswith(SOUND_SUFFIXES)


def _holds_rows(lines: list[str], cells: list[str], separator: str, audio: int) -> bool:
    """Whether these lines, which can be read as one record with these cells, are several."""
    inside = (line for cell in cells if re.search("[\r\n]", cell) for line in cell.splitlines())
    if any(separator in line and any(map(_names_a_file, line.split(separator))) for line in inside):
        return True
    if any(map(_names_a_file, cells)):
        return False

    def is_row(line: str) -> bool:  # of a table whose paths have no suffix
        parts = line.split(separator)
        is_prose = separator in ",;" and f"{separator} " in line
        return len(parts) > max(audio, 1) and '"' not in parts[audio] and not is_prose

    return sum(map(is_row, lines)) > 1


def list_separator(lines: list[str]) -> str:
    """From a list's first lines. A semicolon or a comma counts only if it splits them evenly."""
    for separator in "|\t":
        if any(separator in line for line in lines):
            return separator
    for separator in ";,":
        texts = (text.strip() for _, text in whole_records(lines, separator))
        widths = {len(quoted_cells(text, separator) or ()) for text in texts if text.strip("\x1a")}
        if len(widths) == 1 and max(widths) > 1:
            return separator
    return "|"


def list_records(
    lines: Iterable[str], separator: str, audio: int = 0
) -> Iterator[tuple[int, list[str], int]]:
    """Each record's line number, its cells up to the last filled one, and how many it has in all.

    A quote is part of the text, unless the line looks CSV-quoted.
    """
    csv_separator = separator if separator in ";," else ""
    for number, text in whole_records(lines, separator, audio):
        text = text.strip().removesuffix("\x1a")
        filled = text.rstrip(f"| \t{csv_separator}")
        if filled and not re.fullmatch("sep=.?", filled):
            delimiter = csv_separator or ("|" if "|" in filled else "\t")
            is_csv = csv_separator or re.search('^"|""|[\r\n]', filled)
            cells = (is_csv and quoted_cells(filled, delimiter)) or filled.split(delimiter)
            yield number, cells, len(cells) + text[len(filled) :].count(delimiter)
