"""The `codec` family: its settings and sizes."""

from typing import Annotated, Any

from pydantic import Field, NonNegativeFloat, PositiveInt

from voxloom.config.base import Fraction, Layers, Share
from voxloom.config.data import Waveform
from voxloom.config.presets import Budget, Preset
from voxloom.families.audio_settings import AudioDecode, Codebooks
from voxloom.families.base import CodecShape
from voxloom.families.vocoder.settings import (
    GAN_TRAIN,
    TINY_WAVE,
    TINY_WAVE_TRAIN,
    WaveArch,
    WaveFamily,
)


class CodecArch(WaveArch):
    """The codec's encoder and quantiser."""

    width: PositiveInt = 512
    """Width of the encoder."""
    layers: Layers = 8
    """ConvNeXt blocks of the encoder."""
    latent: PositiveInt = 128
    """Size of a code's vector."""
    codebooks: Codebooks = 8
    """Residual codebooks. Each gives one code for each frame."""
    codebook_size: Annotated[int, Field(ge=2, le=32767)] = 1024
    """Codes in each codebook."""
    codebook_decay: Fraction = 0.99
    """Decay of the moving average (EMA) that updates the codebooks."""
    codebook_dropout: Share = 0.5
    """The share of utterances that train with fewer codebooks, so that the first carry the most."""
    commitment_weight: NonNegativeFloat = 5.0
    """Weight of the commitment loss, which pulls the encoder's output towards its codes."""


# Weight averaging is kept short: the codebooks move, and older weights would not match them.
PRESETS = {
    "tiny": Preset(
        Budget(batch_seconds=30, epochs=40, steps=(2000, 8000), warmup_steps=(200, 400)),
        {
            "features": {"sample_rate": 16000, "hop": 640},
            "tokens": {"type": "char"},
            "arch": {
                **TINY_WAVE,
                **{"subframes": 4, "decoder_width": 128, "adversarial_from": 6000},
                **{"segment": 20480, "width": 128, "layers": 2, "latent": 32},
                **{"codebook_size": 256, "codebook_decay": 0.95},
            },
            "train": TINY_WAVE_TRAIN | {"ema_age": 0.01, "average": 1},
        },
    ),
    "base": Preset(
        Budget(batch_seconds=400, epochs=100, steps=(20_000, 600_000), warmup_steps=(0, 0)),
        {
            "features": {"sample_rate": 24000, "hop": 320},
            "tokens": {"type": "char"},
            "arch": {
                "upsample_rates": [8, 5, 4, 2],
                "upsample_kernels": [16, 10, 8, 4],
                "segment": 19200,
            },
            "train": GAN_TRAIN | {"ema_age": 0.001, "average": 1},
        },
    ),
}


class Codec(WaveFamily):
    """A neural audio codec, whose tokens other families can work on."""

    backend = "voxloom.families.codec.backend:CodecBackend"
    export_formats = ()
    role = "codes"
    arch, decode, presets = CodecArch, AudioDecode, PRESETS
    documented = {**WaveFamily.documented, "More `arch` of `codec`": CodecArch}

    def weight_shapes(self, arch: CodecArch) -> dict[str, Any]:
        keys = "width", "layers", "latent", "codebooks", "codebook_size", "mel_bins", "subframes"
        return super().weight_shapes(arch) | {key: getattr(arch, key) for key in keys}

    def codec_shape(self, features: Waveform, arch: CodecArch) -> CodecShape:
        return CodecShape(
            features.sample_rate, features.hop, arch.codebooks, arch.codebook_size, ""
        )
