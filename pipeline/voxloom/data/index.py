"""The training index (flat arrays with each utterance's location and tokens), and feature reads.

Rows are sorted by a hash of the utterance, so no shard count or file order can change a training.
The arrays are memory-mapped, so the ranks of a node share one copy.
"""

import bisect
import hashlib
import os
import resource
import weakref
import zlib
from array import array
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from voxloom.config.paths import Paths
from voxloom.data.cuts import Cut
from voxloom.util import hashing
from voxloom.util.errors import VoxloomError, check_format
from voxloom.util.files import read_json, write_json

if TYPE_CHECKING:
    from voxloom.data.online_augment import OnlineAugment

READERS, READERS_PER_BATCH = 64, 16  # threads; several batches load at once
MAX_OPEN_FILES = 1024
BLOCK = 1 << 22  # tokens
FORMAT = 2  # 1 is still written, unless copies are augmented on the fly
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
    "voices": "I",  # the speaker, in one augmented copy
    "token_starts": "Q",
    "token_counts": "I",
    "name_starts": "Q",
    "name_sizes": "I",
}
PLACES = "places"  # a hash of the recording, then the time in it. Older indexes lack it.
ON_THE_FLY_COLUMNS = {"copies": "H", "audio_frames": "I"}


class OpenArchive:
    """An open file that any thread may read. It closes when nothing refers to it."""

    def __init__(self, path: Path) -> None:
        self._path, self._descriptor = path, os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)

    def read_into(self, values: NDArray[Any], offset: int) -> None:
        """Fill `values`, which is contiguous, from the bytes at `offset`."""
        rest = values.data.cast("B") if values.size else None
        while rest:
            try:
                size = os.preadv(self._descriptor, [rest], offset)
            except OSError as error:
                error.filename = str(self._path)
                raise
            if not size:
                raise VoxloomError(
                    f"{self._path} is cut short. Delete it, and `snakemake` makes it again."
                )
            rest, offset = rest[size:], offset + size


class Read(NamedTuple):
    """One utterance's location on disk, and the array to read it into."""

    archive: int
    offset: int
    into: NDArray[Any]


class Archives:
    """Reads an index's feature archives by offset, on many threads. The most recent stay open.

    On a shared file system each open and each read waits for the network, so files stay open and
    reads overlap. They bypass h5py, which would run them one at a time under its lock.
    """

    def __init__(self, paths: Sequence[Path]) -> None:
        self._open = lru_cache(open_file_budget())(lambda number: OpenArchive(paths[number]))

    def read(self, reads: Sequence[Read]) -> None:
        """Do all these reads. The caller's thread takes a share, so one read starts no thread."""
        threads = min(len(reads), READERS_PER_BATCH)
        shares = [reads[thread::threads] for thread in range(threads)]
        futures = [_readers().submit(self._read_each, share) for share in shares[1:]]
        try:
            for share in shares[:1]:
                self._read_each(share)
        finally:
            wait(futures)
        for future in futures:
            future.result()

    def _read_each(self, reads: Sequence[Read]) -> None:
        for archive, offset, into in reads:
            self._open(archive).read_into(into, offset)


