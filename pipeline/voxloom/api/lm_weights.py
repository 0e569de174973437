"""Choose a language model's weights by the WER on valid. The encoder runs only once."""

import heapq
import itertools
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from voxloom.config.text import Text
from voxloom.data.cuts import Cut
from voxloom.data.preprocess import samples_of
from voxloom.data.sampler import micro_batches
from voxloom.families.backend import backend_for
from voxloom.families.decode_settings import FusedDecode, LanguageModel
from voxloom.families.recognizer import DECODE_BATCH_SECONDS, PIECE_SECONDS, RecognizerBackend
from voxloom.families.spec import ModelSpec
from voxloom.ops.attention import without_cudnn_attention
from voxloom.project.loading import find_model
from voxloom.scoring.error_rates import word_error_rate
from voxloom.scoring.written_form import Transcripts
from voxloom.text.normalize import Normalizer
from voxloom.util import hashing
from voxloom.util.errors import VoxloomError

MAX_UTTERANCES, MAX_ROUNDS = 500, 3
CHOICES = {
    "weight": (0, 0.15, 0.3, 0.5, 0.75, 1, 1.4, 2, 2.8),
    "word_bonus": (-2, -1, 0, 1, 2, 3, 4.5, 6),
    "letter_cost": (0, 0.3, 1, 2, 4, 8),
}
Weights = dict[str, float]


@torch.inference_mode()
def tuned(
    folder: Path,
    valid: Iterable[Cut],
    decode: FusedDecode,
    lm: LanguageModel,
    text: Text,
    device: str,
) -> tuple[Weights, float, float]:
    """The tuned weights, the WER with no language model, and the WER with those weights."""
    backend = backend_for(ModelSpec.load(folder).for_decoding(decode), find_model)
    assert isinstance(backend, RecognizerBackend)
    short = (cut for cut in valid if cut.duration <= max(PIECE_SECONDS))
    if not (cuts := heapq.nsmallest(MAX_UTTERANCES, short, lambda cut: hashing.number(cut.id))):
        raise VoxloomError(
            f"Valid has no utterance of at most {max(PIECE_SECONDS):g} s to tune on. Give "
            "`decode.lm` a `weight`, a `word_bonus` and a `letter_cost`."
        )
    with without_cudnn_attention:
        error_rate = _scorer(backend, backend.load(folder, device), cuts, Normalizer(text))

        @cache
        def rate(*values: float) -> float:
            weighted = lm.model_copy(update=dict(zip(lm.weights, values, strict=True)))
            return error_rate(decode.model_copy(update={"lm": weighted}))

        weights = best_weights(lambda trial: rate(*trial.values()), lm.weights, lm.untuned)
        return weights, rate(0, 0, 0), rate(*weights.values())


def best_weights(rate: Callable[[Weights], float], start: Weights, free: list[str]) -> Weights:
    """Coordinate descent over the `free` weights, then a joint step, as they interact.

    All are set to zero if that gives a lower error rate.
    """
    best = start
    for _ in range(MAX_ROUNDS):
        for key in free:
            best = min([best, *(best | {key: float(choice)} for choice in CHOICES[key])], key=rate)
    near = []
    for key in free:
        index = CHOICES[key].index(best[key])
        near.append(map(float, CHOICES[key][max(0, index - 1) : index + 2]))
    moves = (dict(zip(free, values, strict=True)) for values in itertools.product(*near))
    best = min([best, *(best | move for move in moves)], key=rate)
    return min(best, best | dict.fromkeys(free, 0.0), key=rate)


def _scorer(
    backend: RecognizerBackend[Any], model: Any, cuts: list[Cut], normalizer: Normalizer
) -> Callable[[FusedDecode], float]:
    batches, seconds = [], np.array([cut.duration for cut in cuts], np.float32)
    for rows in micro_batches(np.arange(len(cuts)), seconds, DECODE_BATCH_SECONDS):
        audio = (samples_of(cuts[row], backend.sample_rate, backend.features) for row in rows)
        encoded = [backend.encode(model, samples) for samples in audio]
        kept_b = torch.tensor(list(map(len, encoded)), device=encoded[0].device)
        batches.append(([cuts[row] for row in rows], pad_sequence(encoded, True), kept_b))

    def error_rate(settings: FusedDecode) -> float:
        pairs = []
        for batch, hidden_bsd, kept_b in batches:
            decoded = backend.search(model, hidden_bsd, kept_b, settings)
            for cut, emissions in zip(batch, decoded, strict=True):
                reference = normalizer.scored(cut.text, cut.language)
                hypothesis = normalizer.scored(backend.text_of(emissions), cut.language)
                language = cut.language or normalizer.settings.language or ""
                pairs.append(Transcripts(reference, hypothesis, language))
        return word_error_rate(pairs)

    return error_rate
