"""Find the utterances that give non-finite values, and the module where those first appear."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from voxloom.data.batches import Batch
from voxloom.training.gradients import Gradients
from voxloom.training.task import Task
from voxloom.util.errors import some


def find_faults(task: Task, gradients: Gradients, batch: Batch, step: int) -> dict[str, str]:
    """Run each utterance alone. Returns the name and the fault of those that have one."""
    faults = {
        name: fault_of(task, gradients, batch.only(row), step)
        for row, name in enumerate(batch.names)
    }
    return {name: fault for name, fault in faults.items() if fault}


def fault_of(task: Task, gradients: Gradients, batch: Batch, step: int) -> str | None:
    """Where this batch first gives a non-finite value, or None if it gives none."""
    gradients.clear()
    counts = {term.per: int(batch.frames_b.sum()) for term in task.terms(step).values()}
    with _trace_non_finite(task) as seen:
        gradients.add(batch, counts, step)
    if gradients.is_finite():
        return None
    if not _finite(torch.from_numpy(batch.features_btm)):
        return "its stored features are not finite" + (f", and reach {seen[0]}" if seen else "")
    totals = zip(gradients.term_names, gradients.totals, strict=True)
    if bad_terms := [name for name, total in totals if not _finite(total)]:
        first = next((place for place in seen if place.startswith("the output")), None)
        return f"first not finite in {first or f'the {bad_terms[0]} loss'}"
    return f"first not finite in {seen[0] if seen else 'a weight gradient'}"


def summarize(faults: dict[str, str]) -> str:
    by_fault: dict[str, list[str]] = {}
    for name, fault in faults.items():
        by_fault.setdefault(fault, []).append(f'"{name}"')
    return "; ".join(f"{some(names)}: {fault}" for fault, names in by_fault.items())


@contextmanager
def _trace_non_finite(task: Task) -> Iterator[list[str]]:
    """Lists the places where non-finite values appear, in the order that they do."""
    seen: list[str] = []

    def on_gradient(name: str, gradient: Tensor | None) -> None:
        if gradient is not None and not _finite(gradient):
            seen.append(f"the gradient that enters {name}")

    def on_output(name: str, module: object, inputs: Any, output: Any) -> None:
        for values in output if isinstance(output, tuple) else [output]:
            if isinstance(values, Tensor) and values.is_floating_point():
                if not _finite(values):
                    seen.append(f"the output of {name}")
                if values.requires_grad:
                    values.register_hook(partial(on_gradient, name))

    hooks = [
        module.register_forward_hook(partial(on_output, name))
        for root_name, root in task.modules.items()
        for name, module in root.named_modules(prefix=root_name)
    ]
    try:
        with torch.compiler.set_stance("force_eager"):
            yield seen
    finally:
        for hook in hooks:
            hook.remove()


def _finite(values: Tensor) -> bool:
    return bool(values.isfinite().all())
