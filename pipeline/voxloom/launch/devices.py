"""What a job does before it computes: it takes a GPU, and checks that the machine can use it."""

import logging
import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch

from voxloom.config.train import Train
from voxloom.launch import gpus, machine
from voxloom.launch.checks import quick_findings
from voxloom.util.errors import UnfitMachineError

log = logging.getLogger(__name__)
IGNORE_ERRORS = "VOXLOOM_IGNORE_DOCTOR"


@contextmanager
def one_device(output: Path) -> Iterator[str]:
    """For jobs other than training. Where there are GPUs it waits for one, as a CPU takes hours."""
    with ExitStack() as held:
        if uuids := gpus.visible():
            # Before CUDA starts, which reads this only once.
            (os.environ["CUDA_VISIBLE_DEVICES"],) = held.enter_context(gpus.wait_for(uuids, 1))
        if uuids or gpus.given_by_slurm():
            require_fit(output)
        yield "cuda" if torch.cuda.is_available() else "cpu"


def require_fit(output: Path, trainings: Sequence[Train] = ()) -> None:
    """Raise the errors of `voxloom doctor`'s quick checks. A training logs their warnings too."""
    errors = []
    for finding in quick_findings(machine.look(output), trainings):
        message = f"On {socket.gethostname()}, {finding.check}: {finding.found}. {finding.cure}"
        if finding.level == "error" and os.environ.get(IGNORE_ERRORS) != "1":
            errors.append(message)
        elif finding.level == "error" or (finding.level == "warning" and trainings):
            log.warning(message)
    if errors:
        advice = f"To go on regardless, on the CPU if need be, set {IGNORE_ERRORS}=1."
        raise UnfitMachineError("\n".join([*errors, advice]))
