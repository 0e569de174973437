"""The jobs that turn a corpus into manifests, run one after another as the workflow runs them."""

import pytest

from support.corpora import ids, lay_out, manifests, tones
from voxloom.config.corpus import Corpus
from voxloom.util.errors import VoxloomError


def test_a_corpus_with_no_train_split_holds_nothing_out(tmp_path):
    lists = {"a.csv": "audio,text\na.wav,yes", "b.csv": "audio,text\nb.wav,no"}
    lay_out(tmp_path, tones("a.wav", "b.wav") | lists)
    splits = {"calls": tmp_path / "a.csv", "test": tmp_path / "b.csv"}
    assert ids(manifests(tmp_path, format="table", splits=splits)) == {
        "calls": ["a"],
        "test": ["b"],
    }
    assert not Corpus(format="table", splits=splits).has_train
    assert Corpus(format="table", path=tmp_path / "a.csv").has_train
    recipe = Corpus(format="recipe", recipe="yesno", path=tmp_path, parts={"test": "test"})
    assert (recipe.all_splits, recipe.held_out) == (["test"], [])


def test_max_rejected_holds_for_each_split(tmp_path):
    names = [f"{n}.wav" for n in range(41)]
    lists = {
        "train.csv": "audio,text\n" + "".join(f"{name},yes\n" for name in names[1:]),
        "test.csv": "audio,text\n0.wav,yes\ngone.wav,no",
    }
    lay_out(tmp_path, tones(*names) | lists)
    splits = {split: tmp_path / f"{split}.csv" for split in ("train", "test")}
    with pytest.raises(VoxloomError, match=r"1 of 42 rows .* of 5% in test \(1 of 2, 50.0%\)"):
        manifests(tmp_path, format="table", splits=splits)
    assert ids(manifests(tmp_path, format="table", splits=splits, max_rejected=0.5))["test"] == [
        "0"
    ]


def test_import_settings_leave_out_defaults_and_what_shapes_no_cut(tmp_path):
    table = lay_out(tmp_path, {"t.csv": "audio,text,split"}) / "t.csv"
    common = {"format": "table", "path": table, "shards": 9, "max_rejected": 1, "holdout": 0.1}
    assert Corpus(**common, encoding="gbk", columns={"split": "skip"}).import_settings == {
        "format": "table", "encoding": "gbk", "columns": {"split": "skip"}
    }  # fmt: skip
    assert Corpus(**common).import_settings == {
        "format": "table", "split_column": True
    }  # fmt: skip
