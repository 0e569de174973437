"""On-the-fly augmentation: copies are computed from the stored audio for each step."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voxloom.config.data import Copy, FeatureSettings
from voxloom.data.augment import make_copy
from voxloom.data.cuts import Cut
from voxloom.data.features import FULL_SCALE, extractor_for
from voxloom.data.shards import stored_cut
from voxloom.util.files import Record
from voxloom.util.plugins import load_object


class OnlineAugment:
    """Computes augmented features on the fly. `noise` is a digest of the recordings mixed in."""

    def __init__(self, features: FeatureSettings, copies: dict[str, Copy], noise: str = "") -> None:
        self.features, self.copies, self.noise = features, copies, noise
        self.names, self._extractor = list(copies), extractor_for(features)
        self.hop = self._extractor.hop

    def to_json(self) -> Record:
        kind = type(self.features)
        return {
            "class": f"{kind.__module__}:{kind.__qualname__}",
            "features": self.features.model_dump(mode="json"),
            "copies": {name: copy.model_dump(mode="json") for name, copy in self.copies.items()},
        }

    @classmethod
    def from_json(cls, record: Record) -> "OnlineAugment":
        copies = {name: Copy(**values) for name, values in record["copies"].items()}
        return cls(load_object(record["class"])(**record["features"]), copies)

    def cuts(self, originals: Iterable[Cut]) -> Iterator[tuple[Cut, int]]:
        """Each copy's cut as it would be stored, and the frame count of its source audio."""
        for cut in originals:
            for name, copy in self.copies.items():
                frames = max(1, round(cut.stored.frames / copy.speed))
                stored = cut.stored._replace(frames=frames, width=self.features.shape[1], copy=name)
                yield stored_cut(cut, frames * stored.frame_seconds, stored), cut.stored.frames

    def make(self, audio: NDArray[np.int16], copy: int, frames: int, key: int) -> NDArray[Any]:
        """The copy's features, (frames, width). `key` is the only source of randomness."""
        name, size = self.names[copy], frames * self.hop
        samples = audio.ravel().astype(np.float32) / np.float32(FULL_SCALE)
        rate = self._extractor.rate
        augmented = make_copy(samples, rate, self.copies[name], name, str(key))[:size]
        return self._extractor.each(np.pad(augmented, (0, size - len(augmented))))
