"""A finished model outlives its checkpoints, and users' files outlive the model beside them."""

import json
import shutil

import pytest

from support.small_project import SmallProject, announced, small, trained_from
from support.untrained import saved
from support.workspace import SAMPLE, experiment, jobs
from voxloom.families.model_folder import export_checksums, own_files
from voxloom.inference import Recognizer
from voxloom.util.files import read_json, remove
from voxloom.util.ownership import sha256

pytestmark = pytest.mark.xdist_group("kept models")
MINE = '{"mine": 1}'


@pytest.fixture(scope="module")
def _finished(tmp_path_factory):
    """Its model averages the checkpoints of steps 4 and 6."""
    made = SmallProject.create(tmp_path_factory.mktemp("kept") / "project")
    made.config["experiments"]["asr"]["train"]["steps"] = 6
    made.snakemake("evaluate")
    return made


@pytest.fixture
def finished(_finished, tmp_path):
    made = _finished.copied(tmp_path / "project")
    made.asr, made.run_folder = made.config["experiments"]["asr"], made.results / "experiments/asr"
    made.model = made.run_folder / "model"
    made.weights = sha256(made.model / "model.safetensors")
    return made


def delete(project, pattern):
    found = list(project.run_folder.glob(pattern))
    assert found
    for path in found:
        remove(path)


def as_the_last_release_left_it(project):
    delete(project, "provenance.json")
    delete(project, "model/.voxloom-*")


def places_of_the_model(project):
    """The folders under `set-aside` that hold the first model, with its scores."""
    return [
        path.parent.parent
        for path in project.run_folder.glob("set-aside/*/model/model.safetensors")
        if sha256(path) == project.weights and (path.parent.parent / "eval/test.json").exists()
    ]


@pytest.mark.parametrize(
    ("pattern", "is_old"),
    [("checkpoints", False), ("checkpoints", True), ("checkpoints/step-*", True)],
)
def test_a_model_whose_checkpoints_are_gone_is_not_trained_again(finished, pattern, is_old):
    delete(finished, pattern)
    if is_old:
        as_the_last_release_left_it(finished)
    status = finished.voxloom("status")
    assert "asr: up to date" in status and "asr: done\n  train: finished" in status
    assert "Nothing to be done" in finished.snakemake("evaluate")

    remove(finished.results / "prepared")
    output = finished.snakemake("train")
    assert announced(output) == {"asr": "training is kept, finished at step 6"}
    assert trained_from(output, "asr") is None and not finished.paths("asr").set_aside.exists()
    assert sha256(finished.model / "model.safetensors") == finished.weights


def test_an_edit_sets_such_a_model_aside_and_undoing_it_takes_it_back(finished):
    delete(finished, "checkpoints")
    finished.asr["train"]["lr"] = 0.001
    output = finished.snakemake("train")
    assert "restarts from step 0, because train.lr changed" in announced(output)["asr"]
    assert len(places_of_the_model(finished)) == 1
    assert sha256(finished.model / "model.safetensors") != finished.weights

    del finished.asr["train"]["lr"]
    assert trained_from(finished.snakemake("train"), "asr") is None
    assert sha256(finished.model / "model.safetensors") == finished.weights


@pytest.mark.parametrize(
    ("pattern", "edit", "flags", "first_step"),
    [
        ("checkpoints/step-*", {"average": 1}, [], 0),
        ("checkpoints/step-*4.*", {"average": 1}, [], None),
        pytest.param("checkpoints", {"steps": 8}, [], 0, marks=pytest.mark.long),
        pytest.param("checkpoints/step-*6.*", {"steps": 8}, [], 4, marks=pytest.mark.long),
        pytest.param("checkpoints", {}, ["-R", "train"], 0, marks=pytest.mark.long),
    ],
)
def test_a_model_that_cannot_be_made_again_is_set_aside(finished, pattern, edit, flags, first_step):
    delete(finished, pattern)
    finished.asr["train"] |= edit
    output = finished.snakemake("train", *flags)
    assert trained_from(output, "asr") == first_step
    assert ("from step 0" in announced(output)["asr"]) == (first_step == 0)
    assert len(places_of_the_model(finished)) == 1


def test_an_old_model_with_no_checkpoints_is_set_aside_by_an_edit(finished):
    delete(finished, "checkpoints")
    as_the_last_release_left_it(finished)
    finished.asr["train"]["lr"] = 0.001
    finished.snakemake("train")
    assert len(places_of_the_model(finished)) == 1


