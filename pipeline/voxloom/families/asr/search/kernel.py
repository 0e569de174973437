"""The compiled steps of prefix beam search (arXiv 1408.2873), for CTC and for transducers.

A transducer that emits at most one token a frame (arXiv 2211.00484) is CTC in which a repeated
token is a new one. Paths that spell one text are merged, and chances are relative to the best
text's. b: utterances, h: hypotheses, s: frames, k: the likeliest tokens, u: tokens that are not
final.
"""

import math
from typing import Any, TypeVar

import numba
import numpy as np
from numpy.typing import NDArray

from voxloom.families.asr.search.fusion import Fusion, after_token

Array = NDArray[Any]
MOST_CONTEXT = 8
UNKNOWN = 1  # from a transducer it writes nothing, as in sherpa-onnx
HASH_FACTOR = 0x2545F4914F6CDD1D
NEGLIGIBLE = 1e-14
OUTSIDER = 1e-3  # no fusion is taken to lift a text that is this far below a full beam's last
WRITTEN = np.dtype([("token", "i4"), ("frame", "i4"), ("confidence", "f4")])
HYPOTHESIS = np.dtype(
    [
        *[("after_blank", "f8"), ("after_token", "f8")],  # the chances of its two kinds of path
        *[("key", "i8"), ("parent", "i8")],  # hashes of its text, and of that less its last token
        *[("ngram", "i8"), ("place", "i8"), ("hot", "i8")],  # the `State` of its fusion
        ("size", "i8"),  # of its tokens that are not final
        ("source", "i8"),  # the hypothesis of the frame before whose tokens it takes
        ("chance", "f8"),  # of the token that it adds to those, or 0
        ("surety", "f8"),  # the least chance of writing nothing in a frame since its last token
        ("context", "i8", MOST_CONTEXT),  # its last tokens
    ]
)
F = TypeVar("F")


def _without_allocation(function: F) -> F:
    """Compiles it to count no references to arrays, which would take most of its time."""
    return numba.njit(cache=True, _nrt=False)(function)  # type: ignore[call-overload]


@numba.njit(cache=True, nogil=True)
def take_frames(
    beams_bh: Array,
    counts_b: Array,
    written_bhu: Array,
    tokens_bshk: Array,
    chances_bshk: Array,
    kept_b: Array,
    first_frame: int,
    is_ctc: bool,
    fusion: Fusion,
) -> tuple[Array, Array]:
    """Returns the tokens that became final, and how many each utterance has. For CTC, h is 1."""
    size, beam, room = written_bhu.shape
    final_bn = np.empty((size, tokens_bshk.shape[1] + room), WRITTEN)
    finals_b = np.zeros(size, np.int64)
    grown = np.empty(beam * (tokens_bshk.shape[3] + 1), HYPOTHESIS)
    spare_hu = np.empty((beam, room), WRITTEN)
    for row in range(size):
        hypotheses, written_hu = beams_bh[row], written_bhu[row]
        for frame in range(kept_b[row]):
            likeliest = tokens_bshk[row, frame], chances_bshk[row, frame]
            last = hypotheses[beam - 1]
            least = OUTSIDER * (last.after_blank + last.after_token) * likeliest[1][-1, 0]
            least = max(NEGLIGIBLE, least if counts_b[row] == beam > 1 else 0)
            live = hypotheses[: counts_b[row]]
            if not is_ctc and not len(fusion.letters):
                likeliest = likeliest[0], _best_paths(live, likeliest[1], beam)
            found = _grow(live, *likeliest, least, is_ctc, fusion, grown)
            count = _keep(grown[:found], hypotheses, written_hu, spare_hu, first_frame + frame)
            if count:  # none is left only if the model gave NaN
                final = final_bn[row, finals_b[row] :]
                counts_b[row], more = _finalize(hypotheses[:count], written_hu, final)
                finals_b[row] += more
    return final_bn, finals_b


@numba.njit(cache=True)
def _best_paths(beam: Array, chances_hk: Array, most: int) -> Array:
    """The chances, with 0 for all but the best paths: modified beam search prunes, then merges."""
    kept_hk, taken_h = np.zeros_like(chances_hk), np.zeros(len(beam), np.int64)
    for _ in range(min(most, len(beam) * chances_hk.shape[1])):
        best, best_mass = 0, -1.0
        for slot in range(len(beam)):
            if taken_h[slot] < chances_hk.shape[1]:
                mass = (beam[slot].after_blank + beam[slot].after_token) * chances_hk[
                    slot, taken_h[slot]
                ]
                if not mass <= best_mass:
                    best, best_mass = slot, mass
        kept_hk[best, taken_h[best]] = chances_hk[best, taken_h[best]]
        taken_h[best] += 1
    return kept_hk


