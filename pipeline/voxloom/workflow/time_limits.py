"""The time that a cluster job asks for. Slurm starts a short job in gaps that a long one misses.

The rates are generous guesses. One that is too low costs another submission, and nothing else.
"""

import math
from collections.abc import Iterable

from voxloom.project.project import Project
from voxloom.project.runs import own_pace, own_record
from voxloom.util.files import read_json
from voxloom.workflow.job import Job

START_MINUTES = 15  # imports from a cold network disk, compilation, and small jobs whole
IMPORT_MINUTES = 60  # as a corpus has no known size until it is imported
# Seconds of audio that a job gets through in a second.
SPEEDS = {"tokens": 2_000, "filter": 5_000, "score": 500, "features": 100, "codes": 50}
# The same on one GPU, for a recogniser and for any other model. Training's are about the slowest
# of the published runs in docs/hardware.md.
DECODING_SPEEDS, TRAINING_SPEEDS = (10, 1), (400, 75)
CPU_SLOWDOWN = 10
MANIFEST_BYTES_PER_SECOND = 100_000  # of compressed cuts
RECORDING_BYTES_PER_SECOND, UTTERANCE_SECONDS = 8000, 10
TEXT_BYTES_PER_SECOND = 50_000
TUNING_SECONDS, TUNING_SEARCHES = 10_000, 5  # the searches together cost this many decodings
MEASURED_MARGIN, FITTING_MARGIN = 1.25, 2
GROWTH = 4  # for each further attempt of a job that cannot resume


def of_job(project: Project, job: Job, on_gpu: bool, attempt: int) -> int:
    """Minutes for any job but a training. Its inputs exist by the time that it is submitted."""
    first = IMPORT_MINUTES if job.kind == "import_corpus" else START_MINUTES
    return math.ceil(first + _work_seconds(project, job, on_gpu) / 60) * GROWTH ** (attempt - 1)


def _work_seconds(project: Project, job: Job, on_gpu: bool) -> float:
    slowdown = 1 if on_gpu else CPU_SLOWDOWN
    match job.kind, job.names:
        case (("features" | "codes"), (corpus, features, split, copies, _)):
            store = project.stores[corpus, features, split, copies]
            audio = _audio(project, [corpus], split) * len(store.copies) / store.shard_count
            return audio / SPEEDS[job.kind] * (slowdown if job.kind == "codes" else 1)
        case "decode", (name, split):
            audio = _audio(project, project.corpora_with(name, split), split)
            audio *= 2 if project.experiments[name].start else 1
            return audio / _speed(project, name, DECODING_SPEEDS) * slowdown
        case "deploy", (name, _):
            split = project.deployed_split(name)
            audio = _audio(project, project.corpora_with(name, split), split)
            return audio / DECODING_SPEEDS[0] * CPU_SLOWDOWN
        case "average", (name,):
            experiment, corpora = project.experiments[name], project.corpora_with(name, "valid")
            most = len(corpora) * experiment.train.valid_seconds
            passes = 2 * project.candidates(name)  # as utterances and as long audio, or to judge
            audio = passes * min(_audio(project, corpora, "valid"), most)
            fitting = FITTING_MARGIN * experiment.fitting_seconds(_train_audio(project, name))
            return audio / _speed(project, name, DECODING_SPEEDS) * slowdown + fitting
        case "punctuate", (key, split, _):
            _, corpus = project.punctuations[key, split]
            shards = project.config.corpora[corpus].shards_of(split)
            return _audio(project, [corpus], split) / len(shards) / DECODING_SPEEDS[0] * slowdown
        case "search", (name,):
            valid = _audio(project, project.corpora_with(name, "valid"), "valid")
            return min(TUNING_SECONDS, valid) / DECODING_SPEEDS[0] * (slowdown + TUNING_SEARCHES)
        case "language_model", _:
            sizes = (read.path.stat().st_size for read in job.inputs if read.path.is_file())
            return sum(sizes) / TEXT_BYTES_PER_SECOND
        case "score", (name, split):
            return _audio(project, project.corpora_with(name, split), split) / SPEEDS["score"]
        case "tokens", (tokens,):
            return _train_audio(project, project.tokenizers[tokens]) / SPEEDS["tokens"]
        case "filter", (index,):
            return _train_audio(project, project.indexes[index]) / SPEEDS["filter"]
        case (("segment" | "transcribe_shard"), (corpus, source, _)):
            settings = project.config.corpora[corpus]
            locations = settings.sources[source] if job.kind == "segment" else []
            files = (file for top in locations for file in (top, *top.rglob("*")) if file.is_file())
            audio = sum(file.stat().st_size for file in files) / RECORDING_BYTES_PER_SECOND
            audio = audio or _imported(project, corpus, [source])
            speed = SPEEDS["features"] if job.rule == "join_cues" else DECODING_SPEEDS[0] / slowdown
            return float(audio / len(settings.shards_of(source)) / speed)
        case "label", (corpus, _):
            shards = project.config.corpora[corpus].shards_of("train")
            return (
                _imported(project, corpus, ["train"]) / len(shards) / DECODING_SPEEDS[0] * slowdown
            )
        case "quality", (corpus, _):
            shards = project.config.corpora[corpus].shards_of("train")
            return _imported(project, corpus, ["train"]) / len(shards) / DECODING_SPEEDS[0]
        case "audit" | "keep_labels" | "correct" | "utterances", (corpus,):
            sources = project.config.corpora[corpus].sources
            return _imported(project, corpus, sources) / SPEEDS["score"]
        case "manifest", (corpus, split):  # it writes the summary that the others go by
            cuts = project.paths.imported(corpus, project.config.corpora[corpus].source_of(split))
            return cuts.stat().st_size / MANIFEST_BYTES_PER_SECOND if cuts.exists() else 0
    return 0


