"""Fitting a large model on its devices: gradient checkpointing, sharding, LoRA and freezing."""

import logging
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from voxloom.config.train import CHECKPOINTING, FREEZING, LORA, SHARDING, Lora
from voxloom.data.batches import collate
from voxloom.data.index import Rows
from voxloom.training import lora, memory
from voxloom.training.distributed import Ranks
from voxloom.training.gradients import Discarded, trainable
from voxloom.training.job import TrainingJob
from voxloom.training.precision import Precision
from voxloom.training.task import EVAL_STEP, Task

log = logging.getLogger(__name__)
STATE_COPIES = 4  # of the trained weights: the gradient, Adam's two moments and the average


class Measures(NamedTuple):
    """What a run does to fit in memory."""

    savings: list[str]  # those that were chosen for it, and that change the result
    shards: int  # the ranks that share one copy of the model


def save_memory(
    job: TrainingJob, task: Task, ranks: Ranks, precision: Precision, kept: list[str] | None
) -> Measures:
    """Apply the measures that the settings ask for, and any more that are allowed and needed.

    A resumed run passes its savings as `kept`, and takes no others, so it stays one training on
    any hardware. Sharding is left to the caller.
    """
    settings, chosen = job.settings, list(kept or ())
    applied = apply_requested(job, task, chosen)
    shards = {True: ranks.size, "node": ranks.on_this_node}.get(settings.shard, 1)
    if chosen and ranks.leads:
        log.info("This run goes on with %s, as it began.", " and ".join(chosen))
    may_change = settings.fit_memory and job.is_fine_tuned and kept is None
    allowed = {
        CHECKPOINTING: settings.fit_memory,
        SHARDING: settings.shard == "auto" and ranks.size > 1,
        LORA: may_change,
        FREEZING: may_change and bool(task.lower_parts),
    }
    keep_frozen_in_bf16(job, task, precision)
    for measure in (name for name in allowed if allowed[name] and name not in applied):
        if all(ranks.gather(_longest_fits(job, task, ranks, precision, shards))):
            break
        if measure == SHARDING:
            shards = ranks.size
        else:
            _apply(measure, job, task)
            keep_frozen_in_bf16(job, task, precision)
        chosen += [measure] * (measure in (LORA, FREEZING))
        if ranks.leads:
            log.warning(
                "The longest utterance does not fit in memory, so training uses %s. %s",
                measure,
                "That changes the result; `train.fit_memory: false` forbids it."
                if measure in chosen
                else "That changes only the time.",
            )
    return Measures(chosen, shards)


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


def _longest_fits(
    job: TrainingJob, task: Task, ranks: Ranks, precision: Precision, shards: int
) -> bool:
    index = job.train
    longest = {int(index.seconds.argmax()), int(index.token_counts.argmax())}
    return all(fits(job, task, ranks, precision, shards, np.array([row])) for row in longest)


def fits(
    job: TrainingJob, task: Task, ranks: Ranks, precision: Precision, shards: int, rows: Rows
) -> bool:
    """Try a micro-batch on the whole model, with room held for all that training will add.

    No other rank takes part, so running out of memory hangs none.
    """
    ranks.reporter.enter("starting")
    gradients, counts = Discarded(task, precision), task.counts(job.train, rows, EVAL_STEP)
    reserve = _added_bytes(task, shards)
    try:
        with memory.trial_conditions(ranks.device, reserve, ranks.on_this_node):
            batch = collate(job.train, rows, job.seed, 0)
            if ranks.device.type == "cpu":  # where only what the forward pass keeps is counted
                gradients.losses(batch, EVAL_STEP)
            else:
                gradients.add(batch, counts, EVAL_STEP)
        return True
    except (RuntimeError, MemoryError) as error:
        if not memory.is_out_of_memory(error):
            raise
    torch.cuda.empty_cache()  # only now is the traceback gone, and its tensors with it
    return False


def _added_bytes(task: Task, shards: int) -> int:
    """What training takes beyond the whole weights and the activations."""
    trained = sum(w.nbytes for weights in trainable(task.modules).values() for w in weights)
    if shards == 1:  # and one temporary copy, which the backward pass and the update use in turn
        return (STATE_COPIES + 1) * trained
    weights = sum(w.nbytes for module in task.modules.values() for w in module.parameters())
    gathered = gathered_bytes(task) * (weights + 2 * trained) // weights  # with its gradients
    return max(0, (weights + (STATE_COPIES + 1) * trained) // shards + gathered - weights)


def blocks_of(task: Task) -> list[nn.Module]:
    """Those that sharding gathers one at a time. A shared weight stays with the rest."""
    if len(trainable(task.modules)) > 1:  # each has a backward pass of its own
        return []
    named = (m.named_parameters(remove_duplicate=False) for m in task.modules.values())
    uses = Counter[Tensor](weight for weights in named for _, weight in weights)
    return [b for b in task.blocks_to_shard() if {uses[weight] for weight in b.parameters()} == {1}]


def gathered_bytes(task: Task) -> int:
    """The most of the weights that a rank holds whole at once: the rest, and two blocks."""

    def size(module: nn.Module) -> int:
        return sum(weight.nbytes for weight in module.parameters())

    blocks = list(map(size, blocks_of(task)))
    return sum(map(size, task.modules.values())) - sum(blocks) + 2 * max(blocks, default=0)
