"""Decode a whole split: to text with a recogniser, and to audio with any other model."""

import hashlib
import itertools
import logging
import time
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import nn

from voxloom.api.offline_recognizer import OfflineRecognizer, TranscriptCache
from voxloom.audio.samples import Samples, resample, write_audio
from voxloom.config.base import Settings
from voxloom.config.text import Text
from voxloom.data.cuts import FORMAT, Cut, read_cuts
from voxloom.data.shards import stored_cuts
from voxloom.families.audio_settings import AudioDecode
from voxloom.families.backend import Backend, backend_for
from voxloom.families.language_id import LANGUAGE_ID_POOL
from voxloom.families.model_folder import search_settings
from voxloom.families.recognizer import RecognizerBackend
from voxloom.families.spec import ModelSpec
from voxloom.families.synthesizer import AudioBackend, Resynthesized
from voxloom.jobs.runner import Context
from voxloom.launch.devices import one_device
from voxloom.project.leaks import Leaks, saved_data
from voxloom.project.project import Project
from voxloom.project.references import folder_name
from voxloom.scoring.written_form import Transcripts, respelled
from voxloom.text.g2p.lexicon import as_written
from voxloom.text.languages import is_language
from voxloom.text.normalize import Normalizer
from voxloom.util import hashing
from voxloom.util.files import Record, record_writer, write_json
from voxloom.util.terminal import DETAIL, tracked

log = logging.getLogger(__name__)
JUDGE_BATCH_SIZE = 32


def run(context: Context, name: str, split: str) -> None:
    project, paths = context.project, context.project.paths
    spec, settings = ModelSpec.load(paths.model(name)), project.experiments[name].decode
    if by_saved_search := project.decodes_by_saved_search(name):
        settings = search_settings(paths.model(name), spec.settings.family, {})
    backend = backend_for(spec.for_decoding(settings), project.references.folder)
    leaks = Leaks(project, name, split, saved_data(paths.model(name), by_saved_search))
    cuts = [cut for cut in _cuts(project, name, split, backend) if cut not in leaks]
    torch.set_num_threads(context.threads)
    with one_device(paths.output) as device:
        model, results = backend.load(paths.model(name), device), iter(list[Record]())
        if cuts and isinstance(backend, RecognizerBackend):
            backend.prepare(settings)
            labelled = _with_languages(project, name, split, cuts, backend, model, settings)
            hypotheses = backend.decode(model, labelled, settings)
            results = _hypothesis_records(project.experiments[name].text, hypotheses)
        elif cuts:
            assert isinstance(backend, AudioBackend)
            results = _generate(context, name, cuts, split, backend, model, device)
        began = time.perf_counter()
        records = list(tracked(results, f"decoding {name}, {split}", cuts.__len__))
        seconds = time.perf_counter() - began - sum(row.pop("listening", 0) for row in records)
        factor = seconds / sum(cut.duration for cut in cuts) if cuts else 0.0
        if cuts and isinstance(backend, RecognizerBackend) and backend.streams:
            factor = backend.stream_factor(model, cuts, settings)
    _respell(records)
    with record_writer(paths.decoded(name, split)) as write:
        for record in *records, {"format": FORMAT, **leaks.summary(), **backend.facts()}:
            write(record)
    # Timings stay out of the scores, which are the same bytes on every run.
    speed = {"real_time_factor": factor, "device": device, "threads": context.threads}
    write_json(paths.speed(name, split), {"format": FORMAT, **speed, **backend.facts()})
    message = f"decoded at a real-time factor of {factor:.4f} on {device}"
    log.info('Experiment "%s", %s: %s.', name, split, message, extra=DETAIL)


def _cuts(project: Project, name: str, split: str, backend: Backend[Any, Any]) -> Iterator[Cut]:
    if backend.spec.settings.family.decodes_stored_features:
        return stored_cuts(project.stores_of(name, split))
    corpora = project.corpora_with(name, split)
    return (
        cut._replace(id=f"{corpus}/{cut.id}") if len(corpora) > 1 else cut
        for corpus in corpora
        for cut in read_cuts(project.paths.manifest(corpus, split))
    )


def _corpus_sample(project: Project, corpus: str) -> Iterator[Cut]:
    """Cuts from every split, so that language identification gives all splits the same answer."""
    for split in project.config.corpora[corpus].all_splits:
        cuts = read_cuts(project.paths.manifest(corpus, split))
        yield from itertools.islice(cuts, LANGUAGE_ID_POOL)


def _with_languages(
    project: Project,
    name: str,
    split: str,
    cuts: list[Cut],
    backend: RecognizerBackend[Any],
    model: nn.Module,
    settings: Settings,
) -> list[Cut]:
    """Use the cut's language, or else the experiment's, or else the one detected in its corpus."""
    default = getattr(settings, "language", None) or project.experiments[name].text.language
    if default:
        return [
            cut if is_language(cut.language) else cut._replace(language=default) for cut in cuts
        ]
    language_id = {
        corpus: backend.with_languages(model, _corpus_sample(project, corpus), settings)
        for corpus in project.corpora_with(name, split)
    }
    return [language_id[project.origin_of(name, split, cut.id)[0]](cut) for cut in cuts]


