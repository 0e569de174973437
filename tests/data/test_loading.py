import multiprocessing
import os
import threading
import time

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from voxloom.data.batches import ReadAhead, collate, padded
from voxloom.data.cuts import Cut, StoredFeatures
from voxloom.data.index import Index, IndexWriter, resource
from voxloom.data.sampler import Sampler, deal, micro_batches
from voxloom.families.asr.settings import SpecAugment
from voxloom.families.asr.task import draw_masks
from voxloom.project.inputs import training_job
from voxloom.training.memory import worst_batches
from voxloom.util.errors import VoxloomError

durations = st.lists(st.floats(0.2, 30), min_size=1, max_size=80).map(
    lambda s: np.array(s, np.float32)
)


@given(durations, st.floats(0.1, 300), st.integers(0, 9))
def test_an_epoch_sees_each_utterance_once_and_any_step_can_come_first(
    seconds, batch_seconds, seed
):
    sampler = Sampler(seconds, batch_seconds, seed)
    steps = [sampler.rows(step) for step in range(1, 2 * sampler.steps_per_epoch + 1)]
    assert all(len(rows) for rows in steps)
    for epoch in steps[: len(steps) // 2], steps[len(steps) // 2 :]:
        assert sorted(np.concatenate(epoch)) == list(range(len(seconds)))
    assert np.array_equal(Sampler(seconds, batch_seconds, seed).rows(len(steps)), steps[-1])


def test_batches_hold_their_seconds_pad_little_and_change_each_epoch():
    seconds = np.random.default_rng(0).uniform(1, 16, 20_000).astype(np.float32)
    sampler = Sampler(seconds, 300, seed=0)
    batches = [sampler.rows(step + 1) for step in range(sampler.steps_per_epoch)]
    assert all(abs(seconds[rows].sum() - 300) < 25 for rows in batches)
    assert seconds.sum() / sum(len(rows) * seconds[rows].max() for rows in batches) > 0.97
    assert set(sampler.rows(sampler.steps_per_epoch + 1)) not in map(set, batches)


@given(durations, st.integers(1, 9), st.floats(0.1, 100))
def test_ranks_get_equal_work_in_pieces_that_fit(seconds, ranks, cap):
    shares = deal(np.arange(len(seconds)), seconds, ranks)
    loads = [seconds[share].sum() for share in shares]
    assert len(shares) == ranks and max(loads) - min(loads) <= seconds.max() + 1e-3
    pieces = [piece for share in shares for piece in micro_batches(share, seconds, cap)]
    assert sorted(np.concatenate(pieces)) == list(range(len(seconds)))
    assert all(len(p) == 1 or len(p) * seconds[p].max() <= cap + 1e-3 for p in pieces)


def test_masks_belong_to_the_utterance_and_the_step(prepared):
    index, settings = training_job(prepared.project, "asr", "").train, SpecAugment(time_masks=3)
    batch = collate(index, np.arange(len(index)), seed=0, step=7)
    time_bt, frequency_bm = draw_masks(batch, settings)
    for row, frames in enumerate(batch.frames_b):
        alone = draw_masks(collate(index, np.array([row]), seed=0, step=7), settings)
        assert (
            np.array_equal(alone[0][0], time_bt[row, :frames]) and not time_bt[row, frames:].any()
        )
        assert np.array_equal(alone[1][0], frequency_bm[row])
    assert 0.15 < frequency_bm.mean() < 0.3 and 0.15 < time_bt.sum() / batch.frames_b.sum() < 0.3
    later = draw_masks(collate(index, np.arange(len(index)), seed=0, step=8), settings)
    assert not np.array_equal(later[0], time_bt)


def test_the_worst_batches_are_the_worst(prepared):
    index = training_job(prepared.project, "asr", "").train
    audio, text, many = worst_batches(index, 6)
    assert index.seconds[audio].max() == index.seconds.max()
    assert index.token_counts[text].max() == index.token_counts.max()
    assert len(many) == max(n for n, s in enumerate(np.sort(index.seconds), 1) if n * s <= 6)


@pytest.fixture
def stored(tmp_path):
    """60 utterances in 20 archives, by name. Utterance 0 has a speaker of its own."""
    draw, writer, arrays = np.random.default_rng(0), IndexWriter("float16"), {}
    for number in range(60):
        values = arrays[str(number)] = draw.normal(size=(draw.integers(1, 40), 3)).astype(
            np.float16
        )
        with (path := tmp_path / f"{number % 20}.h5").open("ab") as file:
            place = StoredFeatures("random", *values.shape, archive=str(path), offset=file.tell())
            file.write(values.tobytes())
        writer.add(
            Cut(str(number), len(values) / 100, "", "b" if number else "a", features=place), [1]
        )
    writer.save(tmp_path, "train", tmp_path, writer.speakers)
    return arrays


def assert_holds_the_stored_values(index, stored):
    batch = collate(index, np.arange(len(index))[::-1], seed=0, step=1)
    wanted = padded([stored[name] for name in batch.names], np.float16)
    np.testing.assert_array_equal(batch.features_btm, wanted, strict=True)
    return batch


def test_a_batch_holds_the_stored_values_and_its_partners(stored, tmp_path):
    alone = assert_holds_the_stored_values(Index(tmp_path, "train", tmp_path), stored)
    assert alone.partners_btm.shape == (60, 0, 3)
    batch = assert_holds_the_stored_values(Index(tmp_path, "train", tmp_path, pairs=True), stored)
    by_content = {values.tobytes(): name for name, values in stored.items()}
    rows = zip(batch.names, batch.partners_btm, batch.partner_frames_b, strict=True)
    for name, partner_tm, frames in rows:
        assert not partner_tm[frames:].any() and (frames == 0) == (name == "0")
        assert name == "0" or by_content[partner_tm[:frames].tobytes()] not in (name, "0")


def test_reads_that_return_only_a_part_are_continued(stored, tmp_path, monkeypatch):
    read = os.preadv
    monkeypatch.setattr(os, "preadv", lambda file, into, offset: read(file, [into[0][:7]], offset))
    assert_holds_the_stored_values(Index(tmp_path, "train", tmp_path), stored)


def test_the_reads_of_several_steps_overlap(stored, tmp_path, monkeypatch):
    index, read, meeting = Index(tmp_path, "train", tmp_path), os.preadv, threading.Barrier(40)

    def read_once_all_have_begun(*arguments):
        meeting.wait(timeout=30)
        return read(*arguments)

    monkeypatch.setattr(os, "preadv", read_once_all_have_begun)
    reader = ReadAhead(lambda step: step <= 4 and collate(index, np.arange(step, step + 10), 0, 1))
    assert [reader.take(step).names[0] for step in range(1, 5)] == [*map(index.name, range(1, 5))]


def test_archives_stay_open_up_to_a_budget_and_close_with_the_index(stored, tmp_path, monkeypatch):
    def settles_at(number):
        for _ in range(500):  # a reader lets go of its work just after it reports
            files = psutil.Process().open_files()
            if (
                sum(file.path.endswith(".h5") and str(tmp_path) in file.path for file in files)
                == number
            ):
                return True
            time.sleep(0.01)
        return False

    index = Index(tmp_path, "train", tmp_path)
    assert_holds_the_stored_values(index, stored)
    assert settles_at(20)
    monkeypatch.setattr(resource, "getrlimit", lambda _: (12, 12))
    index = Index(tmp_path, "train", tmp_path)
    assert_holds_the_stored_values(index, stored)
    assert settles_at(3)


def test_a_short_or_missing_archive_is_named(stored, tmp_path):
    os.truncate(tmp_path / "7.h5", 2)
    with pytest.raises(VoxloomError, match=r"7\.h5 is cut short"):
        collate(Index(tmp_path, "train", tmp_path), np.arange(60), 0, 1)
    (tmp_path / "7.h5").unlink()
    with pytest.raises(FileNotFoundError, match=r"7\.h5"):
        collate(Index(tmp_path, "train", tmp_path), np.arange(60), 0, 1)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_starts_its_own_readers(stored, tmp_path):
    index = Index(tmp_path, "train", tmp_path)
    assert_holds_the_stored_values(index, stored)
    child = multiprocessing.get_context("fork").Process(
        target=assert_holds_the_stored_values, args=(index, stored), daemon=True
    )
    child.start()
    child.join(30)
    assert child.exitcode == 0
