"""The whole chain under Snakemake: what it makes, what it reruns, and how it fails."""

import csv
import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import yaml
from lhotse import CutSet, Fbank
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from support.workspace import ROOT, Workspace, experiment, jobs
from voxloom.families.spec import ModelSpec
from voxloom.project.references import download
from voxloom.project.sweeps import expand
from voxloom.training.checkpoints import load_tensors
from voxloom.training.metrics import read_metrics
from voxloom.util.errors import VoxloomError
from voxloom.util.files import read_json, remove

AFTER_DECODING = {"decode": 2, "score": 2, "write_report": 1}
AFTER_TRAINING = {"train_asr": 1, "average": 1, **AFTER_DECODING}
pytestmark = [pytest.mark.long, pytest.mark.xdist_group("workflow")]


@pytest.fixture(scope="module")
def _finished(tmp_path_factory):
    root = tmp_path_factory.mktemp("finished")
    made = Workspace.create(root / "项目 one")
    table = made.folder / "sample" / "test.csv"
    table.write_text(
        table.read_text("utf-8") + "=1+1 <script>,audio/test-009.opus,<script>two,x,en\n", "utf-8"
    )
    made.output = made.snakemake()
    shutil.copytree(made.folder, root / "backup", symlinks=True)
    return made


@pytest.fixture
def finished(_finished, workspace_class):
    """Put back at the same path for each test, because manifests hold absolute paths."""
    shutil.rmtree(_finished.folder)
    shutil.copytree(_finished.folder.parent / "backup", _finished.folder, symlinks=True)
    return workspace_class(_finished.folder, json.loads(json.dumps(_finished.config)))


def contents(folder):
    """Every result that is not a log or a timing."""
    varying = {
        "logs",
        "settings",
        "speed",
        "tensorboard",
        ".live",
        "metrics.jsonl",
        "train.log",
        "stderr.log",
    }
    return {
        str(path.relative_to(folder)): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and not varying & set(path.relative_to(folder).parts)
    }


def test_the_results_keep_the_contract(_finished, finished):
    assert 'Corpus "digits": 0 of 39 rows rejected' in _finished.output
    assert "[asr] step 12/12" in _finished.output and "finish in" in _finished.output
    assert "asr, test: WER" in _finished.output and "results/report.html" in _finished.output
    run = finished.results / "experiments" / "asr"
    rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    shared = {"step", "split", "loss", "ctc", "attention"}
    assert shared | {"lr", "audio_seconds_per_second", "padding", "data_wait"} <= set(rows[0])
    assert rows[-1]["split"] == "valid" and shared <= set(rows[-1])
    board = EventAccumulator(str(run / "tensorboard")).Reload()
    logged = [row["ctc"] for row in rows if row["split"] == "train"]
    assert [point.value for point in board.Scalars("ctc/train")] == pytest.approx(logged)

    scores = read_json(run / "eval" / "test.json")
    with (run / "eval" / "test.tsv").open(encoding="utf-8") as file:
        header, *table = csv.reader(file, delimiter="\t")
    assert header == ["id", "reference", "hypothesis", "speaker", "corpus", "literal"]
    assert scores["utterances"] == len(table) == 5 and scores["rejected"] == 0
    assert table[-1][0] == "'=1+1 <script>"
    report = (finished.results / "report.html").read_text("utf-8")
    assert (
        "1+1 <script" not in report and "&lt;script&gt;" in report and "http" not in report[:1500]
    )


def test_stock_lhotse_opens_manifests_and_features(finished):
    cuts = CutSet.from_file(finished.results / "corpora" / "digits" / "train.jsonl.gz")
    stored = {
        cut.id: cut
        for path in finished.results.glob("prepared/digits/fbank*/train/*/*.jsonl.gz")
        for cut in CutSet.from_file(path)
    }
    assert len(stored) == 2 * len(list(cuts)) == 60
    assert all(name.startswith("train-") for name in stored)
    for cut in cuts:
        wanted = Fbank().extract(cut.load_audio(), 16000)
        np.testing.assert_allclose(stored[cut.id].load_features(), wanted, atol=0.02)


def test_a_second_run_does_nothing_even_with_other_resources(finished):
    assert "Nothing to be done" in finished.snakemake()
    finished.config["experiments"]["asr"]["train"] |= {
        "devices": 2,
        "precision": "bf16",
        "log_every": 7,
    }
    assert "Nothing to be done" in finished.snakemake()


