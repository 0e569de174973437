"""Decode a whole split: to text with a recogniser, and to audio with any other model."""

import hashlib
import itertools
import logging
import time
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import torch

from voxloom.api.offline_recognizer import TranscriptCache
from voxloom.audio.samples import write_audio
from voxloom.data.cuts import FORMAT, Cut
from voxloom.evaluation.decoding import ModelRunner, list_keys, respell, scored_cuts
from voxloom.evaluation.judge import Judge
from voxloom.evaluation.voice_scores import VoiceScorer
from voxloom.families.audio_settings import AudioDecode
from voxloom.families.model_folder import WEIGHTS, kept_start, search_settings
from voxloom.families.recognizer import RecognizerBackend
from voxloom.families.synthesizer import AudioBackend, Resynthesized
from voxloom.jobs.runner import Context
from voxloom.launch.devices import one_device
from voxloom.project.leaks import Leaks, saved_data
from voxloom.project.references import folder_name
from voxloom.text.g2p.lexicon import as_written
from voxloom.text.normalize import Normalizer
from voxloom.training.provenance import weights_id
from voxloom.util import hashing
from voxloom.util.errors import VoxloomError
from voxloom.util.files import Record, record_writer, write_json
from voxloom.util.terminal import DETAIL, tracked

log = logging.getLogger(__name__)
JUDGE_BATCH_SIZE = 32


def run(context: Context, name: str, split: str) -> None:
    project, paths = context.project, context.project.paths
    experiment, folder = project.experiments[name], paths.model(name)
    settings = experiment.decode
    if by_saved_search := project.decodes_by_saved_search(name):
        settings = search_settings(folder, experiment.family, {})
    leaks = Leaks(project, name, split, saved_data(folder, by_saved_search))
    cuts = [cut for cut in scored_cuts(project, name, split) if cut not in leaks]
    torch.set_num_threads(context.threads)
    with one_device(paths.output) as device:
        runner = ModelRunner(project, name, folder, settings, device, _cache_folder(context, name))
        backend, records = runner.backend, _records(context, runner, split, cuts, is_start=False)
        factor = runner.seconds / sum(cut.duration for cut in cuts) if cuts else 0.0
        if cuts and isinstance(backend, RecognizerBackend) and backend.streams:
            factor = backend.stream_factor(runner.model, cuts, settings)
        del runner  # to make room for the start
        if experiment.start and cuts:
            try:
                start = ModelRunner.of_start(project, name, settings, device)
            except VoxloomError as error:  # it may have no head, or not spell the hotwords
                log.info('Experiment "%s": its start has no score. %s', name, error, extra=DETAIL)
            else:
                before = _records(context, start, split, cuts, is_start=True)
                records = [now | {"start": then} for now, then in zip(records, before, strict=True)]
    with record_writer(paths.decoded(name, split)) as write:
        facts = {"weights": weights_id(folder / WEIGHTS), **leaks.summary(), **backend.facts()}
        for record in *records, {"format": FORMAT, **facts}:
            write(record)
    # Timings stay out of the scores, which are the same bytes on every run.
    speed = {"real_time_factor": factor, "device": device, "threads": context.threads}
    write_json(paths.speed(name, split), {"format": FORMAT, **speed, **backend.facts()})
    message = f"decoded at a real-time factor of {factor:.4f} on {device}"
    log.info('Experiment "%s", %s: %s.', name, split, message, extra=DETAIL)


def _cache_folder(context: Context, name: str) -> Path | None:
    """Where other jobs leave this model's transcripts: as a start, or as a candidate."""
    experiment, paths = context.project.experiments[name], context.project.paths
    if context.forced or experiment.family.role != "recognizes":
        return None
    if not experiment.is_trained or kept_start(paths.model(name)):
        return paths.decoding_cache(folder_name(experiment.pretrained or experiment.start or ""))
    return paths.decoding_cache(folder_name(name)) if experiment.start else None


