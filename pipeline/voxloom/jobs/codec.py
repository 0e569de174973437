"""Copy the codec that an experiment names into the results."""

from voxloom.families.audio_tokenizer import gather_codec
from voxloom.families.model_folder import own_files
from voxloom.jobs.runner import Context
from voxloom.project.references import download
from voxloom.util.errors import VoxloomError
from voxloom.util.files import atomic, remove


def run(context: Context, codec: str) -> None:
    project, name = context.project, context.project.codecs[codec]
    source = project.codec_of(name)
    try:
        with atomic(project.paths.codec(codec)) as folder:
            is_on_hub = project.references.is_on_hub(source)
            saved = download(source) if is_on_hub else project.references.folder(source)
            gather_codec(saved, folder)
            # A saved model's codec folder is copied whole, so drop any files that its user added.
            kept = own_files(folder)
            for path in [path for path in folder.iterdir() if path.name not in kept]:
                remove(path)
    except VoxloomError as error:
        raise VoxloomError(f'Experiment "{name}", `codec`: {error}') from None
