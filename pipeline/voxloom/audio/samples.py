"""Reading audio files of any rate and channel count, and writing mono ones."""

import io
import os
import subprocess
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from voxloom.audio import media
from voxloom.config.layouts import MEDIA_SUFFIXES
from voxloom.util.c_stderr import c_stderr_hidden
from voxloom.util.errors import VoxloomError
from voxloom.util.files import atomic
from voxloom.util.remote import is_file, is_url
from voxloom.util.threads import shared_cache

Samples = NDArray[np.float32]
BLOCK = 1 << 20
CANCELLED = 0.16  # of the power that a mean of unrelated channels has, which is 1/n of theirs
LEAD_IN = 10_000  # samples
LOUDEST = 2.0**32  # some programs store integer samples as floats; larger ones overflow features
FOREIGN_FORMATS = (1, 4, 18)  # libsndfile's codes for a format or an encoding that it lacks
WRITTEN_BLOCK = 1 << 16  # libsndfile's Vorbis encoder overflows the stack on a long block
WRITTEN_FORMATS = {
    ".wav": ("WAV", "PCM_16"),
    ".flac": ("FLAC", "PCM_16"),
    ".ogg": ("OGG", "VORBIS"),
    ".mp3": ("MP3", "MPEG_LAYER_III"),
}


@dataclass(frozen=True)
class Command:
    """A shell command that prints audio. Only a corpus with `allow_commands` has these."""

    line: str

    def __str__(self) -> str:
        return self.line


class AudioError(VoxloomError):
    """Audio that cannot be used. `kind` is a few words, by which rejected rows are counted."""

    def __init__(self, audio: Path | Command, kind: str, detail: str) -> None:
        super().__init__(f"{audio}: {kind} ({detail}).")
        self.kind, self.detail = kind, detail


class _InOrder(soundfile.SoundFile):  # type: ignore[misc]
    """soundfile seeks after each read, and each seek spoils an MP3's next frames."""

    def seekable(self) -> bool:
        return False

    def skip(self, frames: int) -> None:
        """Decodes the last of them, because a frame of lossy audio builds on those before it."""
        sought = max(0, frames - LEAD_IN) if super().seekable() else 0
        with ExitStack() as stack:
            if sought:
                # libmpg123 prints an error when the frame sought needs bits stored before it.
                stack.enter_context(c_stderr_hidden())
                self.seek(sought)
            deque(channel_blocks(self, frames - sought), maxlen=0)


@contextmanager
def open_audio(audio: Path | Command) -> Iterator[_InOrder]:
    try:
        with ExitStack() as stack:
            source, size = _source_of(audio, stack)
            if not size:
                raise AudioError(audio, "empty audio", "the file has 0 bytes; copy it again")
            yield stack.enter_context(_opened(audio, source))
    except FileNotFoundError:
        raise AudioError(audio, "missing audio", "there is no such file; check the path") from None
    except media.MediaError as error:
        raise AudioError(audio, *error.args) from None
    except _BadSamplesError as error:
        detail = f"it holds {error}; save it again, with samples between -1 and 1"
        raise AudioError(audio, "unreadable audio", detail) from None
    except (soundfile.LibsndfileError, OSError, TypeError) as error:
        said = getattr(error, "error_string", None) or getattr(error, "strerror", None) or error
        detail = f"{str(said).rstrip('.')}; copy it again, or convert it to WAV or FLAC"
        raise AudioError(audio, "unreadable audio", detail) from None


def _source_of(audio: Path | Command, stack: ExitStack) -> tuple[IO[bytes] | bytes, int]:
    """What libsndfile is to open, and its size."""
    if isinstance(audio, Command):
        return io.BytesIO(printed := _printed(audio)), len(printed)
    if is_url(audio):
        file = stack.enter_context(audio.open("rb"))
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
        return file, size
    if not is_file(audio):
        raise FileNotFoundError
    return os.fsencode(audio), audio.stat().st_size


def _opened(audio: Path | Command, source: IO[bytes] | bytes) -> _InOrder:
    if isinstance(audio, Command):
        return _InOrder(source)
    if audio.suffix.lower() in MEDIA_SUFFIXES:
        return _through_ffmpeg(audio)
    try:
        return _InOrder(source)
    except soundfile.LibsndfileError as error:
        if error.code in FOREIGN_FORMATS:  # browsers save WebM under the name .wav
            with suppress(media.MediaError):
                return _through_ffmpeg(audio)
        raise


def _through_ffmpeg(path: Path) -> _InOrder:
    held = media.decoded(path)
    return _InOrder(f"/dev/fd/{held.fileno()}")  # opened anew, so each reader has its own place


class _BadSamplesError(Exception):
    pass


