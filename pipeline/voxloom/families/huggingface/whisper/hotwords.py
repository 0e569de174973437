"""Favouring hotwords in Whisper's search, by a trie of their tokens."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import regex
import torch
from torch import Tensor

from voxloom.families.lm_files import Hotword
from voxloom.text.tokenizers.files import BYTE_SPACE
from voxloom.text.tokenizers.published import MultilingualTokenizer
from voxloom.text.words import LETTERS_IN_A_SYLLABLE, SYLLABLE, UNSPACED, words_of

FIRST_LETTERS, FIRST_LETTERS_SHARE = 2, 0.25  # short words are easily heard where they are not
_ENDS_UNSPACED = regex.compile(f"[{UNSPACED}]$")


@dataclass(eq=False)
class Node:
    """The tokens that a hypothesis has matched of some hotwords."""

    earned: float = 0.0  # which it gives back if the match breaks off
    children: dict[int, "Node"] = field(default_factory=dict)
    is_whole: bool = False  # so it keeps all, unless the word goes on
    has_word_end: bool = True  # False in a script without spaces
    kept: float = 0.0  # of a shorter hotword that it begins with


class HotwordTrie:
    """Each phrase is matched as it is written, and in the letter cases that a sentence gives it."""

    def __init__(
        self, hotwords: Iterable[Hotword], boost: float, tokenizer: MultilingualTokenizer
    ) -> None:
        self.root = Node()
        for phrase, own_boost in hotwords:
            for spelling in _spellings(phrase):
                self._add(spelling, boost if own_boost is None else own_boost, tokenizer)
        symbols = tokenizer.symbols
        self._starts_word = [
            token >= tokenizer.end or s == BYTE_SPACE or (s.isascii() and not s.isalnum())
            for token, s in enumerate(symbol[:1] for symbol in symbols)  # one symbol is empty
        ]
        self._starts_word_v, self._first_v = (
            torch.tensor(self._starts_word),
            torch.zeros(len(symbols)),
        )
        self._first_v[list(self.root.children)] = _earned(self.root)
        self._note_shorter(self.root)

    def _add(self, phrase: str, boost: float, tokenizer: MultilingualTokenizer) -> None:
        node, tokens = self.root, tokenizer.subwords_of(phrase)
        for size, token in enumerate(tokens, 1):
            earned = boost * _letters(tokenizer.spell(tokens[:size]))
            node = node.children.setdefault(token, Node(earned))
            node.earned = max(node.earned, earned)
        node.is_whole, node.has_word_end = True, not _ENDS_UNSPACED.search(phrase)

    def _note_shorter(self, root: Node) -> None:
        waiting = [root]
        while waiting:
            node = waiting.pop()
            for token, child in node.children.items():
                is_closed = node.is_whole and (self._starts_word[token] or not node.has_word_end)
                child.kept = node.earned if is_closed else node.kept
                waiting.append(child)

    def after(self, node: Node, token: int) -> Node:
        return node.children.get(token) or self.root.children.get(token, self.root)

    def bonuses(self, nodes: Sequence[Node]) -> Tensor:
        """(hypotheses, vocabulary): what each next token adds to the score."""
        bonuses_nv = self._first_v.repeat(len(nodes), 1)
        for bonuses_v, node in zip(bonuses_nv, nodes, strict=True):
            if node is self.root:
                continue
            lost = node.earned - node.kept
            if not node.is_whole:
                bonuses_v -= lost
            elif node.has_word_end:
                bonuses_v -= lost * ~self._starts_word_v
            bonuses_v[list(node.children)] = _earned(node) - node.earned
        return bonuses_nv


def _earned(node: Node) -> Tensor:
    return torch.tensor([child.earned for child in node.children.values()]).float()


def _spellings(phrase: str) -> Iterator[str]:
    forms = [phrase, phrase.title(), phrase.lower()] if phrase.isupper() else [phrase]
    yield from dict.fromkeys([*forms, *(form[:1].upper() + form[1:] for form in forms)])


def _letters(text: str) -> float:
    sizes = (
        LETTERS_IN_A_SYLLABLE if SYLLABLE.match(w) and not w[1:] else len(w) for w in words_of(text)
    )
    return sum(size - (1 - FIRST_LETTERS_SHARE) * min(size, FIRST_LETTERS) for size in sizes)
