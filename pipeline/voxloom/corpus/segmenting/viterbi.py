"""The best CTC path through a text, which may pass over words and over speech.

Beside CTC's own states there is a gap state between each two words. It absorbs any speech at a
small cost, and steps over words without taking a frame.
"""

import numba
import numpy as np
from numpy.typing import NDArray

STRAY = 1.5  # for each frame of speech in a gap
SKIP = 1.5  # for each token of a word that a gap steps over
IN_BLANK, IN_GAP = -1, -2  # in a path, beside the indices of tokens
_STAY, _FROM_BLANK, _FROM_TOKEN, _FROM_GAP = 0, 1, 2, 3
Ints = NDArray[np.int32]
Floats = NDArray[np.float32]
Moves = NDArray[np.int8]


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator,unused-ignore]
def best_path(
    top_tokens_tk: Ints,
    costs_tk: Floats,
    tokens_n: Ints,
    max_costs_n: Floats,
    starts_w: Ints,
    gap_costs_w: Floats,
    blank_cost: float,
) -> Ints:
    """For each frame: the index of its token in the text, IN_BLANK or IN_GAP.

    t: frames, k: a frame's likeliest tokens, n: the text's tokens, w: word boundaries, with both
    ends. `max_costs_n` caps a frame's cost at each token, and at a blank inside its word.
    `starts_w` is the token after each boundary, and `gap_costs_w` the cost of entering or leaving
    its gap. `blank_cost` is added for each blank frame inside a word, so that none spans a pause.
    """
    frames, size, boundaries = len(top_tokens_tk), len(tokens_n), len(starts_w)
    boundary_of = np.full(size + 1, -1, np.int32)
    boundary_of[starts_w] = np.arange(boundaries)
    # Blank i comes before token i.
    token, blank = np.full(size, np.inf), np.full(size + 1, np.inf)
    gap, max_blank_costs = np.full(boundaries, np.inf), np.append(max_costs_n, max_costs_n.max())
    max_blank_costs[starts_w] = max_costs_n.max()
    blank[0] = 0
    to_token, to_blank = np.zeros((frames, size), np.int8), np.zeros((frames, size + 1), np.int8)
    to_gap = np.zeros((frames, boundaries), np.int8)
    costs_v, new_gap = np.full(max(top_tokens_tk.max(), tokens_n.max()) + 1, np.inf), gap.copy()

    for t in range(frames):
        for k in range(top_tokens_tk.shape[1]):
            costs_v[top_tokens_tk[t, k]] = costs_tk[t, k]
        quiet, stepped = costs_v[0], np.inf
        for w in range(boundaries):
            i = starts_w[w]
            best, move = gap[w], _STAY
            if blank[i] + gap_costs_w[w] < best:
                best, move = blank[i] + gap_costs_w[w], _FROM_BLANK
            if i and token[i - 1] + gap_costs_w[w] < best:
                best, move = token[i - 1] + gap_costs_w[w], _FROM_TOKEN
            if w and stepped + SKIP * (i - starts_w[w - 1]) < best:
                best, move = stepped + SKIP * (i - starts_w[w - 1]), _FROM_GAP
            stepped, new_gap[w], to_gap[t, w] = best, best + min(quiet, STRAY), move
        for i in range(size, -1, -1):  # backwards, so that the states before are still the old ones
            if i < size:
                best, move = token[i], _STAY
                if blank[i] < best:
                    best, move = blank[i], _FROM_BLANK
                if i and token[i - 1] < best and tokens_n[i - 1] != tokens_n[i]:
                    best, move = token[i - 1], _FROM_TOKEN
                boundary = boundary_of[i]
                if boundary >= 0 and gap[boundary] + gap_costs_w[boundary] < best:
                    best, move = gap[boundary] + gap_costs_w[boundary], _FROM_GAP
                token[i], to_token[t, i] = best + min(costs_v[tokens_n[i]], max_costs_n[i]), move
            if i and token[i - 1] < blank[i]:
                blank[i], to_blank[t, i] = token[i - 1], _FROM_TOKEN
            blank[i] += min(quiet, max_blank_costs[i]) + blank_cost * (boundary_of[i] < 0)
        gap[:] = new_gap
        for k in range(top_tokens_tk.shape[1]):
            costs_v[top_tokens_tk[t, k]] = np.inf

    kind, position = _FROM_BLANK, size
    if token[-1] < blank[-1]:
        kind, position = _FROM_TOKEN, size - 1
    if gap[-1] + gap_costs_w[-1] < min(token[-1], blank[-1]):
        kind, position = _FROM_GAP, size
    return _backtrace(to_token, to_blank, to_gap, starts_w, kind, position)


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator,unused-ignore]
def _backtrace(
    to_token: Moves, to_blank: Moves, to_gap: Moves, starts_w: Ints, kind: int, i: int
) -> Ints:
    """Backwards from the last state, which is of this kind and at or before token `i`."""
    path = np.full(len(to_token), IN_BLANK, np.int32)
    for t in range(len(path) - 1, -1, -1):
        move = to_blank[t, i]
        if kind == _FROM_GAP:
            w = np.searchsorted(starts_w, i)
            while to_gap[t, w] == _FROM_GAP:
                w -= 1
            path[t], move, i = IN_GAP, to_gap[t, w], starts_w[w]
        elif kind == _FROM_TOKEN:
            path[t], move = i, to_token[t, i]
        if move != _STAY:
            kind = move
        if move == _FROM_TOKEN:
            i -= 1
    return path
