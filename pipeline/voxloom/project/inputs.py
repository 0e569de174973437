"""Building an experiment's model spec and training jobs from its prepared data."""

from voxloom.data.index import Index
from voxloom.families.base import CodecShape
from voxloom.families.settings import read_model_yaml
from voxloom.families.spec import ModelSpec, tokenizer_of
from voxloom.project.project import Project
from voxloom.project.runs import own_record
from voxloom.text.tokenizers.phonemes import load_tokenizer
from voxloom.training.job import TrainingJob


def spec_of(project: Project, name: str, train: Index) -> ModelSpec:
    experiment, paths = project.experiments[name], project.paths
    family, codec, longest = experiment.family, None, float(train.seconds.max())
    if family.needs_codec:
        codec = CodecShape.load(paths.codec(project.codec_name(name)))
    for reference in filter(None, map(experiment.start_of, experiment.trainings)):
        folder = project.references.folder(reference)
        longest = max(longest, read_model_yaml(folder, experiment.model)[1])
    tokenizer = load_tokenizer(paths.tokenizer(project.tokens_name(name)))
    speakers = tuple(train.speaker_names) if family.has_speakers else ()
    return ModelSpec(experiment, tokenizer, longest, speakers, codec)


def training_job(project: Project, name: str, stage: str) -> TrainingJob:
    """It reuses the `auto` values of the run in its folder, if that run has these settings."""
    experiment, paths = project.experiments[name], project.paths
    folder, record = paths.index(project.index_name(name)), own_record(project, name, stage)
    preset, start = experiment.preset, experiment.start_of(stage)
    if start and preset.new_head_budget:
        known = tokenizer_of(project.references.folder(start), experiment.family).symbols
        symbols = load_tokenizer(paths.tokenizer(project.tokens_name(name))).symbols
        preset = preset.for_tokens(symbols, known)
    return TrainingJob(
        name=f"{name}/{stage}" if stage else name,
        stage=stage,
        settings=experiment.train_of(stage),
        preset=preset,
        seed=project.seed_of(name),
        paths=paths.run(name, stage),
        train=Index(folder, "train", paths.output, experiment.needs_partners),
        valid=Index(folder, "valid", paths.output, experiment.needs_partners),
        pinned=record.auto if record else {},
        # `voxloom plan` times a published model on random weights.
        is_fine_tuned=bool(start or experiment.family.published_types),
        shares=experiment.mixture,
    )
