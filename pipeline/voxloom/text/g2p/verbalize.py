"""Verbalise numbers and abbreviations, for comparing a text with its audio."""

import regex
from num2words import CONVERTER_CLASSES, num2words

from voxloom.text.g2p import normalize_en
from voxloom.text.languages import closest_language, language_code

_NEEDS_READING = regex.compile(rf"(?i)[\d\p{{S}}&%@]|\b({'|'.join(normalize_en.TITLES)})\.")


def likely_language(text: str) -> str:
    return "zh" if regex.search(r"\p{Han}", text) else "en"


def read_aloud(text: str, language: str = "") -> str:
    if not _NEEDS_READING.search(text):
        return text
    code = language_code(language) or likely_language(text)
    if code == "zh":
        from voxloom.text.g2p import mandarin  # its dictionaries take a second to load

        return mandarin.spell_out(text)
    if code == "en":
        return normalize_en.spell_out_numbers(text)
    code = closest_language(code, CONVERTER_CLASSES) or code
    try:
        return regex.sub(r"\d{1,12}", lambda n: f" {num2words(int(n[0]), lang=code)} ", text)
    except (NotImplementedError, OverflowError):
        return text
