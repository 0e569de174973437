"""Name what looks like data in a corpus's folder, but belongs to none of its splits."""

import re
from collections.abc import Callable
from pathlib import Path

from voxloom.config.corpus import SOUND_SUFFIXES, Corpus
from voxloom.config.layouts import TAR_SUFFIXES, is_split_name, split_named
from voxloom.corpus.formats.import_log import remark, watch
from voxloom.corpus.formats.paths import walk
from voxloom.corpus.formats.split_column import NO_TRAIN
from voxloom.util.errors import VoxloomError


def _holds_audio(place: Path) -> bool:
    names = (name for _, files in walk(place) for name in files) if place.is_dir() else [place.name]
    return any(name.lower().endswith(SOUND_SUFFIXES) for name in names)


_LOOKS_LIKE_DATA: dict[str, Callable[[Path], bool]] = {
    "folder": _holds_audio,
    "recordings": _holds_audio,
    "librispeech": _holds_audio,
    "libritts": _holds_audio,
    "aishell": lambda place: place.name.endswith(".tar.gz") or _holds_audio(place),
    "kaldi": lambda place: watch("lists", place / "wav.scp").exists(),
    "lhotse": lambda place: ".json" in place.name.lower(),
    "commonvoice": lambda place: place.suffix.lower() == ".tsv",
    "ljspeech": lambda place: place.suffix.lower() == ".csv",
}


_SHARDS = {"parquet": (".parquet",), "wenet": TAR_SUFFIXES}
_ALSO_NAMES = ("dev", "val")  # of people


def remark_leftovers(corpus: Corpus) -> None:
    """Stops where a folder of a scored split would be trained on."""
    pooled = corpus.sources["train"]
    # Under `splits`, the user has chosen each place.
    for place in pooled if corpus.path else ():
        if place != corpus.path and split_named(place.name) in ("valid", "test"):
            remark(place, NO_TRAIN)
    if corpus.format in _SHARDS and corpus.path and corpus.path.is_dir():
        read = {place for places in corpus.sources.values() for place in places}
        for file in (folder / name for folder, names in walk(corpus.path) for name in names):
            is_shard = file.name.lower().endswith(_SHARDS[corpus.format])
            if is_shard and read.isdisjoint([file, *file.parents]):
                remark(file, "not used, as it names no split. To use it, list it under `splits:`.")
    if not (looks_like_data := _LOOKS_LIKE_DATA.get(corpus.format)):
        return
    is_read_whole = looks_like_data is _holds_audio  # with all the folders inside it
    if is_read_whole and corpus.path in pooled and corpus.path and corpus.path.is_dir():
        _check_for_scored_folders(corpus.path)
    if corpus.path is None or (is_read_whole and corpus.path in pooled):
        return
    used = {place for places in corpus.sources.values() for place in places}
    used |= {place.parent for place in used}  # a folder of Shar's lists
    for place in _listed(pooled[0].parent if corpus.format == "aishell" else corpus.path):
        if place not in used and looks_like_data(place):
            remark(place, "not used. To use it, give the corpus `splits:` in place of `path`.")


def _check_for_scored_folders(root: Path) -> None:
    """`root` is read whole, so the splits inside it, as in `en/train` and `en/test`, would mix."""
    found: dict[Path, str | None] = {}  # the outermost folder that names a split -> that split
    for folder, names in walk(root):
        if any(name.lower().endswith(SOUND_SUFFIXES) for name in names):
            inner = folder.relative_to(root)
            named = (path for path in [*reversed(inner.parents), inner] if split_named(path.name))
            place = next(named, Path())
            found[root / place] = split_named(place.name)
    splits = set(found.values())
    for place in (place for place, split in found.items() if split in ("valid", "test")):
        first_word = re.findall("[a-z]+", place.name.lower())[0]
        is_clear = is_split_name(place.name) and first_word not in _ALSO_NAMES
        if len(splits) > 1 and (is_clear or "train" in splits):
            raise VoxloomError(
                f"{place} is named like a scored split, but `path` would train on it with the rest "
                f"of {root}. In place of `path`, name each split's own folders, as in `splits: "
                f"{{train: [A, B], {found[place]}: {place}}}`. If it is for training, write "
                f"`splits: {{train: {root}}}`."
            )
        if len(splits) == 1:
            remark(place, NO_TRAIN)
        elif place.parent == root:
            cure = "If it is one, name each split's own folders under `splits:`."
            remark(place, f"named like a scored split, but taken for a speaker or a topic. {cure}")


def _listed(folder: Path) -> list[Path]:
    if not folder.is_dir():
        return []
    places = watch("folders", folder).iterdir()
    return sorted(place for place in places if not place.name.startswith((".", "__MACOSX")))
