"""A Kaldi data directory: `wav.scp` and `text`, and perhaps segments, speakers and channels."""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from voxloom.audio.samples import Command
from voxloom.config.corpus import Corpus
from voxloom.config.delimited import MAX_LINE
from voxloom.corpus.formats.import_log import remark, watch
from voxloom.corpus.formats.lists import Keyed
from voxloom.corpus.formats.paths import locate
from voxloom.corpus.formats.rows import BadRowError, Rejection, Row, command, seconds
from voxloom.util.errors import VoxloomError, some

log = logging.getLogger(__name__)
LISTS = ("wav.scp", "text", "segments", "utt2spk", "utt2lang", "reco2file_and_channel")
SPEAKER_LINE = 100_000_000  # characters; a line of spk2utt lists all that one speaker says
# Files that may say something about the speech. The rest, such as utt2dur, follow from the lists.
_OTHER_DATA = re.compile(r"spk2gender|stm|ctm|glm|text[._].+|segments[._].+|.+[._]wav\.scp")


def read_kaldi(corpus: Corpus, split: str) -> Iterator[Row | Rejection]:
    for folder in corpus.sources[split]:
        yield from _read_folder(folder, corpus, corpus.labels(split))


def _read_folder(folder: Path, corpus: Corpus, may_lack_text: bool) -> Iterator[Row | Rejection]:
    recordings, text_file = Keyed(folder / LISTS[0], corpus.encoding), folder / LISTS[1]
    texts = _optional(text_file, corpus) if may_lack_text else Keyed(text_file, corpus.encoding)
    segments, speakers, languages, sides = (_optional(folder / name, corpus) for name in LISTS[2:])
    if speakers is None and (by_speaker := _optional(folder / "spk2utt", corpus, SPEAKER_LINE)):
        speakers = _by_utterance(by_speaker)
    for listing in filter(None, (recordings, texts, segments, speakers, languages, sides)):
        yield from listing.repeats
    for label_kind, labels in ("speaker", speakers), ("language", languages):
        if labels is not None and (unnamed := [name for name in texts or () if name not in labels]):
            log.warning("%s names no %s for %s.", labels.path, label_kind, some(unnamed))
    _remark_unused(folder, recordings, segments)
    channels = _channels(sides) if sides else {}
    # A file that is listed twice holds two sides of a call, which must not be mixed.
    listings = Counter(wav_entry for _, wav_entry in recordings.values()) if sides else Counter()
    listed = recordings if segments is None else segments
    lacking = {name: (at, "") for name, (at, _) in listed.items() if name not in (texts or ())}
    for name, (source, text) in ((texts or {}) | (lacking if may_lack_text else {})).items():
        try:
            if name not in listed:
                raise BadRowError(f"add it to {listed.path}", "missing audio")
            recording, start, end, channel = name, 0.0, None, None
            if segments is not None:
                source, line = segments[name]
                recording, start, end, channel = _segment(line)
            audio = _audio(recordings, recording, corpus)
            speaker, language = (
                labels[name][1] if labels and name in labels else ""
                for labels in (speakers, languages)
            )
            channel = channel or channels.get(recording)
            if sides and not channel and listings[recordings[recording][1]] > 1:
                raise BadRowError(f"add {recording} and its channel to {sides.path}")
            yield Row(name, source, audio, text, speaker, language, start, end, channel=channel)
        except BadRowError as error:
            yield error.of(name, source)
    for name, (source, _) in () if may_lack_text else lacking.items():
        yield Rejection(name, source, "empty text", f"add its line to {text_file}")


def _optional(path: Path, corpus: Corpus, longest: int = MAX_LINE) -> Keyed | None:
    return Keyed(path, corpus.encoding, longest) if watch("lists", path).exists() else None


def _by_utterance(by_speaker: Keyed) -> Keyed:
    """Turns spk2utt into utt2spk."""
    speakers = by_speaker.copy()
    by_speaker.clear()
    for speaker, (source, names) in speakers.items():
        by_speaker.update(dict.fromkeys(names.split(), (source, speaker)))
    return by_speaker


def _remark_unused(folder: Path, recordings: Keyed, segments: Keyed | None) -> None:
    for file in sorted(watch("folders", folder).iterdir()):
        if _OTHER_DATA.fullmatch(file.name):
            remark(file, f"not used. Only these files are read: {', '.join(LISTS)}.")
    if segments is not None:
        cut = {name for _, line in segments.values() for name in line.split()[:1]}
        if uncut := [name for name in recordings if name not in cut]:
            remark(recordings.path, f"recordings with no segment are not used: {some(uncut)}.")


def _channels(sides: Keyed) -> dict[str, str]:
    """From lines of `RECORDING FILE CHANNEL`. As in NIST's files, 1 is A, unless there is a 0."""
    channels = {}
    for name, (source, line) in sides.items():
        if len(cells := line.split()) < 2:
            raise VoxloomError(f"{source} names no channel. Write it as RECORDING FILE A, or B.")
        channels[name] = cells[-1]
    first = 0 if "0" in channels.values() else 1
    return {
        name: str(int(channel) - first) if channel.isdecimal() else channel
        for name, channel in channels.items()
    }


def _segment(line: str) -> tuple[str, float, float | None, str | None]:
    """Its recording, start, end and channel. Kaldi counts this channel from 0."""
    if len(cells := line.split()) not in (3, 4):
        raise BadRowError("write it as UTTERANCE RECORDING START END, and perhaps a CHANNEL")
    end = None if re.fullmatch(r"-1([.,]0*)?", cells[2]) else seconds(cells[2], "end")
    return cells[0], seconds(cells[1], "start"), end, cells[3] if len(cells) == 4 else None


def _audio(recordings: Keyed, name: str, corpus: Corpus) -> Path | Command:
    source, wav_entry = recordings.get(name, ("", ""))
    if not wav_entry:
        raise BadRowError(f"add {name} and its file to {recordings.path}", "missing audio")
    if wav_entry.endswith("|"):
        return command(wav_entry.removesuffix("|").strip(), source, corpus)
    if re.search(r"\.ark:\d+$", wav_entry):
        cure = "it is in a Kaldi archive; write it out with wav-copy"
        raise BadRowError(cure, "unreadable audio")
    return locate(wav_entry.strip('"'), recordings.path)
