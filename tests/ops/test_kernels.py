"""The Triton kernels against the CPU paths: interpreted, compiled for a GPU, and run on one."""

import os
import pkgutil
import subprocess
import sys
import sysconfig

import pytest
import torch

from support.lattices import Case, JoinerCase
from voxloom.ops import devices
from voxloom.ops.alignment import monotonic_alignment
from voxloom.ops.ctc import ctc_loss

triton = pytest.importorskip("triton")
build = pytest.importorskip("triton.runtime.build")
SHAPES = [[(1, 0)], [(1, 4), (9, 5)], [(6, 17), (7, 0)], [(20, 9), (1, 2), (4, 4)]]


def results(device="cpu"):
    found = []
    for shape in SHAPES:
        case = Case(shape, vocabulary=4, device=device)
        simple, pruned, _ = case.losses(band=3, acoustic_smoothing=0.1, one_token=len(shape) == 3)
        inputs = [case.acoustic, case.language, case.logits]
        found += [simple, pruned, *torch.autograd.grad((simple + pruned).sum(), inputs)]
    for shape, durations in ([(1, 0), (7, 5)], (0, 1, 2, 4)), ([(3, 17), (5, 1)], ()):
        case = JoinerCase(shape, durations, device=device)
        found += [loss := case.loss(), *torch.autograd.grad(loss.sum(), case.leaves)]
    scores = torch.randn(4, 30, 19, generator=torch.Generator().manual_seed(0)).to(device)
    frames, lengths = torch.tensor([[30, 1, 19, 12], [19, 1, 19, 1]], device=device)
    found.append(monotonic_alignment(scores, frames, lengths))
    return [values.detach().cpu() for values in (*found, *ctc_results(device))]


def ctc_results(device):
    """With repeated tokens, an empty text, one that just fits, and two that cannot."""
    draws = torch.Generator().manual_seed(0)
    logits = torch.randn(7, 24, 4, generator=draws).to(device).requires_grad_()
    tokens = torch.randint(1, 4, (7, 11), generator=draws)
    tokens[2, :3], tokens[3, :2] = torch.tensor([1, 1, 2]), 3
    frames, lengths = torch.tensor([[24, 5, 4, 2, 1, 17, 3], [11, 0, 3, 2, 1, 6, 9]])
    losses = ctc_loss(logits.log_softmax(2), tokens.to(device), frames, lengths, for_graph=True)
    assert (losses > 0).tolist() == [True, True, True, False, True, True, False]
    weighted = losses * torch.arange(1, 8, device=device)
    return losses, *torch.autograd.grad(weighted.sum(), logits)


def test_the_interpreted_kernels_equal_the_cpu_paths(tmp_path):
    script = (
        "import sys, torch, test_kernels; torch.save(test_kernels.results(), sys.argv[1]);"
        "assert 'voxloom.ops.triton_kernels' in sys.modules;"
        "assert not test_kernels.devices._triton_has_failed"
    )
    environment = os.environ | {"TRITON_INTERPRET": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script, tmp_path / "out"], env=environment, check=True)
    torch.testing.assert_close(torch.load(tmp_path / "out"), results(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("capability", [75, 90])
@pytest.mark.parametrize(
    ("name", "kinds"),
    [
        ("_sweep", "*fp32 *fp32 *i64 *i64 *fp32 i32 i32 i32 constexpr constexpr"),
        ("_duration_sweep", "*fp32 *fp32 *i64 *i64 *fp32 i32 i32 i32 i32 constexpr constexpr"),
        ("_ctc_sweep", "*fp32 *i64 *i64 *i64 *fp32 i32 i32 i32 constexpr constexpr"),
        ("_search", "*fp32 *i64 *i64 *i8 *i64 i32 i32 constexpr"),
    ],
)
def test_the_kernels_compile_for_a_gpu(name, kinds, capability, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    kernel = pkgutil.resolve_name(f"voxloom.ops.triton_kernels:{name}")
    signature = dict(zip(kernel.arg_names, kinds.split(), strict=True))
    constants = {k: v for k, v in {"impossible": -1e30, "block": 256}.items() if k in signature}
    source = triton.compiler.ASTSource(kernel, signature, constants)
    target = triton.backends.compiler.GPUTarget("cuda", capability, 32)
    assert triton.compile(source, target=target).asm["cubin"]


@pytest.fixture
def launching(monkeypatch):
    """Sends CPU tensors down the Triton path, where a given function stands in for each kernel."""

    def replace_with(stand_in):
        for name in "monotonic_alignment", "lattice_sums":
            monkeypatch.setattr(f"voxloom.ops.triton_kernels.{name}", stand_in)
        monkeypatch.setenv("TRITON_INTERPRET", "1")

    monkeypatch.setattr(devices, "_triton_has_failed", False)
    return replace_with


@pytest.mark.parametrize("missing", ["compiler", "Python.h"])
def test_kernels_that_cannot_be_built_fall_back_and_say_so_once(
    missing, launching, monkeypatch, tmp_path, caplog
):
    wanted, attempts = results(), []

    def build_launcher(*inputs):
        attempts.append(inputs)
        build.compile_module_from_src("#include <Python.h>", "launcher")

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    if missing == "compiler":
        monkeypatch.setenv("CC", str(tmp_path / "no-gcc"))
    else:
        monkeypatch.setattr(sysconfig, "get_paths", lambda **_: {"include": str(tmp_path)})
    launching(build_launcher)
    torch.testing.assert_close(results(), wanted)
    assert len(attempts) == len(caplog.messages) == 1
    assert "a C compiler" in caplog.text and "Python.h" in caplog.text


def test_a_full_card_does_not_turn_triton_off(launching):
    def run_out(*inputs):
        raise RuntimeError("Triton Error [CUDA]: out of memory")

    launching(run_out)
    for _ in range(2):
        with pytest.raises(RuntimeError, match="out of memory"):
            results()


@pytest.mark.gpu
@pytest.mark.parametrize("without_triton", [False, True])
def test_the_kernels_on_a_gpu_equal_the_cpu_paths(without_triton, monkeypatch):
    monkeypatch.setattr(devices, "_triton_has_failed", without_triton)
    torch.testing.assert_close(results("cuda"), results(), atol=1e-2, rtol=1e-3)  # TF32 may be on
    assert devices._triton_has_failed == without_triton, "a kernel could not be built"
