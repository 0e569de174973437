"""Running an exported recogniser in other programs, and the lines that show a user the same."""

import json
import shlex
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from voxloom.audio.samples import Samples, write_audio
from voxloom.config.deploy import WHISPER_CLI
from voxloom.families.exporting import GGML_FILES, HOTWORDS, Usage, int8_name
from voxloom.util.errors import VoxloomError
from voxloom.util.files import read_json

STREAM_END_SECONDS = 0.6  # sherpa-onnx decodes whole segments only
FILES_IN_A_CALL = 100


@dataclass
class Exported:
    """An export, and how it is to be run. `seconds` counts the time spent in the runtime."""

    folder: Path
    usage: Usage
    int8: bool = False
    threads: int = 1
    seconds: float = 0.0

    def lines(self) -> str:
        """A Markdown code block that transcribes clip.wav, from inside the folder."""
        raise NotImplementedError

    def load(self, language: str) -> Any:
        raise NotImplementedError

    def text(self, model: Any, samples: Samples, language: str) -> str:
        raise NotImplementedError

    def transcribe(self, audio: Iterable[Samples], language: str) -> Iterator[str]:
        """`language` is one of `usage.known_languages`, or empty."""
        model = self.load(language)
        for samples in audio:
            began = time.perf_counter()
            text = self.text(model, samples, language)
            self.seconds += time.perf_counter() - began
            yield text


def _call(function: str, first: str, arguments: dict[str, object]) -> str:
    lines = [first] * bool(first) + [f"{key}={value}" for key, value in arguments.items()]
    return f"{function}(\n" + "".join(f"    {line},\n" for line in lines) + ")"


def _literals(arguments: dict[str, Any]) -> dict[str, object]:
    return {key: json.dumps(v) if isinstance(v, str) else v for key, v in arguments.items()}


class FasterWhisper(Exported):
    """Its batched pipeline, which cuts at pauses as Voxloom does."""

    def _options(self, language: str) -> dict[str, Any]:
        return {"beam_size": self.usage.beam} | ({"language": language} if language else {})

    def lines(self) -> str:
        options = _literals(self._options(self.usage.language))
        options["suppress_tokens"] = 'json.load(open("config.json"))["suppress_ids"]'
        if self.usage.has_hotwords:
            options["hotwords"] = f'open("{HOTWORDS}", encoding="utf-8").read()'
        return (
            "```python\nimport json\n"
            "from faster_whisper import BatchedInferencePipeline, WhisperModel\n\n"
            'model = BatchedInferencePipeline(WhisperModel("."))\n'
            f"segments, _ = {_call('model.transcribe', json.dumps('clip.wav'), options)}\n"
            'print("".join(segment.text for segment in segments))\n```'
        )

    def load(self, language: str) -> Any:
        import faster_whisper

        options = {"suppress_tokens": read_json(self.folder / "config.json")["suppress_ids"]}
        if self.usage.has_hotwords:
            options["hotwords"] = (self.folder / HOTWORDS).read_text("utf-8")
        model = faster_whisper.WhisperModel(str(self.folder), "cpu", cpu_threads=self.threads)
        return faster_whisper.BatchedInferencePipeline(model), options | self._options(language)

    def text(self, model: Any, samples: Samples, language: str) -> str:
        pipeline, options = model
        return "".join(segment.text for segment in pipeline.transcribe(samples, **options)[0])


class WhisperCpp(Exported):
    """Its command, which is given many files a call. Its time includes loading the model."""

    def _command(self, language: str) -> list[str]:
        return [
            *(WHISPER_CLI, "--model", GGML_FILES[self.int8], "--language", language or "auto"),
            *("--beam-size", str(self.usage.beam), "--no-timestamps", "--no-prints"),
        ]

    def lines(self) -> str:
        prompt = f' --prompt "$(cat {HOTWORDS})"' * self.usage.has_hotwords
        return f"```sh\n{shlex.join(self._command(self.usage.language))}{prompt} clip.wav\n```"

    def transcribe(self, audio: Iterable[Samples], language: str) -> Iterator[str]:
        command = [*self._command(language), "--threads", str(self.threads), "--output-txt"]
        if self.usage.has_hotwords:
            command += ["--prompt", (self.folder / HOTWORDS).read_text("utf-8")]
        remaining = iter(audio)
        with tempfile.TemporaryDirectory(prefix="voxloom-") as scratch:
            while True:
                paths = []
                for number, samples in zip(range(FILES_IN_A_CALL), remaining, strict=False):
                    paths.append(Path(scratch, f"{number}.wav"))
                    write_audio(paths[-1], [samples], self.usage.sample_rate)
                if not paths:
                    return
                yield from self._run(command, paths)

    def _run(self, command: list[str], paths: list[Path]) -> Iterator[str]:
        began = time.perf_counter()
        done = subprocess.run([*command, *paths], cwd=self.folder, capture_output=True)
        self.seconds += time.perf_counter() - began
        for written in (Path(f"{path}.txt") for path in paths):
            if not written.exists():
                said = " ".join(done.stderr.decode(errors="replace").split())[-300:]
                raise VoxloomError(f"{WHISPER_CLI} wrote no text. It ended with: {said}")
            yield written.read_text("utf-8", errors="replace")
            written.unlink()


