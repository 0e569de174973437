"""Write the report."""

from voxloom.files import write_text
from voxloom.report.page import render
from voxloom.stages.runner import Context


def run(context: Context) -> None:
    write_text(context.project.paths.report, render(context.project))
