"""Charts as PNG data, on a clear ground and in inks that suit a light page and a dark one."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from voxloom.audio.fbank import FRAME_SECONDS, Fbank
from voxloom.audio.samples import Samples, resample
from voxloom.util.files import Record

INK, MOST_POINTS = "#888888", 500
COLOURS = ("#3b8ad9", "#e8833a", "#2fa37c", "#d6539b", "#9a74e0", "#b09a1a", "#d94a4a", "#888888")
COMPARED = ("loss", "wer", "cer", "mcd", "mel")
NOT_CURVES = {"step", "split", "epoch", "padding", "data_wait", "stage"}
STYLE: Any = {
    **dict.fromkeys(
        ["text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"], INK
    ),
    **{"axes.spines.top": False, "axes.spines.right": False, "font.size": 9, "axes.titlesize": 10},
    "axes.prop_cycle": cycler(color=COLOURS),
}


def data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _axes(width: float, height: float, left: float = 0.7, top: float = 0.28) -> Axes:
    """Sizes are in inches. Margins are fixed, as a layout engine would draw each chart twice."""
    figure = Figure(figsize=(width, height))
    figure.subplots_adjust(left / width, 0.48 / height, 1 - 0.2 / width, 1 - top / height)
    return figure.add_subplot()


def _picture(axes: Axes) -> str:
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(image := io.BytesIO(), format="png", dpi=100, transparent=True)
    return data_url("image/png", image.getvalue())


def _plot(axes: Axes, rows: list[Record], name: str, style: str, label: str) -> None:
    if points := [(row["step"], row[name]) for row in rows if row.get(name) is not None]:
        steps, values = zip(*points[:: len(points) // MOST_POINTS + 1], strict=True)
        axes.plot(steps, values, style, label=label, linewidth=1)
    axes.set(title=name.replace("_", " "), xlabel="step")
    axes.locator_params(nbins=4)


@matplotlib.rc_context(STYLE)
def curves(rows: list[Record]) -> dict[str, str]:
    """A picture of each named figure that is not always zero in training."""
    splits = {split: [row for row in rows if row["split"] == split] for split in ("train", "valid")}
    trained = {name for row in splits["train"] for name in row}
    used = {name for row in splits["train"] for name, value in row.items() if value}
    first_rows = splits["valid"][:1] + splits["train"][:1]
    every = dict.fromkeys(name for row in first_rows for name in row)
    pictures: dict[str, str] = {}
    for name in (n for n in every if n not in NOT_CURVES and (n in used or n not in trained)):
        axes = _axes(2.6, 2.0)
        for (split, split_rows), style in zip(splits.items(), ("C0-", "C1.-"), strict=True):
            _plot(axes, split_rows, name, style, split)
        if not pictures:
            axes.legend(frameon=False)
        pictures[name] = _picture(axes)
    return pictures


@matplotlib.rc_context(STYLE)
def together(runs: dict[str, list[Record]]) -> dict[str, str]:
    """The validation curves of several runs, in the order of `COLOURS`."""
    valid = [[row for row in rows if row["split"] == "valid"] for rows in runs.values()]
    pictures = {}
    for name in COMPARED:
        if any(row.get(name) is not None for rows in valid for row in rows):
            axes = _axes(3.5, 2.6)
            for colour, rows in enumerate(valid):
                _plot(axes, rows, name, f"C{colour}.-", "")
            pictures[name] = _picture(axes)
    return pictures


@matplotlib.rc_context(STYLE)
def histogram(name: str, values: Sequence[float]) -> str:
    axes = _axes(3.5, 2.0, left=0.8, top=0.2)
    axes.hist(np.asarray(values), bins=30)
    axes.set(xlabel=name, ylabel="count")
    return _picture(axes)


@matplotlib.rc_context(STYLE)
def spectrogram(samples: Samples, rate: int) -> str:
    bins = Fbank(16000, 64)(np.pad(resample(samples, rate, 16000), (0, 400))).T
    axes = _axes(3.5, 1.5, left=0.15, top=0.05)
    span = 0, bins.shape[1] * FRAME_SECONDS, 0, len(bins)
    axes.imshow(bins, "magma", origin="lower", aspect="auto", extent=span, vmin=bins.max() - 16)
    axes.set(xlabel="seconds", yticks=[])
    return _picture(axes)
