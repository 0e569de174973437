"""The TDT loss against transformers', and as an RNN-T loss against torchaudio's."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torchaudio.functional import rnnt_loss

from support.lattices import JoinerCase
from voxloom.ops import tdt

loss_tdt = pytest.importorskip("transformers.loss.loss_tdt")
SHAPES = st.lists(st.tuples(st.integers(1, 12), st.integers(0, 6)), min_size=1, max_size=3)


def oracle(case):
    logits, size = case.logits(), case.joiner.vocabulary
    lengths = case.frames, case.lengths
    if not case.joiner.durations:
        return rnnt_loss(
            logits, case.tokens.int(), *(x.int() for x in lengths), 0, reduction="none"
        )
    heads = logits[..., :size], logits[..., size:]
    return loss_tdt.tdt_loss(*heads, case.tokens, *lengths, 0, case.joiner.durations, 0, "none")


def assert_same(case):
    weights = torch.arange(1.0, len(case.frames) + 1)
    ours, theirs = case.loss(), oracle(case)
    torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=1e-4)
    gradients = (torch.autograd.grad(loss @ weights, case.leaves) for loss in (ours, theirs))
    for found, wanted in zip(*gradients, strict=True):
        assert (found - wanted).norm() <= 2e-4 * wanted.norm() + 1e-6


@settings(max_examples=25)
@given(SHAPES, st.sampled_from([(0, 1, 2, 3, 4), (0, 1), (0, 1, 3)]), st.integers(0, 99))
def test_the_loss_and_its_gradients_are_transformers(shape, durations, seed):
    assert_same(JoinerCase(shape, durations, seed))


@pytest.mark.parametrize("seed", range(3))
def test_with_no_durations_it_is_torchaudios(seed):
    assert_same(JoinerCase([(9, 5), (4, 1), (2, 4)], (), seed))


@pytest.mark.parametrize("rounds", [0, tdt.MAX_ROUNDS])
def test_nodes_on_no_likely_path_are_never_computed(rounds, monkeypatch):
    case, computed, log_probs = JoinerCase([(60, 20)], (0, 1, 2), 0, 6), [], tdt._log_probs

    def counting(sums, *rest):
        computed.append(len(sums))
        return log_probs(sums, *rest)

    monkeypatch.setattr(tdt, "_log_probs", counting)
    monkeypatch.setattr(tdt, "MAX_ROUNDS", rounds)
    case.loss()
    assert (sum(computed) < 0.6 * 60 * 21) == (rounds > 0)
    assert max(computed) <= tdt.NODES_AT_ONCE["cpu"]
    assert_same(case)


def test_a_nan_reaches_only_its_own_loss():
    case = JoinerCase([(5, 2), (4, 2)], (0, 1, 2))
    case.leaves[0].data[1, 0, 0] = torch.nan
    assert case.loss().isnan().tolist() == [False, True]
