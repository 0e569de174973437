"""Sweeps: one experiment for each combination of values, early pruning, and the leaderboard."""

import itertools
import json
import math
import re
import statistics
from collections.abc import Collection, Container, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from voxloom.config.base import dotted, merged
from voxloom.config.load import MAX_DEPTH, Places
from voxloom.config.paths import RunPaths
from voxloom.project import runs
from voxloom.project.project import Project
from voxloom.training.metrics import read_metrics
from voxloom.training.selection import Validation, best_of, exceeds
from voxloom.util import hashing
from voxloom.util.errors import VoxloomError, count, some
from voxloom.util.files import Record, read_json

MAX_EXPERIMENTS, MAX_NAME_LENGTH = 500, 60
# A sweep is ranked by the first of these that its scores have. Lower is better.
FIGURES = {
    "wer": "WER {:.2%}",
    "mcd": "distortion {:.2f} dB",
    "mel_distance": "mel distance {:.3f}",
}
ROWS_SHOWN = 10
GRACE = 0.25  # share of a run before it can be pruned: some settings only start more slowly
IN_A_ROW = 2


def expand(values: Record, source: str = "config", places: Places | None = None) -> Record:
    """`places` gains the new experiments, so that an error in one names the line that it is on."""
    written, places = values.get("experiments"), {} if places is None else places
    if not isinstance(written, dict):
        return values
    experiments: Record = {}
    for name, experiment in written.items():
        if isinstance(experiment, dict) and "swept" in experiment:
            raise VoxloomError(
                f"{source}: `experiments.{name}.swept` is not a setting. Use `sweep`."
            )
        if not isinstance(experiment, dict) or experiment.get("sweep") is None:
            experiments[name] = experiment
            continue
        prefix = "experiments", str(name)
        where = f"{places.get((*prefix, 'sweep'), source)}: `experiments.{name}.sweep`"
        lines = {keys[2:]: line for keys, line in places.items() if keys[:2] == prefix}
        for member, chosen in _combinations(str(name), experiment["sweep"], where):
            if member in written or member in experiments:
                raise VoxloomError(f'{where} makes "{member}", which exists already. Rename one.')
            settings = {key: value for key, value in experiment.items() if key != "sweep"}
            places.update({("experiments", member, *keys): line for keys, line in lines.items()})
            for key, value in chosen.items():
                settings = merged(settings, _nested(key, value))
                line = lines.get(("sweep", key)) or lines.get(("sweep",), source)
                places["experiments", member, *key.split(".")] = line
            experiments[member] = settings | {"swept": {"name": str(name), "values": chosen}}
    return values | {"experiments": experiments}


def _combinations(name: str, sweep: Any, where: str) -> Iterator[tuple[str, Record]]:
    choices: Record = dict(dotted(sweep)) if isinstance(sweep, dict) else {"": None}
    for key, values in choices.items() or [("", None)]:
        if key.count(".") >= MAX_DEPTH:
            raise VoxloomError(
                f"{where} has the key `{key[:40]}…`, which nests deeper than {MAX_DEPTH} levels. "
                "Name a setting, such as `train.lr`."
            )
        if not isinstance(values, list) or not values or None in values:
            raise VoxloomError(
                f"{where} needs a list of values for {f'`{key}`' if key else 'each key'}, as in "
                "`sweep: {train.lr: [0.001, 0.003]}`."
            )
        if len(set(map(repr, values))) < len(values):
            raise VoxloomError(f"{where} lists a value of `{key}` twice. Remove one.")
    if (size := math.prod(map(len, choices.values()))) > MAX_EXPERIMENTS:
        raise VoxloomError(
            f"{where} makes {size:,} experiments, and the most is {MAX_EXPERIMENTS}. Sweep fewer "
            "keys at a time."
        )
    for values in itertools.product(*choices.values()):
        chosen = dict(zip(choices, values, strict=True))
        yield member_name(name, chosen), chosen


def member_name(sweep: str, chosen: Record) -> str:
    name = "-".join([sweep, *itertools.starmap(_label, chosen.items())])
    is_short = len(name) <= MAX_NAME_LENGTH
    return name if is_short else f"{sweep[: MAX_NAME_LENGTH - 11]}-{hashing.key(chosen)}"


