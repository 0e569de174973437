"""What an edit reruns, what a run announces, and what is never lost."""

import csv
import dataclasses
import json
import os
import resource
import shutil
import sys
from pathlib import Path

import filelock
import pytest
import soundfile
from lhotse import CutSet

from support.original_vits import NARROW, Original
from support.small_project import RATE, SmallProject, announced, clip, keeping_time, trained_from
from support.untrained import saved
from support.workspace import ROOT, experiment, jobs
from voxloom.config.presets import Budget
from voxloom.data.cuts import read_cuts
from voxloom.families.vits.original import import_checkpoint
from voxloom.project.inputs import training_job
from voxloom.project.loading import frozen
from voxloom.training.checkpoints import load_tensors, save_tensors
from voxloom.util.files import read_json, remove, write_tsv
from voxloom.workflow.records import Effort

pytestmark = pytest.mark.xdist_group("reruns")


@pytest.fixture(scope="module")
def _finished(tmp_path_factory):
    made = SmallProject.create(tmp_path_factory.mktemp("reruns") / "project")
    made.config["experiments"]["asr"]["augment"] = [{"noise": "noise"}]
    made.snakemake()
    return made


@pytest.fixture
def finished(_finished, tmp_path):
    """With no `.snakemake/`, which nothing may depend on."""
    made = _finished.copied(tmp_path / "project")
    remove(made.folder / ".snakemake")
    made.asr = made.config["experiments"]["asr"]
    return made


@pytest.fixture
def new(tmp_path):
    return SmallProject.create(tmp_path / "new")


