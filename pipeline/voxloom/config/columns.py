"""The columns of tables and lists: their names, their header, and the one that gives the splits.

This belongs to the config because that column decides which splits a corpus has.
"""

import io
import itertools
import json
import re
import unicodedata
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import IO, Any, NamedTuple

from voxloom.config.delimited import MAX_LINE, list_records, list_separator, table_records
from voxloom.config.layouts import SPLIT_WORDS, is_split_name, split_named, with_train
from voxloom.util import hashing
from voxloom.util.errors import did_you_mean
from voxloom.util.files import cache_folder, open_text, read_json, stamp_of, write_json
from voxloom.util.remote import is_file

Aliases = dict[str, tuple[str, ...]]  # a column -> the names that it goes by; the earliest wins
Columns = tuple[str, ...] | dict[str, str]  # the `columns` setting
SKIP = "skip"
SEPARATORS = ",\t;|"
COMMENTS = ("#", "//", "```")  # lines that people add to JSON Lines
HEADER_WITHIN = 30  # lines
MAX_JSON = 200_000_000  # characters in one JSON value; a .json manifest is a single one
BLOCK = 1 << 17  # characters that are searched for a split's name at a time
SEARCH_VERSION = 1  # raise it when a table could give another split column, as answers are cached
LARGE_TABLE = 1 << 24  # bytes
MAX_OTHER_LABELS = 10  # a column with more values that name no split is not a split column
LAST_CELL = "last cell"  # the name of the last column in a list with no header
_NO_LABEL = ("na", "n/a", "nan", "null", "none", "-")
_SPLIT_HEADING = re.compile(r"(^|_)(split|subset|set|dataset|partition|part|fold)($|_)")


def _with_units(*names: str) -> tuple[str, ...]:
    return tuple(n + unit for unit in ("", "_s", "_sec", "_secs", "_seconds", "_ms") for n in names)


TABLE: Aliases = {
    "audio": (
        *("audio", "audio_path", "audio_file", "audio_filepath", "wav", "wav_path"),
        *("wav_filename", "path", "file", "file_path", "filepath", "file_name", "filename"),
    ),
    "text": ("text", "transcript", "transcription", "sentence", "txt", "normalized_text"),
    "id": ("id", "utterance_id", "utt_id"),
    "speaker": ("speaker", "speaker_id", "spk", "spk_id", "client_id"),
    "language": ("language", "lang", "locale"),
    "start": _with_units("start", "start_time", "begin", "begin_time", "onset", "offset"),
    "end": _with_units("end", "end_time", "stop"),
    "duration": _with_units("duration", "dur"),
    "channel": ("channel", "channel_id"),
    "split": ("split",),
}
JSON_TABLE = TABLE | {"id": (*TABLE["id"], "key")}  # as WeNet names it
NEMO: Aliases = {
    "audio": ("audio_filepath", "audio_filename", "audio_file"),
    "text": ("text", "normalized_text"),
    "text_file": ("text_filepath",),
    "id": ("id", "utt_id"),
    "speaker": ("speaker", "speaker_id"),
    "language": ("lang", "language"),
    "start": ("offset",),
    "duration": ("duration",),
    "channel": ("channel", "channel_selector"),
    "split": ("split",),
}
PIPED: Aliases = {name: TABLE[name] for name in ("audio", "text", "id", "language", "split")} | {
    "speaker": (*TABLE["speaker"], "speaker_name")
}
TABLE_FORMATS = ("table", "commonvoice", "nemo", "parquet")
PIPED_FORMATS = ("filelist", "ljspeech")


@lru_cache(1024)
def column_name(cell: str) -> str:
    """`Start Time (s)` is `start_time`. A unit other than seconds stays, as in `start_ms`."""
    name = re.sub(r"[(\[](ms|msec|milliseconds)[)\]]", " ms", cell.lower())
    name = re.sub(r"[(\[](samples|frames|min|minutes)[)\]]", r" \1", name)
    name = unicodedata.normalize("NFKC", re.sub(r"\(.*\)|\[.*\]", "", name))
    return re.sub(r"[\s_-]+", "_", name.strip())


def column_called(name: str, known: Aliases) -> str | None:
    return next((column for column, names in known.items() if column_name(name) in names), None)


def as_columns(value: Any) -> Any:
    """`audio|text` and `audio, text` are lists too."""
    if isinstance(value, str):
        return re.split(r"\s*[|,]\s*", value.strip())
    names = list(value.values()) if isinstance(value, dict) else value
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise ValueError("should be a list of names, as [audio, text], or pairs, as {text: words}.")
    return value


