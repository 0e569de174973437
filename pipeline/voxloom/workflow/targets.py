"""The results behind each target, and the jobs that a command line asks for or forces."""

import os
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from voxloom.config.paths import Paths, SearchPaths
from voxloom.project.project import Project
from voxloom.util.files import read_json, write_json
from voxloom.workflow.graph import Graph, model_files
from voxloom.workflow.job import Job, job_id

# Each target, and the jobs that it adds to the target before it.
STEPS = {
    "manifests": (
        *("download", "segment", "left_out", "import_corpus", "rejected", "check_corpus"),
        *("draw_splits", "transcribe_shard", "audit", "label", "keep_labels", "manifest"),
        *("correct", "quality", "utterances"),
    ),
    "prepare": (
        *("fetch", "codec", "features", "codes", "tokens", "punctuate", "filter", "language_model"),
    ),
    "train": ("train", "average", "copy_model", "search"),
    "evaluate": ("decode", "score", "deploy"),
    "report": ("report",),
}
# Not in a job's settings, because Snakemake reads its flags only after the rules. Slurm hands the
# environment on to each job.
FORCED_VARIABLE, FORMAT = "VOXLOOM_FORCED", 1


def jobs_up_to(graph: Graph, target: str) -> list[Job]:
    last = list(STEPS).index("report" if target == "all" else target)
    kinds = {kind for step in list(STEPS.values())[: last + 1] for kind in step}
    return [job for job in graph.jobs.values() if job.kind in kinds]


def results(graph: Graph, target: str) -> list[Path]:
    """A training is reached through its model, because its checkpoints may have been deleted."""
    jobs = (job for job in jobs_up_to(graph, target) if job.kind != "train")
    return [path for job in jobs for path in job.outputs]


def aliases(project: Project) -> dict[str, list[Path]]:
    """Result paths that are not declared outputs, and the outputs that come with them."""
    found = {}
    for name, experiment in project.experiments.items():
        model = project.paths.model(name)
        search = [SearchPaths(model).settings] * project.saves_search(name)
        found[str(model)] = model_files(model) + search
        if experiment.is_trained:  # the stages' metrics are joined when the model is saved
            found[str(project.paths.run(name).metrics)] = model_files(model)
        for run in (project.paths.run(name, stage) for stage in experiment.trainings):
            found |= {str(run.metrics): [run.finished], str(run.checkpoints): [run.finished]}
    return found


def jobs_named(graph: Graph, words: Iterable[str]) -> dict[str, list[Job]]:
    """The jobs that each rule name or path on the command line stands for, without those that it
    only depends on. A word that names something of the user's own has none."""
    found, known = {}, aliases(graph.project)
    by_path = {path.absolute(): job for path, job in graph.makers.items()}
    for word in words:
        paths, kinds = known.get(word.rstrip("/"), [Path(word)]), STEPS.get(word, ())
        found[word] = [job for job in graph.jobs.values() if word == job.rule or job.kind in kinds]
        found[word] += [by_path[path.absolute()] for path in paths if path.absolute() in by_path]
    return found


def jobs_needed(graph: Graph, words: Iterable[str]) -> set[str] | None:
    """The ids of all jobs that these targets need, or None if one of them is the user's own."""
    named = jobs_named(graph, words)
    for word in named.keys() & STEPS.keys():
        named[word] = jobs_up_to(graph, word)
    if not all(named.values()):
        return None
    return graph.upstream(job for jobs in named.values() for job in jobs)


class Forced(NamedTuple):
    """The jobs that `--forcerun` and `--force` name. They redo their work, whatever is stored."""

    jobs: frozenset[str] = frozenset()
    token: str = ""  # of the invocation, so that the retry of a forced training resumes

    @classmethod
    def asked_for(cls, graph: Graph, words: list[str], forces_all: bool) -> "Forced":
        named = (job for jobs in jobs_named(graph, words).values() for job in jobs)
        jobs = list(graph.jobs.values() if forces_all else named)
        trainings = (job.names for job in jobs if job.kind == "train")
        shared = (
            job_id("train", other, stage)
            for name, stage in trainings
            for other in graph.project.same_training(name)
        )
        return cls(frozenset([*(job.id for job in jobs), *shared]), uuid.uuid4().hex)

    def tell_jobs(self, paths: Paths) -> None:
        os.environ.pop(FORCED_VARIABLE, None)
        if self.jobs:
            path = paths.log("forced", self.token).with_suffix(".json")
            write_json(path, {"format": FORMAT, "jobs": sorted(self.jobs), "token": self.token})
            os.environ[FORCED_VARIABLE] = str(path.absolute())

    @classmethod
    def as_told(cls) -> "Forced":
        if not (path := os.environ.get(FORCED_VARIABLE)):
            return cls()
        about = read_json(Path(path))
        return cls(frozenset(about["jobs"]), about["token"])
