"""Kaldi's log-mel filterbanks, with the options that Lhotse and sherpa-onnx use.

25 ms Povey windows every 10 ms, no dither, no snipped edges, 20 Hz to 400 Hz under Nyquist.
"""

import numpy as np
import scipy.fft
import scipy.sparse
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Floats = NDArray[np.float32]
FRAME_SECONDS = 0.01
PREEMPHASIS = np.float32(0.97)
FRAMES_AT_ONCE = 512  # stays in the cache


class Fbank:
    def __init__(self, sample_rate: int, mel_bins: int) -> None:
        self.mel_bins = mel_bins
        self.hop, self.size = sample_rate // 100, sample_rate // 40
        self.margin = (self.size - self.hop) // 2  # mirrored samples before the first
        self.fft_size = 1 << (self.size - 1).bit_length()
        self.window = (np.hanning(self.size) ** 0.85).astype(np.float32)
        edges = np.linspace(_mel(20), _mel(sample_rate / 2 - 400), mel_bins + 2)[:, None]
        mels = _mel(np.fft.rfftfreq(self.fft_size, 1 / sample_rate))
        triangles = np.minimum(mels - edges[:-2], edges[2:] - mels) / (edges[1] - edges[0])
        # Sparse is quicker than BLAS here, and its sums do not depend on a thread count.
        self.filters = scipy.sparse.csr_array(triangles.clip(min=0).astype(np.float32))

    def __call__(self, samples: Floats) -> Floats:
        """(frames, mel bins), where frames is (samples + hop // 2) // hop."""
        stream = FbankStream(self)
        return np.concatenate([stream.accept(samples), stream.finish()])

    def of_windows(self, samples: Floats, frames: int) -> Floats:
        made = np.empty((frames, self.mel_bins), np.float32)
        for first in range(0, frames, FRAMES_AT_ONCE):
            last = min(frames, first + FRAMES_AT_ONCE)
            windows = sliding_window_view(samples, self.size)[:: self.hop][first:last]
            centred = windows - windows.mean(axis=1, keepdims=True)
            padded = np.zeros((last - first, self.fft_size), np.float32)
            padded[:, 1 : self.size] = centred[:, 1:] - PREEMPHASIS * centred[:, :-1]
            padded[:, : self.size] *= self.window  # it is 0 at the first sample
            spectrum = scipy.fft.rfft(padded)
            made[first:last] = (self.filters @ (spectrum.real**2 + spectrum.imag**2).T).T
        return np.log(made.clip(min=np.finfo(np.float32).eps))


class FbankStream:
    """The same frames from chunks of any length, holding little more than one window."""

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
        made = self._fbank.of_windows(self._held, frames)
        self._held = self._held[frames * self._fbank.hop :].copy()
        self._frames += frames
        return made


def _mel(hertz: float | NDArray[np.floating]) -> NDArray[np.floating]:
    return 1127 * np.log1p(np.asarray(hertz) / 700)
