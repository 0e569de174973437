"""A long recording joined from one reader's clips, so that each sentence's place is known."""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from voxloom.audio.samples import Samples, read_audio, resample

RATE, WINDOW = 16000, 160
MISSING = 0.05  # the share of sentences that the text lacks, and the share that the audio does
SPEECH_DB = 25  # a clip's speech is where it is at most this far below its loudest 10 ms
SLACK = 0.03  # seconds of a sentence's speech that a cut may lose or take


class Sentence(NamedTuple):
    text: str
    is_written: bool
    speech: tuple[float, float] | None  # its first and last second, if it is in the audio


def joined(corpus: Path, seconds: float, seed: int = 1) -> tuple[Samples, list[Sentence]]:
    """The clips in a fixed, shuffled order. The cutting rules were chosen on seed 0."""
    rows = [
        row
        for split in ("train", "valid", "test")
        for row in csv.DictReader((corpus / f"{split}.csv").read_text("utf-8").splitlines())
    ]
    draw, clips, sentences, elapsed = np.random.default_rng(seed), [], [], 0.0
    for number in draw.permutation(len(rows)):
        row, fate = rows[number], draw.random()
        if fate < MISSING:
            sentences.append(Sentence(row["text"], True, None))
            continue
        clips.append(clip := resample(*read_audio(corpus / row["audio"]), RATE))
        first, last = _speech(clip)
        sentences.append(
            Sentence(row["text"], fate >= 2 * MISSING, (elapsed + first, elapsed + last))
        )
        if (elapsed := elapsed + len(clip) / RATE) >= seconds:
            break
    return np.concatenate(clips), sentences


def _speech(clip: Samples) -> tuple[float, float]:
    powers = clip[: len(clip) // WINDOW * WINDOW].reshape(-1, WINDOW).var(axis=1)
    # Five frames in a row, so that the click of the recording button is no speech.
    loud = np.flatnonzero(np.convolve(powers > powers.max() / 10 ** (SPEECH_DB / 10), [1] * 5) == 5)
    return (loud[0] - 4) * WINDOW / RATE, (loud[-1] + 1) * WINDOW / RATE


def wrong_cuts(
    cuts: Iterable[tuple[float, float, str]], sentences: list[Sentence], slack: float = SLACK
) -> list[tuple[float, float, str]]:
    """A right cut holds the whole speech of its sentences and no other, and has exactly their text.
    The times of single words are not known, so a cut inside a sentence counts as wrong."""
    spoken = [sentence for sentence in sentences if sentence.speech]
    firsts, lasts = np.array([sentence.speech for sentence in spoken]).T

    def is_right(start: float, end: float, text: str) -> bool:
        inside = np.flatnonzero((firsts + slack < end) & (start < lasts - slack))
        said = " ".join(spoken[index].text for index in inside)
        is_whole = (start <= firsts[inside] + slack) & (lasts[inside] - slack <= end)
        return bool(is_whole.all()) and said.split() == text.split()

    return [cut for cut in cuts if not is_right(*cut)]
