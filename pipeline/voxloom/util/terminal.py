"""A job's output on the terminal: filtered log lines and progress. Its log file gets all."""

import json
import logging
import os
import platform
import re
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import TextIO, TypeVar

from voxloom.util.errors import printable

# `snakemake` sets the first unless it is asked to show everything. On a terminal it also sets the
# second, to the folder in which jobs leave their progress for its bar.
BRIEF_VARIABLE, PROGRESS_VARIABLE = "VOXLOOM_BRIEF", "VOXLOOM_PROGRESS"
# For a log call's `extra`. A brief run shows no detail, and a routine line only now and then.
DETAIL, ROUTINE = {"importance": "detail"}, {"importance": "routine"}
ROUTINE_SECONDS, PROGRESS_SECONDS = 600.0, 1.0
ERASE_LINE = "\r\033[K"
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
Item = TypeVar("Item")


def without_colours(text: str) -> str:
    """Text that was piped from `grep --color`, say, holds codes that would be read as words."""
    return _COLOUR.sub("", text) if "\x1b" in text else text


class Handler(logging.StreamHandler[TextIO]):
    """Prints what a person who watches the run needs, above the progress bar if there is one."""

    _last_routine = float("-inf")

    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))

    def emit(self, record: logging.LogRecord) -> None:
        importance = getattr(record, "importance", "") if BRIEF_VARIABLE in os.environ else ""
        has_bar = PROGRESS_VARIABLE in os.environ and self.stream.isatty()
        if importance == "detail":
            return
        if importance == "routine":
            if has_bar or time.monotonic() - self._last_routine < ROUTINE_SECONDS:
                return
            self._last_routine = time.monotonic()
        if has_bar:
            with suppress(OSError):  # the terminal may have closed
                self.stream.write(ERASE_LINE)
        super().emit(record)


class Countdown:
    """The time left at the pace of the last quarter so far, as later steps may be slower."""

    def __init__(self, first: int, total: int) -> None:
        self._first, self._total = first, total
        self._marks = deque([(first, time.monotonic())])

    def seconds_left(self, done: int) -> float:
        marks, now = self._marks, time.monotonic()
        while len(marks) > 1 and done - marks[1][0] >= max(1, (done - self._first) / 4):
            marks.popleft()
        marks.append((done, now))
        return (now - marks[0][1]) / max(1, done - marks[0][0]) * (self._total - done)


class Progress:
    """Tells `snakemake`'s progress bar how far this job is. Without a bar, it does nothing."""

    def __init__(self, label: str, total: int, first: int = 0) -> None:
        folder = os.environ.get(PROGRESS_VARIABLE)
        self._path = Path(folder, f"{os.getpid()}@{platform.node()}") if folder else None
        self._label, self._total, self._countdown = label, total, Countdown(first, total)
        self._written = time.monotonic()

    def update(self, done: int) -> None:
        now = time.monotonic()
        if not self._path or (now - self._written < PROGRESS_SECONDS and done < self._total):
            return
        self._written = now
        left = self._countdown.seconds_left(done)
        state = {"label": self._label, "done": done, "total": self._total}
        # Not atomic, and never an error: the bar skips a file that it cannot read.
        with suppress(OSError):
            self._path.write_text(json.dumps(state | {"seconds_left": left}), "utf-8")


def tracked(items: Iterable[Item], label: str, total: Callable[[], int]) -> Iterator[Item]:
    """`total` counts the items. It is called only if there is a bar."""
    progress = Progress(label, total() if PROGRESS_VARIABLE in os.environ else 0)
    for done, item in enumerate(items, 1):
        yield item
        progress.update(done)


def time_after(seconds: float) -> str:
    """The time of day, with the date if it is far off."""
    then = datetime.now().astimezone() + timedelta(seconds=seconds)
    return f"{then:%b %d %H:%M}" if seconds > 43_200 else f"{then:%H:%M}"
