"""Parquet tables as Hugging Face saves them, with the audio inside or named by a path."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from voxloom.config import columns
from voxloom.config.corpus import Corpus
from voxloom.corpus.formats import table
from voxloom.corpus.formats.entries import Entry, from_records, names_of
from voxloom.corpus.formats.import_log import watch
from voxloom.corpus.formats.rows import Rejection, Row
from voxloom.corpus.formats.split_column import entries_of
from voxloom.corpus.formats.unpack import as_flac
from voxloom.util.errors import VoxloomError, first_sentence, some
from voxloom.util.files import Record

BATCH_ROWS = 32
_SAMPLES = ("bytes", "array")  # the parts of an audio column that hold the audio itself


def read_parquet(corpus: Corpus, split: str) -> Iterator[Row | Rejection]:
    skim = partial(_entries, with_audio=False)
    return table.table_rows(entries_of(corpus, split, _entries, skim), _row)


def _row(entry: Entry) -> Row:
    row, audio = table.table_row(entry), entry.embedded
    if isinstance(audio.get("bytes"), bytes):
        return replace(row, packed=partial(bytes, audio["bytes"]))
    if audio.get("array") and audio.get("sampling_rate"):
        packed = partial(as_flac, audio["array"], int(audio["sampling_rate"]))
        return replace(row, audio=Path(f"{row.id}.flac"), packed=packed)
    return row


def _entries(
    path: Path, corpus: Corpus, split_column: str | None, with_audio: bool = True
) -> Iterator[Entry]:
    names, embedded = names_of(columns.TABLE, corpus, split_column), Record()

    def records() -> Iterator[tuple[str, Record]]:
        nonlocal embedded
        for number, (key, record) in enumerate(
            _records(path, names, with_audio, not corpus.label), start=1
        ):
            audio = record.get(key, {})
            audio = {"bytes": audio} if isinstance(audio, bytes) else audio
            embedded = audio if isinstance(audio, dict) else {}
            if isinstance(audio, dict):
                is_inside = any(map(audio.get, _SAMPLES)) or not with_audio
                unnamed = f"{path.parent.name}/{path.stem}-{number}" if is_inside else None
                record[key] = audio.get("path") or unnamed
            yield f"{path}, row {number}", record

    for entry in from_records(records(), path, corpus, names):
        yield entry._replace(embedded=embedded)


def _records(
    path: Path, names: columns.Aliases, with_audio: bool, needs_text: bool
) -> Iterator[tuple[str, Record]]:
    """The name of the audio column, and each row."""
    try:
        import pyarrow.parquet
    except ImportError:
        raise VoxloomError("`format: parquet` needs pyarrow. Run: pip install pyarrow") from None
    if not watch("lists", path).is_file():
        raise VoxloomError(f"{path} is no Parquet file, and holds none. Check the corpus's `path`.")
    try:
        with path.open("rb") as raw, pyarrow.parquet.ParquetFile(raw, buffer_size=1 << 20) as file:
            schema = file.schema_arrow
            present = {columns.column_name(key): key for key in schema.names}
            for needed in ["audio", "text"] if needs_text else ["audio"]:
                if not set(names[needed]) & set(present):
                    raise VoxloomError(
                        f"{path} has no {needed} column; it has {some(present, 30)}. Name one, "
                        f"as in `columns: {{{needed}: NAME}}`."
                    )
            key = next(present[name] for name in names["audio"] if name in present)
            # A speaker's number names it as well as its class does.
            classes = {
                name: labels
                for name, labels in columns.class_names(schema).items()
                if columns.column_name(name) not in (*names["speaker"], *names["id"])
            }
            to_read = None if with_audio else _without_samples(schema, key)
            for batch in file.iter_batches(BATCH_ROWS, columns=to_read):
                for record in batch.to_pylist():
                    for name in classes.keys() & record.keys():
                        record[name] = columns.class_name(record[name], classes[name])
                    yield key, record
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        reason = first_sentence(error)
        raise VoxloomError(
            f"{path} is no whole Parquet file ({reason}). Download it again; in a clone of a "
            "repository, run `git lfs pull`."
        ) from None


def _without_samples(schema: Any, audio: str) -> list[str]:
    """The columns to read for all but the audio itself."""
    field, others = schema.field(audio), [name for name in schema.names if name != audio]
    parts = [part.name for part in field.flatten() if "string" in str(part.type)]
    return others + [part for part in parts if part in (audio, f"{audio}.path")]
