"""What every group of settings shares.

A declared default is frozen once released, because keys leave defaults out. To change what users
get, change a preset in `presets`.
"""

import unicodedata
from collections.abc import Callable, Container, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
    WrapValidator,
    model_validator,
)

from voxloom.util.errors import VoxloomError, did_you_mean
from voxloom.util.remote import CREDENTIALS, as_path, is_url

DECIMALS = "Write decimals with a point, as in 0.5."


class UnknownKeyError(ValueError):
    """A key that the config may not hold at that place."""

    def __init__(self, name: str, hint: str) -> None:
        super().__init__(f"is not a setting. {hint}")
        self.name = name


class SettingError(UnknownKeyError):
    """An error in one key of the group that is being validated."""

    def __init__(self, name: str, complaint: str) -> None:
        ValueError.__init__(self, complaint)
        self.name = name


class Settings(BaseModel):
    """A group of config keys."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        fields = cls.model_fields
        for name in values:
            if name not in fields:
                # In braces, `speed: 0,9` is a speed of 0 and a key 9.
                hint = DECIMALS if str(name).isdigit() else did_you_mean(str(name), fields)
                raise UnknownKeyError(str(name), hint)
        # A key with nothing after it (its lines commented out, say) means the default.
        return {
            name: as_choice(value, _choices(fields[name].annotation))
            for name, value in values.items()
            if value is not None
        }


def _choices(annotation: Any) -> list[str]:
    if isinstance(annotation, str):
        return [annotation]
    return [choice for part in get_args(annotation) for choice in _choices(part)]


def as_choice(value: Any, choices: Container[str]) -> Any:
    """Match a choice in any case or width, so `BF16` is `bf16`. Other values are unchanged."""
    plain = isinstance(value, str) and unicodedata.normalize("NFKC", value).strip().lower()
    return plain if plain and plain in choices else value


def merged(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    result = dict(under)
    for name, value in over.items():
        if isinstance(value, dict) and isinstance(result.get(name), dict):
            result[name] = merged(result[name], value)
        elif value is not None or name not in result:
            result[name] = value
    return result


def dotted(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value that is not a group, under a name such as `train.lr`."""
    for name, value in values.items():
        if isinstance(value, dict):
            yield from dotted(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _as_range(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else (value, value)


def _ordered(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] > ends[1]:
        raise ValueError(f"runs backwards. Write [{ends[1]:g}, {ends[0]:g}].")
    return ends


def as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _no_url(value: Any) -> Any:
    if is_url(value):
        raise ValueError("is a URL, which only a corpus's `path` and `splits` take. Copy it here.")
    return value


def _path_or_url(value: Any, as_local: Callable[[Any], Path]) -> Path:
    try:
        return as_path(value) if is_url(value) else as_local(value).expanduser()
    except VoxloomError:
        raise ValueError(f"may hold a secret, which would be stored. {CREDENTIALS}") from None


Range = Annotated[tuple[float, float], BeforeValidator(_as_range), AfterValidator(_ordered)]
PositiveRange = Annotated[
    tuple[PositiveFloat, PositiveFloat], BeforeValidator(_as_range), AfterValidator(_ordered)
]
Share = Annotated[float, Field(ge=0, le=1)]
Layers = Annotated[int, Field(ge=1, le=200)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Name = Annotated[str, StringConstraints(pattern=r"^\w[\w.-]*$", max_length=60)]
UserPath = Annotated[Path, BeforeValidator(_no_url), AfterValidator(Path.expanduser)]
PathOrUrl = Annotated[Path, WrapValidator(_path_or_url)]
Auto = Literal["auto"]
AutoInt = PositiveInt | Auto
AutoFloat = PositiveFloat | Auto
