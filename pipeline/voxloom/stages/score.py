"""Score a decoded split."""

import logging

from voxloom.corpus.cuts import FORMAT
from voxloom.errors import check_format
from voxloom.files import read_json, read_records, write_json, write_tsv
from voxloom.stages.runner import Context
from voxloom.summary import score_line
from voxloom.text.error_rates import error_rates

log = logging.getLogger(__name__)
COLUMNS = ("id", "reference", "hypothesis")


def run(context: Context, name: str, split: str) -> None:
    project, paths = context.project, context.project.paths
    facts, *records = read_records(paths.decoded(name, split))
    check_format(facts.pop("format"), FORMAT, paths.decoded(name, split))
    summaries = (paths.split_summary(corpus, split) for corpus in project.corpora_with(name, split))
    scores = {
        "format": FORMAT,
        **error_rates([(record["reference"], record["hypothesis"]) for record in records]),
        "rejected": sum(read_json(summary)["rejected"] for summary in summaries),
        **facts,
    }
    write_tsv(paths.hypotheses(name, split), COLUMNS, ([r[c] for c in COLUMNS] for r in records))
    write_json(paths.scores(name, split), scores)
    log.info(score_line(name, split, scores))
