"""Hotwords and confidences of wav2vec2 on speechocean762's test split; or, with `--tuning`, dev.

Give a folder to keep the posteriors in, and a second run need not compute them.
"""

import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import kaldialign
import numpy as np
from scipy.stats import mannwhitneyu

from corpora import DATA
from posteriors import Posteriors, emissions, posteriors_of, searched
from voxloom.api.recognizer import Word, words_of
from voxloom.families.asr.search.beam_search import Plan
from voxloom.families.asr.search.fusion import Fusion
from voxloom.families.decode_settings import FusedDecode
from voxloom.text.normalize import words
from voxloom.text.tokenizers.base import Tokenizer

HOTWORDS, COMMON_WORDS = 100, 1000


def chosen(split: Posteriors) -> list[str]:
    """At random, from its words that are not among the commonest of LJ Speech."""
    common = Counter(words((DATA / "text/ljspeech.txt").read_text())).most_common(COMMON_WORDS)
    rare = sorted(set(" ".join(split.texts).split()) - {word for word, _ in common})
    return np.random.default_rng(0).choice(rare, HOTWORDS, replace=False).tolist()


def error_rates(split: Posteriors, texts: list[str], hot: list[str]) -> list[float]:
    """On the hotwords and on the others. An insertion counts for the word that is inserted."""
    errors, sizes = Counter[bool](), Counter[bool]()
    for reference, text in zip(split.texts, texts, strict=True):
        for said, written in kaldialign.align(reference.split(), text.split(), ""):
            sizes[said in hot] += bool(said)
            errors[(said or written) in hot] += said != written
    return [errors[is_hot] / sizes[is_hot] for is_hot in (True, False)]


def area_under_curve(references: Sequence[str], found: Sequence[list[Word]]) -> float:
    """The probability that a right word has a higher confidence than a wrong one."""
    scores: dict[bool, list[float | None]] = {True: [], False: []}
    for reference, hypothesis in zip(references, found, strict=True):
        kept = [(text, word.confidence) for word in hypothesis for text in words(word.word)]
        pairs = kaldialign.align(words(reference), [text for text, _ in kept], "")
        for (said, written), (_, score) in zip((p for p in pairs if p[1]), kept, strict=True):
            scores[said == written].append(score)
    return (
        mannwhitneyu(scores[True], scores[False]).statistic / len(scores[True]) / len(scores[False])
    )


def main(split: Posteriors, boosts: Sequence[float]) -> None:
    hot, spell = chosen(split), Tokenizer(split.symbols).spell
    fusion, beam = Fusion.of(split.symbols, None, hot), FusedDecode.fused_beam
    plans = {"greedy": Plan(), "beam": Plan(beam)}
    plans |= {
        f"hotwords, boost {boost:g}": Plan(beam, fusion._replace(boost=boost)) for boost in boosts
    }
    print("| search | WER on hotwords | on other words | AUC of confidence |\n|---|---:|---:|---:|")
    for label, plan in plans.items():
        those, others = error_rates(split, searched(split, plan), hot)
        area = area_under_curve(
            split.texts, [words_of(emitted, spell) for emitted in emissions(split, plan)]
        )
        print(f"| {label} | {those:.1%} | {others:.1%} | {area:.3f} |")


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        folder = Path(sys.argv[1] if sys.argv[1:] else temporary)
        if "--tuning" in sys.argv:
            main(posteriors_of(folder, "dev"), [0.5, 1.0, 1.5, 2.0, 3.0, 4.0])
        else:
            main(posteriors_of(folder, "test"), [FusedDecode().hotword_boost])
