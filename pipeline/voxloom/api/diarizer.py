"""Who spoke when, in audio of any length."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from voxloom.api.speaker_embedding import WINDOW, SpeakerEmbedder
from voxloom.audio.samples import Samples
from voxloom.corpus.speakers.clustering import (
    Labels,
    Vectors,
    Windows,
    speaker_centres,
    window_spans,
)
from voxloom.corpus.speakers.turns import Turn, speaker_name
from voxloom.families.long_audio import vad
from voxloom.families.long_audio.speech import FRAME_RATE, find_speech, levels_of

FRAME = vad.RATE // FRAME_RATE  # in samples
BLOCK = 60 * vad.RATE
# A change of speaker costs less in a pause. The costs are in cosine, times windows' lengths.
CHANGE_COST, COST_IN_PAUSE, CLEAR_PAUSE_FRAMES = 0.4, 0.02, 10
JOINED_FRAMES = 100  # a shorter pause is part of the turn


class Diarization(NamedTuple):
    """A recording's turns, and each speaker's mean embedding. S1 is who speaks first."""

    turns: list[Turn]
    voices: dict[str, list[float]]


class Diarizer:
    """`speakers` is how many each recording has, or "auto". `model` is a speaker model's folder."""

    def __init__(
        self, speakers: int | Literal["auto"], model: Path | None = None, device: str = "cpu"
    ) -> None:
        self.speakers, self._model, self._device = speakers, model, device

    @cached_property
    def embedder(self) -> SpeakerEmbedder:
        return SpeakerEmbedder.load(self._model, self._device)

    def __call__(self, blocks: Iterable[Samples], channel: str = "", of: int = 1) -> Diarization:
        """The blocks are at 16 kHz. They may be one `channel` `of` several that carry speakers."""
        number = None if self.speakers == "auto" else self.speakers
        if channel and number:
            number = 1 if number <= of else None
        turns, voices = Embedded.of(blocks, self.embedder).diarized(number)
        names = {
            name: f"{channel}-{name}" if len(voices) > 1 else channel for name in voices if channel
        }
        return Diarization(
            [turn._replace(speaker=names.get(turn.speaker, turn.speaker)) for turn in turns],
            {names.get(name, name): voice for name, voice in voices.items()},
        )


class Embedded(NamedTuple):
    """A recording's speech, with its pauses taken out. Frames are of 10 ms."""

    frames_t: NDArray[np.int32]  # where each frame is in the recording
    spans_w2: Labels  # of the windows, in those frames
    embeddings_wd: Vectors

    @classmethod
    def of(cls, blocks: Iterable[Samples], embedder: SpeakerEmbedder) -> "Embedded":
        """The blocks are at 16 kHz. No window crosses a pause, so a short reply has its own."""
        frames, spans, embeddings, done = [], [], [], 0
        for frames_t, speech_tn in _whole_phrases(blocks):
            firsts = [0, *_phrase_starts(frames_t), len(frames_t)]
            spans_w2 = np.concatenate([a + window_spans(b - a) for a, b in pairwise(firsts)])
            windows_wn = np.stack([np.resize(speech_tn[a:b], WINDOW) for a, b in spans_w2])
            frames.append(frames_t)
            spans.append(done + spans_w2)
            embeddings.append(embedder.of_windows(windows_wn))
            done += len(frames_t)
        if not done:
            return cls(np.zeros(0, np.int32), np.zeros((0, 2), np.intp), np.zeros((0, 0), "f"))
        return cls(*map(np.concatenate, (frames, spans, embeddings)))

    def diarized(self, speakers: int | None = None) -> Diarization:
        """With no number of `speakers`, it is estimated."""
        if not len(frames_t := self.frames_t):
            return Diarization([], {})
        pauses_t = np.diff(frames_t, prepend=frames_t[0] - 1) - 1
        costs_t = np.interp(pauses_t, [0, CLEAR_PAUSE_FRAMES], [CHANGE_COST, COST_IN_PAUSE])
        windows = Windows(self.embeddings_wd, self.spans_w2, costs_t.astype(np.float32))
        labels_t = windows.labels(centres_kd := speaker_centres(windows, speakers))

        firsts = np.flatnonzero((np.diff(labels_t, prepend=-1) != 0) | (pauses_t >= JOINED_FRAMES))
        lasts, labels = np.append(firsts[1:], len(frames_t)) - 1, labels_t[firsts].tolist()
        names = {label: speaker_name(n) for n, label in enumerate(dict.fromkeys(labels))}
        times = (
            (frames_t[firsts] / FRAME_RATE).tolist(),
            ((frames_t[lasts] + 1) / FRAME_RATE).tolist(),
        )
        voices = {name: centres_kd[label].astype(float).round(4) for label, name in names.items()}
        turns = list(map(Turn, *times, map(names.__getitem__, labels)))
        return Diarization(turns, {name: voice.tolist() for name, voice in voices.items()})


def _phrase_starts(frames_t: NDArray[np.int32]) -> list[int]:
    return (np.flatnonzero(np.diff(frames_t) > CLEAR_PAUSE_FRAMES) + 1).tolist()


def _whole_phrases(blocks: Iterable[Samples]) -> Iterator[tuple[NDArray[np.int32], Samples]]:
    """The frames of speech and their samples, about a block at a time."""
    frames_t, speech_tn = np.zeros(0, np.int32), np.zeros((0, FRAME), np.float32)
    for number, block in enumerate(_in_blocks(blocks)):
        is_speech = find_speech(block, vad.RATE, levels_of(block, FRAME))
        found_t = number * BLOCK // FRAME + np.flatnonzero(is_speech)
        frames_t = np.concatenate([frames_t, found_t], dtype=np.int32)
        speech_tn = np.concatenate([speech_tn, block.reshape(-1, FRAME)[is_speech]])
        # The last phrase may go on in the next block. An endless one is cut.
        end = max(_phrase_starts(frames_t), default=len(frames_t) * (speech_tn.size > BLOCK))
        if end:
            yield frames_t[:end], speech_tn[:end]
            frames_t, speech_tn = frames_t[end:], speech_tn[end:]
    if len(frames_t):
        yield frames_t, speech_tn


def _in_blocks(blocks: Iterable[Samples]) -> Iterator[Samples]:
    """Of BLOCK samples each. The last has whole frames."""
    pending = np.zeros(0, np.float32)
    for block in blocks:
        pending = np.concatenate([pending, block])
        while len(pending) >= BLOCK:
            yield pending[:BLOCK]
            pending = pending[BLOCK:]
    if len(pending) >= FRAME:
        yield pending[: len(pending) // FRAME * FRAME]
