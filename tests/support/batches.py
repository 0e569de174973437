"""Batches and tasks of every family, and their gradients."""

import numpy as np

from support.recognizers import CHOICES, small_backend
from support.untrained import backend_of, randomized
from support.workspace import SMALL
from voxloom.config.base import merged
from voxloom.data.batches import Batch, padded
from voxloom.data.buckets import Shape
from voxloom.training.gradients import Gradients
from voxloom.training.precision import Precision

ENCODERS = ["conformer_ctc", "streaming_conformer_ctc", "streaming_transducer"]
FAMILIES = [*ENCODERS, "vits", "codec", "valle/ar/speaker", "valle/nar/prefix"]
SHAPES = [Shape(4, 72, 8), Shape(3, 104, 16), Shape(7, 88, 8)]


def compiled_sum(compiler, gradients, *batches):
    gradients.buffer.zero_()
    for batch in batches:
        with compiler.active():
            gradients.add(batch, COUNTS, 100)
    return gradients.buffer.clone()


COUNTS = {"utterances": 3, "tokens": 9, "predictions": 12, "frames": 50}


def task_of(name, **arch):
    """A small task in fp64, with no dropout, and with weights that make every layer matter."""
    model, *choices = name.split("/")
    if model in CHOICES:
        extra = {"context_dropout": 0.3} if "transducer" in model else {}
        backend = small_backend(model, dropout=0, **extra, **arch)
    else:
        arch |= {} if model == "codec" else {"dropout": 0}
        if choices:
            arch |= {"prompt": choices[1], "continues_prompt": choices[1] != "speaker"}
        backend = backend_of(model, arch=merged(SMALL[model]["arch"], arch))
    task = backend.task(choices[0] if choices else "", 0)
    for module in task.modules.values():
        randomized(module).double().train().requires_grad_()
    return task


def batch_for(name, frames=(23, 14, 9), lengths=(3, 4, 2)):
    draw, model = np.random.default_rng(0), name.split("/")[0]

    def features(size):
        if model in CHOICES:
            return draw.normal(-6, 4, (3 * size, 80))
        if model == "valle":
            return draw.integers(0, 32, (size, 3), np.int16)
        return draw.integers(-9000, 9000, (size, SMALL[model]["features"]["hop"]), np.int16)

    arrays = [features(size) for size in frames]
    partners = [features(size // 2 * name.endswith("speaker")) for size in frames]
    rows, dtype = np.arange(len(frames)), arrays[0].dtype.type
    return Batch(
        list(map(str, rows)),
        *(padded(arrays, dtype), np.array(list(map(len, arrays)))),
        *(padded([draw.integers(2, 9, size) for size in lengths], np.int64), np.array(lengths)),
        *(rows % 2, rows + 7),
        *(padded(partners, dtype), np.array(list(map(len, partners)))),
    )


def gradients_of(task):
    weight = next(task.modules["model"].parameters())
    return Gradients(task, Precision("fp32", weight.device))


def summed(gradients, *batches):
    """All gradients, statistics and loss terms."""
    gradients.buffer.zero_()
    for batch in batches:
        gradients.add(batch, COUNTS, 100)
    return gradients.buffer.clone()
