"""Node types and retries: by themselves, in a dry run, and on a real Slurm."""

import os
import re
import shutil
import sys
from collections import defaultdict

import pytest
import yaml

from support.small_project import SmallProject
from support.training import PLAIN
from support.untrained import saved
from support.workspace import ROOT, experiment
from voxloom.config.cluster import NodeType
from voxloom.config.paths import RunPaths
from voxloom.launch.supervisor import parse_time_left
from voxloom.project.loading import frozen
from voxloom.training.metrics import read_metrics
from voxloom.training.run_record import RunRecord
from voxloom.util.errors import VoxloomError
from voxloom.util.files import read_json, write_json, write_text
from voxloom.workflow import time_limits
from voxloom.workflow.graph import Graph
from voxloom.workflow.resources import TrainingRetries

NODE = {"cpus": 2, "memory_gb": 30, "time_limit_hours": 8}
BIG = NODE | {"partition": "big", "gpu_model": "a100", "gpus": 2, "price_per_hour": 8}
CLUSTER = {
    "nodes": {
        "cpu": NODE | {"partition": "cpu"},
        "small": NODE | {"partition": "small", "gpu_model": "t4", "gpus": 1},
        "big": BIG,
        "spot": BIG | {"partition": "spot", "gpu_model": "v100-32"},
    },
    "rules": {"prepare": "cpu", "decode": "small", "train": "big"},
}
needs_slurm = pytest.mark.skipif(
    not os.environ.get("CI") and (os.geteuid() or not shutil.which("sbatch")),
    reason="needs root, and Debian's slurmctld, slurmd, slurm-client and munge",
)


def on_the_test_cluster(site, cluster):
    (site.folder / "profiles/slurm/cluster.yaml").write_text(yaml.safe_dump(cluster))
    profile = site.folder / "profiles/slurm/config.yaml"
    text = profile.read_text().replace("# slurm-", "slurm-")  # it has no accounting
    profile.write_text(text.replace("status-checks: 5", "status-checks: 1"))


def requested(output):
    return dict(re.findall(r"^(?:local)?rule (\S+):.*?resources: (.*?)$", output, re.M | re.S))


def test_devices_spill_evenly_onto_nodes():
    node = NodeType(**BIG | {"gpus": 8})
    assert [node.spread(n) for n in (1, 8, 12, 16)] == [(1, 1), (1, 8), (2, 6), (2, 8)]
    with pytest.raises(VoxloomError, match="Use 10 or 12"):
        node.spread(11)


def test_slurms_time_left():
    texts = "0:59", "1:02:03", "2-00:00:01\n", "UNLIMITED", "NOT_SET"
    assert [parse_time_left(text) for text in texts] == [59, 3723, 172801, None, None]


def attempts(folder, endings):
    """Whether each failed attempt is retried, and the doublings of memory at the end."""
    run = RunPaths(folder)
    retries, answers = TrainingRetries(run), []
    for outcome, step in endings:
        if outcome:
            write_json(run.ending, {"outcome": outcome})
        if step:
            write_text(run.checkpoint(step), "")
        answers.append(retries.record_failure())
    return answers, retries.doublings


def test_a_training_is_resubmitted_while_its_checkpoint_advances(tmp_path):
    assert attempts(tmp_path / "a", [("paused", step) for step in range(1, 51)]) == ([True] * 50, 0)
    assert attempts(tmp_path / "b", [("failed", 0)] * 3) == ([True, True, False], 0)
    assert attempts(tmp_path / "c", [("paused", 5)] * 4) == ([True, True, True, False], 0)
    assert attempts(tmp_path / "d", [("memory", 0), (None, 0)]) == ([True, True], 2)
    assert attempts(tmp_path / "e", [("hopeless", 7)]) == ([False], 0)


def test_a_training_that_ran_out_of_time_asks_for_more(tmp_path):
    for outcome, least in ("paused", 80), (None, 80), ("failed", 0):
        retries = TrainingRetries(RunPaths(tmp_path))
        retries.minutes = 40
        if outcome:
            write_json(retries.run.ending, {"outcome": outcome})
        assert retries.record_failure() and retries.least_minutes == least


