"""The recordings in a folder: their audio, the text beside each, and their stored segments."""

import heapq
import re
import zipfile
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from voxloom.audio import media
from voxloom.audio.samples import AudioError, Samples, open_audio, stream_audio
from voxloom.config.corpus import SOUND_SUFFIXES, Corpus
from voxloom.corpus.formats.import_log import remark
from voxloom.corpus.formats.paths import DOCUMENTATION_FILE, folded, id_of, walk
from voxloom.corpus.formats.rows import Rejection, Row
from voxloom.corpus.formats.unused_files import remark_unused_files
from voxloom.corpus.importing import channel_index, measure
from voxloom.corpus.segmenting import subtitles
from voxloom.corpus.segmenting.segments import DOUBTFUL, RATE, Loudness, Piece
from voxloom.corpus.speakers.turns import SpeakerLinker
from voxloom.text.languages import language_code
from voxloom.util import hashing
from voxloom.util.errors import VoxloomError, check_format, some
from voxloom.util.files import Record, atomic, read_records
from voxloom.util.remote import as_path

# The first is preferred.
TIMED, SUBSTATION, LOOSE = (".textgrid", ".stm", ".vtt", ".srt"), (".ass", ".ssa"), (".txt", ".lab")

VERSION = 1  # raise it when the cached arrays change
DECODER_VERSION = 2  # raise it when some file decodes to other samples
Arrays = dict[str, NDArray[Any]]

FORMAT = 2  # of the stored segments
# A label that means someone else in each recording.
_GENERIC = re.compile(r"(?i)((speaker|spk|person|voice|ch|说话人|发言人)[ _-]?)?(\d{1,2}|[a-z])")


class RecordingFiles(NamedTuple):
    """A recording's audio file, and the text files beside it."""

    name: str
    audio: Path
    speaker: str  # the first folder inside the corpus
    texts: list[Path]  # more than one if it is not clear which to use


def recordings_of(corpus: Corpus, source: str) -> list[RecordingFiles]:
    """Sorted by name."""
    if source == "train":
        remark_unused_files(corpus)
    paths, recordings = corpus.sources[source], []
    for path in paths:
        top = path.parent if path.is_file() else path
        for folder, names in _beside(path) if path.is_file() else walk(path):
            for audio, texts in _paired(folder, names, corpus):
                relative = audio.relative_to(top)
                name = id_of(str(top.name / relative if len(paths) > 1 else relative))
                speaker = relative.parts[0] if relative.parts[1:] else ""
                recordings.append(RecordingFiles(name, audio, speaker, texts))
    return sorted(recordings)


def _beside(audio: Path) -> Iterator[tuple[Path, list[str]]]:
    folder, names = next(walk(audio.parent))
    texts = (name for name in names if not name.lower().endswith(SOUND_SUFFIXES))
    prefix = f"{folded(audio.stem)}."
    yield folder, [audio.name, *(name for name in texts if folded(name).startswith(prefix))]


def _paired(folder: Path, names: list[str], corpus: Corpus) -> Iterator[tuple[Path, list[Path]]]:
    files, audio = [folder / name for name in names], dict[str, Path]()
    sounds = [file for file in files if file.suffix.lower() in SOUND_SUFFIXES]
    for file in sorted(sounds, key=lambda sound: SOUND_SUFFIXES.index(sound.suffix.lower())):
        if audio.setdefault(folded(file.stem), file) != file:
            remark(file, "not used, as a recording of the same name lies beside it.")
    beside: dict[str, list[tuple[str, Path]]] = {stem: [] for stem in audio}
    shared = []  # STM files that may be about several recordings
    for file in sorted(set(files) - set(sounds)):
        parts, kind = folded(file.stem).split("."), file.suffix.lower()  # as in talk.en.srt
        size = next((n for n in range(len(parts), 0, -1) if ".".join(parts[:n]) in audio), 0)
        shared += [(file, bool(size))] * (kind == ".stm")
        if size and kind in TIMED + SUBSTATION + LOOSE:
            beside[".".join(parts[:size])].append((".".join(parts[size:]), file))
        elif kind != ".stm" and (size or not DOCUMENTATION_FILE.match(parts[0])):
            why = "Voxloom reads no such file" if size else "no recording has its name"
            remark(file, f"not used, as {why}.")
    texts = {file: _best_texts(beside[stem], corpus) for stem, file in audio.items()}
    _assign_stm_files(shared, texts, corpus.encoding)
    yield from texts.items()


