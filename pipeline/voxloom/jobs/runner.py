"""Runs one job with its log, records what it read, and notes the cause of a failure."""

import importlib
import json
import logging
import os
import pkgutil
import re
import sys
import traceback
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from voxloom import jobs
from voxloom.families.registry import BUILT_IN, family_class
from voxloom.project.loading import read_frozen
from voxloom.project.project import Project
from voxloom.util import hashing
from voxloom.util.errors import UnfitMachineError, VoxloomError, did_you_mean, explain_os_error
from voxloom.util.files import read_json, remove, write_text
from voxloom.util.plugins import load_object
from voxloom.workflow.fingerprints import Fingerprint
from voxloom.workflow.graph import Graph
from voxloom.workflow.job import job_id
from voxloom.workflow.records import Records
from voxloom.workflow.resources import unfit_note
from voxloom.workflow.targets import Forced

KINDS = {module.name for module in pkgutil.iter_modules(jobs.__path__)} - {"runner"}
# Not TMPDIR, which many sites point at shared scratch.
LOCAL_DISKS = (Path("/tmp"), Path("/var/tmp"))
KERNEL_CACHES = {"TRITON_CACHE_DIR": "triton", "TORCHINDUCTOR_CACHE_DIR": "inductor"}


@dataclass(frozen=True)
class Context:
    """What a job is run with."""

    project: Project
    settings: Path  # the frozen config that `project` came from
    threads: int
    twin: str | None = None  # for a training that needs no trainer, as in `Reused`
    forced: str = ""  # the invocation's token, if the job must redo its work whatever is stored
    inputs: list[Fingerprint] = field(default_factory=list)


def add_log_file(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # Opened at the first line, and for appending: a training's processes share one log.
    handler = logging.FileHandler(path, encoding="utf-8", delay=True)
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logging.getLogger("voxloom").addHandler(handler)


def run_job(kind: str, settings: Path, names: list[str], threads: int, log: Path | None) -> None:
    if kind not in KINDS:
        raise VoxloomError(f'There is no job "{kind}". {did_you_mean(kind, KINDS)}')
    project, reused = read_frozen(settings)
    note = project.paths.failures / f"{kind}-{hashing.key(names)}.txt"
    try:
        if log:
            add_log_file(log)
            log.touch()
        remove(note)
        keep_on_this_node()
        run = importlib.import_module(f"voxloom.jobs.{kind}").run
        if kind == "rank":  # a process of the `train` job, which keeps the record
            run(Context(project, settings, threads), *names)
            return
        every = Graph(project).jobs
        if not (job := every.get(job_id(kind, *names))):
            hint = did_you_mean(job_id(kind, *names), (i for i in every if i.startswith(kind)))
            raise VoxloomError(f"{settings} has no job {job_id(kind, *names)}. {hint}")
        records = Records(project.paths, may_write=True)
        inputs = records.begin(job)
        forced = Forced.as_told()
        token = forced.token if job.id in forced.jobs else ""
        run(Context(project, settings, threads, reused.get(job.id), token, inputs), *names)
        records.finish(job, inputs, threads)
    except Exception as error:
        message = _message(error, kind, names, log)
        with suppress(OSError):  # the disk may be what failed
            if log:
                with log.open("a", encoding="utf-8") as file:
                    details = "" if isinstance(error, VoxloomError) else traceback.format_exc()
                    file.write(f"{details}{message}\n")
            write_text(note, message)
            if isinstance(error, UnfitMachineError):
                write_text(unfit_note(project.paths, kind), message)
        raise VoxloomError(message) from error


def _message(error: Exception, kind: str, names: list[str], log: Path | None) -> str:
    if isinstance(error, VoxloomError):
        return str(error)
    if isinstance(error, OSError):
        return explain_os_error(error)
    if not log:
        traceback.print_exc()
    return (
        f"The job `{' '.join([kind, *names])}` failed with {type(error).__name__}: {error}. That "
        f"is a fault in Voxloom or its environment; the traceback is in {log or 'the lines above'}."
    )


def import_for(kind: str = "", model: str = "") -> None:
    """For the fork server: import what a job of this kind needs for this model."""
    if kind in KINDS:
        keep_on_this_node()
        job = importlib.import_module(f"voxloom.jobs.{kind}")
        if hasattr(job, "backend_for") and model in BUILT_IN:  # a user's code is run by jobs only
            load_object((family := family_class(model)).backend)
            for module in family.late_imports:
                importlib.import_module(module)


def preload(arguments: list[str]) -> None:
    """For the fork server: import what `voxloom job KIND SETTINGS NAME ...` would."""
    if len(arguments) < 3 or arguments[1] not in KINDS:
        return
    model = ""
    # The job may be of no experiment; and it says itself what is wrong with its settings.
    with suppress(OSError, ValueError, LookupError):
        model = read_json(Path(arguments[2]))["config"]["experiments"][arguments[3]]["model"]
    import_for(arguments[1], model)
    with suppress(OSError, ValueError, LookupError, ImportError):
        corpora = json.dumps(read_json(Path(arguments[2]))["config"]["corpora"])
        for scheme in set(re.findall(r'"([a-z0-9]+)://', corpora)):
            importlib.import_module("fsspec").get_filesystem_class(scheme)
    if "numba" in sys.modules:
        _start_numba()


@cache
def _start_numba() -> None:
    """It imports most of itself at the first call of a kernel, even of one that is cached."""
    sys.modules["numba"].njit(lambda: None)()


def keep_on_this_node() -> None:
    """Point Triton's and Inductor's caches at a local disk, unless the user has placed them.

    In a shared home, ranks that compile at once would break them.
    """
    for disk in LOCAL_DISKS:
        with suppress(OSError):
            folder = disk / f"voxloom-kernels-{os.getuid()}"
            folder.mkdir(mode=0o700, exist_ok=True)
            # Code is loaded from there, so it must be ours, on a mount that lets code run.
            forbids_code = os.statvfs(folder).f_flag & getattr(os, "ST_NOEXEC", 0)
            if folder.lstat().st_uid == os.getuid() and not forbids_code:
                for variable, name in KERNEL_CACHES.items():
                    os.environ.setdefault(variable, str(folder / name))
                return
