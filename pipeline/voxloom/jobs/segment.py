"""Cut one shard of a corpus's recordings into utterances."""

import logging
from contextlib import ExitStack

from voxloom.api.segmenter import Model, Segmenter
from voxloom.config.paths import shard_of
from voxloom.corpus.formats.import_log import recording
from voxloom.corpus.segmenting.recordings import FORMAT, recordings_of
from voxloom.corpus.segmenting.tiers import AMBIGUOUS
from voxloom.jobs.runner import Context
from voxloom.util.errors import VoxloomError, count, duration
from voxloom.util.files import record_writer
from voxloom.util.terminal import DETAIL, tracked

log = logging.getLogger(__name__)


def run(context: Context, corpus: str, source: str, shard: str) -> None:
    paths, settings = context.project.paths, context.project.config.corpora[corpus]
    shards, named = settings.shards_of(source), settings.segment
    with ExitStack() as stack:
        models = _models(context, list(filter(None, [named.model, named.label_model])), stack)
        aligner = models.get(named.model or "")
        labeller = models.get(named.label_model or "") or aligner
        segmenter = Segmenter(settings, paths.segment_cache(corpus, source), aligner, labeller)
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


def _models(context: Context, references: list[str], stack: ExitStack) -> dict[str, Model]:
    if not references:
        return {}
    import torch  # subtitles alone need none

    from voxloom.api.offline_recognizer import OfflineRecognizer
    from voxloom.launch.devices import one_device

    torch.set_num_threads(context.threads)
    device = stack.enter_context(one_device(context.project.paths.output))
    digests = (str(read.digest) for read in context.inputs if read.kind == "model")
    folder_of = context.project.references.folder
    return {
        reference: Model(OfflineRecognizer(folder_of(reference), device), digest)
        for reference, digest in zip(references, digests, strict=True)
    }
