"""Every combination of head, encoder and streaming flag is a working recogniser."""

import dataclasses
import json
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch

from support.recognizers import CHOICES, STREAMING, save_small, small_arch, small_backend
from support.untrained import randomized
from support.workspace import RECOGNIZERS, SAMPLE
from voxloom.config.load import validate
from voxloom.data.batches import Batch, padded
from voxloom.families.asr.family import AsrFamily
from voxloom.families.registry import family_named
from voxloom.families.settings import ModelSettings
from voxloom.inference import Recognizer
from voxloom.jobs.runner import run_job
from voxloom.migrate.settings import format1_preset
from voxloom.project.schema import Experiment
from voxloom.training.metrics import read_metrics
from voxloom.util.errors import VoxloomError


def test_labels_are_stable():
    assert {label: tuple(choice.values()) for label, choice in CHOICES.items()} == {
        "conformer_ctc": ("ctc", "conformer", False),
        "streaming_conformer_ctc": ("ctc", "conformer", True),
        "emformer_ctc": ("ctc", "emformer", False),
        "streaming_emformer_ctc": ("ctc", "emformer", True),
        "transducer": ("transducer", "conformer", False),
        "streaming_conformer_transducer": ("transducer", "conformer", True),
        "emformer_transducer": ("transducer", "emformer", False),
        "streaming_transducer": ("transducer", "emformer", True),
        "zipformer_ctc": ("ctc", "zipformer", False),
        "streaming_zipformer_ctc": ("ctc", "zipformer", True),
        "zipformer_transducer": ("transducer", "zipformer", False),
        "streaming_zipformer_transducer": ("transducer", "zipformer", True),
    }


@pytest.mark.parametrize(
    ("label", "spelling"),
    [
        ("conformer_ctc", {"model": "CTC"}),
        ("conformer_ctc", {"model": "conformer_ctc", "encoder": "Conformer", "streaming": False}),
        ("transducer", {"model": "transducer", "encoder": "CONFORMER"}),
        ("streaming_transducer", {"model": "transducer", "encoder": "Emformer"}),
        ("streaming_transducer", {"model": "streaming_transducer", "streaming": True}),
    ],
)
@pytest.mark.parametrize("size", ["tiny", "base"])
def test_a_released_combination_is_the_same_in_any_spelling(label, spelling, size):
    spelled, named = (Experiment(**s, corpus="c", size=size) for s in (spelling, {"model": label}))
    assert (spelled.family.label, spelled.arch, spelled.decode) == (label, named.arch, named.decode)
    preset, released = spelled.family.presets[size], format1_preset(spelled.family, size, False)
    assert preset.settings == released.settings
    assert preset.budget == released.budget
    assert pickle.loads(pickle.dumps(spelled.arch)) == spelled.arch


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"model": "ctc", "encoder": "Emfromer"}, 'encoder.*Did you mean "emformer"'),
        ({"model": "ctc", "encoder": "lstm"}, "encoder.*choices are: conformer, emformer"),
        ({"model": "conformer_ctc", "encoder": "emformer"}, "encoder.*Write `model: ctc`"),
        ({"model": "conformer_ctc", "streaming": True}, "streaming.*Write `model: ctc`"),
        ({"model": "streaming_transducer", "streaming": False}, "Write `model: transducer`"),
        ({"model": "streaming_transducer", "encoder": "conformer"}, "Write `model: transducer`"),
        ({"streaming": True, "decode": {"method": "Rescore"}}, 'decode.method.*Use "beam"'),
        ({"streaming": True, "decode": {"ctc_weight": 0.5}}, "decode.ctc_weight.*Remove it"),
        ({"streaming": True, "arch": {"center": True}}, "arch.center.*whole utterance"),
        ({"streaming": True, "arch": {"kernel": 4}}, "even kernel"),
    ],
)
def test_a_wrong_choice_is_refused_with_its_cure(given, message):
    with pytest.raises(VoxloomError, match=message):
        validate(ModelSettings, {"model": "ctc"} | given, "config.yaml")


