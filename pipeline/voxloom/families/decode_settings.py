"""The `decode` keys for a language model and hotwords. Nothing here imports torch."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, field_validator, model_validator

from voxloom.config.base import Auto, SettingError, Settings, UserPath, as_choice, as_list

Weight = Annotated[float, Field(ge=0, le=20)]
UNTUNED = {"weight": 0.5, "word_bonus": 1.0, "letter_cost": 1.0}


class LanguageModel(Settings):
    """A word n-gram model, whose scores the search adds to the recogniser's."""

    order: Annotated[int, Field(ge=1, le=6)] = 3
    """Words in the longest n-gram."""
    text: Annotated[tuple[UserPath, ...], BeforeValidator(as_list)] = ()
    """UTF-8 files with a sentence on each line. They are added to the transcripts of train."""
    prune: NonNegativeInt = 0
    """Leave out the n-grams of two words or more that are seen at most this often."""
    arpa: UserPath | None = None
    """A model that exists, in place of estimating one. It may be gzipped."""
    weight: Weight | Auto = "auto"
    """On its log-probabilities. This and the next two are tuned on valid where they are `auto`."""
    word_bonus: Annotated[float, Field(ge=-20, le=20)] | Auto = "auto"
    """Added for each word, or the search would save on words."""
    letter_cost: Weight | Auto = "auto"
    """Taken off for each letter of a word that the model lacks."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.arpa and (others := [key for key in self.source if key != "arpa"]):
            raise SettingError(
                others[0], "is for estimating a model, and `arpa` names one. Keep one."
            )
        return self

    @property
    def source(self) -> dict[str, Any]:
        """The settings that its n-grams follow from."""
        return self.model_dump(mode="json", exclude=set(UNTUNED), exclude_defaults=True)

    @property
    def untuned(self) -> list[str]:
        return [key for key in UNTUNED if getattr(self, key) == "auto"]

    @property
    def weights(self) -> dict[str, float]:
        values = {key: getattr(self, key) for key in UNTUNED}
        return UNTUNED | {key: value for key, value in values.items() if value != "auto"}


class HotwordDecode(Settings):
    """The keys of every search that can take hotwords."""

    fused_beam: ClassVar[int] = 32  # the default `beam` with hotwords or a language model

    hotwords: UserPath | tuple[str, ...] | None = None
    """Words and phrases to favour: a list, or a UTF-8 file with one on each line. One that ends
    in a score, as `OKAFOR :3.0` does, takes that in place of `hotword_boost`."""
    hotword_boost: Weight = 1.5
    """Added for each letter of a hotword. A word's first two letters get a quarter of it."""

    @property
    def files(self) -> list[Path]:
        return [self.hotwords] if isinstance(self.hotwords, Path) else []

    @property
    def is_fused(self) -> bool:
        return bool(self.hotwords)


class FusedDecode(HotwordDecode):
    """The keys of every search that can take a language model too."""

    lm: LanguageModel | Literal[False] | None = None
    """`true` estimates a language model from train's transcripts; or give the keys below, or the
    path of an ARPA file. `false` leaves out the one that a saved model has."""

    @field_validator("lm", mode="wrap")
    @classmethod
    def _in_short(cls, given: Any, usual: Any) -> Any:
        """It picks the union's branch itself, so that an error names only the user's keys."""
        if isinstance(given, str | Path | bool):
            switches: dict[str, Any] = {"true": {}, "false": False}
            given = switches.get(str(given).strip().lower(), {"arpa": given})
        return given if given is False else LanguageModel.model_validate(given)

    @model_validator(mode="before")
    @classmethod
    def _fusion_needs_a_beam(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        has_lm = str(given.get("lm")).strip().lower() not in ("none", "false")
        if not has_lm and not given.get("hotwords"):
            return given
        method = given.get("method") or cls.model_fields["method"].default
        if as_choice(given.get("method"), ["greedy"]) == "greedy":
            raise SettingError(
                "method", 'is "greedy", which takes no `lm` or `hotwords`. Use "beam".'
            )
        beam = cls.fused_beam if given.get("beam") is None else given["beam"]
        return given | {"method": "beam" if method == "greedy" else method, "beam": beam}

    @property
    def files(self) -> list[Path]:
        named = [self.hotwords, *([self.lm.arpa, *self.lm.text] if self.lm else ())]
        return [path for path in named if isinstance(path, Path)]

    @property
    def is_fused(self) -> bool:
        return bool(self.lm or self.hotwords)


def language_model_of(decode: Settings) -> LanguageModel | None:
    return (decode.lm or None) if isinstance(decode, FusedDecode) else None
