"""Readings that the user gives: in a lexicon, or in the text as [word](reading) and [pause 1s]."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import regex

from voxloom.text.g2p import english, ipa
from voxloom.text.g2p.words import Word
from voxloom.util.errors import VoxloomError, count

MOST_ENTRIES, LONGEST_ENTRY, LONGEST_PAUSE, USUAL_PAUSE = 500_000, 200, 60, 0.5
STAND_IN = r"[\U000F0000-\U000FFFFD]"  # private characters, each in the place of a given reading
_FIRST_STAND_IN, _STAND_INS = 0xF0000, 0xFFFE
_LENGTH = r"(?<amount>[0-9]*[.,]?[0-9]+) ?(?<unit>ms|s)?"
_MARKUP = regex.compile(
    r"\[(?<word>[^\[\]]{1,200})\]\((?<reading>[^()]{1,400})\)"
    rf"|\[pause(?:[ :=]+{_LENGTH})?\]|<break(?: time=[\"']{_LENGTH}[\"'])? ?/?>",
    regex.I,
)
_TOKEN = regex.compile(r"[^\W\p{Han}]+|\S")
_HAN = regex.compile(r"\p{Han}+")
_SYLLABLE = regex.compile(r"[a-zêv]{1,6}[1-5]")
_PHONE = regex.compile(r"([A-Z]{1,2})([012]?)")
_HEADERS = {"word", "words", "text", "term", "grapheme"}


class ReadingError(VoxloomError):
    """A text, or a reading or pause in it, that cannot be used."""


def as_written(text: str) -> str:
    """Without its readings and pauses."""
    return _MARKUP.sub(lambda found: found["word"] or " ", text)


def words_for(word: str, reading: str) -> list[Word] | None:
    """None if the reading is no phonemes, but other words to say."""
    if len(reading) > 2 and reading[0] == reading[-1] == "/":
        return [Word(word, reading[1:-1].strip(), "ipa", is_given=True)]
    if (is_han := _HAN.fullmatch(word)) and not _HAN.search(reading):
        from pypinyin.contrib.tone_convert import to_tone3

        reading = " ".join(part if part.isascii() else to_tone3(part) for part in reading.split())
    parts = reading.split()
    phones = [_PHONE.fullmatch(part) for part in parts]
    is_phone = [bool(phone and phone[1] in ipa.ARPABET) for phone in phones]
    if all(is_phone) and any(part.rstrip("012") in ipa.VOWELS for part in parts):
        return [Word(word, reading, "arpabet", is_given=True)]
    if any(is_phone) and any(phone and phone[2] for phone in phones):
        raise ReadingError(f'"{reading}" is not ARPAbet, which is written as in L IH1 V.')
    syllables = reading.lower().replace("u:", "v").replace("ü", "v").split()
    if not any(map(_is_pinyin, syllables)):
        return None
    if wrong := [syllable for syllable in syllables if not _is_pinyin(syllable)]:
        raise ReadingError(f'"{wrong[0]}" is no pinyin syllable with a tone from 1 to 5.')
    if is_han and len(word) != len(syllables):
        raise ReadingError(
            f'"{word}" has {count(len(word), "character")}, and its reading has '
            f"{count(len(syllables), 'syllable')}. Give one for each, with spaces between."
        )
    texts = list(word) if is_han else [word] + [""] * (len(syllables) - 1)
    return [Word(a, b, "pinyin", is_given=True) for a, b in zip(texts, syllables, strict=True)]


def _is_pinyin(syllable: str) -> bool:
    if not _SYLLABLE.fullmatch(syllable):
        return False
    from voxloom.text.g2p import mandarin

    return syllable[:-1] in mandarin.syllables()


def parse_lexicon(lines: Iterable[tuple[str, str]]) -> dict[str, str]:
    """`lines` are each one's source and text."""
    found: dict[str, str] = {}
    examples: dict[bool, str] = {}  # of lines with a separator, and of those with only spaces
    for source, line in lines:
        if line.startswith(("# ", ";;;")) or not line.strip("#,;\t"):
            continue
        if len(found) == MOST_ENTRIES or len(line) > LONGEST_ENTRY:
            raise VoxloomError(
                f"{source}: a lexicon may have {MOST_ENTRIES:,} lines of up to {LONGEST_ENTRY} "
                "characters, each with a word and its reading."
            )
        mark = next((sign for sign in "\t,;|=，" if sign in line[1:]), None)
        examples.setdefault(bool(mark), f'{source}: "{line}"')
        parts = [part.strip(' "') for part in line.split(mark, -1 if mark else 1)]
        entry = [" ".join(part.split()) for part in parts if part]
        if len(entry) != 2 or len(examples) > 1:
            named = examples[False] if len(examples) > 1 else f'{source}: "{line}"'
            raise VoxloomError(f"{named} is not a word and its reading. Put one tab between them.")
        word, reading = entry
        if not found and word.lower() in _HEADERS and regex.match("(?i)read|pron|phon", reading):
            continue
        try:
            if not words_for(word, reading) and " " in word and words_for("", word):
                raise ReadingError("the reading comes first. Put the word before it.")
        except ReadingError as error:
            raise VoxloomError(f"{source}: {error}") from None
        if found.setdefault(word, reading) != reading:
            raise VoxloomError(
                f'{source}: "{word}" is "{found[word]}" on an earlier line. Keep one reading, and '
                f"write the other in the text, as [{word}]({reading})."
            )
    return found


