"""Run a model on a whole split."""

import logging
import os
import time
from collections.abc import Iterator

import torch

from voxloom.blueprint import Blueprint
from voxloom.corpus.cuts import FORMAT
from voxloom.files import Record, record_writer, write_json
from voxloom.prepare.shards import stored_cuts
from voxloom.recipes.recipe import recipe_for
from voxloom.stages.runner import Context
from voxloom.training import gpus

log = logging.getLogger(__name__)


def run(context: Context, name: str, split: str) -> None:
    project, paths = context.project, context.project.paths
    recipe = recipe_for(Blueprint.load(paths.model(name)))
    audio_seconds = 0.0

    def cuts() -> Iterator[Record]:
        nonlocal audio_seconds
        for cut in stored_cuts(project.stores_of(name, split)):
            audio_seconds += cut["duration"]
            yield cut

    torch.set_num_threads(context.threads)
    # Where trainings hold every GPU, the CPU is quicker than waiting.
    with gpus.claim(gpus.visible(), 1) as cards, record_writer(paths.decoded(name, split)) as write:
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(cards)
        device = "cuda" if cards and torch.cuda.is_available() else "cpu"
        model = recipe.load(paths.model(name), device)
        write({"format": FORMAT, **recipe.facts()})
        began = time.perf_counter()
        for record in recipe.decode(model, cuts(), project.experiments[name].decode):
            write(record)
        factor = (time.perf_counter() - began) / audio_seconds
    # Timings stay out of the scores, which are the same bytes on every run.
    speed = {"real_time_factor": factor, "device": device, "threads": context.threads}
    write_json(paths.speed(name, split), {"format": FORMAT, **speed, **recipe.facts()})
    log.info(
        'Experiment "%s", %s: decoded at a real-time factor of %.4f on %s.',
        name,
        split,
        factor,
        device,
    )
