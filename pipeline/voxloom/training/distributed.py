"""Ranks, and the collective operations between them."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from voxloom.training.rank_status import Reporter

T = TypeVar("T")
log = logging.getLogger(__name__)


class LostContactError(Exception):
    """A collective failed, so the cause lies with another rank or with the network."""


class Ranks:
    """The process group as one rank sees it. With one process, collectives do nothing."""

    def __init__(self, reporter: Reporter, timeout_seconds: float) -> None:
        self.reporter = reporter
        self.rank, self.size = reporter.status.rank, int(os.environ.get("WORLD_SIZE", "1"))
        self.on_this_node = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
        self.device = torch.device("cpu")
        if torch.cuda.is_available():
            self.device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
            torch.cuda.set_device(self.device)
        elif os.environ.get("CUDA_VISIBLE_DEVICES") and self.leads:
            log.warning(
                "This job has a GPU that torch %s cannot use, so it trains on the CPU. "
                "See docs/troubleshooting.md for the right build.",
                torch.__version__,
            )
        if self.size > 1:
            backend = "nccl" if self.device.type == "cuda" else "gloo"
            with self.collective():
                dist.init_process_group(backend, timeout=timedelta(seconds=timeout_seconds))

    @property
    def leads(self) -> bool:
        """Whether this is rank 0, which logs and saves."""
        return self.rank == 0

    def sum(self, values: Tensor) -> None:
        if self.size > 1:
            with self.collective():
                dist.all_reduce(values)

    def gather(self, value: T) -> list[T]:
        values: list[Any] = [value] * self.size
        if self.size > 1:
            with self.collective():
                dist.all_gather_object(values, value)
        return values

    def copy_from_leader(self, module: torch.nn.Module) -> None:
        if self.size > 1:
            with self.collective():
                for values in module.state_dict().values():
                    dist.broadcast(values, 0)

    @contextmanager
    def collective(self) -> Iterator[None]:
        """Encloses any wait for other ranks."""
        phase = self.reporter.status.phase
        self.reporter.enter("waiting")
        try:
            yield
        except RuntimeError as error:
            raise LostContactError(str(error)) from error
        if phase != "computing":  # in a step, NCCL's wait comes later, at the step's one sync
            self.reporter.enter(phase)
