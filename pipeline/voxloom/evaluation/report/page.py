"""One self-contained page, from whatever results there are so far."""

import heapq
import importlib.metadata
import math
import platform
import statistics
from array import array
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import jinja2
import yaml

from voxloom.corpus.utterance_table import Listed, read_utterances
from voxloom.data.cuts import read_cuts
from voxloom.evaluation.compare import FILLED_IN
from voxloom.evaluation.errors import ErrorAnalyzer
from voxloom.evaluation.report import charts, utterances
from voxloom.evaluation.report.summary import attention, contests
from voxloom.families.model_folder import read_selection
from voxloom.planning.status import training
from voxloom.project import sweeps
from voxloom.project.project import Project
from voxloom.scoring.summary import caveats, format_figures, format_literal_rates
from voxloom.text.normalize import characters
from voxloom.training.metrics import read_metrics
from voxloom.util.files import Record, read_json, write_text
from voxloom.workflow.job import job_id
from voxloom.workflow.schedule import Schedule

PACKAGES = ("voxloom", "torch", "snakemake", "numpy", "soundfile")
RECORDINGS_SHOWN = 200


def write(project: Project, config_name: str) -> None:
    """Each config keeps its own page, beside the latest of all."""
    page = render(project)
    write_text(project.paths.report_of(config_name), page)
    write_text(project.paths.report, page)


def render(project: Project) -> str:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("voxloom.evaluation.report", "."), autoescape=True
    )
    pages.filters |= {"percent": "{:.2%}".format, "figures": _beside}
    pages.filters["number"] = "{:,}".format
    versions = {name: importlib.metadata.version(name) for name in PACKAGES}
    filled_in = {"experiments": {"__all__": FILLED_IN}}
    config = project.config.model_dump(mode="json", exclude_defaults=True, exclude=filled_in)
    schedule, analyzer, clips = Schedule(project), ErrorAnalyzer(project), utterances.Clips(project)
    corpora = {corpus: _corpus(schedule, corpus, clips) for corpus in project.config.corpora}
    experiments = {
        name: _experiment(schedule, analyzer, name, clips) for name in project.experiments
    }
    return pages.get_template("page.html").render(
        contests=contests(schedule, experiments),
        attention=attention(corpora, experiments),
        sweeps=[sweeps.format_leaderboard(*sweep) for sweep in schedule.standings().items()],
        together=_together(project, experiments),
        corpora=corpora,
        experiments=experiments,
        clips=clips,
        unread=analyzer.unread,
        versions=versions | {"Python": platform.python_version()},
        config=yaml.safe_dump(config, sort_keys=False, allow_unicode=True, default_flow_style=None),
    )


def _beside(scores: Record) -> list[str]:
    return format_literal_rates(scores) + format_figures(scores) + caveats(scores)


def _read(path: Path) -> Any:
    return read_json(path) if path.exists() else {}


def _corpus(schedule: Schedule, corpus: str, clips: utterances.Clips) -> Record:
    project = schedule.project
    due = schedule.due(schedule.graph.jobs[job_id("check_corpus", corpus)])
    paths, settings = project.paths, project.config.corpora[corpus]
    seconds, rates, speakers = array("f"), array("f"), Counter[str]()
    for cut in read_cuts(*filter(Path.exists, [paths.manifest(corpus, "train")])):
        seconds.append(cut.duration)
        rates.append(len(characters(cut.text)) / cut.duration)
        speakers[cut.speaker] += 1
    spreads: dict[str, Any] = {"seconds an utterance": seconds, "characters a second": rates}
    spreads["utterances a speaker"] = list(speakers.values())
    measured = [row for row in read_utterances(paths.utterances(corpus)) if row.mos]
    spreads["predicted MOS"] = [float(row.mos) for row in measured]
    spreads["bandwidth in kHz"] = [float(row.bandwidth) / 1000 for row in measured]
    splits = {split: _read(paths.split_summary(corpus, split)) for split in settings.all_splits}
    has_minutes = settings.format == "recordings"
    return {
        "splits": {split: summary for split, summary in splits.items() if summary},
        "out_of_date": due.cause if due and due.is_change else None,
        "sound": _sound(measured),
        "checked": _read(paths.checked(corpus)),
        "minutes": _minutes(_read(paths.minutes(corpus))) if has_minutes else {},
        "audit": utterances.suspects(project, corpus, clips) if settings.audit else {},
        "charts": {name: charts.histogram(name, each) for name, each in spreads.items() if each},
    }


