"""What every group of settings shares.

A declared default is frozen once released, because keys leave defaults out. To change what users
get, change a preset in `presets`.
"""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
    model_validator,
)

from voxloom.errors import did_you_mean


class UnknownKeyError(ValueError):
    def __init__(self, name: str, hint: str) -> None:
        super().__init__(f"is not a setting. {hint}")
        self.name = name


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for name in given:
            if name not in cls.model_fields:
                raise UnknownKeyError(str(name), did_you_mean(str(name), cls.model_fields))
        # A key with nothing after it (its lines commented out, say) means the default.
        return {name: value for name, value in given.items() if value is not None}


def merged(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    result = dict(under)
    for name, value in over.items():
        if isinstance(value, dict) and isinstance(result.get(name), dict):
            result[name] = merged(result[name], value)
        elif value is not None or name not in result:
            result[name] = value
    return result


def _as_range(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else (given, given)


def _ordered(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] > ends[1]:
        raise ValueError(f"runs backwards. Write [{ends[1]:g}, {ends[0]:g}].")
    return ends


def as_list(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else [given]


Range = Annotated[tuple[float, float], BeforeValidator(_as_range), AfterValidator(_ordered)]
PositiveRange = Annotated[
    tuple[PositiveFloat, PositiveFloat], BeforeValidator(_as_range), AfterValidator(_ordered)
]
Share = Annotated[float, Field(ge=0, le=1)]
Layers = Annotated[int, Field(ge=1, le=200)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Name = Annotated[str, StringConstraints(pattern=r"^\w[\w.-]*$", max_length=60)]
UserPath = Annotated[Path, AfterValidator(Path.expanduser)]
Auto = Literal["auto"]
AutoInt = PositiveInt | Auto
AutoFloat = PositiveFloat | Auto
