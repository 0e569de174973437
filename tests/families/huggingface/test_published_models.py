"""Published recognisers against stock transformers, on small models with random weights."""

import json
import pickle
import re

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz.distance import Levenshtein
from safetensors.torch import load_file, save_file

from support import published
from support.published import AUDIO, TEXTS, batch_of, task_of
from voxloom.api.export import export
from voxloom.data.buckets import Shape, pad
from voxloom.families.backend import backend_for
from voxloom.families.huggingface.whisper import decoding
from voxloom.families.huggingface.whisper.hotwords import HotwordTrie, Match
from voxloom.families.lm_files import Hotword
from voxloom.families.spec import ModelSpec
from voxloom.inference import Recognizer
from voxloom.project.loading import project_of
from voxloom.util.errors import VoxloomError

WHISPERS = {"plain": {}, "128 bins": {"mel_bins": 128}, "English": {"is_multilingual": False}}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    top = tmp_path_factory.mktemp("published")
    made = {name: published.whisper(top / name, **options) for name, options in WHISPERS.items()}
    return made | {name: published.ctc_model(top / name, name) for name in published.CTC_MODELS}


@pytest.fixture
def uncut(monkeypatch):
    """Random weights always loop, and stock transformers lets them."""
    monkeypatch.setattr(decoding, "LOOP_TOKENS", 1000)


@pytest.mark.parametrize("name", [*WHISPERS, *published.CTC_MODELS])
def test_untuned_and_exported_models_write_what_transformers_writes(folders, name, tmp_path, uncut):
    stock = published.stock_texts(
        folders[name], AUDIO, **{"task": "transcribe"} if name in ("plain", "128 bins") else {}
    )
    assert all(stock) and len(set(stock)) > (name in published.CTC_MODELS)
    recognizer = Recognizer(folders[name])
    assert [recognizer.transcribe(samples).text for samples in AUDIO] == stock
    backend = backend_for(ModelSpec.load(folders[name]))
    settings = backend.spec.settings.decode
    assert backend.texts(backend.load(folders[name]), AUDIO, [""] * 3, settings) == stock
    export(folders[name], tmp_path, "transformers")
    assert published.stock_texts(tmp_path, AUDIO) == stock


@pytest.mark.parametrize("name", WHISPERS)
@pytest.mark.parametrize("seconds", [None, 9.9, 9.97, published.WINDOW_SECONDS])
def test_with_nothing_pooled_the_loss_is_that_of_a_whole_window(folders, name, seconds):
    task, tokenizer = task_of(folders[name], padding_frames=1500)
    audio = [np.resize(AUDIO[0], round(seconds * 16000)), AUDIO[1]] if seconds else AUDIO
    batch, wanted = batch_of(tokenizer, audio), 0
    model = transformers.WhisperForConditionalGeneration.from_pretrained(folders[name])
    processor = transformers.WhisperProcessor.from_pretrained(folders[name])
    steering = ["<|de|>", "<|transcribe|>"] * (name != "English") + ["<|notimestamps|>"]
    prompt = processor.tokenizer.convert_tokens_to_ids(["<|startoftranscript|>", *steering])
    for frames, text in zip(batch.features_btm, TEXTS, strict=False):
        heard = processor(frames.ravel() / 32768, sampling_rate=16000, return_tensors="pt")
        text = processor.tokenizer.encode(f" {text}", add_special_tokens=False)
        tokens = torch.tensor([*prompt, *text, model.config.eos_token_id])
        logits = model(heard.input_features, decoder_input_ids=tokens[None, :-1]).logits[0]
        losses = torch.nn.functional.cross_entropy(logits, tokens[1:], reduction="none")
        wanted += losses[len(prompt) - 1 :].sum() + losses[0] * (name != "English")
    task.model.eval()
    assert task.losses(batch, 1)["attention"].item() == pytest.approx(wanted.item(), rel=2e-6)


def test_pooled_silence_is_far_nearer_to_the_whole_window_than_none(folders):
    task, tokenizer = task_of(folders["plain"])
    batch, model = batch_of(tokenizer, AUDIO[:1]), task.model.eval()
    kept, inputs = batch.frames_b[0] // 2, (task.samples(batch), torch.tensor(batch.frames_b))
    whole, pooled = (model.encode(*inputs, frames)[0][0, :kept] for frames in (1500, 96))
    hidden = model._convolved(model.log_mel(inputs[0], 2 * kept)[0])
    hidden = hidden + model.encoder.embed_positions.weight[:kept]
    for layer in model.encoder.layers:
        hidden = layer(hidden, None)
    cut_off = model.encoder.layer_norm(hidden)[0]
    assert 0 < (pooled - whole).norm() < 0.2 * (cut_off - whole).norm()


