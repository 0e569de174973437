"""Which jobs must run, and why. Snakemake is told, and `status` and the report show it."""

from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from voxloom.migrate.results import has_model_without_provenance, is_format1_import
from voxloom.project import runs
from voxloom.project.project import Project
from voxloom.project.sweeps import leaderboards
from voxloom.util.files import Record
from voxloom.workflow.graph import Graph
from voxloom.workflow.integrity import damaged_results
from voxloom.workflow.job import Job, job_id
from voxloom.workflow.records import UNFINISHED, UPGRADED, Effort, Records

FORCED = "it is forced"


class Due(NamedTuple):
    """Why a job must run."""

    cause: str
    is_change: bool  # or else a result is only missing, or forced
    origin: Job  # where the cause lies: this job, or one before it


class Schedule:
    """Compares each job's record with the config and the files, when it is first asked about."""

    def __init__(self, project: Project, is_real: bool = False) -> None:
        """A real run checks every file and updates the records. Any other caller only looks."""
        self.project, self.graph = project, Graph(project)
        self.effort = Effort() if is_real else Effort.quick()
        self.forced: frozenset[str] = frozenset()
        self.records = Records(project.paths, may_write=is_real)
        self._changes: dict[str, str | None] = {}
        self._damaged: dict[str, list[Path]] = {}
        self._due: dict[str, Due | None] = {}

    def force(self, jobs: frozenset[str]) -> None:
        self.forced = jobs
        self._due.clear()

    def due(self, job: Job) -> Due | None:
        if job.id not in self._due:
            self._due[job.id] = self._judge(job)
        return self._due[job.id]

    def _judge(self, job: Job) -> Due | None:
        if (due := self._judge_alone(job)) or job.kind != "train":
            return due
        # Snakemake deletes a model before it is saved again. If checkpoints cannot bring it back,
        # the training must run first, to keep it or to set it aside.
        name, stage = job.names
        experiment, average = self.project.experiments[name], self.average(name)
        others = (self.training(name, other) for other in experiment.trainings if other != stage)
        is_saved_again = (
            any(map(self._judge_alone, others))
            or not self.records.path(average).exists()
            or self.direct_cause(average, has_inputs=False)
        )
        paths, train = self.project.paths.run(name, stage), experiment.train_of(stage)
        if is_saved_again and runs.lacks_checkpoints(paths, train):
            return Due(runs.NO_CHECKPOINTS, False, job)
        return None

    def _judge_alone(self, job: Job) -> Due | None:
        earlier = [due for need in self.graph.needs(job) if (due := self.due(need))]
        if changed := next((due for due in earlier if due.is_change), None):
            return changed
        return self.direct_cause(job, has_inputs=not earlier) or next(iter(earlier), None)

    def direct_cause(self, job: Job, has_inputs: bool) -> Due | None:
        """Why it is due, apart from any job before it. `has_inputs`: none of those is due."""
        if damaged := self.damaged(job):
            return Due(f"{damaged[0]} is damaged", False, job)
        missing = next((p for p in (*job.outputs, *job.undeclared) if not p.exists()), None)
        if job.id not in self._changes:
            self._changes[job.id] = self._change(job, is_whole=not missing and has_inputs)
        if cause := self._changes[job.id]:
            return Due(cause, cause != UNFINISHED, job)
        if job.id in self.forced:
            return Due(FORCED, False, job)
        if missing and not (job.kind == "train" and self._is_finished_by_its_model(*job.names)):
            return Due(f"{missing} is missing", False, job)
        return None

    def damaged(self, job: Job) -> list[Path]:
        if job.id not in self._damaged:
            self._damaged[job.id] = list(damaged_results(job, self.records.path(job), self.effort))
        return self._damaged[job.id]

    def average(self, name: str) -> Job:
        return self.graph.jobs[job_id("average", name)]

    def _is_finished_by_its_model(self, name: str, stage: str) -> bool:
        """Whether a training whose record holds needs no `finished.json`, which went with its
        checkpoints."""
        paths = self.project.paths.run(name, stage)
        if paths.saved_steps() or not self.records.path(self.training(name, stage)).exists():
            return False
        if run := runs.own_run(self.project, name, stage):
            return bool(run.saved_for(self.project.experiments[name].train_of(stage)))
        return has_model_without_provenance(paths)

    def _change(self, job: Job, is_whole: bool) -> str | None:
        if self.records.path(job).exists():
            cause = self.records.why_stale(job, self.effort)
            return (cause and job.kind == "train" and self._edits(*job.names)) or cause
        if is_format1_import(job):
            return UPGRADED
        return "nothing records what it was made from" if is_whole else None

    def _edits(self, name: str, stage: str) -> str:
        """How the config differs from the training's run, with the defaults spelled out."""
        run = runs.own_run(self.project, name, stage)
        found = runs.changed_settings(self.project, name, stage, run.record) if run else []
        return "; ".join(found[:3])

    def because(self, due: Due, name: str) -> str:
        """The cause, as it bears on this experiment."""
        is_of_a_model = due.origin.kind in ("train", "average", "copy_model")
        other = due.origin.names[0] if is_of_a_model else name
        if other in self.project.same_training(name):
            return due.cause
        return f"the model of {other} changes"

    def standings(self) -> dict[str, Record]:
        """Of each sweep, without the scores that are out of date."""
        members = (name for names in self.project.sweeps.values() for name in names)
        scored = (name for name in members if "valid" in self.project.scored_splits(name))
        stale = {
            name
            for name in scored
            if self.out_of_date(name, "valid")
            or self.damaged(self.graph.jobs[job_id("score", name, "valid")])
        }
        return leaderboards(self.project, stale)

    def out_of_date(self, name: str, split: str) -> str | None:
        """Why this split's scores, which exist, no longer follow from the config and the data."""
        due = self.due(self.graph.jobs[job_id("score", name, split)])
        if not due or not self.project.paths.scores(name, split).exists():
            return None
        experiment = self.project.experiments[name]
        for stage in experiment.trainings:
            run = runs.own_run(self.project, name, stage)
            if edits := self._edits(name, stage):
                return edits
            if not run or not runs.is_complete(run, experiment.train_of(stage)):
                training = self.due(self.training(name, stage))
                if training and not due.is_change and (run or training.cause == UNFINISHED):
                    return "its training has not finished"
        return self.because(due, name) if due.is_change else None

    def training(self, name: str, stage: str) -> Job:
        return self.graph.jobs[job_id("train", name, stage)]

    def data_due(self, name: str, stage: str) -> Due | None:
        """Why the training's inputs are not ready. Until they are, their content is unknown."""
        found = filter(None, map(self.due, self.graph.needs(self.training(name, stage))))
        return max(found, key=lambda due: due.is_change, default=None)

    @cached_property
    def _runs(self) -> list[runs.Run]:
        return list(runs.all_runs(self.project))

    def spare_runs(self, name: str, stage: str) -> list[runs.Run]:
        return runs.spare_runs(self.project, name, stage, self._runs)

    def resumable(self, name: str, stage: str) -> runs.Run | None:
        """The run that this training would go on from, as far as can be told yet."""
        project, current = self.project, runs.own_run(self.project, name, stage)
        spare = self.spare_runs(name, stage)
        if not self.data_due(name, stage):
            wanted = runs.expected_record(project, name, stage)
            return runs.choose(project, name, stage, wanted, current, spare)
        is_usable = current and current.is_usable(project.experiments[name].train_of(stage))
        if current and is_usable and current.record.settings == project.run_settings(name, stage):
            return current
        settings = runs.data_settings(project, name)
        return next((run for run in spare if run.record.data_settings in ({}, settings)), None)

    @cached_property
    def reused(self) -> dict[str, str]:
        """Trainings that need no trainer: each one's id, and the experiment that trains for it,
        or "" where a finished run is taken over."""
        found = {}
        for name in self.project.trained:
            experiment = self.project.experiments[name]
            for stage in experiment.trainings:
                job = self.training(name, stage)
                if (leader := self.leader(name, stage)) != name:
                    found[job.id] = leader
                elif self.due(job) and not self.data_due(name, stage):
                    run = self.resumable(name, stage)
                    is_other = run and (run.experiment != name or run.is_set_aside)
                    if run and is_other and runs.is_complete(run, experiment.train_of(stage)):
                        found[job.id] = ""
        return found

    def leader(self, name: str, stage: str) -> str:
        """Of the experiments that share a training, the one that has come furthest does it."""
        settings = self.project.run_settings(name, stage)

        def progress(experiment: str) -> int:
            run = runs.own_run(self.project, experiment, stage)
            is_usable = run and run.is_usable(self.project.experiments[experiment].train_of(stage))
            return run.reached if run and is_usable and run.record.settings == settings else 0

        sharing = self.project.same_training(name)
        return max(sharing, key=progress) if len(sharing) > 1 else name
