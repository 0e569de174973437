"""On a cluster, show the training logs in the terminal where `snakemake` runs."""

import logging
import re
import sys

from voxloom.project.project import Project
from voxloom.util import terminal
from voxloom.util.files import stamp_of
from voxloom.util.threads import Repeating

POLL_SECONDS = 2.0
ROUTINE_LINE = re.compile(r"\S+ \S+ (valid at )?step \d")  # after the date and the time


class Follower:
    """Prints new lines of each training's log until it is stopped."""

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
        extra = terminal.ROUTINE if ROUTINE_LINE.match(line) else {}
        self._handlers[name].handle(logging.makeLogRecord({"msg": f"[{name}] {line}", **extra}))
