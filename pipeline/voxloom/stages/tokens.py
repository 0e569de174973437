"""Train a tokenizer on the text of train."""

import logging

from voxloom.corpus.cuts import read_cuts, text_of
from voxloom.errors import VoxloomError
from voxloom.files import atomic
from voxloom.stages.runner import Context
from voxloom.text.tokenizer import train_tokenizer

log = logging.getLogger(__name__)


def run(context: Context, tokens: str) -> None:
    paths, name = context.project.paths, context.project.tokenizers[tokens]
    experiment = context.project.experiments[name]
    manifests = [paths.manifest(corpus, "train") for corpus in sorted(experiment.corpus)]
    try:
        tokenizer = train_tokenizer(lambda: map(text_of, read_cuts(*manifests)), experiment.tokens)
    except VoxloomError as error:
        raise VoxloomError(f'Experiment "{name}": {error}') from None
    with atomic(paths.tokenizer(tokens)) as folder:
        tokenizer.save(folder)
    log.info('Experiment "%s" has %d %s tokens.', name, len(tokenizer), experiment.tokens.type)
