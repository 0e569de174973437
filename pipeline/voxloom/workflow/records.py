"""Each job's record of what it read, which lies in the results and moves with them.

A record is JSON Lines: the job's settings, and then the fingerprint of each input.
"""

import gzip
import itertools
import json
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from voxloom.config.paths import Paths
from voxloom.migrate.settings import upgraded_job_settings
from voxloom.util.errors import changes, check_format
from voxloom.util.files import Record, Stamp, atomic, read_json, stamp_of
from voxloom.util.threads import ordered_map
from voxloom.workflow.fingerprints import Fingerprint, Fingerprints, Input, Kind
from voxloom.workflow.job import Job

FORMAT = 2
THREADS, AT_ONCE = 16, 500  # a shared file system answers many questions as soon as one
UNFINISHED = "its last attempt did not finish"
UPGRADED = "Voxloom was upgraded"
_DAMAGE = (OSError, EOFError, ValueError, KeyError, TypeError, StopIteration, zlib.error)


@dataclass
class Effort:
    """How much of a corpus may be looked at. A dry run must be quick, and a real run right."""

    files: float = float("inf")  # of each split
    bytes: float = float("inf")  # read in all, where a file's times have changed
    unchecked: int = 0

    @classmethod
    def quick(cls) -> "Effort":
        return cls(files=20_000, bytes=500e6)


