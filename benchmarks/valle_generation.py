"""The first codebook of 5 s of speech after a 3 s prompt, with `base`: cached against uncached."""

import torch

from harness import DEVICE, compare, seconds_of
from ours import base_recipe
from voxloom.families.valle.model import Continuation
from voxloom.families.valle.transformer import Span

TOKENS, PROMPT, FRAMES = 110, 3 * 75, 5 * 75
STRIDE = 25  # uncached steps share nothing, so the middle one of each 25 stands for them


def span(*shape: int) -> Span:
    values = torch.randint(50, (1, *shape), device=DEVICE)
    return Span(values, torch.tensor(shape[:1], device=DEVICE))


@torch.no_grad()
def measure(side: str) -> list[float]:
    model = base_recipe("valle", 50).task("ar", 1).modules["model"].to(DEVICE).eval()
    text, nothing = span(TOKENS), span(0, 1)
    model(text, nothing, span(1, 1))

    def cached() -> None:
        continuation = Continuation(model, text, nothing, span(PROMPT, 1), FRAMES)
        for _ in range(FRAMES - 1):
            continuation.append(continuation.logits_bk.argmax(1))

    def uncached() -> None:
        for generated in range(STRIDE // 2, FRAMES, STRIDE):
            model(text, nothing, span(PROMPT + generated, 1))

    return [seconds_of(cached) if side == "cached" else STRIDE * seconds_of(uncached)]


if __name__ == "__main__":
    compare(measure, ["uncached", "cached"], ["seconds"])
