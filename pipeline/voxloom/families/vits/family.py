"""The `vits` family: its settings and sizes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from voxloom.config.base import Fraction, Layers
from voxloom.config.presets import BLENDS, Budget, Preset
from voxloom.families.audio_settings import AudioDecode, Even, Kernel, check_heads
from voxloom.families.base import Phase
from voxloom.families.vocoder.settings import (
    GAN_TRAIN,
    TINY_WAVE,
    TINY_WAVE_TRAIN,
    WaveArch,
    WaveFamily,
)
from voxloom.text.languages import language_code

# Inference needs none of these parts, so an ONNX file has none.
ONLY_FOR_TRAINING = (
    "posterior.",
    *("durations.counts.", "durations.posterior.", "durations.flow.couplings.0."),
)
NEW_PARTS_RATE = 15  # their learning rate, as a multiple of the imported parts'
POSTFILTER_SECONDS = 3600  # of all speakers' recordings, each of which the voice has to speak again
POSTFILTER_SPEED = 4  # seconds of those that it is fitted to in a second, on one Zen 3 core


class VitsArch(WaveArch):
    """The encoders, flow and duration predictor of VITS."""

    latent: Even = 192
    """Values in a frame's latent vector."""
    width: PositiveInt = 192
    """Width of the text encoder, the posterior encoder, the flow and the duration predictor."""
    layers: Layers = 6
    """Blocks of the text encoder."""
    heads: PositiveInt = 2
    """Attention heads of the text encoder."""
    feed_forward: PositiveInt = 768
    """Hidden size of the text encoder's feed-forward layers."""
    kernel: Kernel = 3
    """Kernel size of those layers, in tokens."""
    dropout: Fraction = 0.1
    """Dropout in the text encoder."""
    posterior_layers: Layers = 16
    """WaveNet layers of the posterior encoder."""
    log_spectra: bool = False
    """Give the posterior encoder log magnitudes, from which a small one learns sooner."""
    flows: Layers = 4
    """Coupling layers of the prior's flow."""
    flow_layers: Layers = 4
    """WaveNet layers in each coupling layer."""
    duration_flows: Layers = 4
    """Coupling layers of the duration predictor."""
    duration_dropout: Fraction = 0.5
    """Dropout in the duration predictor."""
    speaker_width: PositiveInt = 256
    """Size of a speaker's embedding."""
    kl_weight: PositiveFloat = 1.0
    """Weight of the KL loss."""
    catch_up_steps: NonNegativeInt = 0
    """For a voice from an ONNX file: the first steps, which train only the parts that it lacked."""
    train_decoder: bool = True
    """If not, only the prior and the durations learn, with no discriminator. It is off when a voice
    from an ONNX file is fine-tuned."""
    equalizer: bool = False
    """End in a filter that gives each speaker the mean spectrum of their recordings. It is on when
    a voice from an ONNX file is fine-tuned."""
    postfilter: bool = False
    """End in a filter that gives each frame the speaker's spectral envelope and, if the decoder
    misses it, their pitch. It is on when a voice from an ONNX file is fine-tuned."""

    @model_validator(mode="after")
    def _shapes_fit(self) -> Self:
        check_heads(self.width, self.heads)
        return self


class VitsDecode(AudioDecode):
    """How VITS samples its speech."""

    speed: Annotated[float, Field(ge=0.1, le=10)] = 1.0
    """Speaking rate. Above 1 is faster."""
    noise: Annotated[float, Field(ge=0, le=5)] = 0.667
    """How much the voice varies."""
    duration_noise: Annotated[float, Field(ge=0, le=5)] = 0.8
    """How much the rhythm varies."""


PRESETS = {
    "tiny": Preset(
        Budget(batch_seconds=30, epochs=60, steps=(3000, 12_000), warmup_steps=(300, 600)),
        {
            "features": {"sample_rate": 16000},
            "tokens": {"type": "phoneme", "blanks": True},
            "arch": {
                **TINY_WAVE,
                **{"subframes": 2, "decoder_width": 96, "adversarial_from": 8000},
                **{"latent": 24, "width": 64, "layers": 3, "feed_forward": 128},
                **{"posterior_layers": 2, "log_spectra": True, "flows": 2, "flow_layers": 2},
                **{"duration_flows": 2, "duration_dropout": 0.1, "speaker_width": 32},
            },
            "train": TINY_WAVE_TRAIN,
        },
    ),
    "medium": Preset(
        Budget(batch_seconds=200, epochs=2000, steps=(20_000, 400_000), warmup_steps=(0, 0)),
        {
            "tokens": {"type": "phoneme", "blanks": True},
            "arch": {
                **{"decoder_width": 256, "upsample_rates": [8, 8, 4], "light_blocks": True},
                **{"upsample_kernels": [16, 16, 8], "block_kernels": [3, 5, 7]},
                "block_dilations": [[1, 2], [2, 6], [3, 12]],
            },
            "train": GAN_TRAIN,
        },
    ),
    "base": Preset(
        Budget(batch_seconds=1700, epochs=15_000, steps=(20_000, 800_000), warmup_steps=(0, 0)),
        {"tokens": {"type": "phoneme", "blanks": True}, "train": GAN_TRAIN},
    ),
}