@shared_cache(4)  # a recording's segments come one after another
def _printed(command: Command) -> bytes:
    done = subprocess.run(command.line, shell=True, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode or not done.stdout:
        said = " ".join(done.stderr.decode(errors="replace").split())[-200:] or "it printed nothing"
        raise AudioError(command, "failed command", said)
    return done.stdout


def blocks(
    file: soundfile.SoundFile,
    most: int | None = None,
    size: int = BLOCK,
    channel: int | None = None,
) -> Iterator[Samples]:
    """Mono blocks: one channel, or the mean of all where they do not cancel."""
    for block in channel_blocks(file, most, size):
        yield mono(block, channel)[0]


def mono(block: Samples, channel: int | None = None) -> tuple[Samples, int | None]:
    """Of (samples, channels). Channels in opposite phase give only the loudest, and its number."""
    if block.shape[1] == 1 or channel is not None:
        return block[:, channel or 0], None
    mean, powers = block.mean(axis=1), np.einsum("sc,sc->c", block, block)
    if mean @ mean >= CANCELLED * powers.mean() / block.shape[1]:
        return mean, None
    loudest = int((powers >= powers.max() / 2).argmax())  # the first, of those that are level
    return block[:, loudest], loudest


def channel_blocks(
    file: soundfile.SoundFile, most: int | None = None, size: int = BLOCK
) -> Iterator[Samples]:
    """(samples, channels), until the decoder has no more: headers lie about the length."""
    left = float("inf") if most is None else most
    while left and len(block := file.read(int(min(size, left)), "float32", always_2d=True)):
        left -= len(block)
        if not np.isfinite(peak := np.abs(block).max()):
            raise _BadSamplesError("NaN or infinite samples")
        if peak > LOUDEST:
            raise _BadSamplesError(f"samples as large as {peak:.1e}")
        yield block


def read_audio(
    audio: Path | Command, first: int = 0, most: int | None = None, channel: int | None = None
) -> tuple[Samples, int]:
    """Mono samples at the file's own rate, and that rate."""
    with open_audio(audio) as file:
        file.skip(first)
        parts = blocks(file, most, channel=channel)
        return np.concatenate([np.zeros(0, np.float32), *parts]), file.samplerate


def stream_audio(
    path: Path, sample_rate: int, seconds: float = 10.0, channel: int | None = None
) -> Iterator[Samples]:
    """Mono blocks at `sample_rate`, in memory that does not grow with the file."""
    with open_audio(path) as file:
        resampler = soxr.ResampleStream(file.samplerate, sample_rate, 1)
        for block in blocks(file, size=round(seconds * file.samplerate), channel=channel):
            yield resampler.resample_chunk(block)
        yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def stretches(
    stream: Iterator[Samples], spans: Iterable[tuple[float, float]], rate: int
) -> Iterator[Samples]:
    """The samples from each start to its end, which are in seconds and in order."""
    held, held_from = np.zeros(0, np.float32), 0
    for start, end in spans:
        first, last = round(start * rate), round(end * rate)
        while held_from + len(held) < last and (block := next(stream, None)) is not None:
            passed = min(max(0, first - held_from), len(held))
            held, held_from = np.concatenate([held[passed:], block]), held_from + passed
        yield held[max(0, first - held_from) : last - held_from]


def resample(samples: Samples, from_rate: float, to_rate: float) -> Samples:
    return samples if from_rate == to_rate else soxr.resample(samples, from_rate, to_rate)


def whole_frames(samples: Samples, hop: int) -> Samples:
    """(frames, hop), with the last frame filled up by zeros."""
    return np.pad(samples, (0, -len(samples) % hop)).reshape(-1, hop)


def write_audio(path: Path, pieces: Iterable[Samples], rate: int) -> None:
    """Write mono audio in the format that the suffix names. With no suffix, it is WAV."""
    if path.is_dir():
        raise VoxloomError(f"{path} is a folder. Name a file, such as {path / 'speech.wav'}.")
    if (suffix := path.suffix.lower() or ".wav") not in WRITTEN_FORMATS:
        raise VoxloomError(
            f"{path}: Voxloom does not write {path.suffix} files. "
            f"End its name with {', '.join(WRITTEN_FORMATS)}."
        )
    container, encoding = WRITTEN_FORMATS[suffix]
    with atomic(path) as partial, partial.open("wb") as raw:
        try:
            file = soundfile.SoundFile(raw, "w", rate, 1, encoding, format=container)
        except soundfile.LibsndfileError:
            raise VoxloomError(
                f"{path} cannot be written as {container} at {rate:,} Hz. End its name with .wav."
            ) from None
        with file:
            for samples in pieces:
                for first in range(0, len(samples), WRITTEN_BLOCK):
                    file.write(samples[first : first + WRITTEN_BLOCK].clip(-1, 1))
