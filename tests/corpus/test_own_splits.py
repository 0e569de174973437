"""A corpus's own splits are kept apart, and the data that no split uses is named."""

import json

import pytest

from support.corpora import ids, lay_out, manifests, tones, utterance
from voxloom.config.corpus import Corpus
from voxloom.util.errors import VoxloomError


@pytest.mark.parametrize("kind", ["folder", "libritts", "librispeech", "kaldi"])
@pytest.mark.parametrize(
    "folders",
    [
        ("train", "dev", "test"),
        ("train", "dev_clean", "test_clean"),
        ("Training", "Validation", "Testing"),
    ],
)
def test_split_folders_beside_other_things(tmp_path, caplog, kind, folders):
    files = {"README.txt": "About", "docs/notes.txt": "More"}
    for folder, name in zip([*folders, "extra"], "abcd", strict=True):
        files |= utterance(kind, folder, name)
    found = manifests(tmp_path, format=kind, path=lay_out(tmp_path / "d", files))
    assert ids(found) == {"train": ["a"], "valid": ["b"], "test": ["c"]}
    assert caplog.text.count("d/extra: not used") == 1 and "docs" not in caplog.text


def test_kaldis_copies_of_a_split_are_not_read_twice(tmp_path, caplog):
    files = {"train_100/utt2lang": "a en", "train_100/utt2dur": "a 1"}
    for folder in "train_100", "train_100_sp", "dev93", "test_a", "test_a_hires", "test_b":
        files |= utterance("kaldi", folder, folder)
    assert ids(manifests(tmp_path, format="kaldi", path=lay_out(tmp_path / "d", files))) == {
        "train": ["train_100"], "valid": ["dev93"], "test": ["test_a", "test_b"],
        "test_a": ["test_a"], "test_b": ["test_b"],
    }  # fmt: skip
    assert all(name in caplog.text for name in ("train_100_sp", "test_a_hires", "utt2lang"))
    assert "utt2dur" not in caplog.text


def test_a_speaker_named_like_a_split_stays_in_the_pool_and_is_named(tmp_path, caplog):
    files = {
        k: v
        for speaker in ("ann", "bo", "val")
        for k, v in utterance("folder", speaker, "1").items()
    }
    found = manifests(tmp_path, format="folder", path=lay_out(tmp_path / "d", files))
    assert sorted(cut.speaker for cuts in found.values() for cut in cuts) == ["ann", "bo", "val"]
    assert "d/val: named like a scored split" in caplog.text


def table(folder, labels, kind="csv"):
    rows = [(f"{number}.wav", "yes", label, "9") for number, label in enumerate(labels)]
    header = "audio_filepath", "text", "Split", "age"
    if kind == "csv":
        lines = map(",".join, [header, *rows])
    else:
        lines = (json.dumps(dict(zip(header, row, strict=True))) for row in rows)
    return lay_out(folder, tones(*(row[0] for row in rows)) | {"t": "\n".join(lines)}) / "t"


@pytest.mark.parametrize(("kind", "saved"), [("table", "csv"), ("table", "json"), ("nemo", "json")])
@pytest.mark.parametrize("train", ["Train", ""])
def test_a_split_column_makes_the_splits(tmp_path, caplog, kind, saved, train):
    path = table(tmp_path, ["test", train, "dev", train, "validation"], saved)
    found = manifests(tmp_path, format=kind, path=path)
    assert ids(found) == {"train": ["1", "3"], "valid": ["2", "4"], "test": ["0"]}
    assert caplog.text.count('"age"') == 1 and '"split"' not in caplog.text


@pytest.mark.parametrize("label", ["train", "test"])
def test_a_split_column_with_one_value_is_held_out_from_as_any_pool(tmp_path, label):
    settings = {"format": "table", "path": table(tmp_path, [label] * 40)}
    plain = manifests(tmp_path, **settings, columns={"split": "skip"})
    assert manifests(tmp_path, **settings) == plain
    # One bad row is much of a small held-out split, and little of the pool.
    assert 1 < len(plain["test"]) < 20
    plain["test"][0].audio.source.unlink()
    assert manifests(tmp_path, **settings)["test"] == plain["test"][1:]


def test_only_the_missing_split_is_held_out(tmp_path):
    found = ids(manifests(tmp_path, format="table", path=table(tmp_path, ["test"] + ["train"] * 9)))
    assert found["test"] == ["0"] and found["valid"]
    assert sorted(found["train"] + found["valid"]) == list("123456789")


def test_other_split_names_are_listed_under_splits(tmp_path, caplog):
    path = table(tmp_path, ["train", "dev", "test", "calls", "spare"])
    with pytest.raises(VoxloomError, match=r'line 5 has the split "calls".*`splits: \{train'):
        manifests(tmp_path, format="table", path=path)
    splits = dict.fromkeys(["train", "valid", "test", "calls"], path)
    assert ids(manifests(tmp_path, format="table", splits=splits)) == {
        "train": ["0"], "valid": ["1"], "test": ["2"], "calls": ["3"]
    }  # fmt: skip
    assert caplog.text.count("these splits are not used: spare.") == 1
    with pytest.raises(VoxloomError, match="has no row of the split news"):
        manifests(tmp_path, format="table", splits={"test": path, "news": path})


def test_a_row_with_no_split_is_rejected(tmp_path):
    with pytest.raises(VoxloomError, match="line 5: malformed row: its split is empty"):
        manifests(tmp_path, format="table", path=table(tmp_path, ["train", "dev", "test", ""]))


def test_splits_are_found_from_the_start_of_a_table_alone(tmp_path):
    (tmp_path / "t").write_bytes(b"Title\n\naudio;text;split\n" + b"\xff\0" * 2_000_000)
    assert list(Corpus(format="table", path=tmp_path / "t").sources) == ["train"]
