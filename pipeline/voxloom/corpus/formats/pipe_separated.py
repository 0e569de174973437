"""Lists whose cells lie between `|`: LJ Speech's, Piper's, and the file lists of TTS toolkits."""

import difflib
import itertools
import re
import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from voxloom.config.columns import (
    PIPED,
    SKIP,
    column_called,
    column_name,
    list_header,
    unnamed_cells,
)
from voxloom.config.corpus import SOUND_SUFFIXES, Corpus
from voxloom.config.delimited import list_records, list_separator
from voxloom.corpus.formats.entries import Entry
from voxloom.corpus.formats.import_log import remark
from voxloom.corpus.formats.lists import read_lines
from voxloom.corpus.formats.paths import find_audio, locate
from voxloom.corpus.formats.rows import BadRowError, Rejection, Row
from voxloom.corpus.formats.split_column import entries_of
from voxloom.corpus.formats.table import table_rows, utterance_id
from voxloom.util.errors import VoxloomError
from voxloom.util.remote import is_file, joined

Cells = Sequence[str]
_LANGUAGE = re.compile(r"[a-z]{2,3}([-_][a-z]{2,4})?|english|chinese|japanese|korean", re.I)
_COMMON_LANGUAGE = re.compile("ZH|EN|JP|JA|KO|YUE")  # as multilingual voice lists write them
_CODE = re.compile(r"[A-Za-z_-]*\d[\w-]*(\.0)?", re.ASCII)  # 7, p225, spk_01
_NAME = re.compile(r"[A-Za-z\u00c0-\u052f][\w-]*|[0-9a-f-]{16,}")  # one word, or a hash
_FULL_NAME = re.compile(r"[A-Z][\w.'-]*( [A-Z0-9][a-z\d.'-]*){1,2}")
# Words with spaces, punctuation, or a long run of a script that has no spaces.
_SENTENCE = re.compile(r"\S\s+\S|[,!?，。！？、]|\w{3}\.$|[\u0e00-\u0eff\u3040-\u9fff]{6}")

SAMPLED_LINES = 2000  # lines that decide what the columns are


def guess_columns(columns: Sequence[Cells], path: Path, may_be_normalized: bool) -> Cells | None:
    """For a list with no header: the names of the columns after the first, or None if unclear."""
    if any(all(cell.lower().endswith(SOUND_SUFFIXES) for cell in column) for column in columns):
        return None
    if may_be_normalized and len(columns) % 2 == 0 and _has_two_texts(columns, path):
        return "text", "text"
    if len(columns) == 2 and not all(map(_COMMON_LANGUAGE.fullmatch, columns[1])):
        return _speaker_and_text(*columns)
    if len(columns) == 3 and _is_label(columns[0]):
        codes = sum(bool(_LANGUAGE.fullmatch(cell)) for cell in columns[1])
        return ("speaker", "language", "text") if codes > len(columns[1]) / 2 else None
    return None


def _has_sentences(column: Cells) -> bool:
    sentences = sum(bool(_SENTENCE.search(c)) and not _FULL_NAME.fullmatch(c) for c in column)
    return sentences > len(column) / 5


def _is_label(column: Cells) -> bool:
    """Whether it can name speakers: it has no sentences, or its cells repeat."""
    return not _has_sentences(column) or len(set(column)) <= len(column) / 2


def _speaker_and_text(middle: Cells, last: Cells) -> tuple[str, str] | None:
    """The order of these columns, or None where it is in doubt. The speaker is usually first."""
    usual, swapped = ("speaker", "text"), ("text", "speaker")
    middles, lasts = len(set(middle)), len(set(last))
    if _has_sentences(last):
        return usual if _is_label(middle) else None
    last_has_codes = all(map(_CODE.fullmatch, last))
    if _has_sentences(middle):
        return swapped if last_has_codes or lasts <= middles else None
    if all(map(_CODE.fullmatch, middle)):
        return usual
    # Single words on both sides: "yes|0" could be a command and a speaker, or a name and a digit.
    if middles > max(2 * lasts, 0.8 * len(middle)) and last_has_codes:
        return swapped
    return None if last_has_codes or middles > 2 * lasts else usual


