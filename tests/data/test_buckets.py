"""Padding to a small set of shapes: how few, how much, and that it changes no gradient."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from support.batches import batch_for, gradients_of, summed, task_of
from support.recognizers import CHOICES
from voxloom.data.batches import Batch
from voxloom.data.buckets import Shape, Shapes, pad, without_filler
from voxloom.data.sampler import Sampler, deal
from voxloom.ops.devices import as_on_gpu

PROMPTS = ["none", "prefix", "segment", "speaker"]
TASKS = [*CHOICES, "vits", "codec", "valle/ar/speaker", "valle/ar/prefix"]
TASKS += [f"valle/nar/{prompt}" for prompt in PROMPTS]


def librispeech_like(size, speeds=(1,)):
    """Three quarters last 12 to 17 s, the rest down to 1.3 s, and a few up to 30 s."""
    draw = np.random.default_rng(0)
    kinds = draw.triangular(11, 15, 17.2, size), draw.uniform(1.3, 13, size)
    seconds = np.choose(
        draw.choice(3, size, p=[0.75, 0.2495, 0.0005]), [*kinds, draw.uniform(17, 30, size)]
    )
    tokens = np.tile((seconds * draw.normal(4.5, 0.7, size)).clip(min=1), len(speeds))
    seconds = np.concatenate([seconds / speed for speed in speeds]).astype(np.float32)
    frames = (100 * seconds).round().astype(np.uint32)
    return SimpleNamespace(seconds=seconds, frames=frames, token_counts=tokens.astype(np.uint32))


def met(index, steps, ranks=1, most_seconds=None):
    """A rank's shapes, its share of padding, and its micro-batches in a step, at 600 s a step."""
    sampler = Sampler(index.seconds, 600, 0)
    most_seconds = most_seconds or 660 / ranks + 30
    shapes, seen, real = Shapes(index, sampler, ranks, most_seconds), [], 0
    for step in range(1, steps + 1):
        share = sampler.rows(step)
        share = share if ranks == 1 else deal(share, index.seconds, ranks)[step % ranks]
        pieces = shapes.cut(share)
        assert sorted(row for rows, _ in pieces for row in rows.tolist()) == sorted(share.tolist())
        for rows, shape in pieces:
            assert len(rows) <= shape.rows and index.frames[rows].max() <= shape.frames
            assert index.token_counts[rows].max() <= shape.tokens
            assert shape.rows == 1 or shape.rows * shape.frames <= 100.01 * most_seconds
            seen.append(shape)
        real += int(index.frames[share].sum())
    return set(seen), 1 - real / sum(shape.rows * shape.frames for shape in seen), len(seen) / steps


@pytest.mark.parametrize(
    ("size", "speeds", "ranks", "most_seconds"),
    [
        (281_241, (1,), 1, None),
        pytest.param(281_241, (0.9, 1, 1.1), 1, None, marks=pytest.mark.long),
        pytest.param(28_539, (0.9, 1, 1.1), 1, None, marks=pytest.mark.long),
        pytest.param(281_241, (1,), 8, None, marks=pytest.mark.long),
        pytest.param(281_241, (1,), 1, 250, marks=pytest.mark.long),
    ],
)
def test_20000_steps_meet_at_most_64_shapes_with_little_padding(size, speeds, ranks, most_seconds):
    shapes, padding, pieces = met(librispeech_like(size, speeds), 20_000, ranks, most_seconds)
    assert len(shapes) <= 64 and padding <= 0.1
    assert pieces < (3.05 if most_seconds else 1.01)


def test_odd_rows_and_a_small_device_need_no_more_shapes():
    index = librispeech_like(3000)
    index.token_counts[::100] = index.frames[::100] // 4
    index.token_counts[1::100] = 0
    for ranks, most_seconds in (3, 20), (64, 1):
        assert len(met(index, 150, ranks, most_seconds)[0]) <= 64


@pytest.mark.parametrize("name", TASKS)
def test_padding_changes_no_gradient_loss_or_statistic(name):
    task, batch = task_of(name), batch_for(name)
    assert task.ignores_filler
    gradients, shapes = gradients_of(task), []
    wanted = summed(gradients, batch)
    assert all(part.norm() > 0 for part in gradients.of.values())
    task.blocks()[0].register_forward_pre_hook(lambda _, inputs: shapes.append(inputs[0].shape))
    found = summed(gradients, pad(batch, Shape(5, 88, 8)))
    torch.testing.assert_close(found, wanted, rtol=1e-6, atol=1e-7)

    summed(gradients, pad(batch_for(name, (12, 5), (1, 5)), Shape(5, 88, 8)))
    assert shapes[0] == shapes[1], "the model sees one shape, whatever the batch holds"


@pytest.mark.parametrize("name", ["conformer_ctc", "vits"])
def test_adding_gradients_in_bulk_as_on_a_gpu_gives_the_same_sums(name):
    gradients, batches = gradients_of(task_of(name)), (batch_for(name), batch_for(name).only(1))
    wanted = summed(gradients, *batches)
    gradients.adds_in_bulk = True
    with as_on_gpu():
        torch.testing.assert_close(summed(gradients, *batches), wanted)


def test_a_batch_without_its_filler_can_be_saved_and_replayed():
    batch = batch_for("vits")
    kept = without_filler(pad(batch, Shape(5, 23, 4)))
    assert type(kept) is Batch
    np.testing.assert_equal(vars(kept), vars(batch))
