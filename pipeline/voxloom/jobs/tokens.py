"""Train an experiment's tokenizer on the transcripts of train."""

import logging
from collections.abc import Iterable

from voxloom.data.cuts import read_cuts
from voxloom.jobs.runner import Context
from voxloom.project.tokenizers import Transcripts, make_tokenizer
from voxloom.text.g2p.lexicon import as_written
from voxloom.text.normalize import Normalizer
from voxloom.util.errors import VoxloomError, count, some
from voxloom.util.files import atomic

log = logging.getLogger(__name__)


def run(context: Context, tokens: str) -> None:
    project, name = context.project, context.project.tokenizers[tokens]
    manifests = sorted(project.manifests(name, "train"), key=lambda path: path.parent.name)

    def transcripts() -> Transcripts:
        return ((cut.text, cut.language) for cut in read_cuts(*manifests))

    try:
        tokenizer = make_tokenizer(project, name, transcripts)
    except VoxloomError as error:
        raise VoxloomError(f'Experiment "{name}": {error}') from None
    with atomic(project.paths.tokenizer(tokens)) as folder:
        tokenizer.save(folder)
    log.info('Experiment "%s" has %d tokens.', name, len(tokenizer))
    written = as_written if project.experiments[name].tokens.are_sounds else str
    _warn_of_dropped_tags(name, tokenizer.normalizer, (written(text) for text, _ in transcripts()))


def _warn_of_dropped_tags(name: str, normalizer: Normalizer, texts: Iterable[str]) -> None:
    if tags := sorted({tag for text in texts for tag in normalizer.dropped_tags(text)}):
        log.warning(
            'Experiment "%s" leaves %s out of its text: %s. If they are spoken words, set '
            "`text.tags: words`.",
            *(name, count(len(tags), "different tag"), some(tags)),
        )
