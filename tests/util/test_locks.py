"""Locks end with their holder, with and without `flock`, and whichever host held them."""

import errno
import fcntl
import os
import subprocess
import sys
import time

import pytest

from support.workspace import wait_until
from voxloom.config.paths import RunPaths
from voxloom.training import run_folder
from voxloom.util import locks
from voxloom.util.errors import VoxloomError
from voxloom.workflow.recovery import clear_abandoned_locks

LEASE_SECONDS = 1.5
ON_ANOTHER_HOST = f"""
import errno, fcntl, socket, sys
from pathlib import Path
from voxloom.util import locks
from voxloom.workflow.recovery import clear_abandoned_locks

def refuse(*_):
    raise OSError(errno.ENOSYS, "Function not implemented")

socket.gethostname = lambda: "another-node"
locks.LEASE_SECONDS = {LEASE_SECONDS}
if sys.argv[2] == "no flock":
    fcntl.flock = refuse
folder = Path(sys.argv[1])
clear_abandoned_locks(folder)
with locks.locked(folder / ".lock"):
    print("held", flush=True)
    sys.stdin.read()
"""


def start_holder(folder, monkeypatch, file_system):
    def refuse(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    if file_system == "no flock":
        monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setattr(locks, "LEASE_SECONDS", LEASE_SECONDS)
    monkeypatch.setattr(run_folder, "LOCK_WAIT_SECONDS", 0.5)
    command = [sys.executable, "-c", ON_ANOTHER_HOST, folder, file_system]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    holder = subprocess.Popen(command, text=True, **pipes)
    assert holder.stdout.readline() == "held\n", holder.stderr.read()
    return holder


@pytest.mark.parametrize("file_system", ["flock", "no flock"])
def test_a_trainings_lock_lasts_exactly_as_long_as_its_job(tmp_path, monkeypatch, file_system):
    run = RunPaths(tmp_path)
    with start_holder(tmp_path, monkeypatch, file_system) as holder:
        with pytest.raises(VoxloomError, match="Another trainer"), run_folder.locked(run):
            pass
        assert run_folder.is_running(run), "though it has held the lock for longer than a lease"
        holder.kill()
    wait_until(lambda: not run_folder.is_running(run), 10)
    monkeypatch.setattr(run_folder, "LOCK_WAIT_SECONDS", 10)
    with run_folder.locked(run):
        assert run_folder.is_running(run)
    assert not run_folder.is_running(run)


def test_without_flock_only_a_dead_snakemakes_locks_are_cleared(tmp_path, monkeypatch):
    exits = []
    monkeypatch.setattr("atexit.register", exits.append)

    def is_cleared():
        clear_abandoned_locks(tmp_path)
        exits.pop()()
        return not (tmp_path / "locks").exists()

    with start_holder(tmp_path, monkeypatch, "no flock") as holder:
        (tmp_path / "locks").mkdir()
        assert not is_cleared()
        holder.kill()
    time.sleep(LEASE_SECONDS + 0.1)
    assert is_cleared()


def test_a_job_that_lost_its_lease_stops(tmp_path, monkeypatch):
    with start_holder(tmp_path, monkeypatch, "no flock") as holder:
        locks.lease_file(tmp_path / ".lock").unlink()
        assert holder.wait(30) == 1 and "lost its lock" in holder.stderr.read()
