"""An experiment's prepared data in small: the sample's lengths and texts, over random features."""

import copy
import math
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from voxloom.config.data import Codes, Filter
from voxloom.config.presets import Preset
from voxloom.data.cuts import Cut, StoredFeatures
from voxloom.data.filters import KEPT, for_validation, judge
from voxloom.data.index import Index, IndexWriter
from voxloom.families.base import CodecShape
from voxloom.families.settings import ModelSettings
from voxloom.families.spec import ModelSpec, tokenizer_of
from voxloom.planning.corpus_stats import CorpusStats, Utterance
from voxloom.project.inputs import training_job
from voxloom.project.project import Project
from voxloom.project.tokenizers import adapted, preset_for, voice_tokens
from voxloom.text.tokenizers.base import MAX_AUTO_SIZE, WORDS_PER_PIECE, Tokenizer, train_tokenizer
from voxloom.text.tokenizers.phonemes import (
    UnspeakableError,
    load_tokenizer,
    train_phoneme_tokenizer,
)
from voxloom.training.job import TrainingJob
from voxloom.util.files import write_json

BYTES_PER_CUT = 520  # of HDF5's own records, and a line of the manifest


class SyntheticData:
    """A stand-in for an experiment's prepared data, on which its steps can be timed."""

    def __init__(self, real: Project, name: str, stats: CorpusStats, folder: Path) -> None:
        self.name, self.stats, self.experiment = name, stats, real.experiments[name]
        self.tokenizer, preset = self._tokenizer(real)
        is_by_corpus = any(row.corpus for row in stats["train"])  # not from a number of hours
        # It starts from random weights, which cost the same and need no other model.
        fresh = {"init_from": None, "on_new_data": "restart"}
        stages = self.experiment.stages
        simplified = {
            "pretrained": None,
            "augment_on_the_fly": False,  # its cost is timed apart
            "preset": preset,
            "shares": self.experiment.shares if is_by_corpus else {},
            "train": self.experiment.train.model_copy(update=fresh),
            "stages": {stage: train.model_copy(update=fresh) for stage, train in stages.items()},
        }
        alone = self.experiment.model_copy(update=simplified)
        changed = {"output": folder, "cluster": None, "experiments": {name: alone}}
        self.project = Project(real.config.model_copy(update=changed))
        self.codec = _codec_of(real, name)
        self.frame_rate, self.width = self._frames()
        self.speeds = [1.0, *(variant.speed for variant in self.experiment.augment)]
        self.utterances: dict[str, float] = {}  # that the filters keep of the whole corpus
        self._of_corpus: dict[str, float] = defaultdict(float)  # the same, of train
        self._write()

    def _tokenizer(self, real: Project) -> tuple[Tokenizer, Preset]:
        """And the preset, as a new head trains for longer."""
        train, experiment = self.stats["train"], self.experiment
        texts = [(utterance.text, utterance.language) for utterance in train]
        if experiment.tokens.are_sounds:
            voice = _starting_voice(real, self.name) if experiment.preset.new_head_budget else None
            tokens = voice_tokens(experiment, voice, texts)
            phonemes = train_phoneme_tokenizer(texts, tokens, None, experiment.text)
            return phonemes, preset_for(experiment, phonemes, voice or phonemes)
        if experiment.family.is_published:
            start = tokenizer_of(_first_model(real, self.name), experiment.family)
            tokenizer = adapted(start, experiment, lambda: texts)
            return tokenizer, preset_for(experiment, tokenizer, start)
        tokens, words = experiment.tokens, sum(text.count(" ") + 1 for text, _ in texts)
        repeats = min(20, round(train[0].stands_for))
        if tokens.size == "auto" and repeats > 1:  # that size follows the amount of text
            if repeats * words >= MAX_AUTO_SIZE * WORDS_PER_PIECE:
                tokens = tokens.model_copy(update={"size": MAX_AUTO_SIZE})
            else:
                texts *= repeats
        tokenizer = train_tokenizer(lambda: texts, tokens, at_most=True, text=experiment.text)
        return tokenizer, experiment.preset

    def _frames(self) -> tuple[float, int]:
        stored = self.project.stores_of(self.name, "train")[0].features
        if self.codec and isinstance(stored, Codes):
            return self.codec.sample_rate / self.codec.hop, stored.codebooks
        return stored.shape

    def _write(self) -> None:
        paths, name = self.project.paths, self.name
        folder = paths.index(self.project.index_name(name))
        folder.mkdir(parents=True)
        self.tokenizer.save(paths.tokenizer(self.project.tokens_name(name)))
        if self.codec:
            self.codec.save(paths.codec(self.project.codec_name(name)))
        for marker in self.project.markers(name, "train"):
            write_json(marker, {})
        limits = self.experiment.filter
        train = self._indexed("train", self.speeds, limits)
        valid = self._indexed("valid", [1], for_validation(limits))
        for split, writer in ("train", train), ("valid", valid):
            writer.save(folder, split, paths.output, train.speakers)
        longest = max(utterance.seconds for split in self.stats.values() for utterance in split)
        seconds = min(for_validation(limits).max_duration, longest / min(self.speeds))
        draws = np.random.default_rng(0).random((2 + int(seconds * self.frame_rate), self.width))
        if self.experiment.features.dtype != "float16":
            draws *= self.codec.codebook_size if self.codec else 1000
        for corpus in {utterance.corpus for split in self.stats.values() for utterance in split}:
            self._archive(corpus).parent.mkdir(exist_ok=True)
            draws.astype(self.experiment.features.dtype).tofile(self._archive(corpus))

    def _archive(self, corpus: str) -> Path:
        return self.project.paths.prepared(corpus or "+hours", "random")

    def _indexed(self, split: str, speeds: list[float], limits: Filter) -> IndexWriter:
        family = self.experiment.family
        capacity = family.capacity(self.experiment.arch)
        writer, self.utterances[split] = IndexWriter(self.experiment.features.dtype), 0
        for number, utterance in enumerate(self.stats.get(split, [])):
            archive = self._archive(utterance.corpus)
            try:
                tokens = self.tokenizer.encode(utterance.text, utterance.language)
            except UnspeakableError:
                continue
            for variant, speed in enumerate(speeds):
                shape = self.frames_of(utterance, speed), self.width
                stored = StoredFeatures("random", *shape, archive=str(archive), copy=str(variant))
                cut_id, seconds = f"{number}~{variant}", utterance.seconds / speed
                cut = Cut(cut_id, seconds, utterance.text, utterance.speaker, features=stored)
                if judge(cut, tokens, limits, family.can_emit, capacity) == KEPT:
                    writer.add(cut, tokens)
                    self.utterances[split] += utterance.stands_for
                    self._of_corpus[utterance.corpus] += utterance.stands_for * (split == "train")
        return writer

    def frames_of(self, utterance: Utterance, speed: float) -> int:
        return math.ceil(utterance.seconds / speed * self.frame_rate)

    def stored_bytes(self, split: str, speed: float, width: int = 0) -> float:
        """`width` is that of a frame of something other than the model's features."""
        return sum(
            utterance.stands_for
            * (2 * (width or self.width) * self.frames_of(utterance, speed) + BYTES_PER_CUT)
            for utterance in self.stats.get(split, [])
        )

    def job(self, stage: str) -> TrainingJob:
        return training_job(self.project, self.name, stage)

    def full_job(self, stage: str) -> TrainingJob:
        """With the whole corpus's durations, which is all that steps and batches follow from."""
        job = self.job(stage)

        def enlarged(index: Index, split: str) -> Index:
            whole, utterances = copy.copy(index), index.utterances
            parts = {"": (np.arange(len(index)), self.utterances[split] / max(1, len(utterances)))}
            if split == "train" and job.shares:
                parts = {
                    corpus: (rows, self._of_corpus[corpus] / len(utterances.corpora[corpus]))
                    for corpus, rows in index.corpora.items()
                }
            taken = [np.resize(rows, round(len(rows) * factor)) for rows, factor in parts.values()]
            rows, ends = np.concatenate(taken), np.cumsum(list(map(len, taken)))
            whole.seconds = index.seconds[rows]
            whole.corpora = dict(zip(parts, np.split(np.arange(len(rows)), ends[:-1]), strict=True))
            if index.packings is not None:
                whole.packings, whole.packed_from = (
                    index.packings[rows],
                    enlarged(utterances, split),
                )
            return whole

        train, valid = enlarged(job.train, "train"), enlarged(job.valid, "valid")
        unresolved = self.project.experiments[self.name].train_of(stage)
        return replace(job, settings=unresolved, train=train, valid=valid)

    def spec(self) -> ModelSpec:
        speakers = tuple(sorted({utterance.speaker for utterance in self.stats["train"]}))
        return ModelSpec(self.experiment, self.tokenizer, 0, speakers, self.codec)


