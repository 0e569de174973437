"""The compiled steps of prefix beam search (arXiv 1408.2873), for CTC and for transducers.

A transducer that emits at most one token a frame (arXiv 2211.00484) is CTC in which a repeated
token is a new one. Paths that spell one text are merged, and probabilities are relative to the best
text's. b: utterances, h: hypotheses, s: frames, k: top-k tokens, u: tokens that are not final.
"""

import math
from typing import Any, TypeVar

import numba
import numpy as np
from numpy.typing import NDArray

from voxloom.families.asr.search.fusion import Fusion, after_token

Array = NDArray[Any]
MAX_CONTEXT = 8
UNKNOWN = 1  # a transducer treats it as a blank, as in sherpa-onnx
HASH_FACTOR = 0x2545F4914F6CDD1D
NEGLIGIBLE = 1e-14
PRUNE_RATIO = 1e-3  # a text this far below a full beam's last is pruned before fusion
EMISSION = np.dtype([("token", "i4"), ("frame", "i4"), ("confidence", "f4")])
HYPOTHESIS = np.dtype(
    [
        *[("after_blank", "f8"), ("after_token", "f8")],  # probabilities, by how a path ends
        *[("key", "i8"), ("parent", "i8")],  # hashes of its text, and of that less its last token
        *[("ngram", "i8"), ("lex_node", "i8"), ("hot_node", "i8")],  # the `State` of its fusion
        ("size", "i8"),  # how many of its tokens are not final
        ("source", "i8"),  # the previous frame's hypothesis whose tokens it inherits
        ("confidence", "f8"),  # of the token that it adds to those, or 0
        ("silent_prob", "f8"),  # the least probability of no new token in a frame since its last
        ("context", "i8", MAX_CONTEXT),  # its last tokens
    ]
)
F = TypeVar("F")


def _without_allocation(function: F) -> F:
    """Compile without reference counting of arrays, which would take most of the time."""
    return numba.njit(cache=True, _nrt=False)(function)  # type: ignore[call-overload]


@numba.njit(cache=True, nogil=True)
def take_frames(
    beams_bh: Array,
    counts_b: Array,
    emitted_bhu: Array,
    tokens_bshk: Array,
    probs_bshk: Array,
    kept_b: Array,
    first_frame: int,
    is_ctc: bool,
    fusion: Fusion,
) -> tuple[Array, Array]:
    """Returns the tokens that became final, and how many each utterance has. For CTC, h is 1."""
    size, beam, room = emitted_bhu.shape
    final_bn = np.empty((size, tokens_bshk.shape[1] + room), EMISSION)
    finals_b = np.zeros(size, np.int64)
    candidates = np.empty(beam * (tokens_bshk.shape[3] + 1), HYPOTHESIS)
    scratch_hu = np.empty((beam, room), EMISSION)
    for row in range(size):
        hypotheses, emitted_hu = beams_bh[row], emitted_bhu[row]
        for frame in range(kept_b[row]):
            top_k = tokens_bshk[row, frame], probs_bshk[row, frame]
            last = hypotheses[beam - 1]
            threshold = PRUNE_RATIO * (last.after_blank + last.after_token) * top_k[1][-1, 0]
            threshold = max(NEGLIGIBLE, threshold if counts_b[row] == beam > 1 else 0)
            live = hypotheses[: counts_b[row]]
            if not is_ctc and not len(fusion.letters):
                top_k = top_k[0], _best_paths(live, top_k[1], beam)
            expanded = _expand(live, *top_k, threshold, is_ctc, fusion, candidates)
            count = _prune(
                candidates[:expanded], hypotheses, emitted_hu, scratch_hu, first_frame + frame
            )
            if count:  # none is left only if the model gave NaN
                final = final_bn[row, finals_b[row] :]
                counts_b[row], more = _finalize(hypotheses[:count], emitted_hu, final)
                finals_b[row] += more
    return final_bn, finals_b


@numba.njit(cache=True)
def _best_paths(beam: Array, probs_hk: Array, max_paths: int) -> Array:
    """The probabilities, with 0 for all but the best paths: modified beam search prunes first, and
    merges afterwards."""
    kept_hk, taken_h = np.zeros_like(probs_hk), np.zeros(len(beam), np.int64)
    for _ in range(min(max_paths, len(beam) * probs_hk.shape[1])):
        best, best_mass = 0, -1.0
        for slot in range(len(beam)):
            if taken_h[slot] < probs_hk.shape[1]:
                total = beam[slot].after_blank + beam[slot].after_token
                mass = total * probs_hk[slot, taken_h[slot]]
                if not mass <= best_mass:
                    best, best_mass = slot, mass
        kept_hk[best, taken_h[best]] = probs_hk[best, taken_h[best]]
        taken_h[best] += 1
    return kept_hk