def check_columns(columns: Columns, corpus_format: str, needs_text: bool = True) -> None:
    """Raises ValueError, worded to follow the corpus's name."""
    if corpus_format not in (formats := (*TABLE_FORMATS, *PIPED_FORMATS)):
        raise ValueError(f"has `columns`, which only these formats take: {', '.join(formats)}.")
    is_piped, is_list = corpus_format in PIPED_FORMATS, isinstance(columns, tuple)
    if is_piped and not is_list:
        raise ValueError("needs `columns` as a list, such as [audio, text, speaker].")
    if corpus_format in ("nemo", "parquet") and is_list:
        raise ValueError("needs `columns` as pairs, such as {text: pred_text}.")
    known = PIPED if is_piped else TABLE
    named = [name for name in columns if not is_list or column_name(name) != SKIP]
    resolved = [column_called(name, known) for name in named]
    for name, column in zip(named, resolved, strict=True):
        if not column:
            hint = did_you_mean(name, [*known, SKIP] if is_list else known)
            raise ValueError(f'has "{name}" in `columns`, which is no column. {hint}')
        if resolved.count(column) > 1 + (is_piped and column == "text"):
            raise ValueError(f"names {column} twice in `columns`. Write `{SKIP}` for one.")
    has_text = "text" in resolved or not (needs_text or is_piped)
    if is_list and not (has_text and ("audio" in resolved or (is_piped and "id" in resolved))):
        raise ValueError("needs both audio and text in `columns`.")


def configured_names(columns: Columns) -> dict[str, str]:
    """The header's name for each column that the config gives one, or `skip`."""
    pairs = columns.items() if isinstance(columns, dict) else ()
    return {column_called(column, TABLE) or column: column_name(name) for column, name in pairs}


def aliases(known: Aliases, columns: Columns) -> Aliases:
    """The header names accepted for each column, after applying the `columns` setting."""
    named = configured_names(columns)
    usual = {column: tuple(n for n in known[column] if n not in named.values()) for column in known}
    return usual | {column: () if name == SKIP else (name,) for column, name in named.items()}


class Header(NamedTuple):
    """The start of a table that is not JSON."""

    separator: str
    names: list[str]
    end: int  # the number of its last line; 0 if the config gives the columns

    def position(self, names: Iterable[str]) -> int:
        """The index of the first of these names that the header has."""
        return self.names.index(next(filter(self.names.__contains__, names)))


def find_header(
    lines: list[str], columns: Columns, needed: tuple[str, ...] = ("audio", "text")
) -> Header | None:
    """The first record among a table's first lines that names the `needed` columns."""
    if isinstance(columns, tuple) and columns:
        # The separator that gives most rows that many cells. A comma loses a tie: texts hold them.
        def fits(separator: str) -> int:
            return sum(len(cells) == len(columns) for _, cells in table_records(lines, separator))

        return Header(max("\t|;,", key=fits), list(map(column_name, columns)), 0)
    known, headers = aliases(TABLE, columns), []
    for separator in SEPARATORS:
        for number, cells in table_records(lines, separator):
            names = list(map(column_name, cells))
            if all(set(names) & set(known[column]) for column in needed):
                breaks = len(re.findall(r"\r\n?|\n", separator.join(cells)))
                headers.append(Header(separator, names, number + breaks))
                break
    return min(headers, key=lambda header: header.end, default=None)


def list_header(cells: Sequence[str]) -> list[str] | None:
    """The column that each cell names, or `skip`, if this line of a `|` list is a header."""
    if column_called(cells[0], PIPED) not in ("audio", "id"):
        return None
    names = [column_called(cell, PIPED) or SKIP for cell in cells]
    return names if "text" in names else None


