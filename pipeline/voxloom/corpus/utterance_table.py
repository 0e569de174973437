"""`utterances.tsv`: every utterance of a corpus, and what is known about it."""

import bisect
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from voxloom.util.files import read_tsv, reading

LEFT_OUT = "left out"  # in place of a split
SOURCE, MODEL, CORRECTION = "source", "model", "correction"
SUSPECT = "suspect: "  # opens the note of a row that the audit doubts
_BANDS = {
    "mos": ((2.5, 3, 3.5, 4), ("under 2.5", "2.5 to 3", "3 to 3.5", "3.5 to 4", "4 or more")),
    "bandwidth": (
        (4500, 7000, 10000),
        ("under 4.5 kHz", "4.5 to 7 kHz", "7 to 10 kHz", "10 kHz or more"),
    ),
    "clipping": ((0.0001, 0.005), ("none", "under 0.5%", "0.5% or more")),
}
QUALITIES = tuple(_BANDS)


class Listed(NamedTuple):
    """One row. A cell is empty where its value is not known."""

    id: str
    split: str
    audio: str
    start: str
    end: str
    speaker: str
    text: str
    labelled_by: str
    confidence: str = ""
    mos: str = ""
    bandwidth: str = ""
    clipping: str = ""
    channel: str = ""  # empty for the mean of all
    hypothesis: str = ""  # what the audit's model wrote for a suspect
    note: str = ""  # why it is left out or doubted

    def bands(self) -> dict[str, str]:
        """Each known measure of its sound, as a range to group by."""
        return {
            name: names[bisect.bisect(edges, float(value))]
            for name, (edges, names) in _BANDS.items()
            if (value := getattr(self, name))
        }


def read_utterances(path: Path) -> Iterator[Listed]:
    """None, if the table is not written yet."""
    with reading(path):
        yield from (Listed(**row) for row in read_tsv(path)) if path.exists() else ()
