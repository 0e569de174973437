"""The same filterbanks as `voxloom.audio.fbank`, for many utterances at once on a torch device."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from voxloom.audio.fbank.kernel import FLOOR, PREEMPHASIS
from voxloom.audio.samples import Samples
from voxloom.config.data import Features
from voxloom.data.features import Filterbanks

FRAMES_AT_ONCE = 100_000


class DeviceFilterbanks(Filterbanks):
    """Computes filterbanks on a GPU, many utterances at a time."""

    at_once = 128

    def __init__(self, settings: Features, device: str) -> None:
        super().__init__(settings)
        self._window = torch.tensor(self.fbank.window, device=device)
        self._filters = torch.tensor(self.fbank.filters.T.copy(), device=device)

    def each(self, samples: Samples) -> Samples:
        """Mirrored at each end, up to whole hops: so utterances can be laid end to end."""
        fbank = self.fbank
        hops = (len(samples) + fbank.hop // 2) // fbank.hop + self._spare_hops
        return np.pad(
            samples, (fbank.margin, hops * fbank.hop - fbank.margin - len(samples)), "symmetric"
        )

    @property
    def _spare_hops(self) -> int:
        return -(-self.fbank.size // self.hop)

    def together(self, arrays: list[NDArray[Any]]) -> list[NDArray[Any]]:
        fbank, made = self.fbank, []
        joined = torch.from_numpy(np.concatenate(arrays)).to(self._window.device)
        for windows in joined.unfold(0, fbank.size, fbank.hop).split(FRAMES_AT_ONCE):
            centred = windows - windows.mean(1, keepdim=True)
            emphasised = centred - float(PREEMPHASIS) * centred.roll(1, 1)  # the window starts at 0
            powers = torch.fft.rfft(emphasised * self._window, fbank.fft_size).abs().square()
            made.append((powers @ self._filters).clamp(min=float(FLOOR)).log().half())
        frames, ends = (
            torch.cat(made).cpu().numpy(),
            np.cumsum([len(a) // self.hop for a in arrays]),
        )
        return [
            frames[a : b - self._spare_hops] for a, b in zip([0, *ends[:-1]], ends, strict=True)
        ]
