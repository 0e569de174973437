"""Where each corpus format keeps its splits. With no data on the disk, the usual are assumed."""

import itertools
import os
import re
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from voxloom.util.remote import exists, is_file, is_url

AUDIO_SUFFIXES = (".wav", ".flac", ".ogg", ".opus", ".mp3", ".sph", ".aiff", ".aif", ".oga")
MEDIA_SUFFIXES = (  # read through FFmpeg
    *(".m4a", ".m4b", ".aac", ".wma", ".amr", ".ac3", ".mka", ".weba", ".ape", ".wv", ".mp2"),
    *(".mp4", ".m4v", ".mov", ".webm", ".ts", ".m2ts", ".mpeg", ".mkv", ".avi", ".wmv", ".flv"),
    *(".3gp", ".mpg", ".mts"),
)
SOUND_SUFFIXES = AUDIO_SUFFIXES + MEDIA_SUFFIXES
Sources = dict[str, list[Path]]  # a split -> the lists or folders that it is read from
SPLIT_WORDS = {
    "train": "train|training|trainset",
    "valid": "dev|val|valid|validation|devel|development|devset",
    "test": "test|eval|testing|evaluation|testset",
}
_SPLIT_NAME = re.compile(
    rf"({'|'.join(SPLIT_WORDS.values())})(\d\d?)?( set| data| split)?"
    r"([_.-][a-z]+)*([_.-][1-9]\d\dh?)?"
)
TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz")
Part = TypeVar("Part")
MAX_ENTRIES = 2000  # a folder with more holds utterances or speakers, so it is not searched


@lru_cache(1024)
def split_named(name: str) -> str | None:
    """The split that a name such as `dev-clean` or `cuts_train_960` stands for."""
    words = set(re.findall("[a-z]+", name.lower()))
    return next((s for s, names in SPLIT_WORDS.items() if words & set(names.split("|"))), None)


def is_split_name(name: str) -> bool:
    """Stricter than `split_named`: `train-clean-100` is one, and `test_0001` or `a test` is not."""
    name = name.lower()
    return bool(_SPLIT_NAME.fullmatch(name)) and not name.endswith(SOUND_SUFFIXES)


def with_train(splits: dict[str, list[Part]]) -> dict[str, list[Part]]:
    """A `path` is always trained on. With no train, valid takes its place, or else a lone test."""
    fallback = next((split for split in SPLIT_WORDS if split in splits), "train")
    return {"train" if split == fallback else split: parts for split, parts in splits.items()}


def _by_name(paths: Iterable[Path]) -> Sources:
    """Group paths by the split in their names. Several test sets are each also scored alone."""
    sources = Sources()
    for path in sorted(paths):
        sources.setdefault(split_named(path.name) or "train", []).append(path)
    sources = with_train(sources)
    tests = sources.get("test", [])
    alone = [path for path in tests if len(tests) > 1 and re.fullmatch(r"\w[\w-]*", path.name)]
    return sources | {path.name: [path] for path in alone if path.name != "test"}


def _whole(path: Path) -> Sources:
    return {"train": [path]}


def _entries(path: Path) -> list[Path]:
    """What a folder holds, unless it is too large to be a folder of splits."""
    try:
        listing: Any = path.glob("*") if is_url(path) else os.scandir(path)
        with closing(listing):
            names = [entry.name for entry in itertools.islice(listing, MAX_ENTRIES + 1)]
    except OSError:
        return []
    visible = (path / name for name in sorted(names) if not name.startswith((".", "_")))
    return list(visible) if len(names) <= MAX_ENTRIES else []


def _subsets(path: Path, has_own_data: bool = False) -> Sources:
    """Folders named after splits; or else the folder itself.

    Train beside a scored split settles it. Otherwise a name such as `val` may be a speaker's, and
    counts only where the folder holds nothing else.
    """
    folders = [folder for folder in _entries(path) if folder.is_dir()]
    named = [folder for folder in folders if split_named(folder.name)]
    splits = {split_named(folder.name) for folder in named}
    if ("train" in splits and len(splits) > 1) or (named and named == folders and not has_own_data):
        return _by_name(named)
    return _whole(path)


def _an4(path: Path) -> Sources:
    return {
        split: [path / "etc" / f"an4_{split}.{end}" for end in ("fileids", "transcription")]
        for split in ("train", "test")
    }


