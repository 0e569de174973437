"""`voxloom plan`: how long, how much memory and disk, and at what cost?"""

import math
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from rich.markup import escape
from rich.table import Table

from voxloom.config.cluster import Cluster
from voxloom.config.data import Copy, Reverb
from voxloom.config.feature_stores import audio_files
from voxloom.config.gpu_specs import CARDS, Card, card_named
from voxloom.data.online_augment import Drawing
from voxloom.families.backend import backend_for
from voxloom.families.base import Phase
from voxloom.planning import corpus_stats, roofline
from voxloom.planning.roofline import Work, count_work
from voxloom.planning.synthetic_data import Mockup
from voxloom.planning.timing_run import run_trial
from voxloom.project.project import Project
from voxloom.project.runs import own_pace
from voxloom.training.job import TrainingJob
from voxloom.util.errors import VoxloomError, did_you_mean, duration
from voxloom.util.files import Record, free_bytes

INDEX_BYTES, MANIFEST_BYTES, METRICS_ROW_BYTES, PLOT_BYTES = 130, 250, 800, 20_000
HERE = "here"  # in `--on`, this machine


class Candidate(NamedTuple):
    """Hardware that a training is projected to."""

    gpus: int
    name: str
    card: Card
    price_per_gpu_hour: float


@dataclass
class Question:
    """The options of `voxloom plan`."""

    hours: float | None = None  # of train before its copies, in place of the corpora
    on: list[str] = field(default_factory=list)  # such as 2x3090
    epoch_hours: float | None = None  # what a real epoch took there
    cluster: Cluster | None = None


def plan(project: Project, question: Question) -> Record:
    shared: dict[object, float] = {}  # bytes of what experiments may share
    experiments: dict[str, Record] = {}
    for name in project.trained:
        if (twin := project.twins(name)[0]) != name:
            experiments[name] = experiments[twin] | {"shares_training_with": twin}
            continue
        candidates = list(_candidates(project, name, question))
        found = (
            corpus_stats.of_hours(question.hours)
            if question.hours
            else corpus_stats.of_corpora(project, name)
        )
        with TemporaryDirectory() as folder:
            mockup = Mockup(project, name, found, Path(folder))
            if not mockup.utterances["train"]:
                raise VoxloomError(f'Experiment "{name}": the filters leave nothing to train on.')
            stages = mockup.experiment.family.stages
            trainings = {
                s or "train": _training(project, mockup, s, candidates, question) for s in stages
            }
            prepared = dict(_prepared_bytes(project, mockup))
            own = sum(training["disk_bytes"] for training in trainings.values())
            shared |= prepared | {name: own}
            hours = mockup.full_job(stages[0]).total_seconds / 3600
            experiments[name] = {
                "hours": hours,
                "size": project.experiments[name].size,
                "utterances": round(mockup.utterances["train"]),
                "disk_bytes": round(own + sum(prepared.values())),
                "train_seconds": sum(training["train_seconds"] for training in trainings.values()),
                "trainings": trainings,
                "augmentation": advice(mockup, [*trainings.values()], project.paths.output),
            }
    scored = [name for name in project.experiments if name not in project.trained]
    return {
        "experiments": experiments,
        "only_scored": scored,
        "in_all": _in_all(
            [own for own in experiments.values() if "shares_training_with" not in own]
        ),
        "disk_bytes": round(sum(shared.values())),
    }


def _in_all(experiments: list[Record]) -> Record:
    """The time and cost of all trainings, one after another, on each kind of hardware."""
    trainings = [training for own in experiments for training in own["trainings"].values()]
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


