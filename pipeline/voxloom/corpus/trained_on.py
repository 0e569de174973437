"""What a model was trained and tuned on, so that it is never scored on that."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from voxloom.corpus.fingerprints import (
    NO_MATCH,
    Fingerprints,
    lookup,
    mixed,
    read_arrays,
    write_arrays,
)
from voxloom.util import hashing

# A shorter sentence, such as "thank you", is in any large text.
MIN_WORDS = 4


@dataclass(frozen=True)
class TrainedOn:
    """Fingerprints and hashes only: none of the audio or text can be rebuilt from them."""

    rows: Fingerprints = field(default_factory=lambda: Fingerprints.joined([]))
    # Such a row only chose a checkpoint or a language model's weights.
    is_valid: NDArray[np.bool_] = field(default_factory=lambda: np.zeros(0, bool))
    # Of the text that its language model was estimated from, beside the rows' transcripts.
    sentences: NDArray[np.uint64] = field(default_factory=lambda: np.zeros(0, np.uint64))

    @classmethod
    def load(cls, path: Path) -> Self:
        """Empty for a published model, or one that was saved without this file."""
        if not path.exists():
            return cls()
        arrays = read_arrays(path)
        return cls(Fingerprints.from_arrays(arrays), arrays["is_valid"], arrays["sentences"])

    def save(self, path: Path) -> None:
        more = {"is_valid": self.is_valid, "sentences": self.sentences}
        write_arrays(path, self.rows.arrays | more)

    @classmethod
    def of_splits(cls, train: Iterable[Path], valid: Iterable[Path]) -> "TrainedOn":
        """From the fingerprints of manifests. Timing runs and earlier releases have none."""
        splits = (
            (Fingerprints.load(path), flag)
            for flag, paths in enumerate([train, valid])
            for path in filter(Path.exists, paths)
        )
        return cls.union([cls(rows, np.full(len(rows), bool(flag))) for rows, flag in splits])

    @classmethod
    def union(cls, parts: Sequence["TrainedOn"]) -> "TrainedOn":
        """Their rows, each once. A language model is not inherited, so no sentence is."""
        rows = Fingerprints.joined([part.rows for part in parts])
        is_valid = np.concatenate([cls().is_valid, *(part.is_valid for part in parts)])
        keys = mixed(rows.sounds, rows.speakers, is_valid.astype(np.uint64))
        is_first = lookup(keys, keys) == np.arange(len(keys))
        return cls(rows.select(is_first), is_valid[is_first])

    def without_names(self) -> "TrainedOn":
        """For a model that is handed to others, who could guess at a name from its hash."""
        blank = np.zeros(len(self.rows), np.uint64)
        return TrainedOn(replace(self.rows, ids=blank, speakers=blank), self.is_valid)

    def has_trained_on(self, rows: Fingerprints) -> NDArray[np.bool_]:
        return rows.find_in(self.rows.select(~self.is_valid)) != NO_MATCH

    def has_validated_on(self, rows: Fingerprints) -> NDArray[np.bool_]:
        return rows.find_in(self.rows.select(self.is_valid)) != NO_MATCH

    def has_seen_speakers(self, rows: Fingerprints) -> NDArray[np.bool_]:
        return np.isin(rows.speakers, self.rows.speakers[~self.is_valid])

    def has_lm_sentence(self, words: Sequence[str]) -> bool:
        """Whether its language model's text held this sentence."""
        if len(words) < MIN_WORDS or not len(self.sentences):
            return False
        index = self.sentences.searchsorted(key := np.uint64(sentence_hash(words)))
        return bool(key in self.sentences[index : index + 1])


def sentence_hash(words: Sequence[str]) -> int:
    return hashing.number(" ".join(words))
