"""Give each train row its split, and keep copies of scored audio out of train."""

import itertools
import logging
from array import array
from collections.abc import Iterator
from pathlib import Path

import numpy as np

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
    TRAIN,
    UNDECIDED,
    USUAL_SHARE,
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
WHOLE = {"speaker": "speakers", "recording": "recordings", "stretch": "stretches of the recordings"}


def run(context: Context, corpus: str) -> None:
    project, paths = context.project, context.project.paths
    settings, remembered = project.config.corpora[corpus], project.split_history(corpus)
    prints = Fingerprints.load(paths.imported_prints(corpus, "train"))
    history = SplitHistory.load(remembered) if remembered.exists() else _earlier(project, corpus)
    known = history.recall(prints)
    is_new, copies = known == UNDECIDED, dict[int, tuple[str, int]]()

    def leave_out(splits: Splits, split: int, scored: Fingerprints, rows: Rows, name: str) -> None:
        """New rows of this split that repeat one of `scored`, whose rows in `name` these are."""
        is_asked = is_new & (splits == split)
        found = prints.select(is_asked).find_in(scored)
        asked = np.flatnonzero(is_asked)[found != NO_MATCH]
        # Where a split only repeats another, that is what was asked for. Scores leave it out.
        staying = np.count_nonzero(splits.clip(min=TRAIN) == max(split, TRAIN)) - len(asked)
        if staying > (len(settings.held_out) if split == UNDECIDED else 0):
            splits[asked] = LEFT_OUT
            originals = ((name, row) for row in rows[found[found != NO_MATCH]].tolist())
            copies.update(zip(asked.tolist(), originals, strict=True))

    for source in (name for name in settings.sources if name != "train"):
        scored = Fingerprints.load(paths.imported_prints(corpus, source))
        leave_out(known, UNDECIDED, scored, np.arange(len(scored)), source)
    pool = Pool.of(read_cuts(paths.imported(corpus, "train")), prints)
    try:
        splits, by = Holdout(pool, settings, project.trains_voices_on(corpus)).draw(known)
    except VoxloomError as error:
        raise VoxloomError(f'Corpus "{corpus}": {error}') from None
    for lower, higher in itertools.combinations(range(len(SPLITS)), 2):
        is_scored = splits == higher
        leave_out(splits, lower, prints.select(is_scored), np.flatnonzero(is_scored), "train")

    history.updated(prints, splits, by).save(remembered)
    write_arrays(paths.drawn(corpus), {"splits": splits})
    write_tsv(paths.duplicates(corpus), COLUMNS, _listed(project, corpus, copies, splits))
    if by and not len(history.rows):
        held = " and ".join(settings.held_out)
        log.info('Corpus "%s": %s are held out for %s.', corpus, WHOLE.get(by, "utterances"), held)
    if copies:
        log.warning(
            'Corpus "%s": left out %s with the same audio as a scored one. Each is in %s',
            *(corpus, count(len(copies), "row"), paths.duplicates(corpus)),
        )


def _listed(
    project: Project, corpus: str, copies: dict[int, tuple[str, int]], splits: Splits
) -> Iterator[tuple[str, ...]]:
    wanted = {("train", row) for row in copies} | set(copies.values())
    cuts = {
        (source, row): cut
        for source in {source for source, _ in wanted}
        for row, cut in enumerate(read_cuts(project.paths.imported(corpus, source)))
        if (source, row) in wanted
    }
    for row, (source, original) in sorted(copies.items()):
        copy = cuts["train", row]
        split = (*SPLITS, "left out")[splits[original]] if source == "train" else source
        yield copy.id, str(copy.audio.source), cuts[source, original].id, split


def _earlier(project: Project, corpus: str) -> SplitHistory:
    """From the manifests of a release that kept no history. Empty for a new corpus."""
    paths, settings = project.paths, project.config.corpora[corpus]
    prints, splits = FingerprintWriter(corpus), array("b")
    for split in ("train", *settings.held_out) if _was_drawn_alike(project, corpus) else ():
        for cut in read_cuts(*filter(Path.exists, [paths.manifest(corpus, split)])):
            prints.add(cut)
            splits.append(SPLITS.index(split))
    if splits and settings.audit and paths.kept_out(corpus).exists():
        suspects = set(read_json(paths.kept_out(corpus))["ids"])
        for cut in (
            cut for cut in read_cuts(paths.imported(corpus, "train")) if cut.id in suspects
        ):
            prints.add(cut)
            splits.append(TRAIN)
    return SplitHistory(prints.finish(), np.asarray(splits))


def _was_drawn_alike(project: Project, corpus: str) -> bool:
    """Whether such a release drew this corpus's splits, by the `holdout` that it has now."""
    summary, record = (
        project.paths.split_summary(corpus, "train"),
        project.paths.record("manifest", corpus, "train"),
    )
    if not summary.exists() or read_json(summary)["format"] > 1:
        return False
    then = next(read_records(record))["settings"] if record.exists() else None
    if not then:
        return True
    now = project.config.corpora[corpus].holdout
    is_same_share = then["holdout"] == (USUAL_SHARE if now.share == "auto" else now.share)
    return is_same_share and now.by in ("auto", then.get("holdout.by", "utterance"))
