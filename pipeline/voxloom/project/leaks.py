"""Data leaks: what a model was trained on, and which scored utterances overlap with that."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from voxloom.config.paths import TRAINED_ON, SearchPaths
from voxloom.corpus.fingerprints import Fingerprints
from voxloom.corpus.trained_on import TrainedOn
from voxloom.data.cuts import Cut, read_cuts
from voxloom.project.project import Project
from voxloom.text.normalize import Normalizer
from voxloom.text.words import words_of
from voxloom.util.files import Record

TRAINED, VALIDATED, IN_LM_TEXT = "trained_on", "validated_on", "in_lm_text"


def model_data(project: Project, name: str) -> TrainedOn:
    """What an experiment's model, and the models before it, were trained on."""
    experiment = project.experiments[name]
    # A run that continued with new data has also trained on rows that were since removed.
    files = [project.paths.run(name, stage).trained_on for stage in experiment.trainings]
    files += [project.references.folder(model) / TRAINED_ON for model in experiment.trained_from]
    parts = list(map(TrainedOn.load, files))
    if experiment.is_trained:
        train, valid = project.fingerprints(name, "train"), project.fingerprints(name, "valid")
        parts.insert(0, TrainedOn.of_splits(train, valid))
    return TrainedOn.union(parts)


def language_model_data(project: Project, name: str, is_estimated: bool) -> TrainedOn:
    """What its language model is estimated from and tuned on, beyond what its model trains on."""
    folder = project.paths.language_model(project.language_model_name(name))
    text = TrainedOn.load(folder / TRAINED_ON)
    if project.experiments[name].is_trained:
        return text
    train, valid = project.fingerprints(name, "train"), project.fingerprints(name, "valid")
    rows = TrainedOn.of_splits(train * is_estimated, valid * project.tunes_search(name))
    return replace(rows, sentences=text.sentences)


def saved_data(model: Path, with_search: bool) -> TrainedOn:
    """A saved model's record of its training data and, `with_search`, of its language model's."""
    known = TrainedOn.load(model / TRAINED_ON)
    if not with_search:
        return known
    text = TrainedOn.load(SearchPaths(model).trained_on)
    return replace(TrainedOn.union([known, text]), sentences=text.sentences)


class _Row(NamedTuple):
    """One scored utterance. `reason` is why it is left out, if it is."""

    key: tuple[str, str]
    reason: str
    speaker: tuple[str, str]  # the corpus, and the name
    is_speaker_seen: bool


class Leaks:
    """The utterances of a scored split that the model has seen, and that scores leave out."""

    def __init__(self, project: Project, name: str, split: str, known: TrainedOn) -> None:
        rows = list(_rows(project, name, split, known))
        # A split that only repeats valid is scored as valid is, and says so.
        self._is_valid = {VALIDATED} == {row.reason for row in rows} - {TRAINED, IN_LM_TEXT}
        reasons = {TRAINED, IN_LM_TEXT} | (set() if self._is_valid else {VALIDATED})
        self._counts = Counter(row.reason for row in rows if row.reason in reasons)
        self._left_out = {row.key for row in rows if row.reason in reasons}
        self._kept = [row for row in rows if row.key not in self._left_out]
        corpora = project.config.corpora
        self._drawn = {corpus for corpus in corpora if split in corpora[corpus].held_out}

    @property
    def is_everything(self) -> bool:
        return not self._kept

    def __contains__(self, cut: object) -> bool:
        """For a manifest's cut, or a stored one."""
        return isinstance(cut, Cut) and _key(cut) in self._left_out

    def summary(self) -> Record:
        """The counts and caveats that are reported with the scores."""
        named = {row.speaker for row in self._kept if row.speaker[1]}
        seen = {row.speaker for row in self._kept if row.is_speaker_seen}
        summary = {
            "left_out": dict(sorted(self._counts.items())),
            "same_as_valid": self._is_valid,
            "speakers": len(named),
            "seen_speakers": len(seen & named),
            "unnamed_speakers": any(corpus in self._drawn for corpus, _ in seen - named),
        }
        return {key: value for key, value in summary.items() if value}


def _key(cut: Cut) -> tuple[str, str]:
    return cut.audio_digest, cut.text


def _rows(project: Project, name: str, split: str, known: TrainedOn) -> Iterator[_Row]:
    scored = Normalizer(project.experiments[name].text).scored
    for corpus in project.corpora_with(name, split):
        prints = Fingerprints.load(project.paths.fingerprints(corpus, split))
        reasons = np.where(known.has_trained_on(prints), TRAINED, "")
        if split != "valid":
            reasons = np.where(known.has_validated_on(prints) & (reasons == ""), VALIDATED, reasons)
        cuts = read_cuts(project.paths.manifest(corpus, split))
        is_seen = known.has_seen_speakers(prints)
        for cut, reason, seen in zip(cuts, reasons.tolist(), is_seen.tolist(), strict=True):
            if len(known.sentences) and known.has_lm_sentence(
                words_of(scored(cut.text, cut.language))
            ):
                reason = reason or IN_LM_TEXT
            yield _Row(_key(cut), reason, (corpus, cut.named_speaker), seen)
