"""Decode what libsndfile cannot, such as M4A, MP4 and WebM, with FFmpeg through PyAV.

Seeking in these files is not exact, so each is decoded whole, into a temporary file. That file is
on the container's clock: it starts when the first track does, and a gap in the sound is silence.
"""

import bisect
import importlib.util
import re
from array import array
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

import numpy as np
import soundfile
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from voxloom.util.errors import duration
from voxloom.util.threads import shared_cache

# Where decoded audio belongs on its container's clock.
#
# Decoded frames follow one another, but their timestamps may start late, leave gaps, overlap or
# start again. A frame's *offset* is its timestamp, less the seconds that were decoded before it.


TOLERANCE = 0.1  # seconds of jitter or encoder priming, which move no sample
FINE_TOLERANCE = 0.005  # right after a correction, so that an overlap is followed to its end
LASTING_SECONDS = 2.0  # a change of offset that is undone sooner is a burst or a bad timestamp
LONGEST_OVERLAP = 1.0  # a clock that goes further back has started again, as in joined files
DISCONTINUITY = 10.0  # as in FFmpeg: a broadcast's clock that jumps further has started again


class Correction(NamedTuple):
    """Silence to put in, or sound to take out if `seconds` is negative."""

    position: float  # in seconds of the decoded audio
    seconds: float
    is_drift: bool = False  # it built up slowly, so any place nearby will do


@dataclass
class Span:
    """A stretch of video whose timestamps have no discontinuity."""

    start: float
    end: float
    elapsed: float  # seconds of video before it
    position: float  # seconds of audio that had been decoded when it began


class VideoClock:
    """Tells a gap in a broadcast's sound, through which the video plays on, from a new clock."""

    def __init__(self) -> None:
        self.spans: list[Span] = []
        self._last = 0.0

    def add(self, decoded_at: float, shown_at: float, seconds: float, position: float) -> None:
        if not self.spans or not 0 <= decoded_at - self._last <= DISCONTINUITY:
            elapsed = self._elapsed(self.spans[-1], np.inf) if self.spans else 0
            self.spans.append(Span(shown_at, shown_at, elapsed, position))
        self.spans[-1].end = max(self.spans[-1].end, shown_at + seconds)
        self._last = decoded_at

    def played_between(self, first: float, last: float, position: float) -> float:
        """Seconds of video between two timestamps of the sound, which meet at `position`."""
        if not self.spans:
            return 0
        # Audio and video packets are interleaved only roughly.
        before, after = (self._span_at(position + side * LASTING_SECONDS) for side in (-1, 1))
        if not after.start - DISCONTINUITY <= last <= after.end + DISCONTINUITY:
            return 0
        return max(0, self._elapsed(after, last) - self._elapsed(before, first))

    def _span_at(self, position: float) -> Span:
        begun = bisect.bisect_right(self.spans, position, key=lambda span: span.position)
        return self.spans[max(0, begun - 1)]

    @staticmethod
    def _elapsed(span: Span, time: float) -> float:
        return span.elapsed + min(max(time, span.start), span.end) - span.start


def find_corrections(
    positions: NDArray[np.float64],
    times: NDArray[np.float64],
    origin: float,
    broadcast: VideoClock | None,
) -> Iterator[Correction]:
    """What puts each frame at its timestamp, counted from `origin`.

    `positions` are the seconds decoded before each frame. `broadcast` is given for the formats
    whose clock may jump, such as MPEG-TS.
    """
    offsets = times - positions
    lowest, highest = _bounds_ahead(positions, offsets)
    applied, corrected = origin, -2
    # The last timestamps have none after them to bear them out.
    for frame in range(max(1, positions.searchsorted(positions[-1] - TOLERANCE))):
        # Of the offsets that the next frames have, the nearest to the one in use.
        jump = min(max(applied, lowest[frame]), highest[frame]) - applied
        if abs(jump) <= (FINE_TOLERANCE if frame == corrected + 1 else TOLERANCE):
            continue
        position, seconds = float(positions[frame]), float(jump)
        if broadcast and not -LONGEST_OVERLAP <= jump <= DISCONTINUITY:
            due = position + applied
            seconds = broadcast.played_between(due, due + seconds, position)
            seconds *= seconds > TOLERANCE
        elif jump < -LONGEST_OVERLAP:
            seconds = 0
        if seconds:
            bounds = lowest if jump > 0 else highest
            is_drift = frame > 0 and abs(bounds[frame] - bounds[frame - 1]) < FINE_TOLERANCE
            yield Correction(position, seconds, bool(is_drift))
        applied, corrected = applied + jump, frame


def _bounds_ahead(
    positions: NDArray[np.float64], offsets: NDArray[np.float64]
) -> tuple[list[float], list[float]]:
    """For each frame, the least and the greatest offset from there on, for LASTING_SECONDS."""
    usual = max(0.001, float(positions[-1]) / len(positions))
    width = max(2, round(LASTING_SECONDS / usual))
    windows = sliding_window_view(np.pad(offsets, (0, width - 1), "edge"), width)
    return windows.min(axis=1).tolist(), windows.max(axis=1).tolist()


