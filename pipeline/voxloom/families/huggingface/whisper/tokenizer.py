"""Whisper's tokenizer, its special tokens and its generation config."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tokenizers

from voxloom.config.text import Text
from voxloom.data.index import Index
from voxloom.families.huggingface.family import quiet_transformers, read_json_object
from voxloom.text.normalize import Normalizer
from voxloom.text.tokenizers.files import BYTE_SPACE, END_OF_TEXT, SUBWORDS
from voxloom.text.tokenizers.published import MultilingualTokenizer
from voxloom.util.errors import VoxloomError, first_sentence
from voxloom.util.files import Record

START, NO_TIMESTAMPS = "<|startoftranscript|>", "<|notimestamps|>"
TRANSCRIBE, TRANSLATE = "<|transcribe|>", "<|translate|>"
ENGLISH_ONLY_SIZE = 51864
TIMESTAMP_SECONDS = 0.02


def _read_subwords(folder: Path) -> tokenizers.Tokenizer:
    """transformers is slow to import, and is needed only for vocab.json and merges.txt."""
    if (folder / SUBWORDS).is_file():
        return tokenizers.Tokenizer.from_file(str(folder / SUBWORDS))
    kind = quiet_transformers().WhisperTokenizer
    return kind.from_pretrained(folder, local_files_only=True).backend_tokenizer


def read_tokenizer(folder: Path) -> MultilingualTokenizer:
    cure = "Copy tokenizer.json from the Whisper that it was made from."
    try:
        stock = _read_subwords(folder)
    except Exception as error:  # the tokenizers library raises no narrower class
        reason = first_sentence(error)
        raise VoxloomError(f"The tokenizer in {folder} cannot be read ({reason}). {cure}") from None
    ids = stock.get_vocab()
    if not ids.keys() >= {BYTE_SPACE, END_OF_TEXT, START, TRANSCRIBE, TRANSLATE, NO_TIMESTAMPS}:
        raise VoxloomError(f"{folder} has no whole tokenizer. {cure}")
    names, first = {token: name for name, token in ids.items()}, ids[NO_TIMESTAMPS] + 1
    symbols = [  # older files leave the timestamps out
        names.get(token, f"<|{(token - first) * TIMESTAMP_SECONDS:.2f}|>")
        for token in range(read_json_object(folder / "config.json")["vocab_size"])
    ]
    text = Text(case="keep", punctuation="keep")
    return MultilingualTokenizer(symbols, stock.to_str(), Normalizer(text))


@dataclass(frozen=True)
class SpecialTokens:
    """The ids of the special tokens that choose Whisper's task, language and timestamps."""

    end: int
    start: int
    transcribe: int
    no_timestamps: int  # the timestamps follow it
    languages: range  # empty if the model knows only English

    # By position, because their names differ from one release of Whisper to the next.
    @property
    def no_speech(self) -> int:
        return self.no_timestamps - 1

    @property
    def previous(self) -> int:
        """Opens the text of the window before."""
        return self.no_timestamps - 2

    def timestamp(self, frames: int) -> int:
        """The token for a time in 10 ms frames."""
        return self.no_timestamps + 1 + frames // 2

    @classmethod
    def of(cls, tokenizer: MultilingualTokenizer, generation: Record) -> "SpecialTokens":
        start, transcribe, translate, no_timestamps = map(
            tokenizer.id_of, (START, TRANSCRIBE, TRANSLATE, NO_TIMESTAMPS)
        )
        is_multilingual = generation.get("is_multilingual", len(tokenizer) != ENGLISH_ONLY_SIZE)
        languages = range(start + 1, min(translate, transcribe) if is_multilingual else 0)
        return cls(tokenizer.end, start, transcribe, no_timestamps, languages)

    def prompt(self, language: int) -> list[int]:
        """The decoder's prompt, up to the token that turns timestamps on or off."""
        return [self.start, language, self.transcribe] if self.languages else [self.start]


def full_generation_config(
    config: Record, generation: str, tokenizer: MultilingualTokenizer
) -> Record:
    """generation_config.json, with defaults for the keys that older models lack."""
    published = json.loads(generation or "{}")
    special_tokens = SpecialTokens.of(tokenizer, published)
    defaults = {key: config.get(key) for key in ("suppress_tokens", "begin_suppress_tokens")}
    defaults |= dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), special_tokens.end)
    defaults |= {
        "decoder_start_token_id": special_tokens.start,
        "no_timestamps_token_id": special_tokens.no_timestamps,
        "is_multilingual": bool(special_tokens.languages),
        "max_length": config["max_target_positions"],
    }
    if languages := special_tokens.languages:
        defaults["lang_to_id"] = {tokenizer.symbols[token]: token for token in languages}
        tasks = {"transcribe": special_tokens.transcribe, "translate": tokenizer.id_of(TRANSLATE)}
        defaults["task_to_id"] = tasks
    return defaults | {key: value for key, value in published.items() if value is not None}


def taught_generation(
    config: Record, generation: str, tokenizer: MultilingualTokenizer, train: Index
) -> Record:
    """A generation config that suppresses nothing that the model is trained to write."""
    whole, utterances = full_generation_config(config, generation, tokenizer), train.utterances
    firsts = set(np.unique(utterances.tokens_at(1)).tolist())
    if train.token_counts.min() == 1:  # no speech
        firsts.add(tokenizer.end)
    written = {token for token in utterances.vocabulary() if token < tokenizer.end}
    return json.loads(generation or "{}") | {
        key: [token for token in whole[key] or () if token not in taught]
        for key, taught in (("suppress_tokens", written), ("begin_suppress_tokens", firsts))
    }