def failing(workspace, rule, command, settings=""):
    """Runs `command` in the rule's place, on this machine but with a cluster's retries. Returns how
    often it was tried. Snakemake takes `session.voxloom` as the start of each job's command."""
    workspace.config["cluster"] = CLUSTER
    script = workspace.folder / "job.sh"
    real = f'exec {sys.executable} -m voxloom "$@"'
    script.write_text(f'[ "$2" = {rule} ] || {real}\necho >> tries\n{command}\nexit 1\n')
    with (workspace.folder / "Snakefile").open("a") as snakefile:
        snakefile.write(f'\nsession.voxloom = "sh job.sh"\n{settings}')
    flags = "--default-resources=on_slurm=1", "--retries=1", "--cores=1"
    workspace.snakemake("train", *flags, ok=False)
    return len((workspace.folder / "tries").read_text())


@pytest.mark.parametrize(("note", "tries"), [("other.unfit", 2), ("import_corpus.unfit", 1)])
def test_a_job_on_an_unfit_node_is_not_submitted_again(tmp_path, note, tries):
    project = SmallProject.create(tmp_path)
    project.config["corpora"]["digits"]["splits"] = {"train": "data/train.csv"}
    command = f"mkdir -p results/logs/failures; touch results/logs/failures/{note}"
    assert failing(project, "import_corpus", command) == tries


@pytest.mark.long
@pytest.mark.parametrize(
    ("settings", "tries"),
    [("", 8), ("use rule train_asr as mine with:\n    retries: 0\nruleorder: mine > train_asr", 1)],
)
def test_snakemake_retries_a_training_while_it_advances_unless_told_otherwise(
    tmp_path, settings, tries
):
    save = "touch results/experiments/asr/checkpoints/step-$(wc -l < tries).safetensors"
    command = f"mkdir -p results/experiments/asr/checkpoints; [ $(wc -l < tries) -gt 5 ] || {save}"
    assert failing(SmallProject.create(tmp_path), "train", command, settings) == tries


def test_time_limits_follow_the_audio_the_attempt_and_the_measured_pace(workspace):
    workspace.config["experiments"]["asr"] |= {"size": "base", "train": {"epochs": 10}}
    workspace.config["corpora"]["digits"]["shards"] = 4
    project = workspace.project
    jobs, run = Graph(project).jobs.values(), project.paths.run("asr", "")
    for split, hours in ("train", 100), ("test", 5):
        write_json(project.paths.split_summary("digits", split), {"hours": hours})

    def minutes(rule, split, on_gpu, attempt=1):
        job = next(job for job in jobs if job.rule == rule and split in job.names)
        return time_limits.of_job(project, job, on_gpu, attempt)

    assert [minutes("augmented_copies", "train", False, attempt) for attempt in (1, 2)] == [45, 180]
    assert [minutes("decode", "test", on_gpu) for on_gpu in (True, False)] == [45, 315]
    assert time_limits.of_training(project, "asr", "", True) == 15 + 10 * 200 * 60 / 400

    RunRecord(project.run_settings("asr", ""), {}).write(run)
    write_json(run.pace, {"devices": 1, "seconds": {"compute": 120}, "steps_timed": 1000})
    write_text(run.checkpoint(2000), "")  # of 12,000
    assert time_limits.of_training(project, "asr", "", True) == 15 + 1.25 * 20


def test_a_voices_time_limit_covers_its_postfilter(workspace):
    def minutes(hours, postfilter):
        voice = {"model": "vits", "corpus": "digits", "arch": {"postfilter": postfilter}}
        workspace.config["experiments"] = {"tts": voice | {"decode": {"recognizer": False}}}
        project = workspace.project
        write_json(project.paths.split_summary("digits", "train"), {"hours": hours})
        job = next(job for job in Graph(project).jobs.values() if job.kind == "average")
        return time_limits.of_job(project, job, False, 1)

    assert [minutes(9, False), minutes(0.5, True), minutes(9, True)] == [15, 30, 45]


def test_a_gpu_type_with_a_hyphen_joins_the_profiles_own_flags(workspace):
    workspace.config["cluster"] = CLUSTER
    workspace.config["experiments"]["asr"]["train"] |= {"node": "spot", "devices": 2}
    with (workspace.folder / "profiles/slurm/config.yaml").open("a") as profile:
        profile.write("""  slurm_extra: "'--mail-type=FAIL'"\n""")
    asked = requested(workspace.snakemake("-n", "--profile", "slurm", "--retries", "0"))
    assert "slurm_extra=--gpus-per-node=v100-32:2 --mail-type=FAIL" in asked["train_asr"]
    assert "gres" not in asked["train_asr"]
    assert "runtime=480" in asked["features"], "a job's last try gets all the time"


