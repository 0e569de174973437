"""What only Lhotse itself can make: mixed cuts, and recordings with transforms.

It is given a copy of the manifest in which every source is a local file or an allowed command.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

from voxloom.config.corpus import Corpus
from voxloom.data.formats.packed import as_flac
from voxloom.data.formats.places import locate
from voxloom.data.formats.rows import BadRowError, Rejection, Row, command
from voxloom.util.errors import VoxloomError, first_sentence
from voxloom.util.files import Record

MADE = Path("made.flac")
_NOT_AUDIO = ("features", "custom", "alignment")  # Lhotse unpickles some of these


def of_mix(cut: Record, source: str, listing: Path, corpus: Corpus) -> Iterator[Row | Rejection]:
    name = str(cut.get("id", ""))
    try:
        with _explained():
            from lhotse.cut import MixedCut

            safe = _safe(cut, source, listing, corpus)
            safe.pop("type", None)
            mix = MixedCut.from_dict(safe)
            supervisions, rate = list(mix.supervisions), mix.sampling_rate
    except BadRowError as error:
        yield error.of(name, source)
        return
    whole = cache(lambda: mix.load_audio().mean(axis=0))

    def part(start: float, end: float) -> bytes:
        with _explained():
            return as_flac(whole()[max(0, round(start * rate)) : round(end * rate)], rate)

    if not supervisions:
        yield Rejection(name, source, "empty text", "it has no supervision")
    for own in supervisions:
        # A supervision keeps its id in each mix that it is in.
        row = name if len(supervisions) == 1 else f"{name}/{own.id}"
        labels = (str(label or "") for label in (own.text, own.speaker, own.language))
        text, speaker, language = labels
        yield Row(
            row, source, MADE, text, speaker, language, packed=partial(part, own.start, own.end)
        )


def stretch_of(
    recording: Record, channels: list[int], span: tuple[float, float], *place: Any
) -> Callable[[], bytes]:
    """`place` is the row's source, its list and its corpus."""
    safe = _safe(recording, *place)

    def make() -> bytes:
        with _explained():
            from lhotse import Recording

            own = Recording.from_dict(safe)
            samples = own.load_audio(channels, span[0], min(span[1], own.duration) - span[0])
            return as_flac(samples.mean(axis=0), own.sampling_rate)

    return make


def _safe(value: Any, source: str, listing: Path, corpus: Corpus) -> Any:
    if isinstance(value, list):
        return [_safe(item, source, listing, corpus) for item in value]
    if not isinstance(value, dict):
        return value
    if "source" not in value:
        kept = (key for key in value if key not in _NOT_AUDIO)
        return {key: _safe(value[key], source, listing, corpus) for key in kept}
    kind, written = value.get("type"), str(value["source"])
    if kind == "command" or written.startswith("pipe:"):
        line = command(written.removeprefix("pipe:"), source, corpus).line
        return value | {"type": "command", "source": line}
    if kind != "file":
        raise BadRowError(f"its source is a {kind}; save it as a file", "missing audio")
    if not (path := locate(written, listing)).is_file():
        raise BadRowError(f"{path}: there is no such file; check the path", "missing audio")
    return value | {"source": str(path.absolute())}


@contextmanager
def _explained() -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (BadRowError, VoxloomError):
        raise
    except Exception as error:  # it asserts, and its back ends raise what they like
        said = first_sentence(error)
        raise BadRowError(f"Lhotse cannot make its audio ({said})") from None
