"""Choosing an experiment's size from its hours of audio, and pinning each run's preset."""

import math
from collections.abc import Callable
from contextlib import suppress

from voxloom.config.presets import Preset
from voxloom.families.base import Family
from voxloom.migrate.settings import FIRST_WEIGHTS, format1_preset, upgraded_preset
from voxloom.project import runs
from voxloom.project.project import Project
from voxloom.project.runs import Run
from voxloom.util.errors import VoxloomError
from voxloom.util.files import read_json

SECOND_SIZE_HOURS, BASE_HOURS = 20, 200
Pins = dict[str, Preset]
Sizes = dict[str, str]


def size_for(family: Family, hours: float) -> str:
    return [size for size, minimum in _min_hours(family).items() if hours >= minimum][-1]


def _min_hours(family: Family) -> dict[str, float]:
    smallest, *larger = family.presets
    sizes = {smallest: 0.0} | dict.fromkeys(larger[:1], SECOND_SIZE_HOURS)
    return sizes | ({"base": BASE_HOURS} if "base" in larger[1:] else {})


def prepared_hours(project: Project, name: str) -> float:
    return sum(_prepared_hours(project, corpus) for corpus in project.corpora_with(name, "train"))


def _prepared_hours(project: Project, corpus: str) -> float:
    summary = project.paths.split_summary(corpus, "train")
    return read_json(summary)["hours"] if summary.exists() else 0


class Sizer:
    """Chooses sizes for one config, and reads each of its corpora at most once."""

    def __init__(self, hours: float | None = None) -> None:
        """`hours` overrides the amount of audio in the corpora."""
        self._fixed_hours = hours
        self._cache: dict[tuple[str, float], float] = {}

    def for_new_run(self, project: Project, name: str) -> str:
        family = project.experiments[name].family
        return size_for(family, self._hours(project, name, max(_min_hours(family).values())))

    def has_outgrown(self, project: Project, name: str, run: Run) -> bool:
        """Whether the corpus is now so much larger that the run starts again at another size."""
        experiment, run_hours = project.experiments[name], run.record.auto.get("hours", math.inf)
        minimums = _min_hours(experiment.family)
        present = minimums.get(experiment.size, math.inf)
        # The hours from which the next larger size is chosen.
        larger = min((hours for hours in minimums.values() if hours > present), default=math.inf)
        if run_hours >= larger or experiment.train_of(run.stage).on_new_data == "continue":
            return False
        enough = max(larger, 2 * run_hours)
        return larger < math.inf and self._hours(project, name, enough) >= enough

    def _hours(self, project: Project, name: str, enough: float) -> float:
        from voxloom.corpus.hours import estimated_hours  # it imports numpy

        if self._fixed_hours is not None or not enough:
            return self._fixed_hours or 0
        corpora = project.corpora_with(name, "train")
        for corpus in (corpus for corpus in corpora if (corpus, enough) not in self._cache):
            estimate = estimated_hours(project.config.corpora[corpus], enough)
            hours = _prepared_hours(project, corpus) if estimate is None else estimate
            self._cache[corpus, enough] = hours
        return sum(self._cache[corpus, enough] for corpus in corpora)


def pinned(build: Callable[[Pins, Sizes], Project], sizer: Sizer) -> Project:
    """Resolve so that each run keeps its first size and preset, and no new release restarts it.

    `build` resolves the config, given presets that override the families' own, and sizes for the
    experiments that name none.
    """
    pins: Pins = {}
    sizes: Sizes = {}
    project = build(pins, sizes)
    existing = list(runs.all_runs(project))
    unsized = [name for name in project.trained if project.experiments[name].is_unsized]
    # An experiment has the size of the one that it starts from, so that is settled first.
    for name in *unsized, *(name for name in project.trained if name not in unsized):
        # An experiment's own run comes first, and one that is set aside last.
        for run in sorted(existing, key=lambda run: (run.is_set_aside, run.experiment != name)):
            experiment, size = project.experiments[name], run.record.settings["size"]
            family = experiment.family
            is_size = size == experiment.size or (name in unsized and size in family.presets)
            if run.record.settings["model"] != family.label or not is_size:
                continue
            preset = _preset_of(run, family)
            if preset is None or run.stage not in experiment.trainings:
                continue
            with suppress(VoxloomError):  # the config may have outgrown that preset
                sized = sizes | {name: size} if name in unsized else sizes
                is_same = (preset, size) == (experiment.preset, experiment.size)
                candidate = project if is_same else build(pins | {name: preset}, sized)
                if _continues(candidate, name, run) and not (
                    name in unsized and sizer.has_outgrown(candidate, name, run)
                ):
                    project, pins[name], sizes = candidate, preset, sized
                    break
        if name in unsized and name not in pins:
            sizes[name] = sizer.for_new_run(project, name)
        if name in unsized[-1:] and any(project.experiments[n].size != sizes[n] for n in sizes):
            project = build(pins, sizes)
    return project


def _preset_of(run: runs.Run, family: Family) -> Preset | None:
    if run.record.preset:
        return Preset.from_json(upgraded_preset(run.record.preset, family))
    return format1_preset(family, run.record.settings["size"], FIRST_WEIGHTS in run.record.inputs)


def _continues(project: Project, name: str, run: runs.Run) -> bool:
    was_fine_tuned = bool({"start", FIRST_WEIGHTS} & set(run.record.inputs))
    if bool(project.experiments[name].start_of(run.stage)) != was_fine_tuned:
        return False
    if project.run_settings(name, run.stage) != run.record.settings:
        return False
    if run.experiment == name and not run.is_set_aside:
        return True
    # Another experiment's run counts only if it is on the same data.
    return runs.is_on_present_data(project, name, run.record)
