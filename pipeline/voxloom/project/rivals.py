"""The other trainings of a sweep, which one of them may fall behind."""

from collections.abc import Iterator
from contextlib import suppress

from voxloom.project import runs
from voxloom.project.project import Project
from voxloom.project.sweeps import without_seed
from voxloom.training.dropping import Curve
from voxloom.util.errors import VoxloomError


def rivals(project: Project, name: str, stage: str, metric: str) -> Iterator[Curve]:
    """Those that are running or have run, and for which `metric` means the same."""

    def basis(member: str) -> tuple[object, ...]:
        own, corpora = project.experiments[member], sorted(project.corpora_with(member, "valid"))
        if metric == "wer":
            return (corpora,)
        # A loss is for each token or frame, so those must be the same.
        codec = own.family.needs_codec and project.codec_name(member)
        return corpora, project.tokens_name(member), own.features, codec

    members = project.sweeps[project.experiments[name].swept["name"]]
    # Dropping a setting's unlucky seed for its lucky one would say nothing about the setting.
    alike = [without_seed(members[twin]) for twin in project.twins(name) if twin in members]
    for other, values in members.items():
        if without_seed(values) in alike or stage not in project.experiments[other].trainings:
            continue
        # Its files may be moved at any moment, and no fault of its own may end this training.
        with suppress(OSError, ValueError, VoxloomError):
            record, pace = (
                runs.own_record(project, other, stage),
                runs.own_pace(project, other, stage),
            )
            is_current = record and runs.is_on_present_data(project, other, record)
            if pace and is_current and basis(other) == basis(name):
                yield Curve.read(other, project.paths.run(other, stage), pace["last_step"], metric)
