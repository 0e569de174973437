"""From the subtitles or the transcript beside a recording to what was said, and by whom."""

import html
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import regex

from voxloom.audio.samples import open_audio
from voxloom.config.corpus import Corpus
from voxloom.corpus.formats.lists import read_lines
from voxloom.corpus.formats.rows import BadRowError
from voxloom.corpus.segmenting import speaker_labels, subtitles, tiers
from voxloom.corpus.segmenting.recordings import LOOSE, SUBSTATION, RecordingFiles, stm_name
from voxloom.corpus.segmenting.segments import (
    BEFORE_THE_START,
    CLAUSE,
    IN_A_GAP,
    OVERLAP,
    PAST_THE_END,
    SENTENCE,
    WORD,
    Piece,
    ending_of,
    spaced,
)
from voxloom.corpus.segmenting.speaker_labels import Line
from voxloom.corpus.segmenting.subtitles import LARGEST_TEXT, Cue, TimestampMap
from voxloom.text.normalize import words
from voxloom.text.tags import TAG
from voxloom.util.errors import VoxloomError, some

ROLLING_SHARE = 0.25  # of cues that start with their predecessor's end, in captions that roll
MAX_ROLLING_LINES = 20  # on the screen at once
LABELLED_SHARE = 0.05  # of a transcript's lines that start with a name, if it names speakers
BILINGUAL_SHARE = 0.6  # of cues with a line in each of two scripts
OVERLAP_SECONDS, EARLY_SECONDS, OVERHANG_SECONDS = 0.3, 0.5, 2.0  # that cues are often off by
LONGEST_CUE_SECONDS = 10.0  # one that is longer has merely been left on the screen
GAP_SECONDS = 0.5  # a recorder may send nothing during a pause that is shorter

_VOICE = regex.compile(r"<v(?:\.[^\s<>]*+)?(?:\s([^<>]*+))?>")
_MARKUP = regex.compile(r"<rt>[^<]*</rt>|</?[A-Za-z\d][^<>]{0,200}>|\{\\[^{}]{0,200}\}")
_SOUND = regex.compile(
    r"\[[^\[\]]{0,200}\]|\([^()]{0,200}\)|（[^（）]{0,200}）|【[^【】]{0,200}】|(?<!\S)\*[^*]{1,60}\*"
    r"|[♪♫][^♪♫]{0,200}[♪♫]|[♪♫][^\n]*"
)
_TIME_STAMP = regex.compile(r"[\[(]\d+:\d\d[\d:.,]*[\])]|^\d+:\d\d(:\d\d[\d.,]*|$)")
# A line above a turn: Zoom's `[Ann Lee] 10:30:12`, or Teams' and Otter's `Ann Lee  0:03`.
_HEADING = regex.compile(r"(\[[^\[\]]{1,100}\](?=\s)|\S.{0,99}?(?=\s\s|\t))\s++\d+(?::\d\d){1,2}")
_LETTER, _NOT_LATIN = regex.compile(r"\p{L}"), regex.compile(r"[^\P{L}\p{Latin}\p{Common}]")
_ITALICS = regex.compile(r"(?<![\p{L}\d])_+|(?<!_)_++(?![\p{L}\d])")

Channels = dict[str | None, list[Piece]]  # each is cut on its own


def of_cues(cues: list[Cue], are_subtitles: bool) -> list[Piece]:
    """In order of time. A cue gives a piece for each speaker in it."""
    if are_subtitles:  # a stream's segments and an ASS file's layers repeat their cues
        cues = list({(*cue[:2], *cue.lines, cue.speaker): cue for cue in cues}.values())
    cues = sorted(cues, key=lambda cue: cue.start)
    if not are_subtitles:
        texts = ((TAG.sub(" ", " ".join(cue.lines)), cue) for cue in cues)
        spoken = [_piece(text, cue, cue.speaker) for text, cue in texts if words(text)]
        return _with_overlaps(spoken, spoken)
    cue_lines = _unrolled(_lines_of(cues))
    names = speaker_labels.names_in(cue_lines)
    speaker, pieces, voiced = "", list[Piece](), list[Piece]()
    has_names = any(cue.speaker for cue in cues)  # so a cue with none is not the last speaker's
    for cue, lines in zip(cues, cue_lines, strict=True):
        turns = list(speaker_labels.turns(lines, names, "" if has_names else speaker))
        speaker, known = turns[-1][0] if turns else speaker, len(pieces)
        for name, group in itertools.groupby(turns, lambda turn: turn[0]):
            if words(text := _SOUND.sub(" ", "\n".join(line for _, line in group))):
                pieces.append(_piece(text, cue, name))
        if lines and lines[0].voice:
            voiced += pieces[known : known + 1]
    return _with_overlaps(pieces, voiced)


