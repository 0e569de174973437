"""A model reference: the name of an experiment, a saved model's folder, or a name on the hub."""

import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from voxloom.config.paths import PUBLISHED_WEIGHTS, Paths, is_published, published_weights
from voxloom.families.registry import import_model, is_importable
from voxloom.util import hashing
from voxloom.util.errors import VoxloomError, first_sentence, hub_advice
from voxloom.util.files import cache_folder, read_json
from voxloom.util.locks import locked

CONFIG = Path("config.yaml")
_HUB_NAME = re.compile(r"(\w[\w.-]*/[\w.-]+)(?:@([\w./-]+))?")  # owner/name, or owner/name@revision
_METADATA_FILES = ["*.yaml", "*.json", "*.txt", "*.model", "*.jinja"]  # no code, and no pickle


def is_hub_name(reference: str) -> bool:
    return bool(_HUB_NAME.fullmatch(reference)) or is_importable(reference)


def folder_name(reference: str) -> str:
    """The name of the folder that keeps a copy of this model."""
    return f"{re.sub(r'[^A-Za-z0-9_]', '_', Path(reference).name[:40])}-{hashing.key(reference)}"


class References:
    """Finds the models that a config names."""

    def __init__(self, paths: Paths, experiments: Collection[str]) -> None:
        self._paths, self._experiments = paths, experiments

    def experiment(self, reference: str) -> str | None:
        """The experiment that this names, or whose model's folder it is, however it is spelled."""
        folder = Path(reference).expanduser()
        if reference in self._experiments and not (folder / "model.yaml").is_file():
            return reference
        names = {self._paths.model(name).resolve(): name for name in self._experiments}
        return names.get(folder.resolve())

    def is_on_hub(self, reference: str) -> bool:
        is_local = self.experiment(reference) or Path(reference).expanduser().exists()
        return not is_local and is_hub_name(reference)

    def folder(self, reference: str) -> Path:
        """Where the model is, or will be once it is trained or downloaded."""
        if name := self.experiment(reference):
            return self._paths.model(name)
        if self.is_on_hub(reference):
            return self._paths.fetched(folder_name(reference))
        return Path(reference).expanduser()

    def description(self, reference: str) -> Path:
        """A folder that has this model's small files now. It may lack the weights."""
        folder = self.folder(reference)
        if self.is_on_hub(reference) and not folder.is_dir():
            return download(reference, with_weights=False, revision=self.revision(reference))
        return folder

    def revision(self, reference: str) -> str | None:
        """The commit that a hub model was pinned to when it was first downloaded."""
        path = self._paths.revision(folder_name(reference))
        try:
            return str(read_json(path)["revision"]) if path.exists() else None
        except (ValueError, KeyError, TypeError):
            raise VoxloomError(f"{path} is damaged. Delete it to take the newest.") from None


def download(reference: str, with_weights: bool = True, revision: str | None = None) -> Path:
    """The model's folder in the hub's cache. Its name is the commit."""
    if is_importable(reference):
        return _imported(reference)
    folder = _snapshot(reference, revision, _METADATA_FILES)
    if not with_weights:
        return folder
    if not (folder / "README.md").exists():
        with suppress(VoxloomError):  # only its licence is read, for the cards of exports
            _snapshot(reference, folder.name, ["README.md"])
    if not is_published(folder):
        return _snapshot(reference, folder.name, ["*.safetensors"])
    # A repository may hold its weights in several formats, and an adapter for each language.
    for pattern in PUBLISHED_WEIGHTS:
        if published_weights(_snapshot(reference, folder.name, [pattern])):
            break
    return folder


def _imported(name: str) -> Path:
    """Another toolkit's model is converted once, into the user's cache."""
    folder = cache_folder() / "imported" / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with locked(folder.with_name(f".{name}.lock")):
        if not folder.exists():
            import_model(Path(name), folder)
    return folder


def _snapshot(reference: str, revision: str | None, patterns: list[str]) -> Path:
    import huggingface_hub.utils

    match = _HUB_NAME.fullmatch(reference)
    assert match
    huggingface_hub.utils.disable_progress_bars()  # type: ignore[attr-defined,unused-ignore]
    try:
        folder = huggingface_hub.snapshot_download(
            match[1],
            revision=revision or match[2],
            allow_patterns=patterns,
            ignore_patterns=["*.fp32*", "onnx/*", "vocabs/*"],
        )
    except Exception as error:  # its HTTP client's errors share no base with its own
        if advice := hub_advice(error, match[1]):
            raise VoxloomError(
                f"{reference} is no folder here, and the model hub does not give it. {advice}"
            ) from None
        reason = first_sentence(error)
        raise VoxloomError(
            f"{reference} is no folder here, and the model hub does not give it ({reason}). Check "
            "the name. With no network, run `hf download NAME --local-dir FOLDER` elsewhere, and "
            "name that folder."
        ) from None
    return Path(folder)
