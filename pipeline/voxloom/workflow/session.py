"""One `snakemake` invocation: its config, its commands, and what it does first and last."""

import atexit
import os
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from snakemake.exceptions import WorkflowError

from voxloom.config.cluster import PROFILE, Cluster
from voxloom.config.load import load
from voxloom.project.loading import NAME_KEY, config_name, frozen, load_project, read_frozen
from voxloom.project.project import Project
from voxloom.project.references import CONFIG
from voxloom.project.sweeps import format_leaderboard
from voxloom.scoring.summary import score_line
from voxloom.util import hashing
from voxloom.util.errors import VoxloomError, explain_os_error
from voxloom.util.files import read_json, remove, write_json
from voxloom.workflow import follow, leftovers, locks, slurm_conf, sources, targets
from voxloom.workflow.graph import Graph, job_id
from voxloom.workflow.relocation import Location
from voxloom.workflow.resources import Requests
from voxloom.workflow.schedule import Schedule
from voxloom.workflow.screen import Screen
from voxloom.workflow.steering import Steering

# Slurm hands the environment to each job, whose own Snakemake reads the Snakefile again.
SETTINGS_VARIABLE = "VOXLOOM_SETTINGS"


class Session:
    """What the rules ask about the project. `workflow` is Snakemake's."""

    def __init__(self, workflow: Any) -> None:
        self._workflow, self._screen = workflow, Screen(workflow)
        self._follower: follow.Follower | None = None
        self._schedule: Schedule | None = None
        with self._shown_plainly():
            if not workflow.is_main_process and (settings := os.environ.get(SETTINGS_VARIABLE)):
                # As it was submitted, however the config has been edited since.
                self._settings = Path(settings)
                self.project, self.reused = read_frozen(self._settings)
                self.graph = Graph(self.project)
                slurm_conf.keep_inside_a_job()
            else:
                self._decide()
            self.requests = Requests(self.graph, workflow)
        self._steering = Steering(workflow, self.graph, self._schedule, self.reused)
        workflow.config["extra"] = self.project.config.extra

    def _decide(self) -> None:
        workflow = self._workflow
        # Snakemake would merge `--configfile` into config.yaml, so the files are read here.
        files = [Path(file) for file in workflow.overwrite_configfiles] or [CONFIG]
        overrides = dict(workflow.config_settings.config or {})
        config = load_project(files, overrides).config
        on_slurm = "on_slurm" in (workflow.resource_settings.default_resources or ())
        cluster = (
            config.cluster or load(Cluster, [Path(workflow.basedir) / PROFILE])
            if on_slurm
            else None
        )
        if on_slurm and workflow.is_main_process:
            slurm_conf.keep_when_submitting()
        self.project = project = Project(config.model_copy(update={"cluster": cluster}))
        is_real = workflow.is_main_process and not workflow.output_settings.dryrun
        if is_real:
            locks.clear_if_abandoned(Path(".snakemake"))
            if project.paths.settings("").parent.is_dir():
                leftovers.remove_all(project.paths, on_slurm)
                Location(project.paths).update()
        self._schedule = Schedule(project, is_real)
        if is_real:
            self._schedule.upgrade_runs()
        self.graph, self.reused = self._schedule.graph, self._schedule.reused
        self._frozen = frozen(project, self.reused)
        self._frozen[NAME_KEY] = config_name(files)
        self._settings = project.paths.settings(hashing.key(self._frozen))
        os.environ[SETTINGS_VARIABLE] = str(self._settings)

    def inputs(self, kind: str, *wildcards: str) -> Callable[[Any], list[Any]]:
        """A rule's input function. `wildcards` name the job."""
        return lambda found: self.inputs_of(kind, *(found[name] for name in wildcards))

    def inputs_of(self, kind: str, *names: str) -> list[Any]:
        if not (job := self.graph.jobs.get(job_id(kind, *names))):
            raise WorkflowError(f"This config has no job `{' '.join([kind, *names])}`.")
        with self._shown_plainly():
            return self._steering.inputs(job)

    def results(self, target: str) -> list[Path]:
        return targets.results(self.graph, target)

    def command(self, job: str, *names: str) -> str:
        """A rule's shell line. `names` may hold `{wildcards.x}`, which never need quoting."""
        words = shlex.join([sys.executable, "-m", "voxloom", "job", job, str(self._settings)])
        # `exec`, so that a signal meets the job, which saves, and not a shell, which exits.
        return " ".join(["exec", words, *names, "--threads {threads} --log {log:q}"])

    def start(self) -> None:
        if not self._workflow.is_main_process:
            return
        with self._shown_plainly():
            for problem in sources.missing(self.project, self._steering.is_made_by_a_users_rule):
                raise VoxloomError(problem)
            write_json(self._settings, self._frozen)
            Location(self.project.paths).update()
            remove(self.project.paths.failures)
            self._steering.forced.tell_jobs(self.project.paths)
            self._steering.protect_outputs(self._frozen[NAME_KEY])
        self._screen.start(self.project.paths.progress)
        if self.project.config.cluster:
            self._follower = follow.Follower(self.project)

    def succeed(self) -> None:
        if not self._workflow.is_main_process:
            return
        self._stop_following()
        self._print_new_scores()
        sweeps = self.project.sweeps and Schedule(self.project).standings()
        for sweep, standing in sweeps.items():
            if standing["winner"] or standing["tied"] or not standing["corpora"]:
                print(*format_leaderboard(sweep, standing), sep="\n")
        if _is_newer(report := self.project.paths.report, than=self._settings):
            name = self._frozen[NAME_KEY]
            own = report if name == CONFIG.stem else self.project.paths.report_of(name)
            print(f"The report is {own}")

    def fail(self) -> None:
        self._stop_following()
        if self._screen.is_brief and self._settings.exists():
            self._print_new_scores()
        notes = sorted(self.project.paths.failures.glob("*.txt"), key=lambda n: n.stat().st_mtime)
        # After Snakemake's own last words, and in reverse, so that the first cause is printed last.
        for cause in dict.fromkeys(note.read_text(encoding="utf-8") for note in notes):
            atexit.register(print, f"\n{cause}", file=sys.stderr)

    def _print_new_scores(self) -> None:
        paths = self.project.paths
        for name in self.project.experiments:
            for split in self.project.scored_splits(name):
                # Another target may have left older scores behind.
                if _is_newer(paths.scores(name, split), than=self._settings):
                    print(score_line(name, split, read_json(paths.scores(name, split))))

    def _stop_following(self) -> None:
        if self._follower:
            self._follower.stop()
        self._screen.stop()

    @contextmanager
    def _shown_plainly(self) -> Iterator[None]:
        try:
            yield
        except (VoxloomError, OSError) as error:
            cause = explain_os_error(error) if isinstance(error, OSError) else str(error)
            self._screen.cause = cause
            raise WorkflowError(cause) from None


def _is_newer(path: Path, than: Path) -> bool:
    return path.exists() and path.stat().st_mtime >= than.stat().st_mtime
