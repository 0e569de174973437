"""What `snakemake` shows in its terminal: its own messages, a progress bar and trainings' logs."""

import logging
import os
import platform
import re
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
from snakemake.logging import logger

from voxloom.project.project import Project
from voxloom.util import terminal
from voxloom.util.errors import duration
from voxloom.util.files import Record, read_json, remove, stamp_of
from voxloom.util.terminal import BRIEF_VARIABLE, PROGRESS_VARIABLE
from voxloom.util.threads import Repeating

ROUTINE_EVENTS = {
    *("workflow_started", "run_info", "resources_info", "progress"),
    *("job_info", "group_info", "job_started", "job_finished"),
}
ROUTINE_OPENINGS = (
    *("Building DAG", "Using shell", "Select jobs", "Complete log", "Assuming unrestricted"),
    *("Provided ", "Rules claiming"),
)
ROUTINE_LOG_LINE = re.compile(r"\S+ \S+ (valid at )?step \d")  # after the date and the time
REDRAW_SECONDS, POLL_SECONDS = 0.5, 2.0
SILENT_SECONDS = 900  # a job on another node that is silent for this long is taken to be dead


class Console:
    """The terminal of one run. A brief run filters Snakemake's messages; its log file has all."""

    def __init__(self) -> None:
        self.is_brief = False
        self.cause = ""  # the message of an error of ours that Snakemake is about to report
        self._bar: ProgressBar | None = None
        self._tail: LogTail | None = None
        for handler in logger.handlers:
            is_file = isinstance(handler, logging.FileHandler)
            if isinstance(handler, logging.StreamHandler) and not is_file:
                handler.addFilter(self._log_filter)

    def start(self, project: Project, is_quiet: bool) -> None:
        """Jobs learn from their environment how much to print."""
        for name in BRIEF_VARIABLE, PROGRESS_VARIABLE:
            os.environ.pop(name, None)
        if self.is_brief:
            os.environ[BRIEF_VARIABLE] = "1"
            if sys.stderr.isatty() and os.environ.get("TERM") != "dumb" and not is_quiet:
                os.environ[PROGRESS_VARIABLE] = str(project.paths.progress.absolute())
                self._bar = ProgressBar(project.paths.progress)
        if project.config.cluster:
            self._tail = LogTail(project)

    def stop(self) -> None:
        for running in filter(None, [self._tail, self._bar]):
            running.stop()
        self._tail = self._bar = None

    def _log_filter(self, record: logging.LogRecord) -> bool:
        event, message = str(getattr(record, "event", "")), str(record.msg)
        if self._bar and event == "progress":
            self._bar.jobs = vars(record)["done"], vars(record)["total"]
        if self._bar and event == "run_info" and "stats" in vars(record):
            self._bar.jobs = 0, vars(record)["stats"].get("total", 0)
        if event == "error" and self.cause and self.cause.partition("\n")[0] in message:
            record.msg = self.cause  # without the rule files that it passed through
        is_routine = event in ROUTINE_EVENTS or message.startswith(ROUTINE_OPENINGS)
        if self.is_brief and is_routine and record.levelno <= logging.INFO:
            return False
        if self._bar:
            self._bar.clear()
        return True


class ProgressBar:
    """Shows the progress that jobs write into `folder`. Its owner sets `jobs`: done and total."""

    def __init__(self, folder: Path) -> None:
        from tqdm import tqdm

        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self.jobs = folder, (0, 0)
        # tqdm would hide the bar in a terminal that reports no rows, as containers' often do.
        self._bar = tqdm(total=1, bar_format="|{bar:16}| {desc}", leave=False, nrows=20)
        self.clear = self._bar.clear
        self.clear()
        self._redrawing = Repeating(self._redraw, REDRAW_SECONDS)

    def stop(self) -> None:
        self._redrawing.stop()
        self._bar.close()
        remove(self._folder)

    def _redraw(self) -> None:
        bar = self._bar
        bar.n, bar.total, text = progress_to_show(self._running(), *self.jobs)
        bar.ncols = shutil.get_terminal_size().columns - 1
        bar.set_description_str(text)
        bar.fp.write("\r")  # so that the output of other processes covers the bar
        bar.fp.flush()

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


def progress_to_show(running: list[Record], jobs_done: int, jobs: int) -> tuple[int, int, str]:
    """The bar's position, total and text: of the job that will end last, or else of all jobs."""
    counted = f"{jobs_done} of {jobs} jobs"
    if not running:
        return jobs_done, jobs, counted
    last = max(running, key=lambda state: state["seconds_left"])
    done, total, left = last["done"], last["total"], last["seconds_left"]
    label = last["label"] + f" and {len(running) - 1} more" * (len(running) > 1)
    ending = f"{duration(left)} left, until {terminal.time_after(left)}"
    return done, total, f"{done:,}/{total:,}  {ending}  {label}  {counted}"


class LogTail:
    """Prints the new lines of each training's log, which on a cluster reach no terminal."""

    def __init__(self, project: Project) -> None:
        self._logs = {
            f"{name}/{stage}".rstrip("/"): project.paths.run(name, stage).log
            for name, experiment in project.experiments.items()
            for stage in experiment.trainings
        }
        self._shown = {name: (stamp_of(log) or [0])[0] for name, log in self._logs.items()}
        self._handlers = {name: terminal.Handler(sys.stderr) for name in self._logs}
        self._polling = Repeating(self._show_new_lines, POLL_SECONDS)

    def stop(self) -> None:
        self._polling.stop()
        self._show_new_lines()

    def _show_new_lines(self) -> None:
        for name, log in self._logs.items():
            if (stamp_of(log) or [0])[0] < self._shown[name]:  # set aside, and begun anew
                self._shown[name] = 0
            if not log.exists():
                continue
            with log.open("rb") as file:
                file.seek(self._shown[name])
                for line in filter(lambda line: line.endswith(b"\n"), file):
                    self._shown[name] += len(line)
                    self._show(name, line.decode(errors="replace").rstrip("\n"))

    def _show(self, name: str, line: str) -> None:
        extra = terminal.ROUTINE if ROUTINE_LOG_LINE.match(line) else {}
        self._handlers[name].handle(logging.makeLogRecord({"msg": f"[{name}] {line}", **extra}))
