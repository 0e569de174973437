"""Choose the rows of one split from tables in which a column names each row's split."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from voxloom.config.columns import (
    PIPED_FORMATS,
    ColumnLabels,
    find_split_column,
    is_split_in,
    split_label,
    splits_of_labels,
)
from voxloom.config.corpus import Corpus
from voxloom.config.layouts import split_named
from voxloom.corpus.formats.entries import Entry, read_entries
from voxloom.corpus.formats.import_log import remark
from voxloom.util.errors import VoxloomError, some

Labels = dict[str, str]  # each value of the column -> the first row that has it
Reader = Callable[[Path, Corpus, str | None], Iterator[Entry]]  # as `read_entries`
NO_TRAIN = (
    "the corpus has no train split, so this is divided into train and held-out splits. To only "
    "score it, list it under `splits: {test: …}` in place of `path`."
)


class _Tables:
    """Tables that are read as one, and their split column."""

    def __init__(self, corpus: Corpus, paths: list[Path], read: Reader, skim: Reader) -> None:
        self.corpus, self.paths, self._read, self._skim = corpus, paths, read, skim
        self.column = find_split_column(corpus.format, paths, corpus.encoding, corpus.columns)
        # The column's name, if it was inferred from its values.
        self.inferred = self.column.name if self.column and not self.column.is_named else None

    def entries(self, with_audio: bool = True) -> Iterator[Entry]:
        for path in self.paths:
            yield from (self._read if with_audio else self._skim)(path, self.corpus, self.inferred)

    def labels(self) -> Labels:
        """The labels of all rows. Stops if another column divides the rows in another way."""
        labels: Labels = {}
        others, first_clash = ColumnLabels(self.corpus.columns), dict[str, str]()
        for entry in filter(_is_row, self.entries(with_audio=False)):
            labels.setdefault(label := _label(entry), entry.source)
            others.add_row(entry.others)
            for name in filter(others.may_hold_splits, entry.others):
                if _split_or_train(split_label(entry.others[name])) != _split_or_train(label):
                    first_clash.setdefault(name, entry.source)
        if self.inferred is not None:
            for name in filter(first_clash.__contains__, others.dividing_columns()):
                raise VoxloomError(
                    f'{first_clash[name]}: the columns "{self.inferred}" and "{name}" name '
                    f"different splits. {self.how_to_choose(name)}"
                )
        return labels

    def how_to_choose(self, name: str) -> str:
        if self.corpus.format in PIPED_FORMATS:
            return (
                "Give the corpus the order of its columns, with `split` for the one to use and "
                "`skip` for one to ignore, as in `columns: [audio, text, split]`."
            )
        return (
            f"To use a column's splits, give the corpus `columns: {{split: {name}}}`. To ignore "
            "them, give it `columns: {split: skip}`."
        )

    @property
    def how_to_ignore(self) -> str:
        columns = self.corpus.columns
        if self.corpus.format in PIPED_FORMATS or (columns and isinstance(columns, tuple)):
            return "To ignore the column, call it `skip`, as in `columns: [audio, text, skip]`."
        return "To ignore the column, give the corpus `columns: {split: skip}`."


def entries_of(
    corpus: Corpus, split: str, read: Reader = read_entries, skim: Reader | None = None
) -> Iterator[Entry]:
    """`skim` is a quicker `read` that may leave out audio that is inside the table."""
    paths = corpus.sources[split]
    if corpus.splits:
        for sharing, group in itertools.groupby(paths, lambda path: _splits_sharing(corpus, path)):
            # Files that several splits share are one table, of which each may hold one split.
            for same in [list(group)] if len(sharing) > 1 else ([path] for path in group):
                yield from _of_listed(_Tables(corpus, same, read, skim or read), split, sharing)
    elif paths != corpus.sources["train"]:
        for path in paths:
            yield from read(path, corpus, None)
    elif corpus.split_column:
        yield from _of_whole_corpus(_Tables(corpus, paths, read, skim or read), split)
    else:
        yield from _undivided(_Tables(corpus, paths, read, skim or read))


def _splits_sharing(corpus: Corpus, path: Path) -> list[str]:
    """The splits that are read from this table."""
    return [split for split, paths in corpus.sources.items() if path in paths]


def _is_row(entry: Entry) -> bool:
    return not entry.fault and bool(entry.values.get("audio"))


def _label(entry: Entry) -> str:
    return split_label(entry.values.get("split", ""))


def _split_or_train(label: str) -> str:
    return split_named(label) or "train"


def _unlabelled(entry: Entry) -> Entry:
    if not _is_row(entry):  # it is rejected for what else it lacks
        return entry
    return entry._replace(fault="its split is empty; write train, valid or test")


def _undivided(tables: _Tables) -> Iterator[Entry]:
    """Every row. The search for a split column did not parse them all, so this checks it."""
    labels = ColumnLabels(tables.corpus.columns)
    for entry in tables.entries():
        if _is_row(entry):
            labels.add_row({**entry.others, "split": entry.values.get("split", "")})
        if (label := _label(entry)) and split_named(label) != "train":
            is_scored = split_named(label) is not None
            unused = "its split column is not used, as it names no train, valid or test."
            remark(entry.table, NO_TRAIN if is_scored else unused)
        yield entry
    for name in labels.dividing_columns():
        raise VoxloomError(
            f'{some(map(str, tables.paths))}: far from its first rows, the column "{name}" names '
            f"a scored split, which would be trained on. {tables.how_to_choose(name)}"
        )


def _standard_splits(tables: _Tables) -> dict[str, str]:
    """The split of each label."""
    labels, path, inferred = tables.labels(), tables.paths[0], tables.inferred
    where = "" if inferred is None else f' in the column "{inferred}"'
    is_known = split_named if inferred is None else partial(is_split_in, inferred)
    if unknown := next((label for label in labels if label and not is_known(label)), None):
        raise VoxloomError(
            f'{labels[unknown]} has the split "{unknown[:40]}"{where}. Write train, valid or test, '
            f"or name each split in place of `path`, as in `splits: {{train: {path}, NAME: "
            f"{path}}}`. {tables.how_to_ignore}"
        )
    splits = splits_of_labels(labels)
    for label, split in splits.items():
        if split not in _splits_sharing(tables.corpus, path):
            others = some(map(str, tables.corpus.sources.get(split, [])))
            clash = f"but {split} is read from {others}" if others else "which no earlier row has"
            raise VoxloomError(
                f'{labels[label]} has the split "{label}"{where}, {clash}. List each split\'s '
                f"tables under `splits`, in place of `path`. {tables.how_to_ignore}"
            )
        if split != _split_or_train(label):
            remark(path, f'its rows of "{label}": {NO_TRAIN}')
    return splits


def _of_whole_corpus(tables: _Tables, split: str) -> Iterator[Entry]:
    splits = _standard_splits(tables)
    for entry in tables.entries():
        named = splits.get(_label(entry))
        if (named or "train") == split:
            yield entry if named else _unlabelled(entry)


def _labels_for(split: str, labels: Labels) -> set[str]:
    """The labels that mean this split: its very name, or else `dev` for `valid` and the like."""
    meaning = split_named(split) if split.isalpha() else None
    if split != meaning and split.lower() in labels:
        return {split.lower()}
    named = {label for label in labels if meaning and split_named(label) == meaning}
    is_rest = meaning == "train" and "" in labels and any(map(split_named, labels))
    return named or ({""} if is_rest else set())


def _of_listed(tables: _Tables, split: str, sharing: list[str]) -> Iterator[Entry]:
    """A table under `splits:` gives the rows that name its split, or all if none does."""
    if not tables.column:
        yield from _undivided(tables)
        return
    labels, path = tables.labels(), tables.paths[0]
    wanted, named = _labels_for(split, labels), some(filter(None, labels))
    if not wanted and len(sharing) > 1:
        raise VoxloomError(
            f"{path} has no row of the split {split}; its split column has {named or 'nothing'}. "
            f"Remove {split} from the corpus's `splits`."
        )
    if not wanted or (len(sharing) == 1 and set(labels) <= {*wanted, ""}):
        if not wanted:
            detail = f"it has {named or 'nothing'}, and `splits` makes it all {split}."
            remark(path, f"its split column is not used: {detail}")
        yield from tables.entries()
        return
    claimed = {label for name in sharing for label in _labels_for(name, labels)}
    if unclaimed := [label for label in labels if label and label not in claimed]:
        _check_unclaimed(tables, labels, unclaimed, split)
    for entry in tables.entries():
        if (label := _label(entry)) in wanted:
            yield entry
        elif split == sharing[0] and label not in claimed and (not label or label not in labels):
            yield _unlabelled(entry)


def _check_unclaimed(tables: _Tables, labels: Labels, unclaimed: list[str], split: str) -> None:
    """Lists that were divided anew often keep the column of an earlier division."""
    if tables.inferred is not None:
        elsewhere = set(map(split_named, tables.corpus.splits)) - {None, split_named(split)}
        for label in (label for label in unclaimed if split_named(label) in elsewhere):
            raise VoxloomError(
                f'{labels[label]} is listed under {split}, but its column "{tables.inferred}" '
                f'says "{label}". {tables.how_to_choose(tables.inferred)}'
            )
    cure = f"List the table under those splits too. {tables.how_to_ignore}"
    remark(tables.paths[0], f"rows of these splits are not used: {some(unclaimed)}. {cure}")
