"""One `snakemake` invocation: its config, its commands, and what it does first and last."""

import atexit
import gc
import logging
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from snakemake.exceptions import WorkflowError
from snakemake.io import unpack

from voxloom.config.cluster import PROFILE, Cluster
from voxloom.config.load import load
from voxloom.families.model_folder import kept_start
from voxloom.launch import fork_server
from voxloom.migrate.results import upgrade_runs
from voxloom.project.loading import NAME_KEY, config_name, frozen, load_project, read_frozen
from voxloom.project.project import Project
from voxloom.project.references import CONFIG
from voxloom.project.sweeps import format_leaderboard
from voxloom.scoring.summary import score_line
from voxloom.util import hashing, terminal
from voxloom.util.errors import VoxloomError, explain_os_error
from voxloom.util.files import read_json, remove, write_json
from voxloom.workflow import recovery, sources, targets
from voxloom.workflow.console import Console
from voxloom.workflow.explain_reruns import explain_reruns
from voxloom.workflow.follower import Follower
from voxloom.workflow.graph import Graph
from voxloom.workflow.job import job_id
from voxloom.workflow.protection import protect_outputs
from voxloom.workflow.relocation import Location
from voxloom.workflow.resources import Requests
from voxloom.workflow.rule_inputs import RuleInputs
from voxloom.workflow.schedule import Schedule
from voxloom.workflow.slurm_summary import summary
from voxloom.workflow.snakemake_adapter import Snakemake

# Slurm hands the environment to each job, whose own Snakemake reads the Snakefile again.
SETTINGS_VARIABLE = "VOXLOOM_SETTINGS"


