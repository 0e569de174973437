"""What an export holds, and what a runtime must be told to run it. Nothing here imports torch."""

from pathlib import Path
from typing import Any, NamedTuple

from voxloom.families.model_folder import TRANSFORMERS_FILES

HOTWORDS = "hotwords.txt"
GGML_FILES = "ggml-model.bin", "ggml-model-q8_0.bin"  # the second is in int8
FILES = {
    "transformers": TRANSFORMERS_FILES,
    "faster-whisper": (
        *("model.bin", "config.json", "vocabulary.json"),
        *("tokenizer.json", "preprocessor_config.json"),
    ),
    "whisper.cpp": GGML_FILES[:1],
}


class SherpaLoader(NamedTuple):
    """A constructor of sherpa-onnx, such as OfflineRecognizer.from_transducer, with arguments."""

    name: str
    files: dict[str, str]
    options: dict[str, Any]

    @property
    def streams(self) -> bool:
        return self.name.startswith("Online")


class Usage(NamedTuple):
    """How to run an exported recogniser so that it searches as Voxloom does."""

    sample_rate: int
    loader: SherpaLoader | None = None
    beam: int = 1
    has_hotwords: bool = False  # whether the export has a file of them
    language: str = ""  # the one that Voxloom assumes for it
    known_languages: tuple[str, ...] = ()  # those that the runtime can be told
    window_seconds: float = 0.0  # for a model that pads every input to a fixed window


def int8_name(graph: str) -> str:
    return Path(graph).with_suffix(".int8.onnx").name
