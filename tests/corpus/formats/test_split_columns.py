"""A column that holds train, dev and test gives the splits, whatever it is called."""

import gzip
import json

import pytest

from support.corpora import ids, lay_out, manifests, tones, utterance
from support.packed_corpora import table as parquet
from support.packed_corpora import tar, wav
from voxloom.config import columns
from voxloom.config.columns import find_split_column
from voxloom.config.corpus import Corpus
from voxloom.corpus.formats import lhotse, read_rows
from voxloom.util.errors import VoxloomError

FORMS = {
    "csv": "table", "tsv.gz": "table", "jsonl": "table", "json": "table", "nemo": "nemo",
    "parquet": "parquet", "commonvoice": "commonvoice", "header": "filelist", "bare": "filelist",
    "middle": "filelist", "ljspeech": "ljspeech",
}  # fmt: skip


def corpus_of(folder, form, labels, name="Subset"):
    """The settings of a corpus whose rows are named by their numbers."""
    rows = [(f"{number}.wav", "yes, sir", label) for number, label in enumerate(labels)]
    header = "audio_filepath", "text", name
    records = [dict(zip(header, row, strict=True)) for row in rows]
    path = folder / f"list.{form}"
    if form == "parquet":
        parquet(path, records)
    elif form in ("jsonl", "nemo"):
        filled = ({key: value for key, value in record.items() if value} for record in records)
        path.write_text("\n".join(map(json.dumps, filled)))
    elif form == "json":
        path.write_text(json.dumps(records, indent=1))
    else:
        lines = {
            "bare": rows,
            "middle": [(audio, label, "ann", text) for audio, text, label in rows],
            "ljspeech": [(audio, text, text, label) for audio, text, label in rows],
        }.get(form, [header, *rows])
        separator = {"csv": ";", "tsv.gz": "\t", "commonvoice": "\t"}.get(form, "|")
        text = "\n".join(map(separator.join, lines)).encode()
        path.write_bytes(gzip.compress(text) if form.endswith(".gz") else text)
    return {"format": FORMS[form], "path": path}


def listed(**settings):
    corpus = Corpus(**settings)
    return {split: [row.id for row in read_rows(corpus, split)] for split in corpus.sources}


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(columns, "BLOCK", 300)


@pytest.mark.parametrize("form", FORMS)
def test_a_column_of_any_name_gives_the_splits(tmp_path, caplog, form):
    lay_out(tmp_path, tones(*(f"{number}.wav" for number in range(4))))
    found = manifests(tmp_path, **corpus_of(tmp_path, form, ["TEST", "train", "dev", "Train"], "x"))
    assert ids(found) == {"train": ["1", "3"], "valid": ["2"], "test": ["0"]}
    assert {cut.text for cuts in found.values() for cut in cuts} == {"yes, sir"}
    assert {cut.speaker for cuts in found.values() for cut in cuts} <= {"", "ann"}
    assert "not used" not in caplog.text


@pytest.mark.parametrize("form", FORMS)
def test_a_few_scored_rows_deep_in_a_sorted_table(tmp_path, small_blocks, form):
    labels = ["train"] * 60 + ["validation"] + ["train"] * 60 + ["test_clean"] + ["train"] * 60
    found = listed(**corpus_of(tmp_path, form, labels))
    assert (len(found["train"]), found["valid"], found["test"]) == (180, ["60"], ["121"])


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet", "header"])
@pytest.mark.parametrize(
    ("labels", "splits"),
    [
        (["train", "test"], ("train", "test")),
        (["dev", "train"], ("train", "valid")),
        (["", "test"], ("train", "test")),
        (["test", "NA"], ("train", "test")),
        (["dev", "test"], ("train", "test")),
        (["train-clean-100", "dev-other", "eval92"], ("train", "valid", "test")),
        (["cv_train", "cv_test"], ("train", "test")),
        (["clean", "other"], None),
        (["train", "other"], None),
        (["train"], None),
        (["test_0001", "train_0001"], None),
    ],
)
def test_the_splits_that_a_column_really_names(tmp_path, small_blocks, form, labels, splits):
    settings = corpus_of(tmp_path, form, [label for label in labels for _ in range(40)])
    found = find_split_column(settings["format"], [settings["path"]], "utf-8", ())
    assert (found and (found.name, found.splits)) == (splits and ("subset", splits))


@pytest.mark.parametrize("labels", [["valid", "invalid"], ["valid", ""], ["news", "test"]])
def test_a_column_about_something_else_is_no_split(tmp_path, labels):
    assert listed(**corpus_of(tmp_path, "csv", labels, "status")) == {"train": ["0", "1"]}


@pytest.mark.parametrize("form", ["csv", "parquet", "bare"])
def test_other_values_among_the_splits_stop_the_import(tmp_path, form):
    settings = corpus_of(tmp_path, form, ["train", "test", "spare"])
    with pytest.raises(VoxloomError, match=r'has the split "spare" in the column .*skip'):
        listed(**settings)
    skip = ["audio", "text", "skip"] if form == "bare" else {"split": "skip"}
    assert listed(**settings, columns=skip) == {"train": ["0", "1", "2"]}


