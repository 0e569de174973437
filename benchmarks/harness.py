"""Runs each side of a benchmark in a new process, and prints their figures as a table."""

import itertools
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from subprocess import PIPE

import torch

from voxloom.launch.processes import ALLOCATOR
from voxloom.util.errors import count

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TURNS, LONG_SECONDS = 3, 30
PEERS_PYTHON = Path(sys.prefix) / "peers" / "bin" / "python"


def seconds_of(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - began


def cpu_seconds_of(work: Callable[[], object]) -> float:
    """Of this process, and of the children that it waits for."""
    began = sum(os.times()[:4])
    work()
    return sum(os.times()[:4]) - began


def median_seconds(step: Callable[[], object], repeats: int) -> float:
    seconds_of(step)  # the first allocates, and compiles
    return statistics.median(seconds_of(step) for _ in range(repeats))


def _start(side: str, is_peer: bool) -> subprocess.Popen[str]:
    command = [PEERS_PYTHON if is_peer else sys.executable, sys.argv[0], side]
    # Every side gets the allocator settings that our trainer starts with.
    variables = ALLOCATOR | {"TQDM_DISABLE": "1"} | dict(os.environ)
    return subprocess.Popen(command, env=variables, stdin=PIPE, stdout=PIPE, text=True)


def _answer(process: subprocess.Popen[str]) -> list[float]:
    return json.loads(next(line for line in process.stdout or () if line.startswith("[")))


def compare(
    measure: Callable[[str], list[float]], sides: Sequence[str], columns: Sequence[str]
) -> None:
    """One side after another. Ours is the last."""
    if len(sys.argv) > 1:
        print(json.dumps(measure(sys.argv[1])))
        return
    figures = {}
    for side in sides:
        with _start(side, is_peer=False) as process:
            figures[side] = _answer(process)
    _print_table(figures, columns)


def take_turns(
    steps: dict[str, Callable[[], Callable[[], object]]],
    column: str,
    peers: Sequence[str] = (),
    turns: int = TURNS,
) -> None:
    """Each side makes a step; then they take turns, so that a machine's slow spell falls on all.

    The first turn allocates and compiles, and is not counted, unless it is too long to repeat.
    On one core (`taskset -c 0`) the time is the CPU's, which other work disturbs less.
    """
    if len(sys.argv) > 1:
        step = steps[sys.argv[1]]()
        is_on_one_core = DEVICE == "cpu" and len(os.sched_getaffinity(0)) == 1
        timed = cpu_seconds_of if is_on_one_core else seconds_of
        for _ in sys.stdin:
            print(json.dumps([timed(step)]), flush=True)
        return
    times: dict[str, list[float]] = {side: [] for side in steps}
    with ExitStack() as stack:
        processes = {side: stack.enter_context(_start(side, side in peers)) for side in steps}
        for _, (side, process) in itertools.product(range(1 + turns), processes.items()):
            if not times[side] or times[side][0] < LONG_SECONDS:
                print(file=process.stdin, flush=True)
                times[side] += _answer(process)
    _print_table(
        {side: [statistics.median(values[-turns:])] for side, values in times.items()}, [column]
    )


def _print_table(figures: dict[str, list[float]], columns: Sequence[str]) -> None:
    sides = list(figures)
    print(f"| | {' | '.join(f'{name} | times ours' for name in columns)} |")
    print("|---|" + "---:|" * 2 * len(columns))
    for side, values in figures.items():
        pairs = zip(values, figures[sides[-1]], strict=True)
        cells = (f"{it:,.{0 if it >= 100 else 2}f} | {it / ours:.2f}" for it, ours in pairs)
        print(f"| {side} | {' | '.join(cells)} |")
    print(f"\n{machine()}")


def machine(cores: int = 0) -> str:
    """With `cores`, the benchmark used that many, and no GPU."""
    name = torch.cpu.get_capabilities()["cpu_name"]
    cpu = f"{count(cores or len(os.sched_getaffinity(0)), 'core')} of {name}"
    device = torch.cuda.get_device_name() if DEVICE == "cuda" and not cores else cpu
    return f"On {device}, with torch {torch.__version__}."
