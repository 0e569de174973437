"""Lhotse manifests: cuts, or recordings and supervisions. Each supervision is an utterance.

They are read as plain JSON: Lhotse's own reader would run a manifest's commands, and unpickle it.
Only mixed cuts and recordings with transforms need Lhotse, which gets a sanitised copy of them.
"""

import logging
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from tarfile import TarInfo
from tempfile import TemporaryDirectory
from typing import Any

import yaml

from voxloom.audio.samples import Command
from voxloom.config.base import as_list
from voxloom.config.corpus import SOUND_SUFFIXES, Corpus
from voxloom.config.layouts import split_named
from voxloom.corpus.formats.import_log import watch
from voxloom.corpus.formats.lists import json_objects
from voxloom.corpus.formats.paths import locate, walk
from voxloom.corpus.formats.rows import BadRowError, Rejection, Row, command, seconds
from voxloom.corpus.formats.unpack import as_flac, content_of, open_tar
from voxloom.util.errors import VoxloomError, did_you_mean, first_sentence, some
from voxloom.util.files import Record, stamp_of
from voxloom.util.remote import is_url
from voxloom.util.threads import shared_cache

log = logging.getLogger(__name__)
GENERATED = Path("made.flac")  # stands for audio that has no file yet
_NOT_AUDIO = ("features", "custom", "alignment")  # Lhotse unpickles some of these


def read_lhotse(corpus: Corpus, split: str) -> Iterator[Row | Rejection]:
    recordings: dict[str, tuple[Record, Path]] = {}
    others = [path for path in corpus.sources[split] if not _holds_recordings(path, corpus)]
    for path in (path for path in corpus.sources[split] if path not in others):
        for item in json_objects(path, corpus.encoding):
            if isinstance(item, Rejection):
                yield item
                continue
            source, record = item
            name = str(record.get("id"))
            first, listing = recordings.setdefault(name, (record, path))
            if first != record:
                yield Rejection(name, source, "duplicate id", f"{listing} has it too; rename one")
    used = set()
    for path in others:
        for item in json_objects(path, corpus.encoding):
            if isinstance(item, Rejection):
                yield item
                continue
            source, record = item
            if "recording_id" in record:
                used.add(name := str(record["recording_id"]))
                recording, listing = recordings.get(name, (None, path))
                yield from supervision_rows([record], recording, 0, source, listing, corpus)
            else:
                yield from _cut_rows(record, source, path, corpus)
    for name, (_, listing) in recordings.items():
        if name not in used:
            yield Rejection(name, str(listing), "empty text", "it has no supervision")


def _holds_recordings(path: Path, corpus: Corpus) -> bool:
    records = (o[1] for o in json_objects(path, corpus.encoding) if not isinstance(o, Rejection))
    return "sources" in next(records, {})


def _cut_rows(cut: Record, source: str, path: Path, corpus: Corpus) -> Iterator[Row | Rejection]:
    name, supervisions = str(cut.get("id", "")), cut.get("supervisions")
    if "tracks" in cut:
        yield from _mix_rows(cut, source, path, corpus)
    elif not supervisions or not isinstance(supervisions, list):
        yield Rejection(name, source, "empty text", "it has no supervision")
    else:
        recording, start = cut.get("recording"), cut.get("start")
        yield from supervision_rows(supervisions, recording, start, source, path, corpus, name)


def supervision_rows(
    supervisions: Iterable[Any],
    recording: Any,
    offset: object,
    source: str,
    listing: Path,
    corpus: Corpus,
    cut_id: str = "",
) -> Iterator[Row | Rejection]:
    for supervision in supervisions:
        name = supervision.get("id") if isinstance(supervision, dict) else None
        try:
            if not recording:
                raise BadRowError("it has no recording; give the recordings too", "missing audio")
            # A supervision may start before its cut.
            in_recording = float(str(offset or 0)) + float(supervision["start"])
            start = seconds(round(in_recording, 8), "start")
            end = start + seconds(supervision["duration"], "duration")
            labels = map(supervision.get, ("text", "speaker", "language"))
            text, speaker, language = (str(label or "") for label in labels)
            row = Row(str(supervision["id"]), source, GENERATED, text, speaker, language)
            channels = list(map(int, as_list(supervision.get("channel", 0))))
            if not (audio_source := _source_for(recording, channels)):
                safe = _sanitized(recording, source, listing, corpus)
                yield replace(row, packed=partial(_computed_audio, safe, channels, start, end))
                continue
            kind, location, channel = audio_source
            audio: Path | Command
            packed = None
            if kind == "shar":
                audio, packed = _shar_audio(cut_id, listing)
            elif kind == "command" or location.startswith("pipe:"):
                audio = command(location.removeprefix("pipe:"), source, corpus)
            else:
                audio = locate(location, listing)
            yield replace(row, audio=audio, start=start, end=end, channel=channel, packed=packed)
        except BadRowError as error:
            yield error.of(name, source)
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
            yield BadRowError(f"it is not as Lhotse writes it ({error!r})").of(name, source)


