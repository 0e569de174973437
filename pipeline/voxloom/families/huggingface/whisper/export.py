"""A Whisper in the formats of transformers, faster-whisper, whisper.cpp and sherpa-onnx."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, cast

import transformers
from transformers.convert_slow_tokenizer import bytes_to_unicode

from voxloom.families.exporting import GGML_FILES, HOTWORDS, SherpaLoader, Usage
from voxloom.families.huggingface.family import SAMPLE_RATE
from voxloom.families.huggingface.whisper.family import PROMPTED, WhisperDecode
from voxloom.families.huggingface.whisper.ggml import write_ggml
from voxloom.families.huggingface.whisper.model import WhisperModel
from voxloom.families.huggingface.whisper.onnx import ONNX_FILES, write_onnx
from voxloom.families.lm_files import parse_hotwords
from voxloom.families.model_folder import TRANSFORMERS_MARK
from voxloom.text.tokenizers.files import SUBWORDS
from voxloom.util.files import write_json, write_text

if TYPE_CHECKING:
    from voxloom.families.huggingface.whisper.backend import WhisperBackend


class WhisperExport:
    """Writes one model, with its language and its suppressed tokens."""

    def __init__(self, backend: "WhisperBackend", model: WhisperModel) -> None:
        self._backend, self._model, self._tokenizer = backend, model, backend.tokenizer
        self._settings = cast(WhisperDecode, backend.spec.settings.decode)
        assumed, only = backend.candidate_languages(model, self._settings), int(model.only_language)
        self._language = "".join(c for c, token in backend.languages.items() if [token] == assumed)
        # A runtime that detects the language is to choose among these.
        self._languages = {
            code: token
            for code, token in backend.languages.items()
            if token == only or assumed != [only]
        }

    def to_transformers(self, folder: Path) -> None:
        stock, generation = self._model.stock, dict(self._backend.generation)
        for key in "forced_decoder_ids", "language", "task":
            generation.pop(key, None)
        if self._languages:
            generation["task"] = "transcribe"
        if self._language:
            generation["language"] = self._language
        # An older config holds the search's settings too, and they would override these.
        dropped = "forced_decoder_ids", "suppress_tokens", "begin_suppress_tokens", "max_length"
        config = self._backend.arch.about | dict.fromkeys(dropped) | {TRANSFORMERS_MARK: True}
        stock.config = transformers.WhisperConfig.from_dict(config)
        stock.generation_config = transformers.GenerationConfig(**generation)
        stock.save_pretrained(folder, max_shard_size="100GB")
        self._write_processor(folder)
        transformers.WhisperTokenizer.from_pretrained(folder).save_pretrained(folder)
        # Other runtimes' converters read these older files, which transformers no longer writes.
        ids, end = {name: n for n, name in enumerate(self._tokenizer.symbols)}, self._tokenizer.end
        write_json(folder / "vocab.json", {name: n for name, n in ids.items() if n <= end})
        write_json(folder / "added_tokens.json", {name: n for name, n in ids.items() if n > end})
        merges = json.loads(self._tokenizer.subwords)["model"]["merges"]
        lines = (pair if isinstance(pair, str) else " ".join(pair) for pair in merges)
        write_text(folder / "merges.txt", "\n".join(["#version: 0.2", *lines, ""]))

    def _write_processor(self, folder: Path) -> None:
        write_text(folder / SUBWORDS, self._tokenizer.subwords)
        bins, seconds = len(self._model.filters_mf), round(self._backend.piece_seconds)
        transformers.WhisperFeatureExtractor(bins, chunk_length=seconds).save_pretrained(folder)

    def to_ctranslate2(self, folder: Path, int8: bool) -> None:
        from voxloom.families.huggingface.whisper.ctranslate import write_model

        symbols, languages = list(self._tokenizer.symbols), list(self._languages.values())
        model = self._model.state_dict(), self._backend.arch.about
        write_model(*model, symbols, self._backend.generation, languages, folder, int8)
        self._write_processor(folder)

    def to_ggml(self, folder: Path, int8: bool) -> None:
        for is_int8 in (False, True)[: 1 + int8]:
            write_ggml(self._model, self._vocabulary(), folder / GGML_FILES[is_int8], is_int8)

    def to_onnx(self, folder: Path) -> list[Path]:
        tokens = self._vocabulary(), self._backend.special_tokens, self._backend.generation
        return write_onnx(self._model, *tokens, self._languages, folder)

    def _vocabulary(self) -> list[bytes]:
        byte_of = {letter: byte for byte, letter in bytes_to_unicode().items()}
        symbols = self._tokenizer.symbols[: self._tokenizer.end]
        return [bytes(map(byte_of.__getitem__, symbol)) for symbol in symbols]

    def write_hotwords(self, folder: Path) -> None:
        if self._settings.hotwords:
            hotwords = parse_hotwords(self._settings.hotwords)
            wanted = (phrase for phrase, boost in hotwords if (boost or 0) >= 0)
            write_text(folder / HOTWORDS, ", ".join(wanted) + "\n")

    def usage(self, to: str) -> Usage:
        files = dict(zip(("encoder", "decoder", "tokens"), ONNX_FILES, strict=True))
        return Usage(
            SAMPLE_RATE,
            SherpaLoader("OfflineRecognizer.from_whisper", files, {}),
            self._settings.beam,
            bool(self._settings.hotwords) and to in PROMPTED,
            self._language,
            tuple(self._languages),
            self._backend.piece_seconds,
        )
