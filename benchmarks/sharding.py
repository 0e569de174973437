"""What a sharded rank holds, and how much of the communication an unsharded step hides.

Both use the real training step, on random weights and audio. The second part slows the loopback of
a network namespace of its own, so it needs root, `tc`, and two idle cores.
"""

import gc
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import torch
import torch.distributed as dist
from torch import Tensor, nn

from harness import TURNS, machine
from voxloom.data.batches import Batch, collate
from voxloom.families.backend import backend_for
from voxloom.planning.corpus_stats import of_hours
from voxloom.planning.synthetic_data import SyntheticData
from voxloom.project.loading import project_of
from voxloom.training.distributed import Ranks
from voxloom.training.gradients import Gradients
from voxloom.training.rank_status import Reporter
from voxloom.training.step import StepRunner
from voxloom.training.task import Task

MEGABITS = 1500  # for both directions together


def runner_of(folder: Path, ranks: Ranks, model: str, **train: object) -> StepRunner:
    """Every weight is trained."""
    train |= {"lr_scale": {"decoder.embed_tokens": 1}, "packing": 0, "fit_memory": False}
    tuned = {"pretrained": f"openai/{model}", "corpus": "c", "text": {"language": "en"}}
    corpora = {"c": {"format": "table", "path": "none.csv"}}
    config = {"output": folder, "corpora": corpora, "experiments": {"e": tuned | {"train": train}}}
    data = SyntheticData(project_of(config), "e", of_hours(0.1, 2), folder / "data")
    return StepRunner(data.job(""), backend_for(data.spec()).task("", 0), ranks, None, False)


def memory(folder: Path, ranks: Ranks) -> None:
    """Of every tensor that is alive between two steps, and of the whole process."""
    runner = runner_of(folder, ranks, "whisper-small", shard=True, batch_seconds=8)
    runner.step(1, False, False)
    gc.collect()
    tensors = (each for each in gc.get_objects() if type(each) in (Tensor, nn.Parameter))
    storages = {(stored := t.untyped_storage()).data_ptr(): stored.nbytes() for t in tensors}
    held = ranks.gather((sum(storages.values()), psutil.Process().memory_info().rss))
    if ranks.leads:
        print(*max(held))


class Loss(nn.Module):
    def __init__(self, task: Task) -> None:
        super().__init__()
        self.model, self._task = task.modules["model"], task

    def forward(self, batch: Batch) -> Tensor:
        return self._task.losses(batch, 1)["attention"]


def overlap(folder: Path, ranks: Ranks) -> None:
    """From a batch to its summed gradient. The update that follows is the same on every side."""
    runner, plain, theirs = (
        runner_of(folder / name, ranks, "whisper-tiny", shard=False, batch_seconds=64)
        for name in "abc"
    )
    rows = runner.job.share(1, ranks.rank, 2)
    batch = runner.task.with_extra(collate(runner.job.train, rows, 0, 1))
    counts = runner.task.counts(runner.job.train, rows, 1)
    alone = Gradients(plain.task, plain.precision)
    theirs.task.modules["model"].zero_grad()
    ddp = nn.parallel.DistributedDataParallel(Loss(theirs.task), gradient_as_bucket_view=True)

    def unsent() -> None:
        alone.clear()
        alone.add(batch, counts, 1)

    def sent_after() -> None:
        unsent()
        dist.all_reduce(alone.buffer)

    def by_ddp() -> None:
        ddp.zero_grad(set_to_none=False)
        ddp(batch).backward()
        torch.nn.utils.get_total_norm([w.grad for w in ddp.parameters() if w.grad is not None])

    def ours() -> None:
        runner.gradients.clear()
        with runner.gradients.last_micro_batch():
            runner.gradients.add(batch, counts, 1)
        runner.gradients.reduce()

    sides: dict[str, Callable[[], None]] = {"No communication": unsent}
    sides |= {"One sum after the backward pass": sent_after, "DDP": by_ddp, "Voxloom": ours}
    times: dict[str, list[float]] = {side: [] for side in sides}
    for _ in range(2 + TURNS):  # DDP orders its buckets anew after the first
        for side, step in sides.items():
            dist.barrier()
            began = time.perf_counter()
            step()
            dist.barrier()
            times[side].append(time.perf_counter() - began)
    if ranks.leads:
        least, most, *_ = medians = [statistics.median(each[2:]) for each in times.values()]
        print("| 2 processes | seconds | communication hidden |\n|---|---:|---:|")
        for side, seconds in zip(sides, medians, strict=True):
            hidden = f"{(most - seconds) / (most - least):.0%}" * (seconds != least)
            print(f"| {side} | {seconds:.2f} | {hidden} |")


def launched(part: str, ranks: int, before: tuple[str, ...] = ()) -> str:
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    command = [*before, *torchrun, "--standalone", "--local-addr=127.0.0.1", __file__, part]
    variables = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    return subprocess.check_output(command, env=variables, text=True)


def main() -> None:
    whole, sharded = (list(map(int, launched("memory", ranks).split())) for ranks in (1, 4))
    print("| whisper-small, GB | unsharded | a rank of 4 | share |\n|---|---:|---:|---:|")
    for name, one, part in zip(["Tensors", "The whole process"], whole, sharded, strict=True):
        print(f"| {name} | {one / 1e9:.2f} | {part / 1e9:.2f} | {part / one:.0%} |")
    print(f"\n{across_a_slow_link()}\n{machine(2)}")


def across_a_slow_link() -> str:
    from huggingface_hub import snapshot_download

    snapshot_download("openai/whisper-tiny", allow_patterns="*.json")  # it has no network later
    slow = f"tc qdisc add dev lo root tbf rate {MEGABITS}mbit burst 1mb latency 200ms"
    script = f'ip link set lo up && {slow} && HF_HUB_OFFLINE=1 exec "$@"'
    return launched("overlap", 2, ("unshare", "--net", "sh", "-c", script, "-"))


if __name__ == "__main__":
    if len(sys.argv) == 1:
        sys.exit(main())
    with TemporaryDirectory() as scratch:
        group = Ranks(Reporter(Path(scratch), int(os.environ["RANK"])), 600)
        {"memory": memory, "overlap": overlap}[sys.argv[1]](Path(scratch), group)
    sys.stdout.flush()
    os._exit(0)
