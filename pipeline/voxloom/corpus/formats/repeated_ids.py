"""Rows that share an id or a recording.

Data sets repeat ids and file names: FLEURS's id is the sentence's, and Hugging Face drops the
folders of its files. And they keep the times of a clip in its source, after cutting it out.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from voxloom.corpus.formats.rows import BadRowError, Rejection, Row
from voxloom.util import hashing
from voxloom.util.remote import as_path, is_file

# If a larger share of the rows repeat an id, the id names something other than the utterance.
ACCIDENTAL_REPEATS = 0.05


def with_unique_ids(
    read: Callable[[], Iterable[Row | Rejection]], folder: Path
) -> Iterator[Row | Rejection]:
    """The rows, with an id of its own for each stretch of audio. `read` is called twice.

    If ids repeat often, every row gets `long_id`, which no other row and no order changes. If it
    is rare, the first row keeps its id, so one more row renames none. The same audio under the
    same id stays a duplicate, and is rejected later.
    """
    is_common, repeated, segmented = _find_repeats(read(), folder)
    first_with: dict[int, str] = {}
    for row in read():
        if isinstance(row, Row):
            if row.start and row.end and hash(_recording(row, folder)) not in segmented:
                row = replace(row, may_be_cut_already=True)
            if is_common:
                row = replace(row, id=long_id(row, folder))
            elif (key := _key(row)) in repeated and _is_usable(row):
                name = long_id(row, folder)
                row = row if first_with.setdefault(key, name) == name else replace(row, id=name)
        yield row


def long_id(row: Row, folder: Path) -> str:
    """Its id and a hash of its audio: of the bytes if it is packed, else of the path from
    `folder`, so that moving the corpus changes none."""
    return f"{row.id}-{hashing.key(_recording(row, folder), *_stretch(row))}"


def _find_repeats(rows: Iterable[Row | Rejection], folder: Path) -> tuple[bool, set[int], set[int]]:
    """Whether ids repeat often, the keys that do, and the recordings that have several segments.

    Only hashes are held, as there may be millions of rows.
    """
    audio_of: dict[int, int] = {}
    times_in: dict[int, int] = {}
    repeated, segmented, repeats, total = set(), set(), 0, 0
    for row in (row for row in rows if isinstance(row, Row)):
        recording, stretch = hash(_recording(row, folder)), _stretch(row)
        audio, times = hash((recording, stretch)), hash(stretch[:2])
        total += 1
        if audio_of.setdefault(key := _key(row), audio) != audio:
            repeated.add(key)
            repeats += 1
        if row.end and times_in.setdefault(recording, times) != times:
            segmented.add(recording)
    return repeats > ACCIDENTAL_REPEATS * total, repeated, segmented


def _key(row: Row) -> int:
    return hash((row.id, row.channel if row.id_needs_channel else None))


def _recording(row: Row, folder: Path) -> str:
    if not row.packed:
        return str(row.audio).removeprefix(f"{folder}/")
    try:
        return hashlib.sha256(row.packed()).hexdigest()
    except BadRowError:  # it is rejected when it is unpacked
        return row.source


def _stretch(row: Row) -> tuple[float, float | None, int | str | None]:
    return row.start, None if row.end_is_rough else row.end, row.channel


def _is_usable(row: Row) -> bool:
    """A row that is sure to be rejected takes no id from a later one."""
    return bool(row.text.strip()) and (bool(row.packed) or is_file(as_path(str(row.audio))))
