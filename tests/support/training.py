"""Small tasks, jobs and trainers, and ways to compare their runs."""

import pytest
import torch
from torch import nn

from support.workspace import experiment
from voxloom.project.inputs import training_job
from voxloom.training.distributed import Ranks
from voxloom.training.loop import Trainer
from voxloom.training.rank_status import Reporter
from voxloom.training.task import Task, Term

STEPS = {"steps": 20, "save_every": 1, "keep": 20, "log_every": 1, "valid_seconds": 1}
PLAIN = STEPS | {"arch": {"dropout": 0}, "optimizer": "adamw", "lr": 1e-3, "clip": 0}


def first_gradient(workspace, name):
    """Adam's first moment after one step is a tenth of the gradient."""
    tensors = workspace.checkpoint(name, 1)
    return torch.cat([tensors[key].flatten() for key in sorted(tensors) if key.endswith("exp_avg")])


def assert_same_training(workspace, name, reference):
    ours, theirs = first_gradient(workspace, name), first_gradient(workspace, reference)
    assert theirs.norm() > 0
    assert (ours - theirs).norm() <= 1e-4 * theirs.norm()
    rows = workspace.losses(reference)
    assert len(rows) == 40
    assert workspace.losses(name) == [pytest.approx(row, abs=1e-3) for row in rows]


def job_with(workspace, model="conformer_ctc", arch=None, **train):
    workspace.config["experiments"]["asr"] = experiment(model, train=train, arch=arch or {})
    return training_job(workspace.project, "asr", "")


def trainer_of(job, task):
    ranks = Ranks(Reporter(job.paths.live, 0), 60)
    ranks.device = torch.device("cpu")
    return Trainer(job, task, ranks)


class Gan(Task):
    """A second family, with two optimisers and a discriminator that starts late."""

    def __init__(self):
        self.modules = {"model": nn.Linear(80, 1), "critic": nn.Linear(1, 1)}

    def terms(self, step):
        return {
            "fool": Term("utterances", 2),
            "judge": Term("utterances", step > 1, trains="critic"),
        }

    def losses(self, batch, step):
        score = self.modules["critic"](
            self.modules["model"](torch.tensor(batch.features_btm[:, 9]).float())
        )
        return {"fool": (score - 1).square().sum(), "judge": score.square().sum()}


def assert_same_run(workspace, name, reference):
    assert workspace.losses(name) == workspace.losses(reference)
    ours, theirs = workspace.paths(name), workspace.paths(reference)
    last = theirs.saved_steps()[-1]
    assert ours.checkpoint(last).read_bytes() == theirs.checkpoint(last).read_bytes()
