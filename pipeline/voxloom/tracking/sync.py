"""Send a tracker what it lacks of a project's results. Doing so twice sends nothing twice."""

import itertools
import logging
import os
import re
import select
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from voxloom.config.base import dotted
from voxloom.config.paths import RunPaths
from voxloom.config.track import Track
from voxloom.project.loading import read_frozen
from voxloom.project.project import Project
from voxloom.project.schema import FILLED_IN
from voxloom.tracking.trackers import DESTINATIONS, Figures, Point, Tracker
from voxloom.training.metrics import read_metrics
from voxloom.training.run_record import RunRecord
from voxloom.util import hashing
from voxloom.util.errors import VoxloomError, check_format, first_sentence
from voxloom.util.files import Record, read_json, read_tsv, write_json
from voxloom.util.locks import locked

log = logging.getLogger(__name__)
FORMAT = 1
EVERY_SECONDS, POINTS_AT_ONCE, SAMPLE_ROWS, SAMPLE_CLIPS = 30, 500, 30, 4
SUMMED_UP = ("format", "words", "characters", "by_speaker")  # parts of the scores that are not sent


class Sync:
    """Keeps, for each training, the tracker's id of its record and what that record has."""

    def __init__(self, project: Project, track: Track) -> None:
        self._project, self._track = project, track
        self._name = track.project or Path.cwd().name
        places = track.uri or list(map(os.environ.get, DESTINATIONS[track.to]))
        self._file = project.paths.tracked(f"{track.to}-{hashing.key(places, track.project)}")
        self._records: dict[str, Record] = {}
        self._tracker: Tracker | None = None

    def send(self) -> int:
        """Returns how many records the project has there."""
        self._file.parent.mkdir(parents=True, exist_ok=True)
        with locked(self._file.with_suffix(".lock")), self._explained():
            if self._file.exists():
                check_format((stored := read_json(self._file))["format"], FORMAT, self._file)
                self._records = stored["records"]
            output = self._project.paths.output
            self._tracker = self._tracker or Tracker.of(self._track, self._name, output)
            for name, experiment in self._project.experiments.items():
                stages = experiment.trainings or ("",)
                for stage in stages:
                    with suppress(FileNotFoundError):  # a job has just replaced that file
                        self._send_run(self._tracker, name, stage, stage == stages[-1])
        return len(self._records)

    def follow(self) -> None:
        """Send now and then, until the standard input has a line or is closed."""
        while not select.select([0], [], [], EVERY_SECONDS)[0]:
            try:
                self.send()
            except VoxloomError as error:
                log.warning("%s", error)

    def close(self) -> None:
        if self._tracker:
            with self._explained():
                self._tracker.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except VoxloomError:
            raise
        except Exception as error:  # each has errors of its own, and those of its back ends
            said = re.sub(
                r"//\S*@|\?\S+", "", first_sentence(error)
            )  # an address may hold a secret
            raise VoxloomError(
                f"{self._track.to} did not take the results ({said}). Nothing is lost: when it is "
                "reachable and you are logged in, run `voxloom track`."
            ) from None

    def _send_run(self, tracker: Tracker, name: str, stage: str, is_scored: bool) -> None:
        project, paths = self._project, self._project.paths.run(name, stage)
        rows = read_metrics(paths.metrics) if project.experiments[name].is_trained else []
        scores = self._scores(name) if is_scored else {}
        # The first row has a speed, so no other run has it. A resumed run keeps it.
        first = next((row for row in rows if row["split"] == "train"), None)
        if not first and (project.experiments[name].is_trained or not scores):
            return
        title = f"{name}/{stage}" if stage else name
        identity = hashing.key(title, first or project.experiments[name].pretrained)
        if identity not in self._records:
            self._records[identity] = {"id": tracker.create(title), "steps": {}, "sent": {}}
            self._save()
        record, step = self._records[identity], max((row["step"] for row in rows), default=0)
        run = record["id"]

        def once(kind: str, content: object, send: Callable[..., None], *arguments: object) -> None:
            if content and record["sent"].get(kind) != (digest := hashing.key(content)):
                send(run, *arguments)
                record["sent"][kind] = digest
                self._save()

        settings = self._settings(name, stage, paths)
        once("settings", settings, tracker.settings, settings)
        unsent = (row for row in rows if row["step"] > record["steps"].get(row["split"], -1))
        while batch := list(itertools.islice(unsent, POINTS_AT_ONCE)):
            tracker.curves(run, list(map(_point, batch)))
            record["steps"] |= {row["split"]: row["step"] for row in batch}
            self._save()
        once("scores", scores, tracker.scores, step, scores)
        if not self._track.samples:
            return
        for folder in sorted(paths.samples.glob("step-*")):
            clips, made_at = _clips(folder), int(folder.name.removeprefix("step-"))
            once(folder.name, len(clips), tracker.audio, made_at, "samples", clips)
        for split in project.scored_splits(name) if scores else ():
            table = project.paths.hypotheses(name, split)
            lines = list(itertools.islice(read_tsv(table), SAMPLE_ROWS)) if table.exists() else []
            once(f"{split} table", lines, tracker.table, f"transcripts/{split}", lines)
            clips = _clips(project.paths.audio(name, split))
            sounds = clips and hashing.file_digest(*clips)
            once(f"{split} audio", sounds, tracker.audio, step, f"audio/{split}", clips)

    def _settings(self, name: str, stage: str, paths: RunPaths) -> Record:
        """Those that the run had, though the config may have been edited since."""
        ran = read_frozen(paths.settings)[0] if paths.settings.exists() else self._project
        experiment = ran.experiments.get(name, self._project.experiments[name])
        values = experiment.model_dump(mode="json", exclude={*FILLED_IN, "stages"})
        values["train"] = experiment.train_of(stage).model_dump(mode="json")
        train, record = values["train"], RunRecord.read(paths)
        for key, value in record.auto.items() if record else ():
            if train.get(key) == "auto" or (key == "steps" and not (train[key] or train["epochs"])):
                train[key] = value
        values["seed"] = ran.config.seed if experiment.seed is None else experiment.seed
        return {key: value for key, value in dotted(values) if value is not None}

    def _scores(self, name: str) -> Figures:
        paths, figures = self._project.paths, Figures()
        files = {split: paths.scores(name, split) for split in self._project.scored_splits(name)}
        for runtime in self._project.experiments[name].deploy:
            files[runtime] = paths.deployed_scores(name, runtime)
        for part, file in files.items():
            for key, value in dotted(read_json(file)) if file.exists() else ():
                if type(value) in (int, float) and not set(key.split(".")) & set(SUMMED_UP):
                    figures[f"scores/{part}/{key}"] = value
        return figures

    def _save(self) -> None:
        write_json(self._file, {"format": FORMAT, "records": self._records})


def _point(row: Record) -> Point:
    values = {key: value for key, value in row.items() if type(value) in (int, float)}
    return values.pop("step"), {f"{row['split']}/{key}": value for key, value in values.items()}


def _clips(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*.wav"))[:SAMPLE_CLIPS]
