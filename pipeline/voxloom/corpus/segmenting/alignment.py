"""Forced alignment: give a transcript's words their times, and find what only one side has.

Exact matches between a CTC model's greedy hypothesis and the transcript are anchors. They divide a
recording into short blocks, so that aligning it takes time in proportion to its length.
"""

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import regex
from numpy.typing import NDArray

from voxloom.corpus.segmenting.segments import (
    CLAUSE,
    SENTENCE,
    UNSPOKEN,
    UNWRITTEN,
    WORD,
    Piece,
    ending_of,
    spaced,
)
from voxloom.corpus.segmenting.viterbi import IN_GAP, best_path
from voxloom.text.g2p.english import plain
from voxloom.text.g2p.normalize_en import TITLES
from voxloom.text.g2p.verbalize import likely_language, read_aloud
from voxloom.text.tokenizers.base import UNKNOWN, Tokenizer
from voxloom.text.tokenizers.files import SPACE
from voxloom.text.words import UNSPACED

_WORD = regex.compile(
    rf"(?:[\p{{Ps}}\p{{Pi}}]*[{UNSPACED}]\p{{M}}*[\p{{Po}}\p{{Pe}}\p{{Pf}}]*"
    rf"|(?:(?!--)[^\s{UNSPACED}—])+(?:—|--)*|\S) ?"
)
_SPOKEN = regex.compile(r"[\p{L}\p{N}&%+=]")
_OPENS_LOWER = regex.compile(r"\P{L}{0,3}\p{Ll}")
# A full stop that ends no sentence.
_ABBREVIATION = regex.compile(rf"\P{{L}}*((?!etc)(?i:{'|'.join(TITLES)}|e\.g|i\.e)|[A-HJ-Z])\. ?")
# Numbers, signs, initials and words with no vowel can be read in many ways.
_UNSURE = regex.compile(r"[\p{N}\p{S}&%@]|\p{L}\.\p{L}|\b[b-df-hj-np-tv-xzB-DF-HJ-NP-TV-XZ]{2,}\b")
_CAPITALS = regex.compile(r"\P{L}*\p{Lu}{2,5}s?\P{L}*")

BLANK = 0
KEPT = 6  # tokens in each frame

Ints = NDArray[np.int64]
SEED_BITS = 44  # of the tokens in a first match: about 11 letters, or 5 Han characters
WIDE = 400  # tokens between two matches, above which that stretch is searched on its own
MAX_DEPTH = 6
NEAR, DRIFT = 150, 0.25  # two matches agree within this many tokens, and this relative drift

# Costs are in nats.
MAX_FRAME_COST, MAX_COST_IF_UNSURE = 7.0, 3.0  # a model is often sure of a wrong letter
GAP_COSTS = np.array([5.0, 9.0, 12.0], np.float32)  # of a gap after a sentence, a clause or a word
BLANK_COST = 7.5  # for a second of blanks inside a word
BLOCK_TOKENS = 100
MOST_CELLS = 200_000_000  # frames times tokens, in a block that has no match inside
PAUSE_SECONDS, LONGEST_READING_SECONDS = 0.25, 2.5
APART_SECONDS = 1.0  # between two stretches of speech that the text lacks


def words_of(passages: Iterable[Piece]) -> list[Piece]:
    """A passage is a line or a cue. Its last word ends at least what the passage does."""
    words: list[Piece] = []
    for passage in passages:
        opening, known = "", len(words)
        for text in _WORD.findall(spaced(" ".join(passage.text.split()))):
            if _SPOKEN.search(text):
                words.append(Piece(opening + text, speaker=passage.speaker, ending=_ending(text)))
                opening = ""
            elif len(words) > known:  # a mark that stands alone
                longer = words[-1].text + text
                words[-1] = words[-1]._replace(text=longer, ending=_ending(longer))
            else:
                opening += text
        if len(words) > known:
            words[-1] = words[-1]._replace(ending=min(words[-1].ending, passage.ending))
    return list(_in_context(words))


def _ending(word: str) -> int:
    ending = ending_of(word)
    return WORD if ending == SENTENCE and _ABBREVIATION.fullmatch(word) else ending


def _in_context(words: list[Piece]) -> Iterator[Piece]:
    has_capitals = any(not word.text.islower() for word in words)
    for word, after in zip(words, [*words[1:], Piece("")], strict=False):
        if word.speaker != after.speaker:
            yield word._replace(ending=SENTENCE)
        elif word.ending == SENTENCE and has_capitals and _OPENS_LOWER.match(after.text):
            yield word._replace(ending=CLAUSE)  # "Stop!" he said.
        else:
            yield word


