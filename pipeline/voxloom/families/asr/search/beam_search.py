"""A batch of beam searches that take their frames as they come. Chunking changes no result."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from voxloom.families.asr.heads.transducer import TransducerModel
from voxloom.families.asr.search import kernel
from voxloom.families.asr.search.fusion import Fusion, at_the_end
from voxloom.families.recognizer import Emission

# Hypotheses that differ from the best further back than this many tokens are dropped, which bounds
# the state of an endless stream.
MAX_TENTATIVE = 32
FUSED_TOKENS = 16  # the least top-k with fusion, as a language model may prefer a rare token
# In CTC, a token this much less likely than a frame's best starts no new hypothesis.
PRUNE_BELOW, PRUNE_BELOW_IF_FUSED = 1e-4, 1e-7


class Plan(NamedTuple):
    """How to search. A beam of 1 with no fusion is greedy search."""

    beam: int = 1
    fusion: Fusion | None = None


class Search(ABC):
    """Keeps each utterance's hypotheses. A subclass supplies each frame's top-k tokens."""

    is_ctc: bool

    def __init__(self, size: int, plan: Plan, tentative: int = MAX_TENTATIVE) -> None:
        self._fusion, self._frames = plan.fusion or Fusion.of([], None, []), 0
        self._beams_bh = beams = np.zeros((size, plan.beam), kernel.HYPOTHESIS)
        beams["after_blank"], beams["key"], beams["silent_prob"] = 1, kernel.HASH_FACTOR, 1
        beams["ngram"], beams["lex_node"], beams["hot_node"] = self._fusion.start
        beams["context"][..., :-1] = -1
        self._counts_b = np.ones(size, np.int64)
        self._emitted_bhu = np.zeros((size, plan.beam, tentative + 1), kernel.EMISSION)
        self._final: list[list[Emission]] = [[] for _ in range(size)]
        self._top_k = max(plan.beam, FUSED_TOKENS if plan.fusion else 1)

    @abstractmethod
    def advance(self, hidden_bsd: Tensor, kept_b: list[int]) -> None:
        """Take the encoder's next frames, of which the first `kept_b` are real."""

    def best(self, row: int, has_ended: bool = True) -> tuple[list[Emission], list[Emission]]:
        """One utterance's tokens: those that are final, and those that may yet change."""
        return self._final[row], self._tentative(row, int(has_ended and self._scores(row).argmax()))

    def whole(self, hidden_bsd: Tensor, kept_b: Tensor) -> list[list[Emission]]:
        """The best tokens of each utterance, from all of its frames at once."""
        self.advance(hidden_bsd, kept_b.tolist())
        return [final + tentative for final, tentative in map(self.best, range(len(kept_b)))]

    def texts(self, row: int) -> list[tuple[list[Emission], float]]:
        """Each hypothesis of an utterance that has ended, with its score less a constant."""
        scores = enumerate(self._scores(row).tolist())
        return [(self._final[row] + self._tentative(row, slot), score) for slot, score in scores]

    def _scores(self, row: int) -> kernel.Array:
        beam = self._beams_bh[row, : self._counts_b[row]]
        states = beam[["ngram", "lex_node", "hot_node"]].tolist() if self._fusion.is_on else []
        endings = [at_the_end(self._fusion, state) for state in states]
        return np.log(beam["after_blank"] + beam["after_token"]) + (endings or 0)

    def _tentative(self, row: int, hypothesis: int) -> list[Emission]:
        tokens = self._emitted_bhu[row, hypothesis, : self._beams_bh["size"][row, hypothesis]]
        return [Emission(*record) for record in tokens.tolist()]

    def _take(self, tokens_bshk: Tensor, probs_bshk: Tensor, kept_b: list[int]) -> None:
        tokens, probs = (tensor.cpu().contiguous() for tensor in (tokens_bshk, probs_bshk.float()))
        final_bn, finals_b = kernel.take_frames(
            *(self._beams_bh, self._counts_b, self._emitted_bhu, tokens.numpy(), probs.numpy()),
            *(np.array(kept_b, np.int64), self._frames, self.is_ctc, self._fusion),
        )
        self._frames += tokens_bshk.shape[1]
        for row in finals_b.nonzero()[0].tolist():
            records = final_bn[row, : finals_b[row]].tolist()
            self._final[row] += [Emission(*record) for record in records]


class CtcSearch(Search):
    """Prefix beam search, with the blank at 0. The device picks each frame's top-k tokens."""

    is_ctc = True

    def __init__(
        self,
        size: int,
        plan: Plan,
        log_probs: Callable[[Tensor], Tensor] = lambda hidden: hidden,
        tentative: int = MAX_TENTATIVE,
    ) -> None:
        super().__init__(size, plan, tentative)
        self._log_probs, self._top_k = log_probs, self._top_k + (plan.beam > 1)
        self.prune_below = PRUNE_BELOW_IF_FUSED if plan.fusion else PRUNE_BELOW

    def advance(self, hidden_bsd: Tensor, kept_b: list[int]) -> None:
        log_probs_bsv = self._log_probs(hidden_bsd).detach()
        best = log_probs_bsv[:, :, None].topk(min(self._top_k, log_probs_bsv.shape[2]))
        probs = best.values.exp()
        self._take(best.indices, probs * (probs >= self.prune_below * probs[..., :1]), kept_b)


class TransducerSearch(Search):
    """Emits at most one token a frame. One joiner call a frame serves all hypotheses."""

    is_ctc = False

    def __init__(self, size: int, plan: Plan, model: TransducerModel) -> None:
        super().__init__(size, plan)
        self._model = model

    def advance(self, hidden_bsd: Tensor, kept_b: list[int]) -> None:
        model, context = self._model, len(self._model.predictor.start)
        for frame, audio_bj in enumerate(model.joiner.from_audio(hidden_bsd).unbind(1)):
            contexts_bhc = torch.from_numpy(self._beams_bh["context"][..., -context:].copy())
            text_bhj = model.predict(contexts_bhc.to(audio_bj.device))
            probs_bhv = model.joiner(audio_bj[:, None], text_bhj).softmax(-1)
            best = probs_bhv[:, None].topk(min(self._top_k, probs_bhv.shape[2]))
            self._take(best.indices, best.values, [int(frame < kept) for kept in kept_b])
