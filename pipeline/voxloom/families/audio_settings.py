"""Settings and checks shared by the families that generate audio."""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveInt

from voxloom.config.base import Settings
from voxloom.config.data import Conditioning


def _odd(kernel: int) -> int:
    if kernel % 2 == 0:
        raise ValueError(f"is even. Use {kernel + 1}.")
    return kernel


def _unless_off(value: object) -> object:
    """Off is empty, as None would give way to the preset's judge."""
    return "" if str(value).strip().lower() in ("false", "no", "off") else value


Kernel = Annotated[PositiveInt, AfterValidator(_odd)]
Even = Annotated[int, Field(ge=2, multiple_of=2)]
Codebooks = Annotated[int, Field(ge=2, le=32)]


def check_heads(width: int, heads: int) -> None:
    if width % heads:
        raise ValueError(f"has width {width} and {heads} heads. Make it a multiple of {heads}.")


class AudioDecode(Settings):
    """How the audio that a model makes is scored."""

    recognizer: Annotated[str | None, BeforeValidator(_unless_off)] = None
    """The recogniser that scores intelligibility: an experiment, a saved model, or a published one.
    For a voice it is `openai/whisper-base`, and `false` turns it off."""
    samples: NonNegativeInt = 8
    """How many utterances of each split are kept as audio."""


# Sections of the config reference.
AUDIO_SECTIONS: dict[str, type[Settings]] = {
    "`features` of `vits`, `codec` and `valle`": Conditioning,
    "`decode` of `vits`, `codec` and `valle`": AudioDecode,
}
