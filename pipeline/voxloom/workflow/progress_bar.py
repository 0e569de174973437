"""One line at the foot of the terminal: how far the run and its long jobs are."""

import platform
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
from rich.cells import set_cell_size

from voxloom.util.errors import duration
from voxloom.util.files import Record, read_json, remove
from voxloom.util.terminal import ERASE_LINE, time_after
from voxloom.util.threads import Repeating

REDRAW_SECONDS, WIDTH = 0.5, 16
SILENT_SECONDS = 900  # a job on another node that is silent for this long is taken to be dead


class ProgressBar:
    """Draws what jobs write into `folder` until it is stopped. Its owner sets `jobs`."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self.jobs = folder, (0, 0)
        self._redrawing = Repeating(self._redraw, REDRAW_SECONDS)

    def stop(self) -> None:
        self._redrawing.stop()
        self.erase()
        remove(self._folder)

    def erase(self) -> None:
        _draw("")

    def _redraw(self) -> None:
        room = shutil.get_terminal_size().columns - 1
        _draw(set_cell_size(line(self._running(), *self.jobs), room).rstrip())

    def _running(self) -> list[Record]:
        found = []
        for path in self._folder.glob("*@*"):
            with suppress(OSError, ValueError):
                if (state := read_json(path))["done"] < state["total"] and _is_alive(path):
                    found.append(state)
        return found


def _is_alive(progress: Path) -> bool:
    process, _, node = progress.name.partition("@")
    if node == platform.node():
        return psutil.pid_exists(int(process))
    return time.time() - progress.stat().st_mtime < SILENT_SECONDS


def line(running: list[Record], jobs_done: int, jobs: int) -> str:
    """The job that will end last has the bar. With no long job, it counts jobs."""
    counted = f"{jobs_done} of {jobs} jobs"
    if not running:
        return f"{_bar(jobs_done, jobs)} {counted}"
    last = max(running, key=lambda own: own["seconds_left"])
    left = last["seconds_left"]
    parts = [
        f"{_bar(last['done'], last['total'])} {last['done']:,}/{last['total']:,}",
        f"{duration(left)} left, until {time_after(left)}",
        last["label"] + f" and {len(running) - 1} more" * (len(running) > 1),
        counted,
    ]
    return "  ".join(parts)


def _bar(done: int, total: int) -> str:
    return f"[{'#' * (WIDTH * done // max(1, total)):.<{WIDTH}}]"


def _draw(text: str) -> None:
    """The cursor goes back to the line's start, so that other output covers the bar."""
    with suppress(OSError):  # the terminal may have closed
        print(f"{ERASE_LINE}{text}\r", end="", file=sys.stderr, flush=True)
