"""Corpora mixed by share."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from voxloom.data.sampler import Mixture
from voxloom.project.loading import project_of
from voxloom.util.errors import VoxloomError

STEPS = 600


@given(
    st.lists(
        st.tuples(st.integers(40, 900), st.floats(1, 8), st.integers(1, 20)), min_size=2, max_size=4
    ),
    st.integers(0, 99),
)
def test_each_corpus_gets_its_share_and_a_step_follows_from_its_number(kinds, seed):
    draw = np.random.default_rng(seed)
    parts = [draw.uniform(0.5 * mean, 1.5 * mean, size) for size, mean, _ in kinds]
    seconds = np.concatenate(parts).astype(np.float32)
    owners = np.repeat(np.arange(len(parts)), list(map(len, parts)))
    corpora = {str(corpus): np.flatnonzero(owners == corpus) for corpus in range(len(parts))}
    asked = np.array([share for *_, share in kinds]) / sum(share for *_, share in kinds)
    settings = seconds, corpora, dict(zip(corpora, asked, strict=True)), 40, seed
    mixture = Mixture(*settings)
    batches = [mixture.rows(step) for step in range(1, STEPS + 1)]
    rows = np.concatenate(batches)
    realised = np.bincount(owners[rows], seconds[rows]) / seconds[rows].sum()
    assert realised == pytest.approx(asked, abs=0.01)
    assert [share for share, _ in mixture.drawn(STEPS).values()] == pytest.approx(
        realised, abs=1e-5
    )
    for members in corpora.values():  # none comes again before all have come
        assert np.ptp(np.bincount(rows, minlength=len(seconds))[members]) <= 1
    resumed = Mixture(*settings)
    for step in draw.integers(1, STEPS, 5):
        assert np.array_equal(resumed.rows(int(step)), batches[step - 1])


def project(corpus):
    corpora = {name: {"format": "table", "path": f"{name}.csv"} for name in "ab"}
    corpora["calls"] = {"format": "table", "splits": {"test": "calls.csv"}}
    return project_of(
        {"corpora": corpora, "experiments": {"x": {"model": "ctc", "corpus": corpus}}}
    )


@pytest.mark.parametrize(
    "shares", [(0.7, 0.3), (70, 30), ("70%", "30 %"), ("7", "3"), ("70%", 0.3)]
)
def test_shares_may_be_written_in_any_unit(shares):
    mixed = project(dict(zip("ab", shares, strict=True)))
    assert mixed.run_settings("x", "")["shares"] == {"a": 0.7, "b": 0.3}


def test_a_corpus_with_no_share_is_only_scored():
    mixed, alone = project({"a": 1, "b": 0, "calls": 0}), project("a")
    assert mixed.corpora_with("x", "train") == ["a"]
    assert mixed.corpora_with("x", "test") == ["a", "b", "calls"]
    assert mixed.run_settings("x", "") == alone.run_settings("x", "")


@pytest.mark.parametrize(
    ("corpus", "said"),
    [
        ({"a": 1, "b": -1}, 'corpus.b` is "-1", which is no share'),
        ({"a": 1, "b": "most"}, "which is no share"),
        ({"a": 1, "b": None}, "corpus.b` has no share"),
        ({"a": 0, "b": 0}, "has no share above 0"),
        ({"a": 1, "calls": 1}, "has a share, and no split named train"),
        ({"a": 1, "c": 1}, "not under `corpora`"),
    ],
)
def test_a_wrong_share_is_named(corpus, said):
    with pytest.raises(VoxloomError, match=said):
        project(corpus)
