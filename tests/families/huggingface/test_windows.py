"""Whisper's packed windows, its loss on them, and what it may write afterwards."""

import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers

from support.published import task_of
from support.workspace import experiment
from voxloom.data.batches import collate
from voxloom.data.sampler import Sampler
from voxloom.families.huggingface.whisper import task as whisper_task
from voxloom.families.huggingface.whisper import windows as packing
from voxloom.planning import corpus_stats
from voxloom.planning.synthetic_data import SyntheticData
from voxloom.project.inputs import spec_of, training_job


@pytest.fixture
def job(prepared, monkeypatch):
    monkeypatch.chdir(prepared.folder)
    prepared.config["experiments"] = {"asr": experiment("whisper", train={"packing": 0.8})}
    return training_job(prepared.project, "asr", "")


def segments(index, tokenizer, row):
    """A timed window's (start, text, end) in frames, read from its tokens as a runtime would."""
    tokens = index.tokens(row).tolist()
    names = [tokenizer.symbols[token] for token in tokens]
    if "<|startoftranscript|>" not in names or "<|notimestamps|>" in names:
        return []
    first = names.index("<|startoftranscript|>") + 1
    marks = [n for n in range(first, len(tokens)) if tokens[n] > tokenizer.end]
    frames = {n: round(100 * float(names[n].strip("<|>"))) for n in marks}
    pairs = zip(marks[::2], [*marks[1::2], None], strict=False)
    return [(frames[a], tokens[a + 1 : b], frames.get(b)) for a, b in pairs]


def test_timestamps_say_where_each_text_is_spoken(prepared, job, monkeypatch):
    spec, utterances = spec_of(prepared.project, "asr", job.train), job.train.utterances
    tokenizer, checked = spec.tokenizer, Counter()
    # This model's tokens are letters, so its text would fill a window before its audio does.
    monkeypatch.setattr(packing, "SPECIAL_TOKENS", -400)
    windows = packing.Windows(utterances, spec.settings.arch, tokenizer, 0.8, 0)
    for row in range(len(windows)):
        audio = windows.features(row)
        assert len(windows.tokens(row)) == windows.token_counts[row] and len(audio) <= 1000
        names = windows.name(row).split(" + ")
        for name, (start, text, end) in zip(names, segments(windows, tokenizer, row), strict=False):
            (source,) = (n for n in range(len(utterances)) if utterances.name(n) == name)
            speech = utterances.features(source)[: len(audio) - start - 1]
            assert any(
                np.array_equal(audio[n : n + len(speech)], speech) for n in (start, start + 1)
            )
            if end is None:
                assert not text and start + utterances.frames[source] >= len(audio) - 1
            else:
                assert text == utterances.tokens(source)[1:].tolist()
                assert abs(end - start - int(utterances.frames[source])) <= 1
            checked[end is None] += 1
    assert min(checked[True], checked[False]) > 5


def test_each_epoch_teaches_each_utterance_once_in_other_company(prepared, job):
    windows, per_epoch, epochs = job.train, job.sampler.steps_per_epoch, []
    tokenizer = spec_of(prepared.project, "asr", windows).tokenizer
    for epoch in range(3):
        steps = range(1 + epoch * per_epoch, 1 + (epoch + 1) * per_epoch)
        rows, taught = np.concatenate([job.sampler.rows(step) for step in steps]), []
        for row in (row for row in rows if windows.token_counts[row] > 1):
            is_cut_off = any(end is None for _, _, end in segments(windows, tokenizer, row))
            taught += windows.name(row).split(" + ")[: -1 if is_cut_off else None]
        assert sorted(taught) == sorted(
            map(windows.utterances.name, range(len(windows.utterances)))
        )
        epochs.append(set(map(windows.name, rows)))
    assert epochs[0] != epochs[1] != epochs[2]


def test_all_packings_make_as_many_batches_and_none_is_empty():
    generator = np.random.default_rng(0)
    seconds = generator.choice([1, 30], 60).astype(np.float32)
    packings = np.sort(generator.integers(3, size=60))
    sampler = Sampler(seconds, 20, 0, packings)
    for epoch in range(4):
        batches = [
            sampler.rows(1 + epoch * sampler.steps_per_epoch + n)
            for n in range(sampler.steps_per_epoch)
        ]
        assert all(map(len, batches))
        assert sorted(np.concatenate(batches)) == np.flatnonzero(packings == epoch % 3).tolist()


