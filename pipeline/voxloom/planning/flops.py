"""What a training step costs, counted from the operations that it would run on a GPU."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from voxloom.data.batches import collate
from voxloom.ops.devices import as_on_gpu
from voxloom.planning.roofline import StepCost
from voxloom.training import memory_saving
from voxloom.training.gradients import Gradients
from voxloom.training.job import TrainingJob
from voxloom.training.param_groups import freeze
from voxloom.training.precision import Precision
from voxloom.training.task import Task

FREE = ("empty", "new_empty", "detach", "_unsafe_view", "lift_fresh", "_local_scalar")
CPU_ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"
LARGE = 1 << 16  # elements; smaller tensors are computed, as they may hold lengths or masks


class OperationCounter(TorchDispatchMode):
    """Counts the kernels, FLOPs and bytes of what runs inside it.

    With `shapes_only`, the operations that take a large model's time give zeros. Torch's meta
    device would skip them all, but models read some values too, such as lengths.
    """

    def __init__(self, shapes_only: bool = False) -> None:
        super().__init__()  # type: ignore[no-untyped-call,unused-ignore]
        self._shapes_only = shapes_only
        self.kernels = self.flops = self.moved = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # nothing is compiled here, and torch would import its compiler to skip it

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        if func.is_view:
            return func(*args, **kwargs)
        result = _stand_in(func, name, args, kwargs) if self._shapes_only else None
        result = func(*args, **kwargs) if result is None else result
        if not name.startswith(FREE):
            self.kernels += 1
            tensors = _tensors_in((args, result))
            self.moved += sum(min(t.nbytes, t.untyped_storage().nbytes()) for t in tensors)
            if name == "convolution_backward":
                # torch's own formula takes a depthwise convolution for a dense one.
                gradient, inputs, weight, *_, is_transposed, _, _, wanted = args
                places = (inputs if is_transposed else gradient).numel()
                self.flops += 2 * places * weight[0].numel() * sum(wanted[:2])
            elif formula := flop_registry.get(func.overloadpacket):
                self.flops += formula(*args, **kwargs, out_val=result)
        return result


def _stand_in(func: Any, name: str, args: Any, kwargs: Any) -> Any:
    """A result with the real one's shape and strides, or None if it must be computed."""
    if name in ("empty", "new_zeros") and math.prod(shape := args[-1]) > LARGE:
        if "memory_format" in kwargs:
            return None
        return _zeros(func(*args[:-1], [0], **kwargs), shape)
    tensors = list(_tensors_in(args))
    if not any(tensor.numel() > LARGE and tensor.is_floating_point() for tensor in tensors):
        return None
    if name in ("uniform_", "normal_", "bernoulli_", "add_"):
        return args[0]
    if name in ("mm", "bmm", "addmm"):
        return _zeros(args[0], (*args[-2].shape[:-1], args[-1].shape[-1]))
    if name == "convolution":
        shape = len(args[0]), *func(args[0][:0], *args[1:]).shape[1:]
        return _zeros(args[0], shape, _convolution_layout(*args[:2]))
    if name == "convolution_backward":
        _, inputs, weight, bias_shape, *_, wanted = args
        layout = _convolution_layout(inputs, weight)
        parts = zip([inputs.shape, weight.shape, bias_shape], [layout, layout, ()], strict=True)
        return tuple(_zeros(inputs, *part) if wanted[i] else None for i, part in enumerate(parts))
    if name == CPU_ATTENTION:  # over one key
        return func(args[0], args[1][:, :, :1], args[2][:, :, :1], *args[3:])
    if name == f"{CPU_ATTENTION}_backward":
        return tuple(_zeros(part, part.shape, (0, 2, 1, 3)) for part in args[1:4])
    first = tensors[0]
    is_plain = all(t.is_contiguous() and (t.shape == first.shape or not t.ndim) for t in tensors)
    if is_plain and torch.Tag.pointwise in func.tags and not func._schema.is_mutable:
        empty = func(*(a[:0] if isinstance(a, Tensor) and a.ndim else a for a in args), **kwargs)
        return _zeros(empty, first.shape) if empty.is_floating_point() else None
    return None


def _zeros(like: Tensor, shape: Sequence[int], layout: Sequence[int] = ()) -> Tensor:
    """`layout` is the order of the axes in memory. numpy's zeros cost nothing until used."""
    layout, data = layout or range(len(shape)), np.zeros(math.prod(shape) * like.itemsize, np.uint8)
    stored = torch.from_numpy(data).view(like.dtype).view([shape[axis] for axis in layout])
    return stored.permute(np.argsort(layout).tolist())


def _convolution_layout(inputs: Tensor, weight: Tensor) -> tuple[int, ...]:
    is_channels_last = inputs.ndim == 4 and any(
        part.stride(1) == 1 and part[0].numel() > part.shape[1] for part in (inputs, weight)
    )
    return (0, 2, 3, 1) if is_channels_last else ()


def _tensors_in(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _tensors_in(item)


def count_from_shapes(
    make_task: Callable[[], Task], job: TrainingJob, step: int, measures: Sequence[str] = ()
) -> StepCost:
    """As `count_step_cost`, in a fraction of its time."""
    with suppress(Exception):  # a user's model may fail on zeros
        with OperationCounter(shapes_only=True):
            task = make_task()
        return count_step_cost(task, job, step, measures, shapes_only=True)
    return count_step_cost(make_task(), job, step, measures)


def count_step_cost(
    task: Task, job: TrainingJob, step: int, measures: Sequence[str] = (), shapes_only: bool = False
) -> StepCost:
    """Counts batches of one and two utterances: the difference omits the weights' fixed cost.

    `measures` save memory, beside those that the settings ask for.
    """
    task.place(torch.device("cpu"), torch.float32)
    freeze(task.modules, job.settings)
    memory_saving.apply_requested(job, task, measures)
    with OperationCounter(shapes_only):
        gradients = Gradients(task, Precision("fp32", torch.device("cpu")))
    seconds = job.train.seconds
    row = int(np.abs(seconds - np.average(seconds, weights=seconds)).argmin())

    def run(size: int) -> None:
        rows = np.full(size, row)
        gradients.add(collate(job.train, rows, 0, 1), task.counts(job.train, rows, step), step)

    def counted(size: int) -> tuple[int, ...]:
        held: dict[int, int] = {}

        def hold(saved: Tensor) -> Tensor:
            held[saved.untyped_storage().data_ptr()] = saved.untyped_storage().nbytes()
            return saved.detach()

        hooks = torch.autograd.graph.saved_tensors_hooks(hold, lambda saved: saved)
        with OperationCounter(shapes_only) as counter, hooks:
            run(size)
        return counter.kernels, counter.flops, counter.moved, sum(held.values())

    with as_on_gpu():
        (_, *one), (kernels, *two) = counted(1), counted(2)
    length = float(seconds[row])
    flops, moved, held = (max(0, b - a) / length for a, b in zip(one, two, strict=True))
    trained = sum(weight.numel() for group in gradients.weights.values() for weight in group)
    whole = sum(w.numel() for module in task.modules.values() for w in module.parameters())
    gathered = memory_saving.gathered_bytes(task) // 4
    return StepCost(trained, kernels, flops, moved, held, whole - trained, gathered)