def open_file_budget() -> int:
    """A quarter of the process's limit, as a rank has two indexes, and NCCL needs files too."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return MAX_OPEN_FILES if limit == resource.RLIM_INFINITY else min(MAX_OPEN_FILES, limit // 4)


@cache
def _readers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(READERS, "reader")


os.register_at_fork(after_in_child=_readers.cache_clear)  # a child has none of the threads


def speaker_number(name: str, known: Sequence[str]) -> int:
    """Its index in the sorted `known`. An unseen speaker is hashed to one of those."""
    position = bisect.bisect_left(known, name)
    return position if name in known[position : position + 1] else hashing.number(name) % len(known)


class IndexWriter:
    """Collects the stored cuts of one split. `dtype` is that of their features."""

    def __init__(self, dtype: str, augment: "OnlineAugment | None" = None) -> None:
        self._augment = augment
        columns = COLUMNS | {PLACES: "Q"} | (ON_THE_FLY_COLUMNS if augment else {})
        self._columns: dict[str, array[Any]] = {name: array(code) for name, code in columns.items()}
        self._tokens, self._names = array("I"), array("B")
        self._archives: dict[str, int] = {}
        self._speakers: dict[str, int] = {}
        self._width, self._type = 0, dtype
        self._utterance: object = None
        self._utterance_hash = 0

    def add(self, cut: Cut, tokens: Sequence[int], audio_frames: int = 0) -> None:
        """`audio_frames` is the length of the stored audio, for on-the-fly augmentation."""
        stored, speaker, encoded = cut.stored, cut.speaker, cut.id.encode()
        self._width = stored.width
        utterance = cut.audio_digest, list(tokens), speaker
        if utterance != self._utterance:  # consecutive copies of an utterance share its tokens
            self._utterance, self._utterance_hash = utterance, hashing.number(*utterance)
            self._tokens.extend(tokens)
        row = {
            "keys": hashing.number(cut.id),
            "sounds": self._utterance_hash,
            "archives": self._archives.setdefault(stored.archive, len(self._archives)),
            "offsets": stored.offset,
            "frames": stored.frames,
            "seconds": cut.duration,
            "speakers": self._speakers.setdefault(speaker, len(self._speakers)),
            "voices": zlib.crc32(f"{speaker}~{stored.copy}".encode()),
            "token_starts": len(self._tokens) - len(tokens),
            "token_counts": len(tokens),
            "name_starts": len(self._names),
            "name_sizes": len(encoded),
            PLACES: _place(cut),
        }
        if self._augment:
            row |= {"copies": self._augment.names.index(stored.copy), "audio_frames": audio_frames}
        for column, value in row.items():
            self._columns[column].append(value)
        self._names.frombytes(encoded)

    @property
    def speakers(self) -> list[str]:
        return sorted(self._speakers)

    def save(self, folder: Path, split: str, output: Path, speakers: list[str]) -> None:
        """`speakers` are train's, so that a number means the same speaker in each split."""
        order = np.argsort(np.asarray(self._columns["keys"]), kind="stable")
        arrays = {name: np.asarray(column)[order] for name, column in self._columns.items()}
        numbers = [speaker_number(speaker, speakers) for speaker in self._speakers]
        arrays["speakers"] = np.array(numbers, "I")[arrays["speakers"]]
        arrays |= {"tokens": np.asarray(self._tokens), "names": np.asarray(self._names)}
        digest = hashlib.sha256(arrays["keys"].tobytes() + arrays.pop("sounds").tobytes())
        if self._augment:
            digest.update(f"drawn {self._augment.noise}".encode())
        header = {
            "format": FORMAT if self._augment else 1,
            "digest": digest.hexdigest()[:16],
            "width": self._width,
            "type": self._type,
            "archives": [os.path.relpath(archive, output) for archive in self._archives],
            "speakers": speakers,
            **({"drawing": self._augment.to_json()} if self._augment else {}),
        }
        write_json(folder / f"{split}.json", header)
        for name, values in arrays.items():
            np.save(folder / f"{split}.{name}.npy", values)


def _place(cut: Cut) -> int:
    recording, first_sample, *_ = *cut.audio_digest.split(":"), "0"
    return zlib.crc32(recording.encode()) << 32 | int(first_sample) // 100 % 2**32


