"""The one exception that users see, and the wording that its messages share."""

import difflib
import errno
import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

LONGEST_LINE, MAX_LINES = 2000, 200  # of a message
MAKE_AGAIN = "Delete it, and `snakemake` makes it again."
# Line breaks, terminal control codes and bidirectional overrides.
UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


class VoxloomError(Exception):
    """Says where, what was found and what to do next. It is printed with no traceback."""

    def __str__(self) -> str:
        return printable(super().__str__())  # it may quote anything that a user's file holds


class DamagedFileError(VoxloomError, ValueError):
    """A file that Voxloom stored is empty, cut short or otherwise not as it was written."""

    def __init__(self, path: Path, cure: str = MAKE_AGAIN) -> None:
        super().__init__(f"{path} is damaged. {cure}")


class UnfitMachineError(VoxloomError):
    """A job's machine has one of `voxloom doctor`'s errors, which no retry can fix."""


def escaped(text: str) -> str:
    """On one line, with control characters spelled out as in Python: \\t, \\n, \\x1b."""
    return UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def shortened(text: str, most: int) -> str:
    """Escaped, and without its middle if it is long: a message ends with its advice."""
    if len(text) > most:
        half = most // 2
        text = f"{text[:half]}[… {len(text) - 2 * half:,} characters …]{text[-half:]}"
    return escaped(text)


def printable(text: str, most_lines: int | None = MAX_LINES) -> str:
    """Lines that are safe to print, whatever they quote."""
    lines = text.split("\n")
    if most_lines and len(lines) > most_lines:
        half = most_lines // 2
        lines[half:-half] = [f"[… {len(lines) - 2 * half:,} lines …]"]
    return "\n".join(shortened(line, LONGEST_LINE) for line in lines)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    names = sorted(choices)
    if close := difflib.get_close_matches(word.lower(), names, n=1):
        return f'Did you mean "{close[0]}"?'
    return f"The choices are: {', '.join(names)}." if names else "There are none to choose from."


def count(number: int, noun: str) -> str:
    plural = noun + ("es" if noun.endswith(("s", "ch")) else "s")
    return f"{number:,} {noun if number == 1 else plural}"


def some(names: Iterable[str], most: int = 5) -> str:
    listed = list(names)
    rest = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(shortened(name, 300) for name in listed[:most]) + rest


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


def first_sentence(error: Exception) -> str:
    """The start of a library's message, to quote inside a `VoxloomError`."""
    sentence = str(error).strip().partition("\n")[0].partition(". ")[0]
    return sentence[:300].rstrip(".:") or type(error).__name__


def hub_advice(error: BaseException, repository: str) -> str | None:
    """What to do when the model hub has answered, and does not give a repository's files."""
    log_in = "run `hf auth login`, or set HF_TOKEN, with a token that may read it"
    cause: BaseException | None = error
    while cause:  # the hub's client wraps a refusal in an error about its cache
        kind = type(cause).__name__
        status = getattr(getattr(cause, "response", None), "status_code", None)
        if kind == "GatedRepoError":
            page = f"https://huggingface.co/{repository}"
            return f"It is gated: accept its terms at {page}, and then {log_in}."
        if kind == "RevisionNotFoundError":
            return "It has no such revision. Check what follows the @."
        if kind == "RepositoryNotFoundError":  # the hub does not say which
            return f"It is private, or does not exist. Check the name; if it is private, {log_in}."
        if status in (401, 403):
            return f"It is private or gated, and access was refused: {log_in}."
        cause = cause.__cause__
    return None


def check_format(version: object, newest: int, what: object) -> None:
    """Refuse a stored file that this release cannot be sure to read whole."""
    if not isinstance(version, int) or not 1 <= version <= newest:
        raise VoxloomError(
            f"{what} has format version {version}, and this Voxloom reads up to {newest}. "
            "Upgrade Voxloom to open it."
        )


def explain_os_error(error: OSError) -> str:
    where = f" ({shortened(str(error.filename), 1000)})" if error.filename else ""
    # Some libraries give the message but no errno.
    if any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT)):
        return (
            f"The disk is full{where}. Nothing that was saved is lost: free some space and run "
            "`snakemake` again, and it goes on from there."
        )
    if error.errno == errno.EROFS:
        return f"The file system is read-only{where}. Write to another, or mount it for writing."
    return printable(f"{error.strerror or error}{where}. Check the path and its permissions.")


def changes(old: dict[str, Any], new: dict[str, Any], prefix: str = "") -> Iterator[str]:
    """What differs between two sets of settings, as in "train.lr changed from 0.003 to 0.001"."""
    for name in old | new:
        before, after = old.get(name), new.get(name)
        if isinstance(before, dict) and isinstance(after, dict):
            yield from changes(before, after, f"{prefix}{name}.")
        elif before != after:
            shown = [_shown(value) for value in (before, after)]
            values = f" from {shown[0]} to {shown[1]}" if max(map(len, shown)) <= 60 else ""
            yield f"{prefix}{name} changed{values}"


def _shown(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "unset" if value is None else json.dumps(value, ensure_ascii=False).replace('"', "")
