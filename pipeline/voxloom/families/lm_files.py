"""Reading the files that `decode` names: a language model, its text, and hotwords."""

import logging
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import regex

from voxloom.config.base import DECIMALS
from voxloom.corpus.formats.lists import filled_lines
from voxloom.text.lm.arpa import read_arpa
from voxloom.text.lm.ngram import NGrams
from voxloom.text.tokenizers.files import SPACE
from voxloom.text.words import words_of
from voxloom.util.errors import VoxloomError
from voxloom.util.terminal import without_colours

log = logging.getLogger(__name__)
MAX_HOTWORDS, LONGEST_HOTWORD, MAX_BOOST = 100_000, 200, 20
_NUMBER = r"[+-]?(?:\d+[.,．]?\d*|[.,．]\d+)(?:[eE][+-]?\d+)?"
# The colon of "John 3:16" and of "Apollo: 13" belongs to the phrase.
_SCORED = regex.compile(
    rf"(?<phrase>.*?)(?:(?<!\S)[:：]\s*|(?<!\d)[:：]|[:：]\s*(?=\S*[.．]))(?<score>{_NUMBER})"
)
_STRAY_SCORE = regex.compile(r"(?<!\S)[:：](?:\S|$)")
_KEYWORD_SUFFIX = regex.compile(rf"\s#0?\.\d|\s:{_NUMBER}\s+[#@]")


class Hotword(NamedTuple):
    """A phrase to favour. Its `boost` stands in for `hotword_boost`."""

    phrase: str
    boost: float | None = None

    @property
    def line(self) -> str:
        return self.phrase if self.boost is None else f"{self.phrase} :{self.boost}"


def text_lines(path: Path) -> Iterator[tuple[str, str]]:
    if not path.is_file():
        raise VoxloomError(f"{path} is not a file. Check the path in `decode`.")
    is_empty = True
    for source, line in filled_lines(path, "utf-8-sig", advice="Save it as UTF-8 text."):
        if plain := without_colours(line).strip():
            is_empty = False
            yield source, plain
    if is_empty:
        log.warning("%s is empty, so it has no effect on the search.", path)


def read_ngrams(path: Path) -> NGrams:
    return NGrams.load(path) if path.suffix == ".safetensors" else read_arpa(text_lines(path), path)


def read_hotwords(spec: Path | tuple[str, ...] | None) -> list[str]:
    """Each hotword as a line of a saved search's hotword file."""
    return [hotword.line for hotword in parse_hotwords(spec)]


def parse_hotwords(spec: Path | tuple[str, ...] | None) -> list[Hotword]:
    if isinstance(spec, Path):
        lines = text_lines(spec)
    else:
        lines = (("`hotwords`", line.strip()) for line in spec or () if line.strip())
    hotwords: list[Hotword] = []
    for source, line in lines:
        if len(line) > LONGEST_HOTWORD or len(hotwords) == MAX_HOTWORDS:
            raise VoxloomError(
                f"{source}: there may be {MAX_HOTWORDS:,} hotwords of up to {LONGEST_HOTWORD} "
                "characters, one on each line. Longer text goes in `lm.text`."
            )
        try:
            hotwords.append(_hotword(line))
        except ValueError as error:
            raise VoxloomError(f'{source}: "{line}" {error}') from None
    return hotwords


def _hotword(line: str) -> Hotword:
    phrase, boost = line, None
    if _is_for_keyword_spotting(line):
        raise ValueError(
            "has a #threshold or an @name, which only sherpa-onnx's keyword spotter takes. Keep "
            "the phrase and its score, as in OKAFOR :3.0."
        )
    if scored := _SCORED.fullmatch(line):
        phrase, number = scored["phrase"].strip(), unicodedata.normalize("NFKC", scored["score"])
        if "," in number:
            raise ValueError(f"has a comma in its score. {DECIMALS}")
        if not abs(boost := float(number)) <= MAX_BOOST:
            raise ValueError(f"has a score outside -{MAX_BOOST} to {MAX_BOOST}. Try 3.0.")
    if not phrase or _STRAY_SCORE.search(phrase):
        raise ValueError("is not a phrase and then its score. Write it as in OKAFOR :3.0.")
    if any(mark in phrase for mark in ",;\t\n，、"):
        raise ValueError(
            "looks like several. Give each a line of its own, and a score as in OKAFOR :3.0."
        )
    if phrase.startswith(SPACE):  # sentencepiece's pieces, as older lists of sherpa-onnx have them
        phrase = phrase.replace(" ", "").replace(SPACE, " ").strip()
    return Hotword(phrase, boost or None)  # to sherpa-onnx, 0 means the default score


def _is_for_keyword_spotting(line: str) -> bool:
    """An @name repeats its phrase or follows a score, so "SETI @home" is a plain phrase."""
    phrase, _, name = line.rpartition(" @")
    repeats = bool(phrase) and "".join(words_of(phrase)) == "".join(words_of(name))
    return repeats or bool(_KEYWORD_SUFFIX.search(line))
