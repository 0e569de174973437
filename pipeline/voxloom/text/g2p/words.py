"""A word with its reading, and the phonemes of a run of them."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import regex

from voxloom.text.g2p import english, ipa

BREAK = "▁"  # between words
PAUSES = {",": ",", "、": ",", ";": ",", ":": ",", "—": ",", "–": ",", "(": ",", ")": ","}
PAUSES |= {".": ".", "。": ".", "?": "?", "!": "!"}
ENDS = set(".?!")
SILENT = regex.compile(r"[\p{Pi}\p{Pf}\p{Ps}\p{Pe}\p{Pd}\"'_/|*·~¡¿]")  # they only separate words


class Word(NamedTuple):
    """A word, a Han character, a punctuation mark, or a pause whose reading is its seconds."""

    text: str
    reading: str
    kind: Literal["arpabet", "pinyin", "ipa", "mark", "pause", "unspeakable"]
    is_joined: bool = False  # to the word before it, with no break
    is_given: bool = False  # by the user

    @property
    def is_spoken(self) -> bool:
        return self.kind in ("arpabet", "pinyin", "ipa")


class Spoken(NamedTuple):
    """A text's phonemes, pauses and word breaks, and the characters that have no reading."""

    units: list[str]
    unspeakable: list[str]


def by_sentence(words: Sequence[Word]) -> list[list[Word]]:
    """The spoken words of each."""
    runs = itertools.groupby(words, lambda word: PAUSES.get(word.reading) in ENDS)
    sentences = ([word for word in run if word.is_spoken] for _, run in runs)
    return list(filter(None, sentences))


def units_of(
    words: Sequence[Word], as_ipa: bool, with_tones: bool = False
) -> list[tuple[str, int | None]]:
    """Each unit, and the place of the word that it is a sound of."""
    found: list[tuple[str, int | None]] = []
    gap, last = " " if as_ipa else BREAK, None
    for index, (word, sounds) in enumerate(zip(words, _sounds(words), strict=True)):
        if word.is_spoken:
            if last and not word.is_joined and (as_ipa or last.is_spoken):
                found.append((gap, None))
            if as_ipa and word.kind != "ipa":
                tone = [unit for unit in sounds[-1:] if with_tones and unit in ipa.TONES]
                sounds = [*ipa.as_ipa(sounds), *tone]
            found += [(gap, None) if unit == " " else (unit, index) for unit in sounds]
            last = word
        elif word.kind != "unspeakable" and last:
            mark = PAUSES.get(word.reading, ",")
            if last.is_spoken or (mark in ENDS and found[-1][0] not in ENDS):
                kept = word.reading if as_ipa and word.reading in ";:" else mark
                found[len(found) - (not last.is_spoken) :] = [(kept, None)]
            last = word
    return found


def _sounds(words: Sequence[Word]) -> Iterator[list[str]]:
    for kind, run in itertools.groupby(words, lambda word: word.kind):
        if kind == "pinyin":
            from voxloom.text.g2p import mandarin  # its dictionaries take a second to load

            yield from mandarin.units_of([("" if w.is_given else w.text, w.reading) for w in run])
        else:
            for word in run:
                yield english.units_of(word.reading) if kind == "arpabet" else list(word.reading)
