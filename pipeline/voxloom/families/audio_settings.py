"""Settings and checks shared by the families that generate audio."""

from typing import Annotated

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt

from voxloom.config.base import Settings
from voxloom.config.data import Conditioning


def _odd(kernel: int) -> int:
    if kernel % 2 == 0:
        raise ValueError(f"is even. Use {kernel + 1}.")
    return kernel


Kernel = Annotated[PositiveInt, AfterValidator(_odd)]
Even = Annotated[int, Field(ge=2, multiple_of=2)]
Codebooks = Annotated[int, Field(ge=2, le=32)]


def check_heads(width: int, heads: int) -> None:
    if width % heads:
        raise ValueError(f"has width {width} and {heads} heads. Make it a multiple of {heads}.")


class AudioDecode(Settings):
    """How the audio that a model makes is scored."""

    recognizer: str | None = None
    """The recogniser that scores intelligibility: an experiment, a saved model, or Whisper by hub
    name or folder."""
    samples: NonNegativeInt = 8
    """How many utterances of each split are kept as audio."""


# Sections of the config reference.
AUDIO_SECTIONS: dict[str, type[Settings]] = {
    "`features` of `vits`, `codec` and `valle`": Conditioning,
    "`decode` of `vits`, `codec` and `valle`": AudioDecode,
}
