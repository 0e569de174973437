"""Held-out splits share no audio with train, are large enough, and never move."""

import csv
import itertools
import random
import shutil
from collections import Counter

import numpy as np
import pytest
import soundfile

from support.corpora import ids, manifests
from support.workspace import SAMPLE
from voxloom.audio.samples import read_audio
from voxloom.config.corpus import Corpus
from voxloom.corpus.fingerprints import FingerprintWriter
from voxloom.corpus.splits import SPLITS, UNDECIDED, Holdout, Pool, SplitHistory
from voxloom.data.cuts import Cut
from voxloom.util import hashing
from voxloom.util.errors import VoxloomError


def cut(name, speaker="", recording=None, start=0.0, words=10, **more):
    digest = f"{hashing.number(recording or name):016x}"
    return Cut(name, 4.0, "word " * (words - 1) + "end", speaker, "", digest, start, **more)


def clips(number, speakers=0, first=0):
    rows = range(first, first + number)
    return [cut(f"u{row}", f"name{row % speakers}" if speakers else "") for row in rows]


def talks(*sizes):
    return [
        cut(f"talk{talk}-{row}", recording=f"talk{talk}", start=5.0 * row)
        for talk, size in enumerate(sizes)
        for row in range(size)
    ]


def prints_of(cuts):
    writer = FingerprintWriter("c")
    for each in cuts:
        writer.add(each)
    return writer.finish()


def draw(cuts, history=None, voices=False, format="folder", **holdout):
    """Each cut's split, how they were drawn, and the history for the next draw."""
    prints, corpus = prints_of(cuts), Corpus(format=format, path="x", holdout=holdout)
    history = history or SplitHistory(prints_of([]), np.zeros(0, np.int8))
    splits, by = Holdout(Pool.of(cuts, prints), corpus, voices).draw(history.recall(prints))
    return [SPLITS[split] for split in splits], by, history.updated(prints, splits)


def speakers_by_split(cuts, splits):
    return {
        s: {c.speaker for c, split in zip(cuts, splits, strict=True) if split == s} for s in SPLITS
    }


@pytest.mark.parametrize(
    ("rows", "valid", "test"), [(250, 50, 25), (1000, 100, 100), (10_000, 500, 500)]
)
def test_a_small_corpus_gets_a_larger_share(rows, valid, test):
    sizes = Counter(draw(clips(rows))[0])
    assert (sizes["valid"], sizes["test"]) == pytest.approx((valid, test), rel=0.06)


def test_a_share_that_is_named_is_kept():
    assert Counter(draw(clips(200), share=0.05)[0]) == {"train": 180, "valid": 10, "test": 10}


def test_a_share_of_utterances_goes_by_the_hash_of_the_id_alone():
    splits = draw(cuts := clips(400), share=0.05, by="utterance")[0]
    places = [hashing.number("holdout", each.id) / 2**64 for each in cuts]
    assert splits == ["valid" if p < 0.05 else "test" if p >= 0.95 else "train" for p in places]


@pytest.mark.parametrize("speakers", [8, 30, 400])
def test_whole_speakers_are_held_out_where_there_are_enough(speakers):
    splits, by, _ = draw(cuts := clips(800, speakers))
    train, valid, test = speakers_by_split(cuts, splits).values()
    assert (
        by == "speaker" and valid and test and not (train & valid or train & test or valid & test)
    )
    assert splits.count("train") >= 0.6 * len(cuts)


@pytest.mark.parametrize(("speakers", "voices"), [(7, False), (30, True)])
def test_few_speakers_or_a_voice_keep_them_all_in_train(speakers, voices):
    splits, by, _ = draw(cuts := clips(800, speakers), voices=voices)
    assert by == "utterance" and len(speakers_by_split(cuts, splits)["train"]) == speakers


def test_a_speaker_who_is_most_of_the_corpus_is_trained_on():
    cuts = [cut(f"host{row}", "host") for row in range(600)] + clips(400, 20)
    splits, by, _ = draw(cuts)
    assert by == "speaker" and set(splits[:600]) == {"train"}


