"""`voxloom plan` and `voxloom status`."""

import json
import os
import re
import signal
from dataclasses import replace
from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from support.workspace import FAMILIES, SAMPLE, experiment, wait_until
from voxloom.config.cluster import Cluster
from voxloom.config.gpu_specs import GPU_SPECS, find_gpu_spec
from voxloom.config.load import validate
from voxloom.config.paths import RunPaths
from voxloom.families.backend import backend_for
from voxloom.nn.convolutions import Conv
from voxloom.planning import corpus_stats, flops, plan, projection, roofline, status
from voxloom.planning.flops import count_from_shapes, count_step_cost
from voxloom.planning.synthetic_data import SyntheticData
from voxloom.project.inputs import training_job
from voxloom.project.project import Project
from voxloom.project.schema import Config
from voxloom.training.task import Task, Term
from voxloom.training.timed_trainer import Timed, warm_cost
from voxloom.util.files import write_json


@pytest.fixture(scope="module")
def conformer(tmp_path_factory):
    """The run of k2-fsa/icefall#342: 765 hours in eight copies, and 35 s on each of two cards."""
    settings = {
        "model": "conformer_ctc",
        "size": "base",
        "corpus": "c",
        "train": {"batch_seconds": 70},
    }
    config = {"corpora": {"c": {"format": "table", "path": "t"}}, "experiments": {"e": settings}}
    project = Project(validate(Config, config, "test"))
    data = SyntheticData(project, "e", corpus_stats.of_hours(6120), tmp_path_factory.mktemp("data"))
    task = backend_for(data.spec()).task("", 0)
    return count_step_cost(task, data.job(""), 1), data.full_job("")


def projected(conformer, gpus, card, pace=None, **question):
    candidate = projection.Candidate(gpus, card, GPU_SPECS[card], 2.0)
    return projection.projected(candidate, lambda *_: conformer[0], conformer[1], pace, **question)


def test_counted_flops_are_near_the_rule_of_thumb(conformer):
    step_cost, job = conformer
    assert job.total_seconds / 3600 == pytest.approx(6120, rel=0.01)
    # Six operations for each weight and frame; the decoder sees fewer, and the subsampler more.
    assert step_cost.flops == pytest.approx(6 * step_cost.parameters * 25, rel=0.25)


def test_the_34_hour_epoch_is_called_far_too_slow_and_why(conformer):
    slow = " ".join(projected(conformer, 2, "3090", epoch_hours=34)["notes"])
    assert "34.0 h is far slower than this hardware allows" in slow
    assert "only 35 s of audio a step" in slow
    assert "More GPUs do not help" in projected(conformer, 8, "3090")["notes"][0]
    assert "about what" in projected(conformer, 2, "3090", epoch_hours=2)["notes"][-1]


def test_projections_follow_the_hardware(conformer):
    step_cost, card = conformer[0], GPU_SPECS["v100"]

    def step(gpus=1, batch=4000, **changes):
        return roofline.estimate_step(step_cost, card.model_copy(update=changes), gpus, batch, True)

    assert 6 < step().seconds / step(gpus=8).seconds < 8
    assert roofline.useful_gpus(step_cost, card, 8, 4000, True) >= 6
    assert step(memory_gb=11).micro_batch_seconds < step().micro_batch_seconds / 3
    assert step(memory_gb=11).memory_gb < 11
    heavy = roofline.estimate_step(replace(step_cost, parameters=10**9), card, 16, 4000, True)
    assert heavy.all_reduce_seconds == pytest.approx(2 * 15 / 16 * 4 / 10)


def test_a_measured_run_replaces_its_projection(conformer):
    pace = {"device": "NVIDIA GeForce RTX 3090", "devices": 2, "step_seconds": 0.5}
    measured, other = (projected(conformer, gpus, "3090", pace) for gpus in (2, 4))
    assert (measured["kind"], other["kind"]) == ("measured", "projected")
    assert measured["train_seconds"] == [0.5 * conformer[1].steps] * 2
    assert measured["cost"][0] == pytest.approx(measured["train_seconds"][0] / 3600 * 4)
    assert other["train_seconds"][0] < other["train_seconds"][1]