def _ljspeech(path: Path) -> Sources:
    is_list = path.is_file() or path.suffix.lower() in (".csv", ".txt")
    return _whole(path if is_list else path / "metadata.csv")


def _folder(path: Path) -> Sources:
    """A text with audio beside it is an utterance, where a README is not."""
    files = _entries(path)
    texts = {file.stem.lower() for file in files if file.suffix.lower() in (".txt", ".lab")}
    audio = {file.stem.lower() for file in files if file.suffix.lower() in SOUND_SUFFIXES}
    return _subsets(path, has_own_data=bool(texts & audio))


def _kaldi(path: Path) -> Sources:
    """Recipes keep copies such as `train_sp` and `dev_clean_hires` beside the originals."""
    plain = [path / name for name in ("train", "dev", "valid", "test") if (path / name).is_dir()]
    taken = {None, *(split_named(folder.name) for folder in plain)}
    others = [
        folder
        for folder in _entries(path)
        if split_named(folder.name) not in taken and exists(folder / "wav.scp")
    ]
    prefixes = tuple(f"{folder.name}_" for folder in others)
    folders = plain + [folder for folder in others if not folder.name.startswith(prefixes)]
    return _by_name(folders) if folders and not (path / "wav.scp").exists() else _whole(path)


def _lhotse(path: Path) -> Sources:
    def named(words: str) -> list[Path]:
        files = (f for f in path.glob("[!.]*") if re.search(rf"({words}).*\.json", f.name, re.I))
        return list(filter(is_file, files))

    cuts, pairs = named("cuts"), named("recordings|supervisions")
    if cuts or pairs:
        return _by_name(cuts or pairs)
    # Shar keeps each split in a folder of its own.
    shar = {
        split: [cuts for folder in folders for cuts in sorted(folder.glob("cuts.*.jsonl*"))]
        for split, folders in _subsets(path).items()
    }
    return shar if all(shar.values()) else _whole(path)


def _by_file(path: Path, suffixes: tuple[str, ...]) -> Sources:
    """The split is in a file's name, as in `train-00000-of-00002`, or in a folder's above it."""
    sources = Sources()
    for file in sorted(path.rglob("[!.]*")) if path.is_dir() else ():
        parts = file.relative_to(path).parts
        if file.name.lower().endswith(suffixes) and not any(p.startswith(".") for p in parts):
            named = map(split_named, reversed(parts))
            sources.setdefault(next(filter(None, named), ""), []).append(file)
    if others := sources.pop("", []):  # beside a train split, they are named as unused
        sources = {"train": others} | sources
    return with_train(sources) or _whole(path)


def _wenet(path: Path) -> Sources:
    """Folders named after splits; or else shards, as in WebDataset's `test-000.tar`."""
    by_folder = _subsets(path)
    if by_folder == _whole(path) and len(by_file := _by_file(path, TAR_SUFFIXES)) > 1:
        return by_file
    return by_folder


def _recordings(path: Path) -> Sources:
    files = _entries(path)
    return _subsets(path, has_own_data=any(f.suffix.lower() in SOUND_SUFFIXES for f in files))


def _aishell(path: Path) -> Sources:
    root = path / "data_aishell" if (path / "data_aishell").is_dir() else path
    return _by_name(root / "wav" / name for name in ("train", "dev", "test"))


def _commonvoice(path: Path) -> Sources:
    lists = [path / f"{name}.tsv" for name in ("train", "dev", "test")]
    if lists[0].is_file():
        return _by_name(filter(is_file, lists))
    return _whole(path if path.is_file() else path / "validated.tsv")


LAYOUTS: dict[str, Callable[[Path], Sources]] = {
    "an4": _an4,
    "table": _whole,
    "ljspeech": _ljspeech,
    "filelist": _whole,
    "libritts": _subsets,
    "librispeech": _subsets,
    "kaldi": _kaldi,
    "lhotse": _lhotse,
    "nemo": _whole,
    "aishell": _aishell,
    "commonvoice": _commonvoice,
    "folder": _folder,
    "recipe": _whole,
    "parquet": lambda path: _by_file(path, (".parquet",)),
    "wenet": _wenet,
    "recordings": _recordings,
}


def sources_in(corpus_format: str, path: Path, archives: list[str]) -> Sources:
    """`archives` names the archives that are downloaded, which may not be there yet."""
    if archives and LAYOUTS[corpus_format] is _subsets:
        return _by_name(path / name for name in archives)
    return LAYOUTS[corpus_format](path)
