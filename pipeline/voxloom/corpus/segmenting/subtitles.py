"""Read the files that say when each line is spoken: SRT, WebVTT, ASS, STM and TextGrid."""

import codecs
import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from voxloom.corpus.formats.import_log import remark, watch
from voxloom.corpus.formats.lists import filled_lines, read_lines
from voxloom.corpus.formats.rows import BadRowError, seconds
from voxloom.util.errors import VoxloomError, first_sentence

LARGEST_TEXT = 20_000_000  # bytes: about 400 hours of speech
MPEG_RATE, MPEG_WRAP = 90_000, 2**33  # of timestamps

_CLOCK = r"((?:\d+:\d+:\d+|\d+:\d\d))(?:[.,:](\d{1,3})\d*)?"
_TIMES = re.compile(rf"{_CLOCK}\s*(?:[-–—]+\s?>|→)\s*{_CLOCK}(?:\s.*)?")
_MEANT_AS_TIMES = re.compile(r"[\d:.,\s]*\d\s*-->|\d\d:\d\d:[\d:.,\s>-]*$|.*-->\s*\d")
_TEAMS_TIMES = re.compile(r"(?:\d:[1-5]?\d:[1-5]?\d\.(?:0|[1-9]\d{0,2})(?: --> |$)){2}")
_NOT_A_CUE = re.compile(r"(WEBVTT|NOTE|STYLE|REGION)\b")
_NO_SPEECH = ("sil", "sp", "spn", "ignore_time_segment_in_scoring")
_ASS_FIELDS = "layer,start,end,style,name,marginl,marginr,marginv,effect,text"
_ASS_NOT_SHOWN = re.compile(r"\{[^{}]*\}")
_ASS_DRAWING = re.compile(r"\\p(\d)")
_ASS_EFFECT = re.compile(r"(?i)fx$|karaoke$|banner;|scroll (up|down);")
_TEXTGRID_LINE = re.compile(
    r'(?:(?:[\w :?]++=? ?)?(?:"(?:[^"]|"")*+"|<exists>)'
    r"|(?:[\w :]++= ?)?-?[\d.]++|\w+ ?\[\d*\]:?)?\n"
)
# A tier's class, name, start, end and size, in Praat's long or short form.
_TIER_HEADER = re.compile(r'"(?:Interval|Text)Tier"\n(?:.*\n){3}[^\d\n]*(\d{1,9})$', re.M)


class Cue(NamedTuple):
    """A timed stretch of text, with its lines as the file has them."""

    start: float
    end: float
    lines: list[str]
    speaker: str = ""
    channel: str | None = None


Tiers = dict[str, list[Cue]]  # by their names


class TimestampMap(NamedTuple):
    """WebVTT's X-TIMESTAMP-MAP (RFC 8216): a time on the cues' clock, and on the stream's."""

    local: float
    timestamp: float


def wrapped(difference: float) -> float:
    """Unwrap the difference of two MPEG timestamps, whose clock restarts after 26.5 hours."""
    period = MPEG_WRAP / MPEG_RATE
    return difference - period * round(difference / period)


def check_size(path: Path) -> None:
    if path.stat().st_size > LARGEST_TEXT:
        raise VoxloomError(f"{path} is over {LARGEST_TEXT // 10**6} MB. Split the recording.")


