"""A command that is refused says so without loading torch, which takes seconds."""

import os
import subprocess
import sys

import pytest
import yaml

from support import published
from support.untrained import saved
from support.workspace import Workspace

SPEAK = "--text one --output said.wav"
REFUSALS = {
    "export missing": "missing",
    "export saved/codec": "has no export",
    "export saved/wav2vec2 --to whisper.cpp": "whisper.cpp does not run",
    "export saved/ctc --to transformers": "has no class for",
    "export saved/ctc --output config.yaml": "is a file",
    "transcribe missing sample/audio/test-000.opus": "missing",
    "transcribe saved/vits sample/audio/test-000.opus": "is no recogniser",
    "transcribe saved/whisper missing.wav": "no such file",
    "transcribe saved/ctc config.yaml": "convert it to WAV",
    "transcribe saved/ctc sample/audio/test-000.opus --method guess": "method",
    f"synthesize saved/whisper {SPEAK}": "does not speak",
    f"synthesize saved/vits {SPEAK} --speed -1": "speed",
    f"synthesize saved/vits {SPEAK} --times times.doc": "`--times` takes",
    "phonemize one --model saved/ctc": "does not speak",
    "replay sample": "is not a saved batch",
    "compare asr missing": "no experiment",
    "errors asr": "no transcripts",
    "plan --on 2x3900": 'Did you mean "3090"',
    "doctor --configfile missing.yaml": "missing.yaml",
    "job decoed settings.json": 'Did you mean "decode"',
    "init .": "already has",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    workspace = Workspace.create(tmp_path_factory.mktemp("refusals") / "project")
    (workspace.folder / "config.yaml").write_text(yaml.safe_dump(workspace.config))
    for name, model in {"ctc": "conformer_ctc", "vits": "vits", "codec": "codec"}.items():
        saved(model, workspace.folder / "saved" / name)
    published.whisper(workspace.folder / "saved" / "whisper")
    published.ctc_model(workspace.folder / "saved" / "wav2vec2")
    return workspace.folder


def refusal(folder, *command):
    """What it printed, and the modules that it imported."""
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", *command],
        cwd=folder,
        env=os.environ | {"HF_HUB_OFFLINE": "1"},
        capture_output=True,
        text=True,
    )
    lines = (done.stdout + done.stderr).splitlines()
    printed = "\n".join(line for line in lines if not line.startswith("import time:"))
    assert done.returncode == 1 and "Traceback" not in printed, printed
    modules = {line.split()[-1] for line in lines if line.startswith("import time:")}
    assert "voxloom.util.errors" in modules
    return printed, modules


@pytest.mark.parametrize("command", REFUSALS)
def test_a_refusal_imports_no_torch(folder, command):
    printed, modules = refusal(folder, "voxloom", *command.split())
    assert REFUSALS[command] in printed
    assert not modules & {"torch", "transformers"}


def test_a_config_error_under_snakemake_imports_no_torch(folder):
    printed, modules = refusal(folder, "snakemake", "--config", "sede=1")
    assert 'Did you mean "seed"' in printed and "torch" not in modules
