"""Transcribe the rows of one shard of train that have no text, each with a confidence."""

import json
from collections.abc import Iterator, Sequence

from voxloom.api.offline_recognizer import OfflineRecognizer
from voxloom.audio.samples import Samples
from voxloom.config.paths import shard_of
from voxloom.data.cuts import FORMAT, Cut, read_cuts
from voxloom.jobs.runner import Context
from voxloom.jobs.transcribe_shard import transcripts
from voxloom.util.files import record_writer


def run(context: Context, corpus: str, shard: str) -> None:
    project, paths = context.project, context.project.paths
    settings = project.config.corpora[corpus]
    label, shards = settings.label, settings.shards_of("train")
    assert label

    def imported() -> Iterator[Cut]:
        for cut in read_cuts(paths.imported(corpus, "train")):
            yield cut._replace(language=cut.language or label.language or "")

    def lacking() -> Iterator[Cut]:
        return (c for c in imported() if c.awaits_label and shard_of(c.audio.id, shards) == shard)

    model, parts = project.references.folder(label.model), paths.label_parts(corpus, shard)
    labels = transcripts(context, model, parts, lacking, imported(), f"labelling {corpus}", _decode)
    with record_writer(paths.labels(corpus, shard)) as write:
        for cut, cached in labels:
            write({"format": FORMAT, "id": cut.id, **json.loads(cached)})


def _decode(
    recognizer: OfflineRecognizer, audio: Sequence[Samples], languages: Sequence[str]
) -> list[str]:
    return [json.dumps(label._asdict()) for label in recognizer.labels(audio, languages)]
