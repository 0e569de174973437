"""From filterbanks to 40 ms frames: normalisation, SpecAugment and subsampling."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voxloom.families.asr.encoder_table import SUBSAMPLING
from voxloom.nn.layers import within

CONTEXT = 3  # output frame s sees input frames 4s - 3 to 4s + 3


class Masks(NamedTuple):
    """SpecAugment (arXiv 1904.08779), drawn by the caller: true where the input is hidden."""

    time_bt: Tensor
    frequency_bm: Tensor


class Normalization(nn.Module):
    """Scales filterbanks by the training data's statistics. Every front end starts with it."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, mel_bins: int, center: bool) -> None:
        """`center` subtracts each utterance's mean, which removes the microphone's response."""
        super().__init__()
        self.center = center
        self.register_buffer("mean", torch.zeros(mel_bins))
        self.register_buffer("deviation", torch.ones(mel_bins))

    def normalize(self, fbank_btm: Tensor, frames_b: Tensor, masks: Masks | None = None) -> Tensor:
        """Padding comes out as zeros, which is what an utterance alone would be padded with."""
        hidden_bt1 = ~within(frames_b, fbank_btm.shape[1])[..., None]
        normal_btm = ((fbank_btm - self.mean) / self.deviation).masked_fill(hidden_bt1, 0)
        if self.center:
            normal_btm = normal_btm - normal_btm.sum(1, keepdim=True) / frames_b[:, None, None]
        if masks is not None:
            hidden_bt1 = hidden_bt1 | masks.time_bt[..., None] | masks.frequency_bm[:, None]
        return normal_btm.masked_fill(hidden_bt1, 0)


class Frontend(Normalization):
    """Normalises filterbanks and subsamples them by four with two convolutions."""

    def __init__(
        self, mel_bins: int, channels: int, width: int, dropout: float, center: bool
    ) -> None:
        super().__init__(mel_bins, center)
        self.convolutions = nn.Sequential(
            nn.Conv2d(1, channels // 2, 3, stride=2),
            nn.ReLU(inplace=True),
            nn.Conv2d(channels // 2, channels, 3, stride=2),
            nn.ReLU(inplace=True),
        )
        bins = ((mel_bins - 1) // 2 - 1) // 2
        self.output = nn.Sequential(
            nn.Linear(channels * bins, width), nn.LayerNorm(width), nn.Dropout(dropout)
        )

    def forward(
        self, fbank_btm: Tensor, frames_b: Tensor, masks: Masks | None = None
    ) -> tuple[Tensor, Tensor]:
        """b: utterances, t: input frames, m: mel bins, s: frames after subsampling, d: width."""
        normal_btm = self.normalize(fbank_btm, frames_b, masks)
        hidden_bsd = self.subsample(F.pad(normal_btm, (0, 0, CONTEXT, CONTEXT)))
        return hidden_bsd, (frames_b + SUBSAMPLING - 1) // SUBSAMPLING

    def subsample(self, padded_btm: Tensor) -> Tensor:
        # A channels-last view: fast on CPUs and tensor cores, and `flatten` copies nothing.
        maps_bcsm = self.convolutions(padded_btm[..., None].permute(0, 3, 1, 2))
        return self.output(maps_bcsm.permute(0, 2, 3, 1).flatten(2))
