"""VALL-E, and the codecs whose tokens it learns."""

import re

import numpy as np
import pytest
import torch
from lhotse import CutSet
from transformers import EncodecConfig, EncodecModel

from support.untrained import backend_of, randomized, saved, untrained
from support.workspace import SAMPLE, experiment
from voxloom.audio.samples import read_audio, resample
from voxloom.data.batches import collate
from voxloom.families.audio_tokenizer import gather_codec, load_coder
from voxloom.families.backend import backend_for
from voxloom.families.base import CodecShape
from voxloom.families.codec.model import Quantizer
from voxloom.families.spec import ModelSpec
from voxloom.families.synthesizer import Request
from voxloom.families.valle.model import Continuation, Sampling, sample
from voxloom.families.valle.transformer import Span
from voxloom.jobs.rank import first_task
from voxloom.project.inputs import spec_of, training_job
from voxloom.project.references import download
from voxloom.project.schema import Experiment
from voxloom.synthesis import Synthesizer
from voxloom.training.gradients import Gradients
from voxloom.training.optimizers import TrainState
from voxloom.training.precision import Precision
from voxloom.util.errors import VoxloomError

GREEDY = Sampling(temperature=1, top_k=1, top_p=1, window=0, max_repeats=0)
MODES = [
    {"prompt": m, "continues_prompt": m != "speaker"}
    for m in ("none", "prefix", "segment", "speaker")
]


def span(lengths, *shape, below=9):
    return Span(torch.randint(below, (len(lengths), max(lengths), *shape)), torch.tensor(lengths))


def base_recipe():
    settings = Experiment(model="valle", size="base", corpus="c")
    sounds = backend_of("valle").tokenizer
    sounds.symbols += map(str, range(50 - len(sounds)))  # English has about this many
    return backend_for(ModelSpec(settings, sounds, 14, (), CodecShape(24000, 320, 8, 1024, "")))


def test_base_has_the_communitys_size():
    with torch.device("meta"):
        total = sum(weight.numel() for weight in base_recipe().build().parameters())
    unused_rows, untied_head, end_row = 2 * (512 - 50) * 1024, 1024 * 1024, 1024
    assert total == 367_386_628 - unused_rows - untied_head - end_row
    assert total == pytest.approx(367_386_628, rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["ar", "nar"])
def test_base_takes_a_step(workspace, stage):
    workspace.config["experiments"] = {"big": experiment("valle", size="base") | {"arch": {}}}
    small_encodec(workspace.folder / "saved/codec", codebook_size=1024)
    workspace.config["experiments"]["big"]["train"] |= {"steps": 2, "log_every": 1, "keep": 2}
    workspace.snakemake(f"results/experiments/big/checkpoints/{stage}")
    first, second, _ = workspace.losses(f"big/{stage}")
    assert first["gradient_norm"] > 0 and np.isfinite(second["loss"]) and first["loss"] > 6


def test_cached_logits_equal_uncached_ones():
    torch.manual_seed(0)
    model = untrained("valle").ar
    text, prompt, speech = span([7, 3, 5]), span([0, 4, 2], 1), span([5, 0, 9], 1)
    new_bt = torch.randint(32, (3, 12))
    continuation, cached = Continuation(model, text, prompt, speech, 12), []
    for codes_b in new_bt.T:
        continuation.append(codes_b)
        cached.append(continuation.logits_bk)
    for row in range(3):  # alone, with no padding either
        alone = [
            Span(s.values[row : row + 1, : s.lengths_b[row]], s.lengths_b[row : row + 1])
            for s in (text, prompt, speech)
        ]
        whole = Span(
            torch.cat([alone[2].values, new_bt[row].view(1, -1, 1)], 1), alone[2].lengths_b + 12
        )
        wanted = model(alone[0], alone[1], whole).logits_btk[0, -12:]
        torch.testing.assert_close(torch.stack(cached)[:, row], wanted, atol=1e-4, rtol=0)