NEEDS_PYAV = "its format needs PyAV; run `pip install av`"
FORMAT = "W64"  # of the temporary file
BLOCK = 1 << 16  # samples
SHORTFALL_SECONDS, SHORTFALL_SHARE = 1.0, 0.01  # by which a stream may miss its header's length
# Gaps may add up to this many seconds, or to this many times the sound if that is more.
MOST_GAP_SECONDS, MOST_GAP_RATIO = 3600, 10
LONG_PROBE = {"probesize": "200M", "analyzeduration": f"{MOST_GAP_SECONDS}M"}  # bytes, microseconds
# Formats, by FFmpeg's names. In those with no timestamps, it makes some up.
ESTIMATED_LENGTHS = ("aac", "ac3", "eac3", "amr", "mp3", "mpeg", "mpegts", "asf")
DISCONTINUOUS = ("mpegts", "mpeg")
TIMESTAMPED = (*DISCONTINUOUS, "mov", "matroska", "flv", "asf", "avi", "ogg", "mxf", "nut")


class MediaError(Exception):
    """Its arguments are the kind of fault, and the detail."""


class Clock(NamedTuple):
    """What a container says of its times, in seconds."""

    gaps: tuple[tuple[float, float], ...] = ()  # the start and end of each, in the decoded audio
    first_timestamp: float | None = None  # of an MPEG stream, which subtitles may count from
    timecode: float | None = None  # of a video's first frame


def has_pyav() -> bool:
    return importlib.util.find_spec("av") is not None


def decoded(path: Path) -> IO[bytes]:
    """A nameless 16-bit audio file, which lasts for as long as it is held."""
    status = path.stat()
    return _decoded(path, status.st_size, status.st_mtime_ns)[0]


def clock_of(path: Path) -> Clock:
    status = path.stat()
    return _decoded(path, status.st_size, status.st_mtime_ns)[1]


@shared_cache(4)  # a recording's segments come one after another
def _decoded(path: Path, *_: int) -> tuple[IO[bytes], Clock]:
    if not has_pyav():
        raise MediaError("unreadable audio", NEEDS_PYAV)
    import av

    try:
        with _opened(path) as container:
            track = _Track(container)
            track.check_length()
            return track.on_the_clock()
    except (av.FFmpegError, UnicodeError) as error:
        said = str(getattr(error, "strerror", None) or error).rstrip(".")
        raise MediaError("unreadable audio", f"FFmpeg says: {said}; copy it again") from None


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import av

    # A playlist can name other files and addresses. With no protocol, FFmpeg opens none of them.
    closed = {"protocol_whitelist": "none"}
    for probe in {}, LONG_PROBE:  # sound that starts late lies beyond FFmpeg's first look
        with path.open("rb") as raw, av.open(raw, "r", options=closed | probe) as container:
            stream: Any = container.streams.best("audio")
            if stream and stream.codec_context and stream.rate and stream.channels:
                yield container
                return
            has_sound = bool(container.streams.audio)
    fault = "FFmpeg cannot decode its sound" if has_sound else "it has no sound track"
    raise MediaError("unreadable audio", f"{fault}; export it again")


