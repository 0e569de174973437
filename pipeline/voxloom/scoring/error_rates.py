"""Word and character error rates, with a bootstrap interval (Bisani and Ney, 2004)."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import kaldialign
import numpy as np

from voxloom.scoring.written_form import Transcripts, respelled
from voxloom.text.words import split_characters, split_words

RESAMPLES = 1000


def error_rates(pairs: Sequence[tuple[str, str]], with_interval: bool = True) -> dict[str, Any]:
    """Score (reference, hypothesis) pairs, both as `Normalizer.scored` gives them.

    Words written for an empty reference are insertions. Where all references are empty, the rate is
    the number of insertions, as in jiwer.
    """
    by_word = _errors(pairs, split_words, with_interval)
    by_character = _errors(pairs, split_characters, with_interval)
    return {
        "wer": by_word.pop("rate"),
        "cer": by_character.pop("rate"),
        "utterances": len(pairs),
        "words": by_word,
        "characters": by_character,
    }


def word_error_rate(utterances: Sequence[Transcripts]) -> float:
    """WER as in the scores: another written form of the same words is not an error."""
    pairs = zip((row.reference for row in utterances), respelled(utterances), strict=True)
    return _errors(pairs, split_words, with_interval=False)["rate"]


def _errors(
    pairs: Iterable[tuple[str, str]], units: Callable[[str], list[str]], with_interval: bool
) -> dict[str, Any]:
    rows = []
    for reference, hypothesis in pairs:
        ref = units(reference)
        edits = kaldialign.edit_distance(ref, units(hypothesis))
        rows.append((len(ref), edits["sub"], edits["ins"], edits["del"]))
    table = np.array(rows)
    sizes, errors = table[:, 0], table[:, 1:].sum(axis=1)
    names = "reference", "substitutions", "insertions", "deletions"
    result: dict[str, Any] = {"rate": float(errors.sum() / max(1, sizes.sum()))}
    result |= zip(names, table.sum(axis=0).tolist(), strict=True)
    if with_interval:
        # Whole utterances are resampled, because errors within one are not independent.
        generator = np.random.default_rng(0)
        picks = (generator.integers(len(rows), size=len(rows)) for _ in range(RESAMPLES))
        rates = [errors[pick].sum() / max(1, sizes[pick].sum()) for pick in picks]
        result["interval_95"] = np.quantile(rates, [0.025, 0.975]).round(6).tolist()
    return result
