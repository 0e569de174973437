"""How far a transcript is from a recogniser's hypothesis, however either writes numbers."""

from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import LCSseq, Levenshtein

from voxloom.config.text import Text
from voxloom.text.g2p.verbalize import read_aloud
from voxloom.text.languages import converter, language_code, script_of
from voxloom.text.normalize import Normalizer
from voxloom.text.words import LETTERS_IN_A_SYLLABLE, SYLLABLE

_SCORED = Normalizer(Text(rules=2)).scored
MATCH = 0.5  # a matching letter shortens a run of insertions or deletions by this
INTERIOR_DISCOUNT = 5  # off a run in mid-utterance, where readers often add or drop a short word
BASELINE_STDS = 2


class Disagreement(NamedTuple):
    """Sizes are in letters, and a character that is a syllable counts as three."""

    cer: float
    letters: int  # of the transcript
    unwritten: float  # the longest run of inserted letters: in the hypothesis only
    unheard: float  # the longest run of deleted letters: in the transcript only


def letters_of(text: str, language: str = "") -> str:
    if script_of(text) == "Han" and language_code(language) != "ja":
        text = converter("t2s")(text)
    return "".join(_SCORED(read_aloud(text, language), language).replace("'", "").split())


def disagreement(reference: str, hypothesis: str, language: str = "") -> Disagreement:
    ref, hyp = letters_of(reference, language), letters_of(hypothesis, language)
    weight = LETTERS_IN_A_SYLLABLE if 2 * len(SYLLABLE.findall(ref)) > len(ref) else 1
    edits = [
        (edit.tag, max(edit.src_end - edit.src_start, edit.dest_end - edit.dest_start))
        for edit in Levenshtein.opcodes(ref, hyp)
    ]
    errors = sum(size for kind, size in edits if kind != "equal")
    inside = INTERIOR_DISCOUNT / weight
    unwritten = _longest_run(edits, {"insert": 1, "delete": -1, "equal": -MATCH}, inside)
    unheard = _longest_run(edits, {"insert": -1, "delete": 1, "equal": -MATCH}, inside)
    cer = errors / max(1, len(ref))
    return Disagreement(cer, weight * len(ref), weight * unwritten, weight * unheard)


def _longest_run(edits: list[tuple[str, int]], gains: dict[str, float], inside: float) -> float:
    """The largest sum of consecutive edits' gains, less `inside` if they reach neither end."""
    sums = np.cumsum([0, *(size * gains.get(kind, 0) for kind, size in edits)])
    runs = sums - np.minimum.accumulate(sums)
    return float(max(sums.max(), runs[-1], runs.max() - inside))


def is_no_better_than_random(
    reference: str, hypothesis: str, others: list[str], language: str = ""
) -> bool:
    """Whether the transcript fits the hypothesis no better than unrelated text of its length."""
    ref, hyp = letters_of(reference, language), letters_of(hypothesis, language)
    pool = "".join(letters_of(other, language) for other in others)
    starts = np.linspace(0, max(0, len(pool) - len(ref)), len(others), dtype=int)
    baseline = [LCSseq.similarity(pool[start : start + len(ref)], hyp) for start in starts]
    return bool(LCSseq.similarity(ref, hyp) <= np.mean(baseline) + BASELINE_STDS * np.std(baseline))
