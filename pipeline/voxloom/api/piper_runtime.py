"""Running an exported voice in Piper. It is under the GPL, so it is only ever another process."""

import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from voxloom.audio.samples import Samples, read_audio, resample
from voxloom.config.deploy import PIPER
from voxloom.util.errors import VoxloomError


@dataclass
class Piper:
    """`seconds` counts the time spent in it, which includes loading the voice."""

    graph: Path
    seconds: float = 0.0

    def speak(self, texts: Sequence[str], speaker: int, rate: int) -> Iterator[Samples]:
        lines = "".join(f"{' '.join(text.split()) or '.'}\n" for text in texts)
        command = [PIPER, "--model", str(self.graph.resolve()), "--speaker", str(speaker)]
        with tempfile.TemporaryDirectory(prefix="voxloom-") as scratch:
            began = time.perf_counter()
            done = subprocess.run(
                [*command, "--output-dir", scratch], input=lines.encode(), capture_output=True
            )
            self.seconds += time.perf_counter() - began
            written = sorted(Path(scratch).glob("*.wav"), key=lambda path: int(path.stem))
            if done.returncode or len(written) != len(texts):
                said = " ".join(done.stderr.decode(errors="replace").split())[-300:]
                raise VoxloomError(f"Piper did not speak every text. It ended with: {said}")
            yield from (resample(*read_audio(path), rate) for path in written)
