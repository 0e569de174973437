"""Cut one shard of a corpus's recordings into utterances."""

import logging
from contextlib import ExitStack

import torch

from voxloom.api.diarizer import Diarizer
from voxloom.api.offline_recognizer import OfflineRecognizer
from voxloom.api.segmenter import Model, Segmenter
from voxloom.config.paths import shard_of
from voxloom.corpus.formats.import_log import recording
from voxloom.corpus.segmenting.recordings import FORMAT, recordings_of
from voxloom.corpus.segmenting.tiers import AMBIGUOUS
from voxloom.jobs.runner import Context
from voxloom.launch.devices import one_device
from voxloom.util.errors import VoxloomError, count, duration
from voxloom.util.files import record_writer
from voxloom.util.terminal import DETAIL, tracked

log = logging.getLogger(__name__)


def run(context: Context, corpus: str, source: str, shard: str) -> None:
    paths, settings = context.project.paths, context.project.config.corpora[corpus]
    shards = settings.shards_of(source)
    with ExitStack() as stack:
        segmenter = _segmenter(context, corpus, source, stack)
        recorder = stack.enter_context(recording())
        write = stack.enter_context(record_writer(paths.segments(corpus, source, shard)))
        todo = [r for r in recordings_of(settings, source) if shard_of(r.name, shards) == shard]
        for unsegmented in tracked(todo, f"cutting {corpus}", todo.__len__):
            result = segmenter.cut(unsegmented, is_scored=source != "train")
            if result.fault and result.fault[0] == AMBIGUOUS:  # one setting fixes all such files
                raise VoxloomError(f'Corpus "{corpus}": {result.text_file}: {result.fault[1]}.')
            write(result.to_record())
            kept = sum(not piece.left_out for _, pieces in result.channels for piece in pieces)
            summary = f"{count(kept, 'utterance')} from {duration(result.seconds)}"
            message = ": ".join(result.fault) if result.fault else summary
            log.info('Corpus "%s", %s: %s.', corpus, unsegmented.audio, message, extra=DETAIL)
        write({"format": FORMAT, "remarks": recorder.remarks})
    recorder.save(paths.files_read(corpus, source, shard))


def _segmenter(context: Context, corpus: str, source: str, stack: ExitStack) -> Segmenter:
    project, settings = context.project, context.project.config.corpora[corpus]
    named, folder_of, device = settings.segment, project.references.folder, "cpu"
    if named.runs_a_model:
        torch.set_num_threads(context.threads)
        device = stack.enter_context(one_device(project.paths.output))
    references = filter(None, [named.model, named.label_model, named.speaker_model])
    models = (str(read.digest) for read in context.inputs if read.kind == "model")
    digests = dict(zip(references, models, strict=True))
    aligner, labeller = (
        Model(OfflineRecognizer(folder_of(model), device), digests[model]) if model else None
        for model in (named.model, named.label_model)
    )
    diarizer, voices = None, named.speaker_model
    if named.speakers:
        folder, digest = (folder_of(voices), digests[voices]) if voices else (None, "")
        diarizer = Diarizer(named.speakers, folder, device), digest
    cache = project.paths.segment_cache(corpus, source)
    return Segmenter(settings, cache, aligner, labeller or aligner, diarizer)
