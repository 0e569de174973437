"""Facts about this machine. They are plain data, so that each check can be tested on a record."""

import importlib.metadata
import os
import platform
import resource
import shutil
import subprocess
import sysconfig
import warnings
from dataclasses import dataclass, field
from pathlib import Path

from voxloom.launch import gpus
from voxloom.util.files import free_bytes


@dataclass(frozen=True)
class Gpu:
    """One GPU, as nvidia-smi reports it."""

    name: str
    capability: tuple[int, int]
    memory_gb: float
    driver: str


@dataclass(frozen=True)
class Machine:
    """The hardware, torch build and system limits that the checks read."""

    torch: str
    cuda: str | None  # the version that torch was built with
    architectures: list[str]  # those that torch has kernels for, such as sm_80 or compute_90
    gpus: list[Gpu]
    cores: int
    shared_memory_gb: float
    open_files: int
    free_disk_gb: float
    versions: dict[str, str] = field(default_factory=dict)
    has_slurm_gpus: bool = False  # whether or not the driver shows them
    cuda_fault: str | None = None  # why torch cannot start CUDA; empty if it can, None if not tried
    compiler_fault: str = ""  # why Triton could not build its launcher


def look(output: Path) -> Machine:
    """Inspect this machine. Free disk space is measured at `output`."""
    import torch

    shared = Path("/dev/shm")
    # `get_arch_list` is empty where torch finds no GPU, which is when it matters.
    flags = getattr(torch._C, "_cuda_getArchFlags", lambda: "")() or ""
    versions = {"python": platform.python_version(), "system": platform.platform()}
    versions |= {name: importlib.metadata.version(name) for name in ("voxloom", "snakemake")}
    listed, from_slurm = list_gpus(), gpus.given_by_slurm()
    return Machine(
        torch=str(torch.__version__),
        cuda=torch.version.cuda,
        architectures=flags.split(),
        gpus=listed,
        cores=len(os.sched_getaffinity(0)),
        shared_memory_gb=shutil.disk_usage(shared).total / 1e9 if shared.is_dir() else 0,
        open_files=resource.getrlimit(resource.RLIMIT_NOFILE)[0],
        free_disk_gb=free_bytes(output) / 1e9,
        versions=versions,
        has_slurm_gpus=from_slurm,
        cuda_fault=_cuda_fault() if from_slurm or gpus.visible() else None,
        compiler_fault=compiler_fault(),
    )


def _cuda_fault() -> str:
    import torch

    with warnings.catch_warnings(record=True) as said:  # torch gives its reason only as a warning
        warnings.simplefilter("always")
        if torch.cuda.is_available():
            return ""
    if not torch.version.cuda:
        return "it was built without CUDA"
    return str(said[0].message).partition(". ")[0] if said else "CUDA finds no driver or no device"


def compiler_fault() -> str:
    """Looks where Triton's `runtime/build.py` does."""
    named = os.environ.get("CC")
    if not any(map(shutil.which, [named] if named else ["gcc", "clang"])):
        return f"CC is {named}, which is no program" if named else "there is no gcc or clang"
    scheme = sysconfig.get_default_scheme().replace("posix_local", "posix_prefix")
    header = Path(sysconfig.get_paths(scheme)["include"], "Python.h")
    return "" if header.is_file() else f"there is no {header}"


def list_gpus() -> list[Gpu]:
    if not (visible := gpus.visible()):
        return []
    query = "--query-gpu=uuid,name,compute_cap,memory.total,driver_version"
    listing = _output_of("nvidia-smi", query, "--format=csv,noheader,nounits") or ""
    found = []
    for line in listing.splitlines():
        uuid, name, capability, mebibytes, driver = line.split(", ")
        if uuid in visible and mebibytes.isdigit():
            major, minor = map(int, capability.split("."))
            found.append(Gpu(name, (major, minor), int(mebibytes) / 1024, driver))
    return found


def _output_of(*command: str) -> str | None:
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=20, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout


def sinfo() -> str | None:
    return _output_of("sinfo", "--noheader", "--exact", "--format=%R|%G|%c|%m|%l")
