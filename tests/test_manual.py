"""The manual's task pages, followed block by block in a new project, with short trainings."""

import csv
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import soundfile
import yaml

from support.workspace import ROOT
from voxloom.audio.samples import read_audio
from voxloom.cli.projects import make_project
from voxloom.util.files import write_tsv

pytestmark = pytest.mark.slow
# What a page leaves to the reader's own machine, and what a test does in its place.
STAND_INS = {
    r"(?m)^(pip install|voxloom init).*": "",
    r"(?m)^snakemake --profile slurm": "snakemake -n --profile slurm",  # test_slurm.py submits
    r"openai/whisper-\w+|nvidia/parakeet[\w.-]+": "openai/whisper-tiny",
}
CORPORA = {"mine": {"format": "table", "path": "data/all.csv"}}
LIBRIVOX = ROOT.parent / "shared/data/librivox"


@pytest.fixture
def project(tmp_path):
    make_project(folder := tmp_path / "my-project")
    with (folder / "sample/train.csv").open(encoding="utf-8") as table:
        rows = [row for row in csv.DictReader(table) if row["language"] == "en"][:60]
    cells = ([f"../sample/{row['audio']}", row["text"]] for row in rows)
    write_tsv(folder / "data/all.csv", ["audio", "text"], cells)
    for name in "clip.wav", "meeting.mp3":
        soundfile.write(folder / name, *read_audio(folder / "sample" / rows[0]["audio"]))
    return folder


def shortened(config):
    for experiment in config.get("experiments", {}).values():
        if experiment.get("train") is not False:
            short = {"steps": 2, "warmup_steps": 1, "batch_seconds": 6, "valid_seconds": 6}
            experiment["train"] = experiment.get("train", {}) | short
    return yaml.safe_dump(config, sort_keys=False)


def run(project, *command):
    programs = Path(sys.executable).parent, ROOT / ".venv/peers/bin", os.environ["PATH"]
    variables = os.environ | {"PATH": os.pathsep.join(map(str, programs))}
    done = subprocess.run(command, cwd=project, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, f"{command[-1]}\n{done.stdout}{done.stderr}"
    return done.stdout + done.stderr


def follow(project, page, until=None, since=""):
    """Returns all that the page's commands print, between those headings."""
    text = (ROOT / "docs" / page).read_text("utf-8")
    text = text[text.index(since) :]
    text = text[: text.index(f"\n{until}")] if until else text
    output, script = "", ""
    for kind, block in re.findall(r"(?s)```(\w+)\n(.*?)```", text):
        for pattern, replacement in STAND_INS.items():
            block = re.sub(pattern, replacement, block)
        if kind == "yaml":
            name = named[1] if (named := re.match(r"# (\S+)\n", block)) else "config.yaml"
            (project / name).write_text(shortened(yaml.safe_load(block)))
        elif kind == "sh":
            output += run(project, "bash", "-ec", block)
        elif kind == "python":
            script += block
    return output + run(project, sys.executable, "-c", script)


def test_fine_tune_on_my_data(project):
    output = follow(project, "fine-tuning.md", "## Which model is saved")
    assert "asr, test: WER" in output
    assert (project / "my-whisper/config.json").exists()


def test_train_on_audio_with_no_text(project):
    (project / "data/clips").mkdir()
    for number, path in enumerate(sorted((project / "sample/audio").glob("train-*"))[:30]):
        (project / f"data/clips/{number}.opus").write_bytes(path.read_bytes())
    assert "labelled 30 rows" in follow(project, "labelling.md", "## Which labels")
    assert (project / "results/experiments/small/model/model.yaml").exists()


@pytest.mark.skipif(not LIBRIVOX.is_dir(), reason="needs the LibriVox chapters")
def test_cut_long_recordings(project):
    (project / "data/librivox").symlink_to(LIBRIVOX)
    follow(project, "recordings.md", "## What lies beside")
    run(project, "snakemake", "manifests")
    assert "librivox" in (project / "results/corpora/book/left_out.tsv").read_text("utf-8").lower()


def test_train_from_scratch_on_a_cluster(project):
    output = follow(project, "cluster.md", "## Node types")
    assert "slurm_partition=gpu-big" in output and "asr: at prepare" in output


def test_make_a_voice(project):
    assert "tts, test: WER" in follow(project, "voice.md")
    assert soundfile.info(project / "meet.mp3").duration > 0.5
    assert (project / "results/experiments/tts/model/onnx/tts.onnx").exists()


def test_score_and_compare(project):
    output = follow(project, "comparing.md")
    assert "the winner on valid is" in output and "B less A is" in output
    assert "Commonest deletions" in output


def test_deploy(project):
    live = {"model": "transducer", "encoder": "zipformer", "streaming": True}
    experiments = {"asr": {"model": "ctc"}, "live": live, "tts": {"model": "vits"}}
    experiments = {
        name: experiment | {"corpus": "mine"} for name, experiment in experiments.items()
    }
    (project / "config.yaml").write_text(
        shortened({"corpora": CORPORA, "experiments": experiments})
    )
    run(project, "snakemake")
    follow(project, "deploying.md", since="## sherpa-onnx")
    assert soundfile.info(project / "a.wav").duration > 0.1


def test_add_a_family(project):
    example = project / "examples/gru-ctc.yaml"
    example.write_text(shortened(yaml.safe_load(example.read_text())))
    assert "test: WER" in follow(project, "extending.md", "That config says")