def _first_model(project: Project, name: str) -> Path:
    """The description of the model that a chain of fine-tunings starts from."""
    reference = project.experiments[name].start_of("") or ""
    if other := project.references.experiment(reference):
        return _first_model(project, other)
    return project.references.description(reference)


def _starting_voice(project: Project, name: str) -> Tokenizer | None:
    """Its tokenizer. An experiment that has none yet is taken to be in the language it names."""
    experiment = project.experiments[name]
    if not experiment.start:
        return None
    if not (other := project.references.experiment(experiment.start)):
        return tokenizer_of(_first_model(project, name), experiment.family)
    if (written := project.paths.tokenizer(project.tokens_name(other))).exists():
        return load_tokenizer(written)
    earlier = project.experiments[other]
    tokens = voice_tokens(earlier, _starting_voice(project, other), [("", "")])
    return train_phoneme_tokenizer([], tokens, None, earlier.text)


def _codec_of(project: Project, name: str) -> CodecShape | None:
    """A codec that is neither Voxloom's nor gathered yet is taken for the family's default."""
    family = project.experiments[name].family
    if not family.needs_codec:
        return None
    gathered, source = project.paths.codec(project.codec_name(name)), project.codec_of(name)
    folder, other = project.references.folder(source), project.references.experiment(source)
    settings: ModelSettings
    if other:
        settings = project.experiments[other]
    elif (folder / "model.yaml").exists():
        settings = ModelSpec.load(folder).settings
    else:
        return CodecShape.load(gathered) if gathered.exists() else family.default_codec_shape
    shape = settings.family.codec_shape(settings.features, settings.arch)
    return shape or family.default_codec_shape
