"""Results of format 1 have no records. They get one if they still follow from the config.

That release kept each config that it ran with, and went by the times of files. So a result is
adopted when those configs agree with today's about it, and nothing that it read is newer.
"""

import json
import math
import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from voxloom.project.loading import read_frozen
from voxloom.project.project import Project
from voxloom.util.errors import VoxloomError
from voxloom.util.files import read_json, stamp_of, write_json
from voxloom.workflow.fingerprints import Fingerprint, Input, Kind
from voxloom.workflow.graph import Graph, Job
from voxloom.workflow.records import Effort, Records

SLACK_NS = 2 * 10**9  # file systems round times, and a copy of a project spreads them a little


class Adopter:
    """Decides about results that have no record."""

    def __init__(self, graph: Graph, records: Records, may_write: bool) -> None:
        self._graph, self._records, self._may_write = graph, records, may_write
        self._paths = graph.project.paths

    @cached_property
    def _history(self) -> list[tuple[int, Graph]]:
        """When each of that release's configs last started a run, and its jobs."""
        found = []
        for path in self._paths.settings("").parent.glob("*.json"):
            with suppress(VoxloomError, OSError, ValueError, KeyError, TypeError):
                if read_json(path)["format"] == 1:
                    config = read_frozen(path)[0].config
                    moved = config.model_copy(update={"output": self._paths.output})
                    found.append((path.stat().st_mtime_ns, Graph(Project(moved))))
        return sorted(found, key=lambda pair: pair[0])

    def why_stale(self, job: Job, effort: Effort) -> str | None:
        made = min(path.stat().st_mtime_ns for path in job.outputs)
        known = [(time, own.jobs[job.id]) for time, own in self._history if job.id in own.jobs]
        if not known:
            return "nothing records what it was made from"
        before = [own for time, own in known if time <= made][-1:]
        for own in *before, *(own for time, own in known if time > made):
            if (own.settings, own.inputs) != (job.settings, job.inputs):
                return "it may have been made with other settings"
        files = self._records.files
        for file in (file for own in job.inputs for file in files.files_of(own.kind, own.path)):
            if not (stamp := stamp_of(file)) or stamp[1] > made + SLACK_NS:
                return f"{file} changed"
        listed: list[Fingerprint] = []
        if job.kind == "import_corpus" and (cause := self._reread(job, made, effort, listed)):
            return cause
        if self._may_write:
            self._note_noise(job)
            own_files = [*job.inputs, *(Input("result", path) for path in job.watched)]
            every = [*map(files.take, own_files), *listed]
            self._records.write(job, every, len(every))
        return None

    def _note_noise(self, job: Job) -> None:
        """That release did not note which noise it mixed in. No file is newer, so it is today's."""
        if not (
            found := [self._records.files.take(own) for own in job.inputs if own.kind == "noise"]
        ):
            return
        corpus, features, split, copies, shard = job.names
        store = self._graph.project.stores[corpus, features, split, copies]
        noise = store.noise_digests({own.name: own.digest for own in found})
        notes: dict[Path, object] = {job.outputs[0]: noise}
        notes |= {
            own.summary: noise[name] for name, own in store.archives(shard).items() if name in noise
        }
        for path, digests in notes.items():
            about, before = read_json(path), path.stat()
            if "noise" not in about:
                write_json(path, about | {"noise": digests})
                os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))  # later jobs go by it

    def _reread(self, job: Job, made: int, effort: Effort, listed: list[Fingerprint]) -> str | None:
        """That release misread some lists, so each is read again. Adds what it read to `listed`."""
        from voxloom.data.formats.recorder import recording
        from voxloom.data.rereading import first_difference

        name, source = job.names
        corpus, (imported, refused, _, summary) = (
            self._graph.project.config.corpora[name],
            job.outputs,
        )
        if corpus.format == "recipe":
            return "its recipe must run again to tell what it reads"
        for audio, then in read_json(summary).get("watched", {}).items():
            if (stamp_of(audio) or [])[:2] != (then or []):
                return f"{audio} changed"
        most = None if math.isinf(effort.files) else int(effort.files)
        try:
            with recording() as recorder:
                place = first_difference(corpus, source, imported, refused, most)
        except (VoxloomError, OSError):
            return f"{corpus.sources[source][0]} cannot be read as it was"
        if place:
            return f"{place} reads differently now"
        kinds: dict[str, Kind] = {"lists": "file", "folders": "folder"}
        for group, stamps in recorder.stamps.items():
            for path, stamp in stamps.items():
                if group in kinds:
                    listed += [
                        self._records.files.take(Input(kinds[group], Path(path)))
                    ] * self._may_write
                elif (now := json.loads(stamp)) and now[1] > made:
                    return f"{path} changed"
                else:  # reading a thousand hours again would take too long, so their times must do
                    listed.append(Fingerprint("file", path, now, None))
        return None