@pytest.mark.parametrize("pattern", ["checkpoints", "checkpoints/step-*4.*"])
def test_saving_the_model_again_gives_the_same_weights(finished, pattern):
    delete(finished, pattern)
    output = finished.snakemake("train", "-R", "average")
    assert jobs(output)["average"] == 1 and trained_from(output, "asr") is None
    assert sha256(finished.model / "model.safetensors") == finished.weights


def test_a_renamed_experiment_and_a_twin_take_such_a_model_over(finished):
    delete(finished, "checkpoints")
    finished.config["experiments"]["twin"] = small(train={"steps": 6}, decode={"method": "beam"})
    assert "train_asr" not in jobs(finished.snakemake("train"))
    finished.config["experiments"] = {"final": finished.asr}
    assert "reuse_final" in jobs(finished.snakemake("train"))
    for name in "twin", "final":
        assert sha256(finished.project.paths.model(name) / "model.safetensors") == finished.weights


def test_train_false_sets_aside_a_trained_model_and_a_copy_whose_source_is_gone(finished):
    delete(finished, "checkpoints")
    for name in "conformer_ctc", "transducer":
        saved(name, finished.folder / name)
    scored = {"corpus": "digits", "train": False}
    finished.config["experiments"]["asr"] = scored | {"pretrained": "conformer_ctc"}
    assert "is set aside in results/experiments/asr/set-aside/1-" in finished.snakemake("train")
    assert len(places_of_the_model(finished)) == 1

    finished.config["experiments"]["asr"] = scored | {"pretrained": "transducer"}
    finished.snakemake("train")
    assert len(list(finished.paths("asr").set_aside.iterdir())) == 1, "its source is still there"
    finished.weights = sha256(finished.model / "model.safetensors")
    remove(finished.folder / "transducer")
    finished.config["experiments"]["asr"] = scored | {"pretrained": "conformer_ctc"}
    finished.snakemake("train")
    assert len(places_of_the_model(finished)) == 1


