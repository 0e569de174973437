"""One-line summaries of scores, for the terminal and the report."""

from voxloom.util.errors import count
from voxloom.util.files import Record

LEFT_OUT = {
    "trained_on": "the model was trained on the same audio",
    "validated_on": "the model was validated on the same audio",
    "in_lm_text": "the language model was trained on the same sentence",
}
FIGURES = {
    "similarity": "similarity to the speaker {:.2f}",
    "mos": "predicted MOS {:.2f}",
    "mcd": "mel-cepstral distortion {:.2f} dB",
    "mel_distance": "mel distance {:.3f}",
    "stoi": "STOI {:.3f}",
    "codebook_usage": "{:.0%} of the codes used",
    "unspeakable": "{:.1%} of the texts cannot be spoken",
    "algorithmic_latency_ms": "latency {:.0f} ms",
}


def score_line(name: str, split: str, scores: Record) -> str:
    parts = []
    if words := scores.get("words"):
        low, high = words["interval_95"]
        parts.append(
            f"WER {scores['wer']:.2%} (95% interval {low:.1%} to {high:.1%}; "
            f"{words['substitutions']} sub, {words['insertions']} ins, {words['deletions']} del in "
            f"{count(words['reference'], 'word')}), CER {scores['cer']:.2%}"
        )
        parts += format_literal_rates(scores)
    if real := scores.get("real_audio"):
        parts.append(f"WER on the real audio {real['wer']:.2%}")
    parts += format_figures(scores)
    if start := scores.get("start"):
        parts.append(f"its start has {_in_brief(start)}")
    parts += caveats(scores)
    if scores["rejected"]:
        parts.append(f"{count(scores['rejected'], 'row')} rejected at import")
    line, corpora = f"{name}, {split}: {', '.join(parts)}", scores.get("by_corpus", {})
    before = scores.get("start", {}).get("by_corpus", {})
    by_corpus = (
        f"{corpus} {_in_brief(part)}" + (f" (start: {_in_brief(before[corpus])})" if before else "")
        for corpus, part in corpora.items()
    )
    return f"{line}; {'; '.join(by_corpus)}" if len(corpora) > 1 else line


def format_literal_rates(scores: Record) -> list[str]:
    literal = scores.get("literal")
    if not literal or (literal["wer"], literal["cer"]) == (scores["wer"], scores["cer"]):
        return []
    return [
        f"literal WER {literal['wer']:.2%} and CER {literal['cer']:.2%} (with digits for words, "
        "or traditional for simplified characters, as errors)"
    ]


def caveats(scores: Record) -> list[str]:
    """Caveats to print with these scores: leaks, and speakers seen in training."""
    parts = [
        f"{count(number, 'utterance')} left out as {LEFT_OUT[reason]}"
        for reason, number in scores.get("left_out", {}).items()
    ]
    if not scores["utterances"]:
        return [
            f"no score: {', '.join(parts) or 'no row has a transcript'}. Score it on other audio"
        ]
    if scores.get("same_as_valid"):
        parts.append("these are the utterances of valid, which the model was tuned on")
    if seen := scores.get("seen_speakers"):
        speakers = count(scores["speakers"], "speaker")
        parts.append(f"{seen:,} of {speakers} seen in training")
    if scores.get("unnamed_speakers"):
        parts.append("speakers are not named, and may have been seen in training")
    return parts


def _in_brief(scores: Record) -> str:
    rate = [f"WER {scores['wer']:.2%}"] if "wer" in scores else []
    own = {key: value for key, value in scores.items() if not key.startswith("real_")}
    return ", ".join(rate + format_figures(own))


def format_figures(scores: Record) -> list[str]:
    return [
        words.format(scores[figure])
        + (f" (real audio {real:.2f})" if (real := scores.get(f"real_{figure}")) else "")
        for figure, words in FIGURES.items()
        if scores.get(figure)
    ]
