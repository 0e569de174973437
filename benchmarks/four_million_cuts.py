"""A training job on 4 million generated cuts: its start, its sampler, and a late resume."""

import subprocess
import sys
import time
import tracemalloc
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from voxloom.config.load import validate
from voxloom.config.project import Project
from voxloom.config.schema import Config
from voxloom.files import write_json
from voxloom.index import IndexWriter
from voxloom.text.tokenizer import SPECIALS, Tokenizer
from voxloom.training import checkpoints
from voxloom.training.job import Job

CUTS, LATE_STEP, BATCH_SECONDS = 4_000_000, 100_000, 60


def write_index(project: Project, folder: Path) -> None:
    """Durations as in read speech, 5.5 s on average. Every cut points into one small archive."""
    draw, archive = np.random.default_rng(0), folder / "features"
    draw.normal(size=(4000, 80)).astype(np.float16).tofile(archive)
    index = project.paths.index(project.index_name("e"))
    index.mkdir(parents=True)
    for split, size in ("train", CUTS), ("valid", 2):
        writer = IndexWriter()
        for at, frames in enumerate(draw.gamma(4, 137, size).clip(50, 2000).astype(int).tolist()):
            stored = {"type": "kaldi-fbank", "storage_path": str(archive), "num_features": 80}
            cut = {"id": f"utterance-{at}", "duration": frames / 100, "supervisions": [{}]}
            cut["features"] = stored | {"num_frames": frames}
            cut["custom"] = {"sound": "", "copy": "", "offset": 160 * (at % 2000)}
            writer.add(cut, range(2, 2 + frames // 25))
        writer.save(index, split, project.paths.output, writer.speakers)
    symbols = [*SPECIALS, *map(str, range(98))]
    Tokenizer(symbols).save(project.paths.tokenizer(project.tokens_name("e")))


def seconds_to_step(config: dict, folder: Path, step: int) -> float:
    config["experiments"]["e"]["train"]["steps"] = step
    write_json(folder / "settings.json", {"format": 1, "config": config})
    command = [sys.executable, "-m", "voxloom", "stage", "train", folder / "settings.json", "e"]
    began = time.perf_counter()
    with subprocess.Popen([*command, "--threads=2"], stderr=subprocess.PIPE, text=True) as job:
        seen = [
            time.perf_counter() - began for line in job.stderr or () if f"step {step:,}/" in line
        ]
    return seen[0]


def main(folder: Path) -> None:
    train = {"batch_seconds": BATCH_SECONDS, "log_every": 1, "watchdog": "off"}
    config = {
        "output": str(folder),
        "corpora": {"c": {"format": "table", "path": "none"}},
        "experiments": {"e": {"model": "conformer_ctc", "corpus": "c", "train": train}},
    }
    project = Project(validate(Config, config, "the benchmark"))
    write_index(project, folder)
    start = seconds_to_step(config, folder, 1)

    tracemalloc.start()
    job = Job.of(project, "e", "")
    batches = [job.train.frames[job.sampler.rows(step)] for step in range(1, 20_000)]
    megabytes = tracemalloc.get_traced_memory()[1] / 1e6
    padding = 1 - sum(b.sum() for b in batches) / sum(len(b) * int(b.max()) for b in batches)

    tensors, progress = checkpoints.load(job.paths, 1)
    checkpoints.save_tensors(
        job.paths.checkpoint(LATE_STEP), tensors, asdict(progress) | {"step": LATE_STEP}
    )
    resume = seconds_to_step(config, folder, LATE_STEP + 1)
    print(f"| {job.total_seconds / 3600:,.0f} hours in {CUTS:,} cuts | |\n|---|---:|")
    print(f"| from the job's start to the end of step 1 | {start:.1f} s |")
    print(f"| the same for step {LATE_STEP + 1:,}, resumed | {resume:.1f} s |")
    print(f"| a rank's sampler, at its peak | {megabytes:.0f} MB |")
    print(f"| padding, over 20,000 batches | {padding:.1%} |")


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        main(Path(name))
