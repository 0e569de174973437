"""Exports in the runtimes that people use, run by the lines of their model cards."""

import csv
import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import transformers
from huggingface_hub import ModelCard

from support import published
from support.recognizers import CHOICES, STREAMING, save_talkative
from support.workspace import SAMPLE
from voxloom.api.export import export, exported
from voxloom.audio.samples import read_audio, resample
from voxloom.config.deploy import WHISPER_CLI
from voxloom.families import onnx_export
from voxloom.inference import Recognizer, VoxloomError
from voxloom.project.loading import find_model, project_of
from voxloom.text.words import words_of
from voxloom.util.files import read_json

pytest.importorskip("sherpa_onnx")
pytest.importorskip("faster_whisper")
pytestmark = pytest.mark.long
TINY, CLIP = "openai/whisper-tiny", published.AUDIO[0]
SENTENCE = "Please tell me what time it is."
needs_cli = pytest.mark.skipif(not shutil.which(WHISPER_CLI), reason="needs whisper.cpp")


def run_card(folder, samples=CLIP):
    """What the card's lines print."""
    soundfile.write(folder / "clip.wav", samples, 16000)
    ((kind, lines),) = re.findall(r"```(\w+)\n(.*?)```", (folder / "README.md").read_text(), re.S)
    command = [sys.executable if kind == "python" else "sh", "-c", lines]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout


@pytest.fixture(scope="module")
def sentence(tmp_path_factory):
    if not shutil.which("espeak-ng"):
        pytest.skip("needs espeak-ng")
    path = tmp_path_factory.mktemp("sentence") / "clip.wav"
    subprocess.run(["espeak-ng", "-v", "en-us", "-s", "140", "-w", path, SENTENCE], check=True)
    return resample(*read_audio(path), 16000)


@pytest.mark.parametrize(
    ("to", "int8"),
    [
        *[("faster-whisper", False), ("faster-whisper", True), ("onnx", True)],
        pytest.param("whisper.cpp", True, marks=needs_cli),
        pytest.param("whisper.cpp", False, marks=[needs_cli, pytest.mark.slow]),
    ],
)
def test_whisper_is_right_in_each_runtime(workspace, sentence, to, int8):
    workspace.voxloom("export", TINY, "--to", to, "--output", "out", *["--int8"] * int8)
    assert words_of(run_card(workspace.folder / "out", sentence)) == words_of(SENTENCE)
    about = ModelCard.load(workspace.folder / "out/README.md").data
    assert (about.base_model, about.license) == (TINY, "apache-2.0") and "de" in about.language


@pytest.fixture(scope="module")
def unusual(tmp_path_factory):
    """Random weights with 128 mel bins, one language, and all but a few tokens suppressed."""
    folder, source = tmp_path_factory.mktemp("unusual"), find_model(TINY)
    sizes = {"d_model": 64, "encoder_ffn_dim": 256, "decoder_ffn_dim": 256, "num_mel_bins": 128}
    sizes |= {f"{part}_attention_heads": 1 for part in ("encoder", "decoder")}
    config = transformers.WhisperConfig.from_pretrained(source, **sizes)
    model = published.randomized(transformers.WhisperForConditionalGeneration(config))
    model.generation_config = transformers.GenerationConfig.from_pretrained(source)
    model.generation_config.language, model.generation_config.alignment_heads = "de", None
    model.generation_config.suppress_tokens = [
        *range(1000),
        *range(1400, 50257),
        *range(50258, 51865),
    ]
    model.save_pretrained(folder)
    transformers.WhisperTokenizer.from_pretrained(source).save_pretrained(folder)
    transformers.WhisperFeatureExtractor(128).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("to", ["faster-whisper", "onnx"])
def test_an_export_keeps_the_mel_bins_the_language_and_the_suppressed_tokens(unusual, to, tmp_path):
    _, runtime = exported(unusual, tmp_path, to, False)
    ours = Recognizer(unusual).transcribe(CLIP).text
    (theirs,) = runtime.transcribe([CLIP], "")  # so it must find the language itself
    assert runtime.usage.language == "de" and theirs.strip()[:4] == ours[:4] != ""


@needs_cli
def test_whisper_cpp_runs_a_model_with_128_mel_bins(unusual, tmp_path):
    _, runtime = exported(unusual, tmp_path, "whisper.cpp", False)
    command = [WHISPER_CLI, "-m", "ggml-model.bin", "--detect-language", "clip.wav"]
    soundfile.write(tmp_path / "clip.wav", CLIP, 16000)
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    assert re.search(r"n_mels += 128", said) and "auto-detected language" in said
    assert "--language de" in runtime.lines()


def test_the_transformers_export_has_the_files_that_other_converters_open(tmp_path):
    export(find_model(TINY), tmp_path, "transformers")
    for name in "vocab.json", "merges.txt":
        ours, theirs = (
            (folder / name).read_text("utf-8") for folder in (tmp_path, find_model(TINY))
        )
        parse = json.loads if name.endswith("json") else lambda text: text.splitlines()[-100:]
        assert parse(ours) == parse(theirs)
    assert read_json(tmp_path / "added_tokens.json")["<|de|>"] == 50261


@pytest.mark.parametrize(
    "kind",
    [
        pytest.param(k, marks=[] if k == "wav2vec2" else pytest.mark.slow)
        for k in published.CTC_MODELS
    ],
)
def test_sherpa_onnx_runs_the_wav2vec2_line_even_past_protobufs_limit(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_export, "MAX_GRAPH_BYTES", 0)
    model = published.ctc_model(tmp_path / "model", kind)
    files, runtime = exported(model, tmp_path / "out", "onnx", True)
    assert {"model.onnx.data", "model.int8.onnx"} <= {file.name for file in files}
    assert run_card(tmp_path / "out").strip()
    runtime.int8, recognizer = False, Recognizer(model)
    theirs = [" ".join(text.split()) for text in runtime.transcribe(published.AUDIO, "")]
    assert theirs == [recognizer.transcribe(samples).text for samples in published.AUDIO]


