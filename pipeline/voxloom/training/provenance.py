"""`provenance.json`: which run a saved model's weights were averaged from.

It lies outside `checkpoints/`, which users delete to free disk. The saved weights then stand in
for the checkpoints: the run still counts as finished, though it cannot be extended.
"""

import hashlib
import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from voxloom.config.paths import RunPaths
from voxloom.migrate.settings import upgraded_run
from voxloom.training.run_record import RunRecord
from voxloom.util.errors import check_format
from voxloom.util.files import Record, read_json, write_json

FORMAT = 1
NAME = "provenance.json"
# Snakemake deletes a model before it is saved again. Meanwhile its weights and their provenance
# are in `checkpoints/`, under names that start with this.
AVERAGED = "averaged-"
LONGEST_HEADER = 100_000_000  # safetensors' own limit


@dataclass(frozen=True)
class Provenance:
    """Which run and checkpoints one stage of a saved model was averaged from."""

    record: RunRecord
    steps: list[int]  # of the checkpoints that were averaged
    averaging: Record  # the settings that chose them
    weights: list[Path]  # a file for each module
    selection: Record | None = None  # how they were then blended with the start's

    @property
    def modules(self) -> dict[str, Path]:
        return {path.stem.removeprefix(AVERAGED): path for path in self.weights}

    def is_of(self, record: RunRecord) -> bool:
        """Whether it is the same run. The requested length in `end` is ignored."""

        def identity(run: RunRecord) -> tuple[object, ...]:
            end = run.end or {}
            return run.settings, run.restart, end.get("step"), end.get("checkpoint")

        return identity(self.record) == identity(record)

    def write(self, path: Path) -> None:
        stored = {"steps": self.steps, "averaging": self.averaging, "run": asdict(self.record)}
        weights = {module: weights_id(file) for module, file in self.modules.items()}
        blended = {"selection": self.selection} if self.selection else {}
        write_json(path, {"format": FORMAT, **stored, "weights": weights, **blended})

    @classmethod
    def read(cls, paths: RunPaths) -> "Provenance | None":
        """None unless the weights that it describes are still there."""
        for path, folder, prefix in (
            (averaged_path(paths, NAME), paths.checkpoints, AVERAGED),
            (provenance_path(paths), paths.experiment / "model", ""),
        ):
            with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
                stored = read_json(path)
                check_format(stored["format"], FORMAT, path)
                files = {
                    folder / f"{prefix}{module}.safetensors": identifier
                    for module, identifier in stored["weights"].items()
                }
                if all(weights_id(file) == identifier for file, identifier in files.items()):
                    record = RunRecord(**upgraded_run(stored["run"], paths))
                    chosen = stored["steps"], stored["averaging"]
                    return cls(record, *chosen, list(files), stored.get("selection"))
        return None


def provenance_path(paths: RunPaths) -> Path:
    return paths.folder / NAME


def averaged_path(paths: RunPaths, name: str) -> Path:
    return paths.checkpoints / f"{AVERAGED}{name}"


def averaged_files(paths: RunPaths) -> list[Path]:
    return sorted(paths.checkpoints.glob(f"{AVERAGED}*"))


def weights_id(path: Path) -> str:
    """An id that is quick for a file of any size, as its header holds the tensors' checksum."""
    with path.open("rb") as file:
        header = file.read(min(int.from_bytes(file.read(8), "little"), LONGEST_HEADER))
    return f"{path.stat().st_size}-{hashlib.sha256(header).hexdigest()[:16]}"


def validated_steps(paths: RunPaths) -> list[int]:
    """From `metrics.jsonl`. They tell which checkpoints an earlier release's model averaged."""
    steps = set()
    with suppress(OSError), paths.metrics.open("rb") as lines:
        for line in lines:
            with suppress(ValueError, KeyError, TypeError):
                if b'"valid"' in line:
                    steps.add(int(json.loads(line)["step"]))
    return sorted(steps)
