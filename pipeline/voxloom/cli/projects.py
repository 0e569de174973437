"""The commands that make a project, or ask about the one in the working directory."""

import gc
import json
import logging
import os
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from voxloom.project.references import CONFIG
from voxloom.util.errors import DamagedFileError, VoxloomError, count, printable, some

if TYPE_CHECKING:
    from voxloom.config.cluster import Cluster
    from voxloom.project.project import Project

TEMPLATE = ("Snakefile", "config.yaml", "profiles", "sample", "examples")
ConfigFile = Annotated[Path, Option(help="The config to use in place of config.yaml.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
app = typer.Typer()


def _load(configfile: Path, hours: float | None = None) -> "Project":
    from voxloom.project.loading import load_project

    return load_project([configfile], hours=hours)


def _cluster(project: "Project | None") -> "Cluster | None":
    from voxloom.config.cluster import PROFILE, Cluster
    from voxloom.config.load import load

    named = project.config.cluster if project else None
    return named or (load(Cluster, [PROFILE]) if PROFILE.exists() else None)


def _show(text: str) -> None:
    """Results quote transcripts, ids and paths, which may hold anything."""
    print(printable(text, most_lines=None))


@app.command()
def doctor(configfile: ConfigFile = CONFIG, as_json: AsJson = False) -> None:
    """Check that this machine is fit to train. Paste the output into a bug report."""
    from voxloom.planning.doctor import examine, format_findings

    project = _load(configfile) if configfile != CONFIG or CONFIG.exists() else None
    result = examine(project.config if project else None, _cluster(project))
    print(json.dumps(result, indent=1) if as_json else format_findings(result))
    raise typer.Exit(int(not result["ok"]))


@app.command()
def plan(
    configfile: ConfigFile = CONFIG,
    hours: Annotated[
        float | None,
        Option(help="Plan for this many hours of training audio, in place of the corpora."),
    ] = None,
    on: Annotated[
        list[str] | None,
        Option(help="GPUs to compare, such as 2x3090, a node type, or `here`. Repeat it."),
    ] = None,
    epoch_hours: Annotated[
        float | None,
        Option(help="Hours that an epoch took on those GPUs, to check against the estimate."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Estimate the time, memory, disk space and cost of each training."""
    gc.set_threshold(2_000_000)  # what it allocates is nearly all imports and dictionaries
    from rich.console import Console

    from voxloom.planning.plan import Question, format_plan, plan

    if any(given is not None and not 0.01 <= given <= 200_000 for given in (hours, epoch_hours)):
        raise VoxloomError("Give hours between 0.01 and 200,000.")
    project = _load(configfile, hours)
    asked = [part for each in on or () for part in each.split(",")]
    result = plan(project, Question(hours, asked, epoch_hours, _cluster(project)))
    if as_json:
        print(json.dumps(result, indent=1))
    else:
        console = Console(highlight=False, soft_wrap=True, width=120)
        for part in format_plan(result):
            console.print(part)


@app.command()
def status(configfile: ConfigFile = CONFIG, as_json: AsJson = False) -> None:
    """Show what the next run will do, each training's progress and speed, and the scores."""
    from voxloom.planning.status import in_words, status

    result = status(_load(configfile))
    if as_json:
        print(json.dumps(result, indent=1))
    else:
        _show(in_words(result))


@app.command()
def compare(
    first: Annotated[str, Argument(metavar="A", help="An experiment.")],
    second: Annotated[str, Argument(metavar="B", help="The experiment to set against it.")],
    configfile: ConfigFile = CONFIG,
    as_json: AsJson = False,
) -> None:
    """Say whether two experiments' WERs really differ, and which utterances changed most."""
    from voxloom.evaluation.compare import compare, format_comparison

    result = compare(_load(configfile), first, second)
    if as_json:
        print(json.dumps(result, indent=1))
    else:
        _show(format_comparison(result, first, second))


@app.command()
def errors(
    experiment: str,
    split: Annotated[str, Option(help="Any split that is scored.")] = "valid",
    by: Annotated[
        list[str] | None,
        Option(help="speaker, corpus, duration, mos, or another label or column. Repeat it."),
    ] = None,
    find: Annotated[
        str, Option(help="Only utterances with this text in their id, columns or words.")
    ] = "",
    worst: Annotated[int, Option(min=0, help="How many utterances to show as a diff.")] = 5,
    configfile: ConfigFile = CONFIG,
    as_json: AsJson = False,
) -> None:
    """Show where an experiment goes wrong: for whom, on which words, and in which utterances."""
    from voxloom.evaluation.errors import analyse, format_errors

    result = analyse(_load(configfile), experiment, split, by or (), find, worst)
    if as_json:
        print(json.dumps(result, indent=1))
    else:
        _show("\n".join(format_errors(result, bool(by))))


@app.command()
def report(configfile: ConfigFile = CONFIG) -> None:
    """Write the report from the results so far, and print its path."""
    from voxloom.evaluation.report.page import write
    from voxloom.project.loading import config_name
    from voxloom.workflow.integrity import RUN_AGAIN
    from voxloom.workflow.protection import protect_reports
    from voxloom.workflow.schedule import Schedule

    project, name = _load(configfile), config_name([configfile])
    schedule = Schedule(project)
    for job in schedule.graph.jobs.values():
        if job.kind in ("check_corpus", "manifest", "audit", "decode", "score"):  # it reads these
            for path in schedule.damaged(job):
                raise DamagedFileError(path, RUN_AGAIN)
    protect_reports(project.paths, name)
    write(project, name)
    print(project.paths.report if configfile == CONFIG else project.paths.report_of(name))


@app.command()
def track(
    configfile: ConfigFile = CONFIG,
    follow: Annotated[Path | None, Option(hidden=True)] = None,  # `snakemake`'s frozen config
) -> None:
    """Send the config's tracker what it lacks of the results. `snakemake` does so as it runs."""
    from voxloom.project.loading import read_frozen
    from voxloom.tracking.sync import Sync

    project = read_frozen(follow)[0] if follow else _load(configfile)
    if not (tracker := project.config.track):
        raise VoxloomError(f"{configfile} names no tracker. Add `track: mlflow` or `track: wandb`.")
    sync = Sync(project, tracker)
    if follow:
        sync.follow()
    records = sync.send()
    sync.close()
    print(f"{tracker.to} has all of {count(records, 'run')}.")


@app.command()
def review(
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8642,
    configfile: ConfigFile = CONFIG,
) -> None:
    """Serve a page on which to hear utterances and correct them, and print its address."""
    from voxloom.review.server import serve

    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # a busy moment is no fault
    serve(lambda: _load(configfile), port)


@app.command()
def clean(
    configfile: Annotated[
        list[Path] | None, Option(help="Repeat it for each config that shares the results.")
    ] = None,
    delete: Annotated[bool, Option("--delete", help="Remove what is listed.")] = False,
) -> None:
    """List prepared data that the config no longer uses. Experiments are never touched."""
    from voxloom.cli.clean import clean

    for line in clean([_load(file) for file in configfile or [CONFIG]], delete):
        _show(line)


def make_project(folder: Path) -> None:
    """Copy the project template that the wheel carries."""
    package = Path(__file__).parent.parent
    # An editable install has no copy in the package; there the checkout is the template.
    source = package / "template" if (package / "template").is_dir() else package.parent.parent
    if taken := [name for name in (*TEMPLATE, "slurm") if os.path.lexists(folder / name)]:
        raise VoxloomError(
            f"{folder} already has {some(taken)}. Name a new folder; nothing was changed."
        )
    folder.mkdir(parents=True, exist_ok=True)
    caches = shutil.ignore_patterns("__pycache__")
    for name in TEMPLATE:
        if (source / name).is_dir():
            shutil.copytree(source / name, folder / name, ignore=caches)
        else:
            shutil.copyfile(source / name, folder / name)
    (folder / "slurm").symlink_to("profiles/slurm")  # where `--profile slurm` looks
