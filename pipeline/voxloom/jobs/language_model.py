"""Estimate a language model, or read one, and store it in the form that a search loads quickly."""

import itertools
import logging
from array import array
from collections.abc import Iterator

import numpy as np
import regex

from voxloom.config.paths import TRAINED_ON
from voxloom.corpus.trained_on import TrainedOn, sentence_hash
from voxloom.data.cuts import read_cuts
from voxloom.families.decode_settings import LanguageModel, language_model_of
from voxloom.families.lm_files import read_ngrams, text_lines
from voxloom.jobs.runner import Context
from voxloom.project.project import Project
from voxloom.text.g2p.verbalize import read_aloud
from voxloom.text.lm.kneser_ney import estimate
from voxloom.text.normalize import Normalizer
from voxloom.text.words import SYLLABLE, words_of
from voxloom.util.errors import VoxloomError, count
from voxloom.util.files import atomic

log = logging.getLogger(__name__)
Words = tuple[str, ...]
RUN_OF_WORDS, RUN_OF_CHARACTERS = 6, 10  # an overlap this long with a scored text is a leak
_BETWEEN_SENTENCES = regex.compile(r"(?<=\p{Ll}{3}[.?!]) +(?=\p{Lu})|(?<=[。！？])")


def run(context: Context, key: str) -> None:
    project, name = context.project, context.project.language_models[key]
    settings = language_model_of(project.experiments[name].decode)
    assert settings
    with atomic(project.paths.language_model(key)) as folder:
        arpa = settings.arpa or folder / "lm.arpa"
        if not settings.arpa:
            text = _Text(project, name, settings)
            sentences = itertools.chain(text.transcripts(), text.sentences())
            estimate(map(list, sentences), settings.order, settings.prune, arpa)
            TrainedOn(sentences=np.unique(np.asarray(text.hashes))).save(folder / TRAINED_ON)
            if text.left_out:
                log.info(
                    'Experiment "%s": %s of `lm.text` are left out of the language model, as valid '
                    "or test has the same words.",
                    *(name, count(text.left_out, "sentence")),
                )
        (ngrams := read_ngrams(arpa)).save(folder / "lm.safetensors")
    sizes = count(len(ngrams.words), "word"), count(len(ngrams.nodes) - 2, "n-gram")
    log.info('Experiment "%s" has a language model of %s and %s.', name, *sizes)


class _Text:
    """The sentences that a language model is estimated from."""

    def __init__(self, project: Project, name: str, settings: LanguageModel) -> None:
        self._project, self._name, self._files = project, name, settings.text
        text = project.experiments[name].text
        self._scored, self._language = Normalizer(text).scored, text.language or ""
        self._writes_digits = False
        self.hashes, self.left_out = array("Q"), 0  # of the sentences from the files

    def transcripts(self) -> Iterator[Words]:
        """All of train's. A short command may well be in test too, from another speaker."""
        for cut in read_cuts(*self._project.manifests(self._name, "train")):
            self._writes_digits = self._writes_digits or any(map(str.isdecimal, cut.text))
            self._language = self._language or cut.language
            yield self._words(cut.text, cut.language)

    def sentences(self) -> Iterator[Words]:
        """The files' sentences, except those that equal a scored utterance or share a run of
        words with one. If a run crosses the end of a line, both lines are dropped."""
        scored = self._scored_runs() if self._files else set()
        previous, was_scored = Words(), False
        for written, words in self._file_sentences():
            is_scored = any(not scored.isdisjoint(_runs(form)) for form in {written, words})
            reach = _run_length(words) - 1
            crossing = (*previous[-reach:], *words[:reach])
            if not (is_scored or was_scored) and len(crossing) > reach:
                is_scored = was_scored = not scored.isdisjoint(_runs(crossing))
            yield from self._unless_scored(previous, was_scored)
            previous, was_scored = words, is_scored
        yield from self._unless_scored(previous, was_scored)

    def _unless_scored(self, words: Words, is_scored: bool) -> Iterator[Words]:
        self.left_out += bool(words) and is_scored
        if words and not is_scored:
            self.hashes.append(sentence_hash(words))
            yield words

    def _words(self, text: str, language: str) -> Words:
        return tuple(words_of(self._scored(text, language)))

    def _forms(self, text: str, language: str) -> tuple[Words, Words]:
        """The words as written, and with numbers spelled out unless the transcripts use digits."""
        written, spoken = self._words(text, language), text
        if not self._writes_digits:
            spoken = read_aloud(text, language)
        return written, written if spoken == text else self._words(spoken, language)

    def _file_sentences(self) -> Iterator[tuple[Words, Words]]:
        for source, line in itertools.chain.from_iterable(map(text_lines, self._files)):
            if line == "\\data\\":
                raise VoxloomError(f"{source} starts an ARPA file. Name it as `decode.lm.arpa`.")
            for sentence in _BETWEEN_SENTENCES.split(line):
                yield self._forms(sentence, self._language)

    def _scored_runs(self) -> set[Words]:
        project, name = self._project, self._name
        manifests = (project.manifests(name, split) for split in project.scored_splits(name))
        return {
            run
            for cut in read_cuts(*itertools.chain(*manifests))
            for text in {cut.text, *_BETWEEN_SENTENCES.split(cut.text)}
            for form in self._forms(text, cut.language or self._language)
            for run in _runs(form)
        }


def _run_length(words: Words) -> int:
    return RUN_OF_CHARACTERS if words and SYLLABLE.fullmatch(words[0]) else RUN_OF_WORDS


def _runs(words: Words) -> Iterator[Words]:
    """Each run of words too long to recur by chance. A shorter sentence is one run."""
    size = _run_length(words)
    return (words[start : start + size] for start in range(max(1, len(words) - size + 1)))
