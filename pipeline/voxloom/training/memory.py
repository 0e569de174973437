"""Finding the micro-batch that fits, by trying the worst ones before step 1."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import torch
from torch import Tensor

from voxloom.data.index import Index, Rows
from voxloom.data.sampler import micro_batches
from voxloom.training.distributed import Ranks
from voxloom.util.errors import VoxloomError

SHRINK = 0.7
HOST_SHARE = 0.35  # of a host's memory for saved activations: backward needs as much again
CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
NCCL_BYTES = 2**30  # for the buffers that it allocates when it first uses an algorithm
OUT_OF_MEMORY = (
    "can't allocate memory",
    "out of memory",  # CUDA's runtime and driver, and Triton
    "ALLOC_FAILED",  # cuBLAS, cuDNN and cuFFT
    "ALLOCATION_FAILED",  # cuDNN 9
    "unable to find an engine",  # no cuDNN convolution has room for its workspace
)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(
        message in str(error) for message in OUT_OF_MEMORY
    )


def leave_room_for_nccl(ranks: Ranks) -> None:
    """Cap torch's allocator below the free memory: NCCL cannot use what torch's cache holds."""
    if (device := ranks.device).type != "cuda" or ranks.size == 1:
        return
    ranks.sum(torch.zeros(1 << 22, device=device))  # NCCL takes most of its memory at first use
    free, total = torch.cuda.mem_get_info(device)
    usable = free + torch.cuda.memory_reserved(device) - NCCL_BYTES
    torch.cuda.set_per_process_memory_fraction(max(0, usable) / total, device)


def has_room_for_graphs(device: torch.device) -> bool:
    """Whether every trial batch left half of the GPU free.

    CUDA graphs keep their memory to themselves, and a step that fills the card does not wait on
    launches anyway.
    """
    if device.type != "cuda":
        return False
    total = torch.cuda.get_device_properties(device).total_memory
    return torch.cuda.max_memory_allocated(device) < total / 2


def too_big_error(index: Index, row: int) -> VoxloomError:
    return VoxloomError(
        f'Utterance "{index.name(row)}" ({index.seconds[row]:.1f} s, {index.token_counts[row]} '
        "tokens) does not fit in this device's memory even alone. Lower `filter.max_duration`, "
        "use a smaller model, or free the device of other programs."
    )


def worst_batches(index: Index, max_seconds: float) -> list[Rows]:
    """The longest audio, the longest text and the most utterances that one micro-batch can hold."""
    max_rows = min(len(index), int(max_seconds / float(index.seconds.min())) + 1)
    worst = []
    for size in index.seconds, index.token_counts, -index.seconds:
        rows = np.argpartition(size, -max_rows)[-max_rows:]
        rows = rows[np.argsort(size[rows], kind="stable")[::-1]]
        padded = np.maximum.accumulate(index.seconds[rows]) * np.arange(1, max_rows + 1)
        rows = rows[: max(1, np.searchsorted(padded, max_seconds, side="right"))]
        worst.append(micro_batches(rows, index.seconds, np.inf)[0])
    return worst


def find_micro_batch(index: Index, max_seconds: float, fits: Callable[[Rows], bool]) -> float:
    while True:
        rows = next((r for r in worst_batches(index, max_seconds) if not fits(r)), None)
        if rows is None:
            return max_seconds
        if len(rows) == 1:
            raise too_big_error(index, int(rows[0]))
        max_seconds = SHRINK * min(max_seconds, len(rows) * float(index.seconds[rows[0]]))


@contextmanager
def trial_conditions(
    device: torch.device, reserve_bytes: int, ranks_on_host: int
) -> Iterator[None]:
    """Make a trial batch run out of memory whenever a real step would.

    On a GPU, the memory that the optimiser will need is reserved. On a CPU, running out raises no
    error (the kernel kills the process), so activations are counted against the installed memory.
    """
    if device.type == "cuda":
        slack = torch.cuda.get_device_properties(device).total_memory // 20  # for fragmentation
        reserved = torch.empty(reserve_bytes + slack, dtype=torch.uint8, device=device)
        yield
        del reserved
        return
    room, seen = HOST_SHARE * (host_memory() / ranks_on_host - reserve_bytes), set()

    def count(saved: Tensor) -> Tensor:
        nonlocal room
        storage = saved.untyped_storage()
        if storage.data_ptr() not in seen:
            seen.add(storage.data_ptr())
            room -= storage.nbytes()
        if room < 0:
            raise MemoryError
        return saved.detach()

    with torch.autograd.graph.saved_tensors_hooks(count, lambda saved: saved):
        yield


def host_memory() -> int:
    limits = [path.read_text().strip() for path in map(Path, CGROUP_LIMITS) if path.exists()]
    return min([psutil.virtual_memory().total, *(int(text) for text in limits if text.isdigit())])
