"""A training on GPUs that are not here: what it would do to fit, its time and its cost."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from voxloom.config.cluster import Cluster
from voxloom.config.gpu_specs import GPU_SPECS, GpuSpec, find_gpu_spec
from voxloom.config.train import CHECKPOINTING, FREEZING, LORA, SHARDING
from voxloom.planning import roofline
from voxloom.planning.roofline import StepCost, StepEstimate
from voxloom.project.project import Project
from voxloom.training.job import TrainingJob
from voxloom.util.errors import VoxloomError, did_you_mean
from voxloom.util.files import Record

HERE = "here"  # in `--on`, this machine
CostWith = Callable[..., StepCost]  # from the names of any measures that save memory


class Candidate(NamedTuple):
    """Hardware that a training is projected to."""

    gpus: int
    name: str
    spec: GpuSpec
    price_per_gpu_hour: float
    on_a_node: int = roofline.GPUS_IN_A_NODE


def candidates_for(
    project: Project, name: str, asked: list[str] | None, cluster: Cluster | None
) -> Iterator[Candidate]:
    """Those `asked` for, or else the cluster's GPU node types."""
    specs, experiment = GPU_SPECS | project.config.cards, project.experiments[name]
    nodes = cluster.nodes if cluster else {}
    card_of = {key: find_gpu_spec(node.gpu_model or "", specs) for key, node in nodes.items()}
    known = [key for key in nodes if card_of[key]]
    for word in known if asked is None else asked:
        match = re.fullmatch(r"(?:([1-9]\d{0,3}) ?[xX×] ?)?(.+)", word.strip() or " ")
        assert match
        if not (card := card_of.get(match[2]) or find_gpu_spec(match[2], specs)):
            hint = did_you_mean(match[2], [*specs, *known, HERE])
            raise VoxloomError(f'"{word}" names no card. {hint} Add others under `cards:`.')
        gpus = int(match[1] or experiment.train_of(experiment.family.stages[0]).devices)
        named = [match[2]] if match[2] in known else known
        having = (nodes[key] for key in named if card_of[key] == card and nodes[key].gpus)
        prices = [(node.price_per_hour / node.gpus, node.gpus) for node in having]
        # Of the node types with this card, the cheapest that has a price.
        price, on_a_node = min(prices, key=lambda p: (not p[0], p[0]), default=(0, 0))
        price, on_a_node = price or specs[card].price_per_hour, on_a_node or roofline.GPUS_IN_A_NODE
        yield Candidate(gpus, card, specs[card], price, on_a_node)


def unknown_cards(project: Project, cluster: Cluster | None) -> Iterator[str]:
    specs = GPU_SPECS | project.config.cards
    for key, node in cluster.nodes.items() if cluster else ():
        if node.gpus and not find_gpu_spec(node.gpu_model or "", specs):
            cure = f'Add "{node.gpu_model}" under `cards:`' if node.gpu_model else "Name it"
            yield f'Node type "{key}" is left out, as its `gpu_model` is not known. {cure}.'


class _Fit(NamedTuple):
    measures: list[str]
    cost: StepCost
    shards: int
    step: StepEstimate
    fits: bool


def _fitted(on: Candidate, cost_with: CostWith, job: TrainingJob, is_half: bool) -> _Fit:
    """Takes measures as `training/memory_saving.py` would, until the longest utterance fits."""
    settings, longest = job.settings, float(job.train.seconds.max())
    may_change = settings.fit_memory and job.is_fine_tuned
    allowed = {
        CHECKPOINTING: settings.fit_memory and not settings.gradient_checkpointing,
        SHARDING: settings.shard == "auto" and on.gpus > 1,
        LORA: may_change and not settings.lora,
        FREEZING: may_change,
    }
    order = [measure for measure in allowed if allowed[measure]]
    for measures in (order[:number] for number in range(len(order) + 1)):
        asked = {True: on.gpus, "node": min(on.gpus, on.on_a_node)}.get(settings.shard, 1)
        shards = on.gpus if SHARDING in measures else asked
        cost = cost_with(*(measure for measure in measures if measure != SHARDING))
        step = roofline.estimate_step(
            cost, on.spec, on.gpus, job.mean_batch_seconds, is_half, shards
        )
        alone = roofline.estimate_step(cost, on.spec, on.gpus, on.gpus * longest, is_half, shards)
        if fits := alone.micro_batch_seconds >= 0.999 * longest:
            break
    return _Fit(measures, cost, shards, step, fits)


def projected(
    on: Candidate,
    cost_with: CostWith,
    job: TrainingJob,
    pace: Record | None,
    epoch_hours: float | None = None,
) -> Record:
    """`pace` is that of this training's own run, and `epoch_hours` what the user has seen."""
    per_epoch, is_half = job.sampler.steps_per_epoch, job.settings.precision not in ("fp32", "fp64")
    fit = _fitted(on, cost_with, job, is_half)
    seconds = [roofline.LOW * fit.step.seconds, roofline.HIGH * fit.step.seconds]
    real_epoch, is_measured = epoch_hours and 3600 * epoch_hours, False
    specs = GPU_SPECS | {on.name: on.spec}
    if pace and pace["devices"] == on.gpus and find_gpu_spec(pace["device"], specs) == on.name:
        seconds, is_measured = [pace["step_seconds"]] * 2, True
        real_epoch = real_epoch or seconds[0] * per_epoch
    notes = list(_notes(on, fit, job, is_half))
    if real_epoch:
        share = job.mean_batch_seconds / on.gpus
        notes.append(roofline.judge_pace(fit.step, per_epoch, share, real_epoch))
    price = on.gpus * on.price_per_gpu_hour / 3600
    return {
        "on": f"{on.gpus}x{on.name}",
        "kind": "measured" if is_measured else "projected",
        "measures": fit.measures,
        "micro_batch_seconds": fit.step.micro_batch_seconds,
        "memory_gb": fit.step.memory_gb,
        "epoch_seconds": [bound * per_epoch for bound in seconds],
        "train_seconds": [bound * job.steps for bound in seconds],
        "cost": [bound * job.steps * price for bound in seconds] if price else None,
        "notes": notes,
    }


def _notes(on: Candidate, fit: _Fit, job: TrainingJob, is_half: bool) -> Iterator[str]:
    if not fit.fits:
        yield "Its memory may not hold the longest utterance. Lower `filter.max_duration`."
    elif fit.measures:
        changes = ", which changes the result" * (fit.measures[-1] in (LORA, FREEZING))
        yield f"To fit, it would use {' and '.join(fit.measures)}{changes}."
    batch = job.mean_batch_seconds
    asked = fit.cost, on.spec, on.gpus, batch, is_half
    if fit.shards > 1 or (useful := roofline.useful_gpus(*asked)) == on.gpus:
        return
    note = (
        f"More GPUs do not help: each gets only {batch / on.gpus:,.0f} s of the batch, "
        f"and {useful} would be about as fast."
    )
    larger = roofline.batch_to_keep_busy(*asked)
    if larger and larger <= job.total_seconds / job.preset.budget.steps_per_epoch:
        rate = job.peak_rate * (larger / batch) ** 0.5  # the usual rule for Adam
        note += (
            f" They would with `batch_seconds: {larger:.0f}`; try `lr: {rate:.2g}` with that, and "
            "set `epochs` to keep the length."
        )
    elif larger:
        note += f" They would need batches of {larger:,.0f} s, too much for this corpus."
    yield note
