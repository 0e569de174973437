"""Snakemake deletes a job's outputs before the job starts. So before the first job, any that
Voxloom did not write, or cannot write again, is set aside.

A trained model whose checkpoints are gone is left to its `train` job, which the schedule runs
first: only that job knows whether the data has changed.
"""

import logging
from collections.abc import Iterable
from pathlib import Path

from voxloom.config.paths import MODEL_FILES, Paths, SearchPaths
from voxloom.families.model_folder import SETTINGS, model_checksums, search_checksums
from voxloom.migrate.model_folders import adopt_model, adopt_search
from voxloom.project import runs
from voxloom.project.project import Project
from voxloom.training import run_folder
from voxloom.util.ownership import set_aside_files
from voxloom.workflow.job import Job
from voxloom.workflow.records import Records

log = logging.getLogger(__name__)
REPORT_TITLE = b"<title>Voxloom report</title>"


def protect_outputs(project: Project, jobs: Iterable[Job], config_name: str) -> None:
    """`jobs` are those that are about to run."""
    for job in jobs:
        if job.kind in ("average", "copy_model"):
            _protect_model(project, job)
        elif job.kind == "search":
            _protect_search(project.paths.model(*job.names))
        elif job.kind == "report":
            protect_reports(project.paths, config_name)


def _protect_model(project: Project, job: Job) -> None:
    (name,) = job.names
    folder, reason = project.paths.model(name), ""
    adopt_model(folder)
    if job.kind == "copy_model":
        runs.set_aside_other_stages(project, name)
        if not Records(project.paths, may_write=False).has_its_sources(job):
            reason = "it cannot be made again"
    checksums = model_checksums(folder)
    present = [file for file in MODEL_FILES if (folder / file).is_file()]
    if not all(checksums.is_unedited(file) for file in present if (folder / file).stat().st_size):
        reason = "it is not as Voxloom wrote it"
    if reason and (place := run_folder.set_aside_model(project.paths.run(name))):
        log.warning("The model in %s is set aside in %s, because %s.", folder, place, reason)


def _protect_search(model: Path) -> None:
    adopt_search(model)
    settings = SearchPaths(model).settings
    if settings.is_file() and not search_checksums(model).is_unedited(SETTINGS):
        set_aside_files(model.parent, [settings], "because Voxloom did not write it so")


def protect_reports(paths: Paths, config_name: str) -> None:
    """`output` may be a folder that has a report.html of the user's."""
    for path in filter(Path.is_file, [paths.report, paths.report_of(config_name)]):
        with path.open("rb") as page:
            start = page.read(1000)
        if start and REPORT_TITLE not in start:
            set_aside_files(paths.output, [path], "because it is no report of Voxloom's")