def subtitles(path: Path, encoding: str) -> tuple[list[Cue], TimestampMap | None]:
    """Read SRT or WebVTT. Libraries skip a damaged cue, and give its text to another."""
    cues: list[Cue] = []
    block: list[str] = []  # the lines since the last empty one
    lines = block  # where text goes: until the first cue, nowhere
    first_map, shift = None, 0.0  # each segment of a stream has a header with its own map

    def close() -> None:
        if block is not lines and block and not _NOT_A_CUE.match(block[0]):
            lines.extend(block)

    stripped = [raw.strip().removesuffix("\x1a") for raw in read_lines(path, encoding)]
    counts_milliseconds = _counts_milliseconds(stripped)
    for number, line in enumerate(stripped, start=1):
        source = f"{path}, line {number}"
        if match := _TIMES.fullmatch(line):
            if block is not lines:
                del block[-1:]  # the cue's number or name
            elif block and block[-1].isdecimal():
                block.pop()
            close()
            start, end = (
                _time(f"{clock}.{(fraction or '0').zfill(3 * counts_milliseconds)}", source)
                for clock, fraction in (match.group(1, 2), match.group(3, 4))
            )
            if end < start:
                raise VoxloomError(f"{source}: the cue ends before it starts. Mend it.")
            cues.append(Cue(start + shift, end + shift, block := []))
            lines = block
        elif line.startswith("X-TIMESTAMP-MAP"):
            mapped = _timestamp_map(line, source)
            first_map = first_map or mapped
            shift = wrapped(mapped.timestamp - first_map.timestamp) - mapped.local + first_map.local
        elif _MEANT_AS_TIMES.match(line):
            raise VoxloomError(
                f'{source}: "{line[:60]}" is not a cue\'s times. '
                "Write them as 00:01:02,500 --> 00:01:04,000."
            )
        elif line and line != "WEBVTT":
            block.append(line)
        elif block or line:
            close()
            block = [line] if line else []
    if block is lines or not "".join(block).isdecimal():
        close()
    return cues, first_map


def _counts_milliseconds(lines: list[str]) -> bool:
    """Teams pads no number, so its 0:0:7.80 is 7.080 s."""
    times = [line for line in lines if "-->" in line]
    is_unpadded = any(re.search(r":\d[:.]", line) for line in times)
    has_three_digits = any(re.search(r"\.\d{3}", line) for line in times)
    return is_unpadded and has_three_digits and all(map(_TEAMS_TIMES.fullmatch, times))


def _time(value: str, source: str) -> float:
    try:
        return seconds(value, "time")
    except BadRowError:
        shown = value.strip()[:40]
        raise VoxloomError(f'{source}: "{shown}" is no time. Write it as 0:01:02.50.') from None


def _timestamp_map(line: str, source: str) -> TimestampMap:
    local, ticks = re.search(r"LOCAL:\s*([\d:.]+)", line), re.search(r"MPEGTS:\s*(\d{1,18})", line)
    if not local or not ticks:
        raise VoxloomError(
            f"{source} is not X-TIMESTAMP-MAP=LOCAL:00:00:00.000,MPEGTS:900000. Mend or remove it."
        )
    return TimestampMap(_time(local[1], source), int(ticks[1]) / MPEG_RATE)


def substation(path: Path, encoding: str) -> Tiers:
    """The cues of each style of an ASS or SSA file, whose `Format` line orders their fields."""
    styles, fields, section = Tiers(), _ASS_FIELDS.split(","), ""
    for source, line in filled_lines(path, encoding):
        kind, _, rest = line.partition(":")
        kind = kind.strip().lower()
        if re.fullmatch(r"\[[\w +]+\]", line):
            section = kind
        elif kind == "format" and section == "[events]":
            fields = "".join(rest.lower().split()).replace("actor", "name").split(",")
            if not {"start", "end"} <= set(fields) or fields[-1] != "text":
                raise VoxloomError(f"{source} must list Start and End, and end with Text. Mend it.")
        elif kind == "dialogue":
            if len(values := rest.split(",", len(fields) - 1)) < len(fields):
                raise VoxloomError(f"{source} lacks some of {', '.join(fields)}. Mend it.")
            style, cue = _event(dict(zip(fields, map(str.strip, values), strict=True)), source)
            styles.setdefault(style, []).append(cue)
        elif kind in ("comment", "picture", "sound", "movie", "command") and section == "[events]":
            remark(path, f"its {kind.title()} lines are not used, as players show no such text.")
        elif section == "[events]" and not line.startswith((";", "!")):
            raise VoxloomError(
                f'{source}: "{line[:60]}" is no event. Join it to its Dialogue line with \\N, '
                "or start it with a semicolon."
            )
    return styles


