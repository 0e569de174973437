"""The jobs that make a language model, and that save a recogniser's search with its model."""

from collections.abc import Iterator
from pathlib import Path

from voxloom.config.paths import SearchPaths
from voxloom.families.decode_settings import language_model_of
from voxloom.project.project import Project
from voxloom.workflow.fingerprints import Input
from voxloom.workflow.job import Job, results


def search_jobs(project: Project) -> Iterator[Job]:
    for key, name in project.language_models.items():
        lm = language_model_of(project.experiments[name].decode)
        assert lm
        inputs = [Input("file", path) for path in ([lm.arpa] if lm.arpa else lm.text)]
        inputs += [] if lm.arpa else results(*project.manifests(name, "train"))
        for split in project.scored_splits(name) if lm.text else ():
            inputs += results(*project.manifests(name, split))
        yield Job("language_model", (key,), [project.paths.language_model(key)], inputs)
    for name in filter(project.saves_search, project.experiments):
        yield _search(project, name)


def _search(project: Project, name: str) -> Job:
    own, paths, inputs = project.experiments[name], project.paths, list[Input]()
    settings = {"decode": own.decode.model_dump(mode="json")}
    if source := project.inherited_search(name):
        theirs = SearchPaths(project.references.folder(source))
        if project.references.experiment(source):
            inputs += results(theirs.settings)
        else:
            inputs += [Input("file", path) for path in (theirs.settings, theirs.hotwords)]
    if isinstance(hotwords := getattr(own.decode, "hotwords", None), Path):
        inputs.append(Input("file", hotwords))
    if language_model_of(own.decode):
        inputs += results(paths.language_model(project.language_model_name(name)))
        inputs += results(*project.prints(name, "train"))
    if tunes := project.tunes_search(name):
        inputs += [Input("model", paths.model(name)), *results(*project.manifests(name, "valid"))]
        inputs += results(*project.prints(name, "valid"))
        settings["text"] = own.text.model_dump(mode="json", exclude_defaults=True)
    outputs, rule = [SearchPaths(paths.model(name)).settings], "tune_search" if tunes else "search"
    return Job("search", (name,), outputs, inputs, settings, rule=rule)
