"""Report rejected rows and warnings, and stop the run if too many rows were rejected."""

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
MAX_REJECTED_RECORDINGS = 0.5


def run(context: Context, corpus: str) -> None:
    paths, settings = context.project.paths, context.project.config.corpora[corpus]
    summaries = {s: read_json(paths.import_summary(corpus, s)) for s in settings.sources}
    _log_remarks(corpus, summaries.values())
    kinds = _rejection_counts(summaries.values())
    rejected, rows = _rejected_and_total(summaries.values())
    message = f'Corpus "{corpus}": {rejected:,} of {count(rows, "row")} rejected'
    message += f" ({rejected / rows:.1%})" if rejected else ""
    failing = (source for source in summaries if _is_over_limit(settings, summaries[source]))
    if over_limit := next(failing, None):
        limit = f"over the `max_rejected` limit of {100 * settings.max_rejected:g}%"
        if len(summaries) > 1:
            bad, total = _rejected_and_total([summaries[over_limit]])
            limit += f" in {over_limit} ({bad:,} of {total:,}, {bad / total:.1%})"
        details = _details(context.project, corpus, {over_limit: summaries[over_limit]})
        raise VoxloomError(f"{message}, {limit}{details}")
    details = _details(context.project, corpus, summaries)
    # Recordings are counted too: a rejected one is one row, but a kept one may be hundreds.
    is_segmented = settings.format == "recordings"
    recordings = read_json(paths.minutes(corpus))["recordings"] if is_segmented else []
    lost = sum(bool(recording["fault"]) for recording in recordings)
    if lost > max(MAX_REJECTED_RECORDINGS, settings.max_rejected) * len(recordings):
        raise VoxloomError(
            f'Corpus "{corpus}": {lost:,} of {count(len(recordings), "recording")} rejected, which '
            f"is most of them. Mend them, or raise `max_rejected`. Rows were rejected{details}"
        )
    for source, summary in summaries.items():
        if not summary["kept"]:
            empty = f"{settings.sources[source][0]} has no usable row, so {source} would be empty."
            raise VoxloomError(f"{empty} {message}{details}")
    log.log(logging.WARNING if rejected else logging.INFO, "%s%s", message, details)
    warned = _list_warnings(context.project, corpus)
    checked = {"format": FORMAT, "rows": rows, "rejected": kinds, "warnings": warned}
    write_json(paths.checked(corpus), checked)


def _rejection_counts(summaries: Iterable[Record]) -> Counter[str]:
    return sum((Counter(summary["rejected"]) for summary in summaries), Counter[str]())


def _rejected_and_total(summaries: Collection[Record]) -> tuple[int, int]:
    rejected = _rejection_counts(summaries).total()
    return rejected, rejected + sum(summary["kept"] for summary in summaries)


def _is_over_limit(settings: Corpus, summary: Record) -> bool:
    rejected, rows = _rejected_and_total([summary])
    return rejected > settings.max_rejected * rows


def _details(project: Project, corpus: str, summaries: dict[str, Record]) -> str:
    """The end of a message: why these splits' rows were rejected."""
    if not (kinds := _rejection_counts(summaries.values()).most_common()):
        return "."
    records = read_records(*(project.paths.rejected_rows(corpus, source) for source in summaries))
    first = next(Rejection(**record) for record in records if record["kind"] == kinds[0][0])
    return (
        f": {', '.join(f'{number:,} for {kind}' for kind, number in kinds)}. "
        f"The first is {first.source}: {first.reason}. "
        f"Each row and its reason: {project.paths.rejected(corpus)}"
    )


def _log_remarks(corpus: str, summaries: Iterable[Record]) -> None:
    """Warn about what the readers left unused, once for all splits."""
    merged: dict[str, list[str]] = {}
    for summary in summaries:
        for text, sources in summary.get("remarks", {}).items():
            merged.setdefault(text, []).extend(sources)
    for text, sources in merged.items():
        log.warning('Corpus "%s": %s: %s', corpus, some(dict.fromkeys(sources), 10), text)


def _list_warnings(project: Project, corpus: str) -> Counter[str]:
    paths, kinds = project.paths, Counter[str]()
    sources = project.config.corpora[corpus].sources
    records = read_records(*(paths.import_warnings(corpus, source) for source in sources))

    def rows() -> Iterator[tuple[str, str, str]]:
        for row in (Rejection(**record) for record in records):
            kinds[row.kind] += 1
            yield row.id, row.source, row.reason

    write_tsv(paths.warnings(corpus), ("id", "source", "warning"), rows())
    if kinds:
        counts = ", ".join(f"{number:,} with {kind}" for kind, number in kinds.most_common())
        path = paths.warnings(corpus)
        log.warning('Corpus "%s": kept %s. Each is in %s', corpus, counts, path)
    return kinds
