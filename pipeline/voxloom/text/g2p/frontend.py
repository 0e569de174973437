"""Text to words with their readings, in any mix of languages."""

import itertools
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import regex

from voxloom.text import normalize, tags
from voxloom.text.g2p import english, espeak, heteronyms, ipa, normalize_en
from voxloom.text.g2p.lexicon import STAND_IN, Overrides, ReadingError
from voxloom.text.g2p.normalize_en import DOT
from voxloom.text.g2p.words import PAUSES, SILENT, Word
from voxloom.text.languages import language_code, language_tag

LONGEST_WORD = 1000
LONGEST_CONTEXT = 100  # pieces that a polyphone's reading may depend on
_HAN, _LATIN = regex.compile(r"\p{Han}"), regex.compile(r"\p{Latin}")
_ENGLISH = regex.compile(r"((?:[$£€][0-9.,]+ ?)?\p{Latin}(?:[^\p{Han}\d$£€¥]*\p{Latin})?)")
_PIECE = regex.compile(
    rf"(?:\p{{Latin}}{DOT})+(?:'s\b)?|\p{{Latin}}[\p{{Latin}}\p{{M}}]*(?:'\p{{Latin}}+)*|\S"
)
_OTHER_PIECE = regex.compile(
    r"[\p{L}\p{M}\p{N}\p{Sc}\p{Sm}%&@°]+(?:(?:['-]|(?<=\d)[.,:/](?=\d))[\p{L}\p{M}\p{N}%]+)*|\S"
)
_TOO_LONG = regex.compile(rf"(?<![\p{{Latin}}\d])[\p{{Latin}}\d]{{{LONGEST_WORD}}}")
_STAND_IN = regex.compile(STAND_IN)


class Reader:
    """Reads English and Mandarin itself, and other languages through espeak-ng.

    With `as_ipa`, espeak-ng gives the sounds of all languages, or with `pinyin` of all but
    Mandarin.
    """

    def __init__(
        self,
        as_ipa: bool = False,
        lexicon: Mapping[str, str] | None = None,
        tags: Literal["drop", "words"] = "drop",
        pinyin: bool = False,
    ) -> None:
        self._as_ipa, self._tags, self._pinyin = as_ipa, tags, pinyin
        self._lexicon = {_clean(word): reading for word, reading in (lexicon or {}).items()}
        self._longest = max(map(len, self._lexicon), default=0)

    def read(self, text: str, language: str = "", by_word: bool = True) -> list[Word]:
        """`language` is for text outside marks such as [FR]…[FR]. Without `by_word`, which is
        quicker, the sounds are the same but may be paired with a neighbouring word."""
        if found := _TOO_LONG.search(text):
            raise ReadingError(
                f'"{found[0][:20]}…" has {LONGEST_WORD:,} letters or digits in a row. Add spaces.'
            )
        overrides = Overrides(
            lambda words: Reader(self._as_ipa, pinyin=self._pinyin).read(words, language)
        )
        text = overrides.without_markup(_STAND_IN.sub("\ue000", _clean(text)))
        text = tags.spoken_part(text, self._tags == "words")
        words: list[Word] = []
        for code, part in tags.by_language(text, language):
            part = overrides.without_entries(" ".join(part.split()), self._lexicon, self._longest)
            words += self._in_one_language(part, code, overrides, by_word)
        for index, (before, word) in enumerate(itertools.pairwise(words), start=1):
            if before.kind == word.kind == "pinyin":
                words[index] = word._replace(is_joined=True)
        return words

    def _in_one_language(
        self, text: str, language: str, overrides: Overrides, by_word: bool
    ) -> list[Word]:
        code, voice = language_code(language), language_tag(language)
        has_pinyin = self._pinyin or not self._as_ipa
        if code not in ("", "en", "zh") or (code == "zh" and not has_pinyin):
            return espeak.with_readings(list(_unread(text, overrides)), voice, by_word)
        if self._as_ipa:
            said = (
                _spelled_out(text, code, overrides) if has_pinyin else normalize_en.spell_out(text)
            )
            accent = voice if code == "en" and "-" in voice else "en-us"
            runs = itertools.groupby(
                _words(said, overrides), lambda w: has_pinyin and w.kind == "pinyin"
            )
            return [
                word
                for is_own, run in runs
                for word in (run if is_own else espeak.with_readings(list(run), accent, by_word))
            ]
        spelled = _spelled_out(text, code, overrides)
        return [_in_arpabet(word) for word in _words(spelled, overrides)]


def _clean(text: str) -> str:
    return " ".join(normalize.standard_forms(text, False).replace("\u2019", "'").split())


def _in_arpabet(word: Word) -> Word:
    phones = word.kind == "ipa" and ipa.as_arpabet(word.reading)
    return word._replace(reading=phones, kind="arpabet") if phones else word


