"""Give an experiment with `train: false` its own copy of the model that it scores."""

import shutil
from pathlib import Path

from voxloom.config.paths import TRAINED_ON, is_published
from voxloom.families.model_folder import own_files
from voxloom.families.origin import Origin
from voxloom.families.spec import ModelSpec, tokenizer_of
from voxloom.jobs.runner import Context
from voxloom.project import runs
from voxloom.project.inputs import pretrained_spec
from voxloom.project.leaks import model_data
from voxloom.project.project import Project
from voxloom.project.saving import replacing_model


def run(context: Context, name: str) -> None:
    project = context.project
    reference = project.experiments[name].pretrained
    assert reference
    pretrained_spec(project, name, reference)  # raises if it is damaged
    runs.set_aside_other_stages(project, name)
    with replacing_model(project.paths.model(name)) as folder:
        write_copy(project, name, reference, folder)
    model_data(project, name).save(project.paths.model(name) / TRAINED_ON)


def write_copy(project: Project, name: str, reference: str, folder: Path) -> None:
    source, spec = project.references.folder(reference), pretrained_spec(project, name, reference)
    if is_published(source):
        _convert(project, spec, source, folder)
        origin_of(project, reference).save(folder)
        return
    for file in own_files(source):
        (folder / file).parent.mkdir(exist_ok=True)
        shutil.copyfile(source / file, folder / file)
    if spec.tokenizer.normalizer != tokenizer_of(source, spec.settings.family).normalizer:
        spec.tokenizer.save(folder)


def origin_of(project: Project, reference: str) -> Origin:
    references = project.references
    return Origin.of(references.folder(reference), reference * references.is_on_hub(reference))


def _convert(project: Project, spec: ModelSpec, source: Path, folder: Path) -> None:
    from voxloom.families.backend import WEIGHTS, backend_for  # a plain copy needs no torch
    from voxloom.training.checkpoints import save_tensors

    spec.save(folder)
    model = backend_for(spec, project.references.folder).load(source)
    save_tensors(folder / WEIGHTS, model.state_dict(), {})