def test_it_names_a_batch_and_a_rate_at_which_more_gpus_help(conformer):
    (note,) = projected(conformer, 8, "3090")["notes"]
    batch, rate = map(float, re.findall(r"`\w+: ([\d.e-]+)`", note))
    cost, job = conformer
    one, eight = (roofline.estimate_step(cost, GPU_SPECS["3090"], n, batch, True) for n in (1, 8))
    assert one.seconds / eight.seconds > 5.5
    assert rate == pytest.approx(job.peak_rate * (batch / 70) ** 0.5, rel=0.06)


@pytest.mark.parametrize(
    ("gpus", "card", "measures"),
    [
        (1, "h100", []),
        (8, "4090", ["gradient checkpointing", "sharding"]),
        (1, "4090", ["gradient checkpointing", "LoRA"]),
    ],
)
def test_a_large_model_is_projected_with_what_makes_it_fit(conformer, gpus, card, measures):
    def cost_with(*taken):  # about Whisper large-v3's sizes
        trained = 3e7 if "LoRA" in taken else 1.5e9
        held = 2e7 if "gradient checkpointing" in taken else 5e8
        return roofline.StepCost(int(trained), 9000, 3e11, 3e9, held, int(1.55e9 - trained), 10**8)

    settings = conformer[1].settings.model_copy(update={"fit_memory": True})
    job = replace(conformer[1], settings=settings, is_fine_tuned=True)
    on = (gpus, card, GPU_SPECS[card], 0)
    row = projection.projected(projection.Candidate(*on), cost_with, job, None)
    assert row["measures"] == measures and row["micro_batch_seconds"] > 8
    assert row["memory_gb"] < GPU_SPECS[card].memory_gb


def test_a_card_has_the_price_of_its_node_type_and_an_unknown_one_is_named(workspace):
    node = {"partition": "p", "cpus": 8, "memory_gb": 9, "time_limit_hours": 1, "gpus": 4}
    nodes = {"big": node | {"gpu_model": "a100", "price_per_hour": 10}}
    nodes["odd"] = node | {"gpu_model": "mi250"}
    cluster = Cluster(nodes=nodes, rules=dict.fromkeys(("prepare", "train", "decode"), "big"))
    found = projection.candidates_for(workspace.project, "asr", ["8xa100", "t4"], cluster)
    assert [each.price_per_gpu_hour for each in found] == [2.5, 0]
    (note,) = projection.unknown_cards(workspace.project, cluster)
    assert '"odd"' in note and '"mi250"' in note


def test_a_default_run_that_has_fewer_epochs_than_usual_says_so(conformer):
    job = conformer[1]
    assert job.steps < job.preset.budget.epochs * job.sampler.steps_per_epoch
    assert f"not the usual {job.preset.budget.epochs:g}" in job.shortened
    assert not replace(job, settings=job.settings.model_copy(update={"epochs": 1})).shortened


class OneLayer(Task):
    def __init__(self):
        self.modules = {"model": Conv(64, 64, 5)}

    def terms(self, step):
        return {"loss": Term("utterances", 1)}

    def counts(self, index, rows, step):
        return {"utterances": len(rows)}

    def losses(self, batch, step):
        return {"loss": self.modules["model"](torch.ones(len(batch.names), 100, 64)).sum()}


def test_convolutions_are_counted_as_a_gpu_runs_them(conformer):
    """A CPU's methods take half the multiplications, and many more kernels."""
    job, conv = conformer[1], OneLayer().modules["model"]
    step_cost = count_step_cost(OneLayer(), job, 1)
    seconds = job.train.seconds
    forward_and_weights = 2 * (2 * 100 * conv.weight.numel())
    typical = (seconds**2).sum() / seconds.sum()
    assert step_cost.flops * typical == pytest.approx(forward_and_weights, rel=0.01)


