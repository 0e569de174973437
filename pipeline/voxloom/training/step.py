"""One optimiser step, and one validation, of the global batch on all ranks."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np
import torch

from voxloom.data.batches import Batch, ReadAhead, collate
from voxloom.data.buckets import Shapes, pad
from voxloom.data.index import Index, Rows
from voxloom.data.sampler import deal, micro_batches
from voxloom.training import memory, memory_saving, param_groups
from voxloom.training.compile import Compiler
from voxloom.training.cuda_graphs import Graphs, Packed
from voxloom.training.distributed import Ranks
from voxloom.training.gradients import Bucketed, Gradients, trainable
from voxloom.training.job import TrainingJob
from voxloom.training.optimizers import TrainState
from voxloom.training.precision import Precision, on_a_cpu
from voxloom.training.task import EVAL_STEP, GraphTask, Task, tensor_for
from voxloom.util import hashing
from voxloom.util.errors import VoxloomError

log = logging.getLogger(__name__)
FIGURES = ("frames", "padded_frames", "waited", "stop", "save", "redo")  # summed with the gradients


@dataclass
class StepResult:
    """The result of one training step. It is the same on every rank."""

    losses: dict[str, float]  # each term's mean, and `loss`
    figures: dict[str, float]
    gradient_norm: float
    audio_seconds: float

    @property
    def finite(self) -> bool:
        return math.isfinite(self.gradient_norm + sum(self.losses.values()))


class StepRunner:
    """Runs training steps and evaluations on this rank's share of each global batch."""

    def __init__(
        self,
        job: TrainingJob,
        task: Task,
        ranks: Ranks,
        savings: list[str] | None = None,
        has_steps_left: bool = True,
    ) -> None:
        """`savings` are those of the run that is resumed: see `memory_saving.save_memory`."""
        self.job, self.task, self.ranks = job, task, ranks
        # For any family, compiled or not: cuDNN's attention builds a plan for each new shape.
        torch.backends.cuda.enable_cudnn_sdp(False)
        self.precision = Precision(job.settings.precision, ranks.device)
        task.place(ranks.device, self.precision.weights)
        for module in task.modules.values():
            ranks.copy_from_leader(module)
        memory.leave_room_for_nccl(ranks)
        self._frozen_buffers = param_groups.freeze(task.modules, job.settings)
        if job.settings.precision == "auto" and ranks.device.type == "cpu":
            trained = sum(
                weight.numel() for ws in trainable(task.modules).values() for weight in ws
            )
            self.precision = Precision(ranks.gather(on_a_cpu(trained))[0], ranks.device)
        self.savings, self.shards = memory_saving.save_memory(
            job, task, ranks, self.precision, savings
        )
        task.valid_seconds = job.settings.valid_seconds
        task.alive = lambda: ranks.reporter.enter("validating")
        self.micro_seconds = math.inf
        self.current_batch: Batch | None = None  # what to save if this rank fails
        self.compiler: Compiler | None = None
        self.graphs: Graphs | None = None
        self._shapes: Shapes | None = None
        self._reader = ReadAhead(self._load)
        if has_steps_left:
            self._fit_micro_batch()
        self.gradients = self._make_gradients()
        held = self.gradients.held
        self.state = TrainState(held, job.settings, job.is_fine_tuned, self.gradients.sums)
        if has_steps_left and job.settings.compile:
            self._start_compiler()
        may_record = isinstance(task, GraphTask) and self.shards == 1 and job.settings.wants_graphs
        if has_steps_left and may_record and memory.has_room_for_graphs(ranks.device):
            self.graphs = Graphs(ranks.device)

    def _make_gradients(self) -> Gradients:
        shared = self.task, self.precision, len(FIGURES)
        if self.shards > 1:
            from voxloom.training.sharding import Sharded  # slow to import

            return Sharded(*shared, self.ranks, self.shards)
        return Bucketed(*shared, self.ranks) if self.ranks.size > 1 else Gradients(*shared)

    def _fit_micro_batch(self) -> None:
        """Find the largest micro-batch that fits."""
        job, index = self.job, self.job.train
        # A rank's share can exceed the mean by one utterance, and padding adds to it.
        max_seconds = 1.1 * job.batch_seconds / self.ranks.size + float(index.seconds.max())
        if job.settings.micro_batch_seconds != "auto":
            max_seconds = min(max_seconds, job.settings.micro_batch_seconds)
        fits = partial(memory_saving.fits, job, self.task, self.ranks, self.precision, self.shards)
        self._limit_micro_batch(memory.find_micro_batch(index, max_seconds, fits))

    def _limit_micro_batch(self, seconds: float) -> None:
        job, self.micro_seconds = self.job, seconds
        if self.task.ignores_filler and (job.settings.compile or self.ranks.device.type == "cuda"):
            self._shapes = Shapes(job.train, job.sampler, self.ranks.size, seconds)

    def _start_compiler(self) -> None:
        if not (blocks := self.task.blocks()):
            log.warning("`train.compile` does nothing here: the model has no repeated blocks.")
            return
        self.compiler = Compiler(blocks, lambda: self.ranks.reporter.enter("computing"))
        if self.ranks.leads:
            log.info("The first steps are slow: they compile %d blocks.", len(blocks))

    def _load(self, step: int) -> tuple[Rows, Rows, list[Batch]]:
        share = self.job.share(step, self.ranks.rank, self.ranks.size)
        return self.job.sampler.rows(step), share, self._collate(share, step)

    def _collate(self, share: Rows, step: int) -> list[Batch]:
        index, seed = self.job.train, self.job.seed
        if self._shapes:
            shaped = self._shapes.cut(share)
            batches: list[Batch] = [pad(collate(index, rows, seed, step), s) for rows, s in shaped]
        else:
            pieces = micro_batches(share, index.seconds, self.micro_seconds)
            batches = [collate(index, rows, seed, step) for rows in pieces]
        return list(map(self.task.with_extra, batches))

    def step(self, step: int, stop: bool, save: bool) -> StepResult:
        """Take one step. The result says whether any rank asked to `stop` or to `save`."""
        self.ranks.reporter.enter("loading", step)
        began = time.perf_counter()
        rows, share, batches = self._reader.take(step)
        waited = time.perf_counter() - began
        counts = self.task.counts(self.job.train, rows, step)
        first_scale = self.precision.scale
        while True:
            batches, is_whole = self._accumulate(share, batches, counts, step)
            self._pack_ahead(step + 1)
            frames = sum(int(batch.frames_b[: len(batch.names)].sum()) for batch in batches)
            padded = sum(math.prod(batch.features_btm.shape[:2]) for batch in batches)
            totals, figures, norms = self._reduce(
                [frames, padded, waited, stop, save, not is_whole]
            )
            if figures["redo"]:
                continue
            # An fp16 overflow is redone at a lower scale, so that no batch is skipped.
            overflowed = math.isfinite(sum(totals)) and not math.isfinite(sum(norms.values()))
            if not (overflowed and self.precision.shrink()):
                break
        self.ranks.reporter.enter("computing")
        stepped = StepResult(
            self._means(totals, counts, step),
            figures,
            math.hypot(*norms.values()),
            float(self.job.train.seconds[rows].sum()),
        )
        if stepped.finite:
            self._update(norms, step)
        else:
            self.precision.scale = first_scale
        return stepped

    def _accumulate(
        self, share: Rows, batches: list[Batch], counts: dict[str, int], step: int
    ) -> tuple[list[Batch], bool]:
        """Accumulate this rank's gradients, and start over if graphs, compiling or memory fail.

        Returns the micro-batches, and False if it was too late for this rank to start over alone.
        """
        while True:
            self.ranks.reporter.enter("computing")
            self.seed_dropout(step)
            try:
                if self._add(batches, counts, step):
                    return batches, True
                cause = None
            except Exception as error:  # if compiling is not its cause, the next try raises it
                if not self.compiler or self.gradients.is_in_lockstep:
                    raise
                cause = f"{type(error).__name__}: {error}"
            if self.gradients.is_in_lockstep:
                raise VoxloomError(
                    f"Rank {self.ranks.rank} ran out of memory at step {step}, and a sharded run "
                    "cannot redo a step. Set `train.micro_batch_seconds: "
                    f"{self.micro_seconds / 2:.0f}`, and run `snakemake` to go on from the last "
                    "checkpoint."
                )
            if cause:
                self._give_up_compiling(cause)
            elif self.graphs and self.graphs.is_on:
                self.graphs.give_up("out of memory")
            else:
                self._halve_micro_batch(share, step)
                batches = self._collate(share, step)
            if self.gradients.has_sent:
                return batches, False

    def _give_up_compiling(self, cause: str) -> None:
        self.compiler = None
        torch.compiler.reset()
        if self.graphs:  # the plain kernels must run once before a graph can hold them
            self.graphs = Graphs(self.ranks.device)
        log.warning(
            "A compiled step failed, so training goes on without `train.compile`. That changes "
            "only the time. Compiling needs gcc, g++ and Python.h. The error was %.300s",
            " ".join(cause.split()),
        )

    def _graphs_at(self, step: int) -> Graphs | None:
        is_usable = isinstance(self.task, GraphTask) and self.task.has_inputs(step)
        return self.graphs if is_usable and self.graphs and self.graphs.is_on else None

    def _packed(self, batch: Batch, step: int) -> Packed:
        if "packed" not in batch.extra:
            batch.extra["packed"] = Packed(cast(GraphTask, self.task).inputs(batch, step))
        return batch.extra["packed"]

    def _pack_ahead(self, step: int) -> None:
        """While the GPU runs the step before. Not on the loader's threads, which may run while
        the model is being validated."""
        if self._graphs_at(step) and (loaded := self._reader.if_loaded(step)):
            for batch in loaded[2]:
                self._packed(batch, step)

    def _halve_micro_batch(self, share: Rows, step: int) -> None:
        index, batch = self.job.train, self.current_batch
        assert batch is not None
        rows = np.array([row for row in share if index.name(row) in batch.names])
        if (size := len(batch.frames_b)) == 1:
            raise memory.too_big_error(index, int(rows[0]))
        self._limit_micro_batch(size * float(index.seconds[rows].max()) / 2)
        log.warning(
            "Rank %d ran out of memory at step %d. It redoes the step, and goes on, "
            "in micro-batches of at most %.1f s.",
            *(self.ranks.rank, step, self.micro_seconds),
        )

    def seed_dropout(self, step: int) -> None:
        seed = hashing.number(self.job.seed, step, self.ranks.rank)
        torch.default_generator.manual_seed(seed)
        if self.ranks.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _add(self, batches: list[Batch], counts: dict[str, int], step: int) -> bool:
        """Compute the gradients of these micro-batches. Returns False if memory ran out."""
        gradients, graphs = self.gradients, self._graphs_at(step)
        gradients.clear()
        fillers = self._fillers(
            len(batches), self.job.train, partial(self.job.share, step, 0, 1), step
        )
        try:
            for number, self.current_batch in enumerate([*batches, *fillers], start=1):
                with self.compiler.active() if self.compiler else nullcontext():
                    if graphs:
                        inputs = self._packed(self.current_batch, step)
                        gradients.add_by_graph(graphs, inputs, counts, step)
                        continue
                    with gradients.last_micro_batch() if number == len(batches) else nullcontext():
                        gradients.add(self.current_batch, counts, step, number <= len(batches))
        except (RuntimeError, MemoryError) as error:
            if not memory.is_out_of_memory(error):
                raise
        else:
            self.current_batch = None
            return True
        torch.cuda.empty_cache()  # only now is the traceback gone, and its tensors with it
        return False

    def _fillers(self, own: int, index: Index, rows: Callable[[], Rows], step: int) -> list[Batch]:
        """In lockstep, a rank with fewer micro-batches than another repeats a short utterance."""
        if not self.gradients.is_in_lockstep or not (lacking := max(self.ranks.gather(own)) - own):
            return []
        shortest = min(rows(), key=index.seconds.__getitem__)
        return [collate(index, np.array([shortest]), self.job.seed, step)] * lacking

    def _reduce(
        self, figures: list[float]
    ) -> tuple[list[float], dict[str, float], dict[str, float]]:
        gradients = self.gradients
        gradients.figures.copy_(tensor_for(gradients.held["model"], np.array(figures, np.float32)))
        norms = gradients.reduce() / self.precision.scale
        # The only host-device synchronisation in a step.
        values = iter(torch.cat([gradients.totals, gradients.figures, norms]).tolist())
        return (
            [next(values) for _ in gradients.term_names],
            {name: next(values) for name in FIGURES},
            {name: next(values) for name in gradients.of},
        )

    def _update(self, norms: dict[str, float], step: int) -> None:
        clip = self.job.settings.clip
        for name, norm in norms.items():
            factor = (clip / norm if 0 < clip < norm else 1) / self.precision.scale
            if factor != 1:
                self.gradients.of[name].mul_(factor)
        trained, rate = self.gradients.trained_at(step), self.job.learning_rate(step)
        self.state.update(trained, rate, step, self._graphs_at(step))
        frozen = [(buffer, buffer.clone()) for buffer in self._frozen_buffers]
        self.task.update_buffers(self.gradients.statistics, step)
        for buffer, before in frozen:
            buffer.copy_(before)
        self.precision.count_good_step()

    def _means(self, totals: list[float], counts: dict[str, int], step: int) -> dict[str, float]:
        terms = self.task.terms(step)
        named = zip(terms, totals, strict=True)
        means = {name: total / max(1, counts[terms[name].per]) for name, total in named}
        weighted = (term.weight * means[n] for n, term in terms.items() if term.trains == "model")
        return {"loss": sum(weighted), **means}

    @torch.no_grad()
    def review(self, index: Index, step: int) -> dict[str, float]:
        """The task's extra validation metrics, computed on rank 0 and shared with all ranks."""
        figures = {}
        if type(self.task).review is Task.review:  # nothing to gather a sharded model for
            return {}
        with self.gradients.alone():
            if self.ranks.leads:
                self.ranks.reporter.enter("validating")
                self.task.modules["model"].eval()
                figures = self.task.review(index, self.job.paths.samples / f"step-{step:08d}")
                self.task.modules["model"].train()
        return self.ranks.gather(figures)[0]

    @torch.no_grad()
    def evaluate(self, index: Index, rows: Rows, text_rows: Rows | None = None) -> dict[str, float]:
        """Mean losses over `rows`. With `text_rows`, the transcripts are taken from those rows."""
        text_of = dict(zip(rows, rows if text_rows is None else text_rows, strict=True))
        totals = torch.zeros_like(self.gradients.totals)
        share = deal(rows, index.seconds, self.ranks.size)[self.ranks.rank]
        for module in self.task.modules.values():
            module.eval()
        pieces = micro_batches(share, index.seconds, self.micro_seconds)
        fillers = self._fillers(len(pieces), index, lambda: rows, 0)
        for piece in pieces:
            self.ranks.reporter.enter("validating")
            texts = np.array([text_of[row] for row in piece])
            self.current_batch = collate(index, piece, self.job.seed, 0, texts)
            sums = self.gradients.losses(self.current_batch, EVAL_STEP)
            totals += torch.stack([sums[name].to(totals) for name in self.gradients.term_names])
        self.current_batch = None
        for batch in fillers:
            self.gradients.losses(batch, EVAL_STEP)
        for module in self.task.modules.values():
            module.train()
        self.ranks.sum(totals)
        return self._means(totals.tolist(), self.task.counts(index, rows, EVAL_STEP), EVAL_STEP)
