"""The searches, against brute force."""

import collections
import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from support.untrained import untrained
from voxloom.families.asr.search.beam_search import MAX_TENTATIVE, CtcSearch, Plan, TransducerSearch
from voxloom.families.asr.search.fusion import Fusion
from voxloom.families.lm_files import read_ngrams
from voxloom.text.lm.kneser_ney import estimate

SYMBOLS = ["<blk>", "<unk>", "▁", "a", "▁b", "B"]
HOTWORDS = ["ab", "b a", "b a b", "bbb"]
WEIGHTS = {"weight": 0.7, "word_bonus": 0.4, "letter_cost": 0.9, "boost": 1.1}


@pytest.fixture(scope="module")
def lm(tmp_path_factory):
    path = tmp_path_factory.mktemp("lm") / "lm.arpa"
    estimate([text.split() for text in ("a b", "b a bb", "a a aab", "a b")], 3, 0, path)
    return read_ngrams(path)


def bonus(lm, tokens):
    """What fusion should add for a whole text."""
    spelled = "".join("" if token == 1 else SYMBOLS[token] for token in tokens)
    words = spelled.replace("▁", " ").lower().split()
    new = sum(len(word) for word in words if word not in (*lm.words, *HOTWORDS))
    hot = {
        first + n
        for phrase, first in itertools.product(map(str.split, HOTWORDS), range(len(words)))
        if words[first : first + len(phrase)] == phrase
        for n in range(len(phrase))
    }
    letters = sum(1 if n >= 2 else 0.25 for place in hot for n in range(len(words[place])))
    parts = sum(lm.log_probs(words)), len(words), -new, letters
    return sum(map(math.prod, zip(WEIGHTS.values(), parts, strict=True)))


def chances(search):
    found = {
        tuple(emission.token for emission in text): math.exp(score)
        for text, score in search.texts(0)
    }
    return shares(found)


def shares(chances):
    return {text: mass / sum(chances.values()) for text, mass in chances.items()}


def ctc_frames(seed, frames, sharpness, size=4):
    noise_sv = torch.randn(frames, size, generator=torch.Generator().manual_seed(seed))
    return (sharpness * noise_sv).log_softmax(-1)


def flat(search, row=0):
    return [emission[:2] for emission in itertools.chain(*search.best(row))]


@pytest.mark.parametrize("is_fused", [False, True])
@given(frames=st.integers(1, 4), seed=st.integers(0, 99))
def test_a_wide_ctc_beam_equals_brute_force(lm, is_fused, frames, seed):
    log_probs_sv, texts = ctc_frames(seed, frames, 1, 6), collections.Counter()
    table = log_probs_sv.tolist()
    for path in itertools.product(range(6), repeat=frames):
        text = tuple(token for token, _ in itertools.groupby(path) if token)
        texts[text] += math.exp(sum(row[token] for row, token in zip(table, path, strict=True)))
    fusion = Fusion.of(SYMBOLS, lm, HOTWORDS)._replace(**WEIGHTS) if is_fused else None
    wanted = {text: mass * math.exp(is_fused * bonus(lm, text)) for text, mass in texts.items()}
    search = CtcSearch(1, Plan(1000, fusion))
    search.advance(log_probs_sv[None], [frames])
    assert chances(search) == pytest.approx(shares(wanted), rel=1e-3, abs=1e-9)
    assert tuple(token for token, _ in flat(search)) == max(wanted, key=wanted.get)


