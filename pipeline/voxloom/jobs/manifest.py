"""Write one split's manifest, with the fingerprints of its cuts."""

import logging
from collections import Counter

import numpy as np

from voxloom.corpus.correcting import Applied
from voxloom.corpus.fingerprints import Fingerprints, read_arrays
from voxloom.corpus.quality import fault_of, read_qualities
from voxloom.corpus.splits import LEFT_OUT, SPLITS, Splits, held_out_speakers
from voxloom.data.cuts import Cut, read_cuts
from voxloom.jobs.runner import Context
from voxloom.project.project import Project
from voxloom.util.errors import VoxloomError, count, duration
from voxloom.util.files import read_json, read_records, record_writer, write_json

log = logging.getLogger(__name__)
SUMMARY_FORMAT = 2  # from 2 on, the corpus has a history of its splits


def run(context: Context, corpus: str, split: str) -> None:
    project, paths = context.project, context.project.paths
    source = project.config.corpora[corpus].source_of(split)
    prints = Fingerprints.load(project.cut_fingerprints(corpus, source))
    is_kept, train = np.ones(len(prints), bool), None
    if source == "train":
        drawn = read_arrays(paths.drawn(corpus))["splits"]
        is_kept = drawn == SPLITS.index(split)
        train = _TrainFilter(project, corpus, drawn) if split == "train" else None

    seconds, speakers = 0.0, set()
    with record_writer(paths.manifest(corpus, split)) as write:
        for row, cut in enumerate(read_cuts(project.cuts(corpus, source))):
            kept = is_kept[row] and (train(cut) if train else cut)
            is_kept[row] = bool(kept)
            if kept:
                write(kept.to_record())
                seconds += cut.duration
                speakers.add(cut.speaker)
        if train and train.counts["poor_sound"] and not seconds:
            raise VoxloomError(
                f'Corpus "{corpus}": no utterance of train is within its `quality` limits. Set '
                f"`quality: true`, and choose them by the scores in {paths.utterances(corpus)}."
            )
    prints.select(is_kept).save(paths.fingerprints(corpus, split))
    rejected = read_records(paths.rejected_rows(corpus, source)) if split == source else ()
    counts = +train.counts if train else Counter()
    summary = {
        "format": SUMMARY_FORMAT,
        "utterances": (utterances := int(is_kept.sum())),
        "hours": round(seconds / 3600, 6),
        "speakers": len(speakers - {""}),
        "rejected": sum(1 for _ in rejected),
        **counts,
    }
    write_json(paths.split_summary(corpus, split), summary)
    size = f"{count(utterances, 'utterance')}, {duration(seconds)}"
    size += ", held out from train" * (split != source)
    size += f", after {counts['poor_sound']:,} fell short in `quality`" * ("poor_sound" in counts)
    log.info('Corpus "%s": %s has %s.', corpus, split, size)


class _TrainFilter:
    """Gives a cut its model's label, or leaves it out. `counts` go into the split's summary."""

    def __init__(self, project: Project, corpus: str, drawn: Splits) -> None:
        paths, settings = project.paths, project.config.corpora[corpus]
        labels = read_records(paths.kept_labels(corpus)) if settings.label else ()
        self._labels = {row["id"]: row["text"] for row in labels}
        self._suspects = set(read_json(paths.kept_out(corpus))["ids"] if settings.audit else ())
        self._applied, self._held_out = Applied.load(project.applied(corpus)), set[str]()
        self._limits = settings.quality_limits
        self._qualities = read_qualities(*project.qualities(corpus))
        if settings.segment.speakers:
            rows = zip(read_cuts(project.cuts(corpus, "train")), drawn.tolist(), strict=True)
            ignored = () if settings.holdout.by == "speaker" else self._applied.were_labels
            self._held_out = held_out_speakers(rows, ignored)
        self.counts = Counter(
            suspects=len(self._suspects),
            duplicates=int((drawn == LEFT_OUT).sum()),
            model_labelled=len(self._labels),
            dropped=len(self._applied.left_out),
        )

    def __call__(self, cut: Cut) -> Cut | None:
        if cut.id in self._suspects or (cut.awaits_label and cut.id not in self._labels):
            return None
        if cut.is_model_labelled and cut.speaker in self._held_out:
            self.counts["of_held_out_speakers"] += 1
            return None
        limits = None if cut.id in self._applied.checked else self._limits
        if limits and fault_of(self._qualities[cut.audio_digest], limits):
            self.counts["poor_sound"] += 1
            return None
        return cut._replace(text=self._labels.get(cut.id, cut.text))
