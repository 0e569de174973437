"""`arch` and `decode` settings of the speech recognisers."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from voxloom.config.base import Fraction, Settings, Share

Beam = Annotated[int, Field(ge=1, le=256)]


class SpecAugment(Settings):
    frequency_masks: NonNegativeInt = 2
    """Bands hidden in each utterance."""
    frequency_width: Share = 0.25
    """The widest band, as a share of the mel bins."""
    time_masks: NonNegativeFloat = 1.0
    """Spans hidden in each second."""
    time_width: NonNegativeInt = 20
    """The longest span, in 10 ms frames."""
    start: Share = 1.0
    """Masking begins after this share of the warm-up, because alignment is found sooner without."""


class Encoder(Settings):
    layers: Annotated[int, Field(ge=1, le=200)] = 12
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
    dropout: Fraction = 0.1
    """On the output of every module."""
    spec_augment: SpecAugment = SpecAugment()
    """Masks on the filterbanks during training."""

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


class ConformerEncoder(Encoder):
    center: bool = False
    """Subtract each utterance's mean from its features."""


class ConformerCtcArch(ConformerEncoder):
    decoder_layers: Annotated[int, Field(ge=1, le=200)] = 2
    """Blocks of the attention decoder."""
    ctc_weight: Annotated[float, Field(gt=0, le=1)] = 0.3
    """The CTC term's weight; the attention term has the rest."""
    label_smoothing: Fraction = 0.1
    """Of the attention term."""


class ConformerCtcDecode(Settings):
    method: Literal["greedy", "beam", "rescore"] = "rescore"
    """Greedy CTC, prefix beam search, or that search with attention rescoring."""
    beam: Beam = 8
    """Prefixes kept."""
    ctc_weight: Share = 0.5
    """The CTC score's weight in rescoring; the attention decoder's has the rest."""
