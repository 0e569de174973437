"""`voxloom plan`'s projections beside runs that others published. Only the first set its scale."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from voxloom.config.gpu_specs import GPU_SPECS
from voxloom.families.backend import backend_for
from voxloom.planning import corpus_stats, roofline
from voxloom.planning.flops import count_step_cost
from voxloom.planning.synthetic_data import SyntheticData
from voxloom.project.loading import project_of
from voxloom.training.task import EVAL_STEP

TOKENS_PER_SECOND = 3.3  # about LibriSpeech's, in 5,000 pieces


class Run(NamedTuple):
    name: str
    link: str
    gpus: int
    card: str
    share_seconds: float  # of audio on each GPU, in a step
    speed: float  # seconds of audio a second, on each GPU
    mean_seconds: float  # of an utterance
    experiment: dict[str, Any]


def conformer(width: int, heads: int) -> dict[str, Any]:
    """ESPnet's, whose subsampler has as many channels as the encoder is wide."""
    arch = {"width": width, "heads": heads, "feed_forward": 4 * width, "channels": width}
    return {
        "model": "conformer_ctc",
        "arch": arch | {"decoder_layers": 6},
        "tokens": {"size": 5000},
    }


def espnet_seconds(batch_bins: float, accumulations: int, gpus: int) -> float:
    """Each GPU's audio in a step, as in docs/coming-from.md: a token takes 5,000 bins."""
    return batch_bins * accumulations / (16_000 + TOKENS_PER_SECOND * 5000) / gpus


def transducer(width: int, layers: int) -> dict[str, Any]:
    """Ours of about a Zipformer's size, which is no close match: it runs more frames."""
    return {
        "model": "transducer",
        "arch": {"width": width, "feed_forward": 4 * width, "layers": layers},
    }


ESPNET, ICEFALL = "espnet/espnet/blob/master/egs2", "k2-fsa/icefall"
VITS, VITS_ISSUES = {"model": "vits"}, "jaywalnut310/vits/issues"
RUNS = [
    Run(
        "Conformer, 12 × 256",
        f"{ESPNET}/librispeech_100/asr1/README.md",
        1,
        "v100",
        espnet_seconds(16e6, accumulations=4, gpus=1),
        1320,
        12.5,
        conformer(256, 4),
    ),
    Run(
        "Conformer, 12 × 512",
        f"{ESPNET}/librispeech/asr1/README.md",
        4,
        "v100",
        espnet_seconds(35e6, accumulations=4, gpus=4),
        430,
        12.5,
        conformer(512, 8),
    ),
    Run("Zipformer, 23M", f"{ICEFALL}/pull/1058", 2, "v100", 1500, 960, 12.5, transducer(256, 14)),
    Run("Zipformer, 66M", f"{ICEFALL}/pull/1058", 4, "v100", 1000, 645, 12.5, transducer(448, 14)),
    Run("Zipformer, 70M", f"{ICEFALL}/pull/675", 8, "v100", 750, 390, 12.5, transducer(448, 15)),
    # Its batch is not given: this is the stock 64 utterances, of VCTK's 3.6 s.
    Run("VITS", f"{VITS_ISSUES}/28", 8, "v100", 230, 230 / 1.08, 3.6, VITS),
    Run(
        "Conformer, 20M: too slow",
        f"{ICEFALL}/issues/342",
        2,
        "3090",
        35,
        90,
        6,
        {"model": "conformer_ctc"},
    ),
]


def projected_speed(run: Run) -> float:
    experiments = {"e": run.experiment | {"size": "base", "corpus": "c"}}
    config = {"corpora": {"c": {"format": "table", "path": "none"}}, "experiments": experiments}
    project = project_of(config)
    with TemporaryDirectory() as folder:
        data = SyntheticData(
            project, "e", corpus_stats.of_hours(100, run.mean_seconds), Path(folder)
        )
        work = count_step_cost(backend_for(data.spec()).task("", 0), data.job(""), EVAL_STEP)
    batch = run.gpus * run.share_seconds
    return (
        run.share_seconds
        / roofline.estimate_step(work, GPU_SPECS[run.card], run.gpus, batch, True).seconds
    )


if __name__ == "__main__":
    print(
        "| run | GPUs | published | projected | its range | error |\n|---|---|---:|---:|---:|---:|"
    )
    for run in RUNS:
        speed = projected_speed(run)
        print(
            f"| [{run.name}](https://github.com/{run.link}) | {run.gpus} × {run.card} | "
            f"{run.speed:,.0f} | {speed:,.0f} | {speed / roofline.HIGH:,.0f} to "
            f"{speed / roofline.LOW:,.0f} | {speed / run.speed - 1:+.0%} |"
        )
