"""A line for each experiment that says what the next run will do with it, and why."""

from collections.abc import Iterator

from voxloom.config.train import Train
from voxloom.project import runs
from voxloom.training.run_folder import is_running
from voxloom.util.errors import count, printable
from voxloom.workflow.job import job_id
from voxloom.workflow.records import UPGRADED
from voxloom.workflow.schedule import Schedule

GO_ON = "`train.on_new_data: continue` goes on from its checkpoint instead"
IF_THE_SAME = ". If what it trains on turns out the same, it"


def explain_reruns(schedule: Schedule, wanted: set[str] | None = None) -> Iterator[str]:
    """`wanted` are the ids of the jobs that were asked for; by default, all."""
    if wanted is not None:  # a shared training may be another experiment's, which nobody asked for
        wanted = wanted | {
            schedule.training(trainer, schedule.graph.jobs[job].names[1]).id
            for job, trainer in schedule.reused.items()
            if trainer and job in wanted
        }
    for name in schedule.project.experiments:
        if line := explain_experiment(schedule, name, wanted):
            yield printable(f"{name}: {line}")
    if unchecked := schedule.effort.unchecked:
        yield unchecked_note(unchecked)


def unchecked_note(files: int) -> str:
    return f"To be quick, this left {count(files, 'corpus file')} unchecked. A real run checks all."


def explain_experiment(schedule: Schedule, name: str, wanted: set[str] | None = None) -> str:
    project, jobs = schedule.project, schedule.graph.jobs
    experiment = project.experiments[name]

    def is_wanted(identifier: str) -> bool:
        return wanted is None or identifier in wanted

    parts = [
        f"{stage} " * bool(stage) + _training(schedule, name, stage)
        for stage in experiment.trainings
        if is_wanted((job := schedule.training(name, stage)).id) and schedule.due(job)
    ]
    if parts:
        return "; ".join(parts)
    model = jobs[job_id("average" if experiment.is_trained else "copy_model", name)]
    scores = {s: jobs[job_id("score", name, s)] for s in project.scored_splits(name)}
    due = {
        s: found for s, job in scores.items() if is_wanted(job.id) and (found := schedule.due(job))
    }
    is_trained = experiment.is_trained
    opening = "its training is kept" if is_trained else f"{experiment.pretrained} is not trained"
    if due:
        line = f"{opening}; {' and '.join(due)} will be scored"
        if any(project.paths.scores(name, split).exists() for split in due):
            line += f" again, because {schedule.because(next(iter(due.values())), name)}"
        return line
    if is_wanted(model.id) and (found := schedule.due(model)):
        return f"{opening}; its model will be saved, because {schedule.because(found, name)}"
    trainings = (schedule.training(name, stage).id for stage in experiment.trainings)
    return "up to date" if any(map(is_wanted, [model.id, *trainings])) else ""


def _training(schedule: Schedule, name: str, stage: str) -> str:
    project, job = schedule.project, schedule.training(name, stage)
    train, current = project.experiments[name].train_of(stage), runs.own_run(project, name, stage)
    if trainer := schedule.reused.get(job.id):
        return f"training is shared with {trainer}"
    if is_running(project.paths.run(name, stage)):
        return "training is running"
    if job.id in schedule.forced and job.id not in schedule.reused:
        if current:
            return "training restarts from step 0, because it is forced"
        return "training starts at step 0"
    run, pending = schedule.resumable(name, stage), schedule.data_due(name, stage)
    if not run:
        # Other data settings may still give the same data, and then that run is taken over.
        spare = schedule.spare_runs(name, stage)[:1] if pending else []
        unless = "".join(f"{IF_THE_SAME} {_goes_on(run, name, train)}" for run in spare)
        if not current:
            return f"training starts at step 0{unless}"
        why = runs.changed_settings(project, name, stage, current.record)
        why = why or [runs.NO_CHECKPOINTS] * (not current.is_usable(train))
        why = why or runs.changed_inputs(
            project, name, current.record, runs.expected_record(project, name, stage)
        )
        hint = f" ({GO_ON})" * (why == [runs.INPUTS["data"]])
        return f"training restarts from step 0, because {'; '.join(why[:3])}{hint}{unless}"

    action = _goes_on(run, name, train)
    edits = runs.changed_data_settings(project, name, run.record)
    # Deleted data comes back the same, but only the job's own record says that it trained on it.
    is_vouched_for = (due := schedule.due(job)) and due.origin is not job
    if not pending or (is_vouched_for and not (pending.is_change or edits)):
        return f"training {action}"
    if train.on_new_data == "continue" and current and run.paths.folder == current.paths.folder:
        return f"training {action}, with the data as it is now"
    if pending.cause == UPGRADED and not edits:
        return f"training {action}, unless its data reads differently since Voxloom was upgraded"
    if not (pending.is_change or edits):
        return f"training restarts from step 0 if its data has changed{IF_THE_SAME} {action}"
    cause = "; ".join(edits[:3]) or schedule.because(pending, name)
    return f"training restarts from step 0, because {cause} ({GO_ON}){IF_THE_SAME} {action}"


def _goes_on(run: runs.Run, name: str, train: Train) -> str:
    if runs.is_complete(run, train):
        step = run.record.end["step"] if run.record.end else run.step
        action = f"is kept, finished at step {step:,}"
    elif train.steps and run.step > train.steps:
        kept = [step for step in run.paths.saved_steps() if step <= train.steps]
        action = f"resumes at step {kept[-1]:,}" if kept else "restarts from step 0"
        action += f", because train.steps is now {train.steps:,}"
    else:
        action = f"resumes at step {run.step:,}"
    if run.is_set_aside:
        action += f", from {run.paths.folder}"
    elif run.experiment != name:
        action += f", from the run of {run.experiment}"
    return action
