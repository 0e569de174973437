"""A back-off n-gram model as a prefix tree in one array, for compiled code, and its file format."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from voxloom.text.words import END, START, UNKNOWN
from voxloom.util.errors import VoxloomError, check_format
from voxloom.util.files import atomic

# Node 0 is the root. Nodes are in order of depth, parent and `label`, so a node's children lie
# between its `first` and the next node's. One more row closes the last. `suffix` is the node of the
# longest proper suffix that the tree has.
Nodes = NDArray[Any]
FIELDS = [("label", "<i4"), ("first", "<i4"), ("suffix", "<i4")]
FORMAT = 1
NGRAM = np.dtype([*FIELDS, ("log_prob", "<f4"), ("backoff", "<f4")])  # natural logarithms


def tree(parents: NDArray[Any], labels: NDArray[Any], dtype: np.dtype[Any]) -> Nodes:
    """From the parent and the label of each node but the root."""
    nodes = np.zeros(len(parents) + 2, dtype)
    nodes["label"][1:-1] = labels
    nodes["first"] = 1 + parents.searchsorted(np.arange(len(nodes), dtype=parents.dtype))
    _link_suffixes(nodes)
    return nodes


def tree_of_texts(texts: Iterable[str], dtype: np.dtype[Any]) -> tuple[Nodes, dict[str, int]]:
    """A tree of code points, and the node of each prefix."""
    prefixes = {text[:end] for text in texts for end in range(1, len(text) + 1)}
    ordered = sorted(prefixes, key=lambda prefix: (len(prefix), prefix))
    places = {prefix: place for place, prefix in enumerate(["", *ordered])}
    parents = np.array([places[prefix[:-1]] for prefix in ordered], np.int32)
    return tree(parents, np.array([ord(prefix[-1]) for prefix in ordered], np.int32), dtype), places


@numba.njit(cache=True, inline="always")
def child(nodes: Nodes, node: int, label: int) -> int:
    """The node's child with this label, or 0 if there is none."""
    low, end = nodes[node]["first"], nodes[node + 1]["first"]
    high = end
    while low < high:
        middle = (low + high) >> 1
        if nodes[middle]["label"] < label:
            low = middle + 1
        else:
            high = middle
    return low if low < end and nodes[low]["label"] == label else 0


@numba.njit(cache=True, inline="always")
def follow(nodes: Nodes, node: int, label: int) -> int:
    """The longest suffix of the node's path and this label that the tree has (Aho and Corasick)."""
    found = child(nodes, node, label)
    while node and not found:
        node = nodes[node]["suffix"]
        found = child(nodes, node, label)
    return found


@numba.njit(cache=True)
def _link_suffixes(nodes: Nodes) -> None:
    for parent in range(1, len(nodes) - 1):
        for node in range(nodes[parent]["first"], nodes[parent + 1]["first"]):
            nodes[node]["suffix"] = follow(nodes, nodes[parent]["suffix"], nodes[node]["label"])


@dataclass(frozen=True)
class NGrams:
    """A tree whose labels are indices into `words`. The unigram node of word w is 1 + w."""

    words: list[str]
    nodes: Nodes

    @cached_property
    def ids(self) -> dict[str, int]:
        return {word: word_id for word_id, word in enumerate(self.words)}

    @property
    def unigrams(self) -> Nodes:
        """Each word's log-probability with no context."""
        return self.nodes["log_prob"][1 : 1 + len(self.words)]

    def log_probs(self, sentence: Sequence[str]) -> list[float]:
        """Of each word, and of the sentence's end."""
        node, log_probs = 1 + self.ids[START], []
        for word in *sentence, END:
            log_prob, node = next_word(self.nodes, node, self.ids.get(word, self.ids[UNKNOWN]))
            log_probs.append(log_prob)
        return log_probs

    def save(self, path: Path) -> None:
        words = np.frombuffer("\n".join(self.words).encode(), np.uint8)
        arrays = {"format": np.array([FORMAT]), "words": words, "nodes": self.nodes.view(np.int32)}
        with atomic(path) as partial:
            partial.write_bytes(save(arrays))

    @classmethod
    def load(cls, path: Path) -> "NGrams":
        try:
            arrays = load_file(path)
            check_format(arrays["format"].item(), FORMAT, path)
            model = cls(arrays["words"].tobytes().decode().split("\n"), arrays["nodes"].view(NGRAM))
            if model._is_valid():
                return model
        except (SafetensorError, FileNotFoundError, LookupError, ValueError):
            pass
        raise VoxloomError(f"{path} is missing or damaged. Copy the model's folder again.")

    def _is_valid(self) -> bool:
        """Compiled code has no bounds checks, so check the indices here."""
        first, suffix, size = self.nodes["first"], self.nodes["suffix"][1:], len(self.words)
        return bool(
            self.ids.keys() >= {START, END, UNKNOWN}
            and (first[0], first[1], first[-1]) == (1, 1 + size, len(first) - 1)
            and (first[:-1] <= first[1:]).all()
            and ((suffix >= 0) & (suffix <= np.arange(len(suffix)))).all()
        )


@numba.njit(cache=True, inline="always")
def next_word(nodes: Nodes, node: int, word: int) -> tuple[float, int]:
    """The word's log-probability after the node's words, and the node that it leads to."""
    backed_off, found = 0.0, 0
    while not found:
        found = child(nodes, node, word) if node else 1 + word
        if not found:
            backed_off += nodes[node]["backoff"]
            node = nodes[node]["suffix"]
    return backed_off + nodes[found]["log_prob"], found
