"""What each format version stored must open in every later release. Never remake tests/stored/."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from support.small_project import SmallProject, trained_from
from support.workspace import ROOT, SAMPLE, jobs
from voxloom.audio.fbank import Fbank
from voxloom.audio.samples import read_audio, resample
from voxloom.config.paths import RunPaths
from voxloom.data.cuts import read_cuts
from voxloom.families.backend import backend_for
from voxloom.families.spec import ModelSpec
from voxloom.inference import Recognizer
from voxloom.jobs.runner import run_job
from voxloom.project.inputs import training_job
from voxloom.project.loading import read_frozen
from voxloom.training import checkpoints
from voxloom.util.errors import VoxloomError

STORED = ROOT / "tests" / "stored" / "1"
TEXTS = json.loads((STORED / "texts.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("model", TEXTS)
def test_a_stored_model_says_what_it_said(model):
    assert (
        Recognizer(STORED / model).transcribe(SAMPLE / "audio/test-000.opus").text == TEXTS[model]
    )


def test_a_stored_checkpoint_opens():
    tensors, progress = checkpoints.load(RunPaths(STORED), 3)
    assert progress.step == progress.best_step == 3
    assert {key.partition("/")[0] for key in tensors} == {"weights", "average", "optimizer"}


def test_stored_manifests_features_and_indexes_open(tmp_path, monkeypatch):
    """Three of the sample's utterances in two copies, prepared in another folder."""
    shutil.unpack_archive(STORED / "prepared.tar.gz", tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    (settings,) = Path("results/settings").iterdir()
    project = read_frozen(settings)[0]
    texts = [cut.text for cut in read_cuts(project.paths.manifest("digits", "train"))]
    assert texts == ["zero nine four nine eight", "二七六", "zero zero eight three"]

    def indexed():
        index = training_job(project, "asr", "").train
        return index.digest, {
            index.name(row): (index.tokens(row).tolist(), index.features(row).tolist())
            for row in range(len(index))
        }

    stored = indexed()
    samples = resample(*read_audio(SAMPLE / "audio/train-001.opus"), 16000)
    np.testing.assert_allclose(stored[1]["train-001"][1], Fbank(16000, 8)(samples), atol=0.02)
    run_job("filter", settings, [project.index_name("asr")], 1, None)
    assert indexed() == stored and len(stored[1]) == 6, "so a stored run still resumes"


def log_probs_of(folder):
    model = backend_for(ModelSpec.load(folder)).load(folder).requires_grad_(False)
    hidden_bsd, _ = model.encoder(torch.arange(640.0).sin().view(1, 40, 16), torch.tensor([40]))
    return model.log_probs(hidden_bsd).numpy()


def test_a_project_of_format_2_is_kept_and_resumes(tmp_path):
    """Two steps of a streaming recogniser with a frozen part, trained in another folder."""
    stored = STORED.with_name("2")
    shutil.unpack_archive(stored / "project.tar.gz", tmp_path, filter="data")
    shutil.copy(ROOT / "Snakefile", tmp_path)
    project = SmallProject(tmp_path, yaml.safe_load((tmp_path / "config.yaml").read_bytes()))
    found = log_probs_of(project.project.paths.model("asr"))
    np.testing.assert_allclose(found, np.load(stored / "log_probs.npy"), atol=1e-4)
    output = project.snakemake("evaluate")
    assert trained_from(output, "asr") is None and "training is kept" in output
    np.testing.assert_array_equal(log_probs_of(project.project.paths.model("asr")), found)
    assert "Nothing to be done" in project.snakemake("evaluate")
    project.config["experiments"]["asr"]["train"]["steps"] = 3
    output = project.snakemake("train")
    assert trained_from(output, "asr") == 2 and "features" not in jobs(output)


def test_a_newer_format_and_a_damaged_model_are_refused(tmp_path):
    model = shutil.copytree(STORED / "transducer", tmp_path / "model")
    (model / "model.safetensors").write_bytes(b"")
    with pytest.raises(VoxloomError, match="is damaged"):
        Recognizer(model)
    (model / "model.yaml").write_text(
        (model / "model.yaml").read_text().replace("format: 1", "format: 99")
    )
    with pytest.raises(VoxloomError, match="Upgrade Voxloom"):
        Recognizer(model)
