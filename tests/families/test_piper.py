"""Importing Piper's voices, and exporting voices for Piper and sherpa-onnx."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

from support.untrained import backend_of, randomized, saved
from support.workspace import ROOT, needs_espeak
from voxloom.api.export import export
from voxloom.families.backend import backend_for
from voxloom.families.registry import import_model
from voxloom.families.settings import read_model_yaml
from voxloom.families.spec import ModelSpec
from voxloom.families.vits.family import ONLY_FOR_TRAINING
from voxloom.planning import corpus_stats
from voxloom.planning.synthetic_data import SyntheticData
from voxloom.project.inputs import training_job
from voxloom.synthesis import Synthesizer
from voxloom.text.tokenizers.phonemes import train_phoneme_tokenizer
from voxloom.training.checkpoints import load_tensors, save_tensors
from voxloom.util.errors import VoxloomError

PEERS = next(ROOT.glob(".venv/peers/lib/*/site-packages/piper"), None)
needs_piper = pytest.mark.skipif(not PEERS, reason="needs `make .venv/peers/oracles`")
SHAPES = {
    **{"n_vocab": 256, "spec_channels": 513, "segment_size": 32, "inter_channels": 8},
    **{"hidden_channels": 12, "filter_channels": 16, "n_heads": 3, "n_layers": 2},
    **{"kernel_size": 3, "p_dropout": 0.1, "resblock": "2", "resblock_kernel_sizes": (3, 5)},
    **{"resblock_dilation_sizes": ((1, 2), (2, 6)), "upsample_rates": (8, 8, 4)},
    **{"upsample_initial_channel": 16, "upsample_kernel_sizes": (16, 16, 8)},
    **{"n_speakers": 2, "gin_channels": 6},
}
STILL = {"noise": 0, "duration_noise": 0}


@pytest.fixture
def piper(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(PEERS.parent)])
    import piper

    return piper


def save_checkpoint(piper, folder):
    from piper.train.vits.models import SynthesizerTrn

    torch.manual_seed(0)
    model = SynthesizerTrn(**SHAPES).eval()
    for weight in model.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    weights = {f"model_g.{key}": values for key, values in model.state_dict().items()}
    torch.save(
        {"state_dict": weights, "hyper_parameters": SHAPES | {"dataset": [Path("a.jsonl")]}},
        folder / "last.ckpt",
    )
    about = {"audio": {"sample_rate": 16000}, "espeak": {"voice": "en-us"}}
    about |= {"speaker_id_map": {"bo": 1, "ann": 0}, "inference": {"length_scale": 1.25}}
    about["phoneme_id_map"] = piper.phoneme_ids.DEFAULT_PHONEME_ID_MAP
    (folder / "config.json").write_text(json.dumps(about))
    return model


def save_voice(folder, text, **tokens):
    usual, lexicon = backend_of("vits").spec, {"Okafor": "Joe" if tokens else "JH OW1"}
    settings = usual.tokenizer.settings.model_copy(update=tokens)
    tokenizer = train_phoneme_tokenizer([(text, "")], settings, None, None, lexicon)
    backend = backend_for(ModelSpec(usual.settings, tokenizer, 5.0, usual.speakers))
    backend.spec.save(folder)
    save_tensors(folder / "model.safetensors", randomized(backend.build()).state_dict(), {})
    return tokenizer


def run_graph(path, tokens, speaker=None, length=1.0):
    import onnxruntime

    inputs = {"input": np.array([tokens]), "input_lengths": np.array([len(tokens)])}
    inputs["scales"] = np.array([0, length, 0], np.float32)
    inputs |= {} if speaker is None else {"sid": np.array([speaker])}
    return onnxruntime.InferenceSession(path).run(None, inputs)[0].ravel()


def by_piper(piper, path, text, speaker=None):
    settings = piper.SynthesisConfig(speaker, 1.0, 0.0, 0.0, normalize_audio=False)
    (chunk,) = piper.PiperVoice.load(path).synthesize(text, settings)
    return chunk.audio_float_array


def by_sherpa(path, text, speaker=0):
    import sherpa_onnx

    files = {
        "model": path,
        "lexicon": path.with_name("lexicon.txt"),
        "tokens": path.with_name("tokens.txt"),
    }
    vits = sherpa_onnx.OfflineTtsVitsModelConfig(
        **{key: str(path) for key, path in files.items()}, noise_scale=0, noise_scale_w=0
    )
    model = sherpa_onnx.OfflineTtsModelConfig(vits)
    tts = sherpa_onnx.OfflineTts(sherpa_onnx.OfflineTtsConfig(model, silence_scale=1))
    return np.array(tts.generate(text, speaker).samples)


def assert_same(first, second):
    assert np.abs(first).max() > 0.02
    np.testing.assert_allclose(first, second, atol=1e-3, rtol=0)


@needs_piper
@needs_espeak
def test_a_checkpoint_speaks_as_in_piper(piper, tmp_path):
    theirs = save_checkpoint(piper, tmp_path)
    assert "2 speakers" in import_model(tmp_path / "last.ckpt", tmp_path / "voice")
    text = "Four two, nine."
    (sounds,) = piper.phonemize_espeak.EspeakPhonemizer().phonemize("en-us", text)
    ours = Synthesizer(tmp_path / "voice", **STILL)
    tokenizer = ModelSpec.load(tmp_path / "voice").tokenizer
    ids = piper.phoneme_ids.phonemes_to_ids(sounds)
    assert tokenizer.whole(text)[-20:] == ids[-20:] and tokenizer.whole(text)[:4] == ids[:4]
    tokens = torch.tensor([tokenizer.whole(text)])
    with torch.no_grad():
        wanted = theirs.infer(
            tokens, torch.tensor([tokens.shape[1]]), torch.tensor([1]), 0, 1.25, 0
        )
    assert_same(ours.synthesize(text, speaker="bo"), wanted[0].flatten().numpy())


@needs_piper
def test_a_file_that_is_no_voice_is_named(piper, tmp_path):
    save_checkpoint(piper, tmp_path)
    (tmp_path / "cut.onnx").write_bytes(b"\x08\x08\x3a\xff\x7f")
    (tmp_path / "empty.onnx").touch()
    torch.save({"state_dict": {}}, tmp_path / "other.ckpt")
    (tmp_path / "config.json").write_text("{}")
    for name, cause in {
        "cut.onnx": "cut.onnx is cut short",
        "empty.onnx": "empty.onnx is not a voice",
        "other.ckpt": "other.ckpt is not a voice",
        "last.ckpt": "config.json is no Piper config",
        "absent.onnx": "absent.onnx does not exist",
    }.items():
        with pytest.raises(VoxloomError, match=cause):
            import_model(tmp_path / name, tmp_path / "voice")
    assert not (tmp_path / "voice").exists()


@pytest.mark.long
@needs_piper
@needs_espeak
def test_an_exported_voice_speaks_in_both_runtimes(piper, tmp_path):
    tokenizer = save_voice(folder := tmp_path / "voice", "Hi, Joe, change five pens. 你好银行")
    graph, *_ = export(folder, tmp_path / "onnx")
    ours = Synthesizer(folder, **STILL)
    for text in "Hi.", "Change five pens, Joe!":
        wanted = ours.synthesize(text, speaker="bo")
        assert_same(run_graph(graph, tokenizer.whole(text), 1), wanted)
    text = "Change five pens, Joe."
    assert_same(by_piper(piper, graph, text, 1), ours.synthesize(text, speaker="bo"))
    wanted = ours.synthesize("Joe 你好银行。", speaker="ann")
    assert_same(by_sherpa(graph, "okafor你好银行。"), wanted)


@pytest.mark.long
@needs_piper
@needs_espeak
def test_a_piper_voice_that_learned_mandarin_speaks_it_in_sherpa_onnx(piper, tmp_path, monkeypatch):
    monkeypatch.setattr("voxloom.text.g2p.english.words", lambda: ["joe"])  # espeak-ng is slow
    framed = {"type": "espeak", "language": "en-us", "reading": 2, "bounds": True, "pinyin": True}
    save_voice(folder := tmp_path / "voice", "Hi, Joe. 你好银行", **framed)
    graph, *_ = export(folder, tmp_path / "onnx")
    ours = Synthesizer(folder, **STILL)
    assert_same(by_piper(piper, graph, "Joe.", 1), ours.synthesize("Joe.", speaker="bo"))
    wanted = ours.synthesize("Joe 你好银行。", speaker="ann")
    assert_same(by_sherpa(graph, "joe你好银行。"), wanted)


@pytest.mark.slow
def test_sherpa_onnx_reads_an_english_voice_in_any_case(tmp_path):
    tokenizer = save_voice(tmp_path / "voice", "One two")
    graph, *_ = export(tmp_path / "voice", tmp_path / "onnx")
    tokens = [*tokenizer.whole("One two"), tokenizer.symbols.index("▁"), 0]
    assert_same(by_sherpa(graph, "One TWO"), run_graph(graph, tokens, 0))


@pytest.mark.slow
@needs_piper
@needs_espeak
def test_a_published_voice_equals_its_own_graph_and_is_exported_again(piper, tmp_path):
    from voxloom.families.vits.piper import found

    name, text = Path("en_US-ljspeech-medium"), "Nine green cats sleep."
    import_model(name, folder := tmp_path / "voice")
    tokens = ModelSpec.load(folder).tokenizer.whole(text)
    ours = Synthesizer(folder, **STILL).synthesize(text)
    assert_same(ours, run_graph(found(name), tokens))
    graph, *_ = export(folder, tmp_path / "onnx")
    for made in run_graph(graph, tokens), by_piper(piper, graph, text), by_sherpa(graph, text):
        assert_same(made, ours)


def as_from_onnx(workspace):
    """The weights of a voice in the project's folder `voice`, which lacks its training parts."""
    arch = {"catch_up_steps": 2, "adversarial_from": 100}
    usual = backend_of("vits")
    settings = usual.spec.settings.model_copy(update={"arch": usual.arch.model_copy(update=arch)})
    backend = backend_for(ModelSpec(settings, usual.tokenizer, 5.0, usual.spec.speakers))
    backend.spec.save(folder := workspace.folder / "voice")
    save_tensors(
        folder / "model.safetensors", first := randomized(backend.build()).state_dict(), {}
    )
    return first


