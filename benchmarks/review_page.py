"""`voxloom review` with 100,000 utterances, in headless Chromium."""

import contextlib
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from playwright.sync_api import sync_playwright

from harness import machine
from voxloom.corpus.utterance_table import MODEL, Listed
from voxloom.util.files import write_text, write_tsv

UTTERANCES, CORRECTED, MOVES = 100_000, 2000, 40
CLIPS = sorted(Path(__file__).parents[1].glob("sample/audio/*.opus"))
# From a key press until the next utterance's text and waveform are there.
MOVE = """(key) => new Promise((done) => {
  const [name, wave] = ["name", "wave"].map((id) => document.getElementById(id));
  const [before, began] = [name.textContent, performance.now()];
  const isThere = () => name.textContent !== before && wave.hasAttribute("data-loaded");
  new MutationObserver(() => isThere() && done(performance.now() - began))
    .observe(wave, {attributes: true});
  document.body.dispatchEvent(new KeyboardEvent("keydown", {bubbles: true, ...key}));
})"""
KEYS = {"Skip to the next": {"code": "ArrowDown", "key": "ArrowDown", "altKey": True}}
KEYS["Accept, and go on"] = {"key": "Enter"}


def make_project() -> None:
    generator = np.random.default_rng(0)
    rows = [
        Listed(
            *(f"utterance-{number}", "train", str(CLIPS[number % len(CLIPS)]), "0.000", "1.500"),
            *(f"speaker-{number % 900}", "some twelve words that a model wrote " * 2, MODEL),
            f"{generator.uniform(0.3, 1):.3f}",
        )
        for number in range(UTTERANCES)
    ]
    write_text(Path("config.yaml"), "corpora: {mine: {format: table, path: all.csv}}")
    write_text(Path("all.csv"), "audio,text\n")
    write_tsv(Path("results/corpora/mine/utterances.tsv"), Listed._fields, rows)
    corrections = ((row.id, row.text, "yes") for row in rows[:CORRECTED])
    write_tsv(Path("corrections/mine.tsv"), ("id", "text", "keep"), corrections)


def main() -> None:
    make_project()
    command, began = [sys.executable, "-m", "voxloom", "review", "--port", "0"], time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().split()[1]
            seconds = {"The command prints its address": time.perf_counter() - began}
            with sync_playwright() as playwright:
                page = playwright.chromium.launch(
                    executable_path=shutil.which("chromium")
                ).new_page()
                began = time.perf_counter()
                page.goto(address)
                page.wait_for_selector("#wave[data-loaded]")
                seconds["The page opens, with its first waveform"] = time.perf_counter() - began
                for name, key in KEYS.items():
                    moves = [page.evaluate(MOVE, key) / 1000 for _ in range(MOVES)]
                    seconds[f"{name}, median of {MOVES}"] = statistics.median(moves)
                    seconds[f"{name}, slowest"] = max(moves)
        finally:
            server.kill()
    print(
        "| | seconds |\n|---|---:|", *(f"| {k} | {v:.2f} |" for k, v in seconds.items()), sep="\n"
    )
    print(f"\n{CORRECTED:,} corrections are in the file. {machine(2)}")


if __name__ == "__main__":
    with TemporaryDirectory() as folder, contextlib.chdir(folder):
        main()
