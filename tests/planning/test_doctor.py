"""Each of the doctor's findings, from recorded facts where it needs hardware."""

import json
import multiprocessing
import os
import sysconfig
import time
import uuid
from dataclasses import replace

import pytest
import torch

from support.untrained import saved
from support.workspace import ROOT
from voxloom.config.cluster import Cluster
from voxloom.config.load import load
from voxloom.config.train import Train
from voxloom.jobs import runner
from voxloom.launch import checks, devices, gpus, machine, probes
from voxloom.launch.machine import Gpu, Machine
from voxloom.util.files import read_json
from voxloom.workflow.resources import unfit_note

RTX_4090 = Gpu("NVIDIA GeForce RTX 4090", (8, 9), 24, "580.65.06")
V100 = Gpu("Tesla V100-SXM2-32GB", (7, 0), 32, "580.65.06")
CUDA_13 = Machine(
    *("2.14.1+cu130", "13.0", ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]),
    *([RTX_4090], 16, 8, 65_536, 500),
)
CUDA_11 = {
    "torch": "1.7.1+cu110",
    "cuda": "11.0",
    "architectures": ["sm_37", "sm_50", "sm_60", "sm_70", "sm_75", "sm_80", "compute_37"],
}
H100 = Gpu("NVIDIA H100", (9, 0), 80, "580.1")
IN_A_BARE_CONTAINER = {"gpus": [], "has_slurm_gpus": True, "cuda_fault": "no driver"}


def faults(train=None, **facts):
    found = checks.quick_findings(replace(CUDA_13, **facts), [train or Train()])
    return [finding for finding in found if finding.level != "ok"]


def test_a_fit_machine_has_no_fault():
    assert faults() == faults(gpus=[]) == faults(gpus=[V100], **CUDA_11) == []
    assert faults(gpus=[replace(RTX_4090, driver="535.1")], cuda_fault="") == [], "torch uses it"


@pytest.mark.parametrize(
    ("facts", "check", "level", "said"),
    [
        (CUDA_11, "torch build", "warning", "older than the NVIDIA GeForce RTX 4090 (sm_89)"),
        (CUDA_11 | {"gpus": [H100]}, "torch build", "warning", "may be slow"),
        ({"gpus": [V100]}, "torch build", "error", "CUDA 12.6 build"),
        ({"architectures": ["sm_70"]}, "torch build", "error", "Install a current torch"),
        ({"cuda": None, "architectures": []}, "torch build", "error", "has no CUDA"),
        ({"gpus": [replace(RTX_4090, driver="535.104")]}, "driver", "error", "needs 580"),
        ({"cuda_fault": "CUDA unknown error"}, "gpu", "error", "machine's GPU (CUDA unknown"),
        (IN_A_BARE_CONTAINER, "gpu", "error", "needs driver 580 or later"),
        (IN_A_BARE_CONTAINER | {"cuda": None}, "gpu", "error", "Install a current torch"),
        ({"compiler_fault": "there is no gcc"}, "compiler", "warning", "python3-dev"),
        ({"cores": 2}, "cores", "warning", "2 CPU cores for 1 GPU"),
        ({"gpus": [RTX_4090] * 2, "shared_memory_gb": 0.067}, "shared memory", "warning", "--shm"),
        ({"open_files": 256}, "open files", "warning", "ulimit -n"),
        ({"free_disk_gb": 0.5}, "disk", "warning", "voxloom clean"),
        (CUDA_11 | {"gpus": [V100], "train": Train(precision="bf16")}, "bf16", "error", "auto"),
    ],
)
def test_each_fault_has_its_cure(facts, check, level, said):
    (finding,) = faults(**facts)
    assert (finding.check, finding.level) == (check, level)
    assert finding.cure and said in f"{finding.found} {finding.cure}"


def test_devices_torchaudio_and_the_all_reduce():
    assert [checks.devices(CUDA_13, wanted).level for wanted in (1, 8)] == ["ok", "warning"]
    broken = checks.torchaudio("torchaudio 2.11 fails to import (undefined symbol)")
    assert [checks.torchaudio(None).level, checks.torchaudio("").level] == ["warning", "ok"]
    assert broken.level == "warning" and "undefined symbol" in broken.found
    levels = [checks.all_reduce(result, 2, True).level for result in (40.0, 0.4, "it hung")]
    assert levels == ["ok", "warning", "error"]
    assert probes.all_reduce(2, timeout=0.001) == "it did not end within 0.001 s"


def test_a_probe_that_fails_or_crashes_is_reported_and_ends_the_others():
    def hang():
        time.sleep(3600)

    assert probes._in_forks([lambda: 2.0, lambda: 1.0], 60) == 1.0
    assert probes._in_forks([hang, lambda: 1 / 0], 60) == "ZeroDivisionError: division by zero"
    assert probes._in_forks([hang, lambda: os._exit(1)], 60) == "it crashed"
    assert not multiprocessing.active_children()


