"""Optimisers, frozen parts, learning-rate scales, and tied weights."""

import copy
import subprocess
import sys

import pytest
import torch
from torch import nn

from support.workspace import ROOT, TRAININGS, experiment
from voxloom.config.paths import RunPaths
from voxloom.config.train import Train
from voxloom.families.backend import backend_for
from voxloom.project.inputs import spec_of, training_job
from voxloom.training import checkpoints, param_groups
from voxloom.training.distributed import Ranks
from voxloom.training.optimizers import ScaledAdam, TrainState, under
from voxloom.training.rank_status import Reporter
from voxloom.training.step import StepRunner
from voxloom.util.errors import VoxloomError


def toy_modules():
    torch.manual_seed(0)
    encoder = nn.ModuleDict({"blocks": nn.ModuleList(nn.Linear(2, 2) for _ in range(11))})
    model = nn.ModuleDict({"encoder": encoder, "encoder_norm": nn.LayerNorm(2)})
    model["head"] = nn.Linear(2, 3)
    return {"model": model, "critic": nn.Linear(3, 1)}


def set_gradients(module, step):
    for number, weight in enumerate(module.parameters()):
        draw = torch.Generator().manual_seed(100 * step + number)
        weight.grad = torch.randn(weight.shape, generator=draw) if weight.requires_grad else None


@pytest.mark.parametrize("optimizer", ["adamw", "scaled_adam"])
def test_each_part_trains_at_its_own_rate_across_a_resume(optimizer):
    scales = {"encoder.blocks.1": 0.5, "head": 2}
    settings = Train(optimizer=optimizer, freeze="encoder", lr_scale=scales)
    modules, twin = toy_modules(), toy_modules()["model"]
    # The oracle has no groups: one optimiser for each part.
    kind = ScaledAdam if optimizer == "scaled_adam" else torch.optim.AdamW
    oracles = [
        kind(twin.get_submodule(part).parameters(), 0.01 * scale, settings.betas)
        for part, scale in (scales | {"encoder_norm": 1}).items()
    ]
    param_groups.freeze(modules, settings)
    state = TrainState(modules, settings)
    for step in range(1, 7):
        if step == 4:
            saved, modules = state.tensors(), toy_modules()
            param_groups.freeze(modules, settings)
            state = TrainState(modules, settings)
            state.load(saved)
        set_gradients(modules["model"], step)
        set_gradients(twin, step)
        state.update(["model"], 0.01, step)
        for oracle in oracles:
            oracle.step()
    assert isinstance(state.optimizers["model"], kind)
    torch.testing.assert_close(modules["model"].state_dict(), twin.state_dict())
    assert {key.rpartition(".")[0] for key in under("average/", state.tensors())} == {
        *scales,
        "encoder_norm",
    }


