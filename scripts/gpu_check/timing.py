"""Times a model's steps in the process that `voxloom job train` starts for each device."""

import os
import statistics
import time
from pathlib import Path

from scripts.gpu_check.running import CheckError, Runner
from scripts.gpu_check.timed import Timed
from voxloom.config.paths import Paths, RunPaths
from voxloom.config.train import CPUS_PER_DEVICE
from voxloom.launch import processes
from voxloom.training.metrics import read_metrics
from voxloom.training.rank_status import read_statuses
from voxloom.util.files import Record, read_json, remove

# The first row of metrics holds the steps that compile, tune and record graphs.
WARM_ROWS, LEAST_ROWS, LEAST_SECONDS = 1, 3, 2.0
FALLBACK = "training goes on without"  # compiling or CUDA graphs, and so at another speed


class Timing:
    """One model's timed trainings, and the speeds that they reached, by mode."""

    def __init__(self, timed: Timed, device: str, folder: Path) -> None:
        self.timed = timed.for_cpu() if device == "cpu" else timed
        self._device, self._folder = device, folder / timed.name
        self.speeds: dict[str, float] = {}
        self.about: Record = {}
        self.precision = ""
        threads = 1 if device == "cpu" else min(CPUS_PER_DEVICE, len(os.sched_getaffinity(0)))
        self._variables = processes.environment(processes.Layout(1, 1, threads), [])

    def prepare(self, runner: Runner) -> None:
        if not self.about:
            remove(self._folder)  # of an attempt that was stopped
            command = (
                "-m",
                f"{__package__}.synthetic_run",
                self.timed.name,
                self._device,
                self._folder,
            )
            runner.must_run(f"{self.timed.name}-data", *command, variables=self._variables)
            self.about = read_json(self._folder / "about.json")

    def fill_cache(self, runner: Runner) -> None:
        """Compile while other parts use the card, so that the timed run need not wait for that."""
        self._train(runner, "compiled", least_rows=0, least_seconds=0)

    def measure(self, runner: Runner, mode: str) -> str:
        """`mode` is eager, compiled or plain."""
        self.prepare(runner)
        if mode == "plain":
            self.speeds[mode] = self._plain(runner)
        else:
            self.speeds[mode] = statistics.median(self._train(runner, mode))
        return f"{self.speeds[mode]:,.0f} s of audio a second."

    def _plain(self, runner: Runner) -> float:
        sizes, result = (self.timed.utterances, self.timed.seconds), self._folder / "plain.json"
        command = (
            "-m",
            f"{__package__}.plain_conformer",
            *sizes,
            self._folder / "about.json",
            result,
        )
        runner.must_run("plain", *command, variables=self._variables)
        return read_json(result)

    def _train(
        self,
        runner: Runner,
        mode: str,
        least_rows: int = LEAST_ROWS,
        least_seconds: float = LEAST_SECONDS,
    ) -> list[float]:
        """The speed in each logged row after the warm-up."""
        name, paths = f"{self.timed.name}-{mode}", self._paths()
        for stale in paths.metrics, paths.pace, paths.live:
            remove(stale)
        warm_at = float("inf")

        def has_enough() -> bool:
            nonlocal warm_at
            rows = len(read_metrics(paths.metrics)) - WARM_ROWS
            if rows >= 0:
                warm_at = min(warm_at, time.monotonic())
            return rows >= least_rows and time.monotonic() >= warm_at + least_seconds

        settings, stages = self._folder / f"{mode}.json", filter(None, [self.timed.stage])
        command = "-m", "voxloom", "job", "rank", settings, "timed", *stages
        status = runner.run(name, *command, variables=self._variables, until=has_enough)
        if status is not None:
            said = "".join(status.message for status in read_statuses(paths.live).values())
            raise CheckError(said or f"It ended with status {status}.", runner.tail(name))
        for line in runner.output(name).splitlines():
            if FALLBACK in line.lower():
                raise CheckError(line, runner.tail(name))
        if least_rows:
            pace = read_json(paths.pace)
            if (pace["device"] == "cpu") != (self._device == "cpu"):
                raise CheckError(f"It ran on {pace['device']}.", runner.tail(name))
            self.precision = pace["precision"]
        return [row["audio_seconds_per_second"] for row in read_metrics(paths.metrics)[WARM_ROWS:]]

    def _paths(self) -> RunPaths:
        return Paths(self._folder / "results").run("timed", self.timed.stage)
