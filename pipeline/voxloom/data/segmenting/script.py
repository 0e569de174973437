"""A transcript's words as they are written, and the tokens that a CTC model hears for each."""

from collections.abc import Iterable, Iterator
from functools import lru_cache

import regex

from voxloom.data.segmenting.pieces import CLAUSE, SENTENCE, WORD, Piece, ending_of, spaced
from voxloom.text.reading.aloud import likely_language, read_aloud
from voxloom.text.reading.english import plain
from voxloom.text.reading.english_numbers import TITLES
from voxloom.text.stored import SPACE
from voxloom.text.tokenizer import UNKNOWN, Tokenizer
from voxloom.text.units import UNSPACED

_WORD = regex.compile(
    rf"(?:[\p{{Ps}}\p{{Pi}}]*[{UNSPACED}]\p{{M}}*[\p{{Po}}\p{{Pe}}\p{{Pf}}]*"
    rf"|(?:(?!--)[^\s{UNSPACED}—])+(?:—|--)*|\S) ?"
)
_SPOKEN = regex.compile(r"[\p{L}\p{N}&%+=]")
_OPENS_LOWER = regex.compile(r"\P{L}{0,3}\p{Ll}")
# A full stop that ends no sentence.
_SHORTENED = regex.compile(rf"\P{{L}}*((?!etc)(?i:{'|'.join(TITLES)}|e\.g|i\.e)|[A-HJ-Z])\. ?")
# Numbers, signs, initials and words with no vowel can be read in many ways.
_UNSURE = regex.compile(r"[\p{N}\p{S}&%@]|\p{L}\.\p{L}|\b[b-df-hj-np-tv-xzB-DF-HJ-NP-TV-XZ]{2,}\b")
_CAPITALS = regex.compile(r"\P{L}*\p{Lu}{2,5}s?\P{L}*")


def words_of(passages: Iterable[Piece]) -> list[Piece]:
    """A passage is a line or a cue. Its last word ends at least what the passage does."""
    words: list[Piece] = []
    for passage in passages:
        opening, known = "", len(words)
        for text in _WORD.findall(spaced(" ".join(passage.text.split()))):
            if _SPOKEN.search(text):
                words.append(Piece(opening + text, speaker=passage.speaker, ending=_ending(text)))
                opening = ""
            elif len(words) > known:  # a mark that stands alone
                words[-1] = words[-1]._replace(
                    text=(own := words[-1].text + text), ending=_ending(own)
                )
            else:
                opening += text
        if len(words) > known:
            words[-1] = words[-1]._replace(ending=min(words[-1].ending, passage.ending))
    return list(_in_context(words))


def _ending(word: str) -> int:
    ending = ending_of(word)
    return WORD if ending == SENTENCE and _SHORTENED.fullmatch(word) else ending


def _in_context(words: list[Piece]) -> Iterator[Piece]:
    has_capitals = any(not word.text.islower() for word in words)
    for word, after in zip(words, [*words[1:], Piece("")], strict=False):
        if word.speaker != after.speaker:
            yield word._replace(ending=SENTENCE)
        elif word.ending == SENTENCE and has_capitals and _OPENS_LOWER.match(after.text):
            yield word._replace(ending=CLAUSE)  # "Stop!" he said.
        else:
            yield word


def space_of(tokenizer: Tokenizer) -> int | None:
    return tokenizer.symbols.index(SPACE) if SPACE in tokenizer.symbols else None


def spelled(
    words: list[Piece], tokenizer: Tokenizer, language: str
) -> list[tuple[list[int], bool]]:
    """Each word's tokens, and whether they are only a guess at how it is read."""
    space = space_of(tokenizer)
    has_lower_case = any(word.text != word.text.upper() for word in words)

    language = language or likely_language("".join(word.text for word in words))

    def encode(text: str) -> list[int]:
        return [token for token in tokenizer.encode(text, language) if token != space]

    @lru_cache(50_000)
    def spell(text: str) -> tuple[list[int], bool]:
        tokens, said = encode(text), read_aloud(text, language)
        # A model that writes digits needs no number spelled out.
        if said != text and (UNKNOWN in tokens or not tokens or not regex.search(r"\d", text)):
            tokens = encode(said)
        if UNKNOWN in tokens:
            tokens = encode(plain(said))
        is_unsure = (
            said != text or _UNSURE.search(text) or (has_lower_case and _CAPITALS.fullmatch(text))
        )
        known = [token for token in tokens if token != UNKNOWN]
        return known or [UNKNOWN] * len(text), bool(known and is_unsure)

    return [spell(word.text.strip()) for word in words]
