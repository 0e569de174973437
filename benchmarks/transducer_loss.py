"""Joiner and loss, forward and backward, at LibriSpeech shapes: pruned against torchaudio's full.

Each side runs in a new process, so that its peak memory is its own. Uses a GPU if there is one.
"""

import argparse
import multiprocessing
import resource
import statistics
import time
from collections.abc import Callable
from functools import partial

import psutil
import torch
from torch import Tensor, nn
from torchaudio.functional import rnnt_loss

from voxloom.models.transducer import Joiner
from voxloom.ops.transducer import pruned_rnnt_loss

VOCABULARY, WIDTH, FRAMES, TOKENS = 500, 512, 400, 90
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def make_step(side: str, size: int, frames: int, tokens: int) -> Callable[[], None]:
    torch.manual_seed(0)
    joiner = Joiner(WIDTH, WIDTH, VOCABULARY).to(DEVICE)
    simple_audio, simple_text = (nn.Linear(WIDTH, VOCABULARY, device=DEVICE) for _ in range(2))
    audio_btd = torch.randn(size, frames, WIDTH, device=DEVICE, requires_grad=True)
    text_bud = torch.randn(size, tokens + 1, WIDTH, device=DEVICE, requires_grad=True)
    tokens_bu = torch.randint(1, VOCABULARY, (size, tokens), device=DEVICE)
    shares_b = torch.linspace(1, 0.9, size)  # a bucketed batch
    frames_b, lengths_b = (frames * shares_b).long(), (tokens * shares_b).long()

    def loss() -> Tensor:
        audio_btj, text_buj = joiner.from_audio(audio_btd), joiner.from_text(text_bud)
        if side == "torchaudio":
            integers = (v.to(DEVICE, torch.int32) for v in (tokens_bu, frames_b, lengths_b))
            logits_btuv = joiner(audio_btj[:, :, None], text_buj[:, None])
            return rnnt_loss(logits_btuv, *integers, blank=0, reduction="sum")
        join = partial(joiner.in_band, audio_btj, text_buj)
        simple_b, pruned_b, _ = pruned_rnnt_loss(
            simple_audio(audio_btd), simple_text(text_bud), join, tokens_bu, frames_b, lengths_b
        )
        return (0.5 * simple_b + pruned_b).sum()

    def step() -> None:
        loss().backward()
        if DEVICE == "cuda":
            torch.cuda.synchronize()

    return step


def measure(side: str, size: int, repeats: int) -> tuple[float, float]:
    """The median seconds of a step, and the peak MB above what was held before the first."""
    make_step(side, 2, 20, 5)()  # libraries are loaded and kernels compiled
    step = make_step(side, size, FRAMES, TOKENS)
    on_gpu = DEVICE == "cuda"
    before = torch.cuda.memory_allocated() if on_gpu else psutil.Process().memory_info().rss
    seconds = []
    for _ in range(repeats + 1):
        began = time.perf_counter()
        step()
        seconds.append(time.perf_counter() - began)
    peak = torch.cuda.max_memory_allocated() if on_gpu else 1024 * resource.getrusage(0).ru_maxrss
    return statistics.median(seconds[1:]), (peak - before) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    results = {}
    for side in "torchaudio", "voxloom":
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            results[side] = pool.apply(measure, (side, options.batch, options.repeats))
    print(
        f"{options.batch} utterances, {DEVICE}, {torch.get_num_threads()} threads, "
        f"torch {torch.__version__}\n"
    )
    print("| loss | seconds a step | peak MB |\n|---|---:|---:|")
    for side, (seconds, megabytes) in results.items():
        print(f"| {side} | {seconds:.3f} | {megabytes:,.0f} |")
    time_ratio, memory_ratio = (
        theirs / ours for theirs, ours in zip(*results.values(), strict=True)
    )
    print(f"| ratio | {time_ratio:.1f} | {memory_ratio:.1f} |")


if __name__ == "__main__":
    main()
