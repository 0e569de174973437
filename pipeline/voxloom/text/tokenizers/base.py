"""A recogniser's text to token ids and back. Id 0 is the blank and id 1 the unknown token."""

import io
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import sentencepiece

from voxloom.config.text import Text, Tokens
from voxloom.text.normalize import Normalizer
from voxloom.text.tokenizers.files import (
    PIECES,
    SPACE,
    SPECIALS,
    TokenizerFiles,
    damaged,
    sentencepiece_type,
)
from voxloom.util.errors import VoxloomError

UNKNOWN = 1
MAX_AUTO_SIZE = 500
WORDS_PER_PIECE = 20  # `auto` adds a piece for this many words of text, so that each is seen often
# With an open vocabulary a model must learn to spell, which takes many examples of each piece.
OPEN_SHARE, WORDS_PER_PIECE_IF_OPEN, MAX_COUNTED_WORDS = 0.02, 2000, 1_000_000
MAX_SENTENCES = 1_000_000  # sentencepiece holds its text in memory
MAX_PIECES = 1_000_000
_PLACEHOLDER = "\x01"  # for a tag; no normalised text holds a control character

Transcript = str | tuple[str, str]  # a text, or a text and its language


class Tokenizer:
    """Normalises text and spells it in sentencepiece pieces or in characters.

    `symbols` may go on after the pieces, with tags and with characters that were added later.
    """

    def __init__(
        self,
        symbols: Sequence[str],
        pieces: bytes | None = None,
        normalizer: Normalizer | None = None,
    ) -> None:
        self.symbols = list(symbols)
        self.pieces = pieces  # the sentencepiece model
        self.normalizer = normalizer or Normalizer()
        self._processor = pieces and sentencepiece.SentencePieceProcessor(model_proto=pieces)
        self._ids = {symbol: token for token, symbol in enumerate(symbols)}
        # Rules 1 leave <unk> in the text, and sentencepiece does not learn its characters from it.
        self._unspellable = [name for name in SPECIALS if not self._ids.keys() >= set(name)]

    def __len__(self) -> int:
        return len(self.symbols)

    @property
    def type(self) -> str:
        """As in `tokens.type`."""
        return sentencepiece_type(self.pieces) if self.pieces else "char"

    def encode(self, text: str, language: str = "") -> list[int]:
        text, tags = self._lift_tags(self.normalizer.target(text, language))
        if not self._processor:
            return self._by_character(text.replace(" ", SPACE), iter(tags))
        ids: list[int] = self._processor.encode(text)
        if UNKNOWN not in ids:
            return ids
        # sentencepiece gives one unknown token for a run of characters that it lacks.
        spelled, tags_left = [], iter(tags)
        for token, piece in zip(ids, self._processor.encode(text, out_type=str), strict=True):
            piece_ids = self._by_character(piece, tags_left) if token == UNKNOWN else [token]
            spelled += [UNKNOWN] if set(piece_ids) == {UNKNOWN} else piece_ids
        return spelled

    def decode(self, ids: Iterable[int]) -> str:
        return tidy(self.spell(ids))

    def spell(self, ids: Iterable[int]) -> str:
        """Like `decode`, but with the spaces at each end, so that results can be joined."""
        symbols = (self.symbols[token] for token in ids if token >= len(SPECIALS))
        return "".join(symbols).replace(SPACE, " ")

    def lacks(self, text: str, language: str = "") -> set[str]:
        """The characters and tags of this text that have no token."""
        text, tags = self._lift_tags(self.normalizer.target(text, language))
        needed = {*text.replace(_PLACEHOLDER, "").replace(" ", SPACE), *tags}
        return {symbol for symbol in needed if symbol not in self._ids}

    def with_text(self, text: Text) -> "Tokenizer":
        """The same tokens, for text that is normalised in this way."""
        return Tokenizer(self.symbols, self.pieces, Normalizer(text))

    def save(self, folder: Path) -> None:
        TokenizerFiles(self.symbols, self.normalizer.settings, self.pieces).write(folder)

    @staticmethod
    def load(folder: Path) -> "Tokenizer":
        """A recogniser's tokenizer. `load_tokenizer` opens one of any type."""
        return Tokenizer.from_files(TokenizerFiles.read(folder), folder)

    @staticmethod
    def from_files(files: TokenizerFiles, folder: Path) -> "Tokenizer":
        try:
            return Tokenizer(files.symbols, files.pieces, Normalizer(files.text))
        except (RuntimeError, ValueError):
            raise damaged(folder / PIECES, "sentencepiece cannot load it") from None

    def _lift_tags(self, target: str) -> tuple[str, list[str]]:
        """The text with a placeholder for each tag that is one token, and those tags in order."""
        if self.normalizer.settings.rules > 1:
            return _lift_kept_tags(target, self.normalizer)
        for name in self._unspellable:
            target = target.replace(name, _PLACEHOLDER)
        return target, [SPECIALS[UNKNOWN]] * target.count(_PLACEHOLDER)

    def _by_character(self, text: str, tags: Iterator[str]) -> list[int]:
        symbols = (next(tags) if char == _PLACEHOLDER else char for char in text)
        return [self._ids.get(symbol) or UNKNOWN for symbol in symbols]  # never the blank


