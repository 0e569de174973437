"""What a language model and hotwords add to a hypothesis's score with each token.

Both work on the letters that a token spells, so they suit any tokens. A partial word is scored as
its likeliest completion (look-ahead), and the score is corrected when the word ends. A hotword
gains its boost letter by letter, and a partial match that fails loses it again.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from voxloom.text.lm.ngram import (
    FIELDS,
    NGRAM,
    NGrams,
    Nodes,
    child,
    follow,
    next_word,
    tree_of_texts,
)
from voxloom.text.tags import is_tag
from voxloom.text.tokenizers.files import SPECIALS
from voxloom.text.words import (
    END,
    LETTERS_IN_A_SYLLABLE,
    START,
    SYLLABLE,
    UNKNOWN,
    letters_of,
    words_of,
)

SPACE, NO_WORD = ord(" "), -1
# The share of the boost for a word's first two letters. Short hotwords cause most false alarms.
OPENING_SHARE = 0.25
LEXICON = np.dtype([*FIELDS, ("word", "<i4"), ("letters", "<i4"), ("likeliest", "<f4")])
HOTWORDS = np.dtype([*FIELDS, ("pending", "<f4"), ("earned", "<f4")])  # in units of `boost`
State = tuple[int, int, int]  # nodes of the n-grams, the lexicon (or NO_WORD) and the hotwords


class Fusion(NamedTuple):
    """The tables and weights that the compiled search reads. Scores are natural logarithms."""

    letters: NDArray[np.int32]  # the code points of all tokens, concatenated
    starts: NDArray[np.int32]  # each token's offset into `letters`
    ngrams: Nodes
    lexicon: Nodes
    hotwords: Nodes
    marks: tuple[int, int, int]  # the ids of START, END and UNKNOWN
    weight: float = 0.0
    word_bonus: float = 0.0
    letter_cost: float = 0.0  # in a word that the language model lacks
    boost: float = 0.0

    @classmethod
    def of(
        cls,
        symbols: Sequence[str],
        lm: NGrams | None,
        hotwords: Sequence[str] | Mapping[str, float],
    ) -> "Fusion":
        """With no symbols, it is switched off. A mapping has each hotword's factor on `boost`."""
        spelled = [
            "" if symbol in SPECIALS or is_tag(symbol) else letters_of(symbol) for symbol in symbols
        ]
        letters = np.array([ord(letter) for letter in "".join(spelled)], np.int32)
        starts = np.cumsum([0, *map(len, spelled)], dtype=np.int32)
        lm = lm or _empty_lm()
        factors = hotwords if isinstance(hotwords, Mapping) else dict.fromkeys(hotwords, 1.0)
        rising = sorted(factors, key=factors.__getitem__)  # of two spellings, the higher counts
        phrases = {" ".join(words): factors[text] for text in rising if (words := words_of(text))}
        favoured = {phrase for phrase, factor in phrases.items() if factor >= 0}
        marks = lm.ids[START], lm.ids[END], lm.ids[UNKNOWN]
        return cls(letters, starts, lm.nodes, _lexicon(lm, favoured), _hotwords(phrases), marks)

    @property
    def is_on(self) -> bool:
        return len(self.letters) > 0

    @property
    def start(self) -> State:
        return 1 + self.marks[0], 0, int(len(self.hotwords) > 2)  # each hotword opens with a space


def _empty_lm() -> NGrams:
    nodes = np.zeros(5, NGRAM)
    nodes["first"] = 1, 4, 4, 4, 4
    return NGrams([START, END, UNKNOWN], nodes)


def known_words(lm: NGrams) -> dict[str, int]:
    """Each LM entry that normalises to one word, and its id. Of "The" and "the", the likelier."""
    known = {}
    for word_id in lm.unigrams.argsort(kind="stable").tolist():  # the likeliest last
        entry = lm.words[word_id]
        if not is_tag(entry) and entry not in (START, END) and len(parts := words_of(entry)) == 1:
            known[parts[0]] = word_id
    return known


def _lexicon(lm: NGrams, phrases: set[str]) -> Nodes:
    """A trie of the LM's words. A hotword that it lacks scores as <unk>, with no letter cost."""
    words = dict.fromkeys(" ".join(phrases).split(), lm.ids[UNKNOWN]) | known_words(lm)
    nodes, node_of = tree_of_texts(words, LEXICON)
    log_probs = lm.unigrams.tolist()
    likeliest = {word: log_probs[word_id] for word, word_id in words.items()}
    for prefix in reversed(node_of):
        likeliest[prefix[:-1]] = max(likeliest.get(prefix[:-1], -np.inf), likeliest.get(prefix, 0))
    nodes["word"][:-1] = [words.get(prefix, NO_WORD) for prefix in node_of]
    nodes["letters"][:-1] = list(map(len, node_of))
    nodes["likeliest"][:-1] = [likeliest[prefix] if prefix else 0 for prefix in node_of]
    return nodes


