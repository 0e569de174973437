"""`arch` and `decode` settings of the speech recognisers.

A recogniser's `arch` joins the settings of its encoder and of its head: see `joined_arch`.
"""

from functools import cache
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    create_model,
    model_validator,
)

from voxloom.config.base import (
    AutoInt,
    Fraction,
    Layers,
    SettingError,
    Settings,
    Share,
    as_choice,
    as_list,
)
from voxloom.families.decode_settings import FusedDecode

Beam = Annotated[int, Field(ge=1, le=256)]
LOST_FRAMES = 8  # the Zipformer's front end pads nothing along time
LOOK_AHEAD = 13  # input frames after a segment that this front end reads


class SpecAugment(Settings):
    """The time and frequency masks that hide parts of the input during training."""

    frequency_masks: NonNegativeInt = 2
    """Bands hidden in each utterance."""
    frequency_width: Share = 0.25
    """The widest band, as a share of the mel bins."""
    time_masks: NonNegativeFloat = 1.0
    """Spans hidden in each second."""
    time_width: NonNegativeInt = 20
    """The longest span, in 10 ms frames."""
    start: Share = 1.0
    """Masking begins after this share of the warm-up, because it slows early alignment."""


class ArchPart(Settings):
    """Some of a recogniser's `arch` keys."""

    def weight_shapes(self) -> dict[str, Any]:
        """The values that decide which weights exist and their shapes. Subclasses add theirs."""
        return {}


class EncoderArch(ArchPart):
    """The keys that every encoder has."""

    dropout: Fraction = 0.1
    """On the output of every module."""
    spec_augment: SpecAugment = SpecAugment()
    """Masks on the filterbanks during training."""
    consistency: NonNegativeFloat = 0.0
    """CR-CTC (arXiv 2410.05101): train on two differently masked copies of each utterance, and pull
    their CTC outputs together with this weight. The paper's is 0.2. A step costs twice as much."""

    @property
    def latency_frames(self) -> float:
        """The 40 ms frames that must arrive before a streaming encoder gives its first output."""
        raise NotImplementedError

    @property
    def segments(self) -> tuple[int, ...]:
        """The values of `segment` that a streaming encoder is trained for."""
        return ()


class BlockArch(ArchPart):
    """The size of an encoder whose blocks are all alike."""

    layers: Layers = 12
    """Encoder blocks."""
    width: PositiveInt = 256
    """The size of a frame's vector."""
    heads: PositiveInt = 4
    """Attention heads."""
    feed_forward: PositiveInt = 1024
    """The hidden size of the feed-forward modules."""
    kernel: PositiveInt = 31
    """Frames that the depthwise convolution spans. Odd."""
    channels: Annotated[int, Field(ge=2)] = 128
    """Channels of the subsampler's second convolution; the first has half."""

    @model_validator(mode="after")
    def _shapes_fit(self) -> Self:
        if self.width % (2 * self.heads):
            raise ValueError(
                f"has width {self.width} and {self.heads} heads. Each head needs an even share, "
                f"so make the width a multiple of {2 * self.heads}."
            )
        if self.kernel % 2 == 0:
            raise ValueError(f"has an even kernel. Use {self.kernel + 1}.")
        return self

    def weight_shapes(self) -> dict[str, Any]:
        keys = "layers", "width", "feed_forward", "kernel", "channels"
        return super().weight_shapes() | {key: getattr(self, key) for key in keys}


class ConformerArch(EncoderArch, BlockArch):
    """The Conformer that attends to the whole utterance."""

    center: bool = False
    """Subtract each utterance's mean from its features."""


