"""A job that the fork server runs cannot be told from one that runs by itself."""

import json
import os
import signal
import stat
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE

import psutil
import pytest

from support.workspace import Workspace, wait_until
from voxloom.launch.fork_client import ADDRESS
from voxloom.launch.fork_server import THREAD_LIMITS

SESSION = f"""
import os, sys
from voxloom.launch import fork_server
fork_server.start()
print(os.environ["{ADDRESS}"], flush=True)
sys.stdin.read()
"""


def _catches(status, number):
    return int(status.partition("SigCgt:")[2].split()[0], 16) >> (number - 1) & 1


class Session:
    """Stands in for Snakemake. Its jobs are those of probe/sitecustomize.py."""

    def __init__(self):
        folders = Path(__file__).with_name("probe"), *os.environ.get("PYTHONPATH", "").split(":")
        self.variables = os.environ | dict.fromkeys(THREAD_LIMITS, "1")
        self.variables["PYTHONPATH"] = ":".join(map(str, filter(None, folders)))
        self.variables.pop(ADDRESS, None)
        self.started = []
        self.process = self._start("-c", SESSION)
        self.variables[ADDRESS] = self.process.stdout.readline().strip()
        self.folder = Path(self.variables[ADDRESS]).parent
        (self.server,) = psutil.Process(self.process.pid).children()

    def _start(self, *arguments, variables=None, **options):
        pipes = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE, "text": True}
        variables = self.variables | (variables or {})
        command = [sys.executable, *arguments]
        # Tests that run in a shell's background inherit an ignored SIGINT.
        options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)
        process = subprocess.Popen(command, env=variables, process_group=0, **pipes, **options)
        self.started.append(process)
        return process

    def job(self, action, kind="rejected", **options):
        """The client, and what its job says of itself."""
        client = self._start("-m", "voxloom", "job", kind, "settings.json", action, **options)
        facts = json.loads(client.stdout.readline())
        if facts["pid"] != client.pid and action in ("wait", "count"):  # until it forwards signals
            status = Path(f"/proc/{client.pid}/status")
            wait_until(lambda: _catches(status.read_text(), signal.SIGCONT))
        return client, facts

    def is_forked(self, action="end", **options):
        client, facts = self.job(action, **options)
        assert client.wait() == 0
        return facts["pid"] != client.pid


@pytest.fixture
def session():
    session = Session()
    yield session
    for process in reversed(session.started):
        process.kill()
        process.communicate()


def have_ended(*pids):
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                return False
    return True


def test_a_job_has_its_clients_folder_variables_streams_and_status(session, tmp_path):
    assert stat.S_IMODE(session.folder.stat().st_mode) == 0o700
    variables = {"CUDA_VISIBLE_DEVICES": "3", "VOXLOOM_NOTE": "caf\udce9", "TMPDIR": str(tmp_path)}
    client, facts = session.job("echo", cwd=tmp_path, variables=variables)
    assert facts["pid"] != client.pid and facts["cwd"] == str(tmp_path)
    assert facts["variables"].items() >= (session.variables | variables).items()
    assert client.communicate("hello\n")[1] == "HELLO\n" and client.returncode == 7
    assert "VOXLOOM_NOTE" not in session.job("end")[1]["variables"]


def test_a_job_has_the_threads_of_a_new_process(session):
    for threads in "2", "1", "999":
        limits = dict.fromkeys(THREAD_LIMITS, threads)
        client, forked = session.job("threads", "decode", variables=limits)
        alone = session.job("threads", "decode", variables=limits | {ADDRESS: ""})[1]
        assert forked["pid"] != client.pid
        assert (forked["torch"], forked["blas"]) == (alone["torch"], alone["blas"])
    assert session.server.num_threads() == 1


def test_no_jobs_imports_ask_for_cuda():
    check = """
import torch
torch._C._cuda_getDeviceCount = torch._C._cuda_init = torch.cuda.is_available = lambda: exit(1)
from voxloom.families.registry import BUILT_IN, family_class
from voxloom.jobs import runner
for kind in runner.KINDS:
    runner.preload(["job", kind, "settings.json"])
for model in BUILT_IN:
    runner.load_object(family_class(model).backend)
"""
    subprocess.run([sys.executable, "-c", check], check=True)