def _sound(rows: list[Listed]) -> dict[str, Record]:
    by_split = defaultdict(list)
    for row in rows:
        by_split[row.split].append(row)
    return {
        split: {
            "measured": len(group),
            "mos": statistics.median(float(row.mos) for row in group),
            "bandwidth": statistics.median(float(row.bandwidth) for row in group),
            "clipped": statistics.fmean(float(row.clipping) > 0 for row in group),
        }
        for split, group in by_split.items()
    }


def _minutes(summary: Record) -> Record:
    """A page has room only for the recordings that lost the most."""

    def kept(recording: Record) -> float:
        seconds = recording["seconds"]
        used = sum(seconds[outcome] for outcome in seconds if "utterances" in outcome)
        return used / (sum(seconds.values()) or 1)

    worst = heapq.nsmallest(RECORDINGS_SHOWN, summary.get("recordings", []), kept)
    return summary and summary | {"shown": sorted(worst, key=lambda recording: recording["name"])}


def _together(project: Project, experiments: dict[str, Record]) -> list[Record]:
    """Runs whose losses mean the same share a chart. It has room for the best few on valid."""

    def rank(name: str) -> float:
        scores = experiments[name]["scores"].get("valid", {})
        figure = sweeps.ranking_metric([scores])
        return scores[figure] if figure else math.inf

    alike: dict[str, dict[str, Path]] = {}
    for name in sorted(project.trained, key=rank):
        experiment = project.experiments[name]
        for stage in () if experiments[name]["twin"] else experiment.trainings:
            words = experiment.family.label, stage, "on", ", ".join(experiment.corpus)
            title = " ".join(filter(None, words))
            if (metrics := project.paths.run(name, stage).metrics).exists():
                alike.setdefault(title, {})[name] = metrics
    found = []
    for title, files in alike.items():
        colours = dict(zip(files, charts.COLOURS, strict=False))
        runs = {name: read_metrics(files[name]) for name in colours}
        if len(runs) > 1 and (pictures := charts.together(runs)):
            found.append({"title": title, "colours": colours, "charts": pictures, "of": len(files)})
    return found


def _experiment(
    schedule: Schedule, analyzer: ErrorAnalyzer, name: str, clips: utterances.Clips
) -> Record:
    project = schedule.project
    paths, experiment = project.paths, project.experiments[name]
    first = project.same_training(name)[0]
    twin = first if first != name and paths.run(first).metrics.exists() else None
    trainings = {}
    for stage in experiment.trainings:
        run = paths.run(name, stage)
        rows = read_metrics(run.metrics)
        trainings[stage] = training(run, rows) | {"charts": {} if twin else charts.curves(rows)}
    splits = project.scored_splits(name)
    decoded = {split: scored for split in splits if (scored := analyzer.utterances(name, split))}
    shown = "test" if "test" in decoded else next(iter(decoded), "")

    def clips_of(split: str) -> utterances.ClipOf:
        return lambda utterance: clips.of_cut(analyzer.cut(name, split, utterance))

    def packed(split: str) -> str:
        ids = utterances.worst_of_speakers(decoded[split]) if not is_voice else []
        played = {each: clips_of(split)(each) for each in ids if not clips.is_full}
        return utterances.packed(decoded[split], played)

    is_voice = experiment.family.role != "recognizes"  # the audio that it made was not all kept
    return {
        "model": f"{experiment.family.label}, {experiment.size}"
        + (f", from {experiment.pretrained}" if experiment.pretrained else ""),
        "is_voice": is_voice,
        "judge": experiment.recognizer,
        "corpora": project.corpora_with(name, "train"),
        "selection": read_selection(paths.model(name)) if experiment.is_trained else {},
        "scores": {s: scores for s in splits if (scores := _read(paths.scores(name, s)))},
        "deployed": list(
            filter(None, (_read(paths.deployed_scores(name, r)) for r in experiment.deploy))
        ),
        "out_of_date": {s: why for s in splits if (why := schedule.out_of_date(name, s))},
        "funnel": experiment.is_trained
        and _read(paths.index(project.index_name(name)) / "funnel.json").get("train"),
        "copies": 1 + len(experiment.augment),
        "trainings": trainings,
        "twin": twin,
        "utterances": {split: packed(split) for split in decoded},
        "mistakes": shown and analyzer.summary(name, decoded[shown]) | {"split": shown},
        "worst": utterances.worst(decoded.get(shown, []), None if is_voice else clips_of(shown)),
        "samples": utterances.samples(project, name, clips, clips_of("test")),
        "alignments": utterances.alignments(project, name),
    }