def without_seed(chosen: Record) -> Record:
    return {key: value for key, value in chosen.items() if key != "seed"}


def _nested(key: str, value: Any) -> Record:
    first, _, rest = key.partition(".")
    return {first: _nested(rest, value) if rest else value}


def _label(key: str, value: Any) -> str:
    """It follows from the value alone, so that adding another renames no experiment."""
    is_plain = re.fullmatch(r"[\w.-]+", str(value))
    return f"{key.rpartition('.')[2]}_{value if is_plain else hashing.key(value)[:6]}"


class LeaderboardRow(NamedTuple):
    """One combination of a sweep's values, over its seeds."""

    settings: Record
    experiments: list[str]
    scores: list[float]
    dropped: list[str]  # those of its experiments that were pruned


def ranking_metric(scores: Collection[Record]) -> str | None:
    return next((key for key in FIGURES if all(key in score for score in scores)), None)


def leaderboards(project: Project, stale: Container[str] = ()) -> dict[str, Record]:
    """Each sweep's settings, ranked on valid. Once all are scored, it has a winner or a tie."""
    sweeps = project.sweeps.items()
    return {sweep: _leaderboard(project, members, stale) for sweep, members in sweeps}


def _leaderboard(project: Project, members: dict[str, Record], stale: Container[str]) -> Record:
    paths = {name: project.paths.scores(name, "valid") for name in members if name not in stale}
    scores = {name: read_json(path) for name, path in paths.items() if path.exists()}
    corpora = [set(project.corpora_with(name, "valid")) for name in members]
    shared = sorted(set.intersection(*corpora))
    figure = ranking_metric(scores.values()) if shared else None
    groups: dict[str, LeaderboardRow] = {}
    for name in scores if figure else ():
        settings = without_seed(members[name])
        entry = groups.setdefault(json.dumps(settings), LeaderboardRow(settings, [], [], []))
        entry.experiments.append(name)
        is_whole = len(project.corpora_with(name, "valid")) == len(shared)
        score = scores[name][figure] if is_whole else _score_on(scores[name], shared, figure)
        entry.scores.append(score)
        stages = project.experiments[name].trainings
        if any(project.paths.run(name, stage).dropped.exists() for stage in stages):
            entry.dropped.append(name)
    ranked = sorted(groups.values(), key=lambda entry: statistics.fmean(entry.scores))
    unscored = len(members) - sum(len(entry.experiments) for entry in ranked)
    best = [row for row in ranked if is_tie(row.scores, ranked[0].scores) and not unscored]
    return {
        **{"figure": figure, "corpora": shared, "unscored": unscored},
        "ranking": [entry._asdict() for entry in ranked],
        "winner": best[0].experiments[0] if len(best) == 1 else None,
        "tied": [row.experiments[0] for row in best] if len(best) > 1 else [],
    }


def is_tie(first: list[float], second: list[float]) -> bool:
    """Whether two settings have the same mean score over their seeds."""
    return math.isclose(statistics.fmean(first), statistics.fmean(second))


def _score_on(scores: Record, corpora: list[str], figure: str | None) -> float:
    """A sweep over `corpus` is ranked on the valid data that all of its experiments have."""
    parts = [part for corpus, part in scores["by_corpus"].items() if corpus in corpora] or [scores]
    sizes = [
        part["words"]["reference"] if figure == "wer" else part["utterances"] for part in parts
    ]
    return statistics.fmean([part[figure] for part in parts], sizes)


def seed_groups(project: Project) -> dict[str, list[str]]:
    """The experiments that differ only in a swept seed, under their name without it."""
    groups: dict[str, list[str]] = {}
    for name, experiment in project.experiments.items():
        swept = experiment.swept
        group = member_name(swept["name"], without_seed(swept["values"])) if swept else name
        groups.setdefault(group, []).append(name)
    return groups


