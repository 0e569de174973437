"""Reading a language model in the ARPA format."""

import math
import re
from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from voxloom.text.lm.ngram import NGRAM, NGrams, tree
from voxloom.text.words import END, START, UNKNOWN
from voxloom.util.errors import VoxloomError

MAX_NGRAMS, MAX_ORDER = 300_000_000, 10
LEAST_LOG10 = -99.0  # how the format writes a probability of 0
_COUNT = re.compile(r"ngram\s+(\d{1,2})\s*=\s*(\d{1,15})", re.I)
_SECTION = re.compile(r"\\(\d{1,2})-grams:", re.I)
_GAP = re.compile(r"[ \t]+")  # a word may hold any other space


@dataclass
class _Order:
    announced: int
    words: "array[int]" = field(default_factory=lambda: array("i"))
    numbers: "array[float]" = field(default_factory=lambda: array("f"))  # probability, back-off


def read_arpa(lines: Iterable[tuple[str, str]], path: Path) -> NGrams:
    """`lines` are the non-empty lines, as (file and line number, text)."""
    orders: list[_Order] = []
    ids: dict[str, int] = {}
    order = -1  # of the section, which is 0 in the header
    for source, line in lines:
        if order > 0 and line[0] != "\\":
            _add(orders[order - 1], order, ids, line, source)
        elif order < 0:
            order = 0 if line.lower() == "\\data\\" else order
        elif line.lower() == "\\end\\":
            return _model(orders, ids, path)
        elif (match := _SECTION.fullmatch(line)) and order < int(match[1]) <= len(orders):
            order = int(match[1])
        elif not order and (match := _COUNT.fullmatch(line)) and int(match[1]) == len(orders) + 1:
            orders.append(_Order(int(match[2])))
            if len(orders) > MAX_ORDER or sum(section.announced for section in orders) > MAX_NGRAMS:
                raise VoxloomError(
                    f"{source}: a model may have {MAX_NGRAMS:,} n-grams of up to {MAX_ORDER} "
                    "words. Prune it."
                )
        else:
            raise VoxloomError(f'{source}: "{line[:40]}" does not belong here in an ARPA file.')
    if order < 0:
        raise VoxloomError(
            f"{path} has no \\data\\ line, so it is no ARPA file. Plain text goes in `lm.text`."
        )
    raise VoxloomError(f"{path} has no \\end\\ line, so it is cut short. Copy it again.")


def _add(section: _Order, order: int, ids: dict[str, int], line: str, source: str) -> None:
    first, *rest = line.split() if line.isascii() else _GAP.split(line)
    try:
        numbers = float(first), float(rest.pop()) if len(rest) == order + 1 else 0.0
        if len(rest) != order or not numbers[0] + numbers[1] < math.inf:
            raise ValueError
        if order == 1:
            if rest[0] in ids:
                raise VoxloomError(f'{source}: "{rest[0]}" is listed twice. Remove one.')
            ids[rest[0]] = len(ids)
        section.words.extend([ids[word] for word in rest])
    except ValueError:
        raise VoxloomError(
            f"{source} is not a log-probability, a {order}-gram and perhaps a back-off weight. "
            "Write the file again."
        ) from None
    except KeyError as error:
        raise VoxloomError(f"{source}: {error} is no 1-gram. Write the file again.") from None
    section.numbers.extend(numbers)


def _model(orders: list[_Order], ids: dict[str, int], path: Path) -> NGrams:
    for order, section in enumerate(orders, start=1):
        if (actual := len(section.numbers) // 2) != section.announced:
            raise VoxloomError(
                f"{path} announces {section.announced:,} {order}-grams, and has {actual:,}. "
                "Copy it again."
            )
    words = [word.lower() if word.lower() in (START, END, UNKNOWN) else word for word in ids]
    if not {START, END} <= set(words):
        raise VoxloomError(f"{path} lacks {START} or {END}. Estimate it with sentence marks.")
    if UNKNOWN not in words:  # it gets the rarest word's probability
        possible = (number for number in orders[0].numbers[::2] if number > LEAST_LOG10)
        rarest = min(possible, default=0)
        orders[0].words.append(len(words))
        orders[0].numbers.extend((rarest, 0))
        words.append(UNKNOWN)
    # An n-gram's key is its context's node and its last word. Sorted keys are in the tree's order.
    size, keys, numbers = len(words), np.zeros(0, np.int64), []
    for order, section in enumerate(orders, start=1):
        grams = np.frombuffer(section.words, np.int32).reshape(-1, order)
        gram_keys = grams[:, 0].astype(np.int64)
        for column in grams.T[1:]:
            positions = keys.searchsorted(gram_keys).clip(max=len(keys) - 1)
            if (missing := keys[positions] != gram_keys).any():
                gram = " ".join(words[word_id] for word_id in grams[missing.argmax()])
                raise VoxloomError(f'{path} has "{gram}" and lacks its start. Prune it less.')
            gram_keys = (1 + positions) * size + column
        rows = gram_keys.argsort()
        keys = np.concatenate([keys, gram_keys[rows]])
        numbers.append(np.frombuffer(section.numbers, np.float32).reshape(-1, 2)[rows])
    nodes = tree((keys // size).astype(np.int32), keys % size, NGRAM)
    logs = np.concatenate(numbers).clip(min=LEAST_LOG10) * math.log(10)
    nodes["log_prob"][1:-1], nodes["backoff"][1:-1] = logs.T
    return NGrams(words, nodes)
