"""`voxloom status`: how are my runs doing? It only reads the results."""

import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

from voxloom.config.paths import RunPaths
from voxloom.families.model_folder import read_selection
from voxloom.project import sweeps
from voxloom.project.project import Project
from voxloom.scoring.summary import score_line
from voxloom.training.metrics import read_metrics
from voxloom.training.provenance import provenance_path
from voxloom.training.run_folder import is_running
from voxloom.util.errors import DamagedFileError, duration
from voxloom.util.files import Record, read_json, reading
from voxloom.workflow.explain_reruns import explain_experiment, unchecked_note
from voxloom.workflow.integrity import read_scores
from voxloom.workflow.schedule import Schedule

ONLY_A_NOTE = "Delete it: no result depends on it."
WORTH_CHANGING = 0.1  # of the time
ADVICE = {
    "data wait": "Put `output` on a faster disk, such as the node's own.",
    "communication": "Raise `batch_seconds` or use fewer `devices`: each has too little to do.",
    "checkpoints": "Raise `save_every` and `save_minutes`.",
    "validation": "Raise `save_every`, or lower `valid_seconds`.",
}


def status(project: Project) -> Record:
    schedule = Schedule(project)
    experiments = {name: _experiment(schedule, name) for name in project.experiments}
    found = {"experiments": experiments, "sweeps": schedule.standings()}
    return found | {"unchecked_files": schedule.effort.unchecked}


def _experiment(schedule: Schedule, name: str) -> Record:
    project = schedule.project
    paths, experiment = project.paths, project.experiments[name]
    splits = project.scored_splits(name)
    folders = {stage or "train": paths.run(name, stage) for stage in experiment.trainings}
    runs = {stage: _training_so_far(run) for stage, run in folders.items()}
    states = {run["state"] for run in runs.values()}
    scores, damaged = {}, [note for run in runs.values() for note in run.pop("damaged")]
    for split in splits:
        try:
            if paths.scores(name, split).exists():
                scores[split] = read_scores(paths.scores(name, split))
        except DamagedFileError as error:
            damaged.append(str(error))
    try:
        selection = read_selection(paths.model(name)) if experiment.is_trained else {}
    except DamagedFileError as error:
        selection, damaged = {}, [*damaged, str(error)]
    stale = {split: why for split in splits if (why := schedule.out_of_date(name, split))}
    due = (schedule.due(schedule.training(name, stage)) for stage in experiment.trainings)
    if states <= {"finished"} and not any(due):
        stage = "done" if len(scores) == len(splits) and not stale else "evaluate"
    else:
        is_ready = paths.index(project.index_name(name)).exists() or states != {"not started"}
        stage = "train" if is_ready else "prepare"
    coming = {"next": explain_experiment(schedule, name), "out_of_date": stale, "damaged": damaged}
    return {"stage": stage, "selection": selection, "trainings": runs, "scores": scores, **coming}


def _training_so_far(run: RunPaths) -> Record:
    try:
        return training(run, read_metrics(run.metrics))
    except DamagedFileError as error:
        found = training(run, [])
        return found | {"damaged": [str(error), *found["damaged"]]}


def training(run: RunPaths, rows: list[Record]) -> Record:
    """`rows` are its metrics. A note that is damaged is named, and the rest is still shown."""
    found: Record = {"state": _state(run, bool(rows)), "step": rows[-1]["step"] if rows else 0}
    if valid := [row for row in rows if row["split"] == "valid"]:
        found["valid"] = {key: value for key, value in valid[-1].items() if key != "split"}
    notes: dict[Path, Callable[[Record], Record]] = {
        run.verdict: lambda note: {"watchdog": note["message"], "is_learning": note["is_learning"]},
        run.dropped: lambda note: {"dropped": note["message"]},
        run.ending: lambda note: _ending(note, found["state"]),
        run.pace: lambda note: _pace(note, found["state"]),
    }
    found["damaged"] = []
    for path in filter(Path.exists, notes):
        try:
            with reading(path, ONLY_A_NOTE):
                found |= notes[path](read_json(path))
        except DamagedFileError as error:
            found["damaged"].append(str(error))
    return found


