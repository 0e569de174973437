"""Score a decoded split."""

import logging
import statistics
from collections import defaultdict

from voxloom.data.cuts import FORMAT, read_cuts
from voxloom.jobs.runner import Context
from voxloom.project.project import Project
from voxloom.scoring.error_rates import error_rates
from voxloom.scoring.summary import score_line
from voxloom.text.g2p.lexicon import as_written
from voxloom.text.normalize import Normalizer
from voxloom.util.errors import check_format
from voxloom.util.files import Record, read_json, read_records, write_json, write_tsv
from voxloom.util.terminal import DETAIL

log = logging.getLogger(__name__)
LITERAL = {"hypothesis": "literal", "heard_in_real": "literal_in_real"}
COLUMNS = ("id", "reference", "hypothesis", "speaker", "corpus", "literal")


def run(context: Context, name: str, split: str) -> None:
    project, paths = context.project, context.project.paths
    *records, facts = read_records(paths.decoded(name, split))
    check_format(facts.pop("format"), FORMAT, paths.decoded(name, split))
    for record in records:  # an earlier release respelled nothing
        for field, literal in LITERAL.items():
            if field in record:
                record.setdefault(literal, record[field])
    scores: Record = {"format": FORMAT, **_scores(records, with_interval=True)}
    if records and "heard_in_real" in records[0]:
        scores["real_audio"] = _rates(records, "heard_in_real")
        is_trained = project.experiments[name].is_trained
        if is_trained and (unseen := _with_unseen_text(project, name, records)):
            real = {"real_audio": _rates(unseen, "heard_in_real")}
            scores["unseen_text"] = _rates(unseen, "hypothesis") | real
    corpora = project.corpora_with(name, split)
    for record in records:
        record["corpus"], _ = project.origin_of(name, split, record["id"])
    scores["by_corpus"] = _scores_by("corpus", records, with_interval=True)
    scores["by_speaker"] = _scores_by("speaker", records, with_interval=False)
    if before := [row["start"] | {"corpus": row["corpus"]} for row in records if "start" in row]:
        scores["start"] = _scores(before, with_interval=True)
        scores["start"]["by_corpus"] = _scores_by("corpus", before, with_interval=True)
    summaries = (paths.split_summary(corpus, split) for corpus in corpora)
    scores |= {"rejected": sum(read_json(summary)["rejected"] for summary in summaries), **facts}
    rows = ([record.get(column, "") for column in COLUMNS] for record in records)
    write_tsv(paths.hypotheses(name, split), COLUMNS, rows)
    write_json(paths.scores(name, split), scores)
    log.info(score_line(name, split, scores), extra=DETAIL)


def _scores(records: list[Record], with_interval: bool) -> Record:
    has_text = records and "hypothesis" in records[0]
    rates = _rates(records, "hypothesis", with_interval) if has_text else {}
    return {"utterances": len(records), **rates, **_mean_figures(records)}


def _rates(records: list[Record], field: str, with_interval: bool = True) -> Record:
    def rates(key: str, with_interval: bool) -> Record:
        return error_rates([(row["reference"], row[key]) for row in records], with_interval)

    scores, literal_field = rates(field, with_interval), LITERAL[field]
    is_respelled = any(row[literal_field] != row[field] for row in records)
    literal = rates(literal_field, False) if is_respelled else scores
    return scores | {"literal": {"wer": literal["wer"], "cer": literal["cer"]}}


def _mean_figures(records: list[Record]) -> Record:
    figures = [record.get("figures", {}) for record in records]
    return {
        figure: statistics.fmean(row[figure] for row in figures if figure in row)
        for figure in sorted({figure for row in figures for figure in row})
    }


def _scores_by(key: str, records: list[Record], with_interval: bool) -> dict[str, Record]:
    groups = defaultdict(list)
    for record in records:
        if record.get(key):
            groups[record[key]].append(record)
    return {name: _scores(members, with_interval) for name, members in sorted(groups.items())}


def _with_unseen_text(project: Project, name: str, records: list[Record]) -> list[Record]:
    unseen = {record["reference"] for record in records}
    scored = Normalizer(project.experiments[name].text).scored
    cuts = read_cuts(*project.manifests(name, "train"))
    unseen.difference_update(scored(as_written(cut.text), cut.language) for cut in cuts)
    return [record for record in records if record["reference"] in unseen]
