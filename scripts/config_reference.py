"""Print docs/config.md from the schema: `make docs`."""

import json
import typing
from collections.abc import Iterator

from voxloom.config.base import Settings

# Before any subclass exists. Reading each class's source would slow every command down.
Settings.model_config["use_attribute_docstrings"] = True

# ruff: noqa: E402
from voxloom.config import cluster, corpus, data, gpu_specs, text, track
from voxloom.config.train import FREE_TO_CHANGE, Lora, Train
from voxloom.families.registry import BUILT_IN, family_class
from voxloom.project.schema import FILLED_IN, Config, Experiment

OPENING = """\
# Config reference

Generated from the schema by `make docs`. An experiment needs only `corpus`, and `model` or
`pretrained`. Its `size` fills in a preset, and each key that you write overrides one value. Paths
start from the working directory. A config may hold 1 MB, 100,000 values and 20 levels.
"""
SECTIONS: dict[str, type[Settings]] = {
    "Top level": Config,
    "`corpora.NAME`": corpus.Corpus,
    "`holdout`": corpus.HeldOut,
    "`segment`": corpus.Segment,
    "`audit`": corpus.Audit,
    "`label`": corpus.Label,
    "`quality`": corpus.QualityLimits,
    "`experiments.NAME`": Experiment,
    "An `augment` entry": data.Copy,
    "`noise`": data.Noise,
    "`reverb`": data.Reverb,
    "`features` of a recogniser": data.Features,
    "`text`": text.Text,
    "`tokens`": text.Tokens,
    "`filter`": data.Filter,
    "`train`": Train,
    "`train.lora`": Lora,
    **{title: kind for name in BUILT_IN for title, kind in family_class(name).documented.items()},
    "`track`": track.Track,
    "`cluster`": cluster.Cluster,
    "`cluster.nodes.NAME`": cluster.NodeType,
    "`cluster.rules`": cluster.Placement,
    "`cards.NAME`": gpu_specs.GpuSpec,
}
# A declared default is what a stored run has if it names none, so new runs are given these.
FOR_A_NEW_RUN = {
    (Experiment, "size"): "by the data",
    (text.Text, "rules"): "`2`",
    (text.Tokens, "reading"): "`2`",
}


def flow(value: object) -> str:
    return "`" + json.dumps(value, default=str).replace('"', "") + "`"


def rows(kind: type[Settings]) -> Iterator[str]:
    shown_above = [base for base in kind.__mro__[1:] if base in SECTIONS.values()]
    for name, field in kind.model_fields.items():
        if name in FILLED_IN or any(name in base.model_fields for base in shown_above):
            continue
        plain = not isinstance(field.default, Settings) and field.default not in (None, {}, ())
        default = "required" if field.is_required() else flow(field.default) if plain else ""
        default = FOR_A_NEW_RUN.get((kind, name), default)
        meaning = " ".join(str(field.description).split())
        if typing.get_origin(field.annotation) is typing.Literal:
            meaning += f" One of {', '.join(map(flow, typing.get_args(field.annotation)))}."
        yield f"| `{name}` | {default} | {meaning} |"


def lines() -> Iterator[str]:
    yield OPENING
    for title, kind in SECTIONS.items():
        yield from (
            f"## {title}",
            "",
            "| key | default | meaning |",
            "|---|---|---|",
            *rows(kind),
            "",
        )
        if kind is Train:
            free = ", ".join(f"`{name}`" for name in Train.model_fields if name in FREE_TO_CHANGE)
            yield f"A run continues across a change of {free}. Any other key starts a new run.\n"
    yield from ("## Presets", "", "Values that stand in place of the defaults above.", "")
    yield from (
        "| model | size | settings | `auto` on ample data, and its bounds |",
        "|---|---|---|---|",
    )
    variants = (family for name in BUILT_IN for family in family_class(name).variants(name))
    for model, family in {family.label: family for family in variants}.items():
        for size, preset in family.presets.items():
            budget = {key: value for key, value in vars(preset.budget).items() if value}
            cells = map(flow, (model, size, preset.settings, budget))
            yield f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    print(*lines(), sep="\n")