def stm_name(names: Container[str], audio: Path) -> str | None:
    """Of those in an STM file, the one that stands for this recording."""
    return next((name for name in (audio.stem, audio.name) if name in names), None)


def _assign_stm_files(
    files: list[tuple[Path, bool]], texts: dict[Path, list[Path]], encoding: str
) -> None:
    """An STM file is also the text of each recording that it names and that has no other.

    Each file comes with whether it is named after a recording.
    """
    without_text = {
        name: audio for audio in texts if not texts[audio] for name in (audio.stem, audio.name)
    }
    owners = {text: audio for audio, chosen in texts.items() for text in chosen}
    for file, is_paired in files:
        try:
            names = set(subtitles.stm(file, encoding))
        except (VoxloomError, OSError) as error:
            if not is_paired:  # or else that recording's rejection says why
                remark(file, f"not used. {error}")
            continue
        if is_paired and len(names) < 2:
            continue
        for name in names & without_text.keys():
            texts[without_text[name]].append(file)
        owner = stm_name(names, owners[file]) if file in owners else None
        unused = names - without_text.keys() - {owner}
        if unused == names:
            remark(file, "not used, as no recording that lacks a text has its name.")
        elif unused:
            why = "as no such recording beside it lacks a text"
            remark(file, f"its lines about {some(sorted(unused))} are not used, {why}.")


def _best_texts(texts: list[tuple[str, Path]], corpus: Corpus) -> list[Path]:
    """Each text comes with what its name adds to the recording's, such as a language."""
    language = (corpus.segment.language or "").lower()
    # A transcript needs a model. With one, it is safer than ASS, which is often a translation.
    kinds = TIMED + (LOOSE + SUBSTATION if corpus.segment.model else SUBSTATION + LOOSE)

    def rank(tag: str, text: Path) -> tuple[bool, int, bool, bool]:
        is_foreign = bool(language and tag) and language_code(tag) != language_code(language)
        # Zoom saves talk.cc.vtt beside talk.transcript.vtt, which names the speakers.
        return is_foreign, kinds.index(text.suffix.lower()), tag != language, tag == "cc"

    best = min((rank(*text) for text in texts), default=None)
    for tag, text in texts:
        if rank(tag, text) != best:
            remark(text, "not used, as its recording has another text.")
    return [text for tag, text in texts if rank(tag, text) == best]


class Sound:
    """One channel of a recording, or their mean, with a cache of what is computed from it."""

    def __init__(self, recording: RecordingFiles, channel: str | None, cache_folder: Path) -> None:
        self._audio, self._channel = recording.audio, channel
        self._stem = cache_folder / hashing.key(recording.name, channel)
        self.clock = media.Clock()
        with open_audio(recording.audio) as file:  # which names any fault
            self._digest = hashing.file_digest(recording.audio)
            if file.format == media.FORMAT:
                with suppress(media.MediaError):  # a user's own file in that format
                    self.clock = media.clock_of(recording.audio)
        self.loudness = Loudness(self.remembered("levels", DECODER_VERSION, self._levels)["levels"])

    def _levels(self) -> Arrays:
        stats = measure(self._audio, self._channel)  # raises for a truncated file
        if stats.samples < stats.rate // 10 or stats.is_silent(0, stats.samples):
            raise AudioError(self._audio, "silent audio", "it holds no sound; record it again")
        levels = Loudness.of(self.blocks(RATE)).levels
        # The same file may decode otherwise after an upgrade. Only then must a model run again.
        stored = _load_arrays(self._stem.with_suffix(".levels.npz"))
        if not np.array_equal(stored.get("levels", ()), levels):
            for kind in "heard", "labels", "speakers":
                self._stem.with_suffix(f".{kind}.npz").unlink(missing_ok=True)
        return {"levels": levels}

    def blocks(self, rate: int) -> Iterator[Samples]:
        return stream_audio(self._audio, rate, channel=channel_index(self._channel or ""))

    def remembered(self, kind: str, settings: object, compute: Callable[[], Arrays]) -> Arrays:
        path = self._stem.with_suffix(f".{kind}.npz")
        key = hashing.key(VERSION, self._digest, settings)
        if (stored := _load_arrays(path)).get("key") == key:
            return stored
        arrays = compute()
        with atomic(path) as partial, partial.open("wb") as file:
            np.savez(file, key=key, **arrays)  # type: ignore[arg-type]
        return arrays


