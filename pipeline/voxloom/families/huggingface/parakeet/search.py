"""Greedy and beam search for a transducer with an LSTM, whose tokens may have durations."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from voxloom.families.asr.search import fusion
from voxloom.families.asr.search.beam_search import (
    FUSED_TOKENS,
    PRUNE_BELOW,
    PRUNE_BELOW_IF_FUSED,
    Plan,
)
from voxloom.families.huggingface.parakeet.model import State, TransducerModel
from voxloom.families.recognizer import Emission

MARGIN = 25.0  # in nats: a hypothesis this far below one that has come further is dropped
UNLIKELY_DURATION = math.log(1e-2)  # relative to the likeliest
Tokens = tuple[int, ...]


def greedy(model: TransducerModel, audio_bsj: Tensor, kept_b: Tensor) -> list[list[Emission]]:
    device = audio_bsj.device
    text_bj, state = model.predictor.start(len(audio_bsj))
    emissions: list[list[Emission]] = [[] for _ in audio_bsj]
    frames_b, in_a_row_b = np.zeros((2, len(audio_bsj)), np.int64)
    while len(rows := np.flatnonzero(frames_b < kept_b.numpy())):
        logits, durations = model.logits(audio_bsj[rows, frames_b[rows]], text_bj[rows])
        probs_n, tokens_n = (part.cpu().numpy() for part in logits.softmax(1).max(1))
        writes_n = tokens_n > 0
        for row, token, prob in zip(*(x[writes_n] for x in (rows, tokens_n, probs_n)), strict=True):
            emissions[row].append(Emission(int(token), int(frames_b[row]), float(prob)))
        steps_n = np.take(model.lengths, durations.argmax(1).cpu()) if model.lengths else 0
        steps_n = np.maximum(steps_n, ~writes_n | (in_a_row_b[rows] + 1 >= model.max_symbols))
        in_a_row_b[rows] = np.where(steps_n, 0, in_a_row_b[rows] + 1)
        frames_b[rows] += steps_n
        if len(rows := rows[writes_n]):
            written = torch.from_numpy(tokens_n[writes_n]).to(device)
            text_bj[rows], after = model.predictor.step(
                written, (state[0][:, rows], state[1][:, rows])
            )
            state = (state[0].clone(), state[1].clone())
            state[0][:, rows], state[1][:, rows] = after
    return emissions


class _Hypothesis(NamedTuple):
    score: float
    tokens: Tokens
    emissions: tuple[Emission, ...]
    fused: fusion.State


class BeamSearch:
    """One utterance. Hypotheses compete with those that have come to the same frame."""

    def __init__(self, model: TransducerModel, plan: Plan) -> None:
        self._model, self._beam, self._fusion = model, plan.beam, plan.fusion
        self._predicted: dict[Tokens, tuple[Tensor, State]] = {(): model.predictor.start(1)}
        self._waiting = defaultdict[int, dict[Tokens, _Hypothesis]](dict)

    def run(self, audio_sj: Tensor) -> list[Emission]:
        self._add(0, _Hypothesis(0.0, (), (), self._fusion.start if self._fusion else (0, 0, 0)))
        for frame, audio_j in enumerate(audio_sj):
            for symbols in range(self._model.max_symbols + 1):
                if not (beam := self._take(frame)):
                    break
                for step, longer in self._extended(beam, audio_j, frame):
                    if step or symbols < self._model.max_symbols:
                        self._add(min(frame + step, len(audio_sj)), longer)

        def final_score(ended: _Hypothesis) -> float:
            return ended.score + (
                fusion.at_the_end(self._fusion, ended.fused) if self._fusion else 0
            )

        ended = self._waiting[len(audio_sj)].values()
        return list(max(ended, key=final_score).emissions) if ended else []

    def _add(self, frame: int, new: _Hypothesis) -> None:
        if old := self._waiting[frame].get(new.tokens):  # the likelier path gives the times
            total = float(np.logaddexp(old.score, new.score))
            new = (new if new.score > old.score else old)._replace(score=total)
        self._waiting[frame][new.tokens] = new

    def _take(self, frame: int) -> list[_Hypothesis]:
        beam = heapq.nlargest(self._beam, self._waiting.pop(frame, {}).values())
        floor = -math.inf
        for ahead in self._waiting.values():
            best = heapq.nlargest(self._beam, (other.score for other in ahead.values()))
            if best:  # scores only fall, so it could not enter a beam that is full already
                floor = max(floor, best[0] - MARGIN, best[-1] if len(best) == self._beam else floor)
        return [hypothesis for hypothesis in beam if hypothesis.score > floor]

    def _texts(self, beam: list[_Hypothesis]) -> Tensor:
        if new := [h.tokens for h in beam if h.tokens not in self._predicted]:
            before = [self._predicted[tokens[:-1]][1] for tokens in new]
            outputs, cells = (torch.cat(parts, 1) for parts in zip(*before, strict=True))
            last_n = torch.tensor([tokens[-1] for tokens in new], device=cells.device)
            text_nj, (outputs, cells) = self._model.predictor.step(last_n, (outputs, cells))
            for n, tokens in enumerate(new):
                self._predicted[tokens] = text_nj[n, None], (outputs[:, n, None], cells[:, n, None])
        return torch.cat([self._predicted[hypothesis.tokens][0] for hypothesis in beam])

    def _extended(
        self, beam: list[_Hypothesis], audio_j: Tensor, frame: int
    ) -> Iterator[tuple[int, _Hypothesis]]:
        """Each hypothesis with a blank or with one more token, and the frames that that takes."""
        tokens_nv, durations_nd = self._model.logits(audio_j, self._texts(beam))
        tokens_nv, lengths = tokens_nv.log_softmax(1), self._model.lengths
        top_k = max(self._beam, FUSED_TOKENS if self._fusion else 1)
        unlikely = math.log(PRUNE_BELOW_IF_FUSED if self._fusion else PRUNE_BELOW)
        best = tokens_nv.topk(min(top_k, tokens_nv.shape[1]))
        columns = tokens_nv[:, 0], best.indices, best.values, durations_nd.log_softmax(1)
        for old, blank, tokens, log_probs, durations in zip(
            beam, *(column.tolist() for column in columns), strict=True
        ):
            steps = list(zip(lengths, durations, strict=True))
            for step, cost in _likely([step for step in steps if step[0]]) or [(1, 0.0)]:
                yield step, old._replace(score=old.score + blank + cost)
            for token, log_prob in zip(tokens, log_probs, strict=True):
                if not token or log_prob < log_probs[0] + unlikely:
                    continue
                gain, fused = 0.0, old.fused
                if self._fusion:
                    gain, fused = fusion.after_token(self._fusion, old.fused, token)
                emission = Emission(token, frame, math.exp(log_prob))
                longer = (*old.tokens, token), (*old.emissions, emission), fused
                for step, cost in _likely(steps) or [(0, 0.0)]:
                    yield step, _Hypothesis(old.score + log_prob + gain + cost, *longer)


def _likely(steps: list[tuple[int, float]]) -> list[tuple[int, float]]:
    floor = max((log_prob for _, log_prob in steps), default=0) + UNLIKELY_DURATION
    return [step for step in steps if step[1] >= floor]
