"""Copy a model from the hub into the results, so that jobs on offline nodes can read it."""

import logging
import shutil

from voxloom.jobs.runner import Context
from voxloom.project.references import download
from voxloom.util.files import atomic, write_json

log = logging.getLogger(__name__)
FORMAT = 1


def run(context: Context, model: str) -> None:
    project = context.project
    reference = project.hub_models[model]
    snapshot = download(reference, revision=project.references.revision(reference))
    pin = {"format": FORMAT, "model": reference, "revision": snapshot.name}
    write_json(project.paths.revision(model), pin)
    with atomic(project.paths.fetched(model)) as folder:
        shutil.copytree(snapshot, folder, copy_function=shutil.copyfile)
    at = f" at revision {snapshot.name}" * (snapshot.name != reference)  # a Piper voice has none
    log.info("Downloaded %s%s.", reference, at)
