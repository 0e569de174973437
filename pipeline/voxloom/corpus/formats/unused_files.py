"""Warn of what looks like data in a corpus's folder, but belongs to none of its splits."""

import re
from collections.abc import Callable
from pathlib import Path

from voxloom.config.corpus import SOUND_SUFFIXES, Corpus
from voxloom.config.layouts import TAR_SUFFIXES, is_split_name, split_named
from voxloom.corpus.formats.import_log import remark, watch
from voxloom.corpus.formats.paths import walk
from voxloom.corpus.formats.split_column import NO_TRAIN
from voxloom.util.errors import VoxloomError


def _holds_audio(path: Path) -> bool:
    names = (name for _, files in walk(path) for name in files) if path.is_dir() else [path.name]
    return any(name.lower().endswith(SOUND_SUFFIXES) for name in names)


_LOOKS_LIKE_DATA: dict[str, Callable[[Path], bool]] = {
    "folder": _holds_audio,
    "recordings": _holds_audio,
    "librispeech": _holds_audio,
    "libritts": _holds_audio,
    "aishell": lambda path: path.name.endswith(".tar.gz") or _holds_audio(path),
    "kaldi": lambda path: watch("lists", path / "wav.scp").exists(),
    "lhotse": lambda path: ".json" in path.name.lower(),
    "commonvoice": lambda path: path.suffix.lower() == ".tsv",
    "ljspeech": lambda path: path.suffix.lower() == ".csv",
}


_SHARDS = {"parquet": (".parquet",), "wenet": TAR_SUFFIXES}
_PERSONAL_NAMES = ("dev", "val")  # split names that may also be a speaker's


def remark_unused_files(corpus: Corpus) -> None:
    """Stops where a folder of a scored split would be trained on."""
    if corpus.path is None:  # under `splits`, the user has chosen each place
        return
    pooled = corpus.sources["train"]
    used = {path for places in corpus.sources.values() for path in places}
    for path in pooled:
        if path != corpus.path and split_named(path.name) in ("valid", "test"):
            remark(path, NO_TRAIN)
    if corpus.format in _SHARDS and corpus.path.is_dir():
        for file in (folder / name for folder, names in walk(corpus.path) for name in names):
            is_shard = file.name.lower().endswith(_SHARDS[corpus.format])
            if is_shard and used.isdisjoint([file, *file.parents]):
                remark(file, "not used, as it names no split. To use it, list it under `splits:`.")
    if not (looks_like_data := _LOOKS_LIKE_DATA.get(corpus.format)):
        return
    is_read_whole = looks_like_data is _holds_audio  # with all the folders inside it
    if is_read_whole and corpus.path in pooled:
        if corpus.path.is_dir():
            _check_for_scored_folders(corpus.path)
        return
    used |= {path.parent for path in used}  # a folder of Shar's lists
    for path in _listed(pooled[0].parent if corpus.format == "aishell" else corpus.path):
        if path not in used and looks_like_data(path):
            remark(path, "not used. To use it, give the corpus `splits:` in place of `path`.")


def _check_for_scored_folders(root: Path) -> None:
    """`root` is read whole, so the splits inside it, as in `en/train` and `en/test`, would mix."""
    found: dict[Path, str | None] = {}  # the outermost folder that names a split -> that split
    for folder, names in walk(root):
        if any(name.lower().endswith(SOUND_SUFFIXES) for name in names):
            inner = folder.relative_to(root)
            named = (path for path in [*reversed(inner.parents), inner] if split_named(path.name))
            path = next(named, Path())
            found[root / path] = split_named(path.name)
    splits = set(found.values())
    for path in (path for path, split in found.items() if split in ("valid", "test")):
        first_word = re.findall("[a-z]+", path.name.lower())[0]
        is_clear = is_split_name(path.name) and first_word not in _PERSONAL_NAMES
        if len(splits) > 1 and (is_clear or "train" in splits):
            raise VoxloomError(
                f"{path} is named like a scored split, but `path` would train on it with the rest "
                f"of {root}. In place of `path`, name each split's own folders, as in `splits: "
                f"{{train: [A, B], {found[path]}: {path}}}`. If it is for training, write "
                f"`splits: {{train: {root}}}`."
            )
        if len(splits) == 1:
            remark(path, NO_TRAIN)
        elif path.parent == root:
            cure = "If it is one, name each split's own folders under `splits:`."
            remark(path, f"named like a scored split, but taken for a speaker or a topic. {cure}")


def _listed(folder: Path) -> list[Path]:
    if not folder.is_dir():
        return []
    places = watch("folders", folder).iterdir()
    return sorted(path for path in places if not path.name.startswith((".", "__MACOSX")))
