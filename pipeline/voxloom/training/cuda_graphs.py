"""CUDA graphs: a function's kernels are recorded once for each shape, then launched as one.

A step has thousands of short kernels, and a recent card runs them faster than Python starts them.
"""

import logging
import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from voxloom.training.task import Inputs

log = logging.getLogger(__name__)
ALIGN = 256  # bytes, so that a kernel takes an input as it would one from torch's allocator
MAX_GRAPHS = 512  # a run has 64 shapes, each with a few variants
Work = Callable[[Inputs], object]


class Packed:
    """Inputs whose arrays lie in one pinned buffer, so that one copy takes them to the GPU."""

    def __init__(self, inputs: Inputs) -> None:
        self._values, self._starts, end = vars(inputs), dict[str, int](), 0
        for field, value in self._values.items():
            if isinstance(value, np.ndarray):
                self._starts[field], end = end, end + -(-value.nbytes // ALIGN) * ALIGN
        self.signature = tuple(
            (field, (value.shape, value.dtype) if field in self._starts else value)
            for field, value in self._values.items()
        )
        self.buffer = torch.empty(end, dtype=torch.uint8, pin_memory=torch.cuda.is_available())
        for field, start in self._starts.items():
            array = self._values[field]
            part = self.buffer.numpy()[start : start + array.nbytes]
            part.view(array.dtype).reshape(array.shape)[...] = array

    def views(self, copy: Tensor) -> Inputs:
        """The inputs, with tensors that lie in a copy of the buffer."""
        views = {}
        for field, start in self._starts.items():
            array = self._values[field]
            dtype = torch.from_numpy(np.empty(0, array.dtype)).dtype
            views[field] = copy[start : start + array.nbytes].view(dtype).view(array.shape)
        return Inputs(**self._values | views)


class Graphs:
    """Runs a function plainly the first time that it meets its inputs' shapes, then from a graph.

    The function may read only its inputs and tensors that outlive it, and must leave its results
    in the latter. All graphs share their inputs' memory and one pool, as one runs at a time.
    """

    def __init__(self, device: torch.device) -> None:
        self.is_on, self.replays = True, 0
        self._graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, Tensor] | None] = {}
        self._pool, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream(device)
        self._memory = torch.empty(0, dtype=torch.uint8, device=device)

    def run(self, name: Hashable, work: Work, inputs: Packed) -> None:
        """`name` stands for all else that decides which kernels `work` starts."""
        key, size = (name, inputs.signature), len(inputs.buffer)
        if recorded := self._graphs.get(key):
            recorded[1].copy_(inputs.buffer, non_blocking=True)
        else:
            if size > len(self._memory):  # earlier graphs keep the smaller one
                self._memory = self._memory.new_empty(2 * size)
            copy = self._memory[:size].copy_(inputs.buffer, non_blocking=True)
            # The first time, libraries plan and compile, which no graph can hold.
            graph = self._record(work, inputs.views(copy)) if key in self._graphs else None
            if graph is None:
                work(inputs.views(copy))
                if self.is_on and len(self._graphs) < MAX_GRAPHS:
                    self._graphs[key] = None
                return
            self._graphs[key] = recorded = graph, copy
        recorded[0].replay()
        self.replays += 1

    def give_up(self, cause: str) -> None:
        self.is_on = False
        self._graphs.clear()
        torch.cuda.empty_cache()
        log.warning(
            "Training goes on without CUDA graphs, which changes only the time. The cause: %.300s",
            " ".join(cause.split()),
        )

    def _record(self, work: Work, inputs: Inputs) -> torch.cuda.CUDAGraph | None:
        """`torch.cuda.graph` would also empty the allocator's cache, for each graph."""
        graph, usual = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
        self._stream.wait_stream(usual)  # starting resets the random offset that graphs read
        try:
            with torch.cuda.stream(self._stream), _refusing_to_wait():
                # NCCL's thread polls the card meanwhile.
                graph.capture_begin(self._pool, capture_error_mode="thread_local")
                try:
                    work(inputs)
                finally:
                    graph.capture_end()
            return graph
        except RuntimeError as error:  # nothing has run, so the caller can start over
            cause = str(error)
        finally:
            usual.wait_stream(self._stream)
        del graph
        self.give_up(cause)
        return None


@contextmanager
def _refusing_to_wait() -> Iterator[None]:
    """torch then raises its error before CUDA can, after which the process could not go on."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)
