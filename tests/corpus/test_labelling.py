"""`label`: a model writes the text that rows lack, which are then trained on, never scored."""

import csv
import shutil

import pytest

from support import published
from support.workspace import SAMPLE, jobs
from voxloom.config.corpus import Corpus
from voxloom.corpus.formats import read_rows
from voxloom.corpus.importing import to_be_labelled, to_cuts
from voxloom.data.cuts import Cut, read_cuts
from voxloom.util.files import read_json

CLIPS = sorted(SAMPLE.glob("audio/train-*.opus"))
TWO = CLIPS[0], CLIPS[1]
LAYOUTS = {
    "an empty cell": ("table", {"a.csv": "audio,text\n{0},one\n{1}, \n"}, ["one", ""]),
    "a dash": ("table", {"a.csv": "audio;text\n{0};one\n{1};-\n"}, ["one", ""]),
    "no text column": ("table", {"a.csv": "Calls\n\nAudio\tSpeaker\n{0}\tA\n{1}\tB\n"}, ["", ""]),
    "one column": ("table", {"a.csv": "audio\n{0}\naudio\n{1}\n"}, ["", ""]),
    "NeMo": ("nemo", {"a.json": '{{"audio_filepath": "{0}"}}\n'}, [""]),
    "Kaldi": ("kaldi", {"wav.scp": "a {0}\nb {1}\n", "text": "a one\n"}, ["one", ""]),
    "Kaldi with no text": ("kaldi", {"wav.scp": "a {0}\nb {1}\n"}, ["", ""]),
    "a folder": ("folder", {"train-000.txt": "one"}, ["one", ""]),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_rows_without_text_are_kept_for_the_model(tmp_path, layout):
    kind, files, texts = LAYOUTS[layout]
    for name, text in files.items():
        (tmp_path / name).write_text(text.format(*TWO))
    for clip in TWO if kind == "folder" else ():
        shutil.copy(clip, tmp_path)
    path = tmp_path if kind in ("kaldi", "folder") else tmp_path / next(iter(files))
    rows = read_rows(Corpus(format=kind, path=path, label="a/b"), "train")
    cuts = list(to_cuts(to_be_labelled(rows), 1))
    assert all(isinstance(cut, Cut) for cut in cuts)
    assert [(cut.text, cut.awaits_label) for cut in cuts] == [(text, not text) for text in texts]


def test_for_recordings_it_names_the_model_that_labels_their_pieces():
    talks = {"format": "recordings", "path": "talks", "segment": "a/aligner"}
    corpus = Corpus(**talks, label={"model": "a/b", "language": "de"})
    assert corpus.models == {"segment.model": "a/aligner", "segment.label_model": "a/b"}
    assert corpus.segment.language == "de"
    with pytest.raises(ValueError, match="takes only `model` and `language`"):
        Corpus(**talks, label={"model": "a/b", "min_confidence": 0.5})
    with pytest.raises(ValueError, match="never scored"):
        Corpus(format="table", splits={"test": "a.csv"}, label="a/b")


def labelled(workspace, rows, **label):
    published.parakeet(workspace.folder / "teacher")
    with (workspace.folder / "clips.csv").open("w", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    label = {"model": "teacher", "min_confidence": 0} | label
    workspace.config["corpora"] = {
        "digits": {"format": "table", "path": "clips.csv", "label": label}
    }
    return workspace.config["corpora"]["digits"]


def table_of(workspace):
    with workspace.project.paths.labels_table("digits").open(encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter="\t"))


@pytest.mark.long
@pytest.mark.forks
def test_labels_reach_only_train_and_never_bring_a_scored_speaker(workspace):
    rows = [(clip, "one two" * (n < 16), f"s{n % 8}") for n, clip in enumerate(CLIPS[:32])]
    corpus = labelled(workspace, [("audio", "text", "speaker"), *rows])
    corpus["audit"] = {"model": "teacher", "max_cer": 100}
    assert "labelled 16 rows" in workspace.snakemake("manifests")
    paths, table = workspace.project.paths, table_of(workspace)
    train, *scored = (
        list(read_cuts(paths.manifest("digits", s))) for s in ("train", "valid", "test")
    )
    assert all(scored) and not any(cut.is_model_labelled for cuts in scored for cut in cuts)
    assert not {cut.speaker for cut in train} & {cut.speaker for cuts in scored for cut in cuts}
    kept = {row["id"]: row for row in table if not row["left_out"]}
    texts = {cut.id: cut.text for cut in train if cut.is_model_labelled}
    assert texts.keys() == kept.keys() and all(texts.values())
    assert sum(row["left_out"] == "a held-out speaker" for row in table) == sum(map(len, scored))

    confidences = sorted(float(row["confidence"]) for row in kept.values())
    corpus["label"]["min_confidence"] = confidences[3] + 0.0006
    assert "label" not in jobs(workspace.snakemake("manifests"))
    doubted = sum(row["left_out"] == "low confidence" for row in table_of(workspace))
    assert doubted >= 4
    assert len(list(read_cuts(paths.manifest("digits", "train")))) <= len(train) - 4


@pytest.mark.long
@pytest.mark.forks
def test_audio_with_no_text_at_all_gives_a_model_and_no_score(workspace):
    corpus = labelled(workspace, [["audio"], *([clip] for clip in CLIPS[:12])], min_confidence=1)
    published.whisper(workspace.folder / "small")
    small = {"pretrained": "small", "corpus": "digits", "train": {"steps": 2}}
    workspace.config["experiments"] = {"asr": small}
    workspace.snakemake_command()
    assert "2 steps" in workspace.voxloom("plan", "--on", "1x3090")
    assert "lower `label.min_confidence`" in workspace.snakemake(ok=False)
    corpus["label"]["min_confidence"] = 0
    output = workspace.snakemake()
    assert "Valid has no transcribed audio" in output
    assert read_json(workspace.project.paths.scores("asr", "test"))["utterances"] == 0
    assert (workspace.results / "report.html").exists()
