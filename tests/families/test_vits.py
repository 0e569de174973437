"""VITS against transformers and brute force, and the checkpoints of its original code."""

import itertools
import re
from contextlib import nullcontext

import numpy as np
import pytest
import torch
import torchaudio
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

from support.original_vits import NARROW, Original
from support.untrained import backend_of, randomized, untrained
from support.workspace import experiment
from voxloom.families.vits.duration_predictor import SplineFlow
from voxloom.families.vits.flows import ShiftFlow
from voxloom.families.vocoder.discriminator import Discriminator
from voxloom.families.vocoder.spectra import Spectra
from voxloom.nn.convolutions import Conv, Upsample
from voxloom.ops import noise, winograd
from voxloom.ops.alignment import monotonic_alignment
from voxloom.ops.devices import as_on_gpu
from voxloom.scoring.distortion import mel_cepstral_distortion
from voxloom.synthesis import Synthesizer
from voxloom.util.errors import VoxloomError


@pytest.mark.parametrize(("speakers", "shape"), [(3, {}), (0, NARROW)])
def test_the_waveform_equals_that_of_transformers(tmp_path, speakers, shape):
    original = Original(tmp_path, speakers, **shape)
    ours = Synthesizer(original.imported(), noise=0, duration_noise=0)
    made = ours.synthesize("a'b cd", speaker="2" if speakers else None)
    tokens = [0, 3, 0, 8, 0, 4, 0, 1, 0, 5, 0, 7, 0]  # of two apostrophes, the later wins
    with torch.no_grad():
        wanted = original.model(torch.tensor([tokens]), speaker_id=2 if speakers else None).waveform
    assert 0.02 < wanted.std() < 0.8
    np.testing.assert_allclose(made, wanted[0], atol=1e-4)
    if not shape:
        base = backend_of("vits", size="base", arch={}, features={})
        assert (base.arch, base.features) == (ours._backend.arch, ours._backend.features)


def test_a_checkpoint_that_does_not_fit_is_refused(tmp_path):
    original = Original(tmp_path, 0, **NARROW)
    whole, key = original.weights, "dp.flows.3.convs.norms_1.2.gamma"
    for weights, said in (
        ({k: v for k, v in whole.items() if k != key}, f"lacks {key}"),
        (whole | {key: torch.ones(3)}, f"{key} has shape (3,)"),
        (whole | {key: whole[key] * torch.nan}, f"{key} is not finite"),
        (whole | {"emb_g.extra": torch.ones(3)}, "also holds emb_g.extra"),
        (whole | {key: nn.Identity()}, "could run code"),
    ):
        original.weights = weights
        with pytest.raises(VoxloomError, match=re.escape(said)):
            original.imported()
    assert not (tmp_path / "imported").exists()


@pytest.mark.slow
def test_an_imported_model_is_fine_tuned_on_new_speakers_with_its_own_symbols(workspace):
    original = Original(workspace.folder, 0, **NARROW)
    original.imported()
    for table in (workspace.folder / "sample").glob("*.csv"):  # it refuses raw Mandarin
        rows = table.read_text("utf-8").splitlines(keepends=True)
        table.write_text("".join(filter(str.isascii, rows)), "utf-8")
    arch = {
        "latent": 8,
        "width": 16,
        "feed_forward": 16,
        "decoder_width": 32,
        "discriminator_width": 64,
    }
    train = {"init_from": "imported", "steps": 1, "lr": 1e-9, "batch_seconds": 2}
    base = {"size": "base", "arch": arch, "features": {"loudness": -23}, "augment": []}
    workspace.config["experiments"] = {"tts": experiment("vits", train=train) | base}
    workspace.snakemake("results/experiments/tts/model")
    before, after = (
        Synthesizer(workspace.folder / name, noise=0, duration_noise=0)
        for name in ("imported", "results/experiments/tts/model")
    )
    assert after.speakers == ["en-f2", "en-f4", "en-m1", "en-m3"]
    tuned = after.synthesize("a'b cd", speaker=after.speakers[3])
    np.testing.assert_allclose(tuned, before.synthesize("a'b cd"), atol=1e-3)


