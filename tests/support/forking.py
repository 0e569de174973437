"""Runs Voxloom's and Snakemake's real commands in forks of this process, which has imported them.

A workflow starts dozens of processes, and a test of many edits would spend minutes on imports.
"""

import gc
import importlib
import logging
import os
import pkgutil
import shlex
import signal
import subprocess
import sys
import traceback
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import snakemake.cli

from support.workspace import Workspace, environment
from voxloom import jobs
from voxloom.audio.fbank import Fbank
from voxloom.cli import app
from voxloom.config.feature_stores import audio_files
from voxloom.launch import fork_client
from voxloom.project import project

MAINS = {"voxloom": app.main, "snakemake": snakemake.cli.main}


@cache
def warm_up():
    for module in pkgutil.iter_modules(jobs.__path__):
        importlib.import_module(f"voxloom.jobs.{module.name}")
    for name in "snakemake.workflow", "snakemake.executors.local", "voxloom.workflow.session":
        importlib.import_module(name)
    Fbank(16000, 16)(np.zeros(800, np.float32))


def _module_and_arguments(args, shell):
    words = shlex.split(args.rpartition("exec ")[2]) if shell and "-m voxloom" in args else args
    if isinstance(words, list) and words[:2] == [sys.executable, "-m"] and words[2] in MAINS:
        return words[2], list(map(str, words[3:]))
    return None


def _has_autograd_threads():
    """A fork of a process that has them cannot run a backward pass."""
    for name in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):  # the thread has ended
            if name.read_text().startswith("pt_autograd"):
                return True
    return False


class Popen(subprocess.Popen):
    def _execute_child(self, args, *rest):
        # As in CPython's subprocess.py.
        _, _, _, _, cwd, env, _, _, shell, *pipes = rest[:15]
        if not (found := _module_and_arguments(args, shell)) or _has_autograd_threads():
            return super()._execute_child(args, *rest)
        warm_up()
        if pid := os.fork():
            self.pid, self._child_created = pid, True
            return self._close_pipe_fds(*pipes)
        code = 1
        try:
            _become_a_new_process(cwd, env, pipes[0], pipes[3], pipes[5])
            sys.argv = [found[0], *found[1]]
            MAINS[found[0]]()
            code = 0
        except SystemExit as ending:
            code = ending.code or 0
            if isinstance(code, str):
                print(code, file=sys.stderr)
                code = 1
        except BaseException:
            traceback.print_exc()
        finally:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(code)


def _become_a_new_process(cwd, env, *streams):
    gc.freeze()
    for number, stream in enumerate(streams):
        if stream != -1:
            os.dup2(stream, number)
    sys.stdout, sys.stderr = (open(n, "w", 1, "utf-8", closefd=False) for n in (1, 2))  # noqa: SIM115
    os.chdir(cwd or ".")
    if env is not None:
        variables = dict(env)
        os.environ.clear()
        os.environ.update(variables)
    os.environ[fork_client.ADDRESS] = ""  # this process is the fork server of every test
    signal.set_wakeup_fd(-1)
    for name in "", "voxloom":
        logging.getLogger(name).handlers = []
    if hub := sys.modules.get("huggingface_hub.constants"):
        importlib.reload(hub)  # it reads the environment once
    if torch := sys.modules.get("torch"):  # or autograd's threads race to rebuild its thread pool
        torch.set_num_threads(torch.get_num_threads())
    audio_files.cache_clear()
    project._listing_key.cache_clear()
    subprocess.Popen = Popen


class ForkingWorkspace(Workspace):
    def start(self, command, **options):
        if options.get("fault"):  # an interpreter reads it as it starts
            return super().start(command, **options)
        return Popen(
            list(map(str, command)),
            cwd=self.folder,
            env=environment(**options),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def snakemake_command(self, *arguments):
        # One core, because a fork cannot use the threads of this process.
        return super().snakemake_command(*arguments, "--cores", "1")
