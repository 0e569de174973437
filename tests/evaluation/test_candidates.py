"""The rule that chooses among a start, its tuned weights and their blends."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from voxloom.config.train import Train
from voxloom.evaluation.candidates import Part, Sample, choose, needs_smaller_step
from voxloom.evaluation.model_selection import errors_of_each

SHORT, LONG, GUARD = Part("mine"), Part("mine", is_long=True), Part("general")


def sample_of(size, metric="wer"):
    sizes = dict.fromkeys(["mine", "general"], [10] * size)
    return Sample(metric, sizes, dict.fromkeys(sizes, [""] * size), frozenset(["general"]))


def errors(size, rate):
    """Errors in utterances of ten words. Two rates differ by their gap, and by some noise."""
    noise = np.random.default_rng(round(1000 * rate)).normal(0, 1, size)
    return 10 * rate + noise - noise.mean()


def chosen(rates, size=100, **more):
    parts = SHORT, LONG, GUARD
    scores = {
        share: {part: errors(size, rate) for part, rate in zip(parts, each, strict=False)}
        for share, each in rates.items()
    }
    start = scores.pop("start", None) or scores[0]
    return choose(dataclasses.replace(sample_of(size), **more), scores, start)


@pytest.mark.parametrize(
    ("rates", "wanted"),
    [
        ({0: [0.3], 0.5: [0.25], 1: [0.2]}, 1),
        ({0: [0.3], 0.5: [0.205], 1: [0.2]}, 0.5),
        ({0: [0.3], 0.5: [0.295], 1: [0.292]}, 0),
        ({0: [0.3], 0.5: [0.35], 1: [0.5]}, 0),
        ({0: [0.3, 0.3], 0.5: [0.25, 0.301], 1: [0.1, 0.35]}, 0.5),
        ({0: [0.3, 0.3, 0.1], 0.5: [0.25, 0.25, 0.11], 1: [0.2, 0.2, 0.15]}, 0.5),
        ({0: [0.3, 0.3, 0.1], 0.5: [0.25, 0.25, 0.15], 1: [0.2, 0.2, 0.2]}, 0),
        ({0: [0.3, 0.3, 0.3], 0.5: [0.301, 0.301, 0.1], 1: [0.302, 0.302, 0.05]}, 0),
        ({0: [1.3], 0.5: [1.0], 1: [0.95]}, 0),
        ({"start": [0.3], 0.5: [0.31], 1: [0.4]}, 0.5),
    ],
    ids=[
        *("a clear gain", "level with the best", "level with the start", "harm"),
        *("harm to long audio", "harm to a guard", "every blend harms the guard"),
        *("a guard's gain is no gain", "useless either way", "the start may not be saved"),
    ],
)
def test_the_choice(rates, wanted):
    assert chosen(rates) == wanted


@pytest.mark.parametrize(
    ("blend", "tuned", "wanted"), [(0.25, 0.21, 0.5), (0.25, 0.19, 1), (0.45, 0.37, 1)]
)
def test_weights_that_forget_must_make_a_fifth_fewer_errors_than_a_blend(blend, tuned, wanted):
    rates = {0: [0.4], 0.5: [blend], 1: [tuned]}
    assert chosen(rates) == 1 and chosen(rates, may_forget=True) == wanted


@pytest.mark.parametrize(("hours", "share"), [(0, 0.75), (0.65, 0.75), (0.9, 0.55), (1000, 0.5)])
def test_a_shorter_tuning_is_blended_less(hours, share):
    assert Train(blends="AUTO").blends_for(hours) == (0, share, 1)
    assert Train(blends=[1, 0.5]).blends_for(hours) == (0.5, 1)


def test_a_small_valid_needs_a_larger_gain():
    rates = {0: [0.3], 1: [0.26]}
    assert [chosen(rates, size) for size in (1, 4, 100)] == [0, 0, 1]


def test_with_little_audio_a_gain_must_be_clear_on_every_part():
    doubted = dataclasses.replace(sample_of(20), is_doubted=True)
    start = {part: errors(20, 0.3) for part in (SHORT, LONG)}
    for long_rate, wanted in (0.29, 0), (0.21, 1):
        scored = {0: start, 1: {SHORT: errors(20, 0.2), LONG: errors(20, long_rate)}}
        assert [choose(s, scored, start) for s in (sample_of(20), doubted)] == [1, wanted]


@pytest.mark.parametrize(
    ("rate", "hours", "wanted"),
    [(0.2, 0.5, False), (0.28, 0.5, True), (0.28, 2, False), (0.3, 2, True)],
)
def test_a_gain_that_may_be_chance_is_trusted_only_after_an_hour_of_audio(rate, hours, wanted):
    swings = np.resize([1.0, -1.0], 50)  # so the standard error is 1.4 points
    scored = {0: {SHORT: np.full(50, 3.0)}, 1: {SHORT: 10 * rate + swings}}
    assert needs_smaller_step(sample_of(50), scored, hours) == wanted


@pytest.mark.parametrize("speakers", [1, 8])
def test_a_model_that_is_two_points_worse_is_seldom_saved(speakers):
    generator, saved = np.random.default_rng(0), 0
    for size in [5, 20, 80] * 200:
        names = {"mine": [f"s{row % speakers}" for row in range(size)]}
        start, tuned = ({SHORT: generator.poisson(10 * rate, size)} for rate in (0.2, 0.22))
        sample = dataclasses.replace(sample_of(size), speakers=names)
        saved += choose(sample, {0: start, 1: tuned}, start)
    assert saved < 0.05 * 600


@pytest.mark.parametrize("gain", [22, 65, 200])
def test_one_speakers_large_gain_does_not_make_a_model_unsafe(gain):
    sample = Sample("wer", {"mine": [290] * 8}, {"mine": list("abcdefgh")})
    start = {SHORT: np.full(8, 250.0)}
    tuned = {SHORT: start[SHORT] + [-15, 3, 0, -2, 1, 0, -22, -gain]}
    assert choose(sample, {0: start, 1: tuned}, start) == 1


def test_the_margin_is_that_of_a_paired_t_test():
    ours, theirs = errors(12, 0.3), errors(12, 0.2)
    change = sample_of(12).difference({SHORT: ours}, {SHORT: theirs})
    interval = stats.ttest_rel(ours / 10, theirs / 10).confidence_interval(0.9)
    assert (change.mean - change.margin, change.mean + change.margin) == pytest.approx(interval)


TEXTS = st.lists(st.sampled_from("abc"), min_size=1, max_size=5)


@given(st.lists(TEXTS, min_size=1, max_size=4), TEXTS)
def test_the_errors_in_long_audio_add_up_to_its_wer(references, heard):
    said = " ".join(word for words in references for word in words)
    total = errors_of_each(references, " ".join(heard)).sum()
    assert total == pytest.approx(
        pytest.importorskip("jiwer").wer(said, " ".join(heard)) * len(said.split())
    )


def test_an_error_in_long_audio_is_its_own_utterances():
    found = errors_of_each([["a", "b"], ["c", "d"], ["e"]], "a b x y z e")
    assert found.tolist() in ([0, 3, 0], [1, 2, 0])