@pytest.mark.forks
def test_a_decoding_setting_reruns_only_decoding_and_what_follows(finished):
    finished.config["experiments"]["asr"]["decode"] = {"method": "greedy"}
    assert jobs(finished.snakemake()) == {"search": 1, **AFTER_DECODING}
    del finished.config["experiments"]["asr"]["decode"]
    assert jobs(finished.snakemake("-n")) == {"search": 1, **AFTER_DECODING}


def test_a_learning_rate_keeps_all_prepared_data(finished):
    finished.config["experiments"]["asr"]["train"]["lr"] = 1e-4
    assert jobs(finished.snakemake("-n")) == AFTER_TRAINING


@pytest.mark.forks
def test_one_more_copy_computes_only_that_copy(finished):
    before = {path: path.stat().st_mtime_ns for path in finished.results.rglob("*.h5")}
    finished.config["experiments"]["louder"] = experiment(augment=[{"speed": 0.9}, {"volume": 2}])
    assert jobs(finished.snakemake("prepare")) == {"augmented_copies": 2, "filter": 1, "prepare": 1}
    assert all(path.stat().st_mtime_ns == then for path, then in before.items())
    new = set(finished.results.rglob("*.h5")) - set(before)
    assert len(new) == 2 and all(path.parent.name.startswith("volume-") for path in new)
    assert "train_asr" not in jobs(finished.snakemake("-n"))


@pytest.mark.forks
def test_an_edited_table_is_a_change_for_its_own_split(finished):
    test, train = (finished.folder / "sample" / f"{split}.csv" for split in ("test", "train"))
    test.write_text(test.read_text("utf-8") + "new,audio/test-010.opus,one two,x,en\n", "utf-8")
    ran = jobs(finished.snakemake())
    assert ran.keys() == {
        *("import_corpus", "rejected", "check_corpus", "manifest"),
        *("list_utterances", "decode", "score", "write_report"),
    }
    assert set(ran.values()) == {1}
    assert read_json(finished.results / "experiments/asr/eval/test.json")["utterances"] == 6
    assert "Nothing to be done" in finished.snakemake("-n")
    train.write_text(train.read_text("utf-8") + "new,audio/train-100.opus,one two,x,en\n", "utf-8")
    assert jobs(finished.snakemake("-n")).items() >= AFTER_TRAINING.items()


@pytest.mark.forks
def test_the_number_of_shards_does_not_change_the_training(finished):
    finished.config["corpora"]["digits"]["shards"] = 3
    output = finished.snakemake("results/experiments/asr/metrics.jsonl")
    assert jobs(output)["augmented_copies"] == 3 and "is trained already" in output


STAGE_RESULTS = {
    "import_corpus": "prepared/digits/imported",
    "manifest": "corpora/digits/*.jsonl.gz",
    "rejected": "corpora/digits/rejected.tsv",
    "augmented_copies": "prepared/digits/fbank*/train/speed*",
    "features": "prepared/digits/fbank*/valid/original/*.h5",
    "tokens": "prepared/+tokens",
    "filter": "prepared/+indexes",
    "train_asr": "experiments/asr/checkpoints",
    "average": "experiments/asr/model",
    "decode": "experiments/asr/decoded",
    "score": "experiments/asr/eval/test.*",
    "write_report": "report.html",
}


@pytest.mark.parametrize(
    "rules",
    [list(STAGE_RESULTS), *(pytest.param([r], marks=pytest.mark.slow) for r in STAGE_RESULTS)],
    ids="+".join,
)
def test_a_deleted_result_comes_back_with_the_same_bytes(finished, rules):
    before, metrics = contents(finished.results), finished.paths("asr").metrics
    timed = read_metrics(metrics)
    for path in [path for rule in rules for path in finished.results.glob(STAGE_RESULTS[rule])]:
        remove(path)
    assert contents(finished.results).keys() != before.keys()
    assert jobs(finished.snakemake()).keys() >= set(rules)
    if "train_asr" in rules:  # the report draws the throughput, so give it the first run's
        rows, speed = read_metrics(metrics), "audio_seconds_per_second"
        for row, first in zip(rows, timed, strict=True):
            if speed in row:
                row[speed] = first[speed]
        metrics.write_text("".join(json.dumps(row) + "\n" for row in rows))
        remove(finished.results / "report.html")
        assert jobs(finished.snakemake()) == {"write_report": 1}
    after = contents(finished.results)
    assert [name for name in before | after if before.get(name) != after.get(name)] == []


