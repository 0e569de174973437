"""From an experiment's name to its training job and its blueprint."""

from voxloom.blueprint import Blueprint
from voxloom.config.project import Project
from voxloom.index import Index
from voxloom.text.tokenizer import Tokenizer
from voxloom.training.job import Job


def job_of(project: Project, name: str, stage: str) -> Job:
    experiment, paths = project.experiments[name], project.paths
    folder = paths.index(project.index_name(name))
    return Job(
        name=f"{name}/{stage}" if stage else name,
        stage=stage,
        settings=experiment.train_of(stage),
        preset=experiment.preset,
        seed=project.config.seed,
        paths=paths.run(name, stage),
        train=Index(folder, "train", paths.output),
        valid=Index(folder, "valid", paths.output),
    )


def blueprint_of(project: Project, name: str, train: Index) -> Blueprint:
    tokenizer = Tokenizer.load(project.paths.tokenizer(project.tokens_name(name)))
    return Blueprint(project.experiments[name], tokenizer, float(train.seconds.max()))
