"""Which transcripts are wrong, judged by how a recogniser does on the rest of their corpus."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import scipy.fft
from numpy.typing import NDArray

from voxloom.config.base import Settings
from voxloom.data.cuts import Cut
from voxloom.data.preprocess import samples_of
from voxloom.scoring.disagreement import disagreement, is_like_chance
from voxloom.text.normalize import normalize, words

OTHER_WORDS, TEXT_CUT_OFF, AUDIO_CUT_OFF = "other words", "text cut off", "audio cut off"
HOPELESS_CER = 0.6  # a recogniser that is this bad on most of a corpus cannot judge it
LEAST_CER, CER_SPREADS = 0.35, 4.0
COMPARED = 50  # transcripts, which show how well one fits by chance
LEAST_RUN, RUN_SPREADS = 3.5, 4.0  # letters
LEAST_ERRORS = 5  # letters: one misheard short word proves nothing
ENOUGH_UTTERANCES = 10  # for a speaker to have limits of their own
NEIGHBOURS = (1, -1, 2, -2)


class Heard(NamedTuple):
    """An utterance's transcript, and what the recogniser wrote."""

    reference: str
    hypothesis: str
    speaker: str = ""
    language: str = ""


class Verdict(NamedTuple):
    """`reasons` has the place and the fault of each suspect."""

    cers: NDArray[np.float64]
    reasons: dict[int, str]
    usual_cer: float
    max_cer: float  # for a speaker like the corpus as a whole


def judged(utterances: Sequence[Heard], max_cer: float | None = None) -> Verdict:
    """The utterances are in the corpus's own order."""
    found = [
        disagreement(utterance.reference, utterance.hypothesis, utterance.language)
        for utterance in utterances
    ]
    cers, letters, unwritten, unheard = np.array(found, float).reshape(-1, 4).T
    usual, by_speaker = float(np.median(cers)), defaultdict(list)
    for row, utterance in enumerate(utterances):
        by_speaker[utterance.speaker].append(row)
    if max_cer is not None:
        return Verdict(
            cers,
            dict.fromkeys(np.flatnonzero(cers > max_cer).tolist(), OTHER_WORDS),
            usual,
            max_cer,
        )

    def limits(values: NDArray[np.float64], spreads: float) -> NDArray[np.float64]:
        """Each speaker has their own, so that a strong accent is not taken for an error."""
        common, limits = _fence(values, spreads), np.empty(len(values))
        for rows in by_speaker.values():
            theirs = _fence(values[rows], spreads) if len(rows) >= ENOUGH_UTTERANCES else common
            limits[rows] = max(theirs, (theirs + common) / 2)
        return limits

    is_other = cers > limits(cers, CER_SPREADS).clip(min=LEAST_CER)
    # A strong accent has as many errors as a wrong text, but its letters fit better than chance.
    others = [utterance.reference for utterance in utterances[:: -(-len(utterances) // COMPARED)]]
    for row in np.flatnonzero(~is_other & (cers > HOPELESS_CER)).tolist():
        reference, hypothesis, _, language = utterances[row]
        is_other[row] = is_like_chance(reference, hypothesis, others, language)
    is_other &= cers * letters >= np.minimum(LEAST_ERRORS, 0.9 * letters)
    faults = {
        AUDIO_CUT_OFF: unheard > LEAST_RUN + limits(unheard, RUN_SPREADS),
        TEXT_CUT_OFF: unwritten > LEAST_RUN + limits(unwritten, RUN_SPREADS),
    }
    reasons = dict.fromkeys(np.flatnonzero(is_other).tolist(), OTHER_WORDS)
    for (reason, is_faulty), run in zip(faults.items(), (unheard, unwritten), strict=True):
        explains = cers * letters - run < (letters - unheard) / 2  # the rest agrees
        reasons |= dict.fromkeys(
            np.flatnonzero(is_faulty & (explains | ~is_other)).tolist(), reason
        )
    return Verdict(cers, reasons, usual, max(LEAST_CER, _fence(cers, CER_SPREADS)))


def _fence(values: NDArray[np.float64], spreads: float) -> float:
    """From quantiles that the wrong transcripts themselves hardly move."""
    middle, high = np.quantile(values, [0.5, 0.75])
    return float(middle + spreads * (high - middle))


def true_texts(utterances: Sequence[Heard], verdict: Verdict) -> Iterator[tuple[int, int]]:
    """Each suspect whose audio says another's transcript, and that other: a neighbour where rows
    have shifted, or another suspect where two were swapped."""
    wrong = [row for row, reason in verdict.reasons.items() if reason == OTHER_WORDS]
    holders = defaultdict(list)
    for row in wrong:
        for pair in _word_pairs(utterances[row].reference):
            holders[pair].append(row)
    for row in wrong:
        heard = utterances[row]
        alike = Counter(
            other for pair in _word_pairs(heard.hypothesis) for other in holders[pair][:20]
        )
        near = (row + step for step in NEIGHBOURS if 0 <= row + step < len(utterances))
        for other in (*near, *(other for other, _ in alike.most_common(2))):
            cer = disagreement(utterances[other].reference, heard.hypothesis, heard.language).cer
            if cer < min(verdict.max_cer, verdict.cers[row] / 2):
                yield row, other
                break


def _word_pairs(text: str) -> list[tuple[str, str]]:
    return list(itertools.pairwise(words(text)))


# Utterances that are the same audio, also after it was encoded or levelled anew.


RATE = 8000
SLACK_SECONDS = 0.08  # that an encoder may add
SHORTEST_TEXT = 12  # bytes. A word such as "yes" comes too often to compare each one's audio
NEAREST = 3  # of those with the same text, the nearest in length
LEAST_CORRELATION = 0.9  # of two waveforms. A second take of a sentence is far below


def duplicates(cuts: Sequence[Cut]) -> Iterator[tuple[int, int]]:
    """The place of each, and that of an earlier one that it repeats."""
    first_with: dict[str, int] = {}
    by_text = defaultdict(list)
    for row, cut in enumerate(cuts):
        if (first := first_with.setdefault(cut.audio_digest, row)) != row:
            yield row, first
        elif len((text := normalize(cut.text)).encode()) >= SHORTEST_TEXT:
            by_text[text].append(row)

    @lru_cache(NEAREST + 1)
    def samples(row: int) -> NDArray[np.float32]:
        return samples_of(cuts[row], RATE, Settings())

    for group in by_text.values():
        group.sort(key=lambda row: cuts[row].duration)
        for place, row in enumerate(group):
            for other in group[max(0, place - NEAREST) : place]:
                is_near = cuts[row].duration - cuts[other].duration <= SLACK_SECONDS
                if is_near and _correlation(samples(row), samples(other)) > LEAST_CORRELATION:
                    yield max(row, other), min(row, other)


def _correlation(first: NDArray[np.float32], second: NDArray[np.float32]) -> float:
    """At the best of the shifts that an encoder may bring."""
    reach = round(SLACK_SECONDS * RATE)
    size = scipy.fft.next_fast_len(max(len(first), len(second)) + 2 * reach, real=True)
    products = scipy.fft.irfft(
        scipy.fft.rfft(first, size) * scipy.fft.rfft(second, size).conj(), size
    )
    best = np.abs(np.roll(products, reach)[: 2 * reach + 1]).max()
    return float(best / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-20))
