"""One job of the graph."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from voxloom.project.project import Project
from voxloom.workflow.fingerprints import Input


@dataclass
class Job:
    """One job. Its results follow from `settings` and from the content of `inputs`."""

    kind: str  # the module in `voxloom.jobs` that runs it
    names: tuple[str, ...]  # that module's arguments
    outputs: list[Path]
    inputs: list[Input] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    after: list[Path] = field(default_factory=list)  # must exist first, whatever they hold
    undeclared: list[Path] = field(default_factory=list)  # results that Snakemake must not delete
    watched: list[Path] = field(default_factory=list)  # results that another program may rewrite
    rule: str = ""

    def __post_init__(self) -> None:
        self.rule = self.rule or self.kind

    @property
    def id(self) -> str:
        return job_id(self.kind, *self.names)


def job_id(kind: str, *names: str) -> str:
    return "/".join([kind, *filter(None, names)])


def results(*paths: Path) -> list[Input]:
    return [Input("result", path) for path in paths]


def model_input(project: Project, reference: str | None) -> list[Input]:
    return [Input("model", project.references.folder(reference))] if reference else []
