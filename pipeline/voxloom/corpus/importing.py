"""Check the rows of a corpus against their audio, and turn them into cuts."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import NDArray

from voxloom.audio.landmarks import LandmarkFinder, Landmarks
from voxloom.audio.samples import (
    AudioError,
    Command,
    channel_blocks,
    mono,
    open_audio,
    whole_frames,
)
from voxloom.corpus.fingerprints import FingerprintWriter
from voxloom.corpus.formats.import_log import remark, watch_audio
from voxloom.corpus.formats.rows import NO_VALUE, Rejection, Row
from voxloom.data.cuts import Cut, Recording
from voxloom.text.normalize import words
from voxloom.util.remote import as_path, exists, is_url, map_audio
from voxloom.util.threads import shared_cache

WINDOW = 256  # samples that share a peak and a count of clipped ones
SILENT_PEAK = 1e-6
CLIPPED_PEAK, CLIPPED_SHARE = 0.999, 0.005
UNKNOWN_SIZE = 0x7F000000  # bytes; programs that write to a pipe claim at least this many
LARGEST_OGG_PAGE = 65_307
SHORTFALL_SECONDS = 0.25  # MP3 headers are commonly off by 60 ms
CHANNEL_NAMES = {"a": 0, "l": 0, "left": 0, "b": 1, "r": 1, "right": 1}
ALL_CHANNELS = ("mono", "stereo", "both", "all", "mix", "average", *NO_VALUE)

NO_WORDS = (
    "it has no words; if the audio holds no speech, write [noise]; `label` has a model write them"
)
OVERHANG = 0.05  # seconds by which a segment may pass the end of its audio, and be trimmed
ROUNDING = 0.5  # seconds by which a duration may miss the audio's, and mean all of it
CACHED_RECORDINGS = 2000  # each takes 1.4 MB for an hour of 16 kHz
SHORTEST = 0.025  # one analysis window
LONGEST = 3600.0  # an utterance is held in memory; a recording may be of any length


@dataclass(frozen=True)
class RecordingStats:
    """What one pass over a recording found, enough to judge any stretch of it."""

    samples: int
    rate: int
    channels: int
    digest: str
    peaks: NDArray[np.float32]
    clipped: NDArray[np.int16]
    truncation_warning: str  # why it may have been cut short
    channel: int | None  # the one that was read; None is the mean of all
    landmarks: Landmarks

    def is_silent(self, first: int, last: int) -> bool:
        return bool(self.peaks[first // WINDOW : -(-last // WINDOW)].max() < SILENT_PEAK)

    def clipped_share(self, first: int, last: int) -> float:
        return float(self.clipped[first // WINDOW : -(-last // WINDOW)].sum()) / (last - first)


def measure(audio: Path | Command, requested: int | str | None) -> RecordingStats:
    """Decode a recording once, for all that is needed to check any stretch of it."""
    digest, samples = hashlib.sha256(), 0
    peaks, clipped = [np.zeros(0, np.float32)], [np.zeros(0, np.int16)]
    with open_audio(audio) as file:
        channel = _channel(audio, requested, file.channels)
        finder, cancelled = LandmarkFinder(file.samplerate), Counter[int | None]()
        for channels in channel_blocks(file):
            block, alone = mono(channels, channel)
            cancelled[alone] += len(block)
            finder.accept(block)
            digest.update(block.tobytes())
            samples += len(block)
            levels = np.abs(whole_frames(block, WINDOW))
            peaks.append(levels.max(axis=1))
            # Float files may pass full scale unharmed.
            clipped.append(((levels >= CLIPPED_PEAK) & (levels <= 1)).sum(axis=1, dtype=np.int16))
        truncation_warning = _truncation_warning(audio, file, samples)
        summary = samples, file.samplerate, file.channels, digest.hexdigest()[:16]
    # The manifest names the one channel, so that no other program averages them either.
    if cancelled.total() > 2 * cancelled.pop(None, 0):
        return measure(audio, cancelled.most_common(1)[0][0])
    windows = np.concatenate(peaks), np.concatenate(clipped)
    return RecordingStats(*summary, *windows, truncation_warning, channel, finder.finish())


def channel_index(name: str) -> int | None:
    """The index that `1`, `1.0`, `ch1`, `B` or `right` stands for."""
    number = re.fullmatch(r"(?:ch)?(\d{1,4})([.,]0*)?", name)
    return int(number[1]) if number else CHANNEL_NAMES.get(name.lower())


def _channel(audio: Path | Command, requested: int | str | None, channels: int) -> int | None:
    if requested is None:
        return None
    # A mono file is often one side of a call that has been split already.
    if isinstance(requested, str) and (channels == 1 or requested.lower() in ALL_CHANNELS):
        return None
    index = channel_index(requested) if isinstance(requested, str) else requested
    if index is None or not 0 <= index < channels:
        cure = f"its channels are numbered 0 to {channels - 1}, and A and B are the first two"
        raise AudioError(audio, "bad segment", f"it has no channel {str(requested)[:40]}; {cure}")
    return index


def _truncation_warning(audio: Path | Command, file: soundfile.SoundFile, samples: int) -> str:
    """Raises where the header is exact and promises more. libsndfile hides that, but logs it."""
    promised = file.frames
    if sizes := re.search(r"(?:data|SSND) : (\d+) \(should be (\d+)\)", file.extra_info):
        claimed, present = map(int, sizes.groups())
        promised = samples * claimed // max(1, present) if claimed < UNKNOWN_SIZE else samples
    elif count := re.search(r"'ds64' chunk of (\d+)", file.extra_info):
        promised = int(count[1])
    elif file.format == "NIST" and isinstance(audio, Path):
        with audio.open("rb") as raw:
            stated = re.search(rb"sample_count -i (\d{1,18})", raw.read(1024))
        promised = int(stated[1]) if stated else samples
    short = f"its header promises {promised / file.samplerate:.2f} s, and it holds "
    short += f"{samples / file.samplerate:.2f} s"
    if samples + SHORTFALL_SECONDS * file.samplerate < promised < 2**62:
        if file.format == "MP3":  # whose length may be an estimate
            return short
        raise AudioError(audio, "truncated audio", f"{short}; copy it again")
    is_cut_short = file.format == "OGG" and isinstance(audio, Path) and not _ogg_ends(audio)
    return "its last page is missing" if is_cut_short else ""


def _ogg_ends(path: Path) -> bool:
    """Whether its last page has the end-of-stream flag (RFC 3533)."""
    with path.open("rb") as raw:
        raw.seek(max(0, raw.seek(0, os.SEEK_END) - LARGEST_OGG_PAGE))
        flags = raw.read().rpartition(b"OggS\0")[2][:1]
    return bool(flags and flags[0] & 4)


def to_be_labelled(rows: Iterable[Row | Rejection]) -> Iterator[Row | Rejection]:
    """Mark the rows that have no words. They are kept, and a model writes their text later."""
    for row in rows:
        if isinstance(row, Row) and not words(row.text):
            row = replace(row, text="", is_model_labelled=True)
        yield row


def to_cuts(
    rows: Iterable[Row | Rejection],
    threads: int,
    warn: Callable[[Rejection], object] = id,
    prints: FingerprintWriter | None = None,
    measure: Callable[[Path | Command, int | str | None], RecordingStats] = measure,
) -> Iterator[Cut | Rejection]:
    """`warn` gets each warning about a row that is kept, and `prints` gets each cut."""
    # The cache keeps a long recording from being decoded once for each of its segments.
    cached_measure = shared_cache(CACHED_RECORDINGS)(measure)
    sources: dict[str, str] = {}

    def check(row: Row | Rejection) -> tuple[str, Cut, dict[str, str], Landmarks] | Rejection:
        if isinstance(row, Rejection):
            return row
        if not words(row.text) and not row.is_model_labelled:
            return Rejection(row.id, row.source, "empty text", NO_WORDS)
        try:
            f"{row.id}{row.text}{row.speaker}{row.language}{row.audio}".encode()
            stats = cached_measure(row.audio, row.channel)
            first, last, doubts = _span(row, stats)
            landmarks = stats.landmarks.between(first / stats.rate, last / stats.rate)
            return row.source, _cut(row, stats, first, last), doubts, landmarks
        except UnicodeError:
            detail = "its name or its text is not Unicode; rename it, or type it again"
            return Rejection(row.id, row.source, "malformed row", detail)
        except AudioError as error:
            detail = f"{row.audio}: {_error_detail(row, error)}"
            return Rejection(row.id, row.source, error.kind, detail, str(row.audio))

    for checked in map_audio(check, map(_log_row, rows), threads, lambda row: row.audio):
        if isinstance(checked, Rejection):
            yield checked
            continue
        source, cut, doubts, landmarks = checked
        if earlier := sources.get(cut.id):
            detail = f"{earlier} has it too; remove one, or give each its own id"
            yield Rejection(cut.id, source, "duplicate id", detail)
        else:
            sources[cut.id] = source
            for kind, detail in doubts.items():
                warn(Rejection(cut.id, source, kind, detail))
            if prints:
                prints.add(cut, landmarks)
            yield cut


def _log_row(row: Row | Rejection) -> Row | Rejection:
    if isinstance(row, Rejection):
        return row
    if isinstance(row.audio, Path):
        watch_audio(row.audio)
    name = row.channel
    if isinstance(name, str) and channel_index(name) is None and name.lower() not in ALL_CHANNELS:
        listing = as_path(row.source.rpartition(", ")[0])
        remark(listing, "its channel column is not used where it is no number, A or B.")
    return row


def _error_detail(row: Row, error: AudioError) -> str:
    is_relative = row.written and not Path(row.written).is_absolute() and not is_url(row.written)
    if error.kind == "missing audio" and is_relative and isinstance(row.audio, Path):
        parts = Path(row.written).parts
        folder = row.audio.parents[min(len(parts), len(row.audio.parents)) - 1]
        tails = (Path(*parts[first:]) for first in range(1, len(parts)))
        existing = next((tail for tail in tails if exists(folder / tail)), None)
        advice = f', so write "{existing}"' if existing else ""
        return f"there is no such file; paths in a table start from the table's folder{advice}"
    return error.detail


def _span(row: Row, stats: RecordingStats) -> tuple[int, int, dict[str, str]]:
    """The row's first and last sample, and any warnings about it."""
    samples, rate = stats.samples, stats.rate
    first = round(row.start * rate)
    end = samples if row.end is None else round(row.end * rate)
    if row.end_is_rough and abs(end - samples) <= ROUNDING * rate:
        end = samples
    # A clip that is as long as its times say, and ends before they do, has its source's times.
    misfit = abs(end - first - samples)
    if row.may_be_cut_already and misfit <= ROUNDING * rate and misfit < end - samples:
        first, end = 0, samples
    mismatch = ""
    if row.end_is_doubtful and end != samples:
        used = "all of it" if end > samples else "only its start"
        mismatch = f"it is {end / rate:g} s and its audio {samples / rate:g} s, so {used} is used"
        end = min(end, samples)
    last = min(end, samples)
    if samples < SHORTEST * rate:
        raise AudioError(row.audio, "empty audio", f"it holds {samples} samples; copy it again")
    if end > samples + OVERHANG * rate or last - first < SHORTEST * rate:
        span = f"{row.start:g} s to {end / rate:g} s is no part of its {samples / rate:g} s"
        raise AudioError(row.audio, "bad segment", f"{span}; give start and end in seconds")
    if last - first > LONGEST * rate:
        raise AudioError(row.audio, "too long", "it is over an hour; cut it with start and end")
    if stats.is_silent(first, last):
        raise AudioError(row.audio, "silent audio", "every sample is zero; record it again")
    clipped = stats.clipped_share(first, last)
    doubts = {
        "clipping": clipped > CLIPPED_SHARE and f"{clipped:.1%} of its samples are at full scale",
        "a trimmed end": end > last and f"it passed its audio by {(end - last) / rate:.3f} s",
        "a duration unlike its audio's": mismatch,
        "audio that may be cut short": last == samples and stats.truncation_warning,
    }
    return first, last, {kind: detail for kind, detail in doubts.items() if detail}


def _cut(row: Row, stats: RecordingStats, first: int, last: int) -> Cut:
    samples, rate, digest = stats.samples, stats.rate, stats.digest
    source, stem = row.audio, "piped"
    if isinstance(source, Path):
        source, stem = source.absolute(), source.stem
    # A channel that the row did not choose, but that was chosen for it, leaves its id alone.
    names_channel = row.channel is not None and str(row.channel).lower() not in ALL_CHANNELS
    needs_channel = row.id_needs_channel and stats.channel is not None and names_channel
    cut_id = f"{row.id}-ch{stats.channel}" if needs_channel else row.id
    name = cut_id if last - first == samples else f"{stem}-{digest[:8]}"
    return Cut(
        cut_id,
        (last - first) / rate,
        *row.labels,
        audio_digest=f"{digest}:{first}:{last}",
        start=first / rate,
        channel=0 if stats.channels == 1 else stats.channel,
        recording=Recording(name, source, rate, samples, stats.channels),
        is_model_labelled=row.is_model_labelled,
    )
