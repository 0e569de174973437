"""A filter that gives each frame its speaker's spectral envelope, and their pitch if it is needed.

A decoder that is held keeps its own speaker's formants and range of pitch, and its own language's
sounds. The filter learns the difference by regression, so it needs no discriminator. m: mel bins.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voxloom.families.vits.equalizer import MAX_GAIN, on_linear_bins
from voxloom.families.vits.pitch import HIGHEST_HZ, LOWEST_HZ, pulse_train
from voxloom.families.vocoder.matrix_stft import MatrixStft
from voxloom.families.vocoder.spectra import Spectra, scaled
from voxloom.nn.convolutions import ConvNext
from voxloom.nn.layers import within

# Saved models rely on all of these.
ENVELOPE_WIDTH, PITCH_WIDTH = 128, 64
KERNEL, TOKEN_LAYERS, FRAME_LAYERS = 7, 2, 4
ENVELOPE, TILT = 24, 3  # the cepstral coefficients that hold each
# A predicted envelope is a mean of many, and so is flatter than any real one.
FORMANT_EMPHASIS, HARMONIC_EMPHASIS = 0.15, 0.25
MIN_GAIN = -3.0
LOG_PITCH_MEAN, LOG_PITCH_DEVIATION = 5.1, 0.3
# Pulses replace the voiced audio below this. Above it, they would sound like a buzz.
CROSSOVER_HZ, CROSSOVER_WIDTH_HZ = 2000, 400
PULSE_SHARE, PULSE_FLOOR = 0.97, 0.135  # real harmonics have some noise between them

DROPOUT = 0.1


class Prediction(NamedTuple):
    """How the speaker would say each frame."""

    envelope_btm: Tensor  # of log-mel spectra
    log_pitch_bt: Tensor
    voicing_bt: Tensor  # a logit


class _Network(nn.Module):
    """From an utterance's tokens and the decoder's spectra to some values for each frame."""

    def __init__(self, vocabulary: int, speakers: int, bins: int, width: int, outputs: int) -> None:
        super().__init__()
        self.tokens, self.speakers = nn.Embedding(vocabulary, width), nn.Embedding(speakers, width)
        self.from_mel, self.from_timing = nn.Linear(bins, width), nn.Linear(2, width)
        self.over_tokens = ConvNext(width, width, width, TOKEN_LAYERS, KERNEL)
        self.over_frames = ConvNext(width, width, outputs, FRAME_LAYERS, KERNEL)
        self.dropout = nn.Dropout(DROPOUT)
        for table in self.tokens, self.speakers:
            nn.init.normal_(table.weight, std=0.3)
        for weight in self.over_frames.end.parameters():
            nn.init.zeros_(weight)

    def forward(
        self, mel_btm: Tensor, tokens_bu: Tensor, frames_bu: Tensor, speakers_b: Tensor
    ) -> Tensor:
        dropped, ends_bu = self.dropout, frames_bu.cumsum(1)
        times_t = torch.arange(mel_btm.shape[1], device=mel_btm.device)
        path_bt = (times_t[:, None] >= ends_bu[:, None, :-1]).sum(2)
        mask_bu1 = (frames_bu > 0)[..., None]
        mask_bt1 = within(ends_bu[:, -1], mel_btm.shape[1])[..., None]
        text_bud = self.over_tokens(dropped(self.tokens(tokens_bu)), mask_bu1.to(mel_btm))
        text_btd = text_bud.gather(1, path_bt[..., None].expand(-1, -1, text_bud.shape[2]))

        lengths_bt = frames_bu.gather(1, path_bt).clamp(min=1).to(mel_btm)
        left_bt = (ends_bu.gather(1, path_bt) - times_t - 0.5).clamp(min=0) / lengths_bt
        timing_btd = self.from_timing(torch.stack([0.5 - left_bt, lengths_bt.log() - 1], 2))

        inputs_btd = dropped(text_btd) + timing_btd + self.speakers(speakers_b)[:, None]
        inputs_btd = inputs_btd + self.from_mel(dropped(scaled(mel_btm)))
        return self.over_frames(inputs_btd, mask_bt1.to(mel_btm))


class Postfilter(nn.Module):
    """It is fitted after training. Until then, and for a speaker with no usable recordings, it
    changes nothing."""

    is_fitted: Tensor  # 0 or 1 for each speaker
    sets_pitch: Tensor  # likewise
    to_envelope_mm: Tensor
    to_tilt_mm: Tensor
    filters_fm: Tensor
    to_bins_mf: Tensor
    low_pass_f: Tensor

    def __init__(
        self, spectra: Spectra, rate: int, subframes: int, vocabulary: int, speakers: int
    ) -> None:
        super().__init__()
        bins = spectra.filters_fm.shape[1]
        self.stft, self.rate, self.subframes = MatrixStft(spectra), rate, subframes
        # One network for both learns a worse envelope.
        self.envelope = _Network(vocabulary, speakers, bins, ENVELOPE_WIDTH, bins)
        self.pitch = _Network(vocabulary, speakers, bins, PITCH_WIDTH, 2)
        self.register_buffer("is_fitted", torch.zeros(speakers, 1))
        self.register_buffer("sets_pitch", torch.zeros(speakers, 1))
        hertz_f = torch.linspace(0, rate / 2, spectra.bins)
        constants = {
            "to_envelope_mm": _lifter(bins, ENVELOPE),
            "to_tilt_mm": _lifter(bins, TILT),
            "filters_fm": spectra.filters_fm,
            "to_bins_mf": on_linear_bins(torch.eye(bins), spectra),
            "low_pass_f": ((CROSSOVER_HZ - hertz_f) / CROSSOVER_WIDTH_HZ).sigmoid(),
        }
        for name, values in constants.items():
            self.register_buffer(name, values, persistent=False)

    def predict(
        self, mel_btm: Tensor, tokens_bu: Tensor, frames_bu: Tensor, speakers_b: Tensor
    ) -> Prediction:
        """From the log-mel spectra of the decoder's audio, and each token's frames in those. A
        token that is padding has none."""
        inputs = mel_btm, tokens_bu, frames_bu, speakers_b
        pitch_bt, voicing_bt = self.pitch(*inputs).unbind(2)
        envelope_btm = (mel_btm + self.envelope(*inputs)) @ self.to_envelope_mm
        return Prediction(envelope_btm, LOG_PITCH_MEAN + LOG_PITCH_DEVIATION * pitch_bt, voicing_bt)

    def forward(
        self, audio_n: Tensor, tokens_u: Tensor, frames_u: Tensor, speaker_1: Tensor
    ) -> Tensor:
        made_t2f, frames_1u = self.stft(audio_n), self.subframes * frames_u[None]
        mel_tm = self._mel(made_t2f).log()
        predicted = self.predict(mel_tm[None], tokens_u[None], frames_1u, speaker_1)
        wanted_tm, log_pitch_t, voicing_t = (values[0] for values in predicted)
        wanted_tm = wanted_tm + FORMANT_EMPHASIS * (wanted_tm - wanted_tm @ self.to_tilt_mm)

        envelope_tm = mel_tm @ self.to_envelope_mm
        gains_tm = wanted_tm - envelope_tm + HARMONIC_EMPHASIS * (mel_tm - envelope_tm)
        gains_tm = gains_tm.clamp(MIN_GAIN, MAX_GAIN) * self.is_fitted[speaker_1]
        made_t2f = self._filtered(made_t2f, gains_tm)

        shares_t1 = PULSE_SHARE * (2 * voicing_t[:, None]).sigmoid() * self.sets_pitch[speaker_1]
        shares_t1f = (shares_t1 * self.low_pass_f)[:, None]
        made_t2f = made_t2f + shares_t1f * (self._voiced(log_pitch_t, wanted_tm) - made_t2f)
        return self.stft.inverse(made_t2f).clamp(-1, 1)

    def _voiced(self, log_pitch_t: Tensor, envelope_tm: Tensor) -> Tensor:
        pitch_t = log_pitch_t.exp().clamp(LOWEST_HZ, HIGHEST_HZ)
        pulses_t2f = self.stft(pulse_train(pitch_t, self.rate, self.stft.hop))
        mel_tm = self._mel(pulses_t2f)
        floor_t1 = PULSE_FLOOR * mel_tm[:, : mel_tm.shape[1] // 2].mean(1, keepdim=True)
        own_tm = (mel_tm + floor_t1).log() @ self.to_envelope_mm
        return self._filtered(pulses_t2f, envelope_tm - own_tm)

    def _mel(self, spectra_t2f: Tensor) -> Tensor:
        return ((spectra_t2f.square().sum(1) + 1e-6).sqrt() @ self.filters_fm).clamp(min=1e-5)

    def _filtered(self, spectra_t2f: Tensor, log_gains_tm: Tensor) -> Tensor:
        return spectra_t2f * (log_gains_tm @ self.to_bins_mf).exp()[:, None]


def _lifter(bins: int, kept: int) -> Tensor:
    """(m, m): it keeps a log spectrum's first cepstral coefficients."""
    angles_mk = math.pi / bins * (torch.arange(bins)[:, None] + 0.5) * torch.arange(min(kept, bins))
    basis_mk = F.normalize(angles_mk.cos(), dim=0)
    return basis_mk @ basis_mk.T
