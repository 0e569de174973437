"""Whisper in CTranslate2: the engine for long recordings on a CPU, and faster-whisper's format."""

import copy
import tempfile
from pathlib import Path
from typing import Any

import ctranslate2
import numpy as np
import torch
from torch import Tensor

from voxloom.families.huggingface.whisper.decoding import alignment_heads, without_loop
from voxloom.families.huggingface.whisper.model import WhisperModel
from voxloom.families.huggingface.whisper.tokenizer import START
from voxloom.families.recognizer import Emission
from voxloom.util.files import Record


def write_model(
    model: WhisperModel,
    symbols: list[str],
    generation: Record,
    languages: list[int],
    folder: Path,
    int8: bool,
) -> None:
    """`languages` are the tokens that it may detect."""
    from ctranslate2.converters.transformers import WhisperLoader

    stock = copy.deepcopy(model.stock) if int8 else model.stock  # it scales the weights in place
    config, loader = stock.config, WhisperLoader()
    spec = ctranslate2.specs.WhisperSpec(
        *(config.encoder_layers, config.encoder_attention_heads),
        *(config.decoder_layers, config.decoder_attention_heads),
    )
    loader.set_encoder(spec.encoder, stock.model.encoder)
    loader.set_decoder(spec.decoder, stock.model.decoder)
    loader.set_linear(spec.decoder.projection, stock.proj_out)
    spec.register_vocabulary(symbols)
    spec.config.suppress_ids = generation["suppress_tokens"] or []
    spec.config.suppress_ids_begin = generation["begin_suppress_tokens"] or []
    spec.config.alignment_heads = alignment_heads(config, generation)
    spec.config.lang_ids = languages
    spec.validate()
    spec.optimize("int8" if int8 else None)
    spec.save(str(folder))


def load_engine(
    model: WhisperModel, symbols: list[str], generation: Record, languages: range
) -> Any:
    with tempfile.TemporaryDirectory(prefix="voxloom-") as folder:
        write_model(model, symbols, generation, list(languages), Path(folder), int8=True)
        return ctranslate2.models.Whisper(folder, intra_threads=torch.get_num_threads())


class CTranslateWindows:
    """As `TorchWindows`, without hotwords."""

    def __init__(self, engine: Any, mels: list[Tensor], symbols: list[str], limit: int) -> None:
        self._engine, self._symbols, self._limit = engine, symbols, limit
        # One at a time, so that the activations stay in the processor's cache.
        encoded = (engine.encode(_stored(mel_1mt.cpu().numpy())) for mel_1mt in mels)
        self._encoded_bsd = np.concatenate([np.array(each) for each in encoded])

    def language_probabilities(self, start: int, languages: range) -> list[list[float]]:
        rows = map(dict, self._engine.detect_language(_stored(self._encoded_bsd)))
        return [[probs[self._symbols[token]] for token in languages] for probs in rows]

    def transcribe(
        self, prompts: list[list[int]], frames: list[int], beam: int, hotwords: object = None
    ) -> list[list[Emission]]:
        # It writes at most half of `max_length`, and never more than is left of it.
        options = {"beam_size": beam, "max_length": self._limit}
        results = self._engine.generate(_stored(self._encoded_bsd), prompts, **options)
        texts = [without_loop(result.sequences_ids[0]) for result in results]
        return list(map(self._timed, range(len(texts)), prompts, texts, frames))

    def _timed(self, row: int, prompt: list[int], tokens: list[int], frames: int) -> list[Emission]:
        if not tokens:
            return []
        start = prompt.index(self._symbols.index(START))
        encoded = _stored(self._encoded_bsd[row : row + 1])
        (result,) = self._engine.align(encoded, prompt[start:-1], [tokens], max(8, 2 * frames))
        positions, times = np.array(result.alignments).T
        starts = times[np.searchsorted(positions, np.arange(len(tokens)))].tolist()
        return list(map(Emission, tokens, starts, result.text_token_probs))


def _stored(values: Any) -> Any:
    return ctranslate2.StorageView.from_array(values)
