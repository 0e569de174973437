"""Training a model that is too large for its device: gradient checkpointing, LoRA and freezing."""

import logging
from collections import Counter
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from voxloom.config.train import Lora
from voxloom.data.batches import collate
from voxloom.training import lora, memory
from voxloom.training.distributed import Gradients, Ranks
from voxloom.training.job import TrainingJob
from voxloom.training.precision import Precision
from voxloom.training.task import EVAL_STEP, Task

log = logging.getLogger(__name__)
CHECKPOINTING, LORA, FREEZING = "gradient checkpointing", "LoRA", "frozen lower layers"
STATE_COPIES = 4  # of the trained weights: Adam's two moments, a temporary buffer and the average


def save_memory(
    job: TrainingJob, task: Task, ranks: Ranks, precision: Precision, kept: list[str] | None
) -> list[str]:
    """Apply the measures that the settings ask for and, with `fit_memory`, any more that it needs.

    Returns the measures that were chosen and that change the result. A resumed run passes them as
    `kept`, and takes no others of that kind, so it stays one training on any hardware.
    """
    settings, chosen = job.settings, list(kept or ())
    applied = apply_requested(job, task, chosen)
    keep_frozen_in_bf16(job, task, precision)
    if chosen and ranks.leads:
        log.info("This run goes on with %s, as it began.", " and ".join(chosen))
    if not settings.fit_memory:
        return chosen
    may_change = job.is_fine_tuned and kept is None
    for measure in CHECKPOINTING, *[LORA, FREEZING] * may_change:
        if measure in applied or (measure == FREEZING and not task.lower_parts):
            continue
        if all(ranks.gather(_longest_fits(job, task, ranks, precision))):
            break
        _apply(measure, job, task)
        keep_frozen_in_bf16(job, task, precision)
        chosen += [measure] * (measure != CHECKPOINTING)
        if ranks.leads:
            log.warning(
                "The longest utterance does not fit in memory, so training uses %s. %s",
                measure,
                "That changes only the time."
                if measure == CHECKPOINTING
                else "That changes the result; `train.fit_memory: false` forbids it.",
            )
    return chosen


def apply_requested(job: TrainingJob, task: Task, more: Sequence[str] = ()) -> list[str]:
    """Apply the measures in the settings, and `more`. Returns their names."""
    settings = job.settings
    asked = [CHECKPOINTING] * settings.gradient_checkpointing + [LORA] * bool(settings.lora)
    for measure in (applied := list(dict.fromkeys([*asked, *more]))):
        _apply(measure, job, task)
    return applied


def _apply(measure: str, job: TrainingJob, task: Task) -> None:
    if measure == CHECKPOINTING:
        for block in dict.fromkeys(task.blocks()):
            vars(block)["forward"] = partial(checkpoint, block.forward, use_reentrant=False)
    elif measure == LORA:
        lora.add_adapters(task, job.settings.lora or Lora(), job.seed)
    else:
        for part in task.lower_parts:
            task.modules["model"].get_submodule(part).requires_grad_(False)


class _Bf16Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        is_mixed = torch.is_autocast_enabled(input.device.type)  # validation may decode in fp32
        return F.linear(input, self.weight if is_mixed else self.weight.to(input), self.bias)


def keep_frozen_in_bf16(job: TrainingJob, task: Task, precision: Precision) -> None:
    """Halve the frozen linear layers. A step would round them so anyway, and they are not saved."""
    if precision.name != "bf16" or not (job.is_fine_tuned and job.settings.may_freeze):
        return
    model = task.modules["model"]
    uses = Counter[Tensor](weight for _, weight in model.named_parameters(remove_duplicate=False))
    uses[next(model.parameters())] += 1  # inputs take its dtype
    for layer in task.adaptable():
        kind = type(layer)  # another library's subclass may compute more than the product
        is_linear = kind.__name__ == "Linear" and kind.__module__.startswith(("torch.", "voxloom."))
        is_plain = is_linear and uses[layer.weight] == 1
        if is_plain and not layer.weight.requires_grad:
            layer.weight.data, layer.__class__ = layer.weight.data.bfloat16(), _Bf16Linear


def _longest_fits(job: TrainingJob, task: Task, ranks: Ranks, precision: Precision) -> bool:
    ranks.reporter.enter("starting")
    fits = True
    try:
        _try_longest(job, task, ranks, precision)
    except (RuntimeError, MemoryError) as error:
        if not memory.is_out_of_memory(error):
            raise
        fits = False
    for module in task.modules.values():
        module.zero_grad()  # they are views, which would keep the whole buffer
    torch.cuda.empty_cache()
    return fits


def _try_longest(job: TrainingJob, task: Task, ranks: Ranks, precision: Precision) -> None:
    index, gradients = job.train, Gradients(task, precision)
    reserve = STATE_COPIES * gradients.buffer.nbytes
    if ranks.device.type == "cuda" and ranks.size > 1:
        reserve += 2 * memory.NCCL_BYTES  # what it takes at first use, and the room left for it
    for row in {int(index.seconds.argmax()), int(index.token_counts.argmax())}:
        rows = np.array([row])
        counts = task.counts(index, rows, EVAL_STEP)
        with memory.trial_conditions(ranks.device, reserve, ranks.on_this_node):
            gradients.add(collate(index, rows, job.seed, 0), counts, EVAL_STEP)
