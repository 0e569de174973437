"""Whisper's greedy and beam search, with repetition loops cut off, and each token's time."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import GenerationConfig, GenerationMixin, StoppingCriteria, StoppingCriteriaList
from transformers.modeling_outputs import BaseModelOutput

from voxloom.families.huggingface.whisper.model import WhisperModel
from voxloom.families.recognizer import Emission
from voxloom.nn.layers import join_heads, split_heads
from voxloom.ops.alignment import monotonic_alignment
from voxloom.util.files import Record

# A loop is a phrase that repeats at least this often in a row, over at least this many tokens.
LOOP_REPEATS, LOOP_TOKENS, LONGEST_PHRASE = 4, 32, 50


def without_loop(tokens: Sequence[int]) -> list[int]:
    """If the tokens end in a repetition loop, keep the repeated phrase only once."""
    for period in range(1, min(LONGEST_PHRASE, len(tokens) // LOOP_REPEATS) + 1):
        start = len(tokens) - period
        while start and tokens[start - 1] == tokens[start - 1 + period]:
            start -= 1
        if len(tokens) - start >= max(LOOP_TOKENS, LOOP_REPEATS * period):
            return list(tokens[: start + period])
    return list(tokens)


class _LoopCriterion(StoppingCriteria):
    def __call__(self, input_ids: Any, scores: Any, **others: Any) -> Any:
        has_loop = [len(without_loop(row)) < len(row) for row in input_ids.tolist()]
        return torch.tensor(has_loop, device=input_ids.device)


STOP_AT_LOOPS = StoppingCriteriaList([_LoopCriterion()])


class _CachedDecoder:
    """Runs the decoder on new tokens only. Rows can be dropped, which transformers cannot do."""

    def __init__(self, model: WhisperModel, encoded_bsd: Tensor, bias: Tensor | None) -> None:
        self._decoder, self._bias, self.length = model.decoder, bias, 0
        self._audio = [_keys_values(layer.encoder_attn, encoded_bsd) for layer in self._layers]
        self._text = [[part[:, :, :0] for part in pair] for pair in self._audio]

    @property
    def _layers(self) -> Any:
        return self._decoder.layers

    def __call__(self, tokens_bu: Tensor) -> Tensor:
        """(b, d): the state that predicts the next token. Only the first call may take several."""
        size = tokens_bu.shape[1]
        positions_ud = self._decoder.embed_positions.weight[self.length : self.length + size]
        hidden_bud, self.length = (
            self._decoder.embed_tokens(tokens_bu) + positions_ud,
            self.length + size,
        )
        for layer, text, audio in zip(self._layers, self._text, self._audio, strict=True):
            normed_bud = layer.self_attn_layer_norm(hidden_bud)
            new = _keys_values(layer.self_attn, normed_bud)
            text[:] = (torch.cat(pair, 2) for pair in zip(text, new, strict=True))
            hidden_bud = hidden_bud + _attend(layer.self_attn, normed_bud, text, is_causal=size > 1)
            normed_bud = layer.encoder_attn_layer_norm(hidden_bud)
            hidden_bud = hidden_bud + _attend(layer.encoder_attn, normed_bud, audio, self._bias)
            expanded_buh = layer.activation_fn(layer.fc1(layer.final_layer_norm(hidden_bud)))
            hidden_bud = hidden_bud + layer.fc2(expanded_buh)
        return self._decoder.layer_norm(hidden_bud[:, -1])

    def keep(self, rows: list[int]) -> None:
        self._bias = None if self._bias is None else self._bias[rows]
        for pair in *self._audio, *self._text:
            pair[:] = (part[rows] for part in pair)


def _keys_values(attention: Any, hidden_btd: Tensor) -> list[Tensor]:
    parts = attention.k_proj(hidden_btd), attention.v_proj(hidden_btd)
    return [split_heads(part, attention.num_heads).contiguous() for part in parts]


def _attend(
    attention: Any,
    hidden_bud: Tensor,
    keys_values: list[Tensor],
    bias: Tensor | None = None,
    is_causal: bool = False,
) -> Tensor:
    query, (keys, values) = (
        split_heads(attention.q_proj(hidden_bud), attention.num_heads),
        keys_values,
    )
    mixed = F.scaled_dot_product_attention(query, keys, values, bias, is_causal=is_causal)
    return attention.out_proj(join_heads(mixed))


def greedy_search(
    model: WhisperModel,
    encoded_bsd: Tensor,
    bias: Tensor | None,
    prompts: list[list[int]],
    generation: Record,
) -> list[list[int]]:
    """The tokens after each prompt, up to the end of the text."""
    decoder, device = _CachedDecoder(model, encoded_bsd, bias), encoded_bsd.device
    never, not_first = (
        torch.tensor(generation[key] or [], dtype=torch.long, device=device)
        for key in ("suppress_tokens", "begin_suppress_tokens")
    )
    suppressed, tokens_bu = torch.cat([never, not_first]), torch.tensor(prompts, device=device)
    texts: list[list[int]] = [[] for _ in prompts]
    unfinished = list(texts)
    for _ in range(model.stock.config.max_target_positions - len(prompts[0])):
        logits_bv = model.logits(decoder(tokens_bu)).index_fill_(1, suppressed, -torch.inf)
        suppressed, tokens_bu, going_on = never, logits_bv.argmax(1, keepdim=True), []
        for row, (text, (token,)) in enumerate(zip(unfinished, tokens_bu.tolist(), strict=True)):
            if token != generation["pad_token_id"]:
                text.append(token)
                going_on += [row] * (len(without_loop(text)) == len(text))
        if not going_on:
            break
        if len(going_on) < len(unfinished):
            decoder.keep(going_on)
            tokens_bu, unfinished = tokens_bu[going_on], [unfinished[row] for row in going_on]
    return list(map(without_loop, texts))


def beam_search(
    model: WhisperModel,
    encoded_bsd: Tensor,
    prompts: list[list[int]],
    generation: Record,
    beam: int,
) -> list[list[int]]:
    """As `greedy_search`, on whole windows."""
    end = generation["pad_token_id"]
    keys = "suppress_tokens", "begin_suppress_tokens", "eos_token_id", "decoder_start_token_id"
    settings = GenerationConfig(
        **{key: generation[key] for key in keys},
        **{"pad_token_id": end, "num_beams": beam, "do_sample": False},
        max_length=model.stock.config.max_target_positions,
    )
    # Whisper's own `generate` would run the encoder a second time, to detect the language.
    generated = GenerationMixin.generate(
        model.stock,
        encoder_outputs=BaseModelOutput(encoded_bsd),
        decoder_input_ids=torch.tensor(prompts, device=encoded_bsd.device),
        generation_config=settings,
        stopping_criteria=STOP_AT_LOOPS,
    )
    rows = generated[:, len(prompts[0]) :].tolist()
    return [without_loop(row[: [*row, end].index(end)]) for row in rows]


def timed_tokens(
    model: WhisperModel,
    encoded_sd: Tensor,
    prompt: list[int],
    tokens: list[int],
    kept: int,
    generation: Record,
) -> list[Emission]:
    """Each token with its probability, and its time from the cross-attention alignment heads."""
    layers, config = model.decoder.layers, model.stock.config
    heads = generation.get("alignment_heads") or [
        (layer, head)
        for layer in range(len(layers) // 2, len(layers))
        for head in range(config.decoder_attention_heads)
    ]
    queries: dict[Any, Tensor] = {}

    def keep_query(module: Any, _: Any, query_bud: Tensor) -> None:
        queries[module] = query_bud

    hooks = [layer.encoder_attn.q_proj.register_forward_hook(keep_query) for layer in layers]
    try:
        inputs_u = torch.tensor(prompt + tokens, device=encoded_sd.device)
        hidden_ud = model.decode(inputs_u[None], encoded_sd[None], None)[0]
    finally:
        for hook in hooks:
            hook.remove()
    log_probs_uv = model.log_probs(hidden_ud[len(prompt) - 1 : -1])
    probs = log_probs_uv.gather(1, inputs_u[len(prompt) :, None]).exp().flatten().tolist()
    if len(tokens) >= kept - 1:
        evenly = (2 * index * kept // len(tokens) for index in range(len(tokens)))
        return list(map(Emission, tokens, evenly, probs))
    scores_us = encoded_sd.new_zeros(len(tokens) + 2, kept)  # a row at each end takes the silence
    for layer, head in heads:
        attention = layers[layer % len(layers)].encoder_attn
        columns = slice(head * attention.head_dim, (head + 1) * attention.head_dim)
        query_ud = queries[attention.q_proj][0, len(prompt) - 2 :, columns] * attention.scaling
        weights_us = (query_ud @ attention.k_proj(encoded_sd[:kept])[:, columns].T).softmax(1)
        scores_us += (weights_us - weights_us.mean(0)) / weights_us.std(0).clamp(1e-9)
    sizes = torch.tensor([kept]), torch.tensor([len(scores_us)])
    path_s = monotonic_alignment(scores_us.T[None].float().cpu(), *sizes)[0].long()
    frames_u = 2 * torch.searchsorted(path_s, 1 + torch.arange(len(tokens)))
    return list(map(Emission, tokens, frames_u.tolist(), probs))
