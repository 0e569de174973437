"""From a recogniser's tokens to words with times and confidences."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import regex

from voxloom.audio.fbank import FRAME_SECONDS
from voxloom.families.recognition import Emission
from voxloom.text.units import UNSPACED

# A model says only when a token starts, so a word's last token is given this long.
LAST_TOKEN_FRAMES = 20
_WORD = regex.compile(rf"[{UNSPACED}][\p{{M}}\p{{P}}ำຳ]*|[^\s{UNSPACED}]+")


@dataclass(frozen=True)
class Word:
    """In a script that is written without spaces, each character is a word."""

    word: str
    start: float  # in seconds
    end: float
    confidence: float | None  # from 0 to 1; None if the model's family gives none


def words_of(found: Sequence[Emission], spell: Callable[[Iterable[int]], str]) -> list[Word]:
    text, owners, first = [], list[range](), 0
    for last in range(1, len(found) + 1):
        spelled = spell(own.token for own in found[first:last])
        # A byte-level token may hold only a part of a character.
        if not spelled.endswith("\ufffd") or last == len(found) or last - first > 3:
            text.append(spelled)
            owners += [range(first, last)] * len(spelled)
            first = last
    matches, tokens = list(_WORD.finditer(whole := "".join(text))), []
    for match in matches:
        places = range(*match.span())
        letters = [at for at in places if whole[at].isalnum()] or places  # no punctuation is said
        tokens.append(range(owners[letters[0]].start, owners[letters[-1]].stop))
    starts = [found[own.start].frame for own in tokens]
    words = []
    for match, own, start, limit in zip(matches, tokens, starts, [*starts[1:], math.inf]):  # noqa: B905
        last_token = found[own.stop - 1]
        end = min(last_token.frame + LAST_TOKEN_FRAMES, limit, last_token.until or math.inf)
        # A space of its own after the word is its last chance to have gone on.
        is_closed = own.stop < len(found) and spell([found[own.stop].token]).isspace()
        chances = [each.confidence for each in found[own.start : own.stop + is_closed]]
        sure = None if None in chances else round(math.prod(each or 0 for each in chances), 4)
        times = (round(frame * FRAME_SECONDS, 2) for frame in (start, max(end, start + 1)))
        words.append(Word(match[0], next(times), next(times), sure))
    return words
