"""What goes wrong only on a GPU, shown on stand-ins. test_gpu.py has the checks on a card."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from support.batches import batch_for, task_of
from support.recognizers import save_small
from support.training import Gan, job_with, trainer_of
from support.untrained import backend_of, randomized, untrained
from support.workspace import SAMPLE
from voxloom.families.vocoder.decoders import HifiGan
from voxloom.inference import Recognizer
from voxloom.ops.attention import without_cudnn_attention
from voxloom.training import memory

may_use_cudnn = torch.backends.cuda.cudnn_sdp_enabled


@pytest.fixture
def attentions(monkeypatch):
    """For each call of torch's attention, whether it could have chosen cuDNN."""
    calls, attention = [], F.scaled_dot_product_attention

    def watched(*inputs, **options):
        calls.append(may_use_cudnn())
        return attention(*inputs, **options)

    monkeypatch.setattr(F, "scaled_dot_product_attention", watched)
    torch.backends.cuda.enable_cudnn_sdp(True)
    return calls


@pytest.mark.parametrize(
    "name", ["conformer_ctc", "streaming_conformer_ctc", "emformer_ctc", "valle/ar/prefix"]
)
def test_no_layer_may_use_cudnns_attention(name, attentions):
    task_of(name).losses(batch_for(name), 1)
    assert attentions and not any(attentions) and may_use_cudnn()


@pytest.mark.parametrize("is_on", [True, False])
def test_the_python_api_leaves_torchs_switch_as_it_was(is_on, attentions, tmp_path):
    torch.backends.cuda.enable_cudnn_sdp(is_on)
    recognizer = Recognizer(save_small("conformer_ctc", tmp_path))
    recognizer.transcribe(SAMPLE / "audio/test-000.opus")
    assert attentions and not any(attentions) and may_use_cudnn() == is_on


def test_an_outside_family_neither_decodes_nor_trains_with_cudnns_attention(attentions, prepared):
    backend = backend_of("conformer_ctc")
    backend.transcribe = lambda *_: attentions.append(may_use_cudnn()) or [[]]
    backend.texts(untrained("conformer_ctc"), [np.zeros(1600, np.float32)], [""], None)
    task = Gan()
    task.modules["model"].register_forward_hook(lambda *_: attentions.append(may_use_cudnn()))
    assert trainer_of(job_with(prepared, steps=1), task).run(lambda: False)
    assert len(attentions) > 2 and not any(attentions)


def test_the_switch_stays_off_until_the_last_thread_is_done(attentions):
    entered, may_leave = threading.Event(), threading.Event()

    def attend_slowly():
        with without_cudnn_attention:
            entered.set()
            may_leave.wait()

    other = threading.Thread(target=attend_slowly)
    with without_cudnn_attention:
        other.start()
        entered.wait()
    was_on = may_use_cudnn()
    may_leave.set()
    other.join()
    assert not was_on and may_use_cudnn()


@pytest.mark.parametrize(
    ("message", "is_memory"),
    [
        ("GET was unable to find an engine to execute this computation", True),
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", True),
        ("CUDA error: out of memory\nCUDA kernel errors might be asynchronously reported", True),
        ("Triton Error [CUDA]: out of memory", True),
        ("cuFFT error: CUFFT_ALLOC_FAILED", True),
        ("cuDNN error: CUDNN_STATUS_ALLOC_FAILED", True),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", True),
        ("DefaultCPUAllocator: can't allocate memory: you tried to allocate 9 bytes.", True),
        ("CUDA error: an illegal memory access was encountered", False),
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR", False),
    ],
)
def test_out_of_memory_is_known_by_each_librarys_words(message, is_memory):
    assert memory.is_out_of_memory(RuntimeError(message)) == is_memory


def test_nccl_takes_its_memory_before_the_trial_and_keeps_room_for_more(prepared, monkeypatch):
    gib, events = 2**30, []
    runner = trainer_of(job_with(prepared), Gan()).runner
    runner.ranks = SimpleNamespace(
        device=torch.device("cuda", 0), size=2, sum=lambda values: events.append("all-reduce")
    )
    # Of 80 GiB, torch holds 5, and CUDA and NCCL hold 2.
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (73 * gib, 80 * gib))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: 5 * gib)
    monkeypatch.setattr(
        torch.cuda, "set_per_process_memory_fraction", lambda share, _: events.append(80 * share)
    )
    monkeypatch.setattr(torch, "zeros", lambda *_, **__: None)
    memory.leave_room_for_nccl(runner.ranks)
    assert events == ["all-reduce", pytest.approx(77)]


def test_hifigans_last_layer_adds_no_noise_under_bf16():
    decoder, seen = randomized(HifiGan(4, 16, 0, [(4, 2)], [(3, [1])])), []
    decoder.end.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    with torch.autocast("cpu", torch.bfloat16):
        made = decoder(torch.randn(1, 200, 4))
    exact = decoder.end.double()(seen[0].double()).tanh().squeeze(2)
    assert 20 * (exact.norm() / (made - exact).norm()).log10() > 100  # dB; bf16 gives about 50
