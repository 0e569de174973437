"""Draw the splits that a corpus lacks from its train rows, and remember each row's split for good.

Whole speakers are held out where there are enough, else whole recordings or stretches of them.
Copies of one utterance stay together.
"""

from array import array
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from voxloom.config.corpus import Corpus
from voxloom.corpus.fingerprints import (
    NO_MATCH,
    Fingerprints,
    Rows,
    lookup,
    mixed,
    read_arrays,
    write_arrays,
)
from voxloom.data.cuts import Cut
from voxloom.text.words import split_words
from voxloom.util import hashing
from voxloom.util.errors import VoxloomError, count

SPLITS = ("train", "valid", "test")  # a row's split is stored as its index here
TRAIN, VALID, TEST = range(3)
LEFT_OUT, UNDECIDED = 3, -1
Splits = NDArray[np.int8]
Mask = NDArray[np.bool_]

USUAL_SHARE, WANTED_WORDS = 0.05, 1000
LARGEST_SHARES = {VALID: 0.2, TEST: 0.1}  # of a small corpus
# Where a model labelled most of a corpus, the few rows that were checked serve best for scores.
CHECKED_SHARE, LEAST_CHECKED = 0.4, 5
ENOUGH_SPEAKERS = 8
LARGEST_GROUP, LARGEST_RECORDING = 0.25, 0.42  # shares that a split of whole ones may come to
MIN_TRAIN_SHARE = 0.15
STRETCHES, LONGEST_STRETCH_SECONDS = 30, 120


@dataclass(frozen=True)
class SplitHistory:
    """The split of every row that a corpus has had."""

    rows: Fingerprints
    splits: Splits
    by_speaker: bool = False  # whether whole speakers have been held out

    @classmethod
    def load(cls, path: Path) -> Self:
        arrays = read_arrays(path)
        rows = Fingerprints.from_arrays(arrays)
        return cls(rows, arrays["splits"], bool(arrays["by_speaker"][0]))

    def save(self, path: Path) -> None:
        more = {"splits": self.splits, "by_speaker": np.array([self.by_speaker])}
        write_arrays(path, self.rows.arrays | more)

    def recall(self, rows: Fingerprints) -> Splits:
        """Each row's earlier split, matched by its audio; or by its id, if it was re-recorded."""
        known = self.rows
        matches = lookup(mixed(rows.ids, rows.sounds), mixed(known.ids, known.sounds))
        is_unmatched = matches == NO_MATCH
        matches[is_unmatched] = rows.select(is_unmatched).find_in(known)
        matches = np.where(matches == NO_MATCH, lookup(rows.ids, known.ids), matches)
        return np.append(self.splits, np.int8(UNDECIDED))[matches]

    def updated(
        self, rows: Fingerprints, splits: Splits, by: str = "", is_open: Mask | None = None
    ) -> "SplitHistory":
        """Rows that have gone are kept, as they may come back. An open one is drawn again."""
        is_gone, is_used = lookup(self.rows.sounds, rows.sounds) == NO_MATCH, splits != LEFT_OUT
        is_used &= True if is_open is None else ~is_open
        all_rows = Fingerprints.joined([rows.select(is_used), self.rows.select(is_gone)])
        by_speaker = self.by_speaker or (by == "speaker" and not len(self.rows))
        all_splits = np.concatenate([splits[is_used], self.splits[is_gone]])
        return SplitHistory(all_rows, all_splits, by_speaker)


class Pool(NamedTuple):
    """The rows that splits are drawn from."""

    prints: Fingerprints
    words: NDArray[np.uint32]
    has_speaker: Mask
    is_model_labelled: Mask
    positions: NDArray[np.float64]  # in [0, 1), by a hash of the id
    checked_labels: int = 0  # how many rows were a model's, until a person checked them

    @property
    def is_spot_checked(self) -> bool:
        """Whether it is mostly a model's labels, and a person has checked others."""
        return bool(self.checked_labels) and self.is_model_labelled.mean() > 0.5

    @classmethod
    def of(cls, cuts: Iterable[Cut], prints: Fingerprints, checked_labels: int = 0) -> Self:
        columns: list[array[Any]] = [array(code) for code in "IBBd"]
        for cut in cuts:
            words = cut.text.count(" ") + 1 if cut.text.isascii() else len(split_words(cut.text))
            position = hashing.number("holdout", cut.id) / 2**64
            row = words, bool(cut.named_speaker), cut.is_model_labelled, position
            for column, value in zip(columns, row, strict=True):
                column.append(value)
        sizes, named, labelled, positions = map(np.asarray, columns)
        return cls(
            prints, sizes, named.astype(bool), labelled.astype(bool), positions, checked_labels
        )


