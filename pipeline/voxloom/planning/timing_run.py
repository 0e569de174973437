"""A few real steps of the real trainer, on this machine's devices."""

import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass

import numpy as np

from voxloom.config.base import merged
from voxloom.config.train import CPUS_PER_DEVICE
from voxloom.launch import gpus
from voxloom.planning.roofline import StepCost
from voxloom.planning.synthetic_data import SyntheticData
from voxloom.project.loading import FORMAT
from voxloom.training.job import TrainingJob
from voxloom.training.metrics import read_metrics
from voxloom.util.errors import VoxloomError
from voxloom.util.files import Record, read_json, remove, write_json

TIMED_SECONDS, LONGEST_CPU_STEP, GPU_STEPS = 16.0, 4.0, 20
IN_A_STEP = ("data wait", "compute", "communication")
STILL_COLD = 1.5  # times the cost of the last steps


@dataclass(frozen=True)
class Timing:
    """What a short real run measured."""

    pace: Record
    step_seconds: float  # once warm, at the real batch
    checkpoint_seconds: float  # one validation and save
    start_seconds: float
    checkpoint_bytes: int


def time_training(
    data: SyntheticData, stage: str, full: TrainingJob, step_cost: StepCost, arch: Record
) -> Timing:
    """The guess that sizes a run can be far off, so one that ends too soon sizes a second."""
    _require_free_gpus(full.settings.devices)
    timing = _timed(data, stage, full, arch, None if gpus.visible() else step_cost.cpu_seconds)
    cost = timing.step_seconds / full.mean_batch_seconds
    if cost * timing.pace["audio_seconds"] < TIMED_SECONDS / 2:
        return _timed(data, stage, full, arch, cost)
    return timing


def _require_free_gpus(devices: int) -> None:
    """The run would wait in silence, perhaps for a training of days."""
    visible = gpus.visible()
    with gpus.claim(visible, min(devices, len(visible))) as taken:
        if visible and not taken:
            raise VoxloomError(
                "Another job holds this machine's GPUs, so nothing can be timed here. `voxloom "
                "status` has that job's pace, and `voxloom plan --on 1xCARD` needs no GPU."
            )


def warm_cost(rows: list[Record], quarter: int) -> float | None:
    """Seconds for a second of audio, from the run's metrics, which have a row for each quarter.

    The first quarter chooses and compiles kernels, and the third includes a validation. The second
    counts unless it is still cold.
    """
    speeds = {r["step"]: r["audio_seconds_per_second"] for r in rows if r["split"] == "train"}
    if not (costs := [1 / speeds[step] for step in (2 * quarter, 4 * quarter) if step in speeds]):
        return None  # every step was skipped, as while fp16 finds its loss scale
    return costs[-1] if costs[0] > STILL_COLD * costs[-1] else statistics.fmean(costs)


def _timed(
    data: SyntheticData, stage: str, full: TrainingJob, arch: Record, cost: float | None
) -> Timing:
    """`cost` is the time for a second of audio. A CPU's long step is timed on part of its batch."""
    small, cores = data.job(stage), len(os.sched_getaffinity(0))
    wanted = full.mean_batch_seconds
    batch, steps, devices = min(wanted, small.total_seconds), GPU_STEPS, full.settings.devices
    if cost and not gpus.visible():
        batch, devices = min(batch, LONGEST_CPU_STEP / cost), min(devices, cores)
    if cost:
        steps = 4 * int(np.clip(TIMED_SECONDS / 4 / (batch * cost), 1, 75))
    valid = min(full.settings.valid_seconds, 4 * batch)
    train = full.settings.model_dump(mode="json") | {
        **{"steps": steps, "epochs": None, "batch_seconds": batch, "devices": devices},
        **{"save_every": steps // 2, "valid_seconds": valid, "warmup_steps": 0, "lr": 1e-6},
        **{"init_from": None, "watchdog": "off", "early_stop": False, "drop_margin": None},
        "log_every": steps // 4,
    }
    config = data.project.config.model_dump(mode="json")
    experiment = merged(config["experiments"][data.name], {"arch": arch})
    config["experiments"][data.name] = experiment | {"train": train, "stages": {}}
    settings = data.project.paths.settings("timing")
    write_json(settings, {"format": FORMAT, "config": config})
    remove(data.project.paths.experiment(data.name))

    command = [sys.executable, "-m", "voxloom", "job", "train", str(settings), data.name, stage]
    threads = f"--threads={min(cores, CPUS_PER_DEVICE * devices)}"
    began = time.perf_counter()
    done = subprocess.run([*filter(None, command), threads], capture_output=True, text=True)
    if done.returncode:
        raise VoxloomError(f"The timing run failed. {done.stderr.strip().rpartition(chr(10))[2]}")
    pace = read_json(small.paths.pace)
    validated = [
        float(job.valid.seconds[job.valid.sample(seconds)].sum())
        for job, seconds in ((full, full.settings.valid_seconds), (small, valid))
    ]
    stepping = sum(pace["seconds"][part] for part in IN_A_STEP)
    cost = warm_cost(read_metrics(small.paths.metrics), steps // 4)
    cost = cost or stepping / pace["audio_seconds"]
    warming = max(0, stepping - cost * pace["audio_seconds"])  # a run pays for that only once
    return Timing(
        pace,
        cost * wanted,
        pace["seconds"]["checkpoints"] / 2
        + pace["last_validation"] * validated[0] / max(validated[1], 1e-9),
        time.perf_counter() - began - sum(pace["seconds"].values()) + warming,
        small.paths.checkpoint(steps).stat().st_size,
    )
