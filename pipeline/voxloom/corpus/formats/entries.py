"""Read a table as named values: with a header as spreadsheets save it, or as JSON."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from voxloom.config import columns
from voxloom.config.columns import HEADER_WITHIN, MAX_JSON, SKIP, Aliases, Header, column_name
from voxloom.config.corpus import Corpus
from voxloom.config.delimited import table_records
from voxloom.corpus.formats.import_log import remark
from voxloom.corpus.formats.lists import json_objects, read_lines
from voxloom.corpus.formats.rows import Rejection
from voxloom.util.errors import VoxloomError, did_you_mean, some
from voxloom.util.files import Record


class Entry(NamedTuple):
    """One row of a table, with its cells under Voxloom's names for the columns."""

    table: Path
    source: str  # its file and line
    values: dict[str, str]
    headings: Mapping[str, str] = {}  # the table's own name for each column
    separator: str = ""  # empty for JSON
    fault: str = ""  # why it is malformed
    others: Mapping[str, str] = {}  # the cells of the columns that have no use
    embedded: Mapping[str, Any] = {}  # audio inside the table: its bytes, or its samples and rate


def read_entries(path: Path, corpus: Corpus, split_column: str | None = None) -> Iterator[Entry]:
    """`split_column` names that column, where it was inferred from its values."""
    if corpus.format == "nemo":
        known = columns.NEMO
    elif columns.is_json(read_lines(path, corpus.encoding, MAX_JSON)):
        if isinstance(corpus.columns, tuple) and corpus.columns:
            raise VoxloomError(f"{path} is JSON, so write `columns` as pairs: {{text: KEY}}.")
        known = columns.JSON_TABLE
    else:
        return _from_cells(path, corpus, names_of(columns.TABLE, corpus, split_column))
    records = json_objects(path, corpus.encoding)
    return from_records(records, path, corpus, names_of(known, corpus, split_column))


def names_of(known: Aliases, corpus: Corpus, split_column: str | None) -> Aliases:
    names = columns.aliases(known, corpus.columns)
    return names if split_column is None else names | {"split": (split_column,)}


def _remark_unused(path: Path, names: Iterable[str]) -> None:
    # pandas saves its index as a column with no name, and reads that back as "Unnamed: 0".
    unused = [f'"{name}"' for name in names if name not in ("", SKIP, "unnamed:_0")]
    if unused:
        cure = "`columns: {speaker: NAME}` gives one a use, and `voxloom errors` scores by any."
        remark(path, f"these columns are not used: {some(unused, 30)}. {cure}")


def _require_configured(path: Path, corpus: Corpus, present: Iterable[str]) -> None:
    for name in columns.configured_names(corpus.columns).values():
        if name != SKIP and name not in present:
            hint = did_you_mean(name, present)
            raise VoxloomError(f'{path} has no column "{name}", which `columns` names. {hint}')


def from_records(
    records: Iterable[tuple[str, Record] | Rejection], path: Path, corpus: Corpus, names: Aliases
) -> Iterator[Entry]:
    seen: dict[str, None] = {}
    used: set[str] = set()
    times = {*names["start"], *names.get("end", ())}
    for item in records:
        if isinstance(item, Rejection):
            yield Entry(path, item.source, {}, fault=item.detail)
            continue
        record = {column_name(key): _unwrapped(value) for key, value in item[1].items()}
        filled = {
            key: value
            for key, value in record.items()
            # pandas has NaN for an empty cell. A time that is NaN is judged with the row's others.
            if value not in (None, "") and (key in times or not _is_nan(value))
        }
        headings = {
            column: name
            for column, aliases in names.items()
            if (name := next(filter(filled.__contains__, aliases), None))
        }
        seen |= dict.fromkeys(filled)
        used.update(headings.values())
        if isinstance(filled.get(headings.get("channel", "")), list):  # several are mixed
            del headings["channel"]
        nested = [name for name in headings.values() if isinstance(filled[name], list | dict)]
        if isinstance(speaker := filled.get(headings.get("speaker", "")), float):
            filled[headings["speaker"]] = str(speaker).removesuffix(".0")  # pandas writes 3 as 3.0
        values = {column: str(filled[name]).strip() for column, name in headings.items()}
        others = {
            name: str(value).strip()
            for name, value in filled.items()
            if name not in headings.values() and not isinstance(value, list | dict)
        }
        fault = f"its {nested[0]} is no single value" if nested else ""
        yield Entry(path, item[0], values, headings, "", fault, others)
    _require_configured(path, corpus, seen)
    _remark_unused(path, (name for name in seen if name not in used))


