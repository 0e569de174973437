"""Published models that run through `transformers`."""

from pathlib import Path

from voxloom.families.huggingface.family import read_about

COPY_CODEC = "voxloom.families.huggingface.codecs:copy_codec"
LOAD_CODER = "voxloom.families.huggingface.codecs:load_coder"
_LISTENERS = {"whisper": "voxloom.families.huggingface.whisper.decoding:listener"}


def own_listener(folder: Path) -> str | None:
    """The function that sets this model up to transcribe audio that is scored, if it needs one."""
    return _LISTENERS.get(str(read_about(folder / "config.json").get("model_type")))