@_without_allocation
def _expand(
    beam: Array,
    tokens_hk: Array,
    probs_hk: Array,
    threshold: float,
    is_ctc: bool,
    fusion: Fusion,
    candidates: Array,
) -> int:
    """Fill `candidates` with each hypothesis, and then with their extensions. Returns how many."""
    filled = count = len(beam)
    for slot in range(count):
        row, old, blank, repeat = 0 if is_ctc else slot, beam[slot], 0.0, 0.0
        for k in range(tokens_hk.shape[1]):
            if not probs_hk[row, k]:
                break
            if tokens_hk[row, k] == 0 or (tokens_hk[row, k] == UNKNOWN and not is_ctc):
                blank += probs_hk[row, k]
            elif is_ctc and tokens_hk[row, k] == old.context[-1]:
                repeat = probs_hk[row, k]
        candidates[slot] = old
        new = candidates[slot]
        new.after_blank = (old.after_blank + old.after_token) * blank
        new.after_token = old.after_token * repeat
        new.source, new.confidence, new.silent_prob = slot, 0, min(old.silent_prob, blank + repeat)
    for slot in range(count):
        row, old, has_child = 0 if is_ctc else slot, beam[slot], False
        for other in range(count):
            has_child |= beam[other].parent == old.key
        for k in range(tokens_hk.shape[1]):
            token, prob = tokens_hk[row, k], probs_hk[row, k]
            if not prob * (old.after_blank + old.after_token) > threshold:
                break
            is_repeat = is_ctc and token == old.context[-1]  # a new token only after a blank
            mass = prob * (old.after_blank + (0 if is_repeat else old.after_token))
            if token == 0 or (token == UNKNOWN and not is_ctc) or not mass:
                continue
            state = old.ngram, old.lex_node, old.hot_node
            if len(fusion.letters):
                gain, state = after_token(fusion, state, token)
                mass *= math.exp(min(200, max(-200, gain)))
            key, same = ((old.key ^ (old.key >> 29)) + token) * HASH_FACTOR, filled
            for other in range(count if has_child else 0):
                same = other if beam[other].key == key else same
            if same == filled:
                filled += 1
                candidates[same] = old
                new = candidates[same]
                new.after_blank, new.after_token, new.key, new.parent = 0, 0, key, old.key
                new.ngram, new.lex_node, new.hot_node = state
                for index in range(MAX_CONTEXT - 1):
                    new.context[index] = old.context[index + 1]
                new.context[-1] = token
            new = candidates[same]
            if mass > new.after_blank + new.after_token:  # its likeliest paths give the times
                new.source, new.size, new.silent_prob = slot, old.size + 1, 1
                new.confidence = max(NEGLIGIBLE, prob * old.silent_prob)
            new.after_token += mass
    return filled


@numba.njit(cache=True)
def _prune(candidates: Array, beam: Array, emitted_hu: Array, scratch_hu: Array, frame: int) -> int:
    """Put the likeliest in the beam, best first. Returns how many."""
    best, totals, count = np.empty(len(beam) + 1, np.int64), np.empty(len(beam) + 1), 0
    for slot in range(len(candidates)):
        total, index = candidates[slot].after_blank + candidates[slot].after_token, count
        if total > 0:
            while index and totals[index - 1] < total:
                best[index], totals[index] = best[index - 1], totals[index - 1]
                index -= 1
            best[index], totals[index], count = slot, total, min(count + 1, len(beam))
    for slot in range(count):
        beam[slot] = candidates[best[slot]]
        survivor = beam[slot]
        survivor.after_blank /= totals[0]
        survivor.after_token /= totals[0]
        for index in range(survivor.size - (survivor.confidence > 0)):
            scratch_hu[slot, index] = emitted_hu[survivor.source, index]
        if survivor.confidence > 0:
            last = scratch_hu[slot, survivor.size - 1]
            last.token, last.frame = survivor.context[-1], frame
            last.confidence = survivor.confidence
    for slot in range(count):
        for index in range(beam[slot].size):
            emitted_hu[slot, index] = scratch_hu[slot, index]
    return count


@_without_allocation
def _finalize(beam: Array, emitted_hu: Array, final: Array) -> tuple[int, int]:
    """Move the prefix that all hypotheses share to `final`. When one's buffer is full, drop those
    that disagree with the best on the oldest token. Returns hypotheses kept and tokens moved."""
    count, moved = len(beam), 0
    while True:
        oldest, agreeing, longest = emitted_hu[0, 0].token if beam[0].size else 0, 0, 0
        for slot in range(count):
            agreeing += (emitted_hu[slot, 0].token if beam[slot].size else 0) == oldest
            longest = max(longest, beam[slot].size)
        if not longest or (agreeing < count and longest < emitted_hu.shape[1]):
            return count, moved
        if not oldest:
            return 1, moved
        final[moved], kept = emitted_hu[0, 0], 0
        for slot in range(count):
            if beam[slot].size and emitted_hu[slot, 0].token == oldest:
                beam[kept] = beam[slot]
                beam[kept].size -= 1
                for index in range(beam[kept].size):
                    emitted_hu[kept, index] = emitted_hu[slot, index + 1]
                    emission = emitted_hu[kept, index]
                    # Times must not go back.
                    emission.frame = max(emission.frame, final[moved].frame)
                kept += 1
        count, moved = kept, moved + 1
