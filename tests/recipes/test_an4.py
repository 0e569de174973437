"""The recipes on real speech. Each takes up to an hour."""

import functools
import random
import re
import shutil
import statistics

import pytest

from support.recognizers import sherpa_transcripts
from support.workspace import SHARED, Workspace, load_example, needs_shared
from voxloom.audio.samples import read_audio
from voxloom.config.base import merged
from voxloom.data.cuts import read_cuts
from voxloom.inference import Recognizer
from voxloom.scoring.error_rates import error_rates
from voxloom.text.normalize import normalize
from voxloom.training.metrics import read_metrics
from voxloom.util.files import read_json

pytestmark = [pytest.mark.slow, needs_shared]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """Runs an example once, and gives its project, its experiment and what it printed."""

    @functools.cache
    def run(example):
        workspace = Workspace.create(tmp_path_factory.mktemp(example) / "project")
        name = load_example(workspace, example)
        return workspace, name, workspace.snakemake()

    return run


@pytest.mark.parametrize(
    ("example", "most_wer"), [("an4", 0.07), ("an4-transducer", 0.09), ("an4-streaming", 0.14)]
)
def test_the_recipe_reaches_its_wer(finished, example, most_wer):
    workspace, name, output = finished(example)
    paths = workspace.project.paths
    scores = read_json(paths.scores(name, "test"))
    assert (scores["utterances"], scores["words"]["reference"]) == (130, 773)
    print(f"{example}: test WER {scores['wer']:.2%}")
    assert scores["wer"] <= most_wer
    assert "the model is learning" in output and "not learning" not in output
    rows = [row for row in read_metrics(paths.run(name).metrics) if row["split"] == "train"]
    assert statistics.fmean(row["padding"] for row in rows) <= 0.08

    if example == "an4-streaming":
        assert scores["algorithmic_latency_ms"] <= 400
    if example == "an4-transducer":
        workspace.voxloom("export", paths.model(name))
        cuts = list(read_cuts(paths.manifest("an4", "test")))
        files = [cut.audio.source for cut in cuts]
        theirs = sherpa_transcripts(paths.model(name) / "onnx", files)
        wer = error_rates([(normalize(c.text), t.text) for c, t in zip(cuts, theirs, strict=True)])[
            "wer"
        ]
        print(f"sherpa-onnx WER {wer:.2%}, ours {scores['wer']:.2%}")
        assert abs(wer - scores["wer"]) <= 0.01


def test_sherpa_onnx_streams_as_well_as_we_do(workspace):
    load_example(workspace, "an4-zipformer")
    name, paths = "an4_live-lm_false", workspace.project.paths
    workspace.snakemake(f"results/experiments/{name}/eval/test.json")
    workspace.voxloom("export", name, "--int8")
    ours, exact, rounded = streaming_wers(paths, name)
    assert abs(exact - ours) <= 0.005 and abs(rounded - ours) <= 0.01


def streaming_wers(paths, name):
    """Of our greedy search, then of sherpa-onnx's in fp32 and in int8."""
    cuts, model = list(read_cuts(paths.manifest("an4", "test"))), paths.model(name)
    files, recognizer = [cut.audio.source for cut in cuts], Recognizer(model, method="greedy")
    found = [[]]
    for file in files:
        (stream := recognizer.stream()).accept(read_audio(file)[0])
        found[0].append(stream.finish())
    found += [sherpa_transcripts(model / "onnx", files, True, k) for k in (".onnx", ".int8.onnx")]
    pairs = (
        [(normalize(c.text), t.text) for c, t in zip(cuts, transcripts, strict=True)]
        for transcripts in found
    )
    return [error_rates(texts)["wer"] for texts in pairs]


@pytest.mark.parametrize("mistake", ["rate", "shuffled"])
def test_the_watchdog_flags_a_run_that_will_not_learn(workspace, mistake):
    name = load_example(workspace, "an4")
    train = {"watchdog": "stop", "steps": 600} | ({"lr": 0.3} if mistake == "rate" else {})
    workspace.config = merged(workspace.config, {"experiments": {name: {"train": train}}})
    if mistake == "shuffled":
        corpus = workspace.folder / "data" / "shuffled"
        shutil.copytree(SHARED / "an4" / "etc", corpus / "etc", copy_function=shutil.copyfile)
        (corpus / "wav").symlink_to(SHARED / "an4" / "wav")
        listing = corpus / "etc" / "an4_train.transcription"
        texts, names = zip(
            *(line.split("(") for line in listing.read_text().splitlines()), strict=True
        )
        mixed = random.Random(0).sample(texts, len(texts))
        listing.write_text("".join(f"{t}({n}\n" for t, n in zip(mixed, names, strict=True)))
        workspace.config["corpora"]["an4"]["path"] = "data/shuffled"
    last = workspace.snakemake("train", ok=False).strip().splitlines()[-1]
    print(last)
    assert "the model is not learning" in last and "`lr: " in last and "`batch_seconds: " in last


@pytest.fixture
def judge(finished):
    workspace, name, _ = finished("an4")
    return workspace.project.paths.model(name)


def scores_of(workspace, example, judge):
    load_example(workspace, example)
    shutil.copytree(judge, workspace.results / "experiments/an4_ctc/model")
    print(*re.findall(r".*: WER .*", workspace.snakemake("evaluate")), sep="\n")
    return lambda name, split="test": read_json(workspace.project.paths.scores(name, split))


def test_vits_learns_to_speak(workspace, judge):
    scores = scores_of(workspace, "an4-vits", judge)
    assert scores("an4_vits", "valid")["mcd"] <= scores("an4_vits_untrained", "valid")["mcd"] / 2
    assert scores("an4_vits")["unseen_text"]["wer"] < 0.5 < scores("an4_vits_untrained")["wer"]


def test_the_codec_keeps_the_words_and_valle_learns_to_speak(workspace, judge):
    scores = scores_of(workspace, "an4-valle", judge)
    assert scores("an4_codec")["wer"] <= scores("an4_codec")["real_audio"]["wer"] + 0.1
    assert scores("an4_valle")["unseen_text"]["wer"] < 0.55 < scores("an4_valle_untrained")["wer"]
