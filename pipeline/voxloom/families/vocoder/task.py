"""What VITS and the codec share: a decoder, its discriminator, and the losses on a segment."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voxloom.config.data import Waveform
from voxloom.data.batches import Batch
from voxloom.data.features import FULL_SCALE
from voxloom.families.vocoder.decoders import HifiGan, SpectralDecoder, Vocoder
from voxloom.families.vocoder.discriminator import Discriminator
from voxloom.families.vocoder.settings import WaveArch
from voxloom.families.vocoder.spectra import Spectra
from voxloom.training.task import GraphTask, Inputs, Term

FEATURE_WEIGHT = 2.0
SPECTRUM_SHARE = 1 / 3  # of the mel weight


def spectra_for(arch: WaveArch, features: Waveform) -> Spectra:
    hop = features.hop // arch.subframes
    return Spectra(features.sample_rate, arch.fft_size, hop, arch.mel_bins)


def vocoder_for(arch: WaveArch, features: Waveform, inputs: int, speaker_width: int) -> Vocoder:
    sizes = inputs, arch.decoder_width, speaker_width
    if arch.decoder == "istft":
        spectra = spectra_for(arch, features)
        return SpectralDecoder(
            *sizes, arch.decoder_layers, spectra, arch.subframes, arch.phase_iterations
        )
    upsampling = list(zip(arch.upsample_kernels, arch.upsample_rates, strict=True))
    blocks = list(zip(arch.block_kernels, arch.block_dilations, strict=True))
    return HifiGan(*sizes, upsampling, blocks, arch.light_blocks)


class WaveTask(GraphTask):
    """Trains a waveform decoder on random segments, with spectral and adversarial losses."""

    model: Any  # it has a `decoder` and `spectra`

    def __init__(self, model: nn.Module, arch: WaveArch, features: Waveform) -> None:
        self.model, self.arch = model, arch
        self.discriminator = Discriminator(arch.discriminator_width, arch.periods)
        # Checkpoints, metrics and saved models call the discriminator "critic".
        self.modules = {"critic": self.discriminator, "model": model}
        self.segment_frames = arch.segment // features.hop

    def terms(self, step: int) -> dict[str, Term]:
        arch, is_adversarial = self.arch, step >= self.arch.adversarial_from
        terms = {"mel": Term("utterances", arch.mel_weight)}
        if arch.decoder == "istft":
            terms["spectrum"] = Term("utterances", SPECTRUM_SHARE * arch.mel_weight)
        return terms | {
            "adversarial": Term("utterances", float(is_adversarial)),
            "feature": Term("utterances", FEATURE_WEIGHT * is_adversarial),
            "critic": Term("utterances", float(is_adversarial), trains="critic"),
        }

    def wave_inputs(self, batch: Batch, step: int) -> dict[str, object]:
        """One random segment for each row, and its mask.

        The mask hides all of a filler row, and so keeps it out of the losses.
        """
        room_b = (batch.frames_b - self.segment_frames).clip(min=0) + 1
        firsts_b1 = (batch.uniform("segment", 1) * room_b[:, None]).astype(np.int64)
        places_bt1 = (firsts_b1 + np.arange(self.segment_frames))[..., None]
        is_heard_bt1 = places_bt1 < (batch.frames_b * batch.is_real_b)[:, None, None]
        inside_bt = places_bt1[..., 0].clip(max=batch.features_btm.shape[1] - 1)
        samples_bth = batch.features_btm[np.arange(len(room_b))[:, None], inside_bt]
        return {
            "places_bt1": places_bt1,
            "mask_bt1": is_heard_bt1.astype(np.float32),
            "segment_bn": (samples_bth * is_heard_bt1).reshape(len(room_b), -1),
            "is_real_b": batch.is_real_b,
            "is_adversarial": step >= self.arch.adversarial_from,
        }

    def segment_of(self, given: Inputs, whole_btd: Tensor) -> Tensor:
        short = max(0, self.segment_frames - whole_btd.shape[1])
        return F.pad(whole_btd, (0, 0, 0, short)).take_along_dim(given.places_bt1, 1)

    def real_segment(self, given: Inputs) -> Tensor:
        return given.segment_bn.to(given.mask_bt1.dtype) / FULL_SCALE

    def wave_losses(self, given: Inputs, *inputs: Tensor) -> dict[str, Tensor]:
        """`inputs` are the decoder's."""
        decoder, spectra, real_bn = self.model.decoder, self.model.spectra, self.real_segment(given)
        is_adversarial, real_btf = given.is_adversarial, spectra(real_bn)
        mask_bt1 = given.mask_bt1.repeat_interleave(self.arch.subframes, dim=1)

        def distance(generated_btf: Tensor, wanted_btf: Tensor) -> Tensor:
            return ((generated_btf - wanted_btf).abs() * mask_bt1).mean((1, 2)).sum()

        sums = dict.fromkeys(self.terms(1), real_bn.new_zeros(()))
        if isinstance(decoder, SpectralDecoder):
            logs_btf = decoder.log_magnitudes(*inputs)
            generated_btf, sums["spectrum"] = logs_btf.exp(), distance(logs_btf, real_btf.log())
            generated_bn = decoder.waveform(logs_btf) if is_adversarial else torch.empty(0)
        else:
            generated_bn = decoder(*inputs)
            generated_btf = spectra(generated_bn)
        sums["mel"] = distance(spectra.log_mel(generated_btf), spectra.log_mel(real_btf))
        if is_adversarial:
            mask_bn = mask_bt1.expand(-1, -1, spectra.hop).flatten(1)
            gan = self.discriminator(real_bn, generated_bn * mask_bn, given.is_real_b)
            sums.update(critic=gan.discriminator, adversarial=gan.adversarial, feature=gan.feature)
        return sums
