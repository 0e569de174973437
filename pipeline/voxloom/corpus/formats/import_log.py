"""Log what an import reads, so that edits are noticed, and what it skips, to warn of that."""

import json
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Literal

from voxloom.audio.media import has_pyav
from voxloom.config.layouts import MEDIA_SUFFIXES
from voxloom.util.files import atomic, stamp_of

FORMAT = 1
Kind = Literal["lists", "folders", "audio"]


class Recorder:
    """Collects the files that readers open or look for, and their remarks on unused data."""

    def __init__(self) -> None:
        # Stamps are held as JSON text, which takes half the memory of lists of numbers.
        self.stamps: dict[Kind, dict[str, str]] = {"lists": {}, "folders": {}, "audio": {}}
        self.remarks: dict[str, list[str]] = {}  # a remark -> the places that it is about

    def save(self, path: Path) -> None:
        with atomic(path) as partial, partial.open("w", encoding="ascii") as file:
            file.write(f'{{"format": {FORMAT}')
            for kind, stamps in self.stamps.items():
                file.write(f',\n"{kind}": {{')
                for index, (name, stamp) in enumerate(stamps.items()):
                    file.write(f"{',' if index else ''}\n{json.dumps(name)}: {stamp}")
                file.write("}")
            file.write("}\n")


_current: ContextVar[Recorder | None] = ContextVar("recorder", default=None)


@contextmanager
def recording() -> Iterator[Recorder]:
    """Record what this thread reads inside the block. Outside one, nothing is kept."""
    token = _current.set(recorder := Recorder())
    try:
        yield recorder
    finally:
        _current.reset(token)


def watch(kind: Kind, path: Path) -> Path:
    """Call this before reading `path`, so that an edit during the import is noticed too."""
    if (recorder := _current.get()) and (name := str(path)) not in recorder.stamps[kind]:
        recorder.stamps[kind][name] = json.dumps(stamp_of(name))
    return path


def watch_audio(path: Path) -> None:
    watch("audio", path)
    if path.suffix.lower() in MEDIA_SUFFIXES and not has_pyav():  # to notice when it is installed
        watch("lists", Path(sysconfig.get_path("platlib"), "av", "__init__.py"))


def remark(place: Path, text: str) -> None:
    """Warn of unused data at `place`. The same text about several places makes one warning."""
    if recorder := _current.get():
        places = recorder.remarks.setdefault(text, [])
        if str(place) not in places[-1:]:
            places.append(str(place))
