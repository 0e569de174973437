"""`voxloom transcribe`: which files it reads, and their transcripts as text, JSON or subtitles."""

import html
import itertools
import json
import os
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import regex
from tqdm import tqdm

from voxloom.api.recognizer import Recognizer, Transcript, Word, diarizer_for, joined_text
from voxloom.audio.samples import AudioError, open_audio, stream_audio
from voxloom.config.corpus import SOUND_SUFFIXES
from voxloom.corpus.speakers.channels import Channels
from voxloom.corpus.speakers.turns import SPEAKER_RATE, Turn
from voxloom.text.words import UNSPACED
from voxloom.util.errors import UNPRINTABLE, VoxloomError, count, escaped, explain_os_error, some
from voxloom.util.files import fitting_name, write_text
from voxloom.util.terminal import ERASE_LINE

SUFFIXES = {"text": ".txt", "json": ".json", "srt": ".srt", "vtt": ".vtt", "rttm": ".rttm"}
LINE_LETTERS, CUE_SECONDS, PAUSE_SECONDS, LEAST_SECONDS = 42, 7.0, 0.6, 1.0
PROGRESS_LINE_SECONDS = 30
_UNSPACED = regex.compile(f"[{UNSPACED}]")
_SENTENCE_END = regex.compile(r"\p{Sentence_Terminal}\p{P}*$")
_AS_TEXT = str.maketrans("<>{}", "‹›()")


def formatted(path: str, whole: str, all_words: Sequence[Word], form: str) -> str:
    if form == "text":
        return f"{escaped(path)}\t{escaped(whole)}\n"
    if form == "json":
        timed = [{k: v for k, v in asdict(w).items() if k != "speaker" or v} for w in all_words]
        about = {"path": path, "text": whole, "words": timed}
        # JSON leaves some characters as they are that Python's `splitlines` breaks a line at.
        line = json.dumps(about, ensure_ascii=False)
        return UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", line) + "\n"
    cues, blocks = (
        sorted(_cues(all_words), key=lambda cue: cue[0].start),
        ["WEBVTT\n\n"] * (form == "vtt"),
    )
    for number, words in enumerate(cues, start=1):
        start, end = words[0].start, words[-1].end
        if number < len(cues):  # a short one stays long enough to be read
            end = max(end, min(start + LEAST_SECONDS, cues[number][0].start))
        speaker = words[0].speaker
        label = f"{speaker}: " if speaker and form == "srt" else ""
        text = textwrap.fill(label + joined_text(words), LINE_LETTERS, break_on_hyphens=False)
        # SubRip has no way to escape what a player would take for markup.
        text = html.escape(text, False) if form == "vtt" else text.translate(_AS_TEXT)
        text = f"<v {speaker}>{text}" if speaker and form == "vtt" else text
        blocks.append(f"{number}\n{_clock(start, form)} --> {_clock(end, form)}\n{text}\n\n")
    return "".join(blocks)


def _rttm(path: str, turns: Iterable[Turn]) -> str:
    name = escaped("_".join(Path(path).stem.split()))
    return "".join(
        f"SPEAKER {name} 1 {start:.2f} {end - start:.2f} <NA> <NA> {speaker} <NA> <NA>\n"
        for start, end, speaker in turns
    )


def _cues(words: Sequence[Word]) -> Iterator[list[Word]]:
    cue: list[Word] = []
    for word in words:
        text = joined_text([*cue, word])
        width = len(text) + len(_UNSPACED.findall(text))  # those are twice as wide
        if cue and (
            width > 2 * LINE_LETTERS - 8
            or word.speaker != cue[-1].speaker
            or word.end - cue[0].start > CUE_SECONDS
            or word.start - cue[-1].end > PAUSE_SECONDS
            or _SENTENCE_END.search(cue[-1].word)
        ):
            yield cue
            cue = []
        cue.append(word)
    if cue:
        yield cue


