"""What heads, streams and export need of an encoder."""

from abc import ABC, abstractmethod
from typing import Generic, NamedTuple, TypeVar

from torch import Tensor, nn

from voxloom.families.asr.encoders.frontend import Masks, Normalization

S = TypeVar("S")


class Draws(NamedTuple):
    """What an encoder's own random choices in training follow, so that hardware changes none."""

    keys_b: Tensor  # of the seed, the step and the utterance
    turn: int  # which of `arch.segments` this step trains


class Encoder(nn.Module, ABC):
    """Turns filterbanks into a vector every 40 ms. It never mixes utterances or reads padding."""

    lost_frames = 0  # input frames at the end that give no output

    def __init__(self, frontend: Normalization, width: int, heads: int, feed_forward: int) -> None:
        """`width` is that of the output. An attention decoder copies all three sizes."""
        super().__init__()
        self.frontend = frontend
        self.width, self.heads, self.feed_forward = width, heads, feed_forward

    @abstractmethod
    def forward(
        self,
        fbank_btm: Tensor,
        frames_b: Tensor,
        masks: Masks | None = None,
        draws: Draws | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The output (b, s, d), and how many of its frames are real in each utterance.

        b: utterances, t: input frames, m: mel bins, s: frames after subsampling, d: width.
        """

    def after_step(self) -> None:
        """Called after each update of the weights."""


class StreamingEncoder(Encoder, Generic[S]):
    """An encoder that can also run window by window, with the same output as `forward`.

    Its state S has a fixed size and is passed in and out, so that streams can share one model.
    """

    window: int  # input frames that a step reads
    context: int  # how many of those come before the frames that it encodes
    hop: int  # input frames from one window to the next

    @abstractmethod
    def start(self, size: int) -> S:
        """The state of `size` new streams. All of its tensors are zeros."""

    @abstractmethod
    def step(self, fbank_btm: Tensor, frames_b: Tensor, state: S) -> tuple[Tensor, S]:
        """Encode one window. `frames_b` counts the real frames after the context."""

    @abstractmethod
    def flatten_state(self, state: S) -> dict[str, Tensor]:
        """The state as named tensors whose first dimension is the batch, for export."""

    @abstractmethod
    def unflatten_state(self, tensors: dict[str, Tensor]) -> S:
        """The inverse of `flatten_state`."""
