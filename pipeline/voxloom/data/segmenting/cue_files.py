"""Read the files that say when each line is spoken: SRT, WebVTT, STM and TextGrid."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from voxloom.data.formats.lists import filled_lines, read_lines
from voxloom.data.formats.recorder import remark, watch
from voxloom.data.formats.rows import BadRowError, seconds
from voxloom.util.errors import VoxloomError, first_sentence

_CLOCK = r"((?:\d+:\d+:\d+|\d+:\d\d))(?:[.,:](\d{1,3}))?"
_TIMES = re.compile(rf"{_CLOCK} *(?:[-–—]+ ?>|→) *{_CLOCK}(?:\s.*)?")
_MEANT_AS_TIMES = re.compile(r"[\d:.,\s]*\d\s*-->|\d\d:\d\d:[\d:.,\s>-]*$|.*-->\s*\d")
_NOT_A_CUE = re.compile(r"(NOTE|STYLE|REGION)\b")
_NOT_WORDS = re.compile(r"(^|[\s_-])(phone(me)?s?|syllables?|tones?|notes?|comments?)$", re.I)
_NO_SPEECH = ("sil", "sp", "spn", "ignore_time_segment_in_scoring")


class Cue(NamedTuple):
    """Its lines are as the file has them."""

    start: float
    end: float
    lines: list[str]
    speaker: str = ""
    channel: str | None = None


def subtitles(path: Path, encoding: str) -> list[Cue]:
    """SRT and WebVTT. Parsers of these pass over a damaged cue, and give its text to another."""
    cues: list[Cue] = []
    block: list[str] = []  # the lines since the last empty one
    lines = block  # where text goes: until the first cue, nowhere

    def close() -> None:
        if block is not lines and block and not _NOT_A_CUE.match(block[0]):
            lines.extend(block)

    for number, raw in enumerate(read_lines(path, encoding), start=1):
        line = raw.strip().removesuffix("\x1a")
        if found := _TIMES.fullmatch(line):
            if block is not lines:
                del block[-1:]  # the cue's number or name
            elif block and block[-1].isdecimal():
                block.pop()
            close()
            start, end = (seconds(f"{found[at]}.{found[at + 1] or 0}", "time") for at in (1, 3))
            if end < start:
                raise VoxloomError(
                    f"{path}, line {number}: the cue ends before it starts. Mend it."
                )
            cues.append(Cue(start, end, block := []))
            lines = block
        elif _MEANT_AS_TIMES.match(line):
            raise VoxloomError(
                f'{path}, line {number}: "{line[:60]}" is not a cue\'s times. '
                "Write them as 00:01:02,500 --> 00:01:04,000."
            )
        elif line:
            block.append(line)
        elif block:
            close()
            block = []
    if block is lines or not "".join(block).isdecimal():
        close()
    return cues


def stm(path: Path, encoding: str, recording: str) -> list[Cue]:
    """NIST's lines of `FILE CHANNEL SPEAKER START END <LABELS> TEXT`."""
    by_file: dict[str, list[Cue]] = {}
    for source, line in filled_lines(path, encoding):
        if line.startswith(";;"):
            continue
        try:
            file, channel, speaker, start, end, *rest = line.split(maxsplit=5)
            times = seconds(start, "start"), seconds(end, "end")
        except (ValueError, BadRowError):
            raise VoxloomError(
                f"{source} is not FILE CHANNEL SPEAKER START END TEXT. Mend it, or start it with ;;"
            ) from None
        if times[1] < times[0]:
            raise VoxloomError(f"{source}: the cue ends before it starts. Mend it.")
        text = re.sub(r"^<[^>]*>|\(\d\)|\(%\w+\)", "", "".join(rest))
        text = re.sub(r"\{([^{}/]*)/[^{}]*\}", r"\1", text)  # the first of several readings
        side = {"1": "A", "2": "B"}.get(channel, channel)
        if text.strip().lower() not in _NO_SPEECH:
            cue = Cue(*times, [re.sub(r"[()]|@(?!\S)", "", text)], speaker, side)
            by_file.setdefault(file, []).append(cue)
    if len(by_file) > 1 and recording not in by_file:
        raise VoxloomError(
            f"{path} is about several recordings, and none is {recording}. Split it."
        )
    if len(by_file) > 1:
        remark(path, "its lines about other recordings are not used. Give each its own file.")
    return by_file.get(recording) or next(iter(by_file.values()), [])


def textgrid(path: Path) -> Iterator[Cue]:
    """Each tier of intervals is a speaker's, as in `ann` or `ann - words`."""
    import praatio.textgrid

    try:
        grid = praatio.textgrid.openTextgrid(str(watch("lists", path)), True, "silence", "rename")
    except Exception as error:  # its parser raises whatever it meets
        said = first_sentence(error)
        raise VoxloomError(
            f"{path} is no whole TextGrid ({said}). Save it from Praat as a text file."
        ) from None
    tiers = {}
    for tier in grid.tiers:
        speaker = re.sub(r"(?i)(^| - )(words?|utterances?|sentences?|text)$", "", tier.name)
        if tier.tierType != "IntervalTier" or _NOT_WORDS.search(tier.name) or speaker in tiers:
            remark(path, f'its tier "{tier.name}" is not used.')
            continue
        tiers[speaker] = tier
        if tier.entries and tier.entries[-1].end + 1 < tier.maxTimestamp:
            remark(path, "a tier's intervals stop before its end, so the file may be cut short.")
        for start, end, text in tier.entries:
            if text.strip().lower() not in ("", *_NO_SPEECH):
                yield Cue(start, end, [text], speaker)
