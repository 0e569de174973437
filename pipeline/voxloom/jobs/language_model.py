"""Estimate a language model, or read one, and store it in the form that a search loads quickly."""

import logging
from collections.abc import Iterator

import regex

from voxloom.data.cuts import read_cuts
from voxloom.families.decoding import LanguageModel, language_model_of
from voxloom.families.search_files import read_ngrams, text_lines
from voxloom.jobs.runner import Context
from voxloom.project.project import Project
from voxloom.text.ngrams.estimating import estimate
from voxloom.text.ngrams.words import words_of
from voxloom.text.normalize import Normalizer
from voxloom.text.reading.aloud import read_aloud
from voxloom.util.errors import VoxloomError, count
from voxloom.util.files import atomic

log = logging.getLogger(__name__)
_BETWEEN_SENTENCES = regex.compile(r"(?<=\p{Ll}{3}[.?!]) +(?=\p{Lu})|(?<=[。！？])")


def run(context: Context, key: str) -> None:
    project, name = context.project, context.project.language_models[key]
    settings = language_model_of(project.experiments[name].decode)
    assert settings
    with atomic(project.paths.language_model(key)) as folder:
        arpa = settings.arpa or folder / "lm.arpa"
        if not settings.arpa:
            estimate(_sentences(project, name, settings), settings.order, settings.prune, arpa)
        (ngrams := read_ngrams(arpa)).save(folder / "lm.safetensors")
    sizes = count(len(ngrams.words), "word"), count(len(ngrams.nodes) - 2, "n-gram")
    log.info('Experiment "%s" has a language model of %s and %s.', name, *sizes)


def _sentences(project: Project, name: str, settings: LanguageModel) -> Iterator[list[str]]:
    text = project.experiments[name].text
    scored, writes_digits, language = Normalizer(text).scored, False, text.language or ""
    for cut in read_cuts(*project.manifests(name, "train")):
        writes_digits = writes_digits or any(map(str.isdecimal, cut.text))
        language = language or cut.language
        yield words_of(scored(cut.text, cut.language))
    for path in settings.text:
        for source, line in text_lines(path):
            if line == "\\data\\":
                raise VoxloomError(f"{source} starts an ARPA file. Name it as `decode.lm.arpa`.")
            for own in _BETWEEN_SENTENCES.split(line):
                yield words_of(
                    scored(own if writes_digits else read_aloud(own, language), language)
                )
