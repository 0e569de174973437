"""Which size and preset an experiment has: chosen from its data, and then kept by its run."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress

from voxloom.config.presets import Preset
from voxloom.families.base import Family
from voxloom.migrate.settings import FIRST_WEIGHTS, format1_preset
from voxloom.project import runs
from voxloom.project.project import Project
from voxloom.project.runs import Run
from voxloom.util.errors import VoxloomError
from voxloom.util.files import read_json

# The `size` of an experiment that names none follows from its hours of training audio.


SECOND_SIZE_HOURS, BASE_HOURS = 20, 200


def size_for(family: Family, hours: float) -> str:
    return [size for size, least in _least_hours(family).items() if hours >= least][-1]


def _least_hours(family: Family) -> dict[str, float]:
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
        """`hours` stand in place of the corpora's own."""
        self._given = hours
        self._known: dict[tuple[str, float], float] = {}

    def for_new_run(self, project: Project, name: str) -> str:
        family = project.experiments[name].family
        return size_for(family, self._hours(project, name, max(_least_hours(family).values())))

    def has_outgrown(self, project: Project, name: str, run: Run) -> bool:
        """Whether the corpus is now so much larger that the run starts again at another size."""
        experiment, then = project.experiments[name], run.record.auto.get("hours", math.inf)
        larger = _after(_least_hours(experiment.family), experiment.size)
        if then >= larger or experiment.train_of(run.stage).on_new_data == "continue":
            return False
        enough = max(larger, 2 * then)
        return larger < math.inf and self._hours(project, name, enough) >= enough

    def _hours(self, project: Project, name: str, enough: float) -> float:
        from voxloom.corpus.hours import estimated_hours  # it brings numpy

        if self._given is not None or not enough:
            return self._given or 0
        corpora = project.corpora_with(name, "train")
        for corpus in (corpus for corpus in corpora if (corpus, enough) not in self._known):
            found = estimated_hours(project.config.corpora[corpus], enough)
            self._known[corpus, enough] = (
                _prepared_hours(project, corpus) if found is None else found
            )
        return sum(self._known[corpus, enough] for corpus in corpora)


def _after(least_hours: dict[str, float], size: str) -> float:
    """The hours that call for the next size."""
    larger: Iterable[float] = (
        h for h in least_hours.values() if h > least_hours.get(size, math.inf)
    )
    return min(larger, default=math.inf)


# A run keeps the size and the preset that it began with, so that a release sets no run aside.


Pins = dict[str, Preset]
Sizes = dict[str, str]


def pinned(build: Callable[[Pins, Sizes], Project], sizer: Sizer) -> Project:
    """`build` resolves the config, with the given presets in place of the families' own, and the
    given sizes for experiments that name none."""
    pins: Pins = {}
    sizes: Sizes = {}
    project = build(pins, sizes)
    found = list(runs.all_runs(project))
    unsized = [name for name in project.trained if project.experiments[name].is_unsized]
    # An experiment has the size of the one that it starts from, so that is settled first.
    for name in *unsized, *(name for name in project.trained if name not in unsized):
        # An experiment's own run comes first, and one that is set aside last.
        for run in sorted(found, key=lambda run: (run.is_set_aside, run.experiment != name)):
            experiment, size = project.experiments[name], run.record.settings["size"]
            is_size = size == experiment.size or (
                name in unsized and size in experiment.family.presets
            )
            if run.record.settings["model"] != experiment.family.label or not is_size:
                continue
            if (
                preset := _preset_of(run, experiment.family)
            ) is None or run.stage not in experiment.trainings:
                continue
            with suppress(VoxloomError):  # the config may have outgrown that preset
                sized = sizes | {name: size} if name in unsized else sizes
                is_same = (preset, size) == (experiment.preset, experiment.size)
                trial = project if is_same else build(pins | {name: preset}, sized)
                if _continues(trial, name, run) and not (
                    name in unsized and sizer.has_outgrown(trial, name, run)
                ):
                    project, pins[name], sizes = trial, preset, sized
                    break
        if name in unsized and name not in pins:
            sizes[name] = sizer.for_new_run(project, name)
        if name in unsized[-1:] and any(project.experiments[n].size != sizes[n] for n in sizes):
            project = build(pins, sizes)
    return project


def _preset_of(run: runs.Run, family: Family) -> Preset | None:
    if run.record.preset:
        return Preset.from_json(run.record.preset)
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
