"""Make one timed training's data and settings, and count the work in its step.

Usage: python -m scripts.gpu_check.synthetic_run NAME cpu|cuda FOLDER
"""

import sys
from dataclasses import asdict
from pathlib import Path

from scripts.gpu_check import whisper_description
from scripts.gpu_check.timed import TIMED, Timed
from voxloom.families.backend import backend_for
from voxloom.planning import corpus_stats
from voxloom.planning.flops import count_from_shapes
from voxloom.planning.synthetic_data import SyntheticData
from voxloom.project.loading import frozen, project_of
from voxloom.training.task import EVAL_STEP
from voxloom.util.files import write_json

STEPS_IN_A_ROW = {"cuda": 4, "cpu": 1}  # of metrics.jsonl
TURBO = {"width": 1280, "encoder_layers": 32, "decoder_layers": 4}  # large-v3-turbo
WHISPER_TOKENS_A_SECOND = 4
NEVER = 10**6  # the check ends a training when it has seen enough steps


def one_batch(timed: Timed) -> corpus_stats.CorpusStats:
    """Every step gets the same utterances, all of one length, so one shape is met and compiled."""
    usual = corpus_stats.of_hours(100, timed.seconds)["train"]
    usual.sort(key=lambda utterance: abs(utterance.seconds - timed.seconds))
    batch = [utterance._replace(seconds=timed.seconds) for utterance in usual[: timed.utterances]]
    if timed.model == "whisper":
        letters = round(WHISPER_TOKENS_A_SECOND * timed.seconds)
        batch = [utterance._replace(text=utterance.text[:letters]) for utterance in batch]
    # The filters drop these, so they only give the tokenizer its text.
    texts = [utterance._replace(seconds=0.001) for utterance in usual[timed.utterances :]]
    return {"train": batch + texts, "valid": batch[:1]}


def prepare(timed: Timed, device: str, folder: Path) -> None:
    train = {
        **{"steps": NEVER, "save_every": NEVER, "log_every": STEPS_IN_A_ROW[device]},
        **{"batch_seconds": timed.utterances * timed.seconds, "lr": 1e-6, "watchdog": "off"},
        "warmup_steps": 0,  # so that masks and all loss terms are there from step 1
    }
    experiment = {"model": timed.model, "size": "base", "corpus": "random", "train": train}
    if timed.encoder:
        experiment["encoder"] = timed.encoder
    if timed.model == "whisper":
        start = whisper_description.write(folder / "start", **TURBO)
        experiment |= {"size": "large", "pretrained": str(start), "text": {"language": "en"}}
        train["packing"] = 0
    if device == "cpu":
        experiment |= {"size": "tiny", "arch": timed.on_cpu or {}}
    config = {
        "output": str(folder / "results"),
        "corpora": {"random": {"format": "table", "path": "none"}},
        "experiments": {"timed": experiment},
    }
    data = SyntheticData(project_of(config), "timed", one_batch(timed), folder / "results")
    job, spec = data.job(timed.stage), data.spec()
    assert len(job.train) == timed.utterances, "the filters changed the batch"
    job.paths.spec.mkdir(parents=True)
    spec.save(job.paths.spec)
    settings = frozen(data.project)  # which starts from random weights
    stored = settings["config"]["experiments"]["timed"]
    for mode in "eager", "compiled":
        for section in stored["train"], *stored["stages"].values():
            section["compile"] = mode == "compiled"
        write_json(folder / f"{mode}.json", settings)
    work = count_from_shapes(lambda: backend_for(spec).task(timed.stage, 0), job, EVAL_STEP)
    about = {
        "work": asdict(work),
        "arch": data.experiment.arch.model_dump(mode="json"),
        "tokens": int(job.train.token_counts.mean()),
        "vocabulary": len(data.tokenizer),
    }
    write_json(folder / "about.json", about)


if __name__ == "__main__":
    name, device, folder = sys.argv[1:]
    chosen = next(timed for timed in TIMED if timed.name == name)
    prepare(chosen.for_cpu() if device == "cpu" else chosen, device, Path(folder))
