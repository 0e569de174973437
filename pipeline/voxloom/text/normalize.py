"""Text normalisation, for training targets and for scores.

`words`, `normalize` and `characters` are rules 1. They are frozen, because saved models were
trained with them and because they decide which rows are imported and filtered.
"""

import unicodedata
from dataclasses import dataclass, field

import regex

from voxloom.config.text import Text
from voxloom.text.languages import language_code
from voxloom.text.tags import TAG, is_tag, tag_label, without_language_marks
from voxloom.text.words import KANA, UNSPACED

# Patterns of rules 2.
_INVISIBLE = regex.compile(r"[\p{Cf}\p{Variation_Selector}--\u200c\u200d]", regex.V1)
_CONTROL = regex.compile(r"[\p{Cc}▁]")  # sentencepiece writes a space as ▁
_SUPERSCRIPTS, _SUBSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹", "₀₁₂₃₄₅₆₇₈₉"
_FRACTION = regex.compile(rf"[¼-¾⅐-⅞↉]|[{_SUPERSCRIPTS}]+[⁄/][{_SUBSCRIPTS}]+")
_SQUARED_UNIT = regex.compile("[㎟-㎦㎨㎯]")
# NFKC would change a number (10² to 102), put a space before an accent, or join Hangul letters.
_NOT_FOLDED = rf"[{_SUPERSCRIPTS}⁺⁻¨¯¸˘-˝゛゜\u3131-\u318e]|(?<=\d)[{_SUBSCRIPTS}]+"
_KEPT = regex.compile(f"({_NOT_FOLDED})")
_KEPT_WITH_PUNCTUATION = regex.compile(f"({_NOT_FOLDED}|[！（），：；？…])")
# NFKC splits these Thai and Lao letters. People type them in parts too, around a tone mark.
_SPLIT_VOWEL = regex.compile("\u0e4d([\u0e48-\u0e4b]?)\u0e32|\u0ecd([\u0ec8-\u0ecb]?)\u0eb2")
_LETTER = r"[\p{L}\p{M}--\p{Han}]"
_APOSTROPHE = regex.compile(rf"[´`｀]|(?<={_LETTER})[’‘‛ʼʹ′׳](?={_LETTER})", regex.V1)

# A dash is a sign unless it follows a word, a number, a number's unit (5度-8度) or another dash.
_MINUS = regex.compile(
    rf"(?<![[\w\p{{N}}\p{{Pd}}\p{{Pe}}\p{{Pf}}%‰°.−]--[{UNSPACED}]]|\d|\d[^\s\p{{P}}\p{{Sm}}])"
    r"[-‐‒–−](?=\p{Sc}?\.?\d)",
    regex.V1,
)
_PART_OF_A_WORD = "|".join(
    [
        rf"(?<={_LETTER})'(?=[\p{{L}}--\p{{Han}}])",  # don't
        r"(?<=[lL])·(?=[lL])",  # Catalan: col·legi
        r"(?<=\d)[.,:/٫٬](?=\d)",  # 3.5, 9:30, 1/2
        r"(?<![^\s(\p{Sc}\p{Sm}]|\d[\p{Sc}\p{Sm}])\.(?=\d)",  # .5
        r"[%‰‱٪&#@]",
    ]
)
_PUNCTUATION = regex.compile(
    rf"(?:{_MINUS.pattern}\.?|{_PART_OF_A_WORD})(*SKIP)(*FAIL)|\p{{P}}", regex.V1
)

_TURKIC = {"tr", "az", "crh", "gag"}
_ONLY_TURKIC = regex.compile("[ıİğĞ]")
_TURKIC_WORD = regex.compile(r"\b\w*[ıİğĞşŞəƏ]\w*")
_DOTTED_I = regex.compile(r"i\u0307(?!\p{M})")  # what `str.lower` makes of İ
_FINAL_SIGMA = regex.compile(r"(?<=\p{L}\p{M}*)σ(?![\p{L}\p{M}'’])")

_HAS_KANA = regex.compile(r"[\p{Hiragana}\p{Katakana}]")
_HAN_EDGE = regex.compile(r"(?<=\p{Han})(?=[^\s\p{Han}])|(?<=[^\s\p{Han}])(?=\p{Han})")
_GAP_IN_JAPANESE = regex.compile(rf"(?<=[\p{{Han}}{KANA}])\0++(?!-)|\0++(?=[\p{{Han}}{KANA}])")
_CJK = rf"[\p{{Han}}{KANA}、。「」『』！（），：；？]"
_SPACE_IN_CJK = regex.compile(f"(?<={_CJK}) (?={_CJK})")
# GigaSpeech writes its punctuation as tags.
_MARKS = {"comma": ",", "period": ".", "questionmark": "?", "exclamationpoint": "!"}
_MARK_AS_TAG = regex.compile(f" ?<({'|'.join(_MARKS)})>", regex.I | regex.A)

# Patterns of rules 1.
_PUNCTUATION_V1 = regex.compile(
    r"(?:(?<=[\p{L}\p{M}])'(?=\p{L})(?<!\p{Han}')(?!\p{Han})|(?<=\d)[.,:](?=\d)|[%&#@])(*SKIP)(*FAIL)"
    r"|[\p{P}\p{Cc}▁]"
)
_INVISIBLE_V1 = regex.compile(r"[\p{Cf}--\u200c\u200d]", regex.V1)  # joiners are part of spelling
_WORD_V1 = regex.compile(r"\p{Han}|[^\s\p{Han}]+")
_BETWEEN_HAN = regex.compile(r"(?<=\p{Han}) (?=\p{Han})")


