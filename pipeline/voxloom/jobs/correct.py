"""Apply `corrections/C.tsv` to a corpus's imported cuts, and list what finds no utterance."""

import itertools
import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from voxloom.corpus.correcting import Corrector
from voxloom.corpus.corrections import Correction, CorrectionsFile
from voxloom.corpus.fingerprints import Fingerprints, FingerprintWriter, speaker_hash
from voxloom.corpus.formats.rows import Rejection
from voxloom.corpus.importing import to_cuts
from voxloom.corpus.segmenting.recordings import segmented_pieces
from voxloom.data.cuts import Cut, read_cuts
from voxloom.jobs.runner import Context
from voxloom.util.errors import count
from voxloom.util.files import atomic, read_records, record_writer, write_tsv

log = logging.getLogger(__name__)


def run(context: Context, corpus: str) -> None:
    project, paths = context.project, context.project.paths
    settings = project.config.corpora[corpus]
    assert settings.corrections
    file = CorrectionsFile(settings.corrections)
    rows, labelled = file.read(), read_records(*project.labels(corpus))
    corrector = Corrector(rows, {r["id"]: r["text"] for r in labelled if r["id"] in rows})
    with atomic(paths.corrected(corpus)) as folder:
        for source in settings.sources:
            _correct(context, corpus, source, corrector, folder)
        corrector.applied.save(folder / paths.applied(corpus).name)
    orphans = [(*row, reason) for row, reason in corrector.orphans()]
    write_tsv(paths.orphaned(corpus), (*Correction._fields, "reason"), orphans)

    applied = corrector.applied
    outcome = f"{len(applied.checked):,} checked, and {len(applied.left_out):,} left out"
    log.info('Corpus "%s": by %s, utterances are %s.', corpus, file.path, outcome)
    if orphans:
        log.warning(
            'Corpus "%s": %s cannot be applied, and stay in your file. Each is in %s',
            *(corpus, count(len(orphans), "correction"), paths.orphaned(corpus)),
        )
    if lost := file.overwritten():
        log.warning(
            'Corpus "%s": %s lacks %s from the review page, as if an older copy was saved over it. '
            "`voxloom review` can restore them.",
            *(corpus, file.path, count(len(lost), "correction")),
        )


def _correct(
    context: Context, corpus: str, source: str, corrector: Corrector, folder: Path
) -> None:
    project, paths = context.project, context.project.paths
    imported, shards = paths.imported(corpus, source), project.segments(corpus, source)
    added, added_prints = list[Cut](), FingerprintWriter(corpus)
    if shards:
        for cut in read_cuts(imported):
            corrector.correction_of(cut)
        found = segmented_pieces(shards, project.config.corpora[corpus])
        pinned = corrector.pinned(each[0] for each in found if not isinstance(each, Rejection))
        for result in to_cuts(list(pinned), context.threads, prints=added_prints):
            if isinstance(result, Rejection):
                corrector.faults[result.id] = result.reason
            else:
                added.append(result)
                corrector.applied.added.add(result.id)

    prints = Fingerprints.load(paths.imported_fingerprints(corpus, source))
    prints = Fingerprints.joined([prints, added_prints.finish()])
    is_kept, speakers = np.ones(len(prints), bool), prints.speakers.copy()
    with record_writer(folder / imported.name) as write:
        for row, cut in enumerate(itertools.chain(read_cuts(imported), added)):
            kept: Cut | None = cut
            if correction := corrector.correction_of(cut):
                kept = corrector.corrected(cut, correction)
            elif shards and corrector.is_displaced(cut):
                kept = None
            is_kept[row] = bool(kept)
            if kept:
                write(kept.to_record())
                if kept.speaker != cut.speaker:
                    speakers[row] = speaker_hash(corpus, kept.named_speaker)
    name = paths.imported_fingerprints(corpus, source).name
    replace(prints, speakers=speakers).select(is_kept).save(folder / name)
