"""What each format version stored must open in every later release. Never remake tests/stored/."""

import json
import shutil

import pytest

from voxloom.config.paths import RunPaths
from voxloom.errors import VoxloomError
from voxloom.inference import Recognizer
from voxloom.synthesis import Synthesizer
from voxloom.training import checkpoints
from workspace import ROOT, SAMPLE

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


def test_a_newer_format_and_a_damaged_model_are_refused(tmp_path):
    model = shutil.copytree(STORED / "transducer", tmp_path / "model")
    (model / "model.safetensors").write_bytes(b"")
    with pytest.raises(VoxloomError, match="is damaged"):
        Recognizer(model)
    (model / "model.yaml").write_text(
        (model / "model.yaml").read_text().replace("format: 1", "format: 2")
    )
    with pytest.raises(VoxloomError, match="Upgrade Voxloom"):
        Recognizer(model)


@pytest.mark.parametrize("model", ["vits", "valle"])
def test_a_stored_model_speaks_as_it_spoke(model):
    """The VALL-E holds a stored codec. Its draws are greedy, so that rounding cannot turn one."""
    decode = {"top_k": 1, "repetition_window": 0} if model == "valle" else {}
    voice = {"speaker": "bo"} if model == "vits" else {}
    made = Synthesizer(STORED / model, **decode).synthesize("你好, two", **voice)
    wanted = json.loads((STORED / "speech.json").read_text())[model]
    assert [len(made), float(made.std())] == pytest.approx(wanted, rel=0.02)
