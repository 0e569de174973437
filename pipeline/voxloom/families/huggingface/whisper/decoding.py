"""Whisper's search, by transformers with repetition loops cut off, and each token's time."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig, GenerationMixin, StoppingCriteria, StoppingCriteriaList
from transformers.modeling_outputs import BaseModelOutput

from voxloom.families.huggingface.whisper.model import WhisperModel
from voxloom.families.recognizer import Emission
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


def search(
    model: WhisperModel,
    encoded_bsd: Tensor,
    prompts: list[list[int]],
    generation: Record,
    beam: int,
) -> list[list[int]]:
    """The tokens after each prompt, up to the end of the text."""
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
