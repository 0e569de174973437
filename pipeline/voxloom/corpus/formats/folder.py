"""Audio files with a `.txt` or `.lab` beside each. The first folder inside names the speaker."""

from collections.abc import Iterator

from voxloom.config.corpus import Corpus
from voxloom.corpus.formats.paths import id_of, with_texts_beside
from voxloom.corpus.formats.rows import Rejection, Row


def read_folder(corpus: Corpus, split: str) -> Iterator[Row | Rejection]:
    folders = corpus.sources[split]
    for folder in folders:
        for item in with_texts_beside(
            folder, (".txt", ".lab"), corpus.encoding, corpus.labels(split)
        ):
            if isinstance(item, Rejection):
                yield item
                continue
            audio, source, text = item
            inner = audio.relative_to(folder)
            name = id_of(str(folder.name / inner if len(folders) > 1 else inner))
            yield Row(name, source, audio, text, inner.parts[0] if len(inner.parts) > 1 else "")
