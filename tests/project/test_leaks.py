"""No scored utterance is one that its model or its language model was trained on."""

import csv
import json
import random
import shutil

import numpy as np
import pytest
import soundfile

from support.small_project import RATE, SmallProject, small
from support.workspace import SAMPLE
from voxloom.audio.samples import read_audio, resample
from voxloom.config.paths import SearchPaths
from voxloom.data.cuts import read_cuts
from voxloom.scoring.summary import score_line
from voxloom.util.files import read_json

pytestmark = pytest.mark.long
DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
LM_WEIGHTS = {"weight": 0.5, "word_bonus": 0, "letter_cost": 1}


def text_of(number):
    """Its own words, and a sentence that shares no run with another's."""
    return f"{mark_of(number)} one two {DIGITS[number % 10]}"


def mark_of(number):
    return "".join("abcdefghij"[int(digit)] for digit in f"{number:03d}")


class Corpora:
    """Tables of the sample's clips. A file's name starts with the number of the clip that it
    holds, which is the oracle here, and which Voxloom never uses."""

    def __init__(self, project, seed):
        self.project, self.draw, self.tables = project, random.Random(seed), {}
        self.folder, self._fresh, self._files = "clips", iter(range(0, 280, 2)), iter(range(999))

    def write(self, number, how="wav"):
        samples = resample(*read_audio(SAMPLE / f"audio/train-{number:03d}.opus"), RATE)
        if how == "padded":
            samples = np.pad(samples / 2, (3000, 4000))
        name = f"{number}-{next(self._files)}.{'mp3' if how == 'mp3' else 'wav'}"
        (self.project.folder / "data" / self.folder).mkdir(exist_ok=True)
        soundfile.write(self.project.folder / "data" / self.folder / name, samples, RATE)
        return name

    def add(self, table, new, copied=0):
        known = sorted({number_of(name) for rows in self.tables.values() for name in rows})
        numbers = self.draw.sample(known, copied)
        rows = [self.write(next(self._fresh)) for _ in range(new)]
        rows += [self.write(n, self.draw.choice(["wav", "mp3", "padded"])) for n in numbers]
        self.tables.setdefault(table, []).extend(rows)

    def rename_folder(self):
        data = self.project.folder / "data"
        self.folder = (data / self.folder).rename(data / f"{self.folder}2").name

    def save(self):
        data = self.project.folder / "data"
        for table, names in self.tables.items():
            rows = [(f"{self.folder}/{name}", text_of(number_of(name))) for name in names]
            with (data / f"{table}.csv").open("w", newline="") as file:
                csv.writer(file).writerows([("audio", "text"), *rows])


def number_of(name):
    return int(str(name).rpartition("/")[2].partition("-")[0])


def numbers_in(project, name, split):
    return {number_of(cut.id) for cut in read_cuts(*project.project.manifests(name, split))}


def scored_numbers(project, name, split):
    with project.project.paths.hypotheses(name, split).open() as file:
        return [number_of(row["id"]) for row in csv.DictReader(file, delimiter="\t")]


@pytest.fixture
def project(tmp_path):
    return SmallProject.create(tmp_path / "project")


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 12))]
)
def test_no_scored_utterance_was_trained_on(project, seed):
    corpora = Corpora(project, seed)
    for table, new, copied in ("a", 14, 0), ("a", 0, 4), ("b", 12, 6), ("calls", 4, 8):
        corpora.add(table, new, copied)
    project.config["corpora"] = {
        **{name: {"format": "table", "path": f"data/{name}.csv", "shards": 1} for name in "ab"},
        "calls": {"format": "table", "splits": {"test": "data/calls.csv"}},
    }
    going_on = {"steps": 2, "on_new_data": "continue"}
    fused = {"method": "beam", "beam": 2, "lm": {"text": "data/lm.txt", **LM_WEIGHTS}}
    project.config["experiments"] = experiments = {
        "first": small(corpus="a", train=going_on, decode=fused),
        "tuned": {"pretrained": "first", "corpus": ["b", "calls"], "train": small()["train"]},
        "scored": {"pretrained": "first", "corpus": "calls", "train": False},
    }
    # Of the sentences of every clip, those of the corpus that the model is built for stay out.
    in_text = corpora.draw.sample(range(0, 80, 2), 25)
    (project.folder / "data/lm.txt").write_text("\n".join(map(text_of, in_text)))

    first, left_out = set(), 0
    for round_number in range(2):
        corpora.save()
        project.snakemake("evaluate")
        paths = project.project.paths
        first |= numbers_in(project, "first", "train")
        trained = {
            "first": first,
            "scored": first,
            "tuned": first | numbers_in(project, "tuned", "train"),
        }
        words = set(SearchPaths(paths.model("first")).arpa.read_text().split())
        in_lm = {number for number in range(280) if mark_of(number) in words}
        assert in_lm - first, "the language model has read the text"
        for name in experiments:
            for split in project.project.scored_splits(name):
                scored, scores = (
                    scored_numbers(project, name, split),
                    read_json(paths.scores(name, split)),
                )
                met = trained[name] | (in_lm if name != "tuned" else set())
                assert not met.intersection(scored), (round_number, name, split)
                listed = len(list(read_cuts(*project.project.manifests(name, split))))
                assert len(scored) + sum(scores.get("left_out", {}).values()) == listed
                left_out += listed - len(scored)
                unmet = (
                    numbers_in(project, name, split) - met - numbers_in(project, "first", "valid")
                )
                assert split == "test" or unmet <= set(scored), "and no other is left out"
        assert "left_out" not in read_json(paths.scores("first", "test"))

        corpora.rename_folder()
        corpora.add("a", 4, 3)
        corpora.add("b", 3, 2)
        # Rows leave train and come back to be scored.
        moved, corpora.tables["a"] = corpora.tables["a"][:3], corpora.tables["a"][3:]
        corpora.tables["calls"] += moved
        experiments["first"]["train"]["steps"] += 2
    assert left_out


