"""The training index: a few flat arrays that say where each utterance is and what it says.

Rows are sorted by a hash of the utterance, so no shard count or file order can change a training.
The arrays are memory-mapped, so the ranks of a node share one copy.
"""

import hashlib
import os
from array import array
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voxloom import hashing
from voxloom.errors import VoxloomError, check_format
from voxloom.files import Record, read_json, write_json

FORMAT = 1
Rows = NDArray[np.intp]
# Fixed-size columns, and their `array` type codes.
COLUMNS = {
    "keys": "Q",
    "sounds": "Q",
    "archives": "I",
    "offsets": "Q",
    "frames": "I",
    "seconds": "f",
    "speakers": "I",
    "token_starts": "Q",
    "token_counts": "I",
    "name_starts": "Q",
    "name_sizes": "I",
}


class IndexWriter:
    def __init__(self) -> None:
        self._columns: dict[str, array[Any]] = {name: array(code) for name, code in COLUMNS.items()}
        self._tokens, self._names = array("I"), array("B")
        self._archives: dict[str, int] = {}
        self._speakers: dict[str, int] = {}
        self._width = 0

    def add(self, cut: Record, tokens: Sequence[int]) -> None:
        supervision, encoded = cut["supervisions"][0], cut["id"].encode()
        archive = cut["features"]["storage_path"]
        speaker = supervision.get("speaker", "")
        self._width = cut["features"]["num_features"]
        row = {
            "keys": hashing.number(cut["id"]),
            "sounds": hashing.number(cut["custom"]["sound"], list(tokens), speaker),
            "archives": self._archives.setdefault(archive, len(self._archives)),
            "offsets": cut["custom"]["offset"],
            "frames": cut["features"]["num_frames"],
            "seconds": cut["duration"],
            "speakers": self._speakers.setdefault(speaker, len(self._speakers)),
            "token_starts": len(self._tokens),
            "token_counts": len(tokens),
            "name_starts": len(self._names),
            "name_sizes": len(encoded),
        }
        for column, value in row.items():
            self._columns[column].append(value)
        self._tokens.extend(tokens)
        self._names.frombytes(encoded)

    def save(self, folder: Path, split: str, output: Path) -> None:
        order = np.argsort(np.asarray(self._columns["keys"]), kind="stable")
        arrays = {name: np.asarray(column)[order] for name, column in self._columns.items()}
        speakers = sorted(self._speakers)
        ranks = {speaker: rank for rank, speaker in enumerate(speakers)}
        arrays["speakers"] = np.array([ranks[s] for s in self._speakers], "I")[arrays["speakers"]]
        arrays |= {"tokens": np.asarray(self._tokens), "names": np.asarray(self._names)}
        digest = hashlib.sha256(arrays["keys"].tobytes() + arrays.pop("sounds").tobytes())
        about = {
            "format": FORMAT,
            "digest": digest.hexdigest()[:16],
            "width": self._width,
            "archives": [os.path.relpath(archive, output) for archive in self._archives],
            "speakers": speakers,
        }
        write_json(folder / f"{split}.json", about)
        for name, values in arrays.items():
            np.save(folder / f"{split}.{name}.npy", values)


class Index:
    def __init__(self, folder: Path, split: str, output: Path) -> None:
        about = read_json(folder / f"{split}.json")
        check_format(about["format"], FORMAT, folder)
        self.digest: str = about["digest"]  # of the utterances' ids, sound and tokens
        self.speaker_names: list[str] = about["speakers"]
        self._width: int = about["width"]
        self._paths = [output / archive for archive in about["archives"]]

        def column(name: str) -> NDArray[Any]:
            return np.asarray(np.load(folder / f"{split}.{name}.npy", mmap_mode="r"))

        self.keys, self.frames, self.seconds = column("keys"), column("frames"), column("seconds")
        self.speakers, self.token_counts = column("speakers"), column("token_counts")
        self._archives, self._offsets = column("archives"), column("offsets")
        self._tokens, self._token_starts = column("tokens"), column("token_starts")
        self._names, self._name_starts = column("names"), column("name_starts")
        self._name_sizes = column("name_sizes")

    def __len__(self) -> int:
        return len(self.keys)

    def sample(self, seconds: float) -> Rows:
        """About this much audio. Rows are in hash order, so the first are a fair sample."""
        ends = np.cumsum(self.seconds, dtype=np.float64)
        return np.arange(min(len(self), 1 + int(np.searchsorted(ends, seconds))))

    def name(self, row: int) -> str:
        return self._names[self._name_starts[row] :][: self._name_sizes[row]].tobytes().decode()

    def tokens(self, row: int) -> NDArray[np.uint32]:
        return self._tokens[self._token_starts[row] :][: self.token_counts[row]]

    def features(self, row: int) -> NDArray[np.float16]:
        path = self._paths[self._archives[row]]
        return read_features(path, int(self._offsets[row]), int(self.frames[row]), self._width)


def read_features(archive: Path, offset: int, frames: int, width: int) -> NDArray[np.float16]:
    values = np.fromfile(archive, np.float16, frames * width, offset=offset)
    if len(values) < frames * width:
        raise VoxloomError(f"{archive} is cut short. Delete it, and `snakemake` makes it again.")
    return values.reshape(frames, width)
