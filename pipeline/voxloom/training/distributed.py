"""Ranks, the collective operations between them, and the gradient buffer that they all-reduce."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from voxloom.data.batches import Batch
from voxloom.training.precision import Precision
from voxloom.training.rank_status import Reporter
from voxloom.training.task import STATISTICS, Task

T = TypeVar("T")
log = logging.getLogger(__name__)
ALIGN = 16  # elements; fused kernels are slower on a tensor whose start is not aligned


class LostContactError(Exception):
    """A collective failed, so the cause lies with another rank or with the network."""


class Ranks:
    """The process group as one rank sees it. With one process, collectives do nothing."""

    def __init__(self, reporter: Reporter, timeout_seconds: float) -> None:
        self.reporter = reporter
        self.rank, self.size = reporter.status.rank, int(os.environ.get("WORLD_SIZE", "1"))
        self.on_this_node = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
        self.device = torch.device("cpu")
        if torch.cuda.is_available():
            self.device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
            torch.cuda.set_device(self.device)
        elif os.environ.get("CUDA_VISIBLE_DEVICES") and self.leads:
            log.warning(
                "This job has a GPU that torch %s cannot use, so it trains on the CPU. "
                "See docs/troubleshooting.md for the right build.",
                torch.__version__,
            )
        if self.size > 1:
            backend = "nccl" if self.device.type == "cuda" else "gloo"
            with self._collective():
                dist.init_process_group(backend, timeout=timedelta(seconds=timeout_seconds))

    @property
    def leads(self) -> bool:
        """Whether this is rank 0, which logs and saves."""
        return self.rank == 0

    def sum(self, values: Tensor) -> None:
        if self.size > 1:
            with self._collective():
                dist.all_reduce(values)

    def gather(self, value: T) -> list[T]:
        values: list[Any] = [value] * self.size
        if self.size > 1:
            with self._collective():
                dist.all_gather_object(values, value)
        return values

    def copy_from_leader(self, module: torch.nn.Module) -> None:
        if self.size > 1:
            with self._collective():
                for values in module.state_dict().values():
                    dist.broadcast(values, 0)

    @contextmanager
    def _collective(self) -> Iterator[None]:
        phase = self.reporter.status.phase
        self.reporter.enter("waiting")
        try:
            yield
        except RuntimeError as error:
            raise LostContactError(str(error)) from error
        if phase != "computing":  # in a step, NCCL's wait comes later, at the step's one sync
            self.reporter.enter(phase)


class Gradients:
    """Accumulates the gradients of a task's trainable parameters over micro-batches.

    Each parameter's `.grad` is a view into `buffer`, which also holds the task's statistics, the
    sum of each loss term (`totals`) and `extra_figures` more values. `of` has each module's slice.

    One buffer needs only one all-reduce. DDP is not used: it reduces inside `backward`, where one
    rank's error would hang the rest.
    """

    def __init__(self, task: Task, precision: Precision, extra_figures: int = 0) -> None:
        self._task, self._precision = task, precision
        self.term_names = list(task.terms(1))
        self.weights = {
            name: trainable
            for name, module in task.modules.items()
            if (trainable := [weight for weight in module.parameters() if weight.requires_grad])
        }
        padded = [
            [-(-w.numel() // ALIGN) * ALIGN for w in weights] for weights in self.weights.values()
        ]
        sizes = [*map(sum, padded), task.statistics, len(self.term_names), extra_figures]
        self.buffer = next(task.modules["model"].parameters()).new_zeros(sum(sizes))
        # On a GPU, a few launches for all weights in place of one each. It holds a second copy of
        # the gradients for a moment, which would only slow a CPU.
        self.adds_in_bulk = self.buffer.is_cuda
        *parts, self.statistics, self.totals, self.figures = self.buffer.split(sizes)
        self.of = dict(zip(self.weights, parts, strict=True))
        for weights, part, lengths in zip(self.weights.values(), parts, padded, strict=True):
            for weight, view in zip(weights, part.split(lengths), strict=True):
                weight.grad = view[: weight.numel()].view_as(weight)

    def trained_at(self, step: int) -> list[str]:
        """The modules that have trainable parameters and a loss term at this step."""
        trained = {term.trains for term in self._task.terms(step).values() if term.weight}
        return [name for name in self.weights if name in trained]

    def add(self, batch: Batch, counts: dict[str, int], step: int) -> None:
        """Add one micro-batch's share of the global batch's gradient."""
        with self._precision.autocast():
            totals = self._task.losses(self._task.with_extra(batch), step)
        terms, trained = self._task.terms(step), self.trained_at(step)
        for name in trained:
            shares: list[Tensor] = [
                totals[term] * (self._precision.scale * weight / max(1, counts[per]))
                for term, (per, weight, trains) in terms.items()
                if weight and trains == name
            ]
            loss = torch.stack(shares).sum()
            if loss.requires_grad:  # this batch may pass through frozen parts only
                self._backward(loss, self.weights[name], retain_graph=name != trained[-1])
        if STATISTICS in totals:
            self.statistics += totals[STATISTICS].flatten()
        self.totals += torch.stack([totals[n].detach().to(self.totals) for n in self.term_names])

    def _backward(self, loss: Tensor, weights: Sequence[Tensor], retain_graph: bool) -> None:
        if not self.adds_in_bulk:
            loss.backward(inputs=weights, retain_graph=retain_graph)
            return
        gradients = torch.autograd.grad(loss, weights, retain_graph=retain_graph, allow_unused=True)
        sums, parts = [], []
        for weight, part in zip(weights, gradients, strict=True):
            if weight.grad is not None and part is not None:
                sums.append(weight.grad)
                parts.append(part.to_dense().contiguous())  # or `_foreach_add_` takes its slow path
        if sums:
            torch._foreach_add_(sums, parts)