def class_names(schema: Any) -> dict[str, list[str]]:
    """What the numbers stand for, in each Parquet column that Hugging Face calls a ClassLabel."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {
            name: list(feature["names"])
            for name, feature in features.items()
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        }
    except (TypeError, KeyError, ValueError, AttributeError):
        return {}


def class_name(value: Any, names: list[str] | None) -> Any:
    if not names or not isinstance(value, int):
        return value
    return names[value] if 0 <= value < len(names) else None  # -1 is "no label"


def is_json(lines: Iterable[str]) -> bool:
    filled = (line.strip("\ufeff \t\r\n") for line in lines)
    first = next((line for line in filled if line and not line.startswith(COMMENTS)), "")
    return bool(re.match(r"""\{\s*(["']|$)|\[\s*(\{|$)""", first))


@lru_cache(1024)
def split_label(cell: str) -> str:
    """A split column's value as it is compared. It is empty where the row has none."""
    label = unicodedata.normalize("NFKC", cell).strip().lower().removesuffix(".")
    return "" if label in _NO_LABEL else label


def is_split_in(column: str, label: str) -> bool:
    """Whether a label names a split. Under a heading such as `subset`, `cv_test` counts too."""
    if _SPLIT_HEADING.search(column):
        words = re.finditer("[a-z]+", label[:80])
        return any(is_split_name(label[word.start() :]) for word in words)
    return is_split_name(label)


def splits_of_labels(labels: Iterable[str]) -> dict[str, str]:
    """The split of each label that has one. An empty one is train, unless others say `train`."""
    labels, by_split = list(labels), dict[str, list[str]]()
    for label in labels:
        if split := split_named(label):
            by_split.setdefault(split, []).append(label)
    if "" in labels:
        by_split.setdefault("train", [""])
    return {label: split for split, named in with_train(by_split).items() for label in named}


class SplitColumn(NamedTuple):
    """The column that says which split each row is in."""

    name: str
    splits: tuple[str, ...]  # those of train, valid and test that get rows from it
    is_named: bool  # it is called `split`, or `columns` chose it; else inferred from its values


class ColumnLabels:
    """The values of a table's columns, for as long as they could be the names of splits."""

    def __init__(self, columns: Columns) -> None:
        self.named = aliases(TABLE, columns)["split"]
        self._is_configured = "split" in configured_names(columns)
        self._used = {SKIP, *itertools.chain(*aliases(JSON_TABLE, columns).values())}
        self._labels: dict[str, set[str]] = {}
        self._others: dict[str, int] = {}  # how many of a column's labels are no split's name
        self._has_rows = False
        self.add_names(self.named if self._is_configured else ())

    def may_hold_splits(self, name: str) -> bool:
        if name in self.named:
            return True
        is_free = not self._is_configured and name not in self._used
        return is_free and self._others.get(name, 0) <= MAX_OTHER_LABELS

    def add_names(self, names: Iterable[str]) -> None:
        """A header's columns, which are there even if no row is."""
        for name in filter(self.may_hold_splits, names):
            self._labels.setdefault(name, set())

    def add_row(self, cells: Mapping[str, object]) -> None:
        for name in self._labels.keys() - cells.keys():
            self._labels[name].add("")
        for name, cell in cells.items():
            self.add(name, cell)
        self._has_rows = True

    def add(self, name: str, cell: object) -> None:
        if not self.may_hold_splits(name):
            return
        if name not in self._labels:
            self._labels[name] = {""} if self._has_rows else set()
        if (label := split_label(str(cell))) not in self._labels[name]:
            self._labels[name].add(label)
            if label and not self._split_of(name, label):
                self._others[name] = self._others.get(name, 0) + 1

    def _split_of(self, name: str, label: str) -> str | None:
        return split_named(label) if name in self.named or is_split_in(name, label) else None

    def _splits(self, name: str) -> set[str]:
        return {split for label in self._labels[name] if (split := self._split_of(name, label))}

    def _divides_rows(self, name: str) -> bool:
        """A column with other values too counts, so that the import stops and asks about them."""
        splits, has_split_heading = self._splits(name), bool(_SPLIT_HEADING.search(name))
        if not self.may_hold_splits(name) or splits <= {"train"}:
            return False
        if self._others.get(name):
            return "train" in splits or has_split_heading
        if len(splits) > 1:
            return True
        # "valid" alone is as likely to be a verdict on the row, and "test" in a list its text.
        is_clear = has_split_heading or ("test" in splits and name != LAST_CELL)
        return is_clear and "" in self._labels[name]

    def dividing_columns(self) -> list[str]:
        """The columns that keep some rows apart for scoring, whatever they are called."""
        return [name for name in self._labels if self._divides_rows(name)]

    def split_column(self) -> SplitColumn | None:
        named = [name for name in self.named if name in self._labels]
        # A `split` that says only train may be left from an export, beside the true column.
        informative = [
            name for name in named if self._others.get(name) or self._splits(name) - {"train"}
        ]
        if (name := next(iter(informative or self.dividing_columns() or named), None)) is None:
            return None
        splits = {"train", *splits_of_labels(self._labels[name]).values()}
        if self._others.get(name):  # these rows are no reason to train on the scored ones
            splits |= self._splits(name)
        return SplitColumn(name, tuple(filter(splits.__contains__, SPLIT_WORDS)), name in named)

    def unseen_splits(self) -> set[str]:
        """The splits whose names, further down, could change what `split_column` gives."""
        column = self.split_column()
        if column and len(self._splits(column.name)) == len(SPLIT_WORDS):
            return set()
        candidates = [
            self._splits(name)
            for name in self._labels
            if name in self.named or not self._others.get(name) or self._splits(name)
            if self.may_hold_splits(name)
        ]
        if not candidates:
            return set()
        return set(SPLIT_WORDS) - set.intersection(*(list(filter(None, candidates)) or [set()]))


def find_split_column(
    corpus_format: str, tables: Sequence[Path], encoding: str, columns: Columns
) -> SplitColumn | None:
    """The column that gives these tables' splits, and which standard splits it really names.

    This is quick enough for a dry run. It parses a table's start, which most often settles it.
    If a column there could hold splits and some are unseen, the rest is searched as plain text
    for their names, and only the blocks that have one are parsed. For a large table the answer is
    kept in the user's cache until the table changes. The import checks it against every row, and
    reports a file that cannot be read.
    """
    if corpus_format not in (*TABLE_FORMATS, *PIPED_FORMATS):
        return None
    is_in_order = isinstance(columns, tuple) and columns
    is_left_out = is_in_order and "split" not in map(column_name, columns)
    is_skipped = configured_names(columns).get("split") == SKIP
    if is_left_out or is_skipped or not all(map(is_file, tables)):
        return None
    stamps = list(map(stamp_of, tables))
    is_large = sum(stamp[0] for stamp in stamps if stamp) > LARGE_TABLE
    cache = _cache_file(corpus_format, [table.absolute() for table in tables], encoding, columns)
    with suppress(OSError, ValueError, KeyError, TypeError):
        if is_large and (saved := read_json(cache))["stamps"] == stamps:
            if saved["column"] is None:
                return None
            name, splits, is_named = saved["column"]
            return SplitColumn(name, tuple(splits), is_named)
    labels = ColumnLabels(columns)
    # On an error, what was read so far stands, and is not kept. The cache may be read-only, too.
    with suppress(OSError, ValueError, EOFError, zlib.error, ImportError, RuntimeError):
        for number, table in enumerate(tables):
            if number and not labels.unseen_splits():
                break
            if corpus_format == "parquet":
                _add_parquet(table, labels)
            else:
                _add_text(table, corpus_format, encoding, columns, labels, is_large)
        if is_large:
            write_json(cache, {"stamps": stamps, "column": labels.split_column()})
    return labels.split_column()


def _cache_file(*settings: object) -> Path:
    return cache_folder() / "split-columns" / f"{hashing.key(SEARCH_VERSION, *settings)}.json"


def _add_parquet(path: Path, labels: ColumnLabels) -> None:
    """Reads only the string and label columns, never the audio."""
    import pyarrow.parquet

    with path.open("rb") as raw, pyarrow.parquet.ParquetFile(raw) as table:
        classes = class_names(table.schema_arrow)
        for field in table.schema_arrow:
            name, kind = column_name(field.name), getattr(field.type, "value_type", field.type)
            has_words = "string" in str(kind) or field.name in classes or name in labels.named
            if not has_words or pyarrow.types.is_nested(field.type):
                continue
            batches = table.iter_batches(8192, columns=[field.name])
            while labels.may_hold_splits(name) and (batch := next(batches, None)):
                for value in batch.column(0).unique().to_pylist():
                    labels.add(name, class_name(value, classes.get(field.name)))


_Rows = Iterable[Mapping[str, object]]


def _add_text(
    path: Path,
    corpus_format: str,
    encoding: str,
    columns: Columns,
    labels: ColumnLabels,
    is_large: bool,
) -> None:
    with open_text(path, encoding, "replace") as file:
        block = _next_block(file).lstrip("\ufeff")
        lines = io.StringIO(block).readlines()
        is_piped = corpus_format in PIPED_FORMATS
        has_keys = corpus_format == "nemo" or (not is_piped and is_json(lines))
        parse: Callable[[str], _Rows]
        if has_keys:
            parse = _json_rows
        elif is_piped:
            names, parse = _list_parser(lines, columns)
            labels.add_names(names)
        elif header := find_header(lines[:HEADER_WITHIN], columns):
            parse, block = _table_parser(header, columns), "".join(lines[header.end :])
            labels.add_names(header.names)
        else:
            return
        for row in parse(block):
            labels.add_row(row)

        def unseen() -> set[str]:
            # JSON may lack a key in its first rows. In a large file, the import finds that out.
            is_undecided = has_keys and not is_large and not labels.split_column()
            return labels.unseen_splits() or (set(SPLIT_WORDS) if is_undecided else set())

        if has_keys and block.lstrip().startswith("["):
            blocks = iter([block + file.read(MAX_JSON)] if unseen() else [])
        else:
            blocks = iter(lambda: _next_block(file), "")
        # The last block is always parsed: a sorted table may end in rows with no label.
        pairs = itertools.pairwise(itertools.chain(blocks, [""]))
        while (splits := unseen()) and (pair := next(pairs, None)):
            if not pair[1] or _mentions(pair[0], splits):
                for row in parse(pair[0]):
                    labels.add_row(row)


def _next_block(file: IO[str]) -> str:
    """A block ends at a line's end, and outside a quoted cell if that closes nearby."""
    block = file.read(BLOCK) + file.readline(MAX_LINE)
    quotes, more = block.count('"'), list[str]()
    while quotes % 2 and len(more) < HEADER_WITHIN:
        more.append(file.readline(MAX_LINE))
        quotes += more[-1].count('"')
    return block + "".join(more)


@lru_cache
def _cell_patterns(split: str) -> list[re.Pattern[bytes]]:
    """A pattern for each stem, as `re` finds a literal many times faster than a choice of words."""
    words = SPLIT_WORDS[split].split("|")
    stems = [word for word in words if sum(map(word.startswith, words)) == 1]
    rest = r'(?:[_.-]?\d+|[_.-][a-z]+| set| data| split)*+\.? *(?:[",\t;|\n]|$)'
    patterns = []
    for stem in stems:
        ends = "|".join(word.removeprefix(stem) for word in words if word.startswith(stem))
        patterns.append(f"{stem}(?<![a-z]{stem})(?<![a-z] {stem})(?:{ends}){rest}")
    return [re.compile(pattern.encode()) for pattern in patterns]


def _mentions(block: str, splits: set[str]) -> bool:
    """Whether a cell in this text may name one of these splits."""
    text = block.encode(errors="replace").lower()
    return any(pattern.search(text) for split in splits for pattern in _cell_patterns(split))


def _json_rows(text: str) -> _Rows:
    """The objects of JSON Lines, or of a JSON list as far as it goes."""
    decoder, start = json.JSONDecoder(), 0
    text = re.sub(rf"\n *({'|'.join(COMMENTS)}).*", "", f"\n{text}")
    while (start := text.find("{", start)) >= 0:
        try:
            record, start = decoder.raw_decode(text, start)
        except ValueError:
            if text.lstrip().startswith("[") or (start := text.find("\n", start)) < 0:
                return
            continue
        cells = record.items()
        yield {column_name(key): cell for key, cell in cells if not isinstance(cell, list | dict)}


def _table_parser(header: Header, columns: Columns) -> Callable[[str], _Rows]:
    audio = header.position(aliases(TABLE, columns)["audio"])

    def parse(text: str) -> _Rows:
        for _, cells in table_records(io.StringIO(text), header.separator, audio):
            audio_cell = cells[audio].strip() if audio < len(cells) else ""
            if audio_cell and column_name(audio_cell) != header.names[audio]:
                yield dict(zip(header.names, cells, strict=False))

    return parse


def _list_parser(lines: list[str], columns: Columns) -> tuple[list[str], Callable[[str], _Rows]]:
    """The names of its columns, if it has any, and how to read some of its lines."""
    separator = list_separator(lines)
    filled = (cells for _, cells, _ in list_records(lines, separator) if len(cells) > 1)
    first = next(filled, [""])
    names = list(map(column_name, columns or (first if list_header(first) else ())))

    def parse(text: str) -> _Rows:
        for _, cells, _ in list_records(io.StringIO(text), separator):
            if len(cells) > 1 and not list_header(cells):
                yield dict(zip(names, cells, strict=False)) if names else unnamed_cells(cells)

    return names, parse


def unnamed_cells(cells: Sequence[str]) -> dict[str, str]:
    """In a list with no header, the cells that could be a split: any but the first, of three."""
    inner = {f"cell {number}": cell for number, cell in enumerate(cells[1:-1], start=2)}
    return inner | {LAST_CELL: cells[-1]} if inner else {}
