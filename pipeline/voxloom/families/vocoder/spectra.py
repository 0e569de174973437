"""Short-time spectra of waveforms, and waveforms from them. n: samples, t: frames, f: bins."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voxloom.audio.mel import mel_filters
from voxloom.ops import noise
from voxloom.ops.devices import at_least_fp32, full_precision

LOG_MEAN, LOG_DEVIATION = -3.0, 2.5  # of speech's log magnitudes, roughly, for normalising
MOMENTUM = 0.9  # of fast Griffin-Lim (Perraudin et al. 2013)


class Spectra(nn.Module):
    """An STFT with one frame for each hop. The edges are padded with zeros, as in a batch."""

    window: Tensor
    filters_fm: Tensor

    def __init__(self, sample_rate: int, size: int, hop: int, mel_bins: int) -> None:
        super().__init__()
        self.size, self.hop, self.bins = size, hop, size // 2 + 1
        self._margins = (size - hop) // 2, (size - hop + 1) // 2
        self.register_buffer("window", torch.hann_window(size), persistent=False)
        filters_fm = torch.tensor(mel_filters(size, mel_bins, sample_rate))
        self.register_buffer("filters_fm", filters_fm, persistent=False)

    def forward(self, audio_bn: Tensor) -> Tensor:
        """Magnitudes, which are never 0, so that their log and their gradient are finite."""
        spectra_btf = self._forward(at_least_fp32(audio_bn))
        return (spectra_btf.real.square() + spectra_btf.imag.square() + 1e-6).sqrt()

    def log_mel(self, magnitudes_btf: Tensor) -> Tensor:
        with full_precision(magnitudes_btf):
            return (magnitudes_btf @ self.filters_fm).clamp(min=1e-5).log()

    def waveform(self, magnitudes_btf: Tensor, iterations: int) -> Tensor:
        """Griffin-Lim finds the phases. Gradients reach the magnitudes."""
        _, frames, bins = magnitudes_btf.shape
        envelope_n = self._overlap(self.window.square().expand(1, frames, -1))

        def inverse(phases_btf: Tensor) -> Tensor:
            frames_btn = torch.fft.irfft(magnitudes_btf * phases_btf, self.size)
            return self._overlap(frames_btn * self.window) / envelope_n

        with torch.no_grad():
            phases_btf = torch.exp(2j * math.pi * first_phases(frames, bins, magnitudes_btf.device))
            before_btf = torch.zeros_like(phases_btf)
            for _ in range(iterations):
                rebuilt_btf = self._forward(inverse(phases_btf))
                phases_btf = (rebuilt_btf + MOMENTUM * (rebuilt_btf - before_btf)).sgn()
                before_btf = rebuilt_btf
        return inverse(phases_btf)

    def _forward(self, audio_bn: Tensor) -> Tensor:
        frames_btn = F.pad(audio_bn, self._margins).unfold(1, self.size, self.hop)
        return torch.fft.rfft(frames_btn * self.window)

    def _overlap(self, frames_btn: Tensor) -> Tensor:
        frames, parts = frames_btn.shape[1], -(-self.size // self.hop)
        hops = F.pad(frames_btn, (0, parts * self.hop - self.size)).split(self.hop, dim=2)
        summed = frames_btn.new_zeros(len(frames_btn), frames + parts - 1, self.hop)
        for shift, part in enumerate(hops):
            summed[:, shift : shift + frames] += part
        return summed.flatten(1).narrow(1, self._margins[0], frames * self.hop)


def first_phases(frames: int, bins: int, device: torch.device) -> Tensor:
    """In turns. They are the same for every utterance."""
    return noise.uniform(torch.zeros(1, dtype=torch.long, device=device), frames, bins)


def scaled(logs: Tensor) -> Tensor:
    return (logs - LOG_MEAN) / LOG_DEVIATION