@given(
    st.lists(st.tuples(st.integers(1, 5), st.integers(0, 5)), min_size=1, max_size=3),
    st.integers(0, 99),
)
def test_alignment_search_equals_brute_force(shapes, seed):
    lengths = torch.tensor([tokens for tokens, _ in shapes])
    frames = lengths + torch.tensor([spare for _, spare in shapes])
    scores = torch.randn(len(shapes), 10, 5, generator=torch.Generator().manual_seed(seed))
    paths = monotonic_alignment(scores, frames, lengths).tolist()
    for scores_tu, path, size, length in zip(
        scores, paths, frames.tolist(), lengths.tolist(), strict=True
    ):
        every = (
            [sum(t >= start for start in starts) for t in range(size)]
            for starts in itertools.combinations(range(1, size), length - 1)
        )
        best = max(
            every, key=lambda tokens, table=scores_tu: table[range(len(tokens)), tokens].sum()
        )
        assert path == best + [0] * (10 - size)


def test_the_flows_invert_and_know_their_volume():
    mask, given_ = torch.ones(1, 5, 1).double(), torch.randn(1, 5, 8).double()
    shift, spline = (randomized(f).double() for f in (ShiftFlow(6, 8, 3, 2, 8), SplineFlow(8, 3)))
    latent, values = torch.randn(1, 5, 6).double(), torch.linspace(-6, 6, 10).view(1, 5, 2).double()
    moved = shift(latent, mask, given_[:, :1])
    assert (moved - latent.flip(2)).abs().mean() > 0.1
    torch.testing.assert_close(shift.inverse(moved, mask, given_[:, :1]), latent)

    bent, volume = spline(values, mask, given_)
    torch.testing.assert_close(spline.inverse(bent, mask, given_), values)
    jacobian = torch.autograd.functional.jacobian(lambda v: spline(v, mask, given_)[0], values)
    torch.testing.assert_close(volume.sum(), jacobian.view(10, 10).slogdet()[1])
    assert volume.abs().sum() > 0.1


@pytest.mark.parametrize(
    "shape", [(1, 1, 1, 1), (3, 1, 9, 8), (5, 3, 1, 1), (7, 1, 3, 1), (41, 4, 1, 2)]
)
def test_convolutions_equal_torchs(shape):
    (kernel, stride, dilation, groups), values = shape, torch.randn(2, 50, 8)
    conv, margin = Conv(8, 8, *shape), dilation * (kernel - 1) // 2
    wanted = F.conv1d(values.mT, conv.weight.mT, conv.bias, stride, margin, dilation, groups)
    torch.testing.assert_close(conv(values), wanted.mT)
    assert Upsample(8, 4, 10, 5)(values).shape == (2, 250, 4)


@given(st.sampled_from([3, 5, 7, 9, 11]), st.integers(1, 5), st.integers(1, 3), st.integers(1, 45))
def test_winograd_equals_torch(kernel, dilation, size, length):
    values = torch.randn(size, length, 3, dtype=torch.double, requires_grad=True)
    weight = torch.randn(2, kernel, 3, dtype=torch.double, requires_grad=True)
    wanted = F.conv1d(values.mT, weight.mT, padding="same", dilation=dilation).mT
    found, errors = winograd.convolve(values, weight, dilation), torch.randn_like(wanted)
    ours, theirs = (
        (output, *torch.autograd.grad(output, (values, weight), errors))
        for output in (found, wanted)
    )
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize(
    "shape", [(1, 1, 1, 1), (3, 1, 9, 1), (5, 3, 1, 1), (5, 3, 2, 1), (7, 2, 3, 1), (41, 4, 1, 2)]
)
@pytest.mark.parametrize("length", [1, 48, 49, 50])
def test_a_reused_result_passes_the_gradient_that_the_convolution_would(shape, length):
    conv, values = Conv(8, 6, *shape), torch.randn(2, length, 8, requires_grad=True)
    wanted = conv(values, 0.1)
    found, errors = conv.reuse(values, wanted.detach(), 0.1), torch.randn_like(wanted)
    torch.testing.assert_close(*(torch.autograd.grad(o, values, errors) for o in (found, wanted)))


