"""Write one split's manifest, with the fingerprints of its cuts."""

import logging

import numpy as np

from voxloom.corpus.fingerprints import Fingerprints, read_arrays
from voxloom.corpus.splits import LEFT_OUT, SPLITS
from voxloom.data.cuts import read_cuts
from voxloom.jobs.runner import Context
from voxloom.util.errors import count, duration
from voxloom.util.files import read_json, read_records, record_writer, write_json

log = logging.getLogger(__name__)
SUMMARY_FORMAT = 2  # from 2 on, the corpus has a history of its splits


def run(context: Context, corpus: str, split: str) -> None:
    paths, settings = context.project.paths, context.project.config.corpora[corpus]
    source = settings.source_of(split)
    prints = Fingerprints.load(paths.imported_fingerprints(corpus, source))
    is_kept, counts = np.ones(len(prints), bool), {}
    if source == "train":
        drawn = read_arrays(paths.drawn(corpus))["splits"]
        is_kept = drawn == SPLITS.index(split)
    suspects, labels = set[str](), dict[str, str]()
    if settings.labels(split):
        labels = {row["id"]: row["text"] for row in read_records(paths.kept_labels(corpus))}
    if split == "train":
        suspects.update(read_json(paths.kept_out(corpus))["ids"] if settings.audit else ())
        counts = {"suspects": len(suspects), "duplicates": int((drawn == LEFT_OUT).sum())}
        counts["model_labelled"] = len(labels)

    seconds, speakers = 0.0, set()
    with record_writer(paths.manifest(corpus, split)) as write:
        for row, cut in enumerate(read_cuts(paths.imported(corpus, source))):
            is_kept[row] &= cut.id not in suspects and (cut.id in labels or not cut.awaits_label)
            if is_kept[row]:
                write(cut._replace(text=labels.get(cut.id, cut.text)).to_record())
                seconds += cut.duration
                speakers.add(cut.speaker)
    prints.select(is_kept).save(paths.fingerprints(corpus, split))
    rejected = read_records(paths.rejected_rows(corpus, source)) if split == source else ()
    summary = {
        "format": SUMMARY_FORMAT,
        "utterances": (utterances := int(is_kept.sum())),
        "hours": round(seconds / 3600, 6),
        "speakers": len(speakers - {""}),
        "rejected": sum(1 for _ in rejected),
        **{name: number for name, number in counts.items() if number},
    }
    write_json(paths.split_summary(corpus, split), summary)
    size = f"{count(utterances, 'utterance')}, {duration(seconds)}"
    origin = ", held out from train" * (split != source)
    log.info('Corpus "%s": %s has %s%s.', corpus, split, size, origin)