def test_a_saved_model_knows_its_data_in_another_project(project, tmp_path):
    rows = project.rows("train")
    for split in "train", "valid", "test":
        lines = [f"{audio},{text},ann" for audio, text in project.rows(split)]
        (project.folder / f"data/{split}.csv").write_text("\n".join(["audio,text,speaker", *lines]))
    assert "1 of 1 speaker seen in training" in project.snakemake("evaluate")

    other = SmallProject.create(tmp_path / "other")
    shutil.copytree(project.project.paths.model("asr"), other.folder / "saved")
    shutil.rmtree(project.folder)
    other.write_rows("seen", rows[:3])
    other.write_rows("mixed", rows[:2] + other.rows("valid")[:1] + other.rows("test"))
    splits = {"seen": "data/seen.csv", "mixed": "data/mixed.csv", "dev": "data/valid.csv"}
    other.config["corpora"] = {"calls": {"format": "table", "splits": splits}}
    other.config["experiments"] = {
        "old": {"pretrained": "saved", "corpus": "calls", "train": False}
    }
    output = other.snakemake()
    seen, mixed, dev = (read_json(other.project.paths.scores("old", split)) for split in splits)
    assert "wer" not in seen and (seen["utterances"], seen["left_out"]) == (0, {"trained_on": 3})
    assert (mixed["utterances"], mixed["left_out"]) == (2, {"trained_on": 2, "validated_on": 1})
    assert (dev["utterances"], dev["same_as_valid"]) == (2, True)
    assert "no score: 3 utterances left out as the model was trained on the same audio" in output
    assert score_line("old", "mixed", mixed) in other.voxloom("status")
    assert (
        "2 utterances left out as the model was trained" in other.project.paths.report.read_text()
    )
    assert (
        json.loads(other.voxloom("errors", "old", "--split", "mixed", "--json"))["utterances"] == 2
    )
    assert "trained on" in other.voxloom("errors", "old", "--split", "seen", ok=False)


def test_a_voice_is_not_trained_on_a_corpus_that_lost_speakers_to_its_splits(project):
    rows = [row for split in ("train", "valid", "test") for row in project.rows(split)]
    lines = (f"{audio},one two,name{number}" for number, (audio, _) in enumerate(rows))
    (project.folder / "data/all.csv").write_text("\n".join(["audio,text,speaker", *lines]))
    project.config["corpora"] = {"digits": {"format": "table", "path": "data/all.csv"}}
    assert "speakers are held out for valid and test" in project.snakemake("manifests")
    project.config["experiments"] = {"tts": {"model": "vits", "corpus": "digits"}}
    assert "List the corpus again under another name" in project.snakemake("prepare", ok=False)


def test_scored_sentences_are_left_out_of_the_language_models_text(project):
    held = "the quick brown fox jumps over the lazy dog in 1984"
    project.write_rows(
        "test", [[project.rows("test")[0][0], held], [project.rows("test")[1][0], "stop"]]
    )
    lines = [
        "The quick brown fox jumps over the lazy dog in 1984.",
        "Yesterday the quick brown fox jumps over the lazy dog, he said.",
        *("Wrapped: the quick brown", "fox jumps over fences"),
        *("Stop!", "stop the zebra"),
    ]
    (project.folder / "data/lm.txt").write_text("\n".join(lines))
    fused = {"method": "beam", "lm": {"text": "data/lm.txt", **LM_WEIGHTS}}
    project.config["experiments"]["asr"] = small(decode=fused)
    assert "5 sentences of `lm.text` are left out" in project.snakemake("prepare")
    (arpa,) = project.results.glob("prepared/+lms/*/lm.arpa")
    assert "zebra" in arpa.read_text() and "fox" not in arpa.read_text()
