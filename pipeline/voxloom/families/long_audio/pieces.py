"""Cutting a recording into pieces that a model can take. Lengths are in frames of 10 ms."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from voxloom.audio.samples import Samples
from voxloom.families.long_audio.speech import (
    FRAME_RATE,
    Levels,
    Mask,
    Span,
    find_speech,
    levelled,
    levels_of,
    runs,
    widened,
)

SMOOTHED, PAUSE, MARGIN, QUIETEST, BUFFERED = 5, 40, 25, 30, 6000
# A pause is near the noise floor, and that is well below the speech. Nothing louder is left out.
NEAR_FLOOR_DB, CONTRAST_DB, SILENT_DB = 8, 15, 3
# Audio this near speech is kept, as the detector misses soft ends of words. Beyond that, only a
# long stretch is left out, so an ordinary utterance reaches the model whole.
NEAR_SPEECH, LEAST_LEFT_OUT = 50, 100


@dataclass(frozen=True)
class Piece:
    """Audio that a model hears at once. It may be joined from several parts of a recording."""

    samples: Samples
    frames: NDArray[np.int64]  # where each of its frames is in the recording
    speech: Mask
    hop: int  # samples in a frame

    def __len__(self) -> int:
        return len(self.frames)

    def part(self, first: int, last: int) -> "Piece":
        """The last part keeps the samples that fill no frame."""
        samples = self.samples[first * self.hop : last * self.hop if last < len(self) else None]
        return Piece(samples, self.frames[first:last], self.speech[first:last], self.hop)

    @classmethod
    def joined(cls, parts: Sequence["Piece"]) -> "Piece":
        arrays = zip(*((part.samples, part.frames, part.speech) for part in parts), strict=True)
        samples, frames, speech = map(np.concatenate, arrays)
        return cls(samples, frames, speech, parts[0].hop)

    def quietest(self, first: int, last: int) -> int:
        return first + quietest(levels_of(self.part(first, last).samples, self.hop))


@dataclass(frozen=True)
class Splitter:
    """Keeps a recording's speech, and cuts it at pauses into pieces like those of training."""

    rate: int
    usual: int  # longer audio is cut at every pause
    most: int  # a longer stretch with no pause is cut at its quietest moment
    packs: bool = False  # join neighbours again, up to `most`, for a model with a fixed window

    def pieces(self, blocks: Iterable[Samples]) -> Iterator[Piece]:
        parts: list[Piece] = []
        for part in self._stretches(blocks):
            if parts and (not self.packs or len(part) + sum(map(len, parts)) >= self.most):
                yield Piece.joined(parts)
                parts = []
            parts.append(part)
        if parts:
            yield Piece.joined(parts)

    def _stretches(self, blocks: Iterable[Samples]) -> Iterator[Piece]:
        """It buffers about a minute, whatever the block size."""
        hop, size = self.rate // FRAME_RATE, max(BUFFERED, 2 * self.most)
        buffer, first = np.zeros(0, np.float32), 0
        for block in blocks:
            buffer = np.concatenate([buffer, block]) if len(buffer) else block
            while len(buffer) > size * hop:
                whole, spans = self._analysed(buffer[: size * hop], first)
                is_open = bool(spans) and spans[-1][0] >= size - self.most
                rest = spans.pop()[0] if is_open else size
                if not is_open:  # speech that has only just begun is not detected yet
                    rest = max(size - NEAR_SPEECH, spans[-1][1] if spans else 0)
                yield from (whole.part(*span) for span in spans)
                first, buffer = first + rest, buffer[rest * hop :]
        if len(buffer) >= hop:
            whole, spans = self._analysed(buffer, first)
            yield from (whole.part(*span) for span in spans)

    def _analysed(self, samples: Samples, first: int) -> tuple[Piece, list[Span]]:
        hop = self.rate // FRAME_RATE
        levels = levels_of(samples, hop)
        speech = find_speech(samples, self.rate, levels)
        samples = levelled(samples, self.rate, levels, speech)
        whole = Piece(samples, first + np.arange(len(levels)), speech, hop)
        spans = self.spans(levels_of(samples, hop), speech, is_long=first > 0)
        if len(samples) > self.most * hop and spans == [(0, self.most)]:
            whole = Piece(samples[: self.most * hop], whole.frames, speech, hop)
        return whole, spans

    def spans(self, levels: Levels, speech: Mask, is_long: bool = False) -> list[Span]:
        """The stretches to decode. `is_long` says that these frames are the end of a recording."""
        near = widened(speech, NEAR_SPEECH)
        kept = np.full(len(levels), speech.any())
        for first, last in runs(~near):
            kept[first:last] &= last - first < LEAST_LEFT_OUT
        is_long |= len(levels) > self.usual
        spans = [
            span
            for first, last in runs(kept)
            for span in (self._split(levels, first, last) if is_long else [(first, last)])
        ]
        return [(first, last) for first, last in spans if near[first:last].any()]

    def _split(self, levels: Levels, low: int, high: int) -> Iterator[Span]:
        spans = [(low + first, low + last) for first, last in _between_pauses(levels[low:high])]
        if spans == [(low, high)]:
            if high - low <= self.most:
                yield low, high
                return
            start = low + self.most // 3
            cut = start + quietest(levels[start : low + self.most])
            spans = [(low, cut), (cut, high)]
        for first, last in spans:  # each may have a noise floor of its own
            is_long = last - first > self.usual
            yield from self._split(levels, first, last) if is_long else [(first, last)]


def quietest(levels: Levels) -> int:
    size = min(QUIETEST, max(1, len(levels) // 2))
    return int(np.convolve(levels, np.ones(size), "valid").argmin()) + size // 2


def _between_pauses(levels: Levels) -> Iterator[Span]:
    """The spans between pauses. Each keeps a margin of the pause, unless it is digital silence."""
    smooth = np.convolve(np.pad(levels, SMOOTHED // 2, "edge"), [1 / SMOOTHED] * SMOOTHED, "valid")
    floor, loud = np.percentile(smooth, [2, 95])
    limit = floor + NEAR_FLOOR_DB if loud - floor >= CONTRAST_DB else SILENT_DB
    start = 0
    for first, last in runs((smooth < limit) | (levels < SILENT_DB)):
        if last - first < PAUSE:
            continue
        margin = min(MARGIN, (last - first) // 2)
        before, after = (
            int(np.cumprod(side[:margin] >= SILENT_DB).sum())
            for side in (levels[first:last], levels[first:last][::-1])
        )
        if first:
            yield start, first + before
        start = last - after if last < len(levels) else last
    if start < len(levels):
        yield start, len(levels)