def space_of(tokenizer: Tokenizer) -> int | None:
    return tokenizer.symbols.index(SPACE) if SPACE in tokenizer.symbols else None


def _tokenize_words(
    words: list[Piece], tokenizer: Tokenizer, language: str
) -> list[tuple[list[int], bool]]:
    """Each word's tokens, and whether they are only a guess at how it is read."""
    space = space_of(tokenizer)
    has_lower_case = any(word.text != word.text.upper() for word in words)
    language = language or likely_language("".join(word.text for word in words))

    def encode(text: str) -> list[int]:
        return [token for token in tokenizer.encode(text, language) if token != space]

    @lru_cache(50_000)
    def spell(text: str) -> tuple[list[int], bool]:
        tokens, verbalized = encode(text), read_aloud(text, language)
        # A model that writes digits needs no number spelled out.
        writes_digits = tokens and UNKNOWN not in tokens and regex.search(r"\d", text)
        if verbalized != text and not writes_digits:
            tokens = encode(verbalized)
        if UNKNOWN in tokens:
            tokens = encode(plain(verbalized))
        is_acronym = has_lower_case and _CAPITALS.fullmatch(text)
        is_unsure = verbalized != text or _UNSURE.search(text) or is_acronym
        known = [token for token in tokens if token != UNKNOWN]
        return known or [UNKNOWN] * len(text), bool(known and is_unsure)

    return [spell(word.text.strip()) for word in words]


class Posteriors(NamedTuple):
    """A recording's top-k CTC posteriors, so that memory does not grow with the vocabulary.

    t: frames, k: each frame's likeliest tokens, the best first.
    """

    tokens_tk: NDArray[np.int32]
    costs_tk: NDArray[np.float16]  # how far each one's log-probability is below the best's
    frame_seconds: float

    @classmethod
    def of(
        cls, blocks: Iterable[NDArray[np.float32]], space: int | None, frame_seconds: float
    ) -> "Posteriors":
        """From (frames, vocabulary) log-probabilities. A space counts as a blank, because models
        and texts disagree about where words end."""
        tokens, costs = [np.zeros((0, KEPT), np.int32)], [np.zeros((0, KEPT), np.float16)]
        for block in blocks:
            padding = max(0, KEPT - block.shape[1])
            costs_tv = np.pad(-block, ((0, 0), (0, padding)), constant_values=np.inf)
            if space:
                costs_tv[:, BLANK] = -np.logaddexp(block[:, BLANK], block[:, space])
                costs_tv[:, space] += 0.01  # so that it is never first
            best_tk = costs_tv.argsort(axis=1)[:, :KEPT]
            best_costs_tk = np.take_along_axis(costs_tv, best_tk, axis=1)
            tokens.append(best_tk.astype(np.int32))
            costs.append((best_costs_tk - best_costs_tk[:, :1]).clip(max=1000).astype(np.float16))
        return cls(np.concatenate(tokens), np.concatenate(costs), frame_seconds)

    def best_tokens(self, first: int, last: int, space: int | None) -> list[int]:
        """The best path's tokens in these frames, with its spaces."""
        best_t, second_t = self.tokens_tk[first:last, :2].T
        is_space_t = (best_t == BLANK) & (second_t == space)
        is_space_t &= self.costs_tk[first:last, 1] < np.log(2)  # it is most of that blank
        return [token for token, _ in itertools.groupby(np.where(is_space_t, second_t, best_t))]

    def greedy(self) -> tuple[NDArray[np.int32], NDArray[np.intp]]:
        """The best path's tokens, and the frame at which each starts."""
        best_t = self.tokens_tk[:, 0]
        frames = np.flatnonzero((best_t != BLANK) & (np.diff(best_t, prepend=BLANK) != 0))
        return best_t[frames], frames


class Match(NamedTuple):
    """A run of tokens that hypothesis and reference share: its start in each, and its size."""

    hypothesis: int
    reference: int
    size: int


def _anchors(hypothesis: Ints, reference: Ints) -> Iterator[Match]:
    """Reliable matches, in order. A short one may be chance, so it needs two that agree with it."""
    shares = np.unique(reference, return_counts=True)[1] / max(1, len(reference))
    size = math.ceil(SEED_BITS / max(2, -float((shares * np.log2(shares)).sum())))
    matches = list(_matches(_seeds(hypothesis, size), _seeds(reference, size), size, (0, 0), 0))
    agrees = [False, *itertools.starmap(_are_consistent, itertools.pairwise(matches)), False]
    for index, anchor in enumerate(matches):
        is_supported = agrees[index] and agrees[index + 1]  # with the one before, and the one after
        if is_supported or anchor.size >= 3 * size:
            yield anchor


