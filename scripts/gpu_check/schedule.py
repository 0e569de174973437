"""The order of the parts: first all that may share the card, then the timings, one at a time."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Event, Lock

from scripts.gpu_check import checks, report
from scripts.gpu_check.running import CheckError, OutOfTimeError, Runner, SkippedError, attempt
from scripts.gpu_check.timed import TIMED
from scripts.gpu_check.timing import Timing
from voxloom.util.files import write_text

TIMING_SHARE = 0.2  # of the time, kept for the timings however long the other parts take
GB_FOR_A_COMPILATION, MOST_COMPILATIONS = 36, 3  # at once, beside the tests


class Check:
    """One run of the check. The report is written again after each part."""

    def __init__(self, device: report.Device, runner: Runner, path: Path, began: float) -> None:
        self.device, self._runner, self._path, self._began = device, runner, path, began
        self._on_gpu, self._lock = device.kind == "cuda", Lock()
        self.outcomes: list[report.Outcome] = []
        self.timings = [
            Timing(timed, device.kind, runner.folder)
            for timed in TIMED
            if self._on_gpu or timed.on_cpu
        ]

    def run(self) -> None:
        self.write()
        self._share_the_card()
        for timing, mode in self._measurements():
            part = "plain Conformer" if mode == "plain" else f"`{timing.timed.name}`, {mode}"
            self.add(part, partial(self._measure, timing, mode))
        self.write(is_done=not self._runner.stop.is_set())

    def add(self, part: str, work: Callable[[], str]) -> None:
        outcome = attempt(part, work)
        with self._lock:
            self.outcomes.append(outcome)
            print(f"{outcome.result:12}{part} ({outcome.seconds:.0f} s): {outcome.summary}")
            self.write()

    def write(self, is_done: bool = False) -> None:
        seconds = time.monotonic() - self._began
        text = report.markdown(self.device, self.outcomes, self.timings, seconds, is_done)
        write_text(self._path, text)

    def _share_the_card(self) -> None:
        kept = TIMING_SHARE * (self._runner.deadline - self._began)
        runner = replace(self._runner, deadline=self._runner.deadline - kept)
        parts = {
            "`voxloom doctor`": partial(checks.doctor, runner),
            "GPU tests": partial(checks.gpu_tests, runner, self._on_gpu),
            "workflow": partial(checks.workflow, runner, self._on_gpu),
        }
        lanes = int(self.device.memory_gb / GB_FOR_A_COMPILATION) if self._on_gpu else 1
        first, *others = self.timings
        # The first timing must pass, so its preparation is waited for. The others' is stopped.
        meanwhile = replace(runner, stop=Event())
        with ThreadPoolExecutor(max(1, min(lanes, MOST_COMPILATIONS))) as background:
            background.submit(_get_ready, first, runner, lanes > 0)
            for timing in others:
                background.submit(_get_ready, timing, meanwhile, lanes > 0 and self._on_gpu)
            try:
                with ThreadPoolExecutor(len(parts)) as pool:
                    list(pool.map(self.add, parts, parts.values()))
            finally:
                meanwhile.stop.set()

    def _measurements(self) -> list[tuple[Timing, str]]:
        """Compiling takes long, so it waits until every model has a figure."""
        first, *others = self.timings
        modes = ["eager", "compiled"] if self._on_gpu else ["eager"]
        later = [(timing, mode) for mode in modes for timing in others]
        return [(first, mode) for mode in ("eager", "plain", "compiled")] + later

    def _measure(self, timing: Timing, mode: str) -> str:
        try:
            return timing.measure(self._runner, mode)
        except OutOfTimeError:
            if timing is self.timings[0]:
                raise
            raise SkippedError("The time was up. Raise MINUTES to have it timed.") from None


def _get_ready(timing: Timing, runner: Runner, compiles: bool) -> None:
    with suppress(CheckError):  # the timed run meets a fault again, and reports it
        timing.prepare(runner)
        if compiles:
            timing.fill_cache(runner)
