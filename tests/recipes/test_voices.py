"""Voices of a real speaker, with defaults: tuned Piper voices, and two from scratch."""

import os

import pytest

from support.workspace import ROOT, SHARED, load_example, needs_espeak, needs_shared
from voxloom.util.files import read_json

pytestmark = [pytest.mark.slow, needs_shared, needs_espeak]


def scored(workspace, name):
    scores = workspace.project.paths.scores(name, "test")
    workspace.snakemake(scores.relative_to(workspace.folder))
    return read_json(scores)


def gap_closed(saved):
    start = saved["start"]["similarity"]
    closed = (saved["similarity"] - start) / (saved["real_similarity"] - start)
    print(
        f"WER {saved['start']['wer']:.1%} to {saved['wer']:.1%}; {closed:.0%} of the gap is closed"
    )
    return closed


def test_it_stays_as_clear_and_comes_nearer_its_speaker(workspace, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{ROOT / '.venv/peers/bin'}")
    name = load_example(workspace, "piper-voice", "kathleen")
    workspace.config["experiments"][name]["deploy"] = ["piper"]
    workspace.snakemake()
    paths = workspace.project.paths
    saved = read_json(paths.scores(name, "test"))
    assert saved["wer"] <= saved["start"]["wer"] + 0.02 and gap_closed(saved) >= 0.7
    assert saved["mos"] >= min(saved["start"]["mos"], saved["real_mos"]) - 0.3
    assert read_json(paths.deployed_scores(name, "piper"))["wer"] <= saved["wer"] + 0.03


def test_ten_minutes_close_half_of_the_gap(workspace):
    name = load_example(workspace, "piper-voice", "kathleen")
    rows = (SHARED / "kathleen/train.csv").read_text().splitlines(keepends=True)[:210]
    (workspace.folder / "ten.csv").write_text(
        "".join(rows).replace("audio/", "data/kathleen/audio/")
    )
    workspace.config["corpora"]["kathleen"]["splits"]["train"] = "ten.csv"
    saved = scored(workspace, name)
    assert saved["wer"] <= saved["start"]["wer"] + 0.04 and gap_closed(saved) >= 0.5


def test_its_german_is_nearly_as_clear_as_the_recordings(workspace):
    splits = {split: str(SHARED / f"kerstin/{split}.csv") for split in ("train", "valid", "test")}
    voice = {"pretrained": "en_US-ljspeech-medium", "corpus": "kerstin", "text": {"language": "de"}}
    corpora = {"kerstin": {"format": "table", "splits": splits}}
    workspace.config = {"corpora": corpora, "experiments": {"tts": voice}}
    saved = scored(workspace, "tts")
    assert saved["wer"] <= saved["real_audio"]["wer"] + 0.1


def test_one_voice_speaks_english_and_mandarin(workspace):
    name = load_example(workspace, "bilingual-piper", "kathleen")
    (workspace.folder / "data/aishell-sample").symlink_to(SHARED / "aishell-sample")
    corpora = scored(workspace, name)["by_corpus"]
    assert corpora["kathleen"]["wer"] <= 0.15 and corpora["mandarin"]["cer"] <= 0.35


def test_from_scratch_it_is_understood(workspace):
    name = load_example(workspace, "piper-voice", "kathleen")
    workspace.config["experiments"][name] = {"model": "vits", "corpus": "kathleen"}
    assert scored(workspace, name)["wer"] <= 0.18


def test_valle_on_mimi_is_understood_in_part(workspace):
    name = load_example(workspace, "piper-voice", "kathleen")
    valle = {"model": "valle", "corpus": "kathleen", "codec": "kyutai/mimi"}
    workspace.config["experiments"][name] = valle
    assert scored(workspace, name)["wer"] <= 0.55
