"""Kaldi's log-mel filterbanks, with the options that Lhotse and sherpa-onnx use.

25 ms Povey windows every 10 ms, no dither, no snipped edges, 20 Hz to 400 Hz under Nyquist.
"""

import numpy as np
from numpy.typing import NDArray

from voxloom.audio.fbank.kernel import mel_powers, round_to_halves

Floats = NDArray[np.float32]
FRAME_SECONDS = 0.01
LOW_HZ, HIGH_MARGIN_HZ = 20, 400


class Fbank:
    """Computes the log-mel filterbank frames of a whole waveform."""

    def __init__(self, sample_rate: int, mel_bins: int) -> None:
        self.mel_bins = mel_bins
        self.hop, self.size = sample_rate // 100, sample_rate // 40
        self.margin = (self.size - self.hop) // 2  # mirrored samples before the first
        self.fft_size = 1 << (self.size - 1).bit_length()
        self.window = (np.hanning(self.size) ** 0.85).astype(np.float32)
        top = _mel(sample_rate / 2 - HIGH_MARGIN_HZ)
        edges = np.linspace(_mel(LOW_HZ), top, mel_bins + 2)[:, None]
        mels = _mel(np.fft.rfftfreq(self.fft_size, 1 / sample_rate))
        triangles = np.minimum(mels - edges[:-2], edges[2:] - mels) / (edges[1] - edges[0])
        self.filters = triangles.clip(min=0).astype(np.float32)
        angles = 2 * np.pi * np.fft.rfftfreq(self.fft_size)
        self._turns = np.stack([np.cos(angles), -np.sin(angles)]).astype(np.float32)
        bits = self.fft_size.bit_length() - 2
        self._order = np.array([int(f"{index:0{bits}b}"[::-1], 2) for index in range(2**bits)])
        used = self.filters > 0
        self._spans = np.stack([used.argmax(axis=1), used.argmax(axis=1) + used.sum(axis=1)], 1)

    def __call__(self, samples: Floats) -> Floats:
        """(frames, mel bins), where frames is (samples + hop // 2) // hop."""
        frames = (len(samples) + self.hop // 2) // self.hop
        if len(samples) < self.size:
            stream = FbankStream(self)
            return np.concatenate([stream.accept(samples), stream.finish()])
        mirrored = samples[self.margin - 1 :: -1], samples, samples[: -self.size - 1 : -1]
        return self.of_windows(np.concatenate(mirrored), frames)

    def of_windows(self, samples: Floats, frames: int) -> Floats:
        powers = np.empty((frames, self.mel_bins), np.float32)
        tables = self.window, self._turns, self._order, self.filters, self._spans
        mel_powers(np.ascontiguousarray(samples, np.float32), self.hop, *tables, powers)
        return np.log(powers, out=powers)


def as_halves(logs: Floats) -> NDArray[np.float16]:
    halves = np.empty(logs.shape, np.float16)
    round_to_halves(logs.ravel().view(np.int32), halves.ravel().view(np.uint16))
    return halves


class FbankStream:
    """Computes the same frames as `Fbank` from chunks of any length, buffering about a window."""

    def __init__(self, fbank: Fbank) -> None:
        self._fbank = fbank
        self._held = np.zeros(0, np.float32)
        self._samples = self._frames = 0

    def accept(self, samples: Floats) -> Floats:
        fbank = self._fbank
        self._held = np.concatenate([self._held, samples])
        if self._samples < fbank.margin <= self._samples + len(samples):
            self._held = np.pad(self._held, (fbank.margin, 0), "symmetric")
        self._samples += len(samples)
        return self._emit(max(0, (len(self._held) - fbank.size) // fbank.hop + 1))

    def finish(self) -> Floats:
        fbank = self._fbank
        frames = (self._samples + fbank.hop // 2) // fbank.hop - self._frames
        if frames:
            before = fbank.margin if self._samples < fbank.margin else 0
            self._held = np.pad(self._held, (before, fbank.size), "symmetric")
        return self._emit(frames)

    def _emit(self, frames: int) -> Floats:
        features = self._fbank.of_windows(self._held, frames)
        self._held = self._held[frames * self._fbank.hop :].copy()
        self._frames += frames
        return features


def _mel(hertz: float | NDArray[np.floating]) -> NDArray[np.floating]:
    return 1127 * np.log1p(np.asarray(hertz) / 700)