def test_choosing_a_family_imports_neither_torch_nor_numpy():
    script = (
        "import sys; from voxloom.families.asr.family import Ctc; Ctc('ctc', 'emformer');"
        "assert not {'torch', 'numpy'} & set(sys.modules)"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


@pytest.mark.parametrize("label", CHOICES)
def test_both_sizes_exist_and_every_key_is_documented(label):
    family = family_named(*CHOICES[label].values())
    sections = list(AsrFamily.documented.values())
    assert len(set(sections)) == len(sections)
    for size in "tiny", "base":
        assert Experiment(**CHOICES[label], corpus="c", size=size).size == size
    kinds = [kind for kind in sections if issubclass(family.arch, kind)]
    assert {key for kind in kinds for key in kind.model_fields} == set(family.arch.model_fields)
    assert set(family.decode.model_fields) <= {
        key for kind in sections for key in kind.model_fields
    }


def shapes_of(backend):
    return {key: weight.shape for key, weight in backend.build().state_dict().items()}


def other_value(key, value):
    if key == "spec_augment":
        return {"time_width": 3}
    if isinstance(value, tuple):
        return [other_value(key, item) if key != "downsampling" else 1 for item in value]
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return value + 2 if key == "kernel" or not value else 2 * value
    return 7 if value == "auto" else 0.05


@pytest.mark.parametrize("label", CHOICES)
def test_weight_shapes_change_exactly_when_the_weights_do(label):
    first = small_backend(label)
    family, shapes = first.spec.settings.family, shapes_of(first)
    changes = [(key, other_value(key, value)) for key, value in first.arch]
    if CHOICES[label]["model"] == "transducer":
        changes.append(("ctc_weight", 0))
    for key, value in changes:
        changed = small_backend(label, **{key: value})
        assert changed.arch != first.arch
        declared_same = family.weight_shapes(changed.arch) == family.weight_shapes(first.arch)
        assert declared_same == (shapes_of(changed) == shapes), key


@pytest.mark.parametrize(
    ("label", "arch"), [*((label, {}) for label in CHOICES), ("transducer", {"ctc_weight": 0})]
)
def test_tables_are_the_weights_with_a_row_for_each_token(label, arch):
    backend = small_backend(label, **arch)
    symbols = backend.spec.tokenizer.symbols
    wanted = [key for key, shape in shapes_of(backend).items() if shape[:1] == (len(symbols),)]
    assert wanted and backend.tables() == dict.fromkeys(wanted, symbols)


def batch_of(frames, texts):
    generator, zeros_b = np.random.default_rng(0), np.zeros(len(frames), np.int64)
    features = padded([generator.normal(size=(size, 80)) for size in frames], np.float32)
    tokens = padded([np.array(text, np.int64) for text in texts], np.int64)
    lengths, names = np.array(list(map(len, texts))), list(map(str, frames))
    keys = np.array(frames)
    return Batch(names, features, keys, tokens, lengths, zeros_b, keys, features[:, :0], zeros_b)


@pytest.mark.parametrize(
    ("label", "arch"),
    [
        *((label, {}) for label in CHOICES),
        ("transducer", {"one_token": False, "acoustic_smoothing": 0.1, "context_dropout": 0.5}),
        ("conformer_ctc", {"consistency": 0.2}),
        ("streaming_zipformer_transducer", {"consistency": 0.2}),
    ],
)
@pytest.mark.parametrize("texts", [[[], [3, 4], []], [[], [], []]], ids=["some", "all"])
def test_empty_targets_give_finite_losses_and_gradients(label, arch, texts):
    task = small_backend(label, dropout=0, **arch).task("", 0)
    batch = batch_of([90, 41, 1], texts)
    losses = task.losses(batch, 1)
    sum(losses.values()).backward()
    used = (weight for name, weight in task.model.named_parameters() if not name.endswith("spare"))
    assert all(weight.grad.isfinite().all() for weight in used)
    alone = [task.losses(batch.only(row), 1) for row in range(3)]
    for name, total in losses.items():
        assert total.item() == pytest.approx(sum(sums[name].item() for sums in alone), rel=1e-4)
    if "consistency" in arch:
        assert losses["consistency"] > 0
        return
    # With no tokens, the only path is a blank at each frame.
    hidden_bsd, _ = task.encode(task.placed(task.inputs(batch.only(0), 1)))
    paths = {"ctc": task.model.ctc(hidden_bsd)}
    if "pruned" in losses:
        text_bj = task.model.predict(torch.tensor([task.model.predictor.start]))
        paths["pruned"] = task.model.joiner(task.model.joiner.from_audio(hidden_bsd), text_bj)
    for name, logits_bsv in paths.items():
        wanted = -logits_bsv.log_softmax(-1)[..., 0].sum()
        assert alone[0][name].item() == pytest.approx(wanted.item(), rel=1e-3)


def test_consistency_is_the_divergence_between_two_masked_copies():
    task, batch = (
        small_backend("conformer_ctc", dropout=0, consistency=0.2).task("", 10),
        batch_of([200], [[3]]),
    )
    randomized(task.model)
    task.model.train()
    copies = batch, dataclasses.replace(batch, keys_b=~batch.keys_b)
    first, second = (
        task.model.log_probs(task.encode(task.placed(task.inputs(copy, 5)))[0][:1])
        for copy in copies
    )
    both = ((first.exp() - second.exp()) * (first - second)).sum()
    assert task.losses(batch, 5)["consistency"].item() == pytest.approx(both.item() / 2, rel=1e-4)
    assert both > 0 and task.terms(5)["consistency"].weight == pytest.approx(0.1 * 0.7)


@pytest.mark.parametrize("label", CHOICES)
def test_a_saved_model_transcribes_and_streams_if_it_should(label, tmp_path):
    recognizer = Recognizer(save_small(label, tmp_path))
    assert recognizer.transcribe(SAMPLE / "audio/test-000.opus").tokens
    assert ("algorithmic_latency_ms" in small_backend(label).facts()) == (label in STREAMING)
    if label in STREAMING:
        assert recognizer.stream().finish().text == ""
    else:
        with pytest.raises(VoxloomError, match="streaming: true"):
            recognizer.stream()


@pytest.mark.parametrize(
    ("offline", "streaming"),
    [("emformer_ctc", "streaming_emformer_ctc"), ("emformer_transducer", "streaming_transducer")],
)
def test_an_offline_emformer_is_the_streaming_one_decoded_in_batches(offline, streaming, tmp_path):
    batched, streamed = (
        Recognizer(save_small(label, tmp_path / label), method="greedy").transcribe(
            SAMPLE / "audio/test-000.opus"
        )
        for label in (offline, streaming)
    )
    assert batched.tokens and batched == streamed


@pytest.mark.slow
def test_every_combination_trains_resumes_and_decodes(workspace, monkeypatch):
    """The workflow and resume tests cover the combinations that have a name of their own."""
    labels = [label for label in CHOICES if label not in RECOGNIZERS]
    train = {"steps": 2, "batch_seconds": 5, "warmup_steps": 2, "save_every": 2, "log_every": 1}
    workspace.config["experiments"] = {
        label: CHOICES[label] | {"corpus": "digits", "arch": small_arch(label), "train": train}
        for label in labels
    }
    workspace.snakemake("prepare")
    monkeypatch.chdir(workspace.folder)

    def run(job, *names):
        settings = workspace.folder / "settings.json"
        settings.write_text(json.dumps({"format": 1, "config": workspace.config}))
        run_job(job, settings, list(names), 1, None)

    for label in labels:
        train["steps"] = 2
        run("train", label)
        first = read_metrics(workspace.paths(label).metrics)[0]
        train["steps"] = 4
        run("train", label)
        rows = read_metrics(workspace.paths(label).metrics)
        assert rows[0] == first and rows[-1]["step"] == 4  # a restart would time step 1 anew
        run("average", label)
        run("decode", label, "test")
        speed = json.loads(workspace.project.paths.speed(label, "test").read_bytes())
        assert ("algorithmic_latency_ms" in speed) == (label in STREAMING)
