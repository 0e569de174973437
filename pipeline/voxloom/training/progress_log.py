"""The training log: its opening summary, and progress lines with an estimated finish time."""

import logging
import platform
import time
from importlib.metadata import version

import torch

from voxloom.data.sampler import Mixture
from voxloom.training.rank_status import Phase
from voxloom.training.step import StepResult, StepRunner
from voxloom.util.errors import count, duration
from voxloom.util.files import write_json
from voxloom.util.terminal import DETAIL, ROUTINE, Countdown, time_after

log = logging.getLogger(__name__)
# Below about this much audio, a GPU's step is mostly kernel launches and the all-reduce.
USEFUL_SHARE_SECONDS = 50.0
SECONDS_BETWEEN_LINES = 10.0
PHASE_LABELS: dict[Phase, str] = {
    "loading": "data wait",
    "computing": "compute",
    "waiting": "communication",
    "saving": "checkpoints",
    "validating": "validation",
}


def log_opening(runner: StepRunner) -> None:
    """Log the batch size, parameter counts, run length and environment."""
    job, ranks = runner.job, runner.ranks
    per_epoch = job.sampler.steps_per_epoch
    seconds, utterances = job.mean_batch_seconds, job.mean_batch_utterances
    on_gpu = ranks.device.type == "cuda"
    devices = count(ranks.size, "GPU" if on_gpu else "CPU process")
    log.info(
        f"Each step trains on {seconds:,.1f} s of audio in all (about {utterances:,.0f} "
        f"utterances): {seconds / ranks.size:,.1f} s on {'each of ' * (ranks.size > 1)}{devices}."
    )
    if runner.shards > 1:
        log.info("The model is sharded: %d ranks share each copy of it.", runner.shards)
    sizes = (f"{name} {_parameter_count(module)}" for name, module in runner.task.modules.items())
    log.info(
        f"Parameters: {', '.join(sizes)}. {count(job.steps, 'step')} make "
        f"{job.steps / per_epoch:.1f} epochs of {duration(job.total_seconds)}; "
        f"warm-up takes {job.warmup_steps:,}."
    )
    device = count(torch.get_num_threads(), "thread") + " a process"
    if on_gpu:
        card = torch.cuda.get_device_properties(ranks.device)
        device = f"{card.name} ({card.total_memory / 2**30:.0f} GiB), CUDA {torch.version.cuda}"
    log.info(
        f"Voxloom {version('voxloom')}, Python {platform.python_version()}, torch "
        f"{torch.__version__} on {platform.node()}: {device}, {runner.precision.name}.",
        extra=DETAIL,
    )
    if isinstance(job.sampler, Mixture):
        drawn = job.sampler.drawn(job.steps).items()
        parts = (f"{name} {share:.1%} ({passes:.2f} passes)" for name, (share, passes) in drawn)
        log.info(f"Shares of the run's audio: {', '.join(parts)}.")
    if warning := share_warning(seconds, utterances, ranks.size, on_gpu):
        log.warning(warning)
    if job.shortened:
        log.warning(job.shortened)
    if job.steps <= job.warmup_steps:
        log.warning("The run ends within its warm-up. Raise `steps`, or lower `warmup_steps`.")
    if not len(job.valid):
        log.warning("No valid utterance suits this model, so there is no validation loss.")


def _parameter_count(module: torch.nn.Module) -> str:
    total = sum(weight.numel() for weight in module.parameters())
    trained = sum(weight.numel() for weight in module.parameters() if weight.requires_grad)
    return f"{total:,} ({'all' if trained == total else f'{trained:,}'} trained)"


def share_warning(seconds: float, utterances: float, devices: int, on_gpu: bool) -> str | None:
    """A warning if the batch is too small to keep this many devices busy."""
    useful = max(1, int(min(utterances / 2, seconds / USEFUL_SHARE_SECONDS if on_gpu else devices)))
    if devices <= useful:
        return None
    return (
        f"Each device's share is too small for more devices to help: {useful} would be about as "
        f"fast as {devices}. `batch_seconds` is the total over all devices; raise it or use fewer."
    )


def write_pace(runner: StepRunner, pace: "Pace", step: int, last_validation: float) -> None:
    """Where this attempt's time has gone, for `voxloom status` and `voxloom plan`."""
    job, ranks = runner.job, runner.ranks
    ranks.reporter.enter("computing")  # adds the previous phase's time to the totals
    on_gpu = ranks.device.type == "cuda"
    batch = job.mean_batch_seconds, job.mean_batch_utterances
    record = {
        **{"format": 1, "written": time.time(), "step": step, "last_step": job.steps},
        "device": torch.cuda.get_device_name(ranks.device) if on_gpu else "cpu",
        **{"devices": ranks.size, "precision": runner.precision.name},
        "micro_batch_seconds": runner.micro_seconds,
        "share_warning": share_warning(*batch, ranks.size, on_gpu),
        **{"steps_timed": step - pace.first_step, "audio_seconds": pace.audio_seconds},
        "seconds": {name: ranks.reporter.seconds[phase] for phase, name in PHASE_LABELS.items()},
        **{"last_validation": last_validation, "seconds_left": pace.seconds_left(step)},
    }
    write_json(job.paths.pace, record)


class Pace:
    """Measures throughput between logged rows, and estimates when the run will finish."""

    def __init__(self, step: int, last_step: int, ranks: int) -> None:
        self.first_step, self._last_step, self._ranks = step, last_step, ranks
        self._since, self._countdown = time.monotonic(), Countdown(step, last_step)
        self._logged_at = float("-inf")
        self._steps: list[StepResult] = []
        self.audio_seconds = 0.0

    def add(self, stepped: StepResult) -> None:
        self._steps.append(stepped)
        self.audio_seconds += stepped.audio_seconds

    def take(self) -> dict[str, float]:
        """Throughput, padding and data wait since the last call."""
        elapsed, self._since = time.monotonic() - self._since, time.monotonic()
        steps, self._steps = self._steps, []
        frames, padded, waited = (
            sum(step.figures[name] for step in steps)
            for name in ("frames", "padded_frames", "waited")
        )
        return {
            "audio_seconds_per_second": sum(step.audio_seconds for step in steps) / elapsed,
            "padding": 1 - frames / padded,
            "data_wait": waited / self._ranks / elapsed,
        }

    def seconds_left(self, step: int) -> float:
        return self._countdown.seconds_left(step)

    def log_progress(self, step: int, losses: dict[str, float], speed: float) -> None:
        now = time.monotonic()
        if now - self._logged_at < SECONDS_BETWEEN_LINES and step < self._last_step:
            return
        self._logged_at = now
        left = self.seconds_left(step)
        log.info(
            f"step {step:,}/{self._last_step:,}  {format_metrics(losses)}  "
            f"{speed:,.0f} s of audio/s  "
            f"finish in {duration(left)}, at {time_after(left)}",
            extra=ROUTINE,
        )


def format_metrics(losses: dict[str, float]) -> str:
    return "  ".join(f"{name} {value:.3f}" for name, value in losses.items())
