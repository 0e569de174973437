"""`codec`: audio to codes and back, trained on segments."""

import warnings
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from voxloom.audio.samples import Samples, whole_frames
from voxloom.config.data import Waveform
from voxloom.data.batches import Batch
from voxloom.data.cuts import Cut
from voxloom.families.audio_settings import AudioDecode
from voxloom.families.audio_tokenizer import Coder, CoderBackend, in_pieces
from voxloom.families.base import CodecShape
from voxloom.families.codec.family import CodecArch
from voxloom.families.codec.model import Codec, Quantizer
from voxloom.families.spec import ModelSpec
from voxloom.families.synthesizer import Resynthesized
from voxloom.families.vocoder.task import WaveTask, spectra_for, vocoder_for
from voxloom.nn.convolutions import ConvNext
from voxloom.training.task import STATISTICS, Inputs, Term, tensor_for
from voxloom.util import hashing

ENCODER_KERNEL = 3
STOI_SECONDS = 0.4  # the shortest audio that STOI is defined on


class RvqCoder(Coder):
    """Turns audio into codes and back with a trained `codec` model."""

    model: Codec

    def _encode(self, audio_bn: Tensor, mask_bt1: Tensor) -> Tensor:
        return self.model.encode(audio_bn, mask_bt1)

    def _decode(self, latent_btd: Tensor) -> Tensor:
        return self.model.decoder(latent_btd)

    def vectors(self) -> Tensor:
        return self.model.quantizer.codes_qkd


class CodecTask(WaveTask):
    """Trains the codec to reconstruct segments, and updates its codebooks after each step."""

    model: Codec
    arch: CodecArch
    judged_by = "mel"

    def __init__(self, model: Codec, arch: CodecArch, features: Waveform) -> None:
        super().__init__(model, arch, features)
        self.statistics = arch.codebooks * arch.codebook_size * (arch.latent + 2)

    def terms(self, step: int) -> dict[str, Term]:
        return {"commitment": Term("utterances", self.arch.commitment_weight)} | super().terms(step)

    def inputs(self, batch: Batch, step: int) -> Inputs:
        arch, (drops_b, share_b) = self.arch, batch.uniform("codebooks", 2).T
        is_dropped_b = (drops_b < arch.codebook_dropout) & self.model.training
        used_b = np.where(is_dropped_b, 1 + share_b * arch.codebooks, arch.codebooks)
        return Inputs(**self.wave_inputs(batch, step), used_b=used_b.astype(np.int64))

    def device_losses(self, given: Inputs) -> dict[str, Tensor]:
        latent_btd = self.model.latents(self.real_segment(given), given.mask_bt1)
        coded = self.model.quantizer(latent_btd, given.mask_bt1, given.used_b)
        sums = self.wave_losses(given, coded.latent_btd)
        sums["commitment"] = coded.commitment_bt.mean(1).sum()
        return sums | {STATISTICS: coded.statistics}

    def blocks(self) -> list[nn.Module]:
        return [*self.model.encoder.blocks, *self.model.decoder.compiled_blocks()]

    def update_buffers(self, statistics: Tensor, step: int) -> None:
        key = hashing.number(step) >> 2
        self.model.quantizer.update_codebooks(statistics, self.arch.codebook_decay, key)


class CodecBackend(CoderBackend[CodecArch, Waveform]):
    """Builds the codec, and scores it by encoding and decoding each recording."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self._used_qk = np.zeros((self.arch.codebooks, self.arch.codebook_size), bool)

    @property
    def sample_rate(self) -> int:
        return self.features.sample_rate

    def build(self) -> Codec:
        arch = self.arch
        inputs = arch.subframes * arch.mel_bins
        return Codec(
            spectra_for(arch, self.features),
            ConvNext(inputs, arch.width, arch.latent, arch.layers, ENCODER_KERNEL),
            Quantizer(arch.codebooks, arch.codebook_size, arch.latent),
            vocoder_for(arch, self.features, arch.latent, speaker_width=0),
        )

    def task(self, stage: str, warmup_steps: int) -> CodecTask:
        return CodecTask(self.build(), self.arch, self.features)

    def coder(self, model: Codec, shape: CodecShape, codebooks: int) -> RvqCoder:
        return RvqCoder(model, shape, codebooks)

    def facts(self) -> dict[str, float]:
        per_frame = self.arch.codebooks * np.log2(self.arch.codebook_size)
        return {
            "bits_per_second": float(per_frame * self.sample_rate / self.features.hop),
            "codebook_usage": float(self._used_qk.mean()),
        }

    @torch.no_grad()
    def remake(
        self, model: Codec, cuts: Sequence[Cut], settings: AudioDecode
    ) -> Iterator[Resynthesized]:
        def encode(audio_bth: Tensor) -> Tensor:
            return model.encode(audio_bth.flatten(1), torch.ones_like(audio_bth[..., :1]))

        def decode(codes_btq: Tensor) -> Tensor:
            return model.decode(codes_btq).unflatten(1, (-1, self.features.hop))

        frame_rate = self.sample_rate / self.features.hop
        for cut in cuts:
            real = self.real(cut)
            real_bth = tensor_for(model, whole_frames(real, self.features.hop)[None])
            codes_btq = in_pieces(encode, frame_rate, real_bth)
            decoded_bn = in_pieces(decode, frame_rate, codes_btq).flatten(1)
            self._used_qk[np.arange(self.arch.codebooks), codes_btq[0].cpu().numpy()] = True
            both_2n = torch.cat([real_bth.flatten(1), decoded_bn])
            mels = model.spectra.log_mel(model.spectra(both_2n))
            decoded = decoded_bn[0, : len(real)].cpu().numpy()
            figures = {"mel_distance": float((mels[0] - mels[1]).abs().mean())}
            figures |= _stoi(real, decoded, self.sample_rate)
            yield Resynthesized(cut, real, decoded, figures)


def _stoi(real: Samples, decoded: Samples, rate: int) -> dict[str, float]:
    import pystoi  # takes a second to import, and only scoring needs it

    if len(real) < STOI_SECONDS * rate:
        return {}
    # Given too little speech, pystoi warns and returns a placeholder.
    with warnings.catch_warnings(record=True, action="always") as warned:
        score = float(pystoi.stoi(real, decoded, rate))
    return {} if warned else {"stoi": score}
