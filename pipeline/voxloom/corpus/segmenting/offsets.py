"""Find the offset between the times of a file's cues and its recording.

It is nearly always 0. Broadcast timecode starts at one hour or at ten, and the WebVTT of a stream
counts from a timestamp of its video. An offset must put the cues inside the recording, and on its
speech.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter1d

from voxloom.audio.media import Clock
from voxloom.corpus.formats.rows import BadRowError
from voxloom.corpus.segmenting.segments import LEVEL_SECONDS, QUIET, Loudness, Piece
from voxloom.corpus.segmenting.subtitles import TimestampMap, wrapped
from voxloom.corpus.segmenting.transcripts import EARLY_SECONDS, OVERHANG_SECONDS

STEP = 0.1  # seconds
PAUSES, PASSAGES = 4, 60  # seconds: the two scales at which cues are compared with speech
HOUR = 3600
MIN_CUES = 10  # for the speech to overrule times that lie inside the recording
MIN_TIMECODE = 60  # seconds; a smaller one would seem to explain any cue that ends late
OPENING_SECONDS = 300  # within which a programme's first cue comes
STRAY_SHARE = 0.02  # of cues, such as a title at 00:00:00, that are on another clock
MAJORITY = 0.9  # of the cues
# Correlations between the cues and the speech.
MIN_CORRELATION, MIN_GAIN = 0.3, 0.25


def _high_pass(steps: NDArray[np.float64], scale: int) -> NDArray[np.float64]:
    """Subtract the mean over `scale` seconds, so a long silence does not outweigh the pauses."""
    return steps - uniform_filter1d(steps, round(scale / STEP))


class _Fit:
    """How well the cues suit the recording at an offset."""

    def __init__(self, pieces: list[Piece], loudness: Loudness) -> None:
        self.times = np.array(sorted((piece.start, piece.end) for piece in pieces))
        self.seconds = loudness.seconds
        strays = max(len(pieces) > 2, int(STRAY_SHARE * len(pieces)))
        # The programme starts after the last long wait among the first few cues.
        waits = np.flatnonzero(np.diff(self.times[: strays + 1, 0]) > OPENING_SECONDS)
        self._programme = self.times[waits[-1] + 1 if len(waits) else 0 :]
        self.first = float(self._programme[0, 0])
        size = round(STEP / LEVEL_SECONDS)
        is_loud = loudness.levels[: len(loudness.levels) // size * size] > QUIET
        self._speech = is_loud.reshape(-1, size).mean(axis=1)

    def share_inside(self, offset: float) -> float:
        starts, ends = (self._programme - offset).T
        is_inside = (starts >= -EARLY_SECONDS) & (starts < self.seconds)
        return float((is_inside & (ends <= self.seconds + OVERHANG_SECONDS)).mean())

    def _cue_mask(self, offset: float, steps: int) -> NDArray[np.float64]:
        """1 for each step that is in a cue."""
        edges = ((self._programme - offset) / STEP).round().clip(0, steps).astype(int)
        starts, ends = (np.bincount(edge, minlength=steps + 1) for edge in edges.T)
        return (np.cumsum(starts - ends)[:steps] > 0).astype(float)

    def correlation(self, offset: float, scale: int = PAUSES) -> float:
        """At its best within half a second, since cues are timed by eye."""
        correlations, speech = [0.0], _high_pass(self._speech, scale)
        for shift in np.arange(-5, 6) * STEP:
            mask = _high_pass(self._cue_mask(offset + shift, len(speech)), scale)
            if (spread := mask.std() * speech.std()) > 1e-6:
                correlations.append(float((mask * speech).mean() / spread))
        return max(correlations)

    def better_than(self, offset: float, scale: int) -> float | None:
        """The best offset that keeps the cues inside the recording, if it is clearly better."""
        span = float(self._programme.max()) - self.first
        if (lags := round((self.seconds + OVERHANG_SECONDS - span) / STEP)) < 1:
            return None
        size = 2 * len(self._speech) + lags
        speech, mask = _high_pass(self._speech, scale), self._cue_mask(self.first, size)
        scores = np.fft.irfft(np.fft.rfft(speech, size) * np.fft.rfft(mask).conj(), size)
        best = self.first - STEP * int(scores[:lags].argmax())
        needed = max(MIN_CORRELATION, self.correlation(offset, scale) + MIN_GAIN)
        return best if self.correlation(best, scale) >= needed else None


def offset_of(
    name: str, pieces: list[Piece], loudness: Loudness, clock: Clock, mapped: TimestampMap | None
) -> float:
    """Seconds to take from each cue's times. Where that is in doubt, it raises."""
    if not pieces:
        return 0
    fit = _Fit(pieces, loudness)
    stated = [offset * (abs(offset) > STEP) for offset in _stated(fit, clock, mapped)]
    hour = (fit.first + EARLY_SECONDS) // HOUR * HOUR
    candidates = list(dict.fromkeys([*stated, *[hour] * (fit.share_inside(0) < 1), 0]))
    best_share = max(map(fit.share_inside, candidates))
    least_share = MAJORITY * best_share
    offset, *others = (other for other in candidates if fit.share_inside(other) >= least_share)
    for other in others:
        if fit.correlation(other) > fit.correlation(offset) + MIN_GAIN:
            offset = other
    is_as_written = not offset and fit.share_inside(0) >= MAJORITY
    if is_as_written and len(pieces) < MIN_CUES:
        return 0

    best = fit.better_than(offset, PAUSES)
    if best is None and not is_as_written:
        best = fit.better_than(offset, PASSAGES)
    is_usual = fit.first - offset < OPENING_SECONDS and fit.share_inside(0) < MAJORITY
    is_plain = not offset or offset in stated or (is_usual and best_share >= MAJORITY)
    correlation = max(fit.correlation(offset, scale) for scale in (PAUSES, PASSAGES))
    if best_share and best is None and (is_plain or correlation >= MIN_CORRELATION):
        return offset
    guess = best if best is not None else offset if best_share else fit.first
    hint = f"they suit its speech best from {as_clock(best)}; " if best is not None else ""
    raise BadRowError(
        f"its cues run from {as_clock(fit.first)} to {as_clock(fit.times.max())}, and the "
        f"recording lasts {as_clock(fit.seconds)}; {hint}say what their clock reads when it "
        f'starts, as in `segment: {{offset: {{"{name}": {guess:.1f}}}}}`, or set `segment.model` '
        "to a CTC model",
        "unknown offset",
    )


def _stated(fit: _Fit, clock: Clock, mapped: TimestampMap | None) -> Iterator[float]:
    """The offsets that the two files suggest, the likeliest first."""
    if mapped:
        if clock.first_timestamp is not None:
            yield mapped.local + wrapped(clock.first_timestamp - mapped.timestamp)
        # Conversion loses the stream's clock. It mostly started at the mapped time, or else at 0.
        yield from (mapped.local, mapped.local - mapped.timestamp)
    for start in (clock.timecode, clock.first_timestamp) if fit.share_inside(0) < 1 else ():
        if start and MIN_TIMECODE <= start <= fit.first + EARLY_SECONDS:
            yield start


def as_clock(seconds: float) -> str:
    minutes, tenths = divmod(round(abs(seconds) * 10), 600)
    return f"{'-' * bool(seconds < 0)}{minutes // 60:02d}:{minutes % 60:02d}:{tenths / 10:04.1f}"