def _has_two_texts(columns: Sequence[Cells], path: Path) -> bool:
    """LJ Speech has a text and its normalised form, where Piper has a speaker and a text."""
    half = len(columns) // 2
    plain, last = (
        ["|".join(cells) for cells in zip(*side, strict=True)]
        for side in (columns[:half], columns[half:])
    )
    pairs = [pair for pair in zip(plain, last, strict=True) if pair[0]]  # an empty cell is either
    if not pairs:
        return True
    plain, last = map(list, zip(*pairs, strict=True))
    compared = pairs[:: 1 + len(pairs) // 200]
    similarities = (
        difflib.SequenceMatcher(None, a.lower(), b.lower(), False).ratio() for a, b in compared
    )
    if sum(ratio > 0.6 for ratio in similarities) >= len(compared) / 2:
        return True
    # A text has one normalised form, while a speaker comes with many texts.
    has_repeats = len(set(pairs)) >= 1.3 * min(len(set(plain)), len(set(last)))
    has_names = all(_NAME.fullmatch(c) or _FULL_NAME.fullmatch(c) for c in plain) or (
        _has_sentences(plain)
        and all(_NAME.fullmatch(c) or _FULL_NAME.fullmatch(c) or _CODE.fullmatch(c) for c in last)
    )
    if has_repeats or has_names:
        return False
    cure = "If it is the speaker, give the corpus `columns: [id, speaker, text]`."
    remark(path, f"its second column is not used, as the last is taken for the text. {cure}")
    return True


class Line(NamedTuple):
    """One line of a list, or several if a quoted cell holds line breaks."""

    source: str
    cells: list[str]  # up to the last filled one
    size: int  # with the empty cells after it


def read_list(path: Path, corpus: Corpus, split_column: str | None = None) -> Iterator[Entry]:
    """`split_column` names that column, where it was inferred from its values."""
    header = [column_name(name) for name in corpus.columns] or _header(path, corpus)
    columns = [column_called(name, PIPED) or SKIP for name in header]
    if split_column in header:
        columns = [SKIP if column == "split" else column for column in columns]
        columns[header.index(split_column)] = "split"
    unused = {
        name: index for index, name in enumerate(header) if columns[index] == SKIP and name != SKIP
    }
    if unused:
        remark(path, f"""these columns are not used: {", ".join(f'"{n}"' for n in unused)}.""")

    def lines() -> Iterator[tuple[Line, dict[str, str]]]:
        """Each line, and the cells that its columns leave out."""
        for line in _lines(path, corpus):
            if list_header(line.cells):
                continue
            if header:
                yield line, {name: line.cells[i] for name, i in unused.items() if line.cells[i:]}
            else:
                yield _without_split(line, split_column)

    columns = columns or list(_infer_columns(lambda: (line for line, _ in lines()), path, corpus))
    for line, others in lines():
        try:
            values = _values(line.cells, columns)
        except BadRowError as error:
            yield Entry(path, line.source, {"id": line.cells[0].strip()[:80]}, fault=str(error))
            continue
        if split_column in others:
            values["split"] = others.pop(split_column)
        yield Entry(path, line.source, values, others=others)


def _lines(path: Path, corpus: Corpus) -> Iterator[Line]:
    sample = list(itertools.islice(read_lines(path, corpus.encoding), SAMPLED_LINES))
    separator = list_separator(sample)
    columns = [column_called(name, PIPED) for name in corpus.columns]
    audio = columns.index("audio") if "audio" in columns else 0
    for number, cells, size in list_records(read_lines(path, corpus.encoding), separator, audio):
        yield Line(f"{path}, line {number}", cells, size)


def _header(path: Path, corpus: Corpus) -> list[str]:
    first = next((line.cells for line in _lines(path, corpus) if len(line.cells) > 1), [""])
    return list(map(column_name, first)) if list_header(first) else []


def _without_split(line: Line, split_column: str | None) -> tuple[Line, dict[str, str]]:
    """In a list with no header, the other columns are told apart once the split is taken out."""
    named = unnamed_cells(line.cells)
    if split_column is None:
        return line, named
    if split_column not in named:  # its cell is empty
        return line._replace(size=line.size - 1), {}
    label = named.pop(split_column)
    return Line(line.source, [line.cells[0], *named.values()], line.size - 1), {split_column: label}


def _values(cells: list[str], columns: Cells) -> dict[str, str]:
    """Surplus cells belong to the text. Of two texts, the second is the normalised one."""
    first, texts = columns.index("text"), columns.count("text")
    after = columns[len(columns) - columns[::-1].index("text") :]
    between = columns[first : len(columns) - len(after)]
    needed = len(columns) - (texts - 1)
    # A spreadsheet's empty last cells are gone, so those after the text may be missing.
    if len(cells) <= first:
        raise BadRowError(f"write it as {'|'.join(columns)}")
    cells = cells + [""] * (needed - len(cells))
    if len(between) > texts:  # other columns lie between the two texts
        values = {name: cell for name, cell in zip(columns, cells, strict=False) if cell.strip()}
        if len(cells) > len(columns):
            raise BadRowError("its texts hold `|`; remove it")
    else:
        end = len(cells) - len(after)
        values = dict(zip([*columns[:first], *after], cells[:first] + cells[end:], strict=True))
        text = cells[first:end]
        if texts == 2 and len(text) > 1:
            if len(text) % 2:
                raise BadRowError("its texts hold `|` unevenly; remove it")
            plain, normalized = text[: len(text) // 2], text[len(text) // 2 :]
            text = normalized if "".join(normalized).strip() else plain
        values["text"] = "|".join(text)
    values = {name: cell.strip() for name, cell in values.items()}
    audio = values.get("audio", "") if "audio" in columns else values.pop("id", "")
    if not audio.strip("/\\."):
        raise BadRowError(f"write it as {'|'.join(columns)}")
    if re.fullmatch(r"\d+\.0", speaker := values.get("speaker", "")):  # as pandas saves a number
        values["speaker"] = speaker.removesuffix(".0")
    return values | {"audio": audio.replace("\\", "/")}


def _infer_columns(lines: Callable[[], Iterator[Line]], path: Path, corpus: Corpus) -> Cells:
    # By cells up to the last filled, and all cells.
    shapes = Counter((len(cells), size) for _, cells, size in lines() if len(cells) > 1)
    if not shapes:
        return "audio", "text"
    # Most lines decide, so that a `|` in a text is no column. Empty last cells are a column only
    # if some line fills it.
    width, size = (statistics.median_low(s[index] for s in shapes.elements()) for index in (0, 1))
    if (size, size) in shapes:
        width = size
    if width == 2:
        return "audio", "text"
    full = (line for line in lines() if len(line.cells) == width)
    step = 1 + sum(count for shape, count in shapes.items() if shape[0] == width) // SAMPLED_LINES
    sample = list(itertools.islice(full, 0, None, step))
    rows = ([normalize("NFC", cell.strip()) for cell in cells[1:]] for _, cells, _ in sample)
    if guessed := guess_columns(list(zip(*rows, strict=True)), path, corpus.format == "ljspeech"):
        return "audio", *guessed
    source, cells, _ = sample[0]
    example = ", ".join(["audio", "speaker", *[SKIP] * (width - 3), "text"])
    raise VoxloomError(
        f'{source}: it is unclear what the {width} columns of "{"|".join(cells)[:80]}" are. '
        f"Give the corpus their order, as in `columns: [{example}]`. A column is audio, "
        f"text, speaker, language, id, split or {SKIP}."
    )


def read_ljspeech(corpus: Corpus, split: str) -> Iterator[Row | Rejection]:
    """LJ Speech's `id|text|normalized text` and Piper's `id|speaker|text`, or just `id|text`."""
    folders = {path: _audio_folders(path.parent) for path in corpus.sources[split]}
    entries = entries_of(corpus, split, read_list)
    return table_rows(entries, lambda entry: _ljspeech_row(entry, folders[entry.table]))


def _audio_folders(root: Path) -> list[Path]:
    if (root / "wav").is_dir() and not (root / "wavs").is_dir():
        return [root, root / "wav", root / "wavs"]
    return [root / "wavs", root, root / "wav"]


def _ljspeech_row(entry: Entry, folders: list[Path]) -> Row:
    values = entry.values
    audio = find_audio(*(joined(folder, values["audio"]) for folder in folders))
    name = values.get("id") or values["audio"].removesuffix(audio.suffix)
    text, speaker, language = (values.get(c, "") for c in ("text", "speaker", "language"))
    return Row(name, entry.source, audio, text, speaker, language)


def read_filelist(corpus: Corpus, split: str) -> Iterator[Row | Rejection]:
    """File lists of TTS toolkits: `path|text`, perhaps with a speaker and a language."""
    return table_rows(entries_of(corpus, split, read_list), _filelist_row)


def _filelist_row(entry: Entry) -> Row:
    written = entry.values["audio"]
    audio = _audio(written, entry.table)
    text, speaker, language = (entry.values.get(c, "") for c in ("text", "speaker", "language"))
    return Row(utterance_id(entry), entry.source, audio, text, speaker, language, written=written)


def _audio(listed_path: str, listing: Path) -> Path:
    audio = locate(listed_path, listing)
    if "/" in listed_path or is_file(audio):
        return audio
    # Piper's lists give bare names.
    return find_audio(*(listing.parent / folder / listed_path for folder in ("", "wavs", "wav")))
