"""Holding a model's tokens against the speech that it was given. Lengths are in frames of 10 ms."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from voxloom.families.long_audio.pieces import Piece
from voxloom.families.long_audio.speech import Span, runs, widened

# A token accounts for the speech from this long before its start to this long after it.
BEFORE, AFTER = 30, 80
LEAST_MISSED, LEAST_WORD, SHORT_PAUSE = 100, 30, 20
LEAST_PART, CUT_REACH, MAX_RETRIES = 100, 100, 4
FAR_FROM_SPEECH = 30


class Emission(NamedTuple):
    """A token, and when the model emitted it."""

    token: int
    frame: int  # after subsampling
    confidence: float | None = None  # the probability that it is right, as the model sees it
    until: int | None = None  # Voxloom sets it: the frame at which its piece of audio ends


class Decoded(NamedTuple):
    """Tokens, and the speech that has none. Times are frames of the whole recording."""

    emissions: list[Emission]
    missed: list[Span]

    @property
    def missed_frames(self) -> int:
        return sum(last - first for first, last in self.missed)


class Checker(NamedTuple):
    """Decodes pieces, and decodes again in smaller ones wherever speech is left without words."""

    decode: Callable[[Sequence[Piece]], list[list[Emission]]]  # with times in the piece's frames
    join: Callable[[list[Emission], list[Emission]], None]
    max_tokens: float  # a text this long was cut off

    def __call__(self, pieces: Sequence[Piece], retries: int = MAX_RETRIES) -> list[Decoded]:
        results, parts = [], []
        for piece, tokens in zip(pieces, self.decode(pieces), strict=True):
            is_cut_off = len(tokens) >= self.max_tokens
            missed = [(0, len(piece))] if is_cut_off else _missed(piece, tokens)
            spans = [(int(piece.frames[a]), int(piece.frames[b - 1]) + 1) for a, b in missed]
            results.append(Decoded(_placed(piece, tokens), spans))
            parts.append(_smaller(piece, missed) if missed and retries else [])
        if not any(parts):
            return results
        again = iter(self(list(itertools.chain(*parts)), retries - 1))
        for row, smaller in enumerate(parts):
            retried = self.together([next(again) for _ in smaller])
            if smaller and retried.missed_frames < results[row].missed_frames:
                results[row] = retried
        return results

    def together(self, parts: Sequence[Decoded]) -> Decoded:
        whole = Decoded([], [])
        for part in parts:
            self.join(whole.emissions, part.emissions)
            whole.missed.extend(part.missed)
        return whole


def _is_untimed(tokens: Sequence[Emission]) -> bool:
    return bool(tokens) and not tokens[-1].frame


def _missed(piece: Piece, tokens: Sequence[Emission]) -> list[Span]:
    if _is_untimed(tokens):
        return []
    left = piece.speech.copy()
    for token in tokens:
        left[max(0, token.frame - BEFORE) : token.frame + AFTER] = False
    spans = []
    for first, last in runs(widened(left, SHORT_PAUSE)):
        frames = first + np.flatnonzero(left[first:last])
        if len(frames) >= (LEAST_MISSED if tokens else LEAST_WORD):
            spans.append((int(frames[0]), int(frames[-1]) + 1))
    return spans


def _smaller(piece: Piece, missed: Sequence[Span]) -> list[Piece]:
    """Cut at the pauses around the missed speech, or else in the middle."""
    cuts, size = [0], len(piece)
    # Tokens beside the gap hide its ends, so each pause is looked for on their side.
    for low, high in itertools.chain(
        *([(a - CUT_REACH - AFTER, a), (b, b + CUT_REACH)] for a, b in missed)
    ):
        if low > 0 and high < size:
            cut = piece.quietest(low, high)
            if min(piece.speech[cuts[-1] : cut].sum(), piece.speech[cut:].sum()) >= LEAST_PART:
                cuts.append(cut)
    if len(cuts) == 1 and size >= 4 * LEAST_PART:
        cuts.append(piece.quietest(size // 3, 2 * size // 3))
    parts = [piece.part(*span) for span in itertools.pairwise([*cuts, size])]
    return [part for part in parts if part.speech.any()] if len(parts) > 1 else []


def _placed(piece: Piece, tokens: Sequence[Emission]) -> list[Emission]:
    """With times in the recording. A token that lies far from speech moves to the nearest."""
    frames = np.array([token.frame for token in tokens], np.int64).clip(0, len(piece) - 1)
    if piece.speech.any() and not _is_untimed(tokens):
        spoken = np.flatnonzero(piece.speech)
        nearest = spoken[np.abs(spoken - frames[:, None]).argmin(axis=1)]
        moved = np.where(np.abs(nearest - frames) > FAR_FROM_SPEECH, nearest, frames)
        frames = np.maximum.accumulate(moved)
    ends = np.flatnonzero(np.diff(piece.frames, append=-1) != 1)  # of the parts that were joined
    untils = piece.frames[ends[np.searchsorted(ends, frames)]] + 1
    times = zip(tokens, piece.frames[frames].tolist(), untils.tolist(), strict=True)
    return [token._replace(frame=frame, until=until) for token, frame, until in times]
