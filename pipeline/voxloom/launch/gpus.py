"""Jobs on one machine take GPUs under file locks, so that no two share one."""

import itertools
import logging
import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from voxloom.util.errors import count
from voxloom.util.locks import BusyError, locked

log = logging.getLogger(__name__)
POLL_SECONDS = 0.5
LOCKS = "VOXLOOM_GPU_LOCKS"  # jobs that name different folders share the cards


def visible() -> list[str]:
    """The visible GPUs' UUIDs. Unlike indexes, they mean the same GPU in every process."""
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=index,uuid", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    lines = answer.stdout.splitlines() if answer.returncode == 0 else []
    uuids = {number: uuid for number, _, uuid in (line.partition(", ") for line in lines) if uuid}
    allowed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if allowed is None:
        return list(uuids.values())
    names = [uuids.get(name.strip(), name.strip()) for name in allowed.split(",")]
    return [name for name in names if name.startswith(("GPU-", "MIG-"))]


def given_by_slurm() -> bool:
    names = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    return "SLURM_JOB_ID" in os.environ and names not in ("", "-1", "NoDevFiles")


@contextmanager
def wait_for(uuids: list[str], wanted: int) -> Iterator[list[str]]:
    """Lock `wanted` GPUs as soon as no other job holds them."""
    for turn in itertools.count():
        with claim(uuids, wanted) as taken:
            if taken:
                yield taken
                return
        if not turn:
            log.info("Waiting for %s that no other job holds.", count(wanted, "GPU"))
        time.sleep(POLL_SECONDS)


@contextmanager
def claim(uuids: list[str], wanted: int) -> Iterator[list[str]]:
    """Lock `wanted` free GPUs, or none: holding some while waiting for more could deadlock."""
    # Not TMPDIR, which may differ between the jobs of one machine.
    folder = Path(os.environ.get(LOCKS) or f"/tmp/voxloom-gpus-{os.getuid()}")
    with ExitStack() as locks:
        taken: list[str] = []
        for uuid in uuids:
            with suppress(BusyError):
                if len(taken) < wanted:
                    locks.enter_context(locked(folder / uuid.replace("/", "_"), 0))
                    taken.append(uuid)
        if len(taken) < wanted:
            locks.close()
            taken = []
        yield taken
