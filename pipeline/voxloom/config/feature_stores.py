"""Where the features of each split, copy and shard are stored."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from voxloom.config.corpus import AUDIO_SUFFIXES
from voxloom.config.data import Copy, FeatureSettings
from voxloom.config.paths import Archive, Paths, shard_names
from voxloom.util import hashing

VERSION = 1  # raise it when the stored values change
ORIGINAL = "original"


@cache
def audio_files(folder: Path) -> list[Path]:
    audio = (path for path in folder.rglob("*") if path.suffix.lower() in AUDIO_SUFFIXES)
    return sorted(path for path in audio if not path.name.startswith(".") and path.is_file())


@dataclass(frozen=True)
class Store:
    """The features of some copies of one split. Each shard is a job."""

    paths: Paths
    corpus: str
    split: str
    features: FeatureSettings
    copies: dict[str, Copy]
    shard_count: int

    @property
    def features_name(self) -> str:
        return f"{self.features.label}-{hashing.key(VERSION, self.features)}"

    @property
    def copies_name(self) -> str:
        many = f"{len(self.copies)}copies-{hashing.key(sorted(self.copies))}"
        return many if len(self.copies) > 1 else ORIGINAL

    @property
    def name(self) -> tuple[str, str, str, str]:
        return self.corpus, self.features_name, self.split, self.copies_name

    @property
    def shards(self) -> list[str]:
        return shard_names(self.shard_count)

    @property
    def markers(self) -> list[Path]:
        return [self.paths.marker(*self.name, shard) for shard in self.shards]

    def noise_digests(self, folders: dict[str, str | None]) -> dict[str, str]:
        """For each copy that mixes recordings in, from the digests of their folders' content."""
        return {
            name: hashing.key([folders[str(folder)] for folder in copy.folders])
            for name, copy in self.copies.items()
            if copy.folders
        }

    def archives(self, shard: str) -> dict[str, Archive]:
        return {copy: self.paths.archive(*self.name[:3], copy, shard) for copy in self.copies}
