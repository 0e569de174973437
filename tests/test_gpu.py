"""The CUDA checks: `pytest -m gpu`."""

import warnings

import pytest
import torch
import torch.distributed as dist

from support.batches import FAMILIES, SHAPES, batch_for, gradients_of, summed, task_of
from support.training import PLAIN, first_gradient
from support.workspace import EVERY_TRAINING, RECOGNIZERS, SAMPLE, TRAININGS
from voxloom.data.batches import ReadAhead
from voxloom.data.buckets import pad
from voxloom.families.backend import backend_for
from voxloom.inference import Recognizer
from voxloom.project.inputs import spec_of, training_job
from voxloom.training import gradients
from voxloom.training.distributed import Ranks
from voxloom.training.rank_status import Reporter
from voxloom.training.step import StepRunner

pytestmark = [pytest.mark.gpu, pytest.mark.xdist_group("gpu")]


def gap(workspace, name, reference):
    ours, theirs = first_gradient(workspace, name), first_gradient(workspace, reference)
    return (ours - theirs).norm() / theirs.norm()


def stepper_of(workspace, model, arch=None, stage="", **train):
    workspace.train_command("asr", model, arch, **train)
    job = training_job(workspace.project, "asr", stage)
    task = backend_for(spec_of(workspace.project, "asr", job.train)).task(stage, 5)
    return StepRunner(job, task, Ranks(Reporter(job.paths.live, 0), 60))


@pytest.mark.parametrize(("model", "stage"), EVERY_TRAINING)
@pytest.mark.parametrize(
    ("precision", "tolerance"), [("fp32", 0.02), ("fp16", 0.05), ("bf16", 0.15)]
)
def test_each_precision_follows_the_cpu(prepared, model, stage, precision, tolerance):
    if precision == "bf16" and torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("this card has no bf16")
    cpu, gpu = f"cpu/{stage}", f"gpu/{stage}"
    prepared.train(cpu, model, **PLAIN)
    assert "1 GPU" in prepared.train(gpu, model, gpu=True, precision=precision, **PLAIN)
    assert gap(prepared, gpu, cpu) < tolerance
    last_losses = (prepared.losses(name)[-1]["loss"] for name in (gpu, cpu))
    assert next(last_losses) == pytest.approx(next(last_losses), rel=tolerance)
    if model in RECOGNIZERS:
        folder, audio = prepared.average("gpu"), SAMPLE / "audio/test-000.opus"
        assert Recognizer(folder, "cuda").transcribe(audio) == Recognizer(folder).transcribe(audio)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_nccl_gives_one_gpus_gradient_and_names_a_dead_rank(prepared):
    settings = PLAIN | {"gpu": True, "precision": "fp64"}
    prepared.train("one", **settings)
    assert "2 GPUs" in prepared.train("two", devices=2, **settings)
    assert gap(prepared, "two", "one") < 1e-4
    output = prepared.train("dead", devices=2, fault="SIGKILL:1:3", ok=False, **settings)
    assert "Rank 1" in output.splitlines()[-1]


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@pytest.mark.parametrize("model", ["zipformer", "vits", "whisper"])
def test_a_sharded_run_gives_one_gpus_gradient_and_resumes_on_one(prepared, model):
    settings = PLAIN | {"gpu": True, "precision": "fp64"}
    prepared.train("one", model, **settings)
    assert "is sharded" in prepared.train("two", model, devices=2, shard=True, **settings)
    assert gap(prepared, "two", "one") < 1e-4
    longer = settings | {"steps": settings["steps"] + 2}
    assert "Resuming after step" in prepared.train("two", model, **longer)


def test_a_real_out_of_memory_error_is_redone_in_pieces(prepared):
    arch = {"width": 256, "feed_forward": 8192, "dropout": 0}
    runner = stepper_of(
        prepared, "conformer_ctc", arch, batch_seconds=60, precision="fp32", lr=1e-12
    )
    torch.cuda.reset_peak_memory_stats()
    wanted = runner.step(1, False, False)
    torch.cuda.empty_cache()
    idle, peak = torch.cuda.memory_reserved(), torch.cuda.max_memory_allocated()
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction((idle + peak) / 2 / total)
    try:
        redone = runner.step(1, False, False)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert runner.micro_seconds < 60
    assert redone.gradient_norm == pytest.approx(wanted.gradient_norm, rel=0.01)


