"""Scores in words, for the terminal."""

from voxloom.errors import count
from voxloom.files import Record


def score_line(name: str, split: str, scores: Record) -> str:
    words = scores["words"]
    low, high = words["interval_95"]
    line = (
        f"{name}, {split}: WER {scores['wer']:.2%} (95% interval {low:.1%} to {high:.1%}; "
        f"{words['substitutions']} sub, {words['insertions']} ins, {words['deletions']} del in "
        f"{count(words['reference'], 'word')}), CER {scores['cer']:.2%}"
    )
    if latency := scores.get("algorithmic_latency_ms"):
        line += f", latency {latency:.0f} ms"
    if scores["rejected"]:
        line += f"; {count(scores['rejected'], 'row')} rejected at import"
    return line
