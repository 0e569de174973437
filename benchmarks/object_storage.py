"""`snakemake prepare` with defaults, from the disk and from S3 with 20 ms added to each request.

MinIO and the relay that delays its requests run on the same cores.
"""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from corpora import DATA
from harness import machine, seconds_of
from voxloom.cli.projects import make_project

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import object_store

CORPORA = {"kathleen": ("table", "train.csv"), "librispeech": ("librispeech", "")}


def prepared(folder: Path, corpus: str, path: str) -> tuple[float, list[bytes]]:
    make_project(folder)
    config = {
        "corpora": {"c": {"format": CORPORA[corpus][0], "path": f"{path}/{CORPORA[corpus][1]}"}},
        "experiments": {"asr": {"model": "ctc", "corpus": "c", "size": "tiny"}},
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    command = [sys.executable, "-m", "snakemake", "prepare"]
    seconds = seconds_of(lambda: subprocess.run(command, cwd=folder, check=True, stdout=sys.stderr))
    return seconds, [file.read_bytes() for file in sorted(folder.rglob("*.h5"))]


def main(folder: Path) -> None:
    print("| corpus | disk, s | S3, s | times as long | requests | the same features |")
    print("|---|---:|---:|---:|---:|---|")
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    with object_store.running(folder) as store:
        os.environ |= store.variables
        for corpus in CORPORA:
            url, store.relay.delay, store.relay.requests = store.uploaded(DATA / corpus), 0.02, []
            there, fetched = prepared(folder / f"{corpus}-s3", corpus, url)
            here, read = prepared(folder / corpus, corpus, str(DATA / corpus))
            figures = (
                f"{here:.0f} | {there:.0f} | {there / here:.2f} | {len(store.relay.requests):,}"
            )
            print(f"| {corpus} | {figures} | {'yes' if read and read == fetched else 'NO'} |")
    print(f"\n{machine(len(os.sched_getaffinity(0)))}")


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        main(Path(name))
