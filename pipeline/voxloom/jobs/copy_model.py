"""Give an experiment with `train: false` its own copy of the model that it scores."""

import shutil
from dataclasses import replace
from pathlib import Path

from voxloom.config.paths import TRAINED_ON, is_published
from voxloom.families.model_folder import own_files
from voxloom.families.spec import ModelSpec
from voxloom.jobs.runner import Context
from voxloom.project import runs
from voxloom.project.leaks import model_data
from voxloom.project.project import Project
from voxloom.project.saving import replacing_model


def run(context: Context, name: str) -> None:
    project = context.project
    reference = project.experiments[name].pretrained
    assert reference
    source = project.references.folder(reference)
    spec = ModelSpec.load(source, project.experiments[name].model)  # raises if it is damaged
    language, text = project.experiments[name].text.language, spec.tokenizer.normalizer.settings
    is_published_family = spec.settings.family.published_types
    has_other_language = is_published_family and language not in (None, text.language)
    if has_other_language:  # `transcribe` and exports read the saved model's language
        text = text.model_copy(update={"rules": 2, "language": language})
        spec = replace(spec, tokenizer=spec.tokenizer.with_text(text))
    runs.set_aside_other_stages(project, name)
    with replacing_model(project.paths.model(name)) as folder:
        if is_published(source):
            _convert(project, spec, source, folder)
        else:
            for file in own_files(source):
                (folder / file).parent.mkdir(exist_ok=True)
                shutil.copyfile(source / file, folder / file)
            if has_other_language:
                spec.tokenizer.save(folder)
    model_data(project, name).save(project.paths.model(name) / TRAINED_ON)


def _convert(project: Project, spec: ModelSpec, source: Path, folder: Path) -> None:
    from voxloom.families.backend import WEIGHTS, backend_for  # a plain copy needs no torch
    from voxloom.training.checkpoints import save_tensors

    spec.save(folder)
    model = backend_for(spec, project.references.folder).load(source)
    save_tensors(folder / WEIGHTS, model.state_dict(), {})