def test_the_loss_of_each_kind_of_window_is_that_of_transformers(prepared, job, monkeypatch):
    monkeypatch.setattr(whisper_task, "TIMESTAMP_SLACK", 0)
    folder, windows = prepared.folder / "saved/whisper", job.train
    task, tokenizer = task_of(folder, padding_frames=1500)
    task.model.eval().usual_language.fill_(english := tokenizer.id_of("<|en|>"))
    stock = transformers.WhisperForConditionalGeneration.from_pretrained(folder)
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(folder)
    start, transcribe, untimed, previous, no_speech = (
        tokenizer.id_of(f"<|{name}|>")
        for name in ("startoftranscript", "transcribe", "notimestamps", "startofprev", "nospeech")
    )
    kinds = {}
    for row in range(len(windows)):
        tokens = windows.tokens(row).tolist()
        if start in tokens or len(tokens) == 1:
            kinds[len(tokens) == 1, untimed in tokens, previous in tokens] = row
    assert len(kinds) == 5
    for row in kinds.values():
        language, *rest = windows.tokens(row).tolist()
        before = rest[: rest.index(start)] if rest else []
        written = rest[len(before) + 1 :] if rest else [untimed]
        prompt = [*before, start, english if language == tokenizer.end else language, transcribe]
        batch = collate(windows, np.array([row]), 0, 1)
        heard = extractor(
            batch.features_btm.ravel() / 32768, sampling_rate=16000, return_tensors="pt"
        )
        inputs = torch.tensor([prompt + written])
        log_probs = stock(heard.input_features, decoder_input_ids=inputs).logits[0].log_softmax(-1)
        targets = list(enumerate([*written, tokenizer.end], len(prompt) - 1))
        targets += [] if before else [(0, prompt[1] if rest else no_speech)]
        wanted = -sum(log_probs[position, token] for position, token in targets if token != untimed)
        assert task.losses(batch, 1)["attention"].item() == pytest.approx(wanted.item(), rel=1e-5)


def test_what_is_taught_is_no_longer_suppressed(prepared, job):
    project = prepared.project
    asr, tokenizer = project.experiments["asr"], spec_of(project, "asr", job.train).tokenizer
    taught, never = tokenizer.id_of("e"), tokenizer.id_of("@")
    lists = {
        "suppress_tokens": [taught, never, tokenizer.end + 1],
        "begin_suppress_tokens": [tokenizer.end],
    }
    arch = asr.arch.model_copy(update={"generation": json.dumps(lists)})
    after = json.loads(asr.family.arch_for_data(arch, tokenizer, job.train).generation)
    assert after.pop("no_repeat_ngram_size") >= 32
    assert after == {"suppress_tokens": [never, tokenizer.end + 1], "begin_suppress_tokens": []}
    unpacked = json.loads(
        asr.family.arch_for_data(arch, tokenizer, job.train.utterances).generation
    )
    assert unpacked["begin_suppress_tokens"] == [tokenizer.end]


@pytest.mark.parametrize(
    ("language", "is_repeated"), [("de", True), ("en-GB", False), (None, False)]
)
def test_only_another_language_than_english_gets_further_epochs(
    prepared, language, is_repeated, monkeypatch
):
    monkeypatch.chdir(prepared.folder)
    text = {"language": language}
    prepared.config["experiments"] = {"asr": experiment("whisper", text=text) | {"train": {}}}
    stats = corpus_stats.of_hours(0.3, 1.5)  # and a copy at another speed
    job = SyntheticData(prepared.project, "asr", stats, prepared.folder / "plan").full_job("")
    assert 0.5 < job.hours < 0.75
    assert (job.steps > 2 * job.sampler.steps_per_epoch) == is_repeated
    assert ("decoder.layers" in job.settings.lr_scale) == is_repeated


def test_the_rate_the_length_and_the_frozen_parts_follow_the_amount_of_data(prepared):
    prepared.config["experiments"] = {"asr": experiment("whisper") | {"train": {}}}
    small = replace(training_job(prepared.project, "asr", ""), gains_from_repeats=True)

    def job_of(hours, **settings):
        index = training_job(prepared.project, "asr", "").train.utterances
        index.seconds = np.full(round(hours * 360), 10, np.float32)
        train = prepared.project.experiments["asr"].train.model_copy(update=settings)
        return replace(small, train=index, settings=train)

    def epochs(job):
        return round(job.steps / job.sampler.steps_per_epoch)

    jobs = [job_of(hours) for hours in (1 / 12, 0.5, 1, 1.5, 10, 1000)]
    assert epochs(job_of(0.4)) == 2
    assert [job.settings.lr for job in jobs] == [3e-5, 7.1e-5, *[1e-4] * 4]
    assert list(map(epochs, jobs)) == [4, 4, 3, 2, 2, 2]
    frozen = {"decoder.embed_tokens": 0}
    slowed = [frozen | {"decoder.layers": scale} for scale in (0.25, 0.44)]
    assert [job.settings.lr_scale for job in jobs] == [frozen, *slowed, frozen, frozen, {}]
    for own in job_of(0.5, lr=2e-4), job_of(0.5, freeze=("decoder.layers.0",)):
        assert (epochs(own), own.settings.lr_scale) == (2, frozen)
    chosen = job_of(0.5, lr=2e-4, lr_scale={"decoder.embed_tokens": 1}).settings
    assert (chosen.lr, chosen.lr_scale) == (2e-4, {"decoder.embed_tokens": 1})
    resumed = replace(
        jobs[-1], settings=prepared.project.experiments["asr"].train, pinned=jobs[1].auto
    )
    assert (resumed.settings.lr, resumed.settings.lr_scale) == (7.1e-5, slowed[0])
    budget = replace(small.preset.budget, rate_while_frozen={"decoder.embed_tokens": 3})
    small = replace(small, preset=replace(small.preset, budget=budget))
    bold = job_of(10), job_of(10, lr_scale={"decoder.embed_tokens": 1}), job_of(1000)
    assert [job.settings.lr for job in bold] == [3e-4, 1e-4, 1e-4]
