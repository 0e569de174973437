"""Say how many rows were rejected, and stop the run when that is too many."""

import logging
from collections import Counter

from voxloom.corpus.cuts import FORMAT, read_cuts
from voxloom.corpus.rows import Rejection
from voxloom.errors import VoxloomError, count, some
from voxloom.files import read_json, read_records, write_json
from voxloom.stages.runner import Context

log = logging.getLogger(__name__)


def run(context: Context, corpus: str) -> None:
    paths, settings = context.project.paths, context.project.config.corpora[corpus]
    summaries = {s: read_json(paths.import_summary(corpus, s)) for s in settings.sources}
    kinds = sum((Counter(summary["rejected"]) for summary in summaries.values()), Counter[str]())
    rejected = kinds.total()
    rows = rejected + sum(summary["kept"] for summary in summaries.values())
    said = f'Corpus "{corpus}": {rejected:,} of {count(rows, "row")} rejected'
    details = "."
    if rejected:
        records = read_records(*(paths.refused(corpus, source) for source in settings.sources))
        commonest = kinds.most_common(1)[0][0]
        first = next(Rejection(**record) for record in records if record["kind"] == commonest)
        said += f" ({rejected / rows:.1%})"
        details = (
            f": {', '.join(f'{number:,} for {kind}' for kind, number in kinds.most_common())}. "
            f"The first is {first.source}: {first.reason}. "
            f"Each row and its reason: {paths.rejected(corpus)}"
        )
    if rejected > settings.max_rejected * rows:
        limit = f"over the `max_rejected` limit of {100 * settings.max_rejected:g}%"
        raise VoxloomError(f"{said}, {limit}{details}")
    for source, summary in summaries.items():
        if not summary["kept"]:
            empty = f"{settings.sources[source][0]} has no usable row, so {source} would be empty."
            raise VoxloomError(f"{empty} {said}{details}")
    log.log(logging.WARNING if rejected else logging.INFO, "%s%s", said, details)
    _warn_of_leaks(context, corpus, [source for source in settings.sources if source != "train"])
    write_json(paths.checked(corpus), {"format": FORMAT, "rows": rows, "rejected": kinds})


def _warn_of_leaks(context: Context, corpus: str, scored: list[str]) -> None:
    paths = context.project.paths
    held = {cut["custom"]["sound"] for s in scored for cut in read_cuts(paths.imported(corpus, s))}
    train = read_cuts(paths.imported(corpus, "train")) if held else ()
    if leaked := [cut["id"] for cut in train if cut["custom"]["sound"] in held]:
        log.warning(
            'Corpus "%s": the audio of %s in train is also in a scored split (%s), so the scores '
            "will flatter the model. Remove those rows from one side.",
            *(corpus, count(len(leaked), "utterance"), some(leaked, 3)),
        )
