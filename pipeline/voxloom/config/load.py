"""Read YAML into settings, with errors that name the file, the line and the fix."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import ValidationError

from voxloom.config.base import DECIMALS, Settings, UnknownKeyError, merged
from voxloom.util.errors import VoxloomError, did_you_mean

MAX_BYTES = 1_000_000
MAX_DEPTH = 20
MAX_VALUES = 100_000  # after aliases are expanded
# Text left by pasting or by input methods, which looks right but is not YAML.
LOOKALIKES = {
    r"^```": "it is a Markdown fence. Remove it",
    r"^ *[\xa0\u3000]|:[\xa0\u3000]": "it holds a no-break or wide space. Type a plain one",
    r"^[\s-]*\w+：": "its colon is full-width. Type `:` and a space",
}

S = TypeVar("S", bound=Settings)
Places = dict[tuple[str, ...], str]  # a setting's keys -> its file and line


class _Loader(yaml.SafeLoader):
    """Leaves scalars as typed, for the schema to convert: `007`, `no` and `off` can be names."""


for _tag in ("bool", "int", "float", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


def load(kind: type[S], paths: Sequence[Path], overrides: dict[str, Any] | None = None) -> S:
    """Later files override earlier ones, and `overrides` override all."""
    values: dict[str, Any] = {}
    places: Places = {}
    for path in paths:
        values = merged(values, read_yaml(path, places))
    return validate(kind, merged(values, overrides or {}), str(paths[-1]), places)


def read_yaml(path: Path, places: Places) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise VoxloomError(f"{path} is over {MAX_BYTES:,} bytes, so it is hardly a config.")
        loader = _Loader(path.read_bytes())
        root = loader.get_single_node()
        if not isinstance(root, yaml.MappingNode):
            raise VoxloomError(f"{path} holds no `key: value` lines. See docs/config.md.")
        _walk(root, path, places)
        return dict(loader.construct_document(root))
    except OSError as error:
        raise VoxloomError(f"{path} cannot be read: {error.strerror}.") from None
    except RecursionError:
        raise VoxloomError(f"{path} nests deeper than {MAX_DEPTH} levels.") from None
    except yaml.MarkedYAMLError as error:
        _refuse_lookalikes(path)
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise VoxloomError(
            f"{path}, line {line}: this is not YAML ({error.problem}). "
            "Indent with spaces, and quote values that hold `:`, `#` or brackets."
        ) from None
    except yaml.YAMLError:
        raise VoxloomError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _refuse_lookalikes(path: Path) -> None:
    for number, line in enumerate(path.read_text("utf-8-sig", "replace").split("\n"), start=1):
        for pattern, cause in LOOKALIKES.items():
            if re.search(pattern, line.partition("#")[0]):
                raise VoxloomError(f"{path}, line {number}: this is not YAML: {cause}.") from None


def _walk(root: yaml.Node, path: Path, places: Places) -> None:
    """Note each key's line, and refuse what would be lost silently or grow without bound."""
    pending: list[tuple[tuple[str, ...], yaml.Node]] = [((), root)]
    for _ in range(MAX_VALUES):
        if not pending:
            return
        keys, node = pending.pop()
        if len(keys) > MAX_DEPTH:
            raise RecursionError
        if isinstance(node, yaml.SequenceNode):
            pending += [((*keys, str(index)), item) for index, item in enumerate(node.value)]
        elif isinstance(node, yaml.MappingNode):
            seen = set()
            for name, value in node.value:
                inner, place = (*keys, str(name.value)), f"{path}, line {name.start_mark.line + 1}"
                if inner in seen:
                    raise VoxloomError(f"{place}: `{'.'.join(inner)}` is set twice. Keep one.")
                seen.add(inner)
                places[inner] = place
                pending.append((inner, value))
    raise VoxloomError(f"{path} holds over {MAX_VALUES:,} values, so it is hardly a config.")


def validate(kind: type[S], values: Any, source: str, places: Places | None = None) -> S:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        keys, complaint = _describe(error.errors())
    subject = f"`{'.'.join(keys)}`" if keys else "the config"
    raise VoxloomError(f"{place_of(keys, places or {}, source)}: {subject} {complaint}")


def place_of(keys: tuple[str, ...], places: Places, source: str) -> str:
    """The file and line of this setting, or else of the nearest one above it."""
    candidates = (places.get(keys[:size]) for size in range(len(keys), 0, -1))
    return next(filter(None, candidates), source)


def _describe(problems: Sequence[Any]) -> tuple[tuple[str, ...], str]:
    problem = problems[0]
    # pydantic puts the branches of a union, and "[key]", among the keys.
    parts = map(str, problem["loc"])
    keys = tuple(part for part in parts if "[" not in part and "constrained-" not in part)
    cause, value = problem.get("ctx", {}).get("error"), problem["input"]
    if isinstance(cause, UnknownKeyError):
        return (*keys, *cause.name.split(".")), str(cause)
    if cause:
        return keys, str(cause)
    if problem["type"] == "missing":
        return keys, "is missing. Add it."
    if problem["type"] == "string_pattern_mismatch":
        return keys, f'is "{value}". Use only letters, digits, "_" and "." (in names, also "-").'
    if problem["type"] in ("model_type", "dict_type"):
        return keys, "should hold `key: value` pairs, with a space after each colon."
    if problem["type"] == "tuple_type":
        return keys, "should be a list: put it in [brackets]."
    shown = f'is "{str(value)[:60]}"'
    if problem["type"] == "literal_error":
        choices = problem["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        return keys, f"{shown}. {did_you_mean(str(value), choices)}"
    if re.fullmatch(r"\d+,\d{1,2}|0,\d+", str(value)):
        return keys, f"{shown}. {DECIMALS}"
    expected = problem["msg"].removeprefix("Input ").split(", unable")[0]
    or_auto = len(problems) > 1 and problems[1]["loc"][-1] == "literal['auto']"
    return keys, f"{shown}, but it {expected}{', or auto' if or_auto else ''}."