def _with_overlaps(pieces: list[Piece], firsts: list[Piece]) -> list[Piece]:
    """Mark the times that several speakers share. `firsts` has a piece for each named cue."""
    speaking = defaultdict[tuple[float, float], set[str]](set)
    for piece in firsts:
        speaking[piece.start, piece.end].add(piece.speaker)
    return [
        piece._replace(left_out=OVERLAP) if len(speaking[piece.start, piece.end]) > 1 else piece
        for piece in pieces
    ]


def are_bilingual(cues: list[Cue]) -> bool:
    """Whether most have a line in the Latin script, and a line in another."""

    def has_both(lines: list[Line]) -> bool:
        labelled = ((line.text, speaker_labels.label_of(line.text)) for line in lines)
        texts = (_SOUND.sub("", text[label.end if label else 0 :]) for text, label in labelled)
        return len({bool(_NOT_LATIN.search(text)) for text in texts if _LETTER.search(text)}) > 1

    return sum(map(has_both, _lines_of(cues))) >= max(2, BILINGUAL_SHARE * len(cues))


def of_transcript(lines: Iterable[str]) -> list[Piece]:
    """A piece for each line. An empty line ends a sentence, as does any line of a text that has no
    punctuation."""
    tidy = (" ".join(_as_label(line.strip().removesuffix("\x1a")).split()) for line in lines)
    plain = [Line(_ITALICS.sub("", _TIME_STAMP.sub("", line)).strip()) for line in tidy]
    names = speaker_labels.names_in([[line] for line in plain])
    labelled = sum(speaker_labels.opens_with(line.text, names) for line in plain)
    if labelled < LABELLED_SHARE * sum(bool(line.text) for line in plain):
        names = set()
    is_bare = not any(regex.search(r"\p{Sentence_Terminal}", line.text) for line in plain)
    turns = list(speaker_labels.turns(plain, names, ""))
    return [
        Piece(TAG.sub(" ", line), speaker=name, ending=SENTENCE if is_bare or not after else WORD)
        for (name, line), (_, after) in itertools.pairwise([*turns, ("", "")])
    ]


def _as_label(line: str) -> str:
    match = _HEADING.fullmatch(line)
    if not match or not speaker_labels.is_name_like(name := " ".join(match[1].split())):
        return line
    return f"[{name.strip('[]')}]:"


def as_timed(
    pieces: list[Piece], seconds: float, offset: float, gaps: Sequence[tuple[float, float]]
) -> list[Piece]:
    """For when cues keep their own times. Those that share their time cannot be cut apart."""
    edges = np.array([(0, 0), *(gap for gap in gaps if gap[1] - gap[0] >= GAP_SECONDS)], float)
    missing = np.cumsum(np.c_[np.zeros(len(edges)), np.diff(edges)])  # seconds, up to each edge
    timed: list[Piece] = []
    for _, group in itertools.groupby(pieces, lambda piece: (piece.start, piece.end)):
        piece, *others = group
        if others:  # one cue with several speakers, or with a cue for each line
            is_one_speaker = all(other.speaker == piece.speaker for other in others)
            text = "".join(part.text for part in (piece, *others))
            piece = piece._replace(text=text, speaker=piece.speaker if is_one_speaker else "")
        start, end = piece.start - offset, piece.end - offset
        before, after = np.interp([start, end], edges.ravel(), missing)
        if start >= seconds or end > seconds + OVERHANG_SECONDS:
            piece = piece._replace(left_out=PAST_THE_END)
        elif start < -EARLY_SECONDS or end < 0:
            piece = piece._replace(left_out=BEFORE_THE_START)
        elif after - before > min(GAP_SECONDS, (end - start) / 2):
            piece = piece._replace(left_out=IN_A_GAP)
        start, end = (min(max(0.0, time), seconds) for time in (start, end))
        timed.append(piece._replace(start=start, end=end))
    return _without_overlaps(timed)


def _without_overlaps(pieces: list[Piece]) -> list[Piece]:
    """Speech at the same time is left out. A cue that only stays on the screen is shortened."""
    neighbours = itertools.pairwise(pieces)
    overlaps = sum(b.start + OVERLAP_SECONDS < a.end <= b.end for a, b in neighbours)
    do_roll = overlaps >= max(2, ROLLING_SHARE * len(pieces))
    result, longest = list(pieces), 0  # of those so far, the one that ends last
    for index, piece in enumerate(pieces[1:], start=1):
        before = result[longest]
        # A cue that comes and goes within another is someone else's, even if neither has a name.
        is_within = before.end > piece.end + OVERLAP_SECONDS and not do_roll
        is_within &= before.end - before.start <= LONGEST_CUE_SECONDS
        is_other = before.speaker != piece.speaker or is_within
        if is_other and before.end > piece.start + OVERLAP_SECONDS:
            for overlapping in longest, index:
                if not result[overlapping].left_out:
                    result[overlapping] = result[overlapping]._replace(left_out=OVERLAP)
        elif before.end > piece.start:
            result[longest] = before._replace(end=piece.start)
        longest = index if piece.end >= result[longest].end else longest
    return result


