"""The jobs that take a corpus from its files to its manifests."""

from collections.abc import Iterator
from pathlib import Path

from voxloom.config.corpus import Audit
from voxloom.project.project import VERSIONS, Project
from voxloom.workflow.job import Job, model_input, results


def corpus_jobs(project: Project, name: str) -> Iterator[Job]:
    paths, corpus = project.paths, project.config.corpora[name]
    downloaded = [paths.downloaded(name)] * bool(corpus.download)
    if downloaded and corpus.path:
        settings = {"path": str(corpus.path), "urls": [own.url for own in corpus.downloads]}
        yield Job("download", (name,), downloaded, [], settings, undeclared=[corpus.path])
    imported = {
        source: [
            path(name, source)
            for path in (paths.imported, paths.refused, paths.doubted, paths.import_summary)
        ]
        for source in corpus.sources
    }
    for source, outputs in imported.items():
        lists = list(map(str, corpus.sources[source]))
        read_as = {"version": VERSIONS["import"], "path": lists, **corpus.import_settings}
        inputs = results(*downloaded, *project.segments(name, source))
        outputs = [*outputs, paths.imported_prints(name, source)]
        yield Job("import_corpus", (name, source), outputs, inputs, read_as)
    if corpus.format == "recordings":
        yield from _of_recordings(project, name, downloaded)
    refused = results(*(paths.refused(name, source) for source in corpus.sources))
    yield Job("rejected", (name,), [paths.rejected(name)], refused)
    yield Job(
        "check_corpus",
        (name,),
        [paths.checked(name), paths.warnings(name)],
        results(paths.rejected(name), *(path for own in imported.values() for path in own)),
        {"max_rejected": corpus.max_rejected},
        after=[paths.left_out(name)] * (corpus.format == "recordings"),  # its messages name it
    )
    drawn = [paths.drawn(name)] * corpus.has_train
    if drawn:
        yield Job(
            "draw_splits",
            (name,),
            [*drawn, paths.duplicates(name)],
            results(paths.imported(name, "train"), paths.imported_prints(name, "train")),
            {"held_out": corpus.held_out, "holdout": corpus.holdout.model_dump(mode="json")},
            after=[paths.checked(name)],  # a row that is in train stays there, whatever is scored
            undeclared=[project.split_history(name)],
        )
    if corpus.audit:
        yield from _of_audit(project, name, corpus.audit, drawn)
    for split in corpus.all_splits:
        suspects = [paths.kept_out(name)] if corpus.audit and split == "train" else []
        source = corpus.source_of(split)
        read = [*imported[source][:2], paths.imported_prints(name, source), *suspects]
        yield Job(
            "manifest",
            (name, split),
            [
                paths.manifest(name, split),
                paths.split_summary(name, split),
                paths.prints(name, split),
            ],
            results(*read, *drawn * (source == "train")),
            # The check must pass first, but an edit to another split is no change to this one.
            after=[paths.checked(name)],
        )


def _of_recordings(project: Project, name: str, downloaded: list[Path]) -> Iterator[Job]:
    paths, corpus = project.paths, project.config.corpora[name]
    models = model_input(project, corpus.segment.model) + model_input(
        project, corpus.segment.label_model
    )
    for source, places in corpus.sources.items():
        settings = {
            "version": VERSIONS["segment"],
            "path": list(map(str, places)),
            "encoding": corpus.encoding,
            "segment": corpus.segment.model_dump(mode="json"),
        }
        for shard in corpus.shards_of(source):
            yield Job(
                "segment",
                (name, source, shard),
                [paths.segments(name, source, shard)],
                results(*downloaded) + models,
                settings,
                rule="segment" if models else "join_cues",
            )
    shards = (path for source in corpus.sources for path in project.segments(name, source))
    yield Job("left_out", (name,), [paths.left_out(name), paths.minutes(name)], results(*shards))


def _of_audit(project: Project, name: str, audit: Audit, drawn: list[Path]) -> Iterator[Job]:
    paths, corpus = project.paths, project.config.corpora[name]
    read = [paths.imported(name, source) for source in corpus.sources]
    for source in corpus.sources:
        for shard in corpus.shards_of(source):
            read.append(paths.heard(name, source, shard))
            yield Job(
                "listen",
                (name, source, shard),
                read[-1:],
                results(paths.imported(name, source)) + model_input(project, audit.model),
                {"version": VERSIONS["decode"], "audit.language": audit.language},
                after=[paths.checked(name)],
            )
    yield Job(
        "audit",
        (name,),
        [paths.suspects(name), paths.kept_out(name), paths.audit_summary(name)],
        results(*read, *drawn),
        {"version": VERSIONS["audit"], "audit": audit.model_dump(exclude={"model"})},
    )