@pytest.mark.parametrize(
    ("sizes", "by"),
    [
        ((200,), "stretch"),
        ((150, 90), "stretch"),
        ((60, 70, 65), "recording"),
        ((300, 3, 3), "stretch"),
    ],
)
def test_recordings_are_held_out_whole_or_in_stretches(sizes, by):
    splits, found, _ = draw(cuts := talks(*sizes), format="recordings")
    changes = sum(a != b for a, b in itertools.pairwise(splits))
    assert found == by and changes < len(cuts) / 8
    assert min(map(splits.count, SPLITS)) >= len(cuts) / 20


def test_a_recording_that_is_cut_anew_keeps_its_stretches():
    before, _, history = draw(talks(200), format="recordings")
    again = [c._replace(id=f"new-{c.id}", start=c.start + 1, duration=2.5) for c in talks(200)]
    assert draw(again, history, format="recordings")[0] == before


def test_a_models_labels_are_never_held_out():
    labelled = [each._replace(is_model_labelled=True) for each in clips(50)]
    splits = draw(labelled + clips(3, first=50))[0]
    assert set(splits[:50]) == {"train"} and {"valid", "test"} < set(splits)
    assert Cut.from_record(labelled[0]._replace(audio_digest="").to_record()).is_model_labelled
    assert set(draw(labelled, format="recordings")[0]) == {"train"}


def test_too_few_speakers_for_a_named_way_are_refused():
    with pytest.raises(VoxloomError, match="1 transcribed speaker, too few"):
        draw(clips(40, 1), by="speaker")


def test_no_split_is_empty_and_no_row_ever_moves():
    for seed in range(40):
        rng, history, known = random.Random(seed), None, {}
        settings = rng.choice(
            [{}, {"share": 0.02}, {"share": 0.4}, {"share": 0.1, "by": "utterance"}]
        )
        speakers, cuts = rng.choice([0, 3, 12]), []
        for step in range(4):
            cuts = [c._replace(id=f"moved/{c.id}") for c in cuts[rng.randrange(2) * (step > 2) :]]
            cuts += clips(rng.choice([3, 10, 100]), speakers, first=1000 * step)
            splits, _, history = draw(cuts, history, **settings)
            assert set(splits) == set(SPLITS), seed
            for each, split in zip(cuts, splits, strict=True):
                assert known.setdefault(each.audio_digest, split) == split, seed


@pytest.mark.parametrize("lost", SPLITS)
def test_a_split_that_lost_all_its_rows_is_drawn_again(lost):
    before, _, history = draw(cuts := clips(200))
    left = {each: split for each, split in zip(cuts, before, strict=True) if split != lost}
    after = dict(zip(left, draw(list(left), history)[0], strict=True))
    assert set(after.values()) == set(SPLITS)
    assert lost == "train" or {(left[c], after[c]) for c in left if left[c] != after[c]} == {
        ("train", lost)
    }


def test_a_held_out_speakers_new_rows_follow_them():
    cuts = clips(300, 20)
    history = draw(cuts)[2]
    splits = draw(cuts := cuts + clips(300, 20, first=300), history)[0]
    assert sum(map(len, speakers_by_split(cuts, splits).values())) == 20


def test_the_first_draw_does_not_depend_on_names_or_order():
    cuts = clips(100)
    renamed = [each._replace(id=f"other/{each.id}") for each in cuts[::-1]]
    assert draw(renamed)[0][::-1] == draw(cuts)[0]
    assert UNDECIDED not in draw(cuts)[2].splits


def write_table(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("audio", "text"), *((row, "one two") for row in rows)])
    return path


@pytest.fixture
def files(tmp_path):
    (tmp_path / "clips").mkdir()
    names = [f"clips/{path.name}" for path in sorted(SAMPLE.glob("audio/test-0*"))]
    for name in names:
        shutil.copy(SAMPLE / "audio" / name[6:], tmp_path / name)
    return names


