"""However a run is stopped, the next one goes on from its checkpoint and ends the same."""

import os
import random
import shutil
import signal
import time

import psutil
import pytest
import torch

from support.training import assert_same_run
from support.untrained import saved
from support.workspace import EVERY_TRAINING, FAMILIES, experiment, wait_until
from voxloom.util.files import read_json

pytestmark = pytest.mark.long


@pytest.mark.parametrize(("model", "stage"), EVERY_TRAINING)
@pytest.mark.forks
def test_a_stopped_and_killed_run_ends_with_the_same_bytes(prepared, model, stage):
    is_scaled = model == "transducer" or stage == "nar"
    settings = {"steps": 18, "optimizer": "scaled_adam" if is_scaled else "adamw"}
    calm, rough = f"calm/{stage}", f"rough/{stage}"
    prepared.train(calm, model, **settings)
    output = prepared.train(rough, model, fault="SIGTERM:0:5", ok=False, **settings)
    assert "saved and stopped after step 6" in output
    if model == "conformer_ctc":  # the kill storm does this to every family
        output = prepared.train(rough, model, fault="kill_in_save:0:16", ok=False, **settings)
        assert "Resuming after step 6" in output and "killed by SIGKILL while saving" in output
    resumed = 12 if model == "conformer_ctc" else 6
    assert f"Resuming after step {resumed}" in prepared.train(rough, model, **settings)
    assert_same_run(prepared, rough, calm)
    assert not list(prepared.paths(rough).checkpoints.glob(".*"))


@pytest.mark.forks
def test_raising_steps_continues_the_run(prepared):
    prepared.train("direct", steps=20)
    prepared.train("raised", steps=8)
    assert "Resuming after step 8" in prepared.train("raised", steps=20)
    assert_same_run(prepared, "raised", "direct")


@pytest.mark.forks
def test_a_run_begun_on_two_processes_finishes_on_one(prepared):
    settings = {"arch": {"dropout": 0}, "steps": 16}
    prepared.train("one", **settings)
    trainer = prepared.start(
        prepared.train_command("moved", devices=2, **settings), fault="slow:0:300"
    )
    wait_until(lambda: prepared.step_reached("moved") >= 3)
    os.killpg(trainer.pid, signal.SIGINT)
    assert "saved and stopped" in trainer.communicate()[0]
    assert "Resuming after step" in prepared.train("moved", **settings)
    assert prepared.losses("moved") == [pytest.approx(r, abs=1e-3) for r in prepared.losses("one")]


@pytest.mark.forks
def test_other_settings_set_the_old_run_aside(prepared):
    prepared.train("asr", steps=4)
    before, paths = prepared.checkpoint("asr", 4), prepared.paths("asr")
    output = prepared.train("asr", steps=4, lr=1e-4)
    assert "train.lr changed from 0.003 to 0.0001" in output and "Resuming" not in output
    (old,) = paths.set_aside.iterdir()
    assert (old / "metrics.jsonl").exists() and (
        old / "checkpoints" / paths.checkpoint(4).name
    ).exists()
    assert not torch.equal(
        before["weights/model/ctc.weight"],
        prepared.checkpoint("asr", 4)["weights/model/ctc.weight"],
    )


@pytest.mark.forks
def test_lowering_steps_deletes_nothing(prepared):
    prepared.train("asr", steps=12)
    assert "Checkpoints past step 9 are set aside" in prepared.train("asr", steps=9)
    paths = prepared.paths("asr")
    assert read_json(paths.finished)["step"] == prepared.losses("asr")[-1]["step"] == 9
    assert len(list(paths.set_aside.glob("*/step-00000012.safetensors"))) == 1


@pytest.mark.forks
def test_the_clock_saves_too_and_old_checkpoints_go(prepared):
    prepared.train("asr", steps=11, save_minutes=1e-9, keep=2, average=1)
    valid = [row for row in prepared.losses("asr") if row["split"] == "valid"]
    best = min(valid, key=lambda row: row["loss"])["step"]
    assert [row["step"] for row in valid] == [4, 8, 11]
    assert set(prepared.paths("asr").saved_steps()) == {8, 10, 11, best}


def test_a_second_trainer_is_kept_out_and_ranks_die_with_their_supervisor(prepared):
    first = prepared.start(prepared.train_command("asr", steps=10**5), fault="slow:0:200")
    try:
        wait_until(lambda: prepared.step_reached("asr") >= 2)
        assert "Another trainer is running" in prepared.train("asr", steps=10**5, ok=False)
        (rank,) = psutil.Process(first.pid).children()
    finally:
        first.kill()
    first.communicate(timeout=30)  # the rank holds the pipe open for as long as it lives
    wait_until(lambda: not rank.is_running() or rank.status() == psutil.STATUS_ZOMBIE, 10)


@pytest.mark.slow
@pytest.mark.parametrize("model", FAMILIES)
def test_ten_kills_under_snakemake_change_nothing(workspace, model):
    settings = experiment(model, train={"steps": 200, "save_every": 12, "log_every": 5})
    workspace.config["experiments"] = {"rough": settings}
    saved("codec", workspace.folder / "saved" / "codec")
    rough = f"rough/{'ar' * (model == 'valle')}"
    weights = workspace.project.paths.model("rough") / "model.safetensors"
    # The calm run comes first and is deleted, because two equal experiments would share one run.
    workspace.snakemake("results/experiments/rough/model")
    calm_losses, calm_weights = workspace.losses(rough), weights.read_bytes()
    shutil.rmtree(workspace.results / "experiments/rough")
    if model == "valle":  # the blows fall on one job
        workspace.snakemake("results/experiments/rough/checkpoints/nar")
    draw = random.Random(model)
    blows = ["rank"] * 3 + ["supervisor", "everything", "in a save"] + ["SIGINT", "SIGTERM"] * 2
    draw.shuffle(blows)
    command = workspace.snakemake_command("results/experiments/rough/model")
    status = workspace.paths(rough).live / "rank-0.json"

    for blow, step in zip(blows, sorted(draw.sample(range(2, 150, 4), 10)), strict=True):
        status.unlink(missing_ok=True)
        fault = f"kill_in_save:0:{step}" if blow == "in a save" else "slow:0:30"
        snakemake = workspace.start(command, fault=fault)
        if blow != "in a save":
            wait_until(lambda step=step: workspace.step_reached(rough) >= step)
            time.sleep(draw.uniform(0, 0.05))
            family = psutil.Process(snakemake.pid).children(recursive=True)
            rank = next(process for process in family if "rank" in process.cmdline())
            if blow.startswith("SIG"):
                os.killpg(snakemake.pid, signal.Signals[blow])
            elif blow == "everything":
                os.killpg(snakemake.pid, signal.SIGKILL)
            else:
                (rank if blow == "rank" else rank.parent()).kill()
        output = snakemake.communicate(timeout=120)[0]
        assert not workspace.paths(rough).finished.exists(), output
        assert ("saved and stopped" in output) == blow.startswith("SIG"), output

    assert "Resuming after step" in workspace.run(command)
    assert workspace.losses(rough) == calm_losses
    assert weights.read_bytes() == calm_weights
