"""`voxloom plan` before any data is prepared, against the real run: the demo, and whisper-tiny."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from harness import machine
from voxloom.cli.projects import make_project

WHISPER = "tuned"


def job_seconds(folder: Path) -> dict[str, float]:
    """Of each experiment's training jobs, from Snakemake's own record."""
    seconds, seen = dict[str, float](), set[tuple[str, str]]()
    for file in filter(Path.is_file, (folder / ".snakemake" / "metadata").rglob("*")):
        job = json.loads(file.read_bytes())
        name = job["rule"].removeprefix("train_").partition("+")[0]
        if job["rule"] == "select_model":  # choosing its model is part of a training
            finished = next(path for path in job["input"] if path.endswith("finished.json"))
            name = Path(finished).parts[2]
        if (key := (name, job["rule"])) not in seen:  # a job has a record for each output
            seconds[name] = seconds.get(name, 0) + job["endtime"] - job["starttime"]
            seen.add(key)
    return seconds


def main(folder: Path) -> None:
    make_project(folder)
    config = yaml.safe_load((folder / "config.yaml").read_text())
    experiments = config["experiments"]
    corpus = experiments["asr"]["corpus"]
    experiments[WHISPER] = {
        "model": "whisper",
        "pretrained": "openai/whisper-tiny",
        "corpus": corpus,
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    python = sys.executable, "-m"
    began = time.perf_counter()
    plan = json.loads(subprocess.check_output([*python, "voxloom", "plan", "--json"], cwd=folder))
    each = (time.perf_counter() - began) / len(experiments)
    alone = config | {"experiments": {WHISPER: experiments[WHISPER]}}
    (folder / "config.yaml").write_text(yaml.safe_dump(alone))
    began = time.perf_counter()
    subprocess.check_output([*python, "voxloom", "plan"], cwd=folder)
    longest = time.perf_counter() - began
    (folder / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    subprocess.run([*python, "snakemake"], cwd=folder, check=True, stdout=sys.stderr)
    used = sum(path.stat().st_size for path in (folder / "results").rglob("*") if path.is_file())
    real = job_seconds(folder)
    rows = {
        f"`{experiments[name]['model']}`, seconds": (planned["train_seconds"], real[name])
        for name, planned in plan["experiments"].items()
    } | {"all results, MB": (plan["disk_bytes"] / 1e6, used / 1e6)}
    print("| | plan | real | error |\n|---|---:|---:|---:|")
    for name, (planned, found) in rows.items():
        print(f"| {name} | {planned:.0f} | {found:.0f} | {planned / found - 1:+.0%} |")
    costs = f"{each:.0f} s for each experiment, and {longest:.0f} s for whisper-tiny alone"
    print(f"\nThe plan took {costs}.")
    print(machine(len(os.sched_getaffinity(0))))


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        main(Path(name) / "demo")
