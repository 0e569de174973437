"""The audio that the page plays, as WAV files."""

import io
import threading
from functools import lru_cache
from typing import Any

import numpy as np
import soundfile

from voxloom.audio.samples import AudioError, Command, Samples, open_audio, read_audio, resample
from voxloom.config.corpus import Corpus
from voxloom.corpus.utterance_table import Listed
from voxloom.project.project import Project
from voxloom.util.errors import VoxloomError
from voxloom.util.files import read_records
from voxloom.util.remote import as_path
from voxloom.workflow.relocation import Location

CONTEXT_SECONDS, MAX_RATE, PEAK, MAX_GAIN = 2.0, 24000, 0.9, 10


def _as_wav(samples: Samples, rate: int) -> bytes:
    """Levelled, so that an hour of listening needs no hand on the volume."""
    gain = PEAK / max(PEAK / MAX_GAIN, float(np.abs(samples).max(initial=0)))
    packed, kept = io.BytesIO(), min(rate, MAX_RATE)
    soundfile.write(packed, (gain * resample(samples, rate, kept)).clip(-1, 1), kept, format="WAV")
    return packed.getvalue()


def lead_of(row: Listed) -> float:
    """The seconds of `recorded` that come before the utterance."""
    return min(CONTEXT_SECONDS, float(row.start))


def recorded(row: Listed, corpus: Corpus) -> bytes:
    """The utterance, with the audio around it."""
    is_command = corpus.allow_commands and row.audio.endswith(" |")
    source = Command(row.audio.removesuffix(" |")) if is_command else as_path(row.audio)
    with open_audio(source) as file:
        rate = file.samplerate
    start, end = float(row.start) - lead_of(row), float(row.end) + CONTEXT_SECONDS
    channel = int(row.channel) if row.channel else None
    samples, _ = read_audio(source, round(start * rate), round((end - start) * rate), channel)
    if not len(samples):
        raise AudioError(source, "changed audio", "it is shorter than it was; run `snakemake`")
    return _as_wav(samples, rate)


class Voices:
    """What an experiment's model makes of a scored utterance: as it was saved, or made now."""

    def __init__(self, project: Project) -> None:
        self._project, self._lock = project, threading.Lock()
        self._runner = lru_cache(1)(self._load)

    def generated(self, name: str, split: str, utterance: str) -> bytes:
        """`utterance` is its id among the experiment's scores."""
        paths = self._project.paths
        for record in read_records(paths.decoded(name, split)):
            file = paths.audio(name, split) / record.get("audio", "")
            if record.get("id") == utterance and file.is_file():
                return _as_wav(*read_audio(file))
        from voxloom.evaluation.decoding import scored_cuts  # it loads torch

        cuts, now = list(scored_cuts(self._project, name, split)), Location(paths).path_now
        if not (cut := next((cut for cut in cuts if cut.id == utterance), None)):
            raise VoxloomError(f"{name} was scored on other data. Run `snakemake`.")
        prompts = [other for other in cuts if other.speaker == cut.speaker and other is not cut][:1]
        moved = [each.moved(now) for each in (cut, *prompts)]
        with self._lock:
            runner = self._runner(name, paths.decoded(name, split).stat().st_mtime_ns)
            result = next(runner.backend.remake(runner.model, moved, runner.settings))
            return _as_wav(result.made, runner.backend.sample_rate)

    def _load(self, name: str, version: int) -> Any:
        from voxloom.evaluation.decoding import ModelRunner

        project, settings = self._project, self._project.experiments[name].decode
        return ModelRunner(project, name, project.paths.model(name), settings, "cpu", None)
