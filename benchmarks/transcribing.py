"""`voxloom transcribe` and faster-whisper's batched int8 pipeline, on four LibriVox chapters.

Each is a whole process with word times, greedy search and the language named.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

MODEL, TURNS = "openai/whisper-tiny", 3


def peer(folder: str, *recordings: str) -> None:
    from faster_whisper import BatchedInferencePipeline, WhisperModel

    threads = len(os.sched_getaffinity(0))
    pipeline = BatchedInferencePipeline(WhisperModel(folder, "cpu", cpu_threads=threads))
    for path in recordings:
        segments, _ = pipeline.transcribe(path, "en", beam_size=1, word_timestamps=True)
        print(json.dumps({"path": path, "text": "".join(segment.text for segment in segments)}))


def wer_of(output: str) -> float:
    """The chapters open and close with announcements, which their text lacks."""
    from voxloom.config.text import Text
    from voxloom.scoring.error_rates import word_error_rate
    from voxloom.scoring.written_form import Transcripts
    from voxloom.text.normalize import Normalizer

    scored, rows = Normalizer(Text(rules=2)).scored, map(json.loads, output.splitlines())
    pairs = ((Path(row["path"]).with_suffix(".txt").read_text(), row["text"]) for row in rows)
    return word_error_rate([Transcripts(scored(said), scored(text), "en") for said, text in pairs])


def print_table(seconds: dict[str, float], outputs: dict[str, str]) -> None:
    from harness import machine

    print("| | WER | seconds | times ours |\n|---|---:|---:|---:|")
    for side, taken in seconds.items():
        ratio = taken / seconds["Voxloom"]
        print(f"| {side} | {wer_of(outputs[side]):.1%} | {taken:.1f} | {ratio:.2f} |")
    print(f"\n{machine(len(os.sched_getaffinity(0)))}")


def main(folder: str) -> None:
    from corpora import DATA
    from voxloom.launch.processes import ALLOCATOR

    if not (chapters := sorted(DATA.glob("librivox/*.mp3"))):
        sys.exit(f"This benchmark needs real speech: set VOXLOOM_DATA ({DATA} has no librivox).")
    voxloom = [sys.executable, "-m", "voxloom"]
    export = "export", MODEL, "--to", "faster-whisper", "--int8", "--output", folder
    subprocess.run([*voxloom, *export], check=True, stdout=subprocess.DEVNULL)
    theirs = [sys.executable, __file__, folder, *chapters]
    ours = [*voxloom, "transcribe", MODEL, *chapters, "--language", "en", "--format", "json"]
    # `transcribe` tells glibc to keep freed memory, so the peer is also timed with that.
    kept = {"MALLOC_MMAP_MAX_": "0", "MALLOC_ARENA_MAX": "1"}
    kept["MALLOC_TRIM_THRESHOLD_"] = ALLOCATOR["MALLOC_TRIM_THRESHOLD_"]
    sides = {
        "faster-whisper": (theirs, {}),
        "faster-whisper, with our allocator settings": (theirs, kept),
        "Voxloom": (ours, {}),
    }
    times, outputs = {side: list[float]() for side in sides}, dict[str, str]()
    for _ in range(int(os.environ.get("TURNS", TURNS))):
        for side, (command, variables) in sides.items():
            began = time.perf_counter()
            outputs[side] = subprocess.check_output(command, env=os.environ | variables, text=True)
            times[side].append(time.perf_counter() - began)
    print_table({side: statistics.median(values) for side, values in times.items()}, outputs)


if __name__ == "__main__":
    if sys.argv[1:]:
        peer(*sys.argv[1:])
    else:
        with TemporaryDirectory() as temporary:
            main(temporary)
