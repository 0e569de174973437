"""What Voxloom assumes of Snakemake's internals holds, and a release that breaks it is noticed."""

import inspect
import os
import sys
import textwrap

import pytest
import snakemake_executor_plugin_slurm_jobstep as jobstep
from snakemake.dag import DAG
from snakemake.jobs import Job
from snakemake.rules import Rule
from snakemake.scheduling.job_scheduler import JobScheduler

from support.workspace import ROOT
from voxloom.util.errors import VoxloomError
from voxloom.workflow import snakemake_adapter
from voxloom.workflow.snakemake_adapter import TESTED, check_assumptions

RETRIES = "whether a failed job is submitted again"


def edit(monkeypatch, owner, method, old, new):
    """As a later release might."""
    source = textwrap.dedent(inspect.getsource(getattr(owner, method)))
    assert old in source
    scope = dict(vars(sys.modules[owner.__module__]))
    exec(source.replace(old, new), scope)
    monkeypatch.setattr(owner, method, scope[method])


def test_the_assumptions_hold_for_the_pinned_releases():
    check_assumptions()
    pinned = (ROOT / "envs/constraints.txt").read_text().split()
    assert all(f"{package}=={release}" in pinned for package, release in TESTED.items())


@pytest.mark.parametrize(
    ("owner", "method", "old", "new", "assumption"),
    [
        (JobScheduler, "_handle_error", "> job.attempt - 1", ">= job.attempt - 1", RETRIES),
        (JobScheduler, "_handle_error", "> job.attempt - 1", "> job.attempt", RETRIES),
        (JobScheduler, "_error_jobs", "self._handle_error(", "self._on_error(", RETRIES),
        (DAG, "update_needrun", "self.forcefiles", "self.forced_files", "DAG.forcefiles"),
        (DAG, "update_needrun", "persistence.code_changed", "has_new_code", "an edit to a rule"),
    ],
)
def test_a_changed_method_is_noticed(monkeypatch, owner, method, old, new, assumption):
    edit(monkeypatch, owner, method, old, new)
    with pytest.raises(VoxloomError, match=f"{assumption}.*pip install snakemake==9"):
        check_assumptions()


def test_retries_that_no_longer_come_from_the_rule_are_noticed(monkeypatch):
    monkeypatch.setattr(Job, "restart_times", property(lambda job: 1))
    with pytest.raises(VoxloomError, match=RETRIES):
        check_assumptions()


def test_the_same_comparison_turned_round_keeps_the_retries(monkeypatch):
    old, new = "job.restart_times > job.attempt - 1", "job.attempt <= job.restart_times"
    edit(monkeypatch, JobScheduler, "_handle_error", old, new)
    check_assumptions()


@pytest.mark.forks
def test_a_run_stops_on_the_message_before_any_job(workspace):
    snakefile = workspace.folder / "Snakefile"
    removal = f"from {Rule.__module__} import Rule\ndel Rule.is_producer\n"
    snakefile.write_text(removal + snakefile.read_text())
    last = workspace.snakemake(ok=False).splitlines()[-1]
    assert last.startswith("Voxloom cannot run with this Snakemake") and "`is_producer`" in last
    assert not workspace.results.exists()


def test_a_changed_job_step_is_noticed(monkeypatch):
    edit(monkeypatch, jobstep.Executor, "run_job", "subprocess.Popen", "start_step")
    with pytest.raises(VoxloomError, match="job steps"):
        snakemake_adapter.keep_slurm_conf(is_main=True)


def test_slurm_conf_is_kept_when_snakemake_itself_is_a_job(monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setenv("SLURM_NTASKS", "1")
    snakemake_adapter.keep_slurm_conf(is_main=True)
    assert [name for name in os.environ if name.startswith("SLURM_")] == ["SLURM_CONF"]