def _are_consistent(first: Match, second: Match) -> bool:
    hypothesis = second.hypothesis - first.hypothesis - first.size
    reference = second.reference - first.reference - first.size
    shorter, longer = sorted([hypothesis, reference])
    return longer < NEAR and longer - shorter <= 3 + DRIFT * shorter


def _seeds(tokens: Ints, size: int) -> Ints:
    """A hash of the `size` tokens that start at each position."""
    seeds = np.zeros(max(0, len(tokens) - size + 1), np.int64)
    for offset in range(size):
        seeds = seeds * 1_000_003 + tokens[offset : offset + len(seeds)]
    return seeds


def _matches(
    hypothesis: Ints, reference: Ints, size: int, origin: tuple[int, int], depth: int
) -> Iterator[Match]:
    """As in patience diff: a seed that is common in the whole may be rare between two matches."""
    runs, ends = _runs(*_chain(*_pairs(hypothesis, reference)), size), (0, 0)
    for run in [*runs, Match(len(hypothesis), len(reference), 0)] if runs else ():
        between = hypothesis[ends[0] : run.hypothesis], reference[ends[1] : run.reference]
        if depth < MAX_DEPTH and min(map(len, between)) > WIDE:
            inner_origin = origin[0] + ends[0], origin[1] + ends[1]
            yield from _matches(*between, size, inner_origin, depth + 1)
        if run.size:
            yield Match(origin[0] + run.hypothesis, origin[1] + run.reference, run.size)
        ends = run.hypothesis + run.size, run.reference + run.size


def _pairs(hypothesis: Ints, reference: Ints) -> tuple[Ints, Ints]:
    """A seed that comes equally often in both is paired in order. Sorted as `hypothesis`."""
    left_order, right_order = hypothesis.argsort(kind="stable"), reference.argsort(kind="stable")
    left, right = hypothesis[left_order], reference[right_order]
    first, left_first = right.searchsorted(left), left.searchsorted(left)
    left_counts = left.searchsorted(left, "right") - left_first
    is_even = right.searchsorted(left, "right") - first == left_counts
    in_right = first + np.arange(len(left)) - left_first
    partners = np.full(len(hypothesis), -1)
    partners[left_order[is_even]] = right_order[in_right[is_even]]
    return np.flatnonzero(partners >= 0), partners[partners >= 0]


def _chain(hypothesis: Ints, reference: Ints) -> tuple[Ints, Ints]:
    """The longest series of pairs that goes forward in both."""
    tops: list[int] = []
    top_indices: list[int] = []
    previous = np.full(len(reference), -1)
    for index, position in enumerate(reference.tolist()):
        pile = bisect.bisect_left(tops, position)
        tops[pile : pile + 1], top_indices[pile : pile + 1] = [position], [index]
        if pile:
            previous[index] = top_indices[pile - 1]
    for pile in range(len(top_indices) - 1, 0, -1):
        top_indices[pile - 1] = previous[top_indices[pile]]
    return hypothesis[top_indices], reference[top_indices]


def _runs(hypothesis: Ints, reference: Ints, size: int) -> list[Match]:
    is_new = (np.diff(hypothesis, prepend=-2) != 1) | (np.diff(reference, prepend=-2) != 1)
    starts = np.flatnonzero(is_new)
    sizes = np.diff(starts, append=len(hypothesis)) + size - 1
    return list(map(Match, hypothesis[starts].tolist(), reference[starts].tolist(), sizes.tolist()))


def aligned(
    words: list[Piece], posteriors: Posteriors, tokenizer: Tokenizer, language: str = ""
) -> list[Piece]:
    """The words with their times, and the speech between them, in the recording's order."""
    spellings = _tokenize_words(words, tokenizer, language)
    sizes = [len(tokens) for tokens, _ in spellings]
    tokens_n = np.fromiter((token for tokens, _ in spellings for token in tokens), np.int32)
    limits = [MAX_COST_IF_UNSURE if is_unsure else MAX_FRAME_COST for _, is_unsure in spellings]
    max_costs_n, starts_w = np.repeat(np.array(limits, np.float32), sizes), np.cumsum([0, *sizes])
    gap_costs_w = GAP_COSTS[[SENTENCE, *(word.ending for word in words)]]
    path_t = np.full(len(posteriors.tokens_tk), IN_GAP, np.int32)
    block_starts = _block_starts(posteriors, tokens_n, starts_w)
    for (first, low), (last, high) in itertools.pairwise(block_starts):
        frames, span = slice(first, last), slice(starts_w[low], starts_w[high])
        if 0 < (last - first) * (span.stop - span.start) <= MOST_CELLS:
            block_starts_w = (starts_w[low : high + 1] - span.start).astype(np.int32)
            block_path_t = best_path(
                *(posteriors.tokens_tk[frames], posteriors.costs_tk[frames].astype(np.float32)),
                *(tokens_n[span], max_costs_n[span]),
                *(block_starts_w, gap_costs_w[low : high + 1]),
                BLANK_COST * posteriors.frame_seconds,
            )
            path_t[frames] = np.where(block_path_t < 0, block_path_t, block_path_t + span.start)
    _widen(path_t, posteriors, max_costs_n == MAX_COST_IF_UNSURE)
    return list(_timed(words, posteriors, tokenizer, path_t, starts_w))