class Session:
    """What the rules ask about the project. `workflow` is Snakemake's."""

    # With `exec`, a signal meets the job, which saves, and not a shell, which exits.
    voxloom = f"exec {shlex.quote(sys.executable)} -m voxloom"
    settings: Path  # the frozen config that every job reads

    def __init__(self, workflow: Any) -> None:
        gc.freeze()  # or the collector goes through all of Snakemake's imports, again and at exit
        self._console, self._forced, self._has_flags = Console(), targets.Forced(), False
        self._schedule: Schedule | None = None
        self._follower: Follower | None = None
        with self._shown_plainly():
            self._snakemake = snakemake = Snakemake(workflow)
            self._console.is_brief = snakemake.is_main and not snakemake.shows_jobs
            if not snakemake.is_main and (settings := os.environ.get(SETTINGS_VARIABLE)):
                # As it was submitted, however the config has been edited since.
                self.settings = Path(settings)
                self.project, self.reused = read_frozen(self.settings)
                self.graph = Graph(self.project)
            else:
                self._read_config()
            self.requests = Requests(self.graph, snakemake)
        self._inputs = RuleInputs(snakemake, self.graph, self._schedule, self.reused)
        snakemake.config["extra"] = self.project.config.extra

    def _read_config(self) -> None:
        snakemake = self._snakemake
        # Snakemake would merge `--configfile` into config.yaml, so the files are read here.
        files = snakemake.config_files or [CONFIG]
        config, cluster = load_project(files, snakemake.config_overrides).config, None
        if snakemake.is_on_slurm:
            cluster = config.cluster or load(Cluster, [snakemake.folder / PROFILE])
        self.project = project = Project(config.model_copy(update={"cluster": cluster}))
        if is_real := snakemake.is_main and not snakemake.is_dry_run:
            recovery.clear_abandoned_locks(Path(".snakemake"))
            if project.paths.settings("").parent.is_dir():
                recovery.remove_partial_files(project.paths, snakemake.is_on_slurm)
                Location(project.paths).update()
        self._schedule = Schedule(project, is_real)
        if is_real:
            upgrade_runs(self._schedule)
        self.graph, self.reused = self._schedule.graph, self._schedule.reused
        self._frozen = frozen(project, self.reused)
        self._frozen[NAME_KEY] = config_name(files)
        self.settings = project.paths.settings(hashing.key(self._frozen))
        os.environ[SETTINGS_VARIABLE] = str(self.settings)

    def inputs_of(self, job: str, /, **patterns: Path | list[Path]) -> Any:
        """A rule's input function. `job` is the job's kind and names, which may hold wildcards."""

        def inputs(wildcards: Any) -> dict[str, list[str]]:
            values = dict(wildcards.items())
            words = job.format(**values)
            if not (found := self.graph.jobs.get(job_id(*words.split()))):
                raise WorkflowError(f"This config has no job `{words}`.")
            with self._shown_plainly():
                if not self._has_flags:
                    self._read_flags()
                return self._inputs.named(found, patterns, values)

        return unpack(inputs)

    def _read_flags(self) -> None:
        """Snakemake has them only once it has read all rules, and asks for the first input."""
        snakemake, self._has_flags = self._snakemake, True
        snakemake.ignore_rule_changes(self.graph.makers.__contains__)
        if not self._schedule:
            return
        flags = snakemake.target_flags()
        forced = flags.forcerun + flags.targets * flags.forcetargets
        self._forced = targets.Forced.asked_for(self.graph, forced, flags.forceall)
        self._schedule.force(self._forced.jobs)
        words = flags.until or (flags.targets and flags.targets + flags.forcerun)
        wanted = targets.jobs_needed(self.graph, words) if words else None
        for line in explain_reruns(self._schedule, wanted) if snakemake.is_main else ():
            print(line, file=sys.stderr)
        if snakemake.is_dry_run:
            for problem in sources.missing(self.project, self._inputs.is_made_by_a_users_rule):
                print(f"A real run would stop here. {problem}", file=sys.stderr)
            if snakemake.is_on_slurm:  # no hook runs after a dry run
                atexit.register(self._print_requests)

    def _print_requests(self) -> None:
        with suppress(WorkflowError):  # the dry run has failed, and has said why
            for line in summary(self._snakemake.pending_requests()):
                print(line)

    def results(self, target: str) -> list[Path]:
        return targets.results(self.graph, target)

    def start(self) -> None:
        """Before the first job. It is not called in a dry run, or with nothing to do."""
        if not self._snakemake.is_main:
            return
        paths = self.project.paths
        with self._shown_plainly():
            for problem in sources.missing(self.project, self._inputs.is_made_by_a_users_rule):
                raise VoxloomError(problem)
            write_json(self.settings, self._frozen)
            Location(paths).update()
            remove(paths.failures)
            self._forced.tell_jobs(paths)
            self._protect_outputs()
        self._snakemake.set_retry_policy(self.requests.should_retry)
        self._console.start(self.project, self._snakemake.is_quiet)
        if not self.project.config.cluster:
            fork_server.start()
        if self.project.config.track:
            self._follower = Follower(self.settings, paths.log("track"))

    def _protect_outputs(self) -> None:
        makers = filter(None, map(self.graph.makers.get, self._snakemake.pending_outputs()))
        jobs = [self.graph.jobs[name] for name in sorted({job.id for job in makers})]
        logger, handler = logging.getLogger("voxloom"), terminal.Handler()
        logger.addHandler(handler)  # Snakemake's process has none
        try:
            protect_outputs(self.project, jobs, self._frozen[NAME_KEY])
        finally:
            logger.removeHandler(handler)

    def succeed(self) -> None:
        if not self._snakemake.is_main:
            return
        self._console.stop()
        self._print_new_scores()
        sweeps = self.project.sweeps and Schedule(self.project).standings()
        for sweep, board in sweeps.items():
            if board["winner"] or board["tied"] or not board["corpora"]:
                print(*format_leaderboard(sweep, board), sep="\n")
        if _is_newer(report := self.project.paths.report, than=self.settings):
            name = self._frozen[NAME_KEY]
            page = report if name == CONFIG.stem else self.project.paths.report_of(name)
            print(f"The report is {page}")
        if self._follower:
            self._follower.finish()

    def fail(self) -> None:
        self._console.stop()
        if self._console.is_brief and self.settings.exists():
            self._print_new_scores()
        if self._follower:
            self._follower.finish()
        notes = sorted(self.project.paths.failures.glob("*.txt"), key=lambda n: n.stat().st_mtime)
        # After Snakemake's own last words, and in reverse, so that the first cause is printed last.
        for cause in dict.fromkeys(note.read_text(encoding="utf-8") for note in notes):
            atexit.register(print, f"\n{cause}", file=sys.stderr)

    def _print_new_scores(self) -> None:
        paths = self.project.paths
        for name in self.project.trained:
            scores = (paths.scores(name, split) for split in self.project.scored_splits(name))
            if any(_is_newer(path, self.settings) for path in (paths.model(name), *scores)):
                with suppress(VoxloomError):  # `status` names a damaged file
                    if why := kept_start(paths.model(name)):
                        print(f"{name}: {why}")
        for name in self.project.experiments:
            for split in self.project.scored_splits(name):
                # Another target may have left older scores behind.
                if _is_newer(paths.scores(name, split), than=self.settings):
                    print(score_line(name, split, read_json(paths.scores(name, split))))

    @contextmanager
    def _shown_plainly(self) -> Iterator[None]:
        try:
            yield
        except (VoxloomError, OSError) as error:
            cause = explain_os_error(error) if isinstance(error, OSError) else str(error)
            self._console.cause = cause
            raise WorkflowError(cause) from None


def _is_newer(path: Path, than: Path) -> bool:
    return path.exists() and path.stat().st_mtime >= than.stat().st_mtime
