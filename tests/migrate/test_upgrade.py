"""Projects that earlier releases made and ran, under today's code. They come from git's history."""

import io
import os
import shutil
import subprocess
import sys
import tarfile

import pytest
import torch
import yaml

from support.small_project import SmallProject, announced, small, trained_from
from support.workspace import ROOT, experiment, jobs
from voxloom.cli.projects import make_project
from voxloom.migrate.settings import format1_preset
from voxloom.project.loading import project_of
from voxloom.project.project import Project
from voxloom.project.resolve import resolve
from voxloom.util.files import read_json

FIRST_RELEASE, SECOND_RELEASE = "b439acf", "d6a4378"
UNLESS = ", unless its data reads differently since Voxloom was upgraded"
pytestmark = [pytest.mark.long, pytest.mark.xdist_group("upgrade")]


def runner_of(release, root):
    """Runs that release's modules in `root/project`."""
    packed = subprocess.run(["git", "archive", release], cwd=ROOT, capture_output=True)
    if packed.returncode:
        pytest.skip(f"needs commit {release} in the checkout's history")
    with tarfile.open(fileobj=io.BytesIO(packed.stdout)) as archive:
        archive.extractall(root / "code", filter="data")
    folders = os.pathsep.join(str(root / "code" / part) for part in ("tests/faults", "pipeline"))

    def run(*command, fault="none:9:0"):
        variables = os.environ | {"PYTHONPATH": folders, "FAULT": fault, "CUDA_VISIBLE_DEVICES": ""}
        command = [sys.executable, "-m", *command]
        return subprocess.run(
            command, cwd=root / "project", env=variables, capture_output=True, text=True
        )

    return run


def as_released(folder):
    project = SmallProject.create(folder)
    del project.config["corpora"]["digits"]["quality"]  # which earlier releases lack
    return project


@pytest.fixture(scope="module")
def _released(tmp_path_factory):
    """`done` is finished. `half` has the same training, and was stopped after step 4 of 8."""
    root = tmp_path_factory.mktemp("released")
    run = runner_of(FIRST_RELEASE, root)
    made = as_released(root / "project")
    (made.folder / "Snakefile").unlink()
    shutil.rmtree(made.folder / "profiles")
    assert run("voxloom", "init", ".").returncode == 0
    # That release ignored a `duration` column, and a tag was a word to it.
    rows = [[audio, text, "1.0"] for audio, text in made.rows("test")]
    (made.folder / "data/timed.csv").write_text(
        "\n".join(map(",".join, [["audio", "text", "duration"], *rows]))
    )
    made.write_rows("train", [[audio, f"{text} [um]"] for audio, text in made.rows("train")])
    splits = dict.fromkeys(["train", "valid", "test"], "data/timed.csv")
    made.config["corpora"]["timed"] = {"format": "table", "splits": splits}
    # That release drew other dropout masks, and the resumed run must equal its finished one.
    common = {"model": "conformer_ctc", "augment": [{"noise": "noise"}], "arch": {"dropout": 0}}
    made.config["experiments"] = {
        "done": small(**common, train={"steps": 8, "keep": 8}),
        "half": small(**common, train={"steps": 8}),
    }
    (made.folder / "config.yaml").write_text(yaml.safe_dump(made.config))
    scores = [f"results/experiments/done/eval/{split}.json" for split in ("valid", "test")]
    assert run("snakemake", "manifests", *scores, "--cores", "1").returncode == 0
    stopped = run("snakemake", "train", "--cores", "1", fault="SIGTERM:0:3")
    assert "saved and stopped after step 4" in stopped.stderr
    # The changelog's step: that release's Snakefile included its own copy of the rules.
    make_project(root / "new")
    shutil.copy(root / "new" / "Snakefile", made.folder)
    shutil.copytree(made.folder, root / "backup", symlinks=True)
    return made


@pytest.fixture
def released(_released):
    shutil.rmtree(_released.folder, ignore_errors=True)
    shutil.copytree(_released.folder.parent / "backup", _released.folder, symlinks=True)
    return SmallProject(
        _released.folder, yaml.safe_load((_released.folder / "config.yaml").read_text())
    )


def test_a_half_trained_run_resumes_and_a_finished_one_is_kept(released):
    before = released.checkpoints()
    output = released.snakemake()
    assert announced(output) == {
        "done": f"training is kept, finished at step 8{UNLESS}",
        "half": f"training resumes at step 4{UNLESS}",
    }
    assert (trained_from(output, "done"), trained_from(output, "half")) == (None, 4)
    ours, theirs = released.checkpoint("half", 8), released.checkpoint("done", 8)
    assert ours.keys() == theirs.keys() and all(torch.equal(ours[k], theirs[k]) for k in ours)
    assert released.checkpoints() >= before and not list(released.results.rglob("set-aside"))
    assert read_json(released.results / "prepared/timed/splits/test.json")["hours"] < 2.1 / 3600
    assert "Nothing to be done" in released.snakemake()


def test_the_upgrade_survives_a_move_and_the_loss_of_all_prepared_data(released, tmp_path):
    moved = released.copied(tmp_path / "moved")
    shutil.rmtree(released.folder)
    assert announced(moved.snakemake("-n"))["done"].startswith("training is kept")
    shutil.rmtree(moved.results / "prepared")
    output = moved.snakemake("train")
    assert (trained_from(output, "done"), trained_from(output, "half")) == (None, 4)
    assert not (moved.project.paths.model("half") / "text.json").exists(), "it keeps its text rules"


