"""`voxloom clean`: prepared data that no given config and no running training uses."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from voxloom.config.paths import MODEL_FILES, OPTIONAL_MODEL_FILES, Paths, RunPaths
from voxloom.families.model_folder import TRANSFORMERS_FILES
from voxloom.project import runs
from voxloom.project.loading import read_frozen
from voxloom.project.project import Project
from voxloom.project.references import folder_name
from voxloom.training.run_folder import is_running
from voxloom.util.errors import VoxloomError, some
from voxloom.util.files import read_json
from voxloom.workflow import targets
from voxloom.workflow.graph import Graph

_KEYED = r"[^/]+-[0-9a-f]{10}"  # a name that ends in a key of its settings
_SHARD = r"\d+-of-\d+"
_MODEL = "|".join(
    [
        *map(re.escape, [*MODEL_FILES, *OPTIONAL_MODEL_FILES, *TRANSFORMERS_FILES]),
        r"(model|pytorch_model)-\d+-of-\d+\.(safetensors|bin)|pytorch_model\.bin\.index\.json",
        r"chat_template\.jinja|feature_extractor_config\.json|alphabet\.json|\.voxloom-model\.json",
    ]
)
# Everything that Voxloom writes under prepared/. Any other file there is a user's.
_OURS = re.compile(
    "|".join(
        [
            r"[^/]+/(checked|downloaded)\.json",
            r"[^/]+/splits/[^/]+\.json",
            r"[^/]+/imported/[^/]+\.((cuts|rejected|warnings)\.jsonl\.gz|(summary|sources)\.json)",
            r"[^/]+/corrected/([^/]+\.(cuts\.jsonl\.gz|fingerprints\.safetensors)|applied\.json)",
            rf"[^/]+/quality/(cache/)?({_SHARD}|sample)\.jsonl\.gz",
            r"[^/]+/corrected/\.snakemake_timestamp",
            r"[^/]+/imported/[^/]+\.audio/[0-9a-f]{2}/[0-9a-f]{20}\.\w+",
            rf"[^/]+/(segments|audit|labels)/[^/]+/{_SHARD}\.(jsonl\.gz|parts/{_KEYED}\.jsonl\.gz)",
            r"[^/]+/segments/(minutes\.json|[^/]+/heard/[0-9a-f]{10}\.\w+\.npz)",
            r"[^/]+/(audit/(kept_out|summary)\.json|labels/kept\.jsonl\.gz)",
            rf"[^/]+/{_KEYED}/[^/]+/(original|{_KEYED})/{_SHARD}\.(h5|json|jsonl\.gz)",
            rf"[^/]+/{_KEYED}/[^/]+/jobs/(\.{_SHARD}\.lock(\.lease)?|[^/]+/{_SHARD}\.json)",
            rf"\+(heard|decoded)/{_KEYED}/({_KEYED}\.jsonl\.gz|\.[0-9a-f]{{10}}\.lock)",
            rf"\+layers/{_KEYED}/[0-9a-f]{{24}}/[0-9a-f]{{24}}\.safetensors",
            rf"\+punctuation/{_KEYED}/[^/]+/{_SHARD}\.(jsonl\.gz|parts/{_KEYED}\.jsonl\.gz)",
            rf"\+indexes/{_KEYED}/(funnel\.json|(train|valid)\.(json|\w+\.npy))",
            rf"\+(tokens|codecs|models)/{_KEYED}/(codec/)?({_MODEL})",
            rf"\+lms/{_KEYED}/lm\.(safetensors|arpa)",
            rf"\+\w+/{_KEYED}/\.snakemake_timestamp",
        ]
    )
)
# Names that a folder of the user's own may well have, so the content must tell.
_COMMON_NAME = re.compile(r"[^/]+/(checked|downloaded|splits/[^/]+)\.json")


def clean(projects: Sequence[Project], delete: bool) -> Iterator[str]:
    """The lines to print."""
    ours, others = unused(projects)
    sizes = Counter[Path]()
    for top, files in ours.items():
        sizes[top] = sum(file.lstat().st_size for file in files)
        yield f"{sizes[top] / 1e6:12,.1f} MB  {top}"
        if not delete:
            continue
        for file in files:
            file.unlink()
        folders = {folder for f in files for folder in f.parents if folder.is_relative_to(top)}
        for folder in sorted(folders, reverse=True):
            with suppress(OSError):  # it holds a file of the user's
                folder.rmdir()
    if others:
        yield f"Voxloom did not write all that is in {some(map(str, others))}, and leaves the rest."
    ending = "were removed." if delete else "are unused. `--delete` removes them."
    yield f"{sizes.total() / 1e6:,.1f} MB {ending}" if sizes else "All prepared data is in use."


def unused(projects: Sequence[Project]) -> tuple[dict[Path, list[Path]], list[Path]]:
    """Voxloom's own files in each topmost unused folder, and the folders that hold others too."""
    outputs = {project.paths.output.resolve(): project.paths for project in projects}
    every = [*projects, *(running for paths in outputs.values() for running in _running(paths))]
    used = {path.resolve() for project in every for path in _in_use(project)}
    above = {folder for path in used for folder in path.parents}

    def within(folder: Path) -> Iterator[Path]:
        for entry in sorted(folder.glob("[!.]*")):  # hidden ones belong to running jobs
            if entry.resolve() in above:
                yield from within(entry)
            elif entry.resolve() not in used and not entry.is_symlink():
                yield entry

    ours, others = {}, []
    for root in (paths.prepared() for paths in outputs.values()):
        for top in within(root):
            files = [file for file in (top, *top.rglob("*")) if not file.is_dir()]
            if written := [f for f in files if _is_ours(f, root)]:
                ours[top] = written
            if len(written) < len(files):
                others.append(top)
    return ours, others


