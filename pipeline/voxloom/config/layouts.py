"""Where each corpus format keeps its splits. With no data on the disk, the usual ones stand."""

from collections.abc import Callable
from pathlib import Path

Sources = dict[str, list[Path]]  # a split -> the lists or folders that it is read from


def _whole(path: Path) -> Sources:
    return {"train": [path]}


def _an4(path: Path) -> Sources:
    return {
        split: [path / "etc" / f"an4_{split}.{end}" for end in ("fileids", "transcription")]
        for split in ("train", "test")
    }


def _ljspeech(path: Path) -> Sources:
    return _whole(path / "metadata.csv" if path.is_dir() else path)


def _libri(path: Path) -> Sources:
    """Subsets such as `train-clean-100` and `dev-other`. With none for training, all are pooled."""
    kinds = {"train": "train-*", "valid": "dev-*", "test": "test-*"}
    found = {
        split: subsets
        for split, pattern in kinds.items()
        if (subsets := sorted(filter(Path.is_dir, path.glob(pattern))))
    }
    if "train" not in found:
        return _whole(path)
    tests = found.get("test", [])
    return found | {subset.name: [subset] for subset in tests if len(tests) > 1}


LAYOUTS: dict[str, Callable[[Path], Sources]] = {
    "an4": _an4,
    "table": _whole,
    "ljspeech": _ljspeech,
    "filelist": _whole,
    "libritts": _libri,
}
