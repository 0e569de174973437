"""Find wrong transcripts, from a recogniser's errors on the whole corpus, and duplicates."""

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
from voxloom.scoring.disagreement import disagreement, is_no_better_than_random
from voxloom.text.normalize import normalize, words

OTHER_WORDS, TEXT_CUT_OFF, AUDIO_CUT_OFF = "other words", "text cut off", "audio cut off"
MAX_USABLE_CER = 0.6  # a recogniser that is this bad on most of a corpus cannot judge it
MIN_CER_LIMIT, CER_SPREADS = 0.35, 4.0
BASELINE_TEXTS = 50  # unrelated transcripts, which show how well one fits by chance
MIN_RUN, RUN_SPREADS = 3.5, 4.0  # letters
MIN_ERRORS = 5  # letters: one misrecognised short word proves nothing
ENOUGH_UTTERANCES = 10  # for a speaker to have limits of their own
NEIGHBOURS = (1, -1, 2, -2)

# Duplicates.
RATE = 8000
SLACK_SECONDS = 0.08  # that an encoder may add
SHORTEST_TEXT = 12  # bytes. A word such as "yes" comes too often to compare each one's audio
NEAREST = 3  # of those with the same text, the nearest in length
MIN_CORRELATION = 0.9  # of two waveforms. A second take of a sentence is far below


class AuditRow(NamedTuple):
    """An utterance's reference transcript, and the recogniser's hypothesis."""

    reference: str
    hypothesis: str
    speaker: str = ""
    language: str = ""


class AuditResult(NamedTuple):
    """Each utterance's CER, and in `reasons` the index and the fault of each suspect."""

    cers: NDArray[np.float64]
    reasons: dict[int, str]
    usual_cer: float
    max_cer: float  # for a speaker like the corpus as a whole


def judged(utterances: Sequence[AuditRow], max_cer: float | None = None) -> AuditResult:
    """Find the suspects among utterances, which are in the corpus's own order."""
    disagreements = [
        disagreement(utterance.reference, utterance.hypothesis, utterance.language)
        for utterance in utterances
    ]
    cers, letters, inserted, deleted = np.array(disagreements, float).reshape(-1, 4).T
    median_cer, by_speaker = float(np.median(cers)), defaultdict(list)
    for row, utterance in enumerate(utterances):
        by_speaker[utterance.speaker].append(row)
    if max_cer is not None:
        return AuditResult(cers, _suspects(cers > max_cer, OTHER_WORDS), median_cer, max_cer)

    def limits(values: NDArray[np.float64], spreads: float) -> NDArray[np.float64]:
        """Each speaker has their own, so that a strong accent is not taken for an error."""
        common, limits = _outlier_limit(values, spreads), np.empty(len(values))
        for rows in by_speaker.values():
            has_enough = len(rows) >= ENOUGH_UTTERANCES
            speaker_limit = _outlier_limit(values[rows], spreads) if has_enough else common
            limits[rows] = max(speaker_limit, (speaker_limit + common) / 2)
        return limits

    is_other = cers > limits(cers, CER_SPREADS).clip(min=MIN_CER_LIMIT)
    # A strong accent has as many errors as a wrong text, but its letters fit better than chance.
    step = -(-len(utterances) // BASELINE_TEXTS)
    others = [utterance.reference for utterance in utterances[::step]]
    for row in np.flatnonzero(~is_other & (cers > MAX_USABLE_CER)).tolist():
        reference, hypothesis, _, language = utterances[row]
        is_other[row] = is_no_better_than_random(reference, hypothesis, others, language)
    is_other &= cers * letters >= np.minimum(MIN_ERRORS, 0.9 * letters)
    reasons = _suspects(is_other, OTHER_WORDS)
    for reason, run in (AUDIO_CUT_OFF, deleted), (TEXT_CUT_OFF, inserted):
        is_faulty = run > MIN_RUN + limits(run, RUN_SPREADS)
        explains = cers * letters - run < (letters - deleted) / 2  # the rest agrees
        reasons |= _suspects(is_faulty & (explains | ~is_other), reason)
    cer_limit = max(MIN_CER_LIMIT, _outlier_limit(cers, CER_SPREADS))
    return AuditResult(cers, reasons, median_cer, cer_limit)


def _suspects(is_suspect: NDArray[np.bool_], reason: str) -> dict[int, str]:
    return dict.fromkeys(np.flatnonzero(is_suspect).tolist(), reason)


def _outlier_limit(values: NDArray[np.float64], spreads: float) -> float:
    """median + spreads * (Q3 - median), which the wrong transcripts themselves hardly move."""
    middle, high = np.quantile(values, [0.5, 0.75])
    return float(middle + spreads * (high - middle))


def misplaced_transcripts(
    utterances: Sequence[AuditRow], result: AuditResult
) -> Iterator[tuple[int, int]]:
    """Each suspect whose audio says another's transcript, and that other: a neighbour where rows
    have shifted, or another suspect where two were swapped."""
    wrong = [row for row, reason in result.reasons.items() if reason == OTHER_WORDS]
    rows_by_pair = defaultdict(list)
    for row in wrong:
        for pair in itertools.pairwise(words(utterances[row].reference)):
            rows_by_pair[pair].append(row)
    for row in wrong:
        _, hypothesis, _, language = utterances[row]
        pairs = itertools.pairwise(words(hypothesis))
        similar = Counter(other for pair in pairs for other in rows_by_pair[pair][:20])
        near = (row + step for step in NEIGHBOURS if 0 <= row + step < len(utterances))
        for other in (*near, *(other for other, _ in similar.most_common(2))):
            cer = disagreement(utterances[other].reference, hypothesis, language).cer
            if cer < min(result.max_cer, result.cers[row] / 2):
                yield row, other
                break


def duplicates(cuts: Sequence[Cut]) -> Iterator[tuple[int, int]]:
    """The index of each duplicate and of its original, even if re-encoded or at another level."""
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
        for position, row in enumerate(group):
            for other in group[max(0, position - NEAREST) : position]:
                is_near = cuts[row].duration - cuts[other].duration <= SLACK_SECONDS
                if is_near and _correlation(samples(row), samples(other)) > MIN_CORRELATION:
                    yield max(row, other), min(row, other)


def _correlation(first: NDArray[np.float32], second: NDArray[np.float32]) -> float:
    """Normalised cross-correlation, at the best of the lags that an encoder may add."""
    max_lag = round(SLACK_SECONDS * RATE)
    size = scipy.fft.next_fast_len(max(len(first), len(second)) + 2 * max_lag, real=True)
    spectrum = scipy.fft.rfft(first, size) * scipy.fft.rfft(second, size).conj()
    products = scipy.fft.irfft(spectrum, size)
    best = np.abs(np.roll(products, max_lag)[: 2 * max_lag + 1]).max()
    return float(best / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-20))
