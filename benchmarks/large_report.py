"""A report of 50 experiments and 100,000 scored utterances, on a phone's width in Chromium.

Give a folder to keep the page in.
"""

import contextlib
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import soundfile
from playwright.sync_api import sync_playwright

from harness import machine, median_seconds, seconds_of
from voxloom.data.cuts import read_cuts
from voxloom.evaluation.report.page import write

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.synthetic_results import random_project

EXPERIMENTS, UTTERANCES = 50, 1000  # in each of valid and test


def main() -> None:
    rates = {f"run{index}": (0.1 + index / 200,) * 2 for index in range(EXPERIMENTS)}
    project = random_project(rates, UTTERANCES)
    noise = np.random.default_rng(0).normal(0, 0.1, 20 * 16000)
    for cut in read_cuts(project.paths.manifest("mine", "test")):
        soundfile.write(cut.audio.source, noise[: cut.audio.samples], 16000)
    writing, report = seconds_of(lambda: write(project, "config")), project.paths.report.absolute()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))

        def open_it() -> None:
            with browser.new_page(offline=True, viewport={"width": 360, "height": 740}) as page:
                page.goto(report.as_uri())
                page.wait_for_selector("#rows li")

        opening = median_seconds(open_it, 3)
    print("| MB | seconds to write | seconds to open |\n|---:|---:|---:|")
    print(f"| {report.stat().st_size / 1e6:.1f} | {writing:.0f} | {opening:.2f} |\n\n{machine()}")


if __name__ == "__main__":
    with (
        TemporaryDirectory() as scratch,
        contextlib.chdir(sys.argv[1] if sys.argv[1:] else scratch),
    ):
        main()
