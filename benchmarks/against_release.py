"""Training steps and preparation against an earlier release, which is taken from git.

Usage: python benchmarks/against_release.py [COMMIT]

Each side runs its own `benchmarks/`, on one thread. They take turns, and the time is the CPU's.
"""

import os
import statistics
import subprocess
import sys
import tarfile
from io import BytesIO
from pathlib import Path
from subprocess import PIPE
from tempfile import TemporaryDirectory

from corpora import DATA
from harness import machine
from voxloom.launch.processes import ALLOCATOR

RELEASE, TURNS = "d6a4378", 5
ROOT = Path(__file__).absolute().parents[1]
JOBS = {
    "`ctc` step, with a Conformer": "import conformer_step as c, ours; "
    "job = ours.training_step(ours.base_recipe('ctc', c.VOCABULARY), "
    "c.FBANK.half().numpy(), c.TEXT.numpy())",
    "Zipformer step": "import zipformer_step; job = zipformer_step.voxloom()",
    "VITS step": "import vits_step; job = vits_step.voxloom()",
    "preparation": "import preparation as p; p.CORES = 1; job = p.prepared(p.ours)",
}
TIMER = """
import sys, time
for _ in sys.stdin:
    began = time.process_time()
    job()
    print("seconds", time.process_time() - began, flush=True)
"""


def start(root: Path, setup: str) -> subprocess.Popen[str]:
    variables = os.environ | ALLOCATOR | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    variables |= {"PYTHONPATH": str(root / "pipeline"), "VOXLOOM_DATA": str(DATA.absolute())}
    command, folder = [sys.executable, "-c", setup + TIMER], root / "benchmarks"
    return subprocess.Popen(command, cwd=folder, env=variables, stdin=PIPE, stdout=PIPE, text=True)


def take_turn(side: subprocess.Popen[str]) -> float:
    print(file=side.stdin, flush=True)
    for line in side.stdout or ():
        if line.startswith("seconds "):
            return float(line.split()[1])
    sys.exit("A side failed; its error is above.")


def main(release: str) -> None:
    command = ["git", "archive", release, "pipeline", "benchmarks"]
    packed = subprocess.run(command, cwd=ROOT, stdout=PIPE)
    if packed.returncode:
        sys.exit(f"This benchmark needs a git checkout with {release} in its history.")
    print(f"| CPU seconds | {release} | now | ratio |\n|---|---:|---:|---:|")
    with TemporaryDirectory() as folder, tarfile.open(fileobj=BytesIO(packed.stdout)) as archive:
        archive.extractall(folder, filter="data")
        for name, setup in JOBS.items():
            with start(Path(folder), setup) as old, start(ROOT, setup) as new:
                # The first turn allocates and compiles.
                _, *turns = [(take_turn(old), take_turn(new)) for _ in range(1 + TURNS)]
            before, now = map(statistics.median, zip(*turns, strict=True))
            print(f"| {name} | {before:.2f} | {now:.2f} | {now / before:.2f} |", flush=True)
    print(f"\n{machine(cores=1)}")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else RELEASE)