def _hypothesis_records(text: Text, hypotheses: Iterable[tuple[Cut, str]]) -> Iterator[Record]:
    scored = Normalizer(text).scored
    for cut, hypothesis in hypotheses:
        yield {
            "id": cut.id,
            "reference": scored(cut.text, cut.language),
            "hypothesis": scored(hypothesis, cut.language),
            "speaker": cut.speaker,
            "language": cut.language,
        }


def _respell(records: list[Record]) -> None:
    """Respell hypotheses to match their references' written form. The original is `literal`."""
    for key, literal in ("hypothesis", "literal"), ("heard_in_real", "literal_in_real"):
        rows = [record for record in records if key in record]
        texts = [Transcripts(row["reference"], row[key], row["language"]) for row in rows]
        for row, text in zip(rows, respelled(texts), strict=True):
            row[literal], row[key] = row[key], text


def _generate(
    context: Context,
    name: str,
    cuts: list[Cut],
    split: str,
    backend: AudioBackend[Any, Any],
    model: nn.Module,
    device: str,
) -> Iterator[Record]:
    """A record for each generated utterance. `listening` is its time in the ASR judge."""
    project = context.project
    settings = project.experiments[name].decode
    assert isinstance(settings, AudioDecode)
    rate, scored = backend.sample_rate, Normalizer(project.experiments[name].text).scored
    recognizer = settings.recognizer
    judge = _Judge(context, name, split, recognizer, device) if recognizer else None
    _clear_samples(folder := project.paths.audio(name, split))
    outputs, number = backend.remake(model, cuts, settings), 0
    while group := list(itertools.islice(outputs, JUDGE_BATCH_SIZE if judge else 1)):
        began = time.perf_counter()
        transcripts = judge.texts(group, rate) if judge else [{}] * len(group)
        for (cut, _, generated, figures), texts in zip(group, transcripts, strict=True):
            reference = scored(as_written(cut.text), cut.language)
            record = {"id": cut.id, "reference": reference, "figures": figures}
            record |= {"speaker": cut.speaker, "language": judge.language(cut) if judge else ""}
            if (number := number + 1) <= settings.samples:
                record["audio"] = f"{number}.wav"
                write_audio(folder / f"{number}.wav", [generated], rate)
            record |= {key: scored(text, cut.language) for key, text in texts.items()}
            yield record | {"listening": time.perf_counter() - began}
            began = time.perf_counter()


class _Judge:
    """Transcribes generated audio. Transcripts of the real audio are cached for all experiments."""

    def __init__(
        self, context: Context, name: str, split: str, reference: str, device: str
    ) -> None:
        project = context.project
        folder, experiment = project.references.folder(reference), project.experiments[name]
        # With no language model, which would guess at unclear words.
        self._recognizer = OfflineRecognizer(folder, device)
        self._default_language = experiment.tokens.language or experiment.text.language
        self._corpus_of = lambda cut: project.origin_of(name, split, cut.id)[0]
        self._language_id = cache(
            lambda corpus: self._recognizer.with_languages(_corpus_sample(project, corpus))
        )
        *_, digest = (read.digest for read in context.inputs if read.kind == "model")
        self._cache = TranscriptCache(project.paths.judge_cache(folder_name(reference)), [digest])

    def _transcribe(self, audio: list[Samples], rate: int, cuts: list[Cut]) -> list[str]:
        resampled = [resample(samples, rate, self._recognizer.rate) for samples in audio]
        return self._recognizer.texts(resampled, [cut.language for cut in cuts])

    def language(self, cut: Cut) -> str:
        if is_language(cut.language):
            return cut.language
        return self._default_language or self._language_id(self._corpus_of(cut))(cut).language

    def texts(self, group: list[Resynthesized], rate: int) -> list[dict[str, str]]:
        group = [
            row._replace(cut=row.cut._replace(language=self.language(row.cut))) for row in group
        ]
        keys = [
            hashing.key(hashlib.sha256(real.tobytes()).hexdigest(), cut.text, cut.language)
            for cut, real, *_ in group
        ]
        new = {key: row for key, row in zip(keys, group, strict=True) if key not in self._cache}
        if new:
            audio, cuts = [row.real for row in new.values()], [row.cut for row in new.values()]
            self._cache.add(dict(zip(new, self._transcribe(audio, rate, cuts), strict=True)))
        hypotheses = self._transcribe([row.made for row in group], rate, [row.cut for row in group])
        pairs = zip(hypotheses, keys, strict=True)
        return [{"hypothesis": text, "heard_in_real": self._cache[key]} for text, key in pairs]


def _clear_samples(folder: Path) -> None:
    """Removes the earlier model's 1.wav, 2.wav and so on, and leaves any other file."""
    folder.mkdir(parents=True, exist_ok=True)
    for path in folder.glob("*.wav"):
        if path.stem.isdecimal():
            path.unlink()
