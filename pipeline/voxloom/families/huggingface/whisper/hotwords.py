"""Favouring hotwords in Whisper's search, by a trie of their tokens.

Whisper's decoder is not tied to the audio's length, and would repeat a word for as long as that
paid. So a hotword earns at most what its tokens cost, and only once in a window.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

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
    hotwords: set[int] = field(default_factory=set)  # the numbers of those that begin so
    whole: int | None = None  # the one that it completes: it keeps all, unless the word goes on
    has_word_end: bool = True  # False in a script without spaces
    kept: float = 0.0  # of a shorter hotword that it begins with


class Match(NamedTuple):
    """A hypothesis's place among the hotwords."""

    node: Node
    cost: float = 0.0  # of the tokens that it has matched, in nats
    written: frozenset[int] = frozenset()

    @property
    def credit(self) -> float:
        return min(self.node.earned, self.cost)


class HotwordTrie:
    """Each phrase is matched as it is written, and in the letter cases that a sentence gives it."""

    def __init__(
        self, hotwords: Iterable[Hotword], boost: float, tokenizer: MultilingualTokenizer
    ) -> None:
        self.root, self._firsts = Node(), list[set[int]]()  # each hotword's first tokens
        for phrase, own_boost in hotwords:
            self._firsts.append(set())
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
        for token, child in self.root.children.items():
            self._first_v[token] = child.earned
        self._note_shorter(self.root)

    def _add(self, phrase: str, boost: float, tokenizer: MultilingualTokenizer) -> None:
        node, tokens = self.root, tokenizer.subwords_of(phrase)
        self._firsts[number := len(self._firsts) - 1].update(tokens[:1])
        for size, token in enumerate(tokens, 1):
            earned = boost * _letters(tokenizer.spell(tokens[:size]))
            node = node.children.setdefault(token, Node(earned))
            node.earned = max(node.earned, earned)
            node.hotwords.add(number)
        node.whole, node.has_word_end = number, not _ENDS_UNSPACED.search(phrase)

    def _note_shorter(self, root: Node) -> None:
        waiting = [root]
        while waiting:
            node = waiting.pop()
            for token, child in node.children.items():
                ends_word = self._starts_word[token] or not node.has_word_end
                is_closed = node.whole is not None and ends_word
                child.kept = node.earned if is_closed else node.kept
                waiting.append(child)

    def after(self, match: Match, token: int, log_prob: float) -> Match:
        for node, cost in (match.node, match.cost), (self.root, 0.0):
            if (child := node.children.get(token)) and not child.hotwords <= match.written:
                done = {child.whole} if child.whole is not None and child.earned > 0 else set()
                return Match(child, cost - log_prob, match.written | done)
        return Match(self.root, 0.0, match.written)

    def bonuses(self, matches: Sequence[Match], log_probs_nv: Tensor) -> Tensor:
        """(hypotheses, vocabulary): what each next token adds to the score."""
        costs_nv = -log_probs_nv.float().cpu()
        bonuses_nv = costs_nv.minimum(self._first_v)
        for bonuses_v, costs_v, match in zip(bonuses_nv, costs_nv, matches, strict=True):
            node, written = match.node, match.written
            firsts = (token for number in written for token in self._firsts[number])
            if spent := [t for t in firsts if self.root.children[t].hotwords <= written]:
                bonuses_v[spent] = 0
            if node is self.root:
                continue
            lost = match.credit - min(node.kept, match.cost)
            if node.whole is None:
                bonuses_v -= lost
            elif node.has_word_end:
                bonuses_v -= lost * ~self._starts_word_v
            left = {t: n.earned for t, n in node.children.items() if not n.hotwords <= written}
            credits = (match.cost + costs_v[list(left)]).minimum(torch.tensor([*left.values()]))
            bonuses_v[list(left)] = credits - match.credit
        return bonuses_nv


def _spellings(phrase: str) -> Iterator[str]:
    forms = [phrase, phrase.title(), phrase.lower()] if phrase.isupper() else [phrase]
    yield from dict.fromkeys([*forms, *(form[:1].upper() + form[1:] for form in forms)])


def _letters(text: str) -> float:
    sizes = (
        LETTERS_IN_A_SYLLABLE if SYLLABLE.match(w) and not w[1:] else len(w) for w in words_of(text)
    )
    return sum(size - (1 - FIRST_LETTERS_SHARE) * min(size, FIRST_LETTERS) for size in sizes)