def _load_arrays(path: Path) -> Arrays:
    """Nothing, if the file is missing or damaged."""
    with suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), np.load(path) as stored:
        return dict(stored)
    return {}


@dataclass
class Segmented:
    """One recording's utterances, and what was left out of it."""

    name: str
    audio: str
    text_file: str = ""  # with none, a model wrote its labels
    speaker: str = ""
    seconds: float = 0.0
    channels: list[tuple[str | None, list[Piece]]] = field(default_factory=list)
    fault: tuple[str, str] | None = None  # the kind and the detail of its rejection
    voices: dict[str, list[float]] = field(default_factory=dict)  # of the speakers that were found

    def to_record(self) -> Record:
        return {"format": FORMAT, **asdict(self)}

    def rows(self, language: str, names: Mapping[str, str]) -> Iterator[tuple[Row, Piece]]:
        """Its utterances and its doubtful labels. `names` are those of the found speakers."""
        for channel, pieces in self.channels:
            for piece in (piece for piece in pieces if piece.left_out in ("", DOUBTFUL)):
                is_generic = _GENERIC.fullmatch(piece.speaker)
                speaker = f"{self.name}/{piece.speaker}" if is_generic else piece.speaker
                row = Row(
                    f"{self.name}-{round(piece.start * 1000):08d}{channel or ''}",
                    f"{self.text_file or self.audio}, at {piece.start:.2f} s",
                    as_path(self.audio),
                    piece.text,
                    names.get(piece.speaker) or speaker or self.speaker,
                    language,
                    piece.start,
                    piece.end,
                    channel=channel,
                    is_model_labelled=not self.text_file,
                )
                yield row, piece


def segmented_pieces(shards: list[Path], corpus: Corpus) -> Iterator[tuple[Row, Piece] | Rejection]:
    linker = SpeakerLinker()
    for recording in read_segmented(shards):
        if recording.fault:
            yield Rejection(
                recording.name, recording.text_file or recording.audio, *recording.fault
            )
        names = linker.names(recording.name, recording.voices)
        yield from recording.rows(corpus.segment.language or "", names)


def segmented_rows(shards: list[Path], corpus: Corpus) -> Iterator[Row | Rejection]:
    for found in segmented_pieces(shards, corpus):
        if isinstance(found, Rejection):
            yield found
        elif not found[1].left_out:
            yield found[0]


def read_segmented(shards: list[Path]) -> Iterator[Segmented]:
    """By name, so that the number of shards changes nothing."""
    return heapq.merge(*map(_of_shard, shards), key=lambda recording: recording.name)


def _of_shard(path: Path) -> Iterator[Segmented]:
    for record in read_records(path):
        check_format(record.pop("format"), FORMAT, path)
        for text, places in record.get("remarks", {}).items():
            for place in places:
                remark(as_path(place), text)
        if "name" in record:
            sides = record.pop("channels")
            channels = [(channel, [Piece(*piece) for piece in pieces]) for channel, pieces in sides]
            yield Segmented(**record, channels=channels)