class Index:
    """One split's utterances by row: their lengths, tokens and stored features."""

    # Where rows are groups of utterances: the grouping that each belongs to. Epochs take turns.
    packings: NDArray[np.intp] | None = None
    packed_from: "Index | None" = None

    def __init__(self, folder: Path, split: str, output: Path, pairs: bool = False) -> None:
        """With `pairs`, a batch also holds another utterance of each row's voice."""
        self.pairs = pairs
        header = read_json(folder / f"{split}.json")
        check_format(header["format"], FORMAT, folder)
        self.digest: str = header["digest"]  # of the utterances' ids, audio and tokens
        self.speaker_names: list[str] = header["speakers"]
        self._width: int = header["width"]
        self._type: str = header["type"]
        self._paths = [Path(archive) for archive in header["archives"]]
        self._files = Archives([output / path for path in self._paths])

        def column(name: str) -> NDArray[Any]:
            return np.asarray(np.load(folder / f"{split}.{name}.npy", mmap_mode="r"))

        self.keys, self.frames, self.seconds = column("keys"), column("frames"), column("seconds")
        self.speakers, self.token_counts = column("speakers"), column("token_counts")
        self._archives, self._offsets = column("archives"), column("offsets")
        self._tokens, self._token_starts = column("tokens"), column("token_starts")
        self._names, self._name_starts = column("names"), column("name_starts")
        self._name_sizes, self._voices = column("name_sizes"), column("voices")
        self._column = column
        self._augment = None
        if "drawing" in header:
            from voxloom.data.online_augment import OnlineAugment  # its imports take a second

            self._augment = OnlineAugment.from_json(header["drawing"])
            self._copies, self._audio_frames = map(column, ON_THE_FLY_COLUMNS)

    def __len__(self) -> int:
        return len(self.seconds)

    @property
    def utterances(self) -> "Index":
        """The index that has a row for each utterance."""
        return self if self.packed_from is None else self.packed_from

    @property
    def target_counts(self) -> NDArray[Any]:
        """How many of each row's tokens a loss is computed on."""
        return self.token_counts

    def by_speaker(self, seed: int) -> Rows:
        """Speakers and their recordings in random order, and each recording's rows by time."""
        places, factor = self._column(PLACES), np.uint32(seed % 2**32 | 1)
        recordings = (places >> np.uint64(32)).astype(np.uint32)
        return np.lexsort((places, recordings * factor, self._voices * factor))

    @cached_property
    def corpora(self) -> dict[str, Rows]:
        """The rows of each corpus that has any."""
        owners = [Paths.corpus_of(path) for path in self._paths]
        names, numbers = np.unique(owners, return_inverse=True)
        corpus_of_row = numbers[self._archives]
        return {
            str(name): np.flatnonzero(corpus_of_row == number) for number, name in enumerate(names)
        }

    def sample(self, seconds: float) -> Rows:
        """About this much audio. Rows are in hash order, so the first are a fair sample."""
        ends = np.cumsum(self.seconds, dtype=np.float64)
        return np.arange(min(len(self), 1 + int(np.searchsorted(ends, seconds))))

    def name(self, row: int) -> str:
        return self._names[self._name_starts[row] :][: self._name_sizes[row]].tobytes().decode()

    def tokens(self, row: int) -> NDArray[np.uint32]:
        return self._tokens[self._token_starts[row] :][: self.token_counts[row]]

    def tokens_at(self, position: int) -> NDArray[np.uint32]:
        """The token at this position, of every row that is long enough."""
        return self._tokens[self._token_starts[self.token_counts > position] + np.uint64(position)]

    def vocabulary(self) -> set[int]:
        """Every token that a row holds."""
        blocks = (self._tokens[first:][:BLOCK] for first in range(0, len(self._tokens), BLOCK))
        return {token for block in blocks for token in np.flatnonzero(np.bincount(block)).tolist()}

    def features(self, row: int) -> NDArray[Any]:
        return self.padded_features([row])[0]

    def padded_features(
        self, rows: Sequence[int | None], draws: Sequence[int] | None = None
    ) -> NDArray[Any]:
        """(rows, frames, width), read all at once and padded with zeros. None is an empty row.

        `draws` are each row's seed for on-the-fly augmentation.
        """
        if not self._augment:
            return self._read(rows, self.frames, self._width, self._type)
        audio = self._read(rows, self._audio_frames, self._augment.hop, "int16")
        longest = max((self.frames[row] for row in rows if row is not None), default=0)
        values = np.zeros((len(rows), longest, self._width), self._type)
        for position, row in enumerate(rows):
            if row is not None:
                samples, frames = audio[position, : self._audio_frames[row]], int(self.frames[row])
                key = draws[position] if draws else int(self.keys[row])
                copy = int(self._copies[row])
                values[position, :frames] = self._augment.make(samples, copy, frames, key)
        return values

    def _read(
        self, rows: Sequence[int | None], sizes: NDArray[Any], width: int, dtype: str
    ) -> NDArray[Any]:
        positions = [position for position, row in enumerate(rows) if row is not None]
        stored = np.array([rows[position] for position in positions], np.intp)
        archives, offsets = self._archives[stored].tolist(), self._offsets[stored].tolist()
        frames = sizes[stored].tolist()
        values = np.zeros((len(rows), max(frames, default=0), width), dtype)
        targets = (
            values[position, :size] for position, size in zip(positions, frames, strict=True)
        )
        self._files.read(list(map(Read, archives, offsets, targets)))
        return values

    def partner(self, row: int, draw: float) -> int | None:
        """Another row with the same voice, if there is one. `draw` is in [0, 1)."""
        order, voices = self._by_voice
        first, last = (voices.searchsorted(self._voices[row], side) for side in ("left", "right"))
        if last - first < 2:
            return None
        other = order[first + int(draw * (last - first - 1))]
        return int(order[last - 1] if other == row else other)

    @cached_property
    def _by_voice(self) -> tuple[Rows, NDArray[np.uint32]]:
        order = np.argsort(self._voices, kind="stable")
        return order, self._voices[order]


def read_features(archive: Path, offset: int, frames: int, width: int, dtype: str) -> NDArray[Any]:
    values = np.empty((frames, width), dtype)
    OpenArchive(archive).read_into(values, offset)
    return values
