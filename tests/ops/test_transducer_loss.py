import functools
import itertools

import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from support.lattices import Case
from voxloom.ops.lattice import lattice
from voxloom.ops.rnnt import band_starts

shapes = st.lists(st.tuples(st.integers(1, 14), st.integers(0, 9)), min_size=1, max_size=4)


def assert_same(ours, theirs, inputs):
    weights = torch.linspace(0.5, 1, len(ours))
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-5)
    gradients = (
        torch.autograd.grad(loss @ weights.to(loss), inputs, retain_graph=True)
        for loss in (ours, theirs)
    )
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=0)


@given(shapes, st.integers(2, 9), st.integers(0, 99))
@example([(1, 0)], 3, 0)
@example([(1, 6), (9, 0)], 5, 0)
@settings(max_examples=60)
def test_a_band_that_covers_the_lattice_gives_torchaudios_loss(shape, vocabulary, seed):
    case = Case(shape, vocabulary, seed)
    assert_same(case.losses(band=11).pruned_b, case.torchaudio(case.logits), case.logits)


@given(shapes, st.integers(0, 99))
def test_the_simple_loss_is_torchaudios_on_the_sum(shape, seed):
    case = Case(shape, seed=seed)
    theirs = case.torchaudio(case.acoustic[:, :, None] + case.language[:, None])
    assert_same(case.losses(lm_smoothing=0).simple_b, theirs, [case.acoustic, case.language])


def all_paths(frames, tokens):
    """Each path's arcs, as (frame, place, emits)."""
    for emits in itertools.combinations(range(frames + tokens - 1), tokens):
        t = u = 0
        path = []
        for move in range(frames + tokens):
            path.append((t, u, move in emits))
            t, u = (t, u + 1) if move in emits else (t + 1, u)
        yield path


def test_smoothing_equals_brute_force():
    case = Case([(4, 3), (6, 5)], dtype=torch.float64)
    acoustic, language, tokens = case.acoustic[0, :4], case.language[0, :4], case.tokens[0]
    prior = language.softmax(-1).mean(0).log()
    scores = (
        0.6 * (acoustic[:, None] + language).log_softmax(-1)
        + 0.25 * language.log_softmax(-1)
        + 0.15 * (acoustic + prior).log_softmax(-1)[:, None]
    )
    paths = [sum(scores[t, u, tokens[u] if e else 0] for t, u, e in p) for p in all_paths(4, 3)]
    ours = case.losses(lm_smoothing=0.25, acoustic_smoothing=0.15).simple_b[0]
    torch.testing.assert_close(ours, -torch.stack(paths).logsumexp(0))


@given(st.integers(1, 7), st.integers(0, 7), st.integers(0, 99))
def test_one_token_a_frame_equals_brute_force(frames, length, seed):
    case = Case([(frames, length), (9, 8)], seed=seed, dtype=torch.float64)
    ours = case.losses(band=11, lm_smoothing=0, one_token=True)
    if length > frames:
        assert ours.simple_b[0] == ours.pruned_b[0] == 0
        return
    added = case.acoustic[:, :, None] + case.language[:, None]
    for loss, logits, leaf in (ours[0], added, case.acoustic), (ours[1], case.logits, case.logits):
        scores, paths = logits[0].log_softmax(-1), []
        for emits in itertools.combinations(range(frames), length):
            places = [sum(emitted < t for emitted in emits) for t in range(frames)]
            tokens = [case.tokens[0, u] if t in emits else 0 for t, u in enumerate(places)]
            paths.append(scores[range(frames), places, list(map(int, tokens))].sum())
        assert_same(loss[:1], -torch.stack(paths).logsumexp(0)[None], leaf)


@given(shapes, st.integers(2, 4), st.integers(0, 99), st.booleans())
@example([(1, 9), (2, 9), (14, 1)], 2, 0, False)
@example([(9, 9), (2, 9), (14, 1)], 2, 0, True)
@settings(max_examples=100)
def test_a_narrow_band_is_finite_an_upper_bound_and_blind_to_its_batch(
    shape, band, seed, one_token
):
    case = Case(shape, seed=seed, dtype=torch.float64)
    case.losses = functools.partial(case.losses, one_token=one_token)
    together, full = case.losses(band=band).pruned_b, case.losses(band=11).pruned_b
    assert (together < 1e4).all() and (together >= full - 1e-9).all()
    assert torch.autograd.grad(together.sum(), case.logits)[0].isfinite().all()

    frames, length = shape[0]
    case.frames, case.lengths, case.tokens = (
        case.frames[:1],
        case.lengths[:1],
        case.tokens[:1, :length],
    )
    case.acoustic, case.language = case.acoustic[:1, :frames], case.language[:1, : length + 1]
    case.logits = case.logits[:1, :frames, : length + 1]
    torch.testing.assert_close(case.losses(band=band).pruned_b[0], together[0])


def test_the_band_follows_a_sharp_alignment():
    emitted_at = [0, 1, 2, 3, 10, 11, 17, 18, 19]
    blank, emit = torch.zeros(1, 20, 10), torch.full((1, 20, 10), -20.0)
    emit[0, emitted_at, range(9)] = 0
    sizes = torch.tensor([20]), torch.tensor([9])
    _, *shares = lattice(blank, emit, *sizes)
    starts = band_starts(*shares, *sizes, torch.tensor([2]))[0]
    for place, frame in enumerate(emitted_at):
        assert starts[frame] == place


def test_it_stays_in_fp32_under_mixed_precision():
    case = Case([(12, 5)], dtype=torch.bfloat16)
    with torch.autocast("cpu", torch.bfloat16):
        mixed = case.losses()
    case.acoustic, case.language, case.logits = (
        values.float() for values in (case.acoustic, case.language, case.logits)
    )
    torch.testing.assert_close(mixed, case.losses(), atol=0, rtol=0)


def test_a_nan_reaches_the_loss():
    case = Case([(5, 3), (5, 3)])
    with torch.no_grad():
        case.logits[0, 2] = case.acoustic[0, 2] = torch.nan
    losses = case.losses()
    assert losses.simple_b.isnan().tolist() == losses.pruned_b.isnan().tolist() == [True, False]