def test_sampling_keeps_to_its_limits_and_escapes_a_loop():
    chances = torch.tensor([0.1, 0.5, 0.15, 0.25])
    logits, draws = (
        chances.log().expand(4000, -1),
        torch.rand(4000, 2, generator=torch.manual_seed(0)),
    )

    def shares(recent=(), **limits):
        sampling = Sampling(1, 0, 1, 10, 1)._replace(**limits)
        codes = sample(logits, torch.tensor(recent).expand(4000, -1), draws, sampling)
        return pytest.approx((codes.bincount(minlength=4) / 4000).tolist(), abs=0.03)

    assert shares() == chances.tolist()
    assert shares(top_k=2) == [0, 2 / 3, 0, 1 / 3] == shares(top_p=0.7)
    assert shares([1, 0], top_k=1) == [0, 1, 0, 0]
    assert shares([1, 1], top_k=1) == chances.tolist()


@pytest.mark.parametrize("mode", MODES, ids=lambda mode: mode["prompt"])
def test_speech_is_bounded_and_does_not_depend_on_its_batch(tmp_path, mode):
    backend = backend_of("valle", arch=experiment("valle")["arch"] | mode)
    model = randomized(backend.build()).double()
    backend.coder = load_coder(saved("valle", tmp_path / "model") / "codec", 3, "cpu")
    voice = read_audio(SAMPLE / "audio/test-000.opus")[0]
    requests = [
        Request([2, 3, 4], 0, "", voice[:9000], [5, 6]),
        Request([4], 1),
        Request([3, 2], 2, "", voice[:3000], [7]),
    ]
    settings = backend.spec.settings.decode
    for request, made in zip(requests, backend.speak(model, requests, settings), strict=True):
        assert 0 < len(made) <= 8000 * (1.02 + 0.3 * len(request.tokens))
        np.testing.assert_allclose(made, backend.speak(model, [request], settings)[0], atol=1e-5)


def job_and_recipe(workspace, stage, **arch):
    workspace.train_command(f"tts/{stage}", "valle", arch)
    job = training_job(workspace.project, "tts", stage)
    return job, backend_for(spec_of(workspace.project, "tts", job.train))


@pytest.mark.parametrize("mode", MODES, ids=lambda mode: mode["prompt"])
def test_an_utterances_loss_is_its_own_in_every_prompt_mode(prepared, mode):
    job, backend = job_and_recipe(prepared, "nar", dropout=0, **mode)
    batch = collate(job.train, np.arange(12), 0, 1)
    assert batch.partner_frames_b.any() == (mode["prompt"] == "speaker")
    for stage in "ar", "nar":
        task = backend.task(stage, 1)
        alone = [task.losses(batch.only(row), 1) for row in range(12)]
        for term, total in task.losses(batch, 1).items():
            torch.testing.assert_close(sum(sums[term] for sums in alone), total)


def test_codes_that_are_alike_in_the_codec_are_alike_in_a_new_model(prepared):
    prepared.train("tts/ar", "valle", arch={"width": 256}, steps=2)
    project = prepared.project
    codec = load_coder(project.paths.codec(project.codec_name("tts")), 3, "cpu").vectors()
    weights = prepared.checkpoint("tts/ar", 2)
    job, backend = job_and_recipe(prepared, "nar", width=256)
    nar = first_task(prepared.project, "tts", backend, job).model.tables_qkd
    ar = (weights[f"weights/model/{name}.weight"][:-1] for name in ("codes", "head"))
    for table, vectors in zip([*ar, *nar.detach()], codec[[0, 0, 0, 1, 2]], strict=True):
        assert np.corrcoef(torch.pdist(table), torch.pdist(vectors))[0, 1] > 0.9


def test_a_partner_is_another_utterance_of_the_same_voice(prepared):
    index = job_and_recipe(prepared, "nar")[0].train
    for row in range(len(index)):
        partners = {index.partner(row, draw / 20) for draw in range(20)} - {None}
        copy = index.name(row).partition("~")[2]
        same = np.flatnonzero(index.speakers == index.speakers[row])
        assert partners == {r for r in same if index.name(r).partition("~")[2] == copy} - {row}