def format_leaderboard(sweep: str, board: Record) -> list[str]:
    if board["winner"]:
        lines = [f"{sweep}: the winner on valid is {board['winner']}"]
    elif board["tied"]:
        lines = [f"{sweep}: no winner, as these tie on valid: {some(board['tied'])}"]
    elif not board["corpora"]:
        lines = [f"{sweep}: no winner, as no corpus has a valid split in all of its experiments"]
    else:
        awaited = count(board["unscored"], "score")
        lines = [f"{sweep}: no winner yet, as {awaited} of valid must come"]
    for row in board["ranking"][:ROWS_SHOWN]:
        values = ", ".join(f"{key} {value}" for key, value in row["settings"].items())
        values += " (dropped early)" * bool(row["dropped"])
        lines.append(f"  {format_over_seeds(board['figure'], row['scores'])}  {values}".rstrip())
    return lines


def format_over_seeds(figure: str, scores: list[float]) -> str:
    mean = FIGURES[figure].format(statistics.fmean(scores))
    if len(scores) < 2:
        return mean
    spread = FIGURES[figure][FIGURES[figure].index("{") :].format(statistics.stdev(scores))
    return f"{mean} ± {spread} over {len(scores)} seeds"


class Curve(NamedTuple):
    """One training's validations so far."""

    name: str
    steps: int  # of the whole run
    validations: list[Validation]

    @classmethod
    def read(cls, name: str, paths: RunPaths, steps: int, metric: str) -> "Curve":
        rows = (row for row in read_metrics(paths.metrics) if row["split"] == "valid")
        return cls(name, steps, [Validation(r["step"], r[metric]) for r in rows if metric in r])

    def best_by(self, share: float) -> Validation | None:
        return best_of(point for point in self.validations if point.step / self.steps <= share)


def why_pruned(
    project: Project, name: str, stage: str, steps: int, margin: float, metric: str
) -> str | None:
    """`train.drop_margin`: the reason to end this training, if it is clearly behind its sweep."""
    curve = Curve.read(name, project.paths.run(name, stage), steps, metric)
    others = comparable_curves(project, name, stage, metric)
    return why_behind(curve, others, margin, metric)


def why_behind(curve: Curve, others: Iterable[Curve], margin: float, metric: str) -> str | None:
    """Runs of different lengths are compared at the same fraction of their steps."""
    latest = [point for point in curve.validations if point.step >= GRACE * curve.steps][-IN_A_ROW:]
    for other in others if len(latest) == IN_A_ROW else ():
        pairs = [(point, other.best_by(point.step / curve.steps)) for point in latest]
        if all(best and exceeds(point, best, margin) for point, best in pairs):
            return (
                f"It is dropped at step {latest[-1].step:,} of {curve.steps:,}: its {metric} on "
                f"valid was over {margin:.0%} worse than that of {other.name}, twice in a row. "
                "To train on, remove `drop_margin`."
            )
    return None


def comparable_curves(project: Project, name: str, stage: str, metric: str) -> Iterator[Curve]:
    """The sweep's other trainings that have started, and for which `metric` is comparable."""

    def basis(member: str) -> tuple[object, ...]:
        experiment = project.experiments[member]
        corpora = sorted(project.corpora_with(member, "valid"))
        if metric == "wer":
            return (corpora,)
        # A loss is for each token or frame, so those must be the same.
        codec = experiment.family.needs_codec and project.codec_name(member)
        return corpora, project.tokens_name(member), experiment.features, codec

    members = project.sweeps[project.experiments[name].swept["name"]]
    # Pruning a setting's unlucky seed for its lucky one would say nothing about the setting.
    alike = [without_seed(members[same]) for same in project.same_training(name) if same in members]
    for other, values in members.items():
        if without_seed(values) in alike or stage not in project.experiments[other].trainings:
            continue
        # The other run's files may move at any moment, which must not end this training.
        with suppress(OSError, ValueError, VoxloomError):
            record = runs.own_record(project, other, stage)
            pace = runs.own_pace(project, other, stage)
            is_current = record and runs.is_on_present_data(project, other, record)
            if pace and is_current and basis(other) == basis(name):
                yield Curve.read(other, project.paths.run(other, stage), pace["last_step"], metric)
