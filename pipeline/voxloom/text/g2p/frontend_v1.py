"""`tokens.reading: 1`. Runs that began with it train on its phonemes, so it must not change."""

import unicodedata
from collections.abc import Iterator

import regex

from voxloom.text.g2p import english, espeak, normalize_en
from voxloom.text.g2p.words import BREAK, PAUSES, SILENT, Spoken
from voxloom.text.languages import language_code, language_tag
from voxloom.text.tags import by_language

_INVISIBLE = regex.compile(r"[\p{Cf}\p{Variation_Selector}]")
_HAN, _LATIN = regex.compile(r"\p{Han}"), regex.compile(r"\p{Latin}")
_ENGLISH = regex.compile(r"(\p{Latin}(?:[^\p{Han}\d$£€¥]*\p{Latin})?)")
_PIECE = regex.compile(r"\p{Han}+|\p{Latin}[\p{Latin}\p{M}]*(?:'\p{Latin}+)*|\S")


def phonemize(text: str, language: str = "") -> Spoken:
    """`language` is for text outside marks such as [FR]…[FR]. English and Mandarin need neither."""
    units: list[str] = []
    unspeakable: list[str] = []
    for code, part in by_language(clean(text), language):
        if language_code(code) in ("", "en", "zh"):
            words = _words(_spelled_out(part, language_code(code)))
        else:
            ipa = espeak.to_ipa(part, language_tag(code))
            words = ([PAUSES.get(c, c) for c in w if not _is_silent(c)] for w in ipa.split())
        for word in words:
            if isinstance(word, str):
                unspeakable.append(word)
            elif word and word[0] in PAUSES:
                units += word[: bool(units) and units[-1] not in PAUSES]
            elif word:
                units += [BREAK] * (bool(units) and units[-1] not in PAUSES) + word
    return Spoken(units, unspeakable)


def clean(text: str) -> str:
    text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text))
    return " ".join(text.replace("\u2019", "'").replace("\u2044", "/").split())


def as_ipa(text: str, language: str) -> Spoken:
    unspeakable = [char for char in text if unicodedata.category(char) in ("So", "Co", "Cn")]
    ipa = " ".join(_through_espeak(part, code) for code, part in by_language(clean(text), language))
    return Spoken(list(" ".join(ipa.split())), [char for char in unspeakable if char != "°"])


def _through_espeak(text: str, language: str) -> str:
    if (language := language_tag(language)) not in ("", "en", "en-us"):
        return espeak.to_ipa(text, language)
    text = regex.sub(" ([.?!,;:…])", r"\1", normalize_en.spell_out_numbers(text))
    return espeak.to_ipa(text.lower(), "en-us")


def _is_silent(char: str) -> bool:
    return char not in PAUSES and bool(SILENT.fullmatch(char))


def _spelled_out(text: str, language: str) -> str:
    """A number is read in Mandarin where a Han character is beside it, with no word between."""
    if not _HAN.search(text) and (language != "zh" or _LATIN.search(text)):
        return normalize_en.spell_out_numbers(text)
    from voxloom.text.g2p import mandarin  # its dictionaries take a second to load

    said, english_run = [], ""
    for index, part in enumerate(_ENGLISH.split(text.replace("°C", "℃"))):
        if index % 2 == 0 and (_HAN.search(part) or part == text):
            said += [normalize_en.spell_out_numbers(english_run), mandarin.spell_out(part)]
            english_run = ""
        else:
            english_run += part
    return " ".join([*said, normalize_en.spell_out_numbers(english_run)])


def _words(text: str) -> Iterator[list[str] | str]:
    """A list of units for each word or pause, and a string for each piece with no reading."""
    pieces = _PIECE.findall(regex.sub(r"(?<=\p{Han}) (?=\p{Han})", "", text))
    for index, piece in enumerate(pieces):
        if _HAN.match(piece):
            from voxloom.text.g2p import mandarin

            readings = mandarin.usual_readings(piece)
            syllables = mandarin.units_of([*zip(piece, readings, strict=True)])
            yield from (char for char, units in zip(piece, syllables, strict=True) if not units)
            yield [unit for syllable in syllables for unit in syllable]
        elif _LATIN.match(piece) and english.plain(piece).isascii():
            yield english.units_of(english.usual_reading(piece, _is_the_letter_a(pieces, index)))
        elif piece in PAUSES:
            yield [PAUSES[piece]]
        elif not _is_silent(piece):
            yield piece


def _is_the_letter_a(pieces: list[str], index: int) -> bool:
    """An "a" is a letter, not the article, beside another single letter or before a pause."""
    before, after = pieces[index - 1 : index], pieces[index + 1 : index + 2]
    beside_letter = any(len(p) == 1 and p.isalpha() for p in before + after)
    return pieces[index] in "Aa" and (beside_letter or not after or after[0] in PAUSES)
