"""`voxloom plan`: how long, how much memory and disk, and at what cost?"""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from rich.markup import escape
from rich.table import Table

from voxloom.config.cluster import Cluster
from voxloom.config.data import Copy, Reverb
from voxloom.config.feature_stores import audio_files
from voxloom.families.base import Phase
from voxloom.launch import fork_server
from voxloom.planning import roofline
from voxloom.planning.corpus_stats import CorpusSampler, of_hours
from voxloom.planning.projection import HERE, Candidate, candidates_for, projected, unknown_cards
from voxloom.planning.roofline import StepCost
from voxloom.planning.synthetic_data import SyntheticData
from voxloom.planning.timing_run import time_training
from voxloom.project.loading import find_model
from voxloom.project.project import Project
from voxloom.project.runs import own_pace
from voxloom.training.job import TrainingJob
from voxloom.util.errors import VoxloomError, duration
from voxloom.util.files import Record, free_bytes, remove

INDEX_BYTES, MANIFEST_BYTES, METRICS_ROW_BYTES, PLOT_BYTES = 130, 250, 800, 20_000
TIMED_SECONDS, REPEATS = 6.0, 4  # of audio, for each copy
# Cores that augmenting may take for each device. On a CPU it takes them from the training itself.
SPARE_CORES = {"cpu": 0.1, "gpu": 2.0}
FORWARD_SHARE = 1 / 3  # of a training step
MOST_OF_THE_DISK = 0.5  # of what is free, that stored copies should take


@dataclass
class Question:
    """The options of `voxloom plan`."""

    hours: float | None = None  # of train before its copies, in place of the corpora
    on: list[str] = field(default_factory=list)  # such as 2x3090
    epoch_hours: float | None = None  # what a real epoch took there
    cluster: Cluster | None = None

    @property
    def times_this_machine(self) -> bool:
        return not self.on or HERE in self.on


def plan(project: Project, question: Question) -> Record:
    asked = [name for name in question.on if name != HERE] if question.on else None
    # First, so that a name that is no GPU's is refused at once.
    candidates = {
        name: list(candidates_for(project, name, asked, question.cluster))
        for name in project.trained
    }
    shared: dict[object, float] = {}  # bytes of what experiments may share
    experiments: dict[str, Record] = {}
    if question.times_this_machine and (first := next(iter(project.trained), None)):
        # As in a real run; and it loads while the corpora are read.
        fork_server.start("rank", project.experiments[first].model)
    with TemporaryDirectory() as scratch:
        sampler = CorpusSampler(project, Path(scratch, "+audio"), not question.times_this_machine)
        for name in project.trained:
            if (twin := project.same_training(name)[0]) != name:
                experiments[name] = experiments[twin] | {"shares_training_with": twin}
                continue
            stats = of_hours(question.hours) if question.hours else sampler.stats_of(name)
            data = SyntheticData(project, name, stats, Path(scratch, name))
            if not data.utterances["train"]:
                raise VoxloomError(f'Experiment "{name}": the filters leave nothing to train on.')
            stages = data.experiment.family.stages
            trainings = {
                stage or "train": _training(project, data, stage, candidates[name], question)
                for stage in stages
            }
            hours, needed = data.full_job(stages[0]).hours, data.experiment.preset.budget
            prepared = dict(_prepared_bytes(project, data))
            run_bytes = sum(training["disk_bytes"] for training in trainings.values())
            shared |= prepared | {name: run_bytes}
            experiments[name] = {
                "hours": hours,
                "notes": [
                    *_too_little(hours / len(data.speeds), needed.hours_for_a_gain),
                    *filter(None, (data.full_job(stage).shortened for stage in stages)),
                ],
                "size": project.experiments[name].size,
                "utterances": round(data.utterances["train"]),
                "disk_bytes": round(run_bytes + sum(prepared.values())),
                "train_seconds": sum(training["train_seconds"] for training in trainings.values()),
                "trainings": trainings,
                "augmentation": _augmentation_advice(data, trainings, project.paths.output),
            }
            remove(Path(scratch, name))
    return {
        "experiments": experiments,
        "only_scored": [name for name in project.experiments if name not in project.trained],
        "notes": [] if question.on else list(unknown_cards(project, question.cluster)),
        "in_all": _in_all([e for e in experiments.values() if "shares_training_with" not in e]),
        "disk_bytes": round(sum(shared.values())),
    }


