"""A project's utterances with what models made of them, in the order in which to hear them."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from rapidfuzz.distance import Levenshtein

from voxloom.corpus.correcting import SAME_TIME
from voxloom.corpus.corrections import Correction
from voxloom.corpus.utterance_table import LEFT_OUT, MODEL, SUSPECT, Listed, read_utterances
from voxloom.project.project import Project
from voxloom.text.normalize import words
from voxloom.text.words import split_words
from voxloom.util.errors import count
from voxloom.util.files import Stamp, read_tsv, stamp_of

USUAL_CONFIDENCE = 0.8  # of a model that gives none
DOUBTED_WORDS = 1.0  # a label with this many expected errors goes before the scored errors


class Scored(NamedTuple):
    """One experiment's transcript of an utterance, as it was scored."""

    reference: str
    hypothesis: str
    errors: int


class Need(NamedTuple):
    """How much an utterance needs an ear: by its kind of doubt, and then by its size."""

    kind: int
    size: float
    reason: str


@dataclass(slots=True)
class Item:
    """One utterance of the queue."""

    corpus: str
    row: Listed
    scored: dict[str, Scored] = field(default_factory=dict)  # by experiment

    def need(self, experiment: str = "") -> Need:
        row = self.row
        if row.note.startswith(SUSPECT) and not experiment:
            said, heard = (" ".join(words(text)) for text in (row.text, row.hypothesis))
            reason = f"the audit doubts it ({row.note.removeprefix(SUSPECT)})"
            return Need(3, Levenshtein.normalized_distance(said, heard), reason)
        if row.labelled_by == MODEL:
            wrong = expected_errors(row.text, float(row.confidence or USUAL_CONFIDENCE))
            is_doubted = wrong >= DOUBTED_WORDS or row.split == LEFT_OUT
            return Need(2 * is_doubted, wrong, "a doubtful label" * is_doubted)
        # Where even the best model errs, the transcript may be what is wrong.
        scored = [self.scored[experiment]] if experiment else self.scored.values()
        errors = min((each.errors for each in scored), default=0)
        return Need(1 if errors else -1, errors, count(errors, "word error") * bool(errors))


def expected_errors(label: str, confidence: float) -> float:
    size = label.count(" ") + 1 if label.isascii() else len(split_words(label))
    return size * (1 - confidence)


ORDERS: dict[str, Callable[[Item, str], Any]] = {
    "need": lambda item, experiment: [-value for value in item.need(experiment)[:2]],
    "random": lambda item, _: zlib.crc32(item.row.id.encode()) * 2654435761 % 2**32,
    "recording": lambda item, _: (item.corpus, item.row.audio, float(item.row.start)),
    "mos": lambda item, _: float(item.row.mos or "inf"),
}


class Filters(NamedTuple):
    """Each is exact, but for `search`. An empty one passes all."""

    corpus: str = ""
    split: str = ""
    speaker: str = ""
    experiment: str = ""
    search: str = ""
    state: str = "open"  # or "done", or ""
    order: str = "need"


def tables_of(project: Project) -> Iterator[tuple[str, str, Path]]:
    """Each table that the queue is made from, with its corpus or its experiment and split."""
    for corpus in project.config.corpora:
        yield corpus, "", project.paths.utterances(corpus)
    for name in project.experiments:
        for split in project.scored_splits(name):
            yield name, split, project.paths.hypotheses(name, split)


def stamps_of(project: Project) -> list[Stamp]:
    return [stamp_of(path) for *_, path in tables_of(project)]


class Queue:
    """The tables as they were when it was made."""

    def __init__(self, project: Project) -> None:
        self.stamps, self.items = stamps_of(project), list[Item]()
        self._numbers = defaultdict[str, dict[str, int]](dict)  # by corpus and id
        self._orders: dict[tuple[str, str], list[int]] = {}
        for name, split, path in tables_of(project):
            if not split:
                for row in read_utterances(path):
                    self._numbers[name].setdefault(row.id, len(self.items))
                    self.items.append(Item(name, row))
                continue
            for scored in read_tsv(path) if path.exists() else ():
                if item := self.find(*project.origin_of(name, split, scored["id"])):
                    texts = scored["reference"], scored["hypothesis"]
                    item.scored[name] = Scored(
                        *texts, Levenshtein.distance(*map(split_words, texts))
                    )

    def find(self, corpus: str, name: str) -> Item | None:
        number = self._numbers.get(corpus, {}).get(name)
        return None if number is None else self.items[number]

    def select(
        self, wanted: Filters, corrections: Mapping[str, Mapping[str, Correction]]
    ) -> list[int]:
        """The positions in `items`, in order. `corrections` are by corpus and id."""
        search = wanted.search.casefold()

        def passes(item: Item) -> bool:
            row, now = item.row, correction_of(item.row, corrections[item.corpus])
            return (
                wanted.corpus in ("", item.corpus)
                and wanted.split in ("", row.split)
                and wanted.speaker in ("", now.speaker or row.speaker)
                and wanted.state in ("", "done" if now.text or now.keep else "open")
                and (not search or search in f"{row.id} {now.text or row.text}".casefold())
            )

        ordered = self._ordered(wanted.order, wanted.experiment)
        return [number for number in ordered if passes(self.items[number])]

    def _ordered(self, order: str, experiment: str) -> list[int]:
        if (order, experiment) not in self._orders:
            keys = {
                number: ORDERS[order](item, experiment)
                for number, item in enumerate(self.items)
                if not experiment or experiment in item.scored
            }
            self._orders[order, experiment] = sorted(keys, key=keys.__getitem__)
        return self._orders[order, experiment]


_UNCHANGED = Correction("")


def correction_of(row: Listed, corrections: Mapping[str, Correction]) -> Correction:
    """One that was made for another cutting, under the same id, is not this utterance's."""
    found = corrections.get(row.id, _UNCHANGED)
    times = zip(found.span or (), (row.start, row.end), strict=False)
    return found if all(abs(then - float(now)) < SAME_TIME for then, now in times) else _UNCHANGED
