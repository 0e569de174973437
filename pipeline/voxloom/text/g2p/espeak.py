"""Any language that espeak-ng knows, as IPA with stress marks."""

import itertools
import shutil
import subprocess
from collections.abc import Sequence
from functools import lru_cache

import regex
from rapidfuzz.distance import Levenshtein

from voxloom.text.g2p import english
from voxloom.text.g2p.words import Word
from voxloom.util.errors import VoxloomError

LONGEST_CLAUSE = 100  # words
# espeak-ng drops punctuation, so it gets only the text between marks. "3.5" and "1,200" stay whole.
_MARKS = regex.compile(r"(\s*(?:(?:[;!?¡¿—…\"«»“”]|[.,:](?!\d))\s*)+)")
_LANGUAGE_SWITCH = regex.compile(r"\([a-z-]+\)")


def to_ipa(text: str, language: str) -> str:
    parts = _MARKS.split(text)
    return "".join(
        p if index % 2 or not p.strip() else _run(p, language) for index, p in enumerate(parts)
    )


def with_readings(words: Sequence[Word], language: str, by_word: bool = True) -> list[Word]:
    """It reads clause by clause, as a word's sound depends on its neighbours."""
    found: list[Word] = []
    for is_spoken, run in itertools.groupby(words, lambda word: word.is_spoken):
        if not is_spoken:
            found += run
            continue
        while clause := list(itertools.islice(run, LONGEST_CLAUSE)):
            texts = list(map(_as_input, clause))
            was_given, is_exact = False, by_word or any(word.is_given for word in clause)
            for word, ipa in zip(clause, _each_word(texts, language, is_exact), strict=True):
                is_joined = not ipa.startswith(" ") and not was_given
                read = Word(word.text, ipa.strip(), "ipa", is_joined)
                found.append(word if (was_given := word.is_given) else read)
    return found


def _as_input(word: Word) -> str:
    if word.is_given:
        return "name"  # anything with a stress of its own
    if word.kind != "arpabet":
        return word.text
    letters = regex.sub(r"\.|'?s$", "", word.text)
    is_spelled = len(letters) > 1 and word.reading.startswith(english.reading(letters, True))
    return word.text.replace(letters, letters.upper()) if is_spelled else word.text.lower()


def _each_word(words: Sequence[str], language: str, is_exact: bool) -> list[str]:
    """The clause's IPA, cut where each word begins. espeak-ng joins some, such as "of the", and
    splits others, so an equal count proves nothing."""
    whole = f" {_run(' '.join(words), language)}"
    if whole.count(" ") == len(words) and (len(words) < 3 or not is_exact):
        return [f" {sounds}" for sounds in whole[1:].split(" ")]
    alone = [f" {sounds}" for sounds in each_alone(words, language)]
    places = {0: 0}
    for _, first, end, start, stop in Levenshtein.opcodes("".join(alone), whole).as_list():
        places |= {index: min(start + index - first, stop) for index in range(first, end) if index}
    cuts = [places[index] for index in itertools.accumulate(map(len, alone[:-1]), initial=0)]
    return [whole[start:end] for start, end in itertools.pairwise([*cuts, len(whole)])]


def each_alone(words: Sequence[str], language: str) -> list[str]:
    found = _lines("\n".join(words), language)
    return found if len(found) == len(words) else [_run(word, language) for word in words]


@lru_cache(maxsize=10_000)
def _run(words: str, language: str) -> str:
    return " ".join(" ".join(_lines(words, language)).split())


def _lines(words: str, language: str) -> list[str]:
    if not shutil.which("espeak-ng"):
        raise VoxloomError(
            f'Text in "{language}" needs espeak-ng. Install it (`apt install espeak-ng`), or give '
            "phonemes in place of text."
        )
    command = ["espeak-ng", "-q", "--ipa", "-b", "1", "-v", language]
    done = subprocess.run(command, input=f"{words}\n", capture_output=True, encoding="utf-8")
    if done.returncode:
        raise VoxloomError(
            f'espeak-ng has no language "{language}". Use a code from `espeak-ng --voices`.'
        )
    ipa = _LANGUAGE_SWITCH.sub("", done.stdout).replace("-", "")
    # Up to 1.51, it has no IPA for the vowel of German "durch". Piper's own copy has this one.
    lines = ipa.replace("??", "ʊɐ" if language.startswith("de") else "").splitlines()
    return [line.strip() for line in lines]
