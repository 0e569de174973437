"""A published model's own subwords, run by the `tokenizers` library."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

import regex

from voxloom.config.text import Text
from voxloom.text.languages import closest_language, is_language
from voxloom.text.normalize import Normalizer
from voxloom.text.tokenizers.base import Tokenizer
from voxloom.text.tokenizers.files import END_OF_TEXT, SUBWORDS, TokenizerFiles, damaged
from voxloom.text.words import UNSPACED
from voxloom.util.files import Record

_UNSPACED = regex.compile(f"[{UNSPACED}]")
_LANGUAGE_TOKEN = regex.compile(r"<\|([a-z]{2,3})\|>")
_SENTENCE_MARK = regex.compile(r"[.,?!](?!\w)")


class SubwordTokenizer(Tokenizer):
    """Any tokenizer.json, with its own ids. Special tokens are neither added nor spelled."""

    def __init__(self, symbols: Sequence[str], subwords: str, normalizer: Normalizer) -> None:
        import tokenizers

        super().__init__(symbols, None, normalizer)
        self.subwords = subwords
        config = json.loads(subwords) | dict.fromkeys(["post_processor", "padding", "truncation"])
        self._library = tokenizers.Tokenizer.from_str(json.dumps(self._trimmed(config)))
        self._library.encode_special_tokens = True  # a transcript that spells one stays text
        # Many decoders strip the first token's space, so each text is spelled after this word.
        self._first = self._library.encode("a").ids
        self._skipped = len(self._library.decode(self._first))

    def _trimmed(self, config: Record) -> Record:
        return config

    @property
    def type(self) -> str:
        return "bpe"

    def id_of(self, symbol: str) -> int:
        return self._ids[symbol]

    def encode(self, text: str, language: str = "") -> list[int]:
        return self._library.encode(self._target(text, language)).ids

    def _target(self, text: str, language: str) -> str:
        normalizer = self.normalizer
        if text.isupper() and not _SENTENCE_MARK.search(text):  # all capitals carry no case
            normalizer = Normalizer(normalizer.settings.model_copy(update={"case": "lower"}))
        return normalizer.target(text, language)

    def spell(self, ids: Iterable[int]) -> str:
        return self._library.decode([*self._first, *ids])[self._skipped :]

    def lacks(self, text: str, language: str = "") -> set[str]:
        return set()

    def with_text(self, text: Text) -> Self:
        return type(self)(self.symbols, self.subwords, Normalizer(text))

    def save(self, folder: Path) -> None:
        is_plain = not isinstance(self, MultilingualTokenizer)
        text = self.normalizer.settings
        TokenizerFiles(self.symbols, text, subwords=self.subwords, is_plain=is_plain).write(folder)

    @staticmethod
    def from_files(files: TokenizerFiles, folder: Path) -> "SubwordTokenizer":
        kind = SubwordTokenizer if files.is_plain else MultilingualTokenizer
        try:
            return kind(files.symbols, files.subwords or "", Normalizer(files.text))
        except Exception:  # the library raises no narrower class
            raise damaged(folder / SUBWORDS, "it is no whole tokenizer") from None


class MultilingualTokenizer(SubwordTokenizer):
    """Byte-level subwords. An utterance's first token is its language's, such as <|en|>, or `end`.

    Tokens from `end` on are special, and no part of any text.
    """

    def __init__(self, symbols: Sequence[str], subwords: str, normalizer: Normalizer) -> None:
        super().__init__(symbols, subwords, normalizer)
        self.end = self._ids[END_OF_TEXT]
        special = map(_LANGUAGE_TOKEN.fullmatch, symbols[self.end :])
        self._languages = {match[1]: self._ids[match[0]] for match in special if match}

    def _trimmed(self, config: Record) -> Record:
        return config | {"added_tokens": []}  # its timestamps are not marked as special

    def language_token(self, language: str) -> int | None:
        named = language if is_language(language) else self.normalizer.settings.language or ""
        return self._languages.get(closest_language(named, self._languages) or "")

    def encode(self, text: str, language: str = "") -> list[int]:
        tokens = self.subwords_of(self._target(text, language))
        return [self.language_token(language) or self.end, *tokens]

    def subwords_of(self, text: str) -> list[int]:
        """The text as it is written, with no language token."""
        space = " " if text and not _UNSPACED.match(text) else ""  # as in the model's training
        return self._library.encode(space + text).ids

    def spell(self, ids: Iterable[int]) -> str:
        return self._library.decode([token for token in ids if token < self.end])