class Overrides:
    """A text's readings from markup and the lexicon. Stand-ins keep their places in it."""

    def __init__(self, respell: Callable[[str], list[Word]]) -> None:
        self._respell = respell
        self._stand_ins: dict[tuple[str, str], str] = {}
        self.words: dict[str, list[Word]] = {}
        self.written: dict[str, str] = {}

    def without_markup(self, text: str) -> str:
        return _MARKUP.sub(self._of_markup, text)

    def without_entries(self, text: str, lexicon: Mapping[str, str], longest: int) -> str:
        """An entry in lower case matches any case. The longest match wins."""
        return "".join(self._parts(text, lexicon, longest)) if lexicon else text

    def _parts(self, text: str, lexicon: Mapping[str, str], longest: int) -> Iterator[str]:
        done = 0
        for token in _TOKEN.finditer(text):
            if (start := token.start()) < done:
                continue
            # A token that the window cuts is longer than any entry.
            for last in reversed(list(_TOKEN.finditer(text, start, start + longest + 1))):
                word = text[start : last.end()]
                if reading := lexicon.get(word) or lexicon.get(word.lower()):
                    is_possessive = regex.match(r"'s\b", text, pos=last.end())
                    yield text[done:start] + self._stand_in(word, reading, bool(is_possessive))
                    done = last.end() + 2 * bool(is_possessive)
                    break
        yield text[done:]

    def _of_markup(self, found: regex.Match[str]) -> str:
        if found["word"]:
            try:
                return self._stand_in(found["word"].strip(), " ".join(found["reading"].split()))
            except ReadingError as error:
                raise ReadingError(f"{found[0]}: {error}") from None
        seconds = float((found["amount"] or str(USUAL_PAUSE)).replace(",", "."))
        seconds /= 1000 if (found["unit"] or "").lower() == "ms" else 1
        if seconds > LONGEST_PAUSE:
            raise ReadingError(f"{found[0]} is over {LONGEST_PAUSE} s. Write a unit, as in 500ms.")
        return f" {self._kept(('', str(seconds)), [Word('', str(seconds), 'pause')])} "

    def _stand_in(self, word: str, reading: str, is_possessive: bool = False) -> str:
        key = word + "'s" * is_possessive, reading
        if key in self._stand_ins:
            return self._stand_ins[key]
        words = words_for(key[0], reading)
        if words is None:
            words = self._respell(reading + "'s" * is_possessive)
        elif is_possessive and words[0].kind != "pinyin":
            first = words[0]
            possessive = english.with_s(reading) if first.kind == "arpabet" else first.reading + "z"
            words = [first._replace(reading=possessive)]
        return self._kept(key, words)

    def _kept(self, key: tuple[str, str], words: list[Word]) -> str:
        if key not in self._stand_ins and len(self._stand_ins) == _STAND_INS:
            raise ReadingError(f"The text has over {_STAND_INS:,} given readings. Split it.")
        stand_in = self._stand_ins.setdefault(key, chr(_FIRST_STAND_IN + len(self._stand_ins)))
        self.words[stand_in], self.written[stand_in] = words, key[0]
        return stand_in
