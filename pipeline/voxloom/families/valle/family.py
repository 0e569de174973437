"""The `valle` family: its settings and sizes."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from voxloom.config.base import Fraction, Layers, Settings
from voxloom.config.data import Codes, Conditioning
from voxloom.config.presets import Budget, Preset
from voxloom.families.audio_settings import (
    AUDIO_SECTIONS,
    AudioDecode,
    Codebooks,
    Even,
    Kernel,
    check_heads,
)
from voxloom.families.base import CodecShape, Family


class ValleArch(Settings):
    """VALL-E's autoregressive (AR) and non-autoregressive (NAR) models, and their prompts."""

    width: Even = 1024
    """Width of the autoregressive (AR) and non-autoregressive (NAR) Transformers."""
    layers: Layers = 12
    """Layers of each Transformer."""
    heads: PositiveInt = 16
    """Attention heads."""
    dropout: Fraction = 0.1
    """Dropout on the inputs, and on the output of every module."""
    codebooks: Codebooks = 8
    """How many of the codec's codebooks are used."""
    prompt: Literal["none", "prefix", "segment", "speaker"] = "prefix"
    """The NAR model's prompt in training: none, the utterance's start, a random part of it, or
    another utterance of the speaker. These are prefix modes 0, 1, 2 and 4 of lifeiteng/vall-e."""
    prompt_seconds: PositiveFloat = 3.0
    """The longest prompt in training."""
    continues_prompt: bool = True
    """The AR model continues the prompt and its text, as in the paper. If false, the prompt is a
    separate input with no text, which suits a corpus of short utterances."""
    text_kernel: Kernel = 1
    """Above 1, the text embeddings pass through a convolution with this kernel size."""
    history_dropout: Fraction = 0.0
    """The share of the AR model's input codes that training masks, so that it reads the text."""
    guide_weight: NonNegativeFloat = 0.0
    """Weight of a guided attention loss on one head of each AR layer. It helps on little data."""
    codec_vectors: bool = False
    """Start the embeddings and heads from the codec's own vectors, so that codes that sound alike
    are alike to the model. The AR model's then stay fixed. It helps on little data."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        check_heads(self.width, self.heads)
        if not self.continues_prompt and self.prompt != "speaker":
            raise ValueError("has `continues_prompt: false`, which needs `prompt: speaker`.")
        return self


class ValleDecode(AudioDecode):
    """How VALL-E samples its speech."""

    temperature: Annotated[float, Field(ge=0.01, le=10)] = 1.0
    """Below 1 favours the likelier codes."""
    top_k: NonNegativeInt = 0
    """Sample from this many of the likeliest codes. 0 is all."""
    top_p: Annotated[float, Field(gt=0, le=1)] = 0.8
    """Sample from the fewest codes that hold this much of the probability."""
    repetition_window: NonNegativeInt = 10
    """A code seen more than `max_repeats` times in this many frames is sampled again, without
    `top_k` and `top_p`."""
    max_repeats: NonNegativeInt = 1
    """How often a code may occur within `repetition_window`."""
    seconds_per_token: Annotated[float, Field(gt=0, le=5)] = 0.3
    """Speech is cut off after one second plus this long for each token."""
    later_codes: Literal["likeliest", "mean"] = "mean"
    """What the codec decodes: the NAR model's likeliest codes, as in the paper, or a mean of
    their vectors that favours the likelier. `mean` is far clearer when the model is unsure."""


PRESETS = {
    "tiny": Preset(
        Budget(batch_seconds=40, epochs=30, steps=(2000, 10_000), warmup_steps=(300, 600)),
        {
            "tokens": {"type": "phoneme"},
            "arch": {
                **{"width": 128, "layers": 4, "heads": 4, "text_kernel": 5},
                **{"prompt": "speaker", "prompt_seconds": 1.0, "continues_prompt": False},
                **{"history_dropout": 0.2, "guide_weight": 0.2, "codec_vectors": True},
            },
            "train": {"lr": 3e-3, "weight_decay": 0.05, "valid_seconds": 300},
        },
    ),
    "base": Preset(
        Budget(batch_seconds=2560, epochs=40, steps=(10_000, 800_000), warmup_steps=(200, 200)),
        {
            "tokens": {"type": "phoneme"},
            "filter": {"min_duration": 0.5, "max_duration": 14},
            "train": {
                **{"optimizer": "scaled_adam", "lr": 0.03, "betas": [0.9, 0.95]},
                **{"schedule": "eden", "save_every": 1000, "log_every": 50},
            },
        },
    ),
}


class Valle(Family):
    """Speech in the voice of a prompt, from two language models over codec tokens."""

    backend = "voxloom.families.valle.backend:ValleBackend"
    export_formats = ()
    role = "speaks"
    features, arch, decode, presets = Conditioning, ValleArch, ValleDecode, PRESETS
    documented = {
        **AUDIO_SECTIONS,
        "`arch` of `valle`": ValleArch,
        "More `decode` of `valle`": ValleDecode,
    }
    stages = ("ar", "nar")
    default_codec = "facebook/encodec_24khz"
    default_codec_shape = CodecShape(24000, 320, 32, 1024, "")

    def weight_shapes(self, arch: ValleArch) -> dict[str, Any]:
        return {key: getattr(arch, key) for key in ("width", "layers", "codebooks", "text_kernel")}

    def stored_features(self, features: Conditioning, arch: ValleArch, codec: str) -> Codes:
        return Codes(**dict(features), codec=codec, codebooks=arch.codebooks)

    def sampling_choices(self, decode: ValleDecode) -> list[dict[str, float]]:
        """An unsure AR model strays from the text when it samples freely."""
        usual = {"temperature": decode.temperature, "repetition_window": decode.repetition_window}
        cooler = max(0.01, round(0.3 * decode.temperature, 2))
        return [usual, {"temperature": cooler, "repetition_window": 0}]

    def needs_partners(self, arch: ValleArch) -> bool:
        return arch.prompt == "speaker"