def _candidates(project: Project, name: str, question: Question) -> Iterator[Candidate]:
    """Those asked for, or else the cluster's GPU node types."""
    cards, nodes = CARDS | project.config.cards, question.cluster.nodes if question.cluster else {}
    known = [key for key, node in nodes.items() if card_named(node.gpu_model or "", cards)]
    experiment = project.experiments[name]
    for asked in question.on or known:
        if asked == HERE:
            continue
        found = re.fullmatch(r"(?:([1-9]\d{0,3}) ?[xX×] ?)?(.+)", asked.strip() or " ")
        assert found
        node = nodes.get(found[2])
        if not (key := card_named(node.gpu_model or "" if node else found[2], cards)):
            hint = did_you_mean(found[2], [*cards, *known, HERE])
            raise VoxloomError(f'"{asked}" names no card. {hint} Add others under `cards:`.')
        price = node.price_per_hour / node.gpus if node and node.gpus else cards[key].price_per_hour
        gpus = int(found[1] or experiment.train_of(experiment.family.stages[0]).devices)
        yield Candidate(gpus, key, cards[key], price)


def _prepared_bytes(project: Project, mockup: Mockup) -> Iterator[tuple[object, float]]:
    name = mockup.name
    for split in project.stored_splits(name):
        stores = project.stores_of(name, split)
        is_drawn = split == "train" and mockup.experiment.augment_on_the_fly
        width = stores[0].features.shape[1] if is_drawn else 0
        for copy, own in stores[0].copies.items():
            yield (
                (*(store.name[:3] for store in stores), copy),
                mockup.stored_bytes(split, own.speed, width),
            )
    rows = sum(own.stands_for for split in mockup.survey.values() for own in split)
    yield mockup.experiment.corpus, MANIFEST_BYTES * rows
    tokens = 4 * float(mockup.job("").train.token_counts.mean()) / len(mockup.speeds)
    yield (
        ("index", project.index_name(name)),
        (INDEX_BYTES + tokens) * sum(mockup.utterances.values()),
    )


def _training(
    project: Project, mockup: Mockup, stage: str, candidates: list[Candidate], question: Question
) -> Record:
    """Its own figures are for this machine or, with `--on`, for the first hardware asked for."""
    full, backend = mockup.full_job(stage), backend_for(mockup.spec())
    per_epoch, steps = full.sampler.steps_per_epoch, full.steps
    saves = math.ceil(steps / int(full.settings.save_every))
    phases = [
        p for p in mockup.experiment.family.phases(mockup.experiment.arch) if p.first_step <= steps
    ]
    is_timed = not question.on or HERE in question.on
    works = [
        count_work(backend.task(stage, 0), mockup.job(stage), phase.first_step)
        for phase in (phases if is_timed else phases[-1:])
    ]
    work, measured = works[-1], None if question.hours else own_pace(project, mockup.name, stage)
    rows = [_on(own, work, full, measured, question) for own in candidates]
    if is_timed:
        own, checkpoint_bytes = _timed_here(mockup, full, phases, works, saves)
    else:
        own = _not_timed(candidates[0], rows[0], full)
        # Weights, two moments and perhaps the average, in fp32.
        checkpoint_bytes = 4 * (3 + bool(full.settings.ema_age)) * work.parameters
    return {
        "steps": steps,
        "steps_per_epoch": per_epoch,
        "batch_seconds": full.mean_batch_seconds,
        "parameters": work.parameters,
        **own,
        "epoch_seconds": own["train_seconds"] / steps * per_epoch,
        "disk_bytes": _disk_bytes(mockup, full, saves, checkpoint_bytes, work),
        "candidates": rows,
    }


def _timed_here(
    mockup: Mockup, full: TrainingJob, phases: list[Phase], works: list[Work], saves: int
) -> tuple[Record, int]:
    """The figures from a trial of each phase, and the bytes of a checkpoint."""
    ends, seconds = [*(phase.first_step for phase in phases[1:]), full.steps + 1], 0.0
    for phase, end, work in zip(phases, ends, works, strict=True):
        if end > phase.first_step:
            trial = run_trial(mockup, full.stage, full, work, phase.arch)
            seconds += (end - phase.first_step) * trial.step_seconds
    micro = trial.pace["micro_batch_seconds"]
    activations = roofline.BACKWARD_ROOM * micro * work.held_bytes
    figures = {
        "kind": "timed",
        **{key: trial.pace[key] for key in ("device", "devices", "precision")},
        "micro_batch_seconds": micro,
        "memory_gb": (roofline.STATE_BYTES * work.parameters + activations) / 1e9,
        "train_seconds": seconds + trial.start_seconds + saves * trial.checkpoint_seconds,
    }
    return figures, trial.checkpoint_bytes


