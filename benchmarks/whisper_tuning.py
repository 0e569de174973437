"""The time to the dev WER that one epoch of the usual `Seq2SeqTrainer` recipe reaches."""

import itertools
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import yaml

from corpora import DATA
from harness import PEERS_PYTHON, machine, seconds_of
from voxloom.audio.samples import read_audio
from voxloom.cli.projects import make_project
from voxloom.launch.processes import ALLOCATOR
from voxloom.project.loading import find_model
from voxloom.util.files import read_json

MODEL, CORPUS = "openai/whisper-tiny", (DATA / "speechocean762").absolute()
MOST_EPOCHS = 3
NO_VALIDATION = {"valid_seconds": 1, "save_every": 10_000, "blends": 1}  # as the peer has none
SHORT_AUDIO_ONLY = {"packing": 0, "restore_punctuation": False}  # as the peer trains
SPLITS = {"train": str(CORPUS / "train"), "valid": str(CORPUS / "dev")}


def usual_recipe(output: str) -> None:
    """Features first, then batches of 16 windows. Its usual rate, 1e-5 after 500 steps of warm-up,
    would hardly move in 74 steps, so it gets the peak rate that Voxloom uses."""
    import transformers

    folder = find_model(MODEL)
    processor = transformers.WhisperProcessor.from_pretrained(
        folder, language="en", task="transcribe"
    )
    model = transformers.WhisperForConditionalGeneration.from_pretrained(folder)
    model.generation_config.update(language="en", task="transcribe", forced_decoder_ids=None)
    audio, texts = (
        dict(line.split(maxsplit=1) for line in (CORPUS / "train" / name).read_text().splitlines())
        for name in ("wav.scp", "text")
    )
    rows = []
    for name, text in texts.items():
        samples, rate = read_audio(CORPUS / audio[name])
        features = processor(samples, sampling_rate=rate, return_tensors="pt").input_features[0]
        labels = processor.tokenizer(f" {text.lower()}", return_tensors="pt").input_ids[0, 1:]
        rows.append({"input_features": features, "labels": labels})

    def collate(batch: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
        labels = torch.nn.utils.rnn.pad_sequence([row["labels"] for row in batch], True, -100)
        return {
            "input_features": torch.stack([r["input_features"] for r in batch]),
            "labels": labels,
        }

    settings = transformers.Seq2SeqTrainingArguments(
        output,
        **{"per_device_train_batch_size": 16, "num_train_epochs": 1, "logging_steps": 5},
        **{"learning_rate": 1e-4, "warmup_steps": 7, "save_strategy": "no", "report_to": "none"},
    )
    transformers.Seq2SeqTrainer(model, settings, collate, rows).train()
    model.save_pretrained(output)
    processor.save_pretrained(output)


def main(folder: Path) -> None:
    def run(*command: str | Path) -> float:
        variables = ALLOCATOR | dict(os.environ)  # the peer gets what our trainer starts with
        return seconds_of(
            lambda: subprocess.run(
                command, cwd=folder, env=variables, stdout=sys.stderr, check=True
            )
        )

    def seconds_to_make(experiment: dict[str, Any], name: str, result: str) -> float:
        config = {
            "corpora": {"accents": {"format": "kaldi", "splits": SPLITS, "holdout": 0}},
            "experiments": {name: experiment | {"corpus": "accents", "text": {"language": "en"}}},
        }
        (folder / "config.yaml").write_text(yaml.safe_dump(config))
        return run(sys.executable, "-m", "snakemake", f"results/experiments/{name}/{result}")

    def wer_of(experiment: dict[str, Any], name: str) -> float:
        seconds_to_make(experiment, name, "eval/valid.json")
        return read_json(folder / "results/experiments" / name / "eval/valid.json")["wer"]

    find_model(MODEL)  # neither side pays for the download
    make_project(folder)
    peer_seconds = run(PEERS_PYTHON, Path(__file__).absolute(), "usual")
    ours, seconds, target = [], 0.0, None
    for epochs in itertools.takewhile(lambda n: n <= MOST_EPOCHS, itertools.count(1.5, 0.5)):
        experiment = {
            "pretrained": MODEL,
            "train": {"epochs": epochs, **SHORT_AUDIO_ONLY, **NO_VALIDATION},
        }
        seconds += seconds_to_make(
            experiment, "ours", "model/model.yaml"
        )  # it goes on from where it was
        ours.append((f"Voxloom, `epochs: {epochs:g}`", wer_of(experiment, "ours"), seconds))
        target = target or wer_of({"pretrained": "./usual", "train": False}, "usual")
        if ours[-1][1] <= target:
            break
    print("| | dev WER | minutes | share of the peer's time |\n|---|---:|---:|---:|")
    for name, wer, taken in ("`Seq2SeqTrainer`, one epoch", target, peer_seconds), *ours:
        print(f"| {name} | {wer:.1%} | {taken / 60:.1f} | {taken / peer_seconds:.2f} |")
    print(f"\n{machine()}")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        usual_recipe(sys.argv[1])
    elif not CORPUS.is_dir():
        sys.exit(f"This benchmark needs real speech: set VOXLOOM_DATA ({CORPUS} is no folder).")
    else:
        with TemporaryDirectory() as temporary:
            main(Path(temporary) / "project")
