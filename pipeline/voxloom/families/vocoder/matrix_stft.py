"""`Spectra`'s transforms as matrix products, since runtimes differ in their complex numbers."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voxloom.families.vocoder.spectra import MOMENTUM, Spectra, first_phases

KEPT_PHASES = 2048  # frames whose initial phases match `Spectra`'s; later ones repeat them


class MatrixStft(nn.Module):
    """For one utterance. A spectrum is (t, 2, f): the real parts, and the imaginary ones."""

    analysis: Tensor
    synthesis: Tensor
    squares: Tensor

    def __init__(self, spectra: Spectra) -> None:
        super().__init__()
        size, self.hop = spectra.size, spectra.hop
        self.parts, self.margin = -(-size // self.hop), (size - self.hop) // 2
        spare, window = (0, self.parts * self.hop - size), spectra.window.double()
        waves = torch.fft.rfft(torch.diag(window))
        units = torch.eye(spectra.bins, dtype=waves.dtype, device=waves.device)
        inverse = torch.fft.irfft(torch.cat([units, 1j * units]), size) * window
        buffers = {
            "analysis": F.pad(torch.cat([waves.real, waves.imag], 1).T, spare).T,
            "synthesis": F.pad(inverse, spare),
            "squares": F.pad(window.square(), spare),
        }
        for name, values in buffers.items():
            self.register_buffer(name, values.float().contiguous(), persistent=False)

    def forward(self, audio_n: Tensor) -> Tensor:
        """The audio is of whole hops."""
        frames, after = audio_n.shape[0] // self.hop, (self.parts - 1) * self.hop - self.margin
        hops = F.pad(audio_n, (self.margin, after)).view(frames + self.parts - 1, self.hop)
        windows = torch.cat([hops.narrow(0, part, frames) for part in range(self.parts)], 1)
        return (windows @ self.analysis).unflatten(1, (2, -1))

    def inverse(self, spectra_t2f: Tensor) -> Tensor:
        envelope_n = self._overlap(self.squares.expand(spectra_t2f.shape[0], -1))
        return self._overlap(spectra_t2f.flatten(1) @ self.synthesis) / envelope_n

    def _overlap(self, frames_tn: Tensor) -> Tensor:
        parts = enumerate(frames_tn.split(self.hop, dim=1))
        first, *rest = (F.pad(part, (0, 0, shift, self.parts - 1 - shift)) for shift, part in parts)
        return sum(rest, first).flatten().narrow(0, self.margin, frames_tn.shape[0] * self.hop)


class GriffinLim(nn.Module):
    """`Spectra.waveform`, for an export."""

    phases: Tensor

    def __init__(self, spectra: Spectra, iterations: int) -> None:
        super().__init__()
        self.stft, self.iterations = MatrixStft(spectra), iterations
        turns_tf = first_phases(KEPT_PHASES, spectra.bins, spectra.window.device)[0]
        self.register_buffer("phases", 2 * math.pi * turns_tf)

    def forward(self, magnitudes_tf: Tensor) -> Tensor:
        frames, magnitudes_t1f = magnitudes_tf.shape[0], magnitudes_tf[:, None]
        angles_tf = self.phases[torch.arange(frames) % KEPT_PHASES]
        phases_t2f = torch.stack([angles_tf.cos(), angles_tf.sin()], 1)
        before_t2f = torch.zeros_like(phases_t2f)
        for _ in range(self.iterations):
            rebuilt_t2f = self.stft(self.stft.inverse(phases_t2f * magnitudes_t1f))
            ahead_t2f = rebuilt_t2f + MOMENTUM * (rebuilt_t2f - before_t2f)
            phases_t2f = ahead_t2f / ahead_t2f.square().sum(1, keepdim=True).sqrt().clamp(min=1e-18)
            before_t2f = rebuilt_t2f
        return self.stft.inverse(phases_t2f * magnitudes_t1f)