def test_what_the_quick_search_misses_stops_the_import(tmp_path, small_blocks, monkeypatch):
    monkeypatch.setattr(columns, "LARGE_TABLE", 0)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    settings = corpus_of(tmp_path, "jsonl", [""] * 50 + ["dev", "test"])
    with pytest.raises(VoxloomError, match=r"would be trained on.*`columns: \{split: subset\}`"):
        listed(**settings)
    assert listed(**settings, columns={"split": "subset"})["test"] == ["51"]


def test_a_large_table_is_searched_once_and_hardly_parsed(tmp_path, small_blocks, monkeypatch):
    monkeypatch.setattr(columns, "LARGE_TABLE", 0)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    parsed, add_row = [], columns.ColumnLabels.add_row
    monkeypatch.setattr(
        columns.ColumnLabels, "add_row", lambda self, row: parsed.append(add_row(self, row))
    )

    def splits():
        parsed.clear()
        return find_split_column("table", [tmp_path / "list.csv"], "utf-8", ()).splits

    corpus_of(tmp_path, "csv", ["train"] * 3000 + ["test"] * 3000)
    assert splits() == ("train", "test") and 0 < len(parsed) < 60
    assert splits() == ("train", "test") and not parsed
    corpus_of(tmp_path, "csv", ["train"] * 3000 + ["dev"] * 3000)
    assert splits() == ("train", "valid")


def test_two_columns_must_agree_and_a_split_that_says_only_train_gives_way(tmp_path):
    path = tmp_path / "t"
    path.write_text("audio,text,split,a,b\n0,x,train,train,train-clean\n1,x,train,test,test-other")
    assert listed(format="table", path=path, holdout=0) == {"train": ["0"], "test": ["1"]}
    path.write_text("audio,text,fold_1,fold_2\n0,x,train,test\n1,x,test,train")
    with pytest.raises(VoxloomError, match='line 2: the columns "fold_1" and "fold_2" name diff'):
        listed(format="table", path=path)
    assert listed(format="table", path=path, holdout=0, columns={"split": "fold_2"}) == {
        "train": ["1"], "test": ["0"]
    }  # fmt: skip


def test_a_table_under_splits_gives_each_its_rows(tmp_path):
    path = corpus_of(tmp_path, "csv", ["train", "test"])["path"]
    splits = {"train": path, "test": path}
    assert listed(format="table", splits=splits) == {"train": ["0"], "test": ["1"]}
    splits["test"] = lay_out(tmp_path, {"new.csv": "audio,text\n2.wav,x"}) / "new.csv"
    with pytest.raises(VoxloomError, match='line 3 is listed under train, but its column "subset"'):
        listed(format="table", splits=splits)
    assert listed(format="table", splits=splits, columns={"split": "skip"})["train"] == ["0", "1"]


def test_parquet_shards_named_train_whose_classes_are_the_splits(tmp_path):
    pyarrow = pytest.importorskip("pyarrow")
    write = pytest.importorskip("pyarrow.parquet").write_table
    features = {"part": {"_type": "ClassLabel", "names": ["train", "dev", "test"]}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    for number in range(2):
        row = {"audio": {"bytes": wav(), "path": f"{number}.wav"}, "text": "x", "part": number}
        shard = pyarrow.Table.from_pylist([row]).replace_schema_metadata(metadata)
        write(shard, tmp_path / f"train-{number}.parquet")
    parquet(tmp_path / "test.parquet", [{"audio": wav(), "text": "x", "id": "t"}])
    assert listed(format="parquet", path=tmp_path) == {
        "train": ["0"],
        "valid": ["1"],
        "test": ["t"],
    }
    parquet(tmp_path / "train-2.parquet", [{"audio": wav(), "text": "x", "part": "test"}])
    with pytest.raises(VoxloomError, match=r"row 1 has the split .*test is read from .*test\.parq"):
        listed(format="parquet", path=tmp_path)


def test_with_no_train_dev_is_trained_on_and_test_never(tmp_path):
    files = utterance("folder", "d/dev-clean", "a") | utterance("folder", "d/test-clean", "b")
    lay_out(tmp_path, files)
    assert listed(format="folder", path=tmp_path / "d") == {"train": ["a"], "test": ["b"]}
    settings = corpus_of(tmp_path, "csv", ["dev", "test"], "split")
    assert listed(**settings, holdout=0) == {"train": ["0"], "test": ["1"]}
    assert lhotse._for_training(["XL", "DEV", "TEST"]) == ["XL"]


@pytest.mark.parametrize(
    "folders", [("ann", "test"), ("en/train", "en/dev"), ("all/dev-clean", "all/test-clean")]
)
def test_a_scored_folder_inside_the_pool_stops_the_import(tmp_path, folders):
    lay_out(tmp_path, utterance("folder", folders[0], "a") | utterance("folder", folders[1], "b"))
    with pytest.raises(VoxloomError, match=f"{folders[1]} is named like a scored split"):
        listed(format="folder", path=tmp_path)
    assert len(listed(format="folder", splits={"train": tmp_path})["train"]) == 2


def test_tar_shards_named_after_splits(tmp_path):
    for name in "train", "test":
        tar(tmp_path / f"{name}-000.tar", {f"{name}.wav": wav(), f"{name}.txt": b"x"})
    assert listed(format="wenet", path=tmp_path) == {"train": ["train"], "test": ["test"]}
