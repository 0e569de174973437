"""A published model's byte-level subwords, which can spell any text."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

import regex

from voxloom.config.text import Text
from voxloom.text.languages import closest_language, is_language
from voxloom.text.normalize import Normalizer
from voxloom.text.tokenizers.base import Tokenizer
from voxloom.text.tokenizers.files import END_OF_TEXT, SUBWORDS, TokenizerFiles, damaged
from voxloom.text.words import UNSPACED

_UNSPACED = regex.compile(f"[{UNSPACED}]")
_LANGUAGE_TOKEN = regex.compile(r"<\|([a-z]{2,3})\|>")
_SENTENCE_MARK = regex.compile(r"[.,?!](?!\w)")


class SubwordTokenizer(Tokenizer):
    """An utterance's first token is its language's, such as <|en|>, or else `end`.

    Tokens from `end` on steer the model, and are no part of any text.
    """

    def __init__(self, symbols: Sequence[str], subwords: str, normalizer: Normalizer) -> None:
        import tokenizers

        super().__init__(symbols, None, normalizer)
        self.subwords, self.end = subwords, self._ids[END_OF_TEXT]
        steering = map(_LANGUAGE_TOKEN.fullmatch, symbols[self.end :])
        self._languages = {found[1]: self._ids[found[0]] for found in steering if found}
        # Without the steering tokens, so that a transcript which spells one stays text.
        plain = json.loads(subwords) | {"added_tokens": [], "post_processor": None}
        plain |= {"padding": None, "truncation": None}
        self._spelling = tokenizers.Tokenizer.from_str(json.dumps(plain))

    @property
    def type(self) -> str:
        return "bpe"

    def id_of(self, symbol: str) -> int:
        return self._ids[symbol]

    def language_token(self, language: str) -> int | None:
        named = language if is_language(language) else self.normalizer.settings.language or ""
        return self._languages.get(closest_language(named, self._languages) or "")

    def encode(self, text: str, language: str = "") -> list[int]:
        normalizer = self.normalizer
        if text.isupper() and not _SENTENCE_MARK.search(text):  # such capitals say nothing
            normalizer = Normalizer(normalizer.settings.model_copy(update={"case": "lower"}))
        target = normalizer.target(text, language)
        space = " " if target and not _UNSPACED.match(target) else ""  # as in the model's training
        tokens = self._spelling.encode(space + target).ids
        return [self.language_token(language) or self.end, *tokens]

    def spell(self, ids: Iterable[int]) -> str:
        return self._spelling.decode([at for at in ids if at < self.end])

    def lacks(self, text: str, language: str = "") -> set[str]:
        return set()

    def with_text(self, text: Text) -> "SubwordTokenizer":
        return SubwordTokenizer(self.symbols, self.subwords, Normalizer(text))

    def save(self, folder: Path) -> None:
        text = self.normalizer.settings
        TokenizerFiles(self.symbols, text, subwords=self.subwords).write(folder)

    @staticmethod
    def from_files(files: TokenizerFiles, folder: Path) -> "SubwordTokenizer":
        try:
            return SubwordTokenizer(files.symbols, files.subwords or "", Normalizer(files.text))
        except Exception:  # the library raises no narrower class
            raise damaged(folder / SUBWORDS, "it is no whole tokenizer") from None
