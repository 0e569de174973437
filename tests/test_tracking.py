"""`track:`, against a local MLflow store and W&B's offline mode, with their telemetry off."""

import json
import subprocess
import sys

import pytest

from support.object_store import free_port
from voxloom.config.load import validate
from voxloom.config.track import Track
from voxloom.training.metrics import read_metrics
from voxloom.util.errors import VoxloomError

pytestmark = pytest.mark.forks
# In a process of its own, since the forks of later tests could not use its threads.
READ_MLFLOW = """
import json, sys, mlflow
client = mlflow.MlflowClient(sys.argv[1])
runs = client.search_runs([client.get_experiment_by_name("my project").experiment_id])
print(json.dumps([{
    **run.data.to_dictionary(), "status": run.info.status,
    "loss": [[m.step, m.value] for m in client.get_metric_history(run.info.run_id, "train/loss")],
    "files": [file.path for file in client.list_artifacts(run.info.run_id)],
} for run in sorted(runs, key=lambda run: run.info.start_time)]))
"""


@pytest.fixture(autouse=True)
def _offline(monkeypatch, tmp_path):
    for name in "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR":
        monkeypatch.setenv(name, str(tmp_path / "wandb"))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")


def losses(workspace):
    rows = read_metrics(workspace.paths("asr").metrics)
    return [[row["step"], row["loss"]] for row in rows if row["split"] == "train"]


@pytest.mark.slow
def test_mlflow_gets_all_after_it_was_down_and_a_resumed_run_continues_its_record(
    prepared, tmp_path, monkeypatch
):
    def records():
        return json.loads(subprocess.check_output([sys.executable, "-c", READ_MLFLOW, uri]))

    prepared.config["track"], train = "MLflow", prepared.config["experiments"]["asr"]["train"]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:hush@127.0.0.1:{free_port()}")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    output = prepared.snakemake("evaluate")
    assert "run `voxloom track`" in output and "hush" not in output

    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"sqlite:///{tmp_path}/mlflow.db")
    assert "mlflow has all of 1 run" in prepared.voxloom("track")
    train["steps"] = 16
    prepared.snakemake("evaluate")
    (record,) = records()
    assert record["loss"] == losses(prepared) and record["status"] == "FINISHED"
    assert (record["params"]["train.steps"], record["tags"]["latest.train.steps"]) == ("12", "16")
    scores = json.loads(prepared.project.paths.scores("asr", "test").read_text())
    assert record["metrics"]["scores/test/wer"] == scores["wer"]
    assert record["files"] == ["transcripts"]

    prepared.train("asr", lr=0.0001)
    assert "2 runs" in prepared.voxloom("track")
    assert [each["loss"] for each in records()] == [record["loss"], losses(prepared)]


@pytest.mark.long
def test_wandb_keeps_a_voice_offline_and_gets_nothing_twice(prepared):
    prepared.config["track"] = {"to": "wandb", "project": "voices"}
    prepared.train("asr", "vits", steps=4)
    prepared.snakemake_command()  # writes the config
    for _ in range(2):
        assert "wandb has all of 1 run" in prepared.voxloom("track")
    (folder,) = prepared.results.glob("wandb/offline-run-*")
    (stored,) = folder.glob("*.wandb")
    assert list(folder.glob("files/media/audio/*.wav"))
    for text in "voices", "train.batch_seconds", *(repr(loss) for _, loss in losses(prepared)):
        assert text.encode() in stored.read_bytes()


def test_a_password_in_the_config_is_refused():
    with pytest.raises(VoxloomError, match="`uri` may hold a secret") as refusal:
        validate(Track, {"to": "mlflow", "uri": "postgresql://me:hush@db/runs"}, "config.yaml")
    assert "hush" not in str(refusal.value)