def test_stepping_does_not_import_the_compiler():
    script = """
import sys, torch
from voxloom.config.train import Train
from voxloom.training.optimizers import TrainState
for optimizer in "adamw", "scaled_adam":
    model = torch.nn.Linear(1, 1)
    model(torch.ones(1)).backward()
    state = TrainState({"model": model}, Train(optimizer=optimizer))
    state.update(["model"], 0.1, 1)
    state.load(state.tensors())
assert "torch._dynamo" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_stored_checkpoints_optimiser_state_loads_whole():
    stored = ROOT / "tests/stored/1"
    tensors, _ = checkpoints.load(RunPaths(stored), 3)
    model = nn.Module()
    for key, values in under("weights/model/", tensors).items():
        *path, leaf = key.split(".")
        owner = model
        for name in path:
            if not hasattr(owner, name):
                owner.add_module(name, nn.Module())
            owner = getattr(owner, name)
        if f"average/{key}" in tensors:
            owner.register_parameter(leaf, nn.Parameter(torch.zeros_like(values)))
        else:
            owner.register_buffer(leaf, torch.zeros_like(values))
    state = TrainState({"model": model}, Train())
    state.load(tensors)
    torch.testing.assert_close(state.tensors(), tensors, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"freeze": "encodr"}, '`train.freeze` names "encodr".* Did you mean "encoder"'),
        ({"lr_scale": {"encoder.block.1": 2}}, '`train.lr_scale`.* Did you mean "encoder.blocks"'),
        ({"freeze": "xyz"}, "The choices are: critic, encoder, encoder_norm, head"),
        ({"freeze": ["encoder", "encoder_norm"], "lr_scale": {"head": 0}}, "nothing to train"),
        ({"lr_scale": {"critic.bias": 2}}, '"critic.bias", which has no trainable parameters'),
    ],
)
def test_a_wrong_part_is_explained(settings, said):
    modules = toy_modules()
    modules["critic"].bias.requires_grad_(False)
    with pytest.raises(VoxloomError, match=said):
        param_groups.freeze(modules, Train(**settings))


def test_only_the_set_of_parts_identifies_a_run():
    assert Train(freeze=[], lr_scale={}).identity == {}
    assert Train(freeze=["b", "a", "b"]).identity == {"freeze": ["a", "b"]}
    with pytest.raises(ValueError, match="in both `freeze` and `lr_scale`"):
        Train(freeze="a", lr_scale={"a": 0.1})


def test_tied_weights_and_integer_buffers_survive_averaging(tmp_path):
    model = nn.ModuleDict({"embed": nn.Embedding(1, 1), "head": nn.Linear(1, 1)})
    model.head.weight = model.embed.weight
    model.head.bias.requires_grad_(False).fill_(-0.0)
    model.register_buffer("seen", torch.tensor(2**40))
    model.register_buffer("mask", torch.tensor([True, False]))
    paths, settings = RunPaths(tmp_path), Train(ema_age=0.5, save_every=1)  # the mean of all steps
    state = TrainState({"model": model}, settings)
    for step in 1, 2, 3:
        model.embed.weight.data.fill_(step)
        model.seen += 1
        state.update([], 0, step)
        checkpoints.save_tensors(paths.checkpoint(step), state.tensors(), {"validations": []})
    weights = checkpoints.average(paths, [2, 3])["model"]
    assert weights["embed.weight"].item() == weights["head.weight"].item() == (1.5 + 2) / 2
    assert weights["head.bias"].signbit()
    torch.testing.assert_close(weights["seen"], torch.tensor(2**40 + 3))
    torch.testing.assert_close(weights["mask"], model.mask)
    param_groups.freeze({"model": model, "other": nn.Linear(1, 1)}, Train(lr_scale={"head": 0.5}))
    (group,) = param_groups.parameter_groups("model", model, Train(lr_scale={"head": 0.5}))
    assert group["lr_scale"] == 0.5, "a tied weight answers to its second name too"


@pytest.mark.parametrize(("model", "stage"), TRAININGS)
def test_freezing_any_part_leaves_the_other_gradients_alone(prepared, model, stage):
    def stepped(task, freeze):
        train = {"freeze": freeze, "clip": 0, "batch_seconds": 2}
        prepared.config["experiments"]["it"] = experiment(model, train=train)
        job = training_job(prepared.project, "it", stage)
        ranks = Ranks(Reporter(job.paths.live, 0), 60)
        ranks.device = torch.device("cpu")
        runner = StepRunner(job, task, ranks)
        assert runner.step(5, False, False).finite
        return runner

    prepared.config["experiments"]["it"] = experiment(model)
    index = training_job(prepared.project, "it", stage).train
    task = backend_for(spec_of(prepared.project, "it", index)).task(stage, 5)
    before = copy.deepcopy(task)
    whole = stepped(task, [])
    names = {key.partition(".")[0] for key in task.modules["model"].state_dict()}
    for part in sorted(names | set(task.modules) - {"model"}):
        runner = stepped(copy.deepcopy(before), part)
        for name, module in runner.task.modules.items():
            for key, values in module.state_dict(keep_vars=True).items():
                if part == (key.partition(".")[0] if name == "model" else name):
                    assert values.grad is None, key
                    assert values.equal(before.modules[name].state_dict()[key]), key
                elif values.requires_grad:
                    wanted = whole.task.modules[name].get_parameter(key).grad
                    torch.testing.assert_close(values.grad, wanted, rtol=1e-3, atol=1e-4)


@pytest.mark.forks
def test_a_frozen_run_resumes_exactly_and_two_ranks_equal_one(prepared):
    settings = {
        "arch": {"dropout": 0},
        "freeze": ["encoder"],
        "lr_scale": {"encoder.blocks.1": 0.1},
        "optimizer": "scaled_adam",
    }
    output = prepared.train("calm", **settings)
    prepared.train("rough", fault="SIGTERM:0:5", ok=False, **settings)
    prepared.train("rough", **settings)
    calm, rough = (prepared.paths(name).checkpoint(12).read_bytes() for name in ("calm", "rough"))
    assert calm == rough
    prepared.train("two", devices=2, **settings)
    assert prepared.losses("two") == [pytest.approx(r, abs=1e-3) for r in prepared.losses("calm")]

    job = training_job(prepared.project, "calm", "")
    torch.manual_seed(job.seed)
    task = backend_for(spec_of(prepared.project, "calm", job.train)).task("", 5)
    first = dict(task.modules["model"].named_parameters())
    trained = {key for key in first if key.startswith(("encoder.blocks.1.", "ctc.", "decoder."))}
    saved, _ = checkpoints.load_tensors(prepared.average("calm") / "model.safetensors")
    assert {key for key in first if not saved[key].equal(first[key])} == trained
    tensors = prepared.checkpoint("calm", 12)
    assert {key.partition("/")[0] for key in under("optimizer/model/", tensors)} == trained
    assert set(under("average/", tensors)) == trained
    assert f"({sum(first[key].numel() for key in trained):,} trained)" in output
