"""Operations in a `base` forward and backward pass as a GPU runs it, before autocast's casts.

Each is about one launch, whatever the batch's size. They are counted on a CPU.
"""

import numpy as np
import torch

from ours import base_recipe
from voxloom.data.batches import Batch
from voxloom.ops.devices import as_on_gpu
from voxloom.planning.flops import OperationCounter
from voxloom.training.gradients import Gradients
from voxloom.training.precision import Precision
from voxloom.training.task import EVAL_STEP

FRAMES, TOKENS = 64, 10
FRAME_WIDTHS = {"conformer_ctc": 80, "transducer": 80, "streaming_transducer": 80, "vits": 256}


def operations(model: str) -> int:
    task, rows = base_recipe(model, 100).task("", 1), np.arange(2)
    features_btm = np.random.default_rng(0).normal(size=(2, FRAMES, FRAME_WIDTHS[model]))
    sizes = np.full(2, FRAMES), np.full((2, TOKENS), 2), np.full(2, TOKENS)
    batch = Batch(["", ""], features_btm, *sizes, rows, rows, features_btm[:, :0], 0 * rows)
    gradients = Gradients(task, Precision("fp32", torch.device("cpu")))
    gradients.adds_in_bulk = True
    with as_on_gpu(), OperationCounter() as counter:
        gradients.add(batch, {term.per: 1 for term in task.terms(EVAL_STEP).values()}, EVAL_STEP)
    return counter.kernels


if __name__ == "__main__":
    print("| model | operations |\n|---|---:|")
    for name in FRAME_WIDTHS:
        print(f"| `{name}` | {operations(name):,} |", flush=True)
