"""The rules' inputs, through which Snakemake runs exactly the jobs that the schedule finds due.

Snakemake goes by file times and by its metadata in `.snakemake/`, and Voxloom by content. So a job
that is due is forced, and the inputs of any other are marked `ancient`.
"""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from snakemake.io import ancient

from voxloom.project.loading import Reused
from voxloom.util.remote import is_url
from voxloom.workflow.graph import Graph
from voxloom.workflow.job import Job, job_id
from voxloom.workflow.schedule import Schedule
from voxloom.workflow.snakemake_adapter import Snakemake

Patterns = Mapping[str, Path | list[Path]]
UNNAMED = "other"  # an input that fits none of its rule's patterns, such as a user's rule's output


class RuleInputs:
    """Takes each job's inputs from the graph, and names them by the patterns in its rule."""

    def __init__(
        self, snakemake: Snakemake, graph: Graph, schedule: Schedule | None, reused: Reused
    ) -> None:
        """There is no `schedule` inside a cluster job, which runs whatever it was given."""
        self._snakemake, self._graph, self._schedule = snakemake, graph, schedule
        self._reused = reused
        self._follows_user: dict[str, bool] = {}

    def named(
        self, job: Job, patterns: Patterns, wildcards: Mapping[str, str]
    ) -> dict[str, list[str]]:
        paths, is_ancient = self._paths(job)
        inputs: dict[str, list[str]] = {name: [] for name in patterns}
        for path in map(str, dict.fromkeys(paths)):
            names = (name for name in patterns if _fits(path, patterns[name], wildcards))
            flagged = ancient(path) if is_ancient else path
            inputs.setdefault(next(names, UNNAMED), []).append(flagged)
        return inputs

    def is_made_by_a_users_rule(self, path: Path) -> bool:
        if is_url(path) or set("{}") & set(str(path)) or path in self._graph.makers:
            return False
        return self._snakemake.has_rule_for(path)

    def _paths(self, job: Job) -> tuple[list[Path], bool]:
        """The job's inputs, and whether their times are to be ignored."""
        read = [*self._graph.declared_inputs(job), *self._made_by_user(job)]
        after = list(job.after)
        if trainer := self._reused.get(job.id):
            shared = self._graph.jobs[job_id("train", trainer, job.names[1])]
            # One that is finished, and whose checkpoints were deleted, has no output to wait for.
            if shared.outputs[0].exists() or self._is_due(shared):
                after += shared.outputs
        if is_due := self._is_due(job):
            self._snakemake.force(job.outputs)
        # Only Snakemake knows whether a user's rule will run, so after one it decides too.
        if is_due or self._is_after_a_users_rule(job):
            return read + after, False
        # Without `after`: Snakemake would overlook forced jobs behind this one if that ran.
        return read, True

    def _is_due(self, job: Job) -> bool:
        return bool(self._schedule and self._schedule.due(job))

    def _made_by_user(self, job: Job) -> list[Path]:
        if job.kind != "import_corpus":
            return []
        corpus, source = job.names
        lists = self._graph.project.config.corpora[corpus].sources[source]
        return list(filter(self.is_made_by_a_users_rule, lists))

    def _is_after_a_users_rule(self, job: Job) -> bool:
        if job.id not in self._follows_user:
            earlier = map(self._is_after_a_users_rule, self._graph.needs(job))
            self._follows_user[job.id] = bool(self._made_by_user(job)) or any(earlier)
        return self._follows_user[job.id]


def _fits(path: str, patterns: Path | list[Path], wildcards: Mapping[str, str]) -> bool:
    """The job's own wildcards must have their values, and the rest may have any."""
    for pattern in patterns if isinstance(patterns, list) else [patterns]:
        if found := _regex(pattern).fullmatch(path):
            values = found.groupdict().items()
            if all(wildcards.get(name, value) == value for name, value in values):
                return True
    return False


@cache
def _regex(pattern: Path) -> re.Pattern[str]:
    return re.compile(re.sub(r"\\{(\w+)\\}", r"(?P<\1>[^/]+)", re.escape(str(pattern))))
