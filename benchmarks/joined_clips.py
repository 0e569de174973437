"""Clips that are transcribed alone, and joined into one recording with half-second gaps.

Give a folder to keep the demo in, and a second run need not train its recogniser again.
"""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import kaldialign
import numpy as np

from corpora import DATA
from voxloom.audio.samples import read_audio, resample
from voxloom.cli.projects import make_project
from voxloom.config.corpus import Corpus
from voxloom.corpus.formats import read_rows
from voxloom.inference import Recognizer
from voxloom.scoring.error_rates import error_rates
from voxloom.text.normalize import normalize, words

GAP_SECONDS, SLACK_SECONDS = 0.5, 0.02  # the slack is one frame of wav2vec2
PUBLISHED = "facebook/wav2vec2-base-960h", "openai/whisper-tiny"


def figures(model: str | Path, listing: Path) -> list[float]:
    """The WER alone and joined, and the share of words whose times are inside their own clip."""
    recognizer = Recognizer(model)
    rows = list(read_rows(Corpus(format="table", splits={"train": listing.absolute()}), "train"))
    clips = [resample(*read_audio(row.audio), rate := recognizer.sample_rate) for row in rows]
    padded = [np.pad(clip, (0, round(GAP_SECONDS * rate))) for clip in clips]
    starts = np.cumsum([0, *map(len, padded)]) / rate
    alone = " ".join(recognizer.transcribe(clip).text for clip in clips)
    joined, reference = recognizer.transcribe(np.concatenate(padded)), [r.text for r in rows]

    said = [
        (text, clip_index)
        for clip_index, sentence in enumerate(reference)
        for text in words(sentence)
    ]
    written = [(text, word) for word in joined.words for text in words(word.word)]
    pairs = kaldialign.align([text for text, _ in said], [text for text, _ in written], "")
    owners, found, inside = (
        (clip_index for _, clip_index in said),
        (word for _, word in written),
        [],
    )
    for ours, theirs in pairs:
        clip_index, word = next(owners) if ours else None, next(found) if theirs else None
        if clip_index is not None and word:
            end = starts[clip_index + 1] - GAP_SECONDS + SLACK_SECONDS
            inside.append(starts[clip_index] - SLACK_SECONDS <= word.start and word.end <= end)
    rates = (
        error_rates([(normalize(" ".join(reference)), normalize(hypothesis))], with_interval=False)[
            "wer"
        ]
        for hypothesis in (alone, joined.text)
    )
    return [*rates, float(np.mean(inside))]


def main(demo: Path) -> None:
    if not demo.exists():
        make_project(demo)
    command = [sys.executable, "-m", "snakemake", model := "results/experiments/asr/model"]
    subprocess.run(command, cwd=demo, stdout=sys.stderr, check=True)
    cases = {"the demo's `asr`": (demo / model, demo / "sample/test.csv")}
    cases |= {f"`{name}`": (name, DATA / "kathleen/valid.csv") for name in PUBLISHED}
    print("| model | WER alone | joined | words inside their clip |\n|---|---:|---:|---:|")
    for label, case in cases.items():
        print(
            f"| {label} | {' | '.join(f'{figure:.1%}' for figure in figures(*case))} |", flush=True
        )


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(Path(sys.argv[1] if sys.argv[1:] else temporary).absolute() / "demo")