def _too_little(hours: float, needed: float) -> list[str]:
    if hours >= needed:
        return []
    return [
        f"{duration(3600 * hours)} of audio is too little to expect a gain, which takes about "
        f"{duration(3600 * needed)}. If there is none, the starting model is saved as it is."
    ]


def _in_all(experiments: list[Record]) -> Record:
    """The time and cost of all trainings, one after another, on each kind of hardware."""
    trainings = [training for each in experiments for training in each["trainings"].values()]
    totals = []
    for rows in zip(*(training["candidates"] for training in trainings), strict=True):
        total: Record = {"on": " and ".join(dict.fromkeys(row["on"] for row in rows))}
        for key in "train_seconds", "cost":
            ranges = [row[key] for row in rows]
            total[key] = list(map(sum, zip(*ranges, strict=True))) if all(ranges) else None
        totals.append(total)
    is_timed = all(training["kind"] == "timed" for training in trainings)
    here = sum(training["train_seconds"] for training in trainings) if is_timed else None
    return {"trainings": len(trainings), "seconds_here": here, "candidates": totals}


def _prepared_bytes(project: Project, data: SyntheticData) -> Iterator[tuple[object, float]]:
    name = data.name
    for split in project.stored_splits(name):
        stores = project.stores_of(name, split)
        is_online = split == "train" and data.experiment.augment_on_the_fly
        width = stores[0].features.shape[1] if is_online else 0
        for copy, variant in stores[0].copies.items():
            key = *(store.name[:3] for store in stores), copy
            yield key, data.stored_bytes(split, variant.speed, width)
    rows = sum(utterance.stands_for for split in data.stats.values() for utterance in split)
    yield data.experiment.corpus, MANIFEST_BYTES * rows
    tokens = 4 * float(data.job("").train.utterances.token_counts.mean()) / len(data.speeds)
    index_bytes = (INDEX_BYTES + tokens) * sum(data.utterances.values())
    yield ("index", project.index_name(name)), index_bytes


def _training(
    project: Project,
    data: SyntheticData,
    stage: str,
    candidates: list[Candidate],
    question: Question,
) -> Record:
    """Its own figures are for this machine or, with `--on`, for the first hardware asked for."""
    # These load torch, which a refusal need not wait for.
    from voxloom.families.backend import backend_for
    from voxloom.planning.flops import count_from_shapes

    full, backend = data.full_job(stage), backend_for(data.spec(), find_model)
    per_epoch, steps = full.sampler.steps_per_epoch, full.steps
    saves = math.ceil(steps / int(full.settings.save_every))
    experiment = data.experiment
    phases = [p for p in experiment.family.phases(experiment.arch) if p.first_step <= steps]
    is_timed = question.times_this_machine
    make_task, job = partial(backend.task, stage, 0), data.job(stage)

    @cache
    def cost_with(*measures: str) -> StepCost:
        return count_from_shapes(make_task, job, phases[-1].first_step, measures)

    step_cost = cost_with()
    measured = None if question.hours else own_pace(project, data.name, stage)
    rows = [projected(each, cost_with, full, measured, question.epoch_hours) for each in candidates]
    if is_timed:
        choices = project.candidates(data.name)
        window = getattr(backend, "window_seconds", 0.0)
        figures, checkpoint_bytes = _timed_here(data, full, phases, step_cost, choices, window)
    else:
        figures = _not_timed(candidates[0], rows[0], full)
        # Weights, two moments and perhaps the average, in fp32.
        checkpoint_bytes = 4 * (3 + bool(full.settings.ema_age)) * step_cost.parameters
    return {
        "steps": steps,
        "steps_per_epoch": per_epoch,
        "batch_seconds": full.mean_batch_seconds,
        "parameters": step_cost.parameters,
        **figures,
        "epoch_seconds": figures["train_seconds"] / steps * per_epoch,
        "disk_bytes": _disk_bytes(data, full, saves, checkpoint_bytes, step_cost),
        "candidates": rows,
    }


