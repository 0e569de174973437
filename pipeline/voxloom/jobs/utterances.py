"""Write `utterances.tsv`, and measure the sound of a sample of each split for it."""

import itertools
from collections.abc import Iterator

from voxloom.corpus import utterance_table as table
from voxloom.corpus.correcting import Applied, audio_name
from voxloom.corpus.formats.rows import Rejection
from voxloom.corpus.importing import channel_index
from voxloom.corpus.quality import fault_of, meter, read_qualities
from voxloom.corpus.segmenting.recordings import segmented_pieces
from voxloom.corpus.utterance_table import Listed
from voxloom.data.cuts import Cut, read_cuts
from voxloom.jobs.runner import Context
from voxloom.project.project import Project
from voxloom.util import hashing
from voxloom.util.files import read_json, read_tsv, write_tsv
from voxloom.util.remote import map_audio

SAMPLED = 500  # of each split


def run(context: Context, corpus: str) -> None:
    project, paths = context.project, context.project.paths
    settings, known = project.config.corpora[corpus], _Known(project, corpus)
    sizes = {
        s: read_json(paths.split_summary(corpus, s))["utterances"] for s in settings.all_splits
    }
    most = SAMPLED if settings.quality == "sample" else max(sizes.values()) * bool(settings.quality)

    with meter(paths.quality_cache(corpus, "sample")) as measure:

        def listed(found: tuple[Cut, str]) -> Listed:
            cut, split = found
            row, quality = known.listed(cut, split), known.qualities.get(cut.audio_digest)
            position = hashing.number(cut.audio_digest) / 2**64
            if not quality and split in sizes and position * sizes[split] < most:
                quality = measure(cut)
            if not quality:
                return row
            return row._replace(**{name: str(value) for name, value in quality._asdict().items()})

        cuts = _with_splits(project, corpus, known.applied)
        rows = map_audio(listed, cuts, context.threads, lambda found: found[0].audio.source)
        write_tsv(paths.utterances(corpus), Listed._fields, itertools.chain(rows, known.doubtful))


def _with_splits(project: Project, corpus: str, applied: Applied) -> Iterator[tuple[Cut, str]]:
    """A manifest keeps its source's order, so none is held in memory."""
    settings = project.config.corpora[corpus]
    for source in settings.sources:
        splits = (split for split in settings.all_splits if settings.source_of(split) == source)
        manifests = {split: read_cuts(project.paths.manifest(corpus, split)) for split in splits}
        heads = {split: next(cuts, None) for split, cuts in manifests.items()}
        for cut in read_cuts(project.cuts(corpus, source)):
            for split, head in heads.items():
                if head and head.id == cut.id:
                    yield head, split
                    heads[split] = next(manifests[split], None)
                    break
            else:
                yield cut, table.LEFT_OUT
        dropped = applied.left_out.keys() - applied.added
        for cut in read_cuts(project.paths.imported(corpus, source)) if dropped else ():
            if cut.id in dropped:
                yield cut, table.LEFT_OUT


class _Known:
    """What the jobs before have found out about the utterances, by their ids."""

    def __init__(self, project: Project, corpus: str) -> None:
        paths, self._settings = project.paths, project.config.corpora[corpus]
        self.applied = Applied.load(project.applied(corpus))
        self.qualities = read_qualities(*project.qualities(corpus))
        labels = read_tsv(paths.labels_table(corpus)) if self._settings.label else ()
        self._labels = {
            row["id"]: (row["text"], row["confidence"], row["left_out"]) for row in labels
        }
        suspects = read_tsv(paths.suspects(corpus)) if self._settings.audit else ()
        self._suspects = {row["id"]: row for row in suspects}
        copies = read_tsv(paths.duplicates(corpus)) if self._settings.has_train else ()
        self._originals = {row["id"]: row["same_as"] for row in copies}
        self.doubtful: list[Listed] = []  # the labels that segmenting left out
        for source in self._settings.sources:
            for found in segmented_pieces(project.segments(corpus, source), self._settings):
                if isinstance(found, Rejection):
                    continue
                row, piece = found
                confidence = "" if piece.confidence is None else f"{piece.confidence:.3f}"
                self._labels[row.id] = row.text, confidence, ""
                if piece.left_out and row.id not in self.applied.added:
                    times = f"{piece.start:.3f}", f"{piece.end:.3f}"
                    place = row.id, table.LEFT_OUT, audio_name(row.audio), *times
                    channel = "" if row.channel is None else str(channel_index(str(row.channel)))
                    listed = Listed(*place, row.speaker, row.text, table.MODEL, confidence)
                    self.doubtful.append(listed._replace(channel=channel, note=piece.left_out))

    def listed(self, cut: Cut, split: str) -> Listed:
        label, confidence, reason = self._labels.get(cut.id, ("", "", ""))
        suspect = self._suspects.get(cut.id, {})
        note = f"{table.SUSPECT}{suspect['reason']}" if suspect else ""
        if split == table.LEFT_OUT:
            note = self.applied.left_out.get(cut.id) or note or reason or self._why_left_out(cut)
        by = table.CORRECTION if cut.id in self.applied.edited else table.SOURCE
        return Listed(
            *(cut.id, split, audio_name(cut.audio.source)),
            *(
                f"{cut.start:.3f}",
                f"{cut.start + cut.duration:.3f}",
                cut.speaker,
                cut.text or label,
            ),
            labelled_by=table.MODEL if cut.is_model_labelled else by,
            confidence=confidence * cut.is_model_labelled,
            channel="" if cut.channel is None or cut.audio.channels == 1 else str(cut.channel),
            hypothesis=suspect.get("hypothesis", ""),
            note=note,
        )

    def _why_left_out(self, cut: Cut) -> str:
        if cut.id in self._originals:
            return f"it has the audio of {self._originals[cut.id]}"
        quality, limits = self.qualities.get(cut.audio_digest), self._settings.quality_limits
        return (quality and limits and fault_of(quality, limits)) or "a held-out speaker"
