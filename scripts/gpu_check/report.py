"""The check's one Markdown file."""

import os
import platform
from datetime import date
from importlib.metadata import version
from typing import NamedTuple

from scripts.gpu_check.running import Outcome
from scripts.gpu_check.timing import Timing
from voxloom.config.gpu_specs import GPU_SPECS, GpuSpec, find_gpu_spec
from voxloom.planning import roofline
from voxloom.planning.roofline import StepCost

NONE = "–"


class Device(NamedTuple):
    """What the check runs on."""

    kind: str  # cpu or cuda
    name: str
    memory_gb: float = 0

    @property
    def card(self) -> GpuSpec | None:
        key = find_gpu_spec(self.name, GPU_SPECS) if self.kind == "cuda" else None
        return GPU_SPECS[key] if key else None


def verdict(outcomes: list[Outcome]) -> str:
    bad = [outcome.part for outcome in outcomes if not outcome.is_fine]
    return f"Did not pass: {'; '.join(bad)}." if bad else "Passed."


def markdown(
    device: Device, outcomes: list[Outcome], timings: list[Timing], seconds: float, is_done: bool
) -> str:
    versions = ", ".join(f"{name} {version(name)}" for name in ("voxloom", "torch"))
    lines = [
        f"# GPU check on {device.name}\n",
        f"**{verdict(outcomes) if is_done else 'Not finished.'}** {date.today()}, in {seconds:.0f} "
        f"s, with {len(os.sched_getaffinity(0))} cores, Python {platform.python_version()}, "
        f"{versions}.\n",
        "| part | result | seconds | what was seen |\n|---|---|---:|---|",
        *(
            _row(outcome.part, outcome.result, f"{outcome.seconds:.0f}", outcome.summary)
            for outcome in outcomes
        ),
    ]
    if timings := [timing for timing in timings if timing.speeds]:
        lines += _speeds(device, timings)
    for outcome in outcomes:
        if outcome.details and not outcome.is_fine:
            lines.append(f"\n## Output of {outcome.part}\n\n````text\n{outcome.details}\n````")
    return "\n".join(lines) + "\n"


def _speeds(device: Device, timings: list[Timing]) -> list[str]:
    about = "`base` models, on utterances of one length."
    if device.kind == "cpu":
        about = "These are cut-down `tiny` models on a CPU, so they say nothing of a card."
    elif not device.card:
        about += " `voxloom plan` does not know this card, so there is no peak and no projection."
    lines = [
        f"\n## Training steps\n\nSeconds of audio a second. {about}\n",
        "| model | batch | precision | eager | of peak | compiled | of peak | `plan` projects |",
        "|---|---|---|" + "---:|" * 5,
        *(_speed_row(timing, device.card) for timing in timings),
    ]
    for timing in timings:
        if plain := timing.speeds.get("plain"):
            name = timing.timed.name
            ratios = (
                f" `{name}`, {mode}, has {timing.speeds[mode] / plain:.2f} times its speed."
                for mode in ("eager", "compiled")
                if mode in timing.speeds
            )
            lines.append(
                f"\nA plain torchaudio Conformer with the same encoder sizes and batch, but no "
                f"attention decoder, loader or weight averaging, reaches {plain:,.0f}."
                + "".join(ratios)
            )
    return lines


def _speed_row(timing: Timing, card: GpuSpec | None) -> str:
    timed, work = timing.timed, StepCost(**timing.about["work"])
    is_half, cells = timing.precision != "fp32", []
    peak = card and 1e12 * (card.half_tflops if is_half else card.fp32_tflops)
    for speed in map(timing.speeds.get, ("eager", "compiled")):
        cells.append(f"{speed:,.0f}" if speed else NONE)
        cells.append(f"{speed * work.flops / peak:.1%}" if speed and peak else NONE)
    projected = NONE
    if card:
        batch = timed.utterances * timed.seconds
        speed = batch / roofline.estimate_step(work, card, 1, batch, is_half).seconds
        projected = f"{speed / roofline.HIGH:,.0f} to {speed / roofline.LOW:,.0f}"
    size = f"{timed.utterances} × {timed.seconds:g} s"
    return _row(f"`{timed.name}`", size, timing.precision or NONE, *cells, projected)


def _row(*cells: str) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"
