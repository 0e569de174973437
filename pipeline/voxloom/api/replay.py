"""Run a failed batch again on one CPU process, and say where the fault lies."""

from pathlib import Path

from torch import device, float32

from voxloom.data.batches import Batch
from voxloom.families.backend import backend_for
from voxloom.families.spec import ModelSpec
from voxloom.project.loading import find_model
from voxloom.training import failed_batch, nonfinite
from voxloom.training.checkpoints import load_tensors
from voxloom.training.gradients import Gradients
from voxloom.training.optimizers import under
from voxloom.training.precision import Precision


def replay(folder: Path) -> str:
    batch, failure = failed_batch.load(folder)
    backend = backend_for(ModelSpec.load(folder), find_model)

    def faults(with_saved_weights: bool) -> dict[str, str]:
        task = backend.task(failure.stage, failure.warmup_steps)
        task.place(device("cpu"), float32)
        if with_saved_weights and (folder / failed_batch.WEIGHTS).exists():
            tensors, _ = load_tensors(folder / failed_batch.WEIGHTS)
            for name, module in task.modules.items():
                module.load_state_dict(under(f"weights/{name}/", tensors))
        gradients = Gradients(task, Precision("fp32", device("cpu")))

        def fault_of(part: Batch) -> str | None:
            try:
                return nonfinite.fault_of(task, gradients, part, failure.step)
            except Exception as error:
                return f"{type(error).__name__}: {error}"

        if not (whole := fault_of(batch)):
            return {}
        alone = {name: fault_of(batch.only(row)) for row, name in enumerate(batch.names)}
        return {n: fault for n, fault in alone.items() if fault} or dict.fromkeys(alone, whole)

    opening = f"Step {failure.step} failed with: {failure.cause.rstrip('.')}."
    if not (found := faults(with_saved_weights=True)):
        return (
            f"{opening}\nThe environment is at fault, not the data: on one CPU process in fp32 "
            "this batch gives a finite loss and gradients. Suspect the GPU, its driver, the torch "
            "build, the host's memory or the precision. Try another node, or `precision: fp32`."
        )
    if not faults(with_saved_weights=False):
        return (
            f"{opening}\nThe weights are at fault: the batch fails with them and passes with new "
            f"ones, so training has diverged. Lower `lr`. {nonfinite.summarize(found)}."
        )
    return (
        f"{opening}\nThe data is at fault: {len(found)} of {len(batch.names)} utterances fail here "
        f"too. {nonfinite.summarize(found)}. Mend or remove them in the corpus."
    )
