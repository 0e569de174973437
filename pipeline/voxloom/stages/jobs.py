"""From an experiment's name to its training job and its blueprint."""

from voxloom.blueprint import Blueprint, CodecShape
from voxloom.config.project import Project
from voxloom.index import Index
from voxloom.text.speller import load_tokenizer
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
        train=Index(folder, "train", paths.output, experiment.needs_partners),
        valid=Index(folder, "valid", paths.output, experiment.needs_partners),
    )


def blueprint_of(project: Project, name: str, train: Index) -> Blueprint:
    experiment, paths = project.experiments[name], project.paths
    family, codec = experiment.family, None
    if family.needs_codec:
        codec = CodecShape.load(paths.codec(project.codec_name(name)))
    return Blueprint(
        experiment,
        load_tokenizer(paths.tokenizer(project.tokens_name(name))),
        float(train.seconds.max()),
        tuple(train.speaker_names) if family.job == "speaks" and not codec else (),
        codec,
    )
