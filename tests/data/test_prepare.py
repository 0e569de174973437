import lhotse
import numpy as np
import pytest
import scipy.signal
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchaudio.compliance import kaldi

from support.workspace import SHARED, needs_shared
from voxloom.audio.fbank import Fbank, FbankStream, as_halves
from voxloom.audio.samples import read_audio, resample, stream_audio
from voxloom.config.data import Copy, Filter
from voxloom.data.augment import Room, make_copy, simulated_room
from voxloom.data.cuts import Cut, StoredFeatures
from voxloom.data.filters import Funnel, judge
from voxloom.families.registry import family_named
from voxloom.util.errors import VoxloomError
from voxloom.util.files import read_json

NOISE = np.random.default_rng(0).uniform(-0.3, 0.3, 32000).astype(np.float32)
TONE = np.sin(2 * np.pi * 1000 * np.arange(16000) / 16000).astype(np.float32)


def decibels(signal, noise):
    return 10 * np.log10(np.mean(signal**2) / np.mean(noise**2))


@given(st.integers(1300, 32000), st.sampled_from([(16000, 80), (8000, 40), (48000, 80)]))
def test_filterbanks_equal_lhotses_and_kaldis(length, shape):
    rate, bins = shape
    ours = Fbank(rate, bins)(NOISE[:length])
    theirs = lhotse.Fbank(lhotse.FbankConfig(sampling_rate=rate, num_filters=bins))
    np.testing.assert_allclose(ours, theirs.extract(NOISE[:length], rate), atol=5e-3)
    options = {
        "num_mel_bins": bins,
        "sample_frequency": rate,
        "snip_edges": False,
        "high_freq": -400,
    }
    np.testing.assert_allclose(
        ours, kaldi.fbank(torch.tensor(NOISE[None, :length]), **options), atol=5e-3
    )


@given(st.lists(st.integers(0, 700), min_size=1, max_size=12))
def test_streamed_filterbanks_are_the_same_bits(sizes):
    fbank, samples = Fbank(16000, 80), NOISE[: sum(sizes)]
    stream = FbankStream(fbank)
    chunks = np.split(samples, np.cumsum(sizes))
    streamed = np.concatenate([*map(stream.accept, chunks), stream.finish()])
    assert len(streamed) == (len(samples) + 80) // 160
    np.testing.assert_array_equal(streamed, fbank(samples))


def test_any_rate_and_channel_count_is_converted(tmp_path):
    wave = np.sin(2 * np.pi * 1000 * np.arange(44100) / 44100)
    soundfile.write(tmp_path / "a.wav", np.stack([wave, wave / 2, 0 * wave], 1), 44100, "FLOAT")
    whole = resample(*read_audio(tmp_path / "a.wav"), 16000)
    streamed = np.concatenate(list(stream_audio(tmp_path / "a.wav", 16000, seconds=0.07)))
    for samples in whole, streamed:
        np.testing.assert_allclose(samples[200:-200], TONE[200:-200] / 2, atol=1e-3)


def test_speed_moves_pitch_and_length_and_volume_scales():
    faster = make_copy(TONE, 16000, Copy(speed=1.25, volume=0.5), "copy", "u")
    assert len(faster) == 12800
    assert np.abs(np.fft.rfft(faster)).argmax() * 16000 / 12800 == 1250
    assert np.abs(faster[200:-200]).max() == pytest.approx(0.5, abs=1e-3)


def test_halves_are_rounded_as_numpy_rounds():
    logs = np.random.default_rng(0).normal(0, 8, (1000, 80)).astype(np.float32)
    logs[0, :5] = 1 + 2**-11, 1 + 3 * 2**-11, 0, 1e-6, np.nan  # ties go to the even one
    np.testing.assert_array_equal(
        as_halves(logs), np.where(abs(logs) < 2**-14, 0, logs).astype(np.float16)
    )


def test_noise_is_added_at_the_drawn_ratio(tmp_path):
    (tmp_path / "deep").mkdir()
    soundfile.write(tmp_path / "deep/short.FLAC", NOISE[:3000], 8000)
    soundfile.write(tmp_path / "long.wav", np.tile(NOISE, 4), 44100)
    (tmp_path / "README.txt").write_text("not audio")
    copy = Copy(noise={"path": tmp_path, "snr": [5, 15]})
    made = [make_copy(TONE, 16000, copy, "copy", f"u{n}") for n in range(20)]
    ratios = [decibels(TONE, noisy - TONE) for noisy in made]
    assert 4.99 < min(ratios) < 8 and 12 < max(ratios) < 15.01
    np.testing.assert_array_equal(made[0], make_copy(TONE, 16000, copy, "copy", "u0"))
    assert not np.array_equal(made[0], make_copy(TONE, 16000, copy, "another copy", "u0"))