def _timed_here(
    data: SyntheticData,
    full: TrainingJob,
    phases: list[Phase],
    step_cost: StepCost,
    choices: int,
    window_seconds: float,
) -> tuple[Record, int]:
    """The figures from a timing run of each phase, and the bytes of a checkpoint. `choices` are
    the candidates among which a fine-tuned model is chosen. A recogniser pads audio to its
    `window_seconds`."""
    ends, seconds = [*(phase.first_step for phase in phases[1:]), full.steps + 1], 0.0
    for phase, end in zip(phases, ends, strict=True):
        if end > phase.first_step:
            timing = time_training(data, full, step_cost, phase.arch, 1 / len(phases))
            seconds += (end - phase.first_step) * timing.step_seconds
    saves = math.ceil(full.steps / int(full.settings.save_every))
    review = timing.review_seconds
    chosen = review * (1 + data.experiment.is_judged)  # judging takes about as long as speaking
    if data.experiment.family.role == "recognizes":
        # The timing run's noise holds no speech to decode, so this goes by a step's forward pass.
        lengths = full.valid.seconds[full.valid.sample(full.settings.valid_seconds)]
        each_second = FORWARD_SHARE * timing.step_seconds / full.mean_batch_seconds
        decoding = each_second * float(lengths.clip(window_seconds).sum())
        review = decoding * data.experiment.family.is_published
        chosen = decoding + each_second * float(lengths.sum())  # and joined into long audio
    reviews = (saves + full.is_fine_tuned) * (saves > 1 or not choices)
    seconds += timing.start_seconds + saves * timing.save_seconds
    seconds += reviews * review + choices * chosen
    seconds += data.experiment.fitting_seconds(float(full.train.seconds.sum()))
    micro = timing.pace["micro_batch_seconds"]
    activations = roofline.BACKWARD_ROOM * micro * step_cost.held_bytes
    figures = {
        "kind": "timed",
        **{key: timing.pace[key] for key in ("device", "devices", "precision")},
        "micro_batch_seconds": micro,
        "memory_gb": (step_cost.state_bytes() + activations) / 1e9,
        "train_seconds": seconds,
    }
    return figures, timing.checkpoint_bytes


def _not_timed(first: Candidate, row: Record, full: TrainingJob) -> Record:
    shortest = row["train_seconds"][0]
    return {
        **{"kind": row["kind"], "device": first.name, "devices": first.gpus},
        "precision": full.settings.precision,
        **{key: row[key] for key in ("micro_batch_seconds", "memory_gb")},
        "train_seconds": shortest / roofline.LOW if row["kind"] == "projected" else shortest,
    }


def _disk_bytes(
    data: SyntheticData, job: TrainingJob, saves: int, checkpoint_bytes: int, step_cost: StepCost
) -> float:
    experiment = data.experiment
    total = min(saves, job.settings.keep) * checkpoint_bytes
    total += 4 * (step_cost.parameters + step_cost.frozen)
    total += METRICS_ROW_BYTES * job.steps // job.settings.log_every
    if experiment.family.role == "recognizes":
        return total
    rate = data.codec.sample_rate if data.codec else data.frame_rate * data.width
    sample = 2 * rate * job.total_seconds / len(job.train)
    kept = sum(
        min(getattr(experiment.decode, "samples", 0), len(utterances))
        for split, utterances in data.stats.items()
        if split != "train"
    )
    written = experiment.family.validation_samples
    reviews = saves * (written * sample + PLOT_BYTES) if written else 0
    return total + reviews + kept * sample / len(experiment.family.stages)


def _augmentation_advice(data: SyntheticData, trainings: Record, output: Path) -> Record | None:
    """Whether augmented copies should be stored, or made on the fly for the fastest hardware."""
    experiment = data.experiment
    if not experiment.augment or experiment.family.needs_codec:
        return None
    if not (samples := experiment.features.as_samples):
        return None
    paces = []
    for training in trainings.values():
        audio = training["steps"] * training["batch_seconds"]
        kind = "cpu" if training["device"] == "cpu" else "gpu"
        paces.append((audio / training["train_seconds"] / training["devices"], kind))
        for row in training["candidates"]:
            gpus = int(row["on"].partition("x")[0])
            paces.append((audio / row["train_seconds"][0] / gpus, "gpu"))
    pace, kind = max(paces, key=lambda pair: pair[0] / SPARE_CORES[pair[1]])
    cores = pace / _augmentation_speed(data)
    stored = sum(data.stored_bytes("train", speed) for speed in data.speeds)
    free = free_bytes(output)
    is_random = any(copy.is_random for copy in experiment.augment)
    has_spare_cores = cores <= SPARE_CORES[kind]
    is_online_better = (is_random and has_spare_cores) or stored > MOST_OF_THE_DISK * free
    return {
        "stored_bytes": round(stored),
        "on_the_fly_bytes": round(data.stored_bytes("train", 1, samples.shape[1])),
        "free_bytes": free,
        "cores_for_each_device": cores,
        "suits": "on the fly" if is_online_better else "stored",
        "chosen": "on the fly" if experiment.augment_on_the_fly else "stored",
    }


