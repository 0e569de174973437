"""Exporting a saved model for other runtimes."""

import importlib.util
import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from voxloom.api.model_card import model_card, piper_lines
from voxloom.api.runtimes import BY_FORMAT, Exported
from voxloom.families.exporting import FILES, GGML_FILES, HOTWORDS, int8_name
from voxloom.families.model_folder import (
    TRANSFORMERS_FILES,
    export_checksums,
    kept_start,
    own_files,
    read_search,
    search_settings,
)
from voxloom.families.origin import Origin
from voxloom.families.settings import read_model_yaml
from voxloom.families.spec import ModelSpec
from voxloom.migrate.model_folders import unlisted_export
from voxloom.project.loading import find_model
from voxloom.util.errors import VoxloomError, some
from voxloom.util.files import atomic, partial_path, remove, write_text
from voxloom.util.ownership import files_under, have_same_bytes, set_aside_files

log = logging.getLogger(__name__)
CARD, SECOND_CARD = "README.md", "README.voxloom.md"  # the second, beside a user's own README


def export(
    folder: Path,
    output: Path,
    to: str = "onnx",
    int8: bool = False,
    segment: int | None = None,
    hub_name: str = "",
) -> list[Path]:
    """Write the export to `output`, and return its files. `hub_name` is the model's own."""
    return exported(folder, output, to, int8, segment, hub_name)[0]


def exported(
    folder: Path, output: Path, to: str, int8: bool, segment: int | None = None, hub_name: str = ""
) -> tuple[list[Path], Exported | None]:
    """As `export`, and a way to run it if it is a recogniser that the runtime can load."""
    if int8 and to == "transformers":
        raise VoxloomError("transformers has no int8 format for this model. Leave `--int8` out.")
    if int8 and to == "onnx" and not importlib.util.find_spec("onnxruntime"):
        raise VoxloomError("`--int8` needs ONNX Runtime. Run: pip install onnxruntime")
    if os.path.lexists(output) and not output.is_dir():
        raise VoxloomError(f"{output} is a file, and is left as it is. `--output` takes a folder.")
    settings, saved = read_model_yaml(folder)[0], read_search(folder)
    decode = search_settings(folder, settings.family, {"segment": segment})
    if to not in (formats := settings.family.export_formats):
        lacks = {"onnx": "has no ONNX export", "transformers": "transformers has no class for"}
        lack = lacks.get(to, f"{to} does not run")
        why = f"{lack}. Use `--to {formats[0]}`" if formats else "has no export"
        raise VoxloomError(f"{folder} holds a {settings.model}, which {why}.")
    if why := kept_start(folder):
        log.warning(why)
    from voxloom.families.backend import backend_for  # with torch, which a refusal need not load

    backend = backend_for(ModelSpec.load(folder).for_decoding(decode), find_model)
    names = backend.export_names(folder) if to == "onnx" else list(FILES[to])
    names += [int8_name(name) for name in names if int8 and name.endswith(".onnx")]
    names += GGML_FILES[1:] * (int8 and to == "whisper.cpp")
    # Only the model's own files can be compared yet. A refusal now spares minutes of work.
    _refuse_foreign_files(output, names, folder if to == "onnx" else None)

    is_new, staging = not output.exists(), partial_path(output / "export")
    try:
        staging.mkdir(parents=True)
        files = backend.export_to(to, folder, staging, int8)
        files += [_quantized(path) for path in files if int8 and path.suffix == ".onnx"]
        files += sorted(staging.glob("*.onnx.data"))
        usage = backend.usage(folder, to)
        runtime = (
            BY_FORMAT[to](output, usage, int8) if usage and (usage.loader or to != "onnx") else None
        )
        lines = (
            runtime.lines() if runtime else "".join(map(piper_lines, staging.glob("*.onnx.json")))
        )
        origin = Origin.of(folder, hub_name)
        if usage and not origin.languages and usage.known_languages:
            origin = replace(origin, languages=sorted(usage.known_languages))
        files.append(staging / _card_name(output))
        write_text(files[-1], model_card(folder, settings, origin, to, lines))
        _move_in(staging, output)
    finally:
        remove(staging)
        if is_new:
            with suppress(OSError):  # not empty if the export succeeded
                output.rmdir()
    if saved.get("lm"):
        log.warning("The export is without its language model, as this runtime takes none.")
    if saved.get("hotwords") and not (usage and usage.has_hotwords):
        log.warning("The export is without its hotwords, as this runtime takes none for it.")
    return [output / path.relative_to(staging) for path in files], runtime


def _card_name(output: Path) -> str:
    is_free = not os.path.lexists(output / CARD) or export_checksums(output).is_unedited(CARD)
    return CARD if is_free else SECOND_CARD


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
        name for name in earlier if name not in names and _dependencies(output, name) & changed
    ]
    perhaps_edited = sorted(unlisted & changed)
    outdated = [output / name for name in (*perhaps_edited, *stale)]
    set_aside_files(output, outdated, "from an earlier export")
    checksums.update({}, forgotten=stale)
    checksums.move_in(staging, [name for name in names if name not in same])


def _dependencies(output: Path, name: str) -> set[str]:
    """The files of the same export whose replacement makes this one stale."""
    if name == GGML_FILES[1]:
        return {GGML_FILES[0]}
    if name in (HOTWORDS, "bpe.vocab"):  # the card names them
        return {CARD, SECOND_CARD}
    if not name.endswith(".onnx"):
        return {"config.json", "model.safetensors"} if name in TRANSFORMERS_FILES else set()
    graph = name.replace(".int8.onnx", ".onnx")
    # A voice has its tokens in its JSON too, so several voices may share a folder.
    return {graph} if (output / f"{graph}.json").exists() else {graph, "tokens.txt"}


def _quantized(path: Path) -> Path:
    """A copy with quantised MatMul weights. They use 7 bits, which cannot overflow on AVX2."""
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    model = onnx.load(path, load_external_data=False)
    del model.graph.value_info[:]  # the quantiser transposes weights, and would trip on old shapes
    # Positional encodings are constants too, and ONNX Runtime quantises only matrices by column.
    non_matrices = {tensor.name for tensor in model.graph.initializer if len(tensor.dims) != 2}
    skipped = [node.name for node in model.graph.node if non_matrices.intersection(node.input)]
    options = {"per_channel": True, "reduce_range": True, "nodes_to_exclude": skipped}
    plain = path.with_name(f"plain-{path.name}")
    logging.disable(logging.WARNING)  # it gives advice for other kinds of model
    try:
        onnx.save(model, plain)  # as a file, since a graph of over 2 GB is no single message
        with atomic(target := path.with_name(int8_name(path.name))) as partial:
            quantize_dynamic(plain, partial, ["MatMul"], **options)
    finally:
        plain.unlink(missing_ok=True)
        logging.disable(logging.NOTSET)
    return target
