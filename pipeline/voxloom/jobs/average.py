"""Average each training's checkpoints, and save the model as one movable folder.

A fine-tuning's average competes with its start, and with blends of the two.
"""

import json
import logging
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from voxloom.config.paths import SELECTION, TRAINED_ON
from voxloom.data.cuts import read_cuts
from voxloom.families.backend import backend_for
from voxloom.families.model_folder import SELECTION_FORMAT
from voxloom.families.origin import Origin
from voxloom.families.spec import ModelSpec
from voxloom.jobs.copy_model import origin_of, write_copy
from voxloom.jobs.rank import first_task
from voxloom.jobs.runner import Context
from voxloom.launch.devices import one_device
from voxloom.project import runs
from voxloom.project.inputs import spec_of, training_job
from voxloom.project.leaks import model_data
from voxloom.project.project import Project
from voxloom.project.saving import replacing_model, staging_for
from voxloom.text.languages import is_language, language_code
from voxloom.training import checkpoints, lora, run_folder
from voxloom.training.job import TrainingJob
from voxloom.training.metrics import read_metrics
from voxloom.training.optimizers import under
from voxloom.training.provenance import NAME, Provenance, averaged_path, provenance_path
from voxloom.training.run_record import RunRecord
from voxloom.util.errors import VoxloomError
from voxloom.util.files import Record, read_json, remove, write_json, write_text

log = logging.getLogger(__name__)
Modules = dict[str, dict[str, Tensor]]
Candidates = Callable[[float], dict[str, Tensor]]  # what to save, by its share of the tuned weights


def run(context: Context, name: str) -> None:
    project, paths = context.project, context.project.paths
    family = project.experiments[name].family
    modules: Modules = {}
    sources: list[tuple[TrainingJob, RunRecord, list[int]]] = []
    stand_ins: list[Provenance] = []
    for stage in family.stages:
        job, finished = training_job(project, name, stage), runs.own_run(project, name, stage)
        prefix = f"{stage}." if stage else ""
        if not finished or not finished.is_usable(job.settings):
            raise VoxloomError(f"{job.paths.checkpoints} has no finished run. Run `snakemake`.")
        if saved := finished.saved_for(job.settings):
            steps, averaged = saved.steps, _saved_weights(saved, prefix, job)
            stand_ins.append(saved)
        else:
            if finished.saved:  # only if run by hand, as the `train` job runs first
                run_folder.set_aside_model(job.paths)
            steps = checkpoints.steps_to_average(
                job.paths, read_json(job.paths.finished)["step"], job.settings
            )
            averaged = checkpoints.average(job.paths, steps)
            if job.is_fine_tuned and job.settings.may_freeze:
                averaged = _full_weights(project, name, job, averaged)
        for module, weights in averaged.items():
            modules.setdefault(module, {}).update({prefix + k: v for k, v in weights.items()})
        sources.append((job, finished.record, steps))
        log.info(
            'Experiment "%s": the model averages the checkpoints of steps %s.', job.name, steps
        )
    spec = spec_of(project, name, job.train).after_training()
    if len(stand_ins) == len(sources):  # the choice was made when they were saved
        selection = stand_ins[0].selection
    else:
        torch.set_num_threads(context.threads)
        candidate = _candidates(project, name, spec, modules)
        selection = _select(project, name, spec, candidate)
        if share := selection["share"] if selection else 1:
            modules = modules | {"model": candidate(share)}
    with replacing_model(paths.model(name)) as folder:
        if selection and not selection["share"]:
            write_copy(project, name, project.experiments[name].start or "", folder)
        else:
            _write(project, name, spec, modules, folder, (selection or {}).get("decode", {}))
        _origin(project, name, selection).save(folder)
        if selection:
            write_json(folder / SELECTION, selection)
    if selection:
        log.info('Experiment "%s": %s', name, selection["message"])
    files = [paths.model(name) / f"{module}.safetensors" for module in sorted(modules)]
    for job, record, steps in sources:
        averaging, present = runs.averaging_of(job.settings), list(filter(Path.exists, files))
        Provenance(record, steps, averaging, present, selection).write(provenance_path(job.paths))
    model_data(project, name).save(project.paths.model(name) / TRAINED_ON)
    if len(family.stages) > 1:
        _join_metrics(project, name)


