"""How many spoiled transcripts `audit` finds, and how many of its suspects are spoiled.

Give a folder to keep the project in, and a second run need not transcribe again.
"""

import csv
import subprocess
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import soundfile
import yaml

from corpora import DATA
from voxloom.audio.samples import read_audio
from voxloom.cli.projects import make_project
from voxloom.config.corpus import Corpus
from voxloom.corpus.formats import read_rows
from voxloom.data.preprocess import trimmed

MODEL = "facebook/wav2vec2-base-960h"
KINDS = ("swapped", "shifted", "text cut off", "audio cut off", "duplicate")  # 1% of rows each
CORPORA = {
    "kathleen": ("table", ["kathleen/train.csv", "kathleen/test.csv"]),
    "speechocean762": ("kaldi", ["speechocean762/test"]),
}
FOR_TUNING = {
    "kathleen": ("table", ["kathleen/valid.csv"]),
    "speechocean762": ("kaldi", ["speechocean762/dev"]),
}


def spoiled(kind: str, places: list[str], folder: Path) -> dict[str, str]:
    """Writes all.csv, and returns the fault of each row that has one."""
    corpus = Corpus(format=kind, splits={"train": [(DATA / place).absolute() for place in places]})
    rows = [
        [str(index), source.audio, source.text, source.speaker]
        for index, source in enumerate(read_rows(corpus, "train"))
    ]
    texts, each = [row[2] for row in rows], max(2, round(len(rows) / 200) * 2)
    draw, faults = np.random.default_rng(0), {}
    # Shifted rows come in a run, and each has the next one's text.
    first = int(draw.integers(len(rows) - each - 1))
    chosen = {"shifted": list(range(first, first + each))}
    free = iter(
        [index for index in draw.permutation(len(rows)).tolist() if index not in chosen["shifted"]]
    )
    chosen |= {fault: [next(free) for _ in range(each)] for fault in KINDS if fault != "shifted"}
    folder.mkdir(parents=True, exist_ok=True)
    for fault, places_of_fault in chosen.items():
        for turn, index in enumerate(places_of_fault):
            row, kept = rows[index], draw.uniform(0.5, 0.8)
            samples, rate = read_audio(row[1])
            if fault in ("swapped", "shifted"):
                row[2] = texts[places_of_fault[turn ^ 1] if fault == "swapped" else index + 1]
                if row[2] == texts[index]:  # a prompt that was read twice
                    continue
            elif fault == "text cut off":
                row[2] = " ".join(row[2].split()[: max(1, int(kept * len(row[2].split())))])
            elif fault == "audio cut off":
                speech, row[1] = trimmed(samples, rate, 25), folder / f"{index}.wav"
                soundfile.write(row[1], speech[: int(kept * len(speech))], rate)
            else:
                rows.append(row := [f"{index}-again", folder / f"{index}.mp3", *row[2:]])
                soundfile.write(row[1], samples / 2, rate)
            faults[row[0]] = fault
    with (folder / "all.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([["id", "audio", "text", "speaker"], *rows])
    return faults


def main(folder: Path, corpora: dict[str, tuple[str, list[str]]]) -> None:
    if not folder.exists():
        make_project(folder)
    print(f"| corpus | spoiled | recall | precision | {' | '.join(KINDS)} |")
    print("|---|" + "---:|" * (3 + len(KINDS)))
    for name, given in corpora.items():
        faults = spoiled(*given, folder / name)
        corpus = {"format": "table", "path": f"{name}/all.csv", "holdout": 0, "shards": 1}
        config = {"corpora": {name: corpus | {"audit": {"model": MODEL}}}}
        (folder / "config.yaml").write_text(yaml.safe_dump(config))
        command = [sys.executable, "-m", "snakemake", "manifests"]
        subprocess.run(command, cwd=folder, stdout=sys.stderr, check=True)
        lines = (folder / "results/corpora" / name / "suspects.tsv").read_text().splitlines()
        suspects = [row["id"] for row in csv.DictReader(lines, delimiter="\t")]
        planted, found = (
            Counter(faults.values()),
            Counter(faults[suspect] for suspect in suspects if suspect in faults),
        )
        shares = f"{found.total() / len(faults):.1%} | {found.total() / len(suspects):.1%}"
        parts = " | ".join(f"{found[fault]} of {planted[fault]}" for fault in KINDS)
        print(f"| {name} | {len(faults)} | {shares} | {parts} |", flush=True)


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        where = Path(sys.argv[1] if sys.argv[1:] else temporary).absolute() / "project"
        main(where, FOR_TUNING if "--tuning" in sys.argv else CORPORA)