def _piece(text: str, cue: Cue, speaker: str) -> Piece:
    text = " ".join(text.split())
    return Piece(spaced(text), cue.start, cue.end, speaker, min(ending_of(text), CLAUSE))


def _lines_of(cues: list[Cue]) -> list[list[Line]]:
    return speaker_labels.with_headings_as_voices([list(_lines(cue)) for cue in cues])


def _lines(cue: Cue) -> Iterator[Line]:
    """Without their markup. A `<v>` starts a line."""
    first, *spans = _VOICE.split("\n".join(cue.lines))
    names = (" ".join(html.unescape(name or "").split()) for name in spans[::2])
    for voice, span in [(cue.speaker or None, first), *zip(names, spans[1::2], strict=True)]:
        plain = (html.unescape(_MARKUP.sub("", line)) for line in span.split("\n"))
        for number, text in enumerate(filter(None, (" ".join(line.split()) for line in plain))):
            yield Line(text, None if number else voice)


def _unrolled(cues: list[list[Line]]) -> list[list[Line]]:
    """Live captions show each line again above the next, or grow by a word at a time."""

    def new_part(before: list[Line], lines: list[Line]) -> list[Line]:
        text = "".join(f"{line.text}\n" for line in lines)
        for first in range(max(0, len(before) - MAX_ROLLING_LINES), len(before)):
            old = "\n".join(line.text for line in before[first:])
            if text.startswith((f"{old}\n", f"{old} ")) and lines[0].voice in voices(before):
                rest = text[len(old) :].strip().splitlines()
                shown = lines[len(lines) - len(rest) :]
                return [line._replace(text=new) for line, new in zip(shown, rest, strict=True)]
        return lines

    def voices(lines: list[Line]) -> set[str | None]:
        return {None, *(line.voice for line in lines)}

    new = list(itertools.starmap(new_part, itertools.pairwise([[], *cues])))
    repeats = sum(part != lines for part, lines in zip(new, cues, strict=True))
    return new if repeats >= max(2, ROLLING_SHARE * len(cues)) else cues


class Text(NamedTuple):
    """What was said in a recording."""

    channels: Channels
    timestamp_map: TimestampMap | None = None


def text_of(recording: RecordingFiles, corpus: Corpus, can_align: bool) -> Text:
    path, *others = recording.texts
    if others:
        cure = f"{some(other.name for other in others)} could be its text too"
        raise BadRowError(f"{cure}; set `segment.language`", "ambiguous text")
    is_loose = path.suffix.lower() in LOOSE
    if is_loose and not can_align:
        raise BadRowError("set `segment.model` to a CTC model, to align it", "text with no times")
    with open_audio(recording.audio) as file:
        is_mono = file.channels == 1
    try:
        subtitles.check_size(path)
        if path.suffix.lower() == ".stm":
            text = Text(_of_stm(path, corpus.encoding, recording.audio, is_mono))
        else:
            text = _of_one_channel(path, corpus, can_align)
    except (VoxloomError, OSError) as error:
        raise BadRowError(str(error).rstrip("."), "unreadable text") from None
    if not any(piece.text.strip() for pieces in text.channels.values() for piece in pieces):
        lack = "words" if is_loose else "cue with times and words"
        raise BadRowError(f"it has no {lack}; copy it again, or remove it", "empty text")
    return text


def _of_one_channel(path: Path, corpus: Corpus, can_align: bool) -> Text:
    kind, encoding, timestamp_map = path.suffix.lower(), corpus.encoding, None
    if kind in LOOSE:
        return Text({None: of_transcript(read_lines(path, encoding, LARGEST_TEXT))})
    if kind == ".textgrid":
        cues = tiers.of_textgrid(path, subtitles.textgrid(path), corpus.segment.tiers)
        return Text({None: of_cues(cues, are_subtitles=False)})
    if kind in SUBSTATION:
        cues = tiers.of_styles(path, subtitles.substation(path, encoding), corpus.segment.styles)
    else:
        cues, timestamp_map = subtitles.subtitles(path, encoding)
    if not can_align and are_bilingual(cues):  # aligning leaves out what was not spoken
        raise BadRowError(
            "most of its cues have a line in each of two scripts, so one is a translation; "
            "remove those lines",
            "ambiguous text",
        )
    return Text({None: of_cues(cues, are_subtitles=True)}, timestamp_map)


def _of_stm(path: Path, encoding: str, audio: Path, is_mono: bool) -> Channels:
    by_file = subtitles.stm(path, encoding)
    name = stm_name(by_file, audio) or (next(iter(by_file)) if len(by_file) == 1 else "")
    if by_file and not name:
        raise VoxloomError(
            f"{path} is about several recordings, and none is {audio.stem}. Split it."
        )
    cues = by_file.get(name, [])
    # A file that names one channel says nothing by it.
    if is_mono or len(channels := {str(cue.channel) for cue in cues}) < 2:
        return {None: of_cues(cues, are_subtitles=False)}
    return {
        channel: of_cues([cue for cue in cues if cue.channel == channel], False)
        for channel in sorted(channels)
    }
