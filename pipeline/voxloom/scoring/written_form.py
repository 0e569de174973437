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
    """Each hypothesis, respelled. An unnamed language is guessed from the number words."""

    @cache
    def guessed(script: str) -> str:
        unnamed = (row for row in utterances if not is_language(row.language))
        return _language_of([row for row in unnamed if row.script == script], script)

    def respell(row: Transcripts) -> str:
        if row.hypothesis in ("", row.reference):
            return row.hypothesis
        language = language_code(row.language) if is_language(row.language) else guessed(row.script)
        return _respelled(row.reference, row.hypothesis, language)

    return [respell(row) for row in utterances]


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
    if not (verbalizer := verbalizer_for(code)):
        return set()
    numbers = [*range(21), *range(30, 101, 10), 1000]
    numerals = (verbalizer.numerals(number, "cardinal") for number in numbers)
    return {word for forms in numerals for form in forms for word in form.split()}


@lru_cache(100_000)
def _spellings(word: str, language: str) -> frozenset[str]:
    """The word, and its plainer spellings: in simplified characters, in Serbian's Latin letters,
    without the dots of ё, or without the vowel marks of Arabic and Hebrew."""
    if word.isascii():
        return frozenset([word])
    spellings = {word, word.replace("ё", "е"), _VOWEL_MARKS.sub("", word)}
    if _HAN.match(word) and language != "ja":
        spellings.update(converter(name)(word) for name in ("t2s", "tw2s", "hk2s"))
    if language in ("sr", "bs", "hr"):
        spellings.add(word.translate(_SERBIAN))
    return frozenset(spellings)


def _respelled(reference: str, hypothesis: str, language: str) -> str:
    verbalizers = [verbalizer_for(language)]
    both = reference + hypothesis
    if script_of(both) != "Latin" and regex.search("[a-z]", both):
        verbalizers.append(verbalizer_for("en"))  # English words cannot be taken for its own
    known = [verbalizer for verbalizer in dict.fromkeys(verbalizers) if verbalizer]
    ref, hyp, result = split_words(reference), split_words(hypothesis), list[str]()
    for ref_part, hyp_part in _stretches(ref, hyp):
        is_same = ref_part == hyp_part
        result += hyp_part if is_same else _closest(ref_part, hyp_part, language, known)
    # Stretches are respelled separately, so check that the whole has not become worse.
    if result == hyp or Levenshtein.distance(ref, result) > Levenshtein.distance(ref, hyp):
        return hypothesis
    return reference if result == ref else _SPACE_IN_UNSPACED.sub("", " ".join(result))


