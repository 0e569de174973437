"""A step's gradients: added up over micro-batches, and summed over the ranks.

`Gradients` is the one seam between the loop and several devices. `Bucketed` gives every rank the
whole model, and `sharding.Sharded` a part of it.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from voxloom.data.batches import Batch
from voxloom.training import checkpoints
from voxloom.training.cuda_graphs import Graphs, Packed
from voxloom.training.distributed import Ranks
from voxloom.training.optimizers import Sums
from voxloom.training.precision import Precision
from voxloom.training.task import STATISTICS, GraphTask, Inputs, Task

ALIGN = 16  # elements; fused kernels are slower on a tensor whose start is not aligned
BUCKET_BYTES = 1 << 24


def trainable(modules: dict[str, nn.Module]) -> dict[str, list[nn.Parameter]]:
    return {
        name: weights
        for name, module in modules.items()
        if (weights := [weight for weight in module.parameters() if weight.requires_grad])
    }


class Gradients:
    """The gradients of a task's trainable parameters, in one process.

    Each parameter's `.grad` is a view into `buffer`, which also holds the task's statistics, the
    sum of each loss term (`totals`) and `extra_figures` more values. `of` has each module's slice.
    """

    # Whether every rank must take the same number of micro-batches, and none can take one again.
    is_in_lockstep = False
    sums: Sums | None = None

    def __init__(
        self,
        task: Task,
        precision: Precision,
        extra_figures: int = 0,
        held: dict[str, nn.Module] | None = None,
    ) -> None:
        """`held` are the weights that this rank updates, if not the task's own."""
        self._task, self._precision = task, precision
        self.held = task.modules if held is None else held
        self.term_names, self.weights = list(task.terms(1)), trainable(self.held)
        self._lengths = {
            name: [-(-weight.numel() // ALIGN) * ALIGN for weight in weights]
            for name, weights in self.weights.items()
        }
        sizes = [*map(sum, self._lengths.values()), task.statistics, len(self.term_names)]
        like = next(task.modules["model"].parameters())
        self.buffer = torch.zeros(sum(sizes) + extra_figures, dtype=like.dtype, device=like.device)
        # On a GPU, a few launches for all weights in place of one each. It holds a second copy of
        # the gradients for a moment, which would only slow a CPU.
        self.adds_in_bulk = self.buffer.is_cuda
        *parts, self.statistics, self.totals, self.figures = self.buffer.split(
            [*sizes, extra_figures]
        )
        self._placed_factors = torch.zeros_like(self.totals)  # where a graph reads them
        self._tail = self.buffer[sum(map(len, parts)) :]
        self.of = dict(zip(self.weights, parts, strict=True))
        for name, weights in self.weights.items():
            for weight, view in zip(weights, self.of[name].split(self._lengths[name]), strict=True):
                weight.grad = view[: weight.numel()].view_as(weight)

    def trained_at(self, step: int) -> list[str]:
        """The modules that have trainable parameters and a loss term at this step."""
        trained = {term.trains for term in self._task.terms(step).values() if term.weight}
        return [name for name in self.weights if name in trained]

    def losses(self, batch: Batch, step: int) -> dict[str, Tensor]:
        with self._precision.autocast():
            return self._task.losses(self._task.with_extra(batch), step)

    def add(self, batch: Batch, counts: dict[str, int], step: int, counted: bool = True) -> None:
        """Add one micro-batch's share of the global batch's gradient.

        One that is not `counted` adds nothing, and only keeps this rank in step with the others.
        """
        factors = self._factors(counts, step, self._precision.scale * counted)
        self._add_losses(self.losses(batch, step), factors, step, counted)

    def add_by_graph(
        self, graphs: Graphs, inputs: Packed, counts: dict[str, int], step: int
    ) -> None:
        """As `add`, for a `GraphTask`."""
        task, factors = self._task, self._factors(counts, step, self._precision.scale)
        assert isinstance(task, GraphTask)
        placed = self._placed_factors[: len(factors)]
        placed.copy_(task.tensor(np.array([*factors.values()])))

        def add(given: Inputs) -> None:
            with self._precision.autocast():
                totals = task.device_losses(task.placed(given, for_graph=True))
            self._add_losses(totals, dict(zip(factors, placed, strict=True)), step, True)

        graphs.run(tuple(factors), add, inputs)

    def _factors(self, counts: dict[str, int], step: int, scale: float) -> dict[str, float]:
        """On the sum of each term that has a weight."""
        terms = self._task.terms(step).items()
        return {name: scale * t.weight / max(1, counts[t.per]) for name, t in terms if t.weight}

    def _add_losses(
        self,
        totals: dict[str, Tensor],
        factors: Mapping[str, float | Tensor],
        step: int,
        counted: bool,
    ) -> None:
        terms, trained = self._task.terms(step), self.trained_at(step)
        for name in trained:
            shares = [
                totals[t] * factor for t, factor in factors.items() if terms[t].trains == name
            ]
            loss = torch.stack(shares).sum()
            if loss.requires_grad:  # this batch may pass through frozen parts only
                self._backward(loss, name, retain_graph=name != trained[-1])
        if counted:
            if STATISTICS in totals:
                self.statistics += totals[STATISTICS].flatten()
            self.totals += torch.stack(
                [totals[n].detach().to(self.totals) for n in self.term_names]
            )

    def _backward(self, loss: Tensor, name: str, retain_graph: bool) -> None:
        weights = self.weights[name]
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

    def is_finite(self) -> bool:
        return bool(self.buffer.isfinite().all())

    def clear(self) -> None:
        self.buffer.zero_()

    # What differs with several ranks.

    def last_micro_batch(self) -> AbstractContextManager[object]:
        """Encloses the `add` after which this rank's gradients are complete."""
        return nullcontext()

    @property
    def has_sent(self) -> bool:
        """Whether other ranks have some of this step's gradients, so only all can redo it."""
        return False

    def reduce(self) -> Tensor:
        """Finish the sum over all ranks. Returns the norm of each module's gradient."""
        return torch.stack([part.norm() for part in self.of.values()])

    def alone(self) -> AbstractContextManager["Gradients"]:
        """All ranks enter it. Inside, each may run the whole model by itself, as it likes."""
        return nullcontext(self)

    def save(self, path: Path, tensors: dict[str, Tensor], info: dict[str, object]) -> None:
        """All ranks call it, with the `TrainState` of the weights that they hold."""
        checkpoints.save_tensors(path, tensors, info)

    def own_part(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """What this rank holds of a checkpoint."""
        return tensors


class Bucketed(Gradients):
    """Every rank has the whole model. A bucket of gradients is summed as soon as the last backward
    pass has filled it, while that pass goes on.

    DDP does the same, but after one rank's error it can only hang. Here that rank still sends its
    buckets, and then all redo the step.
    """

    def __init__(self, task: Task, precision: Precision, extra_figures: int, ranks: Ranks) -> None:
        super().__init__(task, precision, extra_figures)
        self._ranks, self._is_last = ranks, False
        self._buckets: list[Tensor] = []  # in the order in which they are sent, on every rank
        self._sizes: list[int] = []
        self._waiting: list[int] = []  # for so many weights
        self._sent: list[dist.Work] = []
        for name in self.weights if self.buffer.nbytes > BUCKET_BYTES else ():
            self._divide(name)

    def _divide(self, name: str) -> None:
        """From the last weight to the first, which is about the order of a backward pass."""
        part, members = self.of[name], 0
        start = end = len(part)
        for weight, length in zip(self.weights[name][::-1], self._lengths[name][::-1], strict=True):
            weight.register_post_accumulate_grad_hook(partial(self._on_ready, len(self._buckets)))
            start, members = start - length, members + 1
            if part[start:end].nbytes >= BUCKET_BYTES or not start:
                self._buckets.append(part[start:end])
                self._sizes.append(members)
                end, members = start, 0

    @contextmanager
    def last_micro_batch(self) -> Iterator[None]:
        self._waiting, self._is_last, in_bulk = list(self._sizes), True, self.adds_in_bulk
        self.adds_in_bulk &= not self._buckets
        try:
            yield
        finally:
            self._is_last, self.adds_in_bulk = False, in_bulk

    def _on_ready(self, bucket: int, weight: Tensor) -> None:
        if self._is_last:
            self._waiting[bucket] -= 1
            while len(self._sent) < len(self._buckets) and not self._waiting[len(self._sent)]:
                self._sent.append(dist.all_reduce(self._buckets[len(self._sent)], async_op=True))

    @property
    def has_sent(self) -> bool:
        return bool(self._sent)

    def reduce(self) -> Tensor:
        rest = [*self._buckets[len(self._sent) :], self._tail] if self._buckets else [self.buffer]
        with self._ranks.collective():
            self._sent += [dist.all_reduce(values, async_op=True) for values in rest]
            for work in self._sent:
                work.wait()
        self._sent = []
        return super().reduce()

    def save(self, path: Path, tensors: dict[str, Tensor], info: dict[str, object]) -> None:
        if self._ranks.leads:
            super().save(path, tensors, info)


class Discarded(Gradients):
    """Keeps no gradient, and only notes whether all were finite. It needs no room for them."""

    def __init__(self, task: Task, precision: Precision) -> None:
        super().__init__(task, precision, 1, held={})
        self.weights = trainable(task.modules)

    def _backward(self, loss: Tensor, name: str, retain_graph: bool) -> None:
        def discard(weight: Tensor) -> None:
            assert weight.grad is not None
            self.figures += weight.grad.mul_(0).sum()  # NaN, unless all are finite
            weight.grad = None

        weights: Sequence[Tensor] = self.weights[name]
        hooks = [weight.register_post_accumulate_grad_hook(discard) for weight in weights]
        try:
            loss.backward(inputs=weights, retain_graph=retain_graph)
        finally:
            for hook in hooks:
                hook.remove()