def changed_since(first, workspace):
    now = load_tensors(workspace.project.paths.model("tuned") / "model.safetensors")[0]
    kept = (key for key in first if first[key].shape == now[key].shape)
    return {key for key in kept if not torch.allclose(first[key], now[key], 0, 1e-7)}


@pytest.mark.long
@pytest.mark.forks
@needs_piper
@needs_espeak
def test_by_default_only_the_prior_learns_and_the_export_has_the_chosen_voice(
    workspace, monkeypatch
):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{ROOT / '.venv/peers/bin'}")
    first, judge = as_from_onnx(workspace), saved("conformer_ctc", workspace.folder / "judge")
    train = {"steps": 4, "batch_seconds": 4, "valid_seconds": 2, "blends": 1}
    decode = {"recognizer": str(judge), "duration_noise": 0.8}
    tuned = {"pretrained": "voice", "corpus": "digits", "train": train, "decode": decode}
    workspace.config["experiments"] = {"tuned": tuned | {"deploy": "piper"}}
    paths = workspace.project.paths
    workspace.snakemake(paths.deployed_scores("tuned", "piper").relative_to(workspace.folder))
    parts = {key.partition(".")[0] for key in changed_since(first, workspace)}
    assert parts - {"speakers"} == {"posterior", "text", "flow", "durations"}
    model = paths.model("tuned")
    assert not (model / "critic.safetensors").exists()

    selection = json.loads((model / "selection.json").read_text())
    tried = [row["decode"] for row in selection["candidates"]]
    assert [row["noise"] for row in tried] == [0.667, 0.4, 0.2]
    assert {row["duration_noise"] for row in tried} == {0.8}
    graph = paths.deployed("tuned", "piper") / "tuned.onnx"
    exported = json.loads(Path(f"{graph}.json").read_text())["inference"]
    assert exported["noise_scale"] == selection["decode"]["noise"]
    assert json.loads(paths.deployed_scores("tuned", "piper").read_text())["utterances"]

    weights = load_tensors(model / "model.safetensors")[0]
    assert (weights["equalizer.taps"].count_nonzero(1) > 500).all()
    assert weights["postfilter.is_fitted"].all()
    ours, tokens = Synthesizer(model, **STILL), ModelSpec.load(model).tokenizer.whole("one two")
    assert_same(run_graph(graph, tokens, 1), ours.synthesize("one two", speaker=ours.speakers[1]))


