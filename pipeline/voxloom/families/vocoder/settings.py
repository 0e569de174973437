"""Settings of the waveform decoder and its discriminator."""

import math
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from voxloom.config.base import Layers, Settings
from voxloom.config.data import Waveform
from voxloom.families.audio_settings import AUDIO_SECTIONS, Kernel
from voxloom.families.base import Family, Phase

TINY_WAVE = {"decoder": "istft", "fft_size": 512, "discriminator_width": 64, "periods": [2, 3]}
TINY_WAVE_TRAIN = {"lr": 3e-3, "betas": [0.8, 0.99], "clip": 100, "valid_seconds": 120}
GAN_TRAIN = {
    **{"lr": 2e-4, "betas": [0.8, 0.99], "eps": 1e-9, "clip": 0, "schedule": "exponential"},
    **{"save_every": 2000, "log_every": 50, "valid_seconds": 600},
}


class WaveArch(Settings):
    """The waveform decoder, its losses and its discriminator."""

    decoder: Literal["hifigan", "istft"] = "hifigan"
    """`istft` predicts magnitudes and estimates phases by Griffin-Lim: faster, but duller."""
    decoder_width: PositiveInt = 512
    """Channels of the decoder's first layer. HiFi-GAN halves them at each upsampling."""
    upsample_rates: tuple[Annotated[int, Field(ge=2)], ...] = (8, 8, 2, 2)
    """HiFi-GAN's upsampling factors. Their product is `features.hop`."""
    upsample_kernels: tuple[PositiveInt, ...] = (16, 16, 4, 4)
    """The kernel size of each upsampling, at least its factor."""
    block_kernels: Annotated[tuple[Kernel, ...], Field(min_length=1)] = (3, 7, 11)
    """Kernel sizes of HiFi-GAN's parallel residual blocks."""
    block_dilations: tuple[tuple[PositiveInt, ...], ...] = ((1, 3, 5),) * 3
    """A list of dilations for each residual block."""
    light_blocks: bool = False
    """One convolution for each dilation, not two: HiFi-GAN's `resblock` 2."""
    decoder_layers: Layers = 3
    """Blocks of the `istft` decoder."""
    phase_iterations: NonNegativeInt = 24
    """Griffin-Lim iterations of the `istft` decoder."""
    fft_size: Annotated[int, Field(ge=64, le=8192, multiple_of=2)] = 1024
    """Samples in each spectrum's window."""
    subframes: PositiveInt = 1
    """STFT frames in each frame of `features.hop` samples."""
    mel_bins: Annotated[int, Field(ge=8, le=256)] = 80
    """Mel bins of the mel loss, and of a codec's input."""
    segment: Annotated[int, Field(ge=256)] = 8192
    """Samples of each utterance that the decoder trains on. Shorter ones are padded."""
    mel_weight: PositiveFloat = 45.0
    """Weight of the L1 loss on log-mel spectra. `istft` adds a linear one, at a third of this."""
    adversarial_from: PositiveInt = 1
    """The first step with the discriminator, and the adversarial and feature-matching losses."""
    discriminator_width: Annotated[int, Field(ge=64, multiple_of=64)] = 1024
    """Channels of each discriminator's last layers."""
    periods: tuple[Annotated[int, Field(ge=2, le=64)], ...] = (2, 3, 5, 7, 11)
    """The periods of the multi-period discriminator. One more works on the plain waveform."""


class WaveFamily(Family):
    """A family that ends in a waveform decoder, and trains it against a discriminator."""

    features = Waveform
    documented = {
        **AUDIO_SECTIONS,
        "More `features` of `vits` and `codec`": Waveform,
        "`arch` of `vits` and `codec`": WaveArch,
    }

    def check(self, features: Waveform, arch: WaveArch) -> None:
        hop, rates, kernels = features.hop, arch.upsample_rates, arch.upsample_kernels
        to_fit = f"to fit `features.hop`, {hop}"
        if arch.segment % hop:
            raise ValueError(f"needs `arch.segment` {to_fit}: a multiple of it.")
        if hop % arch.subframes:
            raise ValueError(f"needs `arch.subframes` {to_fit}: a divisor of it.")
        if arch.fft_size * arch.subframes < 2 * hop:
            raise ValueError(f"needs `arch.fft_size` {to_fit}: at least 2 * hop / subframes.")
        if arch.decoder != "hifigan":
            return
        if math.prod(rates) != hop:
            raise ValueError(f"needs `arch.upsample_rates` that multiply to `features.hop`, {hop}.")
        if len(rates) != len(kernels) or any(map(int.__gt__, rates, kernels)):
            raise ValueError(
                "needs one of `arch.upsample_kernels` for each rate, at least as large."
            )
        if len(arch.block_dilations) != len(arch.block_kernels):
            raise ValueError(
                "needs one list of `arch.block_dilations` for each of `block_kernels`."
            )
        if arch.decoder_width < 2 ** len(rates):
            raise ValueError(f"needs an `arch.decoder_width` of at least {2 ** len(rates)}.")

    def weight_shapes(self, arch: Any) -> dict[str, Any]:
        shapes = {"decoder": arch.decoder, "decoder_width": arch.decoder_width}
        if arch.decoder == "istft":
            keys = "decoder_layers", "fft_size", "subframes"
            return shapes | {key: getattr(arch, key) for key in keys}
        # A block has a layer for each dilation, whose size the dilation does not change.
        lengths = ", ".join(str(len(dilations)) for dilations in arch.block_dilations)
        return shapes | {
            "upsample_kernels": arch.upsample_kernels,
            "block_kernels": arch.block_kernels,
            "light_blocks": arch.light_blocks,
            "block_dilations": f"lists of length {lengths}",
        }

    def phases(self, arch: WaveArch) -> list[Phase]:
        """A discriminator that starts late makes the later steps slower."""
        if arch.adversarial_from == 1:
            return [Phase(1, {})]
        never, always = {"adversarial_from": 10**9}, {"adversarial_from": 1}
        return [Phase(1, never), Phase(arch.adversarial_from, always)]
