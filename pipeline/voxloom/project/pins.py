"""A run keeps the preset that it began with, so that a new release sets no run aside."""

from collections.abc import Callable
from contextlib import suppress

from voxloom.config.presets import Preset
from voxloom.families.base import Family
from voxloom.families.registry import format1_preset
from voxloom.project import runs
from voxloom.project.project import Project
from voxloom.util.errors import VoxloomError

Pins = dict[str, Preset]


def pinned(build: Callable[[Pins], Project]) -> Project:
    """`build` resolves the config, with the given presets in place of the families' own."""
    pins: Pins = {}
    project = build(pins)
    found = list(runs.all_runs(project))
    for name in project.trained:
        # An experiment's own run comes first, and one that is set aside last.
        for run in sorted(found, key=lambda run: (run.is_set_aside, run.experiment != name)):
            own = project.experiments[name]
            stored = run.record.settings
            if (stored["model"], stored["size"]) != (own.family.label, own.size):
                continue
            if (preset := _preset_of(run, own.family)) is None or run.stage not in own.trainings:
                continue
            with suppress(VoxloomError):  # the config may have outgrown that preset
                trial = project if preset == own.preset else build(pins | {name: preset})
                if _continues(trial, name, run):
                    project, pins[name] = trial, preset
                    break
    return project


def released_preset(family: Family, size: str, is_fine_tuned: bool) -> Preset | None:
    """As format 1's release filled it in. It trained new tokens for a fine-tuned recogniser."""
    if not (stored := format1_preset(family.label, size)):
        return None
    preset = Preset.from_json(stored)
    retrains = is_fine_tuned and family.role != "speaks"
    return preset.under({"tokens": {"retrain": True}}) if retrains else preset


def _preset_of(run: runs.Run, family: Family) -> Preset | None:
    if run.record.preset:
        return Preset.from_json(run.record.preset)
    return released_preset(
        family, run.record.settings["size"], "first weights" in run.record.inputs
    )


def _continues(project: Project, name: str, run: runs.Run) -> bool:
    was_fine_tuned = bool({"start", "first weights"} & set(run.record.inputs))
    if bool(project.experiments[name].start_of(run.stage)) != was_fine_tuned:
        return False
    if project.run_settings(name, run.stage) != run.record.settings:
        return False
    if run.experiment == name and not run.is_set_aside:
        return True
    # Another experiment's run counts only if it is on the same data.
    return runs.is_on_present_data(project, name, run.record)
