"""An export's README.md, with the metadata that the Hugging Face hub reads."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from voxloom.families.origin import Origin
from voxloom.families.settings import ModelSettings
from voxloom.scoring.summary import caveats, format_figures
from voxloom.training.provenance import weights_id
from voxloom.util.errors import count, duration
from voxloom.util.files import Record, read_json

TASKS = {
    "recognizes": "automatic-speech-recognition",
    "speaks": "text-to-speech",
    "codes": "audio-to-audio",
}
LIBRARIES = {"faster-whisper": "ctranslate2", "whisper.cpp": "ggml"}


def piper_lines(config: Path) -> str:
    return f'```sh\necho "Hello." | piper --model {config.stem} --output-file speech.wav\n```'


def model_card(model: Path, settings: ModelSettings, origin: Origin, to: str, lines: str) -> str:
    """`lines` run the export. Nothing in it comes from a corpus's names, paths or text."""
    task, (split, scores) = TASKS[settings.family.role], _scores(model)
    title = origin.base_model.rpartition("/")[2] or settings.family.label
    title += ", fine-tuned" * bool(origin.base_model and origin.hours and not origin.note)
    metadata: dict[str, Any] = {
        "library_name": LIBRARIES.get(to, to),
        "pipeline_tag": task,
        "base_model": origin.base_model,
        "license": origin.license,
        "language": origin.languages,
        "tags": ["voxloom"],
    }
    if "wer" in scores:
        result = {
            "task": {"type": task},
            "dataset": {"type": "custom", "name": "Held out from its own data", "split": split},
            "metrics": [{"type": k, "value": round(100 * scores[k], 2)} for k in ("wer", "cer")],
        }
        metadata["model-index"] = [{"name": title, "results": [result]}]
    header = yaml.safe_dump({k: v for k, v in metadata.items() if v}, sort_keys=False)
    parts = [
        f"---\n{header}---",
        f"# {title}",
        origin.note and f"**Not fine-tuned.** {origin.note}",
    ]
    parts += [_facts(settings, origin), "## Scores", _score_table(split, scores)]
    parts += ["## Use", "From inside this folder:", lines] * bool(lines)
    return "\n\n".join(filter(None, parts)) + "\n"


def _facts(settings: ModelSettings, origin: Origin) -> str:
    licence = origin.license or "not recorded; see its own page"
    facts = {
        "Model": settings.family.label,
        "Base model": origin.base_model and f"`{origin.base_model}` (licence: {licence})",
        "Languages": ", ".join(origin.languages),
        "Training audio": duration(3600 * origin.hours) if origin.hours else "",
    }
    return "\n".join(f"- {name}: {value}" for name, value in facts.items() if value)


def _scores(model: Path) -> tuple[str, Record]:
    """Those of the experiment that holds the model, if they are of these very weights."""
    for split in "test", "valid":
        with suppress(OSError, ValueError):
            scores = read_json(model.parent / "eval" / f"{split}.json")
            if scores.get("weights") == weights_id(model / "model.safetensors"):
                return split, scores
    return "", {}


def _score_table(split: str, scores: Record) -> str:
    if not scores.get("utterances"):
        return "None were at hand when it was exported."

    def row(name: str, figures: Record) -> str:
        if "wer" not in figures:
            return f"- {name}: {', '.join(format_figures(figures))}"
        low, high = figures["words"]["interval_95"]
        interval = f"95% interval {low:.1%} to {high:.1%}"
        return f"- {name}: WER {figures['wer']:.1%} ({interval}), CER {figures['cer']:.1%}"

    rows = [row("Before fine-tuning", scores["start"])] if "start" in scores else []
    where = f"In Voxloom, on {count(scores['utterances'], 'utterance')} of its own {split} split"
    return (
        "; ".join([where, *caveats(scores)])
        + ".\n\n"
        + "\n".join([*rows, row("This model", scores)])
    )
