"""The recogniser that transcribes a model's audio, to score how intelligible it is."""

from collections.abc import Callable, Sequence
from pathlib import Path

from voxloom.api.offline_recognizer import Hearing
from voxloom.audio.samples import Samples, resample
from voxloom.config.paths import is_published
from voxloom.data.cuts import Cut
from voxloom.families import huggingface
from voxloom.util.plugins import load_object

# From recordings, their rate, and the cuts whose text they say.
Listener = Callable[[Sequence[Samples], int, Sequence[Cut]], list[str]]


def listener_for(source: Path, device: str) -> Listener:
    if is_published(source) and (own := huggingface.own_listener(source)):
        return load_object(own)(source, device)
    hearing = Hearing(source, device)  # with no language model, which would guess at unclear words
    return lambda audio, rate, cuts: hearing.texts(
        [resample(own, rate, hearing.rate) for own in audio], [cut.language for cut in cuts]
    )
