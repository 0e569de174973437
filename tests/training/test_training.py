"""The loop's parts, each against its formula."""

import copy
import os

import numpy as np
import pytest
import torch
from torch import nn

from support.training import Gan, job_with, trainer_of
from support.untrained import backend_of
from voxloom.config.train import Train
from voxloom.data.batches import collate
from voxloom.families.backend import backend_for
from voxloom.launch import gpus
from voxloom.project.inputs import spec_of, training_job
from voxloom.training import checkpoints, memory, precision, watchdog
from voxloom.training.optimizers import ScaledAdam, TrainState
from voxloom.training.progress_log import share_warning
from voxloom.util.errors import VoxloomError
from voxloom.util.files import write_text


def test_scaled_adam_follows_the_papers_equations():
    draw = np.random.default_rng(0)
    thetas = [draw.normal(size=(3, 4)), 0.1 * draw.normal(size=5)]
    weights = [nn.Parameter(torch.tensor(theta)) for theta in thetas]
    optimizer, moments = ScaledAdam(weights, 0.04), [[0, 0, 0, 0], [0, 0, 0, 0]]
    for t in range(1, 20):
        for number, (theta, (m, v, n, w)) in enumerate(zip(thetas, moments, strict=True)):
            g = draw.normal(size=theta.shape) + theta
            weights[number].grad, h = torch.tensor(g), (g * theta).sum()
            m, v, n, w = moments[number] = (
                0.9 * m + 0.1 * g,
                0.98 * v + 0.02 * g**2,
                0.9 * n + 0.1 * h,
                0.98 * w + 0.02 * h**2,
            )
            rate, r = 0.04 * np.sqrt(1 - 0.98**t) / (1 - 0.9**t), np.sqrt(np.mean(theta**2))
            thetas[number] = (
                theta
                - rate * r * m / (np.sqrt(v) + 1e-8)
                - 0.1 * rate * n / (np.sqrt(w) + 1e-8) * theta
            )
        optimizer.step()
    for weight, theta in zip(weights, thetas, strict=True):
        np.testing.assert_allclose(weight.detach(), theta, rtol=1e-9)


def test_schedules(prepared):
    job = job_with(prepared, lr=1, warmup_steps=100, schedule="inverse_sqrt")
    assert [job.learning_rate(step) for step in (25, 100, 400)] == [0.25, 1, 0.5]
    epoch = job.sampler.steps_per_epoch
    job = job_with(prepared, lr=1, warmup_steps=0, schedule="exponential", decay=0.5)
    assert [job.learning_rate(step) for step in (1, epoch, epoch + 1, 2 * epoch + 1)] == [
        1,
        1,
        0.5,
        0.25,
    ]
    job = job_with(
        prepared, lr=1, warmup_steps=10**9, schedule="eden", eden_steps=4 * epoch + 1, eden_epochs=4
    )
    assert job.learning_rate(4 * epoch + 1) == pytest.approx(0.5 * 2**-0.25 * 2**-0.25)


def test_defaults_follow_the_data_and_never_steps(prepared):
    short, long = (
        job_with(prepared, steps=n, batch_seconds="auto", warmup_steps="auto") for n in (5, 10**6)
    )
    assert short.warmup_steps == long.warmup_steps and short.sampler.steps_per_epoch == 8
    prepared.config["experiments"]["asr"]["train"] = {"epochs": 2.5}
    assert training_job(prepared.project, "asr", "").steps == 20


@pytest.mark.parametrize("age", [0.5, 0.15])
def test_the_weight_average_has_its_stated_age(age):
    model = nn.Linear(1, 1, bias=False)
    state = TrainState({"model": model}, Train(ema_age=age))
    for step in range(1, 1001):
        model.weight.data.fill_(step)
        state.update([], 0, step)
    assert state.tensors()["average/weight"].item() == pytest.approx(1000 * (1 - age), abs=1)


@pytest.mark.forks
def test_the_model_is_the_mean_of_late_scheduled_checkpoints(prepared):
    other = prepared.paths("other")
    for step in 10, 30, 40, 43, 45:
        write_text(other.checkpoint(step), "")
    assert checkpoints.steps_to_average(other, 45, Train(save_every=10, average=9)) == [30, 40, 45]
    prepared.train("asr", ema_age=0, save_every=2, average=3)
    weights, _ = checkpoints.load_tensors(prepared.average("asr") / "model.safetensors")
    mean = (
        sum(prepared.checkpoint("asr", step)["weights/model/ctc.weight"] for step in (8, 10, 12))
        / 3
    )
    torch.testing.assert_close(weights["ctc.weight"], mean)


