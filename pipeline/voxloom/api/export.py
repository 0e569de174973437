"""Exporting a saved model for other runtimes."""

import importlib.util
import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from voxloom.families.model_folder import (
    TRANSFORMERS_FILES,
    export_checksums,
    kept_start,
    own_files,
    read_search,
    search_settings,
)
from voxloom.families.settings import read_model_yaml
from voxloom.families.spec import ModelSpec
from voxloom.migrate.model_folders import unlisted_export
from voxloom.project.loading import find_model
from voxloom.util.errors import VoxloomError, some
from voxloom.util.files import atomic, partial_path, remove, write_text
from voxloom.util.ownership import files_under, have_same_bytes, set_aside_files

log = logging.getLogger(__name__)
NOTE = "README.md"  # says that a fine-tuning kept its start. A user's own file is left alone.


def export(
    folder: Path, output: Path, to: str = "onnx", int8: bool = False, segment: int | None = None
) -> list[Path]:
    """Write the export to `output`. `int8` adds a quantised copy of each ONNX file."""
    if int8 and to != "onnx":
        raise VoxloomError("`--int8` is for ONNX files. Leave it out.")
    if int8 and not importlib.util.find_spec("onnxruntime"):
        raise VoxloomError("`--int8` needs ONNX Runtime. Run: pip install onnxruntime")
    if os.path.lexists(output) and not output.is_dir():
        raise VoxloomError(f"{output} is a file, and is left as it is. `--output` takes a folder.")
    settings, saved = read_model_yaml(folder)[0], read_search(folder)
    decode = search_settings(folder, settings.family, {"segment": segment})
    if to not in (formats := settings.family.export_formats):
        lack = "has no ONNX export" if to == "onnx" else "transformers has no class for"
        why = f"{lack}. Use `--to {formats[0]}`" if formats else "has no export"
        raise VoxloomError(f"{folder} holds a {settings.model}, which {why}.")
    if why := kept_start(folder):
        log.warning(why)
    from voxloom.families.backend import backend_for  # with torch, which a refusal need not load

    backend = backend_for(ModelSpec.load(folder).for_decoding(decode), find_model)
    names = backend.export_names(folder) if to == "onnx" else list(TRANSFORMERS_FILES)
    names += [_int8_name(name) for name in names if int8 and name.endswith(".onnx")]
    # Only the model's own files can be compared yet. A refusal now spares minutes of work.
    _refuse_foreign_files(output, names, folder if to == "onnx" else None)

    is_new, staging = not output.exists(), partial_path(output / "export")
    try:
        staging.mkdir(parents=True)
        write = backend.export if to == "onnx" else backend.export_to_transformers
        files = write(folder, staging)
        files += [_quantized(path) for path in files if int8 and path.suffix == ".onnx"]
        if why and (
            not os.path.lexists(output / NOTE) or export_checksums(output).is_unedited(NOTE)
        ):
            files.insert(0, staging / NOTE)
            write_text(staging / NOTE, f"# Not fine-tuned\n\n{why}\n")
        _move_in(staging, output)
    finally:
        remove(staging)
        if is_new:
            with suppress(OSError):  # not empty if the export succeeded
                output.rmdir()
    if saved.get("lm") or saved.get("hotwords"):
        log.warning("The export holds the network alone, without its language model or hotwords.")
    return [output / path.relative_to(staging) for path in files]


def _refuse_foreign_files(output: Path, names: Iterable[str], new: Path | None) -> list[str]:
    """Refuse to overwrite the user's files. Returns those that equal their copy in `new`."""
    checksums, replaceable = export_checksums(output), unlisted_export(output)
    if (output / "model.yaml").exists():
        replaceable -= set(own_files(output))
    foreign = [
        name
        for name in names
        if os.path.lexists(output / name)
        and not (name in replaceable or checksums.is_unedited(name))
    ]
    same = [name for name in foreign if new and have_same_bytes(output / name, new / name)]
    if refused := [name for name in foreign if name not in same]:
        raise VoxloomError(
            f"{output} has {some(refused)}, which Voxloom did not write, or which changed since "
            "it did. Nothing was replaced. Name another `--output`, or move those files away."
        )
    return same


def _move_in(staging: Path, output: Path) -> None:
    names, checksums = files_under(staging), export_checksums(output)
    same = _refuse_foreign_files(output, names, staging)
    changed = {name for name in names if not have_same_bytes(output / name, staging / name)}
    unlisted = unlisted_export(output)
    earlier = [name for name in sorted({*checksums.files, *unlisted}) if (output / name).is_file()]
    stale = [
        name
        for name in earlier
        if name not in names and (name == NOTE or _dependencies(output, name) & changed)
    ]
    perhaps_edited = sorted(unlisted & changed)
    outdated = [output / name for name in (*perhaps_edited, *stale)]
    set_aside_files(output, outdated, "from an earlier export")
    checksums.update({}, forgotten=stale)
    checksums.move_in(staging, [name for name in names if name not in same])


def _dependencies(output: Path, name: str) -> set[str]:
    """The files of the same export whose replacement makes this one stale."""
    if not name.endswith(".onnx"):
        return {"config.json", "model.safetensors"} if name in TRANSFORMERS_FILES else set()
    graph = name.replace(".int8.onnx", ".onnx")
    # A voice has its tokens in its JSON too, so several voices may share a folder.
    return {graph} if (output / f"{graph}.json").exists() else {graph, "tokens.txt"}


def _int8_name(graph: str) -> str:
    return Path(graph).with_suffix(".int8.onnx").name


def _quantized(path: Path) -> Path:
    """A copy with quantised MatMul weights. They use 7 bits, which cannot overflow on AVX2."""
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    model = onnx.load(path)
    del model.graph.value_info[:]  # the quantiser transposes weights, and would trip on old shapes
    # Positional encodings are constants too, and ONNX Runtime quantises only matrices by column.
    non_matrices = {tensor.name for tensor in model.graph.initializer if len(tensor.dims) != 2}
    skipped = [node.name for node in model.graph.node if non_matrices.intersection(node.input)]
    options = {"per_channel": True, "reduce_range": True, "nodes_to_exclude": skipped}
    logging.disable(logging.WARNING)  # it gives advice for other kinds of model
    try:
        with atomic(target := path.with_name(_int8_name(path.name))) as partial:
            quantize_dynamic(model, partial, ["MatMul"], **options)
    finally:
        logging.disable(logging.NOTSET)
    return target
