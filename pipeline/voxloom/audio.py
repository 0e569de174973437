"""Reading audio files of any rate and channel count."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from voxloom.errors import VoxloomError
from voxloom.files import atomic

Samples = NDArray[np.float32]
BLOCK = 1 << 20


class AudioError(VoxloomError):
    def __init__(self, path: Path, kind: str, detail: str) -> None:
        super().__init__(f"{path}: {kind} ({detail}).")
        self.kind, self.detail = kind, detail


@contextmanager
def open_audio(path: Path) -> Iterator[soundfile.SoundFile]:
    try:
        if not path.is_file():
            raise AudioError(path, "missing audio", "there is no such file; check the path")
        if path.stat().st_size == 0:
            raise AudioError(path, "empty audio", "the file has 0 bytes; copy it again")
        with soundfile.SoundFile(path) as file:
            yield file
    except (soundfile.LibsndfileError, OSError) as error:
        said = error.strerror if isinstance(error, OSError) else error.error_string
        detail = f"{str(said).rstrip('.')}; copy it again, or convert it to WAV or FLAC"
        raise AudioError(path, "unreadable audio", detail) from None


def blocks(
    file: soundfile.SoundFile, most: int | None = None, size: int = BLOCK
) -> Iterator[Samples]:
    """Mono blocks, until the decoder has no more: headers lie about the length."""
    left = float("inf") if most is None else most
    while left and len(block := file.read(int(min(size, left)), "float32", always_2d=True)):
        left -= len(block)
        if not np.isfinite(block).all():
            raise AudioError(
                Path(file.name), "unreadable audio", "it holds NaN or infinite samples"
            )
        yield block[:, 0] if file.channels == 1 else block.mean(axis=1)


def read_audio(path: Path, first: int = 0, most: int | None = None) -> tuple[Samples, int]:
    """Mono samples at the file's own rate, and that rate."""
    with open_audio(path) as file:
        if first:
            file.seek(first)
        return np.concatenate([np.zeros(0, np.float32), *blocks(file, most)]), file.samplerate


def stream_audio(path: Path, sample_rate: int, seconds: float = 10.0) -> Iterator[Samples]:
    """Mono blocks at `sample_rate`, in memory that does not grow with the file."""
    with open_audio(path) as file:
        resampler = soxr.ResampleStream(file.samplerate, sample_rate, 1)
        for block in blocks(file, size=round(seconds * file.samplerate)):
            yield resampler.resample_chunk(block)
        yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def resample(samples: Samples, from_rate: float, to_rate: float) -> Samples:
    return samples if from_rate == to_rate else soxr.resample(samples, from_rate, to_rate)


def whole_frames(samples: Samples, hop: int) -> Samples:
    """(frames, hop), with the last frame filled up by zeros."""
    return np.pad(samples, (0, -len(samples) % hop)).reshape(-1, hop)


def write_wav(path: Path, pieces: Iterable[Samples], rate: int) -> None:
    with (
        atomic(path) as partial,
        partial.open("wb") as raw,
        soundfile.SoundFile(raw, "w", rate, 1, "PCM_16", format="WAV") as file,
    ):
        for samples in pieces:
            file.write(samples.clip(-1, 1))
