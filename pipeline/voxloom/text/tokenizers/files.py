"""A tokenizer's files in a saved model. A dry run reads them, so this imports nothing heavy."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from voxloom.config.load import validate
from voxloom.config.text import Text, Tokens
from voxloom.util.errors import VoxloomError, check_format, count
from voxloom.util.files import Record, atomic, read_json, write_json, write_text
from voxloom.util.ownership import Checksums

TOKENS, PIECES, FRONT_END, TEXT = "tokens.txt", "tokenizer.model", "front_end.json", "text.json"
SUBWORDS = "tokenizer.json"
MODEL_CHECKSUMS = "model"  # the purpose of the list of a model's own files
_SETTINGS_KEYS = {TEXT: ("tokens", "rules"), FRONT_END: ("type", "blanks")}
FRONT_END_FORMAT = 2  # format 1 has no `reading`, `bounds` or `words`
TEXT_FORMAT = 2  # format 1 has no `subwords`
SPECIALS = ("<blk>", "<unk>")
SPACE = "▁"
END_OF_TEXT, BYTE_SPACE = "<|endoftext|>", "Ġ"  # in every vocabulary of byte-level subwords
_LINE = re.compile(r"(.*)[ \t]([0-9]{1,9})\s*", re.S)  # the token itself may be a space
# Field numbers and values in sentencepiece's ModelProto.
_PIECE, _TRAINER_SPEC, _NORMALIZER_SPEC, _MODEL_TYPE = 1, 2, 3, 3
_MODEL_TYPES = {1: "unigram", 2: "bpe"}


@dataclass(frozen=True)
class TokenizerFiles:
    """The content of a tokenizer's files, checked against each other when they are read."""

    symbols: list[str]
    text: Text
    pieces: bytes | None = None  # the sentencepiece model
    front_end: Tokens | None = None
    subwords: str | None = None  # a published model's vocabulary, for the `tokenizers` library
    lexicon: dict[str, str] | None = None
    is_plain: bool = False  # subwords with no language tokens, which only text.json identifies

    def write(self, folder: Path) -> None:
        lines = (f"{symbol} {token}\n" for token, symbol in enumerate(self.symbols))
        write_text(folder / TOKENS, "".join(lines))
        if self.pieces:
            with atomic(folder / PIECES) as partial:
                partial.write_bytes(self.pieces)
        if self.subwords:
            write_text(folder / SUBWORDS, self.subwords)
        if self.front_end:
            always = {"type", "size", "language", "blanks"}
            settings = self.front_end.model_dump(mode="json", include=always)
            optional = {"reading", "bounds", "pinyin"}
            newer = self.front_end.model_dump(include=optional, exclude_defaults=True)
            newer |= {"words": self.lexicon} if self.lexicon else {}
            version = FRONT_END_FORMAT if newer else 1
            write_json(folder / FRONT_END, {"format": version, **settings, **newer})
        if has_text := self.text != Text() or self.is_plain:
            settings = {"tokens": len(self.symbols), **self.text.model_dump(mode="json")}
            settings |= {"format": TEXT_FORMAT, "subwords": True} if self.is_plain else {}
            write_json(folder / TEXT, {"format": 1, **settings})
        parts = {PIECES: self.pieces, SUBWORDS: self.subwords, FRONT_END: self.front_end}
        for name, written in *parts.items(), (TEXT, has_text):
            if not written:  # an earlier tokenizer's file would be read as this one's
                (folder / name).unlink(missing_ok=True)

    @classmethod
    def read(cls, folder: Path, needs_front_end: bool = False) -> "TokenizerFiles":
        symbols, text = read_symbols(folder / TOKENS), Text()
        is_plain = False
        if _belongs_to_model(folder, TEXT, symbols):
            settings = _read_settings(folder / TEXT, TEXT_FORMAT)
            if (size := settings.pop("tokens")) != len(symbols):
                problem = f"it has {count(len(symbols), 'token')}, and {TEXT} says {size}"
                raise damaged(folder / TOKENS, problem)
            is_plain = bool(settings.pop("subwords", False))
            text = validate(Text, settings, str(folder / TEXT))
        if _belongs_to_model(folder, FRONT_END, symbols):
            settings = _read_settings(folder / FRONT_END, FRONT_END_FORMAT)
            words = settings.pop("words", {})
            if not isinstance(words, dict) or not all(isinstance(r, str) for r in words.values()):
                raise damaged(folder / FRONT_END, 'its "words" are no lexicon')
            front_end = validate(Tokens, settings, str(folder / FRONT_END))
            if not front_end.are_sounds:
                raise damaged(folder / FRONT_END, f"{front_end.type} is no type of front end")
            return cls(symbols, text, front_end=front_end, lexicon=words)
        if needs_front_end:
            raise _missing(folder / FRONT_END)
        if not is_plain and _belongs_to_model(folder, PIECES, symbols):
            return cls(symbols, text, _read_pieces(folder, symbols))
        if is_plain or _are_subwords(symbols):
            if not (folder / SUBWORDS).exists():
                raise _missing(folder / SUBWORDS)
            subwords = (folder / SUBWORDS).read_text("utf-8", "replace")
            return cls(symbols, text, subwords=subwords, is_plain=is_plain)
        # With none of these files, the tokens must be characters.
        if any(symbol.startswith(SPACE) and symbol != SPACE for symbol in symbols):
            raise _missing(folder / PIECES)
        if any(symbol == " " or re.fullmatch("[A-Za-z]{2,}", symbol) for symbol in symbols):
            raise _missing(folder / FRONT_END)
        return cls(symbols, text)


