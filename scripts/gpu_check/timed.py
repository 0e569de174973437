"""The trainings that are timed, and the batch that each gets."""

from typing import Any, NamedTuple


class Timed(NamedTuple):
    """A model, with about one card's share of its usual batch."""

    model: str
    stage: str
    utterances: int
    seconds: float  # of each utterance
    on_cpu: dict[str, Any] | None = None  # its `arch` there; with none, it is timed only on a card
    encoder: str = ""

    @property
    def name(self) -> str:
        return "-".join(filter(None, [self.encoder, self.model, self.stage]))

    def for_cpu(self) -> "Timed":
        return self._replace(utterances=2, seconds=2.0)


# In the order of their claim on the time. The plain Conformer is set beside the first.
TIMED = [
    Timed("conformer_ctc", "", 48, 12.5, on_cpu={"layers": 1, "decoder_layers": 1}),
    Timed("whisper", "", 8, 29.0),
    Timed("valle", "ar", 24, 6.5, on_cpu={"layers": 1}),
    Timed("transducer", "", 48, 12.5),
    Timed("valle", "nar", 24, 6.5),
    Timed("vits", "", 32, 6.5),
    Timed("streaming_transducer", "", 48, 12.5),
    Timed("transducer", "", 48, 12.5, encoder="zipformer"),
    Timed("codec", "", 32, 6.5),
]
