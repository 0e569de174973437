"""Small models with random weights, drawn so that every layer matters and tokens are written."""

import functools
import string

import torch

from support.workspace import SAMPLE, experiment
from voxloom.audio.samples import read_audio, resample
from voxloom.families.audio_tokenizer import gather_codec
from voxloom.families.backend import backend_for
from voxloom.families.base import CodecShape
from voxloom.families.spec import ModelSpec
from voxloom.project.schema import Experiment
from voxloom.text.tokenizers.base import Tokenizer
from voxloom.text.tokenizers.phonemes import train_phoneme_tokenizer
from voxloom.training.checkpoints import save_tensors

KNOWN_TEXT = "One, two. 你好 three!"


def backend_of(model, vocabulary=12, **overrides):
    letters = ["▁", *string.ascii_lowercase, *map(str, range(vocabulary))]
    tokenizer = Tokenizer(["<blk>", "<unk>", *letters][:vocabulary])
    settings = Experiment(**experiment(model) | overrides)
    if settings.tokens.are_sounds:
        tokenizer = train_phoneme_tokenizer([(KNOWN_TEXT, "")], settings.tokens, None)
    speakers = ("ann", "bo") if model == "vits" else ()
    codec = CodecShape(8000, 256, 3, 32, "") if model == "valle" else None
    return backend_for(ModelSpec(settings, tokenizer, 5.0, speakers, codec))


def randomized(model):
    generator = torch.Generator().manual_seed(0)
    for name, weight in model.named_parameters():
        if weight.ndim > 1:
            weight.data.normal_(std=weight[0].numel() ** -0.5, generator=generator)
        elif name.endswith("log_scale") and not weight.ndim:  # or attention magnifies rounding
            weight.data.fill_(-0.5)
        elif name.endswith("bias"):
            weight.data.normal_(std=0.1, generator=generator)
    for name, values in model.named_buffers():
        if name.endswith(("frontend.mean", "frontend.deviation")):
            values.fill_(-6 if name.endswith("mean") else 4)
        elif name.endswith("codes_qkd"):  # fitted to some speech, or a few codes would take all
            audio = torch.tensor(
                resample(*read_audio(SAMPLE / "audio/train-000.opus"), 8000)[:12288]
            )
            mask = torch.ones(1, len(audio) // 256, 1)
            latents = model.latents(audio[None, : mask.shape[1] * 256], mask).detach()
            values.normal_(std=0.1, generator=generator)
            for step in range(30):
                statistics = model.quantizer(latents, mask, torch.tensor([1])).statistics
                model.quantizer.update_codebooks(statistics, 0.5, step)
    return model.eval().requires_grad_(False)


@functools.cache
def untrained(model, vocabulary=12):
    return randomized(backend_of(model, vocabulary).build())


def saved(model, folder):
    backend_of(model).spec.save(folder)
    save_tensors(folder / "model.safetensors", untrained(model).state_dict(), {})
    if model == "valle":
        gather_codec(saved("codec", folder.parent / "its codec"), folder / "codec")
        CodecShape.load(folder / "codec").save(folder)
    return folder
