"""Which jobs must run, and why. Snakemake is told, and `status` and the report show it."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from voxloom.config.paths import RunPaths
from voxloom.families.model_folder import CRITIC, SAME_JOB_SECONDS, WEIGHTS, own_files
from voxloom.project import runs
from voxloom.project.project import Project
from voxloom.project.sweeps import leaderboards
from voxloom.training.provenance import Provenance, provenance_path, validated_steps
from voxloom.training.run_folder import is_running
from voxloom.training.run_record import NOT_RECORDED, RunRecord
from voxloom.util.errors import VoxloomError
from voxloom.util.files import Record
from voxloom.workflow.graph import Graph, Job, job_id
from voxloom.workflow.integrity import damaged_results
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
        self._records = Records(project.paths, may_write=is_real)
        self._changes: dict[str, str | None] = {}
        self._damaged: dict[str, list[Path]] = {}
        self._due: dict[str, Due | None] = {}

    def upgrade_runs(self) -> None:
        """Bring earlier releases' run records up to date while their inputs are still there."""
        for name in self.project.trained:
            for stage in self.project.experiments[name].trainings:
                self._upgrade_record(name, stage)
                self._add_provenance(name, stage)

    def _upgrade_record(self, name: str, stage: str) -> None:
        """Format 1 knew its first weights by whole files, which are about to be saved anew."""
        run = runs.own_run(self.project, name, stage)
        if not run or run.record.format > 1 or is_running(run.paths):
            return
        with suppress(OSError, VoxloomError):  # its data is not prepared
            if run.record.matches(now := runs.wanted_record(self.project, name, stage)):
                inputs = now.inputs | {"noise": NOT_RECORDED}
                replace(now, inputs=inputs, end=run.record.end).write(run.paths)

    def _add_provenance(self, name: str, stage: str) -> None:
        """To a model that an earlier release saved, while its records still vouch for it."""
        project, paths = self.project, self.project.paths.run(name, stage)
        training, average = self.training(name, stage), self._average(name)
        if provenance_path(paths).exists() or not _is_saved_after_training(paths):
            return
        as_then = replace(average, undeclared=[])  # that release saved no `trained_on`
        if not self._records.path(average).exists() or self._own_cause(as_then, has_inputs=False):
            return
        train, record = project.experiments[name].train_of(stage), RunRecord.read(paths)
        if not record:  # it went with the checkpoints
            has_data = all(read.path.exists() for read in training.inputs)
            if not has_data or self._own_cause(training, has_inputs=False):
                return
            end = {"step": max(validated_steps(paths), default=1), "length": runs.length_of(train)}
            record = replace(runs.wanted_record(project, name, stage), end=end)
        # A run that has begun again has no end, and one that has gone on has no `finished.json`.
        if not record.end or (paths.identity.exists() and not paths.finished.exists()):
            return
        steps = {*runs.likely_averaged(paths, record.end["step"], train), *paths.saved_steps()}
        model = project.paths.model(name)
        files = [model / file for file in own_files(model) if file in (WEIGHTS, CRITIC)]
        provenance = Provenance(record, sorted(steps), runs.averaging_of(train), files)
        provenance.write(provenance_path(paths))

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
        experiment, average = self.project.experiments[name], self._average(name)
        others = (self.training(name, other) for other in experiment.trainings if other != stage)
        is_saved_again = (
            any(map(self._judge_alone, others))
            or not self._records.path(average).exists()
            or self._own_cause(average, has_inputs=False)
        )
        paths, train = self.project.paths.run(name, stage), experiment.train_of(stage)
        if is_saved_again and runs.lacks_checkpoints(paths, train):
            return Due(runs.NO_CHECKPOINTS, False, job)
        return None

    def _judge_alone(self, job: Job) -> Due | None:
        earlier = [due for own in self.graph.needs(job) if (due := self.due(own))]
        if changed := next((due for due in earlier if due.is_change), None):
            return changed
        return self._own_cause(job, has_inputs=not earlier) or next(iter(earlier), None)

    def _own_cause(self, job: Job, has_inputs: bool) -> Due | None:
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
            self._damaged[job.id] = list(damaged_results(job, self._records.path(job), self.effort))
        return self._damaged[job.id]

    def _average(self, name: str) -> Job:
        return self.graph.jobs[job_id("average", name)]

    def _is_finished_by_its_model(self, name: str, stage: str) -> bool:
        """Whether a training whose record holds needs no `finished.json`, which went with its
        checkpoints."""
        paths = self.project.paths.run(name, stage)
        if paths.saved_steps() or not self._records.path(self.training(name, stage)).exists():
            return False
        if run := runs.own_run(self.project, name, stage):
            return bool(run.saved_for(self.project.experiments[name].train_of(stage)))
        return not provenance_path(paths).exists() and _is_saved_after_training(paths)

    def _change(self, job: Job, is_whole: bool) -> str | None:
        if self._records.path(job).exists():
            cause = self._records.why_stale(job, self.effort)
            return (cause and job.kind == "train" and self._edits(*job.names)) or cause
        if job.kind == "import_corpus" and job.outputs[0].exists() and not job.outputs[-1].exists():
            return UPGRADED  # format 1 kept no records, and no fingerprints
        return "nothing records what it was made from" if is_whole else None

    def _edits(self, name: str, stage: str) -> str:
        """How the config differs from the training's run, with the defaults spelled out."""
        run = runs.own_run(self.project, name, stage)
        found = runs.changed_settings(self.project, name, stage, run.record) if run else []
        return "; ".join(found[:3])

    def because(self, due: Due, name: str) -> str:
        """The cause, as it bears on this experiment."""
        other = (
            due.origin.names[0] if due.origin.kind in ("train", "average", "copy_model") else name
        )
        return due.cause if other in self.project.twins(name) else f"the model of {other} changes"

    def standings(self) -> dict[str, Record]:
        """Of each sweep, without the scores that are out of date."""
        members = (name for own in self.project.sweeps.values() for name in own)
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
        own = self.project.experiments[name]
        for stage in own.trainings:
            run = runs.own_run(self.project, name, stage)
            if edits := self._edits(name, stage):
                return edits
            if not run or not runs.is_complete(run, own.train_of(stage)):
                training = self.due(self.training(name, stage))
                if training and not due.is_change and (run or training.cause == UNFINISHED):
                    return "its training has not finished"
        return self.because(due, name) if due.is_change else None

    def training(self, name: str, stage: str) -> Job:
        return self.graph.jobs[job_id("train", name, stage)]

    def data_due(self, name: str, stage: str) -> Due | None:
        """Why the training's inputs are not ready. Until they are, their content is unknown."""
        found = [
            due for own in self.graph.needs(self.training(name, stage)) if (due := self.due(own))
        ]
        return max(found, key=lambda due: due.is_change, default=None)

    @cached_property
    def _runs(self) -> list[runs.Run]:
        return list(runs.all_runs(self.project))

    def spare_runs(self, name: str, stage: str) -> list[runs.Run]:
        return runs.spare_runs(self.project, name, stage, self._runs)

    def resumable(self, name: str, stage: str) -> runs.Run | None:
        """The run that this training would go on from, as far as can be told yet."""
        project, own = self.project, runs.own_run(self.project, name, stage)
        spare = self.spare_runs(name, stage)
        if not self.data_due(name, stage):
            return runs.choose(
                project, name, stage, runs.wanted_record(project, name, stage), own, spare
            )
        is_usable = own and own.is_usable(project.experiments[name].train_of(stage))
        is_own = is_usable and own and own.record.settings == project.run_settings(name, stage)
        settings = runs.data_settings(project, name)
        alike = (run for run in spare if run.record.data_settings in ({}, settings))
        return own if is_own else next(alike, None)

    @cached_property
    def reused(self) -> dict[str, str]:
        """Trainings that need no trainer: each one's id, and the twin that trains for it, or ""
        where a finished run is taken over."""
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

        def progress(twin: str) -> int:
            run = runs.own_run(self.project, twin, stage)
            is_usable = run and run.is_usable(self.project.experiments[twin].train_of(stage))
            return run.reached if run and is_usable and run.record.settings == settings else 0

        twins = self.project.twins(name)
        return max(twins, key=progress) if len(twins) > 1 else name


def _is_saved_after_training(paths: RunPaths) -> bool:
    """For a model with no provenance: one that is older than the metrics is an earlier run's."""
    try:
        saved = (paths.experiment / "model" / WEIGHTS).stat().st_mtime
        return paths.metrics.stat().st_mtime <= saved + SAME_JOB_SECONDS
    except OSError:
        return False
