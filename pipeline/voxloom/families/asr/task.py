"""What the training of every recogniser shares: counts, input normalisation, masks and CR-CTC."""

import math
from abc import abstractmethod
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from voxloom.audio.fbank import FRAME_SECONDS
from voxloom.data.batches import Batch
from voxloom.data.index import Index, Rows
from voxloom.families.asr.encoder_table import encoder_frames
from voxloom.families.asr.encoders.base import Draws, Encoder
from voxloom.families.asr.encoders.frontend import Masks
from voxloom.families.asr.settings import EncoderArch, SpecAugment
from voxloom.nn.layers import within
from voxloom.training.task import GraphTask, Inputs, Term, real_sums

Mask = NDArray[np.bool_]
CALIBRATION_SECONDS = 1800
MIN_DEVIATION = 0.1  # bins above a narrow-band recording's Nyquist barely vary
CR_CTC_MASK_FACTOR = 2.5  # on the number of time masks


def draw_masks(batch: Batch, settings: SpecAugment, bins: int = 0) -> tuple[Mask, Mask]:
    """SpecAugment's (b, t) and (b, m) masks, true where hidden. `bins` is m, if the model computes
    its own features. Draws are keyed on the utterance, so its batch does not matter."""
    size, frames, width = batch.features_btm.shape
    bins = bins or width
    per_frame = settings.time_masks * FRAME_SECONDS
    spans_b = np.floor(batch.frames_b * per_frame + batch.uniform("spans", 1)[:, 0])
    max_spans = math.ceil(frames * per_frame) + 1
    widest_b = np.minimum(settings.time_width, batch.frames_b // 5)  # a short word must survive
    widths = np.floor(batch.uniform("span widths", max_spans) * (widest_b[:, None] + 1))
    widths *= np.arange(max_spans) < spans_b[:, None]
    time_bt = _cover(batch.uniform("span starts", max_spans), widths, batch.frames_b, frames)

    widest = round(settings.frequency_width * bins)
    widths = np.floor(batch.uniform("band widths", settings.frequency_masks) * (widest + 1))
    starts = batch.uniform("band starts", settings.frequency_masks)
    return time_bt, _cover(starts, widths, np.full(size, bins), bins)


def _cover(
    starts_bn: NDArray[np.float64],
    widths_bn: NDArray[np.float64],
    ends_b: NDArray[np.int64],
    size: int,
) -> Mask:
    first = np.floor(starts_bn * (ends_b[:, None] - widths_bn + 1))[..., None]
    positions = np.arange(size)
    return np.any((first <= positions) & (positions < first + widths_bn[..., None]), axis=1)


class RecognitionTask(GraphTask):
    """The part of a recogniser's `Task` that does not depend on its head."""

    def __init__(
        self, model: nn.Module, encoder: Encoder, arch: EncoderArch, warmup_steps: int
    ) -> None:
        self.modules = {"model": model}
        self._encoder, self._consistency, masking = encoder, arch.consistency, arch.spec_augment
        more = {"time_masks": masking.time_masks * CR_CTC_MASK_FACTOR} if arch.consistency else {}
        self._masking = masking.model_copy(update=more)
        self._masks_from, self._warmup_steps = masking.start * warmup_steps, warmup_steps
        self._turns = max(1, len(arch.segments))

    @abstractmethod
    def head_terms(self, step: int) -> dict[str, Term]: ...

    @abstractmethod
    def head_losses(
        self, given: Inputs, hidden_bsd: Tensor, kept_b: Tensor
    ) -> tuple[dict[str, Tensor], Tensor | None]:
        """Each term for each row, and the CTC head's log-probabilities if there is one."""

    def blocks_to_shard(self) -> list[nn.Module]:
        return self.blocks()

    def terms(self, step: int) -> dict[str, Term]:
        terms = self.head_terms(step)
        if self._consistency:
            share = self._consistency * min(1, step / max(1, self._warmup_steps))
            terms["consistency"] = Term("tokens", share * terms["ctc"].weight)
        return terms

    def inputs(self, batch: Batch, step: int) -> Inputs:
        is_training = self._encoder.training
        is_doubled = bool(self._consistency) and is_training
        batch = _doubled(batch) if is_doubled else batch
        is_masked = is_training and step > self._masks_from
        time_bt, frequency_bm = draw_masks(batch, self._masking) if is_masked else (None, None)
        return Inputs.of(
            batch,
            features_btm=batch.features_btm,
            keys_b=batch.keys_b if is_training else None,
            time_bt=time_bt,
            frequency_bm=frequency_bm,
            turn=step % self._turns,
            is_doubled=is_doubled,
            **self.head_inputs(batch),
        )

    def head_inputs(self, batch: Batch) -> dict[str, object]:
        return {}

    def device_losses(self, given: Inputs) -> dict[str, Tensor]:
        hidden_bsd, kept_b = self.encode(given)
        terms_b, log_probs_bsv = self.head_losses(given, hidden_bsd, kept_b)
        if given.is_doubled and log_probs_bsv is not None:
            terms_b["consistency"] = _divergence(log_probs_bsv, kept_b)
            terms_b = {name: values_b / 2 for name, values_b in terms_b.items()}
        elif self._consistency:
            terms_b["consistency"] = torch.zeros_like(terms_b["ctc"])
        return real_sums(given.is_real_b, **terms_b)

    def host_lengths(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The encoder's frames, and the tokens."""
        lost = self._encoder.lost_frames
        kept = [encoder_frames(frames, lost) for frames in batch.frames_b.tolist()]
        return torch.tensor(kept), torch.from_numpy(batch.lengths_b)

    def update_buffers(self, statistics: Tensor, step: int) -> None:
        self._encoder.after_step()

    def counts(self, index: Index, rows: Rows, step: int) -> dict[str, int]:
        tokens = int(index.token_counts[rows].sum())
        return {"utterances": len(rows), "tokens": tokens, "predictions": tokens + len(rows)}

    def calibrate(self, index: Index) -> None:
        rows = index.sample(CALIBRATION_SECONDS)
        frames = np.concatenate([index.features(row) for row in rows]).astype(np.float64)
        frames = frames[np.isfinite(frames).all(axis=1)]  # the training step reports the others
        frontend = self._encoder.frontend
        frontend.mean.copy_(torch.from_numpy(frames.mean(axis=0)))
        frontend.deviation.copy_(torch.from_numpy(frames.std(axis=0).clip(min=MIN_DEVIATION)))

    def encode(self, given: Inputs) -> tuple[Tensor, Tensor]:
        masks = None if given.time_bt is None else Masks(given.time_bt, given.frequency_bm)
        draws = None if given.keys_b is None else Draws(given.keys_b, given.turn)
        return self._encoder(given.features_btm, given.frames_b, masks, draws)


def _doubled(batch: Batch) -> Batch:
    """Each row twice in a row, with other draws for the second."""
    arrays = {key: values.repeat(2, axis=0) for key, values in batch.arrays.items()}
    arrays["keys_b"][1::2] = ~batch.keys_b
    return replace(batch, names=[name for name in batch.names for _ in range(2)], **arrays)


def _divergence(log_probs_bsv: Tensor, kept_b: Tensor) -> Tensor:
    """The KL divergence between each row and its other copy, which gets no gradient."""
    other_bsv = log_probs_bsv.detach().unflatten(0, (-1, 2)).flip(1).flatten(0, 1)
    kl_bs = (other_bsv.exp() * (other_bsv - log_probs_bsv)).sum(2)
    return (kl_bs * within(kept_b, kl_bs.shape[1])).sum(1)