@pytest.mark.parametrize("model", [*FAMILIES, "zipformer"])
def test_counting_from_shapes_gives_the_real_counts(prepared, tmp_path, monkeypatch, model):
    monkeypatch.setattr(flops, "LARGE", 500)  # as these models are small
    monkeypatch.chdir(prepared.folder)
    prepared.config["experiments"] = {"e": experiment(model)}
    data = SyntheticData(prepared.project, "e", corpus_stats.of_hours(1, 1.5), tmp_path / "data")

    def count(counter, make_task, job):
        torch.manual_seed(0)
        return counter(make_task, job, 100)

    for stage in data.experiment.family.stages:
        make_task, job = partial(backend_for(data.spec()).task, stage, 0), data.job(stage)
        quick = count(count_from_shapes, counted := Mock(side_effect=make_task), job)
        assert counted.call_count == 1, "it fell back on the real count"
        real = count(count_step_cost, make_task(), job)
        assert vars(quick) == pytest.approx(vars(real), rel=0.01)


def test_a_model_that_fails_on_zeros_is_counted_for_real(conformer):
    class Choosy(OneLayer):
        def losses(self, batch, step):
            assert self.modules["model"](torch.ones(1, 2000, 64)).any()
            return super().losses(batch, step)

    assert count_from_shapes(Choosy, conformer[1], 1).flops > 0


@pytest.mark.parametrize(("most_decoded", "error"), [(150, 0.05), (600, 1e-9)])
def test_headers_give_the_lengths_that_decoding_does(
    workspace, tmp_path, monkeypatch, most_decoded, error
):
    monkeypatch.setattr(corpus_stats, "MOST_DECODED_SECONDS", most_decoded)
    monkeypatch.chdir(workspace.folder)
    workspace.config["corpora"]["digits"] = {"format": "table", "path": str(SAMPLE / "train.csv")}
    trimming = {"trim_silence": True, "silence_db": 8}
    workspace.config["experiments"]["tts"] = experiment("vits", features=trimming)

    def seconds(from_headers):
        sampler = corpus_stats.CorpusSampler(workspace.project, tmp_path, from_headers)
        trains = (sampler.stats_of(name)["train"] for name in ("asr", "tts"))
        return [np.array([utterance.seconds for utterance in train]) for train in trains]

    (whole, trimmed), (real_whole, real_trimmed) = seconds(True), seconds(False)
    assert real_trimmed.sum() < 0.97 * real_whole.sum()
    assert trimmed.sum() == pytest.approx(real_trimmed.sum(), rel=error)
    assert whole.sum() == pytest.approx(real_whole.sum(), rel=error)


def test_cold_steps_are_left_out_of_a_timing_run_which_ends_when_it_is_steady():
    def cost(*seconds):
        return warm_cost([Timed(10, each) for each in (50, *seconds) for _ in range(2)])

    assert cost(1, 1, 1, 1, 1) == (pytest.approx(0.1), True)
    assert cost(1, 1.25, 1.25, 1, 1) == (pytest.approx(0.11), False)
    assert cost(5, 5, 5, 1, 1) == (pytest.approx(0.1), False), (
        "the second third was still compiling"
    )


@pytest.mark.parametrize(
    ("key", "names"),
    [
        ("2080ti", ["2080Ti", "NVIDIA GeForce RTX 2080 Ti", "rtx_2080_ti"]),
        ("4090", ["rtx_4090", "RTX4090"]),
        ("v100", ["Tesla V100-SXM2-32GB", "v100-32"]),
        ("v100-16gb", ["Tesla V100-SXM2-16GB", "v100-16"]),
        ("a100", ["NVIDIA A100-SXM4-40GB", "a100"]),
        ("a100-80gb", ["NVIDIA A100-SXM4-80GB", "a100_80g", "a100-80"]),
        ("a100-pcie", ["NVIDIA A100-PCIE-40GB"]),
        ("a100-pcie-80gb", ["NVIDIA A100 80GB PCIe"]),
        ("h100", ["NVIDIA H100 80GB HBM3", "nvidia_h100_80gb_hbm3"]),
        ("h100-pcie", ["NVIDIA H100 PCIe"]),
        ("h100-nvl", ["NVIDIA H100 NVL"]),
        (None, ["NVIDIA L40", "RTX 3090 Ti", "a100_1g.10gb", "GeForce RTX 4090 Laptop GPU", ""]),
    ],
)
def test_cards_by_their_usual_names(key, names):
    assert {find_gpu_spec(name, GPU_SPECS) for name in names} == {key}


