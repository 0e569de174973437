"""Settings for normalising text and turning it into tokens."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, model_validator

from voxloom.config.base import AutoInt, SettingError, Settings, UserPath


def _as_number(value: Any) -> Any:
    return int(value) if isinstance(value, str) and value.strip().isdecimal() else value


class Text(Settings):
    """How transcripts are normalised for training and for scores."""

    rules: Annotated[Literal[1, 2], BeforeValidator(_as_number)] = 1
    """The version of the normalisation. A new run gets 2; a run or model that exists keeps its
    own. The other keys need 2, and setting one of them chooses it."""
    case: Literal["lower", "keep"] = "lower"
    """`keep` trains a recogniser to write capitals. Scores ignore case either way."""
    punctuation: Literal["drop", "keep"] = "drop"
    """`keep` trains a recogniser to write punctuation. Scores ignore it either way."""
    tags: Literal["drop", "keep", "words"] = "drop"
    """For tags such as `[noise]` and `<unk>`. `keep` trains each as one token, which scores ignore.
    `words` is for text whose brackets hold spoken words."""
    language: str | None = None
    """The language of text whose corpus names none, such as `tr`, `pt-BR` or `German`."""

    @model_validator(mode="before")
    @classmethod
    def _other_keys_choose_rules_2(cls, raw: Any) -> Any:
        if not isinstance(raw, dict) or raw.get("rules") is not None:
            return raw
        return raw | {"rules": 2} if any(v is not None for v in raw.values()) else raw

    @model_validator(mode="after")
    def _rules_1_has_no_options(self) -> Self:
        if self.rules == 1 and (changed := list(self.model_dump(exclude_defaults=True))):
            raise ValueError(f"has `{changed[0]}`, which needs `rules: 2`. Remove `rules: 1`.")
        return self


class Tokens(Settings):
    """The units that a model reads or writes."""

    type: Literal["bpe", "unigram", "char", "phoneme", "espeak", "symbols"] = "bpe"
    """Recognisers write sentencepiece pieces or characters. Models that speak read phonemes,
    espeak-ng's IPA, or the text's own symbols (for text that is phonemised already)."""
    size: AutoInt = "auto"
    """The vocabulary, blank and unknown included. `auto` grows with the text, up to 500."""
    sizing: Annotated[Literal[1, 2], BeforeValidator(_as_number)] = 1
    """The version of `auto`. A new recogniser gets 2, which gives little text on an open vocabulary
    few pieces; a run that exists keeps its own."""
    language: str | None = None
    """For phonemes: the language of text whose corpus names none. The default is
    `text.language`, or else that of the rows or of the voice that it starts from."""
    blanks: bool = False
    """For phonemes: put a blank between each two."""
    bounds: bool = False
    """For phonemes: put `^` before a sentence and `$` after it, as Piper's voices have them."""
    lexicon: UserPath | None = None
    """For phonemes: a file with a word and its reading on each line. The saved model keeps it."""
    reading: Annotated[Literal[1, 2], BeforeValidator(_as_number)] = 1
    """The version of the rules that read transcripts aloud. A new run gets 2, and so does one with
    a `lexicon`; a run that exists keeps its own. Every model speaks by the newest."""
    pinyin: bool = False
    """For `espeak`: read Chinese as the `phoneme` type does, and write it as IPA with a digit for
    each tone. It is on when a Piper voice in another language is fine-tuned on Mandarin."""
    retrain: bool = False
    """Train new tokens when fine-tuning, in place of extending the model's."""

    @model_validator(mode="before")
    @classmethod
    def _a_lexicon_chooses_reading_2(cls, raw: Any) -> Any:
        return raw | {"reading": 2} if isinstance(raw, dict) and raw.get("lexicon") else raw

    @model_validator(mode="after")
    def _keys_apply(self) -> Self:
        if self.lexicon and self.type not in ("phoneme", "espeak"):
            raise SettingError(
                "lexicon", f"is for reading text aloud, and not for {self.type}. Remove it."
            )
        if self.type not in ("bpe", "unigram") and self.size != "auto":
            raise ValueError(f"has a `size`, but the text sets it for {self.type}. Remove it.")
        return self

    @property
    def are_sounds(self) -> bool:
        return self.type in ("phoneme", "espeak", "symbols")
