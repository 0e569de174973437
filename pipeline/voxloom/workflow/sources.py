"""What the config names and the disk lacks, found before any job runs."""

from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path

from voxloom.config.corpus import AUDIO_SUFFIXES, SPEAKER_WEIGHTS_CURE
from voxloom.config.deploy import Runtime
from voxloom.config.downloads import KNOWN
from voxloom.config.feature_stores import audio_files
from voxloom.config.paths import MODEL_FILES, is_published, published_weights
from voxloom.families.decode_settings import HotwordDecode
from voxloom.project.project import Project

HINTS = {
    "aishell": "Unpack the archives in wav/ first.",
    "commonvoice": "Give the folder of one language, which holds clips/.",
}


def missing(project: Project, is_coming: Callable[[Path], bool]) -> Iterator[str]:
    """A message for each. `is_coming` says whether one of the user's own rules makes a path."""
    here = f"Paths in the config start from the working directory, {Path.cwd()}."
    for name, corpus in project.config.corpora.items():
        lists = [path for paths in corpus.sources.values() for path in paths]
        if corpus.download or any(map(is_coming, lists)):
            continue
        if corpus.path and not corpus.path.exists():
            cure = "Put the corpus there, or change its `path`."
            cure += " `download: true` fetches it." * (corpus.format in KNOWN)
            yield f'Corpus "{name}": {corpus.path} does not exist. {cure} {here}'
            continue
        for path in lists:
            if not path.exists():
                hint = HINTS.get(corpus.format, here)
                yield f'Corpus "{name}": it needs {path}, which does not exist. {hint}'
    if project.config.track and (lack := project.config.track.how_to_install()):
        yield lack
    references = project.references

    def is_outside(reference: str) -> bool:
        return not references.experiment(reference) and not references.is_on_hub(reference)

    for name, corpus in project.config.corpora.items():
        if corpus.corrections and not corpus.corrections.is_file():
            yield f'Corpus "{name}": `corrections` is {corpus.corrections}, not a file. {here}'
        if (
            corpus.segment.speakers
            and not corpus.segment.speaker_model
            and not find_spec("resemblyzer")
        ):
            yield f'Corpus "{name}": {SPEAKER_WEIGHTS_CURE}'
        for key, model in corpus.models.items():
            if is_outside(model) and not _is_whole(references.folder(model)):
                yield f'Corpus "{name}": `{key}` is {model}, not a saved model. {here}'
    for name, experiment in project.experiments.items():
        for folder in {folder for copy in experiment.augment for folder in copy.folders}:
            if not audio_files(folder):
                suffixes = ", ".join(AUDIO_SUFFIXES)
                lack = f"holds no audio ({suffixes})" if folder.is_dir() else "is not a folder"
                yield f'Experiment "{name}": `augment` names {folder}, which {lack}. {here}'
        for key, model, *_ in experiment.needed_models.values():
            if not is_outside(model):
                continue
            folder = references.folder(model)
            if key.endswith(("pretrained", "init_from")) and not _is_whole(folder):
                yield f'Experiment "{name}": `{key}` is {model}, not a saved model. {here}'
            elif not folder.is_dir():  # or it is missed only after the training
                yield f'Experiment "{name}": {model} is no folder, and no hub name. {here}'
        for path in experiment.decode.files if isinstance(experiment.decode, HotwordDecode) else ():
            if not path.is_file():
                yield f'Experiment "{name}": `decode` names {path}, which is not a file. {here}'
        for runtime in map(Runtime.named, experiment.deploy):
            if cure := runtime.how_to_install():
                yield f'Experiment "{name}": `deploy` needs {runtime.program}. {cure}'
        if (lexicon := experiment.tokens.lexicon) and not lexicon.is_file():
            yield f'Experiment "{name}": `tokens.lexicon` is {lexicon}, not a file. {here}'


def _is_whole(model: Path) -> bool:
    if is_published(model):
        return bool(published_weights(model))
    return all((model / file).is_file() for file in MODEL_FILES)
