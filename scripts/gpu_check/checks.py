"""The parts that pass or fail: `voxloom doctor`, the GPU tests, and the workflow."""

import json
import os
import re
import shutil
from importlib.util import find_spec
from pathlib import Path

import yaml

from scripts.gpu_check.running import ROOT, CheckError, OutOfTimeError, Runner, SkippedError
from voxloom.cli.projects import make_project
from voxloom.util.errors import count, some
from voxloom.util.files import read_json, write_text

CONFIG = Path(__file__).with_name("workflow.yaml")
SAMPLE_ROWS = {"train": 24, "valid": 2, "test": 2}
MOST_TEST_WORKERS = 6


def doctor(runner: Runner) -> str:
    runner.run("doctor", "-m", "voxloom", "doctor", "--json", cwd=runner.folder)
    output = runner.output("doctor")
    if not (start := re.search(r"^\{", output, re.M)):
        raise CheckError("It gave no answer.", runner.tail("doctor"))
    answer, _ = json.JSONDecoder().raw_decode(output, start.start())
    faults = [
        f"{finding['level']}, {finding['check']}: {finding['found']}. {finding['cure']}"
        for finding in answer["findings"]
        if finding["level"] != "ok"
    ]
    if not answer["ok"]:
        raise CheckError(" ".join(faults))
    return " ".join([f"{count(len(answer['findings']), 'check')}, with no error.", *faults])


def gpu_tests(runner: Runner, on_gpu: bool) -> str:
    if not all(map(find_spec, ("pytest", "xdist", "hypothesis"))):
        raise CheckError("They need pytest and its plugins: pip install --editable '.[dev]'")
    # Collecting the other files would cost each worker many seconds of imports.
    files = [f for f in sorted(ROOT.glob("tests/**/test_*.py")) if b"mark.gpu" in f.read_bytes()]
    workers = min(MOST_TEST_WORKERS, len(os.sched_getaffinity(0)) // 2) if on_gpu else 0
    options = "-m", "gpu", "-v", "--tb=short", "-rfE", "--color=no", "-p", "no:cacheprovider"
    options += f"--numprocesses={workers}", "--dist=load", f"--basetemp={runner.folder / 'tests'}"
    options += ("--continue-on-collection-errors",)
    try:
        status = runner.run("tests", "-m", "pytest", *options, *files)
    except OutOfTimeError as error:
        output = runner.output("tests") if runner.log("tests").exists() else ""
        failed = re.findall(r"^.*\b(?:FAILED|ERROR)\b.*$", output, re.M)
        so_far = f"{output.count('PASSED')} had passed, and {len(failed)} had failed."
        raise OutOfTimeError(f"{error} {so_far}", "\n".join(failed)) from None
    totals = runner.tail("tests", 1).strip("= ").partition(" in ")[0]
    if status:
        raise CheckError(f"{totals}.", runner.tail("tests", 120))
    if "passed" not in totals:
        raise (CheckError if on_gpu else SkippedError)(f"They need a card: {totals}.")
    return f"{totals}."


def workflow(runner: Runner, on_gpu: bool) -> str:
    make_project(project := runner.folder / "workflow")
    shutil.copyfile(CONFIG, project / "config.yaml")
    for split, rows in SAMPLE_ROWS.items():
        table = project / "sample" / f"{split}.csv"
        write_text(table, "".join(table.read_text("utf-8").splitlines(True)[: 1 + rows]))
    names = list(yaml.safe_load(CONFIG.read_bytes())["experiments"])
    scores = {name: f"results/experiments/{name}/eval/test.json" for name in names}

    # As on a node with no network, so that a trial elsewhere shows a need for it.
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(runner.folder / "hub")}

    def progress() -> str:
        left = [name for name in names if not (project / scores[name]).exists()]
        return f"Not scored: {some(left, len(left))}." if left else ""

    try:
        # These jobs mostly import, which more threads do not speed up.
        options = *scores.values(), "--max-threads=1", "--keep-going", "--quiet", "rules", "host"
        status = runner.run("workflow", "-m", "snakemake", *options, cwd=project, variables=offline)
    except OutOfTimeError as error:
        raise OutOfTimeError(f"{error} {progress()}", error.details) from None
    if status or progress():
        raise CheckError(progress() or "Snakemake failed.", runner.tail("workflow", 60))
    paces = [read_json(path) for path in project.glob("results/experiments/**/pace.json")]
    devices = {f"{pace['device']} in {pace['precision']}" for pace in paces}
    if not paces or any((pace["device"] != "cpu") != on_gpu for pace in paces):
        raise CheckError(f"A training ran on the wrong device: {some(sorted(devices))}.")
    return f"{some(names, len(names))}: trained on {some(sorted(devices))}, and scored."
