"""A residual-vector-quantised audio codec. q: codebooks, k: codes in each, d: a code's width."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voxloom.families.vocoder.decoders import Vocoder
from voxloom.families.vocoder.spectra import Spectra, scaled
from voxloom.nn.convolutions import ConvNext
from voxloom.ops import noise
from voxloom.ops.devices import at_least_fp32, full_precision

# As shares of the mean use: a code below DEAD is reinitialised, and its use set to RESTARTED.
DEAD, RESTARTED = 0.03, 0.15


class Quantized(NamedTuple):
    """The quantiser's output in training."""

    latent_btd: Tensor  # gradients pass straight through
    commitment_bt: Tensor
    statistics: Tensor  # (q, k, d + 2): sums of each code's vectors, of 1 and of the squared error


class Quantizer(nn.Module):
    """A residual vector quantiser. Codes are moving averages (EMA), and get no gradients."""

    codes_qkd: Tensor
    uses_qk: Tensor
    errors_qk: Tensor

    def __init__(self, codebooks: int, size: int, width: int) -> None:
        super().__init__()
        self.register_buffer("codes_qkd", 0.1 * torch.randn(codebooks, size, width))
        self.register_buffer("uses_qk", torch.zeros(codebooks, size))
        self.register_buffer("errors_qk", torch.zeros(codebooks, size))

    @torch.no_grad()
    def encode(self, latent_btd: Tensor) -> Tensor:
        """(b, t, q) codes."""
        chosen = []
        with full_precision(latent_btd):
            for codes_kd in self.codes_qkd:
                nearness_btk = F.linear(latent_btd, codes_kd, codes_kd.square().sum(1) / -2)
                chosen.append(nearness_btk.argmax(2))
                latent_btd = latent_btd - codes_kd[chosen[-1]]
        return torch.stack(chosen, 2)

    def vectors(self, codes_btq: Tensor) -> Tensor:
        """(b, t, q, d), for the first q codebooks."""
        return self.codes_qkd[torch.arange(codes_btq.shape[2], device=codes_btq.device), codes_btq]

    def forward(self, latent_btd: Tensor, mask_bt1: Tensor, used_b: Tensor) -> Quantized:
        """An utterance passes through its first `used_b` codebooks. It changes no state."""
        codebooks, size, width = self.codes_qkd.shape
        with torch.no_grad():
            codes_btq = self.encode(latent_btd)
            vectors_btqd = self.vectors(codes_btq)
            sums_btqd = vectors_btqd.cumsum(2)
            left_btqd = latent_btd.unsqueeze(2) - sums_btqd
            errors = left_btqd.square().sum(3, keepdim=True)
            rows = torch.cat([left_btqd + vectors_btqd, torch.ones_like(errors), errors], 3)
            places = codes_btq + size * torch.arange(codebooks, device=codes_btq.device)
            statistics = rows.new_zeros(codebooks * size, width + 2)
            statistics.index_add_(0, places.flatten(), (rows * mask_bt1[..., None]).flatten(0, 2))
            coded_btd = sums_btqd[torch.arange(len(used_b), device=used_b.device), :, used_b - 1]
        commitment_bt = ((latent_btd - coded_btd).square() * mask_bt1).mean(2)
        passed_btd = (latent_btd + (coded_btd - latent_btd).detach()) * mask_bt1
        return Quantized(passed_btd, commitment_bt, statistics.view(codebooks, size, -1))

    @torch.no_grad()
    def update_codebooks(self, statistics: Tensor, decay: float, key: int) -> None:
        """Move each code towards its vectors, and restart unused ones by those of largest error.

        Only sums are read, so the result does not depend on how the batch was split over ranks.
        """
        codebooks, size, width = self.codes_qkd.shape
        statistics = statistics.view(codebooks, size, -1)
        sums_qkd, uses_qk, errors_qk = statistics[..., :width], *statistics[..., width:].unbind(2)
        self.uses_qk.lerp_(uses_qk, 1 - decay)
        self.errors_qk.lerp_(errors_qk, 1 - decay)
        uses_qk1 = self.uses_qk.clamp(min=1e-9).unsqueeze(2)
        self.codes_qkd += (1 - decay) * (sums_qkd - uses_qk[..., None] * self.codes_qkd) / uses_qk1

        mean_use_q1 = self.uses_qk.mean(1, keepdim=True)
        dead_qk = self.uses_qk < DEAD * mean_use_q1
        live_errors_qk = self.errors_qk.masked_fill(dead_qk, -1)
        worst_qk = live_errors_qk.argsort(dim=1, descending=True, stable=True)
        parents_qk = worst_qk.gather(1, (dead_qk.cumsum(1) - 1) % (~dead_qk).sum(1, keepdim=True))
        spreads_qk1 = (self.errors_qk.unsqueeze(2) / uses_qk1 / width).sqrt()
        keys_q = key + (torch.arange(codebooks, device=dead_qk.device) << 32)
        spreads_qk1 = spreads_qk1.take_along_dim(parents_qk[..., None], 1)
        offsets_qkd = noise.normal(keys_q, size, width) * spreads_qk1 * width**-0.5
        restarted_qkd = self.codes_qkd.take_along_dim(parents_qk[..., None], 1) + offsets_qkd
        self.codes_qkd.copy_(restarted_qkd.where(dead_qk[..., None], self.codes_qkd))
        self.uses_qk.copy_((RESTARTED * mean_use_q1).where(dead_qk, self.uses_qk))


class Codec(nn.Module):
    """An encoder on mel spectra, a residual vector quantiser and a waveform decoder."""

    def __init__(
        self, spectra: Spectra, encoder: ConvNext, quantizer: Quantizer, decoder: Vocoder
    ) -> None:
        super().__init__()
        self.spectra, self.encoder = spectra, encoder
        self.quantizer, self.decoder = quantizer, decoder

    def latents(self, audio_bn: Tensor, mask_bt1: Tensor) -> Tensor:
        """Layer-normalised, or their scale would grow faster than the codebooks can follow."""
        mels = scaled(self.spectra.log_mel(self.spectra(audio_bn)))
        latent_btd = self.encoder(mels.reshape(*mask_bt1.shape[:2], -1), mask_bt1)
        return F.layer_norm(at_least_fp32(latent_btd), latent_btd.shape[2:])

    def encode(self, audio_bn: Tensor, mask_bt1: Tensor) -> Tensor:
        return self.quantizer.encode(self.latents(audio_bn, mask_bt1))

    def decode(self, codes_btq: Tensor) -> Tensor:
        return self.decoder(self.quantizer.vectors(codes_btq).sum(2))