class _Track:
    """A container's sound, decoded frame after frame, with the timestamps that it had."""

    def __init__(self, container: Any) -> None:
        self._container, self._stream = container, container.streams.best("audio")
        self._format = container.format.name.partition(",")[0]
        self._rate, self._channels = self._stream.rate, self._stream.channels
        self._file = TemporaryFile()  # noqa: SIM115
        self._seconds = 0.0
        self._positions, self._times = array("d"), array("d")  # of each frame that has a timestamp
        self._video = VideoClock()
        self._span: tuple[float, float] | None = None  # from the first packet to the last's end
        self._decode()

    def _writer(self, file: IO[bytes]) -> soundfile.SoundFile:
        return soundfile.SoundFile(file, "w", self._rate, self._channels, "PCM_16", format=FORMAT)

    def _decode(self) -> None:
        import av

        layout, samples, shape, resampler = self._stream.layout.name, 0, None, None
        with self._writer(self._file) as file:
            for frame in self._frames():
                if frame.time is not None:
                    self._positions.append(self._seconds)
                    self._times.append(frame.time)
                # A broadcast can change its rate or its channels midway.
                if shape != (now := (frame.format.name, frame.layout.name, frame.rate)):
                    shape, resampler = now, av.AudioResampler("s16", layout, self._rate)
                for converted in resampler.resample(frame) if resampler else ():
                    file.write(converted.to_ndarray().reshape(-1, self._channels))
                    samples += converted.samples
                self._seconds = samples / self._rate
        self._file.flush()

    def _frames(self) -> Iterator[Any]:
        needs_video = self._format in (*DISCONTINUOUS, "avi")
        video = self._container.streams.best("video") if needs_video else None
        for packet in self._container.demux(self._stream, *[video] * bool(video)):
            is_sound = packet.stream.index == self._stream.index
            if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
                tick = float(packet.time_base)
                start, seconds = stamp * tick, (packet.duration or 0) * tick
                if is_sound:
                    self._span = self._span[0] if self._span else start, start + seconds
                elif packet.dts is not None:
                    self._video.add(packet.dts * tick, start, seconds, self._seconds)
            if is_sound:
                yield from packet.decode()

    def check_length(self) -> None:
        if self._format in ESTIMATED_LENGTHS:
            return
        first, last = self._span or (0, 0)
        promised, held = self._promised(max(0, first)), max(self._seconds, last - max(0, first))
        if self._format == "avi":  # its header counts empty chunks, which players pass over
            held = max([held, *(span.end for span in self._video.spans)])
        if held + max(SHORTFALL_SECONDS, SHORTFALL_SHARE * promised) < promised:
            said = f"its header promises {promised:.2f} s, and it holds {held:.2f} s"
            raise MediaError("truncated audio", f"{said}; copy it again")

    def _promised(self, first: float) -> float:
        """The sound's length from its first packet, as the header has it, or 0."""
        container, stream = self._container, self._stream
        # In Matroska and FLV, it is the whole file's.
        if stream.duration and self._format not in ("matroska", "flv"):
            return float(stream.duration * stream.time_base)
        # A video may go on after its sound, so the file's length counts only if it is all sound.
        promised = (container.duration or 0) / 1e6 if len(container.streams) == 1 else 0
        with suppress(ValueError):
            clock = stream.metadata.get("DURATION", "").split(":")[-3:]  # as Matroska has it
            promised = sum(float(part) * 60**place for place, part in enumerate(reversed(clock)))
        # FFmpeg's Matroska files give the time of the end, not the length.
        return promised - first if self._format == "matroska" and promised > first else promised

    def on_the_clock(self) -> tuple[IO[bytes], Clock]:
        if self._format not in TIMESTAMPED or not self._times or not self._span:
            return self._file, Clock()
        start = self._container.start_time
        origin = self._times[0] if start is None else start / 1e6
        is_broadcast = self._format in DISCONTINUOUS
        clock = Clock((), origin if is_broadcast else None, _timecode(self._container))
        if self._span[0] <= origin + TOLERANCE:  # a decoder's delay is no late start
            origin = self._times[0]
        frames = np.array(self._positions), np.array(self._times)
        corrections = list(find_corrections(*frames, origin, self._video if is_broadcast else None))
        if not corrections:
            return self._file, clock
        self._check_gaps(corrections)
        result = TemporaryFile()  # noqa: SIM115
        self._file.seek(0)
        with self._file, soundfile.SoundFile(self._file) as source, self._writer(result) as target:
            gaps = tuple(_rewrite(source, target, corrections))
        result.flush()
        return result, clock._replace(gaps=gaps)

    def _check_gaps(self, corrections: list[Correction]) -> None:
        silence = sum(max(0, correction.seconds) for correction in corrections)
        if silence > (limit := max(MOST_GAP_SECONDS, MOST_GAP_RATIO * self._seconds)):
            longest = max(corrections, key=lambda correction: correction.seconds)
            raise MediaError(
                "unreadable audio",
                f"its timestamps leave {duration(silence)} of gaps, the longest after "
                f"{longest.position:.2f} s of sound, and the limit is {duration(limit)}; "
                "to close them, convert it to WAV or FLAC",
            )


def _rewrite(
    source: soundfile.SoundFile, target: soundfile.SoundFile, corrections: list[Correction]
) -> Iterator[tuple[float, float]]:
    """Copy with the corrections made, and yield the start and end of each gap."""
    rate = source.samplerate

    def copy_until(sample: int) -> None:
        while (left := sample - source.tell()) > 0:
            target.write(source.read(min(BLOCK, left), "int16"))

    copied = 0
    for correction in corrections:
        position, size = round(correction.position * rate), round(abs(correction.seconds) * rate)
        if correction.is_drift:  # so that no word is broken
            position = _quietest(source, position, size)
        source.seek(copied)
        copy_until(copied := max(copied, position))
        if correction.seconds < 0:
            copied = min(source.frames, copied + size)
            continue
        yield target.frames / rate, (target.frames + size) / rate
        for written in range(0, size, BLOCK):
            target.write(np.zeros((min(BLOCK, size - written), source.channels), np.int16))
    source.seek(copied)
    copy_until(source.frames)


def _quietest(source: soundfile.SoundFile, first: int, size: int) -> int:
    """Where the quietest `size` samples start, shortly after sample `first`."""
    source.seek(first)
    ahead = source.read(round(LASTING_SECONDS * source.samplerate), always_2d=True)
    sums = np.cumsum(np.abs(ahead).sum(axis=1))
    return first + int((sums[size:] - sums[:-size]).argmin()) if 0 < size < len(sums) else first


def _timecode(container: Any) -> float | None:
    video = container.streams.best("video")
    for tagged in (container, *container.streams) if video and video.average_rate else ():
        tags = {name.lower(): value for name, value in tagged.metadata.items()}
        if found := re.fullmatch(r"(\d\d):(\d\d):(\d\d)[:;.](\d{1,3})", tags.get("timecode", "")):
            hours, minutes, seconds, frames = map(int, found.groups())
            return 3600 * hours + 60 * minutes + seconds + frames / float(video.average_rate)
    return None
