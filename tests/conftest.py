import shutil

import filelock
import pytest
import torch
from hypothesis import settings

from support.forking import ForkingWorkspace
from support.untrained import saved
from support.workspace import EVERY_TRAINING, Workspace, experiment
from voxloom.launch import gpus

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)


def pytest_collection_modifyitems(items):
    # The Slurm test is long and mostly waits, so it starts first, beside the others. Tests that
    # fork come next, because a worker that has started autograd's threads can fork no more.
    items.sort(
        key=lambda item: (
            not item.get_closest_marker("slurm"),
            not hasattr(item.module, "SmallProject") and not item.get_closest_marker("forks"),
        )
    )


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session", autouse=True)
def _no_real_cluster(tmp_path_factory):
    """Snakemake's plugin asks `scontrol` for its settings, and must not find a real site's."""
    (empty := tmp_path_factory.mktemp("slurm") / "slurm.conf").touch()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_CONF", str(empty))
        yield


@pytest.fixture(scope="session", autouse=True)
def _own_gpu_locks(tmp_path_factory):
    """The tests' models are tiny, so the workers need not take turns on a card."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(gpus.LOCKS, str(tmp_path_factory.mktemp("gpus")))
        yield


@pytest.fixture
def workspace_class(request):
    return ForkingWorkspace if request.node.get_closest_marker("forks") else Workspace


@pytest.fixture
def workspace(tmp_path, workspace_class):
    """A project with a small corpus and one small experiment, `asr`, and no results."""
    return workspace_class.create(tmp_path / "my project")


@pytest.fixture(scope="session")
def _prepared(tmp_path_factory, worker_id):
    base = tmp_path_factory.getbasetemp()
    folder = (base if worker_id == "master" else base.parent) / "prepared"  # workers share it
    with filelock.FileLock(f"{folder}.lock"):
        if not folder.exists():
            made = (Workspace if torch.cuda.is_available() else ForkingWorkspace).create(folder)
            saved("codec", folder / "saved" / "codec")
            from support import (
                published,  # it loads transformers, which most test processes never need
            )

            published.whisper(folder / "saved" / "whisper")
            published.ctc_model(folder / "saved" / "wav2vec2")
            made.config["experiments"] = {name: experiment(name) for name, _ in EVERY_TRAINING}
            made.snakemake("prepare")
    return folder


@pytest.fixture
def prepared(_prepared, workspace):
    """The same project with its data prepared for every family, to train without Snakemake."""
    for part in "results", "saved":
        shutil.copytree(_prepared / part, workspace.folder / part)
    return workspace