@pytest.mark.parametrize("name", ["plain", *published.CTC_MODELS])
def test_an_utterances_gradient_is_the_same_in_any_batch(folders, name):
    task, tokenizer = task_of(folders[name], **{"timestamps": 0.5} if name == "plain" else {})
    model, batch, term = task.model.double().train(), batch_of(tokenizer), task.watch.term

    def gradient(*batches):
        model.zero_grad(set_to_none=False)
        sum(task.losses(part, 1)[term] for part in batches).backward()
        return torch.cat([w.grad.flatten() for w in model.parameters() if w.grad is not None])

    alone = gradient(*map(batch.only, range(3)))
    for variant in batch, pad(batch, Shape(5, 1100, 72)):
        assert (gradient(variant) - alone).norm() < 1e-6 * alone.norm()
    model.eval()
    assert (gradient(batch) - alone).norm() > 1e-3 * alone.norm(), "training masks the input"


@pytest.mark.parametrize("name", ["plain", "wav2vec2"])
@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16])
def test_mixed_precision_follows_fp32_on_text_with_no_language(folders, name, half):
    task, tokenizer = task_of(folders[name])
    batch, term = batch_of(tokenizer, AUDIO[:2], language=""), task.watch.term
    with torch.autocast("cpu", half):
        loss = task.losses(batch, 1)[term]
    assert loss.item() == pytest.approx(task.losses(batch, 1)[term].item(), rel=0.02)


def test_a_part_that_the_preset_gives_a_rate_can_be_frozen(folders):
    frozen = {"pretrained": str(folders["wav2vec2"]), "corpus": "a", "train": {"freeze": "head"}}
    corpora = {"a": {"format": "table", "path": "a.csv"}}
    train = project_of({"corpora": corpora, "experiments": {"x": frozen}}).experiments["x"].train
    assert (train.freeze, train.lr_scale) == (("head",), {"feature_extractor": 0})


@pytest.mark.parametrize("name", published.CTC_MODELS)
def test_the_ctc_loss_is_that_of_transformers(folders, name):
    task, tokenizer = task_of(folders[name])
    batch = batch_of(tokenizer, AUDIO[:1])
    processor = transformers.AutoProcessor.from_pretrained(folders[name])
    heard = processor(batch.features_btm.ravel() / 32768, sampling_rate=16000, return_tensors="pt")
    labels = processor.tokenizer("one two" if name == "mms" else "ONE TWO", return_tensors="pt")
    model = transformers.AutoModelForCTC.from_pretrained(folders[name], ctc_loss_reduction="sum")
    wanted = model(heard.input_values, labels=labels.input_ids).loss.item()
    task.model.eval()
    assert task.losses(batch, 1)["ctc"].item() == pytest.approx(wanted, rel=1e-5)


@pytest.mark.parametrize("name", ["plain", "wav2vec2"])
def test_audio_of_any_length_is_transcribed_with_rising_times(folders, name):
    recognizer, speech = Recognizer(folders[name]), np.concatenate(AUDIO)
    found = recognizer.transcribe(np.resize(speech, 90 * 16000))
    assert found.times == sorted(found.times) and 75 < found.times[-1] <= 90
    assert recognizer.transcribe(np.zeros(50 * 16000, np.float32)).text == ""
    for size in 0, 1, 399:
        assert all(time < 0.03 for time in recognizer.transcribe(speech[8000:][:size]).times)


def test_a_loop_is_cut_to_one_turn_and_real_repeats_stay(folders, monkeypatch):
    symbols = [*map(str, range(20)), "Ġne", "ĠNe", ",", "."]
    assert decoding.without_loop([1, 2, *[3, 4, 5] * 11, 3], symbols) == [1, 2, 3, 4, 5]
    assert decoding.without_loop([1, *[7] * 32], symbols) == [1, 7]
    assert decoding.without_loop([1, *[20, 22] * 9, 20, 23, 21, *[22, 20] * 9], symbols) == [
        1,
        20,
        22,
    ]
    uneven = [token for turns in (7, 5, 6, 7, 4) for token in (*[3, 4, 5, 22] * turns, 3, 4, 22)]
    assert decoding.without_loop([1, 2, 1, 2, *uneven[:125]], symbols) == [1, 2, 1, 2, *uneven[:4]]
    digits = np.random.default_rng(0).integers(10, size=200).tolist()
    listed = [token for digit in digits for token in (digit, 22)]
    for said in [1, *[7] * 16], list(range(20)) * 3, [], uneven[:100], digits, listed:
        assert decoding.without_loop(said, symbols) == said
    cut = Recognizer(folders["plain"]).transcribe(AUDIO[0]).tokens
    monkeypatch.setattr(decoding, "LOOP_TOKENS", 1000)
    whole = Recognizer(folders["plain"]).transcribe(AUDIO[0]).tokens
    assert len(cut) < len(whole) - 30 and cut == whole[: len(cut)]


