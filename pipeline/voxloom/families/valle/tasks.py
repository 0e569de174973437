"""VALL-E's two training jobs. Each draw belongs to an utterance, so batching changes no loss."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from voxloom.data.batches import Batch, padded
from voxloom.data.buckets import PaddedBatch
from voxloom.data.index import Index, Rows
from voxloom.families.valle.family import ValleArch
from voxloom.families.valle.model import Autoregressive, guide_loss
from voxloom.families.valle.transformer import Span
from voxloom.nn.layers import within
from voxloom.training.task import GraphTask, Inputs, Term

Numbers = NDArray[np.int64]
Codes = NDArray[np.int16]
Prompt = tuple[Codes, Numbers]  # and each row's frames


class _CodesTask(GraphTask):
    def __init__(self, model: nn.Module, arch: ValleArch, longest_prompt: int) -> None:
        self.model, self.modules = model, {"model": model}
        self.arch, self._longest_prompt = arch, longest_prompt

    def blocks_to_shard(self) -> list[nn.Module]:
        return self.blocks()

    @staticmethod
    def _inputs(batch: Batch, codes_btq: Codes, prompt: Prompt, **more: object) -> Inputs:
        prompted = {"prompt_btq": prompt[0], "prompt_frames_b": prompt[1]}
        return Inputs.of(batch, codes_btq=codes_btq, **prompted, **more)

    @staticmethod
    def spans(given: Inputs) -> tuple[Span, Span, Span]:
        """The text, the prompt and the speech."""
        return (
            Span(given.tokens_bu, given.lengths_b),
            Span(given.prompt_btq.long(), given.prompt_frames_b),
            Span(given.codes_btq.long(), given.frames_b),
        )

    def prompt(self, batch: Batch, codes_btq: Codes, firsts_b: Numbers, sizes_b: Numbers) -> Prompt:
        """A part of each row of codes. In a padded batch, its shape does not depend on draws."""
        parts = [
            codes_tq[first : first + n]
            for codes_tq, first, n in zip(codes_btq, firsts_b, sizes_b, strict=True)
        ]
        parts_btq = padded(parts, np.int16)
        if isinstance(batch, PaddedBatch) and self.arch.prompt in ("segment", "speaker"):
            spare = self._longest_prompt - parts_btq.shape[1]
            parts_btq = np.pad(parts_btq, ((0, 0), (0, spare), (0, 0)))
        return parts_btq, sizes_b

    def partner(self, batch: Batch) -> Prompt:
        """A slice of another utterance by the speaker; empty unless the prompt mode asks for
        one."""
        sizes_b = batch.partner_frames_b.clip(max=self._longest_prompt)
        firsts_b = _random_below(batch, "prompt start", batch.partner_frames_b - sizes_b + 1)
        return self.prompt(batch, batch.partners_btm, firsts_b, sizes_b)


class ArTask(_CodesTask):
    """Trains the AR model to predict the next code of the first codebook."""

    model: Autoregressive

    def __init__(self, model: Autoregressive, arch: ValleArch, longest_prompt: int) -> None:
        super().__init__(model, arch, 0 if arch.continues_prompt else longest_prompt)
        for table in model.codes, model.head:
            table.requires_grad_(not arch.codec_vectors)

    def terms(self, step: int) -> dict[str, Term]:
        terms = {"codes": Term("predictions"), "top10_accuracy": Term("predictions", 0)}
        weight = self.arch.guide_weight
        return terms | ({"guide": Term("predictions", weight)} if weight else {})

    def counts(self, index: Index, rows: Rows, step: int) -> dict[str, int]:
        return {"predictions": int(index.frames[rows].sum()) + len(rows)}

    def inputs(self, batch: Batch, step: int) -> Inputs:
        codes_bt1, masked_bt = batch.features_btm[..., :1], None
        if self.model.training and self.arch.history_dropout:
            masked_bt = batch.uniform("history", codes_bt1.shape[1]) < self.arch.history_dropout
        return self._inputs(batch, codes_bt1, self.partner(batch), masked_bt=masked_bt)

    def device_losses(self, given: Inputs) -> dict[str, Tensor]:
        (text, prompt, speech), model = self.spans(given), self.model
        predicted = model(text, prompt, speech, given.masked_bt)
        ends_b1 = speech.lengths_b[:, None]
        targets_bt = F.pad(speech.values[..., 0], (0, 1)).scatter(1, ends_b1, model.end)
        counted_bt = within(speech.lengths_b + 1, targets_bt.shape[1]) & given.is_real_b[:, None]
        sums = _loss_and_accuracy(predicted.logits_btk, targets_bt, counted_bt)
        if self.arch.guide_weight:
            sums["guide"] = (guide_loss(predicted, text, speech.lengths_b) * counted_bt).sum()
        return sums


class NarTask(_CodesTask):
    """Trains the NAR model on one random later codebook of each utterance."""

    def terms(self, step: int) -> dict[str, Term]:
        return {"codes": Term("frames"), "top10_accuracy": Term("frames", 0)}

    def inputs(self, batch: Batch, step: int) -> Inputs:
        mode, frames_b = self.arch.prompt, batch.frames_b
        # The frames of the utterance that the prompt reveals: between a quarter and a half.
        sizes_b = (frames_b + _random_below(batch, "prompt", frames_b)) // 4
        sizes_b = sizes_b.clip(max=self._longest_prompt if mode in ("prefix", "segment") else 0)
        firsts_b = _random_below(batch, "prompt start", frames_b - sizes_b + 1)
        firsts_b *= mode == "segment"
        positions_t, ends_b = np.arange(batch.features_btm.shape[1]), firsts_b + sizes_b
        is_prompt_bt = (positions_t >= firsts_b[:, None]) & (positions_t < ends_b[:, None])
        # The other frames are weighted up, so that the weights sum to the utterance's frames.
        is_scored_bt = ~is_prompt_bt & (positions_t < frames_b[:, None])
        weights_bt = is_scored_bt * (frames_b / (frames_b - sizes_b))[:, None]
        weights_bt[len(batch.names) :] = 0

        if mode == "segment":
            prompt = self.prompt(batch, batch.features_btm, firsts_b, sizes_b)
        else:
            prompt = self.partner(batch)
        return self._inputs(
            *(batch, batch.features_btm, prompt),
            prefix_b=sizes_b * (mode == "prefix"),
            stage_b=1 + _random_below(batch, "stage", self.arch.codebooks - 1),
            weights_bt=weights_bt,
        )

    def device_losses(self, given: Inputs) -> dict[str, Tensor]:
        text, prompt, speech = self.spans(given)
        logits_btk = self.model(text, prompt, speech, given.prefix_b, given.stage_b)
        targets_bt = speech.values.take_along_dim(given.stage_b[:, None, None], 2).squeeze(2)
        return _loss_and_accuracy(logits_btk, targets_bt, given.weights_bt)


def _random_below(batch: Batch, purpose: str, ends_b: Numbers | int) -> Numbers:
    return (batch.uniform(purpose, 1)[:, 0] * ends_b).astype(np.int64)


def _loss_and_accuracy(
    logits_btk: Tensor, targets_bt: Tensor, weights_bt: Tensor
) -> dict[str, Tensor]:
    log_probs_btk = logits_btk.log_softmax(2)
    target_bt1 = log_probs_btk.gather(2, targets_bt.unsqueeze(2))
    is_top10_bt = (log_probs_btk > target_bt1).sum(2) < 10
    return {
        "codes": -(target_bt1.squeeze(2) * weights_bt).sum(),
        "top10_accuracy": (is_top10_bt * weights_bt).sum(),
    }
