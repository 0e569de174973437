"""The filterbanks of `voxloom.audio.fbank`, computed by torchaudio for many utterances at once."""

from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from voxloom.audio.fbank import HIGH_MARGIN_HZ, LOW_HZ
from voxloom.audio.samples import Samples
from voxloom.config.data import Features
from voxloom.data.features import Filterbanks
from voxloom.util.errors import VoxloomError

FRAMES_AT_ONCE = 100_000


class DeviceFilterbanks(Filterbanks):
    """Computes filterbanks on a GPU, with utterances laid end to end."""

    at_once = 128

    def __init__(self, settings: Features, device: str) -> None:
        super().__init__(settings)
        try:
            from torchaudio.compliance import kaldi
        except (ImportError, OSError, RuntimeError) as error:  # built for another torch or CUDA
            raise VoxloomError(
                "Features on a GPU need torchaudio, which does not import beside torch "
                f"{torch.__version__} ({' '.join(str(error).split())[:200]}). Install torch and "
                "torchaudio from the same index, or set `rules.features` in the profile's "
                "cluster.yaml to a node type with no GPUs."
            ) from None
        self._device, self._spare_hops = device, -(-self.fbank.size // self.hop)
        self._kaldi_fbank = partial(
            kaldi.fbank,
            sample_frequency=self.rate,
            num_mel_bins=settings.mel_bins,
            low_freq=LOW_HZ,
            high_freq=-HIGH_MARGIN_HZ,
        )

    def each(self, samples: Samples) -> Samples:
        """Mirrored at each end, up to whole hops, so that no window spans two utterances."""
        hops, margin = (len(samples) + self.hop // 2) // self.hop, self.fbank.margin
        length = (hops + self._spare_hops) * self.hop
        return np.pad(samples, (margin, length - margin - len(samples)), "symmetric")

    def together(self, arrays: list[NDArray[Any]]) -> list[NDArray[Any]]:
        joined_1n = torch.from_numpy(np.concatenate(arrays)).to(self._device)[None]
        size, stride = self.fbank.size, FRAMES_AT_ONCE * self.hop
        parts = [
            self._kaldi_fbank(joined_1n[:, first : first + stride + size - self.hop]).half()
            for first in range(0, joined_1n.shape[1] - size + 1, stride)
        ]
        frames = torch.cat(parts).cpu().numpy()
        ends = np.cumsum([len(samples) // self.hop for samples in arrays])
        starts = [0, *ends[:-1]]
        return [frames[a : b - self._spare_hops] for a, b in zip(starts, ends, strict=True)]