def files_in(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def texts(project, corpus="digits"):
    manifests = project.results.glob(f"corpora/{corpus}/*.jsonl.gz")
    return sorted((cut.text, cut.speaker) for cut in read_cuts(*manifests))


# Nothing lost


def test_a_change_of_family_sets_every_stage_aside(new):
    saved("codec", new.folder / "saved" / "codec")
    for split in "train", "valid", "test":
        new.write_rows(split, [[audio, "one two"] for audio, _ in new.rows(split)])
    kept = set()
    for model in "valle", "vits", "valle":
        new.config["experiments"] = {"voice": experiment(model, augment=[], train={"steps": 1})}
        output = new.snakemake("train")
        assert new.checkpoints() >= kept
        kept = new.checkpoints()
    assert len(kept) == 3 and trained_from(output, "voice/ar") is None, "its old run is taken back"
    assert list(new.results.glob("experiments/voice/set-aside/*/checkpoints/step-*"))


def test_clean_removes_only_unused_data_that_voxloom_wrote(finished):
    raw = shutil.copytree(finished.folder / "data", finished.results / "prepared" / "raw")
    (old,) = finished.results.glob("prepared/digits/fbank*/train/noise-*")
    (old / "notes.txt").write_text("mine")
    running, before = frozen(finished.project), files_in(raw)
    finished.asr["augment"] = []
    finished.snakemake_command()
    run = finished.paths("asr")
    run.settings.write_text(json.dumps(running))
    with filelock.FileLock(run.lock):
        assert "All prepared data is in use" in finished.voxloom("clean", "--delete")
    output = finished.voxloom("clean", "--delete")
    assert "were removed" in output and "prepared/raw" in output
    assert [path.name for path in old.iterdir()] == ["notes.txt"] and files_in(raw) == before


def test_a_new_model_leaves_exports_and_the_users_files(finished):
    model = finished.project.paths.model("asr")
    (model / "onnx").mkdir()
    for name in "onnx/model.onnx", "README.md":
        (model / name).write_text("mine")
    finished.asr["tokens"] = {"type": "char"}
    assert "Export it again" in finished.snakemake("train")
    assert (model / "onnx/model.onnx").exists() and (model / "README.md").exists()
    assert not (model / "tokenizer.model").exists()


def test_a_dry_run_and_status_change_no_result(finished):
    next(finished.results.glob("prepared/digits/fbank*/valid/original/*.h5")).unlink()
    (finished.folder / "data/train.csv").touch()
    before = files_in(finished.results)
    assert jobs(finished.snakemake("-n"))["features"] == 1
    finished.voxloom("status")
    after = files_in(finished.results)
    assert after == before


def test_a_killed_jobs_partial_files_are_removed(finished):
    dead, alive = (
        finished.results / "corpora/digits" / f".train.jsonl.gz.{pid}.partial"
        for pid in (2**22 + 1, os.getpid())
    )
    for path in dead, alive:
        path.write_text("half")
    finished.snakemake()
    assert alive.exists() and not dead.exists()


@pytest.mark.parametrize("room", [100, 300_000, 700_000])
def test_a_full_disk_in_features_is_a_message(new, room):
    """A limit on the size of files fails each write as a full disk does."""
    new.config["experiments"]["asr"] = experiment(
        "codec", augment=[], features={"sample_rate": 48000}
    )
    new.snakemake("manifests")
    (store,) = new.project.stores_of("asr", "train")
    command = new.job_command("features", *store.name, "1-of-1")
    limit = (
        f"import resource, runpy; resource.setrlimit({resource.RLIMIT_FSIZE}, ({room + 2000},) * 2)"
    )
    process = new.start(
        [sys.executable, "-c", f"{limit}; runpy.run_module('voxloom')", *command[3:]]
    )
    output = process.communicate()[0]
    assert process.returncode == 1 and "File too large" in output and "Traceback" not in output
    assert not list(new.results.rglob("*.partial"))


# Nothing stale


def test_an_edit_that_keeps_the_old_time_is_noticed_even_behind_a_brace(new):
    table = (new.folder / "data/test.csv").rename(new.folder / "data/{test}.csv")
    new.config["corpora"]["digits"]["splits"]["test"] = "data/{test}.csv"
    new.snakemake("manifests")
    word = table.read_text().splitlines()[1].split(",")[1][:3]
    with keeping_time(table):
        table.write_text(table.read_text().replace(f",{word}", ",xyz", 1))
    assert jobs(new.snakemake("manifests"))["import_corpus"] == 1
    assert any(text.startswith("xyz") for text, _ in texts(new))


def test_an_edited_transcript_in_a_linked_folder_is_noticed(new):
    for speaker in "12":
        chapter = new.folder / "elsewhere" / speaker / "7"
        chapter.mkdir(parents=True)
        for number in range(3):
            soundfile.write(
                chapter / f"{speaker}-7-{number}.flac", clip(f"train-0{speaker}{number}"), RATE
            )
        (chapter / f"{speaker}-7.trans.txt").write_text(
            "".join(f"{speaker}-7-{number} ONE\n" for number in range(3))
        )
        (new.folder / "libri").mkdir(exist_ok=True)
        (new.folder / "libri" / speaker).symlink_to(chapter.parent)
    new.config = {"corpora": {"digits": {"format": "librispeech", "path": "libri"}}}
    new.snakemake("manifests")
    with keeping_time(chapter / "2-7.trans.txt") as path:
        path.write_text(path.read_text().replace("ONE", "TWO"))
    new.snakemake("manifests")
    assert texts(new) == [("ONE", "1")] * 3 + [("TWO", "2")] * 3
    shutil.rmtree(chapter)
    new.snakemake("manifests")
    assert texts(new) == [("ONE", "1")] * 3


def test_a_deleted_and_a_new_list_are_noticed(new):
    (kaldi := new.folder / "kaldi").mkdir()
    rows = list(enumerate(new.rows("train")))
    (kaldi / "wav.scp").write_text("".join(f"u{number} data/{row[0]}\n" for number, row in rows))
    (kaldi / "text").write_text("".join(f"u{number} one\n" for number, _ in rows))
    new.config = {"corpora": {"digits": {"format": "kaldi", "path": "kaldi"}}}
    for speaker in "ann", "", "bo":
        (kaldi / "utt2spk").write_text("".join(f"u{number} {speaker}\n" for number, _ in rows))
        if not speaker:
            (kaldi / "utt2spk").unlink()
        new.snakemake("manifests")
        assert set(texts(new)) == {("one", speaker)}


def test_replaced_audio_gets_new_features(finished):
    audio = finished.folder / "data" / finished.rows("valid")[0][0]
    (archive,) = finished.results.glob("prepared/digits/fbank*/valid/original/*.h5")
    before = archive.read_bytes()
    with keeping_time(audio):
        soundfile.write(audio, clip("train-200"), RATE)
    output = finished.snakemake("evaluate")
    assert f"because data/audio/{audio.name} changed" in output
    assert archive.read_bytes() != before


def test_replaced_test_audio_is_scored_again_with_no_training(finished):
    audio = finished.folder / "data" / finished.rows("test")[0][0]
    with keeping_time(audio):
        soundfile.write(audio, clip("train-200"), RATE)
    output = finished.snakemake("evaluate")
    assert f"test will be scored again, because data/audio/{audio.name} changed" in output
    assert "decode" in jobs(output) and "train_asr" not in jobs(output)


def test_other_noise_of_the_same_size_restarts_training(finished):
    with keeping_time(finished.folder / "noise" / "hum.wav"):
        finished.write_noise(1)
    output = finished.snakemake("train")
    assert "because noise changed" in announced(output)["asr"] and trained_from(output, "asr") == 0
    assert "because its noise or impulse responses changed" in output


def test_other_first_weights_restart_training(finished):
    start = shutil.copytree(finished.project.paths.model("asr"), finished.folder / "start")
    finished.asr["train"]["init_from"] = "start"
    finished.snakemake("train")
    with keeping_time(start / "model.safetensors") as path:
        weights = load_tensors(path)[0]
        save_tensors(path, weights | {"ctc.bias": weights["ctc.bias"] + 1}, {})
    output = finished.snakemake("train")
    assert trained_from(output, "asr") == 0 and "the weights that it starts from changed" in output


def test_turning_early_stop_off_goes_on(finished):
    finished.asr["train"] |= {"lr": 1e-30, "steps": 8, "patience": 1, "early_stop": True}
    finished.snakemake("train")
    assert finished.paths("asr").saved_steps()[-1] == 4
    finished.asr["train"]["early_stop"] = False
    assert announced(finished.snakemake("train")) == {"asr": "training resumes at step 4"}
    assert finished.paths("asr").saved_steps()[-1] == 8


def test_a_moved_project_reruns_nothing_and_its_cuts_follow(finished, tmp_path):
    finished.snakemake()
    finished.move(tmp_path / "elsewhere")
    for path in (finished.folder / "data").rglob("*"):
        path.touch()
    assert "Nothing to be done" in finished.snakemake("-n")
    assert "Nothing to be done" in finished.snakemake()
    (stored,) = finished.results.glob("prepared/digits/fbank*/valid/original/*.jsonl.gz")
    assert CutSet.from_file(stored)[0].load_features().shape == (200, 16)
    cut = CutSet.from_file(finished.results / "corpora/digits/test.jsonl.gz")[0]
    assert cut.recording.sources[0].source.startswith(str(finished.folder))
    finished.results.rename(finished.folder / "kept")
    finished.config["output"] = "kept"
    assert "Nothing to be done" in finished.snakemake()


def test_a_renamed_experiment_takes_its_run_along(finished):
    finished.config["experiments"] = {"final": finished.asr}
    output = finished.snakemake("train")
    assert announced(output) == {
        "final": "training is kept, finished at step 4, from the run of asr"
    }
    assert jobs(output) == {
        "reuse_final": 1,
        "average": 1,
        "search": 1,
        "train": 1,
    }
    assert finished.losses("final") == finished.losses("asr")


def test_a_new_releases_presets_leave_a_run_alone(finished, monkeypatch):
    monkeypatch.chdir(finished.folder)
    finished.asr |= {"train": {"steps": 2}, "augment": []}
    finished.snakemake("train")
    before = training_job(finished.project, "asr", "")
    family = finished.project.experiments["asr"].family
    other = dataclasses.replace(family.presets["tiny"], budget=Budget(9, 1, (5, 5), (3, 3)))
    monkeypatch.setitem(family.presets, "tiny", other.under({"train": {"lr": 0.1}}))
    monkeypatch.setattr("voxloom.training.job.WARMUP_SHARE", 0.9)
    assert "Nothing to be done" in finished.snakemake("train")
    after = training_job(finished.project, "asr", "")
    assert (after.settings, after.auto) == (before.settings, before.auto)
    finished.config["seed"] = 1
    assert finished.project.experiments["asr"].train.lr == 0.1, "a new run gets the new preset"


def test_old_scores_are_marked_and_the_cause_is_named(finished):
    finished.asr["train"]["lr"] = 0.001
    said = "training restarts from step 0, because train.lr changed from 0.003 to 0.001"
    assert announced(finished.snakemake("-n")) == {"asr": said}
    status = finished.voxloom("status")
    assert status.startswith(f"asr: {said}\n") and "out of date: asr, test: WER" in status
    finished.voxloom("report")
    assert (
        "<strong>out of date</strong>: train.lr changed"
        in finished.project.paths.report.read_text()
    )
    finished.snakemake("train")
    assert "out of date: asr, test" in finished.voxloom("status"), "until it is scored again"

    del finished.asr["train"]["lr"]
    output = finished.snakemake()
    assert "from results/experiments/asr/set-aside/1-" in announced(output)["asr"]
    assert trained_from(output, "asr") is None and "out of date" not in finished.voxloom("status")
    assert "out of date" not in finished.project.paths.report.read_text()


def test_a_queued_job_runs_with_the_config_that_it_was_submitted_with(finished, monkeypatch):
    """A cluster job starts its own Snakemake, which reads the Snakefile again."""
    (submitted,) = finished.results.glob("settings/*.json")
    monkeypatch.setenv("VOXLOOM_SETTINGS", str(submitted.relative_to(finished.folder)))
    (finished.folder / "config.yaml").write_text("half: [edited")
    scores = finished.project.paths.scores("asr", "test")
    scores.unlink()
    inner = ["--mode", "remote", "--force", "--target-jobs", "score:experiment=asr,split=test"]
    finished.run([sys.executable, "-m", "snakemake", *inner, "--cores", "1"])
    assert read_json(scores)["utterances"] == 2


def test_the_user_chooses_to_go_on_when_rows_change(finished):
    finished.write_rows(
        "train", [[audio, text.replace("e", "q")] for audio, text in finished.rows("train")]
    )
    assert "on_new_data: continue" in announced(finished.snakemake("-n"))["asr"]
    symbols = (finished.project.paths.model("asr") / "tokens.txt").read_text()
    finished.asr["train"] |= {"on_new_data": "continue", "steps": 6}
    output = finished.snakemake("train")
    assert announced(output) == {"asr": "training resumes at step 4, with the data as it is now"}
    assert trained_from(output, "asr") == 4 and "cannot spell q" in output
    assert (finished.project.paths.model("asr") / "tokens.txt").read_text() == symbols
    assert "Nothing to be done" in finished.snakemake("-n", "train")


def test_forcing_a_target_redoes_its_real_work(finished):
    assert jobs(finished.snakemake("-R", "evaluate")) == {
        "decode": 2,
        "score": 2,
        "evaluate": 1,
        "write_report": 1,
    }
    output = finished.snakemake("train", "-R", "train")
    assert announced(output) == {"asr": "training restarts from step 0, because it is forced"}
    assert trained_from(output, "asr") == 0 and list(finished.paths("asr").set_aside.iterdir())
    output = finished.snakemake("train", "-R", "prepare")
    assert "computed the features of original" in output and trained_from(output, "asr") is None


def test_a_dry_run_looks_at_a_bounded_number_of_files_and_says_so(finished, monkeypatch):
    monkeypatch.setattr(Effort, "quick", lambda: Effort(files=3, bytes=10**6))
    soundfile.write(
        finished.folder / "data" / finished.rows("train")[-1][0], clip("train-200"), RATE
    )
    assert "6 corpus files unchecked" in finished.snakemake("-n", "manifests")
    assert jobs(finished.snakemake("manifests"))["import_corpus"] == 1


# Nothing misread


def test_an_id_that_starts_with_a_minus_joins_and_a_formula_stays_text(tmp_path):
    cells = ["-0Ab_x-12", "-5 degrees", "-SUM(A1)", "-2+3", "=1", "-cmd|' /c x'!A1"]
    write_tsv(tmp_path / "t.tsv", ["id"], [[cell] for cell in cells])
    with (tmp_path / "t.tsv").open() as file:
        found = [row["id"] for row in csv.DictReader(file, delimiter="\t")]
    assert found == [*cells[:2], *(f"'{cell}" for cell in cells[2:])]


def test_an_output_may_be_the_working_directory(new):
    voice = ROOT / "tests/stored/1/vits"
    said = ["synthesize", voice, "--text", "two", "--speaker", "bo", "--output"]
    assert "folder" in new.voxloom(*said, ".", ok=False)
    new.voxloom(*said, "a.mp3")
    assert soundfile.info(new.folder / "a.mp3").format == "MP3"
    new.config["output"] = "."
    new.snakemake("evaluate")
    assert (new.folder / "experiments/asr/eval/test.json").exists()
    assert "Nothing to be done" in new.snakemake("evaluate")


def test_a_checkpoint_is_imported_into_the_working_directory(tmp_path, monkeypatch):
    Original(tmp_path, 0, **NARROW).imported()
    (here := tmp_path / "empty").mkdir()
    monkeypatch.chdir(here)
    files = (tmp_path / name for name in ("config.json", "symbols.py"))
    import_checkpoint(tmp_path / "G_1000.pth", Path(), *files)
    assert Path("model.yaml").is_file()
