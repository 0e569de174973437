"""Checkpoints: one safetensors file each, with a checksum and the loop's state as JSON."""

import json
import logging
import math
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from voxloom.config.paths import RunPaths
from voxloom.config.train import Train
from voxloom.training import selection
from voxloom.training.optimizers import under
from voxloom.training.selection import Validation
from voxloom.util.errors import VoxloomError, check_format
from voxloom.util.files import atomic
from voxloom.util.terminal import DETAIL

FORMAT = 2
_DTYPES = {torch.float64: "F64", torch.float32: "F32", torch.float16: "F16", torch.bfloat16: "BF16"}
_DTYPES |= {torch.int64: "I64", torch.int32: "I32", torch.uint8: "U8", torch.bool: "BOOL"}
log = logging.getLogger(__name__)


class DamagedError(VoxloomError):
    """A tensor file cannot be read, or does not match its checksum."""


@dataclass
class Progress:
    """The training loop's state, saved as JSON in each checkpoint."""

    step: int = 0
    best_step: int = 0
    best_loss: float | None = None
    validations_since_best: int = 0
    skipped_in_a_row: int = 0
    loss_scale: float = 1.0
    calm_steps: int = 0  # since the last fp16 overflow
    is_learning: bool | None = None  # the watchdog's latest verdict
    unlogged: list[dict[str, float]] = field(default_factory=list)  # steps since the last row
    # Only those at multiples of `save_every`, so that a run which is extended has the same history
    # as one that was longer from the start.
    validations: list[Validation] = field(default_factory=list)
    start_loss: float | None = None  # of a fine-tuning, before step 1
    last_loss: float | None = None
    savings: list[str] = field(default_factory=list)  # what `fit_memory` chose for the whole run

    def add_validation(self, loss: float, settings: Train) -> bool:
        """Record the validation at this step. Returns whether it beats all others and the start."""
        self.last_loss = loss if math.isfinite(loss) else None
        if settings.is_validated(self.step):
            self.validations.append(Validation(self.step, self.last_loss))
        self.validations_since_best += 1
        if is_best := loss < (math.inf if self.best_loss is None else self.best_loss):
            self.best_step, self.best_loss, self.validations_since_best = self.step, loss, 0
        return is_best and (self.start_loss is None or loss < self.start_loss)

    def stops_early(self, settings: Train) -> bool:
        return settings.early_stop and self.validations_since_best >= settings.patience


def save_tensors(path: Path, tensors: dict[str, Tensor], info: dict[str, object]) -> None:
    """Write a safetensors file atomically, with `info` and a checksum in its metadata."""
    # Cloned, because safetensors refuses tied weights.
    tensors = {key: v.detach().to("cpu", copy=True).contiguous() for key, v in tensors.items()}
    info = {"format": FORMAT, **info}
    # One metadata key, because several are stored in no fixed order.
    metadata = {
        "voxloom": json.dumps(info | {"checksum": _checksum(sorted(tensors.items()), info)})
    }
    with atomic(path) as partial:
        partial.touch()
        mode = partial.stat().st_mode
        try:
            save_file(tensors, partial, metadata)
        except SafetensorError as error:
            raise OSError(None, str(error), str(path)) from None
        partial.chmod(mode)  # safetensors makes it private, whatever the umask


def save_one_by_one(
    path: Path,
    shapes: dict[str, tuple[torch.dtype, torch.Size]],
    tensor_of: Callable[[str], Tensor],
    info: dict[str, object],
) -> None:
    """The same file, asking for each tensor in sorted order. The library needs all at once."""
    info, entries, end = {"format": FORMAT, **info}, dict[str, Any](), 0
    for key, (dtype, shape) in sorted(shapes.items(), key=lambda entry: -entry[1][0].itemsize):
        start, end = end, end + dtype.itemsize * shape.numel()
        entries[key] = {"dtype": _DTYPES[dtype], "shape": list(shape), "data_offsets": [start, end]}

    def header(checksum: int) -> bytes:
        metadata = {"voxloom": json.dumps(info | {"checksum": checksum})}
        return json.dumps({"__metadata__": metadata} | entries).encode()

    size = -(-len(header(2**32)) // 8) * 8
    with atomic(path) as partial, partial.open("wb") as file:

        def written(key: str) -> tuple[str, Tensor]:
            file.seek(8 + size + entries[key]["data_offsets"][0])
            file.write(_bytes_of(values := tensor_of(key).detach().cpu().contiguous()))
            return key, values

        checksum = _checksum(map(written, sorted(shapes)), info)
        file.seek(0)
        file.write(size.to_bytes(8, "little") + header(checksum).ljust(size))


def load_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, object]]:
    """The tensors and metadata that `save_tensors` wrote, after verifying the checksum."""
    try:
        with safe_open(path, "pt") as file:
            info = json.loads(file.metadata()["voxloom"])
            tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        checksum = info.pop("checksum")
    except (SafetensorError, ValueError, KeyError, TypeError) as error:
        raise DamagedError(f"{path} is damaged ({error}).") from None
    check_format(info.get("format"), FORMAT, path)
    if checksum != _checksum(sorted(tensors.items()), info):
        raise DamagedError(f"{path} is damaged (its checksum is wrong).")
    del info["format"]
    return tensors, info


def _checksum(tensors: Iterable[tuple[str, Tensor]], info: dict[str, object]) -> int:
    checksum = zlib.crc32(json.dumps(info).encode())
    for key, values in tensors:
        checksum = zlib.crc32(_bytes_of(values), zlib.crc32(key.encode(), checksum))
    return checksum


def _bytes_of(values: Tensor) -> memoryview:
    return values.reshape(-1).view(torch.uint8).numpy().data