def _clock(seconds: float, form: str) -> str:
    point = "." if form == "vtt" else ","
    whole, thousandths = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02d}:{whole // 60 % 60:02d}:{whole % 60:02d}{point}{thousandths:03d}"


class Request(NamedTuple):
    """What `transcribe` is to make of each recording."""

    load: Callable[[], Recognizer]
    form: str
    is_live: bool = False
    speakers: Any = None
    speaker_model: str | None = None
    device: str = "cpu"

    def output_for(self, path: str, is_file: bool) -> str:
        """The turns alone need no recogniser."""
        if self.form == "rttm":
            diarizer = diarizer_for(self.speakers or "auto", self.speaker_model, self.device)
            sides = Channels.of(Path(path)).sides()
            found = (diarizer(side(SPEAKER_RATE), name, len(sides)) for name, side in sides.items())
            return _rttm(path, sorted(turn for turns, _ in found for turn in turns))
        transcript = _streamed(self.load(), path) if self.is_live else _whole(self, path)
        if self.form != "text":
            return formatted(path, transcript.text, transcript.words, self.form)
        turns = itertools.groupby(transcript.words if self.speakers else (), lambda w: w.speaker)
        lines = [f"{speaker}: {joined_text(words)}" for speaker, words in turns]
        return "".join(
            f"{line}\n" if is_file else formatted(path, line, (), "text")
            for line in lines or [transcript.text]
        )


def transcribe_all(request: Request, paths: list[str], output: Path | None) -> bool:
    """Returns whether every file was transcribed."""
    form = request.form
    if request.is_live and (request.speakers or form == "rttm"):
        raise VoxloomError("Speakers are found in whole recordings. Remove `--streaming`.")
    if request.speakers or form == "rttm":  # so that missing weights are named at once
        _ = diarizer_for(request.speakers or "auto", request.speaker_model, request.device).embedder
    files = dict(_files(paths))
    if not output and len(files) > 1 and form in ("srt", "vtt"):
        raise VoxloomError("Several recordings need a subtitle file each. Add `--output FOLDER`.")
    targets = _targets(files, output, SUFFIXES[form]) if output else {}
    is_whole = True
    for path in files:
        try:
            with open_audio(Path(path)):  # a wrong path is named before the model loads
                pass
            text = request.output_for(path, is_file=bool(output))
        except AudioError as error:  # one bad file must not cost the rest
            print(escaped(str(error)), file=sys.stderr)
            is_whole = False
            continue
        if not output:
            print(text, end="", flush=True)
            continue
        try:
            _refuse_existing(targets[path])  # a batch takes hours, and it may be there by now
            write_text(targets[path], text)
        except (VoxloomError, OSError) as error:
            print(explain_os_error(error) if isinstance(error, OSError) else error, file=sys.stderr)
            is_whole = False
        else:
            print(escaped(str(targets[path])), flush=True)
    return is_whole


def _refuse_existing(target: Path) -> None:
    if os.path.lexists(target):
        raise VoxloomError(f"{target} exists, and is left as it is. Name another `--output`.")


def _files(paths: list[str]) -> Iterator[tuple[str, Path]]:
    """Each recording, and its name under an output folder."""
    for given in paths:
        folder = Path(given)
        if not os.path.isdir(folder):  # noqa: PTH112 (a name that is too long must not raise)
            yield given, Path(folder.name)
            continue
        inside = (file.relative_to(folder) for file in sorted(folder.rglob("*")) if file.is_file())
        shown = [file for file in inside if not any(part.startswith(".") for part in file.parts)]
        if not (found := [file for file in shown if file.suffix.lower() in SOUND_SUFFIXES]):
            raise VoxloomError(f"{folder} holds no audio or video. Check the path.")
        if others := [str(file) for file in shown if file.suffix.lower() not in SOUND_SUFFIXES]:
            note = f"{count(len(others), 'file')} that are no recordings: {some(others, 3)}"
            print(escaped(f"{folder} also has {note}."), file=sys.stderr)
        yield from ((str(folder / file), file) for file in found)


def _targets(files: dict[str, Path], output: Path, suffix: str) -> dict[str, Path]:
    if os.path.lexists(output) and not output.is_dir():
        raise VoxloomError(f"{output} is a file, and is left as it is. `--output` takes a folder.")
    sources: dict[Path, str] = {}
    for path, name in files.items():
        target = output / name.parent / fitting_name(name.stem, suffix)
        _refuse_existing(target)
        if (other := sources.setdefault(target, path)) != path:
            raise VoxloomError(f"{other} and {path} would both be written to {target}. Rename one.")
    return {path: target for target, path in sources.items()}


def _whole(request: Request, path: str) -> Transcript:
    """On a terminal it shows a bar. In a log, it writes a line now and then."""
    with open_audio(Path(path)) as file:
        total = round(file.frames / file.samplerate)
    recognizer = request.load()
    is_terminal, layout = sys.stderr.isatty(), "{desc}: {n} of {total} s, {remaining} left"
    with tqdm(
        desc=escaped(path),
        total=total,
        bar_format=f"{layout} {{bar}}" if is_terminal else f"{layout}\n",
        delay=1 if is_terminal else PROGRESS_LINE_SECONDS,
        mininterval=0 if is_terminal else PROGRESS_LINE_SECONDS,
        miniters=0,
        leave=False,
    ) as bar:

        def show(seconds: float) -> None:
            bar.update(min(total, round(seconds)) - bar.n)

        transcript = recognizer.transcribe(
            path, None, show, request.speakers, request.speaker_model
        )
    if spans := [f"{start:.1f} to {end:.1f} s" for start, end in transcript.missed]:
        note = f"{path}: the model wrote no words for what sounds like speech at {some(spans)}."
        print(escaped(note), file=sys.stderr)
    return transcript


def _streamed(recognizer: Recognizer, path: str) -> Transcript:
    stream = recognizer.stream()
    for chunk in stream_audio(Path(path), recognizer.sample_rate, seconds=0.1):
        partial = stream.accept(chunk)
        if sys.stderr.isatty():
            print(ERASE_LINE + escaped(partial[-38:]), end="", file=sys.stderr, flush=True)
    if sys.stderr.isatty():
        print(ERASE_LINE, end="", file=sys.stderr, flush=True)
    return stream.finish()
