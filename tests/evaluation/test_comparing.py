"""Sweeps, and `voxloom compare`."""

import json
import re
import shutil
import subprocess

import numpy as np
import pytest

from support.workspace import experiment
from voxloom.evaluation.compare import compare, format_comparison, paired_test
from voxloom.project.loading import load_project, project_of
from voxloom.project.sweeps import Curve, leaderboards, seed_groups, why_behind
from voxloom.project.sweeps import format_leaderboard as standings_in_words
from voxloom.training.selection import Validation
from voxloom.util.errors import VoxloomError
from voxloom.util.files import write_json, write_tsv

CONFIG = """corpora:
  mine: {format: table, path: all.csv}
  more: {format: table, path: more.csv}
experiments:
  plain: {model: ctc, corpus: mine}
  s:
    model: ctc
    corpus: mine
    sweep:
"""


def project_with(sweep, folder, monkeypatch):
    monkeypatch.chdir(folder)
    (path := folder / "config.yaml").write_text(f"{CONFIG}      {sweep}\n")
    return load_project([path])


def test_a_sweep_shares_its_data_and_its_trainings(tmp_path, monkeypatch):
    sweep = "{train.lr: [0.001, 3e-3], seed: [0, 1], decode: {method: [greedy, beam, rescore]}}"
    project = project_with(sweep, tmp_path, monkeypatch)
    member = project.experiments["s-lr_3e-3-seed_1-method_beam"]
    assert (member.train.lr, member.decode.method, len(project.sweeps["s"])) == (0.003, "beam", 12)
    assert project.run_settings("s-lr_3e-3-seed_1-method_beam", "")["seed"] == 1
    assert len({tuple(project.same_training(name)) for name in project.sweeps["s"]}) == 4
    assert (
        "plain" in project.same_training("s-lr_3e-3-seed_0-method_beam")
        and len(project.indexes) == 1
    )


@pytest.mark.parametrize(
    ("sweep", "cause"),
    [
        ("train.lr: 0.1", r"line 9: .*list of values for `train.lr`"),
        ("train.lr: [0.1, fast]", r"line 10: .*train.lr"),
        ("train.rate: [0.1]", r"line 10: .*train.rate"),
        ("seed: [1, 1]", "twice"),
        (f"{{seed: {[*range(30)]}, train.steps: {[*range(1, 31)]}}}", "900 experiments"),
    ],
)
def test_a_wrong_sweep_is_named_with_its_line(sweep, cause, tmp_path, monkeypatch):
    with pytest.raises(VoxloomError, match=cause):
        project_with(sweep, tmp_path, monkeypatch)


def test_the_winner_has_the_best_mean_on_valid(tmp_path, monkeypatch):
    project = project_with("{train.lr: [1, 2], seed: [0, 1]}", tmp_path, monkeypatch)
    for name, wer in zip(project.sweeps["s"], (0.1, 0.5, 0.2, 0.3), strict=True):
        assert leaderboards(project)["s"]["winner"] is None
        write_json(project.paths.scores(name, "valid"), {"wer": wer})
        write_json(project.paths.scores(name, "test"), {"wer": float("lr_2" in name)})
    assert leaderboards(project)["s"]["winner"] == "s-lr_2-seed_0"
    assert leaderboards(project, {"s-lr_1-seed_1"})["s"]["winner"] is None


def test_a_tie_has_no_winner(tmp_path, monkeypatch):
    project = project_with("{train.lr: [1, 2, 3], seed: [0, 1]}", tmp_path, monkeypatch)
    for name, wer in zip(project.sweeps["s"], (0.1, 0.2, 0.4, 0.4, 0.3, 0.0), strict=True):
        write_json(project.paths.scores(name, "valid"), {"wer": wer})
    standing = leaderboards(project)["s"]
    assert standing["winner"] is None and set(standing["tied"]) == {
        "s-lr_1-seed_0",
        "s-lr_3-seed_0",
    }
    assert "no winner, as these tie on valid" in standings_in_words("s", standing)[0]


def test_a_sweep_over_corpora_is_ranked_on_the_valid_data_that_they_share(tmp_path, monkeypatch):
    project = project_with("corpus: [mine, [mine, more]]", tmp_path, monkeypatch)
    alone, pooled = project.sweeps["s"]
    parts = {"mine": 0.1, "more": 0.9}
    parts = {name: {"wer": wer, "words": {"reference": 10}} for name, wer in parts.items()}
    write_json(project.paths.scores(alone, "valid"), {"wer": 0.2})
    write_json(project.paths.scores(pooled, "valid"), {"wer": 0.5, "by_corpus": parts})
    assert leaderboards(project)["s"]["winner"] == pooled
    project = project_with("corpus: [mine, more]", tmp_path, monkeypatch)
    write_json(project.paths.scores("s-corpus_more", "valid"), {"wer": 0.1})
    assert leaderboards(project)["s"]["winner"] is None


