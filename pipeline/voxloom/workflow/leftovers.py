"""Half-written files that killed jobs left behind."""

import os
import re
import time
from contextlib import suppress
from pathlib import Path

import psutil

from voxloom.config.paths import Paths
from voxloom.util.files import PARTIAL, remove

_NAME = re.compile(rf"\..+\.(\d+){re.escape(PARTIAL)}")  # as `atomic` makes it, with its process id
OTHER_NODE_SECONDS = 24 * 3600
SKIPPED = ("logs", "set-aside", "tensorboard")


def remove_all(paths: Paths, on_cluster: bool) -> None:
    """On a cluster the writer may be alive on another node, so only old files go."""
    for folder, folders, files in os.walk(paths.output):
        for name in (*folders, *files):
            if found := _NAME.fullmatch(name):
                with suppress(OSError):
                    path = Path(folder, name)
                    is_old = time.time() - path.lstat().st_mtime > OTHER_NODE_SECONDS
                    if is_old or not (on_cluster or psutil.pid_exists(int(found[1]))):
                        remove(path)
        folders[:] = [name for name in folders if name not in SKIPPED and name[0] != "."]
