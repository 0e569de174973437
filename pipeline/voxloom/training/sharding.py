"""Sharded training with torch's `fully_shard`: a rank holds a slice of each weight, of its
gradient, of its optimiser state and of its average.

A block is gathered while it runs, and all the rest for a whole micro-batch. Checkpoints are the
same files as without sharding, and pass through the ranks one tensor at a time.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor

from voxloom.data.batches import Batch
from voxloom.training import checkpoints
from voxloom.training.distributed import Ranks
from voxloom.training.gradients import Discarded, Gradients, trainable
from voxloom.training.memory_saving import blocks_of
from voxloom.training.optimizers import PER_WEIGHT_SLOTS
from voxloom.training.precision import Precision
from voxloom.training.task import Task


class _Root(nn.Module):
    """`fully_shard` gathers a module's weights around its `forward`, and a task has none."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.parts, self._task = nn.ModuleDict(task.modules), task
        self.gathered: dict[str, list[nn.Parameter]] = {}

    def forward(self, batch: Batch, step: int) -> dict[str, Tensor]:
        self.gathered = trainable(self._task.modules)
        totals = self._task.losses(batch, step)
        if not torch.is_grad_enabled():
            return totals
        # Ranks must have gradients for the same weights, though a batch may leave some unused.
        weights = (w for each in self.gathered.values() for w in each if not isinstance(w, DTensor))
        nothing = sum((weight.flatten()[:0].sum() for weight in weights), torch.tensor(0.0))
        terms = self._task.terms(step)
        return totals | {name: totals[name] + nothing for name in terms if terms[name].weight}


