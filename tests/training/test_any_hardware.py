"""The batch belongs to the experiment: processes and micro-batches change only the time."""

import contextlib

import pytest
import torch

from support.training import PLAIN, assert_same_training, first_gradient
from support.workspace import EVERY_TRAINING
from voxloom.project.inputs import training_job

THREE, OTHERS = [(3, 1.5)], [(1, 0.1), (2, "auto")]  # processes, and the micro-batch
# One of each kind of loss. Each takes most of a minute, so the others are slow tests.
QUICK = [
    ("conformer_ctc", ""),
    ("transducer", ""),
    ("vits", ""),
    ("valle", "ar"),
]


@pytest.mark.parametrize(
    ("model", "stage"),
    [
        pytest.param(*training, marks=[] if training in QUICK else pytest.mark.slow)
        for training in EVERY_TRAINING
    ],
)
@pytest.mark.parametrize("layouts", [THREE, pytest.param(OTHERS, marks=pytest.mark.slow)])
@pytest.mark.forks
def test_processes_and_micro_batches_change_nothing(prepared, model, stage, layouts):
    # Bands, alignments and codes come from an argmax, which amplifies rounding.
    precision = "fp32" if model in ("conformer_ctc", "valle") else "fp64"
    settings = PLAIN | {"batch_seconds": 4, "precision": precision}
    prepared.train(f"one/{stage}", model, **settings)
    with contextlib.chdir(prepared.folder):
        job = training_job(prepared.project, "one", stage)
    sizes = {len(job.sampler.rows(step)) for step in range(1, 21)}
    assert min(sizes) < 3 < max(sizes), "some step must leave a rank with no utterance"

    for devices, cap in layouts:
        name = f"on{devices}/{stage}"
        prepared.train(name, model, devices=devices, micro_batch_seconds=cap, **settings)
        assert_same_training(prepared, name, f"one/{stage}")


@pytest.mark.forks
def test_out_of_memory_on_one_rank_changes_nothing(prepared):
    settings = PLAIN | {"batch_seconds": 10}
    prepared.train("calm", **settings)
    output = prepared.train("tight", devices=2, fault="out_of_memory:1:1", **settings)
    assert "Rank 1 ran out of memory at step 1. It redoes the step" in output
    assert_same_training(prepared, "tight", "calm")


def test_the_micro_batch_is_found_before_step_1(prepared):
    output = prepared.train("asr", batch_seconds=20, fault="small_device:0:4")
    assert "ran out of memory" not in output
    cap = float(output.partition("takes at most ")[2].split()[0])
    assert 0 < cap < 5 * sorted(training_job(prepared.project, "asr", "").train.seconds)[4]


def test_an_utterance_that_never_fits_is_named(prepared):
    output = prepared.train("asr", fault="small_device:0:0", ok=False)
    assert 'Utterance "train-' in output and "Lower `filter.max_duration`" in output


def test_the_log_opens_with_the_batch_the_size_and_the_environment(prepared):
    prepared.train("asr", devices=2, steps=2, batch_seconds=3)
    lines = prepared.paths("asr").log.read_text().splitlines()
    assert "3.0 s of audio in all" in lines[0] and "1.5 s on each of 2 CPU processes" in lines[0]
    assert "Parameters: model " in lines[1] and "(all trained)" in lines[1]
    assert torch.__version__ in lines[2]
    assert "too small for more devices to help" in lines[3]


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.forks
def test_mixed_precision_follows_fp32(prepared, precision):
    settings = PLAIN | {"steps": 4, "model": "transducer"}
    prepared.train("full", **settings)
    prepared.train("half", precision=precision, **settings)
    full, half = ([row["loss"] for row in prepared.losses(name)] for name in ("full", "half"))
    assert half == pytest.approx(full, rel=0.02) and half != full
    ours, theirs = first_gradient(prepared, "half"), first_gradient(prepared, "full")
    assert (ours - theirs).norm() < 0.1 * theirs.norm()


@pytest.mark.slow
def test_a_compiled_model_trains_the_same(prepared):
    prepared.train("eager", **PLAIN)
    output = prepared.train("compiled", compile=True, **PLAIN)
    assert "they compile 3 blocks" in output and "failed" not in output
    assert_same_training(prepared, "compiled", "eager")