def test_whisper_keeps_case_and_punctuation_and_takes_the_language(folders):
    tokenizer = ModelSpec.load(folders["plain"]).tokenizer
    cases = {"Hi, Bo!": "Hi, Bo!", "IT'S ME": "it's me", "OK.": "OK.", "你好。": "你好。"}
    assert {text: tokenizer.decode(tokenizer.encode(text)) for text in cases} == cases
    firsts = [tokenizer.encode("a", language)[0] for language in ("de", "zh-CN", "EN", "tlh", "")]
    assert [tokenizer.symbols[token].strip("<|>") for token in firsts] == [
        "de",
        "zh",
        "en",
        *["endoftext"] * 2,
    ]
    spelled = tokenizer.with_text(tokenizer.normalizer.settings.model_copy(update={"tags": "keep"}))
    assert max(spelled.encode("a <|de|> b")[1:]) < tokenizer.end


def test_the_language_can_be_chosen(folders, uncut):
    for language in "de", "German", "zh":
        stock = published.stock_texts(folders["plain"], AUDIO[:1], language=language)
        assert [Recognizer(folders["plain"], language=language).transcribe(AUDIO[0]).text] == stock
    with pytest.raises(VoxloomError, match='knows no language "dee"'):
        Recognizer(folders["plain"], language="dee").transcribe(AUDIO[0])


def test_shards_and_old_weight_files_load_and_no_code_runs(tmp_path, folders):
    wanted = Recognizer(folders["plain"]).transcribe(AUDIO[0])
    sharded = published.whisper(tmp_path / "sharded", max_shard_size="40KB")
    assert len(list(sharded.glob("*.safetensors"))) > 1
    assert Recognizer(sharded).transcribe(AUDIO[0]) == wanted

    old, trace = published.whisper(tmp_path / "old"), tmp_path / "ran"
    torch.save(load_file(old / "model.safetensors"), old / "pytorch_model.bin")
    (old / "model.safetensors").unlink()
    (old / "own.py").write_text(f"open({str(trace)!r}, 'w')")
    edit(old, auto_map={"AutoConfig": "own.Config", "AutoModel": "own.Model"})
    assert Recognizer(old).transcribe(AUDIO[0]) == wanted

    class Touches:
        def __reduce__(self):
            return open, (str(trace), "w")

    (old / "pytorch_model.bin").write_bytes(pickle.dumps(Touches(), 2))
    with pytest.raises(VoxloomError, match="cannot be loaded"):
        Recognizer(old)
    assert not trace.exists()


def edit(folder, **keys):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | keys))


def without_a_weight(folder):
    weights = load_file(folder / "model.safetensors")
    del weights["model.encoder.conv1.bias"]
    save_file(weights, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (
            lambda folder: edit(folder, model_type="bert", architectures=["BertModel"]),
            "of type bert. Voxloom fine-tunes and runs",
        ),
        (lambda folder: edit(folder, quantization_config={"bits": 4}), "is quantised"),
        (lambda folder: edit(folder, d_model=None), "has no `d_model`"),
        (lambda folder: edit(folder, d_model=32), "cannot be loaded"),
        (lambda folder: (folder / "config.json").write_text("{"), "config.json is damaged"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "Copy tokenizer.json"),
        (lambda folder: (folder / "tokenizer.json").write_text("{}"), "Copy tokenizer.json"),
        (lambda folder: (folder / "model.safetensors").unlink(), "has no model.safetensors"),
        (lambda folder: (folder / "model.safetensors").write_text("version 1"), "cannot be loaded"),
        (without_a_weight, "lack model.encoder.conv1.bias"),
    ],
)
def test_a_damaged_folder_is_named(tmp_path, damage, said):
    damage(published.whisper(tmp_path))
    with pytest.raises(VoxloomError, match=said):
        Recognizer(tmp_path)


