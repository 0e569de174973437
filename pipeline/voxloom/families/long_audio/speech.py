"""Where a recording has speech, and at what level. Lengths are in frames of 10 ms."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from voxloom.audio.samples import Samples, resample
from voxloom.families.long_audio import vad

Mask = NDArray[np.bool_]
Levels = NDArray[np.floating]  # of each frame, in dB above digital silence
Span = tuple[int, int]
FRAME_RATE = 100
SILENT_POWER = 1e-10  # the noise of rounding to 16 bits
# Speech is a run of frames above the first probability that has some above the second. Engines and
# clocks pass those too, so it must also be beside a frame above the third.
POSSIBLE, LIKELY, CERTAIN, LEAST_LIKELY, CERTAIN_REACH = 0.3, 0.6, 0.93, 6, 100
# The detector misses soft speech, so it hears each moment as loud as this, in dB above silence.
DETECTOR_DB, MAX_GAIN_DB, GAIN_REACH = 82, 45, 40
# A phrase that is this much softer than the loudest is raised to just below it.
SOFT_DB, RAISED_TO_DB, LEAST_PHRASE, PHRASE_REACH, RAMP = 12, 4, 50, 15, 5


def levels_of(samples: Samples, hop: int) -> Levels:
    frames_th = samples[: len(samples) // hop * hop].reshape(-1, hop)
    return 10 * np.log10(1 + frames_th.var(axis=1) / SILENT_POWER)


def runs(mask: Mask) -> list[Span]:
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def widened(mask: Mask, frames: int) -> Mask:
    return _highest_near(mask, frames)


def _highest_near(values: NDArray[Any], frames: int) -> NDArray[Any]:
    return sliding_window_view(np.pad(values, frames), 2 * frames + 1).max(axis=1)


def find_speech(samples: Samples, rate: int, levels: Levels) -> Mask:
    gains_db = np.clip(DETECTOR_DB - _highest_near(levels, GAIN_REACH), 0, MAX_GAIN_DB)
    heard = resample(_amplified(samples, gains_db, rate // FRAME_RATE), rate, vad.RATE)
    by_window = vad.VoiceDetector().accept(np.pad(heard, (0, vad.WINDOW)))
    probs = by_window[np.arange(len(levels)) * vad.RATE // FRAME_RATE // vad.WINDOW]
    speech = np.zeros(len(levels), bool)
    for first, last in runs(probs > POSSIBLE):
        speech[first:last] = (probs[first:last] > LIKELY).sum() >= LEAST_LIKELY
    for first, last in runs(widened(speech, CERTAIN_REACH)):
        speech[first:last] &= probs[first:last].max() > CERTAIN
    return speech


def levelled(samples: Samples, rate: int, levels: Levels, speech: Mask) -> Samples:
    """Raise the phrases that a model would pass over beside louder ones.

    The loudest stays as it is, since a model may know speech only at its corpus's level.
    """
    phrases = {
        (first, last): float(np.percentile(levels[first:last], 90))
        for first, last in runs(widened(speech, PHRASE_REACH))
        if speech[first:last].sum() >= LEAST_PHRASE
    }
    loudest, gains_db = max(phrases.values(), default=0), np.zeros(len(levels))
    for (first, last), level in phrases.items():
        if loudest - level > SOFT_DB:
            headroom = levels.max() - levels[first:last].max()
            gains_db[first:last] = min(loudest - RAISED_TO_DB - level, MAX_GAIN_DB, headroom)
    return _amplified(samples, gains_db, rate // FRAME_RATE) if gains_db.any() else samples


def _amplified(samples: Samples, gains_db: Levels, hop: int) -> Samples:
    smooth_db = np.convolve(np.pad(gains_db, RAMP // 2, "edge"), [1 / RAMP] * RAMP, "valid")
    gains = np.repeat((10 ** (smooth_db / 20)).astype(np.float32), hop)
    return samples * np.pad(gains, (0, len(samples) - len(gains)), "edge")
