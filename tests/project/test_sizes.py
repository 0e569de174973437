"""A new run that names no `size` gets one from its hours of audio, and a run keeps its own."""

import numpy as np
import pytest
import soundfile

from support.small_project import SmallProject, announced
from voxloom.config.corpus import Corpus
from voxloom.corpus.hours import estimated_hours
from voxloom.project import presets
from voxloom.project.loading import project_of
from voxloom.training.run_record import RunRecord


def table_of(folder, hours):
    soundfile.write(folder / "long.wav", np.zeros(360 * 100), 100)
    rows = (f"{row},long.wav,some words\n" for row in range(round(10 * hours)))
    (folder / "all.csv").write_text("id,audio,text\n" + "".join(rows))
    return {"format": "table", "path": str(folder / "all.csv")}


@pytest.mark.parametrize(
    ("hours", "wanted"),
    [(5, "tiny tiny tiny"), (30, "base small medium"), (500, "base base base")],
)
def test_the_size_follows_the_hours(tmp_path, hours, wanted):
    experiments = {
        "conformer": {"model": "ctc"},
        "zipformer": {"model": "ctc", "encoder": "zipformer"},
        "voice": {"model": "vits"},
        "named": {"model": "ctc", "size": "tiny"},
        "shaped": {"model": "ctc", "arch": {"layers": 1}},
        "tuned": {"pretrained": "conformer"},
        "started": {"model": "ctc", "train": {"init_from": "conformer"}},
    }
    values = {
        "output": tmp_path / "results",
        "corpora": {"c": table_of(tmp_path, hours)},
        "experiments": {name: settings | {"corpus": "c"} for name, settings in experiments.items()},
    }
    first = wanted.split()[0]
    found = [experiment.size for experiment in project_of(values).experiments.values()]
    assert found == [*wanted.split(), "tiny", "tiny", first, first]
    assert project_of(values, hours=1).experiments["conformer"].size == "tiny"


def test_hours_are_estimated_without_importing(tmp_path):
    assert estimated_hours(Corpus(**table_of(tmp_path, 50)), 1000) == pytest.approx(50)
    assert estimated_hours(Corpus(**table_of(tmp_path, 50)), 20) == pytest.approx(20, abs=0.2)
    assert estimated_hours(Corpus(format="recordings", path=tmp_path), 20) == pytest.approx(0.1)
    coming = Corpus(
        format="librispeech", path=tmp_path / "no", download=["train-clean-100", "dev-clean"]
    )
    assert estimated_hours(coming, 20) == 100
    assert estimated_hours(Corpus(format="table", path=tmp_path / "no.csv"), 20) is None


@pytest.mark.long
def test_a_run_keeps_its_size_until_its_corpus_has_outgrown_it(tmp_path, monkeypatch):
    project = SmallProject.create(tmp_path / "project")
    project.config["experiments"] = {
        "asr": {"model": "ctc", "corpus": "digits", "train": {"steps": 1}}
    }
    project.snakemake("train")
    with monkeypatch.context() as patch:  # as if the run had begun with more than enough
        patch.setattr(presets, "SECOND_SIZE_HOURS", 0.001)
        assert announced(project.snakemake("-n", "train")) == {"asr": "up to date"}

    project.config["corpora"]["digits"]["splits"]["train"] = table_of(tmp_path, 30)["path"]
    assert "because size changed from tiny to base" in announced(project.snakemake("-n"))["asr"]
    paths = project.project.paths.run("asr")
    record = RunRecord.read(paths)
    del record.auto["hours"]  # an earlier release's
    record.write(paths)
    assert project.project.experiments["asr"].size == "tiny"


@pytest.mark.long
def test_a_corpus_that_turns_out_far_larger_stops_before_training(tmp_path, monkeypatch):
    project = SmallProject.create(tmp_path / "project")
    project.config["experiments"] = {
        "asr": {"model": "ctc", "corpus": "digits", "train": {"steps": 1}}
    }
    monkeypatch.setattr(presets, "SECOND_SIZE_HOURS", 0.001)
    monkeypatch.setattr("voxloom.corpus.hours.estimated_hours", lambda *_: 0)
    assert "Write `size: base`" in project.snakemake("train", ok=False)
    assert not project.checkpoints()
