"""One self-contained page: scores, corpora, filters, loss curves and the worst utterances."""

import base64
import heapq
import io
import itertools
from pathlib import Path
from typing import Any

import jinja2
import kaldialign
from matplotlib.figure import Figure

from voxloom.config.project import Project
from voxloom.files import Record, read_json, read_records
from voxloom.summary import figures_in_words
from voxloom.text.normalize import words
from voxloom.training.metrics import read_metrics

WORST_SHOWN = 10
SAMPLES_SHOWN, LONGEST_SAMPLE_BYTES = 3, 700_000
MOST_POINTS = 1000
INK = "#888888"  # readable on a light page and on a dark one


def render(project: Project) -> str:
    paths = project.paths
    corpora = {
        corpus: {split: read_json(paths.split_summary(corpus, split)) for split in own.all_splits}
        for corpus, own in project.config.corpora.items()
    }
    experiments = {name: _experiment(project, name) for name in project.experiments}
    pages = jinja2.Environment(loader=jinja2.PackageLoader("voxloom.report", "."), autoescape=True)
    pages.filters |= {"percent": "{:.2%}".format, "figures": figures_in_words}
    return pages.get_template("page.html").render(corpora=corpora, experiments=experiments)


def _experiment(project: Project, name: str) -> dict[str, Any]:
    paths, experiment, splits = (
        project.paths,
        project.experiments[name],
        project.scored_splits(name),
    )
    runs = [paths.run(name, stage) for stage in experiment.family.stages]
    return {
        "model": f"{experiment.model}, {experiment.size}",
        "scores": {split: read_json(paths.scores(name, split)) for split in splits},
        "funnel": read_json(paths.index(project.index_name(name)) / "funnel.json")["train"],
        "curves": [curve for run in runs if (curve := _curves(read_metrics(run.metrics)))],
        "verdicts": [read_json(run.verdict)["message"] for run in runs if run.verdict.exists()],
        "worst": _worst(paths.decoded(name, "test")),
        "samples": _samples(paths.decoded(name, "test"), paths.audio(name, "test")),
    }


def _curves(rows: list[Record]) -> str | None:
    """A PNG in base64, with a panel for each named loss."""
    by_split = {split: [r for r in rows if r["split"] == split] for split in ("train", "valid")}
    if not by_split["train"]:
        return None
    valid = by_split["valid"][0] if by_split["valid"] else {"loss": None}
    names = [name for name in valid if name not in ("step", "split")]
    figure = Figure(figsize=(3 * len(names), 2.6), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        for split, own in by_split.items():
            shown = [row for row in own[:: len(own) // MOST_POINTS + 1] if name in row]
            style = "o-" if split == "valid" else "-"
            axes.plot(
                [r["step"] for r in shown], [r[name] for r in shown], style, label=split, ms=3
            )
        axes.set_title(name, color=INK)
        axes.set_xlabel("step", color=INK)
        axes.tick_params(colors=INK)
        axes.spines[:].set_color(INK)
    figure.axes[0].legend(frameon=False, labelcolor=INK)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=110, transparent=True)
    return base64.b64encode(image.getvalue()).decode()


def _samples(decoded: Path, folder: Path) -> list[Record]:
    files = ((r, folder / r["audio"]) for r in read_records(decoded) if "audio" in r)
    short = ((r, f) for r, f in files if f.exists() and f.stat().st_size <= LONGEST_SAMPLE_BYTES)
    return [
        record | {"wav": base64.b64encode(file.read_bytes()).decode()}
        for record, file in itertools.islice(short, SAMPLES_SHOWN)
    ]


def _worst(decoded: Path) -> list[Record]:
    def errors(record: Record) -> int:
        pair = words(record["reference"]), words(record["hypothesis"])
        return int(kaldialign.edit_distance(*pair)["total"])

    records = (record for record in read_records(decoded) if "hypothesis" in record)
    return [record for record in heapq.nlargest(WORST_SHOWN, records, key=errors) if errors(record)]