def _event(event: dict[str, str], source: str) -> tuple[str, Cue]:
    """Its style and its cue. Signs and effects count as styles of their own."""
    start, end = _time(event["start"], source), _time(event["end"], source)
    if end < start:
        raise VoxloomError(f"{source}: the cue ends before it starts. Mend it.")
    shown, is_drawing = [], False
    overrides = ["", *_ASS_NOT_SHOWN.findall(event["text"])]
    for override, text in zip(overrides, _ASS_NOT_SHOWN.split(event["text"]), strict=True):
        for scale in _ASS_DRAWING.findall(override):
            is_drawing = scale != "0"
        shown.append("" if is_drawing else text)
    lines = re.split(r"\\[Nn]", "".join(shown).replace("\\h", " "))
    style, speaker = event.get("style", "").lstrip("*") or "Default", event.get("name", "")
    if _ASS_EFFECT.match(event.get("effect", "")) or speaker.lower() in ("sign", "signs", "text"):
        style += " (signs)"
    # Some editors fill the field with one of these.
    return style, Cue(start, end, lines, "" if speaker in ("NTP", "Default") else speaker)


def stm(path: Path, encoding: str) -> dict[str, list[Cue]]:
    """The cues of each recording, from NIST's lines of `FILE CHANNEL SPEAKER START END TEXT`."""
    status = watch("lists", path).stat()
    return _stm(path, encoding, status.st_size, status.st_mtime_ns)


@lru_cache(4)  # one file may serve thousands of recordings
def _stm(path: Path, encoding: str, *_: int) -> dict[str, list[Cue]]:
    check_size(path)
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
    return by_file


def textgrid(path: Path) -> Tiers:
    """The interval tiers of a Praat TextGrid."""
    from praatio.utilities.textgrid_io import parseTextgridStr

    with watch("lists", path).open("rb") as raw:  # Praat writes UTF-8, or UTF-16 with its mark
        encoding = "utf-16" if raw.read(2) in (codecs.BOM_LE, codecs.BOM_BE) else "utf-8"
    raw_lines = read_lines(path, encoding, advice="Save it as UTF-8 text.")
    lines = [" ".join(line.replace("\x1a", "").split()) for line in raw_lines]
    if not (filled := list(filter(None, lines))):
        return {}
    text = "\n".join([*filled[:2], "", *filled[2:], ""])  # the layout that praatio expects
    cues, repeats = Tiers(), Counter[str]()
    try:
        parsed = parseTextgridStr(text, includeEmptyIntervals=True)["tiers"]
        sizes = [int(size) for size in _TIER_HEADER.findall(text)]
        tiers = list(zip(parsed, sizes, strict=True))
        declared = re.search(r"<exists>\n[^\d\n]*(\d{1,9})", text)
        if declared and len(tiers) < int(declared[1]):
            raise ValueError(f"it has {len(tiers)} of its {declared[1]} tiers")
        for tier, size in tiers:
            name, entries = tier["name"], tier["entries"]
            if len(entries) < size:  # praatio stops at the damage, and says nothing
                raise ValueError(f'its tier "{name}" has {len(entries)} of its {size} entries')
            if tier["class"] != "IntervalTier":
                remark(path, f'its tier "{name}" is not used, as it holds points.')
                continue
            repeats[name] += 1
            cues[f"{name}_{repeats[name]}" if name in cues else name] = list(_intervals(entries))
    except Exception as error:  # its parser raises whatever it meets
        raise VoxloomError(
            f"{path} is no whole TextGrid: {first_sentence(error)}; it can be read as far as line "
            f"{_last_good_line(lines)}. Mend it, or save it from Praat as a text file."
        ) from None
    return cues


def _last_good_line(lines: list[str]) -> int:
    text, position = "\n".join([*lines, ""]), 0
    while match := _TEXTGRID_LINE.match(text, position):
        position = match.end()
    return text.count("\n", 0, position)


def _intervals(entries: list[tuple[str, str, str]]) -> Iterator[Cue]:
    for start, end, text in entries:
        if not -1e9 < float(start) <= float(end) < 1e9:
            raise ValueError(f"an interval runs from {start} to {end}")
        if text.strip().lower() not in ("", *_NO_SPEECH):
            yield Cue(float(start), float(end), [text])
