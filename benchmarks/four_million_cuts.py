"""4 million generated cuts: the filter job, a training's start, its sampler, and a late resume."""

import subprocess
import sys
import time
import tracemalloc
from dataclasses import asdict
from pathlib import Path
from string import ascii_lowercase
from tempfile import TemporaryDirectory

import numpy as np

from growth import cost_of
from voxloom.data.cuts import Cut, StoredFeatures
from voxloom.data.shards import stored_cut
from voxloom.project.inputs import training_job
from voxloom.project.loading import frozen, project_of
from voxloom.project.project import Project
from voxloom.text.tokenizers.base import train_tokenizer
from voxloom.training import checkpoints
from voxloom.util.files import record_writer, write_json

CUTS, LATE_STEP, BATCH_SECONDS = 4_000_000, 100_000, 60
SPEEDS = (1, 0.85, 0.9, 0.95, 0.975, 1.05, 1.1, 1.15)


def write_manifests(project: Project) -> None:
    """Durations and words as in read speech. Every cut points into one small array."""
    draw = np.random.default_rng(0)
    words = ["".join(draw.choice(list(ascii_lowercase), n)) for n in draw.integers(2, 8, 2000)]
    tokenizer = train_tokenizer(lambda: words * 5, project.experiments["e"].tokens)
    tokenizer.save(project.paths.tokenizer(project.tokens_name("e")))
    for split, size in ("train", CUTS // len(SPEEDS)), ("valid", 2):
        (store,) = project.stores_of("e", split)
        lengths = draw.gamma(4, 137, size).clip(60, 2000).tolist()
        texts = [
            " ".join(words[(index + n * n) % 2000] for n in range(int(frames / 38)))
            for index, frames in enumerate(lengths)
        ]
        write_json(store.markers[0], {})
        for copy, archive in store.archives("1-of-1").items():
            with record_writer(archive.cuts) as write:
                for index, (length, text) in enumerate(zip(lengths, texts, strict=True)):
                    frames = round(length / store.copies[copy].speed)
                    cut = Cut(f"utterance-{index}", length / 100, text, audio_digest=str(index))
                    place = {"archive": str(archive.arrays), "offset": 160 * (index % 1500)}
                    features = StoredFeatures("kaldi-fbank", frames, 80, **place, copy=copy)
                    write(stored_cut(cut, frames / 100, features).to_record())
            draw.normal(size=(4000, 80)).astype(np.float16).tofile(archive.arrays)


def seconds_to_step(config: dict, folder: Path, step: int) -> float:
    config["experiments"]["e"]["train"]["steps"] = step
    write_json(folder / "settings.json", frozen(project_of(config)))
    command = [sys.executable, "-m", "voxloom", "job", "train", folder / "settings.json", "e"]
    began = time.perf_counter()
    with subprocess.Popen([*command, "--threads=2"], stderr=subprocess.PIPE, text=True) as job:
        seen = [
            time.perf_counter() - began for line in job.stderr or () if f"step {step:,}/" in line
        ]
    return seen[0]


def main(folder: Path) -> None:
    train = {"batch_seconds": BATCH_SECONDS, "log_every": 1, "watchdog": "off"}
    copies = [{"speed": speed} for speed in SPEEDS[1:]]
    config = {
        "output": str(folder),
        "corpora": {"c": {"format": "table", "path": "none", "shards": 1}},
        "experiments": {
            "e": {"model": "conformer_ctc", "corpus": "c", "augment": copies, "train": train}
        },
    }
    project = project_of(config)
    write_manifests(project)
    write_json(folder / "settings.json", frozen(project_of(config)))
    filter_seconds, filter_megabytes = cost_of(folder, "filter", project.index_name("e"))
    start = seconds_to_step(config, folder, 1)

    tracemalloc.start()
    job = training_job(project, "e", "")
    batches = [job.train.frames[job.sampler.rows(step)] for step in range(1, 20_000)]
    megabytes = tracemalloc.get_traced_memory()[1] / 1e6
    padding = 1 - sum(b.sum() for b in batches) / sum(len(b) * int(b.max()) for b in batches)

    tensors, progress = checkpoints.load(job.paths, 1)
    checkpoints.save_tensors(
        job.paths.checkpoint(LATE_STEP), tensors, asdict(progress) | {"step": LATE_STEP}
    )
    resume = seconds_to_step(config, folder, LATE_STEP + 1)
    print(f"| {job.total_seconds / 3600:,.0f} hours in {len(job.train):,} cuts | |\n|---|---:|")
    print(f"| the filter job, once | {filter_seconds:.0f} s and {filter_megabytes:,.0f} MB |")
    print(f"| from the training job's start to the end of step 1 | {start:.1f} s |")
    print(f"| the same for step {LATE_STEP + 1:,}, resumed | {resume:.1f} s |")
    print(f"| a rank's sampler, at its peak | {megabytes:.0f} MB |")
    print(f"| padding, over 20,000 batches | {padding:.1%} |")


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        main(Path(name))
