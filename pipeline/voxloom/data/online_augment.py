"""Augmented copies that are made from the stored audio each time that a step needs them."""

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


class Drawing:
    """`noise` is a digest of the recordings that the copies mix in."""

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
    def from_json(cls, about: Record) -> "Drawing":
        copies = {name: Copy(**values) for name, values in about["copies"].items()}
        return cls(load_object(about["class"])(**about["features"]), copies)

    def cuts(self, originals: Iterable[Cut]) -> Iterator[tuple[Cut, int]]:
        """Each copy as it would be stored, and the frames of the audio that it is made from."""
        for cut in originals:
            for name, copy in self.copies.items():
                frames = max(1, round(cut.stored.frames / copy.speed))
                stored = cut.stored._replace(frames=frames, width=self.features.shape[1], copy=name)
                yield stored_cut(cut, frames * stored.frame_seconds, stored), cut.stored.frames

    def make(self, audio: NDArray[np.int16], copy: int, frames: int, key: int) -> NDArray[Any]:
        """(frames, width). Its draws follow from `key` alone."""
        name, size = self.names[copy], frames * self.hop
        samples = audio.ravel().astype(np.float32) / np.float32(FULL_SCALE)
        made = make_copy(samples, self._extractor.rate, self.copies[name], name, str(key))[:size]
        return self._extractor.each(np.pad(made, (0, size - len(made))))
