"""From counted work to the time of a step on GPUs that are not here."""

import math
from dataclasses import dataclass

from voxloom.config.cards import Card
from voxloom.planning.work import Work
from voxloom.util.errors import duration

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