def plain_gan_losses(discriminator, real, made):
    """The paper's losses, by torch's convolutions and one pass for each side."""

    def features(judge, audio):
        audio = F.pad(audio, (0, -audio.shape[1] % judge.period), "reflect")
        hidden, found = audio.view(len(audio), 1, -1, judge.period), []
        for layer in [*judge.layers, judge.end]:
            (stride, _, groups), weight = layer._options, layer.weight.mT.contiguous()[..., None]
            shape = (stride, 1), (weight.shape[2] // 2, 0), 1, groups
            hidden = F.conv2d(hidden, weight, layer.bias, *shape)
            found.append(hidden := hidden if layer is judge.end else F.leaky_relu(hidden, 0.1))
        return found

    pairs = [(features(judge, real), features(judge, made)) for judge in discriminator.judges]
    return [
        len(real) * sum((1 - a[-1]).square().mean() + b[-1].square().mean() for a, b in pairs),
        len(real) * sum((1 - b[-1]).square().mean() for _, b in pairs),
        len(real) * sum(F.l1_loss(*both) for pair in pairs for both in zip(*pair, strict=True)),
    ]


@pytest.mark.parametrize("methods", [nullcontext, as_on_gpu])
def test_the_discriminators_losses_and_gradients_equal_the_papers(methods):
    discriminator = Discriminator(64, [2, 7]).double()
    real, made = torch.randn(2, 3, 700).double()
    inputs = [list(discriminator.parameters()), made.requires_grad_(), made]

    def with_gradients(losses):
        pairs = zip(losses, inputs, strict=True)
        return [
            (loss, torch.autograd.grad(loss, weights, retain_graph=True)) for loss, weights in pairs
        ]

    with methods():
        found = with_gradients(discriminator(real, made))
    torch.testing.assert_close(found, with_gradients(plain_gan_losses(discriminator, real, made)))


def test_the_generators_turn_skips_the_real_audio_and_the_discriminators_weights():
    discriminator, made = Discriminator(64, [2]), torch.randn(2, 512, requires_grad=True)
    with as_on_gpu():
        with FlopCounterMode(display=False) as forward:
            losses = discriminator(torch.randn(2, 512), made)
        with FlopCounterMode(display=False) as backward:
            (losses.adversarial + losses.feature).backward()
    assert backward.get_total_flops() == forward.get_total_flops() / 2
    assert all(weight.grad is None for weight in discriminator.parameters())


def test_spectra_equal_torchaudios_and_griffin_lim_rebuilds_them():
    wanted = torchaudio.functional.melscale_fbanks(513, 0, 11025, 80, 22050, "slaney", "slaney")
    torch.testing.assert_close(Spectra(22050, 1024, 256, 80).filters_fm, wanted)
    spectra, audio = Spectra(8000, 256, 64, 20), torch.sin(torch.arange(4096.0) ** 1.2 / 9)[None]
    window, magnitudes = torch.hann_window(256), spectra(audio)
    wanted = torch.stft(
        F.pad(audio, (96, 96)), 256, 64, window=window, center=False, return_complex=True
    )
    torch.testing.assert_close(magnitudes, wanted.abs().mT, atol=2e-3, rtol=0)
    assert (
        spectra(spectra.waveform(magnitudes, 50)) - magnitudes
    ).norm() < 0.15 * magnitudes.norm()


def test_keyed_noise_is_normal_and_its_own():
    draws = noise.normal(torch.tensor([1, 2, -5]), 20_000, 2)
    assert abs(draws.mean()) < 0.01 and abs(draws.std() - 1) < 0.01
    assert torch.corrcoef(draws.flatten(1)).triu(1).abs().max() < 0.02
    assert torch.equal(noise.normal(torch.tensor([2]), 7, 2)[0], draws[1, :7])


def test_distortion_ignores_pace_and_loudness_and_measures_a_known_tilt():
    hiss = np.random.default_rng(0).standard_normal(16_000).astype(np.float32)
    tone = hiss / 300 + np.sin(np.arange(16_000, dtype=np.float32) * np.pi / 8)
    said, slower = np.concatenate([hiss, tone]), np.concatenate([hiss, tone, tone])
    assert mel_cepstral_distortion(said, said / 10, 16_000) < 0.01
    assert mel_cepstral_distortion(said, slower, 16_000) < 0.2 * mel_cepstral_distortion(
        said, said[::-1].copy(), 16_000
    )
    # The distortion is the RMS difference of the log spectra in dB, less its mean.
    hertz = np.fft.rfftfreq(16_000, 1 / 16_000)
    along = np.interp(np.log1p(hertz / 700), np.log1p(np.array([20, 7600]) / 700), [0, np.pi])
    tilted = np.fft.irfft(np.fft.rfft(hiss) * 10 ** (2 * np.cos(along) / 20)).astype(np.float32)
    assert mel_cepstral_distortion(hiss, tilted, 16_000) == pytest.approx(2 / 2**0.5, rel=0.05)


def test_speed_and_noise_do_what_they_say():
    model, tokens = untrained("vits"), torch.tensor([0, 2, 0, 3, 0, 4, 0])

    def speak(key=1, speed=1.0, scale=0.5):
        return model.speak(tokens, 0, torch.tensor(key), speed, scale, 0.0)

    assert len(speak(speed=0.25)) > 2 * len(speak())
    assert torch.equal(speak(), speak()) and not torch.equal(speak(), speak(key=2))
    assert torch.equal(speak(scale=0), speak(key=2, scale=0))
