"""Small models with random weights, drawn so that every layer matters and tokens are written."""

import functools
import string

import torch

from voxloom.blueprint import Blueprint
from voxloom.config.schema import Experiment
from voxloom.recipes.recipe import recipe_for
from voxloom.text.tokenizer import Tokenizer
from voxloom.training.checkpoints import save_tensors
from workspace import experiment


def recipe_of(model, vocabulary=12, **overrides):
    letters = ["▁", *string.ascii_lowercase, *map(str, range(vocabulary))]
    tokenizer = Tokenizer(["<blk>", "<unk>", *letters][:vocabulary])
    return recipe_for(Blueprint(Experiment(**experiment(model) | overrides), tokenizer, 5.0))


def randomized(model):
    generator = torch.Generator().manual_seed(0)
    for name, weight in model.named_parameters():
        if weight.ndim > 1:
            weight.data.normal_(std=weight[0].numel() ** -0.5, generator=generator)
        elif name.endswith("bias"):
            weight.data.normal_(std=0.1, generator=generator)
    model.encoder.frontend.mean.fill_(-6)
    model.encoder.frontend.deviation.fill_(4)
    return model.eval().requires_grad_(False)


@functools.cache
def untrained(model, vocabulary=12):
    return randomized(recipe_of(model, vocabulary).build())


def saved(model, folder):
    recipe_of(model).blueprint.save(folder)
    save_tensors(folder / "model.safetensors", untrained(model).state_dict(), {})
    return folder
