"""Transcribe the utterances of one shard that lack capitals or punctuation, with the start.

The `filter` job then takes those over, so that fine-tuning does not train them away.
"""

import logging
from collections.abc import Iterator
from typing import Any

from voxloom.config.paths import shard_of
from voxloom.data.cuts import FORMAT, Cut, read_cuts
from voxloom.jobs.runner import Context
from voxloom.text.languages import is_language
from voxloom.text.punctuation import Lacks
from voxloom.util.files import record_writer

log = logging.getLogger(__name__)


def run(context: Context, key: str, split: str, shard: str) -> None:
    project, paths = context.project, context.project.paths
    name, corpus = project.punctuations[key, split]
    experiment, shards = project.experiments[name], project.config.corpora[corpus].shards_of(split)

    def cuts() -> Iterator[Cut]:
        for cut in read_cuts(paths.manifest(corpus, split)):
            is_named = is_language(cut.language)
            yield cut if is_named else cut._replace(language=experiment.text.language or "")

    usual = Lacks.of_corpus(cut.text for cut in cuts())

    def lacking() -> Iterator[Cut]:
        own = (cut for cut in cuts() if shard_of(cut.audio.id, shards) == shard)
        return (cut for cut in own if any(usual & Lacks.of(cut.text)))

    with record_writer(paths.punctuation(key, split, shard)) as write:
        if not any(usual):
            return
        from voxloom.jobs.transcribe_shard import transcripts  # most corpora need no model

        if split == "train" and shard == shards[0]:
            lacked = " and ".join(field for field in usual._fields if getattr(usual, field))
            log.info(
                'Corpus "%s" lacks %s, so training takes them from %s.',
                corpus,
                lacked,
                experiment.start,
            )
        folder, parts = (
            project.references.folder(experiment.start or ""),
            paths.punctuation_parts(key, split, shard),
        )
        label = f"restoring the punctuation of {corpus}"
        quickly: dict[str, Any] = {
            "may_approximate": True,
            "layer_cache": project.layer_cache(name),
        }
        for cut, hypothesis in transcripts(
            context, folder, parts, lacking, cuts(), label, **quickly
        ):
            texts = {"text": cut.text, "hypothesis": hypothesis, "language": cut.language}
            write({"format": FORMAT, "id": cut.id, **texts, "lacks": usual & Lacks.of(cut.text)})
