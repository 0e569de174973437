"""The tokenizer for speech synthesis: a text front end, and a table of its phonemes."""

import itertools
import logging
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import regex

from voxloom.config.text import Text, Tokens
from voxloom.text import tags
from voxloom.text.g2p import frontend_v1, ipa
from voxloom.text.g2p.frontend import Reader
from voxloom.text.g2p.layout import without_layout
from voxloom.text.g2p.lexicon import ReadingError
from voxloom.text.g2p.words import BREAK, ENDS, Spoken, Word, units_of
from voxloom.text.normalize import Normalizer
from voxloom.text.tokenizers.base import Tokenizer
from voxloom.text.tokenizers.files import SPECIALS, TokenizerFiles
from voxloom.text.tokenizers.published import SubwordTokenizer
from voxloom.util.errors import VoxloomError, some

log = logging.getLogger(__name__)
PAUSES = set(",;:—…")
OPTIONAL = ENDS | PAUSES | set('ˈˌ"«»“”¡¿ ') | {BREAK}  # skipped if the model lacks them
LONGEST_SENTENCE = 250  # units; a longer one is cut at a pause
START, END = "^", "$"
Units = list[tuple[str, int | None]]  # each with the index of its word
_RAW_TEXT = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Cyrillic}\p{Arabic}]")


class Sentence(NamedTuple):
    """What a model speaks in one piece. With no tokens, it is only a pause."""

    tokens: list[int]
    words: list[tuple[str, int, int]]  # each one's text, first token, and the token after its last
    pause: float | None = None  # the seconds before it, where the text gives them


class UnspeakableError(VoxloomError):
    """A text has characters with no reading, or phonemes that the model was not trained on."""

    def __init__(self, symbols: Iterable[str], why: str) -> None:
        self.symbols = list(dict.fromkeys(symbols))
        super().__init__(f"{some(f'{s!r}' for s in self.symbols)} cannot be spoken: {why}")