class Records:
    """Reads, checks and writes the records of one project's jobs."""

    def __init__(self, paths: Paths, may_write: bool) -> None:
        self._paths, self._may_write = paths, may_write
        self.files = Fingerprints(paths, may_write)

    def path(self, job: Job) -> Path:
        return self._paths.record(job.id)

    def begin(self, job: Job) -> list[Fingerprint]:
        """Before a job runs. If it is killed, its record must not vouch for what it leaves."""
        self._save(job, {"format": FORMAT, "settings": None}, [])
        return list(map(self.files.take, job.inputs))

    def finish(self, job: Job, inputs: list[Fingerprint], threads: int) -> None:
        watched = [self.files.take(Input("result", path)) for path in job.watched]
        reads_users_files = job.kind in ("import_corpus", "segment")
        listed = self._paths.files_read(*job.names) if reads_users_files else None
        read = read_json(listed) if listed else {}
        groups: dict[str, Kind] = {"lists": "file", "folders": "folder", "audio": "file"}
        found: list[tuple[Kind, str, Stamp]] = [
            (kind, name, stamp)
            for key, kind in groups.items()
            for name, stamp in read.get(key, {}).items()
        ]

        def fingerprint(file: tuple[Kind, str, Stamp]) -> Fingerprint:
            kind, name, then = file
            digest = self.files.digest(kind, name)
            # The job read what was there before; a folder's listing may have gained our own files.
            is_same = kind == "folder" or stamp_of(name) == then
            return Fingerprint(kind, name, then, digest if is_same else "changed meanwhile")

        every = itertools.chain(inputs, watched, ordered_map(fingerprint, found, threads))
        self.write(job, every, len(inputs) + len(watched) + len(found))
        if listed:
            listed.unlink()

    def write(self, job: Job, fingerprints: Iterable[Fingerprint], count: int) -> None:
        names = [self.files.name_of(read) for read in job.inputs]
        head = {"format": FORMAT, "settings": job.settings, "inputs": names, "files": count}
        self._save(job, head, fingerprints)

    def why_stale(self, job: Job, effort: Effort) -> str | None:
        """What has changed since the job ran, or None."""
        try:
            lines = self._lines(job)
            head = json.loads(next(lines))
            check_format(head["format"], FORMAT, self.path(job))
            if head["settings"] is None:
                return UNFINISHED
            settings = head["settings"] = upgraded_job_settings(head["settings"], head["format"])
            if settings.get("version") != job.settings.get("version") and job.kind != "train":
                return UPGRADED
            if changed := list(changes(settings, json.loads(json.dumps(job.settings)))):
                return "; ".join(changed[:3])
            if head["inputs"] != [self.files.name_of(read) for read in job.inputs]:
                return "it reads other files than before"
            checked = int(min(head["files"], len(job.inputs) + effort.files))
            effort.unchecked += head["files"] - checked
            return self._changed_file(job, head, itertools.islice(lines, checked), effort)
        except _DAMAGE:
            return "its record is damaged"

    def has_its_sources(self, job: Job) -> bool:
        """Whether what the job read when it last ran can still be had."""

        def is_there(then: Fingerprint) -> bool:
            path = self.files.path_of(then.kind, then.name)
            if path.is_relative_to(self._paths.prepared()):  # it is downloaded again
                return True
            if path.is_relative_to(self._paths.experiment("")):  # that one keeps its old models
                return path.is_dir()
            is_untouched = self.files.stamp(then.kind, then.name) == then.stamp
            return is_untouched or self.files.is_unchanged(then)

        try:
            _, *inputs = map(json.loads, self._lines(job))
            return bool(inputs) and all(is_there(Fingerprint(*fields)) for fields in inputs)
        except _DAMAGE:
            return False

    def _changed_file(
        self, job: Job, head: Record, lines: Iterator[bytes], effort: Effort
    ) -> str | None:
        touched: dict[tuple[Kind, str], Stamp] = {}  # the same content under a new stamp

        def first_changed(group: list[bytes]) -> Fingerprint | None:
            for then in (Fingerprint(*json.loads(line)) for line in group):
                now = self.files.stamp(then.kind, then.name)
                if now == then.stamp or (
                    then.digest is None and _same_but_for_ctime(now, then.stamp)
                ):
                    continue
                if now is None and then.name in self._remade(job):
                    continue  # a deleted result comes back the same, so this one is still true
                if then.kind == "file":
                    if not (now and then.stamp and then.digest) or now[0] != then.stamp[0]:
                        return then
                    if effort.bytes < now[0]:
                        effort.unchecked += 1
                        continue
                    effort.bytes -= now[0]
                if not self.files.is_unchanged(then):
                    return then
                touched[then.kind, then.name] = now
            return None

        def refreshed(then: Fingerprint) -> Fingerprint:
            if then[:2] not in touched:
                return then
            digest = self.files.digest(*then[:2]) if then.kind == "model" else then.digest
            return then._replace(stamp=touched[then[:2]], digest=digest)

        groups = iter(lambda: list(itertools.islice(lines, AT_ONCE)), [])
        many = head["files"] > AT_ONCE
        found = ordered_map(first_changed, groups, THREADS) if many else map(first_changed, groups)
        if changed := next(filter(None, found), None):
            path = self.files.path_of(changed.kind, changed.name)
            verb = "was removed" if not path.exists() else "changed" if changed.stamp else "is new"
            return f"{path} {verb}"
        if touched and self._may_write:  # so that the next run need not read them again
            stored = itertools.islice(self._lines(job), 1, None)
            rest = (Fingerprint(*json.loads(line)) for line in stored)
            self._save(job, head, map(refreshed, rest))
        return None

    def _remade(self, job: Job) -> set[str]:
        results = [*job.inputs, *(Input("result", path) for path in job.watched)]
        inside = (read for read in results if read.path.is_relative_to(self._paths.output))
        return set(map(self.files.name_of, inside))

    def _lines(self, job: Job) -> Iterator[bytes]:
        with gzip.open(self.path(job)) as file:
            yield from file

    def _save(self, job: Job, head: Record, fingerprints: Iterable[Fingerprint]) -> None:
        # As ASCII, which keeps a file name that is not Unicode.
        with atomic(self.path(job)) as partial, gzip.open(partial, "wt", compresslevel=1) as file:
            for line in itertools.chain([head], fingerprints):
                file.write(f"{json.dumps(line)}\n")


def _same_but_for_ctime(now: Stamp, then: Stamp) -> bool:
    return bool(now and then and now[:2] == then[:2])
