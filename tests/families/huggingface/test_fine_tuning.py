"""Fine-tuning published recognisers through the commands: adapters, memory, export and plans."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import torch

from support import published
from support.published import batch_of, task_of
from support.workspace import PUBLISHED, SAMPLE, experiment
from voxloom.audio.samples import read_audio, resample
from voxloom.config.paths import RunPaths
from voxloom.config.train import Lora, Train
from voxloom.families.backend import backend_for
from voxloom.families.huggingface.whisper import decoding
from voxloom.families.spec import ModelSpec
from voxloom.inference import Recognizer
from voxloom.project.inputs import training_job
from voxloom.training import lora, watchdog
from voxloom.training.checkpoints import Progress, load_tensors
from voxloom.training.memory_saving import keep_frozen_in_bf16
from voxloom.training.precision import Precision
from voxloom.training.task import Watch
from voxloom.util.errors import VoxloomError
from voxloom.util.files import read_json

SPEECH = resample(*read_audio(SAMPLE / "audio/test-000.opus"), 16000)


def start_weights(workspace, model):
    folder = workspace.folder / "saved" / model
    return backend_for(ModelSpec.load(folder)).saved_weights(folder)


@pytest.mark.parametrize("kind", ["whisper", "wav2vec2", "wavlm"])
def test_every_adapter_is_used_and_merging_keeps_the_output(tmp_path, kind):
    published.whisper(tmp_path) if kind == "whisper" else published.ctc_model(tmp_path, kind)
    (task, tokenizer), (plain, _) = task_of(tmp_path), task_of(tmp_path)
    batch, settings = batch_of(tokenizer), Lora(rank=2, alpha=3)
    lora.add_adapters(task, settings, 0)
    before = task.losses(batch, 1)[task.watch.term]
    assert before.item() == pytest.approx(plain.losses(batch, 1)[task.watch.term].item())
    before.backward()
    for name, weight in task.model.named_parameters():
        assert weight.requires_grad == lora.is_adapter(name)
        if name.endswith(lora.UP):
            assert weight.grad is not None
            weight.data.normal_(std=0.3, generator=torch.Generator().manual_seed(0))
    plain.model.load_state_dict(lora.merged(task.model.state_dict(), settings))
    after, merged = (tried.losses(batch, 1)[task.watch.term].item() for tried in (task, plain))
    assert after == pytest.approx(merged, rel=1e-5) and after != pytest.approx(before.item())


@pytest.mark.long
@pytest.mark.parametrize("model", PUBLISHED)
@pytest.mark.forks
def test_a_lora_checkpoint_is_small_resumes_and_exports_merged(prepared, model, monkeypatch):
    settings = {"lora": {"rank": 2}, "lr": 1e-3, "steps": 8}
    prepared.train("calm", model, **settings)
    prepared.train("rough", model, fault="SIGTERM:0:5", ok=False, **settings)
    prepared.train("rough", model, gradient_checkpointing=True, **settings)
    held, start = prepared.checkpoint("rough", 8), start_weights(prepared, model)
    torch.testing.assert_close(held, prepared.checkpoint("calm", 8))
    names = {key.removeprefix("weights/model/") for key in held if key.startswith("weights/")}
    assert {name for name in names if not lora.is_adapter(name)} == (
        {"usual_language", "only_language"} if model == "whisper" else {"head.weight", "head.bias"}
    )

    folder = prepared.average("rough")
    weights = load_tensors(folder / "model.safetensors")[0]
    changed = {name for name in start if not torch.equal(start[name], weights[name])}
    adapted = {name.replace(lora.UP, "weight") for name in names if name.endswith(lora.UP)}
    assert weights.keys() == start.keys() and adapted <= changed <= adapted | names
    prepared.voxloom("export", folder, "--to", "transformers")
    monkeypatch.setattr(decoding, "LOOP_TOKENS", 1000)
    ours = Recognizer(folder).transcribe(SPEECH).text
    assert ours and published.stock_texts(folder / "transformers", [SPEECH]) == [ours]


@pytest.mark.long
@pytest.mark.forks
def test_a_model_that_does_not_fit_gets_adapters_and_keeps_them(prepared):
    output = prepared.train("asr", "whisper", steps=4, fault="small_weights:0:1000")
    assert "training uses gradient checkpointing" in output and "training uses LoRA" in output
    assert "frozen lower layers" not in output
    assert "goes on with LoRA" in prepared.train("asr", "whisper", steps=6)
    assert Recognizer(prepared.average("asr")).transcribe(SPEECH).tokens
    output = prepared.train(
        "strict", "whisper", fit_memory=False, fault="small_weights:0:1000", ok=False
    )
    assert "does not fit in this device's memory" in output


def test_the_watchdog_says_when_tuning_has_done_harm(prepared):
    job = training_job(prepared.project, "asr", "")
    runner = SimpleNamespace(
        job=job, task=SimpleNamespace(watch=Watch("ctc", compares_with_start=True))
    )

    def verdict(now, **more):
        return watchdog.check(runner, Progress(4, start_loss=0.2, last_loss=now, **more), True)

    assert verdict(0.21) is None and verdict(0.1, is_learning=False).is_learning
    harmed = verdict(0.3)
    assert not harmed.is_learning and "worse than it started" in harmed.message
    assert "30.0%, and it began at 20.0%" in harmed.message


@pytest.mark.long
@pytest.mark.forks
def test_from_a_table_to_scores_for_each_kind_of_start(workspace, tmp_path, monkeypatch):
    repository, commit = tmp_path / "hub" / "models--someone--whisper", "a" * 40
    published.whisper(repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    for name, value in ("HF_HUB_CACHE", tmp_path / "hub"), ("HF_HUB_OFFLINE", True):
        monkeypatch.setenv(name, str(value))
    published.ctc_model(workspace.folder / "headless", "xls-r", has_head=False)
    sample = workspace.folder / "sample"
    soundfile.write(sample / "long.wav", np.resize(SPEECH, 12 * 16000), 16000)
    (sample / "more.csv").write_text("audio,text\nlong.wav,one two\naudio/train-050.opus,six\n")
    (sample / "calls.csv").write_text("audio,text\naudio/train-051.opus,one\n")
    more = {"train": "sample/more.csv", "test": "sample/calls.csv"}
    workspace.config["corpora"]["more"] = {"format": "table", "splits": more, "shards": 1}
    workspace.config["corpora"]["more"]["holdout"] = {"share": 0.05, "by": "utterance"}
    few = {"train": {"steps": 4}}
    workspace.config["experiments"] = {
        "stock": {"pretrained": "someone/whisper", "corpus": "more", "train": False},
        "tuned": {"pretrained": "someone/whisper", "corpus": {"digits": 70, "more": 30}, **few},
        "new": {"pretrained": "headless", "corpus": "digits", **few},
    }
    output, results = workspace.snakemake(), workspace.results / "experiments"
    assert "hears 10 s at a time, so training leaves out 1 longer utterance" in output
    assert "so it gets a new alphabet" in output and "Shares of the run's audio" in output
    assert read_json(RunPaths(results / "tuned").identity)["inputs"]["revision"] == commit
    assert read_json(RunPaths(results / "new").identity)["auto"]["steps"] >= 3000
    scores = read_json(results / "tuned/eval/test.json")
    counts = {name: part["utterances"] for name, part in scores["by_corpus"].items()}
    assert counts == {"digits": 3, "more": 1}  # long.wav repeats one of test
    assert "of more</small>" in (workspace.results / "report.html").read_text()
    assert Recognizer(results / "stock/model").transcribe(SPEECH).tokens
    with pytest.raises(VoxloomError, match="Fine-tune it"):
        Recognizer(workspace.folder / "headless")

    # The hub moves on, and the copy is deleted: the project stays with its revision.
    published.whisper(repository / "snapshots" / ("b" * 40), mel_bins=128)
    (repository / "refs" / "main").write_text("b" * 40)
    shutil.rmtree(workspace.results / "prepared" / "+models")
    assert "] step " not in workspace.snakemake("train")


@pytest.mark.long
@pytest.mark.parametrize("model", PUBLISHED)
@pytest.mark.forks
def test_a_fine_tuning_can_be_planned(prepared, model):
    prepared.config["corpora"]["more"] = prepared.config["corpora"]["digits"]
    mixed = experiment(model, corpus={"digits": 0.6, "more": 0.4}, train={"lora": True})
    prepared.config["experiments"] = {"asr": mixed}
    prepared.snakemake_command()
    assert "12 steps" in prepared.voxloom("plan", "--on", "1x3090")


@pytest.mark.long
@pytest.mark.forks
@pytest.mark.parametrize("kind", ["parakeet", "moonshine", "w2v_bert", "qwen3_asr"])
def test_any_model_trains_resumes_with_the_same_bytes_and_exports(workspace, kind):
    getattr(published, kind)(start := workspace.folder / "start")
    train = {"steps": 4, "batch_seconds": 6, "save_every": 4, "blends": 1, "lr": 1e-3}
    tuned = {"pretrained": "start", "corpus": "digits", "text": {"language": "en"}}
    tuned["train"] = train | {"restore_punctuation": kind == "parakeet", "valid_seconds": 3}
    workspace.config["experiments"] = {"calm": tuned, "rough": tuned}
    workspace.snakemake("results/experiments/calm/model/model.yaml")
    assert "4 steps" in workspace.voxloom("plan", "--on", "1x3090")
    command = workspace.job_command("train", "rough")
    workspace.run(command, ok=False, fault="SIGTERM:0:2")
    assert "Resuming after step" in workspace.run(command)
    calm, rough = workspace.project.paths.model("calm"), workspace.average("rough")
    assert (calm / "model.safetensors").read_bytes() == (rough / "model.safetensors").read_bytes()
    workspace.voxloom("export", rough, "--to", "transformers")
    before, saved, exported = (
        backend_for(ModelSpec.load(folder)).saved_weights(folder)
        for folder in (start, rough, rough / "transformers")
    )
    torch.testing.assert_close(exported, saved, rtol=0, atol=0)
    assert any(not saved[key].equal(values) for key, values in before.items())
    asked = {"language": "en"} if kind == "qwen3_asr" else {}
    assert Recognizer(rough / "transformers", **asked).transcribe(SPEECH).text == (
        Recognizer(rough).transcribe(SPEECH).text
    )


def test_frozen_layers_in_bf16_change_no_gradient(tmp_path):
    def gradient(is_halved):
        task, tokenizer = task_of(published.whisper(tmp_path))
        lora.add_adapters(task, Lora(rank=2), 0)
        job = SimpleNamespace(is_fine_tuned=is_halved, settings=Train(lora=True))
        keep_frozen_in_bf16(job, task, precision := Precision("bf16", torch.device("cpu")))
        assert (task.adaptable()[0].weight.dtype == torch.bfloat16) == is_halved
        batch = batch_of(tokenizer)
        assert task.losses(batch, 1)["attention"].isfinite()
        with precision.autocast():
            task.losses(batch, 1)["attention"].backward()
        return [weight.grad for weight in task.model.parameters() if weight.requires_grad]

    torch.testing.assert_close(gradient(True), gradient(False), rtol=0, atol=0)
