"""Whisper in torch: greedy and beam search with repetition loops cut off, and each token's time.

b: windows, k: hypotheses of each, n: b * k, s: encoder frames, u: tokens, v: the vocabulary.
"""

import copy
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from voxloom.families.huggingface.whisper.hotwords import HotwordTrie, Match
from voxloom.families.huggingface.whisper.model import WhisperModel
from voxloom.families.recognizer import Emission
from voxloom.nn.layers import join_heads, split_heads
from voxloom.ops.alignment import monotonic_alignment
from voxloom.util.files import Record

# A loop is a phrase that repeats at least this often in a row, over at least this many tokens.
LOOP_REPEATS, LOOP_TOKENS, LONGEST_PHRASE = 4, 32, 50
# Or it drops a word now and then, and this many tokens hold at most this many different pairs.
UNEVEN_LOOP_TOKENS, UNEVEN_LOOP_PAIRS = 128, 16
_AS_COMMA = str.maketrans(".!?;", ",,,,")


@cache  # a search asks for every token of every hypothesis, at each step
def _folded(symbol: str) -> str:
    """A loop now and then starts a new sentence, so case and the kind of mark do not count."""
    return symbol.lower().translate(_AS_COMMA)


def without_loop(tokens: Sequence[int], symbols: Sequence[str] | Mapping[int, str]) -> list[int]:
    """If the tokens end in a repetition loop, keep the repeated phrase only once."""
    keys = [_folded(symbols[token]) for token in tokens]
    for period in range(1, min(LONGEST_PHRASE, len(tokens) // LOOP_REPEATS) + 1):
        start = len(tokens) - period
        while start and keys[start - 1] == keys[start - 1 + period]:
            start -= 1
        if len(tokens) - start >= max(LOOP_TOKENS, LOOP_REPEATS * period):
            return list(tokens[: start + period])
    return list(tokens[: _before_uneven_loop(keys)])


def _before_uneven_loop(keys: list[str]) -> int:
    """How many tokens to keep: those up to the loop's second turn."""
    pairs = list(pairwise(keys))
    looped = set(pairs[-UNEVEN_LOOP_TOKENS:])
    if len(pairs) < UNEVEN_LOOP_TOKENS or len(looped) > UNEVEN_LOOP_PAIRS:
        return len(keys)
    start = len(pairs) - UNEVEN_LOOP_TOKENS
    while start and pairs[start - 1] in looped:
        start -= 1
    repeated = (end for end in range(start, len(pairs)) if pairs[end] in pairs[start:end])
    return next(end for end in repeated if pairs[end:].count(pairs[end]) >= LOOP_REPEATS)


def alignment_heads(config: Any, generation: Record) -> list[tuple[int, int]]:
    """The cross-attention heads that follow the speech. Distilled models may name a teacher's."""
    layers = config.decoder_layers
    named = [(layer % layers, head) for layer, head in generation.get("alignment_heads") or ()]
    heads = range(config.decoder_attention_heads)
    return named or [(layer, head) for layer in range(layers // 2, layers) for head in heads]


class _CachedDecoder:
    """Runs the decoder on new tokens only. A window's hypotheses share its keys and values."""

    def __init__(self, model: WhisperModel, encoded_bsd: Tensor, bias: Tensor | None) -> None:
        self._decoder, self._bias, self.length = model.decoder, bias, 0
        self._layers: Any = model.decoder.layers
        self.audio = [_keys_values(layer.encoder_attn, encoded_bsd) for layer in self._layers]
        self._text: list[list[Tensor]] = []
        self.queries: list[Tensor] = []  # of each layer's cross-attention, in the last call

    def of(
        self, windows: list[int] | slice, hypotheses: list[int] | None = None
    ) -> "_CachedDecoder":
        """A decoder for these windows, which goes on from these hypotheses or else starts anew."""
        part = copy.copy(self)
        if windows != list(range(len(self.audio[0][0]))):
            part._bias = None if self._bias is None else self._bias[windows]
            part.audio = [[values[windows] for values in pair] for pair in self.audio]
        part.length = self.length if hypotheses else 0
        part._text = [[v[hypotheses] for v in pair] for pair in self._text if hypotheses]
        return part

    def __call__(self, tokens_nu: Tensor) -> Tensor:
        """(n, d): the state that predicts the next token. Only the first call may take several."""
        size, texts, self.queries = tokens_nu.shape[1], [], []
        positions_ud = self._decoder.embed_positions.weight[self.length : self.length + size]
        hidden_nud = self._decoder.embed_tokens(tokens_nu) + positions_ud
        for number, (layer, audio) in enumerate(zip(self._layers, self.audio, strict=True)):
            normed_nud = layer.self_attn_layer_norm(hidden_nud)
            text = _keys_values(layer.self_attn, normed_nud)
            if self.length:
                text = [torch.cat(pair, 2) for pair in zip(self._text[number], text, strict=True)]
            texts.append(text)
            query = _query(layer.self_attn, normed_nud)
            mixed = F.scaled_dot_product_attention(query, text[0], text[1], is_causal=size > 1)
            hidden_nud = hidden_nud + layer.self_attn.out_proj(join_heads(mixed))
            normed_bqd = layer.encoder_attn_layer_norm(hidden_nud).view(
                len(audio[0]), -1, hidden_nud.shape[2]
            )
            self.queries.append(query := _query(layer.encoder_attn, normed_bqd))
            mixed = F.scaled_dot_product_attention(query, audio[0], audio[1], self._bias)
            hidden_nud = hidden_nud + layer.encoder_attn.out_proj(join_heads(mixed)).view_as(
                hidden_nud
            )
            expanded_nuh = layer.activation_fn(layer.fc1(layer.final_layer_norm(hidden_nud)))
            hidden_nud = hidden_nud + layer.fc2(expanded_nuh)
        self._text, self.length = texts, self.length + size
        return self._decoder.layer_norm(hidden_nud[:, -1])


def _query(attention: Any, hidden_bud: Tensor) -> Tensor:
    return split_heads(attention.q_proj(hidden_bud), attention.num_heads)


def _keys_values(attention: Any, hidden_btd: Tensor) -> list[Tensor]:
    parts = attention.k_proj(hidden_btd), attention.v_proj(hidden_btd)
    return [split_heads(part, attention.num_heads).contiguous() for part in parts]


class _Hypothesis(NamedTuple):
    score: float = 0.0
    tokens: tuple[int, ...] = ()
    log_probs: tuple[float, ...] = ()
    match: Match | None = None


class TorchWindows:
    """A batch of encoded windows, and what the decoder makes of them."""

    def __init__(
        self,
        model: WhisperModel,
        encoded_bsd: Tensor,
        bias: Tensor | None,
        generation: Record,
        symbols: Sequence[str],
    ) -> None:
        self._symbols = symbols
        self._model, self._generation, self._device = model, generation, encoded_bsd.device
        self._decoder, self._size = _CachedDecoder(model, encoded_bsd, bias), len(encoded_bsd)

    def _tensor(self, tokens: Sequence[Any]) -> Tensor:
        return torch.tensor(tokens, dtype=torch.long, device=self._device)

    def language_probabilities(self, start: int, languages: range) -> list[list[float]]:
        hidden_bd = self._decoder.of(slice(None))(self._tensor([[start]] * self._size))
        logits_bl = self._model.logits(hidden_bd)[:, languages.start : languages.stop]
        return logits_bl.softmax(1).tolist()

    def transcribe(
        self, prompts: list[list[int]], frames: list[int], beam: int, hotwords: HotwordTrie | None
    ) -> list[list[Emission]]:
        """`frames` are those of each window's audio, after the encoder."""
        results = []
        for row, best in enumerate(self._search(prompts, beam, hotwords)):
            tokens = without_loop(best.tokens, self._symbols)
            starts = self._starts(row, prompts[row], tokens, frames[row]) if tokens else []
            probs = torch.tensor(best.log_probs).exp().tolist()
            results.append(list(map(Emission, tokens, starts, probs)))
        return results

    def _search(
        self, prompts: list[list[int]], beam: int, hotwords: HotwordTrie | None
    ) -> list[_Hypothesis]:
        """It ends when its best hypothesis does, and takes the ended one with the best mean.

        transformers goes on, and a made-up text that is long and cheap then often wins.
        """
        never, not_first = (
            self._tensor(self._generation[key] or [])
            for key in ("suppress_tokens", "begin_suppress_tokens")
        )
        decoder, tokens_nu = self._decoder.of(slice(None)), self._tensor(prompts)
        first = _Hypothesis(match=Match(hotwords.root) if hotwords else None)
        running, ended = (
            {row: [first] for row in range(self._size)},
            [list[_Hypothesis]() for _ in prompts],
        )
        end = self._generation["pad_token_id"]
        steps = self._model.stock.config.max_target_positions - len(prompts[0])
        for length in range(1, steps + 1):
            log_probs_nv = self._model.log_probs(decoder(tokens_nu))
            log_probs_nv.index_fill_(
                1, torch.cat([never, not_first]) if length == 1 else never, -torch.inf
            )
            flat = [hypothesis for group in running.values() for hypothesis in group]
            scores_nv = log_probs_nv + log_probs_nv.new_tensor([[h.score] for h in flat])
            if hotwords:
                matches = [hypothesis.match for hypothesis in flat if hypothesis.match]
                scores_nv += hotwords.bonuses(matches, log_probs_nv).to(scores_nv)
            size, vocabulary = len(running), scores_nv.shape[1]
            best_bc, places_bc = scores_nv.view(size, -1).topk(2 * beam)
            chosen_bc = log_probs_nv.view(size, -1).gather(1, places_bc)
            by_window = zip(
                list(running), best_bc.tolist(), places_bc.tolist(), chosen_bc.tolist(), strict=True
            )
            windows, parents = [], []
            for window, (row, scores, places, log_probs) in enumerate(by_window):
                before, kept, sources = running.pop(row), list[_Hypothesis](), list[int]()
                for rank, (score, place, log_prob) in enumerate(
                    zip(scores, places, log_probs, strict=True)
                ):
                    old, token = before[place // vocabulary], place % vocabulary
                    if token == end:
                        ended[row] += [old._replace(score=score / length)] * (rank < beam)
                        continue
                    match = (
                        hotwords.after(old.match, token, log_prob)
                        if hotwords and old.match
                        else None
                    )
                    new = _Hypothesis(
                        score, (*old.tokens, token), (*old.log_probs, log_prob), match
                    )
                    if length == steps or len(without_loop(new.tokens, self._symbols)) < length:
                        ended[row] += [new._replace(score=score / length)] * (rank < beam)
                    elif len(kept) < beam:
                        kept.append(new)
                        sources.append(window * len(before) + place // vocabulary)
                if kept and places[0] % vocabulary != end:
                    spare = beam - len(kept)  # loops may have taken the other places
                    running[row] = kept + [kept[0]._replace(score=-torch.inf)] * spare
                    parents += sources + sources[:1] * spare
                    windows.append(window)
            if not running:
                break
            if parents != list(range(len(flat))):
                decoder = decoder.of(windows, parents)
            tokens_nu = self._tensor([h.tokens[-1:] for group in running.values() for h in group])
        return [max(group, key=lambda hypothesis: hypothesis.score) for group in ended]

    def _starts(self, row: int, prompt: list[int], tokens: list[int], frames: int) -> list[int]:
        """Each token's first encoder frame, on the best path through the cross-attention."""
        if len(tokens) >= frames - 1:
            return [index * frames // len(tokens) for index in range(len(tokens))]
        decoder = self._decoder.of(slice(row, row + 1))
        decoder(self._tensor([prompt + tokens]))
        # A row at each end takes the silence.
        scores_us = torch.zeros(len(tokens) + 2, frames, device=self._device)
        for layer, head in alignment_heads(self._model.stock.config, self._generation):
            query_ud = decoder.queries[layer][0, head, len(prompt) - 2 :]
            keys_sd = decoder.audio[layer][0][0, head, :frames]
            weights_us = (query_ud @ keys_sd.T / keys_sd.shape[1] ** 0.5).float().softmax(1)
            scores_us += (weights_us - weights_us.mean(0)) / weights_us.std(0).clamp(1e-9)
        sizes = torch.tensor([frames]), torch.tensor([len(scores_us)])
        path_s = monotonic_alignment(scores_us.T[None].cpu(), *sizes)[0].long()
        return torch.searchsorted(path_s, 1 + torch.arange(len(tokens))).tolist()