@_without_allocation
def _grow(
    beam: Array,
    tokens_hk: Array,
    chances_hk: Array,
    least: float,
    is_ctc: bool,
    fusion: Fusion,
    grown: Array,
) -> int:
    """Fill `grown` with each hypothesis as it is, and then with the new texts. Returns how many."""
    found = count = len(beam)
    for slot in range(count):
        row, old, blank, repeat = 0 if is_ctc else slot, beam[slot], 0.0, 0.0
        for k in range(tokens_hk.shape[1]):
            if not chances_hk[row, k]:
                break
            if tokens_hk[row, k] == 0 or (tokens_hk[row, k] == UNKNOWN and not is_ctc):
                blank += chances_hk[row, k]
            elif is_ctc and tokens_hk[row, k] == old.context[-1]:
                repeat = chances_hk[row, k]
        grown[slot] = old
        new = grown[slot]
        new.after_blank = (old.after_blank + old.after_token) * blank
        new.after_token = old.after_token * repeat
        new.source, new.chance, new.surety = slot, 0, min(old.surety, blank + repeat)
    for slot in range(count):
        row, old, has_child = 0 if is_ctc else slot, beam[slot], False
        for other in range(count):
            has_child |= beam[other].parent == old.key
        for k in range(tokens_hk.shape[1]):
            token, chance = tokens_hk[row, k], chances_hk[row, k]
            if not chance * (old.after_blank + old.after_token) > least:
                break
            is_repeat = is_ctc and token == old.context[-1]  # a new token only after a blank
            mass = chance * (old.after_blank + (0 if is_repeat else old.after_token))
            if token == 0 or (token == UNKNOWN and not is_ctc) or not mass:
                continue
            state = old.ngram, old.place, old.hot
            if len(fusion.letters):
                gain, state = after_token(fusion, state, token)
                mass *= math.exp(min(200, max(-200, gain)))
            key, same = ((old.key ^ (old.key >> 29)) + token) * HASH_FACTOR, found
            for other in range(count if has_child else 0):
                same = other if beam[other].key == key else same
            if same == found:
                found += 1
                grown[same] = old
                new = grown[same]
                new.after_blank, new.after_token, new.key, new.parent = 0, 0, key, old.key
                new.ngram, new.place, new.hot = state
                for place in range(MOST_CONTEXT - 1):
                    new.context[place] = old.context[place + 1]
                new.context[-1] = token
            new = grown[same]
            if mass > new.after_blank + new.after_token:  # its likeliest paths give the times
                new.source, new.size, new.surety = slot, old.size + 1, 1
                new.chance = max(NEGLIGIBLE, chance * old.surety)
            new.after_token += mass
    return found


@numba.njit(cache=True)
def _keep(grown: Array, beam: Array, written_hu: Array, spare_hu: Array, frame: int) -> int:
    """Put the likeliest in the beam, best first. Returns how many."""
    best, totals, count = np.empty(len(beam) + 1, np.int64), np.empty(len(beam) + 1), 0
    for slot in range(len(grown)):
        total, place = grown[slot].after_blank + grown[slot].after_token, count
        if total > 0:
            while place and totals[place - 1] < total:
                best[place], totals[place] = best[place - 1], totals[place - 1]
                place -= 1
            best[place], totals[place], count = slot, total, min(count + 1, len(beam))
    for slot in range(count):
        beam[slot] = grown[best[slot]]
        survivor = beam[slot]
        survivor.after_blank /= totals[0]
        survivor.after_token /= totals[0]
        for place in range(survivor.size - (survivor.chance > 0)):
            spare_hu[slot, place] = written_hu[survivor.source, place]
        if survivor.chance > 0:
            last = spare_hu[slot, survivor.size - 1]
            last.token, last.frame, last.confidence = survivor.context[-1], frame, survivor.chance
    for slot in range(count):
        for place in range(beam[slot].size):
            written_hu[slot, place] = spare_hu[slot, place]
    return count


@_without_allocation
def _finalize(beam: Array, written_hu: Array, final: Array) -> tuple[int, int]:
    """Move the tokens that all hypotheses start with to `final`. When one has no room left, those
    that disagree with the best on the oldest token go. Returns how many stay, and how many
    moved."""
    count, moved = len(beam), 0
    while True:
        oldest, agreeing, longest = written_hu[0, 0].token if beam[0].size else 0, 0, 0
        for slot in range(count):
            agreeing += (written_hu[slot, 0].token if beam[slot].size else 0) == oldest
            longest = max(longest, beam[slot].size)
        if not longest or (agreeing < count and longest < written_hu.shape[1]):
            return count, moved
        if not oldest:
            return 1, moved
        final[moved], kept = written_hu[0, 0], 0
        for slot in range(count):
            if beam[slot].size and written_hu[slot, 0].token == oldest:
                beam[kept] = beam[slot]
                beam[kept].size -= 1
                for place in range(beam[kept].size):
                    written_hu[kept, place] = written_hu[slot, place + 1]
                    emission = written_hu[kept, place]
                    emission.frame = max(
                        emission.frame, final[moved].frame
                    )  # times must not go back
                kept += 1
        count, moved = kept, moved + 1
