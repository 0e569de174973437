"""All that Voxloom needs of Snakemake and its Slurm plugins beyond their documented interface.

No other module touches Snakemake's `workflow` object. Each assumption is checked when a run starts,
so that a release that breaks one stops with a message, and does not skip a job or drop a retry.
"""

import dis
import os
import subprocess
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from types import CodeType, SimpleNamespace
from typing import Any, NamedTuple

from snakemake.logging import logger

from voxloom.util.errors import VoxloomError

TESTED = {"snakemake": "9.27.2", "snakemake-executor-plugin-slurm-jobstep": "0.6.1"}
_SLURM_CONF = ("SLURM_CONF", "SLURM_CONF_SERVER")
_JOBSTEP = "snakemake_executor_plugin_slurm_jobstep"
_TRIGGERS = ("params_changed", "input_changed", "code_changed")
# From a failed job's outputs and its rule's `retries`: is it retried? None leaves it to the rule.
RetryPolicy = Callable[[list[Path], int], bool | None]


class TargetFlags(NamedTuple):
    """The rules and paths on the command line, by Snakemake's names for them."""

    targets: list[str]
    until: list[str]
    forcerun: list[str]
    forcetargets: bool
    forceall: bool


class Snakemake:
    """One invocation of Snakemake: its flags, and the ways in which Voxloom steers it."""

    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        with _assuming("the Snakefile can read the command line's flags"):
            output = workflow.output_settings
            self.is_main: bool = workflow.is_main_process  # or else it runs inside a cluster job
            self.is_dry_run, self.is_quiet = bool(output.dryrun), bool(output.quiet)
            self.shows_jobs = bool(output.dryrun or output.printshellcmds or output.verbose)
            self.folder = Path(workflow.basedir)
            self.config: dict[str, Any] = workflow.config
            self.config_files = [Path(file) for file in workflow.overwrite_configfiles]
            self.config_overrides = dict(workflow.config_settings.config or {})
            self._default_resources = workflow.resource_settings.default_resources or {}
            self.is_on_slurm = "on_slurm" in self._default_resources
        if self.is_main:
            check_assumptions()
        if self.is_on_slurm or not self.is_main:
            keep_slurm_conf(self.is_main)

    def default_resource(self, name: str) -> Callable[..., Any] | None:
        """The profile's value for a resource, as a function of a job's wildcards."""
        if name not in self._default_resources:
            return None
        return lambda *args, **job: self._default_resources[name].evaluate(*args, **job).value

    # What follows is known only once Snakemake has read all rules.

    @property
    def retries(self) -> int:
        return self._workflow.execution_settings.retries

    def target_flags(self) -> TargetFlags:
        flags = self._workflow.dag_settings
        words = ([*map(str, named)] for named in (flags.targets, flags.until, flags.forcerun))
        return TargetFlags._make([*words, flags.forcetargets, flags.forceall])

    def has_rule_for(self, path: Path) -> bool:
        return any(rule.is_producer(str(path)) for rule in self._workflow.rules if rule.output)

    def force(self, outputs: Iterable[Path]) -> None:
        """As `--forcerun` does, but without making them targets."""
        self._workflow.dag.forcefiles.update(map(str, outputs))

    def ignore_rule_changes(self, is_ours: Callable[[Path], bool]) -> None:
        """An upgrade edits our rules, which must rerun nothing. `--rerun-triggers` would also turn
        the check off for users' rules."""

        def unless_ours(has_changed: Callable[..., Any], job: Any, file: Any = None) -> Any:
            return () if any(map(is_ours, _outputs(job))) else has_changed(job, file)

        metadata = self._workflow.persistence
        for trigger in _TRIGGERS:
            setattr(metadata, trigger, partial(unless_ours, getattr(metadata, trigger)))

    def pending_requests(self) -> list[tuple[str, dict[str, Any]]]:
        """The rule and the resources of each job of a dry run."""
        jobs = self._workflow.dag.needrun_jobs(exclude_finished=False)  # as a dry run's all are
        return [(job.rule.name, dict(job.resources.items())) for job in jobs]

    def pending_outputs(self) -> list[Path]:
        """Of the jobs that are about to run, for whatever reason."""
        return [path for job in self._workflow.dag.needrun_jobs() for path in _outputs(job)]

    def set_retry_policy(self, policy: RetryPolicy) -> None:
        """Snakemake has only a fixed number of retries for a rule."""
        _set_retry_policy(self._workflow.scheduler, policy)


def keep_slurm_conf(is_main: bool) -> None:
    """Without it, Slurm's commands fail at sites whose config is not in /etc. Both plugins remove
    it with the variables that describe the outer job, and have no setting for that."""
    # The executor removes every `SLURM_` variable if it finds itself in a job, so it must not.
    if is_main and "SLURM_JOB_ID" in os.environ:
        for name in [name for name in os.environ if name.startswith("SLURM_")]:
            if name not in _SLURM_CONF:
                del os.environ[name]
    if not (kept := {name: os.environ[name] for name in _SLURM_CONF if name in os.environ}):
        return

    def popen(command: str, **options: Any) -> Any:
        options["env"] = (options.get("env") or dict(os.environ)) | kept
        return subprocess.Popen(command, **options)

    with _assuming("Slurm's job steps are started by `subprocess.Popen`"):
        jobstep: Any = import_module(_JOBSTEP)
        _require_uses(jobstep.Executor.run_job, "subprocess.Popen")
    if not is_main:
        jobstep.subprocess = SimpleNamespace(**vars(subprocess) | {"Popen": popen})