def test_each_module_has_its_own_terms_and_optimiser(prepared):
    job, task = (
        job_with(
            prepared, steps=3, clip=0, micro_batch_seconds=2, warmup_steps=0, schedule="exponential"
        ),
        Gan(),
    )
    twin = copy.deepcopy(task)
    assert trainer_of(job, task).run(lambda: False)
    optimizers = {
        n: torch.optim.AdamW(m.parameters(), job.settings.lr, (0.9, 0.98))
        for n, m in twin.modules.items()
    }
    for step in 1, 2, 3:
        batch = collate(job.train, job.sampler.rows(step), 0, step)
        sums = twin.losses(batch, step)
        for name, loss in ("model", 2 * sums["fool"]), ("critic", sums["judge"]):
            optimizers[name].zero_grad()
            (loss / len(batch.names)).backward(
                inputs=list(twin.modules[name].parameters()), retain_graph=True
            )
        for name in ["model", "critic"][:step]:
            optimizers[name].step()
    for name, module in task.modules.items():
        torch.testing.assert_close(module.state_dict(), twin.modules[name].state_dict())


def test_an_fp16_overflow_is_redone_and_a_collapsing_scale_is_flagged(prepared):
    job = job_with(prepared, "transducer", precision="fp16")
    backend = backend_for(spec_of(prepared.project, "asr", job.train))
    task = backend.task("", 5)
    runner = trainer_of(job, task).runner
    runner.precision.scale = 2.0**24
    assert runner.step(1, False, False).finite and 2 < runner.precision.scale < 2.0**24
    assert "loss scale has collapsed" not in watchdog.judge(runner, task.watch, 1).message
    runner.precision.scale = 1
    assert "loss scale has collapsed" in watchdog.judge(runner, task.watch, 1).message


def test_precision_follows_the_card():
    cards = None, (6, 1), (7, 0), (7, 5), (8, 6), (9, 0)
    assert [precision.choose("auto", card) for card in cards] == [
        "fp32",
        "fp32",
        "fp16",
        "fp16",
        "bf16",
        "bf16",
    ]
    with pytest.raises(VoxloomError, match="no bf16"):
        precision.choose("bf16", (7, 0))


@pytest.mark.parametrize(("bf16_seconds", "wanted"), [(10, "fp32"), (0.9, "fp32"), (0.3, "bf16")])
def test_a_cpu_takes_bf16_only_where_it_is_quicker(monkeypatch, bf16_seconds, wanted):
    seconds = {torch.float32: 1, torch.bfloat16: bf16_seconds}
    monkeypatch.setattr(precision, "_product_seconds", seconds.get)
    assert precision.on_a_cpu(10**9) == wanted and precision.on_a_cpu(10**7) == "fp32"


def test_a_host_with_little_memory_gets_smaller_micro_batches(prepared, monkeypatch):
    job = job_with(prepared, batch_seconds=60)
    task = backend_for(spec_of(prepared.project, "asr", job.train)).task("", 5)
    assert trainer_of(job, task).runner.micro_seconds > 60
    monkeypatch.setattr(memory, "host_memory", lambda: 20_000_000)
    assert 2 < trainer_of(job, task).runner.micro_seconds < 30


def test_too_small_a_share_is_called_out():
    assert "1 would be about as fast as 8" in share_warning(70, 10, 8, on_gpu=True)
    assert share_warning(2560, 400, 8, on_gpu=True) is None


def test_a_small_transducer_batch_gets_the_adjusted_values(prepared):
    def warnings(**settings):
        return backend_of("transducer", arch=settings.get("arch", {})).warnings(
            job_with(prepared, "transducer", **settings)
        )

    (warning,) = warnings(batch_seconds=5, warmup_steps=300)
    assert "`train.lr: 0.0021` and `arch.phase_in_steps: 600`" in warning
    assert not warnings(batch_seconds=5, warmup_steps=300, lr=0.0021, arch={"phase_in_steps": 600})
    assert not warnings(batch_seconds=30)


def test_the_pruned_term_is_phased_in():
    task = backend_of("transducer", arch={"phase_in_steps": 100}).task("", 7)
    weights = [
        task.terms(step)[name].weight for step in (0, 50, 100, 999) for name in ("simple", "pruned")
    ]
    assert weights == pytest.approx([1, 0.1, 0.75, 0.55, 0.5, 1, 0.5, 1])


def test_two_jobs_never_hold_one_gpu(tmp_path, monkeypatch):
    cards = [f"GPU-test-{number}" for number in range(3)]
    (tmp_path / "nvidia-smi").write_text(
        "#!/bin/sh\n" + "".join(f"echo {n}, {c}\n" for n, c in enumerate(cards))
    )
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    for allowed, wanted in ("2,0", [cards[2], cards[0]]), ("", []), ("-1", []), ("0,1,2", cards):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", allowed)
        assert gpus.visible() == wanted
    with (
        gpus.claim(cards, 2) as first,
        gpus.claim(cards, 2) as second,
        gpus.claim(cards, 1) as third,
    ):
        assert (first, second, third) == (cards[:2], [], cards[2:])
    with gpus.claim(cards, 3) as later:
        assert later == cards


def test_two_parallel_trainings_run_side_by_side(prepared):
    trainers = [prepared.start(prepared.train_command(name, devices=2, steps=4)) for name in "ab"]
    for trainer in trainers:
        output = trainer.communicate()[0]
        assert trainer.returncode == 0, output
    assert prepared.losses("a") == prepared.losses("b")
