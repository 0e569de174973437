"""What the report opens with: which model is best, and what needs attention."""

import statistics
from collections.abc import Iterator
from contextlib import suppress

from voxloom.evaluation.compare import LEVEL, compare
from voxloom.project.sweeps import format_over_seeds, is_tie, ranking_metric, seed_groups
from voxloom.scoring.summary import caveats
from voxloom.util.errors import VoxloomError, count, some
from voxloom.util.files import Record
from voxloom.workflow.schedule import Schedule

UNLEARNED_WER, NOTABLE_SHARE = 0.9, 0.05
Entries = dict[tuple[str, ...], list[tuple[list[float], str]]]  # of each contest: scores, and name


def contests(schedule: Schedule, experiments: dict[str, Record]) -> list[Record]:
    """Models that do one job on the same valid data are ranked there. Test plays no part."""
    project = schedule.project
    entries: Entries = {}
    stale: Entries = {}
    groups = seed_groups(project)
    for name, members in groups.items():
        shown = [experiments[member] for member in members]
        scores = [member["scores"].get("valid", {}) for member in shown]
        figure = ranking_metric(scores)
        if figure:
            first = project.experiments[members[0]]
            corpora = ", ".join(sorted(project.corpora_with(members[0], "valid")))
            alike = first.family.role, str(first.recognizer), str(first.text)
            is_stale = any("valid" in member["out_of_date"] for member in shown)
            ranked = (stale if is_stale else entries).setdefault((corpora, figure, *alike), [])
            ranked.append(([of_seed[figure] for of_seed in scores], name))
    found = []
    for key, ranked in entries.items():
        corpora, figure, role, *_ = key
        (lowest, best), *others = sorted(ranked, key=lambda entry: statistics.fmean(entry[0]))
        score = statistics.fmean(lowest)
        if figure == "wer" and score >= UNLEARNED_WER:
            continue
        ahead = [name for scores, name in stale.get(key, []) if statistics.fmean(scores) < score]
        every = [experiments[member]["scores"] for member in groups[best]]
        results = {
            split: format_over_seeds(figure, [of_seed[split][figure] for of_seed in every])
            for split in every[0]
            if all(figure in of_seed.get(split, ()) for of_seed in every)
        }
        contest = {"corpora": corpora, "best": best, "members": groups[best], "results": results}
        tied = [name for scores, name in others if is_tie(scores, lowest)]
        is_ahead = others and not tied and figure == "wer"
        verdict = _verdict(schedule, best, others[0][1]) if is_ahead else ""
        unranked = [split for split in results if split != "valid"]
        notes = [f"On {split}, {text}" for split in unranked for text in caveats(every[0][split])]
        ranking = {"others": len(others), "tied": tied, "verdict": verdict, "caveats": notes}
        ranking |= {"figure": figure, "behind": some(ahead, 3), "is_voice": role != "recognizes"}
        found.append(contest | ranking)
    return found


def _verdict(schedule: Schedule, best: str, second: str) -> str:
    """On test if there is one, because the winner's lead on valid is partly luck."""
    with suppress(VoxloomError):  # their references may differ
        splits = compare(schedule.project, second, best, schedule)
        split = "test" if "test" in splits and not splits["test"]["out_of_date"] else "valid"
        if not (test := splits.get(split)):  # its table of hypotheses was deleted
            return ""
        points = 100 * test["difference"]
        gap = f"{abs(points):.2f} points {'ahead of' if points < 0 else 'behind'}"
        meaning = "The difference is real" if test["p_value"] < LEVEL else "That may be chance"
        pairs = count(test["pairs"], test["paired_by"])
        return (
            f"On {split} it is {gap if points else 'level with'} the runner-up, {second}. "
            f"{meaning} (p = {test['p_value']:.2g}, over {pairs})."
        )
    return ""


def attention(corpora: dict[str, Record], experiments: dict[str, Record]) -> list[Record]:
    """Each trouble once, with a link to the first place that has it."""
    places: dict[tuple[str, str], list[str]] = {}
    kinds = ("corpus", _of_corpus, corpora), ("experiment", _of_experiment, experiments)
    for kind, troubles, every in kinds:
        for name, summary in every.items():
            for text in dict.fromkeys(troubles(summary)):
                places.setdefault((kind, text), []).append(name)
    return [
        {"anchor": f"{kind}-{names[0]}", "names": some(names, 3), "text": text}
        for (kind, text), names in places.items()
    ]


def _of_corpus(corpus: Record) -> Iterator[str]:
    if corpus["out_of_date"]:
        yield f"Its figures are out of date: {corpus['out_of_date']}."
    if rejected := sum(split["rejected"] for split in corpus["splits"].values()):
        yield f"The import rejected {count(rejected, 'row')}. rejected.tsv says why."
    if suspects := sum(corpus["audit"].get("kinds", {}).values()):
        yield f"The audit doubts {count(suspects, 'transcript')}. suspects.tsv lists them."


def _of_experiment(experiment: Record) -> Iterator[str]:
    for why in experiment["out_of_date"].values():
        yield f"Its scores are out of date: {why}."
    for run in experiment["trainings"].values():
        if run["state"] in ("failed", "stopped"):
            yield f"Its training {run['state']} at step {run['step']:,}."
        if not run.get("is_learning", True):
            yield run["watchdog"]
    if experiment["funnel"]:
        hours = sum(part["hours"] for part in experiment["funnel"].values())
        if (lost := 1 - experiment["funnel"]["kept"]["hours"] / hours) > NOTABLE_SHARE:
            yield f"The filters removed {lost:.0%} of the training audio."
    for split, scores in experiment["scores"].items():
        if not scores["utterances"]:
            yield f"On {split} it has {caveats(scores)[0]}."
        if scores.get("wer", 0) >= UNLEARNED_WER:
            yield f"Its WER is {UNLEARNED_WER:.0%} or more, so it has learned next to nothing."
        if scores.get("unspeakable", 0) > NOTABLE_SHARE:
            yield f"It cannot speak {scores['unspeakable']:.0%} of the texts of {split}."