def _is_nan(value: object) -> bool:
    return isinstance(value, float) and math.isnan(value)


def _unwrapped(value: Any) -> Any:
    """Hugging Face writes audio as `{"path": …}`, and Lhotse one channel as `[0]`."""
    if isinstance(value, dict) and "path" in value:
        return value["path"]
    is_one_number = isinstance(value, list) and len(value) == 1 and isinstance(value[0], int)
    return value[0] if is_one_number else value


def _from_cells(path: Path, corpus: Corpus, names: Aliases) -> Iterator[Entry]:
    separator, header, header_end = _header(path, names, corpus)
    _require_configured(path, corpus, header)
    headings = {
        column: name
        for column, aliases in names.items()
        if (name := next(filter(header.__contains__, aliases), None)) is not None
    }
    _remark_unused(path, (name for name in header if name not in headings.values()))
    positions = {column: header.index(name) for column, name in headings.items()}
    unused = {
        name: index for index, name in enumerate(header) if name and index not in positions.values()
    }
    lines = itertools.islice(read_lines(path, corpus.encoding), header_end, None)
    for number, cells in table_records(lines, separator, positions["audio"], header_end + 1):
        cell_at = dict(enumerate(map(str.strip, cells)))
        values = {column: cell_at[index] for column, index in positions.items() if index in cell_at}
        is_header = "/" not in values.get("audio", "") and all(
            column_name(values.get(column, "")) in names[column]
            for column in {"audio", "text"} & positions.keys()
        )
        if is_header or not any(cell.strip(" \t\r\n\x1a\xa0\u3000") for cell in cells):
            continue
        fault = ""
        if any(cell.strip() for cell in cells[len(header) :]):
            fault = (
                f"it has {len(cells)} cells and the header {len(header)}; "
                f"put text that holds {separator!r} in double quotes"
            )
        elif any(
            cell.strip() and not name and name not in headings.values()
            for name, cell in zip(header[1:], cells[1:], strict=False)
        ):
            remark(path, "a column with no name is not used. Name it in the header.")
        others = {name: cell_at[index] for name, index in unused.items() if index in cell_at}
        yield Entry(path, f"{path}, line {number}", values, headings, separator, fault, others)


def _header(path: Path, names: Aliases, corpus: Corpus) -> Header:
    lines = list(itertools.islice(read_lines(path, corpus.encoding), HEADER_WITHIN))
    header = columns.find_header(lines, corpus.columns)
    if corpus.label and not header:
        header = columns.find_header(lines, corpus.columns, ("audio",))
    if header:
        for name in itertools.chain(*names.values()):
            if header.names.count(name) > 1:
                raise VoxloomError(
                    f'{path}, line {header.end} has two columns named "{name}". Rename one.'
                )
        return header
    first = next(filter(None, map(str.strip, lines)), "")
    configured = columns.configured_names(corpus.columns)
    audio, text = configured.get("audio", "audio"), configured.get("text", "text")
    raise VoxloomError(
        f'{path} has no header with the columns "{audio}" and "{text}" in its first '
        f'{HEADER_WITHIN} lines. It starts with "{first[:80]}". Add a first line such as '
        "audio,text, or give the corpus `columns: [audio, text]` in the table's order."
    )
