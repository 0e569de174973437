"""The command and the environment that start a job's ranks."""

import ctypes
import gc
import os
import platform
import socket
import sys
from dataclasses import dataclass
from pathlib import Path

from voxloom.launch import fork_client

SUPERVISOR = "VOXLOOM_SUPERVISOR"
TIMING = "VOXLOOM_TIMING"  # set by `voxloom plan`
# glibc would hand each large tensor back to the kernel, and fault it in again next step.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(1 << 25), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8  # of glibc's malloc.h


@dataclass(frozen=True)
class Layout:
    """How a training job's ranks are spread over nodes."""

    nodes: int
    per_node: int
    threads: int  # on each node

    @property
    def ranks(self) -> int:
        return self.nodes * self.per_node


def tune_this_process() -> None:
    """Before torch loads."""
    # Its idle threads would spin so long that a busy machine all but stopped.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    gc.set_threshold(200_000)  # or importing it sets off hundreds of fruitless collections


def keep_freed_memory() -> None:
    """Serve all threads from one heap, and keep it. Page faults took a third of a transcription."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in (M_MMAP_MAX, 0), (M_ARENA_MAX, 1), (M_TRIM_THRESHOLD, 1 << 30):
            ctypes.CDLL(None).mallopt(option, value)


def command(layout: Layout, arguments: list[str]) -> list[str]:
    """`arguments` are those of `voxloom` that run one rank."""
    rank = ["-m", "voxloom", *arguments]
    if layout.ranks == 1:
        return [sys.executable, *rank]
    torchrun = [sys.executable, "-m", "torch.distributed.run"]
    torchrun.append(f"--nproc-per-node={layout.per_node}")
    if layout.nodes == 1:
        return [*torchrun, "--standalone", "--local-addr=127.0.0.1", *rank]  # takes a free port
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        rendezvous = f"{socket.gethostname()}:{probe.getsockname()[1]}"
    return [
        *("srun", f"--nodes={layout.nodes}", f"--ntasks={layout.nodes}", "--ntasks-per-node=1"),
        *(f"--cpus-per-task={layout.threads}", "--cpu-bind=none", "--kill-on-bad-exit"),
        *(*torchrun, f"--nnodes={layout.nodes}", "--rdzv-backend=c10d"),
        *(f"--rdzv-endpoint={rendezvous}", f"--rdzv-id={os.getpid()}", *rank),
    ]


def environment(layout: Layout, gpu_ids: list[str]) -> dict[str, str]:
    preferred = dict(ALLOCATOR)
    if gpu_ids or layout.nodes > 1 or Path("/dev/nvidiactl").exists():
        # Batch shapes vary. Torch reads this as it loads, so the fork server declines such a rank.
        preferred["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    threads = str(max(1, layout.threads // layout.per_node))
    required = {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads, "OPENBLAS_NUM_THREADS": "1"}
    if layout.nodes == 1:
        required[SUPERVISOR] = str(os.getpid())
        preferred["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    if layout.ranks > 1:  # the post-mortem knows a rank by the pid that torchrun gave it
        required[fork_client.ADDRESS] = ""
    if gpu_ids:
        required["CUDA_VISIBLE_DEVICES"] = ",".join(gpu_ids)
    outer_job = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")
    return preferred | {k: v for k, v in os.environ.items() if k not in outer_job} | required