def test_slurm_conf_reaches_the_srun_inside_a_job(workspace, tmp_path, monkeypatch):
    (tmp_path / "srun").write_text('#!/bin/sh\necho "srun has <$SLURM_CONF>"; exit 1\n')
    (tmp_path / "srun").chmod(0o755)
    write_json(tmp_path / "settings.json", frozen(workspace.project))
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("VOXLOOM_SETTINGS", str(tmp_path / "settings.json"))
    as_in_a_job = "--mode=remote", "--executor=slurm-jobstep", "--jobs=1"
    output = workspace.snakemake("manifests", *as_in_a_job, ok=False)
    assert f"srun has <{os.environ['SLURM_CONF']}>" in output


def test_the_shipped_profile_dry_runs_with_its_node_types(workspace):
    workspace.config["experiments"]["asr"]["train"]["devices"] = 16
    output = workspace.snakemake("-n", "--profile", "slurm")
    asked = requested(output)
    assert "slurm_partition=cpu" in asked["augmented_copies"] and "gres" not in asked["features"]
    assert "gres=gpu:t4:1" in asked["decode"]
    for part in "gres=gpu:a100:8", "nodes=2", "cpus_per_task=64":
        assert part in asked["train_asr"]
    minutes = {rule: re.search(r"runtime=(\d+)", text) for rule, text in asked.items()}
    assert {
        rule: int(match[1]) for rule, match in minutes.items() if match and int(match[1]) > 16
    } == {"import_corpus": 60}, "where the partitions allow 4, 8 and 24 hours"
    last = [" ".join(line.split()) for line in output.splitlines()[-2:]]
    assert last[0] == "train_asr 1 gpu-big 2 8 a100 64 96 GB 16.0 min" and "GPU hours" in last[1]
    workspace.config["experiments"]["asr"]["train"]["node"] = "bigg"
    assert 'Did you mean "big"?' in workspace.snakemake("-n", "--profile", "slurm", ok=False)


def test_the_libritts_example_dry_runs_with_its_node_types(workspace):
    output = workspace.snakemake(
        "-n", "--profile=slurm", "--configfile=examples/libritts-valle.yaml"
    )
    asked = requested(output)
    wanted = dict.fromkeys(["import_corpus", "manifest", "tokens", "filter", "score"], "cpu")
    wanted |= {"draw_splits": "cpu", "list_utterances": "cpu"}
    wanted |= {"codes": "gpu-small", "select_model": "gpu-small", "decode": "gpu-small"}
    wanted |= {"train_valle+ar": "gpu-big", "train_valle+nar": "gpu-big"}
    found = {rule: re.search(r"slurm_partition=([\w-]+)", text) for rule, text in asked.items()}
    assert {rule: partition[1] for rule, partition in found.items() if partition} == wanted
    assert "gres=gpu:t4:1" in asked["codes"] and "gres=gpu:a100:8" in asked["train_valle+nar"]
    assert found["codec"] is None, "it may download, so it stays on the login node"


