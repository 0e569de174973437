"""A fine-tuning saves its start unless it has beaten it, through the commands that users run."""

import csv
import shutil

import pytest
import torch

from support import published
from support.workspace import experiment
from voxloom.families.backend import backend_for
from voxloom.families.origin import Origin
from voxloom.families.spec import ModelSpec
from voxloom.project.references import folder_name
from voxloom.util.files import read_json, read_records

pytestmark = [pytest.mark.long, pytest.mark.forks]
KEPT = "Fine-tuning gave no clearly better model, so the saved model is its start"


def weights(folder):
    return backend_for(ModelSpec.load(folder)).saved_weights(folder)


def test_a_start_that_is_not_beaten_is_saved_and_said_first(workspace):
    start = published.whisper(workspace.folder / "start")
    tuned = {"pretrained": "start", "corpus": "digits"}
    workspace.config["experiments"] = {
        "asr": tuned | {"train": {"steps": 4}},
        "stock": tuned | {"train": False},
        "half": tuned | {"train": {"steps": 4, "blends": 0.5}},
        "whole": tuned | {"train": {"steps": 4, "blends": 1}},
    }
    output, paths = workspace.snakemake(), workspace.project.paths
    assert (
        output.rindex(f"asr: {KEPT}") < output.rindex("asr, valid: WER") and "(best)" not in output
    )
    assert workspace.voxloom("status").startswith(f"asr: {KEPT}, start, unchanged.")
    page = paths.report.read_text()
    assert page.index(KEPT) < page.index("its start<th>test")
    assert workspace.voxloom("export", "asr", "--to", "transformers").startswith(KEPT)
    assert KEPT in (paths.model("asr") / "transformers/README.md").read_text()

    before, kept, half, whole = map(weights, [start, *map(paths.model, ("asr", "half", "whole"))])
    torch.testing.assert_close(kept, before, rtol=0, atol=0)
    shares = {
        "encoder.conv1.weight": 1 / 4,
        "encoder.layers.1.fc1.weight": 1 / 2,
        "decoder.layers.0.fc1.weight": 1 / 8,
        "decoder.layers.1.fc1.weight": 1 / 4,
    }
    for name, share in shares.items():
        change = whole[name] - before[name]
        assert change.abs().max() > 1e-5
        torch.testing.assert_close(half[name] - before[name], share * change, rtol=0, atol=1e-7)
    stock = read_json(paths.scores("stock", "test"))
    for name in "asr", "half", "whole":
        found = read_json(paths.scores(name, "test"))["start"]
        assert found == {key: stock[key] for key in found} and found["wer"]
    # For all four, the start has transcribed valid, its long audio, test and the top of train.
    (shared,) = paths.decoding_cache("").glob("start-*")
    assert len(list(shared.glob("*.jsonl.gz"))) == 4
    assert "All prepared data is in use" in workspace.voxloom("clean")

    selection = (paths.model("asr") / "selection.json").read_bytes()
    shutil.rmtree(paths.run("asr").checkpoints)
    workspace.config["experiments"] = {"renamed": workspace.config["experiments"]["asr"]}
    assert "] step " not in workspace.snakemake("train")
    assert (paths.model("renamed") / "selection.json").read_bytes() == selection
    torch.testing.assert_close(weights(paths.model("renamed")), before, rtol=0, atol=0)


def test_an_interruption_changes_neither_the_scores_nor_the_choice(prepared):
    settings = {"blends": [0, 0.5, 1], "lr": 1e-2, "steps": 8}
    prepared.train("calm", "whisper", **settings)
    prepared.train("rough", "whisper", fault="SIGKILL:0:6", ok=False, **settings)
    prepared.train("rough", "whisper", **settings)
    calm, rough = (
        read_json(prepared.average(name) / "selection.json") for name in ("calm", "rough")
    )
    assert calm == rough
    # A random model gets every word wrong, so the candidates' transcripts say more than their WER.
    calm, rough = (
        sorted(
            result["text"]
            for part in prepared.project.paths.decoding_cache(folder_name(name)).glob("*.gz")
            for result in next(read_records(part))["results"].values()
        )
        for name in ("calm", "rough")
    )
    assert calm == rough and len(set(calm)) > 1
    torch.testing.assert_close(*(prepared.checkpoint(name, 8) for name in ("calm", "rough")))


def test_a_gain_is_saved_and_slipped_rows_give_it_back(workspace):
    sample, rows = workspace.folder / "sample", {}
    for split in "train", "valid":
        shutil.copyfile(published.SAMPLE / f"{split}.csv", sample / f"{split}.csv")
        with (sample / f"{split}.csv").open(encoding="utf-8") as file:
            rows[split] = list(csv.DictReader(file))
    with (sample / "slipped.csv").open("w", encoding="utf-8") as file:
        pairs = zip(rows["train"][:24], rows["train"][1:], strict=False)
        csv.writer(file).writerows(
            [["audio", "text"], *([a["audio"], b["text"]] for a, b in pairs)]
        )
    splits = {"train": "sample/slipped.csv", "valid": "sample/valid.csv"}
    workspace.config["corpora"]["slipped"] = {"format": "table", "splits": splits, "holdout": 0}
    small = {"model": "ctc", "corpus": "digits", "arch": {"layers": 2, "width": 64}}
    workspace.config["experiments"] = {
        "first": small | {"train": {"steps": 2}},
        "good": {"pretrained": "first", "corpus": "digits", "train": {"steps": 350, "lr": 4e-3}},
        "bad": {"pretrained": "good", "corpus": "slipped", "train": {"steps": 20, "lr": 4e-3}},
    }
    output, paths = workspace.snakemake("evaluate"), workspace.project.paths
    good, bad = (read_json(paths.scores(name, "valid")) for name in ("good", "bad"))
    assert good["wer"] < 0.6 < good["start"]["wer"]
    assert read_json(paths.model("good") / "selection.json")["share"] == 1
    assert (
        f"bad: {KEPT}, good, unchanged. The transcripts seem to have slipped by one row" in output
    )
    assert bad["wer"] == bad["start"]["wer"] == good["wer"]
    note = Origin.of(paths.model("bad")).note
    assert f"{KEPT}, unchanged." in note and "first rows of train in a corpus is" in note


@pytest.mark.parametrize(("model", "metric"), [("vits", "mcd"), ("codec", "mel_distance")])
def test_a_model_that_makes_audio_is_chosen_by_its_distortion(workspace, model, metric):
    ruinous = {"steps": 4, "lr": 0.1, "warmup_steps": 0, "max_skipped": 100}
    workspace.config["experiments"] = {
        "first": experiment(model, augment=[]),
        "tuned": {"pretrained": "first", "corpus": "digits", "train": ruinous},
    }
    workspace.config["experiments"]["tuned"]["decode"] = {"recognizer": False}
    workspace.snakemake("results/experiments/tuned/eval/valid.json")
    paths = workspace.project.paths
    selection, scores = map(
        read_json, (paths.model("tuned") / "selection.json", paths.scores("tuned", "valid"))
    )
    values = {row["share"]: row["score"] for row in selection["candidates"]}
    assert selection["metric"] == metric and len(set(values.values())) == len(values)
    assert values.keys() - {0.25} == {0, 0.5, 1}  # the smaller blend is tried if no gain is clear
    assert scores[metric] == pytest.approx(values[selection["share"]], rel=1e-3)
    assert scores[metric] <= scores["start"][metric] == pytest.approx(values[0], rel=1e-3)