class SegmentArch(EncoderArch, BlockArch):
    """An encoder that works segment by segment, such as the streaming Conformer."""

    segment: PositiveInt = 8
    """Frames of 40 ms that the encoder takes at a time."""
    left_context: PositiveInt = 32
    """Frames before a segment that it attends to."""

    @model_validator(mode="before")
    @classmethod
    def _no_centering(cls, given: Any) -> Any:
        if isinstance(given, dict) and "center" in given:
            raise SettingError(
                "center",
                "needs the mean of a whole utterance, and this encoder reads one segment at a "
                "time. Remove it, or use the Conformer with `streaming: false`.",
            )
        return given

    @property
    def latency_frames(self) -> int:
        return self.segment

    @property
    def segments(self) -> tuple[int, ...]:
        return (self.segment,)


class EmformerArch(SegmentArch):
    """The Emformer, whose segments also attend to a look-ahead and a memory bank."""

    look_ahead: NonNegativeInt = 2
    """Frames after a segment that it waits for."""
    memory: NonNegativeInt = 4
    """Earlier segments that the memory bank summarises."""

    @property
    def latency_frames(self) -> int:
        return self.segment + self.look_ahead


class CtcArch(ArchPart):
    """The CTC head, and the attention decoder that trains beside it."""

    decoder_layers: Annotated[int, Field(ge=0, le=200)] = 2
    """Blocks of the attention decoder. With 0 there is none, and CTC is the only term."""
    ctc_weight: Annotated[float, Field(gt=0, le=1)] = 0.3
    """The CTC term's weight; the attention term has the rest."""
    label_smoothing: Fraction = 0.1
    """Label smoothing of the attention term."""

    def weight_shapes(self) -> dict[str, Any]:
        return super().weight_shapes() | {"decoder_layers": self.decoder_layers}


class StreamingDecode(Settings):
    """The key that every streaming recogniser's search adds."""

    segment: PositiveInt | None = None
    """Frames of 40 ms to take at a time: `arch.segment`, or one of `arch.other_segments`."""


class CtcDecode(FusedDecode):
    """How a CTC model searches for the text of a whole utterance."""

    method: Literal["greedy", "beam", "rescore"] = "rescore"
    """Greedy CTC, prefix beam search, or that search with attention rescoring. A streaming model
    cannot rescore, and its default is `beam`."""
    beam: Beam = 8
    """Prefixes kept. With `lm` or `hotwords`, the default is 32."""
    ctc_weight: Share = 0.7
    """The CTC score's weight in rescoring; the attention decoder's has the rest."""


class StreamingCtcDecode(FusedDecode, StreamingDecode):
    """How a streaming CTC model searches for text."""

    method: Literal["greedy", "beam"] = "beam"
    """Greedy CTC, or prefix beam search."""
    beam: Beam = 8
    """Prefixes kept. With `lm` or `hotwords`, the default is 32."""

    @model_validator(mode="before")
    @classmethod
    def _no_rescoring(cls, given: Any) -> Any:
        reason = "the attention decoder reads the whole utterance, which a stream does not keep"
        if isinstance(given, dict) and as_choice(given.get("method"), ["rescore"]) == "rescore":
            raise SettingError(
                "method",
                f'is "rescore", but {reason}. Use "beam", or a model with `streaming: false`.',
            )
        if isinstance(given, dict) and "ctc_weight" in given:
            raise SettingError("ctc_weight", f"is for rescoring, but {reason}. Remove it.")
        return given


