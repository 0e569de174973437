"""Parquet tables as Hugging Face saves them, with the audio inside or named by a path."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from voxloom.config import columns
from voxloom.config.corpus import Corpus
from voxloom.data.formats.entries import from_records
from voxloom.data.formats.packed import as_flac
from voxloom.data.formats.recorder import remark, watch
from voxloom.data.formats.rows import BadRowError, Rejection, Row
from voxloom.data.formats.table import row_of
from voxloom.util.errors import VoxloomError, first_sentence, some
from voxloom.util.files import Record

ROWS_AT_ONCE = 32


def read(corpus: Corpus, split: str) -> Iterator[Row | Rejection]:
    for path in corpus.sources[split]:
        yield from _rows(path, corpus)


def _rows(path: Path, corpus: Corpus) -> Iterator[Row | Rejection]:
    names, held = columns.aliases(columns.TABLE, corpus.columns), Record()

    def records() -> Iterator[tuple[str, Record]]:
        for number, record in enumerate(_records(path, names), start=1):
            by_name = {columns.column_name(key): key for key in record}
            key = next(by_name[name] for name in names["audio"] if name in by_name)
            audio = {"bytes": record[key]} if isinstance(record[key], bytes) else record[key]
            held.clear()
            if isinstance(audio, dict):
                held.update(audio)
                is_inside = audio.get("bytes") or audio.get("array")
                unnamed = f"{path.parent.name}/{path.stem}-{number}" if is_inside else None
                record[key] = audio.get("path") or unnamed
            yield f"{path}, row {number}", record

    for entry in from_records(records(), path, corpus, columns.TABLE):
        if entry.values.get("split"):
            remark(path, "its split column is not used: a file's name gives its split.")
        try:
            row = row_of(entry, path)
        except BadRowError as error:
            yield error.of(entry.values.get("id") or entry.values.get("audio"), entry.source)
            continue
        if isinstance(held.get("bytes"), bytes):
            row = replace(row, packed=partial(bytes, held["bytes"]))
        elif held.get("array") and held.get("sampling_rate"):
            packed = partial(as_flac, held["array"], int(held["sampling_rate"]))
            row = replace(row, audio=Path(f"{row.id}.flac"), packed=packed)
        yield row


def _records(path: Path, names: columns.Aliases) -> Iterator[dict[str, Any]]:
    try:
        import pyarrow.parquet
    except ImportError:
        raise VoxloomError("`format: parquet` needs pyarrow. Run: pip install pyarrow") from None
    if not watch("lists", path).is_file():
        raise VoxloomError(f"{path} is no Parquet file, and holds none. Check the corpus's `path`.")
    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20) as table:
            present = list(map(columns.column_name, table.schema_arrow.names))
            for needed in "audio", "text":
                if not set(names[needed]) & set(present):
                    raise VoxloomError(
                        f"{path} has no {needed} column; it has {some(present, 30)}. Name one, "
                        f"as in `columns: {{{needed}: NAME}}`."
                    )
            for batch in table.iter_batches(ROWS_AT_ONCE):
                yield from batch.to_pylist()
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        said = first_sentence(error)
        raise VoxloomError(
            f"{path} is no whole Parquet file ({said}). Download it again; in a clone of a "
            "repository, run `git lfs pull`."
        ) from None
