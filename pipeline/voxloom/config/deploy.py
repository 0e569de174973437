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
]
WHISPER_CLI = "whisper-cli"
_PACKAGES = {
    "faster-whisper": ("faster_whisper",),
    "sherpa-onnx": ("sherpa_onnx", "onnx", "onnxscript", "onnxruntime"),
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
        return "onnx" if self.program == "sherpa-onnx" else self.program

    def how_to_install(self) -> str:
        """Empty if it is installed."""
        if self.program == "whisper.cpp" and not shutil.which(WHISPER_CLI):
            return f"Build it, or install conda-forge's, so that {WHISPER_CLI} is on the PATH."
        needed = _PACKAGES.get(self.program, ())
        missing = [name.replace("_", "-") for name in needed if not importlib.util.find_spec(name)]
        return f"Run: pip install {' '.join(missing)}" if missing else ""
