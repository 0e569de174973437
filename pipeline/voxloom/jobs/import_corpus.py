"""Read one of a corpus's own splits, and check each row against its audio."""

from collections import Counter
from dataclasses import asdict

from voxloom.corpus.fingerprints import FingerprintWriter
from voxloom.corpus.formats import read_rows
from voxloom.corpus.formats.import_log import recording
from voxloom.corpus.formats.rows import Rejection
from voxloom.corpus.formats.unpack import unpacked
from voxloom.corpus.importing import to_be_labelled, to_cuts
from voxloom.corpus.segmenting.recordings import segmented_rows
from voxloom.data.cuts import FORMAT
from voxloom.jobs.runner import Context
from voxloom.util.files import record_writer, write_json


def run(context: Context, corpus: str, source: str) -> None:
    paths, settings = context.project.paths, context.project.config.corpora[corpus]
    kept, kinds, prints = 0, Counter[str](), FingerprintWriter(corpus)
    with (
        recording() as recorder,
        record_writer(paths.imported(corpus, source)) as keep,
        record_writer(paths.rejected_rows(corpus, source)) as reject,
        record_writer(paths.import_warnings(corpus, source)) as warn,
    ):
        shards = context.project.segments(corpus, source)
        rows = segmented_rows(shards, settings) if shards else read_rows(settings, source)
        rows = unpacked(rows, paths.unpacked(corpus, source))
        rows = to_be_labelled(rows) if settings.labels(source) else rows
        for cut in to_cuts(rows, context.threads, lambda warning: warn(asdict(warning)), prints):
            if isinstance(cut, Rejection):
                kinds[cut.kind] += 1
                reject(asdict(cut))
            else:
                kept += 1
                keep(cut.to_record())
    prints.finish().save(paths.imported_fingerprints(corpus, source))
    recorder.save(paths.files_read(corpus, source))
    summary = {"format": FORMAT, "kept": kept, "rejected": kinds, "remarks": recorder.remarks}
    write_json(paths.import_summary(corpus, source), summary)
