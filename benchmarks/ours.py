"""Voxloom's training step on a made-up batch, through the code that the trainer runs."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from harness import DEVICE
from voxloom.data.batches import Batch
from voxloom.families.backend import Backend, backend_for
from voxloom.families.base import CodecShape
from voxloom.families.spec import ModelSpec
from voxloom.project.schema import Experiment
from voxloom.text.tokenizers.phonemes import PhonemeTokenizer
from voxloom.training.gradients import Gradients
from voxloom.training.optimizers import TrainState
from voxloom.training.precision import Precision
from voxloom.training.task import EVAL_STEP


def base_recipe(model: str, vocabulary: int, **settings: Any) -> Backend[Any, Any]:
    experiment = Experiment(**{"model": model, "size": "base", "corpus": "none"} | settings)
    tokenizer = PhonemeTokenizer(list(map(str, range(vocabulary))), experiment.tokens)
    codec = CodecShape(24_000, 320, 8, 1024, "")
    return backend_for(ModelSpec(experiment, tokenizer, 10, ("a", "b", "c", "d"), codec))


def training_step(
    backend: Backend[Any, Any], features_btm: NDArray[Any], tokens_bu: NDArray[np.int64]
) -> Callable[[], None]:
    (size, frames, _), tokens = features_btm.shape, tokens_bu.shape[1]
    rows = np.arange(size)
    lengths = np.full(size, frames), tokens_bu, np.full(size, tokens)
    batch = Batch(
        [""] * size, features_btm, *lengths, rows % 4, rows, features_btm[:, :0], 0 * rows
    )
    counts = {"utterances": size, "frames": size * frames, "tokens": tokens_bu.size}
    counts["predictions"] = tokens_bu.size + size
    task, settings = backend.task("", 1), backend.spec.settings
    assert isinstance(settings, Experiment)
    for module in task.modules.values():
        module.to(DEVICE)
    gradients = Gradients(task, Precision("fp32", torch.device(DEVICE)))
    state = TrainState(task.modules, settings.train)

    def step() -> None:
        gradients.buffer.zero_()
        gradients.add(batch, counts, EVAL_STEP)
        assert all(part.norm().isfinite() for part in gradients.of.values())
        state.update(list(task.modules), 2e-4, 2)

    return step
