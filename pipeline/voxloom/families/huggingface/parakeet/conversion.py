"""Parakeet's weights under transformers' names and under Voxloom's, and its transformers export."""

import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from voxloom.families.huggingface.family import quiet_transformers
from voxloom.families.huggingface.parakeet.model import lower_count
from voxloom.families.huggingface.parakeet.tokenizer import stock_tokenizer
from voxloom.families.model_folder import TRANSFORMERS_MARK
from voxloom.text.tokenizers.base import Tokenizer
from voxloom.text.tokenizers.files import END_OF_TEXT

CLASSES = {"tdt": "ParakeetForTDT", "rnnt": "ParakeetForRNNT", "ctc": "ParakeetForCTC"}
TOKEN_TABLES = "head.weight", "head.bias", "predictor.embedding.weight"
_PREFIXES = {
    "encoder.subsampling.": "lower.subsampling.",
    "encoder_projector.": "from_audio.",
    "decoder.decoder_projector.": "predictor.output.",
    "decoder.": "predictor.",
    "joint.head.": "head.",
    "ctc_head.": "head.",
}
Weights = dict[str, Tensor]


def head_of(config: Any) -> str:
    return config.model_type.removeprefix("parakeet_")


def stock_class(config: Any) -> Any:
    return getattr(quiet_transformers(), CLASSES[head_of(config)])


def _our_name(key: str, config: Any) -> str:
    if layer := re.match(r"encoder\.layers\.(\d+)", key):
        number, lower = int(layer[1]), lower_count(config.encoder_config.num_hidden_layers)
        place = f"lower.layers.{number}" if number < lower else f"upper.{number - lower}"
        return place + key[layer.end() :]
    prefix = next(prefix for prefix in _PREFIXES if key.startswith(prefix))
    return _PREFIXES[prefix] + key.removeprefix(prefix)


def from_stock(stock: Any, rows: list[int]) -> Weights:
    """`rows` has the published id of each of Voxloom's tokens."""
    weights = {_our_name(key, stock.config): v for key, v in stock.state_dict().items()}
    weights["head.weight"] = weights["head.weight"].flatten(1)  # CTC's is a convolution
    for part in ("weight", "bias") if head_of(stock.config) == "tdt" else ():
        weights[f"durations.{part}"] = weights[f"head.{part}"][len(rows) :]
    return weights | {key: weights[key][rows] for key in TOKEN_TABLES if key in weights}


def write_stock(
    weights: Weights, config: Any, tokenizer: Tokenizer, extractor: Any, folder: Path
) -> None:
    transformers, head, size = quiet_transformers(), head_of(config), len(tokenizer)
    blank = "<pad>" if head == "ctc" and "<pad>" not in tokenizer.symbols else "<blank>"
    pad = "<pad>" if head != "ctc" and "<pad>" in tokenizer.symbols else blank
    subwords = stock_tokenizer(tokenizer, blank, pad)
    changes = {"vocab_size": size, "pad_token_id": subwords.pad_token_id, TRANSFORMERS_MARK: True}
    config.update(changes | ({} if head == "ctc" else {"blank_token_id": size - 1}))
    with torch.device("meta"):
        stock = stock_class(config)(config)

    weights = weights | {key: weights[key].roll(-1, 0) for key in TOKEN_TABLES if key in weights}
    for part in ("weight", "bias") if head == "tdt" else ():
        weights[f"head.{part}"] = torch.cat([weights[f"{h}.{part}"] for h in ("head", "durations")])
    shapes = {key: values.shape for key, values in stock.state_dict().items()}
    named = {key: weights[_our_name(key, config)].view(shapes[key]) for key in shapes}
    stock.load_state_dict(named, assign=True)
    if head != "ctc":
        stock.generation_config = transformers.GenerationConfig(
            decoder_start_token_id=size - 1,
            pad_token_id=subwords.pad_token_id,
            eos_token_id=subwords.get_vocab().get(END_OF_TEXT),
            suppress_tokens=list(range(size, len(weights["head.bias"]))) or None,
        )
    stock.save_pretrained(folder, max_shard_size="100GB")
    transformers.ParakeetProcessor(extractor, subwords, blank, head).save_pretrained(folder)