def test_overfitted_on_ten_utterances_it_reproduces_their_codes(prepared):
    plain = {"dropout": 0, "history_dropout": 0, "guide_weight": 0, "width": 64} | MODES[0]
    plain |= {"codec_vectors": False}
    job, backend = job_and_recipe(prepared, "ar", **plain)
    by_text = {job.train.tokens(row).tobytes(): row for row in np.argsort(-job.train.seconds)}
    rows = np.array(sorted(by_text.values(), key=lambda row: job.train.seconds[row])[:10])
    torch.manual_seed(0)
    model = backend.build()
    for stage, steps in ("ar", 150), ("nar", 300):
        task = backend.task(stage, 1)
        setattr(model, stage, task.model)
        gradients = Gradients(task, Precision("fp32", torch.device("cpu")))
        state = TrainState(task.modules, job.settings)
        for step in range(1, steps + 1):
            gradients.buffer.zero_()
            gradients.add(
                collate(job.train, rows, 0, step), task.counts(job.train, rows, step), step
            )
            state.update(["model"], 8e-3 * min(1, step / 20, 2 * (1.02 - step / steps)), step)

    batch = collate(job.train, rows, 0, 0)
    text, real = (
        Span(task.tensor(batch.tokens_bu), task.tensor(batch.lengths_b)),
        Span(task.tensor(batch.features_btm).long(), task.tensor(batch.frames_b)),
    )
    assert len(real.values[..., 0].unique()) > 5
    none, keys = Span(real.values[:, :0], 0 * real.lengths_b), torch.arange(10)
    with torch.no_grad():
        first = model.eval().ar_codes(text, none, none, real.lengths_b + 20, keys, GREEDY)
        assert torch.equal(first.lengths_b, real.lengths_b)
        speech = Span(torch.nn.functional.pad(first.values[..., None], (0, 2)), first.lengths_b)
        vectors = torch.randn(3, model.ar.end, 4)
        codes, means = model.nar_codes(text, none, speech, none.lengths_b, vectors)
    assert torch.equal(codes[real.mask], real.values[real.mask])
    chosen = sum(vectors[book, codes[..., book]] for book in range(3))
    assert (means - chosen)[real.mask].abs().mean() < 0.1 * chosen.std(), "it is sure of them"


def test_a_nar_model_that_knows_nothing_adds_no_noise_to_the_mean(tmp_path):
    backend = backend_of("valle", arch=experiment("valle")["arch"])
    model, settings = backend.build().eval(), backend.spec.settings.decode
    torch.nn.init.zeros_(model.nar.tables_qkd)
    backend.coder = load_coder(saved("valle", tmp_path / "model") / "codec", 3, "cpu")
    later = backend.coder.vectors()[1:]

    def spoken(later_codes):
        decode = settings.model_copy(update={"later_codes": later_codes})
        return backend.speak(model, [Request([2, 3], 0)], decode)[0]

    later -= later.mean(1, keepdim=True)
    mean, likeliest = spoken("mean"), spoken("likeliest")
    later.zero_()
    np.testing.assert_allclose(mean, spoken("likeliest"), atol=1e-4)
    assert np.abs(mean - likeliest).max() > 1e-3


def test_codebooks_learn_clusters_and_revive_dead_codes():
    torch.manual_seed(0)
    centres, quantizer = 3 + 3 * torch.randn(16, 4), Quantizer(2, 16, 4)
    mask, used = torch.ones(1, 256, 1), torch.tensor([2])
    for step in range(200):
        latent = centres[torch.randint(16, (1, 256))] + 0.3 * torch.randn(1, 256, 4)
        before = quantizer.codes_qkd.clone()
        coded = quantizer(latent, mask, used)
        assert torch.equal(before, quantizer.codes_qkd), "a step must be repeatable"
        quantizer.update_codebooks(coded.statistics, 0.9, step)
    assert coded.commitment_bt.mean() < 0.01 * latent.var()
    assert all(len(codes.unique()) >= 14 for codes in quantizer.encode(latent)[0].T)


