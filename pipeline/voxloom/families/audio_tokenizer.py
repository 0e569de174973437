"""The interface to a codec that tokenizes audio: a saved model, or one from `transformers`."""

import math
import shutil
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from voxloom.audio.samples import Samples, whole_frames
from voxloom.config.paths import is_published
from voxloom.data.batches import padded
from voxloom.data.features import Extractor
from voxloom.data.sampler import micro_batches
from voxloom.families import huggingface
from voxloom.families.backend import WEIGHTS, A, F, backend_for
from voxloom.families.base import CodecShape
from voxloom.families.spec import ModelSpec
from voxloom.families.synthesizer import MAX_WHOLE_SECONDS, AudioBackend
from voxloom.nn.layers import within
from voxloom.training.task import tensor_for
from voxloom.util import hashing
from voxloom.util.errors import VoxloomError
from voxloom.util.plugins import load_object

BATCH_SECONDS = 100.0
CONTEXT_FRAMES = 64  # on each side of a piece: more than the presets' convolutions reach
COPY_AGAIN = "Copy the whole model folder again."


def in_pieces(run: Callable[..., Tensor], frame_rate: float, *inputs_bt: Tensor) -> Tensor:
    """`run(*inputs_bt)` on overlapping pieces along t, which bounds the memory of its layers.

    Its result is (b, t, ...) too. Inputs of up to MAX_WHOLE_SECONDS are a single piece.
    """
    size, pieces = math.ceil(MAX_WHOLE_SECONDS * frame_rate), []
    for first in range(0, inputs_bt[0].shape[1], size):
        start, stop = max(0, first - CONTEXT_FRAMES), first + size + CONTEXT_FRAMES
        output_bt = run(*(tensor[:, start:stop] for tensor in inputs_bt))
        pieces.append(output_bt[:, first - start :][:, :size])
    return torch.cat(pieces, 1)


class Coder(Extractor):
    """Turns audio into codes and back. q: codebooks, k: codes in each, d: a code's width."""

    kind, at_once = "codec-tokens", 256
    min_frames = 1

    def __init__(self, model: nn.Module, shape: CodecShape, codebooks: int) -> None:
        if codebooks > shape.codebooks:
            raise VoxloomError(
                f"`arch.codebooks` is {codebooks}, and the codec has {shape.codebooks}. Lower it."
            )
        self.model, self.codebooks = model, codebooks
        self.rate, self.hop, self.digest = shape.sample_rate, shape.hop, shape.digest

    @abstractmethod
    def _encode(self, audio_bn: Tensor, mask_bt1: Tensor) -> Tensor: ...

    @abstractmethod
    def _decode(self, latent_btd: Tensor) -> Tensor: ...

    @abstractmethod
    def vectors(self) -> Tensor:
        """(q, k, d): a frame's latent is the sum of its codes' vectors."""

    def each(self, samples: Samples) -> Samples:
        return whole_frames(samples, self.hop)

    @torch.no_grad()
    def together(self, arrays: list[NDArray[Any]]) -> list[NDArray[Any]]:
        """Each utterance's (t, q) codes. They must not depend on the padding of its batch."""

        def encode(audio_bth: Tensor, mask_bt1: Tensor) -> Tensor:
            return self._encode(audio_bth.flatten(1), mask_bt1)

        frames = np.array([len(array) for array in arrays])
        seconds, by_row = (frames * self.hop / self.rate).astype(np.float32), {}
        for rows in micro_batches(np.arange(len(arrays)), seconds, BATCH_SECONDS):
            audio_bth = padded([arrays[row] for row in rows], np.float32)
            short = max(0, self.min_frames - audio_bth.shape[1])
            audio = tensor_for(self.model, np.pad(audio_bth, ((0, 0), (0, short), (0, 0))))
            mask_bt = within(tensor_for(self.model, frames[rows]), audio.shape[1])
            codes_btq = in_pieces(encode, self.rate / self.hop, audio, mask_bt[..., None])
            for row, codes in zip(rows, codes_btq.cpu().numpy(), strict=True):
                by_row[row] = codes[: frames[row], : self.codebooks].astype(np.int16)
        return [by_row[row] for row in range(len(arrays))]

    def latents(self, codes_btq: Tensor) -> Tensor:
        codebooks_q = torch.arange(codes_btq.shape[2], device=codes_btq.device)
        return self.vectors()[codebooks_q, codes_btq].sum(2)

    @torch.no_grad()
    def samples(self, latent_td: Tensor) -> Samples:
        return self._decode(latent_td[None]).flatten().float().cpu().numpy()


class CoderBackend(AudioBackend[A, F]):
    """The backend of a family whose role is "codes": its models can tokenize audio for others."""

    @abstractmethod
    def coder(self, model: Any, shape: CodecShape, codebooks: int) -> Coder:
        """The tokenizer that uses the first `codebooks` codebooks of a loaded model."""


def load_coder(folder: Path, codebooks: int, device: str) -> Coder:
    """`folder` is one that `gather_codec` wrote."""
    shape = CodecShape.load(folder)
    if is_published(folder):
        return load_object(huggingface.LOAD_CODER)(folder, shape, codebooks, device)
    if not (folder / "model.yaml").exists():
        raise VoxloomError(f"{folder} has no model.yaml or config.json. {COPY_AGAIN}")
    backend = _coder_backend(folder)
    return backend.coder(backend.load(folder, device), shape, codebooks)


def gather_codec(source: Path, folder: Path) -> None:
    """Copy a codec into the results, so that later jobs do not need its source."""
    if (source / "model.yaml").exists():
        backend = _coder_backend(source)
        backend.load(source)  # damaged weights are reported at their source
        backend.spec.save(folder)
        shutil.copyfile(source / WEIGHTS, folder / WEIGHTS)
        shape = backend.spec.settings.family.codec_shape(backend.features, backend.arch)
        assert shape, 'a family whose role is "codes" must define codec_shape'
    elif (source / "codec.json").exists():
        # A model's own copy. Saving it again could change its bytes, and so its digest.
        shutil.copytree(source, folder, dirs_exist_ok=True)
        shape = CodecShape.load(folder)
    else:
        shape = load_object(huggingface.COPY_CODEC)(source, folder)
    replace(shape, digest=hashing.file_digest(folder / WEIGHTS)).save(folder)


def _coder_backend(folder: Path) -> CoderBackend[Any, Any]:
    backend = backend_for(ModelSpec.load(folder))
    if not isinstance(backend, CoderBackend):
        raise VoxloomError(f"{folder} holds a {backend.spec.settings.model}, not a codec.")
    return backend
