"""Finding wrong transcripts, and keeping speakers apart."""

import csv
import shutil

import numpy as np
import pytest
import soundfile

from support.corpora import imported
from support.recordings import sentences
from support.untrained import saved
from support.workspace import SAMPLE
from voxloom.audio.samples import read_audio
from voxloom.corpus.audit import (
    AUDIO_CUT_OFF,
    OTHER_WORDS,
    TEXT_CUT_OFF,
    AuditRow,
    duplicates,
    judged,
    misplaced_transcripts,
)
from voxloom.data.cuts import read_cuts
from voxloom.scoring.disagreement import disagreement


def misheard(text, share, draw):
    return "".join(draw.choice([*"xyz"]) if draw.random() < share else letter for letter in text)


def test_the_cer_is_jiwers_and_numbers_are_read():
    jiwer = pytest.importorskip("jiwer")
    for said, heard in zip(sentences(20, 0), sentences(20, 1), strict=True):
        plain = (text.lower().replace(" ", "").rstrip(".") for text in (said, heard))
        assert disagreement(said, heard).cer == pytest.approx(jiwer.cer(*plain))
    assert disagreement("Mr. Li paid $20.", "mister li paid twenty dollars").cer == 0


def test_each_fault_is_named_and_an_accent_is_none():
    draw, texts = np.random.default_rng(0), sentences(300, 0)
    rows = [
        AuditRow(text, misheard(text, 0.3 if row >= 250 else 0.02, draw), "AB"[row >= 250])
        for row, text in enumerate(texts)
    ]
    for row, other in {3: 200, 200: 3, 20: 21, 21: 22, 260: 100}.items():
        rows[row] = rows[row]._replace(reference=texts[other])
    rows[40] = rows[40]._replace(reference=texts[40][:-12])
    rows[50] = rows[50]._replace(hypothesis=texts[50][12:])
    verdict = judged(rows)
    wrong = dict.fromkeys([3, 20, 21, 200, 260], OTHER_WORDS)
    assert verdict.reasons == wrong | {40: TEXT_CUT_OFF, 50: AUDIO_CUT_OFF}
    assert dict(misplaced_transcripts(rows, verdict)) == {3: 200, 200: 3, 21: 20}
    assert set(judged(rows, 0.1).reasons) > set(range(250, 290))


def test_a_word_that_a_reader_adds_is_no_cut_off_text():
    said = "she has forbidden them smoking their pipes"
    heard = said.replace("them", "them from"), f"{said} here", f"well {said}"
    assert [disagreement(said, hypothesis).unwritten > 3.5 for hypothesis in heard] == [
        False,
        True,
        True,
    ]


def test_a_copy_is_a_duplicate_in_any_encoding_and_another_take_is_not(tmp_path):
    first, second = sorted(SAMPLE.glob("*/*"))[:2]
    samples, rate = read_audio(first)
    shutil.copy(first, tmp_path / f"a{first.suffix}")
    shutil.copy(first, tmp_path / f"b{first.suffix}")
    soundfile.write(tmp_path / "c.mp3", np.pad(samples / 2, (rate // 50, 0)), rate)
    soundfile.write(tmp_path / "d.wav", np.resize(read_audio(second)[0], len(samples)), rate)
    for name in "abcd":
        (tmp_path / f"{name}.txt").write_text("other" if name == "b" else "the same sentence")
    assert sorted(duplicates(imported("folder", tmp_path)["train"])) == [(1, 0), (2, 0)]


@pytest.mark.long
@pytest.mark.forks
def test_suspects_leave_train_and_no_scored_split(workspace):
    saved("conformer_ctc", workspace.folder / "judge")  # untrained, so it agrees with nothing
    corpus, paths = workspace.config["corpora"]["digits"], workspace.project.paths
    corpus |= {"audit": {"model": "./judge"}, "shards": 1}
    workspace.config["experiments"] = {}
    assert "Choose another `audit.model`" in workspace.snakemake("manifests", ok=False)

    table = workspace.folder / "sample" / "train.csv"
    lines = table.read_text().splitlines()
    _, held, *_ = (workspace.folder / "sample" / "test.csv").read_text().splitlines()
    table.write_text("\n".join([*lines, held]) + "\n")
    corpus["audit"]["max_cer"] = 100
    output = workspace.snakemake()
    assert "it transcribed 1 new utterance" in output
    (row,) = csv.DictReader(paths.suspects("digits").read_text().splitlines(), delimiter="\t")
    assert row["split"] == "train" and row["reason"].startswith("duplicate")
    sizes = [len(list(read_cuts(paths.manifest("digits", split)))) for split in ("train", "test")]
    assert sizes == [30, 4] and "<audio" in paths.report.read_text()

    corpus["audit"]["max_cer"] = 0.01
    assert "transcribed" not in workspace.snakemake("manifests")
    sizes = [len(list(read_cuts(paths.manifest("digits", split)))) for split in ("train", "test")]
    assert sizes == [0, 4] and "All prepared data is in use" in workspace.voxloom("clean")