def small_encodec(folder, **config):
    torch.manual_seed(0)
    shape = {"num_filters": 4, "hidden_size": 8, "num_lstm_layers": 1, "codebook_size": 64}
    model = EncodecModel(EncodecConfig(target_bandwidths=[1.5, 6.0], **shape | config)).eval()
    heard = resample(*read_audio(SAMPLE / "audio/train-000.opus"), 24_000)
    latents = model.encoder(torch.tensor(heard)[None, None])[0].T.detach()
    for book, layer in enumerate(model.quantizer.layers):
        drawn = latents[torch.randint(len(latents), (len(layer.codebook.embed),))]
        layer.codebook.embed.copy_((drawn - latents.mean(0)) / 2**book if book else drawn)
    model.save_pretrained(folder)
    return model


@pytest.mark.parametrize("kind", ["encodec", "own", pytest.param("mimi", marks=pytest.mark.slow)])
def test_codes_do_not_depend_on_their_batch(tmp_path, kind):
    small_encodec(tmp_path / "source") if kind == "encodec" else saved("codec", tmp_path / "source")
    gather_codec(
        download("kyutai/mimi") if kind == "mimi" else tmp_path / "source", tmp_path / "codec"
    )
    coder = load_coder(tmp_path / "codec", 3, "cpu")
    coder.model.double()  # no near-ties
    audio = read_audio(SAMPLE / "audio/test-000.opus")[0][2000:]
    pieces = [coder.each(audio[:size]) for size in (9001, 700, 14_000, 5120)]
    together = coder.together(pieces)
    assert len(np.unique(together[2])) > 5
    for piece, codes in zip(pieces, together, strict=True):
        assert codes.shape == (len(piece), 3) and codes.dtype == np.int16
        assert np.array_equal(codes, coder.together([piece])[0])
    codes = torch.tensor(together[0][None]).long()
    theirs = (
        coder.model.decode(codes.mT[None], [None]).audio_values
        if kind == "encodec"
        else coder.model.decode(codes.mT).audio_values
        if kind == "mimi"
        else coder.model.decode(codes)
    )
    made = coder.samples(coder.latents(codes)[0])
    np.testing.assert_allclose(made, theirs.detach().flatten()[: pieces[0].size], atol=1e-5)
    with pytest.raises(VoxloomError, match="is 40, and the codec has"):
        load_coder(tmp_path / "codec", 40, "cpu")


def test_an_unsuitable_codec_is_refused(tmp_path):
    small_encodec(tmp_path / "wide", use_causal_conv=False)
    (tmp_path / "empty").mkdir()
    saved("transducer", tmp_path / "asr")
    for name, said in (
        ("wide", "is not causal"),
        ("empty", "config.json is missing"),
        ("asr", "not a codec"),
    ):
        with pytest.raises(VoxloomError, match=said):
            gather_codec(tmp_path / name, tmp_path / "codec")


@pytest.mark.parametrize("file", ["codec.json", "codec/codec.json"])
@pytest.mark.parametrize("content", [None, b"", b'{"format": 1, "ho', b'{"format": 1}', b"[]"])
def test_a_missing_or_cut_codec_json_is_named(tmp_path, file, content):
    path = saved("valle", tmp_path / "model") / file
    path.unlink() if content is None else path.write_bytes(content)
    with pytest.raises(
        VoxloomError, match=re.escape(str(path.parent)) + r"(/| has no )codec\.json"
    ):
        Synthesizer(tmp_path / "model")


@pytest.mark.long
@pytest.mark.forks
def test_stock_lhotse_reads_encodecs_own_codes(workspace):
    model = small_encodec(workspace.folder / "saved/codec")
    workspace.config["experiments"] = {"tts": experiment("valle")}
    (store,) = workspace.project.stores_of("tts", "valid")
    workspace.snakemake(str(store.markers[0].relative_to(workspace.folder)))
    for cut in CutSet.from_file(store.archives("1-of-1")["original"].cuts):
        audio = torch.tensor(resample(*read_audio(SAMPLE / f"audio/{cut.id}.opus"), 24_000))
        audio = torch.nn.functional.pad(audio, (0, -len(audio) % 320))
        wanted = model.encode(audio[None, None], bandwidth=1.5).audio_codes[0, 0].T
        codes = cut.load_features()
        assert codes.dtype == np.int16 and cut.frame_shift == 1 / 75
        assert (codes == wanted[:, :3].numpy()).mean() > 0.95  # near-ties apart
