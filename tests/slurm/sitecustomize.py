"""Slows the steps of the experiment `asr` for as long as the project has a file named `slow`."""

import sys
import time
from pathlib import Path

if "rank" in sys.orig_argv and "asr" in sys.orig_argv:
    from voxloom.training.step import StepRunner

    step = StepRunner.step

    def slow_step(*arguments, **options):
        time.sleep(Path("slow").exists())
        return step(*arguments, **options)

    StepRunner.step = slow_step
