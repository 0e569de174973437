"""The one exception that users see, and the wording that its messages share."""

import difflib
import errno
import os
from collections.abc import Iterable


class VoxloomError(Exception):
    """Says where, what was found and what to do next. It is printed with no traceback."""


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
    return ", ".join(listed[:most]) + rest


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


def first_sentence(error: Exception) -> str:
    """The start of a library's message, to quote inside one of ours."""
    said = str(error).strip().partition("\n")[0].partition(". ")[0]
    return said[:300].rstrip(".:") or type(error).__name__


def check_format(found: object, newest: int, what: object) -> None:
    """Refuse a stored file that this release cannot be sure to read whole."""
    if not isinstance(found, int) or not 1 <= found <= newest:
        raise VoxloomError(
            f"{what} has format version {found}, and this Voxloom reads up to {newest}. "
            "Upgrade Voxloom to open it."
        )


def explain_os_error(error: OSError) -> str:
    where = f" ({error.filename})" if error.filename else ""
    # Some libraries give only the words.
    if any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT)):
        return (
            f"The disk is full{where}. Nothing that was saved is lost: free some space and run "
            "`snakemake` again, and it goes on from there."
        )
    return f"{error.strerror or error}{where}. Check the path and its permissions."
