"""Read a corpus's rows with the reader of its format."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial

from voxloom.config.columns import PIPED_FORMATS, TABLE_FORMATS
from voxloom.config.corpus import Corpus
from voxloom.corpus.formats import (
    folder,
    kaldi,
    lhotse,
    parquet,
    pipe_separated,
    published,
    table,
    wenet,
)
from voxloom.corpus.formats.entries import Entry, read_entries
from voxloom.corpus.formats.repeated_ids import long_id, with_unique_ids
from voxloom.corpus.formats.rows import BadRowError, Rejection, Row
from voxloom.corpus.formats.unused_files import remark_unused_files

READERS: dict[str, Callable[[Corpus, str], Iterator[Row | Rejection]]] = {
    "table": table.read_table,
    "nemo": table.read_nemo,
    "parquet": parquet.read_parquet,
    "folder": folder.read_folder,
    "kaldi": kaldi.read_kaldi,
    "lhotse": lhotse.read_lhotse,
    "recipe": lhotse.read_recipe,
    "wenet": wenet.read_wenet,
    "ljspeech": pipe_separated.read_ljspeech,
    "filelist": pipe_separated.read_filelist,
    "aishell": published.read_aishell,
    "an4": published.read_an4,
    "commonvoice": published.read_commonvoice,
    "librispeech": published.read_librispeech,
    "libritts": published.read_libritts,
}


def read_rows(corpus: Corpus, source: str) -> Iterator[Row | Rejection]:
    if source == "train":
        remark_unused_files(corpus)
    read = partial(READERS[corpus.format], corpus, source)
    # The other formats define their ids, so one that repeats is a mistake.
    if corpus.format not in (*TABLE_FORMATS, *PIPED_FORMATS, "wenet"):
        return read()
    return with_unique_ids(read, corpus.sources[source][0].parent)


def other_columns(corpus: Corpus, split: str, ids: Collection[str]) -> dict[str, dict[str, str]]:
    """These utterances' cells that training has no use for, such as an accent or a device."""
    readers: dict[str, Callable[[Entry], Row]] = {
        "table": table.table_row,
        "commonvoice": published.commonvoice_row,
        "nemo": partial(table.nemo_row, encoding=corpus.encoding),
    }
    if not (row_of := readers.get(corpus.format)):
        return {}
    cells_by_id: dict[str, dict[str, str]] = {}
    stems = {name.rpartition("-")[0] for name in ids}  # of the ids that were made longer
    paths = corpus.sources.get(split) or corpus.sources.get("train", [])  # or it is held out
    for entry in (entry for path in paths for entry in read_entries(path, corpus)):
        name = "" if entry.fault else table.utterance_id(entry)
        if name and name in stems:
            with suppress(BadRowError):
                longer = long_id(row_of(entry), paths[0].parent)
                name = longer if longer in ids else name
        if name in ids:
            cells_by_id[name] = dict(entry.others)
    return cells_by_id