class TransducerArch(ArchPart):
    """The transducer's prediction network, joiner and pruned loss."""

    context: Annotated[int, Field(ge=1, le=8)] = 2
    """Tokens that the prediction network sees."""
    context_dropout: Fraction = 0.0
    """How often training hides the context, so that a small text is not memorised."""
    joiner_width: PositiveInt = 512
    """The width of the joiner and the prediction network."""
    band: Annotated[int, Field(ge=2)] = 5
    """Token positions that the pruned loss keeps for each frame."""
    one_token: bool = False
    """Train only on paths that emit at most one token a frame, as the searches do."""
    lm_smoothing: Fraction = 0.25
    """The share of the simple loss that comes from the prediction network alone."""
    acoustic_smoothing: Fraction = 0.0
    """The share that comes from the encoder alone."""
    simple_weight: PositiveFloat = 0.5
    """The simple term's weight once the pruned term is phased in. It starts at 1."""
    ctc_weight: NonNegativeFloat = 0.0
    """The weight of an extra CTC term on the encoder. On little data it speeds up alignment."""
    phase_in_steps: AutoInt = "auto"
    """Steps over which the pruned term's weight rises from 0.1 to 1. `auto` is the warm-up."""

    @model_validator(mode="after")
    def _smoothing_below_one(self) -> Self:
        if self.lm_smoothing + self.acoustic_smoothing >= 1:
            raise ValueError("has smoothing shares that add up to 1 or more. Lower them.")
        return self

    def weight_shapes(self) -> dict[str, Any]:
        return super().weight_shapes() | {
            "context": self.context,
            "joiner_width": self.joiner_width,
            "ctc_weight": "above 0" if self.ctc_weight else 0,  # only then is there a CTC head
        }


class TransducerDecode(FusedDecode):
    """How a transducer searches for text."""

    fused_beam = 16

    method: Literal["greedy", "beam"] = "beam"
    """Greedy search, or modified beam search. Both emit at most one token a frame."""
    beam: Beam = 4
    """Hypotheses kept. With `lm` or `hotwords`, the default is 16."""


class StreamingTransducerDecode(TransducerDecode, StreamingDecode):
    """How a streaming transducer searches for text."""


@cache
def joined_arch(encoder: type[EncoderArch], head: type[ArchPart]) -> type[ArchPart]:
    """The `arch` class that has the keys of both."""
    joined = create_model(
        encoder.__name__.removesuffix("Arch") + head.__name__, __base__=(head, encoder)
    )
    # Pickle finds a class by its name, and this one is in no module.
    joined.__reduce__ = lambda arch: (_unpickle_arch, (encoder, head, dict(arch)))  # type: ignore
    return joined


def _unpickle_arch(
    encoder: type[EncoderArch], head: type[ArchPart], values: dict[str, Any]
) -> ArchPart:
    return joined_arch(encoder, head)(**values)


def _as_numbers(value: Any) -> Any:
    """Also accept icefall's spelling: 2,2,3."""
    return value.split(",") if isinstance(value, str) else as_list(value)


_LIST = BeforeValidator(_as_numbers), Field(min_length=1, max_length=16)
Numbers = Annotated[tuple[PositiveInt, ...], *_LIST]
_PER_STACK = "layers", "width", "unmasked_width", "feed_forward", "heads", "kernel"