def _not_timed(first: Candidate, row: Record, full: TrainingJob) -> Record:
    shortest = row["train_seconds"][0]
    return {
        **{"kind": row["kind"], "device": first.name, "devices": first.gpus},
        "precision": full.settings.precision,
        **{key: row[key] for key in ("micro_batch_seconds", "memory_gb")},
        "train_seconds": shortest / roofline.LOW if row["kind"] == "projected" else shortest,
    }


def _disk_bytes(
    mockup: Mockup, job: TrainingJob, saves: int, checkpoint_bytes: int, work: Work
) -> float:
    experiment = mockup.experiment
    total = min(saves, job.settings.keep) * checkpoint_bytes + 4 * work.parameters
    total += METRICS_ROW_BYTES * job.steps // job.settings.log_every
    if experiment.family.role == "recognizes":
        return total
    rate = mockup.codec.sample_rate if mockup.codec else mockup.frame_rate * mockup.width
    sample = 2 * rate * job.total_seconds / len(job.train)
    kept = sum(
        min(getattr(experiment.decode, "samples", 0), len(own))
        for split, own in mockup.survey.items()
        if split != "train"
    )
    written = experiment.family.validation_samples
    reviews = saves * (written * sample + PLOT_BYTES) if written else 0
    return total + reviews + kept * sample / len(experiment.family.stages)


def _on(
    own: Candidate, work: Work, job: TrainingJob, pace: Record | None, question: Question
) -> Record:
    per_epoch = job.sampler.steps_per_epoch
    batch, is_half = job.mean_batch_seconds, job.settings.precision not in ("fp32", "fp64")
    step = roofline.project_step(work, own.card, own.gpus, batch, is_half)
    seconds = [roofline.LOW * step.seconds, roofline.HIGH * step.seconds]
    real_epoch, notes = question.epoch_hours and 3600 * question.epoch_hours, []
    is_measured, cards = False, CARDS | {own.name: own.card}
    if pace and pace["devices"] == own.gpus and card_named(pace["device"], cards) == own.name:
        seconds, is_measured = [pace["step_seconds"]] * 2, True
        real_epoch = real_epoch or seconds[0] * per_epoch
    if step.micro_batch_seconds < min(batch / own.gpus, float(job.train.seconds.max())):
        notes.append("Its memory may not hold the longest utterance.")
    if (useful := roofline.useful_gpus(work, own.card, own.gpus, batch, is_half)) < own.gpus:
        notes.append(
            f"More GPUs do not help: each gets only {batch / own.gpus:,.0f} s of the batch, and "
            f"{useful} would be about as fast."
        )
    if real_epoch:
        notes.append(roofline.judge_pace(step, per_epoch, batch / own.gpus, real_epoch))
    price = own.gpus * own.price_per_gpu_hour / 3600
    return {
        "on": f"{own.gpus}x{own.name}",
        "kind": "measured" if is_measured else "projected",
        "micro_batch_seconds": step.micro_batch_seconds,
        "memory_gb": step.memory_gb,
        "epoch_seconds": [each * per_epoch for each in seconds],
        "train_seconds": [each * job.steps for each in seconds],
        "cost": [each * job.steps * price for each in seconds] if price else None,
        "notes": notes,
    }


# Should an experiment's augmented copies be stored, or drawn as it trains?


TIMED_SECONDS, REPEATS = 6.0, 4  # of audio, for each copy
# Cores that drawing may take for each device. On a CPU it takes them from the training itself.
SPARE_CORES = {"cpu": 0.1, "gpu": 2.0}
MOST_OF_THE_DISK = 0.5  # of what is free, that stored copies should take


