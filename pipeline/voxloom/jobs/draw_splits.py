"""Assign each imported train row to a split, and keep duplicates of scored audio out of train."""

import itertools
import logging
from array import array
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from voxloom.corpus.correcting import Applied
from voxloom.corpus.fingerprints import (
    NO_MATCH,
    Fingerprints,
    FingerprintWriter,
    Rows,
    write_arrays,
)
from voxloom.corpus.splits import (
    LEFT_OUT,
    SPLITS,
    TEST,
    TRAIN,
    UNDECIDED,
    USUAL_SHARE,
    VALID,
    Holdout,
    Pool,
    SplitHistory,
    Splits,
)
from voxloom.data.cuts import read_cuts
from voxloom.jobs.runner import Context
from voxloom.project.project import Project
from voxloom.util.errors import VoxloomError, count
from voxloom.util.files import read_json, read_records, write_tsv

log = logging.getLogger(__name__)
COLUMNS = ("id", "audio", "same_as", "split")
UNITS = {"speaker": "speakers", "recording": "recordings", "stretch": "stretches of the recordings"}


def run(context: Context, corpus: str) -> None:
    project, paths = context.project, context.project.paths
    settings, path = project.config.corpora[corpus], project.split_history(corpus)
    prints = Fingerprints.load(project.cut_fingerprints(corpus, "train"))
    history = SplitHistory.load(path) if path.exists() else _old_history(project, corpus)
    known = history.recall(prints)
    is_new, duplicates = known == UNDECIDED, dict[int, tuple[str, int]]()

    def leave_out(splits: Splits, split: int, scored: Fingerprints, rows: Rows, name: str) -> None:
        """Leave out this split's new rows that duplicate `scored`, which are `rows` of `name`."""
        is_candidate = is_new & (splits == split)
        matches = prints.select(is_candidate).find_in(scored)
        repeated = np.flatnonzero(is_candidate)[matches != NO_MATCH]
        # A split with nothing but duplicates is taken as intended. Scoring leaves its rows out.
        remaining = np.count_nonzero(splits.clip(min=TRAIN) == max(split, TRAIN)) - len(repeated)
        if remaining > (len(settings.held_out) if split == UNDECIDED else 0):
            splits[repeated] = LEFT_OUT
            originals = ((name, row) for row in rows[matches[matches != NO_MATCH]].tolist())
            duplicates.update(zip(repeated.tolist(), originals, strict=True))

    for source in (name for name in settings.sources if name != "train"):
        scored = Fingerprints.load(paths.imported_fingerprints(corpus, source))
        leave_out(known, UNDECIDED, scored, np.arange(len(scored)), source)
    checked = len(Applied.load(project.applied(corpus)).were_labels)
    pool = Pool.of(read_cuts(project.cuts(corpus, "train")), prints, checked)
    try:
        splits, by = Holdout(pool, settings, project.trains_voices_on(corpus)).draw(known)
    except VoxloomError as error:
        raise VoxloomError(f'Corpus "{corpus}": {error}') from None
    for lower, higher in itertools.combinations(range(len(SPLITS)), 2):
        is_scored = splits == higher
        leave_out(splits, lower, prints.select(is_scored), np.flatnonzero(is_scored), "train")

    history.updated(prints, splits, by, is_open=pool.is_model_labelled).save(path)
    write_arrays(paths.drawn(corpus), {"splits": splits})
    write_tsv(paths.duplicates(corpus), COLUMNS, _tsv_rows(project, corpus, duplicates, splits))
    if by and not len(history.rows):
        held = " and ".join(settings.held_out)
        log.info('Corpus "%s": %s are held out for %s.', corpus, UNITS.get(by, "utterances"), held)
    if (
        settings.held_out
        and pool.is_model_labelled.any()
        and VALID not in splits
        and TEST not in splits
    ):
        log.warning(
            'Corpus "%s" has too few transcripts of its own, so it has no %s. A model\'s labels '
            "are never scored. To see what training gains, check some with `voxloom review`.",
            *(corpus, " and no ".join(settings.held_out)),
        )
    if duplicates:
        log.warning(
            'Corpus "%s": left out %s with the same audio as a scored one. Each is in %s',
            *(corpus, count(len(duplicates), "row"), paths.duplicates(corpus)),
        )


def _tsv_rows(
    project: Project, corpus: str, duplicates: dict[int, tuple[str, int]], splits: Splits
) -> Iterator[tuple[str, ...]]:
    wanted = {("train", row) for row in duplicates} | set(duplicates.values())
    cuts = {
        (source, row): cut
        for source in {source for source, _ in wanted}
        for row, cut in enumerate(
            read_cuts(
                project.cuts(corpus, source)
                if source == "train"
                else project.paths.imported(corpus, source)
            )
        )
        if (source, row) in wanted
    }
    for row, (source, original) in sorted(duplicates.items()):
        duplicate = cuts["train", row]
        split = (*SPLITS, "left out")[splits[original]] if source == "train" else source
        yield duplicate.id, str(duplicate.audio.source), cuts[source, original].id, split


def _old_history(project: Project, corpus: str) -> SplitHistory:
    """From the manifests of a release that kept no history. Empty for a new corpus."""
    paths, settings = project.paths, project.config.corpora[corpus]
    prints, splits = FingerprintWriter(corpus), array("b")
    for split in ("train", *settings.held_out) if _had_same_holdout(project, corpus) else ():
        for cut in read_cuts(*filter(Path.exists, [paths.manifest(corpus, split)])):
            prints.add(cut)
            splits.append(SPLITS.index(split))
    if splits and settings.audit and paths.kept_out(corpus).exists():
        suspects = set(read_json(paths.kept_out(corpus))["ids"])
        for cut in read_cuts(paths.imported(corpus, "train")):
            if cut.id in suspects:
                prints.add(cut)
                splits.append(TRAIN)
    return SplitHistory(prints.finish(), np.asarray(splits))


def _had_same_holdout(project: Project, corpus: str) -> bool:
    """Whether such a release drew this corpus's splits, by the `holdout` that it has now."""
    summary = project.paths.split_summary(corpus, "train")
    record = project.paths.record("manifest", corpus, "train")
    if not summary.exists() or read_json(summary)["format"] > 1:
        return False
    recorded = next(read_records(record))["settings"] if record.exists() else None
    if not recorded:
        return True
    holdout = project.config.corpora[corpus].holdout
    share = USUAL_SHARE if holdout.share == "auto" else holdout.share
    by = recorded.get("holdout.by", "utterance")
    return recorded["holdout"] == share and holdout.by in ("auto", by)
