"""Transcribe one shard of a corpus for its audit. Transcripts are cached by audio digest."""

import logging
import math
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import torch
from more_itertools import constrained_batches, ilen

from voxloom.api.offline_recognizer import OfflineRecognizer, TranscriptCache
from voxloom.audio.samples import Samples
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

    def of_source(name: str) -> Iterator[Cut]:
        for cut in read_cuts(paths.imported(corpus, name)):
            yield cut._replace(language=cut.language or audit.language or "")

    def cuts() -> Iterator[Cut]:
        written = (cut for cut in of_source(source) if not cut.awaits_label)
        return (cut for cut in written if shard_of(cut.audio.id, shards) == shard)

    model, parts = (
        context.project.references.folder(audit.model),
        paths.audit_parts(corpus, source, shard),
    )
    all_cuts = (cut for name in settings.sources for cut in of_source(name))
    with record_writer(paths.audit_transcripts(corpus, source, shard)) as write:
        for cut, text in transcripts(context, model, parts, cuts, all_cuts, f"auditing {corpus}"):
            write({"format": FORMAT, "id": cut.id, "hypothesis": text})


def transcripts(
    context: Context,
    model: Path,
    parts: Path,
    cuts: Callable[[], Iterator[Cut]],
    corpus: Iterator[Cut],
    label: str,
    decode: Callable[
        [OfflineRecognizer, list[Samples], list[str]], list[str]
    ] = OfflineRecognizer.texts,
    **options: Any,
) -> Iterator[tuple[Cut, str]]:
    """Each cut with its transcript. `parts` caches them, and `corpus` tells unnamed languages."""

    def pending() -> Iterator[Cut]:
        return (cut for cut in cuts() if _key(cut) not in known)

    digests = [read.digest for read in context.inputs if read.kind == "model"]
    known, transcribed = TranscriptCache(parts, digests), 0
    torch.set_num_threads(context.threads)
    with one_device(context.project.paths.output) as device:
        recognizer = OfflineRecognizer(model, device, **options)
        with_language = cache(lambda: recognizer.with_languages(corpus))  # it loads the model
        shown, limits = (
            tracked(pending(), label, lambda: ilen(pending())),
            (MAX_GROUP_SECONDS, MAX_GROUP_SIZE),
        )
        for group in constrained_batches(
            shown, *limits, lambda cut: math.ceil(cut.duration), False
        ):
            audio = [samples_of(cut, recognizer.rate, Settings()) for cut in group]
            texts = decode(recognizer, audio, [with_language()(cut).language for cut in group])
            known.add(dict(zip(map(_key, group), texts, strict=True)))
            transcribed += len(group)
    log.info(
        "While %s, it transcribed %s.", label, count(transcribed, "new utterance"), extra=DETAIL
    )
    return ((cut, known[_key(cut)]) for cut in cuts())


def _key(cut: Cut) -> str:
    return f"{cut.audio_digest}:{cut.language}"
