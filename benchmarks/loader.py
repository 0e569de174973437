"""One rank's loader on a slow file system, beside reading one utterance at a time."""

import ctypes
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from voxloom.data.batches import ReadAhead, collate, padded
from voxloom.data.cuts import Cut, StoredFeatures
from voxloom.data.index import Index, IndexWriter
from voxloom.data.sampler import Sampler
from voxloom.launch.processes import ALLOCATOR

UTTERANCES, MEAN_FRAMES, BINS, TOKENS = 8192, 450, 80, 15
TIMED_SECONDS, USUAL_FILE_LIMIT = 4.0, 1024


class Case(NamedTuple):
    delay_ms: int
    archives: int
    share_seconds: int  # of one rank, in a step


CASES = [Case(5, 64, 600), Case(5, 64, 75), Case(5, 2048, 600), Case(1, 64, 600), Case(0, 64, 600)]


def write_corpus(folder: Path, archives: int) -> dict[str, StoredFeatures]:
    """Random filterbanks and their index. Returns where each utterance is."""
    draw, writer, places = np.random.default_rng(0), IndexWriter("float16"), {}
    lengths = draw.gamma(6, MEAN_FRAMES / 6, UTTERANCES).astype(int).tolist()
    noise = draw.normal(size=(UTTERANCES + max(lengths), BINS)).astype(np.float16)
    folder.mkdir()
    for number, frames in enumerate(lengths):
        with (path := folder / f"{number % archives}.bin").open("ab") as file:
            stored = StoredFeatures("random", frames, BINS, archive=str(path), offset=file.tell())
            file.write(noise[number : number + frames].tobytes())
        writer.add(Cut(str(number), frames / 100, "", features=stored), range(TOKENS))
        places[str(number)] = stored
    writer.save(folder, "train", folder, writer.speakers)
    return places


def measure(load: Callable[[int], object], index: Index, sampler: Sampler) -> list[float]:
    """Seconds of audio a second, from the first open on, and opens and reads for each utterance."""
    counters = [ctypes.c_long.in_dll(ctypes.CDLL(None), name) for name in ("opens", "reads")]
    before, began, step = [counter.value for counter in counters], time.perf_counter(), 0
    while (elapsed := time.perf_counter() - began) < TIMED_SECONDS:
        load(step := step + 1)
    calls = [counter.value - first for counter, first in zip(counters, before, strict=True)]
    rows = np.concatenate([sampler.rows(number) for number in range(1, step + 1)])
    assert calls[1] >= len(rows), "some reads were not delayed"
    return [float(index.seconds[rows].sum()) / elapsed, *(total / len(rows) for total in calls)]


def run_case(case: Case, folder: Path, places: dict[str, StoredFeatures]) -> str:
    index = Index(folder, "train", folder)
    sampler = Sampler(index.seconds, case.share_seconds, seed=0)

    def one_at_a_time(step: int) -> NDArray[Any]:
        stored = (places[index.name(row)] for row in sampler.rows(step))
        arrays = (np.fromfile(s.archive, "f2", s.frames * BINS, offset=s.offset) for s in stored)
        return padded([values.reshape(-1, BINS) for values in arrays], np.float16)

    def ours(step: int) -> NDArray[Any]:
        return collate(index, sampler.rows(step), 0, step).features_btm

    delay = ctypes.c_long.in_dll(ctypes.CDLL(None), "delay_ns")
    delay.value = case.delay_ms * 10**6
    plain_speed, *_ = measure(one_at_a_time, index, sampler)
    began, cpu_before = time.perf_counter(), time.process_time()
    speed, opens, _ = measure(ReadAhead(ours).take, index, sampler)
    cores = (time.process_time() - cpu_before) / (time.perf_counter() - began)
    delay.value = 0
    assert all(np.array_equal(ours(step), one_at_a_time(step)) for step in range(1, 6))
    return (
        f"| {case.delay_ms} ms | {case.archives:,} | {case.share_seconds} s | {plain_speed:,.0f} | "
        f"{speed:,.0f} | {speed / plain_speed:.1f} | {opens:.2f} | {cores:.2f} |"
    )


def main(folder: Path) -> None:
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (USUAL_FILE_LIMIT, hard_limit))
    corpora = {n: write_corpus(folder / str(n), n) for n in {case.archives for case in CASES}}
    print(
        "| delay | archives | share of a step | one at a time | Voxloom | ratio | opens a read | "
        "cores used |\n|" + "---:|" * 8
    )
    for case in CASES:
        print(run_case(case, folder / str(case.archives), corpora[case.archives]), flush=True)
    print(f"\nOn {os.cpu_count()} cores, at a load average of {os.getloadavg()[0]:.1f}.")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        main(Path(sys.argv[1]))
    else:
        with TemporaryDirectory() as name:
            library, source = f"{name}/slow_io.so", Path(__file__).with_name("slow_io.c")
            flags = "-shared", "-fPIC", "-fno-builtin"
            subprocess.run(["cc", *flags, "-o", library, source, "-ldl"], check=True)
            variables = ALLOCATOR | os.environ | {"LD_PRELOAD": library}
            subprocess.run([sys.executable, __file__, name], env=variables, check=True)