class ZipformerArch(EncoderArch):
    """Stacks of layers at different frame rates. A list has a number for each stack, or one for
    all."""

    downsampling: Numbers = (1, 2, 4, 8, 4, 2)
    """The 20 ms frames that make one frame of each stack."""
    layers: Annotated[tuple[Layers, ...], *_LIST] = (2, 2, 3, 4, 3, 2)
    """Layers."""
    width: Numbers = (192, 256, 384, 512, 384, 256)
    """The size of a frame's vector. The output has the largest."""
    unmasked_width: Numbers = (192, 192, 256, 256, 256, 192)
    """Training hides the channels after these from some utterances."""
    feed_forward: Numbers = (512, 768, 1024, 1536, 1024, 768)
    """The hidden size of the middle one of a layer's three feed-forward modules."""
    heads: Numbers = (4, 4, 4, 8, 4, 4)
    """Attention heads."""
    kernel: Numbers = (31, 31, 15, 15, 15, 31)
    """Frames that the depthwise convolutions span. Odd, and at least 3."""
    query_width: PositiveInt = 32
    """Of each head's queries and keys."""
    value_width: PositiveInt = 12
    """Of each head's values."""
    position_width: Annotated[int, Field(ge=2, multiple_of=2)] = 48
    """Of the code for a distance."""
    channels: Annotated[tuple[PositiveInt, PositiveInt, PositiveInt], _LIST[0]] = (8, 32, 128)
    """Of the front end's three convolutions."""
    settle_steps: NonNegativeInt = 4000
    """Training skips modules and layers for some utterances, often at first and seldom after this
    many steps. 0 never skips."""

    @model_validator(mode="after")
    def _stacks_fit(self) -> Self:
        for key in _PER_STACK:
            if (found := len(getattr(self, key))) not in (1, stacks := len(self.downsampling)):
                raise SettingError(
                    key, f"has {found} numbers, and `downsampling` has {stacks}. Give {stacks}."
                )
        if any(kernel % 2 == 0 or kernel < 3 for kernel in self.kernel):
            raise SettingError("kernel", "must be odd, and at least 3.")
        if min(*self.width, *self.feed_forward) < 4:
            raise ValueError("needs a `width` and a `feed_forward` of at least 4.")
        return self

    def of_stacks(self, key: str) -> tuple[int, ...]:
        values = getattr(self, key)
        return values if len(values) > 1 else values * len(self.downsampling)

    def weight_shapes(self) -> dict[str, Any]:
        listed = {key: list(self.of_stacks(key)) for key in ("downsampling", *_PER_STACK)}
        del listed["unmasked_width"]
        single = "query_width", "value_width", "position_width"
        scalars = {key: getattr(self, key) for key in single} | {"channels": list(self.channels)}
        return super().weight_shapes() | listed | scalars


class OfflineZipformerArch(ZipformerArch):
    """The Zipformer that attends to the whole utterance."""

    center: bool = False
    """Subtract each utterance's mean from its features."""


class StreamingZipformerArch(ZipformerArch):
    """The Zipformer that sees its own segment and those before it."""

    segment: PositiveInt = 8
    """Frames of 40 ms that it takes at a time, unless `decode.segment` names another size.
    icefall's chunk size is twice this."""
    other_segments: Annotated[tuple[PositiveInt, ...], _LIST[0]] = (16, 32)
    """More sizes to train for. Steps take turns."""
    left_context: PositiveInt = 64
    """Frames before a segment that it attends to, rounded down to one or more segments."""

    @model_validator(mode="after")
    def _segments_hold_whole_frames(self) -> Self:
        for segment in self.segments:
            if uneven := [factor for factor in self.downsampling if 2 * segment % factor]:
                raise SettingError(
                    "segment" if segment == self.segment else "other_segments",
                    f"has {segment}, and twice that must be a multiple of each stack's "
                    f"downsampling, such as {uneven[-1]}.",
                )
        return self

    @property
    def segments(self) -> tuple[int, ...]:
        return tuple(sorted({self.segment, *self.other_segments}))

    @property
    def latency_frames(self) -> float:
        return self.segment + LOOK_AHEAD / 4


# The Zipformer's sizes.
TINY = {
    **{"downsampling": [2, 4, 2], "layers": 1, "width": 96, "unmasked_width": 96, "heads": 4},
    **{"feed_forward": 192, "kernel": 7, "query_width": 16, "position_width": 24},
    **{"channels": [4, 8, 16], "settle_steps": 0},
}
PUBLISHED: dict[str, dict[str, Any]] = {
    "small": {
        "layers": 2,
        "width": [192, 256, 256, 256, 256, 256],
        "unmasked_width": 192,
        "feed_forward": [512, 768, 768, 768, 768, 768],
    },
    "medium": {},
    "large": {
        "layers": [2, 2, 4, 5, 4, 2],
        "width": [192, 256, 512, 768, 512, 256],
        "unmasked_width": [192, 192, 256, 320, 256, 192],
        "feed_forward": [512, 768, 1536, 2048, 1536, 768],
    },
    "base": {},  # as medium, since every other family has a `base`
}
