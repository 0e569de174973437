"""From a vector for each frame to a waveform. s: the width of a speaker's vector."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import weight_norm

from voxloom.families.vocoder.spectra import LOG_DEVIATION, LOG_MEAN, Spectra
from voxloom.nn.convolutions import Conv, ConvNext, Upsample
from voxloom.ops.devices import at_least_fp32, full_precision

SLOPE = 0.1
LOUDEST_LOG = 7.0  # a full-scale tone's is 5.5


class HifiGan(nn.Module):
    """The generator of arXiv 2010.05646."""

    def __init__(
        self,
        inputs: int,
        width: int,
        speaker_width: int,
        upsampling: Sequence[tuple[int, int]],  # kernel and factor
        blocks: Sequence[tuple[int, Sequence[int]]],  # kernel and dilations
        is_light: bool = False,
    ) -> None:
        super().__init__()
        widths = [width >> stage for stage in range(len(upsampling) + 1)]
        self.start = Conv(inputs, width, 7)
        self.speaker = Conv(speaker_width, width) if speaker_width else None
        self.ups = nn.ModuleList(
            weight_norm(Upsample(widths[stage], widths[stage + 1], *shape))
            for stage, shape in enumerate(upsampling)
        )
        block = _LightBlock if is_light else _Block
        self.blocks = nn.ModuleList(
            block(channels, *shape) for channels in widths[1:] for shape in blocks
        )
        self.end = Conv(widths[-1], 1, 7, bias=False)

    def forward(self, latent_btd: Tensor, speaker_b1s: Tensor | None = None) -> Tensor:
        hidden_btd = self.start(latent_btd)
        if self.speaker:
            hidden_btd = hidden_btd + self.speaker(speaker_b1s)
        each = len(self.blocks) // len(self.ups)
        for stage, up in enumerate(self.ups):
            hidden_btd = up(F.leaky_relu(hidden_btd, SLOPE))
            first, *rest = (self.blocks[stage * each + index](hidden_btd) for index in range(each))
            hidden_btd = sum(rest, first) / each
        # Samples rounded to bf16's 8 bits would hiss.
        with full_precision(hidden_btd):
            # The published model has torch's default slope here.
            return self.end(F.leaky_relu(at_least_fp32(hidden_btd), 0.01)).tanh().squeeze(2)

    def compiled_blocks(self) -> list[nn.Module]:
        return list(self.blocks)


class _Block(nn.Module):
    def __init__(self, width: int, kernel: int, dilations: Sequence[int]) -> None:
        super().__init__()
        self.wide = nn.ModuleList(
            weight_norm(Conv(width, width, kernel, dilation=dilation)) for dilation in dilations
        )
        self.close = nn.ModuleList(weight_norm(Conv(width, width, kernel)) for _ in dilations)

    def forward(self, hidden_btd: Tensor) -> Tensor:
        for wide, close in zip(self.wide, self.close, strict=True):
            hidden_btd = hidden_btd + close(wide(F.leaky_relu(hidden_btd, SLOPE), SLOPE))
        return hidden_btd


class _LightBlock(nn.Module):
    def __init__(self, width: int, kernel: int, dilations: Sequence[int]) -> None:
        super().__init__()
        self.convs = nn.ModuleList(
            weight_norm(Conv(width, width, kernel, dilation=dilation)) for dilation in dilations
        )

    def forward(self, hidden_btd: Tensor) -> Tensor:
        for conv in self.convs:
            hidden_btd = hidden_btd + conv(F.leaky_relu(hidden_btd, SLOPE))
        return hidden_btd


class SpectralDecoder(nn.Module):
    """Predicts magnitudes, several spectra to a frame, and ends in an inverse STFT."""

    def __init__(
        self,
        inputs: int,
        width: int,
        speaker_width: int,
        layers: int,
        spectra: Spectra,
        subframes: int,
        phase_iterations: int,
    ) -> None:
        super().__init__()
        self.spectra, self.iterations = spectra, phase_iterations
        self.speaker = Conv(speaker_width, inputs) if speaker_width else None
        self.network = ConvNext(inputs, width, subframes * spectra.bins, layers, kernel=5)

    def forward(self, latent_btd: Tensor, speaker_b1s: Tensor | None = None) -> Tensor:
        return self.waveform(self.log_magnitudes(latent_btd, speaker_b1s))

    def log_magnitudes(self, latent_btd: Tensor, speaker_b1s: Tensor | None = None) -> Tensor:
        if self.speaker:
            latent_btd = latent_btd + self.speaker(speaker_b1s)
        logs = LOG_MEAN + LOG_DEVIATION * at_least_fp32(self.network(latent_btd))
        return logs.clamp(max=LOUDEST_LOG).reshape(len(logs), -1, self.spectra.bins)

    def waveform(self, logs_btf: Tensor) -> Tensor:
        return self.spectra.waveform(logs_btf.exp(), self.iterations)

    def compiled_blocks(self) -> list[nn.Module]:
        return list(self.network.blocks)


Vocoder = HifiGan | SpectralDecoder
