"""Should an experiment's augmented copies be stored, or drawn as it trains?"""

import time
from pathlib import Path

import numpy as np

from voxloom.config.data import Copy, Reverb
from voxloom.config.stores import audio_files
from voxloom.data.drawing import Drawing
from voxloom.planning.mockup import Mockup
from voxloom.util.files import Record, free_bytes

TIMED_SECONDS, REPEATS = 6.0, 4  # of audio, for each copy
# Cores that drawing may take for each device. On a CPU it takes them from the training itself.
SPARE_CORES = {"cpu": 0.1, "gpu": 2.0}
MOST_OF_THE_DISK = 0.5  # of what is free, that stored copies should take


def advice(mockup: Mockup, trainings: list[Record], output: Path) -> Record | None:
    """`trainings` are the plan's. The fastest hardware in them needs the most audio."""
    own = mockup.experiment
    if not own.augment or own.family.needs_codec or not (samples := own.features.as_samples):
        return None
    paces = []
    for training in trainings:
        audio = training["steps"] * training["batch_seconds"]
        kind = "cpu" if training["device"] == "cpu" else "gpu"
        paces.append((audio / training["train_seconds"] / training["devices"], kind))
        for row in training["candidates"]:
            paces.append(
                (audio / row["train_seconds"][0] / int(row["on"].partition("x")[0]), "gpu")
            )
    pace, kind = max(paces, key=lambda each: each[0] / SPARE_CORES[each[1]])
    cores = pace / _drawing_speed(mockup)
    stored = sum(mockup.stored_bytes("train", speed) for speed in mockup.speeds)
    free = free_bytes(output)
    is_random = any(copy.is_random for copy in own.augment)
    is_drawn_better = (is_random and cores <= SPARE_CORES[kind]) or stored > MOST_OF_THE_DISK * free
    return {
        "stored_bytes": round(stored),
        "on_the_fly_bytes": round(mockup.stored_bytes("train", 1, samples.shape[1])),
        "free_bytes": free,
        "cores_for_each_device": cores,
        "suits": "on the fly" if is_drawn_better else "stored",
        "chosen": "on the fly" if own.augment_on_the_fly else "stored",
    }


def _drawing_speed(mockup: Mockup) -> float:
    """Seconds of audio that one core here makes in a second."""
    own = mockup.experiment
    # A folder of recordings may not have arrived yet.
    here = [
        copy if all(map(audio_files, copy.folders)) else Copy(speed=copy.speed, reverb=Reverb())
        for copy in (Copy(), *own.augment)
    ]
    drawing = Drawing(own.features, {str(at): copy for at, copy in enumerate(here)})
    frames = round(TIMED_SECONDS * own.features.shape[0])
    audio = np.random.default_rng(0).integers(-3000, 3000, frames * drawing.hop, np.int16)
    times = []
    for key in range(REPEATS):  # the first compiles, and reads the noise
        began = time.thread_time()
        for at, copy in enumerate(here):
            drawing.make(audio, at, round(frames / copy.speed), key)
        times.append(time.thread_time() - began)
    return sum(TIMED_SECONDS / copy.speed for copy in here) / max(1e-6, float(np.median(times)))