@pytest.mark.parametrize(("model", "stage"), TRAININGS)
@pytest.mark.parametrize("optimizer", ["adamw", "scaled_adam"])
def test_a_step_waits_for_the_device_once(prepared, model, stage, optimizer, monkeypatch):
    # torch's CTC loss waits several times, which would hide a wait of ours.
    monkeypatch.setattr(
        "torch.nn.functional.ctc_loss", lambda log_probs_tbv, *_, **__: -log_probs_tbv.mean((0, 2))
    )
    runner = stepper_of(prepared, model, stage=stage, optimizer=optimizer)
    runner.step(1, False, False)
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            runner.step(2, False, False)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert sum("synchroniz" in str(warning.message) for warning in caught) == 1


def on_gpu(name, **arch):
    task = task_of(name, **arch)
    for module in task.modules.values():
        module.to("cuda", torch.float32)
    return task


def is_near(found, wanted):
    return (found - wanted).norm() < 0.02 * wanted.norm()  # TF32 is on


@pytest.mark.parametrize("name", [*FAMILIES, "transducer"])
def test_padding_changes_no_gradient_on_a_gpu(name):
    added, batch = gradients_of(on_gpu(name)), batch_for(name)
    assert is_near(summed(added, pad(batch, SHAPES[0])), summed(added, batch))


@pytest.mark.parametrize("name", ["conformer_ctc", "valle/ar/prefix"])
def test_attention_is_fused_and_not_cudnns(name):
    task = on_gpu(name)
    torch.backends.cuda.enable_cudnn_sdp(True)
    host = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=host) as profile, torch.autocast("cuda", torch.float16):
        task.losses(batch_for(name), 1)
    names = " ".join(event.name for event in profile.events())
    assert "efficient_attention" in names and "cudnn_attention" not in names


def weights_after(runner, steps):
    """Each batch comes three times, so that its shape is run, recorded and replayed."""
    runner._reader = ReadAhead(lambda step: runner._load(1 + step % 2))
    losses = [runner.step(step, False, False).losses for step in range(1, steps + 1)]
    modules = runner.task.modules.values()
    return losses, torch.cat([w.detach().flatten() for m in modules for w in m.parameters()])


def assert_same_steps(workspace, model, stage="", arch=None, change=lambda runner: None, **train):
    """With dropout, whose draws must follow the step, and not the recording."""
    runners = []
    for is_on in False, True:
        torch.manual_seed(0)
        runners.append(stepper_of(workspace, model, arch, stage, cuda_graphs=is_on, **train))
    change(runners[1])
    start = weights_after(runners[0], 0)[1]
    (wanted_losses, wanted), (losses, found) = (weights_after(runner, 8) for runner in runners)
    assert losses == [pytest.approx(row, rel=2e-3, abs=1e-5) for row in wanted_losses]
    assert (found - wanted).norm() < 0.05 * (wanted - start).norm()
    return runners[1].graphs


@pytest.mark.parametrize(("model", "stage"), [*TRAININGS, ("zipformer", "")])
def test_graphs_take_the_same_steps(prepared, model, stage):
    graphs = assert_same_steps(prepared, model, stage, precision="fp64", micro_batch_seconds=4)
    assert graphs.is_on and graphs.replays > 8


def test_graphs_hold_compiled_blocks(prepared):
    graphs = assert_same_steps(prepared, "conformer_ctc", precision="fp32", compile=True)
    assert graphs.is_on and graphs.replays > 8


def test_a_step_that_cannot_be_recorded_is_taken_plainly(prepared, caplog):
    def make_it_wait(runner):
        losses = runner.task.device_losses
        runner.task.device_losses = lambda given: given.frames_b[0].item() and losses(given)

    graphs = assert_same_steps(prepared, "conformer_ctc", change=make_it_wait, precision="fp64")
    assert not graphs.is_on and caplog.text.count("without CUDA graphs") == 1


def test_graphs_work_beside_nccl(prepared, monkeypatch, tmp_path):
    """One rank still has NCCL's thread, its stream and the buckets."""

    def in_buckets(runner):
        shared = runner.task, runner.precision, len(runner.gradients.figures)
        runner.gradients = gradients.Bucketed(*shared, runner.ranks)

    monkeypatch.setattr(gradients, "BUCKET_BYTES", 1 << 14)
    dist.init_process_group("nccl", f"file://{tmp_path / 'store'}", rank=0, world_size=1)
    try:
        graphs = assert_same_steps(prepared, "conformer_ctc", change=in_buckets, precision="fp64")
    finally:
        dist.destroy_process_group()
    assert graphs.is_on and graphs.replays > 8
