"""Language codes from any spelling (`de`, `deu`, `de_AT`, `German`, `Deutsch`), and scripts."""

from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cache, lru_cache

import langcodes
import opencc
import regex
from langcodes.data_dicts import LIKELY_SUBTAGS, MACROLANGUAGES

LONGEST_NAME = 100
_NO_LANGUAGE = (None, "und", "mul", "mis", "zxx")
_EMPTY_CELLS = ("na", "nan")  # as R and pandas write them, though both are also codes
# Common Voice and the cloud services write Cantonese as zh-HK.
_CANTONESE_REGIONS = ("HK", "MO")
_SCRIPTS = (
    "Latin Han Cyrillic Arabic Hangul Devanagari Greek Hebrew Thai Bengali Tamil Telugu Kannada "
    "Malayalam Gujarati Gurmukhi Sinhala Georgian Armenian Ethiopic Khmer Lao Myanmar Tibetan"
)
_SCRIPT = regex.compile("|".join(rf"(?<{name}>\p{{{name}}})" for name in _SCRIPTS.split()))
_KANA = regex.compile(r"[\p{Hiragana}\p{Katakana}]")


@lru_cache(1024)
def _parsed(language: str) -> langcodes.Language | None:
    written = language.strip()[:LONGEST_NAME]
    if written.lower() in _EMPTY_CELLS:
        return None
    with suppress(ValueError):
        tag = langcodes.Language.get(written)
        if langcodes.Language.make(tag.language).is_valid():
            return None if tag.language in _NO_LANGUAGE else tag
        # A country's code in place of its language's, such as `jp` or `cz`.
        if likely := LIKELY_SUBTAGS.get(f"und-{written.upper()}"):
            return langcodes.Language.make(likely.partition("-")[0])
    with suppress(LookupError):
        tag = langcodes.find(written.replace("_", " "))
        return None if tag.language in _NO_LANGUAGE else tag
    return None


def is_language(language: str) -> bool:
    return _parsed(language) is not None


@lru_cache(1024)
def language_code(language: str) -> str:
    """Its shortest ISO 639 code. What names no language comes back in lower case."""
    if not (tag := _parsed(language)):
        return regex.split("[-_ ]", language.strip().lower())[0]
    if tag.language == "zh" and tag.territory in _CANTONESE_REGIONS:
        return "yue"
    return str(tag.prefer_macrolanguage().language)


def language_tag(language: str) -> str:
    """Its code with the region or variant that it names, in lower case, such as `pt-br`."""
    tag, code = _parsed(language), language_code(language)
    if not tag:
        return language.lower().replace("_", "-")
    is_bare = "-" not in tag.to_tag() or code == "yue"
    return code if is_bare else tag.to_tag().lower()


def closest_language(language: str, known: Collection[str]) -> str | None:
    """Which of a model's or a library's codes stands for this language: its own, or else that of
    the macrolanguage that it belongs to, as `no` does for `nb` and `ar` for `arz`."""
    if not is_language(code := language_code(language)):
        return None
    if code in known:
        return code
    by_code = {language_code(name): name for name in sorted(known, key=len, reverse=True)}
    return by_code.get(code) or by_code.get(MACROLANGUAGES.get(code, ""))


def usual_script(language: str) -> str | None:
    tag = _parsed(language)
    return tag.maximize().script if tag else None


def script_of(text: str) -> str:
    """The script of most of its words, such as `Latin` or `Han`; `Kana` for Japanese."""
    if text.isascii():
        return "Latin"
    if _KANA.search(text):
        return "Kana"
    letters = Counter(str(match.lastgroup) for match in _SCRIPT.finditer(text))
    letters["Han"] *= 4  # each is a word, or most of one
    script, number = letters.most_common(1)[0]
    return script if number else "Latin"


@cache
def converter(name: str) -> Callable[[str], str]:
    """A converter of Chinese characters. `name` is OpenCC's: `t2s` is traditional to simplified."""
    return opencc.OpenCC(name).convert
