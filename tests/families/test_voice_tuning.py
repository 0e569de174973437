"""Tuning a voice with its decoder held: the equaliser, new sounds, and which voice is saved."""

import numpy as np
import pytest
import scipy.signal
import torch

from support.untrained import backend_of, randomized
from support.workspace import needs_espeak
from voxloom.config.text import Tokens
from voxloom.evaluation.candidates import Part, Sample
from voxloom.evaluation.voice_selection import Voice, choose
from voxloom.families.vits.equalizer import Equalizer, fitted_taps
from voxloom.families.vits.unseen_phonemes import nearest_heard
from voxloom.families.vocoder.spectra import Spectra
from voxloom.project.tokenizers import voice_language
from voxloom.text.tokenizers.phonemes import PhonemeTokenizer, train_phoneme_tokenizer

SYMBOLS = [*"_^$ ,.;?12345abcdefhijklmnoprstuvwxyzæðøŋœɐɑɒɔəɚɛɜɡɤɪɹɾʂʃʊʌʒʑɕθˈˌː", "\u0327"]


def piper_tokenizer(**settings):
    framed = {"type": "espeak", "language": "en-gb", "reading": 2, "blanks": True, "bounds": True}
    return PhonemeTokenizer(SYMBOLS, Tokens(**framed | settings))


def said(tokenizer, text, language=""):
    return "".join(tokenizer.symbols[token] for token in tokenizer.encode(text, language) if token)


@pytest.mark.parametrize("samples", [1, 255, 256, 1000])
def test_the_equalizer_is_a_convolution(samples):
    torch.manual_seed(samples)
    equalizer, audio = Equalizer(2), 0.1 * torch.randn(samples)
    equalizer.taps[1] = 0.02 * torch.randn(513)
    assert equalizer(audio, 0).equal(audio)
    wanted = scipy.signal.correlate(audio.numpy(), equalizer.taps[1].numpy())[256:-256]
    np.testing.assert_allclose(equalizer(audio, 1), wanted, atol=1e-5)


def test_the_fitted_filter_gives_the_real_spectrum_at_the_same_loudness():
    made, other = 0.05 * np.random.default_rng(0).standard_normal((2, 160_000))
    real = 0.2 * scipy.signal.lfilter([1, 0.5], 1, other)
    audio = ([torch.tensor(samples).float()] for samples in (made, real))
    equalizer = Equalizer(1)
    equalizer.taps[0] = fitted_taps(*audio, Spectra(16000, 1024, 256, 80))
    filtered = equalizer(torch.tensor(made).float(), 0).numpy()
    decibels = 10 * np.log10(
        np.divide(*(scipy.signal.welch(x, nperseg=64)[1] for x in (filtered, real)))
    )
    assert np.ptp(decibels[1:-1]) < 1  # against 9.5 dB before
    assert filtered.std() == pytest.approx(made.std(), rel=0.05)


def test_the_duration_loss_is_least_where_synthesis_gives_the_real_durations():
    durations = randomized(backend_of("vits").build()).durations.eval()
    inputs = torch.randn(1, 9, 16), torch.ones(1, 9, 1), torch.randn(1, 1, 4)
    durations.flow.shift.data -= 3
    spoken = durations.sample(*inputs, torch.zeros(1, 9, 2)).detach()
    assert spoken.min() > 1.5
    less, same, more = (durations.deviance(*inputs, spoken + change) for change in (-0.5, 0.5, 1.5))
    assert same.abs().max() < 1e-3 < min(less.min(), more.min())


@needs_espeak
def test_new_sounds_start_from_the_nearest_that_the_voice_heard():
    nearest = nearest_heard(SYMBOLS, piper_tokenizer())
    assert [nearest[key] for key in "yøœ3"] == list("ieɛː")
    assert nearest["ʂ"] in "ʃʒ" and not set("θðʒŋhjwɔɜʊʌɒɐ") & set(nearest)
    assert not nearest_heard(SYMBOLS, piper_tokenizer(language="de"))


@needs_espeak
def test_an_english_voice_reads_mandarin_with_its_tones_and_german_without_question_marks():
    assert said(piper_tokenizer(pinyin=True), "你好, ten 个") == "^ni2xaʊ3, tˈɛn ɡɤ4$"
    assert said(piper_tokenizer(pinyin=True), "2个", "zh") == "^ljɑŋ3ɡɤ4$"
    assert said(piper_tokenizer(), "Burg", "de") == "^bˈʊɐk$"