def advice(mockup: Mockup, trainings: list[Record], output: Path) -> Record | None:
    """`trainings` are the plan's. The fastest hardware in them needs the most audio."""
    own = mockup.experiment
    if not own.augment or own.family.needs_codec or not (samples := own.features.as_samples):
        return None
    paces = []
    for training in trainings:
        audio = training["steps"] * training["batch_seconds"]
        kind = "cpu" if training["device"] == "cpu" else "gpu"
        paces.append((audio / training["train_seconds"] / training["devices"], kind))
        for row in training["candidates"]:
            paces.append(
                (audio / row["train_seconds"][0] / int(row["on"].partition("x")[0]), "gpu")
            )
    pace, kind = max(paces, key=lambda each: each[0] / SPARE_CORES[each[1]])
    cores = pace / _drawing_speed(mockup)
    stored = sum(mockup.stored_bytes("train", speed) for speed in mockup.speeds)
    free = free_bytes(output)
    is_random = any(copy.is_random for copy in own.augment)
    is_drawn_better = (is_random and cores <= SPARE_CORES[kind]) or stored > MOST_OF_THE_DISK * free
    return {
        "stored_bytes": round(stored),
        "on_the_fly_bytes": round(mockup.stored_bytes("train", 1, samples.shape[1])),
        "free_bytes": free,
        "cores_for_each_device": cores,
        "suits": "on the fly" if is_drawn_better else "stored",
        "chosen": "on the fly" if own.augment_on_the_fly else "stored",
    }


def _drawing_speed(mockup: Mockup) -> float:
    """Seconds of audio that one core here makes in a second."""
    own = mockup.experiment
    # A folder of recordings may not have arrived yet.
    here = [
        copy if all(map(audio_files, copy.folders)) else Copy(speed=copy.speed, reverb=Reverb())
        for copy in (Copy(), *own.augment)
    ]
    drawing = Drawing(own.features, {str(at): copy for at, copy in enumerate(here)})
    frames = round(TIMED_SECONDS * own.features.shape[0])
    audio = np.random.default_rng(0).integers(-3000, 3000, frames * drawing.hop, np.int16)
    times = []
    for key in range(REPEATS):  # the first compiles, and reads the noise
        began = time.thread_time()
        for at, copy in enumerate(here):
            drawing.make(audio, at, round(frames / copy.speed), key)
        times.append(time.thread_time() - began)
    return sum(TIMED_SECONDS / copy.speed for copy in here) / max(1e-6, float(np.median(times)))


# A plan as tables for the terminal.


def format_plan(plan: Record) -> Iterator[Any]:
    for name, own in plan["experiments"].items():
        if twin := own.get("shares_training_with"):
            yield f"\n[bold]{name}[/]: shares the training of {twin}"
            continue
        yield (
            f"\n[bold]{name}[/], size {own['size']}: {own['hours']:,.2f} h in "
            f"{own['utterances']:,} utterances after copies and filters; "
            f"{_size(own['disk_bytes'])} of disk"
        )
        for stage, training in own["trainings"].items():
            yield (
                f"{stage}: {training['parameters']:,} parameters, {training['steps']:,} steps of "
                f"{training['batch_seconds']:,.0f} s, {training['steps_per_epoch']:,} in an epoch"
            )
            yield _table(training)
            for candidate in training["candidates"]:
                yield from (escape(f"  {candidate['on']}: {note}") for note in candidate["notes"])
        if own["augmentation"]:
            yield _augmentation(own["augmentation"])
    for name in plan["only_scored"]:
        yield f"\n[bold]{name}[/]: is only scored"
    if (every := plan["in_all"])["trainings"] > 1:
        yield f"\n[bold]All {every['trainings']} trainings[/], one after another:"
        if every["seconds_here"]:
            yield f"  here: {duration(every['seconds_here'])}"
        for row in every["candidates"]:
            cost = f", costing {_range(row['cost'], '{:,.0f}'.format)}" if row["cost"] else ""
            yield escape(f"  {row['on']}: {_range(row['train_seconds'], duration)}{cost}")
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
