"""Which files are a saved model, its search or an export, and not the user's. Imports no torch."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from voxloom.config.base import Settings, as_choice
from voxloom.config.load import validate
from voxloom.config.paths import MODEL_FILES, SELECTION, TRAINED_ON, SearchPaths, is_published
from voxloom.families.base import CodecShape, Family
from voxloom.text.tokenizers.files import MODEL_CHECKSUMS, recognised_files
from voxloom.util import hashing
from voxloom.util.errors import VoxloomError, check_format
from voxloom.util.files import Record, read_json, reading
from voxloom.util.ownership import Checksums

WEIGHTS, DESCRIPTION, DISCRIMINATOR_FILE = "model.safetensors", "model.yaml", "critic.safetensors"

FORMAT = 1  # of the `search` folder: `decode` settings, language model and hotwords
SELECTION_FORMAT = 1
SETTINGS = SearchPaths(Path()).settings.as_posix()

ONNX_MARK = "voxloom_format"  # in a graph's metadata, which comes at the end of its file
TRANSFORMERS_MARK = "exported_by_voxloom"  # in config.json
# All that transformers would load with an export, whether or not its present release writes them.
TRANSFORMERS_FILES = (
    *("config.json", "model.safetensors", "pytorch_model.bin", "generation_config.json"),
    *("model.safetensors.index.json", "preprocessor_config.json", "processor_config.json"),
    *("tokenizer.json", "tokenizer_config.json", "vocab.json", "merges.txt", "normalizer.json"),
    *("added_tokens.json", "special_tokens_map.json", "chat_template.jinja", TRAINED_ON),
)


def model_checksums(folder: Path) -> Checksums:
    return Checksums(folder, MODEL_CHECKSUMS)


def own_files(folder: Path) -> list[str]:
    """The model's files, relative to `folder`. With no checksums, they are known by content."""
    checksums = model_checksums(folder)
    names = set(checksums.files)
    # `cp other/* model/` leaves the previous model's hidden checksum file in place.
    if not checksums.is_unedited(DESCRIPTION):
        names.update(_recognised(folder))
    return sorted(name for name in names if (folder / name).is_file())


def _recognised(folder: Path) -> list[str]:
    if is_published(folder):  # a codec, as transformers saves it
        return ["config.json", WEIGHTS, "codec.json"]
    names = [*MODEL_FILES, *recognised_files(folder)]
    with suppress(OSError, ValueError, TypeError):
        if set(read_json(folder / "speakers.json")) == {"format", "names"}:
            names.append("speakers.json")
    with suppress(OSError), (folder / DISCRIMINATOR_FILE).open("rb") as file:
        names += [DISCRIMINATOR_FILE] * (b'"voxloom"' in file.read(100))
    with suppress(VoxloomError, OSError):
        CodecShape.load(folder)
        names += ["codec.json", *(f"codec/{name}" for name in _recognised(folder / "codec"))]
    return names


def read_selection(model: Path) -> Record:
    """How a fine-tuned model was chosen among the blends with its start. Empty for any other."""
    if SELECTION not in model_checksums(model).files or not (path := model / SELECTION).is_file():
        return {}
    with reading(path, "Delete it: the model does not depend on it."):
        stored = read_json(path)
        check_format(stored["format"], SELECTION_FORMAT, path)
        return stored | {"share": float(stored["share"]), "message": str(stored["message"])}


def kept_start(model: Path) -> str:
    """Why this fine-tuned model is only its start, if it is."""
    selection = read_selection(model)
    return selection["message"] if selection and not selection["share"] else ""


def search_checksums(model: Path) -> Checksums:
    return Checksums(model, "search")


def read_search(model: Path) -> Record:
    """The `decode` keys that a model was saved with, with the paths of its own files."""
    paths = SearchPaths(model)
    if not paths.folder.is_dir():
        return {}
    is_saved = paths.settings.exists() or paths.ngrams.exists() or search_checksums(model).files
    if not is_saved:  # the folder is the user's
        return {}
    try:
        record = read_json(paths.settings)
        check_format(record["format"], FORMAT, paths.settings)
        decode = dict(record["decode"])
        if decode.get("lm"):
            decode["lm"] = decode["lm"] | {"arpa": paths.ngrams}
        return decode | ({"hotwords": paths.hotwords} if _has_hotwords(record, paths) else {})
    except (FileNotFoundError, KeyError, TypeError, ValueError):
        raise VoxloomError(
            f"{paths.settings} is missing or damaged. Run `snakemake`, or copy the folder again."
        ) from None


def _has_hotwords(record: Record, paths: SearchPaths) -> bool:
    if not paths.hotwords.exists():
        return False
    if "has_hotwords" in record:
        return bool(record["has_hotwords"])
    # Earlier releases did not record it, but their digest covers the files that they wrote.
    ngrams = [paths.ngrams] if record["decode"].get("lm") else []
    return record.get("digest") != hashing.file_digest(*ngrams)


def saved_files(model: Path) -> list[Path]:
    """The language model and the hotwords that the search has, and none of the user's files."""
    paths, saved, listed = SearchPaths(model), read_search(model), search_checksums(model).files
    is_estimated = not listed or paths.arpa.relative_to(model).as_posix() in listed
    lm_files = [paths.ngrams, paths.trained_on, *[paths.arpa] * is_estimated]
    files = lm_files if saved.get("lm") else []
    return list(filter(Path.is_file, [*files, *[paths.hotwords] * ("hotwords" in saved)]))


def search_settings(model: Path, family: Family, given: dict[str, Any]) -> Settings:
    """The saved `decode` settings, overridden by the values in `given` that are not None."""
    saved, given = read_search(model), {k: v for k, v in given.items() if v is not None}
    if as_choice(given.get("method"), ["greedy"]) == "greedy":
        saved = {key: value for key, value in saved.items() if key not in ("lm", "hotwords")}
    elif saved.get("method") == "greedy" and (given.get("lm") or given.get("hotwords")):
        del saved["method"]
    if given.get("lm") is True and saved.get("lm"):
        del given["lm"]
    elif isinstance(given.get("lm"), dict) and saved.get("lm") and "arpa" not in given["lm"]:
        given["lm"] = saved["lm"] | given["lm"]
    return validate(family.decode, saved | given, "Decoding")


def export_checksums(folder: Path) -> Checksums:
    return Checksums(folder, "export")
