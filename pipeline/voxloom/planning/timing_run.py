"""A few real steps of the real trainer, on this machine's devices."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass

from voxloom.config.base import merged
from voxloom.config.train import CPUS_PER_DEVICE
from voxloom.launch import gpus
from voxloom.launch.fork_server import THREAD_LIMITS, job_environment
from voxloom.launch.processes import TIMING
from voxloom.planning.roofline import StepCost
from voxloom.planning.synthetic_data import SyntheticData
from voxloom.project.loading import FORMAT
from voxloom.training.job import TrainingJob
from voxloom.util.errors import VoxloomError
from voxloom.util.files import Record, read_json, remove, write_json

TIMED_SECONDS, LONGEST_CPU_STEP, MOST_STEPS = 10.0, 3.0, 400
VALIDATED_BATCHES = 0.5
LOADING_SECONDS = 4.0  # of the time for timing go to loading a published model


@dataclass(frozen=True)
class Timing:
    """What a short real run measured."""

    pace: Record
    step_seconds: float  # once warm, at the real batch
    save_seconds: float  # with the validation loss
    review_seconds: float  # of decoding or speaking valid once
    start_seconds: float
    checkpoint_bytes: int


def _require_free_gpus(devices: int) -> None:
    """The run would wait in silence, perhaps for a training of days."""
    visible = gpus.visible()
    with gpus.claim(visible, min(devices, len(visible))) as taken:
        if visible and not taken:
            raise VoxloomError(
                "Another job holds this machine's GPUs, so nothing can be timed here. `voxloom "
                "status` has that job's pace, and `voxloom plan --on 1xCARD` needs no GPU."
            )


def time_training(
    data: SyntheticData, full: TrainingJob, step_cost: StepCost, arch: Record, share: float
) -> Timing:
    """It takes this `share` of the time for timing. A CPU's long step gets part of its batch."""
    _require_free_gpus(full.settings.devices)
    small, cores = data.job(full.stage), len(os.sched_getaffinity(0))
    batch, devices = min(full.mean_batch_seconds, small.total_seconds), full.settings.devices
    if not gpus.visible():
        cost = step_cost.cpu_seconds / min(cores, CPUS_PER_DEVICE)
        batch, devices = min(batch, LONGEST_CPU_STEP / cost), min(devices, cores)
    valid = min(full.settings.valid_seconds, VALIDATED_BATCHES * batch)
    seconds = share * TIMED_SECONDS - LOADING_SECONDS * data.experiment.family.is_published
    train = full.settings.model_dump(mode="json") | {
        **{"steps": MOST_STEPS, "epochs": None, "batch_seconds": batch, "devices": devices},
        **{"save_minutes": seconds / 60, "valid_seconds": valid},
        **{"warmup_steps": 0, "lr": 1e-6, "init_from": None, "drop_margin": None},
    }
    config = data.project.config.model_dump(mode="json")
    experiment = merged(config["experiments"][data.name], {"arch": arch})
    config["experiments"][data.name] = experiment | {"train": train, "stages": {}}
    settings = data.project.paths.settings("timing")
    write_json(settings, {"format": FORMAT, "config": config})
    remove(data.project.paths.experiment(data.name))

    names = filter(None, [str(settings), data.name, full.stage])
    threads = min(cores, CPUS_PER_DEVICE * devices)
    variables = dict.fromkeys(THREAD_LIMITS, str(threads)) | {TIMING: "1"}  # as Snakemake does
    command = [sys.executable, "-m", "voxloom", "job", "train", *names, f"--threads={threads}"]
    variables, began = job_environment() | variables, time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, env=variables)
    if done.returncode:
        raise VoxloomError(f"The timing run failed. {done.stderr.strip().rpartition(chr(10))[2]}")
    pace = read_json(small.paths.pace)
    timed, validated = (
        pace["timed"],
        [
            float(job.valid.seconds[job.valid.sample(most)].sum())
            for job, most in ((full, full.settings.valid_seconds), (small, valid))
        ],
    )
    more = validated[0] / max(validated[1], 1e-9)
    # A voice speaks a few samples, however large valid is.
    reviewed = 1 if data.experiment.family.validation_samples else more
    return Timing(
        pace,
        timed["cost"] * full.mean_batch_seconds,
        timed["save"] + more * timed["evaluate"],
        reviewed * timed["review"],
        time.perf_counter() - began - timed["all"] + max(0, timed["warming"]),
        small.paths.checkpoint(pace["step"]).stat().st_size,
    )
