"""A family, and rules, from outside the package."""

import json
import math
import shutil

import pytest
import yaml
from safetensors.numpy import load_file

from support import published
from support.small_project import SmallProject, announced, small, trained_from
from support.workspace import ROOT, SAMPLE, jobs
from voxloom.audio.samples import read_audio, resample
from voxloom.families import registry
from voxloom.project.loading import project_of
from voxloom.text.tokenizers.phonemes import load_tokenizer
from voxloom.training.metrics import read_metrics
from voxloom.util.errors import VoxloomError
from voxloom.util.files import read_json

EXAMPLE = ROOT / "examples" / "gru_ctc.py"
SEQ2SEQ = ROOT / "examples" / "seq2seq.py"


@pytest.fixture
def project(tmp_path):
    made = SmallProject.create(tmp_path / "project")
    shutil.copy(EXAMPLE, made.folder / "mine.py")
    return made


def gru(**overrides):
    return {"model": "mine:GruCtc", "corpus": "digits", "train": small()["train"], **overrides}


@pytest.mark.parametrize("example", [EXAMPLE, SEQ2SEQ])
def test_the_examples_are_short_and_use_only_the_public_interface(example):
    lines = example.read_text().splitlines()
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


@pytest.mark.long
def test_a_published_model_is_tuned_with_its_own_tokenizer_and_exported(project):
    import transformers

    shutil.copy(SEQ2SEQ, project.folder / "seq.py")
    published.moonshine(project.folder / "start", is_random=False)
    start = {"model": "seq:Seq2Seq", "pretrained": "start", "corpus": "digits"}
    train = {"steps": 60, "lr": 0.01, "warmup_steps": 5, "save_every": 60, "ema_age": 0}
    project.config["experiments"] = {
        "tuned": start | {"train": train | {"batch_seconds": 4, "blends": 1}},
        "untuned": start | {"train": False},
    }
    project.snakemake()
    metrics = read_metrics(project.results / "experiments/tuned/metrics.jsonl")
    losses = [row["cross_entropy"] for row in metrics if row["split"] == "train"]
    assert losses[-1] < 0.5 * math.log(300)  # an untrained model's loss
    assert read_json(project.results / "experiments/untuned/eval/test.json")["wer"] >= 1

    theirs = transformers.AutoTokenizer.from_pretrained(project.folder / "start")
    ours, text = load_tokenizer(project.results / "experiments/tuned/model"), "One, twö 三"
    ids = theirs.encode(text, add_special_tokens=False, split_special_tokens=True)
    assert ours.encode(text) == ids and ours.decode([1, *ids, 2]) == text
    assert "".join(ours.spell([token]) for token in ours.encode("one two")) == " one two"

    project.voxloom("export", "tuned", "--to", "transformers", "--output", "out")
    audio = "data/audio/" + project.rows("train")[0][0].partition("/")[2]
    written = project.voxloom("transcribe", "tuned", audio).partition("\t")[2].strip()
    stock = transformers.pipeline("automatic-speech-recognition", str(project.folder / "out"))
    samples = resample(*read_audio(project.folder / audio), 16000)
    assert written and stock(samples, max_new_tokens=12)["text"].strip().startswith(written)


@pytest.mark.slow
def test_the_published_example_improves_on_the_hubs_model(workspace):
    shutil.copytree(SAMPLE, workspace.folder / "sample", dirs_exist_ok=True)
    workspace.config = yaml.safe_load(SEQ2SEQ.with_suffix(".yaml").read_text())
    stock = {"pretrained": "openai/whisper-tiny", "corpus": "sample", "train": False}
    workspace.config["experiments"]["stock"] = stock
    workspace.snakemake()
    before, after = (
        read_json(workspace.results / f"experiments/{name}/eval/test.json")["wer"]
        for name in ("stock", "tuned")
    )
    print(f"{before:.1%} before, {after:.1%} after")
    assert after < before


DISTILLED = """
from voxloom.extend import NeededModel

class StudentArch(GruArch):
    teacher: str

class StudentTask(GruTask):
    def terms(self, step):
        return {"ctc": Term(per="tokens"), "imitation": Term(per="utterances")}

    def extra_fields(self, batch):
        return {"weights_b": 1 / batch.frames_b.astype(np.float32)}

    def losses(self, batch, step):
        assert not self.frozen["teacher"].training
        inputs = self.tensor(batch.features_btm), self.tensor(batch.frames_b)
        ours, theirs = self.modules["model"](*inputs)[0], self.frozen["teacher"](*inputs)[0]
        assert not theirs.requires_grad
        distance_b = (ours - theirs)[:, 0].square().sum(1) * self.tensor(batch.extra["weights_b"])
        return super().losses(batch, step) | {"imitation": distance_b.sum()}

class StudentBackend(GruBackend):
    def task(self, stage, warmup_steps):
        task = StudentTask(self.build())
        task.frozen = {"teacher": self.load_needed("teacher")}
        return task

class Student(GruCtc):
    backend, arch = StudentBackend, StudentArch

    def needed_models(self, arch, decode):
        return {"teacher": NeededModel("arch.teacher", arch.teacher, "recognizes")}
"""


@pytest.mark.long
def test_a_family_trains_beside_a_frozen_model_that_the_workflow_makes_first(project):
    (project.folder / "pupil.py").write_text(EXAMPLE.read_text() + DISTILLED)
    student = gru(model="pupil:Student", arch={"width": 4, "teacher": "bigg"})
    project.config["experiments"] = {"student": student, "big": gru(arch={"width": 8})}
    assert '`experiments.student.arch.teacher` is "bigg"' in project.snakemake("-n", ok=False)
    student["arch"]["teacher"] = "big"
    project.snakemake("results/experiments/student/eval/test.json")
    folder = project.results / "experiments/student"
    assert all(row["imitation"] > 0 for row in read_metrics(folder / "metrics.jsonl"))
    for path in *folder.glob("checkpoints/*.safetensors"), folder / "model/model.safetensors":
        shapes = {v.shape for k, v in load_file(path).items() if k.endswith("project.bias")}
        assert shapes == {(4,)}
    project.config["experiments"]["big"]["train"]["lr"] = 0.001
    assert "a model that it trains with changed" in project.snakemake()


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
    resolved = project_of(config | {"experiments": {"e": gru(model="GRU")}}).experiments["e"]
    assert (resolved.family.label, resolved.arch.width, resolved.train.lr) == ("gru", 96, 5e-3)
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
    audio = "data/audio/" + project.rows("test")[0][0].partition("/")[2]
    assert "never runs" in project.voxloom("transcribe", "theirs", audio, ok=False)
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
