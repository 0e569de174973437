"""The interface between the training loop and a model family."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from voxloom.data.batches import Batch
from voxloom.data.index import Index, Rows

STATISTICS = "statistics"
EVAL_STEP = 10**9  # validation uses this step's term weights, so that its losses are comparable


class Term(NamedTuple):
    """One loss term: how it is normalised and weighted, and which module it trains."""

    per: str  # the count that divides it: "frames", "tokens", "utterances"
    weight: float = 1.0  # 0 for a metric that is only logged
    trains: str = "model"  # the only module that this term's gradient reaches


class Watch(NamedTuple):
    """The terms from which the watchdog tells whether a model is learning."""

    term: str  # falls below its plateau only once the model aligns audio and text
    blank: str | None = None  # the term for the share of utterances whose output is empty
    advice: str = ""  # added to the watchdog's warning
    # Set it if `judged_by` is an error rate. It is then compared with its value before step 1.
    compares_with_start: bool = False


class Task(ABC):
    """What one training job optimises: its modules and their losses. A family subclasses it."""

    modules: dict[str, nn.Module]  # an optimiser each; "model" is the one that inference needs
    # Modules that the losses only run, such as a teacher. They are never trained or saved.
    frozen: Mapping[str, nn.Module] = MappingProxyType({})
    watch: Watch | None = None
    judged_by = "loss"  # the validation metric whose lowest value marks the best checkpoint
    statistics = 0  # how many values `losses` gives under STATISTICS, for `update_buffers`
    # Set it if `losses` leaves out the rows after the first `len(batch.names)`. On a GPU, or
    # when compiled, batches are then padded with such rows, frames and tokens to a few shapes.
    ignores_filler = False
    token_tables: Collection[str] = ()  # weights that may have new rows, so LoRA trains them whole
    lower_parts: Collection[str] = ()  # what `train.fit_memory` freezes as a last resort
    # The loop sets these two. A long `review` must call `alive` often, or it counts as hung.
    valid_seconds = math.inf
    alive: Callable[[], object] = staticmethod(lambda: None)

    @abstractmethod
    def terms(self, step: int) -> dict[str, Term]:
        """The loss terms at this step. Weights may vary with the step, but the names may not."""

    @abstractmethod
    def losses(self, batch: Batch, step: int) -> dict[str, Tensor]:
        """Each term's sum over the batch. It changes no state, so a step can be redone."""

    def extra_fields(self, batch: Batch) -> dict[str, Any]:
        """What `losses` finds in `batch.extra`. The loader's threads run it ahead of the step."""
        return {}

    def counts(self, index: Index, rows: Rows, step: int) -> dict[str, int]:
        """The global batch's counts that divide the terms, computed without loading any audio."""
        tokens, frames = int(index.token_counts[rows].sum()), int(index.frames[rows].sum())
        return {"utterances": len(rows), "tokens": tokens, "frames": frames}

    def blocks(self) -> list[nn.Module]:
        """What is compiled, checkpointed or given adapters.

        By default, the members of the outermost `ModuleList`s.
        """
        return [block for module in self.modules.values() for block in _listed(module)]

    def blocks_to_shard(self) -> list[nn.Module]:
        """With `train.shard`: the blocks that are gathered one at a time. `losses` must call each
        equally often for any batch. With none, the whole model is gathered for a micro-batch."""
        return []

    def adaptable(self) -> list[nn.Linear]:
        """The layers that `train.lora` gives adapters. Their `forward` must be what runs them."""
        inside = {layer for block in self.blocks() for layer in block.modules()}
        layers = (layer for layer in self.modules["model"].modules() if layer in inside)
        return [layer for layer in layers if isinstance(layer, nn.Linear)]

    def calibrate(self, index: Index) -> None:  # noqa: B027
        """Initialise a new model from the training data, such as its feature normalisation."""

    def adapt(self, index: Index) -> None:  # noqa: B027
        """In place of `calibrate`, for a model that has taken another's weights."""

    def update_buffers(self, statistics: Tensor, step: int) -> None:  # noqa: B027
        """Update buffers, such as codebooks, from statistics summed over all ranks."""

    def review(self, index: Index, folder: Path) -> dict[str, float]:
        """At a validation, on one rank: write samples to `folder`, and return extra metrics."""
        return {}

    def with_extra(self, batch: Batch) -> Batch:
        return batch if batch.extra else replace(batch, extra=self.extra_fields(batch))

    def place(self, device: torch.device, dtype: torch.dtype) -> None:
        for module in self.modules.values():
            module.to(device, dtype).train()
        for module in self.frozen.values():
            module.to(device, dtype).eval().requires_grad_(False)

    def tensor(self, values: NDArray[Any]) -> Tensor:
        return tensor_for(self.modules["model"], values)


class Inputs(SimpleNamespace):
    """Arrays, which become tensors on the device, and plain values that choose a path."""

    @classmethod
    def of(cls, batch: Batch, **more: object) -> "Inputs":
        """The batch's text, its lengths and which rows are real, and `more`."""
        names = "tokens_bu", "lengths_b", "frames_b", "is_real_b"
        return cls(**{name: getattr(batch, name) for name in names}, **more)


class GraphTask(Task):
    """A task whose work on the host is apart from its kernels, so a CUDA graph can hold those."""

    ignores_filler = True

    @abstractmethod
    def inputs(self, batch: Batch, step: int) -> Inputs:
        """All that `device_losses` needs. Each shape and plain value costs a graph."""

    @abstractmethod
    def device_losses(self, given: Inputs) -> dict[str, Tensor]:
        """As `losses`. With `given.for_graph`, it copies nothing to or from the host."""

    def has_inputs(self, step: int) -> bool:
        """False at steps for which a subclass's `losses` goes its own way."""
        return True

    def losses(self, batch: Batch, step: int) -> dict[str, Tensor]:
        return self.device_losses(self.placed(self.inputs(batch, step)))

    def placed(self, inputs: Inputs, for_graph: bool = False) -> Inputs:
        """With tensors for arrays, and floats in the model's dtype."""
        like = next(self.modules["model"].parameters())

        def placed(value: Any) -> Any:
            value = self.tensor(value) if isinstance(value, np.ndarray) else value
            is_float = isinstance(value, Tensor) and value.is_floating_point()
            return value.to(like.dtype) if is_float else value

        values = {field: placed(value) for field, value in vars(inputs).items()}
        return Inputs(**values, for_graph=for_graph)


def real_sums(is_real_b: Tensor, **terms_b: Tensor) -> dict[str, Tensor]:
    """Each term's sum. Filler rows count for nothing, whatever they hold."""
    return {name: values_b.masked_fill(~is_real_b, 0).sum() for name, values_b in terms_b.items()}


def _listed(module: nn.Module) -> Iterator[nn.Module]:
    for child in module.children():
        if isinstance(module, nn.ModuleList) and not isinstance(child, nn.ModuleList):
            yield child
        else:
            yield from _listed(child)


def tensor_for(module: nn.Module, values: NDArray[Any]) -> Tensor:
    """Copy an array to the module's device without blocking. Floats get the module's dtype."""
    like, tensor = next(module.parameters()), torch.from_numpy(values)
    if like.is_cuda:
        tensor = tensor.pin_memory().to(like.device, non_blocking=True)
    return tensor.to(like.dtype) if tensor.is_floating_point() else tensor
