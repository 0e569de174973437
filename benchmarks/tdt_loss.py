"""Parakeet's joiner and loss, forward and backward, on real speech: transformers' and ours."""

import os
import resource
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional as F
from transformers.loss import loss_tdt

from corpora import DATA
from harness import compare, median_seconds
from voxloom.ops.tdt import Joiner, tdt_loss

MODEL, UTTERANCES, DURATIONS = "nvidia/parakeet-tdt-0.6b-v3", 4, (0, 1, 2, 3, 4)


@torch.no_grad()
def write_inputs(path: str) -> None:
    """What the published model gives its joiner for the first clips of LJ Speech."""
    from torch.nn.utils.rnn import pad_sequence

    from voxloom.audio.samples import read_audio, resample
    from voxloom.families.backend import backend_for
    from voxloom.families.spec import ModelSpec
    from voxloom.project.loading import find_model

    backend = backend_for(ModelSpec.load(folder := find_model(MODEL)))
    model, lines = backend.load(folder), (DATA / "ljspeech/metadata.csv").read_text().splitlines()
    audio, texts = [], []
    for name, *_, text in (line.split("|") for line in lines[:UTTERANCES]):
        samples = resample(*read_audio(DATA / f"ljspeech/wavs/{name}.wav"), 16000)
        audio.append(model.from_audio(backend.encode(model, samples)))
        texts.append(torch.tensor(backend.spec.tokenizer.encode(text)))
    inputs = {"audio": pad_sequence(audio, True), "tokens": pad_sequence(texts, True)}
    inputs["text"] = model.predictor(F.pad(inputs["tokens"], (1, 0))).contiguous()
    for key, rows in ("frames", audio), ("lengths", texts):
        inputs[key] = torch.tensor(list(map(len, rows)))
    save_file(inputs | {"weight": model.joiner.weight, "bias": model.joiner.bias}, path)


def loss_of(side: str, inputs: dict[str, Tensor]) -> Tensor:
    audio, text, weight, bias = (inputs[key] for key in ("audio", "text", "weight", "bias"))
    targets = inputs["tokens"], inputs["frames"], inputs["lengths"]
    if side == "voxloom":
        return tdt_loss(audio, text, Joiner(F.relu, weight, bias, DURATIONS), *targets).sum()
    logits = F.linear(F.relu(audio[:, :, None] + text[:, None]), weight, bias)
    heads = logits[..., : -len(DURATIONS)], logits[..., -len(DURATIONS) :]
    return loss_tdt.tdt_loss(*heads, *targets, 0, list(DURATIONS), reduction="sum")


def measure(side: str) -> list[float]:
    """The median seconds of a step, the peak MB above what was held before it, and the loss."""
    inputs = {key: values.clone() for key, values in load_file(os.environ["INPUTS"]).items()}
    for values in inputs.values():
        values.requires_grad_(values.is_floating_point())
    few = {"audio": inputs["audio"][:, :2], "frames": inputs["frames"].clamp(max=2)}
    loss_of(side, inputs | few).backward()  # libraries are loaded and kernels compiled
    before = psutil.Process().memory_info().rss
    seconds = median_seconds(lambda: loss_of(side, inputs).backward(), repeats=3)
    peak = 1024 * resource.getrusage(0).ru_maxrss
    return [seconds, (peak - before) / 1e6, loss_of(side, inputs).item()]


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        if not sys.argv[1:]:
            os.environ["INPUTS"] = str(Path(folder, "inputs.safetensors"))
            if not (child := os.fork()):  # a side would inherit this process's peak memory
                write_inputs(os.environ["INPUTS"])
                os._exit(0)
            os.waitpid(child, 0)
        compare(measure, ["transformers", "voxloom"], ["seconds a step", "peak MB", "loss"])