@pytest.mark.slow
@needs_espeak
def test_a_voice_trains_for_longer_in_a_new_language(workspace):
    clips = sorted((ROOT / "sample/audio").glob("train-*"))[:12]
    rows = (f"{clip},Nummer {number}\n" for number, clip in enumerate(clips))
    (workspace.folder / "all.csv").write_text("audio,text\n" + "".join(rows))
    workspace.config["corpora"] = {"mine": {"format": "table", "path": "all.csv"}}
    tuned = {"pretrained": "en_US-ljspeech-medium", "corpus": "mine"}
    workspace.config["experiments"] = {
        code: tuned | {"text": {"language": code}} for code in ("en", "de")
    }
    workspace.snakemake("prepare")
    steps = [training_job(workspace.project, code, "").steps for code in ("en", "de")]
    assert steps == [1400, 2800]


@pytest.mark.parametrize(("earlier", "is_new"), [("en", True), ("de", False)])
@needs_espeak
def test_plan_knows_the_language_of_a_start_that_is_not_trained_yet(
    workspace, earlier, is_new, monkeypatch
):
    monkeypatch.chdir(workspace.folder)
    as_from_onnx(workspace)
    workspace.config["experiments"] = {
        "first": {"pretrained": "voice", "corpus": "digits", "text": {"language": earlier}},
        "second": {"pretrained": "first", "corpus": "digits", "text": {"language": "de"}},
    }
    project = workspace.project
    data = SyntheticData(project, "second", corpus_stats.of_hours(1), workspace.folder / "plan")
    preset = project.experiments["second"].preset
    assert preset.new_head_budget not in (None, preset.budget)
    assert data.job("").preset.budget == (preset.new_head_budget if is_new else preset.budget)


