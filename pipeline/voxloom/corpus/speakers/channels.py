"""Tell a call, whose channels carry different speakers, from one sound in stereo."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from voxloom.audio.samples import Samples, channel_blocks, open_audio, stream_audio
from voxloom.corpus.speakers.turns import Turn

FRAME_RATE, SMOOTHED = 50, 9  # frames a second, and in a level's mean
RANGE_DB, MIN_SWING_DB = 25, 15  # below a channel's loud speech; and from its pauses up to that
DOMINANT_DB, FAINT_DB = 10, 40
MIN_ALONE_SECONDS, MIN_ALONE_SHARE, MIN_SEPARATE_SHARE = 1.0, 0.01, 0.6
# A file whose first minute is the same in every channel is not read to its end.
BLOCK_SECONDS, ALIKE_BLOCKS, ALIKE = 10, 6, 0.01
HELD = 10  # frames for which a channel stays open around its own sound


class Channels(NamedTuple):
    """The channels that each carry a speaker of their own. A usual recording has none."""

    path: Path
    numbers: list[int]
    levels_ct: NDArray[np.float32]  # in dB, relative to each channel's loud speech

    @classmethod
    def of(cls, path: Path) -> "Channels":
        """A channel is a speaker's if it is far louder than the rest now and then."""
        none, powers, alike = cls(path, [], np.zeros((0, 0), np.float32)), list[Samples](), 0
        with open_audio(path) as file:
            hop, size = file.samplerate / FRAME_RATE, BLOCK_SECONDS * file.samplerate
            for block in channel_blocks(file, size=size) if file.channels > 1 else ():
                alike += np.diff(block, axis=1).var() < ALIKE * block.var()
                if alike == len(powers) + 1 == ALIKE_BLOCKS:
                    return none
                if len(firsts := (np.arange(len(block) // hop) * hop).astype(int)):
                    powers.append(np.add.reduceat(np.square(block - block.mean(0)), firsts) / hop)
        if sum(map(len, powers)) < 2 * MIN_ALONE_SECONDS * FRAME_RATE:
            return none
        mean = np.full(SMOOTHED, 1 / SMOOTHED)
        powers_ct = np.stack([np.convolve(row, mean, "same") for row in np.concatenate(powers).T])
        levels_ct = 10 * np.log10(powers_ct.clip(1e-10))
        quiet_c, loud_c = np.percentile(levels_ct, [5, 99], axis=1)
        # Steady noise, or a channel with nothing plugged in, is no speaker.
        used = np.flatnonzero(
            (loud_c - quiet_c > MIN_SWING_DB) & (loud_c > loud_c.max() - FAINT_DB)
        )
        if len(used) < 2:
            return none
        levels_ct = (levels_ct - loud_c[:, None])[used].astype(np.float32)
        *_, second_t, first_t = np.sort(levels_ct, axis=0)
        is_active_t = first_t > -RANGE_DB
        is_alone_t = is_active_t & (first_t - second_t > DOMINANT_DB)
        alone_c = np.bincount(levels_ct.argmax(0)[is_alone_t], minlength=len(used))
        least = max(MIN_ALONE_SECONDS * FRAME_RATE, MIN_ALONE_SHARE * is_active_t.sum())
        is_speaker_c = alone_c >= least
        if is_speaker_c.sum() < 2 or is_alone_t.sum() < MIN_SEPARATE_SHARE * is_active_t.sum():
            return none
        return cls(path, used[is_speaker_c].tolist(), levels_ct[is_speaker_c])

    def blocks(self, number: int, rate: int) -> Iterator[Samples]:
        """One channel, muted wherever it only picks up another channel's speaker."""
        is_own_t = self.levels_ct[self.numbers.index(number)] > self.levels_ct.max(0) - DOMINANT_DB
        is_own_t &= self.levels_ct.max(0) > -RANGE_DB
        is_open_t = (np.convolve(is_own_t, np.ones(2 * HELD + 1), "same") > 0).astype(np.float32)
        return _faded(stream_audio(self.path, rate, channel=number), is_open_t, rate / FRAME_RATE)

    def sides(self) -> dict[str, Callable[[int], Iterator[Samples]]]:
        """Each channel's name, and its blocks at a given rate. With none, "" has their mean."""
        named = {channel_name(number): partial(self.blocks, number) for number in self.numbers}
        return dict(named) or {"": partial(stream_audio, self.path)}

    def turns(self) -> list[Turn]:
        """By the loudest channel, so they never overlap."""
        loudest_t = np.where(self.levels_ct.max(0) > -RANGE_DB, self.levels_ct.argmax(0), -1)
        edges = np.flatnonzero(np.diff(loudest_t, prepend=-2, append=-2))
        return [
            Turn(first / FRAME_RATE, last / FRAME_RATE, channel_name(self.numbers[row]))
            for first, last in zip(edges[:-1].tolist(), edges[1:].tolist(), strict=True)
            if (row := loudest_t[first]) >= 0
        ]


def channel_name(number: int) -> str:
    """A and B for the first two, as STM files have it."""
    return "AB"[number] if number < 2 else f"ch{number}"


def _faded(blocks: Iterable[Samples], gains_t: Samples, hop: float) -> Iterator[Samples]:
    first = 0
    for block in filter(len, blocks):
        frames = (first + np.arange(len(block))) / hop - 0.5
        near = np.arange(int(frames[0]), int(frames[-1]) + 2)
        yield block * np.interp(frames, near, gains_t.take(near, mode="clip")).astype(np.float32)
        first += len(block)
