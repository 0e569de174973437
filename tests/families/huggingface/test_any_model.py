"""Recognisers with no family of their own, against stock transformers, on small random models."""

import json
import math

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import save_file

from support import published
from support.published import AUDIO, TEXTS, batch_of
from voxloom.api.export import export
from voxloom.config.text import Text
from voxloom.families.backend import backend_for
from voxloom.families.huggingface.auto import seq2seq
from voxloom.families.huggingface.whisper import decoding
from voxloom.families.spec import ModelSpec
from voxloom.inference import Recognizer
from voxloom.util.errors import VoxloomError

MODELS = ["moonshine", "w2v_bert", "qwen3_asr", "subword_ctc", "unispeech"]
CLIPS = [samples[:32000] for samples in AUDIO[:2]] + [AUDIO[2][:20000]]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    top = tmp_path_factory.mktemp("any")
    for name in MODELS:
        getattr(published, name)(top / name)
    return {name: top / name for name in MODELS}


def backend_of(folder):
    spec, text = ModelSpec.load(folder), {"rules": 2, "language": "en"}
    text = Text(**spec.tokenizer.normalizer.settings.model_dump() | text)
    return backend_for(ModelSpec(spec.settings, spec.tokenizer.with_text(text), 30))


def task_of(folder):
    task = (backend := backend_of(folder)).task("", 0)
    backend.start_from(folder, task.modules, "")
    return task, backend.spec.tokenizer


def stock_texts(name, folder):
    if name in ("w2v_bert", "unispeech"):
        return published.stock_texts(folder, CLIPS)
    if name == "subword_ctc":
        model = transformers.AutoModelForCTC.from_pretrained(folder)
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        extract = transformers.AutoFeatureExtractor.from_pretrained(folder)
        inputs = (extract(clip, sampling_rate=16000, return_tensors="pt") for clip in CLIPS)
        texts = (tokenizer.decode(model(**one).logits[0].argmax(-1)) for one in inputs)
        return [" ".join(text.split()) for text in texts]

    def limit(samples):
        tokens = math.ceil(8 + seq2seq.TOKENS_A_SECOND * len(samples) / 16000)
        return {"max_new_tokens": min(tokens, 48) if name == "moonshine" else tokens}

    request = {"language": "en"} if name == "qwen3_asr" else {}
    return published.generated_texts(folder, CLIPS, limit=limit, **request)


@pytest.mark.parametrize("name", MODELS)
def test_untuned_and_exported_it_writes_what_transformers_writes(
    folders, name, tmp_path, monkeypatch
):
    monkeypatch.setattr(decoding, "LOOP_TOKENS", 1000)
    backend, stock = backend_of(folders[name]), stock_texts(name, folders[name])
    inputs = torch.nn.utils.rnn.pad_sequence(list(map(torch.from_numpy, CLIPS)), True)
    model, sizes = backend.load(folders[name]), torch.tensor(list(map(len, CLIPS)))
    found = backend.transcribe(model, inputs, sizes, backend.spec.settings.decode)
    assert all(stock) and list(map(backend.text_of, found)) == stock
    export(folders[name], tmp_path, "transformers")
    assert stock_texts(name, tmp_path) == stock
    times = Recognizer(tmp_path).transcribe(AUDIO[0]).times
    assert times == sorted(times) and times[-1] < len(AUDIO[0]) / 16000


@pytest.mark.parametrize("name", MODELS)
def test_the_loss_is_transformers(folders, name):
    task, tokenizer = task_of(folders[name])
    batch, folder = batch_of(tokenizer, AUDIO[:1]), folders[name]
    samples, tokens = np.float32(batch.features_btm.ravel() / 32768), batch.tokens_bu[0].tolist()
    inputs = task.backend.feature_extractor(samples, sampling_rate=16000, return_tensors="pt")
    stock = transformers.AutoTokenizer.from_pretrained(folder)
    model = getattr(transformers, task.backend.auto_class).from_pretrained(folder)
    if name == "qwen3_asr":
        prompt = "user\n<|audio_start|><|audio_pad|><|audio_end|><|im_end|>assistant\n"
        text = f"{prompt}language English<asr_text>{TEXTS[0]}<|im_end|>"
        inputs = transformers.AutoProcessor.from_pretrained(folder)(text=[text], audio=[samples])
        labels = inputs.input_ids.clone()
        labels[0, : -len(tokens) - 1] = -100
    else:
        labels = stock.encode({"w2v_bert": "one two", "unispeech": "ONE TWO"}.get(name, TEXTS[0]))
        labels = torch.tensor([labels + [model.config.eos_token_id] * (name == "moonshine")])
    wanted = model(**inputs, labels=labels).loss.item()
    is_sum = getattr(model.config, "ctc_loss_reduction", "") == "sum"
    wanted *= 1 if is_sum else (labels >= 0).sum().item()
    task.model.eval()
    assert task.losses(batch, 1)[task.watch.term].item() == pytest.approx(wanted, rel=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_an_utterances_gradient_is_the_same_in_any_batch(folders, name):
    task, tokenizer = task_of(folders[name])
    model, batch = task.model.train(), batch_of(tokenizer)

    def gradient(*batches):
        model.zero_grad()
        sum(task.losses(part, 1)[task.watch.term] for part in batches).backward()
        return torch.cat([w.grad.flatten() for w in model.parameters() if w.grad is not None])

    alone = gradient(*map(batch.only, range(3)))
    assert (gradient(batch) - alone).norm() < 1e-4 * alone.norm()
    assert task.backend._ignores_padding == (name == "unispeech")


def test_a_prompt_that_names_the_language_needs_it_for_training(folders):
    with pytest.raises(VoxloomError, match=r"`text: \{language: en\}`"):
        backend_for(ModelSpec.load(folders["qwen3_asr"])).task("", 0)


def test_the_adapter_of_mms_is_that_of_its_target_language(tmp_path):
    folder = published.ctc_model(tmp_path, "mms")
    vocabulary = json.loads((folder / "vocab.json").read_text())
    german = {name: token for token, name in enumerate(["<pad>", "<unk>", "|", *"äöüß"])}
    (folder / "vocab.json").write_text(json.dumps(vocabulary | {"deu": german}))
    stock = transformers.Wav2Vec2ForCTC.from_pretrained(folder)
    torch.manual_seed(0)
    adapter = {key: torch.randn_like(values) for key, values in stock._get_adapters().items()}
    adapter |= {key: values[: len(german)] for key, values in adapter.items() if "lm_head" in key}
    adapter["lm_head.bias"][1] = -50
    save_file(adapter, folder / "adapter.deu.safetensors")
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    settings = {"target_lang": "deu", "tokenizer_class": settings["tokenizer_class"]}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    stock.load_adapter("deu")
    inputs = transformers.Wav2Vec2FeatureExtractor()(AUDIO[0], sampling_rate=16000).input_values
    wanted = stock(torch.tensor(np.array(inputs))).logits[0].log_softmax(-1)
    backend = backend_for(ModelSpec.load(folder))
    assert backend.spec.tokenizer.symbols[3:] == list("äöüß")
    found = backend.log_probs(backend.load(folder), AUDIO[0])
    torch.testing.assert_close(found, wanted, atol=1e-3, rtol=1e-3)
