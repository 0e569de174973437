"""The trainer as `voxloom plan` runs it: it steps until its pace is steady, and times each part."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from voxloom.training import progress_log
from voxloom.training.loop import Trainer
from voxloom.util.files import read_json, write_json

LEAST_STEPS, STEADY_STEPS, LEAST_SHARE = 3, 9, 0.25  # the last is of the time that it may take
STEADY, STILL_COLD, SHARED = 0.03, 1.6, 1.2


class Timed(NamedTuple):
    """One step."""

    audio_seconds: float
    seconds: float


def warm_cost(steps: Sequence[Timed]) -> tuple[float, bool]:
    """Seconds for a second of audio, and whether that is steady. The first steps are cold: they
    choose and compile kernels. Batches differ too, so no more are left out than must be."""

    def cost(part: Sequence[Timed]) -> float:
        return sum(step.seconds for step in part) / sum(step.audio_seconds for step in part)

    third = max(1, len(steps) // 3)
    middle, last = steps[-2 * third : -third] or steps, steps[-third:]
    ratio = cost(middle) / cost(last)
    is_steady = len(steps) >= STEADY_STEPS and abs(ratio - 1) < STEADY
    return cost(last if ratio > STILL_COLD else steps[third // 2 or 1 :] or steps), is_steady


class TimedTrainer(Trainer):
    """Its steps take at most about `save_minutes`. It adds `timed` to the run's pace."""

    def run(self, should_stop: Callable[[], bool]) -> bool:
        job, runner, steps = self.job, self.runner, list[Timed]()
        pace, allowed = progress_log.Pace(0, job.steps, self.ranks.size), job.settings.save_minutes
        began, is_done = time.perf_counter(), False
        for step in range(1, job.steps + 1):
            watch = self._stopwatch()
            stepped = runner.step(step, is_done or should_stop(), False)
            pace.add(stepped)
            steps.append(Timed(stepped.audio_seconds, watch()))
            spent = (time.perf_counter() - began) / 60 / allowed
            is_steady = spent > LEAST_SHARE and warm_cost(steps)[1]
            is_done = step + 1 >= LEAST_STEPS and (is_steady or spent * (step + 1) / step > 1)
            if stepped.figures["stop"]:
                break
        self.progress.step, cost = len(steps), warm_cost(steps)[0]
        timed = {"cost": cost, "warming": sum(s.seconds - cost * s.audio_seconds for s in steps)}
        rows = job.valid.sample(job.settings.valid_seconds)
        parts: dict[str, Callable[[], object]] = {
            "evaluate": lambda: len(rows) and runner.evaluate(job.valid, rows),
            "review": lambda: len(rows) and runner.review(job.valid, len(steps)),
            "save": self._save,
        }
        for name, work in parts.items():
            watch = self._stopwatch()
            work()
            timed[name] = watch()
        if self.ranks.leads:
            progress_log.write_pace(runner, pace, len(steps), 0)
            timed["all"] = time.perf_counter() - began
            write_json(job.paths.pace, read_json(job.paths.pace) | {"timed": timed})
        return True

    def _stopwatch(self) -> Callable[[], float]:
        """By the clock, unless other programs took the cores. This thread takes part in all of a
        CPU's work, so its own CPU time is then what the clock would have shown."""
        clock, own = time.perf_counter(), time.thread_time()
        is_on_one_cpu = self.ranks.device.type == "cpu" and self.ranks.size == 1

        def seconds() -> float:
            passed, worked = time.perf_counter() - clock, time.thread_time() - own
            return worked if is_on_one_cpu and passed > SHARED * worked else passed

        return seconds
