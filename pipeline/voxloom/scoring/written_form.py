"""Respell a hypothesis as its reference is written, wherever both are the same words.

`137` and "one three seven" are the same words, and so are 萬 and 万. Each text becomes a lattice of
its readings, and the two paths with the fewest edits between them decide. The reference is never
changed, so every model is scored on the same number of words.
"""

import heapq
import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from typing import Literal, NamedTuple

import regex
from rapidfuzz.distance import Levenshtein

from voxloom.text.languages import converter, is_language, language_code, script_of
from voxloom.text.spoken_forms import (
    Loose,
    Reading,
    Span,
    Verbalizer,
    languages_with_numbers,
    verbalizer_for,
)
from voxloom.text.words import UNSPACED, split_words

CONTEXT = 5  # equal words that are kept on each side of a difference
LONGEST_STRETCH = 80  # words that are compared at once, as the search is quadratic
LONGEST_NUMBER = 12  # words
ERROR = 1000  # costs more than any number of the small costs that break ties
_DIGIT = regex.compile(r"\d")
_HAN = regex.compile(r"\p{Han}")
_VOWEL_MARKS = regex.compile(r"[\u064b-\u0652\u0670\u0640\u0591-\u05bd\u05bf-\u05c7]")
_SERBIAN = str.maketrans(
    dict(zip("абвгдђежзијклмнопрстћуфхцчш", "abvgdđežzijklmnoprstćufhcčš", strict=True))
    | {"љ": "lj", "њ": "nj", "џ": "dž"}
)
_SPACE_IN_UNSPACED = regex.compile(rf"(?<=[{UNSPACED}]\p{{M}}*) (?=[{UNSPACED}])")


class Transcripts(NamedTuple):
    """One utterance's texts, as `Normalizer.scored` gives them."""

    reference: str
    hypothesis: str
    language: str = ""

    @property
    def script(self) -> str:
        return script_of(f"{self.reference} {self.hypothesis}")


def respelled(utterances: Sequence[Transcripts]) -> list[str]:
    """Each hypothesis. Where no language is named, the number words in all the texts tell it."""

    @cache
    def usual(script: str) -> str:
        unnamed = (row for row in utterances if not is_language(row.language))
        return _language_of([row for row in unnamed if row.script == script], script)

    def language(row: Transcripts) -> str:
        if is_language(row.language):
            return language_code(row.language)
        return usual(row.script)

    return [
        row.hypothesis if row.reference == row.hypothesis else _respelled(*row[:2], language(row))
        for row in utterances
    ]


def _language_of(utterances: Sequence[Transcripts], script: str) -> str:
    if script in ("Han", "Kana"):
        return "zh" if script == "Han" else "ja"
    texts = [text for row in utterances for text in row[:2]]
    if not any(map(_DIGIT.search, texts)):
        return "en"
    words = {word for text in texts for word in split_words(text)}

    def evidence(code: str) -> int:  # a short word is often another language's too
        return sum(len(word) - 2 for word in _commonest_numerals(code) & words)

    return max(["en", *languages_with_numbers()], key=evidence)


@cache
def _commonest_numerals(code: str) -> set[str]:
    verbalizer = verbalizer_for(code)
    numbers = [*range(21), *range(30, 101, 10), 1000] if verbalizer else []
    said = (verbalizer.numerals(number, "cardinal") for number in numbers if verbalizer)
    return {word for forms in said for form in forms for word in form.split()}


@lru_cache(100_000)
def _spellings(word: str, language: str) -> frozenset[str]:
    """The word, and its plainer spellings: in simplified characters, in Serbian's Latin letters,
    without the dots of ё, or without the vowel marks of Arabic and Hebrew."""
    if word.isascii():
        return frozenset([word])
    found = {word, word.replace("ё", "е"), _VOWEL_MARKS.sub("", word)}
    if _HAN.match(word) and language != "ja":
        found.update(converter(name)(word) for name in ("t2s", "tw2s", "hk2s"))
    if language in ("sr", "bs", "hr"):
        found.add(word.translate(_SERBIAN))
    return frozenset(found)


