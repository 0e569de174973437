"""The Zipformer equals icefall's, and icefall's checkpoints are imported."""

import argparse
import io
import string
from pathlib import Path

import pytest
import sentencepiece
import torch

from benchmarks import their_zipformer
from support.recognizers import small_backend
from support.untrained import backend_of
from support.workspace import SAMPLE
from voxloom.families.asr.backend import EncoderStream
from voxloom.families.asr.encoders.base import Draws
from voxloom.families.asr.encoders.zipformer.layer import swoosh_l
from voxloom.families.backend import backend_for
from voxloom.families.registry import import_model
from voxloom.families.spec import ModelSpec
from voxloom.inference import Recognizer
from voxloom.project.schema import Experiment
from voxloom.util.errors import VoxloomError

needs_peer = pytest.mark.skipif(not their_zipformer.FOLDER, reason="make .venv/peers/oracles")
NARROW = {"encoder_dim": "16,24,32,48,32,24", "feedforward_dim": "16", "encoder_unmasked_dim": "16"}
TOKENS = ["<blk>", "<sos/eos>", "<unk>", "▁", *string.ascii_uppercase]
OUR_ORDER = [0, 2, 1, *range(3, len(TOKENS))]


@pytest.fixture(autouse=True)
def eager():
    with torch.compiler.set_stance("force_eager"), torch.no_grad():  # the peer compiles Swoosh
        yield


def checkpoint(folder, **changes):
    torch.manual_seed(0)
    theirs = their_zipformer.model(vocab_size=len(TOKENS), **changes).eval()
    for weight in theirs.parameters():  # or biases and edge gains would be near zero
        weight += torch.randn_like(weight) * 0.03
    options = {"exp_dir": Path("zipformer/exp"), "best_valid_loss": 0.1}
    torch.save({"model": theirs.state_dict(), **options}, folder / "epoch-9.pt")
    lines = (f"{symbol} {token}\n" for token, symbol in enumerate([*TOKENS, "#0", "#1"]))
    (folder / "tokens.txt").write_text("".join(lines), "utf-8")
    return theirs


def imported(folder):
    import_model(folder / "epoch-9.pt", folder / "model")
    return backend_for(ModelSpec.load(folder / "model")).load(folder / "model")


@pytest.mark.parametrize(
    ("size", "parameters"), [("small", 22_118_279), ("medium", 64_250_603), ("large", 147_010_094)]
)
def test_the_published_sizes_have_the_published_parameters(size, parameters):
    settings = Experiment(model="ctc", encoder="zipformer", size=size, corpus="c")
    spec = ModelSpec(settings, backend_of("conformer_ctc", 500).spec.tokenizer, 5)
    with torch.device("meta"):
        assert (
            sum(weight.numel() for weight in backend_for(spec).build().parameters()) == parameters
        )
    assert (settings.train.optimizer, settings.train.schedule) == ("scaled_adam", "eden")


@needs_peer
@pytest.mark.parametrize("causal", [False, True])
def test_a_padded_batch_equals_icefall_on_each_utterance_alone(causal, tmp_path):
    theirs, frames = checkpoint(tmp_path, causal=causal), [411, 96, 201]
    ours, fbank_btm = imported(tmp_path), 3 * torch.randn(3, 411, 80) - 5
    hidden_bsd, kept_b = ours.encoder(fbank_btm, torch.tensor(frames))
    for row, length in enumerate(frames):
        wanted, kept = theirs.forward_encoder(
            fbank_btm[row : row + 1, :length], torch.tensor([length])
        )
        assert kept_b[row] == kept
        found = hidden_bsd[row : row + 1, :kept]
        torch.testing.assert_close(found, wanted, atol=1e-4, rtol=0)
        log_probs = theirs.ctc_output(wanted)[..., OUR_ORDER]
        torch.testing.assert_close(ours.log_probs(found), log_probs, atol=1e-4, rtol=0)


@needs_peer
def test_a_stream_equals_icefalls_stream(tmp_path):
    whole, fbank_tm = checkpoint(tmp_path, causal=True), 3 * torch.randn(13 + 32 * 12, 80) - 5
    theirs = their_zipformer.module("model").StreamingEncoderWrapper(
        whole.encoder, whole.encoder_embed
    )
    states, found = theirs.get_init_states(), EncoderStream(imported(tmp_path).encoder)
    for window_mt, ours in zip(fbank_tm.unfold(0, 45, 32), found.accept(fbank_tm), strict=True):
        wanted, _, states = theirs(window_mt.T[None], torch.tensor([45]), states)
        torch.testing.assert_close(ours, wanted, atol=1e-4, rtol=0)


@needs_peer
@pytest.mark.parametrize(("context", "widths"), [(2, (24, 32)), (2, (32, 24)), (1, (24, 24))])
def test_a_transducer_gives_icefalls_logits(context, widths, tmp_path):
    head = {"context_size": context, "decoder_dim": widths[0], "joiner_dim": widths[1]}
    theirs = checkpoint(tmp_path, **NARROW, **head, use_transducer=True, use_ctc=context == 1)
    ours, hidden_bd = imported(tmp_path), torch.randn(2, 48)
    tokens_bc = torch.tensor([[-1, 0], [7, 9]])[:, -context:]
    wanted = theirs.joiner(hidden_bd, theirs.decoder(tokens_bc, need_pad=False)[:, 0])
    found = ours.joiner(ours.joiner.from_audio(hidden_bd), ours.predict(tokens_bc))
    torch.testing.assert_close(found, wanted[:, OUR_ORDER], atol=1e-4, rtol=0)