class SherpaOnnx(Exported):
    """The loader that the model's family names."""

    def _files(self) -> dict[str, str]:
        assert self.usage.loader
        files = self.usage.loader.files.items()
        return {k: int8_name(v) if self.int8 and v.endswith(".onnx") else v for k, v in files}

    def _options(self, language: str) -> dict[str, Any]:
        assert self.usage.loader
        return self.usage.loader.options | (
            {"language": language} if self.usage.known_languages else {}
        )

    def lines(self) -> str:
        assert self.usage.loader
        arguments = _literals(self._files() | self._options(self.usage.language))
        decoding = "recognizer.decode_stream(stream)\nprint(stream.result.text)"
        if self.usage.loader.streams:
            decoding = (
                f"stream.accept_waveform(rate, [0.0] * int({STREAM_END_SECONDS} * rate))\n"
                "while recognizer.is_ready(stream):\n    recognizer.decode_stream(stream)\n"
                "print(recognizer.get_result(stream))"
            )
        return (
            "```python\nimport sherpa_onnx, soundfile\n\n"
            f"recognizer = {_call(f'sherpa_onnx.{self.usage.loader.name}', '', arguments)}\n"
            'samples, rate = soundfile.read("clip.wav", dtype="float32")\n'
            "stream = recognizer.create_stream()\n"
            f"stream.accept_waveform(rate, samples)\n{decoding}\n```"
        )

    def load(self, language: str) -> Any:
        import sherpa_onnx

        assert self.usage.loader
        kind, method = self.usage.loader.name.split(".")
        files = {key: str(self.folder / name) for key, name in self._files().items()}
        options = self._options(language) | {"num_threads": self.threads}
        return getattr(getattr(sherpa_onnx, kind), method)(**files, **options)

    def text(self, model: Any, samples: Samples, language: str) -> str:
        stream, rate = model.create_stream(), self.usage.sample_rate
        stream.accept_waveform(rate, samples)
        if not (self.usage.loader and self.usage.loader.streams):
            model.decode_stream(stream)
            return stream.result.text
        stream.accept_waveform(rate, np.zeros(int(STREAM_END_SECONDS * rate), np.float32))
        while model.is_ready(stream):
            model.decode_stream(stream)
        return model.get_result(stream)


class Transformers(Exported):
    """Its pipeline. It takes audio that is longer than a window only with timestamps."""

    def lines(self) -> str:
        more = ", return_timestamps=True" * bool(self.usage.window_seconds)
        return (
            "```python\nimport soundfile\nfrom transformers import pipeline\n\n"
            'samples, rate = soundfile.read("clip.wav", dtype="float32")\n'
            'recognizer = pipeline("automatic-speech-recognition", ".")\n'
            f'print(recognizer({{"raw": samples, "sampling_rate": rate}}{more})["text"])\n```'
        )

    def load(self, language: str) -> Any:
        import transformers

        return transformers.pipeline("automatic-speech-recognition", str(self.folder), device="cpu")

    def text(self, model: Any, samples: Samples, language: str) -> str:
        options: dict[str, Any] = {}
        if self.usage.window_seconds:
            named = {"language": language} if language else {}
            options["generate_kwargs"] = {"num_beams": self.usage.beam, **named}
            options["return_timestamps"] = True
        return model({"raw": samples, "sampling_rate": self.usage.sample_rate}, **options)["text"]


BY_FORMAT: dict[str, type[Exported]] = {
    "faster-whisper": FasterWhisper,
    "whisper.cpp": WhisperCpp,
    "onnx": SherpaOnnx,
    "transformers": Transformers,
}
