"""Settings in the earlier formats of model.yaml, run.json, job records and frozen configs."""

import json
from pathlib import Path
from typing import Any

from voxloom.config.paths import RunPaths
from voxloom.config.presets import Preset
from voxloom.util.files import Record, read_json

# Format 1's digest of the starting model's whole files. `start` is one of its weights alone.
FIRST_WEIGHTS = "first weights"
_RENAMED_IN_TRAIN = {"running_average": "ema_age"}
_RENAMED_BY_FAMILY = {
    "vits": {"critic_width": "discriminator_width"},
    "codec": {"critic_width": "discriminator_width"},
    "valle": {"most_repeats": "max_repeats"},
}


def upgraded_settings(settings: Record, version: int) -> Record:
    """An experiment's or a model's, with format 3's name for each key."""
    return _renamed(settings, _renames(settings)) if version < 3 else settings


def upgraded_job_settings(settings: Record, version: int) -> Record:
    """Of a job's record, whose format 2 came with those names."""
    return _renamed(settings, _renames(settings)) if version < 2 else settings


def upgraded_run(record: Record, paths: RunPaths) -> Record:
    """The fields of a `RunRecord`. `format` stays, as it says which digests are missing."""
    if record["format"] == 1 and "settings" not in record:
        names = "data", "tokens", "codec", FIRST_WEIGHTS
        inputs = {name: record.pop(name) for name in names if name in record}
        del record["format"]
        record["train"].pop("init_from", None)
        end = {"step": read_json(paths.finished)["step"]} if paths.finished.exists() else None
        record = {"settings": record, "inputs": inputs, "end": end, "format": 1}
    return _renamed(record, _renames(record["settings"])) if record["format"] < 3 else record


def unrecorded_inputs(version: int) -> tuple[str, ...]:
    """The digests that a run of this format cannot be compared by."""
    return ("noise", "start") if version == 1 else (FIRST_WEIGHTS,)


def upgraded_experiment(experiment: Record, version: int, family: Any) -> Record:
    """Of a frozen config, which a pasted command may name."""
    if version == 1 and family:
        trains = experiment.get("train") or {}, *(experiment.get("stages") or {}).values()
        is_fine_tuned = any(train.get("init_from") for train in trains)
        preset = format1_preset(family, experiment.get("size", "tiny"), is_fine_tuned)
        experiment = experiment | {"preset": preset}
    return upgraded_settings(experiment, version)


def format1_preset(family: Any, size: str, is_fine_tuned: bool) -> Preset | None:
    """Format 1 did not store a run's preset. It trained new tokens for a fine-tuned recogniser."""
    presets = json.loads(Path(__file__).with_name("format1_presets.json").read_bytes())
    if not (stored := presets.get(f"{family.label} {size}")):
        return None
    preset = Preset.from_json(stored)
    retrains = is_fine_tuned and family.role != "speaks"
    return preset.under({"tokens": {"retrain": True}}) if retrains else preset


def _renames(settings: Record) -> dict[str, str]:
    return _RENAMED_IN_TRAIN | _RENAMED_BY_FAMILY.get(str(settings.get("model")), {})


def _renamed(value: Any, names: dict[str, str]) -> Any:
    if not isinstance(value, dict):
        return value
    return {names.get(key, key): _renamed(inner, names) for key, inner in value.items()}


def upgraded_preset(stored: Record, family: Any) -> Record:
    """Before `blends`, a published model's own `arch` overrode all of its preset's."""
    settings = stored["settings"]
    if not family.is_published or "blends" in settings.get("train", {}):
        return stored
    return stored | {"settings": {key: settings[key] for key in settings if key != "arch"}}
