"""Pretrained models from `transformers`, from a folder."""

from pathlib import Path
from typing import Any

import transformers

from voxloom.util.errors import VoxloomError, first_sentence


def quieten() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()


def pretrained(kind: str, source: Path, model_type: str | None = None) -> Any:
    """Load the `transformers` class `kind`. A model needs its `model_type`, and safetensors."""
    quieten()
    load = getattr(transformers, kind).from_pretrained
    try:
        if not model_type:
            return load(source)
        found = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False).model_type
        if found != model_type:
            raise VoxloomError(f"{source} is a {found} model, where {model_type} is needed.")
        model, report = load(source, use_safetensors=True, output_loading_info=True)
    except (OSError, ValueError) as error:
        raise VoxloomError(
            f"{source} cannot be loaded ({first_sentence(error)}). Download its folder again."
        ) from None
    if report["missing_keys"]:
        raise VoxloomError(f"{source} lacks {min(report['missing_keys'])}. Download it again.")
    return model.eval()
