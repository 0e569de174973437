"""Forced alignment: give a transcript's words their times, and find what only one side has."""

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

# A transcript's words as they are written, and the tokens that a CTC model hears for each.


_WORD = regex.compile(
    rf"(?:[\p{{Ps}}\p{{Pi}}]*[{UNSPACED}]\p{{M}}*[\p{{Po}}\p{{Pe}}\p{{Pf}}]*"
    rf"|(?:(?!--)[^\s{UNSPACED}—])+(?:—|--)*|\S) ?"
)
_SPOKEN = regex.compile(r"[\p{L}\p{N}&%+=]")
_OPENS_LOWER = regex.compile(r"\P{L}{0,3}\p{Ll}")
# A full stop that ends no sentence.
_SHORTENED = regex.compile(rf"\P{{L}}*((?!etc)(?i:{'|'.join(TITLES)}|e\.g|i\.e)|[A-HJ-Z])\. ?")
# Numbers, signs, initials and words with no vowel can be read in many ways.
_UNSURE = regex.compile(r"[\p{N}\p{S}&%@]|\p{L}\.\p{L}|\b[b-df-hj-np-tv-xzB-DF-HJ-NP-TV-XZ]{2,}\b")
_CAPITALS = regex.compile(r"\P{L}*\p{Lu}{2,5}s?\P{L}*")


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
                words[-1] = words[-1]._replace(
                    text=(longer := words[-1].text + text), ending=_ending(longer)
                )
            else:
                opening += text
        if len(words) > known:
            words[-1] = words[-1]._replace(ending=min(words[-1].ending, passage.ending))
    return list(_in_context(words))


def _ending(word: str) -> int:
    ending = ending_of(word)
    return WORD if ending == SENTENCE and _SHORTENED.fullmatch(word) else ending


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