def _write(
    project: Project, name: str, spec: ModelSpec, modules: Modules, folder: Path, chosen: Record
) -> None:
    """`chosen` has the `decode` values that a voice did best with."""
    experiment = project.experiments[name]
    decode = experiment.family.decode(**chosen | experiment.own_sampling)
    settings = spec.settings.model_copy(update={"decode": decode})
    replace(spec, settings=settings).save(folder, with_decode=True)
    for module, weights in modules.items():  # fine-tuning needs a discriminator's too
        checkpoints.save_tensors(folder / f"{module}.safetensors", weights, {})
    if project.experiments[name].family.needs_codec:
        shutil.copytree(project.paths.codec(project.codec_name(name)), folder / "codec")


def _origin(project: Project, name: str, selection: Record | None) -> Origin:
    experiment, seconds, named = project.experiments[name], 0.0, set[str]()
    for cut in read_cuts(*filter(Path.exists, project.manifests(name, "train"))):
        seconds += cut.duration
        named.add(cut.language or experiment.text.language or "")
    codes = sorted({language_code(language) for language in named if is_language(language)})
    start = origin_of(project, experiment.start) if experiment.start else Origin()
    note = ""
    if selection and not selection["share"]:
        note = selection.get("card_note", "The saved model is its start.")
    return Origin(start.base_model, start.license, codes, round(seconds / 3600, 3), note)


def _candidates(project: Project, name: str, spec: ModelSpec, tuned: Modules) -> Candidates:
    backend = backend_for(spec, project.references.folder)
    fitted: dict[float, dict[str, Tensor]] = {}  # kept, as fitting may take minutes

    def candidate(share: float) -> dict[str, Tensor]:
        weights = tuned["model"]
        if share < 1:
            start = project.references.folder(project.experiments[name].start or "")
            weights = backend.blend(start, weights, share)
        if share not in fitted:
            train = read_cuts(*filter(Path.exists, project.manifests(name, "train")))
            finished = backend.finished(weights, train, is_blend=share < 1).items()
            fitted[share] = {k: v for k, v in finished if v is not weights.get(k)}
        return weights | fitted[share]

    return candidate


def _select(project: Project, name: str, spec: ModelSpec, candidate: Candidates) -> Record | None:
    """What selection.json is to hold, if there is more to choose from than the tuned weights."""
    experiment = project.experiments[name]
    if not project.selects(name):
        (share,) = experiment.blends
        message = f"The saved model has {share:.0%} of the tuned weights, as `blends` asks."
        return (
            {"format": SELECTION_FORMAT, "share": share, "message": message} if share < 1 else None
        )
    # Imported here, as other models need no decoding.
    from voxloom.evaluation.model_selection import Selection
    from voxloom.evaluation.voice_selection import VoiceSelection

    scratch = project.paths.experiment(name) / "candidate"
    with one_device(project.paths.output) as device, staging_for(scratch) as staging:

        def write(share: float) -> Path:
            remove(folder := staging / "model")
            folder.mkdir()
            _write(project, name, spec, {"model": candidate(share)}, folder, {})
            return folder

        kind = VoiceSelection if experiment.is_judged else Selection
        return kind(project, name, write, device).run(spec.speakers)


def _saved_weights(saved: Provenance, prefix: str, job: TrainingJob) -> Modules:
    """One stage's weights from the saved model, for a run whose checkpoints were deleted."""
    try:
        modules = {
            module: under(prefix, checkpoints.load_tensors(path)[0])
            for module, path in saved.modules.items()
        }
    except checkpoints.DamagedError as error:
        for path in provenance_path(job.paths), averaged_path(job.paths, NAME):
            path.unlink(missing_ok=True)
        raise VoxloomError(f"{error} Run `snakemake` to train the model again.") from None
    return {module: weights for module, weights in modules.items() if weights}


def _full_weights(project: Project, name: str, job: TrainingJob, trained: Modules) -> Modules:
    """Add the frozen weights, which no checkpoint holds, and merge the adapters."""
    torch.manual_seed(job.seed)  # as the trainer does, so a new token's frozen row is the same
    backend = backend_for(ModelSpec.load(job.paths.spec), project.references.folder)
    task = first_task(project, name, backend, job)
    return {
        key: lora.merged(module.state_dict() | trained.get(key, {}), job.settings.lora)
        for key, module in task.modules.items()
    }


def _join_metrics(project: Project, name: str) -> None:
    rows = (
        row | {"stage": stage}
        for stage in project.experiments[name].family.stages
        for row in read_metrics(project.paths.run(name, stage).metrics)
    )
    write_text(project.paths.run(name).metrics, "".join(json.dumps(row) + "\n" for row in rows))
