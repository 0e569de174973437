"""The corrections file, and what it does to a corpus."""

import csv
import multiprocessing
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from support.small_project import SmallProject, trained_from
from support.workspace import SAMPLE, jobs
from voxloom.audio.samples import read_audio, resample
from voxloom.corpus.corrections import ConflictError, Correction, CorrectionsFile
from voxloom.corpus.utterance_table import read_utterances
from voxloom.data.cuts import read_cuts
from voxloom.util.errors import VoxloomError
from voxloom.util.files import read_tsv

NOTHING = "", "", ""
WANTED = {"a": ("Yes, it is.", "Ann", ""), "b": ("", "", "no")}
SAVED_AS = {
    "plain": "id\ttext\tspeaker\tkeep\na\tYes, it is.\tAnn\t\nb\t\t\tno\n",
    "Excel": "\ufeffID;Text;Speaker;Keep\r\na;Yes, it is.;Ann;\r\n;;;\r\nb;;;FALSE\r\n",
    "a title": 'Calls, May\n\nKeep,Id,Transcript,Speaker\n,a,"Yes, it is.", Ann \nNO,b\n',
    "a cell of two lines": 'id\ttext\tspeaker\tkeep\na\t"Yes,\nit is."\tAnn\nb\t\t\tn\n',
    "one row in two": "id\ttext\tspeaker\tkeep\na\tYes, it is.\nb\t\t\tno\na\t\tAnn\n",
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "mine.tsv"


def changes(path):
    return {name: row.change for name, row in CorrectionsFile(path).read().items()}


@pytest.mark.parametrize("kind", SAVED_AS)
def test_it_is_read_as_people_save_it(path, kind):
    path.write_bytes(SAVED_AS[kind].encode())
    assert changes(path) == WANTED
    CorrectionsFile(path).change(Correction("c", "More."), NOTHING)
    assert changes(path) == WANTED | {"c": ("More.", "", "")}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"id\tkeep\na\tmaybe\n", 'line 2: its `keep` is "maybe"'),
        (b"id\ttext\na\tone\na\ttwo\n", "line 3: line 2 has the same id"),
        (b"id,text\na,one, two\n", "line 2: it has a cell under no heading"),
        (b"id\ttext\n\tone\n", "line 2: it has no id"),
        (b"a\tone\n", "needs a header"),
        ("id\ttext\na\tGröße\n".encode("cp1252"), "line 2 is not utf-8 text. Save it as UTF-8"),
    ],
)
def test_a_doubtful_file_is_named_and_never_rewritten(path, text, message):
    path.write_bytes(text)
    with pytest.raises(VoxloomError, match=message):
        CorrectionsFile(path).change(Correction("c", "More."), NOTHING)
    assert path.read_bytes() == text


TYPED = st.text("a=+-@'\";,|\\ 好", min_size=1, max_size=8).map(lambda text: " ".join(text.split()))


@given(st.dictionaries(TYPED.filter(bool), TYPED.filter(bool), min_size=1, max_size=4))
def test_any_text_comes_back_and_none_is_a_formula(tmp_path_factory, texts):
    file = CorrectionsFile(tmp_path_factory.mktemp("any") / "mine.tsv")
    for name, text in texts.items():
        file.change(Correction(name, text), NOTHING)
    assert changes(file.path) == {name: (text, "", "") for name, text in texts.items()}
    cells = csv.reader(file.path.read_text().splitlines(), delimiter="\t")
    assert not any(cell.startswith(("=", "+", "@")) for row in cells for cell in row)


def test_the_users_title_and_columns_stay(path):
    path.write_text("Calls\nid\tWho checked\ttext\na\tBen\tone\n")
    CorrectionsFile(path).change(Correction("a"), ("one", "", ""))
    title, header, row = path.read_text().splitlines()
    assert (title, header.split("\t")[-1], row.split("\t")[-1]) == ("Calls", "Who checked", "Ben")


def write_twenty(path, writer):
    for number in range(20):
        CorrectionsFile(path).change(Correction(f"{writer}{number}", "text"), NOTHING)


def test_two_writers_lose_nothing_and_cannot_overwrite_each_other(path):
    forks = multiprocessing.get_context("fork")
    writers = [forks.Process(target=write_twenty, args=(path, name)) for name in "ab"]
    for step in "start", "join":
        for writer in writers:
            getattr(writer, step)()
    assert len(changes(path)) == 40
    with pytest.raises(ConflictError):
        CorrectionsFile(path).change(Correction("a0", "other"), NOTHING)


