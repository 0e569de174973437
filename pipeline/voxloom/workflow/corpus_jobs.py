"""The jobs that take a corpus from its files to its manifests."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from voxloom.config.corpus import Audit, Label
from voxloom.project.project import VERSIONS, Project
from voxloom.workflow.fingerprints import Input
from voxloom.workflow.job import Job, model_input, results


def corpus_jobs(project: Project, name: str) -> Iterator[Job]:
    paths, corpus = project.paths, project.config.corpora[name]
    downloaded = [paths.downloaded(name)] * bool(corpus.download)
    if downloaded and corpus.path:
        urls = [download.url for download in corpus.downloads]
        settings: dict[str, Any] = {"path": str(corpus.path), "urls": urls}
        yield Job("download", (name,), downloaded, [], settings, undeclared=[corpus.path])
    written = paths.imported, paths.rejected_rows, paths.import_warnings, paths.import_summary
    imported = {source: [path(name, source) for path in written] for source in corpus.sources}
    for source, outputs in imported.items():
        lists = list(map(str, corpus.sources[source]))
        read_as = {"version": VERSIONS["import"], "path": lists, **corpus.import_settings}
        inputs = results(*downloaded, *project.segments(name, source))
        outputs = [*outputs, paths.imported_fingerprints(name, source)]
        yield Job("import_corpus", (name, source), outputs, inputs, read_as)
    if corpus.format == "recordings":
        yield from _of_recordings(project, name, downloaded)
    refused = results(*(paths.rejected_rows(name, source) for source in corpus.sources))
    yield Job("rejected", (name,), [paths.rejected(name)], refused)
    yield Job(
        "check_corpus",
        (name,),
        [paths.checked(name), paths.warnings(name)],
        results(paths.rejected(name), *(path for files in imported.values() for path in files)),
        {"max_rejected": corpus.max_rejected},
        after=[paths.left_out(name)] * (corpus.format == "recordings"),  # its messages name it
    )
    applied = list(filter(None, [project.applied(name)]))
    if corpus.corrections:
        yield _correct(project, name, corpus.corrections)
    drawn = [paths.drawn(name)] * corpus.has_train
    if drawn:
        yield Job(
            "draw_splits",
            (name,),
            [*drawn, paths.duplicates(name)],
            results(project.cuts(name, "train"), project.cut_fingerprints(name, "train"), *applied),
            {"held_out": corpus.held_out, "holdout": corpus.holdout.model_dump(mode="json")},
            after=[paths.checked(name)],  # a row that is in train stays there, whatever is scored
            undeclared=[project.split_history(name)],
        )
    if corpus.audit:
        yield from _of_audit(project, name, corpus.audit, drawn + applied)
    if corpus.label:
        yield from _of_labels(project, name, corpus.label, applied)
    for shard in corpus.shards_of("train") if corpus.quality_limits else ():
        inputs, outputs = results(project.cuts(name, "train")), [paths.quality(name, shard)]
        yield Job(
            "quality",
            (name, shard),
            outputs,
            inputs,
            after=[paths.checked(name)],
            rule="measure_quality",
        )
    for split in corpus.all_splits:
        suspects = [paths.kept_out(name)] if corpus.audit and split == "train" else []
        suspects += [paths.kept_labels(name)] * corpus.labels(split)
        source = corpus.source_of(split)
        limits = corpus.quality_limits if split == "train" else None
        suspects += [*project.qualities(name) * bool(limits), *applied * (split == "train")]
        read = [project.cuts(name, source), paths.rejected_rows(name, source)]
        read += [project.cut_fingerprints(name, source), *suspects]
        inputs = results(*read, *drawn * (source == "train"))
        written_for_split = paths.manifest, paths.split_summary, paths.fingerprints
        outputs = [path(name, split) for path in written_for_split]
        # The check must pass first, but an edit to another split is no change to this one.
        settings = {"quality": limits.model_dump()} if limits else {}
        yield Job("manifest", (name, split), outputs, inputs, settings, [paths.checked(name)])
    yield _utterances(project, name, applied)


def _correct(project: Project, name: str, file: Path) -> Job:
    paths, read = project.paths, project.labels(name)
    for source in project.config.corpora[name].sources:
        read += [paths.imported(name, source), paths.imported_fingerprints(name, source)]
        read += project.segments(name, source)
    outputs, inputs = [paths.corrected(name), paths.orphaned(name)], results(*read)
    inputs.append(Input("file", file))
    return Job(
        "correct", (name,), outputs, inputs, after=[paths.checked(name)], rule="apply_corrections"
    )


def _utterances(project: Project, name: str, applied: list[Path]) -> Job:
    paths, corpus = project.paths, project.config.corpora[name]
    read = [*applied, *project.qualities(name), *[paths.duplicates(name)] * corpus.has_train]
    read += [paths.labels_table(name)] * bool(corpus.label)
    read += [paths.suspects(name)] * bool(corpus.audit)
    for source in corpus.sources:
        read += [project.cuts(name, source), *project.segments(name, source)]
    for split in corpus.all_splits:
        read += [paths.manifest(name, split), paths.split_summary(name, split)]
    settings = corpus.model_dump(mode="json", include={"quality"})
    outputs = [paths.utterances(name)]
    return Job("utterances", (name,), outputs, results(*read), settings, rule="list_utterances")


def _of_recordings(project: Project, name: str, downloaded: list[Path]) -> Iterator[Job]:
    paths, corpus = project.paths, project.config.corpora[name]
    models = model_input(project, corpus.segment.model)
    models += model_input(project, corpus.segment.label_model)
    models += model_input(project, corpus.segment.speaker_model)
    inputs = results(*downloaded) + models
    rule = "segment" if corpus.segment.runs_a_model else "join_cues"
    for source, locations in corpus.sources.items():
        settings = {
            "version": VERSIONS["segment"],
            "path": list(map(str, locations)),
            "encoding": corpus.encoding,
            "segment": corpus.segment.model_dump(mode="json"),
        }
        for shard in corpus.shards_of(source):
            outputs = [paths.segments(name, source, shard)]
            yield Job("segment", (name, source, shard), outputs, inputs, settings, rule=rule)
    shards = (path for source in corpus.sources for path in project.segments(name, source))
    yield Job("left_out", (name,), [paths.left_out(name), paths.minutes(name)], results(*shards))


def _of_audit(project: Project, name: str, audit: Audit, more: list[Path]) -> Iterator[Job]:
    paths, corpus = project.paths, project.config.corpora[name]
    read = [project.cuts(name, source) for source in corpus.sources]
    for source in corpus.sources:
        for shard in corpus.shards_of(source):
            read.append(paths.audit_transcripts(name, source, shard))
            yield Job(
                "transcribe_shard",
                (name, source, shard),
                read[-1:],
                results(paths.imported(name, source)) + model_input(project, audit.model),
                {"version": VERSIONS["transcribe"], "audit.language": audit.language},
                after=[paths.checked(name)],
            )
    outputs = [paths.suspects(name), paths.kept_out(name), paths.audit_summary(name)]
    settings = {"version": VERSIONS["audit"], "audit": audit.model_dump(exclude={"model"})}
    yield Job("audit", (name,), outputs, results(*read, *more), settings)


def _of_labels(project: Project, name: str, label: Label, applied: list[Path]) -> Iterator[Job]:
    paths, shards = project.paths, project.config.corpora[name].shards_of("train")
    cuts = paths.imported(name, "train")
    inputs = results(cuts) + model_input(project, label.model)
    settings = {"version": VERSIONS["transcribe"], "label.language": label.language}
    for shard in shards:
        outputs = [paths.labels(name, shard)]
        yield Job("label", (name, shard), outputs, inputs, settings, after=[paths.checked(name)])
    inputs = results(
        project.cuts(name, "train"), paths.drawn(name), *project.labels(name), *applied
    )
    outputs = [paths.labels_table(name), paths.kept_labels(name)]
    yield Job("keep_labels", (name,), outputs, inputs, {"min_confidence": label.min_confidence})
