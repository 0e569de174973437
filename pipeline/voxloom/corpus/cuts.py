"""Check rows against their audio, and write them as Lhotse cuts.

Cuts are plain dictionaries here, because importing lhotse would bring torch into every job.
"""

import hashlib
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from voxloom.audio import AudioError, blocks, open_audio
from voxloom.corpus.rows import Rejection, Row
from voxloom.errors import check_format
from voxloom.files import Record, read_records
from voxloom.parallel import ordered_map
from voxloom.text.normalize import words

FORMAT = 1
OVERHANG = 0.05  # seconds by which a segment may pass the end of its audio, and be trimmed
SHORTEST = 0.025  # one analysis window
LONGEST = 3600.0  # an utterance is held in memory; a recording may be of any length


def read_cuts(*paths: Path) -> Iterator[Record]:
    for path in paths:
        for cut in read_records(path):
            check_format(cut["custom"]["format"], FORMAT, path)
            yield cut


def text_of(cut: Record) -> str:
    return str(cut["supervisions"][0]["text"])


def language_of(cut: Record) -> str:
    return str(cut["supervisions"][0].get("language", ""))


def speaker_of(cut: Record) -> str:
    return str(cut["supervisions"][0].get("speaker", ""))


def to_cuts(rows: Iterable[Row | Rejection], threads: int) -> Iterator[Record | Rejection]:
    # The cache keeps a long recording from being decoded once for each of its segments.
    measure = lru_cache(maxsize=10_000)(_measure)
    sources: dict[str, str] = {}

    def check(row: Row | Rejection) -> tuple[str, Record | Rejection]:
        if isinstance(row, Rejection):
            return row.source, row
        if not words(row.text):
            return row.source, Rejection(row.id, row.source, "empty text", "it has no words")
        try:
            return row.source, _cut(row, *measure(row.audio))
        except AudioError as error:
            detail = f"{row.audio}: {_cure(row, error)}"
            return row.source, Rejection(row.id, row.source, error.kind, detail, str(row.audio))

    for source, cut in ordered_map(check, rows, threads):
        if isinstance(cut, Rejection):
            yield cut
        elif earlier := sources.get(cut["id"]):
            detail = f"{earlier} has it too; remove one, or give each its own id"
            yield Rejection(cut["id"], source, "duplicate id", detail)
        else:
            sources[cut["id"]] = source
            yield cut


def _cure(row: Row, error: AudioError) -> str:
    if error.kind == "missing audio" and row.written and not Path(row.written).is_absolute():
        parts = Path(row.written).parts
        folder = row.audio.parents[len(parts) - 1]
        tails = (Path(*parts[at:]) for at in range(1, len(parts)))
        found = next((tail for tail in tails if (folder / tail).exists()), None)
        advice = f', so write "{found}"' if found else ""
        return f"there is no such file; paths in a table start from the table's folder{advice}"
    return error.detail


def _measure(path: Path) -> tuple[int, int, int, str]:
    """Decoded samples, rate, channels and a digest of the sound."""
    digest, samples = hashlib.sha256(), 0
    with open_audio(path) as file:
        for block in blocks(file):
            digest.update(block.tobytes())
            samples += len(block)
        return samples, file.samplerate, file.channels, digest.hexdigest()[:16]


def _cut(row: Row, samples: int, rate: int, channels: int, digest: str) -> Record:
    first = round(row.start * rate)
    last = samples if row.end is None else round(row.end * rate)
    if samples < SHORTEST * rate:
        raise AudioError(row.audio, "empty audio", f"it holds {samples} samples; copy it again")
    if last > samples + OVERHANG * rate or min(last, samples) - first < SHORTEST * rate:
        span = f"{row.start:g} s to {last / rate:g} s is no part of its {samples / rate:g} s"
        raise AudioError(row.audio, "bad segment", f"{span}; give start and end in seconds")
    duration = (min(last, samples) - first) / rate
    if duration > LONGEST:
        raise AudioError(row.audio, "too long", "it is over an hour; cut it with start and end")

    every = list(range(channels))
    channel = 0 if channels == 1 else every
    whole = duration == samples / rate
    recording = row.id if whole else f"{row.audio.stem}-{digest[:8]}"
    known = {"speaker": row.speaker, "language": row.language}
    supervision = {"id": row.id, "recording_id": recording, "start": 0.0, "duration": duration}
    supervision |= {"channel": channel, "text": " ".join(row.text.split())}
    supervision |= {name: value for name, value in known.items() if value}
    return {
        "id": row.id,
        "start": first / rate,
        "duration": duration,
        "channel": channel,
        "supervisions": [supervision],
        "recording": {
            "id": recording,
            "sources": [{"type": "file", "channels": every, "source": str(row.audio.absolute())}],
            "sampling_rate": rate,
            "num_samples": samples,
            "duration": samples / rate,
            "channel_ids": every,
        },
        "custom": {"format": FORMAT, "sound": f"{digest}:{first}:{min(last, samples)}"},
        "type": "MonoCut" if channels == 1 else "MultiCut",
    }