def test_a_cards_forms_have_their_own_figures(conformer):
    assert (GPU_SPECS["a100-80gb"].memory_gb, GPU_SPECS["h100-pcie"].half_tflops) == (80, 756)
    pace = {"device": "NVIDIA H100 PCIe", "devices": 1, "step_seconds": 0.5}
    kinds = [projected(conformer, 1, card, pace)["kind"] for card in ("h100", "h100-pcie")]
    assert kinds == ["projected", "measured"]


def test_other_hardware_is_projected_for_every_family_with_no_timing_run(prepared, monkeypatch):
    monkeypatch.setattr(plan, "time_training", None)
    prepared.config["experiments"] = {family: experiment(family) for family in FAMILIES}
    monkeypatch.chdir(prepared.folder)
    result = plan.plan(prepared.project, plan.Question(on=["4x3090"]))
    for planned in result["experiments"].values():
        for training in planned["trainings"].values():
            (row,) = training["candidates"]
            assert row["train_seconds"][0] < training["train_seconds"] < row["train_seconds"][1]
    text = [part for part in plan.format_plan(result) if isinstance(part, str)]
    assert sum(", size tiny: " in line for line in text) == len(FAMILIES)
    assert set(status.status(prepared.project)["experiments"]) == set(FAMILIES)


@pytest.mark.forks
def test_the_plan_counts_what_preparation_makes(prepared):
    prepared.config["experiments"]["asr"]["train"] |= {"steps": None, "epochs": 3}
    prepared.config["cards"] = {"mine": GPU_SPECS["t4"].model_dump() | {"price_per_hour": 1}}
    prepared.snakemake_command()
    found = json.loads(prepared.voxloom("plan", "--json", "--on=2xmine,here,big"))["experiments"][
        "asr"
    ]
    job, training = training_job(prepared.project, "asr", ""), found["trainings"]["train"]
    assert (found["utterances"], training["steps"]) == (len(job.train), job.steps)
    assert found["hours"] == pytest.approx(job.total_seconds / 3600, rel=1e-3)
    assert [each["on"] for each in training["candidates"]] == ["2xmine", "1xa100"]
    assert found["train_seconds"] > 0 and training["candidates"][0]["cost"]
    assert training["kind"] == "timed"
    assert 'Did you mean "3090"' in prepared.voxloom("plan", "--on=2x3900", ok=False)


def test_status_follows_a_run(prepared):
    def told():
        return status.status(prepared.project)["experiments"]["asr"]

    command = prepared.train_command("asr", steps=1000, watchdog_step=3)
    assert told()["trainings"]["train"] == {"state": "not started", "step": 0}
    trainer = prepared.start(command, fault="slow:0:200")
    try:
        wait_until(lambda: prepared.step_reached("asr") >= 6)
        running = told()["trainings"]["train"]
    finally:
        os.kill(trainer.pid, signal.SIGTERM)
        trainer.communicate()
    assert (running["state"], running["last_step"], running["valid"]["step"]) == (
        "running",
        1000,
        4,
    )
    assert running["seconds_left"] > 0.2 * 990 and running["finish_time"]
    assert running["time"]["compute"] > 0 and sum(running["time"].values()) == pytest.approx(1)
    assert running["time"]["compute"] * running["seconds_left"] > 0.2 * 990, "the delay is compute"
    assert "Watchdog" in running["watchdog"]
    prepared.snakemake_command()
    assert "asr: at train\n  train: stopped, step " in prepared.voxloom("status")


@pytest.mark.parametrize(
    ("part", "said"),
    [("data wait", "faster disk"), ("communication", "fewer `devices`"), ("compute", "precision")],
)
def test_the_advice_names_the_largest_loss(tmp_path, part, said):
    run = RunPaths(tmp_path)
    pace = {"device": "NVIDIA A100", "devices": 8, "precision": "fp32", "share_warning": None}
    pace |= {"step": 5, "last_step": 15, "steps_timed": 5, "written": 0}
    seconds = dict.fromkeys(status.ADVICE, 1) | {"compute": 50}
    write_json(run.pace, pace | {"seconds": seconds | {part: 40}})
    assert said in status.training(run, [])["advice"]