def _records(
    context: Context, runner: ModelRunner, split: str, cuts: list[Cut], is_start: bool
) -> list[Record]:
    label = f"decoding {'the start of ' * is_start}{runner.name}, {split}"
    if isinstance(runner.backend, RecognizerBackend):
        return runner.transcribe(split, cuts, label)

    def generate(_: list[int]) -> list[Record]:
        generated = _generate(context, runner, cuts, split, keeps_samples=not is_start)
        return list(tracked(generated, label, cuts.__len__))

    experiment = context.project.experiments[runner.name]
    judge = _judge_digest(context) if experiment.recognizer else None
    keys = list_keys(
        cuts, experiment.text, experiment.tokens.language, judge, find_spec("resemblyzer") is None
    )
    respell(records := runner.cached(keys, generate))
    return records


def _judge_digest(context: Context) -> str | None:
    return [read.digest for read in context.inputs if read.kind == "model"][-1]


def _generate(
    context: Context, runner: ModelRunner, cuts: list[Cut], split: str, keeps_samples: bool
) -> Iterator[Record]:
    """A record for each generated utterance. Its `seconds` leave out the ASR judge's."""
    project, name, backend, settings = context.project, runner.name, runner.backend, runner.settings
    assert isinstance(settings, AudioDecode) and isinstance(backend, AudioBackend)
    rate, scored = backend.sample_rate, Normalizer(project.experiments[name].text).scored
    recognizer, folder = settings.recognizer, project.paths.audio(name, split)
    judge = Judge(project, name, split, runner.device) if recognizer else None
    if recognizer:
        parts = project.paths.judge_cache(folder_name(recognizer))
        known = TranscriptCache(parts, [_judge_digest(context)])
    speaks = project.experiments[name].family.role == "speaks"
    scorer = VoiceScorer(backend, cuts) if speaks else None
    if keeps_samples:
        _clear_samples(folder)
    outputs, number, began = backend.remake(runner.model, cuts, settings), 0, time.perf_counter()
    while group := list(itertools.islice(outputs, JUDGE_BATCH_SIZE if judge else 1)):
        seconds = (time.perf_counter() - began) / len(group)
        transcripts = _heard(judge, known, group, rate) if judge else [{}] * len(group)
        for row, texts in zip(group, transcripts, strict=True):
            cut, _, generated, figures = row
            figures = figures | (scorer.figures(row) if scorer else {})
            reference = scored(as_written(cut.text), cut.language)
            record = {"id": cut.id, "reference": reference, "figures": figures}
            record |= {"speaker": cut.speaker, "language": judge.language(cut) if judge else ""}
            if (number := number + 1) <= settings.samples * keeps_samples:
                record["audio"] = f"{number}.wav"
                write_audio(folder / f"{number}.wav", [generated], rate)
            record |= {key: scored(text, cut.language) for key, text in texts.items()}
            yield record | {"seconds": seconds}
        began = time.perf_counter()


def _heard(
    judge: Judge, known: TranscriptCache, group: list[Resynthesized], rate: int
) -> list[dict[str, str]]:
    """Each row's transcripts. Those of real audio are `known` to all experiments."""
    languages = [judge.language(row.cut) for row in group]
    keys = [
        hashing.key(hashlib.sha256(row.real.tobytes()).hexdigest(), row.cut.text, language)
        for row, language in zip(group, languages, strict=True)
    ]
    if new := {key: place for place, key in enumerate(keys) if key not in known}:
        real, spoken = (
            [group[at].real for at in new.values()],
            [languages[at] for at in new.values()],
        )
        known.add(dict(zip(new, judge.texts(real, rate, spoken), strict=True)))
    pairs = zip(judge.texts([row.made for row in group], rate, languages), keys, strict=True)
    return [{"hypothesis": text, "heard_in_real": known[key]} for text, key in pairs]


def _clear_samples(folder: Path) -> None:
    """Removes the earlier model's 1.wav, 2.wav and so on, and leaves any other file."""
    folder.mkdir(parents=True, exist_ok=True)
    for path in folder.glob("*.wav"):
        if path.stem.isdecimal():
            path.unlink()
