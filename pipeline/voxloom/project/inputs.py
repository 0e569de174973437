"""Building an experiment's model spec and training jobs from its prepared data."""

from dataclasses import replace
from functools import cache

from voxloom.data.index import Index
from voxloom.families.base import CodecShape
from voxloom.families.settings import read_model_yaml
from voxloom.families.spec import ModelSpec, tokenizer_of
from voxloom.project.project import Project
from voxloom.project.runs import own_record
from voxloom.project.tokenizers import preset_for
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
    arch = family.arch_for_data(experiment.arch, tokenizer, train)
    return ModelSpec(
        experiment.model_copy(update={"arch": arch}), tokenizer, longest, speakers, codec
    )


def pretrained_spec(project: Project, name: str, reference: str) -> ModelSpec:
    """Another model's spec, told the experiment's language, which `transcribe` and exports read."""
    experiment = project.experiments[name]
    spec = ModelSpec.load(project.references.folder(reference), experiment.model)
    language, text = experiment.text.language, spec.tokenizer.normalizer.settings
    if not spec.settings.family.is_published or language in (None, text.language):
        return spec
    text = text.model_copy(update={"rules": 2, "language": language})
    return replace(spec, tokenizer=spec.tokenizer.with_text(text))


def training_job(project: Project, name: str, stage: str) -> TrainingJob:
    """It reuses the `auto` values of the run in its folder, if that run has these settings."""
    experiment, paths = project.experiments[name], project.paths
    folder, record = paths.index(project.index_name(name)), own_record(project, name, stage)
    preset, start = experiment.preset, experiment.start_of(stage)
    family = experiment.family
    tokenizer = cache(lambda: load_tokenizer(paths.tokenizer(project.tokens_name(name))))
    if start and preset.new_head_budget:
        known = tokenizer_of(project.references.folder(start), family)
        preset = preset_for(experiment, tokenizer(), known)
    settings, seed = experiment.train_of(stage), project.seed_of(name)
    train = Index(folder, "train", paths.output, experiment.needs_partners)
    if settings.packing:
        train = family.packed(train, experiment.arch, tokenizer(), settings.packing, seed)
    may_repeat = bool(preset.budget.repeated_hours)
    return TrainingJob(
        name=f"{name}/{stage}" if stage else name,
        stage=stage,
        settings=settings,
        preset=preset,
        seed=seed,
        paths=paths.run(name, stage),
        train=train,
        valid=Index(folder, "valid", paths.output, experiment.needs_partners),
        pinned=record.auto if record else {},
        # `voxloom plan` times a published model on random weights.
        is_fine_tuned=bool(start or family.is_published),
        shares=experiment.mixture,
        gains_from_repeats=may_repeat and family.gains_from_repeats(tokenizer(), train),
    )
