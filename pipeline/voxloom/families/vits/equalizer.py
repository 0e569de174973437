"""A fixed filter for each speaker, which gives a voice the long-term spectrum of its recordings."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voxloom.families.vocoder.spectra import Spectra

REACH = 256  # taps on each side of the middle one
SECONDS = 45  # of each speaker's recordings, for their mean spectrum
MAX_GAIN = 1.38  # 12 dB: beyond it lie hum, hiss and the cutoff of a poor recording
TIMBRE = 1.0  # nepers; a larger difference between two mean spectra is the recording's


class Equalizer(nn.Module):
    """A linear-phase FIR filter. It is fitted after training, and starts as the identity."""

    taps: Tensor
    places: Tensor

    def __init__(self, speakers: int) -> None:
        super().__init__()
        self.register_buffer("taps", F.pad(torch.ones(speakers, 1), (REACH, REACH)))
        lags = torch.arange(3 * REACH)[:, None] - torch.arange(REACH)
        self.register_buffer("places", lags.clamp(-1, 2 * REACH + 1) + 1, persistent=False)

    def forward(self, audio_n: Tensor, speaker: Tensor | int) -> Tensor:
        """By blocks, as one matrix product: a runtime would copy the audio once for each tap."""
        samples = audio_n.shape[0]
        blocks = (samples + REACH - 1) // REACH
        padded = F.pad(audio_n, (REACH, (blocks + 1) * REACH - samples)).view(-1, REACH)
        windows = torch.cat([padded.narrow(0, first, blocks) for first in range(3)], 1)
        matrix = F.pad(self.taps[speaker].flatten(), (1, 1))[self.places]
        return (windows @ matrix).flatten().narrow(0, 0, samples).clamp(-1, 1)


def loud_frames(magnitudes_tf: Tensor, spectra: Spectra) -> Tensor:
    levels_t = spectra.log_mel(magnitudes_tf).mean(1)
    return magnitudes_tf[levels_t >= levels_t.median()]


def all_loud_frames(audio: Sequence[Tensor], spectra: Spectra) -> Tensor:
    return loud_frames(torch.cat([spectra(samples[None])[0] for samples in audio]), spectra)


def on_linear_bins(gains_tm: Tensor, spectra: Spectra) -> Tensor:
    """(t, f): gains for each mel bin, interpolated."""
    shares_fm = spectra.filters_fm[1:-1]  # no triangle reaches the two outer bins
    gains_tf = gains_tm @ shares_fm.T / shares_fm.sum(1).clamp(min=1e-9)
    return torch.cat([gains_tf[:, :1], gains_tf, gains_tf[:, -1:]], 1)


def log_gains(made_tf: Tensor, real_tf: Tensor, spectra: Spectra) -> Tensor:
    """(f,): by how much the second frames' mean mel spectrum exceeds the first's."""
    change_m = spectra.log_mel(real_tf).mean(0) - spectra.log_mel(made_tf).mean(0)
    return on_linear_bins(change_m[None], spectra)[0]


def posterior_gains(made_tf: Tensor, real_tf: Tensor, spectra: Spectra) -> Tensor:
    """(f,): a posterior encoder that is held knows only the voice's own microphone and level. These
    rid its input of what a speaker's mean spectrum differs by, beyond a difference of timbre."""
    return (-F.softshrink(log_gains(made_tf, real_tf, spectra), TIMBRE)).exp()


def fitted_taps(made: Sequence[Tensor], real: Sequence[Tensor], spectra: Spectra) -> Tensor:
    """The filter that takes the first audio's mean spectrum to the second's, at the same power."""
    made_tf, real_tf = all_loud_frames(made, spectra), all_loud_frames(real, spectra)
    gains_f = log_gains(made_tf, real_tf, spectra)
    level = gains_f[: len(gains_f) // 3].median()  # every recording has those frequencies
    gains_f = (gains_f - level).clamp(-MAX_GAIN, MAX_GAIN).exp()
    powers_f = made_tf.square().mean(0)
    gains_f *= (powers_f.sum() / (powers_f * gains_f.square()).sum()).sqrt()
    gains_f = F.interpolate(gains_f[None, None], 2 * REACH + 1, mode="linear", align_corners=True)
    response = torch.fft.irfft(gains_f[0, 0]).roll(REACH)[: 2 * REACH + 1]
    return response * torch.hann_window(2 * REACH + 3, periodic=False).to(response)[1:-1]