def of_training(project: Project, name: str, stage: str, on_gpu: bool) -> int:
    """Minutes for the steps that are left, at the run's own pace if it has one."""
    experiment, run = project.experiments[name], project.paths.run(name, stage)
    train, budget = experiment.train_of(stage), experiment.preset.budget
    total = _train_audio(project, name)
    batch = budget.batch_seconds if train.batch_seconds == "auto" else train.batch_seconds
    batch = min(batch, total) or batch
    least, most = budget.steps
    steps = train.steps or (train.epochs or budget.epochs) * total / batch
    if not train.steps and not train.epochs:
        steps = min(max(steps, least), most)
    speed = _speed(project, name, TRAINING_SPEEDS) * train.devices / (1 if on_gpu else CPU_SLOWDOWN)
    step_seconds, record = batch / speed, own_record(project, name, stage)
    if record and (pace := own_pace(project, name, stage)):
        if pace["devices"] == train.devices:
            step_seconds = MEASURED_MARGIN * pace["step_seconds"]
        if not train.steps and not train.epochs:
            steps = record.auto.get("steps", steps)
        steps -= min(steps, max(run.saved_steps(), default=0))
    return math.ceil(START_MINUTES + steps * step_seconds / 60)


def _train_audio(project: Project, name: str) -> float:
    """An experiment's training audio with its copies, or 0 before its manifests are made."""
    copies = 1 + len(project.experiments[name].augment)
    return copies * _audio(project, project.corpora_with(name, "train"), "train")


def _audio(project: Project, corpora: Iterable[str], split: str) -> float:
    summaries = (project.paths.split_summary(corpus, split) for corpus in corpora)
    return sum(3600 * read_json(path)["hours"] for path in summaries if path.exists())


def _imported(project: Project, corpus: str, sources: Iterable[str]) -> float:
    summaries = (project.paths.import_summary(corpus, source) for source in sources)
    return sum(UTTERANCE_SECONDS * read_json(path)["kept"] for path in summaries if path.exists())


def _speed(project: Project, name: str, speeds: tuple[int, int]) -> int:
    return speeds[0] if project.experiments[name].family.role == "recognizes" else speeds[1]
