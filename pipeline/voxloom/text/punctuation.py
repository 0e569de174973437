"""Give a transcript the capitals and punctuation of a model's transcript of the same audio.

The words stay the transcript's own. Only their case and the marks around them are taken over.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import kaldialign
import regex

from voxloom.text.normalize import lower_case
from voxloom.text.tags import TAG
from voxloom.text.words import UNSPACED

SENTENCE_ENDS, OPENING = ".?!。？！।؟", "¿¡"
MARKS = f"{SENTENCE_ENDS},;:，、；：،؛"
USUAL_SHARE = 0.5  # of a corpus's rows have capitals or punctuation, if it is written with them
_LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED}]]"
_WORD = regex.compile(
    rf"{TAG.pattern}(*SKIP)(*FAIL)|[{UNSPACED}]\p{{M}}*|{_LETTER}+(?:['’.,:/-]{_LETTER}+)*",
    regex.V1 | regex.I,
)
_PUNCTUATION = regex.compile(r"[\p{P}--['’\-]]", regex.V1)
_GAP = ""


class Lacks(NamedTuple):
    """What a transcript, or a corpus, is written without."""

    capitals: bool
    punctuation: bool

    @classmethod
    def of(cls, text: str) -> "Lacks":
        spoken = TAG.sub("", text)
        has_words = any(map(str.isalnum, spoken))
        return cls(
            spoken.isupper() or spoken.islower(), has_words and not _PUNCTUATION.search(spoken)
        )

    @classmethod
    def of_corpus(cls, texts: Iterable[str]) -> "Lacks":
        rows = capitals = punctuation = 0
        for text in filter(_WORD.search, texts):
            lacks = cls.of(text)
            rows, capitals, punctuation = rows + 1, capitals + lacks[0], punctuation + lacks[1]
        return cls(capitals > USUAL_SHARE * rows, punctuation > USUAL_SHARE * rows)

    def __and__(self, other: "Lacks") -> "Lacks":
        return Lacks(self.capitals and other.capitals, self.punctuation and other.punctuation)


@dataclass(frozen=True)
class _Word:
    text: str
    before: str  # an opening mark
    after: str  # a mark
    is_first: bool  # of a sentence


def _model_words(hypothesis: str) -> Iterator[_Word]:
    matches, is_first, end = list(_WORD.finditer(hypothesis)), True, 0
    for match, following in zip(matches, [*matches[1:], None], strict=False):
        between = hypothesis[match.end() : following.start() if following else None]
        # Dots in a row mark a hesitation, which says nothing of the sentence.
        marks = [] if ".." in between and following else [m for m in between if m in MARKS]
        opening = [mark for mark in hypothesis[end : match.start()] if mark in OPENING]
        word = _Word(match[0], "".join(opening[-1:]), "".join(marks[:1]), is_first)
        yield word
        is_first, end = bool(word.after) and word.after in SENTENCE_ENDS, match.end()


def _aligned(words: list[str], hypothesis: str, language: str) -> list[_Word | None]:
    """The model's word for each of the transcript's, where it has one."""
    theirs = list(_model_words(hypothesis))
    keys = [[lower_case(w, language) for w in side] for side in (words, [w.text for w in theirs])]
    pairs, remaining, found = kaldialign.align(*keys, _GAP), iter(theirs), []
    for ours, other in pairs:
        word = None if other == _GAP else next(remaining)
        if ours != _GAP:
            found.append(word)
    return found


class Restorer:
    """Restores one corpus. `learn` sees all of its rows first, for words that the model missed."""

    def __init__(self) -> None:
        self._spellings = defaultdict[str, Counter[str]](Counter)

    def learn(self, text: str, hypothesis: str, language: str) -> None:
        """Count how the model spells each word inside a sentence, such as "I" or a German noun."""
        words = [match[0] for match in _WORD.finditer(text)]
        for word, theirs in zip(words, _aligned(words, hypothesis, language), strict=True):
            key = lower_case(word, language)
            if theirs and not theirs.is_first and lower_case(theirs.text, language) == key:
                self._spellings[key][theirs.text] += 1

    def restore(self, text: str, hypothesis: str, lacks: Lacks, language: str) -> str:
        matches, theirs = list(_WORD.finditer(text)), list(_model_words(hypothesis))
        aligned = _aligned([match[0] for match in matches], hypothesis, language)
        parts, end, is_first = [], 0, True
        for number, (match, other) in enumerate(zip(matches, aligned, strict=True)):
            word, between, before, after = match[0], text[end : match.start()], "", ""
            is_first = is_first or any(mark in SENTENCE_ENDS for mark in between)
            if lacks.capitals:
                word = self._cased(lower_case(word, language), other, language)
                is_capital = is_first and (number or not theirs or not theirs[0].text.islower())
                word = word[0].title() + word[1:] if is_capital else word
            if lacks.punctuation and theirs:
                before, after = (other.before, other.after) if other else ("", "")
                after = theirs[-1].after if number == len(matches) - 1 else after
            parts += [between, before, word, after]
            end, is_first = match.end(), bool(after) and after in SENTENCE_ENDS
        return "".join([*parts, text[end:]])

    def _cased(self, word: str, theirs: _Word | None, language: str) -> str:
        if theirs and not theirs.is_first and lower_case(theirs.text, language) == word:
            return theirs.text
        # In a tie, the same one whatever order the rows came in.
        seen = self._spellings.get(word)
        return max(seen, key=lambda spelling: (seen[spelling], spelling)) if seen else word
