"""Well-known corpora, in the layouts that their publishers gave them."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePosixPath

from voxloom.config.corpus import Corpus
from voxloom.corpus.formats import table
from voxloom.corpus.formats.entries import Entry
from voxloom.corpus.formats.lists import Keyed, filled_lines
from voxloom.corpus.formats.paths import audio_among, find_audio, walk, with_texts_beside
from voxloom.corpus.formats.rows import Rejection, Row
from voxloom.corpus.formats.split_column import entries_of

_AN4_LINE = re.compile(r"(?P<text>.*)\((?P<id>[^()]+)\)")
_SENTENCE_MARKS = re.compile(r"</?s>", re.IGNORECASE)


def read_aishell(corpus: Corpus, split: str) -> Iterator[Row | Rejection]:
    """AISHELL-1: `wav/SPLIT/SPEAKER/ID.wav`, with all texts in `transcript/`."""
    for subset in corpus.sources[split]:
        root = subset.absolute().parent.parent
        texts = Keyed(root / "transcript" / "aishell_transcript_v0.8.txt", corpus.encoding)
        for folder, files in walk(subset):
            for audio in audio_among(folder, files):
                if audio.stem in texts:
                    source, text = texts[audio.stem]
                    yield Row(audio.stem, source, audio, text, folder.name, "zh")
                else:  # the corpus itself has 325 of these
                    cure = f"add its line to {texts.path}"
                    yield Rejection(audio.stem, str(audio), "empty text", cure)
        if split == "train":  # a line with no audio belongs to no split
            present = {name.rpartition(".")[0] for _, files in walk(root / "wav") for name in files}
            yield from texts.repeats
            for name, (source, _) in texts.items():
                if name not in present:
                    yield Rejection(name, source, "missing audio", f"put it under {root / 'wav'}")


def read_an4(corpus: Corpus, split: str) -> Iterator[Row | Rejection]:
    """CMU AN4: `etc/an4_<split>.fileids` and `.transcription`, with audio under `wav/`."""
    listing, transcription = corpus.sources[split]
    files: dict[str, tuple[PurePosixPath, str]] = {}
    for source, line in filled_lines(listing, corpus.encoding):
        file = PurePosixPath(line.replace("\\", "/"))
        if file.name in files:
            yield Rejection(file.name, source, "duplicate id", "it is listed twice; remove one")
        files.setdefault(file.name, (file, source))

    unused = dict(files)
    for source, line in filled_lines(transcription, corpus.encoding):
        if not (match := _AN4_LINE.fullmatch(line)):
            yield Rejection("", source, "malformed row", "end the line with its (id)")
        elif (name := match["id"].strip()) not in files:
            yield Rejection(name, source, "missing audio", f"add its file to {listing}")
        else:
            unused.pop(name, None)
            file = files[name][0]
            audio = find_audio(listing.parent.parent / "wav" / file)
            text = _SENTENCE_MARKS.sub(" ", match["text"]).strip()
            yield Row(name, source, audio, text, speaker=file.parent.name, language="en")
    for name, (_, source) in unused.items():
        yield Rejection(name, source, "empty text", f"add its line to {transcription}")


def read_commonvoice(corpus: Corpus, split: str) -> Iterator[Row | Rejection]:
    """Common Voice, any release: one language's tables, with its audio under `clips/`."""
    return table.table_rows(entries_of(corpus, split), commonvoice_row)


def commonvoice_row(entry: Entry) -> Row:
    row, folder = table.table_row(entry), entry.table.parent
    # The first release has no suffix in its paths, and no locale.
    audio = find_audio(folder / "clips" / row.written, folder / row.written)
    return replace(row, audio=audio, written="")


def read_librispeech(corpus: Corpus, split: str) -> Iterator[Row | Rejection]:
    """LibriSpeech: `SPEAKER/CHAPTER/ID.flac`, with their texts in a `.trans.txt` beside them."""
    for subset in corpus.sources[split]:
        for folder, files in walk(subset):
            unused = {audio.stem: audio for audio in audio_among(folder, files)}
            for listing in (name for name in files if name.lower().endswith(".trans.txt")):
                texts = Keyed(folder / listing, corpus.encoding)
                yield from texts.repeats
                for name, (source, text) in texts.items():
                    audio = unused.pop(name, folder / f"{name}.flac")
                    yield Row(name, source, audio, text, name.partition("-")[0], "en")
            for name, audio in unused.items():
                cure = "add it to the .trans.txt beside it"
                yield Rejection(name, str(audio), "empty text", cure)


def read_libritts(corpus: Corpus, split: str) -> Iterator[Row | Rejection]:
    """LibriTTS: `SPEAKER/CHAPTER/ID.wav`, with `ID.normalized.txt` beside it."""
    for folder in corpus.sources[split]:
        for item in with_texts_beside(
            folder, (".normalized.txt",), corpus.encoding, corpus.labels(split)
        ):
            if isinstance(item, Rejection):
                yield item
                continue
            audio, source, text = item
            yield Row(audio.stem, source, audio, text, audio.stem.partition("_")[0], "en")