def tidy(spelled: str) -> str:
    return " ".join(spelled.split())


def extend_tokenizer(tokenizer: Tokenizer, texts: Iterable[Transcript]) -> Tokenizer:
    """Append a token for each character or tag of `texts` that `tokenizer` lacks.

    Every token keeps its id, and text that could be spelled before is encoded as before.
    """
    lacking = {symbol for text in texts for symbol in tokenizer.lacks(*_with_language(text))}
    return Tokenizer([*tokenizer.symbols, *sorted(lacking)], tokenizer.pieces, tokenizer.normalizer)


def unknown_share(tokenizer: Tokenizer, texts: Iterable[Transcript]) -> float:
    """The share of the text's tokens, but for spaces, that `tokenizer` lacks."""
    seen = Counter(token for text in texts for token in tokenizer.encode(*_with_language(text)))
    spaces = sum(n for token, n in seen.items() if tokenizer.symbols[token] == SPACE)
    return seen[UNKNOWN] / max(1, seen.total() - spaces)


def train_tokenizer(
    read_texts: Callable[[], Iterable[Transcript]],
    settings: Tokens,
    at_most: bool = False,
    text: Text | None = None,
) -> Tokenizer:
    """With `at_most`, a size that the text cannot support becomes the nearest that it can."""
    normalizer = Normalizer(text or Text())

    def targets() -> Iterator[tuple[str, list[str]]]:
        for transcript in read_texts():
            target = normalizer.target(*_with_language(transcript))
            target, tags = _lift_kept_tags(target, normalizer)
            yield (tidy(target.replace(_PLACEHOLDER, "")) if tags else target), tags

    alphabet, seen_tags, sentences, words = {SPACE}, set[str](), 0, 0
    word_counts = Counter[str]()
    for target, target_tags in targets():
        alphabet.update(target.replace(" ", SPACE))
        seen_tags.update(target_tags)
        sentences += 1
        words += target.count(" ") + 1
        word_counts.update(target.split() if words <= MAX_COUNTED_WORDS else ())
    tags = sorted(seen_tags.difference(SPECIALS))
    if settings.type == "char":
        return Tokenizer([*SPECIALS, *sorted(alphabet), *tags], None, normalizer)
    if alphabet == {SPACE}:
        raise VoxloomError(
            "No training text is left once tags and punctuation are dropped. If the brackets hold "
            "spoken words, set `text.tags: words`."
        )

    def sample() -> Iterable[str]:
        stride, seen = -(-sentences // MAX_SENTENCES), set[str]()
        for number, (target, _) in enumerate(targets()):
            if number % stride == 0 or not seen.issuperset(target):
                seen.update(target)
                yield target

    def trained(size: int) -> Tokenizer:
        symbols, pieces = _sentencepiece(sample(), settings.type, size - len(tags))
        return Tokenizer([*symbols, *tags], pieces, normalizer)

    min_size = len(SPECIALS) + len(alphabet) + len(tags)
    if settings.size == "auto":
        # Good-Turing: the share of words seen once estimates the probability that the next is new.
        is_open = sum(n == 1 for n in word_counts.values()) > OPEN_SHARE * word_counts.total()
        is_open = settings.sizing > 1 and is_open
        words_per_piece = WORDS_PER_PIECE_IF_OPEN if is_open else WORDS_PER_PIECE
        return trained(max(min_size, min(MAX_AUTO_SIZE, min_size + words // words_per_piece)))
    if at_most:
        return trained(max(min_size, min(settings.size, MAX_PIECES)))
    if min_size <= settings.size <= MAX_PIECES:
        tokenizer = trained(settings.size)
        if len(tokenizer) == settings.size:
            return tokenizer
    max_size = len(trained(MAX_PIECES))
    raise VoxloomError(
        f"`tokens.size` is {settings.size}, but this text supports {settings.type} vocabularies "
        f"from {min_size} to {max_size}: it has {len(alphabet)} different characters and "
        f"{words:,} words. Choose a size in that range, or leave `size` out."
    )


def _with_language(transcript: Transcript) -> tuple[str, str]:
    return (transcript, "") if isinstance(transcript, str) else transcript


def _lift_kept_tags(target: str, normalizer: Normalizer) -> tuple[str, list[str]]:
    if normalizer.settings.tags != "keep":
        return target, []
    words = target.split(" ")
    tags = [word for word in words if normalizer.is_kept_tag(word)]
    return " ".join(_PLACEHOLDER if word in tags else word for word in words), tags


def _sentencepiece(texts: Iterable[str], kind: str, size: int) -> tuple[list[str], bytes]:
    """The pieces and the model. There are fewer than `size` pieces where the text runs out."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts),
        model_writer=model,
        model_type=kind,
        vocab_size=size,
        hard_vocab_limit=False,
        character_coverage=1.0,
        normalization_rule_name="identity",
        max_sentence_length=1 << 20,
        pad_id=0,
        pad_piece=SPECIALS[0],
        unk_id=UNKNOWN,
        bos_id=-1,
        eos_id=-1,
        num_threads=1,  # more would change the order of sums, and so the bytes
        minloglevel=2,
    )
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return [processor.id_to_piece(token) for token in range(len(processor))], model.getvalue()
