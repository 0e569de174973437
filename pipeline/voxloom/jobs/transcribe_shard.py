"""Transcribe one shard of a corpus for its audit. Transcripts are cached by audio digest."""

import logging
from collections.abc import Iterator
from functools import cache

import torch

from voxloom.api.offline_recognizer import OfflineRecognizer, TranscriptCache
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
MAX_GROUP_SIZE, MAX_GROUP_SECONDS = 128, 3600


def run(context: Context, corpus: str, source: str, shard: str) -> None:
    paths, settings = context.project.paths, context.project.config.corpora[corpus]
    audit, shards = settings.audit, settings.shards_of(source)
    assert audit
    model = [read.digest for read in context.inputs if read.kind == "model"]
    folder = paths.audit_parts(corpus, source, shard)

    def of_source(name: str) -> Iterator[Cut]:
        for cut in read_cuts(paths.imported(corpus, name)):
            yield cut._replace(language=cut.language or audit.language or "")

    def cuts() -> Iterator[Cut]:
        return (cut for cut in of_source(source) if shard_of(cut.audio.id, shards) == shard)

    def pending() -> Iterator[Cut]:
        return (cut for cut in cuts() if _key(cut) not in transcripts)

    transcripts, transcribed = TranscriptCache(folder, model), 0
    torch.set_num_threads(context.threads)
    with one_device(paths.output) as device:
        recognizer = OfflineRecognizer(context.project.references.folder(audit.model), device)
        all_cuts = (cut for name in settings.sources for cut in of_source(name))
        with_language = cache(lambda: recognizer.with_languages(all_cuts))  # it loads the model
        todo = tracked(pending(), f"auditing {corpus}", lambda: sum(1 for _ in pending()))
        for group in _groups(todo):
            audio = [samples_of(cut, recognizer.rate, Settings()) for cut in group]
            texts = recognizer.texts(audio, [with_language()(cut).language for cut in group])
            transcripts.add(dict(zip(map(_key, group), texts, strict=True)))
            transcribed += len(group)
    with record_writer(paths.audit_transcripts(corpus, source, shard)) as write:
        for cut in cuts():
            write({"format": FORMAT, "id": cut.id, "hypothesis": transcripts[_key(cut)]})
    message = f"transcribed {count(transcribed, 'new utterance')} for the audit"
    log.info('Corpus "%s", %s shard %s: %s.', corpus, source, shard, message, extra=DETAIL)


def _key(cut: Cut) -> str:
    return f"{cut.audio_digest}:{cut.language}"


def _groups(cuts: Iterator[Cut]) -> Iterator[list[Cut]]:
    group: list[Cut] = []
    for cut in cuts:
        group.append(cut)
        seconds = sum(member.duration for member in group)
        if len(group) == MAX_GROUP_SIZE or seconds > MAX_GROUP_SECONDS:
            yield group
            group = []
    yield from [group] * bool(group)
