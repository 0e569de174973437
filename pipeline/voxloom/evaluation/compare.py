"""`voxloom compare`: is B better than A, and where? It only reads the results."""

import heapq
import statistics
from collections.abc import Sequence
from typing import Any

import kaldialign
import numpy as np
from numpy.typing import NDArray

from voxloom.config.base import dotted
from voxloom.project.project import Project
from voxloom.project.sweeps import format_over_seeds, seed_groups
from voxloom.text.words import split_words
from voxloom.util.errors import VoxloomError, count, did_you_mean, shortened
from voxloom.util.files import Record
from voxloom.workflow.integrity import read_hypotheses
from voxloom.workflow.schedule import Schedule

FEWEST_SPEAKERS = 5  # with fewer, no difference could be shown
CHANGED_SHOWN, LEVEL = 5, 0.05
TEXT_SHOWN = 200  # characters
FILLED_IN = {"preset", "swept", "is_unsized"}  # of an experiment, by Voxloom and not by the user
Rows = dict[str, dict[str, str]]  # of a split's table, by id


def paired_sums(
    changes: Sequence[float], speakers: Sequence[str]
) -> tuple[NDArray[np.float64], bool]:
    """Independent observations, and whether they are speakers' sums or single utterances."""
    # An utterance with no speaker stands alone.
    names = [f"+{name}" if name else str(row) for row, name in enumerate(speakers)]
    if not any(speakers) or len(set(names)) < FEWEST_SPEAKERS:
        return np.array(changes, float), False
    return np.bincount(np.unique(names, return_inverse=True)[1], changes).astype(float), True


def paired_test(changes: Sequence[float], words: int, speakers: Sequence[str]) -> Record:
    """A matched-pairs test (Gillick and Cox, 1989) of whether two systems differ.

    `changes` are each utterance's errors in the second system less those in the first.
    A speaker's utterances are not independent, so their changes are summed before the t-test.
    """
    from scipy.special import stdtr, stdtrit  # not scipy.stats, which takes a second to import

    sums, by_speaker = paired_sums(changes, speakers)
    scale = len(sums) / max(1, words)
    if np.ptp(sums):
        mean, error, freedom = sums.mean(), sums.std(ddof=1) / len(sums) ** 0.5, len(sums) - 1
        p_value = 2 * stdtr(freedom, -abs(mean) / error)
        interval = [scale * (mean + error * stdtrit(freedom, tail)) for tail in (0.025, 0.975)]
    else:  # with no spread, only the signs can be tested
        p_value, interval = 2.0 ** (1 - len(sums)) if sums[0] else 1, [scale * sums[0]] * 2
    return {
        "difference": float(scale * sums.mean()),
        "interval_95": list(map(float, interval)),
        "p_value": float(p_value),
        "paired_by": "speaker" if by_speaker else "utterance",
        "pairs": len(sums),
    }


def compare(project: Project, first: str, second: str, schedule: Schedule | None = None) -> Record:
    """For each split that both scored. A difference is the second's WER less the first's."""
    sides = [_experiments(project, name) for name in (first, second)]
    every, paths, schedule = [*sides[0], *sides[1]], project.paths, schedule or Schedule(project)
    found = {}
    for split in project.scored_splits(every[0]):
        is_shared = all(split in project.scored_splits(name) for name in every)
        if is_shared and all(paths.hypotheses(name, split).exists() for name in every):
            rows = [[_rows(project, name, split) for name in side] for side in sides]
            if not all(map(all, rows)):  # one of them was trained on all of it
                continue
            found[split] = _of_split(*rows)
            found[split]["settings"] = _differences(project, sides[0][0], sides[1][0])
            stale = {name: why for name in every if (why := schedule.out_of_date(name, split))}
            found[split]["out_of_date"] = stale
    if not found:
        raise VoxloomError(f"No split is scored for both {first} and {second}. Run: snakemake")
    return found


def _experiments(project: Project, name: str) -> list[str]:
    """The name of a sweep's experiment without its seed stands for all the seeds."""
    if name in project.experiments:
        return [name]
    if name not in (groups := seed_groups(project)):
        hint = did_you_mean(name, {*project.experiments, *groups})
        raise VoxloomError(f'The config has no experiment "{name}". {hint}')
    return groups[name]


