"""`voxloom errors`."""

import random
from pathlib import Path

import pytest

from support.synthetic_results import decode, project_with
from voxloom.evaluation.errors import Utterance, analyse, format_errors, totals
from voxloom.util.errors import VoxloomError
from voxloom.util.files import read_json

COLUMNS = "id", "text", "speaker", "Mic Type", "seconds"
TRAIN = [("t", "the cat sat down", "ann", "far", 1)]
VALID = {
    ("a", "the cat sat", "ann", "near", 1): "the cat sat",
    ("b", "the dog sat down", "ann", "far", 3): "the cat sat",
    ("c", "the dog", "bob", "far", 30): "oh the cat",
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = {
        split: [dict(zip(COLUMNS, row, strict=True)) for row in rows]
        for split, rows in {"train": TRAIN, "valid": VALID, "test": TRAIN}.items()
    }
    made = project_with(table, {"asr": {"model": "ctc", "corpus": "mine"}})
    decode(made, "asr", "valid", table["valid"], VALID.values())
    return made


def errors(project, name="asr", split="valid", by=(), find=""):
    return analyse(project, name, split, by, find, worst=5)


def test_errors_are_grouped_by_speaker_duration_and_the_users_columns(project):
    found = errors(project)
    assert found["wer"] == read_json(project.paths.scores("asr", "valid"))["wer"] == 4 / 9
    rates = {by: [(k, row["wer"]) for k, row in rows.items()] for by, rows in found["by"].items()}
    assert rates == {
        "speaker": [("bob", 1), ("ann", 2 / 7)],
        "duration": [("20 s or more", 1), ("2 to 5 s", 0.5), ("under 2 s", 0)],
        "mic_type": [("far", 4 / 6), ("near", 0)],
    }
    assert list(errors(project, by=["Mic Type"])["by"]) == ["mic_type"]


def test_the_commonest_mistakes_and_the_words_that_train_lacks(project):
    found = errors(project)
    assert found["substitutions"] == [{"said": "dog", "heard": "cat", "times": 2}]
    assert found["unseen_words"]["commonest"] == [{"word": "dog", "times": 2, "missed": 2}]
    said = "\n".join(format_errors(found, False))
    assert "deletions: down (1)" in said and "insertions: oh (1)" in said
    assert "c (2): {+oh+} the [-dog-]{+cat+}" in said


def test_utterances_are_found_by_id_column_or_word(project):
    for text, ids in ("BOB", "c"), ("far", "bc"), ("down", "b"), ("oh", "c"):
        assert sorted(row["id"] for row in errors(project, find=text)["worst"]) == list(ids)


@pytest.mark.parametrize(
    ("question", "cause"),
    [
        ({"name": "ars"}, 'Did you mean "asr"'),
        ({"split": "train"}, 'not scored on "train"'),
        ({"split": "test"}, "no transcripts of test yet"),
        ({"by": ["mic typ"]}, 'Did you mean "mic_type"'),
        ({"find": "zebra"}, 'has "zebra"'),
    ],
)
def test_a_wrong_question_names_its_cure(project, question, cause):
    with pytest.raises(VoxloomError, match=cause):
        errors(project, **question)


def test_a_table_that_is_gone_is_named(project):
    Path("valid.tsv").unlink()
    found = errors(project)
    assert "speaker" in found["by"] and "valid.tsv" in found["notes"][0]


def test_the_alignment_has_as_many_errors_as_jiwer_counts():
    jiwer, draw = pytest.importorskip("jiwer"), random.Random(0)
    for _ in range(200):
        said, heard = (" ".join(draw.choices("abc", k=draw.randint(1, 9))) for _ in range(2))
        ours = totals([Utterance("", said, heard)])["wer"]
        assert ours == pytest.approx(jiwer.wer(said, heard))