def _augmentation_speed(data: SyntheticData) -> float:
    """Seconds of audio that one core here makes in a second."""
    from voxloom.data.online_augment import OnlineAugment  # with scipy, it is slow to import

    experiment = data.experiment
    # A folder of recordings may not have arrived yet.
    copies = [
        copy if all(map(audio_files, copy.folders)) else Copy(speed=copy.speed, reverb=Reverb())
        for copy in (Copy(), *experiment.augment)
    ]
    by_name = {str(number): copy for number, copy in enumerate(copies)}
    augmenter = OnlineAugment(experiment.features, by_name)
    frames = round(TIMED_SECONDS * experiment.features.shape[0])
    audio = np.random.default_rng(0).integers(-3000, 3000, frames * augmenter.hop, np.int16)
    times = []
    for key in range(REPEATS):  # the first compiles, and reads the noise
        began = time.thread_time()
        for number, copy in enumerate(copies):
            augmenter.make(audio, number, round(frames / copy.speed), key)
        times.append(time.thread_time() - began)
    return sum(TIMED_SECONDS / copy.speed for copy in copies) / max(1e-6, float(np.median(times)))


def format_plan(plan: Record) -> Iterator[Any]:
    """Lines and tables for the terminal."""
    for name, experiment in plan["experiments"].items():
        if twin := experiment.get("shares_training_with"):
            yield f"\n[bold]{name}[/]: shares the training of {twin}"
            continue
        yield (
            f"\n[bold]{name}[/], size {experiment['size']}: {experiment['hours']:,.2f} h in "
            f"{experiment['utterances']:,} utterances after copies and filters; "
            f"{_size(experiment['disk_bytes'])} of disk"
        )
        yield from experiment["notes"]
        for stage, training in experiment["trainings"].items():
            yield (
                f"{stage}: {training['parameters']:,} trained parameters, "
                f"{training['steps']:,} steps of {training['batch_seconds']:,.0f} s, "
                f"{training['steps_per_epoch']:,} in an epoch"
            )
            yield _table(training)
            for candidate in training["candidates"]:
                yield from (escape(f"  {candidate['on']}: {note}") for note in candidate["notes"])
        if experiment["augmentation"]:
            yield _augmentation(experiment["augmentation"])
    for name in plan["only_scored"]:
        yield f"\n[bold]{name}[/]: is only scored"
    if (every := plan["in_all"])["trainings"] > 1:
        yield f"\n[bold]All {every['trainings']} trainings[/], one after another:"
        if every["seconds_here"]:
            yield f"  here: {duration(every['seconds_here'])}"
        for row in every["candidates"]:
            cost = f", costing {_range(row['cost'], '{:,.0f}'.format)}" if row["cost"] else ""
            yield escape(f"  {row['on']}: {_range(row['train_seconds'], duration)}{cost}")
    yield from map(escape, plan["notes"])
    yield f"\nAll results take {_size(plan['disk_bytes'])}; experiments share prepared data."


def _augmentation(about: Record) -> str:
    said = (
        f"Stored copies take {_size(about['stored_bytes'])} of the {_size(about['free_bytes'])} "
        f"that are free. Drawn on the fly, they take {_size(about['on_the_fly_bytes'])}, and "
        f"{about['cores_for_each_device']:.2f} cores for each device. "
    )
    if about["suits"] == about["chosen"]:
        return f"{said}They are {about['chosen']}, which suits this machine."
    wanted = "false" if about["suits"] == "stored" else "true"
    return f"{said}`augment_on_the_fly: {wanted}` suits this machine."


def _table(training: Record) -> Table:
    table = Table("on", "", "micro-batch", "memory", "an epoch", "in all", "cost", box=None)
    here = training | {"on": f"{training['devices']}x{training['device']}, here", "cost": None}
    for row in [here] * (training["kind"] == "timed") + training["candidates"]:
        table.add_row(
            *(escape(row["on"]), row["kind"]),
            *(f"{row['micro_batch_seconds']:,.0f} s", f"{row['memory_gb']:.1f} GB"),
            *(_range(row[key], duration) for key in ("epoch_seconds", "train_seconds")),
            _range(row["cost"], "{:,.0f}".format) if row["cost"] else "",
        )
    return table


def _range(values: float | list[float], show: Callable[[float], str]) -> str:
    return " to ".join(dict.fromkeys(map(show, values if isinstance(values, list) else [values])))


def _size(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.0f} MB"