def _respelled(reference: str, hypothesis: str, language: str) -> str:
    verbalizers = [verbalizer_for(language)]
    if script_of(reference + hypothesis) != "Latin" and regex.search(
        "[a-z]", reference + hypothesis
    ):
        verbalizers.append(verbalizer_for("en"))  # English words cannot be taken for its own
    known = [verbalizer for verbalizer in dict.fromkeys(verbalizers) if verbalizer]
    said, written, found = split_words(reference), split_words(hypothesis), list[str]()
    for wanted, given in _stretches(said, written):
        found += _closest(wanted, given, language, known) if wanted != given else given
    # The stretches are judged apart, and the whole must be no worse for that.
    if found == written or Levenshtein.distance(said, found) > Levenshtein.distance(said, written):
        return hypothesis
    return reference if found == said else _SPACE_IN_UNSPACED.sub("", " ".join(found))


def _stretches(said: list[str], written: list[str]) -> Iterator[tuple[list[str], list[str]]]:
    """Both texts in short parts, which are cut where they agree for long enough."""
    if max(len(said), len(written)) <= 3 * CONTEXT:
        yield said, written
        return
    cuts = [(0, 0)]
    for kind, start, end, first, last in Levenshtein.opcodes(said, written).as_list():
        if kind == "equal" and end - start >= 2 * CONTEXT:
            cuts += [(start + CONTEXT, first + CONTEXT), (end - CONTEXT, last - CONTEXT)]
        elif kind == "equal" and max(end - cuts[-1][0], last - cuts[-1][1]) > LONGEST_STRETCH // 2:
            cuts.append(((start + end) // 2, (first + last) // 2))
    for (start, first), (end, last) in itertools.pairwise([*cuts, (len(said), len(written))]):
        parts = 1 + max(end - start, last - first) // LONGEST_STRETCH
        for part in range(parts):
            yield _share(said[start:end], part, parts), _share(written[first:last], part, parts)


def _share(words: list[str], part: int, parts: int) -> list[str]:
    return words[len(words) * part // parts : len(words) * (part + 1) // parts]


class _Arc(NamedTuple):
    """`written` is the text's own word. `said` and `loose` are words of a reading, and `joined`
    and `digits` stand for several written words. An arc with no word only joins two nodes."""

    word: str
    target: int
    kind: Literal["written", "said", "loose", "joined", "digits"]


class _Lattice:
    """A text's readings. Nodes 0 to len(words) lie between its written words."""

    def __init__(self, words: list[str], spans: Iterable[Span]) -> None:
        self.words = words
        self.arcs = [[_Arc(word, place + 1, "written")] for place, word in enumerate(words)] + [[]]
        self._built: dict[tuple[int, int, bool], int] = {}
        self._spans = list(spans)  # held, as the keys above are the ids of their parts
        for start, end, reading in self._spans:
            self.arcs[start].append(_Arc("", self._build(reading, end, False), "said"))

    def _node(self, arcs: list[_Arc]) -> int:
        self.arcs.append(arcs)
        return len(self.arcs) - 1

    def _build(self, reading: Reading, end: int, is_loose: bool) -> int:
        """The node from which this reading leads to `end`."""
        if (key := (id(reading), end, is_loose)) in self._built:
            return self._built[key]
        if isinstance(reading, Loose):
            node = self._build(reading.reading, end, True)
        elif isinstance(reading, list):
            starts = dict.fromkeys(self._build(choice, end, is_loose) for choice in reading)
            node = self._node([_Arc("", start, "said") for start in starts])
        elif isinstance(reading, tuple):
            node = end
            for part in reversed(reading):
                node = self._build(part, node, is_loose)
        else:
            node, words = end, reading.split()
            kind: Literal["said", "loose"] = "loose" if is_loose else "said"
            for word in reversed(words):
                node = self._node([_Arc(word, node, kind)])
            if len(words) > 1 and not _DIGIT.search(reading):  # German's numbers are one word
                self.arcs[node].append(_Arc("".join(words), end, kind))
        self._built[key] = node
        return node

    def spoken_words(self) -> set[str]:
        return {arc.word for arcs in self.arcs for arc in arcs if arc.kind in ("said", "loose")}

    def runs(self) -> Iterator[tuple[int, int]]:
        for start in range(len(self.words)):
            for end in range(start + 1, min(start + LONGEST_NUMBER, len(self.words)) + 1):
                yield start, end

    def join_words_of(self, other: "_Lattice") -> None:
        """Let "zwei tausend" be the other's "zweitausend"."""
        wanted = other.spoken_words()
        for start, end in self.runs() if wanted else ():
            word = "".join(self.words[start:end])
            if end - start > 1 and word in wanted and not _DIGIT.search(word):
                self.arcs[start].append(_Arc(word, end, "joined"))

    def add_digits(self, values: dict[str, int]) -> None:
        """Against a number in digits, a wrong one is one error, in however many words it comes."""
        for start, end in self.runs():
            if all(word in values for word in self.words[start:end]):
                digits = _in_digits([values[word] for word in self.words[start:end]])
                self.arcs[start].append(_Arc(digits, end, "digits"))


def _in_digits(values: list[int]) -> str:
    """As in 2, 100, 40, 1 for 241, and 19, 70 for 1970."""
    groups: list[int] = []
    for value in values:
        last, size = groups[-1] if groups else 0, 10 ** len(str(value))
        if last and value >= 10 and str(value).strip("0") == "1" and (low := last % value) > 0:
            is_factor = value > 10 or low == last
            groups[-1:] = [last - low + low * value] if is_factor else [last, value]
        elif last and value and last % size == 0:
            groups[-1] += value
        else:
            groups.append(value)
    return "".join(map(str, groups))


def _closest(
    said: list[str], written: list[str], language: str, verbalizers: list[Verbalizer]
) -> list[str]:
    """The hypothesis's words, by the readings of both sides that have the fewest edits."""
    reference, hypothesis = (
        _Lattice(words, (span for each in verbalizers for span in each.spans(words)))
        for words in (said, written)
    )
    has_readings = len(reference.arcs) + len(hypothesis.arcs) > len(said) + len(written) + 2
    if not has_readings and all(len(_spellings(word, language)) == 1 for word in said + written):
        return written
    reference.join_words_of(hypothesis)
    hypothesis.join_words_of(reference)
    for verbalizer in verbalizers if any(map(_DIGIT.search, said)) else ():
        hypothesis.add_digits(verbalizer.values)

    found, left_at = list[str](), 0
    for node, word in _best_path(reference, hypothesis, language):
        if word is not None:
            found += [word] * bool(word)
        elif node <= len(said):  # all of the reference's words up to here were said
            found += said[left_at:node]
        left_at = node if node <= len(said) else left_at
    return found


# The reference's node after a step, and what the step writes: None for the reference's own words.
_Step = tuple[int, str | None]


def _best_path(reference: _Lattice, hypothesis: _Lattice, language: str) -> list[_Step]:
    """Dijkstra's search over pairs of nodes. A reading of the reference must match whole."""
    last = len(reference.words)

    def is_same(wanted: _Arc, given: _Arc) -> bool:
        kinds = {wanted.kind, given.kind}
        if "digits" in kinds or ("loose" in kinds and kinds <= {"loose", "said"}):
            return False
        first, second = wanted.word, given.word
        return first in _spellings(second, language) or second in _spellings(first, language)

    def moves(node: int, other: int) -> Iterator[tuple[int, int, int, str | None]]:
        """Each one's cost, its two nodes and what it writes."""
        for given in hypothesis.arcs[other]:
            if not given.word:
                yield 0, node, given.target, ""
            elif node <= last and given.kind in ("written", "said", "loose"):
                yield ERROR + (given.kind != "written"), node, given.target, given.word
        for wanted in reference.arcs[node]:
            if not wanted.word:
                yield 0, wanted.target, other, None
                continue
            if wanted.kind == "written":
                yield ERROR, wanted.target, other, ""
            has_digits = bool(_DIGIT.search(wanted.word))
            for given in hypothesis.arcs[other]:
                if given.word and is_same(wanted, given):
                    yield 0, wanted.target, given.target, None
                elif given.word and wanted.kind == "written" and given.kind != "joined":
                    if given.kind == "digits" and (not has_digits or given.word == wanted.word):
                        continue
                    # Like is compared with like, for the CER and for whoever reads the errors.
                    is_unlike = has_digits != bool(_DIGIT.search(given.word))
                    cost = (
                        ERROR + 3 * is_unlike + (given.kind == "loose") + (given.kind != "written")
                    )
                    yield cost, wanted.target, given.target, given.word

    start, goal = (0, 0), (last, len(hypothesis.words))
    queue, costs = [(0, start)], {start: 0}
    came_by: dict[tuple[int, int], tuple[tuple[int, int], str | None]] = {}
    while (popped := heapq.heappop(queue))[1] != goal:
        cost, state = popped
        for more, node, other, word in moves(*state) if cost == costs[state] else ():
            if cost + more < costs.get((node, other), cost + more + 1):
                costs[node, other], came_by[node, other] = cost + more, (state, word)
                heapq.heappush(queue, (cost + more, (node, other)))
    steps, state = [], goal
    while state != start:
        steps.append((state[0], came_by[state][1]))
        state = came_by[state][0]
    return steps[::-1]