def test_seeds_stay_together_under_a_name_that_is_too_long(tmp_path, monkeypatch):
    long = "train.warmup_steps: [1], train.weight_decay: [0.01, 0.02], train.batch_seconds: [99.25]"
    project = project_with(f"{{{long}, seed: [0, 1]}}", tmp_path, monkeypatch)
    assert not any("seed" in name for name in project.sweeps["s"])
    assert list(map(len, seed_groups(project).values())) == [1, 2, 2]


def simulated(draw, speakers, gain=0.0):
    """Each system suits some speakers better than the other does."""
    owners = np.repeat(np.arange(speakers), draw.integers(5, 40, speakers))
    sizes, hardness = draw.integers(3, 20, len(owners)), draw.uniform(0.05, 0.3, speakers)
    rates = (hardness * draw.lognormal(-shift, 0.25, speakers) for shift in (0, gain))
    return owners, sizes, *(draw.binomial(sizes, rate[owners].clip(max=1)) for rate in rates)


@pytest.mark.parametrize("speakers", [10, 40])
def test_equal_systems_differ_one_time_in_twenty(speakers):
    draw, alarms, blind = np.random.default_rng(0), 0, 0
    for _ in range(1000):
        owners, sizes, first, second = simulated(draw, speakers)
        found = paired_test(second - first, sizes.sum(), [f"s{speaker}" for speaker in owners])
        low, high = found["interval_95"]
        assert (found["p_value"] < 0.05) == (not low <= 0 <= high)
        alarms += found["p_value"] < 0.05
        blind += paired_test(second - first, sizes.sum(), [""] * len(owners))["p_value"] < 0.05
    assert 30 <= alarms <= 70 and blind > 150


def score(project, name, owners, sizes, errors):
    rows = [
        [f"s{owner}-{number}", "a " * size, "b " * wrong + "a " * (size - wrong), f"s{owner}"]
        for number, (owner, size, wrong) in enumerate(zip(owners, sizes, errors, strict=True))
    ]
    write_tsv(
        project.paths.hypotheses(name, "test"), ["id", "reference", "hypothesis", "speaker"], rows
    )
    return rows


def test_compare_takes_a_sweeps_seeds_together(tmp_path, monkeypatch):
    project = project_with("{train.lr: [1], seed: [0, 1]}", tmp_path, monkeypatch)
    with pytest.raises(VoxloomError, match="No split is scored for both"):
        compare(project, "plain", "s-lr_1")
    wrong = {"plain": [2] * 7 + [9], "s-lr_1-seed_0": [1] * 8, "s-lr_1-seed_1": [0] * 8}
    for name, errors in wrong.items():
        score(project, name, range(8), [10] * 8, errors)
    found = compare(project, "plain", "s-lr_1")
    assert found["test"]["difference"] == pytest.approx((4 - 23) / 80)
    assert found["test"]["settings"] == {"train.lr": [0.003, 1.0]}
    assert found["test"]["changed_most"][0]["id"] == "s7-7"
    assert "5.00% ± 7.07% over 2 seeds" in (said := format_comparison(found, "plain", "s-lr_1"))
    assert "B is better" in said and "over 8 speakers" in said
    assert compare(project, "plain", "plain")["test"]["p_value"] == 1


@pytest.mark.skipif(not shutil.which("sctk"), reason="needs sctk")
@pytest.mark.parametrize(("gain", "differs"), [(0.8, True), (None, False)])
def test_it_agrees_with_sclite_on_clear_cases(gain, differs, tmp_path, monkeypatch):
    project = project_with("seed: [0]", tmp_path, monkeypatch)
    owners, sizes, first, second = simulated(np.random.default_rng(1), 12, gain or 0)
    if not differs:  # a few utterances better, and as many worse
        second = first + np.resize([1, -1] + [0] * 8, len(first)) * ((first > 0) & (first < sizes))
    marked = b""
    for name, errors in ("plain", first), ("s-seed_0", second):
        rows = score(project, name, owners, sizes, errors)
        for file, column in ("ref", 1), (name, 2):
            (tmp_path / file).write_text("".join(f"{row[column]} ({row[0]})\n" for row in rows))
        files = "-r", "ref", "trn", "-h", name, "trn"
        marked += subprocess.check_output(
            ["sctk", "sclite", *files, "-i", "rm", "-o", "sgml", "stdout", "-f", "0"]
        )
    command = ["sctk", "sc_stats", "-p", "-t", "mapsswe", "-v", "-n", "-"]
    theirs = subprocess.run(command, input=marked, capture_output=True, check=True).stdout.decode()
    assert ("Stat Diff: Yes" in theirs, "Stat Diff: No" in theirs) == (differs, not differs)
    assert (compare(project, "plain", "s-seed_0")["test"]["p_value"] < 0.05) == differs