def test_an_edit_made_before_the_upgrade_is_noticed(released):
    released.config["experiments"]["done"]["decode"] = {"method": "beam"}
    released.config["experiments"]["half"]["train"]["lr"] = 0.002
    said = announced(released.snakemake("-n"))
    assert "is kept" in said["done"] and "restarts from step 0, because train.lr" in said["half"]


def test_the_second_releases_splits_and_runs_are_kept_and_scored_truly(tmp_path):
    """`pooled` drew its splits with a copy on each side. `column` trained on its test rows."""
    run, project = runner_of(SECOND_RELEASE, tmp_path), as_released(tmp_path / "project")
    data = project.folder / "data"
    rows = [row for split in ("train", "valid", "test") for row in project.rows(split)]
    for audio, _ in rows:
        shutil.copy(data / audio, data / audio.replace(".wav", "-copy.wav"))
    project.write_rows("all", rows + [[a.replace(".wav", "-copy.wav"), text] for a, text in rows])
    subsets = ["train"] * 8 + ["dev", "dev", "test", "test"]
    lines = (",".join([*row, subset]) for row, subset in zip(rows, subsets, strict=True))
    (data / "subsets.csv").write_text("\n".join(["audio,text,subset", *lines]))
    project.config["corpora"] = {
        "pooled": {"format": "table", "path": "data/all.csv", "shards": 1},
        "column": {"format": "table", "path": "data/subsets.csv", "shards": 1},
    }
    project.config["experiments"] = {name: small(corpus=name) for name in ("pooled", "column")}
    (project.folder / "config.yaml").write_text(yaml.safe_dump(project.config))
    assert run("snakemake", "train", "--cores", "2").returncode == 0
    paths = project.project.paths
    kept = [
        *paths.manifest("pooled", "").parent.glob("*.gz"),
        paths.model("pooled") / "model.safetensors",
    ]
    before = [path.read_bytes() for path in kept]
    shutil.rmtree(paths.run("pooled").checkpoints)

    output = project.snakemake("evaluate")
    assert [path.read_bytes() for path in kept] == before and len(kept) == 4
    assert (trained_from(output, "pooled"), trained_from(output, "column")) == (None, 0)
    assert "this release reads the data differently" in output
    assert read_json(paths.scores("pooled", "test"))["left_out"]["trained_on"]
    assert read_json(paths.scores("column", "test"))["utterances"] == 2
    assert "Nothing to be done" in project.snakemake("evaluate")


def test_the_second_releases_runs_resume_under_the_settings_present_names(tmp_path):
    """A codec's preset stored `critic_width` and `running_average`."""
    run, project = runner_of(SECOND_RELEASE, tmp_path), as_released(tmp_path / "project")
    codec = experiment("codec", corpus="digits", train={"steps": 2})
    del codec["train"]["blends"]  # which that release lacks
    half = small(train={"steps": 8, "running_average": 0.3})
    project.config["experiments"] = {"codec": codec, "half": half}
    (project.folder / "config.yaml").write_text(yaml.safe_dump(project.config))
    weights = "results/experiments/codec/model/model.safetensors"
    assert run("snakemake", weights, "--cores", "1").returncode == 0
    stopped = run("snakemake", "train", "--cores", "1", fault="SIGTERM:0:3")
    assert "saved and stopped after step 4" in stopped.stderr
    before = (project.folder / weights).read_bytes()
    shutil.rmtree(project.results / "experiments/codec/checkpoints")

    assert "`experiments.half.train.running_average`" in project.snakemake("-n", ok=False)
    half["train"]["ema_age"] = half["train"].pop("running_average")  # the changelog's step
    output = project.snakemake("train")
    assert (trained_from(output, "codec"), trained_from(output, "half")) == (None, 4)
    assert (project.folder / weights).read_bytes() == before
    assert not list(project.results.rglob("set-aside"))


def test_an_upgraded_project_gets_new_features_and_takes_the_users_rules(released):
    users_rule = """
rule mine:
    input: "results/experiments/again/eval/test.json"
    output: "mine.txt"
    params: word=config["extra"]["number"] + 1
    shell: "echo {params.word} > {output}"
"""
    with (released.folder / "Snakefile").open("a") as snakefile:
        snakefile.write(users_rule)
    released.config["extra"] = {"number": 41}
    released.config["experiments"]["again"] = {
        "pretrained": "done",
        "corpus": "digits",
        "train": False,
        "decode": {"method": "greedy"},
    }
    old = released.project.paths.hypotheses("done", "test").read_text("utf-8").splitlines()
    output = released.snakemake("mine")
    assert (released.folder / "mine.txt").read_text() == "42\n"
    assert trained_from(output, "done") is None and "train_half" not in jobs(output)
    new = released.project.paths.hypotheses("again", "test").read_text("utf-8").splitlines()
    # The release wrote only these columns.
    assert [line.split("\t")[:3] for line in new] == [line.split("\t") for line in old]


def test_the_released_names_of_prepared_data_stay(monkeypatch):
    """A change here would make every user prepare their data again."""
    monkeypatch.chdir(ROOT)
    values = yaml.safe_load((ROOT / "config.yaml").read_text()) | {"output": "nowhere"}
    project = project_of(values)
    pin = format1_preset(project.experiments["asr"].family, "tiny", is_fine_tuned=False)
    assert (
        Project(resolve(values, pins={"asr": pin})).index_name("asr")
        == "sample-conformer_ctc-d4a873f8db"
    )
