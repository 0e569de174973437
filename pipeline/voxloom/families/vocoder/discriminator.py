"""The discriminators of VITS: one on the waveform, and one on each period of it."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import parametrize
from torch.nn.utils.parametrizations import weight_norm

from voxloom.families.vocoder.decoders import SLOPE
from voxloom.nn.convolutions import Conv
from voxloom.ops.devices import at_least_fp32


class GanLosses(NamedTuple):
    """Least-squares losses (arXiv 1611.04076), each a sum over utterances."""

    discriminator: Tensor
    adversarial: Tensor
    feature: Tensor


class Discriminator(nn.Module):
    """HiFi-GAN's multi-period discriminator, plus one scale discriminator."""

    def __init__(self, width: int, periods: Sequence[int]) -> None:
        super().__init__()
        self.judges = nn.ModuleList([_on_scale(width), *(_on_period(width, p) for p in periods)])

    def forward(
        self, real_bn: Tensor, fake_bn: Tensor, is_real_b: Tensor | None = None
    ) -> GanLosses:
        """The discriminator's loss trains only its weights, and the other two only `fake_bn`.

        Filler rows must be silent in both, so that their features are equal.
        """
        with parametrize.cached():
            outputs = [part(real_bn, fake_bn) for part in self.judges]
        both, fooling, gaps = zip(*outputs, strict=True)
        # s: the scores of all parts. Each is weighted so that a part gives its mean.
        real_bs, fake_bs = at_least_fp32(torch.cat(both, 2))
        fooling_bs = at_least_fp32(torch.cat(fooling, 1))
        sizes = [scores.shape[1] for scores in fooling]
        weights = torch.cat([real_bs.new_full((size,), 1 / size) for size in sizes])
        weights = weights if is_real_b is None else weights * is_real_b[:, None]
        return GanLosses(
            (((1 - real_bs).square() + fake_bs.square()) * weights).sum(),
            ((1 - fooling_bs).square() * weights).sum(),
            len(real_bn) * torch.cat(gaps).sum(),
        )


class _SubDiscriminator(nn.Module):
    def __init__(self, period: int, layers: Sequence[Conv], width: int) -> None:
        super().__init__()
        self.period = period
        self.layers = nn.ModuleList(map(weight_norm, layers))
        self.end = weight_norm(Conv(width, 1, 3))

    def forward(self, real_bn: Tensor, fake_bn: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The scores of both, the fake audio's again for the generator, and the features' distance.

        Both run as one batch. The generator's graph reuses the fake half of each layer's output,
        so its backward pass skips the real half and the weights.
        """
        fake = self._phases(fake_bn)
        both, gaps = torch.cat([self._phases(real_bn), fake.detach()]), []
        for layer in [*self.layers, self.end]:
            slope = None if layer is self.end else SLOPE
            both = layer(both, slope)
            real, known = both.detach().chunk(2)
            fake = cast(Conv, layer).reuse(fake, known, slope)
            gaps.append(F.l1_loss(fake, real))
        size = len(real_bn)
        return both.reshape(2, size, -1), fake.reshape(size, -1), torch.stack(gaps)

    def _phases(self, audio_bn: Tensor) -> Tensor:
        """Each phase of the period is a sequence."""
        audio_bn = F.pad(audio_bn, (0, -audio_bn.shape[1] % self.period), "reflect")
        return audio_bn.unflatten(1, (-1, self.period)).mT.flatten(0, 1).unsqueeze(2)


def _on_period(width: int, period: int) -> _SubDiscriminator:
    widths = 1, width // 32, width // 8, width // 2, width, width
    strides = 3, 3, 3, 3, 1
    layers = [Conv(widths[index], widths[index + 1], 5, strides[index]) for index in range(5)]
    return _SubDiscriminator(period, layers, width)


def _on_scale(width: int) -> _SubDiscriminator:
    widths = [max(4, width // share) for share in (64, 16, 4, 1, 1)]
    strided = [Conv(ins, outs, 41, 4, groups=ins // 4) for ins, outs in pairwise(widths)]
    return _SubDiscriminator(1, [Conv(1, widths[0], 15), *strided, Conv(width, width, 5)], width)
