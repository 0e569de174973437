"""From a step's counted operations and bytes to its time on GPUs that are not here."""

import math
from dataclasses import dataclass

from voxloom.config.gpu_specs import GpuSpec
from voxloom.util.errors import duration

# How much longer a GPU takes than its peak arithmetic and bandwidth allow. It is fitted to one
# published run; docs/hardware.md sets the estimates beside others.
SLOWDOWN = 6.44
LAUNCH_SECONDS = 15e-6  # of the host, for each kernel
NETWORK_GB_PER_SECOND, GPUS_IN_A_NODE = 10.0, 8
LOW, HIGH = 0.6, 2.0  # the range around an estimate
STATE_BYTES = 20  # for each parameter: weight, gradient, two moments and the weight average
BACKWARD_ROOM = 1.3  # times what the forward pass holds, as the backward pass needs room too
FAR_SLOWER = 1.5  # than the range's slow end


@dataclass(frozen=True)
class StepCost:
    """The cost of a forward and backward pass in fp32. The rates are per second of audio."""

    parameters: int
    kernels: int  # of one micro-batch, whatever its size
    flops: float
    moved_bytes: float
    held_bytes: float  # of activations, until the backward pass
    cpu_seconds: float  # on this machine, roughly; 0 if it was not timed


@dataclass(frozen=True)
class StepEstimate:
    """The estimated time and memory of one training step."""

    device_seconds: float
    launch_seconds: float
    all_reduce_seconds: float
    micro_batch_seconds: float
    memory_gb: float

    @property
    def seconds(self) -> float:
        """The host launches kernels while the GPU runs earlier ones."""
        return max(self.device_seconds, self.launch_seconds) + self.all_reduce_seconds


def estimate_step(
    cost: StepCost, spec: GpuSpec, gpus: int, batch_seconds: float, is_half: bool
) -> StepEstimate:
    share, size = batch_seconds / gpus, 0.6 if is_half else 1  # norms and losses stay in fp32
    peak = 1e12 * (spec.half_tflops if is_half else spec.fp32_tflops)
    state, bandwidth = STATE_BYTES * cost.parameters, 1e9 * spec.memory_gb_per_second
    ideal = share * (cost.flops / peak + size * cost.moved_bytes / bandwidth)
    ideal += 2 * state / bandwidth
    each_second = BACKWARD_ROOM * size * cost.held_bytes
    micro = min(share, max(0, 0.9e9 * spec.memory_gb - 1e9 - state) / each_second)
    link = spec.link_gb_per_second
    link = link if gpus <= GPUS_IN_A_NODE else min(link, NETWORK_GB_PER_SECOND)
    return StepEstimate(
        device_seconds=SLOWDOWN * ideal,
        launch_seconds=LAUNCH_SECONDS * cost.kernels * math.ceil(share / max(micro, 1)),
        all_reduce_seconds=2 * (gpus - 1) / gpus * 4 * cost.parameters / (1e9 * link),
        micro_batch_seconds=micro,
        memory_gb=1 + (state + micro * each_second) / 1e9,
    )


def useful_gpus(
    cost: StepCost, spec: GpuSpec, gpus: int, batch_seconds: float, is_half: bool
) -> int:
    """The fewest that come within a quarter of the speed of `gpus`."""

    def seconds(number: int) -> float:
        return estimate_step(cost, spec, number, batch_seconds, is_half).seconds

    return next(number for number in range(1, gpus + 1) if seconds(number) <= 1.25 * seconds(gpus))


def judge_pace(step: StepEstimate, steps: int, share: float, epoch_seconds: float) -> str:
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