def test_the_slurm_profile_against_sinfo():
    cluster = load(Cluster, [ROOT / "profiles/slurm/cluster.yaml"])
    listing = (
        "cpu|(null)|16|64000|8:00:00\ncpu|(null)|32+|128000+|infinite\n"
        "gpu-big|gpu:v100:8(S:0-1)|64|384000|12:00:00\n"
    )
    cpu, small, big = checks.slurm(cluster, listing)
    assert (cpu.level, small.level, big.level) == ("ok", "error", "error")
    assert "no such partition, only cpu, gpu-big" in small.found
    assert big.found.endswith("gpu:v100:8(S:0-1); it has 384 GB; its time limit is 12 h")
    assert [*checks.slurm(cluster, "gpu-big|gpu:a100:8|64|500000|1-00:00:00")][2].level == "ok"


@pytest.fixture
def stand_ins(tmp_path, monkeypatch):
    """Programs that print what a site with one V100 would. Returns the card's UUID."""
    card = f"GPU-{uuid.uuid4()}"
    answers = {
        "sinfo": "echo 'cpu|(null)|32|128000|8:00:00'",
        "nvidia-smi": f'case "$1" in *index*) echo "0, {card}";; '
        f'*) echo "{card}, Tesla V100, 7.0, 32768, 470.1";; esac',
    }
    for name, script in answers.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return card


def test_the_command_runs_a_real_all_reduce(workspace, stand_ins):
    result = json.loads(workspace.voxloom("doctor", "--json", ok=False, gpu=True))
    found = {finding["check"]: finding for finding in result["findings"]}
    assert result["machine"]["gpus"][0]["capability"] == [7, 0]
    assert found["all-reduce"]["level"] == "ok" and "GB/s among 2" in found["all-reduce"]["found"]
    assert found["torchaudio"]["level"] == "ok" and found["slurm"]["level"] == "error"
    assert "compiler" in found


def test_a_training_stops_for_good_on_a_gpu_that_torch_cannot_use(prepared, stand_ins):
    output = prepared.train("asr", ok=False, gpu=True, steps=1)
    assert "driver: driver 470.1" in output and "Update the driver" in output
    assert read_json(prepared.paths("asr").ending)["outcome"] == "hopeless"
    assert not prepared.paths("asr").saved_steps()


def test_decoding_waits_for_the_card_and_then_checks_it(prepared, stand_ins):
    saved("conformer_ctc", prepared.project.paths.model("asr"))
    with gpus.claim([stand_ins], 1):  # as a training does
        job = prepared.start(prepared.job_command("decode", "asr", "test"), gpu=True)
        assert job.stdout.readline() == "Waiting for 1 GPU that no other job holds.\n"
        assert job.poll() is None
    assert "Update the driver" in job.communicate()[0] and job.returncode == 1
    assert unfit_note(prepared.project.paths, "decode").exists()
    assert not prepared.project.paths.decoded("asr", "test").exists()


def test_a_job_holds_the_one_card_that_it_uses(stand_ins, monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr(machine, "look", lambda output: CUDA_13)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with devices.one_device(tmp_path) as device, gpus.claim([stand_ins], 1) as second:
        assert (device, second, os.environ["CUDA_VISIBLE_DEVICES"]) == ("cuda", [], stand_ins)


def test_a_missing_compiler_or_header_is_found(tmp_path, monkeypatch):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sysconfig, "get_paths", lambda scheme: {"include": tmp_path})
    assert machine.compiler_fault() == "there is no gcc or clang"
    (tmp_path / "clang").touch(0o755)
    assert machine.compiler_fault() == f"there is no {tmp_path / 'Python.h'}"
    (tmp_path / "Python.h").touch()
    assert machine.compiler_fault() == ""
    monkeypatch.setenv("CC", "icc")
    assert machine.compiler_fault() == "CC is icc, which is no program"


def test_kernels_are_cached_on_the_node_unless_the_user_says_where(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"TORCHINDUCTOR_CACHE_DIR": "mine"})
    monkeypatch.setattr(runner, "LOCAL_DISKS", (tmp_path / "absent", tmp_path))
    runner.keep_on_this_node()
    triton = str(tmp_path / f"voxloom-kernels-{os.getuid()}" / "triton")
    assert os.environ == {"TORCHINDUCTOR_CACHE_DIR": "mine", "TRITON_CACHE_DIR": triton}


def test_a_training_checks_its_own_node(prepared):
    command = [
        "sh",
        "-c",
        'ulimit -n 200; exec "$@"',
        "sh",
        *prepared.train_command("asr", steps=1),
    ]
    assert "open files: the limit is 200. Raise it: ulimit -n 4096" in prepared.run(command)