class Assignment(NamedTuple):
    """Each row's split, and the unit that was held out whole, such as "speaker"."""

    splits: Splits
    by: str


class Holdout:
    """Draws a corpus's missing splits from the rows that have none yet."""

    def __init__(self, pool: Pool, corpus: Corpus, keeps_speakers: bool, scale: float = 1) -> None:
        """With `keeps_speakers`, train keeps every speaker, as a voice needs. The corpus is `scale`
        times as large as the pool."""
        self._pool, self._corpus, self._keeps_speakers = pool, corpus, keeps_speakers
        self._is_cut_here = corpus.format == "recordings"
        self._words = pool.words * ~pool.is_model_labelled
        share, enough = corpus.holdout.share, WANTED_WORDS / max(1, scale * self._words.sum())
        limits = dict.fromkeys(LARGEST_SHARES, CHECKED_SHARE) if pool.is_spot_checked else {}
        self._shares = {
            split: float(np.clip(enough, USUAL_SHARE, largest)) if share == "auto" else share
            for split, largest in (limits or LARGEST_SHARES).items()
            if SPLITS[split] in corpus.held_out
        }

    def draw(self, known: Splits) -> Assignment:
        """A model's labels are never scored, so they stay in train."""
        known = np.where(self._pool.is_model_labelled & (known != LEFT_OUT), np.int8(TRAIN), known)
        transcribed = np.count_nonzero(~self._pool.is_model_labelled)
        if transcribed <= self._pool.checked_labels < LEAST_CHECKED and len(known) > transcribed:
            return Assignment(known.clip(min=TRAIN), "")
        drawn = self._of_new_rows(known)
        if not self._has_all(drawn.splits):
            # A split has lost all its rows. Only then do any move: train's, or if it is train, all.
            is_kept = self._pool.is_model_labelled | (known == LEFT_OUT)
            is_kept |= (known > TRAIN) & (TRAIN in drawn.splits)
            if TRAIN in drawn.splits:
                self._shares = {s: share for s, share in self._shares.items() if s not in known}
            drawn = self._of_new_rows(np.where(is_kept, known, np.int8(UNDECIDED)))
        if self._shares and not self._has_all(drawn.splits):
            raise self._too_few()
        return drawn

    def _of_new_rows(self, known: Splits) -> Assignment:
        if not self._shares or UNDECIDED not in known:
            return Assignment(known.clip(min=TRAIN), "")
        duplicates, groupings = self._pool.prints.find_earlier(), list(self._groupings())
        for by in groupings:
            drawn = self._by_units(known, _connected(self._keys(by), duplicates), by)
            if self._is_balanced(known, drawn):
                return drawn
        trained = self._words[drawn.splits == TRAIN].sum() / max(1, self._words.sum())
        if not self._has_all(drawn.splits) or trained < MIN_TRAIN_SHARE:
            # Windows that overlap in a chain make one unit of a whole recording.
            by = "stretch" if "stretch" in groupings else by
            units = np.unique(self._keys(by), return_inverse=True)[1]
            drawn = self._by_units(known, units, by)
        return drawn

    def _groupings(self) -> Iterator[str]:
        """What may be held out whole, best first."""
        pool, is_used = self._pool, ~self._pool.is_model_labelled
        if self._corpus.holdout.by != "auto":
            yield self._corpus.holdout.by
            return
        if pool.is_spot_checked:  # or train would lose nearly every speaker
            yield "utterance"
            return
        speakers = len(np.unique(pool.prints.speakers[is_used & pool.has_speaker]))
        if speakers >= ENOUGH_SPEAKERS and not self._keeps_speakers:
            yield "speaker"
        recordings = len(np.unique(pool.prints.recordings[is_used]))
        if recordings < len(np.unique(pool.prints.sounds[is_used])):  # some have several cuts
            is_enough = recordings >= (len(SPLITS) if self._is_cut_here else ENOUGH_SPEAKERS)
            if is_enough and not (self._keeps_speakers and speakers > 1):
                yield "recording"
            yield "stretch"
        yield "utterance"

    def _keys(self, by: str) -> NDArray[np.uint64]:
        """Equal for rows that stay together. They follow from the audio, and not from its name."""
        prints = self._pool.prints
        if by == "speaker":  # a recording stands for a speaker who has no name
            return np.where(self._pool.has_speaker, prints.speakers, prints.recordings)
        if by == "stretch":
            seconds = min(LONGEST_STRETCH_SECONDS, prints.durations.sum() / STRETCHES)
            return mixed(prints.recordings, (prints.starts // seconds).astype(np.uint64))
        return prints.recordings if by == "recording" else mixed(prints.ids, prints.sounds)

    def _by_units(self, known: Splits, units: Rows, by: str) -> Assignment:
        """A unit with an earlier row follows it. Valid takes new ones from one end of a hash's
        range and test from the other, until each has its share of the new words."""
        pool, holdout, is_new = self._pool, self._corpus.holdout, known == UNDECIDED
        of_unit = np.full(units.max() + 1, UNDECIDED, np.int8)
        for split in TEST, VALID, TRAIN:
            of_unit[units[(known == split) & ~pool.is_model_labelled]] = split
        sizes, positions = np.bincount(units, self._words * is_new), np.ones(len(of_unit))
        is_by_id = holdout.by == "utterance" and holdout.share != "auto"
        keys = pool.prints.sounds if by == "utterance" else self._keys(by)
        np.minimum.at(positions, units, mixed(keys) / 2**64)
        if is_by_id:
            positions = pool.positions[np.unique(units, return_index=True)[1]]
        for split, share in self._shares.items():
            ranks = positions if split == VALID else 1 - positions
            free = np.flatnonzero((of_unit == UNDECIDED) & (sizes > 0))
            free, is_empty = free[np.argsort(ranks[free], kind="stable")], split not in of_unit
            goal = share * (self._words.sum() if is_empty else sizes.sum())
            room = self._largest(split, by) if is_empty else 2 * goal
            taken = free[ranks[free] < share] if is_by_id else _take_units(free, sizes, goal, room)
            if is_empty and len(free) and not len(taken):
                taken = (free if is_by_id else free[np.argsort(sizes[free], kind="stable")])[:1]
            others = sum(other not in of_unit for other in {TRAIN, *self._shares} - {split})
            of_unit[taken[: max(0, len(free) - others)]] = split
        return Assignment(np.where(is_new, of_unit[units].clip(min=TRAIN), known), by)

    def _largest(self, split: int, by: str) -> float:
        """The most words that a new split may come to."""
        share = LARGEST_RECORDING if self._is_cut_here and by == "recording" else LARGEST_GROUP
        return max(share, 1.5 * self._shares[split]) * self._words.sum()

    def _is_balanced(self, known: Splits, drawn: Assignment) -> bool:
        """Whether each split that is new is near enough to its share."""
        sizes = {split: self._words[drawn.splits == split].sum() for split in self._shares}
        return self._has_all(drawn.splits) and all(
            share / 2 * self._words.sum() <= sizes[split] <= self._largest(split, drawn.by)
            for split, share in self._shares.items()
            if split not in known
        )

    def _has_all(self, splits: Splits) -> bool:
        return all((splits == split).any() for split in (TRAIN, *self._shares))

    def _too_few(self) -> VoxloomError:
        by, is_used = self._corpus.holdout.by, ~self._pool.is_model_labelled
        is_whole = by in ("speaker", "recording", "stretch")
        units = len(np.unique(self._keys(by if is_whole else "utterance")[is_used]))
        has = count(units, f"transcribed {by}" if is_whole else "usable utterance")
        cure = (
            "Remove `holdout.by`." if is_whole and units else "Add rows, or mend the rejected ones."
        )
        if self._is_cut_here or self._corpus.label:
            cure += " With `holdout: 0`, another corpus of the experiment gives those splits."
        held = " and ".join(self._corpus.held_out)
        return VoxloomError(f"train has {has}, too few to hold out {held}. {cure}")


def held_out_speakers(rows: Iterable[tuple[Cut, int]], ignored: Container[str]) -> set[str]:
    """Those whose transcribed rows are all in scored splits. Train gets no label of theirs."""
    speakers: dict[bool, set[str]] = {True: set(), False: set()}  # by whether they are in train
    for cut, split in rows:
        if not cut.is_model_labelled and split != LEFT_OUT and cut.id not in ignored:
            speakers[split == TRAIN].add(cut.named_speaker)
    return speakers[False] - speakers[True] - {""}


def _take_units(units: Rows, sizes: NDArray[Any], goal: float, room: float) -> Rows:
    """The first units that come near the goal together. One that would leave no room is skipped."""
    taken, total = [], 0.0
    for unit in units:
        if total >= 0.95 * goal:
            break
        if total + sizes[unit] <= (room if total < goal / 2 else min(room, 1.3 * goal)):
            taken.append(unit)
            total += sizes[unit]
    return np.array(taken, np.intp)


def _connected(keys: NDArray[np.uint64], links: Rows) -> Rows:
    """A number for each group of rows that share a key or are linked."""
    groups = np.unique(keys, return_inverse=True)[1]
    if not len(rows := np.flatnonzero(links != NO_MATCH)):
        return groups
    from scipy.sparse import coo_array, csgraph  # slow to import, and most corpora have no copies

    size = groups.max() + 1
    graph = coo_array((np.ones(len(rows)), (groups[rows], groups[links[rows]])), (size, size))
    return csgraph.connected_components(graph, directed=False)[1][groups]
