"""Mandarin as pinyin: an initial, a final and a tone for each syllable, as it is spoken."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import regex
from pypinyin import Style, lazy_pinyin
from pypinyin.constants import PHRASES_DICT, PINYIN_DICT
from pypinyin.contrib.tone_convert import to_finals, to_initials, to_normal

NUMERALS = set("〇零一二两三四五六七八九十")
_NOT_WORDS = regex.compile(r"[^\p{Han}\p{P}\s]|[%#&@]")


@cache
def _normalizer() -> Any:
    from wetext import Normalizer

    return Normalizer(lang="zh", operator="tn")


def spell_out(text: str) -> str:
    """Numbers, dates, money and signs as characters."""
    return _normalizer().normalize(text) if _NOT_WORDS.search(text) else text


def usual_readings(characters: str) -> list[str]:
    """pypinyin's, or nothing for a character that has none."""
    return lazy_pinyin(characters, Style.TONE3, errors=_no_readings, neutral_tone_with_five=True)


def dictionary() -> Iterator[tuple[str, list[str]]]:
    """The common characters and pypinyin's words, with their usual readings."""
    for text in *(chr(code) for code in PINYIN_DICT if 0x4E00 <= code < 0xA000), *PHRASES_DICT:
        yield text, usual_readings(text)


@cache
def syllables() -> set[str]:
    """Without their tones."""
    marked = {reading for readings in PINYIN_DICT.values() for reading in readings.split(",")}
    return {"r", *map(to_normal, marked)}


def units_of(run: Sequence[tuple[str, str]]) -> list[list[str]]:
    """For each character and its reading. The r of erhua goes before the tone of its syllable."""
    whole = [index for index, (_, reading) in enumerate(run) if reading != "r5" or not index]
    characters = "".join(run[index][0][:1] or "?" for index in whole)
    spoken: list[list[str]] = [[] for _ in run]
    tones = _sandhi(characters, [run[index][1][-1:] for index in whole])
    for index, tone in zip(whole, tones, strict=True):
        reading = "er5" if run[index][1] == "r5" else run[index][1]
        sounds = [part for part in (to_initials(reading), to_finals(reading)) if part]
        spoken[index] = [*(sounds or [reading[:-1]]), tone] if reading else []
        if index + 1 < len(run) and run[index + 1][1] == "r5":
            spoken[index + 1] = ["er", *spoken[index][-1:]]
            spoken[index] = spoken[index][:-1]
    return spoken


def _no_readings(characters: str) -> Any:
    return [""] * len(characters)


def _sandhi(characters: str, written: list[str]) -> list[str]:
    tones = list(written)
    for index, char in enumerate(characters[:-1]):
        before, after = characters[index - 1 : index], characters[index + 1]
        next_tone = written[index + 1]
        if char == "不" and written[index] != "5":
            tones[index] = "2" if next_tone == "4" else "4"
        elif char == "一":
            # It keeps its first tone as a digit, in an ordinal, and at the end of a word. Only the
            # character before it shows that a word ends here.
            is_digit = before in NUMERALS or after in NUMERALS or after in "月号"
            if is_digit or (before and before in "第初统唯之万周期"):
                tones[index] = "1"
            else:
                tones[index] = "5" if before == after else "2" if next_tone in ("4", "5") else "4"
        elif written[index] == next_tone == "3":
            tones[index] = "2"
    return tones