def require_wer(project: Project, name: str) -> None:
    experiment = project.experiments[name]
    if experiment.family.role != "recognizes" and not experiment.recognizer:
        raise VoxloomError(f'Experiment "{name}" has no WER. Give it a `decode.recognizer`.')


def _rows(project: Project, name: str, split: str) -> Rows:
    require_wer(project, name)
    rows = read_hypotheses(project.paths.hypotheses(name, split))
    return {"/".join(project.origin_of(name, split, row["id"])): row for row in rows}


def _of_split(first: list[Rows], second: list[Rows]) -> Record:
    """Each side has the rows of each of its seeds."""
    every = [*first, *second]
    ids = [
        key
        for key, row in every[0].items()
        if all(key in rows and rows[key]["reference"] == row["reference"] for rows in every)
    ]
    if not ids:
        raise VoxloomError(
            "The two were scored on no utterance with the same reference. Score them on one "
            "corpus, with the same `text` settings."
        )
    references = [split_words(every[0][key]["reference"]) for key in ids]
    words = sum(map(len, references))

    def errors(rows: Rows) -> list[int]:
        pairs = zip(references, (split_words(rows[key]["hypothesis"]) for key in ids), strict=True)
        return [kaldialign.edit_distance(*pair)["total"] for pair in pairs]

    counts = [list(map(errors, side)) for side in (first, second)]
    before, after = (list(map(statistics.fmean, zip(*side, strict=True))) for side in counts)
    changes = [new - old for old, new in zip(before, after, strict=True)]
    speakers = [every[0][key].get("speaker", "") for key in ids]
    most = heapq.nlargest(CHANGED_SHOWN, zip(changes, ids, strict=True), lambda pair: abs(pair[0]))
    return paired_test(changes, words, speakers) | {
        "wers": [[sum(of_seed) / max(1, words) for of_seed in side] for side in counts],
        "utterances": len(ids),
        "left_out": len(set().union(*every)) - len(ids),
        "changed_most": [
            {"id": first[0][key]["id"], "errors": change, "reference": first[0][key]["reference"]}
            | {"hypotheses": [side[0][key]["hypothesis"] for side in (first, second)]}
            for change, key in most
            if change
        ],
    }


def _differences(project: Project, *names: str) -> dict[str, list[Any]]:
    def settings(name: str) -> Record:
        dumped = project.experiments[name].model_dump(mode="json", exclude=FILLED_IN)
        return dict(dotted(dumped | {"seed": project.seed_of(name)}))

    first, second = map(settings, names)
    pairs = {key: [first.get(key), second.get(key)] for key in first | second}
    is_alike = first["model"] == second["model"] and first["encoder"] == second["encoder"]
    return {
        key: pair
        for key, pair in pairs.items()
        if pair[0] != pair[1] and (is_alike or not key.startswith("arch."))
    }


def format_comparison(result: Record, first: str, second: str) -> str:
    lines = [f"A is {first}, and B is {second}."]
    settings = next(iter(result.values()))["settings"]
    lines += [f"  {key}: {a} in A, {b} in B" for key, (a, b) in settings.items()]
    for split, test in result.items():
        a, b = (format_over_seeds("wer", scores) for scores in test["wers"])
        low, high = (100 * end for end in test["interval_95"])
        better = "B" if test["difference"] < 0 else "A"
        verdict = f"{better} is better" if test["p_value"] < LEVEL else "This may be chance"
        lines += [
            f"\n{split}: A has {a}, and B has {b}.",
            f"  B less A is {100 * test['difference']:+.2f} points (95% interval {low:+.2f} to "
            f"{high:+.2f}). {verdict}: p = {test['p_value']:.2g}, over "
            f"{count(test['pairs'], test['paired_by'])}.",
        ]
        lines += [f"  {name} is out of date: {why}" for name, why in test["out_of_date"].items()]
        if test["left_out"]:
            left_out = count(test["left_out"], "reference")
            lines.append(f"  Left out, as only one scored them so: {left_out}.")
        for row in test["changed_most"]:
            texts = row["id"], row["reference"], *row["hypotheses"]
            utterance, reference, in_a, in_b = (shortened(text, TEXT_SHOWN) for text in texts)
            lines.append(f"  {utterance} ({row['errors']:+.3g} errors): {reference}")
            lines += [f"    A: {in_a}", f"    B: {in_b}"]
    return "\n".join(lines)
