"""A project in a temporary folder, driven through the commands that users run."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml

from voxloom.cli.projects import make_project
from voxloom.config.base import merged
from voxloom.families.registry import family_named
from voxloom.project.loading import frozen, project_of
from voxloom.training.checkpoints import load_tensors
from voxloom.training.metrics import read_metrics

ROOT = Path(__file__).parents[2]
SAMPLE = ROOT / "sample"
SHARED = ROOT.parent / "shared" / "data"
FAMILIES = ["conformer_ctc", "transducer", "streaming_transducer", "vits", "codec", "valle"]
_FAMILIES = {name: family_named(name) for name in FAMILIES}
RECOGNIZERS = [name for name, family in _FAMILIES.items() if family.role == "recognizes"]
TRAININGS = [(name, stage) for name, family in _FAMILIES.items() for stage in family.stages]
PUBLISHED = ["whisper", "wav2vec2"]
EVERY_TRAINING = TRAININGS + [(name, "") for name in (*PUBLISHED, "zipformer")]
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the corpora in ../shared/data")


_ENCODER = {
    "layers": 2,
    "width": 32,
    "feed_forward": 48,
    "channels": 8,
    "spec_augment": {"start": 0},
}
SMALL_ZIPFORMER = {
    **{"downsampling": [1, 4, 2], "width": [24, 32, 24], "unmasked_width": 16, "heads": 2},
    **{
        "feed_forward": 32,
        "value_width": 5,
        "channels": [2, 4, 8],
        "settle_steps": 8,
        "spec_augment": {"start": 0},
    },
}
_WAVE = {"fft_size": 256, "mel_bins": 20, "decoder_width": 16, "periods": [3]}
SMALL = {
    "conformer_ctc": {"arch": _ENCODER},
    "transducer": {"arch": _ENCODER | {"context_dropout": 0.3}},
    "streaming_transducer": {"arch": _ENCODER | {"context_dropout": 0.3}},
    "zipformer": {
        **{"model": "ctc", "encoder": "zipformer", "streaming": True},
        "arch": SMALL_ZIPFORMER | {"consistency": 0.2},
        "train": {"optimizer": "scaled_adam", "schedule": "eden"},
    },
    "vits": {
        "decode": {"recognizer": False},
        "features": {"sample_rate": 8000, "hop": 128},
        "arch": {
            **_WAVE,
            **{"decoder": "hifigan", "upsample_rates": [8, 16], "upsample_kernels": [16, 16]},
            **{"block_kernels": [3], "block_dilations": [[1, 3]], "subframes": 1, "segment": 1024},
            **{"latent": 4, "width": 16, "layers": 1, "feed_forward": 16, "speaker_width": 4},
            **{"duration_dropout": 0, "adversarial_from": 1},
        },
    },
    "codec": {
        "features": {"sample_rate": 8000, "hop": 256},
        "arch": {
            **_WAVE,
            **{"segment": 10240, "phase_iterations": 2, "adversarial_from": 3, "subframes": 2},
            **{"width": 16, "latent": 4, "codebooks": 3, "codebook_size": 32},
        },
    },
    "valle": {
        "codec": "saved/codec",
        "decode": {"recognizer": False},
        "arch": {"width": 32, "layers": 2, "codebooks": 3},
    },
    **{
        name: {"pretrained": f"saved/{name}", "arch": {"spec_augment": {"start": 0}}}
        for name in PUBLISHED
    },
}


def experiment(model="conformer_ctc", **overrides):
    small = {
        "model": model,
        "corpus": "digits",
        "augment": [{"speed": 0.9}],
        "train": {
            "steps": 12,
            "batch_seconds": 5,
            "warmup_steps": 5,
            "save_every": 4,
            "log_every": 2,
            "blends": 1,  # a few steps seldom beat a start, which would then be saved
        },
    }
    whole = merged(merged(small, SMALL[model]), overrides)
    if model == "codec":  # it has none
        whole["arch"] = {key: value for key, value in whole["arch"].items() if key != "dropout"}
    return whole


def environment(fault=None, gpu=False):
    """`fault` is read by faults/sitecustomize.py."""
    variables = dict(os.environ) if gpu else os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    if fault:
        folders = ROOT / "tests" / "faults", ROOT / "pipeline", os.environ.get("PYTHONPATH")
        variables |= {
            "PYTHONPATH": os.pathsep.join(map(str, filter(None, folders))),
            "FAULT": fault,
        }
    return variables


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


class Workspace:
    def __init__(self, folder, config):
        self.folder, self.config, self.results = folder, config, folder / "results"

    @classmethod
    def create(cls, folder):
        make_project(folder)
        for split, rows in ("train", 30), ("valid", 4), ("test", 4):
            lines = (SAMPLE / f"{split}.csv").read_text(encoding="utf-8").splitlines(keepends=True)
            (folder / "sample" / f"{split}.csv").write_text("".join(lines[: rows + 1]), "utf-8")
        splits = {split: f"sample/{split}.csv" for split in ("train", "valid", "test")}
        corpora = {"digits": {"format": "table", "splits": splits, "quality": False}}
        return cls(folder, {"corpora": corpora, "experiments": {"asr": experiment()}})

    @property
    def project(self):
        with contextlib.chdir(self.folder):
            return project_of(self.config | {"output": self.results})

    def start(self, command, **options):
        return subprocess.Popen(
            command,
            cwd=self.folder,
            env=environment(**options),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def run(self, command, ok=True, **options):
        process = self.start(command, **options)
        output, _ = process.communicate()
        assert (process.returncode == 0) == ok, output
        assert "Traceback" not in output, output
        return output

    shows_jobs = True  # `jobs` reads Snakemake's table, which a brief run leaves out

    def snakemake_command(self, *arguments):
        (self.folder / "config.yaml").write_text(yaml.safe_dump(self.config), "utf-8")
        whole = ["--printshellcmds"] * self.shows_jobs
        return [sys.executable, "-m", "snakemake", *whole, *arguments]

    def snakemake(self, *arguments, **options):
        return self.run(self.snakemake_command(*arguments), **options)

    def voxloom(self, *arguments, **options):
        return self.run([sys.executable, "-m", "voxloom", *map(str, arguments)], **options)

    def job_command(self, stage, *names):
        settings = self.folder / f"settings-{'-'.join(names)}.json"
        with contextlib.chdir(self.folder):
            settings.write_text(json.dumps(frozen(project_of(self.config))))
        return [sys.executable, "-m", "voxloom", "job", stage, settings, *names]

    def train_command(self, name, model="conformer_ctc", arch=None, **train):
        """`name` may be NAME/STAGE."""
        experiment_name, *stage = name.strip("/").split("/")
        self.config["experiments"][experiment_name] = experiment(
            model, arch=arch or {}, train=train
        )
        return self.job_command("train", experiment_name, *stage)

    def train(self, name, model="conformer_ctc", ok=True, fault=None, gpu=False, **train):
        return self.run(self.train_command(name, model, **train), ok, fault=fault, gpu=gpu)

    def average(self, name):
        self.run(self.job_command("average", name))
        return self.project.paths.model(name)

    def paths(self, name):
        return self.project.paths.run(*name.split("/"))

    def checkpoint(self, name, step):
        return load_tensors(self.paths(name).checkpoint(step))[0]

    def losses(self, name):
        """The logged rows, less what depends on the clock."""
        timed = "audio_seconds_per_second", "data_wait", "padding"
        rows = read_metrics(self.paths(name).metrics)
        return [{key: value for key, value in row.items() if key not in timed} for row in rows]

    def step_reached(self, name):
        try:
            return json.loads((self.paths(name).live / "rank-0.json").read_bytes())["step"]
        except (OSError, ValueError):
            return 0


def jobs(output):
    """The rules that a Snakemake run executed, or would, and how often."""
    table = output.partition("Job stats:")[2].partition("total")[0]
    return {rule: int(n) for rule, n in re.findall(r"^(\S+) +(\d+)$", table, re.M) if rule != "all"}


needs_espeak = pytest.mark.skipif(not shutil.which("espeak-ng"), reason="needs espeak-ng")


def load_example(workspace, example, corpus="an4"):
    (workspace.folder / "data").mkdir()
    (workspace.folder / "data" / corpus).symlink_to(SHARED / corpus)
    workspace.config = yaml.safe_load((ROOT / "examples" / f"{example}.yaml").read_text())
    return next(iter(workspace.config["experiments"]))
