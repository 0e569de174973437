"""Runs `voxloom track` beside a workflow, where `snakemake` runs: a node may have no network."""

import subprocess
import sys
from pathlib import Path

from voxloom.util.errors import printable

LAST_SYNC_SECONDS = 90


class Follower:
    """It ends at a line of input or at its end, so also if `snakemake` is killed."""

    def __init__(self, settings: Path, log: Path) -> None:
        self._log = log
        log.parent.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-m", "voxloom", "track", "--follow", str(settings)]
        with log.open("wb") as output:
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=output, stderr=output, start_new_session=True
            )

    def finish(self) -> None:
        """A tracker that is down fails no run."""
        try:
            self._process.communicate(b"\n", timeout=LAST_SYNC_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            print("The tracker is slow to answer. `voxloom track` sends the rest.", file=sys.stderr)
            return
        if self._process.returncode:
            lines = self._log.read_text(encoding="utf-8", errors="replace").splitlines()
            print(printable("".join(lines[-1:])), file=sys.stderr)
