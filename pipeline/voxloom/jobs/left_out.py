"""List what segmentation left out of a corpus's recordings, and total the time by category."""

import logging
from collections import defaultdict
from collections.abc import Iterator

from voxloom.corpus.segmenting.recordings import FORMAT, read_segmented
from voxloom.corpus.segmenting.segments import UNSPOKEN
from voxloom.jobs.runner import Context
from voxloom.text.normalize import words
from voxloom.util.errors import count, duration
from voxloom.util.files import Record, write_json, write_tsv

log = logging.getLogger(__name__)
KEPT, LABELLED, OTHER = "utterances", "model-labelled utterances", "pauses and other sound"


def run(context: Context, corpus: str) -> None:
    project, recordings = context.project, list[Record]()

    def rows() -> Iterator[tuple[str, ...]]:
        for source in project.config.corpora[corpus].sources:
            for recording in read_segmented(project.segments(corpus, source)):
                seconds, unspoken = defaultdict[str, float](float), 0
                for piece in (piece for _, pieces in recording.channels for piece in pieces):
                    category = piece.left_out or (KEPT if recording.text_file else LABELLED)
                    seconds[category] += piece.end - piece.start
                    unspoken += len(words(piece.text)) * (category == UNSPOKEN)
                    if piece.left_out:
                        start, end = f"{piece.start:.2f}", f"{piece.end:.2f}"
                        yield recording.audio, start, end, category, piece.text.strip()
                seconds.pop(UNSPOKEN, None)
                seconds[OTHER] = max(0, recording.seconds - sum(seconds.values()))
                fault = recording.fault and recording.fault[0]
                entry = {"name": recording.name, "fault": fault, "unspoken": unspoken}
                recordings.append(entry | {"seconds": {k: round(v, 2) for k, v in seconds.items()}})

    tsv = project.paths.left_out(corpus)
    write_tsv(tsv, ("recording", "start", "end", "reason", "text"), rows())
    totals = defaultdict[str, float](float, {KEPT: 0})
    for recording in recordings:
        for category, seconds in recording["seconds"].items():
            totals[category] += seconds
    summary = {"format": FORMAT, "seconds": totals, "recordings": recordings}
    write_json(project.paths.minutes(corpus), summary)
    parts = [f"{category}: {duration(seconds)}" for category, seconds in totals.items()]
    if unspoken := sum(recording["unspoken"] for recording in recordings):
        parts.append(f"{UNSPOKEN}: {count(unspoken, 'word')}")
    opening = f'Corpus "{corpus}" has {count(len(recordings), "recording")}'
    log.info("%s (%s). What is left out is in %s", opening, "; ".join(parts), tsv)
