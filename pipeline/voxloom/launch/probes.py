"""`voxloom doctor`'s tests that may crash or hang: an all-reduce, and the import of torchaudio.

Each runs in forks of this process, to share its import of torch. So call them before CUDA starts.
"""

import importlib.metadata
import multiprocessing
import os
import time
from collections.abc import Callable, Sequence
from functools import partial
from multiprocessing.connection import Connection, wait
from tempfile import TemporaryDirectory
from typing import Any

import torch
import torch.distributed as dist

VALUES, REPEATS, TIMEOUT_SECONDS = 1 << 24, 3, 90


def torchaudio_fault() -> str | None:
    """Why torchaudio does not import; empty if it does, and None if it is not installed."""
    try:
        version = importlib.metadata.version("torchaudio")
    except importlib.metadata.PackageNotFoundError:
        return None
    fault = _in_forks([lambda: bool(importlib.import_module("torchaudio"))], TIMEOUT_SECONDS)
    return f"torchaudio {version} fails to import ({fault})" if isinstance(fault, str) else ""


def all_reduce(size: int, timeout: float = TIMEOUT_SECONDS) -> float | str:
    """The bus bandwidth among `size` processes in GB/s, or what went wrong."""
    with TemporaryDirectory() as folder:
        ranks = [partial(_time_all_reduce, rank, size, folder) for rank in range(size)]
        return _in_forks(ranks, timeout)


def _time_all_reduce(rank: int, size: int, folder: str) -> float:
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    torch.set_num_threads(1)
    if on_gpus := torch.cuda.device_count() >= size:
        torch.cuda.set_device(rank)
    backend = "nccl" if on_gpus else "gloo"
    dist.init_process_group(backend, f"file://{folder}/store", rank=rank, world_size=size)
    values, times = torch.ones(VALUES, device="cuda" if on_gpus else "cpu"), []
    for turn in range(1, REPEATS + 1):
        began = time.perf_counter()
        dist.all_reduce(values)
        if values[-1].item() != size**turn:
            raise RuntimeError("the sum is wrong")
        times.append(time.perf_counter() - began)
    dist.destroy_process_group()
    return 2 * (size - 1) / size * values.nbytes / min(times) / 1e9


def _in_forks(probes: Sequence[Callable[[], Any]], timeout: float) -> float | str:
    """The lowest of their results, or the first failure in words."""

    def answer(probe: Callable[[], Any], pipe: Connection) -> None:
        os.dup2(2, 1)  # a library's notes must not spoil `--json`
        try:
            pipe.send(probe())
        except Exception as error:
            pipe.send(f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}")

    context, deadline = multiprocessing.get_context("fork"), time.monotonic() + timeout
    forks, waiting, results = [], [], []
    try:
        for probe in probes:
            reader, writer = context.Pipe(duplex=False)
            with writer:
                (fork := context.Process(target=answer, args=(probe, writer))).start()
            forks.append(fork)
            waiting.append(reader)
        while waiting:
            if not (ready := wait(waiting, max(0, deadline - time.monotonic()))):
                return f"it did not end within {timeout:g} s"
            results.append(waiting.pop(waiting.index(ready[0])).recv())  # type: ignore[arg-type]
            if isinstance(results[-1], str):
                return results[-1]
        return min(results)
    except EOFError:
        return "it crashed"
    finally:
        for fork in forks:
            fork.kill()
            fork.join()
