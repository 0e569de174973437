"""A tuned voice's postfilter: its pitch, its transform, what it learns, and its export."""

import numpy as np
import onnxruntime
import pytest
import scipy.signal
import torch

from support.untrained import backend_of, randomized
from support.workspace import experiment
from voxloom.families.synthesizer import Request
from voxloom.families.vits.export import write_graph
from voxloom.families.vits.family import VitsDecode
from voxloom.families.vits.pitch import pulse_train, tracked_pitch
from voxloom.families.vits.postfilter import Postfilter
from voxloom.families.vits.postfilter_fitting import (
    Example,
    Recording,
    example_of,
    fit_postfilter,
    misses_pitch,
)
from voxloom.families.vocoder.matrix_stft import MatrixStft
from voxloom.families.vocoder.spectra import Spectra

RATE, HOP = 16000, 256
SPECTRA = Spectra(RATE, 1024, HOP, 80)
SOUNDS = {1: (500, 120), 2: (1500, 180)}  # by token: its formant and its pitch


def sawtooth(hertz, rate=RATE):
    """`hertz` has a value for each sample."""
    phases = 2 * np.pi * np.cumsum(hertz) / rate
    return sum(np.sin(harmonic * phases) / harmonic for harmonic in range(1, 9))


@pytest.mark.parametrize("rate", [8000, 16000, 22050])
@pytest.mark.parametrize("lowest", [75, 140, 280])
def test_the_pitch_of_a_glide_is_tracked_and_noise_and_hum_have_none(rate, lowest):
    hertz, noise = np.linspace(lowest, 1.5 * lowest, 80 * HOP), np.random.default_rng(0).normal
    parts = sawtooth(hertz, rate) + noise(0, 0.1, 80 * HOP), noise(0, 1, 20 * HOP)
    audio = torch.tensor(np.concatenate([*parts, 0.01 * sawtooth(hertz, rate)])).float()
    pitch = tracked_pitch(audio, rate, HOP)
    assert len(pitch) == 180 and not pitch[83:].any()
    is_right = np.isclose(pitch[2:78], hertz[HOP // 2 :: HOP][2:78], rtol=0.035)
    assert is_right.mean() > 0.98  # a period of 19.5 samples may be taken for one of 39


def test_pulses_keep_their_period_to_the_end_of_a_long_utterance():
    pulses = pulse_train(torch.full((4000,), 123.1), RATE, HOP).numpy()
    peaks = scipy.signal.find_peaks(pulses, height=0.5)[0]
    assert len(peaks) == int(123.1 * len(pulses) / RATE)
    assert set(np.diff(peaks)) == {129, 130} and abs(pulses.mean()) < 1e-4


@pytest.mark.parametrize(("size", "hop"), [(1024, 256), (400, 150)])
def test_the_matrix_transform_is_the_fft_and_its_inverse_gives_the_audio_back(size, hop):
    spectra, audio = Spectra(RATE, size, hop, 20), torch.randn(7 * hop)
    stft = MatrixStft(spectra)
    torch.testing.assert_close(stft(audio).norm(dim=1), spectra(audio[None])[0], atol=1e-3, rtol=0)
    torch.testing.assert_close(stft.inverse(stft(audio)), audio, atol=1e-4, rtol=0)


def utterance(seed):
    """Tokens, their frames, a monotonous voice that says all alike, and a speaker who does not."""
    rng = np.random.default_rng(seed)
    tokens, frames = rng.permutation([1, 1, 2, 2]), rng.integers(12, 20, 4)
    formants, hertz = np.repeat([SOUNDS[token] for token in tokens], frames * HOP, axis=0).T
    pulses = np.diff(np.floor(np.cumsum(hertz) / RATE), prepend=0)
    pulses += rng.normal(0, 0.02, len(pulses))  # breath
    real = sum(
        (formants == formant)
        * scipy.signal.lfilter(*scipy.signal.iirpeak(formant, 1, RATE), pulses)
        for formant, _ in SOUNDS.values()
    )
    made = np.diff(np.floor(np.arange(len(real)) * 250 / RATE), prepend=0)
    made += rng.normal(0, 0.02, len(made))
    made = scipy.signal.lfilter(*scipy.signal.iirpeak(1000, 1, RATE), made)
    audio = (torch.tensor(0.05 * samples / samples.std()).float() for samples in (made, real))
    return torch.tensor(tokens), torch.tensor(frames), *audio


def example(seed, speaker=0):
    tokens, frames, *audio = utterance(seed)
    pitches = (tracked_pitch(samples, RATE, HOP) for samples in audio)
    return Example(speaker, tokens, frames, *SPECTRA.log_mel(SPECTRA(torch.stack(audio))), *pitches)


def test_it_learns_each_sounds_formant_and_pitch_and_leaves_other_speakers_alone(monkeypatch):
    monkeypatch.setattr("voxloom.families.vits.postfilter_fitting.BATCH_FRAMES", 130)
    torch.manual_seed(0)
    postfilter = Postfilter(SPECTRA, RATE, 1, 3, 2)
    fit_postfilter(postfilter, list(map(example, range(20))), has_tones=False)
    tokens, frames, made, real = utterance(99)
    with torch.no_grad():
        filtered, other = (postfilter(made, tokens, frames, torch.tensor([n])) for n in (0, 1))
    torch.testing.assert_close(other, made, atol=1e-5, rtol=0)

    def balance(samples):
        hertz, powers = scipy.signal.welch(samples.numpy(), RATE, nperseg=256)
        return 10 * np.log10(powers[hertz < 900].sum() / powers[hertz > 900].sum())

    ends = frames.cumsum(0)
    for token, first, last in zip(tokens.tolist(), ends - frames + 3, ends - 3, strict=True):
        before, after, wanted = (x[first * HOP : last * HOP] for x in (made, filtered, real))
        assert abs(balance(after) - balance(wanted)) < abs(balance(before) - balance(wanted)) / 2
        below_crossover = scipy.signal.lfilter(*scipy.signal.butter(6, 1400, fs=RATE), after)
        pitch = tracked_pitch(torch.tensor(below_crossover), RATE, HOP).median()
        assert pitch == pytest.approx(SOUNDS[token][1], rel=0.05)


@pytest.mark.parametrize(
    ("made", "real", "of_tuned", "of_blend"),
    [
        ((150, 220), (135, 200), False, False),
        ((150, 220), (100, 150), True, True),  # too high
        ((165, 180), (135, 200), True, True),  # monotonous
        ((155, 182), (135, 200), True, False),  # rather flat
        ((0, 0), (135, 200), True, True),
        ((150, 220), (0, 0), False, False),  # whispered, so there is no pitch to learn
    ],
)
def test_the_pitch_is_replaced_only_where_the_voice_misses_it(made, real, of_tuned, of_blend):
    pitches = (torch.cat([torch.linspace(*ends, 50), torch.zeros(80)]) for ends in (made, real))
    examples = [Example(0, None, None, None, None, *pitches)]
    assert (misses_pitch(examples, False), misses_pitch(examples, True)) == (of_tuned, of_blend)


@pytest.mark.parametrize("has_tones", [False, True])
def test_a_voice_with_tones_always_takes_the_predicted_pitch(has_tones, monkeypatch):
    monkeypatch.setattr("voxloom.families.vits.postfilter_fitting.STEPS", (1, 1))
    postfilter, row = Postfilter(SPECTRA, RATE, 1, 3, 1), example(0)
    fit_postfilter(postfilter, [row._replace(made_pitch_t=row.real_pitch_t)], has_tones)
    assert postfilter.sets_pitch.item() == has_tones


def test_a_prediction_is_the_same_in_any_batch():
    postfilter, rows = randomized(Postfilter(SPECTRA, RATE, 1, 3, 2)), [example(0), example(1, 1)]
    rows[1] = rows[1]._replace(
        tokens_u=rows[1].tokens_u[:2],
        frames_u=rows[1].frames_u[:2],
        made_tm=rows[1].made_tm[: rows[1].frames_u[:2].sum()],
    )
    inputs = [(row.made_tm, row.tokens_u, row.frames_u) for row in rows]
    padded = (torch.nn.utils.rnn.pad_sequence(list(p), True) for p in zip(*inputs, strict=True))
    together = postfilter.predict(*padded, torch.tensor([0, 1]))
    alone = postfilter.predict(*(part[None] for part in inputs[1]), torch.tensor([1]))
    for both, one in zip(together, alone, strict=True):
        torch.testing.assert_close(both[1:, : one.shape[1]], one, atol=1e-4, rtol=0)


def filtered_voice():
    backend = backend_of("vits", arch=experiment("vits")["arch"] | {"postfilter": True})
    return backend, randomized(backend.build())


@pytest.mark.parametrize(
    ("frames", "level", "is_used"), [(9, 1, True), (4, 1, False), (9, 0, False)]
)
def test_a_recording_that_is_silent_or_shorter_than_its_text_is_no_example(frames, level, is_used):
    backend, model = filtered_voice()
    samples = level * 0.1 * torch.randn(frames * backend.features.hop + 5)
    recording = Recording(Request([1, 2, 3, 4, 5], 0), samples, backend.sample_rate)
    made = example_of(model, backend.arch, 1, recording, torch.ones(model.spectra.bins))
    assert bool(made) == is_used
    if made:
        assert made.frames_u.min() > 0 and made.made_tm.shape == made.real_tm.shape
        assert made.frames_u.sum() == len(made.real_tm) == len(made.real_pitch_t)


@pytest.mark.long
def test_the_export_speaks_as_the_model_with_and_without_a_new_pitch(tmp_path):
    backend, model = filtered_voice()
    model.postfilter.is_fitted[:], model.postfilter.sets_pitch[1] = 1, 1
    tokens, still = [0, 3, 0, 4, 0, 5, 0], VitsDecode(noise=0, duration_noise=0)
    requests = [Request(tokens, 0, name) for name in backend.spec.speakers]
    spoken = backend.speak(model, requests, still)
    write_graph(model, {}, (), tmp_path / "voice.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "voice.onnx")
    inputs = {"input": [tokens], "input_lengths": [len(tokens)], "scales": np.float32([0, 1, 0])}
    for speaker, wanted in enumerate(spoken):
        exported = session.run(None, inputs | {"sid": [speaker]})[0].ravel()
        assert np.std(exported - wanted) < 0.01 * wanted.std()
