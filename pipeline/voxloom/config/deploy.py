"""The runtimes that `deploy` can name."""

import importlib.util
import shutil
from typing import Literal, NamedTuple

RuntimeName = Literal[
    "faster-whisper",
    "faster-whisper-int8",
    "whisper.cpp",
    "whisper.cpp-int8",
    "sherpa-onnx",
    "sherpa-onnx-int8",
    "transformers",
    "piper",
]
WHISPER_CLI, PIPER = "whisper-cli", "piper"
_PACKAGES = {
    "faster-whisper": ("faster_whisper",),
    "sherpa-onnx": ("sherpa_onnx", "onnx", "onnxscript", "onnxruntime"),
    PIPER: ("onnx", "onnxscript"),
}


class Runtime(NamedTuple):
    """A program that runs an export."""

    program: str
    int8: bool

    @classmethod
    def named(cls, name: str) -> "Runtime":
        return cls(name.removesuffix("-int8"), name.endswith("-int8"))

    @property
    def format(self) -> str:
        """As `voxloom export --to` takes it."""
        return "onnx" if self.program in ("sherpa-onnx", PIPER) else self.program

    @property
    def role(self) -> str:
        """Of the models that it is scored with."""
        return "speaks" if self.program == PIPER else "recognizes"

    def how_to_install(self) -> str:
        """Empty if it is installed."""
        if self.program == "whisper.cpp" and not shutil.which(WHISPER_CLI):
            return f"Build it, or install conda-forge's, so that {WHISPER_CLI} is on the PATH."
        if self.program == PIPER and not shutil.which(PIPER):
            return f"Run `pipx install piper-tts`, so that {PIPER} is on the PATH."
        needed = _PACKAGES.get(self.program, ())
        missing = [name.replace("_", "-") for name in needed if not importlib.util.find_spec(name)]
        return f"Run: pip install {' '.join(missing)}" if missing else ""