def _spelled_out(text: str, language: str, overrides: Overrides) -> str:
    """A number is read in Mandarin where a Han character is beside it, with no word between."""
    han = {ord(stand_in) for stand_in, written in overrides.written.items() if _HAN.search(written)}

    def has_han(part: str) -> bool:
        return bool(_HAN.search(part)) or not han.isdisjoint(map(ord, part))

    if not has_han(text) and (language != "zh" or _LATIN.search(text)):
        return normalize_en.spell_out(text)
    from voxloom.text.g2p import mandarin, normalize_zh  # they take a second to load

    said, english_run, parts = [], "", _ENGLISH.split(normalize_zh.prepared(text))
    for index, part in enumerate(parts):
        if index % 2 == 0 and (has_han(part) or len(parts) == 1):
            said += [normalize_en.spell_out(english_run), mandarin.spell_out(part)]
            english_run = ""
        else:
            english_run += part
    return " ".join([*said, normalize_en.spell_out(english_run)])


def _words(text: str, overrides: Overrides) -> Iterator[Word]:
    pieces = _PIECE.findall(text)
    written = [overrides.written.get(piece, piece) for piece in pieces]
    lower, syllables = [piece.lower() or "," for piece in written], _syllables(written)
    is_shouted = text.isupper() and sum(len(piece) > 1 for piece in pieces) > 1
    for index, piece in enumerate(pieces):
        if piece in overrides.words:
            yield from overrides.words[piece]
        elif _HAN.match(piece):
            yield Word(piece, syllables[index], "pinyin" if syllables[index] else "unspeakable")
        elif _LATIN.match(piece) and english.plain(letters := piece.replace(DOT, "")).isascii():
            is_spelled = DOT in piece or _is_the_letter_a(pieces, index)
            is_spelled = is_spelled or (not is_shouted and _is_initials(pieces, index))
            reading = None if is_spelled else heteronyms.reading(lower, index)
            reading = reading or english.reading(letters, is_spelled)
            yield Word(piece.replace(DOT, "."), reading, "arpabet")
        else:
            yield from _no_word(piece)


def _unread(text: str, overrides: Overrides) -> Iterator[Word]:
    for piece in _OTHER_PIECE.findall(text):
        if piece in overrides.words:
            yield from overrides.words[piece]
        elif unicodedata.category(piece[0])[0] in "LMN" or _is_read_as_a_word(piece[0]):
            yield Word(piece, "", "ipa")
        elif unicodedata.category(piece)[0] == "P" and piece not in PAUSES:
            yield from _no_word("." if regex.match(r"\p{Sentence_Terminal}", piece) else " ")
        else:
            yield from _no_word(piece)


def _is_read_as_a_word(sign: str) -> bool:
    return sign in "%&@°" or unicodedata.category(sign) in ("Sc", "Sm")


def _no_word(piece: str) -> Iterator[Word]:
    if piece in PAUSES:
        yield Word(piece, piece, "mark")
    elif piece.strip() and not SILENT.fullmatch(piece):
        yield Word(piece, "", "unspeakable")


def _syllables(pieces: Sequence[str]) -> dict[int, str]:
    """The pinyin of each piece that is a Han character."""
    found, first = dict[int, str](), 0
    for end, piece in enumerate(pieces, start=1):
        if piece not in ("。", "!", "?") and end - first < LONGEST_CONTEXT and end < len(pieces):
            continue
        if _HAN.search(sentence := "".join(sentence_pieces := pieces[first:end])):
            from voxloom.text.g2p import polyphones

            readings = [*polyphones.readings(sentence), ""]
            starts = itertools.accumulate(map(len, sentence_pieces[:-1]), initial=0)
            found |= {index: readings[start] for index, start in enumerate(starts, start=first)}
        first = end
    return found


def _is_the_letter_a(pieces: Sequence[str], index: int) -> bool:
    """An "a" is a letter, not the article, among single letters of its case or before a pause."""
    if pieces[index] not in ("A", "a"):
        return False
    before = pieces[index - 1] if index else ""
    after = pieces[index + 1] if index + 1 < len(pieces) else "."
    letters = [piece for piece in (before, after) if len(piece) == 1 and _LATIN.match(piece)]
    is_among_letters = any(piece.isupper() == pieces[index].isupper() for piece in letters)
    is_a_label = pieces[index] == "A" and before.isalpha() and not before.isupper()  # plan A works
    return is_among_letters or is_a_label or after in PAUSES or bool(_HAN.match(after))


def _is_initials(pieces: Sequence[str], index: int) -> bool:
    """Capitals among others are a shout or a heading: "TELL US", but "the US"."""
    beside = (*pieces[max(0, index - 1) : index], *pieces[index + 1 : index + 2])
    is_shouted = any(piece.isupper() and english.is_plain_word(piece) for piece in beside)
    return english.is_initials(pieces[index]) and not is_shouted
