"""Apply a user's corrections to imported cuts.

A correction that names its audio keeps to that audio. Where a recording is cut anew, the corrected
utterance stays as it was heard, and the new cuts that overlap it give way.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from voxloom.corpus.corrections import NO, Correction
from voxloom.corpus.formats.rows import Row
from voxloom.corpus.importing import channel_index
from voxloom.data.cuts import FORMAT, Cut
from voxloom.text.normalize import words
from voxloom.util.errors import check_format
from voxloom.util.files import read_json, write_json
from voxloom.util.remote import as_path, is_url

SAME_TIME, SHARED_SECONDS = 0.011, 0.3  # neighbours may share a margin
DROPPED, OVERLAPPED = "dropped by a correction", "it overlaps a corrected utterance"


def audio_name(source: object) -> str:
    """A path as tables show it: from the project's folder, if it is inside."""
    if not isinstance(source, Path):
        return f"{source} |"  # as Kaldi writes a command
    if is_url(source):
        return str(source)
    return os.path.normpath((here := Path.cwd()) / source).removeprefix(f"{here}/")


@dataclass
class Applied:
    """What the corrections did, by the ids of the cuts."""

    checked: set[str] = field(default_factory=set)  # a person has vouched for the text
    were_labels: set[str] = field(default_factory=set)  # of those, the ones that a model wrote
    edited: set[str] = field(default_factory=set)
    added: set[str] = field(default_factory=set)  # they are not among the imported cuts
    left_out: dict[str, str] = field(default_factory=dict)  # and why

    def save(self, path: Path) -> None:
        sets = {name: sorted(ids) for name, ids in vars(self).items() if isinstance(ids, set)}
        write_json(path, {"format": FORMAT, **sets, "left_out": self.left_out})

    @classmethod
    def load(cls, path: Path | None) -> "Applied":
        if not path:
            return cls()
        stored = read_json(path)
        check_format(stored.pop("format"), FORMAT, path)
        left_out = stored.pop("left_out")
        return cls(**{name: set(ids) for name, ids in stored.items()}, left_out=left_out)


class Corrector:
    """`labels` has the model's text for the cuts that await one."""

    def __init__(self, corrections: Mapping[str, Correction], labels: Mapping[str, str]) -> None:
        self._by_id = {name: row for name, row in corrections.items() if any(row.change)}
        self._by_audio, self._labels = defaultdict[str, list[Correction]](list), labels
        for row in self._by_id.values():
            if row.span:
                self._by_audio[audio_name(as_path(row.audio))].append(row)
        self.applied, self._used = Applied(), set[str]()
        self.faults: dict[str, str] = {}  # why a correction that found its audio cannot be used

    def correction_of(self, cut: Cut) -> Correction | None:
        """By its id; or by its audio, since ids change, and spreadsheets drop their zeros."""
        near = self._by_audio.get(audio_name(cut.audio.source), []) if self._by_audio else []
        same_channel = (row for row in near if _channel(row) in (None, cut.channel))
        for row in filter(None, [self._by_id.get(cut.id), *same_channel]):
            times = zip(row.span or (), (cut.start, cut.start + cut.duration), strict=False)
            if all(abs(then - now) < SAME_TIME for then, now in times):
                self._used.add(row.id)
                return row
        return None

    def pinned(self, pieces: Iterable[Row]) -> Iterator[Row]:
        """The corrected utterances that a cutting lacks, once each of its cuts was looked up.

        `pieces` are all that the cutting found, with the doubtful labels that it left out.
        """
        found = dict[str, Row]()
        for piece in pieces:
            recorded = self._by_audio.get(audio_name(piece.audio), [])
            for row in filter(None, [self._by_id.get(piece.id), *recorded]):
                # The piece that it starts in, or the last before it, gives its speaker.
                is_before = not row.span or piece.start < row.span[0] + SHARED_SECONDS
                is_before &= _channel(row) in (None, channel_index(str(piece.channel)))
                if row.id not in self._used and (is_before or row.id not in found):
                    found[row.id] = piece
        for name, piece in found.items():
            row = self._by_id[name]
            start, end = row.span or (piece.start, piece.end or 0)
            if row.keep == NO:
                self._used.add(name)
            elif row.checks_text and (row.text or not row.span):
                channel = (row.channel or None) if row.span else piece.channel
                piece = replace(piece, id=name, text=row.text or piece.text)
                yield replace(piece, start=start, end=end, channel=channel)

    def is_displaced(self, cut: Cut) -> bool:
        """Whether it shares audio with an utterance that was corrected or dropped as cut before."""
        for row in self._by_audio.get(audio_name(cut.audio.source), []):
            start, end = row.span or (0, 0)
            shared = min(end, cut.start + cut.duration) - max(start, cut.start)
            is_channel = None in (_channel(row), cut.channel) or _channel(row) == cut.channel
            is_shared = (shared > SHARED_SECONDS and is_channel) or row.id == cut.id
            if is_shared and (row.keep == NO or row.id in self.applied.added):
                self.applied.left_out[cut.id] = DROPPED if row.keep == NO else OVERLAPPED
                return True
        return False

    def corrected(self, cut: Cut, row: Correction) -> Cut | None:
        """None if it is dropped."""
        if row.keep == NO:
            self.applied.left_out[cut.id] = DROPPED
            return None
        before = cut.text or self._labels.get(cut.id, "")
        speaker = Row("", "", Path(), "", row.speaker).labels[1]
        cut = cut._replace(speaker=speaker or cut.speaker)
        if not row.checks_text:
            return cut
        if not words(row.text or before):
            self.faults[row.id] = "its text has no words; for audio with no speech, write [noise]"
            return cut
        self.applied.checked.add(cut.id)
        self.applied.were_labels.update([cut.id] * cut.is_model_labelled)
        self.applied.edited.update([cut.id] * bool(row.text or cut.is_model_labelled))
        return cut._replace(text=row.text or before, is_model_labelled=False)

    def orphans(self) -> Iterator[tuple[Correction, str]]:
        """Each correction that changed nothing, and why."""
        for name, row in self._by_id.items():
            if name in self.faults:
                yield row, self.faults[name]
            elif name not in self._used:
                yield row, "no utterance has its id" + " and its times" * bool(row.span)


def _channel(row: Correction) -> int | None:
    return channel_index(row.channel)
