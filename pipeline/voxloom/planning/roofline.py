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
STATE_BYTES = 20  # for each trained parameter: weight, gradient, two moments and the weight average
CPU_FLOPS, CPU_BYTES = 3e10, 5e9  # of a core in a second, roughly
BACKWARD_ROOM = 1.3  # times what the forward pass holds, as the backward pass needs room too
FAR_SLOWER = 1.5  # than the range's slow end


@dataclass(frozen=True)
class StepCost:
    """The cost of a forward and backward pass in fp32. The rates are per second of audio."""

    parameters: int  # that are trained
    kernels: int  # of one micro-batch, whatever its size
    flops: float
    moved_bytes: float
    held_bytes: float  # of activations, until the backward pass
    frozen: int = 0  # parameters
    gathered: int = 0  # parameters that a rank holds whole at once, if the model is sharded

    @property
    def cpu_seconds(self) -> float:
        """A guess, to size a timing run by."""
        return self.flops / CPU_FLOPS + self.moved_bytes / CPU_BYTES

    def state_bytes(self, shards: int = 1) -> float:
        """On each device, with the one temporary copy of the gradients that training needs."""
        whole, trained = self.parameters + self.frozen, (STATE_BYTES + 4) * self.parameters
        own = (trained + 4 * self.frozen) / shards
        if shards == 1:
            return own
        # Each rank first loads the whole model.
        return max(own + self.gathered * (4 + 8 * self.parameters / whole), 4 * whole)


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
    cost: StepCost, spec: GpuSpec, gpus: int, batch_seconds: float, is_half: bool, shards: int = 1
) -> StepEstimate:
    """`shards` GPUs share one copy of the model."""
    share, size = batch_seconds / gpus, 0.6 if is_half else 1  # norms and losses stay in fp32
    peak = 1e12 * (spec.half_tflops if is_half else spec.fp32_tflops)
    state, bandwidth = cost.state_bytes(shards), 1e9 * spec.memory_gb_per_second
    ideal = share * (cost.flops / peak + size * cost.moved_bytes / bandwidth)
    ideal += 2 * STATE_BYTES * cost.parameters / shards / bandwidth
    each_second = BACKWARD_ROOM * size * cost.held_bytes
    micro = min(share, max(0, 0.9e9 * spec.memory_gb - 1e9 - state) / max(each_second, 1))
    passes = math.ceil(share / max(micro, 1))

    def ring_seconds(ranks: int, spanned: int, values: float) -> float:
        """To gather or to scatter them. No overlap with work is counted on."""
        link = spec.link_gb_per_second
        link = link if spanned <= GPUS_IN_A_NODE else min(link, NETWORK_GB_PER_SECOND)
        return (ranks - 1) / ranks * 4 * values / (1e9 * link)

    sending = 2 * ring_seconds(max(1, gpus // shards), gpus, cost.parameters / shards)
    if shards > 1:  # each micro-batch gathers the weights twice, and scatters their gradients
        whole = cost.parameters + cost.frozen
        sending = passes * (sending + ring_seconds(shards, shards, 2 * whole + cost.parameters))
    return StepEstimate(
        device_seconds=SLOWDOWN * ideal,
        launch_seconds=LAUNCH_SECONDS * cost.kernels * passes,
        all_reduce_seconds=sending,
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


def batch_to_keep_busy(
    cost: StepCost, spec: GpuSpec, gpus: int, batch_seconds: float, is_half: bool
) -> float | None:
    """The first doubling of the batch at which `gpus` are 70% as efficient as one."""
    for batch in (batch_seconds * 2**doublings for doublings in range(1, 9)):
        one, many = (estimate_step(cost, spec, n, batch, is_half).seconds for n in (1, gpus))
        if one >= 0.7 * gpus * many:
            return batch
    return None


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