def _is_ours(file: Path, root: Path) -> bool:
    name = file.relative_to(root).as_posix()
    if not _OURS.fullmatch(name) or file.is_symlink():
        return False
    if not _COMMON_NAME.fullmatch(name):
        return True
    try:
        return isinstance(read_json(file)["format"], int)
    except (ValueError, LookupError, TypeError):
        return False


def _running(paths: Paths) -> Iterator[Project]:
    """The settings that each running training was started with."""
    for experiment in paths.experiment("").glob("[!.]*"):
        for run in (RunPaths(experiment, stage) for stage in runs.stages_in(experiment)):
            if not is_running(run):
                continue
            if not run.settings.exists():
                raise VoxloomError(
                    f"A training is running in {run.folder}, and its data is not known. Clean "
                    "when it has ended; nothing was removed."
                )
            config = read_frozen(run.settings)[0].config
            yield Project(config.model_copy(update={"output": paths.output}))


def _in_use(project: Project) -> Iterator[Path]:
    for job in targets.jobs_up_to(Graph(project), "prepare"):
        yield from (*job.outputs, *job.undeclared, *(source.path for source in job.inputs))
    for name, corpus in project.config.corpora.items():
        yield from map(project.references.folder, corpus.models.values())
        yield project.paths.quality_cache(name, "sample").parent
        for source in corpus.sources:
            yield project.paths.unpacked(name, source)
            yield from [project.paths.segment_cache(name, source)] * (corpus.format == "recordings")
            for shard in corpus.shards_of(source) if corpus.audit else ():
                yield project.paths.audit_parts(name, source, shard)
        for shard in corpus.shards_of("train") if corpus.label else ():
            yield project.paths.label_parts(name, shard)
        yield from (path for lists in corpus.sources.values() for path in lists)
    for (key, split), (_, corpus_name) in project.punctuations.items():
        for shard in project.config.corpora[corpus_name].shards_of(split):
            yield project.paths.punctuation_parts(key, split, shard)
    for name, experiment in project.experiments.items():
        for owner in filter(None, [name, experiment.pretrained, experiment.start]):
            yield project.paths.decoding_cache(folder_name(owner))
        yield from filter(None, [project.layer_cache(name)])
        named = (model.reference for model in experiment.needed_models.values())
        yield from map(project.references.folder, filter(None, named))
        if experiment.recognizer:
            yield project.paths.judge_cache(folder_name(experiment.recognizer))
