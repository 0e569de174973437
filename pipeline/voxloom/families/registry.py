"""From the name in `model:` to its family: built in, installed, or a file in the project."""

import inspect
import re
import sys
from collections.abc import Iterable
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path

from voxloom.config.base import as_choice
from voxloom.families.base import Family
from voxloom.util.errors import VoxloomError, did_you_mean
from voxloom.util.plugins import load_object

ENTRY_POINTS = "voxloom.families"
# As entry points would name them. They are listed here so that a checkout runs uninstalled.
BUILT_IN = {
    "ctc": "voxloom.families.asr.family:Ctc",
    "transducer": "voxloom.families.asr.family:Transducer",
    "conformer_ctc": "voxloom.families.asr.family:ConformerCtc",
    "streaming_transducer": "voxloom.families.asr.family:StreamingTransducer",
    "whisper": "voxloom.families.huggingface.whisper.family:Whisper",
    "wav2vec2": "voxloom.families.huggingface.wav2vec2.family:Wav2Vec2",
    "parakeet": "voxloom.families.huggingface.parakeet.family:Parakeet",
    "parakeet_ctc": "voxloom.families.huggingface.parakeet.family:ParakeetCtc",
    "transformers_ctc": "voxloom.families.huggingface.auto.family:LetterCtc",
    "transformers_subword_ctc": "voxloom.families.huggingface.auto.family:SubwordCtc",
    "transformers_seq2seq": "voxloom.families.huggingface.auto.family:Seq2Seq",
    "vits": "voxloom.families.vits.family:Vits",
    "codec": "voxloom.families.codec.family:Codec",
    "valle": "voxloom.families.valle.family:Valle",
}


@cache
def installed() -> dict[str, str]:
    return {entry.name: entry.value for entry in entry_points(group=ENTRY_POINTS)} | BUILT_IN


def canonical_name(name: str) -> str:
    """`VITS` is `vits`. A `module:Class` stays as it is."""
    name = as_choice(name, BUILT_IN)
    if name in BUILT_IN or ":" in name:
        return name
    if (name := as_choice(name, installed())) not in installed():
        raise ValueError(f'is "{name}", which is no model. {did_you_mean(name, installed())}')
    return name


def family_class(name: str) -> type[Family]:
    reference = BUILT_IN.get(name) or (name if ":" in name else installed()[name])
    if ":" in name and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        loaded = load_object(reference)
    except VoxloomError as error:
        raise ValueError(f"names a family that is not here: {error}") from None
    if not (isinstance(loaded, type) and issubclass(loaded, Family) and hasattr(loaded, "backend")):
        raise ValueError(
            f'is "{name}", which is no subclass of voxloom.extend.Family with a `backend`.'
        )
    return loaded


@cache
def family_named(name: str, encoder: str | None = None, streaming: bool | None = None) -> Family:
    return family_class(name)(name, encoder, streaming)


def published_types(names: Iterable[str]) -> dict[str, str]:
    """The first of these families that runs each `model_type` of transformers."""
    return {kind: name for name in [*names][::-1] for kind in family_class(name).published_types}


def importers(file: str) -> list[str]:
    """The importers whose pattern matches this file name, or else those with no pattern."""
    every = {pair: None for name in BUILT_IN for pair in family_class(name).importers.items()}
    fitting = [importer for pattern, importer in every if pattern and re.search(pattern, file)]
    return fitting or [importer for pattern, importer in every if not pattern]


def is_importable(name: str) -> bool:
    patterns = filter(None, (family_class(family).importable_names for family in BUILT_IN))
    return any(re.fullmatch(pattern, name) for pattern in patterns)


def import_model(checkpoint: Path, output: Path, **files: Path | None) -> str:
    """Import another toolkit's checkpoint, with the importer that takes exactly these `files`."""
    paths = {name: path for name, path in files.items() if path}
    for importer in map(load_object, importers(checkpoint.name)):
        try:
            inspect.signature(importer).bind(checkpoint, output, **paths)
        except TypeError:
            continue
        return importer(checkpoint, output, **paths)
    named = " and ".join(f"`--{name}`" for name in paths)
    raise VoxloomError(
        f"{checkpoint} cannot be imported with {named}. See `voxloom import --help`."
    )
