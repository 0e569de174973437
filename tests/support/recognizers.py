"""Small recognisers with random weights, for every combination of head, encoder and streaming."""

import functools
import itertools
import string

import numpy as np
import pytest
import torch

from support.untrained import randomized
from support.workspace import SAMPLE, SMALL_ZIPFORMER
from voxloom.audio.fbank import Fbank
from voxloom.audio.samples import read_audio
from voxloom.families.asr.encoder_table import ENCODERS
from voxloom.families.backend import backend_for
from voxloom.families.registry import family_named
from voxloom.families.spec import ModelSpec
from voxloom.project.schema import Experiment
from voxloom.text.tokenizers.base import Tokenizer
from voxloom.training.checkpoints import save_tensors

CHOICES = {
    family_named(model, encoder, streaming).label: {
        "model": model,
        "encoder": encoder,
        "streaming": streaming,
    }
    for model, encoder, streaming in itertools.product(
        ["ctc", "transducer"], ENCODERS, [False, True]
    )
}
STREAMING = [label for label, choice in CHOICES.items() if choice["streaming"]]
SMALL = {"layers": 2, "width": 32, "feed_forward": 48, "channels": 8, "spec_augment": {"start": 0}}


def small_arch(label):
    return SMALL_ZIPFORMER if "zipformer" in label else SMALL


def small_backend(label, decode=None, **arch):
    settings = Experiment(
        **CHOICES[label], corpus="digits", arch=small_arch(label) | arch, decode=decode
    )
    tokenizer = Tokenizer(["<blk>", "<unk>", "▁", *string.ascii_lowercase[:9]])
    return backend_for(ModelSpec(settings, tokenizer, 5.0))


@functools.cache
def small_model(label):
    return randomized(small_backend(label).build())


def save_small(label, folder):
    small_backend(label).spec.save(folder)
    save_tensors(folder / "model.safetensors", small_model(label).state_dict(), {})
    return folder


TAIL_SECONDS = 0.6


def sherpa_transcripts(folder, files, streams=False, kind=".onnx"):
    sherpa_onnx = pytest.importorskip("sherpa_onnx")
    loader = sherpa_onnx.OnlineRecognizer if streams else sherpa_onnx.OfflineRecognizer
    parts = {path.name.removesuffix(kind): str(path) for path in folder.glob(f"*{kind}")}
    parts = {name: part for name, part in parts.items() if "." not in name}
    ctc = "from_zipformer2_ctc" if streams else "from_zipformer_ctc"
    load = getattr(loader, ctc if "model" in parts else "from_transducer")
    recognizer = load(tokens=str(folder / "tokens.txt"), **parts)
    every = [recognizer.create_stream() for _ in files]
    for stream, file in zip(every, files, strict=True):
        samples, rate = read_audio(file)
        stream.accept_waveform(rate, np.pad(samples, (0, streams * round(TAIL_SECONDS * rate))))
    if not streams:
        recognizer.decode_streams(every)
        return [stream.result for stream in every]
    while ready := list(filter(recognizer.is_ready, every)):
        recognizer.decode_streams(ready)
    return list(map(recognizer.get_result_all, every))


def save_talkative(label, folder):
    """A random CTC head may prefer one token whatever it hears, so its mean output is taken off."""
    save_small(label, folder)
    if CHOICES[label]["model"] == "ctc":
        model = small_model(label)
        fbank_tm = torch.from_numpy(Fbank(16000, 80)(read_audio(SAMPLE / "audio/test-000.opus")[0]))
        hidden_bsd, _ = model.encoder(fbank_tm[None], torch.tensor([len(fbank_tm)]))
        bias = model.ctc.bias - model.log_probs(hidden_bsd)[0].mean(0)
        bias[1] = -100  # sherpa-onnx would write "<unk>"
        save_tensors(folder / "model.safetensors", model.state_dict() | {"ctc.bias": bias}, {})
    return folder
