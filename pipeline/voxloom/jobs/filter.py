"""Filter the stored utterances, and write the index that training reads."""

import logging
from collections.abc import Callable, Container
from functools import lru_cache
from pathlib import Path

from voxloom.config.data import Filter
from voxloom.config.feature_stores import Store
from voxloom.config.paths import TRAINED_ON
from voxloom.corpus.splits import SplitHistory
from voxloom.corpus.trained_on import TrainedOn
from voxloom.data.cuts import FORMAT, Cut
from voxloom.data.filters import ADVICE, KEPT, TOO_LONG, UNSPEAKABLE, Funnel, for_validation, judge
from voxloom.data.index import IndexWriter
from voxloom.data.online_augment import OnlineAugment
from voxloom.data.shards import stored_cuts
from voxloom.jobs.runner import Context
from voxloom.project.leaks import Leaks
from voxloom.project.project import Project
from voxloom.text.g2p.lexicon import ReadingError
from voxloom.text.punctuation import Lacks, Restorer
from voxloom.text.tokenizers.phonemes import UnspeakableError, load_tokenizer
from voxloom.util import hashing
from voxloom.util.errors import VoxloomError, count, some
from voxloom.util.files import atomic, read_records, write_json

log = logging.getLogger(__name__)
MAX_REPORTED_SYMBOLS = 50
TRAINED_ON_ALREADY = "being trained on"


def run(context: Context, index: str) -> None:
    project, name = context.project, context.project.indexes[index]
    limits = project.experiments[name].filter
    if project.experiments[name].family.has_speakers:
        _require_every_speaker(project, name)
    with atomic(project.paths.index(index)) as folder:
        augment = None
        if copies := project.on_the_fly_copies(name):
            noise = hashing.key([read.digest for read in context.inputs if read.kind == "noise"])
            augment = OnlineAugment(project.experiments[name].features, copies, noise)
        train, funnel = _filter_split(project, name, "train", limits, augment)
        try:
            funnel.require_some(limits)
        except VoxloomError as error:
            raise VoxloomError(f'Experiment "{name}": {error}') from None
        valid, valid_funnel = _filter_split(project, name, "valid", for_validation(limits))
        for split, writer in ("train", train), ("valid", valid):
            writer.save(folder, split, project.paths.output, train.speakers)
        counts = {"train": funnel.as_json(), "valid": valid_funnel.as_json()}
        write_json(folder / "funnel.json", {"format": FORMAT, **counts})


def _require_every_speaker(project: Project, name: str) -> None:
    """A multi-speaker model cannot learn speakers that an earlier recogniser's split held out."""
    for corpus in project.corpora_with(name, "train"):
        is_auto = project.config.corpora[corpus].holdout.by == "auto"
        history = project.split_history(corpus)
        if is_auto and history.exists() and SplitHistory.load(history).by_speaker:
            raise VoxloomError(
                f'Experiment "{name}" learns a voice for each speaker, but corpus "{corpus}" has '
                "held out whole speakers, for a recogniser. List the corpus again under another "
                "name, and give that one to this experiment."
            )


def _leaks(project: Project, name: str) -> Container[Cut]:
    """What valid shares with train or with the starting model's data, unless that is all of it."""
    if not all(map(Path.exists, project.fingerprints(name, "valid"))):
        return ()
    known = [TrainedOn.of_splits(project.fingerprints(name, "train"), [])]
    if start := project.inherits_tokens(name):
        known.append(TrainedOn.load(project.references.folder(start) / TRAINED_ON))
    leaks = Leaks(project, name, "valid", TrainedOn.union(known))
    return () if leaks.is_everything else leaks


def _restored_texts(project: Project, name: str) -> Callable[[Store, str], dict[str, str]]:
    """For each shard: its texts with the starting model's capitals and punctuation."""

    @lru_cache(1)
    def restorer_of(corpus: str, split: str) -> Restorer:
        restorer = Restorer()
        for path in project.punctuation_files(name, corpus, split).values():
            for row in read_records(path):
                restorer.learn(row["text"], row["hypothesis"], row["language"])
        return restorer

    def texts_of(store: Store, shard: str) -> dict[str, str]:
        path = project.punctuation_files(name, store.corpus, store.split).get(shard)
        restore = restorer_of(store.corpus, store.split).restore
        return {
            row["id"]: restore(
                row["text"], row["hypothesis"], Lacks(*row["lacks"]), row["language"]
            )
            for row in (read_records(path) if path else ())
        }

    return texts_of


def _filter_split(
    project: Project, name: str, split: str, limits: Filter, augment: OnlineAugment | None = None
) -> tuple[IndexWriter, Funnel]:
    tokenizer = load_tokenizer(project.paths.tokenizer(project.tokens_name(name)))
    encode = lru_cache(1)(tokenizer.encode)  # once for all copies
    writer = IndexWriter(project.experiments[name].features.dtype, augment)
    funnel = Funnel()
    reported = set[str]()
    experiment, too_long = project.experiments[name], []
    capacity = experiment.family.capacity(experiment.arch)
    stored = stored_cuts(project.stores_of(name, split), _restored_texts(project, name))
    leaks = _leaks(project, name) if split == "valid" else ()
    for cut, audio_frames in augment.cuts(stored) if augment else ((cut, 0) for cut in stored):
        if cut in leaks:
            funnel.add(TRAINED_ON_ALREADY, cut.duration)
            continue
        try:
            tokens = encode(cut.text, cut.language)
            outcome = judge(cut, tokens, limits, experiment.family.can_emit, capacity)
        except ReadingError as error:
            raise VoxloomError(f'Experiment "{name}", utterance "{cut.id}": {error}') from None
        except UnspeakableError as error:
            outcome = UNSPEAKABLE
            if len(reported) < MAX_REPORTED_SYMBOLS and not reported.issuperset(error.symbols):
                reported.update(error.symbols)
                log.warning('Experiment "%s", utterance "%s": %s', name, cut.id, error)
        funnel.add(outcome, cut.duration)
        if outcome == KEPT:
            writer.add(cut, tokens, audio_frames)
        elif outcome == TOO_LONG:
            too_long.append(cut.id)
    if too_long:
        log.warning(
            f'Experiment "{name}": the model hears {capacity.seconds:g} s at a time, so training '
            f"leaves out {count(len(too_long), 'longer utterance')} of {split}: {some(too_long)}. "
            f"{ADVICE[TOO_LONG]}"
        )
    if split == "train" or set(funnel.utterances) - {KEPT}:
        log.info('Experiment "%s", %s: %s.', name, split, funnel)
    return writer, funnel