def _are_subwords(symbols: list[str]) -> bool:
    """Whether they are byte-level. In a vocabulary that marks spaces, Ġ is a Maltese letter."""
    return END_OF_TEXT in symbols and BYTE_SPACE in symbols and SPACE not in symbols


def recognised_files(folder: Path) -> list[str]:
    """The tokenizer's optional files that are here, by their content."""
    symbols: list[str] = []
    if (folder / PIECES).exists() or (folder / SUBWORDS).exists():
        with suppress(VoxloomError, OSError):
            symbols = read_symbols(folder / TOKENS)
    names = (TEXT, FRONT_END, PIECES, SUBWORDS)
    return [name for name in names if _is_recognised(folder, name, symbols)]


def _is_recognised(folder: Path, name: str, symbols: list[str]) -> bool:
    if not (folder / name).is_file():
        return False
    try:
        if name == SUBWORDS:
            return _are_subwords(symbols) or "subwords" in read_json(folder / TEXT)
        if name == PIECES:
            return bool(_read_pieces(folder, symbols))
        return {"format", *_SETTINGS_KEYS[name]} <= set(read_json(folder / name))
    except (VoxloomError, TypeError, FileNotFoundError):
        return False


def _belongs_to_model(folder: Path, name: str, symbols: list[str]) -> bool:
    """A user's file may have the same name. A damaged one is the model's, and is then reported."""
    if not (folder / name).is_file():
        return False
    if listed := Checksums(folder, MODEL_CHECKSUMS).files:
        return name in listed or _is_recognised(folder, name, symbols)
    if name == PIECES:
        return not _are_subwords(symbols)
    try:
        settings = read_json(folder / name)
    except ValueError:
        return True
    return not settings or (isinstance(settings, dict) and "format" in settings)


def saved_settings(folder: Path) -> tuple[Tokens, Text]:
    """A saved model's `tokens` and `text` settings. `size` is a number, even if it was `auto`."""
    files = TokenizerFiles.read(folder)
    if files.pieces:
        settings = {"type": sentencepiece_type(files.pieces), "size": len(files.symbols)}
        return Tokens.model_validate(settings), files.text
    return files.front_end or Tokens(type="bpe" if files.subwords else "char"), files.text


def sentencepiece_type(model: bytes) -> str:
    """Either bpe or unigram."""
    (trainer,) = _fields(model, _TRAINER_SPEC)
    return _MODEL_TYPES[next(iter(_fields(trainer, _MODEL_TYPE)), 1)]


def damaged(path: Path, problem: str) -> VoxloomError:
    return VoxloomError(f"{path} is damaged: {problem}. Copy the model's folder again.")


def _missing(path: Path) -> VoxloomError:
    return VoxloomError(f"{path} is missing. Copy the model's whole folder again.")


def read_symbols(path: Path) -> list[str]:
    """In the order of their ids. A token may repeat, as it does in some imported voices."""
    try:
        lines = path.read_bytes().decode("utf-8-sig").split("\n")
    except FileNotFoundError:
        raise _missing(path) from None
    except UnicodeError:
        raise damaged(path, "it is cut short, or not saved as UTF-8") from None
    symbols: dict[int, str] = {}
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        if not (match := _LINE.fullmatch(line)):
            raise damaged(path, f"line {number} is not a token, a space and an id")
        if int(match[2]) in symbols:
            raise damaged(path, f"line {number} uses id {match[2]} a second time")
        symbols[int(match[2])] = match[1]
    for token in range(max(len(symbols), len(SPECIALS))):
        if token not in symbols:
            raise damaged(path, f"no token has id {token}")
    return [symbols[token] for token in range(len(symbols))]


def _read_settings(path: Path, newest: int) -> Record:
    try:
        settings = read_json(path)
    except (ValueError, RecursionError):
        raise damaged(path, "it is cut short, or not JSON") from None
    for key in "format", *_SETTINGS_KEYS[path.name]:
        if not isinstance(settings, dict) or key not in settings:
            raise damaged(path, f'it has no "{key}"')
    check_format(settings.pop("format"), newest, path)
    return dict(settings)


def _read_pieces(folder: Path, symbols: list[str]) -> bytes:
    """The sentencepiece model, whose pieces must be the first of `symbols`."""
    model = (folder / PIECES).read_bytes()
    try:
        pieces = [_fields(piece, _PIECE)[0].decode() for piece in _fields(model, _PIECE)]
        sentencepiece_type(model)
        (_,) = _fields(model, _NORMALIZER_SPEC)  # the last field, so a cut file lacks it
    except (ValueError, LookupError, TypeError, AttributeError):
        raise damaged(folder / PIECES, "it is cut short, or no sentencepiece model") from None
    if len(symbols) < len(pieces):
        problem = f"it has {count(len(symbols), 'token')}, and {PIECES} has {len(pieces):,}"
        raise damaged(folder / TOKENS, problem)
    known = set(pieces)
    for token, symbol in enumerate(symbols):
        # Only added characters, and tags (which start with one of these signs), follow the pieces.
        is_added = symbol not in known and (len(symbol) == 1 or symbol[:1] in "[{<+!%")
        if not (symbol == pieces[token] if token < len(pieces) else is_added):
            raise VoxloomError(
                f'{folder / TOKENS} and {PIECES} beside it disagree about id {token}, "{symbol}". '
                "Copy both files again from the same model."
            )
    return model


def _fields(message: bytes, number: int) -> list[Any]:
    """The values of one field of a protobuf message, read without its schema."""
    from google.protobuf import empty_pb2, unknown_fields  # type: ignore[import-untyped,unused-ignore]
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]

    try:
        fields = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
    except DecodeError as error:
        raise ValueError(error) from None
    return [field.data for field in fields if field.field_number == number]
