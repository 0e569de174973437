"""Checks that a machine is fit for training. Each problem comes with its fix."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from voxloom.config.cluster import Cluster, NodeType
from voxloom.config.train import Train
from voxloom.launch.machine import Gpu, Machine
from voxloom.launch.supervisor import parse_time_left
from voxloom.util.errors import count

# The first CUDA that knows each compute capability, and the first driver that runs each CUDA.
FIRST_CUDA = {(7, 0): (9, 0), (7, 5): (10, 0), (8, 0): (11, 0), (8, 6): (11, 1), (8, 9): (11, 8)}
FIRST_CUDA |= {(9, 0): (11, 8), (10, 0): (12, 8), (12, 0): (12, 8)}
FIRST_DRIVER = {11: 450, 12: 525, 13: 580}
MIN_CORES_PER_GPU, MIN_SHARED_GB, MIN_FILES, MIN_DISK_GB, MIN_LINK = 4, 1, 1024, 2, 2
UPGRADE_TORCH = "Install a current torch: pip install --upgrade torch"
FOR_OLD_GPUS = "Install torch's CUDA 12.6 build, from pytorch.org/get-started/locally."
FOR_OLD_DRIVERS = (
    "With an older one, install torch's CUDA 12.6 build, from pytorch.org/get-started/locally."
)


class Finding(NamedTuple):
    """The result of one check: what was found and, for a problem, how to fix it (`cure`)."""

    check: str
    level: Literal["ok", "warning", "error"]
    found: str
    cure: str = ""


def _ok_or_warning(is_fine: bool, check: str, found: str, cure: str) -> Finding:
    return Finding(check, "ok", found) if is_fine else Finding(check, "warning", found, cure)


def quick_findings(machine: Machine, trainings: Sequence[Train]) -> Iterator[Finding]:
    """The checks that are fast enough to run at the start of every training too."""
    of_gpus = list(_of_gpus(machine, trainings))
    yield from of_gpus
    # Whatever else keeps torch from the GPU, such as a container that was started without it.
    if machine.cuda_fault and all(finding.level != "error" for finding in of_gpus):
        yield _unusable(machine)
    if machine.gpus:
        yield compiler(machine)
    gpus, cores = len(machine.gpus), machine.cores
    yield _ok_or_warning(
        cores >= MIN_CORES_PER_GPU * gpus,
        "cores",
        f"{count(cores, 'CPU core')} for {count(gpus, 'GPU')}",
        f"Give each GPU {MIN_CORES_PER_GPU}: one launches its kernels, and others read data.",
    )
    yield _ok_or_warning(
        gpus < 2 or machine.shared_memory_gb >= MIN_SHARED_GB,
        "shared memory",
        f"/dev/shm holds {machine.shared_memory_gb:.2f} GB",
        "NCCL needs more. Start the container with --shm-size=2g or --ipc=host.",
    )
    yield _ok_or_warning(
        machine.open_files >= MIN_FILES,
        "open files",
        f"the limit is {machine.open_files:,}",
        "Raise it: ulimit -n 4096",
    )
    yield _ok_or_warning(
        machine.free_disk_gb >= MIN_DISK_GB,
        "disk",
        f"{machine.free_disk_gb:,.1f} GB are free for the results",
        "Free some (`voxloom clean`), or move `output`. `voxloom plan` says what is needed.",
    )


def _of_gpus(machine: Machine, trainings: Sequence[Train]) -> Iterator[Finding]:
    for gpu in dict.fromkeys(machine.gpus):
        yield _build(machine, gpu)
        if machine.cuda:
            yield _driver(machine, machine.cuda, gpu)
        yield _bf16(gpu, any(train.precision == "bf16" for train in trainings))


def _unusable(machine: Machine) -> Finding:
    whose = "the GPU that Slurm gave this job" if machine.has_slurm_gpus else "this machine's GPU"
    found = f"torch {machine.torch} cannot use {whose} ({machine.cuda_fault})"
    if not machine.cuda:
        return Finding("gpu", "error", found, UPGRADE_TORCH)
    cure = (
        "Run nvidia-smi there. A container needs --nv or --gpus, and this torch needs driver "
        f"{_least_driver(machine.cuda)} or later. {FOR_OLD_DRIVERS}"
    )
    return Finding("gpu", "error", found, cure)


def compiler(machine: Machine) -> Finding:
    if not machine.compiler_fault:
        return Finding("compiler", "ok", "there are a C compiler and Python.h")
    return Finding(
        "compiler",
        "warning",
        f"{machine.compiler_fault}, which Triton's GPU kernels and `compile: true` need",
        "Install gcc and Python's headers (apt install build-essential python3-dev), load the "
        "site's gcc module, or use envs/environment.yaml.",
    )


def _build(machine: Machine, gpu: Gpu) -> Finding:
    build, (major, minor) = f"torch {machine.torch}", gpu.capability
    named = f"the {gpu.name} (sm_{major}{minor})"
    if not machine.cuda:
        found = f"{build} has no CUDA, so {named} is idle"
        return Finding("torch build", "error", found, UPGRADE_TORCH)
    kernels: dict[str, list[tuple[int, int]]] = {"sm": [], "compute": []}
    for kind, number in re.findall(r"(sm|compute)_(\d+)", " ".join(machine.architectures)):
        kernels[kind].append(divmod(int(number), 10))
    # Binary kernels run on later cards of their major version; PTX is compiled for any later one.
    has_binary = any(built[0] == major and built <= gpu.capability for built in kernels["sm"])
    if not has_binary and not any(built <= gpu.capability for built in kernels["compute"]):
        is_dropped = all(built > gpu.capability for built in kernels["sm"])
        found = f"{build} has no kernels for {named}"
        return Finding("torch build", "error", found, FOR_OLD_GPUS if is_dropped else UPGRADE_TORCH)
    cuda = tuple(map(int, machine.cuda.split(".")[:2]))
    if not has_binary or cuda < FIRST_CUDA.get(gpu.capability, cuda):
        found = f"{build} (CUDA {machine.cuda}) is older than {named}: it runs, but may be slow"
        return Finding("torch build", "warning", found, UPGRADE_TORCH)
    return Finding("torch build", "ok", f"{build} has kernels for {named}")


def _least_driver(cuda: str) -> int:
    return FIRST_DRIVER.get(int(cuda.partition(".")[0]), 0)


def _driver(machine: Machine, cuda: str, gpu: Gpu) -> Finding:
    least = _least_driver(cuda)
    found = f"driver {gpu.driver}, and torch's CUDA {cuda} needs {least} or later"
    if int(gpu.driver.partition(".")[0]) >= least:
        return Finding("driver", "ok", found)
    if machine.cuda_fault == "":  # as with NVIDIA's forward-compatibility libraries
        return Finding("driver", "ok", f"driver {gpu.driver} starts torch's CUDA {cuda}")
    return Finding("driver", "error", found, f"Update the driver. {FOR_OLD_DRIVERS}")


def _bf16(gpu: Gpu, is_asked_for: bool) -> Finding:
    if gpu.capability >= (8, 0):
        return Finding("bf16", "ok", f"the {gpu.name} has it")
    if is_asked_for:
        return Finding("bf16", "error", f"the {gpu.name} has none", "Set `train.precision: auto`.")
    return Finding("bf16", "ok", f"the {gpu.name} has none, and `precision: auto` does without")


def devices(machine: Machine, wanted: int) -> Finding:
    there, kind = (len(machine.gpus), "GPU") if machine.gpus else (machine.cores, "CPU core")
    return _ok_or_warning(
        wanted <= there,
        "devices",
        f"{'' if machine.gpus else 'no GPU, '}{count(there, kind)}, and `devices` is {wanted}",
        "Lower `devices`, check CUDA_VISIBLE_DEVICES, or use the cluster. Only the time changes.",
    )


def torchaudio(fault: str | None) -> Finding:
    found = "it is not installed" if fault is None else fault or "it imports with this torch"
    cure = "Features on a GPU need it, and so does Lhotse. Install it from the same index as torch."
    return _ok_or_warning(fault == "", "torchaudio", found, cure)


def all_reduce(result: float | str, processes: int, on_gpus: bool) -> Finding:
    among = count(processes, "GPU" if on_gpus else "CPU process")
    cure = "Run again with NCCL_DEBUG=INFO; on GeForce cards, try NCCL_P2P_DISABLE=1."
    if isinstance(result, str):
        cure = cure if on_gpus else "Let processes connect on the loopback interface."
        return Finding("all-reduce", "error", f"it failed among {among}: {result}", cure)
    cure = "Check each card's PCIe width and path: nvidia-smi topo -m"
    found = f"{result:.1f} GB/s among {among}"
    return _ok_or_warning(result >= MIN_LINK or not on_gpus, "all-reduce", found, cure)


def slurm(cluster: Cluster, sinfo: str) -> Iterator[Finding]:
    """`sinfo` has a line for each kind of node: partition, GPUs, cores, MB and time limit."""
    rows = [line.split("|") for line in sinfo.splitlines() if line.count("|") == 4]
    for name, node in cluster.nodes.items():
        faults = [_node_mismatches(node, *row[1:]) for row in rows if row[0] == node.partition]
        partitions = ", ".join(sorted({row[0] for row in rows}))
        nearest = min(faults, key=len, default=[f"there is no such partition, only {partitions}"])
        verdict = "; ".join(nearest) or "as sinfo has it"
        found = f'node type "{name}" in "{node.partition}": {verdict}'
        cure = "Make profiles/slurm/cluster.yaml say what sinfo does."
        yield Finding("slurm", "error", found, cure) if nearest else Finding("slurm", "ok", found)


def _node_mismatches(
    node: NodeType, gres: str, cores: str, megabytes: str, limit: str
) -> list[str]:
    offers = re.findall(r"gpu:(?:([^:,(]+):)?(\d+)", gres)
    gpus = sum(int(number) for model, number in offers if node.gpu_model in (None, model))
    hours = (parse_time_left(limit) or float("inf")) / 3600
    cpus, memory_gb = int(cores.rstrip("+")), int(megabytes.rstrip("+")) / 1000
    faults = {
        f"its GPUs are {gres}": gpus < node.gpus,
        f"it has {cpus} cores": cpus < node.cpus,
        f"it has {memory_gb:g} GB": memory_gb < node.memory_gb,
        f"its time limit is {hours:g} h": hours < node.time_limit_hours,
    }
    return [fault for fault, holds in faults.items() if holds]