@needs_peer
@pytest.mark.forks
def test_the_command_imports_subwords_and_the_model_is_scored_and_tuned(workspace):
    folder, model = workspace.folder, io.BytesIO()
    checkpoint(folder, **NARROW)
    text = "ZERO ONE TWO THREE FOUR FIVE SIX SEVEN EIGHT NINE"
    sentencepiece.SentencePieceTrainer.train(
        **{"sentence_iterator": iter([text] * 9), "model_writer": model, "model_type": "bpe"},
        **{"vocab_size": len(TOKENS), "user_defined_symbols": TOKENS[:2], "unk_id": 2},
        **{"bos_id": -1, "eos_id": -1, "minloglevel": 2},
    )
    (folder / "bpe.model").write_bytes(model.getvalue())
    assert "zipformer_ctc" in workspace.voxloom("import", "epoch-9.pt", "--output", "theirs")
    wanted = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()).encode(text)
    tokenizer = ModelSpec.load(folder / "theirs").tokenizer
    assert tokenizer.encode(text) == wanted and tokenizer.decode(wanted) == text.lower()
    assert Recognizer(folder / "theirs").transcribe(SAMPLE / "audio/test-000.opus").text
    tuned = {"pretrained": "theirs", "corpus": "digits", "train": {"steps": 2, "batch_seconds": 5}}
    workspace.config["experiments"] = {"tuned": tuned}
    assert "WER" in workspace.snakemake("evaluate")


@needs_peer
def test_a_wrong_file_is_refused_with_its_cure(tmp_path):
    weights = checkpoint(tmp_path, **NARROW).state_dict()

    def refusal(saved, **files):
        torch.save(saved, tmp_path / "other.pt")
        with pytest.raises(VoxloomError) as error:
            import_model(tmp_path / "other.pt", tmp_path / "model", **files)
        assert not (tmp_path / "model").exists()
        return str(error.value)

    assert "could run code" in refusal({"model": weights, "options": argparse.Namespace()})
    assert "add `--config`" in refusal({"model": {"enc_p.emb.weight": torch.ones(2)}})
    assert "also holds extra" in refusal({"model": weights | {"extra": torch.ones(2)}})
    broken = {"encoder_embed.out.bias": weights["encoder_embed.out.bias"] * torch.nan}
    assert "is not finite" in refusal({"model": weights | broken})
    assert "`--symbols`" in refusal({"model": weights}, symbols=tmp_path)
    (tmp_path / "tokens.txt").write_text("<blk> 0\n<unk> 1\n")
    assert "has 2 tokens. The model needs 30" in refusal({"model": weights})
    (tmp_path / "tokens.txt").unlink()
    assert "Give `--tokens`" in refusal({"model": weights})


def test_skipping_follows_the_utterance_and_dies_down():
    encoder = small_backend("zipformer_ctc", dropout=0, settle_steps=100).build().encoder
    fbank_btm, frames_b = torch.randn(1, 60, 80).expand(64, -1, -1), torch.full((64,), 60)
    keys_b = torch.arange(64) * 987654321987

    def run(rows):
        return encoder(fbank_btm[rows], frames_b[rows], None, Draws(keys_b[rows], 1))[0]

    def unskipped():
        plain, _ = encoder(fbank_btm, frames_b)
        return ((run(slice(None)) - plain).abs().amax((1, 2)) < 1e-5).float().mean()

    torch.testing.assert_close(run(slice(None))[5:7], run(slice(5, 7)))
    assert unskipped() < 0.2
    encoder.age.fill_(2000)
    assert unskipped() > 0.6


def test_a_bypass_stays_open_at_first_and_in_its_range_for_ever():
    encoder = small_backend("zipformer_ctc", settle_steps=100).build().encoder
    share = encoder.stacks[0].layers[0].end.share
    for age, least in (0, 0.9), (499, 0.2):
        encoder.age.fill_(age)
        share[:2] = torch.tensor([-1.0, 2.0])
        encoder.after_step()
        assert share[:2].tolist() == pytest.approx([least, 1], abs=0.01)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_swoosh_and_its_slope_equal_the_formula(dtype):
    with torch.enable_grad():
        exact = torch.linspace(-60, 60, 4801, dtype=torch.float64, requires_grad=True)
        values = exact.detach().to(dtype).requires_grad_()
        wanted, found = (exact - 4).exp().log1p() - 0.08 * exact - 0.035, swoosh_l(values)
        (wanted.sum() + found.sum()).backward()
    torch.testing.assert_close(found.double(), wanted, atol=1e-6, rtol=1e-6)
    torch.testing.assert_close(values.grad.double(), exact.grad, atol=1e-6, rtol=0)
    assert swoosh_l(torch.tensor([torch.nan], dtype=dtype)).isnan()
