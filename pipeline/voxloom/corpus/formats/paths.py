"""How importers find files on the disk."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from voxloom.config.corpus import AUDIO_SUFFIXES, SOUND_SUFFIXES
from voxloom.corpus.formats.import_log import Kind, remark, watch
from voxloom.corpus.formats.lists import read_lines
from voxloom.corpus.formats.rows import Rejection
from voxloom.util.errors import VoxloomError
from voxloom.util.remote import REQUESTS, as_path, exists, is_file, is_url
from voxloom.util.threads import ordered_map

FOLDERS_ABOVE = 4
DOCUMENTATION_FILE = re.compile("readme|licen[cs]e|copying|credits|notes|speakers|metadata")


def id_of(listed_path: str, start: float | None = None) -> str:
    """For a row that has none: the audio's path less its suffix, and where the row starts."""
    path = PurePosixPath(listed_path.replace("\\", "/"))
    name = str(path.with_suffix("") if path.suffix.lower() in SOUND_SUFFIXES else path)
    return f"{name}-{round(start * 1000)}" if start else name


def locate(listed_path: str, listing: Path, kind: Kind = "audio") -> Path:
    """Resolve a path from where its toolkit may have run: beside the list, here, or above."""
    listed_path = listed_path.replace("\\", "/")
    if is_url(listed_path):
        return watch(kind, as_path(listed_path))
    starts = listing.parent, Path(), *listing.absolute().parents[1 : 1 + FOLDERS_ABOVE]
    existing = _first_file((start / listed_path for start in starts), kind)
    return existing or listing.parent / listed_path


def _first_file(paths: Iterable[Path], kind: Kind) -> Path | None:
    return next(filter(is_file, (as_on_disk(path, kind) for path in paths)), None)


def as_on_disk(path: Path, kind: Kind = "audio") -> Path:
    """The path in the disk's Unicode form: macOS stores names as NFD, where lists have NFC."""
    watch(kind, path)
    if str(path).isascii() or exists(path):
        return path
    resolved = path.parents[-1] if is_url(path) else Path()
    for part in path.parts[len(resolved.parts) :]:
        forms = part, *(unicodedata.normalize(form, part) for form in ("NFC", "NFD"))
        existing = filter(exists, (resolved / form for form in forms))
        resolved = next(existing, resolved / part)
    watch(kind, resolved.with_name(unicodedata.normalize("NFD", resolved.name)))
    return watch(kind, resolved)


def find_audio(*stems: Path) -> Path:
    """The first that exists, as it is or with an audio suffix. Else the first, as a WAV."""
    suffixes = "", *AUDIO_SUFFIXES, *map(str.upper, AUDIO_SUFFIXES)
    existing = _first_file((as_path(f"{stem}{end}") for stem in stems for end in suffixes), "audio")
    has_suffix = stems[0].suffix.lower() in SOUND_SUFFIXES
    return existing or (stems[0] if has_suffix else as_path(f"{stems[0]}.wav"))


def walk(folder: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder under this one and its visible files, in a fixed order."""
    if not watch("folders", folder).is_dir():
        raise VoxloomError(f"{folder} is not a folder. Check the corpus's `format` and its `path`.")
    if is_url(folder):
        inside = sorted(p for p in folder.iterdir() if not p.name.startswith((".", "__MACOSX")))
        yield folder, [path.name for path in inside if not path.is_dir()]
        yield from (found for path in inside if path.is_dir() for found in walk(path))
        return
    seen = set()
    for inner, folders, files in os.walk(folder, onerror=_remark_unlisted, followlinks=True):
        is_new = os.path.realpath(inner) not in seen  # links can run in a circle
        seen.add(os.path.realpath(inner))
        folders[:] = sorted(n for n in folders if is_new and not n.startswith((".", "__MACOSX")))
        for name in folders:
            watch("folders", Path(inner, name))
        # A link to a folder that is not there counts as a file.
        for link in (Path(inner, name) for name in files if "." not in name):
            if not link.exists():
                watch("folders", link)
                remark(link, "not used, as the link is broken. Mend or remove it.")
        yield Path(inner), sorted(name for name in files if is_new and not name.startswith("."))


def _remark_unlisted(error: OSError) -> None:
    remark(Path(error.filename), f"not used ({error.strerror}). Make the folder readable.")


def audio_among(folder: Path, names: list[str]) -> list[Path]:
    return [folder / name for name in names if name.lower().endswith(AUDIO_SUFFIXES)]


def with_texts_beside(
    folder: Path, endings: tuple[str, ...], encoding: str, may_lack: bool = False
) -> Iterator[tuple[Path, str, str] | Rejection]:
    """Each audio file, the file beside it that holds its text, and that text."""

    def read(found: tuple[Path, Path | None] | Rejection) -> tuple[Path, str, str] | Rejection:
        if isinstance(found, Rejection):
            return found
        audio, text = found
        return audio, str(text or audio), " ".join(read_lines(text, encoding) if text else ())

    pairs = _paired(folder, endings, may_lack)
    return ordered_map(read, pairs, REQUESTS) if is_url(folder) else map(read, pairs)


def _paired(
    folder: Path, endings: tuple[str, ...], may_lack: bool
) -> Iterator[tuple[Path, Path | None] | Rejection]:
    for inner, files in walk(folder):
        texts = {folded(name): name for name in files if name.lower().endswith(endings)}
        stems = set()
        for audio in (inner / n for n in files if n.lower().endswith(SOUND_SUFFIXES)):
            is_plain, stem = audio.suffix.lower() in AUDIO_SUFFIXES, folded(audio.stem)
            if not is_plain and find_audio(audio.with_suffix("")).exists():
                continue  # it has been converted
            stems.add(stem)
            if name := next(filter(None, (texts.get(stem + ending) for ending in endings)), None):
                yield audio, watch("lists", inner / name)
            elif may_lack:
                for ending in endings:
                    watch("lists", audio.with_suffix(ending))
                yield audio, None
            elif not is_plain:
                remark(audio, "not used, as no text lies beside it.")
            else:
                watch("audio", audio)
                expected, *_ = [watch("lists", audio.with_suffix(ending)) for ending in endings]
                cure = f"put its words in {expected.name} beside it"
                yield Rejection(audio.stem, str(audio), "empty text", cure, str(expected))
        for key, name in texts.items():
            is_paired = any(key[: dot.start()] in stems for dot in re.finditer(r"\.", key))
            if not is_paired and not DOCUMENTATION_FILE.match(key):
                cure = "put its audio beside it, or remove it"
                yield Rejection(name.partition(".")[0], str(inner / name), "missing audio", cure)


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name.lower())
