"""`corrections/C.tsv`: the user's own file, which the review page and any editor write.

The page also keeps a journal of its changes, since a spreadsheet may save an older copy over them.
"""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from voxloom.config import columns
from voxloom.config.delimited import table_records
from voxloom.corpus.formats.lists import read_lines
from voxloom.corpus.formats.rows import BadRowError, seconds
from voxloom.util.errors import VoxloomError, check_format, shortened
from voxloom.util.files import from_spreadsheet, stamp_of, write_tsv
from voxloom.util.locks import locked

JOURNAL_FORMAT, MAX_BYTES = 1, 500_000_000
YES, NO = "yes", "no"
_KEEP = {"": "", **dict.fromkeys((YES, "y", "true", "1"), YES)}
_KEEP |= dict.fromkeys((NO, "n", "false", "0"), NO)


class Correction(NamedTuple):
    """One row. An empty cell changes nothing. The last four say which audio was heard."""

    id: str
    text: str = ""
    speaker: str = ""
    keep: str = ""
    audio: str = ""
    start: str = ""
    end: str = ""
    channel: str = ""

    @property
    def change(self) -> tuple[str, str, str]:
        return self.text, self.speaker, self.keep

    @property
    def checks_text(self) -> bool:
        return self.keep == YES or (bool(self.text) and self.keep != NO)

    @property
    def span(self) -> tuple[float, float] | None:
        return (float(self.start), float(self.end)) if self.start and self.end else None


_COLUMNS: columns.Aliases = {name: (name,) for name in Correction._fields}
_COLUMNS |= {name: columns.TABLE[name] for name in ("id", "text", "speaker")}


class ConflictError(VoxloomError):
    """The row is not as the writer last saw it."""


