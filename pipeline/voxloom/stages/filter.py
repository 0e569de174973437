"""Judge each stored copy, and index those that training will read."""

import logging

from voxloom.config.data import Filter
from voxloom.corpus.cuts import FORMAT, text_of
from voxloom.errors import VoxloomError
from voxloom.files import atomic, write_json
from voxloom.index import IndexWriter
from voxloom.prepare.filters import KEPT, Funnel, judge
from voxloom.prepare.shards import stored_cuts
from voxloom.stages.runner import Context
from voxloom.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)


def run(context: Context, index: str) -> None:
    project, name = context.project, context.project.indexes[index]
    experiment = project.experiments[name]
    tokenizer = Tokenizer.load(project.paths.tokenizer(project.tokens_name(name)))
    # The validation loss leaves out only what it cannot be computed on. Scores leave out nothing.
    longest = max(experiment.filter.max_duration, Filter().max_duration)
    fitting = Filter(min_duration=0, max_duration=longest, max_chars_per_second=1e9)
    funnels = {"train": Funnel(), "valid": Funnel()}
    with atomic(project.paths.index(index)) as folder:
        for split, limits in ("train", experiment.filter), ("valid", fitting):
            writer = IndexWriter()
            for cut in stored_cuts(project.stores_of(name, split)):
                tokens = tokenizer.encode(text_of(cut))
                outcome = judge(cut, tokens, limits, experiment.family.can_emit)
                funnels[split].add(outcome, cut["duration"])
                if outcome == KEPT:
                    writer.add(cut, tokens)
            writer.save(folder, split, project.paths.output)
        try:
            funnels["train"].require_some(experiment.filter)
        except VoxloomError as error:
            raise VoxloomError(f'Experiment "{name}": {error}') from None
        counted = {split: funnel.as_json() for split, funnel in funnels.items()}
        write_json(folder / "funnel.json", {"format": FORMAT, **counted})
    for split, funnel in funnels.items():
        if split == "train" or set(funnel.utterances) != {KEPT}:
            log.info('Experiment "%s", %s: %s.', name, split, funnel)
