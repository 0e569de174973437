"""Training the posterior encoder that an ONNX voice lacks, on speech that the voice makes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from voxloom.data.batches import Batch, collate
from voxloom.data.index import Index
from voxloom.families.vits.family import VitsDecode
from voxloom.families.vits.model import Vits
from voxloom.ops import noise
from voxloom.ops.devices import at_least_fp32, full_precision
from voxloom.training.task import tensor_for

CLIPS, CLIP_FRAMES = 240, 224  # making a clip costs as much as training on it eight times
STRETCHES, FRAMES = 2, 56  # for each utterance of a batch
EDGE = 3  # frames that lack their neighbours, and are not scored


class Clip(NamedTuple):
    """Some of the voice's speech, and the latents that it was made from."""

    speaker_s: Tensor
    latent_td: Tensor
    magnitudes_tf: Tensor


class Imitation:
    """The voice speaks some of the transcripts, and the encoder learns to recover the latents.

    Each clip is made once, which is sound only while the rest of the voice is held.
    """

    def __init__(self, model: Vits) -> None:
        self._model, self._clips = model, dict[int, Clip]()
        self._index: Index | None = None

    def read(self, index: Index) -> None:
        self._index = index

    def clip(self, number: int) -> Clip:
        assert self._index
        if number not in self._clips:
            row = number * len(self._index.seconds) // CLIPS
            self._clips[number] = self._spoken(
                collate(self._index, np.array([row]), 0, 0), 0, number
            )
        return self._clips[number]

    def loss(self, batch: Batch, scaled: Callable[[Tensor], Tensor]) -> Tensor:
        """The latents' negative log-likelihood for each frame, summed over the utterances.

        `scaled` turns magnitudes into the encoder's input.
        """
        size, stretches = len(batch.names), []
        draws = batch.uniform("imitation", 2 * STRETCHES)[:size].reshape(size, STRETCHES, 2)
        for row in range(size):
            own = None if self._index else self._spoken(batch, row, int(batch.keys_b[row]))
            for which, where in draws[row]:
                speaker_s, latent_td, magnitudes_tf = own or self.clip(int(which * CLIPS))
                span = slice(first := int(where * (len(latent_td) - FRAMES + 1)), first + FRAMES)
                stretches.append((speaker_s[None], latent_td[span], magnitudes_tf[span]))
        like = self._model.speakers.weight
        speaker_b1s, latent_btd, magnitudes_btf = (
            torch.stack([part.to(like) for part in parts]) for parts in zip(*stretches, strict=True)
        )
        posterior_btd = self._model.posterior(
            scaled(magnitudes_btf), like.new_ones(1, 1, 1), speaker_b1s
        )
        means, log_stds = at_least_fp32(posterior_btd).chunk(2, 2)
        losses_btd = log_stds + ((latent_btd - means) / log_stds.exp()).square() / 2
        return losses_btd[:, EDGE:-EDGE].mean(1).sum() / STRETCHES

    @torch.no_grad()
    def _spoken(self, batch: Batch, row: int, seed: int) -> Clip:
        """A short utterance repeats until it fills a stretch."""
        model, was_training = self._model, self._model.training
        tokens_u = tensor_for(model, batch.tokens_bu[row, : batch.lengths_b[row]])
        key, speaker = tensor_for(model.eval(), np.array([seed])), int(batch.speakers_b[row])
        with full_precision(tokens_u):
            speaker_b1s, prior_bud, frames_u = model.timed(
                tokens_u, speaker, key, 1, VitsDecode().duration_noise
            )
            prior_btd = prior_bud.repeat_interleave(frames_u, dim=1)
            frames = min(max(prior_btd.shape[1], FRAMES), CLIP_FRAMES)
            prior_btd = prior_btd[:, torch.arange(frames) % prior_btd.shape[1]]
            noise_btd = noise.normal(key, frames, prior_btd.shape[2] // 2)
            latent_btd = model.latent(prior_btd, speaker_b1s, noise_btd)
            magnitudes_btf = model.spectra(model.decoder(latent_btd, speaker_b1s))
        model.train(was_training)
        return Clip(speaker_b1s[0, 0].clone(), latent_btd[0], magnitudes_btf.reshape(frames, -1))
