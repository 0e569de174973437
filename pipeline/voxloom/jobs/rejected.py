"""List a corpus's rejected rows. A job of its own, so that the list outlives a failed check."""

from voxloom.corpus.formats.rows import Rejection
from voxloom.jobs.runner import Context
from voxloom.util.files import read_records, write_tsv


def run(context: Context, corpus: str) -> None:
    paths, sources = context.project.paths, context.project.config.corpora[corpus].sources
    records = read_records(*(paths.rejected_rows(corpus, source) for source in sources))
    rows = ((row.id, row.source, row.reason) for row in (Rejection(**r) for r in records))
    write_tsv(paths.rejected(corpus), ("id", "source", "reason"), rows)