class PhonemeTokenizer(Tokenizer):
    """Turns text into phoneme ids. Its normaliser is used for scores and for handling tags."""

    def __init__(
        self,
        symbols: Sequence[str],
        settings: Tokens,
        normalizer: Normalizer | None = None,
        lexicon: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(symbols, normalizer=normalizer)
        self.settings, self.lexicon = settings, dict(lexicon or {})
        rules = self.normalizer.settings
        reads_tags = rules.rules == 1 or rules.tags == "words"
        self._reader = Reader(
            settings.type == "espeak", lexicon, "words" if reads_tags else "drop", settings.pinyin
        )
        self._substitutes: dict[str, list[str] | None] = {}
        self._reported: set[str] = set()

    @property
    def type(self) -> str:
        return self.settings.type

    def with_lexicon(self, more: Mapping[str, str]) -> "PhonemeTokenizer":
        if more and self.type == "symbols":
            raise VoxloomError("This model reads phonemised text, so it takes no lexicon.")
        lexicon = {**self.lexicon, **more}
        return PhonemeTokenizer(self.symbols, self.settings, self.normalizer, lexicon)

    def read(self, text: str, language: str = "") -> list[Word]:
        if self.type == "symbols":
            return [Word(word, word, "ipa") for word in text.split()]
        text, pictures = without_layout(text, self.lexicon)
        if new := [picture for picture in dict.fromkeys(pictures) if picture not in self._reported]:
            self._reported.update(new)
            log.warning("These are not spoken: %s. A lexicon can give them words.", some(new, 20))
        words = self._reader.read(text, language or self.settings.language or "")
        _refuse([word.text for word in words if word.kind == "unspeakable"])
        return words

    def spoken(self, text: str, language: str) -> Spoken:
        """A training transcript's units, and the words that have no pronunciation."""
        language = language or self.settings.language or ""
        if self.type == "symbols":  # phonemised already, so a bracket may be a symbol
            return Spoken(list(" ".join(text.split())), [])
        if self.settings.reading > 1:
            words = self._reader.read(text, language, by_word=False)
            unspeakable = [word.text for word in words if word.kind == "unspeakable"]
            return Spoken([unit for unit, _ in self._units(words)], unspeakable)
        if (rules := self.normalizer.settings).rules > 1:
            text = tags.spoken_part(frontend_v1.clean(text), rules.tags == "words")
        read = frontend_v1.phonemize if self.type == "phoneme" else frontend_v1.as_ipa
        return read(text, language)

    def encode(self, text: str, language: str = "") -> list[int]:
        """Encode for training, where a missing phoneme is an error and is never substituted."""
        units, unspeakable = self.spoken(text, language)
        _refuse(unspeakable)
        _refuse_unseen([unit for unit in units if unit not in self._ids and unit not in OPTIONAL])
        _require_words(units, text)
        return self._to_sentence([(unit, None) for unit in units], []).tokens

    def whole(self, text: str, language: str = "") -> list[int]:
        """Encode for synthesis in one piece, with no splitting into sentences."""
        units = self._substituted(self._units(self.read(text, language)))
        _require_words([unit for unit, _ in units], text)
        return self._to_sentence(units, []).tokens

    def sentences(self, text: str, language: str, is_phonemes: bool) -> list[list[int]]:
        script = self.script(text, language, is_phonemes)
        return [sentence.tokens for sentence in script if sentence.tokens]

    def script(self, text: str, language: str = "", is_phonemes: bool = False) -> list[Sentence]:
        if is_phonemes:
            phonemes = text.split() if self.type == "phoneme" else list(text.strip())
            sentences = list(self._sentences([(unit, None) for unit in phonemes], []))
        else:
            sentences, pause = [], None
            runs = itertools.groupby(self.read(text, language), lambda word: word.kind == "pause")
            for is_pause, run in runs:
                words = list(run)
                if is_pause:
                    pause = sum((float(word.reading) for word in words), pause or 0)
                    continue
                for sentence in self._sentences(self._units(words), words):
                    sentences.append(sentence._replace(pause=pause))
                    pause = None
            sentences += [Sentence([], [], pause)] if sentences and pause else []
        if not sentences:
            raise UnspeakableError([text], "it has no words.")
        return sentences

    def _units(self, words: Sequence[Word]) -> Units:
        units = units_of(words, self.type != "phoneme", self.settings.pinyin)
        if self.settings.bounds:  # Piper writes a letter and its accent as two
            units = [(c, word) for unit, word in units for c in unicodedata.normalize("NFD", unit)]
        return units

    def substitute(self, unit: str) -> list[str] | None:
        """The unit itself if the model has it, or else the nearest phonemes. None if none fit."""
        if unit in self._ids:
            return [unit]
        if unit not in self._substitutes:
            self._substitutes[unit] = ipa.nearest(unit, self._ids, self.type == "phoneme")
        return self._substitutes[unit]

    def _substituted(self, units: Units) -> Units:
        """Replace the phonemes that the model lacks with the nearest that it has."""
        lacking = (unit for unit, _ in units if unit not in self._ids and unit not in OPTIONAL)
        replacements = {unit: self.substitute(unit) for unit in lacking}
        _refuse_unseen([unit for unit, substitutes in replacements.items() if substitutes is None])
        if new := [unit for unit in replacements if unit not in self._reported]:
            self._reported.update(new)
            pairs = (f"{' '.join(replacements[unit] or ['nothing'])} for {unit}" for unit in new)
            log.warning("The model never heard some of these sounds. It says %s.", some(pairs, 20))
        return [
            (nearest, word)
            for unit, word in units
            for nearest in replacements.get(unit, [unit]) or ()
        ]

    def _sentences(self, units: Units, words: Sequence[Word]) -> Iterator[Sentence]:
        units = self._substituted(units)
        for span in _sentence_spans([unit for unit, _ in units]):
            yield self._to_sentence(units[span], words)

    def _to_sentence(self, units: Units, words: Sequence[Word]) -> Sentence:
        tokens = [self._ids[START]] if self.settings.bounds else []
        spans: dict[int, tuple[int, int]] = {}
        tokens += (blank := [0] * self.settings.blanks)
        for place, (unit, word) in enumerate(units, start=1):
            if unit in (" ", BREAK) and place > 1:  # the word's last sound extends into the gap
                word = units[place - 2][1]
            if unit not in self._ids and unit in PAUSES | ENDS and place < len(units):
                unit = BREAK  # for a pause that the model lacks
            if unit in self._ids:
                first = len(tokens)
                tokens += [self._ids[unit], *blank]
                if words and word is not None:
                    spans[word] = spans.get(word, (first,))[0], len(tokens)
        tokens += [self._ids[END]] if self.settings.bounds else []
        return Sentence(tokens, [(words[word].text, *span) for word, span in spans.items()])

    def save(self, folder: Path) -> None:
        text = self.normalizer.settings
        files = TokenizerFiles(self.symbols, text, front_end=self.settings, lexicon=self.lexicon)
        files.write(folder)


def _refuse(unspeakable: Sequence[str]) -> None:
    if unspeakable:
        advice = "write them as words, or name their language, as in [RU]…[RU]."
        raise UnspeakableError(unspeakable, advice)


def _refuse_unseen(units: Sequence[str]) -> None:
    if units:
        why = "this model never heard these sounds in training. Use other words."
        raise UnspeakableError(units, why)


def _require_words(units: Sequence[str], text: str) -> None:
    if not set(units) - OPTIONAL:
        raise UnspeakableError([text], "it has no words.")


def load_tokenizer(folder: Path, needs_front_end: bool = False) -> Tokenizer:
    """A saved tokenizer of any type. Set `needs_front_end` for a model that reads phonemes."""
    files = TokenizerFiles.read(folder, needs_front_end)
    if files.front_end:
        normalizer = Normalizer(files.text)
        return PhonemeTokenizer(files.symbols, files.front_end, normalizer, files.lexicon)
    if files.subwords:
        return SubwordTokenizer.from_files(files, folder)
    return Tokenizer.from_files(files, folder)


def train_phoneme_tokenizer(
    texts: Iterable[tuple[str, str]],
    settings: Tokens,
    inherited: Tokenizer | None,
    text: Text | None = None,
    lexicon: Mapping[str, str] | None = None,
) -> PhonemeTokenizer:
    """`texts` are (text, language) pairs. `inherited` is the tokenizer of a model to fine-tune.

    Its front end and lexicon are kept, its phonemes too unless `settings.retrain` is set, and its
    normaliser unless `text` is given.
    """
    symbols: Sequence[str] = SPECIALS
    knows_tones = isinstance(inherited, PhonemeTokenizer) and inherited.settings.pinyin
    normalizer = Normalizer(text or (inherited.normalizer.settings if inherited else Text()))
    if isinstance(inherited, PhonemeTokenizer):
        symbols, before = SPECIALS if settings.retrain else inherited.symbols, inherited.settings
        lexicon = {**inherited.lexicon, **(lexicon or {})}
        kept: dict[str, object] = {"blanks": before.blanks, "bounds": before.bounds}
        kept["pinyin"] = settings.pinyin or knows_tones
        kept["language"] = settings.language or before.language
        if settings.type == "phoneme":
            kept["type"] = before.type
        settings = settings.model_copy(update=kept)
    front_end = PhonemeTokenizer(symbols, settings, normalizer).with_lexicon(lexicon or {})
    seen = {START, END} if settings.bounds else set()
    is_phonemised = settings.type == "symbols" and len(symbols) > len(SPECIALS)
    for transcript, language in texts:
        if is_phonemised:
            _require_phonemes(transcript, symbols)
        try:
            seen.update(front_end.spoken(transcript, language).units)
        except ReadingError as error:
            raise VoxloomError(f'In the transcript "{transcript}", {error}') from None
    symbols = [*symbols, *sorted(seen - set(symbols))]
    if not knows_tones and seen.isdisjoint(ipa.TONES):  # its tones would be noise
        settings = settings.model_copy(update={"pinyin": False})
    return PhonemeTokenizer(symbols, settings, normalizer, lexicon)


def _require_phonemes(text: str, symbols: Sequence[str]) -> None:
    has_marks = len(list(tags.by_language(text, ""))) > 1 and "[" not in symbols
    if has_marks or any(char not in symbols for char in _RAW_TEXT.findall(text)):
        raise VoxloomError(
            f'The model that it starts from reads phonemised text, and "{text[:60]}" is not '
            "phonemised, so it would learn symbols that mean nothing. Train on the lists that the "
            "model's own cleaner makes (*.cleaned), or set `tokens.retrain: true` to learn anew."
        )


def _sentence_spans(units: list[str]) -> Iterator[slice]:
    """The slice of `units` for each sentence."""
    first = 0
    while first < len(units):
        window = units[first : first + LONGEST_SENTENCE]
        sounds = [place for place, unit in enumerate(window) if unit not in OPTIONAL]
        if not sounds:
            first += len(window)
            continue
        places = range(sounds[0], len(window))
        last = next((place for place in places if window[place] in ENDS), None)
        if last is None and first + len(window) < len(units):
            pauses = [place for place in places if window[place] in PAUSES]
            gaps = [place for place in places if window[place] in (" ", BREAK)]
            last = max(pauses or gaps, default=None)
        size = len(window) if last is None else last + 1
        yield slice(first + (window[0] in (" ", BREAK)), first + size)
        first += size
