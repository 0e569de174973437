"""The cut: one utterance with its text, and its audio or its stored features.

Cuts are stored in Lhotse's format. Lhotse's own classes are not used, because importing them would
bring torch into every job.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from voxloom.audio.samples import Command
from voxloom.util.errors import check_format
from voxloom.util.files import Record, read_records
from voxloom.util.remote import as_path, is_url

FORMAT = 1
UNKNOWN_SPEAKERS = ("n/a", "na", "nan", "null", "none", "unknown", "-", "-1")


class Recording(NamedTuple):
    """A whole audio file, or the output of a command."""

    id: str
    source: Path | Command
    sample_rate: int
    samples: int
    channels: int


class StoredFeatures(NamedTuple):
    """Where one copy of an utterance lies in a feature archive, and its shape."""

    kind: str  # Lhotse's feature type
    frames: int
    width: int
    frame_seconds: float = 0.01
    sample_rate: int = 16000
    archive: str = ""
    key: str = ""  # the name of its HDF5 dataset
    offset: int = 0  # of its first byte
    origin: str = ""  # the id of the manifest's cut
    copy: str = ""  # the name of the augmented copy


class Cut(NamedTuple):
    """One utterance. A manifest's cut has a `recording`, and an archive's has `features`."""

    id: str
    duration: float
    text: str
    speaker: str = ""
    language: str = ""
    audio_digest: str = ""  # of the recording's samples, with the first and last that are used
    start: float = 0.0
    channel: int | None = 0  # None is the mean of all channels
    recording: Recording | None = None
    features: StoredFeatures | None = None
    is_model_labelled: bool = False

    @property
    def named_speaker(self) -> str:
        """Empty where the corpus marks the speaker as unknown, as GigaSpeech's N/A does."""
        return "" if self.speaker.lower() in UNKNOWN_SPEAKERS else self.speaker

    @property
    def awaits_label(self) -> bool:
        """Only an imported cut may. In a manifest, it has its label or is left out."""
        return self.is_model_labelled and not self.text

    @property
    def audio(self) -> Recording:
        assert self.recording, "only a manifest's cut has a recording"
        return self.recording

    @property
    def stored(self) -> StoredFeatures:
        assert self.features, "only an archive's cut has features"
        return self.features

    def moved(self, path_now: Callable[[Path], Path]) -> "Cut":
        """With its audio's path changed."""
        source = self.audio.source
        source = path_now(source) if isinstance(source, Path) else source
        return self._replace(recording=self.audio._replace(source=source))

    def to_record(self) -> Record:
        """As Lhotse stores it."""
        recording, stored = self.recording, self.features
        channels = list(range(recording.channels if recording else 1))
        channel = channels if self.channel is None else self.channel
        supervision: Record = {
            "id": self.id,
            "recording_id": recording.id if recording else self.id,
            "start": 0.0,
            "duration": self.duration,
            "channel": channel,
            "text": self.text,
        }
        labels = {"speaker": self.speaker, "language": self.language}
        supervision |= {name: value for name, value in labels.items() if value}
        record = {"id": self.id, "start": self.start, "duration": self.duration, "channel": channel}
        record["supervisions"] = [supervision]
        custom = {"format": FORMAT, "sound": self.audio_digest}
        if self.is_model_labelled:
            custom["model_labelled"] = True
        if recording:
            kind = "command" if isinstance(recording.source, Command) else "file"
            kind = "url" if is_url(recording.source) else kind
            record["recording"] = {
                "id": recording.id,
                "sources": [{"type": kind, "channels": channels, "source": str(recording.source)}],
                "sampling_rate": recording.sample_rate,
                "num_samples": recording.samples,
                "duration": recording.samples / recording.sample_rate,
                "channel_ids": channels,
            }
        if stored:
            record["features"] = {
                "type": stored.kind,
                "num_frames": stored.frames,
                "num_features": stored.width,
                "frame_shift": stored.frame_seconds,
                "sampling_rate": stored.sample_rate,
                "start": 0.0,
                "duration": self.duration,
                "storage_type": "numpy_hdf5",
                "storage_path": stored.archive,
                "storage_key": stored.key,
                "channels": 0,
                "recording_id": self.id,
            }
            custom |= {"origin": stored.origin, "copy": stored.copy, "offset": stored.offset}
        kind = "MultiCut" if self.channel is None else "MonoCut"
        return record | {"custom": custom, "type": kind}

    @classmethod
    def from_record(cls, record: Record) -> "Cut":
        (supervision,), custom = record["supervisions"], record["custom"]
        recording = stored = None
        if entry := record.get("recording"):
            (origin,) = entry["sources"]
            source = (Command if origin["type"] == "command" else as_path)(origin["source"])
            shape = entry["sampling_rate"], entry["num_samples"], len(entry["channel_ids"])
            recording = Recording(entry["id"], source, *shape)
        if entry := record.get("features"):
            stored = StoredFeatures(
                *(entry["type"], entry["num_frames"], entry["num_features"]),
                *(entry["frame_shift"], entry["sampling_rate"]),
                *(entry["storage_path"], entry["storage_key"]),
                *(custom["offset"], custom["origin"], custom["copy"]),
            )
        return cls(
            record["id"],
            record["duration"],
            supervision["text"],
            supervision.get("speaker", ""),
            supervision.get("language", ""),
            custom["sound"],
            record["start"],
            None if isinstance(record["channel"], list) else record["channel"],
            recording,
            stored,
            custom.get("model_labelled", False),
        )


def read_cuts(*paths: Path) -> Iterator[Cut]:
    for path in paths:
        for record in read_records(path):
            check_format(record["custom"]["format"], FORMAT, path)
            yield Cut.from_record(record)
