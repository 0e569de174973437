"""Whisper in CTranslate2: the engine for long recordings on a CPU, and faster-whisper's format."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import ctranslate2
import numpy as np
import torch
from torch import Tensor

from voxloom.families.huggingface.whisper.decoding import alignment_heads, without_loop
from voxloom.families.huggingface.whisper.tokenizer import START
from voxloom.families.recognizer import Emission
from voxloom.util.files import Record

_SIDES = "encoder", "decoder"
Weights = Mapping[str, Tensor]


def write_model(
    weights: Weights,
    config: Record,
    symbols: list[str],
    generation: Record,
    languages: list[int],
    folder: Path,
    int8: bool,
) -> None:
    """`languages` are the tokens that it may detect. CTranslate2's own converter would import
    transformers, which takes seconds."""

    def fill(layer: Any, *names: str) -> None:
        """Several linear layers are stacked into one. The stack is a copy, which int8 scales."""
        own = [weights[f"{name}.weight"] for name in names]
        biases = (
            weights.get(f"{n}.bias", w.new_zeros(len(w))) for n, w in zip(names, own, strict=True)
        )
        keys = ("gamma", "beta") if hasattr(layer, "gamma") else ("weight", "bias")
        for key, values in zip(keys, (own, list(biases)), strict=True):
            setattr(layer, key, torch.cat(values).float().numpy())

    def fill_attention(attention: Any, name: str, *stacks: str) -> None:
        for linear, parts in zip(attention.linear, (*stacks, "out"), strict=True):
            fill(linear, *(f"{name}.{part}_proj" for part in parts.split()))
        fill(attention.layer_norm, f"{name}_layer_norm")

    sizes = (config[f"{side}_{key}"] for side in _SIDES for key in ("layers", "attention_heads"))
    spec = ctranslate2.specs.WhisperSpec(*sizes)
    for side in _SIDES:
        stack = getattr(spec, side)
        stack.position_encodings.encodings = (
            weights[f"{side}.embed_positions.weight"].float().numpy()
        )
        fill(stack.layer_norm, f"{side}.layer_norm")
        for number, layer in enumerate(stack.layer):
            name = f"{side}.layers.{number}"
            fill_attention(layer.self_attention, f"{name}.self_attn", "q k v")
            if side == "decoder":
                fill_attention(layer.attention, f"{name}.encoder_attn", "q", "k v")
            fill(layer.ffn.linear_0, f"{name}.fc1")
            fill(layer.ffn.linear_1, f"{name}.fc2")
            fill(layer.ffn.layer_norm, f"{name}.final_layer_norm")
    for name in "conv1", "conv2":
        fill(getattr(spec.encoder, name), f"encoder.{name}")
    embedding = weights["decoder.embed_tokens.weight"].to(torch.float32, copy=True).numpy()
    spec.decoder.embeddings.weight = spec.decoder.projection.weight = embedding
    spec.register_vocabulary(symbols)
    spec.config.suppress_ids = generation["suppress_tokens"] or []
    spec.config.suppress_ids_begin = generation["begin_suppress_tokens"] or []
    spec.config.alignment_heads = alignment_heads(SimpleNamespace(**config), generation)
    spec.config.lang_ids = languages
    spec.validate()
    spec.optimize("int8" if int8 else None)
    spec.save(str(folder))


def load_engine(
    weights: Weights, config: Record, symbols: list[str], generation: Record, languages: range
) -> Any:
    with tempfile.TemporaryDirectory(prefix="voxloom-") as folder:
        write_model(weights, config, symbols, generation, list(languages), Path(folder), int8=True)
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
        texts = [without_loop(result.sequences_ids[0], self._symbols) for result in results]
        return list(map(self._timed, range(len(texts)), prompts, texts, frames))

    def _timed(self, row: int, prompt: list[int], tokens: list[int], frames: int) -> list[Emission]:
        if not tokens:
            return []
        start = prompt.index(self._symbols.index(START))
        encoded = _stored(self._encoded_bsd[row : row + 1])
        heard = encoded, prompt[start:-1], [tokens], max(8, 2 * frames)
        (result,) = self._engine.align(*heard, median_filter_width=1)  # as in torch, with none
        positions, times = np.array(result.alignments).T
        starts = times[np.searchsorted(positions, np.arange(len(tokens)))].tolist()
        return list(map(Emission, tokens, starts, result.text_token_probs))


def _stored(values: Any) -> Any:
    return ctranslate2.StorageView.from_array(values)
