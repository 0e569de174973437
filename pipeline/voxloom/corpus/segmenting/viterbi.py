"""The best CTC path through a text, which may pass over words and over speech.

Beside CTC's own states there is a gap state between each two words. It hears any speech at a small
cost, and steps over words without taking a frame.
"""

import numba
import numpy as np
from numpy.typing import NDArray

STRAY = 1.5  # for each frame of speech in a gap
SKIP = 1.5  # for each token of a word that a gap steps over
IN_BLANK, IN_GAP = -1, -2  # in a path, beside the places of tokens
_STAY, _FROM_BLANK, _FROM_TOKEN, _FROM_GAP = 0, 1, 2, 3
Ints = NDArray[np.int32]
Floats = NDArray[np.float32]
Moves = NDArray[np.int8]


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator,unused-ignore]
def best_path(
    heard_tk: Ints,
    costs_tk: Floats,
    tokens_n: Ints,
    most_n: Floats,
    starts_w: Ints,
    gates_w: Floats,
    wait: float,
) -> Ints:
    """For each frame: the place of its token in the text, IN_BLANK or IN_GAP.

    t: frames, k: the tokens heard in one, n: the text's tokens, w: the places between its words,
    with both ends. `most_n` caps what a frame costs at each token, and at a blank inside its word.
    `starts_w` is the token after each place, and `gates_w` the cost of going in or out of its gap.
    `wait` is added for each blank frame inside a word, which keeps a word from spanning a pause.
    """
    frames, size, places = len(heard_tk), len(tokens_n), len(starts_w)
    place_of = np.full(size + 1, -1, np.int32)
    place_of[starts_w] = np.arange(places)
    # Blank i comes before token i.
    token, blank = np.full(size, np.inf), np.full(size + 1, np.inf)
    gap, most_blank = np.full(places, np.inf), np.append(most_n, most_n.max())
    most_blank[starts_w] = most_n.max()
    blank[0] = 0
    to_token, to_blank = np.zeros((frames, size), np.int8), np.zeros((frames, size + 1), np.int8)
    to_gap = np.zeros((frames, places), np.int8)
    costs_v, new_gap = np.full(max(heard_tk.max(), tokens_n.max()) + 1, np.inf), gap.copy()

    for t in range(frames):
        for k in range(heard_tk.shape[1]):
            costs_v[heard_tk[t, k]] = costs_tk[t, k]
        quiet, stepped = costs_v[0], np.inf
        for w in range(places):
            i = starts_w[w]
            best, move = gap[w], _STAY
            if blank[i] + gates_w[w] < best:
                best, move = blank[i] + gates_w[w], _FROM_BLANK
            if i and token[i - 1] + gates_w[w] < best:
                best, move = token[i - 1] + gates_w[w], _FROM_TOKEN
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
                place = place_of[i]
                if place >= 0 and gap[place] + gates_w[place] < best:
                    best, move = gap[place] + gates_w[place], _FROM_GAP
                token[i], to_token[t, i] = best + min(costs_v[tokens_n[i]], most_n[i]), move
            if i and token[i - 1] < blank[i]:
                blank[i], to_blank[t, i] = token[i - 1], _FROM_TOKEN
            blank[i] += min(quiet, most_blank[i]) + wait * (place_of[i] < 0)
        gap[:] = new_gap
        for k in range(heard_tk.shape[1]):
            costs_v[heard_tk[t, k]] = np.inf

    kind, position = _FROM_BLANK, size
    if token[-1] < blank[-1]:
        kind, position = _FROM_TOKEN, size - 1
    if gap[-1] + gates_w[-1] < min(token[-1], blank[-1]):
        kind, position = _FROM_GAP, size
    return _traced(to_token, to_blank, to_gap, starts_w, kind, position)


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator,unused-ignore]
def _traced(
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