def spelled(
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
        tokens, said = encode(text), read_aloud(text, language)
        # A model that writes digits needs no number spelled out.
        if said != text and (UNKNOWN in tokens or not tokens or not regex.search(r"\d", text)):
            tokens = encode(said)
        if UNKNOWN in tokens:
            tokens = encode(plain(said))
        is_unsure = (
            said != text or _UNSURE.search(text) or (has_lower_case and _CAPITALS.fullmatch(text))
        )
        known = [token for token in tokens if token != UNKNOWN]
        return known or [UNKNOWN] * len(text), bool(known and is_unsure)

    return [spell(word.text.strip()) for word in words]


# What a CTC model heard in a recording, in memory that does not grow with its vocabulary.


BLANK = 0
KEPT = 6  # tokens in each frame


class Posteriors(NamedTuple):
    """t: frames, k: each frame's likeliest tokens, the best first."""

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
            lacking = max(0, KEPT - block.shape[1])
            costs_tv = np.pad(-block, ((0, 0), (0, lacking)), constant_values=np.inf)
            if space:
                costs_tv[:, BLANK] = -np.logaddexp(block[:, BLANK], block[:, space])
                costs_tv[:, space] += 0.01  # so that it is never first
            best_tk = costs_tv.argsort(axis=1)[:, :KEPT]
            own_tk = np.take_along_axis(costs_tv, best_tk, axis=1)
            tokens.append(best_tk.astype(np.int32))
            costs.append((own_tk - own_tk[:, :1]).clip(max=1000).astype(np.float16))
        return cls(np.concatenate(tokens), np.concatenate(costs), frame_seconds)

    def written(self, first: int, last: int, space: int | None) -> list[int]:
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


# Places where a model's greedy text and a transcript surely agree.
#
# They divide a recording into short blocks, so that aligning it takes time in step with its length.


Numbers = NDArray[np.int64]
SEED_BITS = 44  # of the tokens in a first match: about 11 letters, or 5 Han characters
WIDE = 400  # tokens between two matches, above which that stretch is searched on its own
MOST_DEPTH = 6
NEAR, DRIFT = 150, 0.25  # two matches bear each other out if they are this close, and in step


class Match(NamedTuple):
    """A run of tokens that is the same in both."""

    heard: int
    written: int
    size: int


def firm_matches(heard: Numbers, written: Numbers) -> Iterator[Match]:
    """In order. A short one may be chance, so it counts only between two that bear it out."""
    shares = np.unique(written, return_counts=True)[1] / max(1, len(written))
    size = math.ceil(SEED_BITS / max(2, -float((shares * np.log2(shares)).sum())))
    found = list(_matches(_seeds(heard, size), _seeds(written, size), size, (0, 0), 0))
    for index, anchor in enumerate(found):
        is_inner = 0 < index < len(found) - 1
        is_borne_out = (
            is_inner and _in_step(found[index - 1], anchor) and _in_step(anchor, found[index + 1])
        )
        if is_borne_out or anchor.size >= 3 * size:
            yield anchor


def _in_step(first: Match, second: Match) -> bool:
    heard = second.heard - first.heard - first.size
    written = second.written - first.written - first.size
    return max(heard, written) < NEAR and abs(heard - written) <= 3 + DRIFT * min(heard, written)


def _seeds(tokens: Numbers, size: int) -> Numbers:
    """A hash of the `size` tokens that start at each place."""
    seeds = np.zeros(max(0, len(tokens) - size + 1), np.int64)
    for offset in range(size):
        seeds = seeds * 1_000_003 + tokens[offset : offset + len(seeds)]
    return seeds


def _matches(
    heard: Numbers, written: Numbers, size: int, origin: tuple[int, int], depth: int
) -> Iterator[Match]:
    """As in patience diff: a seed that is common in the whole may be rare between two matches."""
    runs, ends = _runs(*_chain(*_pairs(heard, written)), size), (0, 0)
    for run in [*runs, Match(len(heard), len(written), 0)] if runs else ():
        between = heard[ends[0] : run.heard], written[ends[1] : run.written]
        if depth < MOST_DEPTH and min(map(len, between)) > WIDE:
            yield from _matches(
                *between, size, (origin[0] + ends[0], origin[1] + ends[1]), depth + 1
            )
        if run.size:
            yield Match(origin[0] + run.heard, origin[1] + run.written, run.size)
        ends = run.heard + run.size, run.written + run.size


def _pairs(heard: Numbers, written: Numbers) -> tuple[Numbers, Numbers]:
    """A seed that comes equally often in both is paired in order. They are sorted as `heard`."""
    ours, theirs = heard.argsort(kind="stable"), written.argsort(kind="stable")
    left, right = heard[ours], written[theirs]
    first, own_first = right.searchsorted(left), left.searchsorted(left)
    is_even = (
        right.searchsorted(left, "right") - first == left.searchsorted(left, "right") - own_first
    )
    partners = np.full(len(heard), -1)
    partners[ours[is_even]] = theirs[(first + np.arange(len(left)) - own_first)[is_even]]
    return np.flatnonzero(partners >= 0), partners[partners >= 0]


def _chain(heard: Numbers, written: Numbers) -> tuple[Numbers, Numbers]:
    """The longest series of pairs that goes forward in both."""
    tops: list[int] = []
    holders: list[int] = []
    before = np.full(len(written), -1)
    for index, place in enumerate(written.tolist()):
        pile = bisect.bisect_left(tops, place)
        tops[pile : pile + 1], holders[pile : pile + 1] = [place], [index]
        if pile:
            before[index] = holders[pile - 1]
    for pile in range(len(holders) - 1, 0, -1):
        holders[pile - 1] = before[holders[pile]]
    return heard[holders], written[holders]


def _runs(heard: Numbers, written: Numbers, size: int) -> list[Match]:
    is_new = (np.diff(heard, prepend=-2) != 1) | (np.diff(written, prepend=-2) != 1)
    starts = np.flatnonzero(is_new)
    sizes = np.diff(starts, append=len(heard)) + size - 1
    return list(map(Match, heard[starts].tolist(), written[starts].tolist(), sizes.tolist()))


# Give a transcript's words their times, and find what only the text or only the audio has.


# Costs are in nats.
MOST_FOR_A_FRAME, MOST_IF_UNSURE = 7.0, 3.0  # a model is often sure of a wrong letter
GATES = np.array([5.0, 9.0, 12.0], np.float32)  # of a gap after a sentence, a clause or a word
WAIT = 7.5  # for a second of blanks inside a word
BLOCK_TOKENS = 100
MOST_CELLS = 200_000_000  # frames times tokens, in a block that has no match inside
PAUSE_SECONDS, LONGEST_READING_SECONDS = 0.25, 2.5
APART_SECONDS = 1.0  # between two stretches of speech that the text lacks


def aligned(
    words: list[Piece], heard: Posteriors, tokenizer: Tokenizer, language: str = ""
) -> list[Piece]:
    """The words with their times, and the speech between them, in the recording's order."""
    spellings = spelled(words, tokenizer, language)
    sizes = [len(tokens) for tokens, _ in spellings]
    tokens_n = np.fromiter(
        itertools.chain.from_iterable(spelling for spelling, _ in spellings), np.int32
    )
    limits = [MOST_IF_UNSURE if is_unsure else MOST_FOR_A_FRAME for _, is_unsure in spellings]
    most_n, starts_w = np.repeat(np.array(limits, np.float32), sizes), np.cumsum([0, *sizes])
    gates_w = GATES[[SENTENCE, *(word.ending for word in words)]]
    path_t = np.full(len(heard.tokens_tk), IN_GAP, np.int32)
    for (first, low), (last, high) in itertools.pairwise(_corners(heard, tokens_n, starts_w)):
        frames, span = slice(first, last), slice(starts_w[low], starts_w[high])
        if 0 < (last - first) * (span.stop - span.start) <= MOST_CELLS:
            found_t = best_path(
                *(heard.tokens_tk[frames], heard.costs_tk[frames].astype(np.float32)),
                *(tokens_n[span], most_n[span]),
                *(
                    (starts_w[low : high + 1] - span.start).astype(np.int32),
                    gates_w[low : high + 1],
                ),
                WAIT * heard.frame_seconds,
            )
            path_t[frames] = np.where(found_t < 0, found_t, found_t + span.start)
    _widen(path_t, heard, most_n == MOST_IF_UNSURE)
    return list(_timed(words, heard, tokenizer, path_t, starts_w))


def _corners(
    heard: Posteriors, tokens_n: NDArray[np.int32], starts_w: NDArray[np.int64]
) -> Iterator[tuple[int, int]]:
    """The frame and the word at which each block starts, and then both ends."""
    greedy, frames = heard.greedy()
    found = [(0, 0)]
    for match in firm_matches(greedy.astype(np.int64), tokens_n.astype(np.int64)):
        # Well inside it, as its ends may reach by chance into what the other lacks.
        margin = min(match.size // 3, BLOCK_TOKENS // 4)
        inside = match.written + margin, match.written + match.size - margin
        for word in range(*starts_w.searchsorted(inside)):
            frame = int(frames[match.heard + starts_w[word] - match.written])
            if frame > found[-1][0] and word > found[-1][1]:
                found.append((frame, word))
    found.append((len(heard.tokens_tk), len(starts_w) - 1))
    yield (last := found[0])
    for anchor, after in itertools.pairwise(found[1:]):
        is_long = after[0] - last[0] > 10 * BLOCK_TOKENS
        if is_long or starts_w[after[1]] - starts_w[last[1]] > BLOCK_TOKENS:
            yield (last := anchor)
    yield found[-1]


def _widen(path_t: NDArray[np.int32], heard: Posteriors, is_unsure_n: NDArray[np.bool_]) -> None:
    """A number may be read at more length than was guessed, so it takes speech up to a pause."""
    is_stray_t = (path_t == IN_GAP) & (heard.tokens_tk[:, 0] != BLANK)
    frames = np.flatnonzero(is_stray_t | (path_t >= 0))
    is_stray, is_apart = is_stray_t[frames], np.diff(frames) > PAUSE_SECONDS / heard.frame_seconds
    changes = 1 + np.flatnonzero(is_apart | (is_stray[1:] != is_stray[:-1]))
    for first, last in itertools.pairwise(
        [0, *changes.tolist(), len(frames)] if len(frames) else ()
    ):
        seconds = (frames[last - 1] - frames[first]) * heard.frame_seconds
        if is_stray[first] and seconds <= LONGEST_READING_SECONDS:
            beside = [first - 1] if first and not is_apart[first - 1] else []
            beside += [last] if last < len(frames) and not is_apart[last - 1] else []
            for token in path_t[frames[beside]]:
                if is_unsure_n[token]:
                    path_t[frames[first:last]] = token


def _timed(
    words: list[Piece],
    heard: Posteriors,
    tokenizer: Tokenizer,
    path_t: NDArray[np.int32],
    starts_w: NDArray[np.int64],
) -> Iterator[Piece]:
    step, best_t = heard.frame_seconds, heard.tokens_tk[:, 0]
    spoken = np.flatnonzero(path_t >= 0)
    edges_w = path_t[spoken].searchsorted(starts_w).tolist()
    strays = np.flatnonzero((path_t == IN_GAP) & (best_t != BLANK))

    def unwritten(first: int, last: int) -> Iterator[Piece]:
        between = strays[strays.searchsorted(first) : strays.searchsorted(last)]
        for frames in np.split(
            between, 1 + np.flatnonzero(np.diff(between) > APART_SECONDS / step)
        ):
            if len(frames):
                text = tokenizer.decode(
                    heard.written(frames[0], frames[-1] + 1, space_of(tokenizer))
                )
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