def _hotwords(phrases: dict[str, float]) -> Nodes:
    """A trie of hotwords. A partial match scores as its best completion, and a negative factor
    counts only once its phrase is complete."""
    whole = {f" {phrase} ": factor for phrase, factor in phrases.items()}
    nodes, node_of = tree_of_texts(whole, HOTWORDS)
    best = dict.fromkeys(node_of, 0.0)
    for prefix in reversed(node_of):
        best[prefix[:-1]] = max(best[prefix[:-1]], best[prefix], whole.get(prefix, 0))
    # Of each prefix: its letters up to the last hotword that it starts with, what those have
    # earned, and its letters since.
    tallies = {"": (0.0, 0.0, 0.0)}
    for prefix, node in list(node_of.items())[1:]:
        paid_letters, paid, letters = tallies[prefix[:-1]]
        letters += _last_letter_weight(prefix)
        factor, suffix = whole.get(prefix, best[prefix]), nodes["suffix"][node]
        gain = factor * letters + max(0, factor * paid_letters - paid)
        if prefix in whole:
            nodes["earned"][node] = max(gain, nodes["earned"][suffix]) if factor >= 0 else gain
            tallies[prefix] = paid_letters + letters, paid + gain, 0
        else:  # another hotword may end here
            nodes["pending"][node], nodes["earned"][node] = gain, nodes["earned"][suffix]
            tallies[prefix] = paid_letters, paid, letters
    return nodes


def _last_letter_weight(prefix: str) -> float:
    """How many letters the prefix's last character counts as."""
    if SYLLABLE.match(prefix[-1]):
        return LETTERS_IN_A_SYLLABLE
    return 0 if prefix[-1] == " " else OPENING_SHARE if " " in prefix[-3:] else 1


@numba.njit(cache=True, inline="always")
def _after_letter(fusion: Fusion, state: State, letter: int) -> tuple[float, State]:
    ngram, lex_node, hot_node = state
    lexicon, unknown = fusion.lexicon, fusion.marks[2]
    if letter == SPACE and lex_node == 0:
        return 0.0, state
    unknown_log_prob = fusion.ngrams[1 + unknown]["log_prob"]
    assumed = unknown_log_prob if lex_node == NO_WORD else lexicon[lex_node]["likeliest"]
    unpaid = 0 if lex_node == NO_WORD else lexicon[lex_node]["letters"]
    gain = fusion.word_bonus if lex_node == 0 else 0.0
    if letter == SPACE:
        word = NO_WORD if lex_node == NO_WORD else lexicon[lex_node]["word"]
        gain -= fusion.letter_cost * unpaid if word == NO_WORD else 0.0
        log_prob, ngram = next_word(fusion.ngrams, ngram, unknown if word == NO_WORD else word)
        lex_node = 0
    else:
        lex_node = 0 if lex_node == NO_WORD else child(lexicon, lex_node, letter)
        log_prob = lexicon[lex_node]["likeliest"] if lex_node else unknown_log_prob
        if not lex_node:
            gain -= fusion.letter_cost * (unpaid + 1)
            lex_node = NO_WORD
    before = fusion.hotwords[hot_node]["pending"]
    hot_node = follow(fusion.hotwords, hot_node, letter)
    gain += fusion.boost * (
        fusion.hotwords[hot_node]["pending"] + fusion.hotwords[hot_node]["earned"] - before
    )
    return gain + fusion.weight * (log_prob - assumed), (ngram, lex_node, hot_node)


@numba.njit(cache=True, inline="always")
def after_token(fusion: Fusion, state: State, token: int) -> tuple[float, State]:
    total = 0.0
    for position in range(fusion.starts[token], fusion.starts[token + 1]):
        gain, state = _after_letter(fusion, state, fusion.letters[position])
        total += gain
    return total, state


@numba.njit(cache=True)
def at_the_end(fusion: Fusion, state: State) -> float:
    gain, (ngram, _, hot_node) = _after_letter(fusion, state, SPACE)
    log_prob, _ = next_word(fusion.ngrams, ngram, fusion.marks[1])
    return gain + fusion.weight * log_prob - fusion.boost * fusion.hotwords[hot_node]["pending"]