@pytest.mark.parametrize("restores", [True, False])
def test_what_an_older_copy_overwrote_can_be_restored(path, restores):
    file = CorrectionsFile(path)
    for name in "ab":
        file.change(Correction(name, "one"), NOTHING)
    opened = path.read_text()
    file.change(Correction("a", "two"), ("one", "", ""))
    file.change(Correction("c", "three"), NOTHING)
    path.write_text(opened.replace("b\tone", "b\tby hand"))
    assert [row.text for row in file.overwritten()] == ["two", "three"]
    file.settle(restores)
    texts = [text for text, *_ in changes(path).values()]
    assert texts == (["two", "by hand", "three"] if restores else ["one", "by hand"])
    assert not file.overwritten()


def correct(project, corpus, *rows):
    file = CorrectionsFile(project.folder / "corrections" / f"{corpus}.tsv")
    for row in rows:
        file.change(row, file.read().get(row.id, Correction("")).change)


def table(project, corpus="digits"):
    return {row.id: row for row in read_utterances(project.project.paths.utterances(corpus))}


@pytest.mark.long
def test_a_correction_reruns_only_what_it_affects(tmp_path):
    project = SmallProject.create(tmp_path)
    project.snakemake()
    sources, rows = (tmp_path / "data/train.csv").read_bytes(), table(project).values()
    train, test = ([row for row in rows if row.split == split] for split in ("train", "test"))
    correct(project, "digits", Correction(train[0].id, keep="yes"), Correction("nobody", "one"))
    correct(project, "digits", Correction(test[0].id, "nine nine", "Ann"))
    output = project.snakemake()
    assert trained_from(output, "asr") is None and "import_corpus" not in jobs(output)
    paths = project.project.paths
    assert [row["id"] for row in read_tsv(paths.orphaned("digits"))] == ["nobody"]
    assert "nine nine" in [row["reference"] for row in read_tsv(paths.hypotheses("asr", "test"))]
    assert table(project)[test[0].id][5:8] == ("Ann", "nine nine", "correction")

    # A spreadsheet has spoilt the id, and the audio still tells.
    correct(project, "digits", Correction("1E+5", "", "", "no", *train[1][2:5]))
    assert trained_from(project.snakemake(), "asr") == 0
    assert table(project)[train[1].id].note == "dropped by a correction"
    assert len(list(read_cuts(paths.manifest("digits", "train")))) == len(train) - 1
    assert (tmp_path / "data/train.csv").read_bytes() == sources
    shutil.copy(tmp_path / "corrections/digits.tsv", tmp_path / "corrections/Digits.csv")
    assert "Digits.csv is newer" in project.snakemake(ok=False)


@pytest.mark.long
def test_a_correction_keeps_its_audio_when_the_recording_is_cut_anew(tmp_path):
    project = SmallProject.create(tmp_path)
    clips = sorted(SAMPLE.glob("audio/train-*.opus"))[:12]
    parts = [np.pad(np.resize(resample(*read_audio(c), 8000), 16000), (0, 8000)) for c in clips]
    Path(tmp_path, "talks").mkdir()
    soundfile.write(tmp_path / "talks/a.wav", np.concatenate(parts), 8000)
    cues = (f"00:00:{3 * n:02}.000 --> 00:00:{3 * n + 2:02}.000\nCue {n}.\n" for n in range(12))
    (tmp_path / "talks/a.vtt").write_text("\n".join(["WEBVTT\n", *cues]))
    talks = {"format": "recordings", "path": "talks", "holdout": 0, "segment": {"max_seconds": 3}}
    project.config = {"corpora": {"talks": talks | {"quality": False, "shards": 1}}}
    project.snakemake("manifests")
    rows = list(table(project, "talks").values())
    mended, dropped, named = (
        Correction(row.id, *change, *row[2:5])
        for row, change in zip(
            rows[::4], [("Mended.", "", "yes"), ("", "", "no"), ("", "Ann", "")], strict=True
        )
    )
    correct(project, "talks", mended, dropped, named)
    project.config["corpora"]["talks"]["segment"]["max_seconds"] = 10
    assert "1 correction cannot be applied" in project.snakemake("manifests")
    cuts = list(read_cuts(project.project.paths.manifest("talks", "train")))
    assert [cut.text for cut in cuts if cut.start < 2] == ["Mended."]
    assert cuts[-1].duration == pytest.approx(float(mended.end) - float(mended.start))
    assert not any("Cue 4." in cut.text for cut in cuts) and max(c.duration for c in cuts) > 3
    assert [row["id"] for row in read_tsv(project.project.paths.orphaned("talks"))] == [named.id]
