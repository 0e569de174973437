"""The stochastic duration predictor: a flow over each token's log duration and one spare value."""

import math
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voxloom.nn.convolutions import Conv
from voxloom.ops.devices import at_least_fp32

# Monotonic rational-quadratic splines (arXiv 1906.04032), which are the identity outside ±5.
#
# Each value is computed and then chosen by `where`: picking values by a mask would wait for the
# GPU.


BINS, BOUND, LEAST = 10, 5.0, 1e-3
PARAMETERS = 3 * BINS - 1


class _Bin(NamedTuple):
    left: Tensor
    width: Tensor
    bottom: Tensor
    height: Tensor
    left_slope: Tensor
    right_slope: Tensor


class Spline:
    """An invertible map of each value, defined by knots that a network predicts."""

    def __init__(self, parameters: Tensor, scale: float) -> None:
        """`parameters` is (..., PARAMETERS). `scale` multiplies the logits of the bins' sizes."""
        # Softplus comes before the slice, which Inductor would save with a fixed stride.
        sizes, slopes = parameters[..., : 2 * BINS], F.softplus(parameters)[..., 2 * BINS :]
        shares = (scale * sizes.unflatten(-1, (2, BINS))).softmax(-1)
        spans = 2 * BOUND * LEAST + 2 * BOUND * (1 - BINS * LEAST) * shares
        # Padding by -1 drops the last span, so that the last knot is exactly at the bound.
        edges = F.pad(F.pad(spans, (1, -1), value=-BOUND).cumsum(-1), (0, 1), value=BOUND)
        slopes = F.pad(LEAST + slopes, (1, 1), value=1)
        self._knots = torch.cat([edges, slopes.unsqueeze(-2)], -2)  # x, y, slope

    def __call__(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The outputs, and the log of the slope at each."""
        inside, clamped = inputs.abs() <= BOUND, inputs.clamp(-BOUND, BOUND)
        span = self._bin(clamped, axis=0)
        mean_slope, along = span.height / span.width, (clamped - span.left) / span.width
        # The quadratics of equations 4 and 5 as nested interpolations, in few operations.
        starts = torch.stack([span.left_slope, mean_slope])
        halves = starts.lerp(torch.stack([mean_slope, span.right_slope]), along)
        above, below = halves.lerp(halves.flip(0), along).unbind()
        outputs = span.bottom + span.height * along * halves[0] / below
        ratio = mean_slope / below
        log_slopes = (above * ratio * ratio).log()
        return outputs.where(inside, inputs), log_slopes.where(inside, 0)

    def inverse(self, outputs: Tensor) -> Tensor:
        clamped = outputs.clamp(-BOUND, BOUND)
        span = self._bin(clamped, axis=1)
        mean_slope, rise = span.height / span.width, clamped - span.bottom
        bend = rise * (span.left_slope + span.right_slope - 2 * mean_slope)
        a = span.height * (mean_slope - span.left_slope) + bend
        b, c = span.height * span.left_slope - bend, -mean_slope * rise
        along = 2 * c / (-b - (b**2 - 4 * a * c).clamp(min=0).sqrt())
        return (span.left + along * span.width).where(outputs.abs() <= BOUND, outputs)

    def _bin(self, values: Tensor, axis: int) -> _Bin:
        bins = (values.unsqueeze(-1) >= self._knots[..., axis, 1:-1]).sum(-1)[..., None, None]
        ends = self._knots.gather(-1, torch.cat([bins, bins + 1], -1).expand(*values.shape, 3, 2))
        left, right, bottom, top, *slopes = ends.flatten(-2).unbind(-1)
        return _Bin(left, right - left, bottom, top - bottom, *slopes)


LAYERS, KERNEL = 3, 3


class DurationPredictor(nn.Module):
    """Models how many frames each token lasts, and samples that at synthesis."""

    def __init__(self, width: int, flows: int, speaker_width: int, dropout: float) -> None:
        super().__init__()
        self.speaker = Conv(speaker_width, width)
        self.text, self.flow = _Network(width, width, width, dropout), SplineFlow(width, flows)
        # Variational dequantisation of the integer durations. Only training uses these two.
        self.counts = _Network(1, width, width, dropout)
        self.posterior = SplineFlow(width, flows)

    def forward(
        self,
        hidden_bud: Tensor,
        mask_bu1: Tensor,
        speaker_b1s: Tensor,
        durations_bu: Tensor,
        noise_bu2: Tensor,
    ) -> Tensor:
        """(b, u): a bound on each duration's negative log-likelihood."""
        text_bud = self._text(hidden_bud, mask_bu1, speaker_b1s)
        given_bud = text_bud + self.counts(durations_bu.unsqueeze(2), mask_bu1)
        drawn_bu2, drawn_volume_bu = self.posterior(noise_bu2, mask_bu1, given_bud)
        logit_bu, spare_bu = drawn_bu2.unbind(2)
        drawn_volume_bu = drawn_volume_bu + F.logsigmoid(logit_bu) + F.logsigmoid(-logit_bu)
        logs_bu = (durations_bu - logit_bu.sigmoid()).clamp(min=1e-5).log()
        plain_bu2, volume_bu = self.flow(torch.stack([logs_bu, spare_bu], 2), mask_bu1, text_bud)
        gaussians_bu = (plain_bu2.square() - noise_bu2.square()).sum(2) / 2
        return (gaussians_bu - volume_bu + logs_bu - drawn_volume_bu) * mask_bu1.squeeze(2)

    def deviance(
        self, hidden_bud: Tensor, mask_bu1: Tensor, speaker_b1s: Tensor, durations_bu: Tensor
    ) -> Tensor:
        """(b, u): a Poisson loss on the noiseless sample, which is least at the mean duration.

        It needs none of the parts that only training uses, and leaves the spread as it is.
        """
        no_noise_bu2 = torch.zeros_like(mask_bu1).expand(-1, -1, 2)
        text_bud = self._text(hidden_bud, mask_bu1, speaker_b1s)
        logs_bu = self.flow.inverse(no_noise_bu2, mask_bu1, text_bud)[..., 0]
        wanted_bu = (durations_bu - 0.5).clamp(min=0.5)  # synthesis rounds up
        losses_bu = logs_bu.exp() - wanted_bu + wanted_bu * (wanted_bu.log() - logs_bu)
        return losses_bu * mask_bu1.squeeze(2)

    def sample(
        self, hidden_bud: Tensor, mask_bu1: Tensor, speaker_b1s: Tensor, noise_bu2: Tensor
    ) -> Tensor:
        """(b, u): durations in frames, not yet rounded."""
        text_bud = self._text(hidden_bud, mask_bu1, speaker_b1s)
        return self.flow.inverse(noise_bu2, mask_bu1, text_bud)[..., 0].exp()

    def _text(self, hidden_bud: Tensor, mask_bu1: Tensor, speaker_b1s: Tensor) -> Tensor:
        # Detached, so that the duration loss trains nothing else.
        return self.text(hidden_bud.detach(), mask_bu1, self.speaker(speaker_b1s.detach()))


class SplineFlow(nn.Module):
    """An affine map of two values, then couplings that map each in turn through a spline."""

    def __init__(self, width: int, couplings: int) -> None:
        super().__init__()
        self.shift, self.log_scale = nn.Parameter(torch.zeros(2)), nn.Parameter(torch.zeros(2))
        self.couplings = nn.ModuleList(_Coupling(width) for _ in range(couplings))

    def forward(
        self, values_bu2: Tensor, mask_bu1: Tensor, given_bud: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The mapped values, and the log-determinant at each token."""
        kept, bent = (self.shift + self.log_scale.exp() * values_bu2).unbind(2)
        volume_bu = self.log_scale.sum()
        for coupling in self.couplings:
            bent, log_slopes = coupling(kept, bent, mask_bu1, given_bud)
            kept, bent, volume_bu = bent, kept, volume_bu + log_slopes
        return torch.stack([kept, bent], 2), volume_bu

    def inverse(self, values_bu2: Tensor, mask_bu1: Tensor, given_bud: Tensor) -> Tensor:
        bent, kept = values_bu2.unbind(2)
        for coupling in reversed(self.couplings):
            spline = cast(_Coupling, coupling).spline(kept, mask_bu1, given_bud)
            bent, kept = kept, spline.inverse(bent)
        return (torch.stack([bent, kept], 2) - self.shift) / self.log_scale.exp()


class _Network(nn.Module):
    """Dilated, depthwise-separable residual layers between two projections."""

    def __init__(self, inputs: int, width: int, outputs: int, dropout: float) -> None:
        super().__init__()
        self.start = Conv(inputs, width)
        self.layers = nn.ModuleList(
            nn.Sequential(
                Conv(width, width, KERNEL, dilation=KERNEL**layer, groups=width),
                *(nn.LayerNorm(width), nn.GELU(), Conv(width, width)),
                *(nn.LayerNorm(width), nn.GELU(), nn.Dropout(dropout)),
            )
            for layer in range(LAYERS)
        )
        self.end = Conv(width, outputs)

    def forward(self, values_bud: Tensor, mask_bu1: Tensor, given: Tensor | float = 0) -> Tensor:
        hidden_bud = self.start(values_bud) + given
        for layer in self.layers:
            hidden_bud = hidden_bud + layer(hidden_bud * mask_bu1)
        return self.end(hidden_bud)


class _Coupling(_Network):
    """Maps one value through a spline whose knots the other value decides."""

    def __init__(self, width: int) -> None:
        super().__init__(1, width, PARAMETERS, 0)
        self.end.zeroed()
        self._scale = 1 / math.sqrt(width)

    def forward(  # type: ignore[override]
        self, kept_bu: Tensor, bent_bu: Tensor, mask_bu1: Tensor, given_bud: Tensor
    ) -> tuple[Tensor, Tensor]:
        return self.spline(kept_bu, mask_bu1, given_bud)(bent_bu)

    def spline(self, kept_bu: Tensor, mask_bu1: Tensor, given_bud: Tensor) -> Spline:
        parameters = super().forward(kept_bu.unsqueeze(2), mask_bu1, given_bud)
        return Spline(at_least_fp32(parameters), self._scale)