_PRIOR_BUDGET = Budget(batch_seconds=12, epochs=4, steps=(1400, 20_000), warmup_steps=(50, 50))
_NEW_LANGUAGE_BUDGET = replace(_PRIOR_BUDGET, steps=(2800, 20_000))
_PRIOR_TRAIN = {"lr": 1e-3, "weight_decay": 0, "clip": 0, "blends": BLENDS}
_PRIOR_TRAIN |= {"save_every": 700, "log_every": 50, "valid_seconds": 150}
_PRIOR_TRAIN |= {"ema_age": 0.03}  # a longer average would reach back into `catch_up_steps`


class Vits(WaveFamily):
    """End-to-end speech synthesis in the voices of the training corpus."""

    backend = "voxloom.families.vits.backend:VitsBackend"
    export_formats = ("onnx",)
    importers = {
        "": "voxloom.families.vits.original:import_checkpoint",
        r"(?i)\.(onnx|ckpt)$|^[a-z]{2,3}_[a-z]{2}-\w+-\w+$": (
            "voxloom.families.vits.piper:import_voice"
        ),
    }
    importable_names = r"[a-z]{2,3}_[A-Z]{2}-\w+-\w+"  # Piper's, such as en_US-ljspeech-medium
    role = "speaks"
    arch, decode, presets = VitsArch, VitsDecode, PRESETS
    documented = {
        **WaveFamily.documented,
        "More `arch` of `vits`": VitsArch,
        "More `decode` of `vits`": VitsDecode,
    }
    has_speakers = True
    only_for_training = ONLY_FOR_TRAINING
    validation_samples = 4
    fine_tuning_rate = 0.3  # a new voice must move far from the old one

    def weight_shapes(self, arch: VitsArch) -> dict[str, Any]:
        keys = ["latent", "width", "layers", "heads", "feed_forward", "kernel", "speaker_width"]
        keys += "posterior_layers", "flows", "flow_layers", "duration_flows"
        keys += "fft_size", "subframes"  # the posterior encoder's input
        return super().weight_shapes(arch) | {key: getattr(arch, key) for key in keys}

    def trained_arch(self, arch: VitsArch) -> VitsArch:
        caught_up = {"catch_up_steps": 0, "adversarial_from": 1} if arch.catch_up_steps else {}
        return arch.model_copy(update=caught_up)

    def fine_tuning_settings(self, arch: VitsArch) -> dict[str, Any]:
        rates = {part.rstrip("."): NEW_PARTS_RATE for part in ONLY_FOR_TRAINING}
        return {"lr_scale": rates} if arch.catch_up_steps else {}

    def preset_after(self, start: VitsArch, given: dict[str, Any], language: str) -> Preset | None:
        """A short training of the decoder spoils its sound: see docs/synthesis.md."""
        if given.get("train_decoder", start.train_decoder and not start.catch_up_steps):
            return None
        arch: dict[str, Any] = {"train_decoder": False, "equalizer": True, "postfilter": True}
        arch |= {"dropout": 0, "duration_dropout": 0}
        rates = {
            "posterior": 2.5,
            "posterior.speaker": 0,
            "text": 0.25,
            "text.embedding": 3,
            "speakers": 30,
        }
        rates |= {f"flow.shifts.{flow}.speaker": 10 for flow in range(start.flows)}
        rates |= {part.rstrip("."): 0 for part in ONLY_FOR_TRAINING[1:]}
        overrides = {"arch": arch, "train": {"lr_scale": rates}, "features": {"trim_silence": True}}
        if language_code(language) != "zh":  # a Chinese voice keeps espeak-ng's reading
            overrides["tokens"] = {"pinyin": True}
        preset = Preset(_PRIOR_BUDGET, {"train": _PRIOR_TRAIN}, overrides=overrides)
        return self.with_defaults(replace(preset, new_head_budget=_NEW_LANGUAGE_BUDGET))

    def sampling_choices(self, decode: VitsDecode) -> list[dict[str, float]]:
        shares = (1, 1), (0.6, 1), (0.3, 1), (0.3, 0.3)
        usual = {"noise": decode.noise, "duration_noise": decode.duration_noise}
        return [
            {key: round(share * usual[key], 3) for key, share in zip(usual, pair, strict=True)}
            for pair in shares
        ]

    def fitting_seconds(self, arch: VitsArch, train_seconds: float) -> float:
        return arch.postfilter * min(train_seconds, POSTFILTER_SECONDS) / POSTFILTER_SPEED

    def phases(self, arch: VitsArch) -> list[Phase]:  # type: ignore[override]
        if arch.train_decoder:
            return super().phases(arch)
        imitation = [Phase(1, {"catch_up_steps": 10**9})] * bool(arch.catch_up_steps)
        return [*imitation, Phase(arch.catch_up_steps + 1, {"catch_up_steps": 0})]

    def can_emit(self, frames: int, tokens: Sequence[int]) -> bool:
        return len(tokens) <= frames
