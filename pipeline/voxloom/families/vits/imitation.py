"""Training the posterior encoder that an ONNX voice lacks, on speech that the voice makes."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from voxloom.data.batches import Batch
from voxloom.families.vits.family import VitsDecode
from voxloom.families.vits.model import Vits
from voxloom.ops import noise
from voxloom.ops.devices import at_least_fp32
from voxloom.training.task import tensor_for

FRAMES, EDGE = 56, 3  # of each utterance; the edges lack their neighbours, and are not scored
CHANNELS = 3  # each stretch is heard through this many random microphones
RIPPLES, RIPPLE_NEPERS = 8, 0.5
CUTOFFS, FLOORS = (0.6, 1.4), (-8.0, -4.0)  # as shares of the band, and as log magnitudes


def imitation_loss(model: Vits, batch: Batch, scaled: Callable[[Tensor], Tensor]) -> Tensor:
    """The latents' negative log-likelihood for each frame, summed over the utterances.

    The voice speaks a stretch of each transcript, and the encoder must recover its latents from
    the audio. `scaled` turns magnitudes into the encoder's input.
    """
    size = len(batch.names)
    keys_b = tensor_for(model, batch.keys_b[:size])
    with torch.no_grad():
        pairs = [_prior(model, batch, row, keys_b[row]) for row in range(size)]
        speaker_b1s, prior_btd = map(torch.cat, zip(*pairs, strict=True))
        noise_btd = noise.normal(keys_b, FRAMES, prior_btd.shape[2] // 2)
        latent_btd = at_least_fp32(model.latent(prior_btd, speaker_b1s, noise_btd))
        clean_btf = model.spectra(model.decoder(latent_btd, speaker_b1s))
        heard = [_recorded(clean_btf, keys_b ^ channel) for channel in range(1, CHANNELS + 1)]
        spectra_btf = scaled(torch.cat(heard).reshape(CHANNELS * size, FRAMES, -1))
    mask, speaker_b1s = spectra_btf.new_ones(1, 1, 1), speaker_b1s.repeat(CHANNELS, 1, 1)
    means, log_stds = at_least_fp32(model.posterior(spectra_btf, mask, speaker_b1s)).chunk(2, 2)
    errors_btd = (latent_btd.repeat(CHANNELS, 1, 1) - means) / log_stds.exp()
    return (log_stds + errors_btd.square() / 2)[:, EDGE:-EDGE].mean(1).sum() / CHANNELS


def _prior(model: Vits, batch: Batch, row: int, key: Tensor) -> tuple[Tensor, Tensor]:
    """The speaker's vector, and the prior of a stretch of frames. A short utterance repeats."""
    tokens_u = tensor_for(model, batch.tokens_bu[row, : batch.lengths_b[row]])
    speaker_b1s, prior_bud, frames_u = model.timed(
        tokens_u, int(batch.speakers_b[row]), key, 1, VitsDecode().duration_noise
    )
    prior_btd = prior_bud.repeat_interleave(frames_u, dim=1)
    frames = prior_btd.shape[1]
    first = int(batch.uniform("segment", 1)[row, 0] * max(1, frames - FRAMES))
    return speaker_b1s, prior_btd[:, (first + torch.arange(FRAMES)) % frames]


def _recorded(magnitudes_btf: Tensor, keys_b: Tensor) -> Tensor:
    """With another frequency response, bandwidth and noise floor, as a user's recordings have."""
    _, frames, bins = magnitudes_btf.shape
    draws_b1k = noise.uniform(keys_b, 1, RIPPLES + 2).to(magnitudes_btf)
    ripples_b1k, cutoff_b11, floor_b11 = draws_b1k.split([RIPPLES, 1, 1], 2)
    band_f = torch.linspace(0, 1, bins).to(magnitudes_btf)
    waves_kf = (math.pi * torch.arange(RIPPLES).to(band_f)[:, None] * band_f.sqrt()).cos()
    above_b1f = band_f - (CUTOFFS[0] + (CUTOFFS[1] - CUTOFFS[0]) * cutoff_b11)
    gains_b1f = RIPPLE_NEPERS * (2 * ripples_b1k - 1) @ waves_kf - 8 * (60 * above_b1f).sigmoid()
    floor_b1f = FLOORS[0] + (FLOORS[1] - FLOORS[0]) * floor_b11 - 2 * band_f
    hiss_btf = -noise.uniform(~keys_b, frames, bins).to(band_f).log() * (2 * floor_b1f).exp()
    return ((magnitudes_btf * gains_b1f.exp()).square() + hiss_btf + 1e-6).sqrt()
