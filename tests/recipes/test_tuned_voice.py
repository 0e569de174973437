"""A published Piper voice, tuned to a real speaker with defaults, and then run in Piper."""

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