def test_reverberation_is_a_convolution_that_keeps_timing_and_loudness(tmp_path):
    response = np.zeros(900, np.float32)
    response[[100, 800]] = 0.5, 0.25
    soundfile.write(tmp_path / "room.wav", response, 16000)
    wet = make_copy(NOISE, 16000, Copy(reverb=str(tmp_path)), "copy", "u")
    wanted = scipy.signal.convolve(NOISE, response, method="direct")[100 : 100 + len(NOISE)]
    np.testing.assert_allclose(wet, wanted * NOISE.std() / wanted.std(), atol=1e-3)


def test_a_room_of_any_length_convolves_audio_of_any_length():
    draw = np.random.default_rng(0)
    for _ in range(200):
        lengths = (int(most ** draw.random()) for most in (20_000, 200_000))
        response, dry = (draw.standard_normal(length, np.float32) for length in lengths)
        direct = np.abs(response).argmax()
        wanted = scipy.signal.convolve(dry.astype(float), response.astype(float))[direct:]
        wanted = wanted[: len(dry)] * np.linalg.norm(dry) / np.linalg.norm(wanted[: len(dry)])
        np.testing.assert_allclose(Room(response)(dry), wanted, atol=1e-4)


def test_a_simulated_room_has_its_reverberation_time():
    tail = simulated_room(0.5, 16000, np.random.default_rng(0))[1:]
    decay = 10 * np.log10(np.cumsum(tail[::-1] ** 2)[::-1] / np.sum(tail**2))  # Schroeder's curve
    assert 2 * (np.argmax(decay < -35) - np.argmax(decay < -5)) / 16000 == pytest.approx(
        0.5, rel=0.05
    )


@needs_shared
@pytest.mark.long
@pytest.mark.forks
def test_eight_copies_with_real_noise_and_rooms(workspace):
    noise, rooms = str(SHARED / "noise"), str(SHARED / "rir")
    workspace.config["experiments"]["asr"] |= {
        "filter": {"max_duration": 1.2},
        "augment": [
            *(
                {"speed": 0.9},
                {"speed": 1.1},
                {"noise": noise},
                {"noise": noise},
                {"reverb": rooms},
            ),
            *(
                {"reverb": "simulated"},
                {"volume": [0.5, 2]},
                {"speed": 1.1, "reverb": rooms, "noise": noise},
            ),
        ],
    }
    assert "removed by max_duration" in workspace.snakemake("prepare")
    cuts = [
        c
        for p in workspace.results.glob("prepared/*/*/train/*/*.gz")
        for c in lhotse.load_manifest(p)
    ]
    assert len({cut.load_features().tobytes() for cut in cuts}) == 9 * 30
    project = workspace.project
    funnel = read_json(project.paths.index(project.index_name("asr")) / "funnel.json")["train"]
    long = [cut.duration for cut in cuts if cut.duration > 1.2]
    assert funnel["max_duration"] == {
        "utterances": len(long),
        "hours": pytest.approx(sum(long) / 3600, abs=1e-6),
    }
    assert len(long) % 9, "each copy is judged on its own"


def cut_of(seconds, text):
    return Cut(
        "cut", seconds, text, features=StoredFeatures("kaldi-fbank", round(seconds * 100), 80)
    )


@pytest.mark.parametrize(
    ("model", "seconds", "text", "tokens", "outcome"),
    [
        ("conformer_ctc", 0.05, "a", [2], "min_duration"),
        ("conformer_ctc", 41, "a" * 100, [2], "max_duration"),
        ("conformer_ctc", 2, "a", [2], "min_chars_per_second"),
        ("conformer_ctc", 1, "a" * 41, [2], "max_chars_per_second"),
        ("conformer_ctc", 0.16, "abc", [2, 3, 4, 2], "kept"),
        ("conformer_ctc", 0.16, "abc", [2, 3, 3, 2], "more_tokens_than_frames"),
        ("transducer", 0.16, "abc", [2, 3, 3, 2], "kept"),
        ("transducer", 0.16, "abc", [2, 3, 3, 2, 2], "more_tokens_than_frames"),
    ],
)
def test_filters(model, seconds, text, tokens, outcome):
    limits = Filter(min_chars_per_second=1)
    assert judge(cut_of(seconds, text), tokens, limits, family_named(model).can_emit) == outcome


def test_a_filter_that_removes_everything_is_named():
    funnel = Funnel()
    for outcome in "max_duration", "min_duration", "max_duration":
        funnel.add(outcome, 18)
    with pytest.raises(
        VoxloomError, match=r"2 utterances \(0.010 h\).*`filter.max_duration`, which is 14"
    ):
        funnel.require_some(Filter(max_duration=14))
