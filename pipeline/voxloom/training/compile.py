"""`train.compile`: a task's repeated blocks through `torch.compile`.

Blocks are compiled with symbolic sizes, so all layers and all batch shapes share a few
compilations, where static sizes would need one for each shape.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import nn

BACKEND = "inductor"
DYNAMO_SETTINGS = {
    # Blocks of one class share the limit, and past it they would run uncompiled. torch's is 8.
    "recompile_limit": 64,
    # A float such as a dropout rate would become an input on the CPU, which CUDA graphs refuse.
    "specialize_float": True,
}
INDUCTOR_OPTIONS: dict[str, Any] = {
    "layout_optimization": False,  # it fails on symbolic sizes, and ours are channels-last already
}


@cache
def _keep_convolutions_symbolic() -> None:
    """Have Inductor call torch's own backward pass of a convolution, as it does in torch 2.11.

    Its lowering in 2.14 guards on the strides, and so compiles a block again for each length.
    """
    from torch._inductor import lowering

    backward = torch.ops.aten.convolution_backward
    lowering.make_fallback(backward, lowering.constrain_to_fx_strides, warn=False)


class Compiler:
    """Runs blocks compiled inside `active`. Elsewhere, as in validation, they run eagerly."""

    def __init__(self, blocks: list[nn.Module], on_work: Callable[[], None]) -> None:
        """`on_work` is called at each compilation, to show that the process has not stalled."""
        self._blocks = list(dict.fromkeys(blocks))  # a shared layer may be listed twice
        self._forwards = [
            torch.compile(block.forward, backend=BACKEND, dynamic=True, options=INDUCTOR_OPTIONS)
            for block in self._blocks
        ]
        torch._dynamo.callback.on_compile_start(lambda *_: on_work())

    @contextmanager
    def active(self) -> Iterator[None]:
        """Enclose one micro-batch's forward and backward passes."""
        from torch.fx.experimental import _config as shape_config  # imports the compiler

        if BACKEND == "inductor":
            _keep_convolutions_symbolic()
        # A block has a `forward` of its own under gradient checkpointing.
        before = [vars(block).get("forward") for block in self._blocks]
        for block, forward in zip(self._blocks, self._forwards, strict=True):
            vars(block)["forward"] = forward
        try:
            with (
                torch._dynamo.config.patch(DYNAMO_SETTINGS),
                # Sizes that are equal by chance in the first batch would be taken for one size.
                shape_config.patch(use_duck_shape=False),  # type: ignore[attr-defined]
                # With several modules, the first backward pass must leave its buffers intact.
                torch._functorch.config.patch(donated_buffer=False),
            ):
                yield
        finally:
            for block, earlier in zip(self._blocks, before, strict=True):
                del vars(block)["forward"]
                if earlier:
                    vars(block)["forward"] = earlier
