"""Interpolated modified Kneser-Ney smoothing (Chen and Goodman 1998), written as an ARPA file.

SQLite counts and sorts on disk, so memory holds only the vocabulary. Table `countN` has each
N-gram's raw count (`seen`) and adjusted count (`weight`); `contextN` has each context's back-off
weight (`spare`); and `chanceN` has the N-grams' probabilities.
"""

import math
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

from voxloom.text.lm.arpa import LEAST_LOG10
from voxloom.text.words import END, START, UNKNOWN
from voxloom.util.errors import VoxloomError
from voxloom.util.files import atomic, partial_path, remove

COUNTED_AT_ONCE, CACHE_MB = 300_000, 64
DEFAULT_DISCOUNTS = (0.5, 1.0, 1.5)  # where a text is too small or too regular to estimate them


def estimate(sentences: Iterable[list[str]], order: int, prune: int, arpa: Path) -> list[int]:
    """Returns how many n-grams of each order it has. Those of two words or more that are seen at
    most `prune` times are left out."""
    scratch = partial_path(arpa.with_suffix(".counts"))
    scratch.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(scratch, isolation_level=None)) as tables:
            for pragma in "journal_mode=off", "synchronous=off", f"cache_size=-{CACHE_MB * 1000}":
                tables.execute(f"pragma {pragma}")
            tables.execute("begin")
            words = _count(tables, sentences, order)
            for size in range(1, order + 1):
                _smooth(tables, size, prune if size > 1 else 0, len(words) - 1)
            sizes = [_scalar(tables, f"count(*) from chance{n}") for n in range(1, order + 1)]
            with atomic(arpa) as partial, partial.open("w", encoding="utf-8") as file:
                file.writelines(_lines(tables, words, sizes))
            return sizes
    except sqlite3.OperationalError as error:
        raise VoxloomError(
            f"Counting n-grams failed ({error}). "
            f"It needs free space in {arpa.parent} and in TMPDIR."
        ) from None
    finally:
        remove(scratch)


def _columns(first: int, last: int, table: str = "") -> str:
    """With a comma after each, so that there may be none."""
    return "".join(f"{table}w{place}, " for place in range(first, last + 1))


def _matching(table: str, size: int, shift: int = 0) -> str:
    equal = (f"{table}.w{place} = own.w{place + shift}" for place in range(1, size + 1))
    return " and ".join(["1", *equal])


def _scalar(tables: sqlite3.Connection, what: str) -> int:
    return tables.execute(f"select {what}").fetchone()[0]


def _create(tables: sqlite3.Connection, name: str, size: int, values: str, rows: str) -> None:
    keys = _columns(1, size)
    key = f", primary key ({keys[:-2]})) without rowid" if size else ")"
    tables.execute(f"create table {name} ({keys}{values}{key}")
    tables.execute(f"insert into {name} select {rows}")


def _count(tables: sqlite3.Connection, sentences: Iterable[list[str]], order: int) -> list[str]:
    """Fill the count tables. Sentences are left-padded with START, which is word 0."""
    ids, counts = {START: 0, END: 1, UNKNOWN: 2}, Counter[tuple[int, ...]]()
    tables.execute(f"create table parts ({_columns(1, order)}seen)")

    def flush() -> None:
        rows = ((*gram, seen) for gram, seen in counts.items())
        tables.executemany(f"insert into parts values ({'?, ' * order}?)", rows)
        counts.clear()

    for sentence in filter(None, sentences):
        padded = [*[0] * (order - 1), *(ids.setdefault(word, len(ids)) for word in sentence), 1]
        counts.update(zip(*(padded[first:] for first in range(order)), strict=False))
        if len(counts) > COUNTED_AT_ONCE:
            flush()
    flush()
    if len(ids) == 3:
        raise VoxloomError("The language model's text has no words. Check `decode.lm.text`.")
    for size in range(order, 0, -1):
        # Lower orders use continuation counts, except at the start of a sentence.
        is_top = size == order
        keys = _columns(2 - is_top, size + 1 - is_top)
        source = "parts" if is_top else f"count{size + 1}"
        weight = "sum(seen)" if is_top else "iif(w2 = 0, sum(seen), count(*))"
        rows = f"{keys}sum(seen), {weight} from {source} group by {keys[:-2]}"
        _create(tables, f"count{size}", size, "seen, weight", rows)
        tables.execute("drop table parts" if is_top else f"delete from {source} where w2 = 0")
    return list(ids)


def _discounts(tables: sqlite3.Connection, size: int) -> tuple[float, ...]:
    """The discounts for counts of 1, 2, and 3 or more."""
    query = f"select weight, count(*) from count{size} where weight <= 4 group by weight"
    if len(count_of_counts := dict(tables.execute(query).fetchall())) < 4:
        return DEFAULT_DISCOUNTS
    ratio = count_of_counts[1] / (count_of_counts[1] + 2 * count_of_counts[2])
    discounts = tuple(
        n - (n + 1) * ratio * count_of_counts[n + 1] / count_of_counts[n] for n in (1, 2, 3)
    )
    return discounts if min(discounts) > 0 else DEFAULT_DISCOUNTS


def _smooth(tables: sqlite3.Connection, size: int, prune: int, vocabulary: int) -> None:
    once, twice, more = _discounts(tables, size)
    discount = f"case weight when 1 then {once} when 2 then {twice} else {more} end"
    keys, context = _columns(1, size - 1), f"context{size}"
    backoff = f"total(iif(seen > {prune}, {discount}, weight)) / sum(weight)"
    groups = f"group by {keys[:-2]}" if keys else ""
    rows = f"{keys}sum(weight), {backoff} from count{size} {groups}"
    _create(tables, context, size - 1, "weights, spare", rows)
    joins = f"count{size} own cross join {context} on {_matching(context, size - 1)}"
    if size > 1:
        joins += f" cross join chance{size - 1} below on {_matching('below', size - 1, 1)}"
    below = "below.chance" if size > 1 else 1 / vocabulary
    probability = f"(weight - {discount}) / weights + spare * {below}"
    rows = f"{_columns(1, size, 'own.')}{probability} from {joins} where seen > {prune}"
    _create(tables, f"chance{size}", size, "chance", rows)
    if size == 1:
        tables.execute(f"insert into chance1 select 2, spare * {below} from {context}")
        tables.execute("insert into chance1 values (0, 0)")


def _lines(tables: sqlite3.Connection, words: list[str], sizes: list[int]) -> Iterator[str]:
    yield "\\data\\\n"
    yield from (f"ngram {order}={size}\n" for order, size in enumerate(sizes, start=1))
    for order in range(1, len(sizes) + 1):
        yield f"\n\\{order}-grams:\n"
        query = f"select {_columns(1, order, 'own.')}chance, null from chance{order} own"
        if order < len(sizes):
            above = f" left join context{order + 1} above on {_matching('above', order)}"
            query = query.replace("null", "spare") + above
        for *gram, probability, backoff_weight in tables.execute(query):
            log_prob = f"{math.log10(probability) if probability else LEAST_LOG10:.7f}"
            backoff = f"\t{math.log10(backoff_weight):.7f}" if backoff_weight else ""
            yield f"{log_prob}\t{' '.join([words[word_id] for word_id in gram])}{backoff}\n"
    yield "\n\\end\\\n"
