"""Parakeet against stock transformers and sherpa-onnx, on small models with random weights."""

import itertools
import json

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from support import published
from support.published import AUDIO, TEXTS, batch_of, task_of
from voxloom.api.export import export, exported
from voxloom.api.offline_recognizer import OfflineRecognizer
from voxloom.corpus.segmenting.alignment import aligned, words_of
from voxloom.corpus.segmenting.segments import Piece
from voxloom.data.buckets import Shape, pad
from voxloom.families.asr.search.beam_search import Plan
from voxloom.families.backend import backend_for
from voxloom.families.huggingface.parakeet import search
from voxloom.families.spec import ModelSpec
from voxloom.inference import Recognizer
from voxloom.ops.tdt import tdt_loss
from voxloom.project.loading import project_of
from voxloom.text.tokenizers.base import Tokenizer, extend_tokenizer
from voxloom.text.tokenizers.files import read_symbols
from voxloom.text.tokenizers.phonemes import load_tokenizer
from voxloom.training.checkpoints import save_tensors
from voxloom.util.errors import VoxloomError

HEADS = ["tdt", "rnnt", "ctc"]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    top = tmp_path_factory.mktemp("parakeet")
    return {head: published.parakeet(top / head, head) for head in HEADS}


def whole_texts(folder, audio, **decode):
    """In one batch, with nothing cut away as silence."""
    backend = backend_for(ModelSpec.load(folder))
    inputs = torch.nn.utils.rnn.pad_sequence(list(map(torch.from_numpy, audio)), True)
    sizes, settings = torch.tensor(list(map(len, audio))), backend.spec.settings.family.decode
    found = backend.transcribe(backend.load(folder), inputs, sizes, settings(**decode))
    return list(map(backend.text_of, found))


@pytest.mark.parametrize("head", HEADS)
def test_untuned_and_exported_it_writes_what_transformers_writes(folders, head, tmp_path):
    stock = published.generated_texts(folders[head], AUDIO)
    assert all(stock) and len(set(stock)) == 3
    assert whole_texts(folders[head], AUDIO) == stock
    export(folders[head], tmp_path, "transformers")
    assert published.generated_texts(tmp_path, AUDIO) == whole_texts(tmp_path, AUDIO) == stock


@given(st.text("one twfivx.OF", min_size=1, max_size=20).map(str.split).map(" ".join))
def test_text_has_the_published_tokens(folders, text):
    ours = ModelSpec.load(folders["tdt"]).tokenizer
    stock = transformers.AutoTokenizer.from_pretrained(folders["tdt"])
    wanted = stock.tokenize(ours.normalizer.target(text, ""))
    assert [ours.symbols[token] for token in ours.encode(text)] == wanted


@pytest.mark.parametrize("head", HEADS)
def test_the_loss_and_its_gradients_are_transformers(folders, head):
    task, tokenizer = task_of(folders[head])
    batch = batch_of(tokenizer, AUDIO[:1])
    processor = transformers.AutoProcessor.from_pretrained(folders[head])
    inputs = processor(np.float32(batch.features_btm.ravel() / 32768), TEXTS[0], 16000)
    stock = getattr(transformers, f"ParakeetFor{head.upper()}").from_pretrained(folders[head])
    if head == "ctc":
        del inputs["decoder_input_ids"]
    wanted = stock(**inputs).loss * inputs["labels"].shape[1]
    task.model.eval()
    found = task.losses(batch, 1)[head]
    assert found.item() == pytest.approx(wanted.item(), rel=1e-5)
    (found + wanted).backward()
    first = [part.subsampling.linear.weight.grad for part in (task.model.lower, stock.encoder)]
    stock_head = (stock.ctc_head if head == "ctc" else stock.joint.head).bias.grad
    last = [task.model.head.bias.grad, stock_head[: len(tokenizer)].roll(1)]
    for ours, theirs in first, last:
        assert (ours - theirs).norm() < 1e-3 * theirs.norm()


@pytest.mark.parametrize("head", HEADS)
def test_an_utterances_gradient_is_the_same_in_any_batch(folders, head):
    task, tokenizer = task_of(folders[head])
    model, batch = task.model.double().train(), batch_of(tokenizer)
    before = {key: values.clone() for key, values in model.state_dict().items()}

    def gradient(*batches):
        model.zero_grad()
        sum(task.losses(part, 1)[head] for part in batches).backward()
        return torch.cat([weight.grad.flatten() for weight in model.parameters()])

    alone = gradient(*map(batch.only, range(3)))
    for variant in batch, pad(batch, Shape(5, 1100, 72)):
        assert (gradient(variant) - alone).norm() < 1e-6 * alone.norm()
    torch.testing.assert_close(model.state_dict(), before)  # BatchNorm's statistics too


