"""wav2vec2's log-probabilities for a split of speechocean762, computed once for a folder."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors.numpy import load_file, save_file

from corpora import DATA
from voxloom.audio.samples import read_audio
from voxloom.config.corpus import Corpus
from voxloom.corpus.formats import read_rows
from voxloom.corpus.formats.rows import Row
from voxloom.families.asr.search.beam_search import CtcSearch, Plan
from voxloom.families.recognizer import Emission
from voxloom.scoring.error_rates import error_rates
from voxloom.text.normalize import normalize
from voxloom.text.tokenizers.base import Tokenizer

MODEL = "facebook/wav2vec2-base-960h"


class Posteriors(NamedTuple):
    symbols: list[str]
    texts: list[str]
    log_probs: list[np.ndarray]


def rows_of(split: str) -> list[Row]:
    corpus = Corpus(format="kaldi", splits={"train": (DATA / "speechocean762" / split).absolute()})
    return [row for row in read_rows(corpus, "train") if isinstance(row, Row)]


def posteriors_of(folder: Path, split: str) -> Posteriors:
    rows, path, symbols = rows_of(split), folder / f"{split}.safetensors", folder / "symbols.json"
    if not path.exists():
        from voxloom.api.offline_recognizer import OfflineRecognizer
        from voxloom.project.loading import find_model

        recognizer, audio = (
            OfflineRecognizer(find_model(MODEL)),
            (read_audio(row.audio)[0] for row in rows),
        )
        found = (np.concatenate(list(recognizer.log_probs([samples]))) for samples in audio)
        folder.mkdir(parents=True, exist_ok=True)
        symbols.write_text(json.dumps(recognizer.tokenizer.symbols))
        save_file({str(index): log_probs for index, log_probs in enumerate(found)}, path)
    saved, texts = load_file(path), [normalize(row.text) for row in rows]
    return Posteriors(
        json.loads(symbols.read_text()), texts, [saved[str(n)] for n in range(len(rows))]
    )


def emissions(split: Posteriors, plan: Plan) -> Iterator[list[Emission]]:
    for log_probs in split.log_probs:
        search = CtcSearch(1, plan)
        search.advance(torch.from_numpy(log_probs)[None], [len(log_probs)])
        final, tentative = search.best(0)
        yield final + tentative


def searched(split: Posteriors, plan: Plan) -> list[str]:
    tokenizer = Tokenizer(split.symbols)
    return [tokenizer.decode(each.token for each in emitted) for emitted in emissions(split, plan)]


def wer(split: Posteriors, texts: list[str]) -> float:
    return error_rates(list(zip(split.texts, texts, strict=True)), with_interval=False)["wer"]
