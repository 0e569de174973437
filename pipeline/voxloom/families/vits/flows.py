"""The prior's flow, and the WaveNet that both it and the posterior encoder use."""

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from voxloom.nn.convolutions import Conv

KERNEL = 5


class WaveNet(nn.Module):
    """Gated residual layers between two projections. Non-causal, with no dilation."""

    def __init__(
        self, inputs: int, width: int, outputs: int, layers: int, speaker_width: int
    ) -> None:
        super().__init__()
        self.width = width
        self.start = Conv(inputs, width)
        self.speaker = weight_norm(Conv(speaker_width, 2 * width * layers))
        self.gates = nn.ModuleList(
            weight_norm(Conv(width, 2 * width, KERNEL)) for _ in range(layers)
        )
        # Each gives a residual and a skip; the last has no use for a residual.
        self.mixers = nn.ModuleList(
            weight_norm(Conv(width, 2 * width if layers_left else width))
            for layers_left in reversed(range(layers))
        )
        self.end = Conv(width, outputs)

    def forward(self, values_btd: Tensor, mask_bt1: Tensor, speaker_b1s: Tensor) -> Tensor:
        hidden_btd = self.start(values_btd)
        skips_btd = torch.zeros_like(hidden_btd)
        biases = self.speaker(speaker_b1s).split(2 * self.width, dim=2)
        for gate, mixer, bias_b1d in zip(self.gates, self.mixers, biases, strict=True):
            signal, opening = (gate(hidden_btd * mask_bt1) + bias_b1d).chunk(2, dim=2)
            *residual, skip = mixer(signal.tanh() * opening.sigmoid()).split(self.width, dim=2)
            hidden_btd, skips_btd = sum(residual, hidden_btd), skips_btd + skip
        return self.end(skips_btd) * mask_bt1


class ShiftFlow(nn.Module):
    """Coupling layers that only shift, so the flow preserves volume."""

    def __init__(
        self, latent: int, width: int, couplings: int, layers: int, speaker_width: int
    ) -> None:
        super().__init__()
        self.shifts = nn.ModuleList(
            WaveNet(latent // 2, width, latent // 2, layers, speaker_width)
            for _ in range(couplings)
        )
        for shift in self.shifts:
            shift.end.zeroed()  # type: ignore[union-attr,operator]

    def forward(self, latent_btd: Tensor, mask_bt1: Tensor, speaker_b1s: Tensor) -> Tensor:
        for shift in self.shifts:
            kept, moved = latent_btd.chunk(2, dim=2)
            latent_btd = torch.cat([kept, moved + shift(kept, mask_bt1, speaker_b1s)], 2).flip(2)
        return latent_btd

    def inverse(self, latent_btd: Tensor, mask_bt1: Tensor, speaker_b1s: Tensor) -> Tensor:
        for shift in reversed(self.shifts):
            kept, moved = latent_btd.flip(2).chunk(2, dim=2)
            latent_btd = torch.cat([kept, moved - shift(kept, mask_bt1, speaker_b1s)], 2)
        return latent_btd