class CorrectionsFile:
    """One corpus's corrections. The file need not exist. Its other columns are kept."""

    def __init__(self, path: Path) -> None:
        self.path, self._stamp = path, stamp_of("")
        self._journal = path.with_name(f".{path.stem}.journal.jsonl")
        self._rows: dict[str, Correction] = {}
        self._others: dict[str, dict[str, str]] = {}  # each row's cells in the user's own columns
        self._title: list[str] = []
        self._other_columns: list[str] = []

    def read(self) -> dict[str, Correction]:
        """By id, as the file is now."""
        if (stamp := stamp_of(self.path)) != self._stamp:
            if stamp and stamp[0] > MAX_BYTES:
                raise VoxloomError(f"{self.path} is over 500 MB. Mend the corpus's own list.")
            lines = read_lines(self.path, "utf-8-sig", advice="Save it as UTF-8.") if stamp else ()
            self._parse(list(lines))
            self._stamp = stamp
        return self._rows

    def change(self, row: Correction, was: tuple[str, ...]) -> None:
        """Replace the row with this id, if it still makes the change `was`."""
        with locked(self._journal.with_suffix(".lock")):
            if self.read().get(row.id, Correction("")).change not in (was, row.change):
                raise ConflictError("Another tab or program has changed this utterance meanwhile.")
            self._write([row])

    def overwritten(self) -> list[Correction]:
        """The page's rows that the file now lacks, or holds as they were before."""
        latest, earlier = dict[str, Correction](), dict[str, set[tuple[str, ...]]]()
        for before, row in self._journalled():
            latest[row.id] = row
            earlier.setdefault(row.id, {Correction("").change}).add(before)
        now = {name: self.read().get(name, Correction("")).change for name in latest}
        return [row for name, row in latest.items() if now[name] in earlier[name] - {row.change}]

    def settle(self, restores: bool) -> None:
        """Bring the `overwritten` rows back, or else take the file as it is."""
        with locked(self._journal.with_suffix(".lock")):
            rows = self.overwritten()
            kept = [self._rows.get(row.id, Correction(row.id)) for row in rows]
            self._write(rows if restores else kept)

    def _write(self, changed: list[Correction]) -> None:
        rows = dict(self._rows)
        with self._journal.open("a", encoding="utf-8") as journal:
            for row in changed:
                before = rows.get(row.id, Correction("")).change
                entry = {"format": JOURNAL_FORMAT, "before": before, "row": row._asdict()}
                journal.write(f"\n{json.dumps(entry)}")  # a torn line then spoils no other
                rows[row.id] = row
            journal.flush()
            os.fsync(journal.fileno())
        rows = {name: row for name, row in rows.items() if any(row.change) or name in self._others}
        cells = (
            [*row, *(self._others.get(name, {}).get(c, "") for c in self._other_columns)]
            for name, row in rows.items()
        )
        lines = [*([line] for line in self._title), [*Correction._fields, *self._other_columns]]
        write_tsv(self.path.resolve(), lines[0], [*lines[1:], *cells])  # it may be a link
        self._rows, self._stamp = rows, stamp_of(self.path)

    def _journalled(self) -> Iterator[tuple[tuple[str, ...], Correction]]:
        for line in self._journal.read_bytes().splitlines() if self._journal.exists() else ():
            with suppress(ValueError):
                entry = json.loads(line)
                check_format(entry["format"], JOURNAL_FORMAT, self._journal)
                yield tuple(entry["before"]), Correction(**entry["row"])

    def _parse(self, lines: list[str]) -> None:
        rows, others, lines_of = dict[str, Correction](), {}, dict[str, int]()
        header = self._header(lines)
        headings = next(table_records(lines[header.end - 1 :], header.separator), (0, []))[1]
        names = [columns.column_called(name, _COLUMNS) for name in header.names]
        records = table_records(lines[header.end :], header.separator, 0, header.end + 1)
        for number, cells in records:
            cells = [" ".join(from_spreadsheet(cell).split()) for cell in cells]
            if not any(cells) or list(map(columns.column_name, cells)) == header.names:
                continue
            try:
                if any(cell and not name for cell, name in zip_longest(cells, header.names)):
                    raise BadRowError("it has a cell under no heading; quote or move that cell")
                row = _checked({n: cell for n, cell in zip(names, cells, strict=False) if n})
                if row.id in rows:
                    row = _merged(rows[row.id], row, lines_of[row.id])
            except BadRowError as error:
                raise VoxloomError(f"{self.path}, line {number}: {error}.") from None
            rows[row.id], lines_of[row.id] = row, number
            named = zip(names, headings, cells, strict=False)
            if unused := {heading: cell for name, heading, cell in named if cell and not name}:
                others[row.id] = unused
        self._rows, self._others = rows, others
        self._other_columns = [h for n, h in zip(names, headings, strict=False) if h and not n]
        above = (line.strip() for line in lines[: header.end - 1])
        self._title = [line for line in above if line and not line.startswith("sep=")]

    def _header(self, lines: list[str]) -> columns.Header:
        if not any(map(str.strip, lines)):
            return columns.Header("\t", [], len(lines))
        if header := columns.find_header(lines[: columns.HEADER_WITHIN], (), ("id",)):
            names = [columns.column_called(name, _COLUMNS) for name in header.names]
            if twice := next((n for n in names if n and names.count(n) > 1), None):
                raise VoxloomError(f'{self.path} has two columns for "{twice}". Remove one.')
            if {"text", "speaker", "keep"} & set(names):
                return header
        raise VoxloomError(
            f'{self.path} needs a header with "id", and with "text", "speaker" or "keep". Put '
            "tabs between them."
        )


def _checked(cells: dict[str, str]) -> Correction:
    if not cells.get("id"):
        raise BadRowError("it has no id; copy one from utterances.tsv")
    if (keep := cells.get("keep", "").lower()) not in _KEEP:
        raise BadRowError(f'its `keep` is "{shortened(keep, 40)}"; write yes or no')
    times = {key: f"{seconds(cells[key], key):.3f}" for key in ("start", "end") if cells.get(key)}
    return Correction(**cells | times | {"keep": _KEEP[keep]})


def _merged(first: Correction, second: Correction, line: int) -> Correction:
    if any(one and other and one != other for one, other in zip(first, second, strict=True)):
        raise BadRowError(f"line {line} has the same id and says otherwise; remove one")
    return Correction(*(one or other for one, other in zip(first, second, strict=True)))
