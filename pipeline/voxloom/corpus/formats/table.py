"""Tables with a row for each utterance: CSV, TSV, JSON Lines and NeMo's manifests."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import PurePosixPath

from voxloom.config.corpus import Corpus
from voxloom.corpus.formats.entries import Entry
from voxloom.corpus.formats.import_log import remark
from voxloom.corpus.formats.lists import read_lines
from voxloom.corpus.formats.paths import as_on_disk, id_of, locate
from voxloom.corpus.formats.rows import NO_VALUE, BadRowError, Rejection, Row, seconds
from voxloom.corpus.formats.split_column import entries_of
from voxloom.util.remote import is_file, joined

_UNKNOWN = ("", *NO_VALUE)
DURATION_TOLERANCE = 0.05  # seconds by which a duration may differ from its start and end


def read_table(corpus: Corpus, split: str) -> Iterator[Row | Rejection]:
    return table_rows(entries_of(corpus, split), table_row)


def table_rows(
    entries: Iterable[Entry], to_row: Callable[[Entry], Row]
) -> Iterator[Row | Rejection]:
    for entry in entries:
        try:
            if entry.fault:
                raise BadRowError(entry.fault)
            yield to_row(entry)
        except BadRowError as error:
            yield error.of(entry.values.get("id") or entry.values.get("audio"), entry.source)


def utterance_id(entry: Entry) -> str:
    """The row's id, or one derived from its audio's path and its start."""
    try:
        start = _time(entry, "start")
    except BadRowError:
        start = None
    return entry.values.get("id") or id_of(entry.values.get("audio", ""), start)


def _time(entry: Entry, column: str) -> float | None:
    cell = entry.values.get(column, "")
    # An unknown start beside a known end is no reason to start at 0.
    together = ("duration",) if column == "duration" else ("start", "end")
    if not cell or all(entry.values.get(name, "na").lower() in _UNKNOWN for name in together):
        return None
    number = seconds(cell, column, entry.separator == ",")
    return number / 1000 if entry.headings[column].endswith("_ms") else number


def _audio_path(entry: Entry) -> str:
    """Hugging Face's `file_name` is right where `path` is empty, or leads to someone's cache."""
    written = entry.values.get("audio", "").replace("\\", "/")
    other, folder = entry.others.get("file_name", "").replace("\\", "/"), entry.table.parent
    if not other or entry.embedded or (written and is_file(locate(written, entry.table))):
        return written
    return other if is_file(as_on_disk(joined(folder, other))) else written


def table_row(entry: Entry) -> Row:
    values, table = entry.values, entry.table
    written = _audio_path(entry)
    if not PurePosixPath(written).name:
        raise BadRowError("its audio cell names no file")
    start, end, duration = (_time(entry, column) for column in ("start", "end", "duration"))
    # With no start, a duration most often restates the length of the whole file.
    is_rough = bool(duration) and start is None and end is None
    if duration and end is None:
        end = (start or 0) + duration
    elif duration and end and start is None and duration < end:
        start = end - duration
    elif duration and end and abs(end - (start or 0) - duration) > DURATION_TOLERANCE:
        remark(table, "its duration column is not used, as it disagrees with start and end.")
    return Row(
        id=values.get("id") or id_of(written, start),
        source=entry.source,
        # Toolkits that write JSON start paths where they ran.
        audio=as_on_disk(joined(table.parent, written))
        if entry.separator
        else locate(written, table),
        text=values.get("text", ""),
        speaker=values.get("speaker", ""),
        language=values.get("language", ""),
        start=start or 0.0,
        end=end,
        written=written,
        end_is_rough=is_rough,
        end_is_doubtful=is_rough,
        channel=values.get("channel") or None,
        id_needs_channel=not values.get("id"),
    )


def read_nemo(corpus: Corpus, split: str) -> Iterator[Row | Rejection]:
    """NeMo manifests: JSON Lines with `audio_filepath` and `text`, and perhaps `offset`."""
    return table_rows(entries_of(corpus, split), partial(nemo_row, encoding=corpus.encoding))


def nemo_row(entry: Entry, encoding: str) -> Row:
    values, listing = entry.values, entry.table
    if not (written := values.get("audio", "")).strip("/\\."):
        raise BadRowError("it has no audio_filepath")
    text = values.get("text", "")
    if not text and (file := values.get("text_file")):
        text = " ".join(read_lines(locate(file, listing, "lists"), encoding))
    start = seconds(values.get("start") or 0, "offset")
    length = seconds(values.get("duration") or 0, "duration")
    return Row(
        id=utterance_id(entry),
        source=entry.source,
        audio=locate(written, listing),
        text=text,
        speaker=values.get("speaker", ""),
        language=values.get("language", ""),
        start=start,
        end=start + length if length else None,
        end_is_rough=not values.get("start"),
        channel=values.get("channel") or None,
        id_needs_channel=not values.get("id"),
    )
