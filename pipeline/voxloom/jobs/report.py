"""Write the report."""

from voxloom.evaluation.report.page import write
from voxloom.jobs.runner import Context
from voxloom.project.loading import NAME_KEY
from voxloom.project.references import CONFIG
from voxloom.util.files import read_json


def run(context: Context) -> None:
    write(context.project, read_json(context.settings).get(NAME_KEY, CONFIG.stem))
