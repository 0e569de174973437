"""Augmented copies that are drawn as a model trains."""

import contextlib
import json

import numpy as np
import pytest

from support.corpora import lay_out
from support.training import PLAIN, assert_same_run, assert_same_training
from support.workspace import experiment
from voxloom.data.batches import collate
from voxloom.project.inputs import training_job
from voxloom.util.errors import VoxloomError

COPIES = [{"speed": 0.9}, {"noise": "noise", "reverb": "simulated", "volume": [0.5, 2]}]
pytestmark = pytest.mark.long


def add_noise(workspace, seed):
    lay_out(workspace.folder, {"noise/a.wav": np.random.default_rng(seed).normal(0, 0.1, 50_000)})


def drawn(model="conformer_ctc", **overrides):
    return experiment(model, augment=COPIES, augment_on_the_fly=True, **overrides)


def job_of(workspace, name):
    with contextlib.chdir(workspace.folder):
        return training_job(workspace.project, name, "")


@pytest.mark.forks
def test_they_are_the_stored_copies_with_fresh_draws(prepared, monkeypatch):
    add_noise(prepared, 0)
    monkeypatch.chdir(prepared.folder)
    prepared.config["experiments"] = {"stored": experiment(augment=COPIES), "drawn": drawn()}
    prepared.snakemake("prepare")
    stored, index = (job_of(prepared, name).train for name in ("stored", "drawn"))
    rows = np.arange(len(stored))
    theirs, first, again, later = (
        collate(source, rows, 0, step)
        for source, step in ((stored, 1), (index, 1), (index, 1), (index, 2))
    )
    assert first.names == theirs.names and np.abs(first.frames_b - theirs.frames_b).max() <= 2
    assert np.array_equal(first.features_btm, again.features_btm)
    for row, name in enumerate(first.names):
        ours = first.features_btm[row, : first.frames_b[row]]
        assert np.array_equal(ours, collate(index, rows[row : row + 1], 0, 1).features_btm[0])
        assert np.array_equal(ours, later.features_btm[row, : len(ours)]) != ("noise" in name)
        if "noise" not in name:  # but for 16-bit rounding, which shows in the quiet bins
            wanted = theirs.features_btm[row, : len(ours) - 4]
            assert np.abs(ours[:-4] - wanted)[wanted > -8].mean() < 0.05
    copies = [path.name for path in prepared.results.glob("prepared/digits/audio-*/train/*")]
    assert not any("noise" in name for name in copies)

    add_noise(prepared, 1)
    prepared.snakemake("prepare")
    assert job_of(prepared, "drawn").train.digest != index.digest

    prepared.config["experiments"].pop("stored")
    advice = json.loads(prepared.voxloom("plan", "--json", "--hours", 500, "--on", "1xa100"))
    costs = advice["experiments"]["drawn"]["augmentation"]
    assert costs["on_the_fly_bytes"] == pytest.approx(500 * 3600 * 32000, rel=0.05)
    assert costs["stored_bytes"] == pytest.approx(500 * 3600 * 16000 * (2 + 1 / 0.9), rel=0.05)
    assert costs["chosen"] == "on the fly" and costs["cores_for_each_device"] > 0


@pytest.mark.parametrize(
    "model", ["conformer_ctc", pytest.param("wav2vec2", marks=pytest.mark.slow)]
)
@pytest.mark.forks
def test_hardware_and_resuming_change_nothing(prepared, model):
    add_noise(prepared, 0)
    train = {key: value for key, value in PLAIN.items() if key != "arch"} | {"batch_seconds": 4}
    train["precision"] = "fp32" if model == "conformer_ctc" else "fp64"

    def run(name, **more):
        prepared.config["experiments"] = {
            name: drawn(model, arch=PLAIN["arch"], train=train | more)
        }
        if not prepared.project.paths.experiment("").exists():
            prepared.snakemake("prepare")
        prepared.run(prepared.job_command("train", name))

    run("one")
    run("two", devices=2, micro_batch_seconds=1.5)
    assert_same_training(prepared, "two", "one")
    run("resumed", steps=7)
    run("resumed")
    assert_same_run(prepared, "resumed", "one")


def test_a_model_of_codec_tokens_is_refused(workspace):
    workspace.config["experiments"] = {"voice": drawn("valle")}
    with pytest.raises(VoxloomError, match="`augment_on_the_fly`, which a valle cannot use"):
        _ = workspace.project
