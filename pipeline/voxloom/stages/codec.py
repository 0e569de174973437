"""Gather the codec that a `valle` experiment names."""

from voxloom.errors import VoxloomError
from voxloom.files import atomic
from voxloom.recipes.coders import gather_codec
from voxloom.stages.runner import Context


def run(context: Context, codec: str) -> None:
    project, name = context.project, context.project.codecs[codec]
    source = project.codec_of(name)
    try:
        with atomic(project.paths.codec(codec)) as folder:
            gather_codec(project.locate(source) or source, folder)
    except VoxloomError as error:
        raise VoxloomError(f'Experiment "{name}", `codec`: {error}') from None