def _ending(ending: Record, state: str) -> Record:
    has_failed = ending["outcome"] != "paused" and state not in ("running", "finished")
    return {"ending": ending["message"], "state": "failed" if has_failed else state}


def _pace(pace: Record, state: str) -> Record:
    total = sum(pace["seconds"].values())
    shares = {part: seconds / total for part, seconds in pace["seconds"].items()}
    at_mean_pace = total / pace["steps_timed"] * (pace["last_step"] - pace["step"])
    left = pace.get("seconds_left", at_mean_pace)  # an older file lacks it
    found = {"last_step": pace["last_step"], "time": shares, "advice": advice(shares, pace)}
    found |= {key: pace[key] for key in ("device", "devices", "precision")}
    if state != "finished":
        found["seconds_left"] = left
    if state == "running":
        finish = datetime.fromtimestamp(max(time.time(), pace["written"] + left)).astimezone()
        found["finish_time"] = finish.isoformat(timespec="seconds")
    return found


def _state(run: RunPaths, has_begun: bool) -> str:
    if is_running(run):
        return "running"
    # The marker goes with `checkpoints/`. A run that began again has a record there.
    has_model = (run.experiment / "model" / "model.yaml").exists() and not run.identity.exists()
    if run.finished.exists() or (has_model and (has_begun or provenance_path(run).exists())):
        return "finished"
    return "stopped" if has_begun else "not started"


def advice(shares: dict[str, float], pace: Record) -> str:
    """The one change that would help most."""
    worst = max(ADVICE, key=shares.__getitem__)
    if shares[worst] >= WORTH_CHANGING:
        return f"{shares[worst]:.0%} of the time is {worst}. {ADVICE[worst]}"
    if pace["device"] == "cpu":
        return "The time goes to computing. A GPU would help most: see `voxloom plan --on 1x4090`."
    if pace["precision"] in ("fp32", "fp64"):
        return "The time goes to computing, in full precision. Set `precision: auto`."
    if warning := pace["share_warning"]:
        return str(warning)
    return "The time goes to computing. Only more or faster GPUs would help: see `voxloom plan`."


def in_words(result: Record) -> str:
    chosen = {name: state["selection"] for name, state in result["experiments"].items()}
    lines = [
        f"{name}: {how['message']}" for name, how in chosen.items() if how and not how["share"]
    ]
    lines += [f"{name}: {state['next']}" for name, state in result["experiments"].items()]
    if unchecked := result["unchecked_files"]:
        lines.append(unchecked_note(unchecked))
    lines += [""] * bool(lines)
    for name, experiment in result["experiments"].items():
        where = "done" if experiment["stage"] == "done" else f"at {experiment['stage']}"
        lines.append(f"{name}: {where}")
        for stage, run in experiment["trainings"].items():
            head = f"  {stage}: {run['state']}"
            if "last_step" in run:
                head += f", step {run['step']:,} of {run['last_step']:,}"
            if "seconds_left" in run:
                head += f", {duration(run['seconds_left'])} left"
            if "finish_time" in run:
                head += f", until {datetime.fromisoformat(run['finish_time']):%b %d %H:%M}"
            figures = (f"{k} {v:.4g}" for k, v in run.get("valid", {}).items() if v is not None)
            shares = (f"{part} {share:.0%}" for part, share in run.get("time", {}).items())
            details = {"valid at ": ", ".join(figures), "time: ": ", ".join(shares)}
            lines += [head, *(f"    {label}{text}" for label, text in details.items() if text)]
            notes = "advice", "watchdog", "dropped", "ending"
            lines += [f"    {run[key]}" for key in notes if key in run]
        if chosen[name].get("share"):
            lines.append(f"  {chosen[name]['message']}")
        lines += [f"  {note}" for note in experiment["damaged"]]
        for split, scores in experiment["scores"].items():
            mark = "out of date: " * (split in experiment["out_of_date"])
            lines.append(f"  {mark}{score_line(name, split, scores)}")
    for sweep, standing in result["sweeps"].items():
        lines += sweeps.format_leaderboard(sweep, standing)
    return "\n".join(lines) or "The config has no experiment."
