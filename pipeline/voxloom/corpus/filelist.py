"""VITS's file lists: lines of `path|text` or `path|speaker|text`."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from voxloom.config.data import Corpus
from voxloom.corpus.rows import Rejection, Row, piped_lines


def read(corpus: Corpus, split: str) -> Iterator[Row | Rejection]:
    for path in corpus.sources[split]:
        # Most lines say whether there are speakers, so that a `|` in a text is no column.
        widths = [len(cells) for _, cells in piped_lines(path, corpus.encoding)]
        columns = 3 if 2 * sum(width > 2 for width in widths) > len(widths) else 2
        for source, cells in piped_lines(path, corpus.encoding):
            written = cells[0].strip().replace("\\", "/")
            if len(cells) < columns or not PurePosixPath(written).name:
                form = "path|speaker|text" if columns == 3 else "path|text"
                yield Rejection(written[:80], source, "malformed row", f"write it as {form}")
                continue
            yield Row(
                id=str(PurePosixPath(written).with_suffix("")),
                source=source,
                audio=_locate(written, path.parent),
                text="|".join(cells[columns - 1 :]),
                speaker=cells[1].strip() if columns == 3 else "",
                written=written,
            )


def _locate(written: str, folder: Path) -> Path:
    """The original code runs in the folder above `filelists/`, so its paths start there."""
    places = folder / written, folder.absolute().parent / written
    return next(filter(Path.is_file, places), places[0])
