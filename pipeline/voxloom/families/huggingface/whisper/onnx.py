"""Whisper as the two graphs of sherpa-onnx's loader.

l: layers, h: heads, s: encoder frames, c: places for text, u: new tokens. The batch is always 1.
"""

import base64
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from voxloom.families.huggingface.whisper.model import WhisperModel
from voxloom.families.huggingface.whisper.tokenizer import SpecialTokens
from voxloom.families.onnx_export import save_graph
from voxloom.nn.layers import join_heads, split_heads
from voxloom.util.files import Record, write_text

ONNX_FILES = "encoder.onnx", "decoder.onnx", "tokens.txt"


def write_onnx(
    model: WhisperModel,
    vocabulary: list[bytes],
    special: SpecialTokens,
    generation: Record,
    languages: dict[str, int],
    output: Path,
) -> list[Path]:
    """`languages` are those that sherpa-onnx may detect, or be told."""
    config, (encoder, decoder, tokens) = model.stock.config, (output / name for name in ONNX_FILES)
    if len(languages) == 1:  # sherpa-onnx asks for English unless it is told otherwise
        languages = {"en": next(iter(languages.values()))} | languages
    metadata = {
        "model_type": "whisper",
        "n_mels": config.num_mel_bins,
        "n_vocab": config.vocab_size,
        "n_audio_ctx": config.max_source_positions,
        "n_text_layer": config.decoder_layers,
        "n_text_ctx": config.max_target_positions,
        "n_text_state": config.d_model,
        "sot": special.start,
        "eot": special.end,
        "blank_id": vocabulary.index(b" "),
        "translate": special.transcribe - 1,
        "transcribe": special.transcribe,
        "no_timestamps": special.no_timestamps,
        "no_speech": special.no_speech,
        "is_multilingual": int(bool(special.languages)),
        "sot_sequence": ",".join(map(str, special.prompt(min(languages.values(), default=0)))),
        "all_language_tokens": ",".join(map(str, languages.values())),
        "all_language_codes": ",".join(languages),
    }
    mel = {"mel": torch.zeros(1, config.num_mel_bins, model.window // 2)}
    audio_names = ["n_layer_cross_k", "n_layer_cross_v"]
    save_graph(
        model, lambda x: _encode(model, x), mel, {"mel": [2]}, audio_names, metadata, encoder
    )

    never_v, not_first_v = (
        torch.zeros(config.vocab_size).index_fill(
            0, torch.tensor(generation[key] or []).long(), -1e4
        )
        for key in ("suppress_tokens", "begin_suppress_tokens")
    )

    def decode(tokens_1u: Tensor, *states: Tensor) -> tuple[Tensor, ...]:
        logits_11v, *text = _decode(model, tokens_1u, *states)
        return logits_11v + never_v + not_first_v * (states[-1] == 0), *text

    size = config.decoder_layers, 1, config.max_target_positions, config.d_model
    with torch.no_grad():
        inputs = {"tokens": torch.zeros(1, 3, dtype=torch.long)}
        inputs |= {f"in_n_layer_self_{part}_cache": torch.zeros(size) for part in "kv"}
        inputs |= dict(zip(audio_names, _encode(model, mel["mel"]), strict=True))
        inputs["offset"] = torch.zeros(1, dtype=torch.long)
    outputs = ["logits", *(f"out_n_layer_self_{part}_cache" for part in "kv")]
    save_graph(model, decode, inputs, {"tokens": [1]}, outputs, {}, decoder)
    lines = (
        f"{base64.b64encode(token).decode() or '='} {n}\n" for n, token in enumerate(vocabulary)
    )
    write_text(tokens, "".join(lines))
    return [encoder, decoder, tokens]


def _encode(model: WhisperModel, mel_1mt: Tensor) -> tuple[Tensor, Tensor]:
    """The keys and the values of every decoder layer, as (l, 1, h, s, width of a head).

    sherpa-onnx ends the audio with 10 s of zeros, which are far louder than silence on this scale.
    The model learned on a whole window of silence, so it is given that.
    """
    mel_1mt = torch.cat([mel_1mt, torch.zeros(1, mel_1mt.shape[1], model.window)], 2)
    mel_1mt = mel_1mt.index_select(2, torch.arange(model.window))
    is_padding_11t = mel_1mt.abs().amax(1, keepdim=True) == 0
    loudest = mel_1mt.masked_fill(is_padding_11t, -2).amax((1, 2), keepdim=True)
    encoded_1sd = model.encode_mel(mel_1mt.where(~is_padding_11t, (loudest - 2).clamp(min=-1.5)))
    attentions = [layer.encoder_attn for layer in model.decoder.layers]
    return (
        torch.stack([split_heads(a.k_proj(encoded_1sd), a.num_heads) for a in attentions]),
        torch.stack([split_heads(a.v_proj(encoded_1sd), a.num_heads) for a in attentions]),
    )


def _decode(model: WhisperModel, tokens_1u: Tensor, *states: Tensor) -> tuple[Tensor, ...]:
    """The logits after the last token, and the text's keys and values as (l, 1, c, width)."""
    (*caches, offset_1), decoder = states, model.decoder
    places_u = offset_1 + torch.arange(tokens_1u.shape[1])
    hidden_1ud = decoder.embed_tokens(tokens_1u) + decoder.embed_positions.weight[places_u]
    visible_uc = torch.arange(caches[0].shape[2]) <= places_u[:, None]
    all_keys, all_values = [], []
    for number, layer in enumerate(decoder.layers):
        keys_1cd, values_1cd, *audio = (cache[number] for cache in caches)
        attention, normed_1ud = layer.self_attn, layer.self_attn_layer_norm(hidden_1ud)
        all_keys.append(keys_1cd.index_copy(1, places_u, attention.k_proj(normed_1ud)))
        all_values.append(values_1cd.index_copy(1, places_u, attention.v_proj(normed_1ud)))
        text = [split_heads(each[-1], attention.num_heads) for each in (all_keys, all_values)]
        hidden_1ud = hidden_1ud + _attend(attention, normed_1ud, text, visible_uc)
        normed_1ud = layer.encoder_attn_layer_norm(hidden_1ud)
        hidden_1ud = hidden_1ud + _attend(layer.encoder_attn, normed_1ud, audio, None)
        expanded_1uh = layer.activation_fn(layer.fc1(layer.final_layer_norm(hidden_1ud)))
        hidden_1ud = hidden_1ud + layer.fc2(expanded_1uh)
    logits_11v = model.logits(decoder.layer_norm(hidden_1ud[:, -1:]))
    return logits_11v, torch.stack(all_keys), torch.stack(all_values)


def _attend(
    attention: Any, hidden_1ud: Tensor, pair: list[Tensor], visible: Tensor | None
) -> Tensor:
    query = split_heads(attention.q_proj(hidden_1ud), attention.num_heads) * attention.scaling
    scores = query @ pair[0].mT
    scores = scores if visible is None else scores.masked_fill(~visible, -1e4)
    return attention.out_proj(join_heads(F.softmax(scores, -1) @ pair[1]))
