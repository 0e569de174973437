"""The reading of each Han character in a sentence, before tone sandhi.

g2pM's network (arXiv 2004.03136) guesses, a dictionary word overrules it, and grammar overrules
both: the network learned from an encyclopedia, which has little of everyday speech.
"""

from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any

import regex
import rjieba
from pypinyin import Style, lazy_pinyin, pinyin
from pypinyin.constants import PHRASES_DICT

from voxloom.text.languages import converter

ERHUA = "r5"  # a 儿 that only colours the syllable before it
_HAN = regex.compile(r"\p{Han}")
_DEGREE = "[很太真更最挺较么多越不好]"
_PRONOUN = "[我你您他她它咱]们?"
_AMOUNT = "[约达为]?[零一二两三四五六七八九十百千万点到半多]+"
_GRAMMAR = {
    "chang2": rf"(?<={_DEGREE})长(?![大得高出成了])"
    rf"|(?<![生增成])长(?={_AMOUNT}(?:[厘毫千]?米|公[里分]|英?[尺寸]))",
    "zhong4": rf"(?<={_DEGREE})重(?![新复来叠合])|重(?={_AMOUNT}(?:公?斤|[千毫]?克|[吨磅]))",
    "zhao2": r"(?<=[睡找猜够摸点见用买管犯][不得])着|(?<=[睡找猜])着(?=了)",
    "huan2": rf"还(?=(?:{_PRONOUN})?[钱书债款]|给)",
    "zhi1": r"(?<=[一二两三四五六七八九十几每哪这那])只(?![有是能要会不])",
    "jiao1": rf"(?<![宗佛道主基督传请指管])教(?={_PRONOUN})",
    "shu3": r"数(?=一?数)|(?<=数一?)数(?![量字据学值目])|数(?=不清|到)",
    "yi1": "一",
}
_NOT_ERHUA = regex.compile(
    r"(?<=[女婴幼孤健少胎男患育宠生血运孙妻托弃侄养乳产小])儿|儿(?=[子童女孙媳歌科时戏])"
)
_GETS = regex.compile(r"(?<=[获取夺赢难心所不只博求彼习非值应可])得|得(?=[到出知以名分意罪])")
_ADVERBIALS, _PREDICATES = tuple("abdzilvo"), tuple("vpdail")


@cache
def _network() -> Any:
    from g2pM import G2pM

    return G2pM()


def simplified(text: str) -> str:
    """Character for character."""
    plain = converter("t2s")(text)
    if plain != text and "著" in text:  # which Taiwan writes for 着 too
        plain = converter("tw2s")(text)
    return plain if len(plain) == len(text) else text


@lru_cache(maxsize=1000)
def readings(sentence: str) -> list[str]:
    """Numbered pinyin for each character, or nothing where it has none."""
    text = simplified(sentence)
    guesses = _network()(text, char_split=True)
    found = [_checked(char, guess) for char, guess in zip(text, guesses, strict=True)]
    for index, word in _dictionary_words(text):
        found[index : index + len(word)] = lazy_pinyin(
            word, Style.TONE3, neutral_tone_with_five=True
        )
    for reading, pattern in _GRAMMAR.items():
        for match in regex.finditer(pattern, text):
            found[match.start()] = reading
    for match in regex.finditer("[地得儿]", text):
        found[match.start()] = _particle(text, match.start()) or found[match.start()]
    return ["bu4" if pair == ("不", "bu2") else pair[1] for pair in zip(text, found, strict=True)]


@cache
def _checked(char: str, guess: str) -> str:
    """The network may give a reading that this character does not have."""
    if not _HAN.match(char):
        return ""
    known = pinyin(char, Style.TONE3, True, "ignore", neutral_tone_with_five=True)
    guess = guess.replace("u:", "v")
    if not known:
        return ""
    return guess if guess[:-1] in {reading[:-1] for reading in known[0]} else known[0][0]


def _dictionary_words(text: str) -> Iterator[tuple[int, str]]:
    """The longest that lie inside each of the text's words."""
    for word, first, _ in rjieba.tokenize(text, hmm=False):
        index = 0
        while index < len(word):
            ends = range(len(word), index + 1, -1)
            part = next((word[index:end] for end in ends if word[index:end] in PHRASES_DICT), "")
            if part:
                yield first + index, part
            index += len(part) or 1


def _particle(text: str, index: int) -> str | None:
    """Each side is tagged alone, since the segmenter joins these characters to their neighbours."""
    left, right = text[max(0, index - 8) : index], text[index + 1 : index + 9]
    before, before_tag = (rjieba.tag(left) or [("", "x")])[-1]
    _, after_tag = (rjieba.tag(right) or [("", "x")])[0]
    tagged = rjieba.tag(left + text[index] + right)
    owners = [(word, tag, place) for word, tag in tagged for place in range(len(word))]
    word, tag, place = owners[len(left)]
    if tag in ("nr", "ns", "nrt", "nz") and len(word) > 2:  # a name
        return None
    if text[index] == "儿":
        return "er2" if _NOT_ERHUA.match(text, index) or not _HAN.match(left[-1:]) else ERHUA
    if text[index] == "地":
        is_noun = len(word) > 1 and tag.startswith(("n", "s", "r", "f"))
        is_adverb = len(before) > 1 and before_tag.startswith(_ADVERBIALS)
        return "de5" if is_adverb and after_tag.startswith(_PREDICATES) and not is_noun else None
    if _GETS.match(text, index):
        return None if left[-1:] in "不只非值" else "de2"
    if place == 0 and (before_tag[0] in "rdxt" or before in ("还", "就", "总")):
        return "dei3" if len(word) == 1 and after_tag.startswith(_PREDICATES) else None
    is_complement = _HAN.match(right) and after_tag[0] not in "un"
    return "de5" if is_complement and (place or before_tag[0] in "va") else None