@pytest.mark.long
@pytest.mark.forks
def test_a_sweep_trains_once_for_its_searches_and_names_a_winner(workspace):
    sweep = {"decode.method": ["greedy", "beam"], "seed": [0, 1]}
    swept = experiment("conformer_ctc", augment=[], train={"steps": 2})
    workspace.config["experiments"] = {"s": swept | {"sweep": sweep}}
    output = workspace.snakemake("evaluate")
    assert re.search(
        "s: (the winner on valid is|no winner, as these tie on valid:) s-method_", output
    )
    weights = {
        (workspace.project.paths.model(name) / "model.safetensors").read_bytes()
        for name in workspace.project.experiments
    }
    assert len(weights) == 2 and "over 2 seeds" in workspace.voxloom("status")
    found = json.loads(workspace.voxloom("compare", "s-method_greedy", "s-method_beam", "--json"))
    assert found["test"]["settings"] == {"decode.method": ["greedy", "beam"]}
    assert not found["valid"]["out_of_date"]


def curve(steps, *losses):
    """Validated after each eighth of the run."""
    found = [Validation(number * steps // 8, loss) for number, loss in enumerate(losses, start=1)]
    return Curve("rival", steps, found)


@pytest.mark.parametrize(
    ("losses", "rival", "is_dropped"),
    [
        (curve(800, 9, 4, 3), curve(800, 9, 2, 1), True),
        (curve(800, 9, 4, 3), curve(80, 9, 2, 1), True),
        (curve(800, 9, None, None), curve(800, 9, 2), True),  # it has diverged
        (curve(800, 9, 4), curve(800, 1, 1), False),  # only once since its first quarter
        (curve(800, 9, 4, 1.2), curve(800, 9, 2, 1), False),
        (curve(800, 9, 4, 3), curve(800, 9, 4, 3, 1, 1), False),  # the rival is only further on
        (curve(800, 9, 4, 3), curve(800), False),
    ],
)
def test_only_a_clear_and_lasting_loser_is_dropped(losses, rival, is_dropped):
    assert bool(why_behind(losses, [rival], 0.3, "ctc")) == is_dropped


def test_dropping_needs_a_sweep():
    settings = {"model": "ctc", "corpus": "mine", "train": {"drop_margin": 0.3}}
    config = {
        "corpora": {"mine": {"format": "table", "path": "a.csv"}},
        "experiments": {"a": settings},
    }
    with pytest.raises(VoxloomError, match="no `sweep`"):
        project_of(config)


@pytest.mark.long
@pytest.mark.forks
@pytest.mark.parametrize("devices", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_loser_is_dropped_and_scored_and_can_be_trained_on(workspace, devices):
    train = {"steps": 32, "drop_margin": 0.2, "watchdog": "off", "devices": devices}
    sweep = {"train.lr": [0.01, 0.0001], "decode.method": ["greedy", "beam"]}
    swept = experiment("conformer_ctc", augment=[], train=train) | {"sweep": sweep}
    workspace.config["experiments"] = {"s": swept}
    good, bad = (f"s-method_beam-lr_{rate}" for rate in sweep["train.lr"])
    workspace.snakemake(f"results/experiments/{good}/model")
    output = workspace.snakemake()
    assert "dropped at step 12 of 32" in output and output.count("(dropped early)") == 2
    assert [workspace.paths(name).saved_steps()[-1] for name in (good, bad)] == [32, 12]
    assert "dropped at step 12" in workspace.project.paths.report.read_text()
    assert workspace.snakemake("-n").count("up to date") >= 4
    if devices == 1:
        del swept["train"]["drop_margin"]
        output = workspace.snakemake("evaluate")
        assert "Resuming after step 12" in output and "dropped early" not in output
        assert workspace.paths(bad).saved_steps()[-1] == 32
