"""The training loop, as each rank runs it."""

import logging
import math
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict

import torch

from voxloom.data.batches import Batch, collate
from voxloom.training import checkpoints, failed_batch, lora, nonfinite, progress_log, watchdog
from voxloom.training.checkpoints import Progress
from voxloom.training.distributed import Ranks
from voxloom.training.job import TrainingJob
from voxloom.training.metrics import Metrics
from voxloom.training.optimizers import under
from voxloom.training.step import StepResult, StepRunner
from voxloom.training.task import Task
from voxloom.util import terminal
from voxloom.util.errors import VoxloomError
from voxloom.util.files import remove, write_json

log = logging.getLogger(__name__)
MAX_FAILED_BATCHES = 5  # saved for replay; each includes a copy of the weights
Pruner = Callable[[str], str | None]  # from a metric's name to the reason, if any, to end early


class Trainer:
    """Runs a training job on one rank: it resumes, steps, validates, logs and saves."""

    def __init__(
        self, job: TrainingJob, task: Task, ranks: Ranks, prune: Pruner | None = None
    ) -> None:
        self.job, self.task, self.ranks, self._prune = job, task, ranks, prune
        step = ranks.gather(checkpoints.newest_intact(job.paths) if ranks.leads else 0)[0]
        savings = checkpoints.savings_of(job.paths, step) if step else None
        self.runner = StepRunner(job, task, ranks, savings, step < job.steps)
        self.progress = Progress(step, savings=self.runner.savings)
        self._metrics: Metrics | None = None

    def run(self, should_stop: Callable[[], bool]) -> bool:
        """True when the last step is saved; False when it was told to stop first."""
        settings, last = self.job.settings, self.job.steps
        self._start()
        progress, saved_at = self.progress, time.monotonic()
        pace = progress_log.Pace(progress.step, last, self.ranks.size)
        validation = next_pace = 0.0
        self.ranks.reporter.enter("starting")
        self.ranks.reporter.seconds.clear()
        bar = terminal.Progress(f"training {self.job.name}", last, progress.step)
        for step in range(progress.step + 1, last + 1):
            if progress.stops_early(settings):
                log.info("Training ends at step %d, because of `early_stop`.", progress.step)
                break
            overdue = time.monotonic() - saved_at > 60 * settings.save_minutes
            stepped = self.runner.step(step, should_stop(), overdue)
            progress.step = step
            pace.add(stepped)
            if self.ranks.leads:
                bar.update(step)
            self._record_step(stepped)
            if step % settings.log_every == 0 or step == last:
                self._log_train_row(pace)
            scheduled = settings.is_validated(step) or step == last
            if scheduled:
                began = time.monotonic()
                self._validate()
                validation = time.monotonic() - began
            stop_reason = self._run_watchdog(scheduled)
            if scheduled or stop_reason or stepped.figures["save"] or stepped.figures["stop"]:
                self._save()
                saved_at = time.monotonic()
            if self.ranks.leads and (scheduled or time.monotonic() > next_pace):
                progress_log.write_pace(self.runner, pace, step, validation)
                next_pace = time.monotonic() + progress_log.SECONDS_BETWEEN_LINES
            if stop_reason:
                raise VoxloomError(f"{stop_reason} The job stops because of `watchdog: stop`.")
            if scheduled and step < last and self._is_pruned():
                break
            if stepped.figures["stop"] and step < last:
                return False
        return True

    def _start(self) -> None:
        job, runner, step = self.job, self.runner, self.progress.step
        if self.ranks.leads:
            progress_log.log_opening(runner)
            self._metrics = Metrics(job.paths, step)
            remove(job.paths.dropped)
        if step < job.steps:
            log.info(
                "A device takes at most %.1f s of padded audio at a time.",
                runner.micro_seconds,
                extra=terminal.DETAIL,
            )
        tensors, self.progress = checkpoints.load(job.paths, step) if step else ({}, self.progress)
        if self.progress.start_loss is None and step < job.steps:
            self._validate_start()  # its weights are still in place
        if step:
            runner.state.load(runner.gradients.own_part(tensors))
            if runner.precision.name == "fp16" and self.progress.loss_scale > 1:
                runner.precision.scale = self.progress.loss_scale
            runner.precision.steps_since_overflow = self.progress.calm_steps
            log.info("Resuming after step %d.", step)

    @property
    def _judges_checkpoints(self) -> bool:
        """False for a run that is validated only at its end, and whose `blends` are scored then."""
        settings, shares = self.job.settings, self.job.settings.blends_for()
        is_judged_later = self.job.is_fine_tuned and shares[0] == 0 < shares[-1]
        is_short = int(settings.save_every) >= self.job.steps and settings.watchdog != "stop"
        return not (is_judged_later and is_short) or self.task.judged_by == "loss"

    def _validate_start(self) -> None:
        valid, judged_by = self.job.valid, self.task.judged_by
        if not (self.job.is_fine_tuned and len(valid) and self._judges_checkpoints):
            return
        figures = self.runner.evaluate(valid, valid.sample(self.job.settings.valid_seconds))
        figures = figures if judged_by in figures else self.runner.review(valid, 0)
        self.progress.start_loss = figures[judged_by] if math.isfinite(figures[judged_by]) else None
        log.info("valid before training  %s", progress_log.format_metrics(figures))

    @contextmanager
    def _weights_as_saved(self) -> Iterator[None]:
        """A fine-tuning is validated with the weight average (EMA) in place of its weights."""
        averages = under("average/", self.runner.state.tensors()) if self.job.is_fine_tuned else {}
        named = self.runner.gradients.held["model"].named_parameters()
        pairs = [(weight, averages[name]) for name, weight in named if name in averages]

        @torch.no_grad()
        def swap() -> None:
            for weight, average in pairs:
                before = weight.clone()
                weight.copy_(average)
                average.copy_(before)

        swap()
        try:
            yield
        finally:
            swap()

    def _record_step(self, stepped: StepResult) -> None:
        progress = self.progress
        if stepped.finite:
            progress.skipped_in_a_row = 0
            progress.unlogged.append(stepped.losses | {"gradient_norm": stepped.gradient_norm})
            return
        progress.skipped_in_a_row += 1
        message = f"Step {progress.step} has a loss or gradient that is not finite"
        findings = self._diagnose(message)
        # Such weights never recover, and saving them would push out good checkpoints.
        if not all(self.ranks.gather(self.runner.state.is_finite())):
            raise VoxloomError(
                f"The weights are not finite at step {progress.step}: training has diverged. "
                f"Lower `lr`. {findings}"
            )
        if progress.skipped_in_a_row >= self.job.settings.max_skipped:
            raise VoxloomError(
                f"{progress.skipped_in_a_row} steps in a row were not finite, so training stops. "
                f"If no utterance stands out, lower `lr`. At step {progress.step}: {findings}"
            )
        if self.ranks.leads:
            log.warning("%s, so all ranks skip it. %s", message, findings)

    def _diagnose(self, cause: str) -> str:
        """Say which utterances of this step are not finite, and save their batch for replay."""
        job, step, ranks = self.job, self.progress.step, self.ranks
        faults, folder = {}, None
        with self.runner.gradients.alone() as gradients:
            if len(share := job.share(step, ranks.rank, ranks.size)):
                ranks.reporter.enter("computing")
                batch = collate(job.train, share, job.seed, step)
                faults = nonfinite.find_faults(self.task, gradients, batch, step)
                if faults and len(list(job.paths.failed.glob("step-*"))) < MAX_FAILED_BATCHES:
                    folder = self.save_failed(batch, cause, has_weights=True)
        by_rank = ranks.gather((faults, folder))
        faults = {name: fault for rank_faults, _ in by_rank for name, fault in rank_faults.items()}
        if not faults:
            return "No utterance fails on its own, so suspect the hardware or the precision."
        replay = next((advice for _, advice in by_rank if advice), "")
        return f"{nonfinite.summarize(faults)}. {replay}".strip()

    def save_failed(self, batch: Batch, cause: str, has_weights: bool) -> str:
        """Save a failed batch with the current weights. Returns how to replay it."""
        step = self.ranks.reporter.status.step
        folder = failed_batch.save(self.job, batch, step, self.ranks.rank, cause)
        if not has_weights:  # other ranks hold parts of them
            failed_batch.add_last_checkpoint(self.job, folder)
            return failed_batch.how_to_replay(folder)
        with suppress(RuntimeError):  # after a CUDA error, the weights cannot be read
            tensors = {
                f"weights/{name}/{key}": values
                for name, module in self.task.modules.items()
                for key, values in lora.merged(module.state_dict(), self.job.settings.lora).items()
            }
            checkpoints.save_tensors(folder / failed_batch.WEIGHTS, tensors, {})
        return failed_batch.how_to_replay(folder)

    def _log_train_row(self, pace: progress_log.Pace) -> None:
        step, steps = self.progress.step, self.progress.unlogged
        if not steps:
            return
        means = {name: statistics.fmean(row[name] for row in steps) for name in steps[0]}
        steps.clear()
        speed, precision = pace.take(), self.runner.precision
        row = means | speed | {"lr": self.job.learning_rate(step)}
        row["epoch"] = step / self.job.sampler.steps_per_epoch
        if precision.name == "fp16":
            row["loss_scale"] = precision.scale
        self._write("train", row)
        del means["gradient_norm"]
        pace.log_progress(step, means, speed["audio_seconds_per_second"])

    def _validate(self) -> None:
        if not len(self.job.valid):
            return
        progress, valid, judged_by = self.progress, self.job.valid, self.task.judged_by
        with self._weights_as_saved():
            figures = self.runner.evaluate(valid, valid.sample(self.job.settings.valid_seconds))
            figures |= self.runner.review(valid, progress.step) if self._judges_checkpoints else {}
        is_best = judged_by in figures and progress.add_validation(
            figures[judged_by], self.job.settings
        )
        self._write("valid", figures)
        log.info(
            "valid at step %d  %s%s",
            progress.step,
            progress_log.format_metrics(figures),
            "  (best)" * is_best,
            extra=terminal.ROUTINE if progress.step < self.job.steps else None,
        )
        if progress.best_step and progress.validations_since_best >= self.job.settings.patience:
            log.info(
                "The held-out %s has stopped improving: its best, %.3f, was at step %d, %d "
                "validations ago. More steps are unlikely to lower it.",
                *(judged_by, progress.best_loss, progress.best_step),
                progress.validations_since_best,
            )

    def _run_watchdog(self, scheduled: bool) -> str | None:
        """Returns a reason to stop."""
        progress, mode = self.progress, self.job.settings.watchdog
        verdict = mode != "off" and watchdog.check(self.runner, progress, scheduled)
        if not verdict:
            return None
        progress.is_learning = verdict.is_learning
        if self.ranks.leads:
            write_json(self.job.paths.verdict, {"format": 1, **asdict(verdict)})
            log.log(logging.INFO if verdict.is_learning else logging.WARNING, verdict.message)
        return verdict.message if mode == "stop" and not verdict.is_learning else None

    def _is_pruned(self) -> bool:
        reason = self._prune(self._sweep_metric()) if self._prune and self.ranks.leads else None
        if reason:
            write_json(self.job.paths.dropped, {"format": 1, "message": reason})
            log.warning(reason)
        return self._prune is not None and self.ranks.gather(bool(reason))[0]

    def _sweep_metric(self) -> str:
        """The whole loss depends on the weights of its terms, which the sweep may vary."""
        if self.task.judged_by != "loss":
            return self.task.judged_by
        return self.task.watch.term if self.task.watch else next(iter(self.task.terms(1)))

    def _write(self, split: str, values: dict[str, float]) -> None:
        if self._metrics:
            self._metrics.write(self.progress.step, split, values)

    def _save(self) -> None:
        self.ranks.reporter.enter("saving" if self.ranks.leads else "waiting")
        runner, progress, paths = self.runner, self.progress, self.job.paths
        progress.loss_scale = runner.precision.scale
        progress.calm_steps = runner.precision.steps_since_overflow
        runner.gradients.save(
            paths.checkpoint(progress.step), runner.state.tensors(), asdict(progress)
        )
        if self.ranks.leads:
            checkpoints.prune(paths, progress, self.job.settings)
        self.ranks.gather(None)  # a barrier: a rank that exited now would cut the save short