def test_a_printed_command_can_be_pasted(finished):
    target = "results/experiments/asr/eval/test.json"
    before = (finished.folder / target).read_bytes()
    output = finished.snakemake("-np", "--force", target)
    (finished.folder / target).unlink()
    command = next(line for line in output.splitlines() if "job score" in line)
    finished.run(["sh", "-c", command.removeprefix("Shell command: ")])
    assert (finished.folder / target).read_bytes() == before


def test_transcribe_takes_a_moved_model_and_any_audio(finished, tmp_path):
    model = shutil.move(finished.results / "experiments/asr/model", tmp_path / "moved")
    shutil.rmtree(finished.results)
    soundfile.write(finished.folder / "wide.flac", np.zeros((44100, 2)), 44100, "PCM_24")
    soundfile.write(finished.folder / "blip.wav", np.zeros(10), 8000)
    files = ["sample/audio/test-000.opus", "gone.wav", "wide.flac", "blip.wav"]
    lines = finished.voxloom("transcribe", model, *files, ok=False).splitlines()
    assert [line.partition("\t")[0] for line in lines if "\t" in line] == [files[0], *files[2:]]
    assert lines[1].startswith("gone.wav: missing audio")
    assert "needs whole utterances" in finished.voxloom(
        "transcribe", "--streaming", model, files[0], ok=False
    )
    assert "not a saved model" in finished.voxloom("transcribe", "sample", files[0], ok=False)


def test_a_dry_run_imports_no_torch_and_writes_no_result(workspace):
    command = workspace.snakemake_command("-n")
    output = workspace.run([command[0], "-X", "importtime", *command[1:]])
    imported = {line.rpartition("|")[2].strip() for line in output.splitlines()}
    assert "voxloom.project.project" in imported and not imported & {"torch", "lhotse"}
    assert jobs(output)["train_asr"] == 1 and not workspace.results.exists()


def test_configfile_replaces_config_yaml_and_manifests_need_no_experiment(workspace):
    other = {
        "output": "elsewhere",
        "corpora": {"all": {"format": "table", "path": "sample/train.csv"}},
    }
    (workspace.folder / "other.yaml").write_text(yaml.safe_dump(other))
    output = workspace.snakemake("manifests", "--configfile", "other.yaml")
    assert "held out from train" in output and not workspace.results.exists()
    folder = workspace.folder / "elsewhere" / "corpora" / "all"
    splits = [
        set(CutSet.from_file(folder / f"{s}.jsonl.gz").ids) for s in ("train", "valid", "test")
    ]
    assert all(splits) and sum(map(len, splits)) == len(set.union(*splits)) == 30


@pytest.mark.parametrize(
    "example", sorted((ROOT / "examples").glob("*.yaml")), ids=lambda p: p.name
)
@pytest.mark.forks
def test_the_examples_dry_run_before_their_data_exists(workspace, example):
    experiments = expand(yaml.safe_load(example.read_text()))["experiments"].values()
    for reference in {
        settings["pretrained"] for settings in experiments if "/" in settings.get("pretrained", "")
    }:
        try:
            download(reference, with_weights=False)
        except VoxloomError:
            pytest.skip(f"needs {reference} from the model hub")
    output = workspace.snakemake("-n", "--configfile", f"examples/{example.name}")
    has_data = "sample/train.csv" in example.read_text()
    assert has_data or "A real run would stop here" in output or "download" in jobs(output)
    assert sum(jobs(output).get(rule, 0) for rule in ("average", "select_model")) == sum(
        settings.get("train") is not False for settings in experiments
    )


def test_a_missing_recogniser_stops_the_run_before_its_training(workspace):
    workspace.config["experiments"] = {"tts": experiment("vits", decode={"recognizer": "a/b/c"})}
    assert "a/b/c is no folder, and no hub name" in workspace.snakemake(ok=False)


def test_a_typo_and_a_missing_folder_stop_before_any_job(workspace):
    workspace.config["experiments"]["asr"]["train"]["stepz"] = 5
    output = workspace.snakemake(ok=False)
    assert '`experiments.asr.train.stepz` is not a setting. Did you mean "steps"?' in output
    workspace.config["experiments"]["asr"] = experiment(augment=[{"noise": "hum"}])
    assert "`augment` names hum, which is not a folder" in workspace.snakemake(ok=False)
    workspace.config["corpora"]["digits"] = {"format": "an4", "path": "data/an4"}
    assert 'Corpus "digits": data/an4 does not exist' in workspace.snakemake(ok=False)
    assert not workspace.results.exists()


