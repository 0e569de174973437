"""A project's results, written with no training, for what only reads them."""

import json
import random
from pathlib import Path

from voxloom.data.cuts import FORMAT, Cut, Recording
from voxloom.jobs import score
from voxloom.jobs.runner import Context
from voxloom.project.loading import load_project
from voxloom.util.files import record_writer, write_json, write_text, write_tsv

WORDS = [f"word{number}" for number in range(500)]


def project_with(table, experiments):
    """In the working directory. `table` has the rows of each split, as dicts with `seconds`."""
    for split, rows in table.items():
        header = [name for name in rows[0] if name != "seconds"]
        cells = ([f"{row['id']}.wav", *(row[name] for name in header)] for row in rows)
        write_tsv(Path(f"{split}.tsv"), ["audio", *header], cells)
    corpus = {"format": "table", "splits": {split: f"{split}.tsv" for split in table}}
    config = {"corpora": {"mine": corpus}, "experiments": experiments}
    write_text(Path("config.yaml"), json.dumps(config))
    project = load_project([Path("config.yaml")])
    for split, rows in table.items():
        with record_writer(project.paths.manifest("mine", split)) as write:
            for row in rows:
                write(_cut(row).to_record())
        sizes = {"utterances": len(rows), "hours": 1, "speakers": 1, "rejected": 0}
        write_json(project.paths.split_summary("mine", split), sizes)
    return project


def _cut(row):
    path, samples = Path(f"{row['id']}.wav").absolute(), round(16000 * row["seconds"])
    recording = Recording(row["id"], path, 16000, samples, 1)
    return Cut(
        row["id"], row["seconds"], row["text"], row["speaker"], "", row["id"], recording=recording
    )


def decode(project, name, split, rows, hypotheses):
    with record_writer(project.paths.decoded(name, split)) as write:
        for row, heard in zip(rows, hypotheses, strict=True):
            texts = {"reference": row["text"], "hypothesis": heard}
            write({"id": row["id"], "speaker": row["speaker"], **texts})
        write({"format": FORMAT})
    score.run(Context(project, Path(), 1), name, split)


def random_project(error_rates, utterances):
    """`error_rates` has each experiment's on valid and on test."""
    draw = random.Random(0)
    table = {
        split: [
            {"id": f"{split}-{number}", "text": " ".join(draw.choices(WORDS, k=12))}
            | {
                "speaker": f"s{number % 20}",
                "room": "ab"[number % 2],
                "seconds": draw.uniform(1, 12),
            }
            for number in range(utterances)
        ]
        for split in ("train", "valid", "test")
    }
    project = project_with(
        table,
        {
            name: {"model": "ctc", "corpus": "mine"} | {"seed": seed}
            for seed, name in enumerate(error_rates)
        },
    )
    for name, rates in error_rates.items():
        for split, rate in zip(("valid", "test"), rates, strict=True):
            heard = (
                " ".join(draw.choice(WORDS) if draw.random() < rate else word for word in said)
                for said in (row["text"].split() for row in table[split])
            )
            decode(project, name, split, table[split], heard)
        metrics = (
            {"step": step, "split": split, "loss": rates[0] + 100 / step, "lr": 1 / step}
            for step in range(100, 2000, 100)
            for split in ("train", "valid")
        )
        write_text(project.paths.run(name).metrics, "".join(f"{json.dumps(m)}\n" for m in metrics))
        write_json(project.paths.run(name).finished, {})
    return project