@pytest.mark.long
@pytest.mark.forks
def test_the_missing_parts_catch_up_while_the_rest_is_held(workspace):
    first = as_from_onnx(workspace)
    (workspace.folder / "words.txt").write_text("zed\tzero\n")

    def changed(steps):
        train = {"steps": steps, "batch_seconds": 4, "weight_decay": 0, "valid_seconds": 2}
        tuned = {"pretrained": "voice", "corpus": "digits", "train": train | {"warmup_steps": 0}}
        tuned |= {"arch": {"train_decoder": True}, "decode": {"recognizer": False}}
        workspace.config["experiments"] = {"tuned": tuned | {"tokens": {"lexicon": "words.txt"}}}
        workspace.snakemake("results/experiments/tuned/model")
        return changed_since(first, workspace)

    held = changed(2) - {"speakers.weight"}
    assert all(key.startswith(ONLY_FOR_TRAINING) for key in held)
    assert all(any(key.startswith(part) for key in held) for part in ONLY_FOR_TRAINING)
    assert any(key.startswith("decoder.") for key in changed(3))
    model = workspace.project.paths.model("tuned")
    assert read_model_yaml(model)[0].arch.catch_up_steps == 0

    (workspace.folder / "words.txt").write_text("zed\tnine\n")
    checkpoints = {
        path: path.stat().st_mtime_ns for path in model.parent.glob("checkpoints/step-*")
    }
    workspace.snakemake("results/experiments/tuned/model")
    assert checkpoints and all(
        path.stat().st_mtime_ns == written for path, written in checkpoints.items()
    )
    assert "[nine](N AY1 N)" in workspace.voxloom("phonemize", "Zed", "--model", "tuned")


def test_word_times_cover_the_audio_and_its_pauses(tmp_path):
    folder, text = saved("vits", tmp_path / "voice"), "one two [pause 2s] three. [pause 1s]"
    command = [sys.executable, "-m", "voxloom", "synthesize", folder, "--text", text]
    files = "--output", tmp_path / "a.flac", "--times", tmp_path / "a.json"
    subprocess.run([*command, "--speaker", "bo", "--speed", "0.5", *files], check=True)
    one, two, three = json.loads((tmp_path / "a.json").read_text())["words"]
    samples, rate = soundfile.read(tmp_path / "a.flac")
    assert (one["word"], one["end"], three["word"]) == ("one", two["start"], "three")
    assert not samples[round(two["end"] * rate) + 20 :][: 2 * rate - 40].any()
    assert samples[round(two["end"] * rate) - 100 :][:80].any() and not samples[-rate:].any()
    assert two["end"] + 2 <= three["start"] < three["end"] <= len(samples) / rate - 0.999
