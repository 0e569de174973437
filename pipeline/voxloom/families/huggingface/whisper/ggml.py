"""Whisper as a ggml file, for whisper.cpp: sizes, mel filters, the vocabulary, then each tensor."""

import struct
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from voxloom.families.huggingface.whisper.model import WhisperModel
from voxloom.util.errors import VoxloomError

MAGIC = 0x67676D6C
F32, F16, Q8_0 = 0, 1, 8  # the types of a tensor
FILE_F16, FILE_Q8_0 = 1, 2007  # the thousands are the version of the quantisation
BLOCK = 32  # values that share a scale
# From transformers' names to OpenAI's. They are replaced in this order.
_NAMES = {
    ".layers.": ".blocks.",
    "self_attn_layer_norm": "attn_ln",
    "encoder_attn_layer_norm": "cross_attn_ln",
    "final_layer_norm": "mlp_ln",
    "self_attn": "attn",
    "encoder_attn": "cross_attn",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    "out_proj": "out",
    "fc1": "mlp.0",
    "fc2": "mlp.2",
    "encoder.layer_norm": "encoder.ln_post",
    "decoder.layer_norm": "decoder.ln",
    "embed_positions.weight": "positional_embedding",
    "embed_tokens": "token_embedding",
}


def write_ggml(model: WhisperModel, vocabulary: list[bytes], path: Path, int8: bool) -> None:
    """Matrices are in fp16, as whisper.cpp computes with them, or else in blocks of int8."""
    config, filters_mf = model.stock.config, model.filters_mf.numpy()
    if {config.encoder_ffn_dim, config.decoder_ffn_dim} != {4 * config.d_model}:
        raise VoxloomError(
            "whisper.cpp needs feed-forward layers of 4 times the model's width, and this "
            "Whisper's are not. Export it `--to faster-whisper`."
        )
    encoder = config.max_source_positions, config.d_model, config.encoder_attention_heads
    decoder = config.max_target_positions, config.d_model, config.decoder_attention_heads
    with path.open("wb") as file:

        def write_numbers(*numbers: int) -> None:
            file.write(struct.pack(f"<{len(numbers)}i", *numbers))

        write_numbers(MAGIC, config.vocab_size, *encoder, config.encoder_layers)
        write_numbers(*decoder, config.decoder_layers, config.num_mel_bins)
        write_numbers(FILE_Q8_0 if int8 else FILE_F16, *filters_mf.shape)
        file.write(filters_mf.astype("<f4").tobytes())
        write_numbers(len(vocabulary))
        for token in vocabulary:
            write_numbers(len(token))
            file.write(token)
        for name, weight in model.named_parameters():
            for ours, theirs in _NAMES.items():
                name = name.replace(ours, theirs)
            values = weight.detach().numpy()
            kind = F32 if values.ndim == 1 or name.endswith("positional_embedding") else F16
            kind = Q8_0 if int8 and kind == F16 and values.ndim == 2 else kind
            shape = (*values.shape, 1) if ".conv" in name and values.ndim == 1 else values.shape
            write_numbers(len(shape), len(name), kind, *reversed(shape))
            file.write(name.encode() + _encoded(values, kind))


def _encoded(values: NDArray[np.float32], kind: int) -> bytes:
    if kind != Q8_0:
        return values.astype("<f4" if kind == F32 else "<f2").tobytes()
    values_bn = values.reshape(-1, BLOCK)
    scales_b = np.abs(values_bn).max(axis=1) / 127
    blocks = np.empty(len(values_bn), [("scale", "<f2"), ("values", "i1", BLOCK)])
    blocks["scale"] = scales_b
    blocks["values"] = np.rint(values_bn / np.where(scales_b, scales_b, 1)[:, None])
    return blocks.tobytes()
