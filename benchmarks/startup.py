"""The CPU time of a small run, which is mostly start-up, beside that of the release before.

Each side makes a project and takes four steps of `ctc` on the sample, from raw files to the report.
Every process is counted. A first turn, which is not, compiles the bytecode and numba's kernels.
"""

import ctypes
import io
import os
import statistics
import subprocess
import sys
import tarfile
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from harness import TURNS, _print_table

ROOT, RELEASE = Path(__file__).resolve().parent.parent, "d6a4378"
EXPERIMENT = {"model": "ctc", "size": "tiny", "corpus": "sample", "train": {"steps": 4}}
PR_SET_CHILD_SUBREAPER = 36


def cpu_seconds(code: Path, caches: Path) -> float:
    folders = str(code / "pipeline"), os.environ.get("PYTHONPATH")
    variables = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, folders)),
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": str(caches / "bytecode"),
        "NUMBA_CACHE_DIR": str(caches / "numba"),
    }
    before = os.times()
    with TemporaryDirectory() as folder:

        def run(*command: str) -> None:
            done = subprocess.run(
                [sys.executable, "-m", *command], cwd=folder, env=variables, capture_output=True
            )
            assert done.returncode == 0, done.stderr.decode()

        run("voxloom", "init", ".")
        config = Path(folder, "config.yaml")
        demo = yaml.safe_load(config.read_text())
        config.write_text(yaml.safe_dump(demo | {"experiments": {"asr": EXPERIMENT}}))
        run("snakemake")
        assert Path(folder, "results", "report.html").exists()
        with suppress(ChildProcessError):
            while True:
                os.wait()
    after = os.times()
    return (
        after.children_user + after.children_system - before.children_user - before.children_system
    )


def main() -> None:
    # So that a process that outlives its parent is waited for here, and counted.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    with TemporaryDirectory() as scratch:
        sides = {f"Voxloom at {RELEASE}": Path(scratch, RELEASE), "Voxloom": ROOT}
        packed = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
            archive.extractall(Path(scratch, RELEASE), filter="data")
        turns = [
            {side: cpu_seconds(code, Path(scratch)) for side, code in sides.items()}
            for _ in range(1 + TURNS)
        ]
    medians = {side: [statistics.median(turn[side] for turn in turns[1:])] for side in sides}
    _print_table(medians, ["CPU seconds"])


if __name__ == "__main__":
    main()
