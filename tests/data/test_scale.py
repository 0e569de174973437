"""What a large corpus needs: a small plan, features on a GPU, and old data cleaned away."""

import re

import numpy as np
import pytest

from support.workspace import SAMPLE, experiment, jobs
from voxloom.audio.samples import read_audio
from voxloom.config.data import Features
from voxloom.data.features import Filterbanks
from voxloom.data.gpu_fbank import DeviceFilterbanks


def test_765_hours_times_eight_are_few_jobs(workspace):
    output = workspace.snakemake(
        "-n", "--profile=slurm", "--configfile=examples/conformer-765h.yaml"
    )
    planned = jobs(output)
    assert planned["augmented_copies"] == 128 and sum(planned.values()) < 200
    assert sum(rule.startswith("train_") for rule in planned) == 3


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_batched_filterbanks_equal_the_plain_ones(device):
    audio = read_audio(SAMPLE / "audio/test-000.opus")[0][2000:]
    audio = audio + np.random.default_rng(0).normal(0, 1e-3, len(audio)).astype(np.float32)
    pieces = [audio[:size] for size in (8000, 479, 480, 5039, 5040)]
    plain, batched = Filterbanks(Features()), DeviceFilterbanks(Features(), device)
    for piece, found in zip(pieces, batched.together(list(map(batched.each, pieces))), strict=True):
        np.testing.assert_allclose(found, plain.each(piece), atol=0.02, strict=True)


def test_features_get_a_gpu_where_the_profile_gives_one(workspace):
    cluster = workspace.folder / "profiles/slurm/cluster.yaml"
    cluster.write_text(cluster.read_text() + "  features: small\n")
    output = workspace.snakemake("-n", "--profile=slurm")
    asked = dict(re.findall(r"^rule (\S+):.*?resources: (.*?)$", output, re.M | re.S))
    assert "gres=gpu:t4:1" in asked["augmented_copies"] and "gres" not in asked["filter"]


def test_clean_removes_only_what_is_unused_and_only_when_told(prepared):
    def files():
        return {path for path in prepared.results.rglob("[!.]*") if path.is_file()}

    prepared.config["experiments"] = {"asr": experiment(augment=[])}
    prepared.snakemake_command()
    before, listed = files(), prepared.voxloom("clean")
    assert "/speed0.9-" in listed and "+codecs" in listed and files() == before
    prepared.voxloom("clean", "--delete")
    gone = {str(path.relative_to(prepared.results)) for path in before - files()}
    assert all(name.startswith("prepared/") for name in gone)
    assert not [name for name in gone if re.search(r"fbank80-\w+/(train|valid)/original/", name)]
    assert not list(prepared.results.rglob("speed0.9*"))
    assert "All prepared data is in use" in prepared.voxloom("clean")
