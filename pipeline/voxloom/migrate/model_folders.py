"""Models, searches and exports that earlier releases saved with no checksums."""

from contextlib import suppress
from pathlib import Path

from voxloom.config.paths import MODEL_FILES, SearchPaths
from voxloom.families.model_folder import (
    ONNX_MARK,
    SETTINGS,
    TRANSFORMERS_FILES,
    TRANSFORMERS_MARK,
    WEIGHTS,
    export_checksums,
    model_checksums,
    own_files,
    saved_files,
    search_checksums,
)
from voxloom.util.errors import VoxloomError
from voxloom.util.files import read_json

SAME_JOB_SECONDS = 2  # file systems round times, and a copy of a project spreads them a little
METADATA_BYTES = 1 << 16


def adopt_model(folder: Path) -> None:
    """Give checksums to a model that an earlier release saved. A file that is newer than the
    weights may have been edited, and gets none."""
    checksums = model_checksums(folder)
    if not checksums.files and all((folder / name).is_file() for name in MODEL_FILES):
        checksums.adopt(own_files(folder), (folder / WEIGHTS).stat().st_mtime + SAME_JOB_SECONDS)


def adopt_search(model: Path) -> None:
    """Give checksums to a search that an earlier release saved."""
    checksums, settings = search_checksums(model), SearchPaths(model).settings
    if not checksums.files and settings.is_file():
        with suppress(VoxloomError):  # it is not one
            names = [path.relative_to(model).as_posix() for path in saved_files(model)]
            checksums.adopt([*names, SETTINGS], settings.stat().st_mtime + SAME_JOB_SECONDS)


def unlisted_export(folder: Path) -> set[str]:
    """The files of an export that has no checksums, as earlier releases wrote it. Its marks tell
    where it came from, but not whether it has been edited since."""
    listed, names = export_checksums(folder).files.keys(), set[str]()
    for graph in folder.glob("*.onnx"):
        if graph.name not in listed and _has_onnx_mark(graph):
            names.add(graph.name)
            if graph.name.replace(".int8.", ".") not in listed:
                is_voice = (folder / f"{graph.name}.json").exists()
                names.update(["tokens.txt", *[f"{graph.name}.json", "lexicon.txt"] * is_voice])
    with suppress(OSError, ValueError, AttributeError):
        if "config.json" not in listed and read_json(folder / "config.json").get(TRANSFORMERS_MARK):
            names.update(TRANSFORMERS_FILES)
    return {name for name in names - listed if (folder / name).is_file()}


def _has_onnx_mark(graph: Path) -> bool:
    if not graph.is_file():
        return False
    with graph.open("rb") as file:
        file.seek(max(0, graph.stat().st_size - METADATA_BYTES))
        return ONNX_MARK.encode() in file.read()
