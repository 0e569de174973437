"""Long recordings, their text, and the segments that are cut from them."""

import numpy as np

from support.corpora import lay_out
from voxloom.api.segmenter import Segmenter
from voxloom.config.corpus import Corpus
from voxloom.corpus.segmenting.recordings import recordings_of


def sentences(number, seed):
    draw = np.random.default_rng(seed)
    words = ["".join(draw.choice([*"etaoinshrdlucm"], draw.integers(2, 8))) for _ in range(300)]
    return [
        " ".join(draw.choice(words, draw.integers(5, 12))).capitalize() + "." for _ in range(number)
    ]


NOISE = np.random.default_rng(0).normal(0, 0.1, 30 * 16000)


def grid(**tiers):
    lines = [
        'File type = "ooTextFile"',
        'Object class = "TextGrid"',
        "",
        0,
        30,
        "<exists>",
        len(tiers),
    ]
    for name, spans in tiers.items():
        lines += ['"IntervalTier"', f'"{name}"', 0, 30, len(spans) + 1]
        for start, end, text in [*spans, (spans[-1][1], 30, "")]:
            lines += [start, end, f'"{text}"']
    return "\n".join(map(str, lines)) + "\n"


def cut_all(folder, files, model=None, is_scored=False, **settings):
    corpus = Corpus(format="recordings", path=lay_out(folder / "talks", files), **settings)
    segmenter = Segmenter(corpus, folder / "memory", model, model)
    return [segmenter.cut(recording, is_scored) for recording in recordings_of(corpus, "train")]


def rows_of(found, language=""):
    return [row for row, _ in found.rows(language, {})]


def told(found):
    assert not found.fault
    pieces = (piece for _, pieces in found.channels for piece in pieces)
    return [
        (
            piece.text.strip(),
            piece.left_out or piece.speaker,
            round(piece.start, 2),
            round(piece.end, 2),
        )
        for piece in pieces
    ]
