"""The smallest project that trains, for tests that run the workflow again and again."""

import contextlib
import csv
import hashlib
import os
import re
import shutil

import numpy as np
import soundfile

from support.forking import ForkingWorkspace
from support.workspace import ROOT, SAMPLE
from voxloom.audio.samples import read_audio, resample
from voxloom.config.base import merged

SIZES = {"train": 8, "valid": 2, "test": 2}
RATE = 8000


def small(**overrides):
    settings = {
        "model": "ctc",
        "corpus": "digits",
        "features": {"sample_rate": RATE, "mel_bins": 16},
        "arch": {"layers": 1, "width": 16, "feed_forward": 16, "channels": 4},
        "decode": {"method": "greedy"},
        "train": {"steps": 4, "batch_seconds": 4, "warmup_steps": 2, "save_every": 2, "keep": 9},
    }
    return merged(settings, overrides)


def clip(name):
    """The sample's utterance, cut or filled to two seconds, so that all files have one size."""
    samples = resample(*read_audio(SAMPLE / "audio" / f"{name}.opus"), RATE)
    return np.resize(samples, 2 * RATE)


@contextlib.contextmanager
def keeping_time(path):
    """An edit that leaves the file's old time, as `unzip` and `rsync -a` do."""
    before = path.stat()
    yield path
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


class SmallProject(ForkingWorkspace):
    @classmethod
    def create(cls, folder):
        for inner in "data/audio", "noise":
            (folder / inner).mkdir(parents=True)
        shutil.copy(ROOT / "Snakefile", folder)
        shutil.copytree(ROOT / "profiles", folder / "profiles")
        splits = {split: f"data/{split}.csv" for split in SIZES}
        corpora = {"digits": {"format": "table", "splits": splits, "shards": 1, "quality": False}}
        made = cls(folder, {"corpora": corpora, "experiments": {"asr": small()}})
        for split, size in SIZES.items():
            with (SAMPLE / f"{split}.csv").open(encoding="utf-8") as file:
                rows = [row for row in csv.DictReader(file) if row["language"] == "en"][:size]
            for row in rows:
                soundfile.write(folder / f"data/audio/{row['id']}.wav", clip(row["id"]), RATE)
            made.write_rows(split, [[f"audio/{r['id']}.wav", r["text"][:14]] for r in rows])
        made.write_noise(0)
        return made

    def copied(self, folder):
        shutil.copytree(self.folder, folder, symlinks=True)
        return SmallProject(folder, merged({}, _deep(self.config)))

    def move(self, folder):
        self.folder = self.folder.rename(folder)
        self.results = folder / "results"

    def rows(self, split):
        lines = (self.folder / "data" / f"{split}.csv").read_text("utf-8").splitlines()
        return [line.split(",") for line in lines[1:]]

    def write_rows(self, split, rows):
        lines = ["audio,text", *map(",".join, rows)]
        (self.folder / "data" / f"{split}.csv").write_text("\n".join(lines) + "\n", "utf-8")

    def write_noise(self, seed):
        noise = np.random.default_rng(seed).normal(0, 0.1, RATE)
        soundfile.write(self.folder / "noise" / "hum.wav", noise, RATE)

    def checkpoints(self):
        """The content of each checkpoint, wherever it lies."""
        files = self.results.rglob("step-*.safetensors")
        return {hashlib.sha256(file.read_bytes()).hexdigest() for file in files}


def _deep(value):
    return {k: _deep(v) for k, v in value.items()} if isinstance(value, dict) else value


def announced(output):
    """The line that a run opened with, for each experiment."""
    opening = output.partition("Building DAG of jobs...")[2].partition("Job stats")[0]
    return dict(re.findall(r"^([\w-]+): (.*(?:training|trained|up to date).*)$", opening, re.M))


def trained_from(output, name):
    """The step that a run's training went on from, or None if it took no step."""
    if not re.search(rf"^\[{name}\] step ", output, re.M):
        return None
    resumed = re.search(rf"^\[{name}\] Resuming after step (\d+)", output, re.M)
    return int(resumed[1]) if resumed else 0