@pytest.mark.parametrize("head", HEADS)
def test_mixed_precision_follows_fp32(folders, head):
    task, tokenizer = task_of(folders[head])
    batch = batch_of(tokenizer, AUDIO[:2])
    with torch.autocast("cpu", torch.bfloat16):
        loss = task.losses(batch, 1)[head]
    loss.backward()
    assert loss.item() == pytest.approx(task.losses(batch, 1)[head].item(), rel=0.02)
    assert all(weight.grad.isfinite().all() for weight in task.model.parameters())


@pytest.mark.parametrize("head", ["tdt", "rnnt"])
@pytest.mark.parametrize("seed", range(3))
@torch.no_grad()
def test_a_wide_beam_finds_the_likeliest_text(folders, head, seed):
    model, tokens = task_of(folders[head])[0].model.eval(), (4, 5)
    model.head.bias[[t for t in range(1, len(model.head.bias)) if t not in tokens]] = -1e4
    model.head.bias[list(tokens)] += 2 if head == "tdt" else 0.5
    audio = 2 * torch.randn(1, 4, 12, generator=torch.Generator().manual_seed(seed))
    if head == "tdt":  # so that no likely path runs past the last frame, which the loss leaves out
        model.durations.bias[2:] = -1e4
        audio[0, -1] = 50 * model.head.weight[0].sign()

    def loss(text):
        text = torch.tensor([text], dtype=torch.long)
        sides = audio, model.predictor(torch.nn.functional.pad(text, (1, 0)))
        return tdt_loss(*sides, model.joiner, text, torch.tensor([4]), torch.tensor([text.numel()]))

    found = [emission.token for emission in search.BeamSearch(model, Plan(64)).run(audio[0])]
    texts = (text for size in range(6) for text in itertools.product(tokens, repeat=size))
    assert loss(found) <= min(map(loss, texts)) + 0.05


@pytest.mark.parametrize("head", HEADS)
def test_hotwords_and_a_language_model_steer_it(folders, head, tmp_path):
    plain, hot = (
        whole_texts(folders[head], [AUDIO[0][:8000]], **decode)[0]
        for decode in ({"method": "beam"}, {"hotwords": ("two",), "hotword_boost": 6, "beam": 48})
    )
    assert hot.lower().count("two") > plain.lower().count("two")
    grams = "".join(f"{cost} {word}\n" for cost, word in [(-9, "<unk>"), (-9, "<s>"), (0, "six")])
    (arpa := tmp_path / "six.arpa").write_text(
        f"\\data\\\nngram 1=4\n\n\\1-grams:\n{grams}-1 </s>\n\n\\end\\\n"
    )
    lm = {"arpa": arpa, "weight": 2, "word_bonus": 12, "letter_cost": 5}
    assert "six" in whole_texts(folders[head], [AUDIO[0][:8000]], lm=lm, beam=48)[0].lower()


def test_audio_of_any_length_gets_rising_times(folders):
    recognizer, speech = Recognizer(folders["tdt"]), np.concatenate(AUDIO)
    found = recognizer.transcribe(np.resize(speech, 70 * 16000))
    assert found.times == sorted(found.times) and 60 < found.times[-1] <= 70
    for size in 0, 1, 399:
        assert all(time < 0.1 for time in recognizer.transcribe(speech[8000:][:size]).times)


def test_a_transducer_aligns_a_text_in_another_case(folders):
    recognizer, speech = OfflineRecognizer(folders["tdt"]), np.concatenate(AUDIO)
    (text,) = whole_texts(folders["tdt"], [speech])
    words = words_of([Piece(text.upper())])
    timed = aligned(words, recognizer.posteriors([speech]), recognizer.tokenizer, "en")
    assert len(timed) == len(words) > 3 and not any(piece.left_out for piece in timed)
    assert timed[0].start < 1 and timed[-1].end > len(speech) / 16000 - 1


