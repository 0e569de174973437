"""Clears what a killed run left behind: Snakemake's locks, and half-written files."""

import atexit
import fcntl
import os
import re
import time
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from voxloom.config.paths import Paths
from voxloom.util import locks
from voxloom.util.files import PARTIAL, remove

# As `atomic` makes it, with its process id.
_PARTIAL_NAME = re.compile(rf"\..+\.(\d+){re.escape(PARTIAL)}")
OTHER_NODE_SECONDS = 24 * 3600
SKIPPED = ("logs", "set-aside", "tensorboard")


def clear_abandoned_locks(state: Path) -> None:
    """Spares the user `--unlock` if no other Snakemake is alive here. This one counts as alive."""
    state.mkdir(exist_ok=True)
    if locks.has_flock(state / "alive"):
        _with_flock(state)
    else:
        _with_leases(state)


def _with_flock(state: Path) -> None:
    """Every live Snakemake shares a kernel lock; whoever can have it alone is alone."""
    alive = os.open(state / "alive", os.O_CREAT | os.O_RDWR, 0o666)  # held until the process ends
    with suppress(OSError):  # another holds it
        fcntl.flock(alive, fcntl.LOCK_EX | fcntl.LOCK_NB)
        remove(state / "locks")
    fcntl.flock(alive, fcntl.LOCK_SH)


def _with_leases(state: Path) -> None:
    """A lease cannot be shared, so each live Snakemake holds its own."""
    lease, held = state / f"alive-{uuid.uuid4().hex}.lock", ExitStack()
    held.callback(remove, lease)
    held.enter_context(locks.locked(lease))
    atexit.register(held.close)
    if not any(locks.is_locked(other) for other in state.glob("alive-*.lock") if other != lease):
        remove(state / "locks")


def remove_partial_files(paths: Paths, on_cluster: bool) -> None:
    """On a cluster the writer may be alive on another node, so only old files go."""
    for folder, folders, files in os.walk(paths.output):
        for name in (*folders, *files):
            if found := _PARTIAL_NAME.fullmatch(name):
                with suppress(OSError):
                    path = Path(folder, name)
                    is_old = time.time() - path.lstat().st_mtime > OTHER_NODE_SECONDS
                    if is_old or not (on_cluster or psutil.pid_exists(int(found[1]))):
                        remove(path)
        folders[:] = [name for name in folders if name not in SKIPPED and name[0] != "."]
