"""The watchdog, which detects a model that is not learning.

A model that has found no alignment still lowers its loss, by learning which tokens are common. So
its loss is compared with its plateau: the loss on the same audio with the transcripts swapped.
A published model is aligned already, so its error rate is compared with the one that it began with.
"""

from dataclasses import dataclass

import numpy as np

from voxloom.config.train import USUAL_RATE
from voxloom.data.index import Index, Rows
from voxloom.data.sampler import longest_first
from voxloom.training.checkpoints import Progress
from voxloom.training.job import TrainingJob
from voxloom.training.step import StepRunner
from voxloom.training.task import Watch

PLATEAU_RATIO = 0.9
ALL_BLANK = 0.98
COLLAPSED_SCALE = 2.0
MIN_ROWS, MAX_ROWS = 16, 256
WORSE_RATIO, WORSE_GAP = 1.1, 0.01  # of an error rate, beyond the noise of a small sample
USELESS_RATE = 0.95


@dataclass(frozen=True)
class Verdict:
    """The result of one check, as written to `watchdog.json`."""

    step: int
    is_learning: bool
    loss: float
    plateau: float
    message: str


def first_step(job: TrainingJob) -> int:
    if job.settings.watchdog_step != "auto":
        return job.settings.watchdog_step
    # A shorter warm-up does not make the model find its alignment sooner.
    return max(job.warmup_steps, job.preset.budget.warmup_steps[0])


def check(runner: StepRunner, progress: Progress, is_validated: bool) -> Verdict | None:
    """A verdict, if one is due: once, and then at each validation until the model learns."""
    watch, start, now = runner.task.watch, progress.start_loss, progress.last_loss
    if not watch:
        return None
    if watch.compares_with_start and len(runner.job.valid):
        if not is_validated or start is None or now is None:
            return None
        if min(start, now) < USELESS_RATE:  # or the head is new, and has yet to align
            verdict = _against_start(runner.job, progress.step, start, now)
            # It speaks of harm, and when that has passed. Whether there is a gain is judged later.
            return None if verdict.is_learning and progress.is_learning is not False else verdict
    if progress.step < first_step(runner.job) or progress.is_learning:
        return None
    is_due = progress.is_learning is None or is_validated
    return judge(runner, watch, progress.step) if is_due else None


def _against_start(job: TrainingJob, step: int, start: float, now: float) -> Verdict:
    rates = f"At step {step:,} its error rate on valid is {now:.1%}, and it began at {start:.1%}."
    if now <= WORSE_RATIO * start + WORSE_GAP:
        return Verdict(step, True, now, start, f"Watchdog: the model has recovered. {rates}")
    message = (
        f"Watchdog: tuning has made the model worse than it started. {rates} First check that the "
        "transcripts belong to their audio. Then try a lower learning rate "
        f"(`lr: {job.peak_rate / 3:.2g}`) or `lora: true`, or use the model untuned."
    )
    return Verdict(step, False, now, start, message)


def judge(runner: StepRunner, watch: Watch, step: int) -> Verdict:
    job = runner.job
    # Held-out rows, because a model can memorise shuffled transcripts.
    index = job.valid if len(job.valid) >= MIN_ROWS else job.train
    rows = longest_first(np.arange(min(len(index), MAX_ROWS)), index.seconds)
    matched = runner.evaluate(index, rows)
    loss = matched[watch.term]
    plateau = runner.evaluate(index, rows, _swapped(index, rows))[watch.term]

    symptoms = []
    if not loss < PLATEAU_RATIO * plateau:
        symptoms.append(
            f"its {watch.term} loss is {loss:.2f}, and {plateau:.2f} with the transcripts swapped, "
            "so it has found no alignment"
        )
    if watch.blank and matched[watch.blank] >= ALL_BLANK:
        symptoms.append("its output is all blank")
    if runner.precision.name == "fp16" and runner.precision.scale <= COLLAPSED_SCALE:
        symptoms.append("its fp16 loss scale has collapsed (try `precision: bf16` or fp32)")
    if not symptoms:
        message = (
            f"Watchdog: the model is learning. At step {step:,} its {watch.term} loss is "
            f"{loss:.2f}, against a no-alignment plateau of {plateau:.2f}."
        )
        return Verdict(step, True, loss, plateau, message)
    rate = min(job.peak_rate / 3, USUAL_RATE[job.settings.optimizer])
    message = (
        f"Watchdog: the model is not learning. At step {step:,} {'; '.join(symptoms)}. First check "
        "that the transcripts belong to their audio. Then try a lower learning rate "
        f"(`lr: {rate:.2g}`), a longer warm-up (`warmup_steps: "
        f"{2 * first_step(job)}`) or a larger global batch (`batch_seconds: "
        f"{2 * job.batch_seconds:.0f}`). {watch.advice}"
    )
    return Verdict(step, False, loss, plateau, message.strip())


def _swapped(index: Index, rows: Rows) -> Rows:
    """Swap transcripts between utterances of similar duration, so that lengths stay plausible."""
    texts = rows.copy()
    for first in range(0, len(rows) - 1, 2):
        tokens = index.tokens(texts[first])
        others = range(first + 1, min(len(rows), first + 20))  # short commands and copies repeat
        different = (o for o in others if not np.array_equal(index.tokens(texts[o]), tokens))
        other = next(different, first + 1)
        texts[[first + 1, other]] = texts[[other, first + 1]]
        texts[[first, first + 1]] = texts[[first + 1, first]]
    return texts