def _outputs(job: Any) -> list[Path]:
    return list(map(Path, job.output))


def _set_retry_policy(scheduler: Any, policy: RetryPolicy) -> None:
    """While the scheduler handles a failure, the rule's number is one that gives our answer."""
    handle_error = scheduler._handle_error

    def handle_by_policy(failed: Any, *args: Any, **options: Any) -> None:
        with ExitStack() as undo:
            for job in failed.jobs if failed.is_group() else [failed]:
                retries = job.rule.restart_times
                if (is_retried := policy(_outputs(job), retries)) is not None:
                    undo.callback(setattr, job.rule, "restart_times", retries)
                    job.rule.restart_times = failed.attempt if is_retried else 0
            handle_error(failed, *args, **options)

    scheduler._handle_error = handle_by_policy


def check_assumptions() -> None:
    """Retries are tried out on Snakemake's code. The rest is checked by the names that it uses."""
    with _assuming("Voxloom can decide whether a failed job is submitted again"):
        cases = [(True, 1), (True, 50), (False, 1)]
        if any(_is_retried(answer, attempt) != answer for answer, attempt in cases):
            raise ValueError("the scheduler decided otherwise")
        _require_names(_find("workflow", "Workflow"), "scheduler")
        _require_names(_find("settings.types", "ExecutionSettings"), "retries")
    with _assuming("a job runs if its output is in `DAG.forcefiles`"):
        _require_names(_find("workflow", "Workflow"), "dag")
        _require_uses(_find("dag", "DAG").update_needrun, "self.forcefiles")
    with _assuming("an edit to a rule is found by `Persistence.params_changed` and its like"):
        _require_names(_find("workflow", "Workflow"), "persistence")
        _require_names(_find("persistence.file", "FilePersistence"), *_TRIGGERS)
        _require_uses(_find("dag", "DAG").update_needrun, *(f"persistence.{t}" for t in _TRIGGERS))
    with _assuming("the targets, the rules and the pending jobs can be listed"):
        _require_names(_find("settings.types", "DAGSettings"), *TargetFlags._fields)
        _require_names(_find("workflow", "Workflow"), "rules")
        _require_names(_find("rules", "Rule"), "is_producer")
        _require_names(_find("dag", "DAG"), "needrun_jobs")
        _require_names(_find("jobs", "Job"), "resources")
    with _assuming("a profile's default resources can be evaluated"):
        _require_names(_find("resources", "Resource"), "evaluate", "value")


def _is_retried(answer: bool, attempt: int) -> bool:
    """Fails a mock job in Snakemake's own code, under a policy that gives `answer`."""
    from unittest.mock import Mock

    scheduler_class = _find("scheduling.job_scheduler", "JobScheduler")
    job_class = _find("jobs", "Job")
    _require_names(job_class, "is_group", "attempt", "output")
    job = Mock(output=[], attempt=attempt, is_group=lambda: False)
    type(job).restart_times = job_class.restart_times  # each mock has a class of its own
    job.rule = _find("rules", "Rule")("probe", Mock(), 0, "")
    job.rule.workflow.remote_execution_settings.preemptible_rules.is_preemptible = lambda _: False
    job.rule.restart_times = 1
    scheduler = Mock(_toerror=[job])
    scheduler._handle_error = partial(scheduler_class._handle_error, scheduler)
    _set_retry_policy(scheduler, lambda outputs, retries: answer)
    with ExitStack() as undo:
        undo.callback(setattr, logger, "disabled", logger.disabled)
        logger.disabled = True  # it would announce the restart
        scheduler_class._error_jobs(scheduler)
    return job.attempt > attempt


def _find(module: str, name: str) -> Any:
    return getattr(import_module(f"snakemake.{module}"), name)


def _require_names(owner: Any, *names: str) -> None:
    if lacking := set(names) - set(dir(owner)):
        raise AttributeError(f"there is no `{min(lacking)}`")


def _require_uses(function: Any, *expressions: str) -> None:
    """Looks in its bytecode for expressions such as `self.jobs`."""

    def loaded_by(code: CodeType) -> str:
        names = (str(step.argval) for step in dis.get_instructions(code) if "LOAD" in step.opname)
        inner = (loaded_by(part) for part in code.co_consts if isinstance(part, CodeType))
        return ".".join(["", *names, *inner, ""])

    loaded = loaded_by(function.__code__)
    for expression in expressions:
        if f".{expression}." not in loaded:
            raise AttributeError(f"`{function.__name__}` does not use `{expression}`")


@contextmanager
def _assuming(assumption: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # whatever a changed internal raises
        tested = " ".join(f"{package}=={release}" for package, release in TESTED.items())
        raise VoxloomError(
            f"Voxloom cannot run with this Snakemake, {version('snakemake')}. It assumes that "
            f"{assumption}, but {error}. No job was started. Install the releases that it was "
            f"tested with: pip install {tested}"
        ) from error