@pytest.mark.long
@pytest.mark.slurm
@needs_slurm
def test_a_real_slurm_with_unusable_gpus_a_preemption_and_a_time_limit(workspace, tmp_path):
    site, steps = workspace, 140
    saved("conformer_ctc", site.folder / "saved")
    site.config["corpora"]["digits"]["shards"] = 1
    site.config["experiments"] = {
        "asr": experiment(train={"node": "spot", "steps": steps, "save_every": 1000}),
        "wide": experiment(train={"devices": 4}),
        "stock": {"pretrained": "saved", "corpus": "digits", "train": False},
    }
    on_the_test_cluster(site, CLUSTER)

    records, scenario = tmp_path / "records", [sys.executable, ROOT / "tests/slurm/scenario.py"]
    snakemake = site.snakemake_command("--profile", "slurm")
    output = site.run([ROOT / "tests/slurm/cluster.sh", records, *scenario, *snakemake])
    refused, _, output = output.partition("== second run ==")

    by_rule = defaultdict(list)
    for line in records.read_text().splitlines():
        job = dict(re.findall(r"(\S+?)=(\S*)", line))
        if job["Partition"] != "urgent":
            by_rule[job["Comment"].removeprefix("rule_").partition("_wildcards")[0]].append(job)
    on_cpus = (
        "import_corpus draw_splits manifest augmented_copies features tokens filter average score"
    )
    wanted = dict.fromkeys([*on_cpus.split(), "list_utterances"], ("cpu", None, "1")) | {
        "decode": ("small", "gres:gpu:t4:1", "1"),
        "train_asr": ("spot", "gres:gpu:v100-32:1", "1"),
        "train_wide": ("big", "gres:gpu:a100:2", "2"),
    }
    assert {
        rule: {(job["Partition"], job.get("TresPerNode"), job["NumNodes"]) for job in submitted}
        for rule, submitted in by_rule.items()
    } == {rule: {request} for rule, request in wanted.items()}
    assert (
        max(job["TimeLimit"] for submitted in by_rule.values() for job in submitted) == "01:00:00"
    )
    states = {rule: [job["JobState"] for job in submitted] for rule, submitted in by_rule.items()}

    # The cluster's GPUs are fakes. Each job that got one stopped with the cure, and only once.
    assert "cannot use the GPU that Slurm gave this job" in refused
    assert "Trying to restart" not in refused and "Each step trains" not in refused
    assert states["decode"] == ["FAILED", "COMPLETED"]
    assert states["train_wide"] == ["FAILED", "COMPLETED"]
    assert "on each of 4 CPU processes" in output and "its share of the nodes cost" in output

    first, preempted, last = by_rule["train_asr"]
    assert preempted["Restarts"] == "1", "Slurm itself must have put it back in the queue"
    assert states["train_asr"] == ["FAILED", "FAILED", "COMPLETED"], "it stops before Slurm ends it"
    assert output.count("Slurm's time limit is near") == 1
    assert output.count("Resuming after step") == 2, "the preemption too must be met with a save"
    assert (first["TimeLimit"], last["TimeLimit"]) == ("00:16:00", "00:32:00")

    # config.yaml was edited while the job was back in the queue.
    assert yaml.safe_load((site.folder / "config.yaml").read_text()) != site.config
    rows = read_metrics(site.paths("asr").metrics)
    assert [row["step"] for row in rows if row["split"] == "train"] == [*range(2, steps + 1, 2)]
    assert not site.paths("asr").set_aside.exists()
    assert read_json(site.results / "experiments/wide/eval/test.json")["wer"] > 0


@pytest.mark.slow
@pytest.mark.slurm
@needs_slurm
def test_two_nodes_on_a_network_train_through_a_killed_node_a_cut_link_and_a_preemption(
    prepared, tmp_path, monkeypatch
):
    train = PLAIN | {"steps": 150, "save_every": 4, "log_every": 2, "precision": "fp64"}
    prepared.train("calm", **train)
    prepared.train_command("asr", **train, devices=2, shard=True, stall_minutes=0.5)
    nodes = {"one": NODE | {"partition": "spot", "cpus": 1}, "cpu": NODE | {"partition": "cpu"}}
    rules = {"prepare": "cpu", "decode": "cpu", "train": "one"}
    on_the_test_cluster(prepared, {"nodes": nodes, "rules": rules})
    del prepared.config["experiments"]["calm"]
    prepared.snakemake("prepare")

    monkeypatch.setenv("APART", "1")
    scenario = [sys.executable, ROOT / "tests/slurm/across_nodes.py"]
    target = "results/experiments/asr/checkpoints/finished.json"
    snakemake = prepared.snakemake_command("--profile", "slurm", "--", target)
    prepared.run([ROOT / "tests/slurm/cluster.sh", tmp_path / "records", *scenario, *snakemake])
    log = prepared.paths("asr").log.read_text()
    assert log.count("Resuming after step") >= 3 and log.count("is sharded") >= 4
    for got, wanted in zip(prepared.losses("asr"), prepared.losses("calm"), strict=True):
        assert got["loss"] == pytest.approx(wanted["loss"], rel=1e-3)