def _source_for(recording: Record, channels: list[int]) -> tuple[str, str, int | None] | None:
    """The type and the name of the source that holds these channels, and which of its own to read,
    if not all. None where Lhotse must compute the audio."""
    if any(transform["name"] != "Resample" for transform in recording.get("transforms") or ()):
        return None
    for source in recording["sources"]:
        if (kind := source["type"]) not in ("file", "url", "command", "shar"):
            raise BadRowError(f"its source is a {kind}; save it as a file", "missing audio")
        available = list(map(int, source["channels"]))
        if sorted(channels) == sorted(available):
            return kind, source["source"], None
        if len(channels) == 1 and channels[0] in available:
            return kind, source["source"], available.index(channels[0])
    return None


def _mix_rows(cut: Record, source: str, listing: Path, corpus: Corpus) -> Iterator[Row | Rejection]:
    name = str(cut.get("id", ""))
    try:
        with _as_bad_row():
            from lhotse.cut import MixedCut

            safe = _sanitized(cut, source, listing, corpus)
            safe.pop("type", None)
            mix = MixedCut.from_dict(safe)
            supervisions, rate = list(mix.supervisions), mix.sampling_rate
    except BadRowError as error:
        yield error.of(name, source)
        return
    whole = cache(lambda: mix.load_audio().mean(axis=0))

    def part(start: float, end: float) -> bytes:
        with _as_bad_row():
            return as_flac(whole()[max(0, round(start * rate)) : round(end * rate)], rate)

    if not supervisions:
        yield Rejection(name, source, "empty text", "it has no supervision")
    for supervision in supervisions:
        # A supervision keeps its id in each mix that it is in.
        row = name if len(supervisions) == 1 else f"{name}/{supervision.id}"
        labels = supervision.text, supervision.speaker, supervision.language
        text, speaker, language = (str(label or "") for label in labels)
        packed = partial(part, supervision.start, supervision.end)
        yield Row(row, source, GENERATED, text, speaker, language, packed=packed)


def _computed_audio(sanitized: Record, channels: list[int], start: float, end: float) -> bytes:
    with _as_bad_row():
        from lhotse import Recording

        recording = Recording.from_dict(sanitized)
        samples = recording.load_audio(channels, start, min(end, recording.duration) - start)
        return as_flac(samples.mean(axis=0), recording.sampling_rate)


def _sanitized(value: Any, source: str, listing: Path, corpus: Corpus) -> Any:
    """A copy of a manifest in which every source is a local file or an allowed command."""
    if isinstance(value, list):
        return [_sanitized(item, source, listing, corpus) for item in value]
    if not isinstance(value, dict):
        return value
    if "source" not in value:
        kept = (key for key in value if key not in _NOT_AUDIO)
        return {key: _sanitized(value[key], source, listing, corpus) for key in kept}
    kind, location = value.get("type"), str(value["source"])
    if kind == "command" or location.startswith("pipe:"):
        line = command(location.removeprefix("pipe:"), source, corpus).line
        return value | {"type": "command", "source": line}
    if kind != "file":
        raise BadRowError(f"its source is a {kind}; save it as a file", "missing audio")
    if is_url(path := locate(location, listing)):
        raise BadRowError("it mixes or transforms audio at a URL; save the result as a file")
    if not path.is_file():
        raise BadRowError(f"{path}: there is no such file; check the path", "missing audio")
    return value | {"source": str(path.absolute())}


@contextmanager
def _as_bad_row() -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (BadRowError, VoxloomError):
        raise
    except Exception as error:  # it asserts, and its back ends raise what they like
        reason = first_sentence(error)
        raise BadRowError(f"Lhotse cannot make its audio ({reason})") from None


