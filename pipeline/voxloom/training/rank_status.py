"""How each rank tells the supervisor where it is, and why it failed.

The file is mapped into memory, so a step makes no system call for it: the kernel writes it back
now and then, and also after the rank is killed. Its size is fixed, so it works on a full disk.
"""

import json
import mmap
import os
import socket
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from voxloom.util.files import write_text

SIZE = 8192
Phase = Literal["starting", "loading", "computing", "waiting", "validating", "saving"]
# paused: saved and stopped. hopeless: a retry would fail in the same way.
# lost: another rank failed first. memory: the host ran out of memory. failed: anything else.
Outcome = Literal["finished", "paused", "hopeless", "lost", "memory", "failed"]


@dataclass
class Status:
    """The content of a rank's status file: its step and phase, and how it ended."""

    rank: int
    pid: int = field(default_factory=os.getpid)
    host: str = field(default_factory=socket.gethostname)
    step: int = 0
    phase: Phase = "starting"
    time: float = 0.0
    outcome: Outcome | None = None
    message: str = ""


class Reporter:
    """Keeps one rank's status file up to date, and times each phase."""

    def __init__(self, folder: Path, rank: int) -> None:
        self.status = Status(rank)
        self.seconds: dict[Phase, float] = defaultdict(float)  # spent in each phase
        self._since = time.monotonic()
        self._path = folder / f"rank-{rank}.json"
        write_text(self._path, " " * SIZE)
        self._used = 0  # bytes of the file; the rest are spaces
        self._mapped: mmap.mmap | None = None
        self.enter("starting")
        # A file system that cannot map files gets a write for each change.
        with self._path.open("r+b") as file, suppress(OSError):
            self._mapped = mmap.mmap(file.fileno(), SIZE)

    def enter(self, phase: Phase, step: int | None = None) -> None:
        self.seconds[self.status.phase] += (now := time.monotonic()) - self._since
        self.status.phase, self._since = phase, now
        self.status.step = self.status.step if step is None else step
        if self._mapped is None:
            self._write()
        else:
            text = self._encoded()
            self._mapped[: len(text)] = text

    def end(self, outcome: Outcome, message: str = "") -> None:
        self.status.outcome, self.status.message = outcome, message[: SIZE // 7]
        self._write()

    def _write(self) -> None:
        # Closing it is what makes the write visible at once on other NFS clients.
        with self._path.open("r+b", buffering=0) as file:
            file.write(self._encoded())

    def _encoded(self) -> bytes:
        """The status as of now, padded to cover the one before."""
        self.status.time = time.time()
        text = json.dumps(vars(self.status), ensure_ascii=False).encode(errors="replace")
        self._used = max(self._used, len(text))
        return text.ljust(self._used)


def read_statuses(folder: Path) -> dict[int, Status]:
    found = {}
    for path in folder.glob("rank-*.json"):
        with suppress(ValueError):  # read during a write; the next poll will get it
            status = Status(**json.loads(path.read_bytes()))
            found[status.rank] = status
    return found