@pytest.mark.parametrize("is_fused", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_a_wide_transducer_beam_equals_brute_force(lm, is_fused, seed):
    model, texts = untrained("transducer", vocabulary=6), collections.Counter()
    hidden_sd = torch.randn(3, 32, generator=torch.Generator().manual_seed(seed))
    for path in itertools.product(range(6), repeat=3):
        history, chance = [-1, 0], 1.0
        for frame, token in zip(model.joiner.from_audio(hidden_sd), path, strict=True):
            logits_v = model.joiner(frame, model.predict(torch.tensor(history[-2:])))
            chance *= logits_v.softmax(-1)[token].item()
            history += [token] * (token > 1)
        texts[tuple(history[2:])] += chance * math.exp(is_fused * bonus(lm, history[2:]))
    fusion = Fusion.of(SYMBOLS, lm, HOTWORDS)._replace(**WEIGHTS) if is_fused else None
    search = TransducerSearch(1, Plan(256, fusion), model)
    search.advance(hidden_sd[None], [3])
    assert chances(search) == pytest.approx(shares(texts), rel=1e-3, abs=1e-9)


@given(st.integers(0, 99), st.integers(1, 200))
def test_a_ctc_beam_of_one_follows_the_likeliest_path(seed, frames):
    log_probs_sv, search = ctc_frames(seed, frames, 2), CtcSearch(1, Plan())
    search.advance(log_probs_sv[None], [frames])
    path = log_probs_sv.argmax(1).tolist()
    assert flat(search) == [
        (t, frame) for frame, t in enumerate(path) if t and t != [0, *path][frame]
    ]


@given(st.lists(st.integers(0, 3), min_size=1, max_size=200))
def test_a_ctc_beam_times_a_clear_path_exactly_and_is_sure_of_it(path):
    search = CtcSearch(1, Plan(4))
    for frame_1v in (8 * torch.eye(4)[path]).log_softmax(-1).split(1):
        search.advance(frame_1v[None], [1])
    assert flat(search) == [
        (t, frame) for frame, t in enumerate(path) if t and t != [0, *path][frame]
    ]
    assert all(emission.confidence > 0.99 for emission in itertools.chain(*search.best(0)))


@given(seed=st.integers(0, 99), chunk=st.integers(1, 40), sharpness=st.sampled_from([0.1, 1, 4]))
def test_a_stream_is_bounded_and_never_revises_a_final_token(lm, seed, chunk, sharpness):
    plan = Plan(4, Fusion.of(SYMBOLS, lm, HOTWORDS)._replace(**WEIGHTS) if seed % 2 else None)
    log_probs_sv, earlier = ctc_frames(seed, 400, sharpness, 6), []
    at_once, chunked = CtcSearch(1, plan), CtcSearch(1, plan)
    at_once.advance(log_probs_sv[None], [400])
    for part_sv in log_probs_sv.split(chunk):
        chunked.advance(part_sv[None], [len(part_sv)])
        final, _ = chunked.best(0)
        assert final[: len(earlier)] == earlier
        assert all(len(text) <= len(final) + MAX_TENTATIVE for text, _ in chunked.texts(0))
        earlier = list(final)
    assert chunked.best(0) == at_once.best(0) and len(earlier) > MAX_TENTATIVE
    frames = [frame for _, frame in flat(chunked)]
    assert frames == sorted(frames)


def test_a_transducer_search_is_blind_to_its_batch_and_a_beam_of_one_is_greedy():
    model, hidden_bsd, kept_b = untrained("transducer"), torch.randn(3, 200, 32), [200, 1, 77]

    def found(beam, rows):
        search = TransducerSearch(len(kept_b[rows]), Plan(beam), model)
        search.advance(hidden_bsd[rows], kept_b[rows])
        return [flat(search, row) for row in range(len(kept_b[rows]))]

    context, greedy = [-1, 0], []
    for frame, audio_j in enumerate(model.joiner.from_audio(hidden_bsd[0])):
        token = int(model.joiner(audio_j, model.predict(torch.tensor(context[-2:]))).argmax())
        context += [token] * (token > 1)
        greedy += [(token, frame)] * (token > 1)
    assert len(greedy) > 3 * MAX_TENTATIVE and found(1, slice(3))[0] == greedy
    assert found(4, slice(3))[2:] == found(4, slice(2, 3))


def test_a_model_that_gives_nan_writes_nothing():
    search = CtcSearch(1, Plan(4))
    search.advance(torch.full((1, 5, 4), torch.nan), [5])
    assert flat(search) == []