@needs_espeak
@pytest.mark.parametrize(("text", "has_tones"), [("ten 个", True), ("ten or 12", False)])
def test_only_a_voice_that_trained_on_mandarin_reads_its_tones(text, has_tones):
    wanted = piper_tokenizer(pinyin=True).settings
    tuned = train_phoneme_tokenizer([(text, "")], wanted, piper_tokenizer())
    again = train_phoneme_tokenizer([("ten", "")], wanted, tuned)
    assert tuned.settings.pinyin == again.settings.pinyin == has_tones


@pytest.mark.parametrize(
    ("of_rows", "usual", "wanted"),
    [
        (["de", "de", "fr"], "en-gb", "de"),
        (["de", "de", None], "en-gb", "en-gb"),
        (["en", "en"], "en-gb", "en-gb"),
        (["zh-CN"], "en-gb", "en-gb"),
        (["en"], "de", "en"),
        (["de"], None, "de"),
        ([None, "zh"], None, None),
    ],
)
def test_a_voice_takes_the_language_of_its_recordings(of_rows, usual, wanted):
    assert voice_language(of_rows, usual) == wanted


SAMPLE = Sample("wer", {"a": [10] * 60}, {"a": [""] * 60})


def voice(share, wrong, similarity, mos=3.8, noise=1):
    """`wrong` of its 600 words are misheard."""
    errors = np.bincount(np.arange(wrong) % 60, minlength=60).astype(float)
    figures = {"similarity": similarity, "mos": mos, "real_mos": 3.7}
    return Voice(share, {"noise": noise}, {Part("a"): errors}, figures)


@pytest.mark.parametrize(
    ("start", "tuned", "wanted"),
    [
        (50, [(90, 0.9), (54, 0.85), (50, 0.8)], 2),  # the likest is less clear than the start
        (50, [(50, 0.85), (48, 0.855)], 1),  # level, so the more varied speech
        (50, [(90, 0.9), (80, 0.9)], 0),
        (50, [(50, 0.9, 3.2), (50, 0.8, 3.5)], 2),  # the first sounds bad
        (590, [(400, 0.9), (200, 0.85)], 2),  # in a new language, to beat the start is not enough
    ],
)
def test_the_saved_voice_is_the_likest_of_the_clear_ones(start, tuned, wanted):
    voices = [voice(0, start, 0.7), *(voice(1, *row, noise=n) for n, row in enumerate(tuned))]
    assert choose(SAMPLE, voices, voices[0]) is voices[wanted]


@pytest.mark.parametrize(("start", "wanted"), [(150, 1), (480, 2)])
def test_in_a_new_language_the_clearest_voice_is_saved_though_its_lead_may_be_chance(start, wanted):
    lively, clearest = voice(1, 150, 0.87), voice(1, 138, 0.87, noise=0.2)
    lively.errors[Part("a")][:] = np.tile([5, 0], 30)
    voices = [voice(0, start, 0.6), lively, clearest]
    voices[0].errors[Part("a")][:] += np.tile([2, -2], 30)
    assert choose(SAMPLE, voices, voices[0]) is voices[wanted]


@pytest.mark.parametrize(
    ("similarities", "share"),
    [
        ((0.7, 0.805, 0.81), 0.5),
        ((0.7, 0.785, 0.81), 0.5),  # a blend sounds better, so it may be a little less alike
        ((0.7, 0.775, 0.81), 1),
        ((0.805, 0.81, 0.81), 0),
        ((0.79, 0.7, 0.81), 1),  # the start has no such margin
    ],
)
def test_of_level_voices_the_one_nearer_the_start_is_saved(similarities, share):
    start, blend, tuned = map(voice, (0, 0.5, 1), [50] * 3, similarities)
    assert choose(SAMPLE, [start, tuned, blend], start).share == share


def test_a_blend_that_is_less_clear_is_not_saved():
    start, tuned, blend = voice(0, 50, 0.7), voice(1, 50, 0.81), voice(0.5, 90, 0.81)
    assert choose(SAMPLE, [start, tuned, blend], start) is tuned
