"""What a training step costs in operations and bytes, and its time on GPUs that are not here."""

import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry

from voxloom.config.gpu_specs import Card
from voxloom.data.batches import collate
from voxloom.ops.devices import as_on_gpu
from voxloom.training import memory_saving
from voxloom.training.distributed import Gradients
from voxloom.training.job import TrainingJob
from voxloom.training.param_groups import freeze
from voxloom.training.precision import Precision
from voxloom.training.task import Task
from voxloom.util.errors import duration

# What a training step costs, counted from the operations that it would run on a GPU.


FREE = ("empty", "new_empty", "detach", "_unsafe_view", "lift_fresh", "_local_scalar")


@dataclass(frozen=True)
class Work:
    """The cost of a forward and backward pass in fp32. The rates are per second of audio."""

    parameters: int
    kernels: int  # of one micro-batch, whatever its size
    flops: float
    moved_bytes: float
    held_bytes: float  # of activations, until the backward pass
    cpu_seconds: float  # on this machine, roughly


class _Counter(TorchDispatchMode):
    kernels = flops = moved = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if not func.is_view and not func.overloadpacket.__name__.startswith(FREE):
            self.kernels += 1
            tensors = (own for own in tree_leaves((args, result)) if isinstance(own, Tensor))
            self.moved += sum(min(t.nbytes, t.untyped_storage().nbytes()) for t in tensors)
            if func.overloadpacket is torch.ops.aten.convolution_backward:
                # torch's own formula takes a depthwise convolution for a dense one.
                gradient, inputs, weight, *_, is_transposed, _, _, wanted = args
                places = (inputs if is_transposed else gradient).numel()
                self.flops += 2 * places * weight[0].numel() * sum(wanted[:2])
            elif formula := flop_registry.get(func.overloadpacket):
                self.flops += formula(*args, **(kwargs or {}), out_val=result)
        return result


def count_work(task: Task, job: TrainingJob, step: int) -> Work:
    """Counts batches of one and two utterances: the difference omits the weights' fixed cost."""
    freeze(task.modules, job.settings)
    memory_saving.apply_asked(job, task)
    seconds, gradients = job.train.seconds, Gradients(task, Precision("fp32", torch.device("cpu")))
    row = int(np.abs(seconds - np.average(seconds, weights=seconds)).argmin())

    def run(size: int) -> None:
        rows = np.full(size, row)
        gradients.add(collate(job.train, rows, 0, 1), task.counts(job.train, rows, step), step)

    def counted(size: int) -> tuple[int, ...]:
        held: dict[int, int] = {}

        def hold(saved: Tensor) -> Tensor:
            held[saved.untyped_storage().data_ptr()] = saved.untyped_storage().nbytes()
            return saved.detach()

        with _Counter() as counter, torch.autograd.graph.saved_tensors_hooks(hold, lambda own: own):
            run(size)
        return counter.kernels, counter.flops, counter.moved, sum(held.values())

    with as_on_gpu():
        (_, *one), (kernels, *two) = counted(1), counted(2)
    began = time.perf_counter()
    run(2)
    cpu_seconds = (time.perf_counter() - began) / 2 / float(seconds[row])
    flops, moved, held = (
        max(0, b - a) / float(seconds[row]) for a, b in zip(one, two, strict=True)
    )
    parameters = sum(weight.numel() for own in gradients.weights.values() for weight in own)
    return Work(parameters, kernels, flops, moved, held, cpu_seconds)


# From counted work to the time of a step on GPUs that are not here.


# How much longer a GPU takes than its peak arithmetic and bandwidth allow. It is fitted to one
# published run; docs/hardware.md sets the projections beside others.
SLOWDOWN = 6.44
LAUNCH_SECONDS = 15e-6  # of the host, for each kernel
NETWORK_GB_PER_SECOND, GPUS_IN_A_NODE = 10.0, 8
LOW, HIGH = 0.6, 2.0  # the range around a projection
STATE_BYTES = 20  # for each parameter: weight, gradient, two moments and the weight average
BACKWARD_ROOM = 1.3  # times what the forward pass holds, as the backward pass needs room too
FAR_SLOWER = 1.5  # than the range's slow end


@dataclass(frozen=True)
class Step:
    """The projected cost of one training step."""

    device_seconds: float
    launch_seconds: float
    all_reduce_seconds: float
    micro_batch_seconds: float
    memory_gb: float

    @property
    def seconds(self) -> float:
        """The host launches kernels while the GPU runs earlier ones."""
        return max(self.device_seconds, self.launch_seconds) + self.all_reduce_seconds


def project_step(work: Work, card: Card, gpus: int, batch_seconds: float, is_half: bool) -> Step:
    share, size = batch_seconds / gpus, 0.6 if is_half else 1  # norms and losses stay in fp32
    peak = 1e12 * (card.half_tflops if is_half else card.fp32_tflops)
    state, bandwidth = STATE_BYTES * work.parameters, 1e9 * card.memory_gb_per_second
    ideal = (
        share * (work.flops / peak + size * work.moved_bytes / bandwidth) + 2 * state / bandwidth
    )
    each_second = BACKWARD_ROOM * size * work.held_bytes
    micro = min(share, max(0, 0.9e9 * card.memory_gb - 1e9 - state) / each_second)
    link = card.link_gb_per_second
    link = link if gpus <= GPUS_IN_A_NODE else min(link, NETWORK_GB_PER_SECOND)
    return Step(
        device_seconds=SLOWDOWN * ideal,
        launch_seconds=LAUNCH_SECONDS * work.kernels * math.ceil(share / max(micro, 1)),
        all_reduce_seconds=2 * (gpus - 1) / gpus * 4 * work.parameters / (1e9 * link),
        micro_batch_seconds=micro,
        memory_gb=1 + (state + micro * each_second) / 1e9,
    )


def useful_gpus(work: Work, card: Card, gpus: int, batch_seconds: float, is_half: bool) -> int:
    """The fewest that come within a quarter of the speed of `gpus`."""

    def seconds(number: int) -> float:
        return project_step(work, card, number, batch_seconds, is_half).seconds

    return next(number for number in range(1, gpus + 1) if seconds(number) <= 1.25 * seconds(gpus))


def judge_pace(step: Step, steps: int, share: float, epoch_seconds: float) -> str:
    """What a real epoch's time says, where each GPU gets `share` seconds of audio a step."""
    allowed = steps * step.device_seconds
    if epoch_seconds < FAR_SLOWER * HIGH * allowed:
        return f"An epoch of {duration(epoch_seconds)} is about what this hardware allows."
    reasons = []
    if step.seconds > 1.25 * step.device_seconds:
        enough = share * (step.launch_seconds + 4 * step.all_reduce_seconds) / step.device_seconds
        reasons.append(
            f"Each GPU gets only {share:.0f} s of audio a step, so it mostly waits for kernel "
            f"launches and the all-reduce: raise `batch_seconds` until each has {enough:,.0f} s."
        )
    if epoch_seconds > HIGH * steps * step.seconds or not reasons:
        reasons.append(
            "The batch does not explain it all: look for data wait (`voxloom status`), and for a "
            "torch build older than the card (`voxloom doctor`)."
        )
    return (
        f"An epoch of {duration(epoch_seconds)} is far slower than this hardware allows, which is "
        f"{duration(LOW * allowed)} to {duration(HIGH * allowed)}. {' '.join(reasons)}"
    )
