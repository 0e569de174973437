"""Parakeet is tuned on real accented speech, and labels real audio for whisper-tiny."""

import csv

import pytest

from support.workspace import SHARED, needs_shared
from voxloom.util.files import read_json

pytestmark = [pytest.mark.slow, needs_shared]
MODEL = "nvidia/parakeet-tdt-0.6b-v3"


def rows_of(corpus, split):
    folder = SHARED / corpus
    if (table := folder / f"{split}.csv").exists():
        with table.open(encoding="utf-8") as file:
            return [(folder / r["audio"], r["text"], r["speaker"]) for r in csv.DictReader(file)]
    lists = (
        folder / split.replace("valid", "dev") / name for name in ("wav.scp", "text", "utt2spk")
    )
    audio, texts, speakers = (
        dict(line.split(maxsplit=1) for line in path.read_text().splitlines()) for path in lists
    )
    return [(folder / audio[key], texts[key], speakers[key]) for key in audio]


def without_training_text(folder, corpus):
    splits = {split: f"{corpus}-{split}.csv" for split in ("train", "valid", "test")}
    for split, name in splits.items():
        rows = [(a, text * (split != "train"), s) for a, text, s in rows_of(corpus, split)]
        with (folder / name).open("w", encoding="utf-8") as file:
            csv.writer(file).writerows([("audio", "text", "speaker"), *rows])
    return {"format": "table", "splits": splits, "label": {"model": MODEL}}


@pytest.mark.parametrize(
    ("corpus", "language", "real_gain", "share"),
    [("kerstin", "de", 0.044, 0.8), ("speechocean762", "en", 0.165, 0.5)],
)
def test_labels_give_much_of_what_real_transcripts_do(
    workspace, corpus, language, real_gain, share
):
    """`real_gain` is from the table in docs/labelling.md."""
    small = {"pretrained": "openai/whisper-tiny", "corpus": "mine", "text": {"language": language}}
    corpora = {"mine": without_training_text(workspace.folder, corpus)}
    workspace.config = {"corpora": corpora, "experiments": {"small": small}}
    workspace.snakemake("results/experiments/small/eval/test.json")
    scores = read_json(workspace.project.paths.scores("small", "test"))
    assert scores["start"]["wer"] - scores["wer"] >= share * real_gain


def test_tuning_it_lowers_the_wer_here_and_in_sherpa_onnx(workspace):
    corpora = {"accents": {"format": "kaldi", "path": str(SHARED / "speechocean762")}}
    tuned = {"pretrained": MODEL, "corpus": "accents", "deploy": ["sherpa-onnx"]}
    workspace.config = {"corpora": corpora, "experiments": {"tuned": tuned}}
    paths = workspace.project.paths
    workspace.snakemake(paths.deployed_scores("tuned", "sherpa-onnx").relative_to(workspace.folder))
    scores = read_json(paths.scores("tuned", "test"))
    assert scores["wer"] <= 0.75 * scores["start"]["wer"]
    exported = read_json(paths.deployed_scores("tuned", "sherpa-onnx"))
    assert exported["wer"] == pytest.approx(scores["wer"], abs=0.01)
