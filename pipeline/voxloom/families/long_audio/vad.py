"""Voice activity detection with Silero's weights.

Silero's own module takes 32 ms a call. Only its LSTM depends on the order, so here the rest runs on
all windows at once, which is over ten times as fast.
"""

import importlib.util
from functools import cache
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from voxloom.audio.samples import Samples

RATE, WINDOW, CONTEXT = 16000, 512, 64  # in samples
_STRIDES = {"conv1": 1, "conv2": 2, "conv3": 2, "conv4": 1}


@cache
def _network() -> tuple[dict[str, Tensor], nn.LSTM]:
    package = importlib.util.find_spec("silero_vad")  # importing it would set torch's threads to 1
    assert package and package.origin
    weights = load_file(Path(package.origin).parent / "data" / "silero_vad_16k.safetensors")
    lstm = nn.LSTM(128, 128, device="meta")
    cell = {name: weights[f"lstm_cell.{name.removesuffix('_l0')}"] for name in lstm.state_dict()}
    lstm.load_state_dict(cell, assign=True)
    return weights, lstm.eval()


class VoiceDetector:
    """Follows one recording at 16 kHz."""

    def __init__(self) -> None:
        self._buffer = np.zeros(CONTEXT, np.float32)
        self._state: tuple[Tensor, Tensor] | None = None

    @torch.inference_mode()
    def accept(self, samples: Samples) -> NDArray[np.float32]:
        """The probability of speech in each window that is now complete."""
        audio = np.concatenate([self._buffer, samples], dtype=np.float32)
        count = (len(audio) - CONTEXT) // WINDOW
        self._buffer = audio[count * WINDOW :]
        if not count:
            return np.zeros(0, np.float32)
        weights, lstm = _network()
        windows_wn = torch.from_numpy(audio).unfold(0, CONTEXT + WINDOW, WINDOW)
        frames_wtn = F.pad(windows_wn, (0, CONTEXT), "reflect").unfold(1, 256, 128)
        real, imaginary = F.linear(frames_wtn, weights["stft_conv.weight"][:, 0]).chunk(2, 2)
        hidden_wdt = torch.hypot(real, imaginary).mT
        for name, stride in _STRIDES.items():
            layer = weights[f"{name}.weight"], weights[f"{name}.bias"]
            hidden_wdt = F.conv1d(hidden_wdt, *layer, stride, padding=1).relu()
        hidden_w1d, self._state = lstm(hidden_wdt.mT, self._state)
        output = weights["final_conv.weight"][..., 0], weights["final_conv.bias"]
        return F.linear(hidden_w1d.relu(), *output).sigmoid().flatten().numpy()
