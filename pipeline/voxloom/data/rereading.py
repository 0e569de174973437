"""Would importing a split again give the cuts that are stored? Tells without decoding audio."""

import itertools
from pathlib import Path

from voxloom.config.corpus import Corpus
from voxloom.data.checks import channel_index
from voxloom.data.cuts import Cut, read_cuts
from voxloom.data.formats import read_rows
from voxloom.data.formats.recorder import watch
from voxloom.data.formats.rows import Rejection, Row
from voxloom.data.importing import OVERHANG, ROUNDING
from voxloom.text.normalize import words
from voxloom.util.files import read_records


def first_difference(
    corpus: Corpus, source: str, imported: Path, refused: Path, most_rows: int | None
) -> str | None:
    """The file and line of the first row that reads differently now."""
    rejected = {own["source"]: own for own in read_records(refused)}
    cuts, rows = read_cuts(imported), read_rows(corpus, source)
    for row in itertools.islice(rows, most_rows):
        before = rejected.get(row.source)
        if isinstance(row, Rejection):
            is_same = bool(before)
        elif before and before["id"] == row.id:
            is_same = (
                bool(before["audio"]) or before["kind"] == "duplicate id" or not words(row.text)
            )
        else:
            is_same = _agree(row, next(cuts, None))
        if not is_same:
            return row.source
        if isinstance(row, Row) and isinstance(row.audio, Path):
            watch("audio", row.audio)
    has_fewer = next(rows, None) is None and next(cuts, None) is not None
    return str(corpus.sources[source][0]) if has_fewer else None


def _agree(row: Row, cut: Cut | None) -> bool:
    if not cut:
        return False
    whole = cut.audio.samples / cut.audio.sample_rate
    end, slack = min(row.end or whole, whole), ROUNDING if row.end_is_rough else OVERHANG
    channel = channel_index(row.channel) if isinstance(row.channel, str) else row.channel
    return (
        (row.id, *row.labels) == (cut.id, cut.text, cut.speaker, cut.language)
        and Path(str(row.audio)).name == Path(str(cut.audio.source)).name
        and abs(row.start - cut.start) <= 1 / cut.audio.sample_rate
        and abs(end - cut.start - cut.duration) <= slack
        and (cut.audio.channels == 1 or channel == cut.channel)
    )
