"""Sharding and buckets change only the time and the memory, and any layout resumes any other."""

import importlib
import os
import socket
import subprocess

import pytest
import safetensors.torch
import torch

from support import published
from support.forking import Popen
from support.training import PLAIN
from support.workspace import EVERY_TRAINING, environment, experiment
from voxloom.training import checkpoints, gradients, memory, memory_saving
from voxloom.training.rank_status import read_statuses

pytestmark = pytest.mark.forks
# Processes, `shard`, and processes on a node. Each takes two steps from the one before.
LAYOUTS = [(2, True, 2), (4, False, 4), (4, True, 4), (2, False, 2), (4, "node", 2), (1, False, 1)]
SETTINGS = PLAIN | {"batch_seconds": 5, "precision": "fp64", "clip": 0.5, "save_every": 2}


@pytest.fixture(autouse=True)
def _small_buckets(monkeypatch):
    importlib.import_module("voxloom.training.sharding")  # once, for all forks
    monkeypatch.setattr(gradients, "BUCKET_BYTES", 4096)


def run_ranks(workspace, name, size, per_node):
    """As torchrun would, but in forks. Returns what they print, and how each ended."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    shared |= {
        "WORLD_SIZE": str(size),
        "LOCAL_WORLD_SIZE": str(per_node),
        "GLOO_SOCKET_IFNAME": "lo",
    }
    command = list(map(str, workspace.job_command("rank", *name.strip("/").split("/"))))
    options = {"cwd": workspace.folder, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    places = ({"RANK": str(rank), "LOCAL_RANK": str(rank % per_node)} for rank in range(size))
    ranks = [
        Popen(command, env=environment() | shared | own, text=True, **options) for own in places
    ]
    try:
        output = "".join(rank.communicate(timeout=200)[0] for rank in ranks)
    finally:
        for rank in ranks:
            rank.kill()
    statuses = read_statuses(workspace.paths(name).live)
    return output, [statuses[rank] for rank in range(size)]


def assert_any_layout_goes_on(workspace, stage, described, layouts=LAYOUTS, tolerance=1e-6):
    def configure(name, **train):
        workspace.config["experiments"][name] = described | {"train": described["train"] | train}

    last = 2 + 2 * len(layouts)
    for name, steps in ("one", last), ("any", 2):
        configure(name, steps=steps)
        workspace.run(workspace.job_command("train", *filter(None, [name, stage])))
    for number, (size, shard, per_node) in enumerate(layouts, start=2):
        configure("any", steps=2 * number, shard=shard, micro_batch_seconds=3)
        output, statuses = run_ranks(workspace, f"any/{stage}", size, per_node)
        assert {status.outcome for status in statuses} == {"finished"}, output
        assert ("is sharded" in output) == bool(shard)
    for got, wanted in zip(
        *(workspace.losses(f"{n}/{stage}") for n in ("any", "one")), strict=True
    ):
        assert got.pop("split") == wanted.pop("split")
        assert got == pytest.approx(wanted, rel=100 * tolerance, abs=tolerance)
    ours, theirs = (workspace.checkpoint(f"{name}/{stage}", last) for name in ("any", "one"))
    torch.testing.assert_close(ours, theirs, rtol=1000 * tolerance, atol=10 * tolerance)


def described(model, **train):
    settings = {key: value for key, value in SETTINGS.items() if key not in ("arch", "optimizer")}
    return experiment(model, arch={"dropout": 0}, train=settings | train)


@pytest.mark.long
def test_a_sharded_run_and_one_with_buckets_train_as_one_process_does(prepared):
    assert_any_layout_goes_on(prepared, "", described("zipformer"), [LAYOUTS[0], LAYOUTS[3]])


@pytest.mark.slow
@pytest.mark.parametrize(("model", "stage"), EVERY_TRAINING)
def test_every_layout_trains_the_same_and_resumes_the_others(prepared, model, stage):
    assert_any_layout_goes_on(prepared, stage, described(model))


@pytest.mark.slow
@pytest.mark.parametrize("maker", [published.parakeet, published.moonshine, published.w2v_bert])
def test_so_do_the_other_published_families(workspace, maker):
    train = described("whisper", precision="fp32", lr_scale={})["train"]
    tuned = {
        "pretrained": str(maker(workspace.folder / "start")),
        "corpus": "digits",
        "train": train,
    }
    workspace.config["experiments"] = {"one": tuned}
    workspace.snakemake("prepare")
    assert_any_layout_goes_on(workspace, "", tuned, tolerance=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp64", "bf16"])
def test_so_do_adapters_with_gradient_checkpointing(prepared, precision):
    tuned = described("whisper", lora=True, gradient_checkpointing=True, precision=precision)
    assert_any_layout_goes_on(
        prepared, "", tuned, LAYOUTS[:1], 1e-6 if precision == "fp64" else 1e-2
    )


def resumed_with_a_fault(workspace, monkeypatch, fault, shard, **train):
    """`fault` runs on rank 1, after it has added a micro-batch of step 3."""
    add = gradients.Gradients.add

    def faulty(self, batch, counts, step, counted=True):
        add(self, batch, counts, step, counted)
        if step == 3 and os.environ["RANK"] == "1":
            fault(self)

    workspace.train("asr", **SETTINGS | {"steps": 2})
    workspace.train_command("asr", **SETTINGS | {"steps": 4, "shard": shard} | train)
    with monkeypatch.context() as patch:
        patch.setattr(gradients.Gradients, "add", faulty)
        return run_ranks(workspace, "asr", 2, 2)


def run_out_once(gradients, calls=[]):  # noqa: B006 (each fork has its own)
    calls.append(gradients.has_sent)
    if calls == [True]:
        raise torch.OutOfMemoryError("CUDA out of memory")


@pytest.mark.long
def test_all_redo_a_step_whose_buckets_one_rank_had_begun_to_send(prepared, monkeypatch):
    prepared.train("calm", **SETTINGS | {"steps": 4, "batch_seconds": 12})
    monkeypatch.setitem(SETTINGS, "batch_seconds", 12)
    output, _ = resumed_with_a_fault(prepared, monkeypatch, run_out_once, False)
    assert "Rank 1 ran out of memory at step 3. It redoes" in output
    assert prepared.losses("asr") == [pytest.approx(row) for row in prepared.losses("calm")]


@pytest.mark.long
def test_a_sharded_rank_that_fails_is_named_and_hangs_no_other(prepared, monkeypatch):
    output, (other, failed) = resumed_with_a_fault(prepared, monkeypatch, run_out_once, True)
    assert (other.outcome, failed.outcome) == ("lost", "hopeless"), output
    assert "Rank 1 ran out of memory at step 3" in failed.message


@pytest.mark.long
def test_a_sharded_run_skips_a_step_that_is_not_finite_and_names_its_utterance(
    prepared, monkeypatch
):
    def spoil(gradients):
        gradients.totals += torch.nan

    output, statuses = resumed_with_a_fault(prepared, monkeypatch, spoil, True)
    assert {status.outcome for status in statuses} == {"finished"}
    assert "so all ranks skip it" in output and '"train-' in output


@pytest.mark.long
def test_sharding_comes_before_adapters(prepared, monkeypatch):
    prepared.train("asr", "whisper", steps=1)
    prepared.paths("asr").checkpoint(1).unlink()
    prepared.train_command("asr", "whisper", steps=2)
    monkeypatch.setattr(
        memory_saving, "_added_bytes", lambda _, shards: memory.host_memory() * (shards == 1)
    )
    output, _ = run_ranks(prepared, "asr", 2, 2)
    assert "training uses sharding" in output and "LoRA" not in output
    assert checkpoints.load(prepared.paths("asr"), 2)[1].savings == []


def test_a_file_that_is_written_tensor_by_tensor_is_safetensors(tmp_path):
    tensors = {
        "b": torch.ones(3).bool(),
        "a": torch.rand(2, 3),
        "n": torch.tensor(7),
        "e": torch.ones(0),
    }
    shapes = {key: (values.dtype, values.shape) for key, values in tensors.items()}
    checkpoints.save_one_by_one(tmp_path / "a", shapes, tensors.__getitem__, {"step": 1})
    torch.testing.assert_close(safetensors.torch.load_file(tmp_path / "a"), tensors)
    assert checkpoints.load_tensors(tmp_path / "a")[1] == {"step": 1}
