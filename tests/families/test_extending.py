"""A family, and rules, from outside the package."""

import json
import shutil

import pytest
import yaml

from support.small_project import SmallProject, announced, small, trained_from
from support.workspace import ROOT, SAMPLE, jobs
from voxloom.families import registry
from voxloom.project.loading import project_of
from voxloom.util.errors import VoxloomError
from voxloom.util.files import read_json

EXAMPLE = ROOT / "examples" / "gru_ctc.py"


@pytest.fixture
def project(tmp_path):
    made = SmallProject.create(tmp_path / "project")
    shutil.copy(EXAMPLE, made.folder / "mine.py")
    return made


def gru(**overrides):
    return {"model": "mine:GruCtc", "corpus": "digits", "train": small()["train"], **overrides}


def test_the_example_is_short_and_uses_only_the_public_interface():
    lines = EXAMPLE.read_text().splitlines()
    assert len(lines) < 150
    assert [line for line in lines if "import" in line and "voxloom" in line] == [
        "from voxloom.extend import ("
    ]


def test_the_example_trains_resumes_and_is_scored_planned_and_reported(project):
    project.config["experiments"] = {"gru": gru(arch={"width": 8})}
    assert trained_from(project.snakemake(), "gru") == 0
    project.config["experiments"]["gru"]["train"]["steps"] = 6
    project.config["experiments"]["direct"] = gru(
        arch={"width": 8}, train=small(train={"steps": 6, "keep": 8})["train"]
    )
    project.config["experiments"]["tuned"] = {
        "pretrained": "gru",
        "corpus": "digits",
        "train": {"steps": 1},
    }
    output = project.snakemake()
    assert (
        announced(output)["gru"] == "training resumes at step 4"
        and trained_from(output, "gru") == 4
    )
    resumed, direct = (
        project.results / f"experiments/{name}/model/model.safetensors"
        for name in ("gru", "direct")
    )
    assert resumed.read_bytes() == direct.read_bytes()
    assert read_json(project.results / "experiments/gru/eval/test.json")["utterances"] == 2
    assert "mine:GruCtc, tiny" in (project.results / "report.html").read_text()
    audio = "data/audio/" + project.rows("test")[0][0].partition("/")[2]
    assert project.voxloom("transcribe", "tuned", audio).startswith(f"{audio}\t")
    assert "which has no export" in project.voxloom("export", "gru", ok=False)


def test_the_example_is_planned(project, monkeypatch):
    monkeypatch.setattr("voxloom.planning.timing_run.TIMED_SECONDS", 0.2)
    project.config["experiments"] = {
        "gru": gru(),
        "twin": gru(),
        "scored": {"pretrained": "gru", "corpus": "digits", "train": False},
    }
    project.snakemake_command()
    plan = json.loads(project.voxloom("plan", "--json", "--on", "1xa100"))
    training = plan["experiments"]["gru"]["trainings"]["train"]
    assert (
        training["steps"] == 4 and training["parameters"] > 10**5 and training["train_seconds"] > 0
    )
    assert plan["experiments"]["twin"]["shares_training_with"] == "gru" and plan["only_scored"] == [
        "scored"
    ]


@pytest.mark.slow
def test_the_example_learns(workspace):
    shutil.copytree(SAMPLE, workspace.folder / "sample", dirs_exist_ok=True)
    workspace.config = yaml.safe_load((ROOT / "examples" / "gru-ctc.yaml").read_text())
    workspace.snakemake()
    assert read_json(workspace.results / "experiments/gru/eval/test.json")["wer"] < 0.25


def test_an_installed_package_adds_a_family_by_an_entry_point(tmp_path, monkeypatch, request):
    shutil.copy(EXAMPLE, tmp_path / "their_package.py")
    (about := tmp_path / "theirs-1.0.dist-info").mkdir()
    (about / "METADATA").write_text("Name: theirs\nVersion: 1.0\n")
    (about / "entry_points.txt").write_text("[voxloom.families]\ngru = their_package:GruCtc\n")
    monkeypatch.syspath_prepend(tmp_path)
    registry.installed.cache_clear()
    request.addfinalizer(registry.installed.cache_clear)
    config = {"output": tmp_path, "corpora": {"digits": {"format": "table", "path": "t.csv"}}}
    own = project_of(config | {"experiments": {"e": gru(model="GRU")}}).experiments["e"]
    assert (own.family.label, own.arch.width, own.train.lr) == ("gru", 96, 5e-3)
    with pytest.raises(VoxloomError, match='Did you mean "gru"'):
        project_of(config | {"experiments": {"e": gru(model="grue")}})


@pytest.mark.parametrize(
    ("model", "said"),
    [("absent:Family", "No module named 'absent'"), ("mine:GruModel", "no subclass of")],
)
def test_a_wrong_class_stops_the_dry_run(project, model, said):
    project.config["experiments"] = {"e": gru(model=model)}
    assert said in project.snakemake("-n", ok=False)


def test_code_inside_a_model_folder_is_never_run(project):
    model = shutil.copytree(ROOT / "tests/stored/1/conformer_ctc", project.folder / "theirs")
    (model / "code.py").write_text("open('was run', 'w')")
    about = yaml.safe_load((model / "model.yaml").read_text()) | {"model": "theirs.code:Family"}
    (model / "model.yaml").write_text(yaml.safe_dump(about))
    assert "never runs" in project.voxloom("transcribe", "theirs", "a.wav", ok=False)
    assert not (project.folder / "was run").exists()


def test_a_users_rule_makes_the_table_and_reads_extra(project):
    (project.folder / "data/test.csv").rename(project.folder / "data/all of test.csv")
    with (project.folder / "Snakefile").open("a") as file:
        file.write("""
rule table:
    input: "data/all of test.csv"
    output: "data/test.csv"
    params: lines=config["extra"]["rows"] + 1
    shell: "head -n {params.lines} {input:q} > {output}"

use rule score as my_score with:
    resources: mem_mb=4321

ruleorder: my_score > score
""")
    with (project.folder / "profiles/default/config.yaml").open("a") as file:
        file.write("set-resources: {decode: {mem_mb: 5432}}\n")
    for rows in 1, 2:
        project.config["extra"] = {"rows": rows, "anything": {"else": [True]}}
        output = project.snakemake("evaluate")
        assert read_json(project.results / "experiments/asr/eval/test.json")["utterances"] == rows
    assert "train_asr" not in jobs(output) and "mem_mb=4321" in output and "mem_mb=5432" in output