def test_corrupt_audio_is_named_last_and_noticed_once_mended(workspace):
    clips = [workspace.folder / "sample" / "audio" / f"train-00{n}.opus" for n in (1, 2)]
    whole = clips[0].read_bytes()
    for clip in clips:
        clip.write_bytes(b"not audio at all")
    last = workspace.snakemake("manifests", ok=False).strip().splitlines()[-1]
    assert last.startswith('Corpus "digits": 2 of 38 rows rejected (5.3%), over the `max_rejected`')
    assert "sample/train.csv, line 3: unreadable audio: sample/audio/train-001.opus" in last
    rejected = workspace.results / "corpora" / "digits" / "rejected.tsv"
    assert len(rejected.read_text().splitlines()) == 3

    clips[0].write_bytes(whole)
    assert "1 of 38 rows rejected (2.6%)" in workspace.snakemake("manifests")
    header, row = (line.split("\t") for line in rejected.read_text().splitlines())
    assert header == ["id", "source", "reason"] and row[:2] == [
        "train-002",
        "sample/train.csv, line 4",
    ]


@pytest.mark.forks
def test_two_corpora_and_fine_tuning_on_new_tokens(finished):
    rows = [f"audio/train-{n}.opus,quiz {n % 7}" for n in range(100, 112)]
    (finished.folder / "sample" / "more.csv").write_text("\n".join(["audio,text", *rows]))
    finished.config["corpora"]["more"] = {"format": "table", "path": "sample/more.csv", "shards": 1}
    start = {"init_from": str(finished.results / "experiments/asr/model"), "steps": 1, "lr": 1e-9}
    finished.config["experiments"]["tuned"] = experiment(
        corpus=["digits", "more"], tokens={"type": "char"}, train=start
    )
    output = finished.snakemake("results/experiments/tuned/eval/test.tsv")
    assert "tokens or speakers are new" in output and "train_asr" not in jobs(output)
    table = (finished.results / "experiments/tuned/eval/test.tsv").read_text("utf-8")
    assert "\ndigits/test-000\t" in table and "\nmore/audio/train-" in table

    folders = [finished.project.paths.model(name) for name in ("asr", "tuned")]
    old, new = (load_tensors(folder / "model.safetensors")[0] for folder in folders)
    before, after = (ModelSpec.load(folder).tokenizer.symbols for folder in folders)
    assert "q" in after and "q" not in before and before.index("三") != after.index("三")
    assert new["ctc.weight"][after.index("三")].allclose(
        old["ctc.weight"][before.index("三")], atol=1e-6
    )
    assert all(new[key].allclose(old[key], atol=1e-6) for key in old if key.startswith("encoder."))


def test_each_experiment_runs_its_own_training(finished):
    finished.config["experiments"]["later"] = experiment("transducer")
    output = finished.snakemake("-np", "--forcerun", "train_asr")
    assert sorted(re.findall(r"job train \S+ (\S+)", output)) == ["asr", "later"]


def test_init_refuses_to_overwrite(workspace):
    assert "already has Snakefile" in workspace.voxloom("init", ".", ok=False)


def test_the_wheel_carries_a_whole_project(tmp_path, monkeypatch):
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    shutil.unpack_archive(wheel, tmp_path / "site", "zip")
    init = [sys.executable, "-m", "voxloom", "init", tmp_path / "made"]
    subprocess.run(init, cwd=tmp_path / "site", check=True)
    for name in "Snakefile", "slurm/cluster.yaml", "sample/train.csv":
        assert (tmp_path / "made" / name).read_bytes() == (ROOT / name).read_bytes()
    for name in "evaluation/report/page.html", "migrate/format1_presets.json":
        assert (tmp_path / "site" / "voxloom" / name).exists()
    with (tmp_path / "made" / "Snakefile").open("a") as snakefile:
        snakefile.write("\nprint(RULES)\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    output = Workspace(tmp_path / "made", {}).run([sys.executable, "-m", "snakemake", "-n"])
    assert f"{tmp_path}/site/voxloom/workflow/rules/main.smk" in output and jobs(output)["score"]