def prune(paths: RunPaths, progress: Progress, settings: Train) -> None:
    """Once a checkpoint is written: delete those that resuming and averaging cannot need."""
    steps = paths.saved_steps()
    scheduled = list(filter(settings.is_validated, steps))
    kept = {progress.best_step, *steps[-settings.keep :], *scheduled[-settings.average :]}
    kept.update(selection.best_steps(progress.validations, settings.average))
    for step in set(steps) - kept:
        paths.checkpoint(step).unlink()


def load(paths: RunPaths, step: int) -> tuple[dict[str, Tensor], Progress]:
    tensors, info = load_tensors(paths.checkpoint(step))
    progress = Progress(**info)  # type: ignore[arg-type]
    if "validations" in info:
        progress.validations = [Validation(*pair) for pair in progress.validations]
    else:
        progress.validations = _logged_validations(paths, progress)
    return tensors, progress


def savings_of(paths: RunPaths, step: int) -> list[str]:
    """An intact checkpoint's `Progress.savings`, read without its tensors."""
    with safe_open(paths.checkpoint(step), "pt") as file:
        return json.loads(file.metadata()["voxloom"]).get("savings", [])


def _logged_validations(paths: RunPaths, progress: Progress) -> list[Validation]:
    """The history of a checkpoint that has none: from `metrics.jsonl`, or else just its best."""
    from voxloom.training.metrics import read_metrics  # inference need not import TensorBoard

    if progress.best_loss is None:
        return []
    rows = {row["step"]: row for row in read_metrics(paths.metrics) if row["split"] == "valid"}
    # The metric's name was not stored, but its best value was.
    for name, value in rows.get(progress.best_step, {}).items():
        if value == progress.best_loss and name != "step":
            return [Validation(n, row.get(name)) for n, row in rows.items() if n <= progress.step]
    return [Validation(progress.best_step, progress.best_loss)]


def newest_intact(paths: RunPaths) -> int:
    """The step of the newest readable checkpoint, or 0. Damaged ones are renamed, not deleted."""
    for step in reversed(paths.saved_steps()):
        try:
            load(paths, step)
        except DamagedError as error:
            kept = paths.checkpoint(step).rename(paths.checkpoint(step).with_suffix(".damaged"))
            log.warning("%s Falling back to the one before; it is kept as %s.", error, kept.name)
        else:
            return step
    return 0


def steps_to_average(paths: RunPaths, last: int, settings: Train) -> list[int]:
    """The checkpoints that make the saved model: the last, unless validation has turned worse.

    Checkpoints saved by the clock or on a signal are never used, as they differ from run to run.
    """
    if best := _best_steps_if_worse(paths, last, settings):
        return best
    scheduled = filter(settings.is_validated, paths.saved_steps())
    return [*(step for step in scheduled if 2 * last / 3 <= step < last), last][-settings.average :]


def _best_steps_if_worse(paths: RunPaths, last: int, settings: Train) -> list[int]:
    try:
        _, progress = load(paths, last)
    except DamagedError:
        return []  # `average` reports it
    saved = set(paths.saved_steps())
    usable = [validation for validation in progress.validations if validation.step in saved]
    while progress.best_step != last and (best := selection.best_of(usable)):
        if progress.stops_early(settings):
            reason = f"Training stopped early at step {last:,}"
        elif selection.has_turned_worse(progress.validations, best):
            reason = (
                f"The last {selection.IN_A_ROW} validations were all more than "
                f"{selection.MARGIN:.0%} worse than the best"
            )
        elif selection.exceeds(Validation(last, progress.last_loss), best, settings.best_margin):
            reason = (
                f"The last validation was more than {settings.best_margin:.0%} worse than the best"
            )
        else:
            log.info(
                f"Validation was best at step {progress.best_step:,}, but has not been clearly and "
                "lastingly worse since, so the model comes from the last checkpoints.",
                extra=DETAIL,
            )
            break
        steps = selection.best_steps(usable, settings.average)
        if damaged := [step for step in steps if not _is_intact(paths, step)]:
            usable = [validation for validation in usable if validation.step not in damaged]
            continue
        log.info(
            f"{reason}, so the model comes from the best checkpoint, at step {best.step:,} "
            f"(validation {best.loss:.3f}). Steps averaged: {', '.join(map(str, steps))}."
        )
        return steps
    return []


def _is_intact(paths: RunPaths, step: int) -> bool:
    try:
        load_tensors(paths.checkpoint(step))
    except DamagedError as error:
        log.warning("%s It is left out of the average.", error)
        return False
    return True


def average(paths: RunPaths, steps: list[int]) -> dict[str, dict[str, Tensor]]:
    """Each module's final weights.

    The model's are the mean over these checkpoints of the weight average (EMA), or of the weights
    that have none. Integer buffers and the other modules come from the newest of the checkpoints.
    """
    modules: dict[str, dict[str, Tensor]] = {}
    sums: dict[str, Tensor] = {}
    used = 0
    for step in reversed(steps):
        try:
            tensors, _ = load(paths, step)
        except DamagedError as error:
            if not used:
                paths.finished.unlink(missing_ok=True)
                raise DamagedError(
                    f"{error} Run `snakemake` again to retrain from the checkpoint before."
                ) from None
            log.warning("%s It is left out of the average.", error)
            continue
        used += 1
        for name in {key.partition("/")[0] for key in under("weights/", tensors)}:
            modules.setdefault(name, under(f"weights/{name}/", tensors))
        for key, values in (under("weights/model/", tensors) | under("average/", tensors)).items():
            if values.is_floating_point():
                # In float64, the mean of equal values is exact, so frozen weights do not change.
                sums[key] = sums[key] + values.double() if key in sums else values.double()
    modules["model"] |= {key: (values / used).float() for key, values in sums.items()}
    return modules
