"""What the page plays: the worst utterances with their errors, and a model's own audio."""

import base64
import gzip
import heapq
import io
import itertools
import json
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import soundfile

from voxloom.audio.samples import AudioError, Samples, read_audio, resample
from voxloom.config.base import Settings
from voxloom.data.cuts import Cut, read_cuts
from voxloom.data.preprocess import samples_of
from voxloom.evaluation.errors import Utterance
from voxloom.evaluation.report import charts
from voxloom.project.project import Project
from voxloom.util.files import Record, read_json, read_records

WORST_SHOWN, SAMPLES_SHOWN, MOST_WORDS = 8, 3, 200
RATE, LONGEST_SECONDS = 24000, 15  # of a clip


def worst(utterances: list[Utterance], clip_of: Callable[[str], str] | None) -> list[Record]:
    chosen = heapq.nlargest(WORST_SHOWN, utterances, key=lambda utterance: utterance.errors)
    return [
        {"id": each.id, "pairs": each.pairs[:MOST_WORDS], "clip": clip_of and clip_of(each.id)}
        for each in chosen
        if each.errors
    ]


def suspects(project: Project, corpus: str) -> Record:
    """An audit's summary, with a clip for each of its worst."""
    paths = project.paths
    if not paths.audit_summary(corpus).exists():
        return {}
    summary = read_json(paths.audit_summary(corpus))
    chosen = {suspect["id"]: suspect for suspect in summary["worst"]}
    imported = (paths.imported(corpus, source) for source in project.config.corpora[corpus].sources)
    for cut in read_cuts(*filter(Path.exists, imported if chosen else ())):
        if suspect := chosen.get(cut.id):
            suspect["clip"] = start_of(cut)
    return summary


@lru_cache(256)  # experiments often share their worst utterances
def start_of(cut: Cut | None) -> str:
    if cut:
        with suppress(AudioError):  # the corpus may not be mounted here
            start = cut._replace(duration=min(cut.duration, LONGEST_SECONDS))
            return _clip(samples_of(start, RATE, Settings()), RATE)
    return ""


def samples(project: Project, name: str, clip_of: Callable[[str], str]) -> list[Record]:
    """From the test split; before that, from the latest validation."""
    paths = project.paths
    records = read_records(*filter(Path.exists, [paths.decoded(name, "test")]))
    kept = ((r, paths.audio(name, "test") / r["audio"]) for r in records if "audio" in r)
    reviewed = (({"reference": f.parent.name}, f) for f in _latest_review(project, name, "*.wav"))
    found = (pair for pair in itertools.chain(kept, reviewed) if pair[1].exists())
    shown = []
    for record, file in itertools.islice(found, SAMPLES_SHOWN):
        audio, rate = read_audio(file, most=LONGEST_SECONDS * RATE)
        generated = {"clip": _clip(audio, rate), "picture": charts.spectrogram(audio, rate)}
        shown.append(record | generated | {"real": "id" in record and clip_of(record["id"])})
    return shown


def alignments(project: Project, name: str) -> list[str]:
    plots = _latest_review(project, name, "*.png")
    return [charts.data_url("image/png", plot.read_bytes()) for plot in plots]


def _latest_review(project: Project, name: str, pattern: str) -> list[Path]:
    folders = sorted(project.paths.run(name).samples.glob("step-*"))
    return sorted(folders[-1].glob(pattern)) if folders else []


def _clip(audio: Samples, rate: int) -> str:
    """As MP3, which every browser plays."""
    packed = io.BytesIO()
    soundfile.write(packed, resample(audio, rate, RATE).clip(-1, 1), RATE, format="MP3")
    return charts.data_url("audio/mpeg", packed.getvalue())


def packed(utterances: list[Utterance]) -> str:
    """For the page's script. A correct word is a string, and any other a pair of words."""
    rows = [
        {
            "id": utterance.id,
            "speaker": utterance.labels["speaker"],
            "seconds": round(utterance.seconds or 0, 1),
            "errors": utterance.errors,
            "words": utterance.words,
            "labels": " ".join(text for key, text in utterance.labels.items() if key != "duration"),
            "pairs": [said if said == heard else [said, heard] for said, heard in utterance.pairs],
        }
        for utterance in utterances
    ]
    return base64.b64encode(gzip.compress(json.dumps(rows).encode(), 6, mtime=0)).decode()