def _shar_audio(cut_id: str, listing: Path) -> tuple[Path, Callable[[], bytes]]:
    """Its name, and how to read it. Shar keeps cuts.N's audio in recording.N.tar, by cut id."""
    number = listing.name.partition(".")[2].partition(".")[0]
    shard = listing.with_name(f"recording.{number}.tar")
    members = _members(shard, str(stamp_of(shard))).get(cut_id)
    if not members:
        raise BadRowError(f"{shard} does not hold it; copy that shard again", "missing audio")
    if len(members) > 1:
        cure = f"{shard} holds {len(members)} cuts named {cut_id}; give each its own id"
        raise BadRowError(cure, "duplicate id")
    return Path(members[0].name), partial(_content, shard, members[0])


@shared_cache(1)
def _members(shard: Path, _: str) -> dict[str, list[TarInfo]]:
    by_cut: dict[str, list[TarInfo]] = {}
    with open_tar(shard) as archive:
        for member in archive:
            if member.name.lower().endswith(SOUND_SUFFIXES):
                by_cut.setdefault(member.name.rpartition(".")[0], []).append(member)
    return by_cut


def _content(shard: Path, member: TarInfo) -> bytes:
    with open_tar(shard) as archive:
        return content_of(archive, member)


def read_recipe(corpus: Corpus, split: str) -> Iterator[Row | Rejection]:
    """Any corpus that Lhotse has a recipe for."""
    _watch_all(corpus.sources[split][0])
    parts = _run_recipe(corpus)
    wanted = corpus.parts.get(split) or _for_training(list(parts))
    named = {*wanted, *(name for names in corpus.parts.values() for name in names)}
    if split == next(iter(corpus.sources)) and (unused := sorted(set(parts) - named)):
        log.warning("These parts are not used; name them under `parts`: %s.", ", ".join(unused))
    for name in wanted:
        if name not in parts:
            raise VoxloomError(f'{corpus.recipe} has no part "{name}". {did_you_mean(name, parts)}')
        supervisions = defaultdict(list)
        for supervision in parts[name]["supervisions"]:
            supervisions[supervision.recording_id].append(supervision.to_dict())
        recordings = {recording.id: recording.to_dict() for recording in parts[name]["recordings"]}
        if untranscribed := [key for key in recordings if key not in supervisions]:
            log.warning("These recordings of %s have no text: %s.", name, some(untranscribed))
        source, listing = f"{corpus.recipe}, part {name}", corpus.sources[split][0]
        for recording_id in dict.fromkeys([*recordings, *supervisions]):
            yield from supervision_rows(
                supervisions[recording_id], recordings.get(recording_id), 0, source, listing, corpus
            )


def _for_training(parts: list[str]) -> list[str]:
    """Those named train; or else those that name no split, as XL beside DEV and TEST."""
    named = ([p for p in parts if split_named(p) == split] for split in ("train", None, "valid"))
    return next(filter(None, named), parts)


def _watch_all(path: Path) -> None:
    """A recipe does not say which files it reads, so any of them may matter."""
    if not path.is_dir():
        watch("lists", path)
        return
    for folder, names in walk(path):
        for name in names:
            watch("audio" if name.lower().endswith(SOUND_SUFFIXES) else "lists", folder / name)


def _run_recipe(corpus: Corpus) -> dict[str, Any]:
    from lhotse import recipes  # slow: it imports torch

    known = [name.removeprefix("prepare_") for name in dir(recipes) if name.startswith("prepare_")]
    if corpus.recipe not in known:
        hint = did_you_mean(str(corpus.recipe), known)
        raise VoxloomError(f'Lhotse has no recipe "{corpus.recipe}". {hint}')
    # The config keeps scalars as text, and a recipe wants numbers and booleans.
    options = {k: yaml.safe_load(v) if isinstance(v, str) else v for k, v in corpus.options.items()}
    try:
        with TemporaryDirectory() as scratch:
            prepare = getattr(recipes, f"prepare_{corpus.recipe}")
            manifests = prepare(corpus.path, **{"output_dir": scratch} | options)
            parts = {"train": manifests} if "recordings" in manifests else manifests
            return {
                name: {kind: list(part[kind]) for kind in ("recordings", "supervisions")}
                for name, part in parts.items()
            }
    except Exception as error:
        raise VoxloomError(
            f"Lhotse's recipe {corpus.recipe} failed on {corpus.path} ({error!r}). "
            "Check the `path` and the `options`."
        ) from None