def test_an_export_replaces_only_an_export(folders, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for _ in range(2):
        files = export(folders["plain"], tmp_path, "transformers")
    assert set(tmp_path.glob("[!.]*")) == {*files, tmp_path / "notes.txt"}
    with pytest.raises(VoxloomError, match=r"has config\.json, .*which Voxloom did not write"):
        export(folders["plain"], folders["English"], "transformers")
    (app := tmp_path / "app").mkdir()
    (app / "tokenizer.json").write_text("mine")
    with pytest.raises(VoxloomError, match=r"has tokenizer\.json, which"):
        export(folders["plain"], app, "transformers")
    assert [path.read_text() for path in app.iterdir()] == ["mine"]

    # The last release kept no checksums, and transformers keeps its mark through a fine-tuning.
    (tmp_path / ".voxloom-export.json").unlink()
    (tmp_path / "model.safetensors").write_text("tuned")
    export(folders["plain"], tmp_path, "transformers")
    assert [path.read_text() for path in tmp_path.glob("set-aside/*/*")] == ["tuned"]
    with pytest.raises(VoxloomError, match=r"faster-whisper does not run\. Use `--to onnx`"):
        export(folders["wav2vec2"], tmp_path, "faster-whisper")


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"model": "whisper", "pretrained": None}, "as in `pretrained: openai/whisper-small`"),
        ({"tokens": {"type": "char"}}, "spell any text. Remove `tokens`"),
        ({"size": "large"}, "is tiny. Remove `size`"),
        ({"model": "ctc", "pretrained": None, "train": {"lora": True}}, "adapts a trained model"),
    ],
)
def test_settings_that_cannot_work_are_refused_before_any_job(folders, keys, said):
    tuned = {"pretrained": str(folders["plain"]), "corpus": "mine"} | keys
    with pytest.raises(VoxloomError, match=said):
        project_of(
            {"corpora": {"mine": {"format": "table", "path": "a.csv"}}, "experiments": {"a": tuned}}
        )


@pytest.mark.parametrize("beam", [2, 5])
def test_the_beam_search_equals_transformers(folders, beam, uncut):
    stock = published.stock_texts(folders["plain"], AUDIO, language="de", num_beams=beam)
    backend = backend_for(ModelSpec.load(folders["plain"]))
    settings = backend.spec.settings.family.decode(beam=beam)
    assert backend.texts(backend.load(folders["plain"]), AUDIO, ["de"] * 3, settings) == stock


@pytest.mark.parametrize("name", ["plain", "wav2vec2"])
def test_half_precision_writes_nearly_the_same(folders, name, monkeypatch):
    recognizer = Recognizer(folders[name], beam=2)
    wanted = recognizer.transcribe(AUDIO[0])
    monkeypatch.setattr("voxloom.families.recognizer.half_precision", lambda device: torch.float16)
    found = recognizer.transcribe(AUDIO[0])
    assert Levenshtein.normalized_similarity(found.text, wanted.text) > 0.8
    with recognizer._backend.running(recognizer._model):
        assert (torch.ones(1, 1) @ torch.ones(1, 1)).dtype == torch.float16


@given(st.lists(st.sampled_from([" ", "ab", "c", " Ab", ",", " 好"]), max_size=8).map("".join))
def test_a_text_earns_each_whole_hotwords_boost_once_and_no_more_than_its_cost(folders, text):
    tokenizer = ModelSpec.load(folders["plain"]).tokenizer
    trie = HotwordTrie([Hotword("abc"), Hotword("cab", 3), Hotword("好")], 2, tokenizer)

    def earned(cost):
        match, total, log_probs = Match(trie.root), 0, torch.full((1, len(tokenizer)), -cost)
        for token in [*tokenizer.subwords_of(f"x {text}"), tokenizer.end]:
            total += trie.bonuses([match], log_probs)[0, token]
            match = trie.after(match, token, -cost)
        return total

    firsts = [re.search(rf"(?<= ){word}(\w?)", f" {text}", re.A) for word in ("[Aa]bc", "cab")]
    wanted = sum(
        boost * 1.5 for boost, first in zip((2, 3), firsts, strict=True) if first and not first[1]
    )
    assert earned(99.0) == pytest.approx(wanted + 2 * 1.5 * ("好" in text), abs=1e-5)
    assert earned(0.0) == 0


def test_a_blend_takes_less_of_whispers_decoder_and_of_its_lowest_layers(folders):
    backend = backend_for(ModelSpec.load(folders["plain"]))
    start = backend.saved_weights(folders["plain"])
    tuned = {key: values + 1 for key, values in start.items()}
    blended = backend.blend(folders["plain"], tuned, 0.5)
    wanted = {
        **{"encoder.conv1": 0.25, "encoder.layers.0.fc1": 0.25, "encoder.layers.1.fc1": 0.5},
        **{"decoder.layers.0.fc1": 0.125, "decoder.layers.1.fc1": 0.25, "decoder.layer_norm": 0.25},
    }
    taken = {part: (blended[f"{part}.bias"] - start[f"{part}.bias"]).mean() for part in wanted}
    assert taken == pytest.approx(wanted)
