"""Runs each side of a benchmark in a new process, and prints their figures as a table."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from voxloom.training.launch import ALLOCATOR

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PEERS_PYTHON = Path(sys.prefix) / "peers" / "bin" / "python"


def seconds_of(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - began


def median_seconds(step: Callable[[], object], repeats: int) -> float:
    seconds_of(step)  # the first allocates, and compiles
    return statistics.median(seconds_of(step) for _ in range(repeats))


def compare(
    measure: Callable[[str], list[float]],
    sides: Sequence[str],
    columns: Sequence[str],
    peers: Sequence[str] = (),
) -> None:
    """Ours is the last side. `peers` are the sides that need the peers' venv."""
    if len(sys.argv) > 1:
        print(json.dumps(measure(sys.argv[1])))
        return
    figures = {}
    for side in sides:
        command = [PEERS_PYTHON if side in peers else sys.executable, sys.argv[0], side]
        # Every side gets the allocator settings that our trainer starts with.
        printed = subprocess.check_output(command, env=ALLOCATOR | dict(os.environ), text=True)
        figures[side] = json.loads(printed.splitlines()[-1])
    print(f"| | {' | '.join(f'{name} | times ours' for name in columns)} |")
    print("|---|" + "---:|" * 2 * len(columns))
    for side, own in figures.items():
        pairs = zip(own, figures[sides[-1]], strict=True)
        cells = (f"{it:,.{0 if it >= 100 else 2}f} | {it / ours:.2f}" for it, ours in pairs)
        print(f"| {side} | {' | '.join(cells)} |")
    device = torch.cuda.get_device_name() if DEVICE == "cuda" else f"{os.cpu_count()} cores"
    print(f"\nOn {device}, with torch {torch.__version__}.")