def test_a_job_that_a_fork_would_change_runs_by_itself(session):
    assert not session.is_forked(variables={"HF_HOME": "elsewhere"})
    assert not session.is_forked(variables={"SLURM_JOB_ID": "12"})
    assert not session.is_forked(variables={"OMP_NUM_THREADS": "2,1"})
    assert not session.is_forked(umask=0o137)
    assert session.is_forked()
    assert not session.is_forked("start-a-thread")
    assert not session.is_forked(), "a server with a thread forks no more"


@pytest.mark.parametrize(
    ("number", "status"),
    [(signal.SIGTERM, -signal.SIGTERM), (signal.SIGKILL, -signal.SIGKILL), (signal.SIGINT, 130)],
)
def test_a_signal_to_the_client_or_the_job_ends_both(session, number, status):
    for target in "client", "job":
        client, facts = session.job("wait")
        monitor = psutil.Process(facts["pid"]).ppid()
        os.kill(client.pid if target == "client" else facts["pid"], number)
        assert client.wait(60) == status
        wait_until(lambda pids=(facts["pid"], facts["child"], monitor): have_ended(*pids))


def test_ctrl_c_reaches_the_job_once_and_ctrl_z_suspends_it(session):
    client, facts = session.job("count")
    os.killpg(client.pid, signal.SIGINT)
    assert client.stdout.readline() == "interrupted\n"
    os.killpg(client.pid, signal.SIGTSTP)
    both = [psutil.Process(pid) for pid in (client.pid, facts["pid"])]
    wait_until(lambda: all(process.status() == psutil.STATUS_STOPPED for process in both))
    os.killpg(client.pid, signal.SIGCONT)
    assert client.communicate("on\n", timeout=60) == ("", "ON\n")


def test_a_job_dies_with_its_monitor(session):
    client, facts = session.job("echo")
    psutil.Process(facts["pid"]).parent().kill()
    assert client.wait() == -signal.SIGKILL
    wait_until(lambda: have_ended(facts["pid"]))


@pytest.mark.parametrize("killed", ["process", "server"])
def test_jobs_outlive_snakemake_and_the_server_and_nothing_is_left(session, killed):
    client, facts = session.job("echo")
    monitor = psutil.Process(facts["pid"]).ppid()
    getattr(session, killed).kill()
    wait_until(lambda: not session.folder.exists() or have_ended(session.server.pid))
    assert not session.is_forked()
    assert client.communicate("on\n")[1] == "ON\n" and client.returncode == 7
    session.process.communicate()
    wait_until(lambda: have_ended(session.server.pid, monitor) and not session.folder.exists())


@pytest.mark.slow
def test_a_run_gives_the_same_bytes_with_the_server_and_without(tmp_path, monkeypatch):
    def results(name):
        workspace = Workspace.create(tmp_path / name)
        snakemake = workspace.start(workspace.snakemake_command("--cores", "2"))
        status = workspace.paths("asr").live / "rank-0.json"
        wait_until(lambda: status.exists() or snakemake.poll() is not None)
        command = psutil.Process(json.loads(status.read_bytes())["pid"]).cmdline()
        output = snakemake.communicate()[0]
        assert snakemake.returncode == 0, output
        paths = workspace.project.paths
        files = paths.model("asr") / "model.safetensors", paths.scores("asr", "test")
        return "--fork-server" in command, [file.read_bytes() for file in files]

    is_forked, forked = results("forked")
    monkeypatch.setenv(ADDRESS, "")
    assert is_forked and results("alone") == (False, forked)


@pytest.mark.long
@pytest.mark.parametrize(
    ("fault", "message"),
    [("SIGKILL", "was killed by SIGKILL while computing at step 3"), ("hang", "hung for")],
)
def test_the_post_mortem_of_a_forked_rank(prepared, fault, message):
    prepared.config["experiments"]["asr"]["train"]["stall_minutes"] = 0.1
    assert message in prepared.snakemake("train", fault=f"{fault}:0:3", ok=False)
    assert fault != "hang" or "faulty_add" in prepared.paths("asr").stderr.read_text()
