"""Transcribe one shard of a corpus for its audit. No audio is heard twice."""

import logging
from collections.abc import Iterator
from functools import cache

import torch

from voxloom.api.offline_recognizer import Heard, Hearing
from voxloom.config.base import Settings
from voxloom.config.paths import shard_of
from voxloom.data.cuts import FORMAT, Cut, read_cuts
from voxloom.data.preprocess import samples_of
from voxloom.jobs.runner import Context
from voxloom.launch.devices import one_device
from voxloom.util.errors import count
from voxloom.util.files import record_writer
from voxloom.util.terminal import DETAIL, tracked

log = logging.getLogger(__name__)
SAVED_AT_ONCE, MOST_SECONDS_HELD = 128, 3600


def run(context: Context, corpus: str, source: str, shard: str) -> None:
    paths, settings = context.project.paths, context.project.config.corpora[corpus]
    audit, shards = settings.audit, settings.shards_of(source)
    assert audit
    model = [read.digest for read in context.inputs if read.kind == "model"]
    folder = paths.heard_so_far(corpus, source, shard)

    def of_source(name: str) -> Iterator[Cut]:
        for cut in read_cuts(paths.imported(corpus, name)):
            yield cut._replace(language=cut.language or audit.language or "")

    def cuts() -> Iterator[Cut]:
        return (cut for cut in of_source(source) if shard_of(cut.audio.id, shards) == shard)

    def new() -> Iterator[Cut]:
        return (cut for cut in cuts() if _key(cut) not in known)

    known, fresh = Heard(folder, model), 0
    torch.set_num_threads(context.threads)
    with one_device(paths.output) as device:
        hearing = Hearing(context.project.references.folder(audit.model), device)
        every = (cut for name in settings.sources for cut in of_source(name))
        with_language = cache(lambda: hearing.with_languages(every))  # it loads the model
        for group in _groups(tracked(new(), f"auditing {corpus}", lambda: sum(1 for _ in new()))):
            audio = [samples_of(cut, hearing.rate, Settings()) for cut in group]
            texts = hearing.texts(audio, [with_language()(cut).language for cut in group])
            known.add(dict(zip(map(_key, group), texts, strict=True)))
            fresh += len(group)
    with record_writer(paths.heard(corpus, source, shard)) as write:
        for cut in cuts():
            write({"format": FORMAT, "id": cut.id, "hypothesis": known[_key(cut)]})
    said = f"transcribed {count(fresh, 'new utterance')} for the audit"
    log.info('Corpus "%s", %s shard %s: %s.', corpus, source, shard, said, extra=DETAIL)


def _key(cut: Cut) -> str:
    return f"{cut.audio_digest}:{cut.language}"


def _groups(cuts: Iterator[Cut]) -> Iterator[list[Cut]]:
    group: list[Cut] = []
    for cut in cuts:
        group.append(cut)
        if (
            len(group) == SAVED_AT_ONCE
            or sum(member.duration for member in group) > MOST_SECONDS_HELD
        ):
            yield group
            group = []
    yield from [group] * bool(group)