def _stretches(ref: list[str], hyp: list[str]) -> Iterator[tuple[list[str], list[str]]]:
    """Both texts in short aligned parts, split where they agree for long enough."""
    if max(len(ref), len(hyp)) <= 3 * CONTEXT:
        yield ref, hyp
        return
    cuts = [(0, 0)]
    for kind, start, end, first, last in Levenshtein.opcodes(ref, hyp).as_list():
        if kind == "equal" and end - start >= 2 * CONTEXT:
            cuts += [(start + CONTEXT, first + CONTEXT), (end - CONTEXT, last - CONTEXT)]
        elif kind == "equal" and max(end - cuts[-1][0], last - cuts[-1][1]) > LONGEST_STRETCH // 2:
            cuts.append(((start + end) // 2, (first + last) // 2))
    for (start, first), (end, last) in itertools.pairwise([*cuts, (len(ref), len(hyp))]):
        parts = 1 + max(end - start, last - first) // LONGEST_STRETCH
        for part in range(parts):
            yield _slice(ref[start:end], part, parts), _slice(hyp[first:last], part, parts)


def _slice(words: list[str], part: int, parts: int) -> list[str]:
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
        spoken = other.spoken_words()
        for start, end in self.runs() if spoken else ():
            word = "".join(self.words[start:end])
            if end - start > 1 and word in spoken and not _DIGIT.search(word):
                self.arcs[start].append(_Arc(word, end, "joined"))

    def add_digits(self, values: dict[str, int]) -> None:
        """Add digit forms, so that a wrong number is one error however many words it has."""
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
    ref: list[str], hyp: list[str], language: str, verbalizers: list[Verbalizer]
) -> list[str]:
    """The hypothesis's words, by the readings of both sides that have the fewest edits."""
    reference, hypothesis = (
        _Lattice(words, (span for each in verbalizers for span in each.spans(words)))
        for words in (ref, hyp)
    )
    has_readings = len(reference.arcs) + len(hypothesis.arcs) > len(ref) + len(hyp) + 2
    if not has_readings and all(len(_spellings(word, language)) == 1 for word in ref + hyp):
        return hyp
    reference.join_words_of(hypothesis)
    hypothesis.join_words_of(reference)
    for verbalizer in verbalizers if any(map(_DIGIT.search, ref)) else ():
        hypothesis.add_digits(verbalizer.values)

    result, left_at = list[str](), 0
    for node, word in _best_path(reference, hypothesis, language):
        if word is not None:
            result += [word] * bool(word)
        elif node <= len(ref):  # the reference's words up to here all matched
            result += ref[left_at:node]
        left_at = node if node <= len(ref) else left_at
    return result


# The reference's node after a step, and what the step writes: None for the reference's own words.
_Step = tuple[int, str | None]


def _best_path(reference: _Lattice, hypothesis: _Lattice, language: str) -> list[_Step]:
    """Dijkstra's search over pairs of nodes. A reading of the reference must match whole."""
    last = len(reference.words)

    def is_same(ref_arc: _Arc, hyp_arc: _Arc) -> bool:
        kinds = {ref_arc.kind, hyp_arc.kind}
        if "digits" in kinds or ("loose" in kinds and kinds <= {"loose", "said"}):
            return False
        first, second = ref_arc.word, hyp_arc.word
        return first in _spellings(second, language) or second in _spellings(first, language)

    def moves(node: int, other: int) -> Iterator[tuple[int, int, int, str | None]]:
        """Each one's cost, its two nodes and what it writes."""
        for hyp_arc in hypothesis.arcs[other]:
            if not hyp_arc.word:
                yield 0, node, hyp_arc.target, ""
            elif node <= last and hyp_arc.kind in ("written", "said", "loose"):
                yield ERROR + (hyp_arc.kind != "written"), node, hyp_arc.target, hyp_arc.word
        for ref_arc in reference.arcs[node]:
            if not ref_arc.word:
                yield 0, ref_arc.target, other, None
                continue
            if ref_arc.kind == "written":
                yield ERROR, ref_arc.target, other, ""
            has_digits = bool(_DIGIT.search(ref_arc.word))
            for hyp_arc in hypothesis.arcs[other]:
                if hyp_arc.word and is_same(ref_arc, hyp_arc):
                    yield 0, ref_arc.target, hyp_arc.target, None
                elif hyp_arc.word and ref_arc.kind == "written" and hyp_arc.kind != "joined":
                    is_other_number = has_digits and hyp_arc.word != ref_arc.word
                    if hyp_arc.kind == "digits" and not is_other_number:
                        continue
                    # Like is compared with like, for the CER and for whoever reads the errors.
                    is_unlike = has_digits != bool(_DIGIT.search(hyp_arc.word))
                    extra = 3 * is_unlike + (hyp_arc.kind == "loose") + (hyp_arc.kind != "written")
                    yield ERROR + extra, ref_arc.target, hyp_arc.target, hyp_arc.word

    start, goal = (0, 0), (last, len(hypothesis.words))
    queue, costs = [(0, start)], {start: 0}
    backpointers: dict[tuple[int, int], tuple[tuple[int, int], str | None]] = {}
    while (popped := heapq.heappop(queue))[1] != goal:
        cost, state = popped
        for move_cost, node, other, word in moves(*state) if cost == costs[state] else ():
            if cost + move_cost < costs.get((node, other), cost + move_cost + 1):
                costs[node, other], backpointers[node, other] = cost + move_cost, (state, word)
                heapq.heappush(queue, (cost + move_cost, (node, other)))
    steps, state = [], goal
    while state != start:
        steps.append((state[0], backpointers[state][1]))
        state = backpointers[state][0]
    return steps[::-1]
