"""The outputs of a model's frozen lower layers, stored so that each is computed once.

An output is keyed by the layers' weights and by its input. Epochs, the candidates of a selection
and experiments with the same start all share it.
"""

import hashlib
import shutil
import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from voxloom.training.checkpoints import DamagedError, load_tensors, save_tensors

MAX_BYTES, MIN_FREE_BYTES = 20 * 10**9, 10 * 10**9  # beyond these, outputs are only computed


class LayerCache:
    """With no folder, it serves no layers."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder, self._digests = folder, WeakKeyDictionary[nn.Module, str]()
        self.seconds_saved = 0.0  # that the outputs which it has read took to compute

    def serves(self, layers: nn.Module) -> bool:
        """On a GPU, computing an output is quicker than reading it."""
        is_fixed = all(weight.is_cpu and not weight.requires_grad for weight in layers.parameters())
        return bool(self._folder) and is_fixed

    def outputs(
        self,
        layers: nn.Module,
        compute: Callable[[Tensor], Tensor],
        samples_bn: Tensor,
        sizes_b: Tensor,
        settings: object,
    ) -> tuple[Tensor, Tensor]:
        """(b, frames, width) and each utterance's frames. `settings` are all else that shapes them.

        Each is computed alone, so that its bytes do not depend on which batch came first.
        """
        assert self._folder
        if layers not in self._digests:
            self._digests[layers] = _digest(repr(settings), *layers.state_dict().values())
        precision = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")
        folder = self._folder / self._digests[layers]
        outputs = []
        for row, size in zip(samples_bn, sizes_b.tolist(), strict=True):
            path = folder / f"{_digest(str(precision), row[:size])}.safetensors"
            outputs.append(self._output(path, compute, row[:size]))
        return pad_sequence(outputs, batch_first=True), torch.tensor(list(map(len, outputs)))

    def _output(self, path: Path, compute: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
        try:
            tensors, about = load_tensors(path)
            self.seconds_saved += float(str(about["seconds"]))
            return tensors["output"]
        except (FileNotFoundError, DamagedError):
            began = time.perf_counter()
        with torch.no_grad():
            output = compute(values).contiguous()
        if output.nbytes <= self._room:
            self._room -= output.nbytes
            save_tensors(path, {"output": output}, {"seconds": time.perf_counter() - began})
        return output

    @cached_property
    def _room(self) -> int:
        assert self._folder
        self._folder.mkdir(parents=True, exist_ok=True)
        stored = sum(path.stat().st_size for path in self._folder.glob("*/[!.]*.safetensors"))
        return min(MAX_BYTES - stored, shutil.disk_usage(self._folder).free - MIN_FREE_BYTES)


def _digest(label: str, *tensors: Tensor) -> str:
    digest = hashlib.sha256(label.encode())
    for values in tensors:
        digest.update(values.contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()[:24]