def mp3_of(folder, name):
    soundfile.write(folder / f"{name[:-5]}-copy.mp3", *read_audio(folder / name))
    return f"{name[:-5]}-copy.mp3"


@pytest.mark.parametrize("holdout", [{}, {"share": 0.2, "by": "utterance"}])
def test_copies_stay_on_one_side(tmp_path, files, holdout):
    table = write_table(tmp_path / "all.csv", files + [mp3_of(tmp_path, name) for name in files])
    found = ids(manifests(tmp_path, format="table", path=table, holdout=holdout))
    assert sum(map(len, found.values())) == 2 * len(files) and all(found.values())
    for names in found.values():
        assert set(Counter(name.removesuffix("-copy") for name in names).values()) == {2}


def test_train_loses_its_copies_of_a_given_test_split(tmp_path, files, caplog):
    copies = [files[0], mp3_of(tmp_path, files[1])]
    splits = {
        "train": write_table(tmp_path / "train.csv", copies + files[3:]),
        "test": write_table(tmp_path / "test.csv", files[:3]),
    }
    found = ids(manifests(tmp_path, format="table", splits=splits))
    assert sorted(found["train"] + found["valid"]) == [name[:-5] for name in files[3:]]
    assert len(found["test"]) == 3 and "left out 2 rows with the same audio" in caplog.text
    with (tmp_path / "results/corpora/c/duplicates.tsv").open() as file:
        listed = [
            (row["id"], row["same_as"], row["split"])
            for row in csv.DictReader(file, delimiter="\t")
        ]
    assert listed == [
        ("clips/test-000", "clips/test-000", "test"),
        ("clips/test-001-copy", "clips/test-001", "test"),
    ]


def test_renaming_and_encoding_all_files_moves_no_row(tmp_path, files):
    table = write_table(tmp_path / "all.csv", files)
    before = ids(manifests(tmp_path, format="table", path=table))
    write_table(table, [mp3_of(tmp_path, name).replace("clips", "audio") for name in files])
    (tmp_path / "clips").rename(tmp_path / "audio")
    after = ids(manifests(tmp_path, format="table", path=table))
    assert after == {s: [f"audio/{name[6:]}-copy" for name in names] for s, names in before.items()}


def test_other_settings_draw_afresh_and_the_first_come_back(tmp_path, files):
    table = write_table(tmp_path / "all.csv", files[:12])
    manifests(tmp_path, format="table", path=table)
    first = ids(manifests(tmp_path, format="table", path=write_table(table, files)))
    assert len(manifests(tmp_path, format="table", path=table, holdout=0.4)["test"]) > 8
    assert ids(manifests(tmp_path, format="table", path=table)) == first


@pytest.mark.parametrize("gains", [(1, -1), (0.6, -1), (1, -0.9, 0)])
def test_channels_in_opposite_phase_give_one_channel(tmp_path, gains):
    speech, rate = read_audio(SAMPLE / "audio/test-000.opus")
    soundfile.write(tmp_path / "a.wav", np.outer(speech, gains), rate, "FLOAT")
    soundfile.write(tmp_path / "b.wav", np.c_[speech, speech[::-1]], rate, "FLOAT")
    table = write_table(tmp_path / "all.csv", ["a.wav", "b.wav"])
    opposed, unrelated = manifests(tmp_path, format="table", path=table, holdout=0)["train"]
    loudest = int(np.abs(gains).argmax())
    assert (opposed.id, opposed.channel, unrelated.channel) == ("a", loudest, None)
    np.testing.assert_allclose(
        read_audio(tmp_path / "a.wav")[0], gains[loudest] * speech, atol=1e-6
    )
    np.testing.assert_allclose(
        read_audio(tmp_path / "b.wav")[0], (speech + speech[::-1]) / 2, atol=1e-6
    )
