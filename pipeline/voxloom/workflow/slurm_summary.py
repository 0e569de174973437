"""What a dry run would ask of Slurm, on one screen."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from voxloom.util.errors import count, duration

HEADER = ("rule", "jobs", "partition", "nodes", "GPUs", "cores", "memory", "time limit")


def summary(requests: Iterable[tuple[str, Mapping[str, Any]]]) -> Iterator[str]:
    """A line for each rule and request. GPUs, cores and memory are those on each node."""
    jobs, longest, gpu_hours = Counter[tuple[str, ...]](), dict[tuple[str, ...], int](), 0.0
    for rule, asked in requests:
        if "slurm_partition" not in asked:  # it runs on the login node
            continue
        flags = f"{asked.get('gres', '')} {asked.get('slurm_extra', '')}"
        gpus = re.search(r"(?:gpu:|--gpus-per-node=)(?:([\w.-]+):)?(\d+)", flags)
        # A user's own rule may have a value that is not known until its inputs exist.
        nodes, minutes, memory = (
            value if isinstance(value := asked.get(name, usual), int) else 0
            for name, usual in (("nodes", 1), ("runtime", 0), ("mem_mb", 0))
        )
        cards = f"{gpus[2]} {gpus[1] or ''}".strip() if gpus else ""
        cores = asked.get("cpus_per_task", asked.get("_cores", 1))
        place = str(asked["slurm_partition"]), str(nodes), cards, str(cores)
        key = rule, *place, f"{memory / 1000:.0f} GB"
        jobs[key] += 1
        longest[key] = max(longest.get(key, 0), minutes)
        gpu_hours += nodes * int(gpus[2]) * minutes / 60 if gpus else 0
    if not jobs:
        return
    rows = [(k[0], f"{n:,}", *k[1:], duration(60 * longest[k])) for k, n in sorted(jobs.items())]
    widths = [max(map(len, column)) for column in zip(HEADER, *rows, strict=True)]
    yield "\nIt would ask Slurm for this. GPUs, cores and memory are for each node."
    for row in HEADER, *rows:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()
    yield (
        f"{count(jobs.total(), 'job')}, for at most {gpu_hours:,.1f} GPU hours on the first try. "
        "Time limits grow once the audio is known; `voxloom plan` estimates the real time."
    )
