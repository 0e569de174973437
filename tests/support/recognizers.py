"""Small recognisers with random weights, for every combination of head, encoder and streaming."""

import functools
import itertools
import string

from untrained import randomized
from voxloom.families.asr.encoder_table import ENCODERS
from voxloom.families.backend import backend_for
from voxloom.families.registry import family_named
from voxloom.families.spec import ModelSpec
from voxloom.project.schema import Experiment
from voxloom.text.tokenizer import Tokenizer
from voxloom.training.checkpoints import save_tensors
from workspace import SMALL_ZIPFORMER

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
