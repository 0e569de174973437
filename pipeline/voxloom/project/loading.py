"""Reading a project from its config files, and freezing it for its jobs."""

import json
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import yaml

from voxloom.config.base import merged
from voxloom.config.load import Places, read_yaml, validate
from voxloom.config.paths import Paths
from voxloom.families.settings import chosen_family
from voxloom.migrate.settings import upgraded_experiment
from voxloom.project.presets import Pins, Sizer, Sizes, pinned
from voxloom.project.project import Project
from voxloom.project.references import CONFIG, download, is_hub_name
from voxloom.project.resolve import resolve
from voxloom.project.schema import Config, Output
from voxloom.project.sweeps import expand
from voxloom.util.errors import VoxloomError, check_format, did_you_mean
from voxloom.util.files import Record, read_json

FORMAT = 3
NAME_KEY = "config_name"  # in the settings file
# Trainings that need no trainer: the job's id, and the identical experiment that trains for it,
# or "" where a finished run is reused. `snakemake` decides this once, when it starts.
Reused = dict[str, str]


def load_project(
    files: Sequence[Path], overrides: dict[str, Any] | None = None, hours: float | None = None
) -> Project:
    """Later files override earlier ones, and `overrides` override all. With `hours`, sizes are
    chosen for that much audio."""
    values: dict[str, Any] = {}
    places: Places = {}
    for path in files:
        written = read_yaml(path, places)
        if written.get("extra"):
            written["extra"] = _typed_extra(path)
        values = merged(values, written)
    return project_of(merged(values, overrides or {}), str(files[-1]), places, hours)


def config_name(files: Sequence[Path]) -> str:
    """As in `config` or `examples-an4`. It names the config's own report."""

    def name_of(file: Path) -> str:
        folder = file.resolve().parent
        return file.stem if folder == Path.cwd() else f"{folder.name}-{file.stem}"

    return "+".join(map(name_of, files))[-200:]


def project_of(
    values: Record, source: str = "config", places: Places | None = None, hours: float | None = None
) -> Project:
    def build(presets: Pins, sizes: Sizes) -> Project:
        return Project(resolve(values, source, places, presets, sizes))

    return pinned(build, Sizer(hours))


def _typed_extra(path: Path) -> Any:
    """Other values stay text until the schema converts them, but `extra` has no schema."""
    try:
        extra = yaml.safe_load(path.read_bytes())["extra"]
        return json.loads(json.dumps(extra, default=str))
    except (ValueError, TypeError) as error:
        raise VoxloomError(f"{path}: `extra` cannot be read ({error}). Quote that value.") from None


def frozen(project: Project, reused: Reused | None = None) -> Record:
    """The settings file that jobs read. Every value is spelled out."""
    config = project.config.model_dump(mode="json")
    return {"format": FORMAT, "config": config, "reused": reused or {}}


def read_frozen(path: Path) -> tuple[Project, Reused]:
    try:
        record = read_json(path)
        check_format(record["format"], FORMAT, path)
        config = record["config"]
    except (ValueError, KeyError, TypeError):
        raise VoxloomError(f"{path} is no settings file. `snakemake -p` prints one.") from None
    config["experiments"] = {
        name: upgraded_experiment(experiment, record["format"], chosen_family(experiment))
        for name, experiment in config.get("experiments", {}).items()
    }
    return Project(validate(Config, config, str(path))), record.get("reused", {})


def find_model(reference: str | PathLike[str], config: Path = CONFIG) -> Path:
    """The folder of a model given as a path, a hub name or an experiment of `config`."""
    folder = Path(reference).expanduser()
    if (folder / "model.yaml").is_file() or folder.is_absolute():
        return folder
    values = read_yaml(config, {}) if config.is_file() and len(folder.parts) == 1 else {}
    experiments = expand(values, str(config)).get("experiments")
    if isinstance(experiments, dict) and str(folder) in experiments:
        output = validate(Output, {"output": values.get("output")}, str(config)).output
        model = Paths(output).model(str(folder))
        if not (model / "model.yaml").is_file():
            raise VoxloomError(f'Experiment "{folder}" has no model yet. Run: snakemake {model}')
        return model
    if isinstance(experiments, dict) and not folder.exists() and not is_hub_name(str(folder)):
        hint = did_you_mean(str(folder), map(str, experiments))
        raise VoxloomError(f"{folder} is no folder, and no experiment in {config}. {hint}")
    # A Path object is meant as a folder, and only text can be a hub name.
    is_on_hub = isinstance(reference, str) and is_hub_name(reference)
    return download(str(reference)) if is_on_hub and not folder.exists() else folder
