"""What the page plays: the worst utterances with their errors, and a model's own audio."""

import base64
import gzip
import heapq
import io
import itertools
import json
from collections.abc import Callable
from pathlib import Path

import soundfile

from voxloom.audio.samples import AudioError, Samples, read_audio, resample
from voxloom.config.base import Settings
from voxloom.corpus.utterance_table import QUALITIES
from voxloom.data.cuts import Cut, read_cuts
from voxloom.data.preprocess import samples_of
from voxloom.evaluation.errors import Utterance
from voxloom.evaluation.report import charts
from voxloom.project.project import Project
from voxloom.util.files import Record, read_json, read_records
from voxloom.workflow.relocation import Location

WORST_SHOWN, SAMPLES_SHOWN, MOST_WORDS = 8, 3, 200
SPEAKERS_PLAYED = 40  # of a split, for each experiment
RATE, LONGEST_SECONDS = 24000, 15  # of a clip
MAX_BYTES = 12_000_000  # beyond which no more speakers get one


class Clips:
    """The page's audio. Each clip is in it once, and a player names it by its number."""

    def __init__(self, project: Project) -> None:
        self._path_now, self._known = Location(project.paths).path_now, dict[str, Record]()
        self.sources: list[str] = []
        self.faults: list[str] = []

    @property
    def is_full(self) -> bool:
        return sum(map(len, self.sources)) > MAX_BYTES

    def of_samples(self, audio: Samples, rate: int, seconds: float) -> Record:
        """As MP3, which every browser plays. `seconds` is the length of the whole."""
        packed, start = io.BytesIO(), resample(audio[: LONGEST_SECONDS * rate], rate, RATE)
        soundfile.write(packed, start.clip(-1, 1), RATE, format="MP3", compression_level=0.8)
        self.sources.append(charts.data_url("audio/mpeg", packed.getvalue()))
        note = f"the first {LONGEST_SECONDS} s of {seconds:.1f}" * (seconds > LONGEST_SECONDS)
        return {"number": len(self.sources) - 1, "note": note}

    def of_cut(self, cut: Cut | None) -> Record:
        if not cut:
            return {"note": "its recording is no longer in the corpus"}
        if cut.audio_digest not in self._known:
            start = cut.moved(self._path_now)._replace(duration=min(cut.duration, LONGEST_SECONDS))
            try:
                clip = self.of_samples(samples_of(start, RATE, Settings()), RATE, cut.duration)
            except AudioError as error:  # the corpus may not be mounted here
                self.faults.append(str(error))
                clip = {"note": f"not played: {error.kind}"}
            self._known[cut.audio_digest] = clip
        return self._known[cut.audio_digest]


ClipOf = Callable[[str], Record]  # by an utterance's id


def worst(utterances: list[Utterance], clip_of: ClipOf | None) -> list[Record]:
    chosen = heapq.nlargest(WORST_SHOWN, utterances, key=lambda utterance: utterance.errors)
    return [
        {"id": each.id, "pairs": each.pairs[:MOST_WORDS], "clip": clip_of and clip_of(each.id)}
        for each in chosen
        if each.errors
    ]


def worst_of_speakers(utterances: list[Utterance]) -> list[str]:
    """The id of each speaker's worst, for the speakers whose worst is worst."""
    ids: dict[str, str] = {}
    for utterance in sorted(utterances, key=lambda utterance: -utterance.errors):
        ids.setdefault(utterance.labels["speaker"], utterance.id)
    return list(ids.values())[:SPEAKERS_PLAYED]


def suspects(project: Project, corpus: str, clips: Clips) -> Record:
    """An audit's summary, with a clip for each of its worst."""
    paths = project.paths
    if not paths.audit_summary(corpus).exists():
        return {}
    summary = read_json(paths.audit_summary(corpus))
    chosen = {suspect["id"]: suspect for suspect in summary["worst"]}
    imported = (paths.imported(corpus, source) for source in project.config.corpora[corpus].sources)
    for cut in read_cuts(*filter(Path.exists, imported if chosen else ())):
        if suspect := chosen.get(cut.id):
            suspect["clip"] = clips.of_cut(cut)
    return summary


def samples(project: Project, name: str, clips: Clips, clip_of: ClipOf) -> list[Record]:
    """From the test split; before that, from the latest validation."""
    paths = project.paths
    records = read_records(*filter(Path.exists, [paths.decoded(name, "test")]))
    kept = ((r, paths.audio(name, "test") / r["audio"]) for r in records if "audio" in r)
    reviewed = (({"reference": f.parent.name}, f) for f in _latest_review(project, name, "*.wav"))
    found = (pair for pair in itertools.chain(kept, reviewed) if pair[1].exists())
    shown = []
    for record, file in itertools.islice(found, SAMPLES_SHOWN):
        audio, rate = read_audio(file)
        picture = charts.spectrogram(audio[: LONGEST_SECONDS * rate], rate)
        generated = {"clip": clips.of_samples(audio, rate, len(audio) / rate), "picture": picture}
        shown.append(record | generated | {"real": "id" in record and clip_of(record["id"])})
    return shown


def alignments(project: Project, name: str) -> list[str]:
    plots = _latest_review(project, name, "*.png")
    return [charts.data_url("image/png", plot.read_bytes()) for plot in plots]


def _latest_review(project: Project, name: str, pattern: str) -> list[Path]:
    folders = sorted(project.paths.run(name).samples.glob("step-*"))
    return sorted(folders[-1].glob(pattern)) if folders else []


def packed(utterances: list[Utterance], clips: dict[str, Record]) -> str:
    """For the page's script. A correct word is a string, and any other a pair of words."""
    ranges = "duration", *QUALITIES
    rows = [
        {
            **({"clip": clips[utterance.id]} if utterance.id in clips else {}),
            "id": utterance.id,
            "speaker": utterance.labels["speaker"],
            "seconds": round(utterance.seconds or 0, 1),
            "errors": utterance.errors,
            "words": utterance.words,
            "labels": " ".join(text for key, text in utterance.labels.items() if key not in ranges),
            "pairs": [said if said == heard else [said, heard] for said, heard in utterance.pairs],
        }
        for utterance in utterances
    ]
    return base64.b64encode(gzip.compress(json.dumps(rows).encode(), 6, mtime=0)).decode()
