"""As a new user would: a new venv outside the checkout, and the demo. Needs a package index."""

import json
import os
import subprocess
import sys

import pytest

from support.workspace import ROOT

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_voxloom_runs_the_demo(source, tmp_path):
    def run(*command, cwd=tmp_path):
        subprocess.run(command, cwd=cwd, check=True, env=os.environ | {"PYTHONPATH": ""})

    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT)
        (package,) = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "venv", "venv")
    tools = tmp_path / "venv" / "bin"
    run(tools / "pip", "install", "--quiet", "--no-compile", package)
    run(tools / "voxloom", "init", "d")
    run(tools / "snakemake", cwd=tmp_path / "d")
    assert (
        json.loads((tmp_path / "d/results/experiments/asr/eval/test.json").read_text())["wer"]
        < 0.25
    )
