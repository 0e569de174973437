"""Voices of a real speaker, with defaults: a tuned Piper voice, and two from scratch."""

import os

import pytest

from support.workspace import ROOT, load_example, needs_espeak, needs_shared
from voxloom.util.files import read_json

pytestmark = [pytest.mark.slow, needs_shared, needs_espeak]


def test_it_stays_as_clear_and_comes_nearer_its_speaker(workspace, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{ROOT / '.venv/peers/bin'}")
    name = load_example(workspace, "piper-voice", "kathleen")
    workspace.config["experiments"][name]["deploy"] = ["piper"]
    workspace.snakemake()
    paths = workspace.project.paths
    saved = read_json(paths.scores(name, "test"))
    start = saved["start"]
    gap = saved["real_similarity"] - start["similarity"]
    closed = (saved["similarity"] - start["similarity"]) / gap
    print(f"WER {start['wer']:.1%} to {saved['wer']:.1%}; {closed:.0%} of the gap is closed")
    assert saved["wer"] <= start["wer"] + 0.02 and closed >= 0.5
    assert saved["mos"] >= min(start["mos"], saved["real_mos"]) - 0.3
    assert read_json(paths.deployed_scores(name, "piper"))["wer"] <= saved["wer"] + 0.03


def test_from_scratch_it_is_understood(workspace):
    name = load_example(workspace, "piper-voice", "kathleen")
    workspace.config["experiments"][name] = {"model": "vits", "corpus": "kathleen"}
    scores = workspace.project.paths.scores(name, "test")
    workspace.snakemake(scores.relative_to(workspace.folder))
    assert read_json(scores)["wer"] <= 0.18


def test_valle_on_mimi_is_understood_in_part(workspace):
    name = load_example(workspace, "piper-voice", "kathleen")
    valle = {"model": "valle", "corpus": "kathleen", "codec": "kyutai/mimi"}
    workspace.config["experiments"][name] = valle
    scores = workspace.project.paths.scores(name, "test")
    workspace.snakemake(scores.relative_to(workspace.folder))
    assert read_json(scores)["wer"] <= 0.55