@pytest.mark.parametrize("head", HEADS)
def test_a_new_alphabet_extends_the_tokens_and_changes_no_transcript(folders, head, tmp_path):
    start = ModelSpec.load(folders[head])
    tokenizer = extend_tokenizer(start.tokenizer, ["ერთი 你好"])
    assert tokenizer.symbols[:-6] == start.tokenizer.symbols
    spec, model = ModelSpec(start.settings, tokenizer, 30), tmp_path / "model"
    torch.manual_seed(0)
    task = (backend := backend_for(spec)).task("", 0)
    assert backend.start_from(folders[head], task.modules, "") == 6
    spec.save(model)
    save_tensors(model / "model.safetensors", task.model.state_dict(), {})
    wanted = whole_texts(folders[head], AUDIO)
    export(model, tmp_path / "out", "transformers")
    assert whole_texts(model, AUDIO) == published.generated_texts(tmp_path / "out", AUDIO) == wanted
    stock = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    assert [t + 1 for t in stock.encode("one ერთი")] == tokenizer.encode("one ერთი")


def test_maltese_is_not_taken_for_byte_level_subwords(folders, tmp_path):
    start = ModelSpec.load(folders["tdt"]).tokenizer
    Tokenizer([*start.symbols, "<|endoftext|>", "Ġ"], start.pieces).save(tmp_path)
    assert load_tokenizer(tmp_path).pieces == start.pieces


def test_text_is_written_as_the_model_writes_it(folders, tmp_path):
    starts = {"cased": folders["tdt"], "plain": published.parakeet(tmp_path, "rnnt", False)}
    experiments = {name: {"pretrained": str(at), "corpus": "a"} for name, at in starts.items()}
    corpora = {"a": {"format": "table", "path": "a.csv"}}
    cased, plain = project_of({"corpora": corpora, "experiments": experiments}).experiments.values()
    assert (cased.text.case, cased.restores_punctuation) == ("keep", True)
    assert (plain.text.case, plain.restores_punctuation) == ("lower", False)


@pytest.mark.parametrize(
    ("file", "change", "said"),
    [
        ("config.json", {"vocab_size": 99}, "does not have the tokens that config.json counts"),
        ("config.json", {"encoder_config": {}}, "has no `num_hidden_layers`"),
        ("config.json", {"encoder_config": None}, "has no `num_hidden_layers`"),
        ("tokenizer.json", {"model": []}, "holds no BPE vocabulary"),
        ("processor_config.json", {"feature_extractor": 1}, "has no preprocessor_config.json"),
    ],
)
def test_a_damaged_folder_is_named(tmp_path, file, change, said):
    path = published.parakeet(tmp_path) / file
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(VoxloomError, match=said):
        Recognizer(tmp_path)


def run_graphs(folder, head, mel_bmt):
    """Greedy search over the graphs, called as sherpa-onnx calls them."""

    def graph(name):
        session = onnxruntime.InferenceSession(folder / f"{name}.onnx")
        names = [value.name for value in session.get_inputs()]
        return lambda *inputs: session.run(None, dict(zip(names, inputs, strict=True)))

    symbols, audio = read_symbols(folder / "tokens.txt"), (mel_bmt, np.array(mel_bmt.shape[2:]))
    blank, tokens = len(symbols) - 1, []
    if head == "ctc":
        tokens = [t for t, _ in itertools.groupby(graph("model")(*audio)[0][0].argmax(1))]
    else:
        (encoded, _), predict, join = graph("encoder")(*audio), graph("decoder"), graph("joiner")
        one, frame = np.ones(1, np.int32), 0
        text, _, *state = predict(blank * one[None], one, *np.zeros((2, 2, 1, 12), np.float32))
        while frame < encoded.shape[2]:
            logits = join(encoded[..., frame, None], text)[0].ravel()
            tokens.append(int(logits[: blank + 1].argmax()))
            frame += max(logits[blank + 1 :].argmax(), tokens[-1] == blank)
            if tokens[-1] != blank:
                text, _, *state = predict(tokens[-1] * one[None], one, *state)
    return " ".join("".join(symbols[t] for t in tokens if t != blank).replace("▁", " ").split())


@pytest.mark.long
@pytest.mark.parametrize("head", ["tdt", "ctc", pytest.param("rnnt", marks=pytest.mark.slow)])
def test_the_graphs_write_the_same_and_sherpa_onnx_runs_them(folders, head, tmp_path):
    """Its own features are framed a little differently, which random weights do not forgive."""
    _, runtime = exported(folders[head], tmp_path, "onnx", int8=head == "tdt")
    assert all(runtime.transcribe(AUDIO, ""))
    extractor = transformers.AutoProcessor.from_pretrained(folders[head]).feature_extractor
    mel_btm = extractor(AUDIO[0], sampling_rate=16000, return_tensors="np").input_features[:, :-1]
    if head != "rnnt":
        found = run_graphs(tmp_path, head, mel_btm.transpose(0, 2, 1).copy())
        assert [found] == whole_texts(folders[head], AUDIO[:1])