class Sharded(Gradients):
    """`group_size` ranks share one copy of the model. If there are more ranks, so are copies."""

    is_in_lockstep = True

    def __init__(
        self, task: Task, precision: Precision, extra_figures: int, ranks: Ranks, group_size: int
    ) -> None:
        self._ranks, self._root = ranks, _Root(task)
        copies = ranks.size // group_size
        shape = {"copies": copies} if copies > 1 else {}
        shape["shards"] = group_size
        with ranks.collective():
            mesh = init_device_mesh(ranks.device.type, (*shape.values(),), mesh_dim_names=(*shape,))
        self._group, self._group_size = mesh.get_group("shards"), group_size
        # `fully_shard` takes neither of these kinds, so every rank keeps them whole.
        whole = {w for w in self._root.parameters() if not w.ndim or not w.is_contiguous()}
        self._units: list[Any] = [*blocks_of(task), self._root]
        for unit in self._units:
            fully_shard(unit, mesh=mesh, ignored_params=whole)
            unit.set_gradient_divide_factor(1.0)  # losses are sums, divided by global counts
            unit.set_force_sum_reduction_for_comms(True)

        slices = {weight: _slice_of(weight) for weight in self._root.parameters()}
        held = {name: _holding(module, slices) for name, module in task.modules.items()}
        super().__init__(task, precision, extra_figures, held)
        self._whole = {name: [w for w in ws if w in whole] for name, ws in self.weights.items()}
        self._shapes = {own: weight.shape for weight, own in slices.items() if own is not weight}
        self._shapes_by_name = {
            f"{name}/{key}": self._shapes[weight]
            for name, module in held.items()
            for key, weight in module.named_parameters(remove_duplicate=False)
            if weight in self._shapes
        }
        for weight, own in slices.items():
            if isinstance(weight, DTensor) and own.grad is not None:  # it then adds to the buffer
                weight.grad = DTensor.from_local(
                    own.grad, mesh, weight.placements, shape=weight.shape, stride=weight.stride()
                )
        self.sums = self._summed

    def _summed(self, weights: list[Tensor], values_nw: Tensor) -> Tensor:
        is_sliced_w = values_nw.new_tensor([weight in self._shapes for weight in weights]).bool()
        sums_nw = values_nw.clone()
        with self._ranks.collective():
            dist.all_reduce(sums_nw, group=self._group)
        return sums_nw.where(is_sliced_w, values_nw)

    def losses(self, batch: Batch, step: int) -> dict[str, Tensor]:
        with self._precision.autocast():
            totals = self._root(self._task.with_extra(batch), step)
        if not torch.is_grad_enabled():  # or else the backward pass does this
            self._units[-1].reshard()
        return totals

    def _backward(self, loss: Tensor, name: str, retain_graph: bool) -> None:
        only = self._root.gathered[name] if len(self.weights) > 1 else None
        loss.backward(inputs=only, retain_graph=retain_graph)

    @property
    def has_sent(self) -> bool:
        return True

    def reduce(self) -> Tensor:
        whole = [weight.grad for weights in self._whole.values() for weight in weights]
        parts = [self._tail, *(gradient for gradient in whole if gradient is not None)]
        self._ranks.sum(joined := torch.cat([part.flatten() for part in parts]))
        for part, summed in zip(parts, joined.split([p.numel() for p in parts]), strict=True):
            part.copy_(summed.view_as(part))
        squares = super().reduce().square()
        for index, weights in enumerate(self._whole.values()):
            repeated = sum(
                weight.grad.square().sum() for weight in weights if weight.grad is not None
            )
            squares[index] -= repeated * (1 - 1 / self._group_size)
        with self._ranks.collective():
            dist.all_reduce(squares, group=self._group)
        return squares.sqrt()

    @contextmanager
    def alone(self) -> Iterator[Gradients]:
        with self._ranks.collective():
            for unit in self._units:
                unit.unshard()
        with ExitStack() as stack:
            for unit in self._units:  # its hooks would wait for the other ranks
                for hooks in unit._forward_pre_hooks, unit._forward_hooks:
                    stack.callback(hooks.update, dict(hooks))
                    hooks.clear()
            for weight in (weight for weights in self._whole.values() for weight in weights):
                stack.callback(setattr, weight, "grad", weight.grad)
                weight.grad = None
            yield Discarded(self._task, self._precision)
        for unit in self._units:
            unit.reshard()

    def _whole_shape(self, key: str) -> torch.Size | None:
        """Of a checkpoint's tensor, if each rank has a slice of it."""
        kind, _, name = key.partition("/")
        if kind == "optimizer":
            name, _, slot = name.rpartition("/")
            name *= slot in PER_WEIGHT_SLOTS
        return self._shapes_by_name.get(f"model/{name}" if kind == "average" else name)

    def _rows(self, shape: torch.Size) -> int:
        return -(-shape[0] // self._group_size)

    def save(self, path: Path, tensors: dict[str, Tensor], info: dict[str, object]) -> None:
        def gathered(key: str) -> Tensor:
            if (shape := self._whole_shape(key)) is None:
                return tensors[key]
            padded = tensors[key].new_zeros(self._rows(shape), *shape[1:])
            padded[: len(tensors[key])] = tensors[key].detach()
            whole = padded.new_empty(self._group_size * len(padded), *shape[1:])
            with self._ranks.collective():
                dist.all_gather(list(whole.chunk(self._group_size)), padded, self._group)
            return whole[: shape[0]]

        if self._ranks.leads:
            shapes = {
                key: (v.dtype, self._whole_shape(key) or v.shape) for key, v in tensors.items()
            }
            checkpoints.save_one_by_one(path, shapes, gathered, info)
        else:
            for key in sorted(tensors):
                gathered(key)

    def own_part(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """The file is mapped into memory, so only these slices are copied."""
        place = dist.get_rank(self._group)
        return {
            key: values[place * self._rows(shape) :][: self._rows(shape)].clone()
            if (shape := self._whole_shape(key))
            else values.clone()
            for key, values in tensors.items()
        }


def _slice_of(weight: nn.Parameter) -> nn.Parameter:
    """It shares the weight's memory, so that an optimiser needs to know nothing of sharding."""
    if not isinstance(weight, DTensor):
        return weight
    return nn.Parameter(weight.to_local().detach(), weight.requires_grad)


def _holding(module: nn.Module, slices: dict[nn.Parameter, nn.Parameter]) -> nn.Module:
    """A tree with the module's names and buffers, and this rank's slices as its parameters."""
    tree = nn.Module()
    tree._buffers = module._buffers
    tree._non_persistent_buffers_set = module._non_persistent_buffers_set
    for name, weight in module.named_parameters(recurse=False, remove_duplicate=False):
        tree._parameters[name] = slices[weight]
    for name, child in module._modules.items():
        tree._modules[name] = None if child is None else _holding(child, slices)
    return tree
