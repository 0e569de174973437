"""`train.compile`: the same steps, no graph breaks, and one compilation for all shapes."""

import pytest
import torch
from torch import nn
from torch._dynamo.utils import counters

from support.batches import (
    ENCODERS,
    FAMILIES,
    SHAPES,
    batch_for,
    compiled_sum,
    gradients_of,
    summed,
    task_of,
)
from support.recognizers import CHOICES
from support.training import Gan, job_with, trainer_of
from voxloom.data.buckets import MULTIPLE, PaddedBatch, pad
from voxloom.families.backend import backend_for
from voxloom.nn.convolutions import Conv
from voxloom.ops.devices import as_on_gpu
from voxloom.project.inputs import spec_of
from voxloom.training import compile


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()
    counters.clear()


def assert_compiles(name, backend, monkeypatch):
    monkeypatch.setattr(compile, "BACKEND", backend)
    task, pings = task_of(name), []
    gradients = gradients_of(task)
    compiler = compile.Compiler(task.blocks(), lambda: pings.append(1))
    first = pad(batch_for(name), SHAPES[0])
    later = [pad(batch_for(name, (20, 11), (5, 1)), shape) for shape in SHAPES]
    compiled_sum(compiler, gradients, first)
    assert 0 < counters["stats"]["unique_graphs"] <= min(len(task.blocks()), len(pings))
    assert not counters["graph_break"] and not counters["unimplemented"]
    with torch.compiler.set_stance("fail_on_recompile"):  # not even for new shapes
        found = compiled_sum(compiler, gradients, first, *later)
    torch.testing.assert_close(found, summed(gradients, first, *later), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    "name",
    [
        *(pytest.param(name, marks=pytest.mark.long) for name in FAMILIES),
        *(pytest.param(name, marks=pytest.mark.slow) for name in CHOICES if name not in FAMILIES),
    ],
)
def test_blocks_trace_whole_and_once(name, monkeypatch):
    assert_compiles(name, "eager", monkeypatch)


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
def test_inductor_gives_the_eager_gradient(name, monkeypatch):
    assert_compiles(name, "inductor", monkeypatch)


@pytest.mark.slow
def test_inductor_compiles_convolutions_once_for_all_lengths():
    block = nn.Sequential(Conv(4, 4, 3, dilation=3, groups=4), Conv(4, 6, 5))
    compiler = compile.Compiler([block], lambda: None)
    for size, length in (2, 19), (3, 26):
        inputs = torch.randn(size, length, 4, requires_grad=True), *block.parameters()
        with compiler.active():
            found = torch.autograd.grad(block(inputs[0]).sum(), inputs)
        torch.testing.assert_close(found, torch.autograd.grad(block(inputs[0]).sum(), inputs))
    assert counters["stats"]["unique_graphs"] == 1


@pytest.mark.long
@pytest.mark.parametrize("name", ENCODERS)
def test_a_whole_encoder_has_no_graph_break(name):
    task, batch = task_of(name), batch_for(name)
    given = task.placed(task.inputs(batch, 1))
    wanted = task.encode(given)
    task.model.encoder.compile(backend="eager", fullgraph=True)
    with as_on_gpu():
        torch.testing.assert_close(task.encode(given), wanted)


def stepper_of(workspace, **train):
    job = job_with(workspace, arch={"dropout": 0, "layers": 1}, **train)
    torch.manual_seed(0)
    task = backend_for(spec_of(workspace.project, "asr", job.train)).task("", 5)
    runner = trainer_of(job, task).runner
    return runner


@pytest.mark.slow
def test_a_failed_compiler_is_given_up_and_says_so(prepared, monkeypatch, caplog):
    def no_compiler(graph, inputs, options):
        raise RuntimeError("Failed to find C compiler.")

    monkeypatch.setattr(compile, "BACKEND", no_compiler)
    plain, compiled = stepper_of(prepared), stepper_of(prepared, compile=True)
    for step in 1, 2:
        wanted, found = plain.step(step, False, False), compiled.step(step, False, False)
        assert found.losses == pytest.approx(wanted.losses, rel=1e-4)
        assert found.figures["frames"] == wanted.figures["frames"]
        assert found.figures["padded_frames"] % MULTIPLE == 0
    assert compiled.compiler is None and caplog.text.count("without `train.compile`") == 1
    assert "Failed to find C compiler" in caplog.text


def test_a_padded_step_that_runs_out_of_memory_is_redone_in_smaller_shapes(prepared, monkeypatch):
    monkeypatch.setattr("voxloom.training.task.Task.blocks", lambda task: [])
    plain, tight = (stepper_of(prepared, batch_seconds=20, compile=on) for on in (False, True))
    losses = tight.task.losses

    def in_little_memory(batch, step):
        assert isinstance(batch, PaddedBatch)
        if len(batch.frames_b) > 2:
            raise RuntimeError("CUDA error: out of memory")
        return losses(batch, step)

    tight.task.losses = in_little_memory
    wanted, found = plain.step(1, False, False), tight.step(1, False, False)
    assert tight.micro_seconds < plain.micro_seconds / 2
    assert found.gradient_norm == pytest.approx(wanted.gradient_norm, rel=1e-4)


def test_a_task_that_does_not_ask_for_padding_gets_none(prepared, caplog):
    job = job_with(prepared, compile=True)
    runner = trainer_of(job, Gan()).runner
    frames = job.train.frames[job.sampler.rows(1)]
    assert runner.step(1, False, False).figures["padded_frames"] == len(frames) * frames.max()
    assert "no repeated blocks" in caplog.text
