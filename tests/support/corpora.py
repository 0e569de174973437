"""Small corpora on the disk, and what an import makes of them."""

from types import SimpleNamespace

import numpy as np
import soundfile

from voxloom.config.corpus import Corpus
from voxloom.config.paths import Paths
from voxloom.corpus.formats import read_rows
from voxloom.corpus.formats.rows import Rejection
from voxloom.corpus.importing import to_cuts
from voxloom.data.cuts import read_cuts
from voxloom.jobs import check_corpus, draw_splits, import_corpus, manifest, rejected
from voxloom.project.project import Project
from voxloom.project.schema import Config

TONE = np.sin(np.arange(16000) / 5) / 2


def imported(kind, path, **settings):
    """Each split's cuts and rejections."""
    corpus = Corpus(format=kind, path=path, **settings)
    return {split: list(to_cuts(read_rows(corpus, split), 2)) for split in corpus.sources}


def told(found):
    return [
        (row.id, row.kind) if isinstance(row, Rejection) else (row.id, row.text, row.speaker)
        for row in found
    ]


def lay_out(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            (folder / name).write_bytes(content.encode())
        else:
            soundfile.write(folder / name, content, 16000)
    return folder


def tones(*names):
    """A different second of audio for each name."""
    return {name: np.sin(np.arange(16000) / (5 + number)) / 2 for number, name in enumerate(names)}


def manifests(folder, **settings):
    """The cuts of each split. Results go to `folder/results`, for a corpus named `c`."""
    corpus, paths = Corpus(**settings), Paths(folder / "results")
    project = Project(Config(output=paths.output, corpora={"c": corpus}))
    context = SimpleNamespace(project=project, threads=2)
    for source in corpus.sources:
        import_corpus.run(context, "c", source)
    rejected.run(context, "c")
    check_corpus.run(context, "c")
    if corpus.has_train:
        draw_splits.run(context, "c")
    for split in corpus.all_splits:
        manifest.run(context, "c", split)
    return {split: list(read_cuts(paths.manifest("c", split))) for split in corpus.all_splits}


def ids(splits):
    return {split: [cut.id for cut in cuts] for split, cuts in splits.items()}


def utterance(kind, folder, name):
    """The files of one utterance, in a split's folder."""
    lists = {
        "folder": {f"{name}.txt": "yes"},
        "libritts": {f"{name}.normalized.txt": "yes"},
        "librispeech": {"1.trans.txt": f"{name} yes"},
        "kaldi": {"wav.scp": f"{name} {name}.wav", "text": f"{name} yes"},
    }[kind]
    return {f"{folder}/{file}": content for file, content in (lists | tones(f"{name}.wav")).items()}