def _block_starts(
    posteriors: Posteriors, tokens_n: NDArray[np.int32], starts_w: NDArray[np.int64]
) -> Iterator[tuple[int, int]]:
    """The frame and the word at which each block starts, and then both ends."""
    greedy, frames = posteriors.greedy()
    points = [(0, 0)]
    for match in _anchors(greedy.astype(np.int64), tokens_n.astype(np.int64)):
        # Well inside it, as its ends may reach by chance into what the other lacks.
        margin = min(match.size // 3, BLOCK_TOKENS // 4)
        inside = match.reference + margin, match.reference + match.size - margin
        for word in range(*starts_w.searchsorted(inside)):
            frame = int(frames[match.hypothesis + starts_w[word] - match.reference])
            if frame > points[-1][0] and word > points[-1][1]:
                points.append((frame, word))
    points.append((len(posteriors.tokens_tk), len(starts_w) - 1))
    yield (last := points[0])
    for anchor, after in itertools.pairwise(points[1:]):
        is_long = after[0] - last[0] > 10 * BLOCK_TOKENS
        if is_long or starts_w[after[1]] - starts_w[last[1]] > BLOCK_TOKENS:
            yield (last := anchor)
    yield points[-1]


def _widen(
    path_t: NDArray[np.int32], posteriors: Posteriors, is_unsure_n: NDArray[np.bool_]
) -> None:
    """A number may be read at more length than was guessed, so it takes speech up to a pause."""
    is_stray_t = (path_t == IN_GAP) & (posteriors.tokens_tk[:, 0] != BLANK)
    frames = np.flatnonzero(is_stray_t | (path_t >= 0))
    is_stray = is_stray_t[frames]
    is_apart = np.diff(frames) > PAUSE_SECONDS / posteriors.frame_seconds
    changes = 1 + np.flatnonzero(is_apart | (is_stray[1:] != is_stray[:-1]))
    edges = [0, *changes.tolist(), len(frames)] if len(frames) else []
    for first, last in itertools.pairwise(edges):
        seconds = (frames[last - 1] - frames[first]) * posteriors.frame_seconds
        if is_stray[first] and seconds <= LONGEST_READING_SECONDS:
            beside = [first - 1] if first and not is_apart[first - 1] else []
            beside += [last] if last < len(frames) and not is_apart[last - 1] else []
            for token in path_t[frames[beside]]:
                if is_unsure_n[token]:
                    path_t[frames[first:last]] = token


def _timed(
    words: list[Piece],
    posteriors: Posteriors,
    tokenizer: Tokenizer,
    path_t: NDArray[np.int32],
    starts_w: NDArray[np.int64],
) -> Iterator[Piece]:
    step, best_t = posteriors.frame_seconds, posteriors.tokens_tk[:, 0]
    spoken = np.flatnonzero(path_t >= 0)
    edges_w = path_t[spoken].searchsorted(starts_w).tolist()
    strays = np.flatnonzero((path_t == IN_GAP) & (best_t != BLANK))

    def unwritten(first: int, last: int) -> Iterator[Piece]:
        between = strays[strays.searchsorted(first) : strays.searchsorted(last)]
        breaks = 1 + np.flatnonzero(np.diff(between) > APART_SECONDS / step)
        for frames in np.split(between, breaks):
            if len(frames):
                tokens = posteriors.best_tokens(frames[0], frames[-1] + 1, space_of(tokenizer))
                text = tokenizer.decode(tokens)
                times = float(frames[0] * step), float((frames[-1] + 1) * step)
                yield Piece(f"{text} ", *times, ending=SENTENCE, left_out=UNWRITTEN)

    ended, is_gap_t = 0, path_t == IN_GAP
    for word, (low, high) in zip(words, itertools.pairwise(edges_w), strict=True):
        if low == high:
            yield word._replace(start=ended * step, end=ended * step, left_out=UNSPOKEN)
            continue
        first, last = int(spoken[low]), int(spoken[high - 1]) + 1
        if first and is_gap_t[first - 1]:
            yield from unwritten(ended, first)
        yield word._replace(start=first * step, end=last * step)
        ended = last
    yield from unwritten(ended, len(path_t))
