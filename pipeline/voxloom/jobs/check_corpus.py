"""Say what was rejected and what is doubtful, and stop the run when too much was rejected."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from voxloom.config.corpus import Corpus
from voxloom.corpus.formats.rows import Rejection
from voxloom.data.cuts import FORMAT
from voxloom.jobs.runner import Context
from voxloom.project.project import Project
from voxloom.util.errors import VoxloomError, count, some
from voxloom.util.files import Record, read_json, read_records, write_json, write_tsv

log = logging.getLogger(__name__)
MOST_RECORDINGS_LOST = 0.5


def run(context: Context, corpus: str) -> None:
    paths, settings = context.project.paths, context.project.config.corpora[corpus]
    summaries = {s: read_json(paths.import_summary(corpus, s)) for s in settings.sources}
    _log_remarks(corpus, summaries.values())
    kinds = _kinds(summaries.values())
    rejected, rows = _rejected_and_all(summaries.values())
    said = f'Corpus "{corpus}": {rejected:,} of {count(rows, "row")} rejected'
    said += f" ({rejected / rows:.1%})" if rejected else ""
    if over := next((s for s, summary in summaries.items() if _is_over(settings, summary)), None):
        limit = f"over the `max_rejected` limit of {100 * settings.max_rejected:g}%"
        if len(summaries) > 1:
            bad, total = _rejected_and_all([summaries[over]])
            limit += f" in {over} ({bad:,} of {total:,}, {bad / total:.1%})"
        details = _details(context.project, corpus, {over: summaries[over]})
        raise VoxloomError(f"{said}, {limit}{details}")
    details = _details(context.project, corpus, summaries)
    # A rejected recording is one row, and one that is kept may be hundreds.
    recordings = (
        read_json(paths.minutes(corpus))["recordings"] if settings.format == "recordings" else []
    )
    lost = sum(bool(recording["fault"]) for recording in recordings)
    if lost > max(MOST_RECORDINGS_LOST, settings.max_rejected) * len(recordings):
        raise VoxloomError(
            f'Corpus "{corpus}": {lost:,} of {count(len(recordings), "recording")} rejected, which '
            f"is most of them. Mend them, or raise `max_rejected`. Rows were rejected{details}"
        )
    for source, summary in summaries.items():
        if not summary["kept"]:
            empty = f"{settings.sources[source][0]} has no usable row, so {source} would be empty."
            raise VoxloomError(f"{empty} {said}{details}")
    log.log(logging.WARNING if rejected else logging.INFO, "%s%s", said, details)
    warned = _list_warnings(context.project, corpus)
    checked = {"format": FORMAT, "rows": rows, "rejected": kinds, "warnings": warned}
    write_json(paths.checked(corpus), checked)


def _kinds(summaries: Iterable[Record]) -> Counter[str]:
    return sum((Counter(summary["rejected"]) for summary in summaries), Counter[str]())


def _rejected_and_all(summaries: Collection[Record]) -> tuple[int, int]:
    rejected = _kinds(summaries).total()
    return rejected, rejected + sum(summary["kept"] for summary in summaries)


def _is_over(settings: Corpus, summary: Record) -> bool:
    rejected, rows = _rejected_and_all([summary])
    return rejected > settings.max_rejected * rows


def _details(project: Project, corpus: str, summaries: dict[str, Record]) -> str:
    """The end of a message: why these splits' rows were rejected."""
    if not (kinds := _kinds(summaries.values()).most_common()):
        return "."
    records = read_records(*(project.paths.refused(corpus, source) for source in summaries))
    first = next(Rejection(**record) for record in records if record["kind"] == kinds[0][0])
    return (
        f": {', '.join(f'{number:,} for {kind}' for kind, number in kinds)}. "
        f"The first is {first.source}: {first.reason}. "
        f"Each row and its reason: {project.paths.rejected(corpus)}"
    )


def _log_remarks(corpus: str, summaries: Iterable[Record]) -> None:
    """Name what the readers left unused, once for all splits."""
    merged: dict[str, list[str]] = {}
    for summary in summaries:
        for text, places in summary.get("remarks", {}).items():
            merged.setdefault(text, []).extend(places)
    for text, places in merged.items():
        log.warning('Corpus "%s": %s: %s', corpus, some(dict.fromkeys(places), 10), text)


def _list_warnings(project: Project, corpus: str) -> Counter[str]:
    paths, kinds = project.paths, Counter[str]()
    records = read_records(
        *(paths.doubted(corpus, s) for s in project.config.corpora[corpus].sources)
    )

    def rows() -> Iterator[tuple[str, str, str]]:
        for row in (Rejection(**record) for record in records):
            kinds[row.kind] += 1
            yield row.id, row.source, row.reason

    write_tsv(paths.warnings(corpus), ("id", "source", "warning"), rows())
    if kinds:
        counted = ", ".join(f"{number:,} with {kind}" for kind, number in kinds.most_common())
        where = paths.warnings(corpus)
        log.warning('Corpus "%s": kept %s. Each is in %s', corpus, counted, where)
    return kinds