@pytest.mark.long
def test_each_stage_of_a_model_stands_in_for_its_own_checkpoints(tmp_path):
    project = SmallProject.create(tmp_path / "project")
    saved("codec", project.folder / "saved" / "codec")
    for split in "train", "valid", "test":
        project.write_rows(split, [[audio, "one two"] for audio, _ in project.rows(split)])
    voice = experiment("valle", augment=[], train={"steps": 1})
    project.config["experiments"] = {"voice": voice}
    project.snakemake("train")
    folder = project.results / "experiments/voice"
    weights = sha256(folder / "model/model.safetensors")
    (folder / "model/codec/notes.txt").write_text("mine")
    remove(folder / "checkpoints")
    assert "Nothing to be done" in project.snakemake("train")

    voice["stages"] = {"nar": {"lr": 0.1}}
    output = project.snakemake("train")
    assert (trained_from(output, "voice/ar"), trained_from(output, "voice/nar")) == (None, 0)
    (kept,) = folder.glob("nar/set-aside/*/model/model.safetensors")
    assert sha256(kept) == weights != sha256(folder / "model/model.safetensors")
    del voice["stages"]
    assert trained_from(project.snakemake("train"), "voice/nar") is None
    assert sha256(folder / "model/model.safetensors") == weights

    remove(folder / "checkpoints")
    for old in folder.glob("*/set-aside"):
        remove(old)
    project.config["experiments"]["voice"] = small()
    project.snakemake("train")
    assert weights in map(sha256, folder.glob("*/set-aside/*/model/model.safetensors"))
    assert [path.name for path in (folder / "model/codec").iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("is_old", [False, True])
def test_users_files_are_never_deleted_loaded_hashed_or_copied(finished, is_old):
    if is_old:
        as_the_last_release_left_it(finished)
    before, text = own_files(finished.model), transcript(finished.model)
    names = ["speakers.json", "tokenizer.json", "front_end.json", "codec.json", "codec/notes.txt"]
    names += ["critic.safetensors", "search/hotwords.txt", "search/lm.arpa", "search/notes.txt"]
    (finished.model / "codec").mkdir()
    for name in names:
        (finished.model / name).write_text(MINE)
    assert (own_files(finished.model), transcript(finished.model)) == (before, text)
    assert "Nothing to be done" in finished.snakemake("-n", "evaluate")

    finished.asr["train"]["average"] = 1
    finished.asr["decode"] = {"method": "beam"}
    finished.config["experiments"]["copy"] = {
        **{"pretrained": "asr", "corpus": "digits", "train": False}
    }
    finished.snakemake("train")
    assert [(finished.model / name).read_text() for name in names] == [MINE] * len(names)
    copy = finished.project.paths.model("copy")
    assert not any((copy / name).exists() for name in names)
    assert {"origin.json", *own_files(copy)} == {"origin.json", *before}
    assert not finished.paths("asr").set_aside.exists()


def transcript(model):
    return Recognizer(model).transcribe(SAMPLE / "audio/test-000.opus").text


def test_an_edited_file_and_one_in_the_way_are_set_aside(finished):
    edited = (finished.model / "model.yaml").read_text() + "# mine\n"
    (finished.model / "model.yaml").write_text(edited)
    (finished.model / "search/hotwords.txt").write_text("mine")
    finished.asr["train"]["average"] = 1
    finished.asr["decode"] = {"hotwords": ["two :3"]}
    finished.snakemake("train")
    aside = finished.paths("asr").set_aside
    assert [path.read_text() for path in aside.glob("*/model/model.yaml")] == [edited]
    assert [path.read_text() for path in aside.glob("*/model/search/hotwords.txt")] == ["mine"]
    assert (finished.model / "search/hotwords.txt").read_text() == "two :3.0\n"
    assert read_json(finished.model / "search/decode.json")["has_hotwords"]


def test_an_export_leaves_with_the_model_that_it_was_made_from(finished):
    new, old = finished.model / "deploy/v1", finished.model / "onnx"
    for folder in new, old:
        folder.mkdir(parents=True)
        (folder / "model.onnx").write_bytes(b"a graph, voxloom_format")
        shutil.copy(finished.model / "tokens.txt", folder)
    export_checksums(new).update({path.name: [sha256(path)] for path in new.iterdir()})
    (old / "notes.txt").write_text("mine")
    finished.snakemake("train", "-R", "average")
    assert (new / "model.onnx").exists(), "the model is the same"

    finished.asr["train"]["average"] = 1
    assert "as an export of the model before this one" in finished.snakemake("train")
    (place,) = finished.paths("asr").set_aside.iterdir()
    assert (place / "model/deploy/v1/model.onnx").exists()
    assert sorted(path.name for path in (place / "model/onnx").iterdir()) == [
        *("model.onnx", "tokens.txt")
    ]
    assert not new.parent.exists() and [path.name for path in old.iterdir()] == ["notes.txt"]


def test_a_list_of_files_cannot_reach_out_of_its_model(tmp_path):
    model = saved("conformer_ctc", tmp_path / "model")
    (tmp_path / "outside").write_text("mine")
    files = {name: [] for name in ("../outside", str(tmp_path / "outside"))}
    (model / ".voxloom-model.json").write_text(json.dumps({"format": 1, "files": files}))
    assert own_files(model) == ["model.safetensors", "model.yaml", "tokens.txt"]


@pytest.mark.parametrize(
    ("name", "content", "command"),
    [
        ("eval/test.json", b"", ["status"]),
        ("eval/valid.json", b'{"wer": 1}', ["report"]),
        ("eval/test.tsv", b"\xff\xfe", ["compare", "asr", "asr"]),
        ("decoded/valid.jsonl.gz", b"\x1f\x8b\x08", ["errors", "asr"]),
        pytest.param("model/model.safetensors", b"", None, marks=pytest.mark.long),
        pytest.param("checkpoints/finished.json", b"{", None, marks=pytest.mark.long),
    ],
)
def test_a_damaged_result_is_named_and_made_again(finished, name, content, command):
    path = finished.run_folder / name
    whole = path.read_bytes()
    path.write_bytes(content)
    if command:
        said = finished.voxloom(*command, ok=command == ["status"])
        assert f"asr/{name} is damaged. Run `snakemake`, which makes it again." in said
    assert trained_from(finished.snakemake("evaluate"), "asr") is None
    assert path.read_bytes() == whole


def test_status_names_damaged_notes_and_shows_the_rest(finished):
    paths = finished.paths("asr")
    paths.pace.write_text("[]")
    paths.verdict.write_text("")
    paths.metrics.write_bytes(b"\xff\n")
    said = finished.voxloom("status")
    assert said.count("is damaged. Delete it") == 3 and "asr, test: WER" in said
