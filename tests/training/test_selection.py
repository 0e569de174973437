"""Which checkpoints make the saved model."""

import json
import logging
import math
import tempfile
from dataclasses import asdict
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from voxloom.config.paths import RunPaths
from voxloom.config.train import Train
from voxloom.training import checkpoints
from voxloom.util.files import read_json

WORSE = [3, 1, 1.2, 1.4, 2, 2, 2]


def run(folder, losses, unscheduled=(), **settings):
    """Validate every 10 steps. A checkpoint's one weight is its step."""
    paths, settings = RunPaths(folder), Train(save_every=10, keep=2, **settings)
    progress = checkpoints.Progress()
    for step in range(1, 10 * len(losses) + 1):
        progress.step = step
        if step % 10 == 0:
            progress.add_validation(losses[step // 10 - 1], settings)
        if step % 10 == 0 or step in unscheduled:
            tensors = {"weights/model/w": torch.tensor(float(step))}
            checkpoints.save_tensors(paths.checkpoint(step), tensors, asdict(progress))
            checkpoints.prune(paths, progress, settings)
            _, progress = checkpoints.load(paths, step)
    return paths, progress.step, settings


@pytest.mark.parametrize(
    ("losses", "settings", "steps", "said"),
    [
        ([5, 4, 3, 2, 1, 0.5], {}, [50, 60], ""),
        ([3, 1, 1.1, 1.2, 1.3, 1.4, 1.45], {}, [60, 70], "not been clearly and lastingly worse"),
        ([3, 1, 1, 1, 1, 9, 9], {}, [60, 70], "not been clearly"),
        ([3, 1, 9, 9, 9, 1.1, 9], {}, [60, 70], "not been clearly"),
        (WORSE, {}, [20, 30], "The last 3 validations were all more than 50% worse"),
        (WORSE, {"average": 9}, [20, 30, 40], "Steps averaged: 20, 30, 40"),
        ([3, 1, math.nan, math.inf, math.nan], {}, [20], "at step 20 (validation 1.000)"),
        ([-1, -4, -3.9, -3.8, -3.7, -3.6], {}, [50, 60], "not been clearly"),
        ([math.nan] * 6, {"early_stop": True, "patience": 6}, [50, 60], ""),
        ([3, 1, 1.1, 1, 1, 1], {"early_stop": True, "patience": 4}, [20, 30], "stopped early"),
        ([3, 1, 1.1, 1, 1, 1], {"early_stop": True, "patience": 5}, [50, 60], "not been clearly"),
    ],
)
def test_the_rule(tmp_path, caplog, monkeypatch, losses, settings, steps, said):
    monkeypatch.setattr(logging.getLogger("voxloom"), "propagate", True)
    caplog.set_level(logging.INFO, "voxloom")
    paths, last, settings = run(tmp_path, losses, **settings)
    assert checkpoints.steps_to_average(paths, last, settings) == steps
    assert checkpoints.average(paths, steps)["model"]["w"] == sum(steps) / len(steps)
    assert said in caplog.text


@given(
    st.lists(st.sampled_from([1, 1.1, 2, 4, 8]), min_size=1, max_size=9),
    st.sets(st.integers(1, 90), max_size=12),
    st.integers(1, 4),
    st.booleans(),
)
def test_the_clock_and_signals_change_nothing(losses, unscheduled, average, early_stop):
    settings = {"average": average, "early_stop": early_stop, "patience": 2}
    with tempfile.TemporaryDirectory() as folder:
        calm = run(Path(folder, "calm"), losses, **settings)
        rough = run(Path(folder, "rough"), losses, unscheduled, **settings)
        assert checkpoints.steps_to_average(*rough) == checkpoints.steps_to_average(*calm)


def test_a_damaged_best_checkpoint_gives_way_to_the_next_best(tmp_path):
    paths, last, settings = run(tmp_path, WORSE)
    paths.checkpoint(20).write_bytes(b"")
    assert checkpoints.steps_to_average(paths, last, settings) == [30]


def test_a_checkpoint_with_no_history_falls_back_on_the_metrics(tmp_path):
    paths, last, settings = run(tmp_path, WORSE)
    tensors, progress = checkpoints.load(paths, last)
    released = {key: v for key, v in asdict(progress).items() if key != "validations"}
    checkpoints.save_tensors(paths.checkpoint(last), tensors, released)
    early = settings.model_copy(update={"early_stop": True, "patience": 5})
    assert checkpoints.steps_to_average(paths, last, settings) == [60, 70]
    assert checkpoints.steps_to_average(paths, last, early) == [20]

    rows = (
        {"step": 10 * n, "split": "valid", "loss": 9 - n, "mel": mel}
        for n, mel in enumerate([*WORSE, 0.1], start=1)  # the last row is past the checkpoint
    )
    paths.metrics.write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert checkpoints.load(paths, last)[1] == progress
    assert checkpoints.steps_to_average(paths, last, settings) == [20, 30]


@pytest.mark.long
@pytest.mark.forks
def test_an_early_stop_saves_the_best_and_can_be_undone(prepared):
    # The rate is too small to change the loss, so the first validation stays the best.
    settings = {"steps": 16, "lr": 1e-30, "save_every": 2, "keep": 2, "patience": 5}
    assert "ends at step 12" in prepared.train("asr", early_stop=True, **settings)
    output = prepared.run(prepared.job_command("average", "asr"))
    assert "stopped early at step 12" in output and "Steps averaged: 2, 4." in output

    assert "Resuming after step 12" in prepared.train("asr", **settings)
    assert read_json(prepared.paths("asr").finished)["step"] == 16
    assert "[14, 16]" in prepared.run(prepared.job_command("average", "asr"))