@pytest.mark.parametrize(
    "label",
    [
        pytest.param(label, marks=[] if label == "streaming_transducer" else pytest.mark.slow)
        for label in STREAMING
        if "zipformer" not in label
    ],
)
def test_sherpa_onnx_streams_any_encoder(label, tmp_path):
    save_talkative(label, tmp_path)
    if CHOICES[label]["model"] != "ctc":
        (tmp_path / "search").mkdir()
        search = {"format": 1, "decode": {"method": "greedy"}, "has_hotwords": False}
        (tmp_path / "search/decode.json").write_text(json.dumps(search))
    export(tmp_path, tmp_path / "onnx")
    (stream := Recognizer(tmp_path, method="greedy").stream()).accept(np.pad(CLIP, (0, 32_000)))
    theirs = " ".join(run_card(tmp_path / "onnx").split())
    assert len(theirs) > 5 and stream.finish().text.startswith(theirs)


def test_sherpa_onnx_takes_a_transducers_hotwords(tmp_path):
    save_talkative("transducer", tmp_path)
    (tmp_path / "search").mkdir()
    search = {"format": 1, "decode": {"beam": 32}, "has_hotwords": True}
    (tmp_path / "search/decode.json").write_text(json.dumps(search))
    (tmp_path / "search/hotwords.txt").write_text("Bad Cab :15\n")
    export(tmp_path, tmp_path / "onnx")
    assert "bad cab" in run_card(tmp_path / "onnx")


def test_deploy_scores_each_export_and_its_card_says_nothing_private(workspace):
    (workspace.folder / "sample").rename(workspace.folder / "ann-okafor")
    splits = {split: f"ann-okafor/{split}.csv" for split in ("train", "valid", "test")}
    tuned = {"pretrained": TINY, "corpus": "okafor", "text": {"language": "en"}}
    tuned["train"] = {
        "steps": 2,
        "batch_seconds": 4,
        "lora": True,
        "blends": 1,
        "restore_punctuation": False,
    }
    workspace.config = {
        "corpora": {"okafor": {"format": "table", "splits": splits}},
        "experiments": {"asr": tuned | {"deploy": ["faster-whisper", "transformers"]}},
    }
    output, paths = workspace.snakemake(), workspace.project.paths
    own = read_json(paths.scores("asr", "test"))
    for runtime in "faster-whisper", "transformers":
        scores = read_json(paths.deployed_scores("asr", runtime))
        assert (
            scores["wer"] == pytest.approx(own["wer"], abs=0.15) and scores["real_time_factor"] > 0
        )
        assert f"in {runtime}, against" in output and runtime in paths.report.read_text()
    card = ModelCard.load(paths.deployed("asr", "faster-whisper") / "README.md")
    assert (card.data.base_model, card.data.license, card.data.language) == (
        TINY,
        "apache-2.0",
        ["en", "zh"],
    )
    assert card.data.eval_results[0].metric_value == round(100 * own["wer"], 2)
    assert "Before fine-tuning: WER" in card.text and "Training audio" in card.text
    with (SAMPLE / "test.csv").open(encoding="utf-8") as file:
        row = next(csv.DictReader(file))
    private = "okafor", str(workspace.folder), row["text"], row["speaker"]
    assert not [word for word in private if word.lower() in card.content.lower()]
    assert "Nothing to be done" in workspace.snakemake()


@pytest.mark.slow
def test_a_gap_beyond_the_noise_fails_and_names_its_cause(workspace):
    """sherpa-onnx hears only the first 30 s."""
    with (SAMPLE / "train.csv").open(encoding="utf-8") as file:
        rows, table = [r for r in csv.DictReader(file) if r["text"].isascii()], [["audio", "text"]]
    for number in range(5):
        part = rows[5 * number : 5 * number + 30]
        audio = [np.pad(soundfile.read(SAMPLE / row["audio"])[0], (0, 8000)) for row in part]
        soundfile.write(workspace.folder / f"{number}.wav", np.concatenate(audio), 16000)
        table.append([f"{number}.wav", " ".join(row["text"] for row in part)])
    with (workspace.folder / "long.csv").open("w", encoding="utf-8") as file:
        csv.writer(file).writerows(table)
    scored = {"pretrained": TINY, "corpus": "long", "train": False, "text": {"language": "en"}}
    workspace.config = {
        "corpora": {"long": {"format": "table", "splits": {"test": "long.csv"}}},
        "experiments": {"asr": scored | {"deploy": "sherpa-onnx"}},
    }
    last = workspace.snakemake(ok=False).splitlines()[-1]
    assert "beyond the noise" in last and "5 utterances of 30 s or more" in last
    folder = workspace.project.paths.deployed("asr", "sherpa-onnx")
    assert (folder / "encoder.onnx").exists() and not (folder / "scores.json").exists()


def test_a_runtime_that_cannot_run_the_model_is_refused_before_any_job():
    config = {"corpora": {"a": {"format": "table", "path": "a.csv"}}}
    config["experiments"] = {"x": {"model": "ctc", "corpus": "a", "deploy": "whisper.cpp"}}
    with pytest.raises(VoxloomError, match=r"has whisper\.cpp, .* It runs in sherpa-onnx"):
        project_of(config)
