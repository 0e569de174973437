"""The words and characters that error rates count, and that language models and hotwords know."""

import regex

# Japanese has marks that Unicode gives to no script: the long vowel and the voicing marks.
KANA = r"\p{Hiragana}\p{Katakana}ー゛゜〆"
UNSPACED = rf"\p{{Han}}{KANA}\p{{Thai}}\p{{Lao}}\p{{Khmer}}\p{{Myanmar}}"
SYLLABLE = regex.compile(r"[\p{Han}\p{Hangul}\p{Hiragana}\p{Katakana}]")
LETTERS_IN_A_SYLLABLE = 3
_WORD = regex.compile(rf"[{UNSPACED}][\p{{M}}ำຳ]*|[^\s{UNSPACED}]+")
START, END, UNKNOWN = "<s>", "</s>", "<unk>"
_ALONE = regex.compile(f"[{UNSPACED}]")
_NO_LETTER = regex.compile(r"[^\p{L}\p{M}\p{N}'\u200c\u200d]+")


def split_words(scored: str) -> list[str]:
    """The words that WER counts. In an unspaced script, each character with its marks is one."""
    return _WORD.findall(scored)


def split_characters(scored: str) -> list[str]:
    """The characters that CER counts: Unicode code points, without the spaces."""
    return list("".join(scored.split()))


def letters_of(text: str) -> str:
    """In lower case, with a space wherever a word ends. A Han character, say, is a word."""
    plain = text.lower().replace("\u2019", "'")
    return _NO_LETTER.sub(" ", plain if plain.isascii() else _ALONE.sub(r" \g<0> ", plain))


def words_of(text: str) -> list[str]:
    """The words of language models and hotwords: the same in a text and in a model's tokens."""
    # A joiner belongs inside a word. Alone, it is what is left of an emoji.
    return [word for word in letters_of(text).split() if word.strip("\u200c\u200d")]
