"""The generator: its pass in training, and speech from tokens."""

from contextlib import nullcontext
from typing import NamedTuple

import torch
from torch import Tensor, nn

from voxloom.families.vits.duration_predictor import DurationPredictor
from voxloom.families.vits.equalizer import Equalizer
from voxloom.families.vits.flows import ShiftFlow, WaveNet
from voxloom.families.vits.postfilter import Postfilter
from voxloom.families.vits.text_encoder import TextEncoder
from voxloom.families.vocoder.decoders import Vocoder
from voxloom.families.vocoder.spectra import Spectra
from voxloom.nn.layers import within
from voxloom.ops import noise
from voxloom.ops.alignment import monotonic_alignment
from voxloom.ops.devices import at_least_fp32, full_precision

LONGEST_TOKEN = 400.0  # frames; early in training, a predicted duration can be huge


class Encoded(NamedTuple):
    """What a training pass gives: the decoder's inputs, the aligned prior and two losses."""

    latent_btd: Tensor
    speaker_b1s: Tensor
    prior_bud: Tensor
    path_bt: Tensor  # each frame's token
    kl_b: Tensor  # summed over frames
    duration_b: Tensor  # summed over tokens


class Vits(nn.Module):
    """The VITS generator: text and posterior encoders, flow, duration predictor and decoder."""

    def __init__(
        self,
        spectra: Spectra,
        speakers: nn.Embedding,
        text: TextEncoder,
        durations: DurationPredictor,
        posterior: WaveNet,
        flow: ShiftFlow,
        decoder: Vocoder,
        equalizer: Equalizer | None = None,
        postfilter: Postfilter | None = None,
    ) -> None:
        super().__init__()
        self.spectra = spectra
        self.speakers, self.text, self.durations = speakers, text, durations
        self.posterior, self.flow, self.decoder = posterior, flow, decoder
        self.equalizer, self.postfilter = equalizer, postfilter

    def forward(
        self,
        tokens_bu: Tensor,
        lengths_b: Tensor,
        spectra_btf: Tensor,
        frames_b: Tensor,
        speakers_b: Tensor,
        keys_b: Tensor,
        trains_decoder: bool = True,
    ) -> Encoded:
        """All but the decoder, which training runs on a segment. `keys_b` seeds the noise.

        With no decoder to answer to, the posterior would collapse onto the prior, so it is held.
        """
        speaker_b1s = self.speakers(speakers_b).unsqueeze(1)
        mask_bu1 = within(lengths_b, tokens_bu.shape[1]).unsqueeze(2).to(speaker_b1s.dtype)
        mask_bt1 = within(frames_b, spectra_btf.shape[1]).unsqueeze(2).to(speaker_b1s.dtype)
        hidden_bud, prior_bud = self.text(tokens_bu, mask_bu1)
        prior_bud = at_least_fp32(prior_bud)
        with nullcontext() if trains_decoder else torch.no_grad():
            posterior_btd = self.posterior(spectra_btf, mask_bt1, speaker_b1s)
        means, logs = at_least_fp32(posterior_btd).chunk(2, 2)
        latent_btd = (means + logs.exp() * noise.normal(keys_b, *means.shape[1:])) * mask_bt1
        flowed_btd = self.flow(latent_btd, mask_bt1, speaker_b1s)

        path_bt = monotonic_alignment(_likelihoods(flowed_btd, prior_bud), frames_b, lengths_b)
        path_btd = path_bt.unsqueeze(2).expand(-1, -1, prior_bud.shape[2])
        prior_means, prior_logs = prior_bud.gather(1, path_btd).chunk(2, 2)
        kl_btd = prior_logs - logs + (((flowed_btd - prior_means) / prior_logs.exp()) ** 2 - 1) / 2
        durations_bu = mask_bu1.new_zeros(tokens_bu.shape).scatter_add(1, path_bt, mask_bt1[..., 0])
        timed = hidden_bud, mask_bu1, speaker_b1s, durations_bu
        if trains_decoder:
            noise_bu2 = noise.normal(~keys_b, tokens_bu.shape[1], 2).to(mask_bu1)
            duration_bu = self.durations(*timed, noise_bu2)
        else:
            duration_bu = self.durations.deviance(*timed)
        kl_b = (kl_btd * mask_bt1).sum((1, 2))
        return Encoded(latent_btd, speaker_b1s, prior_bud, path_bt, kl_b, duration_bu.sum(1))

    def speak(
        self,
        tokens_u: Tensor,
        speaker: int,
        key: Tensor,
        speed: float,
        noise_scale: float,
        duration_noise: float,
    ) -> Tensor:
        """One utterance's samples."""
        _, prior_bud, frames_u = self.timed(tokens_u, speaker, key, speed, duration_noise)
        audio_n = self.decoded(prior_bud, frames_u, speaker, key, noise_scale)
        if self.postfilter:
            return self.postfilter(audio_n, tokens_u, frames_u, tokens_u.new_tensor([speaker]))
        return audio_n

    def decoded(
        self, prior_bud: Tensor, frames_u: Tensor, speaker: int, key: Tensor, noise_scale: float
    ) -> Tensor:
        """The samples for tokens that last this long, before the postfilter."""
        speaker_b1s = self.speakers.weight[speaker].view(1, 1, -1)
        prior_btd = prior_bud.repeat_interleave(frames_u, dim=1)
        noise_btd = noise.normal(key.view(1), prior_btd.shape[1], prior_btd.shape[2] // 2)
        latent_btd = self.latent(prior_btd, speaker_b1s, noise_scale * noise_btd)
        audio_n = self.decoder(latent_btd, speaker_b1s)[0]
        return self.equalizer(audio_n, speaker) if self.equalizer else audio_n

    def timed(
        self, tokens_u: Tensor, speaker: int, key: Tensor, speed: float, duration_noise: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The speaker's vector, and each token's prior and frames."""
        speaker_b1s = self.speakers.weight[speaker].view(1, 1, -1)
        noise_bu2 = duration_noise * noise.normal(~key.view(1), len(tokens_u), 2)
        return speaker_b1s, *self.prior(tokens_u, speaker_b1s, noise_bu2, speed)

    def prior(
        self, tokens_u: Tensor, speaker_b1s: Tensor, noise_bu2: Tensor, speed: Tensor | float
    ) -> tuple[Tensor, Tensor]:
        mask = speaker_b1s.new_ones(1, 1, 1)
        hidden_bud, prior_bud = self.text(tokens_u[None], mask)
        durations_u = self.durations.sample(hidden_bud, mask, speaker_b1s, noise_bu2.to(mask))[0]
        durations_u = durations_u.nan_to_num(1).clamp(1e-3, LONGEST_TOKEN) / speed
        return prior_bud, durations_u.ceil().long()

    def latent(self, prior_btd: Tensor, speaker_b1s: Tensor, noise_btd: Tensor) -> Tensor:
        """From each frame's prior to the decoder's input."""
        means, logs = prior_btd.chunk(2, 2)
        mask = speaker_b1s.new_ones(1, 1, 1)
        return self.flow.inverse(means + logs.exp() * noise_btd, mask, speaker_b1s)


@torch.no_grad()
def _likelihoods(flowed_btd: Tensor, prior_bud: Tensor) -> Tensor:
    """(b, t, u): each frame's log-density under each token's Gaussian, less a constant."""
    means, logs = prior_bud.chunk(2, 2)
    precisions = (-2 * logs).exp()
    of_token_b1u = -(logs + means.square() * precisions / 2).sum(2).unsqueeze(1)
    powers = torch.cat([flowed_btd, flowed_btd.square() / -2], 2)
    with full_precision(powers):
        return of_token_b1u.baddbmm(powers, torch.cat([means * precisions, precisions], 2).mT)