def standard_forms(text: str, keep_punctuation: bool) -> str:
    """One form for each character: NFKC, except where that changes the meaning or the spelling."""
    text = _APOSTROPHE.sub("'", _INVISIBLE.sub("", _CONTROL.sub(" ", text)))
    if text.isascii():
        return text
    text = _FRACTION.sub(_plain_fraction, text)
    text = _SQUARED_UNIT.sub(_spelled_unit, text)
    parts = (_KEPT_WITH_PUNCTUATION if keep_punctuation else _KEPT).split(text)
    parts[::2] = (unicodedata.normalize("NFKC", part) for part in parts[::2])
    text = _SPLIT_VOWEL.sub(_joined_vowel, "".join(parts)).replace("ຫນ", "ໜ").replace("ຫມ", "ໝ")
    return _MINUS.sub("-", text.replace("⁄", "/"))


def _plain_fraction(match: regex.Match[str]) -> str:
    """1½ is "1 1/2", not "11/2"."""
    is_mixed = match.string[: match.start()][-1:].isdecimal()
    return " " * is_mixed + unicodedata.normalize("NFKC", match[0])


def _spelled_unit(match: regex.Match[str]) -> str:
    """㎡ is "m²", which NFKC would take further to "m2"."""
    return "".join(chr(int(code, 16)) for code in unicodedata.decomposition(match[0]).split()[1:])


def _joined_vowel(match: regex.Match[str]) -> str:
    return match[1] + "ำ" if match[1] is not None else match[2] + "ຳ"


def without_punctuation(text: str, language: str) -> str:
    """Punctuation becomes a space, unless it is part of a word or a number.

    In Chinese, a space also separates Han characters from other scripts. Japanese gains none.
    """
    if text.isascii():
        return _PUNCTUATION.sub(" ", text)
    if language_code(language) == "ja" or _HAS_KANA.search(text):
        return _GAP_IN_JAPANESE.sub("", _PUNCTUATION.sub("\0", text)).replace("\0", " ")
    return _HAN_EDGE.sub(" ", _PUNCTUATION.sub(" ", text))


def lower_case(text: str, language: str) -> str:
    """With no language, a word is taken for Turkish if its letters and the text's show it."""
    if language_code(language) in _TURKIC:
        text = text.replace("I", "ı")
    elif not language and _ONLY_TURKIC.search(text):
        text = _TURKIC_WORD.sub(lambda word: word[0].replace("I", "ı"), text)
    text = text.lower()
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", _FINAL_SIGMA.sub("ς", _DOTTED_I.sub("i", text)))


def tidy_spaces(text: str) -> str:
    """Single spaces, and none within Chinese or Japanese, which some corpora split into words."""
    text = " ".join(text.split())
    return text if text.isascii() else _SPACE_IN_CJK.sub("", text)


@dataclass(frozen=True)
class Normalizer:
    """Turns a transcript into what a recogniser learns to write, or into what scores compare."""

    settings: Text = field(default_factory=Text)

    def target(self, text: str, language: str = "") -> str:
        """What a recogniser is trained to write. A tag that is kept is one word in lower case."""
        return self._apply(text, language, as_target=True)

    def scored(self, text: str, language: str = "") -> str:
        """What WER and CER compare: lower case, with no punctuation and no tags."""
        return self._apply(text, language, as_target=False)

    def dropped_tags(self, text: str) -> list[str]:
        """The tags that `target` leaves out of this text, so that a log can name them."""
        if self.settings.rules == 1 or self.settings.tags != "drop":
            return []
        text = without_language_marks(standard_forms(text, keep_punctuation=False))
        return TAG.findall(_MARK_AS_TAG.sub("", text))

    def is_kept_tag(self, word: str) -> bool:
        """Whether this word of a target is a tag, and so one token."""
        return self.settings.tags == "keep" and is_tag(word)

    def _apply(self, text: str, language: str, as_target: bool) -> str:
        settings = self.settings
        if settings.rules == 1:
            return normalize(text)
        language = language or settings.language or ""
        keep_case = as_target and settings.case == "keep"
        keep_punctuation = as_target and settings.punctuation == "keep"

        def spelled(part: str) -> str:
            if not keep_punctuation:
                part = without_punctuation(part, language)
            return part if keep_case else lower_case(part, language)

        text = without_language_marks(standard_forms(text, keep_punctuation))
        text = _MARK_AS_TAG.sub(lambda tag: _MARKS[tag[1].lower()], text)
        if settings.tags == "words":
            text = spelled(TAG.sub(lambda tag: tag_label(tag[0]), text))
        elif settings.tags == "keep" and as_target:
            parts = TAG.split(text)
            parts[::2] = map(spelled, parts[::2])
            parts[1::2] = ("_".join(tag.lower().split()) for tag in parts[1::2])
            text = " ".join(parts)
        else:
            text = spelled(TAG.sub(" ", text))
        return tidy_spaces(text)


def words(text: str) -> list[str]:
    """NFKC, lower case, no punctuation but inside words and numbers. A Han character is a word."""
    text = unicodedata.normalize("NFKC", _INVISIBLE_V1.sub("", text)).lower().replace("\u2019", "'")
    return _WORD_V1.findall(_PUNCTUATION_V1.sub(" ", text))


def normalize(text: str) -> str:
    return _BETWEEN_HAN.sub("", " ".join(words(text)))


def characters(text: str) -> list[str]:
    return list("".join(words(text)))
