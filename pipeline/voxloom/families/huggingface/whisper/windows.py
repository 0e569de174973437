"""Whisper's training windows: utterances packed end to end, as long audio presents them.

A model that only ever hears one short utterance in a window forgets how to go on after it. So a
share of the utterances is packed, with their timestamps, and a few windows hold only noise. The
packing follows from the data and the seed alone, so it is the same on any hardware.

A packed row's tokens are its language, then `previous` and the text before if it has any, then
`start` and all that the model is to write. An utterance that is alone keeps its own tokens.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from voxloom.data.features import FULL_SCALE
from voxloom.data.index import Index, Rows
from voxloom.families.huggingface.family import HOP, SAMPLE_RATE
from voxloom.families.huggingface.whisper.family import SPECIAL_TOKENS, WhisperArch
from voxloom.families.huggingface.whisper.tokenizer import SpecialTokens, full_generation_config
from voxloom.text.languages import script_of
from voxloom.text.tokenizers.published import MultilingualTokenizer
from voxloom.util import hashing

FRAME_RATE = SAMPLE_RATE // HOP
# A small corpus is packed anew for each of this many epochs, up to this many utterances in all.
MAX_PACKINGS, MAX_PACKED = 8, 200_000
TIMED_SHARE, PREVIOUS_SHARE = 0.6, 0.3  # of the packed windows
CUT_OFF_SHARE = 0.85  # of the timed ones, which end in the middle of the next utterance
MAX_PREVIOUS_TOKENS = 48
# A pause is usually short, and sometimes long. So is the time before the first utterance.
SHORT_PAUSE, LONG_PAUSE, LONG_PAUSE_SHARE, LATE_START_SHARE = 40, 500, 0.04, 0.15
NOISE_SHARE, NOISE_FRAMES = 0.02, (100, 1000)  # noise windows for each utterance, and their length
NOISE_LEVELS_DB = (-65, -20)
QUIET_SHARE = 0.1  # of an utterance's frames, from which the pause after it is filled
TOKENS_FOR_SCRIPT = 8


class Window(NamedTuple):
    """One row: which utterances it holds, and when. With none, it holds noise."""

    frames: int
    rows: tuple[int, ...] = ()
    starts: tuple[int, ...] = ()  # in frames. The last utterance may pass the window's end.
    is_packed: bool = False
    is_timed: bool = False
    previous: tuple[int, ...] = ()  # the utterances whose text is its prompt
    language: int = 0  # the token, for noise


class Windows(Index):
    """A train index whose rows are windows."""

    def __init__(
        self,
        utterances: Index,
        arch: WhisperArch,
        tokenizer: MultilingualTokenizer,
        share: float,
        seed: int,
    ) -> None:
        """`share` of the utterances are packed, and the rest stay alone."""
        self.packed_from, self._tokenizer, self._share = utterances, tokenizer, share
        generation = full_generation_config(arch.about, arch.generation, tokenizer)
        self._special = SpecialTokens.of(tokenizer, generation)
        self._max_frames = 2 * arch.number("max_source_positions")
        self._max_tokens = arch.number("max_target_positions") - SPECIAL_TOKENS
        self._has_timestamps = self._special.timestamp(self._max_frames) < len(tokenizer)
        self._lengths, self._sizes = utterances.frames.tolist(), utterances.token_counts.tolist()

        self._windows, packings, corpora = list[Window](), list[int](), list[str]()
        groups = self._groups()
        for packing in range(int(np.clip(MAX_PACKED // len(utterances), 1, MAX_PACKINGS))):
            key = hashing.number(seed, "packing", packing)
            rng, ranks = np.random.default_rng(key), np.argsort(utterances.by_speaker(key))
            for (corpus, language, _), rows in sorted(groups.items()):
                windows = list(self._pack(sorted(rows, key=ranks.__getitem__), rng))
                noise = rng.integers(*NOISE_FRAMES, rng.binomial(len(rows), NOISE_SHARE)).tolist()
                windows += [Window(min(n, self._max_frames), language=language) for n in noise]
                self._windows += windows
                packings += [packing] * len(windows)
                corpora += [corpus] * len(windows)

        self.pairs, self.digest = False, utterances.digest
        self.speaker_names, self.packings = utterances.speaker_names, np.array(packings)
        self._corpus_of_row = np.array(corpora)
        self.frames = np.array([window.frames for window in self._windows], np.uint32)
        self.seconds = (self.frames / FRAME_RATE).astype(np.float32)
        self.speakers = np.zeros(len(self._windows), np.uint32)
        self.keys = np.random.default_rng(seed).integers(2**64, size=len(self), dtype=np.uint64)
        prompts, self._target_counts = np.array(list(map(self._token_counts, self._windows))).T
        self.token_counts = prompts + self._target_counts

    @property
    def target_counts(self) -> NDArray[Any]:
        return self._target_counts

    @cached_property
    def corpora(self) -> dict[str, Rows]:
        names = self.utterances.corpora
        return {name: np.flatnonzero(self._corpus_of_row == name) for name in names}

    def _groups(self) -> dict[tuple[str, int, str], list[int]]:
        """A window keeps to one corpus and one language, or to one script where none is named."""
        index, groups = self.utterances, defaultdict(list)
        languages = index.tokens_at(0).tolist()
        for corpus, rows in index.corpora.items():
            for row in rows.tolist():
                script = ""
                if languages[row] == self._special.end:
                    script = script_of(self._tokenizer.spell(self._text(row)[:TOKENS_FOR_SCRIPT]))
                groups[corpus, languages[row], script].append(row)
        return groups

    def _pack(self, rows: list[int], rng: np.random.Generator) -> Iterator[Window]:
        # An utterance with no words stays alone, or the model would never learn to write nothing.
        yield from (self._alone(row) for row in rows if self._sizes[row] == 1)
        rows = [row for row in rows if self._sizes[row] > 1]
        if not rows:
            return
        in_a_window = max(1, self._max_frames * len(rows) / sum(self._lengths[r] for r in rows))
        chance = self._share / (self._share + (1 - self._share) * in_a_window)
        first = 0
        while first < len(rows):
            window, used = self._alone(rows[first]), 1
            if rng.random() < chance and (packed := self._packed(rows, first, rng)):
                window, used = packed
            yield window
            first += used

    def _alone(self, row: int) -> Window:
        return Window(self._lengths[row], (row,), (0,))

    def _packed(
        self, rows: list[int], first: int, rng: np.random.Generator
    ) -> tuple[Window, int] | None:
        """A window from `rows[first]` on, and how many utterances it holds whole."""
        is_timed = self._has_timestamps and rng.random() < TIMED_SHARE
        previous = rows[max(0, first - 3) : first] if rng.random() < PREVIOUS_SHARE else []
        room = self._max_tokens - self._prompt_size(previous) - 2
        now = int(rng.integers(LONG_PAUSE)) if rng.random() < LATE_START_SHARE else 0
        starts, last, end = [], first, 0
        while last < len(rows) and now + self._lengths[rows[last]] <= self._max_frames:
            if (room := room - self._sizes[rows[last]] - 1) < 0:
                break
            starts.append(now)
            end, last = now + self._lengths[rows[last]], last + 1
            is_long = rng.random() < LONG_PAUSE_SHARE
            now = end + int(rng.integers(LONG_PAUSE if is_long else SHORT_PAUSE))
        if not (used := last - first):
            return None
        is_full = last < len(rows) and room >= 0
        has_room = now + SHORT_PAUSE < self._max_frames
        if is_timed and is_full and has_room and rng.random() < CUT_OFF_SHARE:
            starts, end, last = [*starts, now], self._max_frames, last + 1
        held = tuple(rows[first:last])
        return Window(end, held, tuple(starts), True, is_timed, tuple(previous)), used

    def _text(self, row: int) -> list[int]:
        return self.utterances.tokens(row)[1:].tolist()

    def _prompt_size(self, previous: Sequence[int]) -> int:
        size = sum(self._sizes[row] - 1 for row in previous)
        return size and 1 + min(size, MAX_PREVIOUS_TOKENS, self._max_tokens // 4)

    def _segments(self, window: Window) -> Iterator[tuple[int, int, int | None]]:
        """Each utterance with its start and its end. One that is cut off has no end."""
        for row, start in zip(window.rows, window.starts, strict=True):
            end = start + self._lengths[row]
            yield row, start, end if end <= window.frames else None

    def _token_counts(self, window: Window) -> tuple[int, int]:
        """Those before `start`, and the rest. They are counted without reading a token."""
        if not window.is_packed:
            return 0, self._sizes[window.rows[0]] if window.rows else 1
        whole = [self._sizes[row] - 1 for row, _, end in self._segments(window) if end]
        marks = len(whole) + len(window.rows) if window.is_timed else 1
        return self._prompt_size(window.previous) + 1, 1 + marks + sum(whole)

    def tokens(self, row: int) -> NDArray[np.uint32]:
        window, special = self._windows[row], self._special
        if not window.rows:
            return np.array([window.language], np.uint32)
        if not window.is_packed:
            return self.utterances.tokens(window.rows[0])
        tokens = [int(self.utterances.tokens(window.rows[0])[0])]
        if size := self._prompt_size(window.previous):
            before = [token for other in window.previous for token in self._text(other)]
            tokens += [special.previous, *before[1 - size :]]
        tokens += [special.start, *[special.no_timestamps] * (not window.is_timed)]
        for utterance, start, end in self._segments(window):
            # A start with no end tells a runtime where its next window must begin.
            tokens += [special.timestamp(start)] * window.is_timed
            if end:
                tokens += self._text(utterance) + [special.timestamp(end)] * window.is_timed
        return np.array(tokens, np.uint32)

    def name(self, row: int) -> str:
        return " + ".join(map(self.utterances.name, self._windows[row].rows)) or f"noise {row}"

    def padded_features(
        self, rows: Sequence[int | None], draws: Sequence[int] | None = None
    ) -> NDArray[Any]:
        longest = max((self.frames[row] for row in rows if row is not None), default=0)
        values = np.zeros((len(rows), longest, HOP), np.int16)
        for position, row in enumerate(rows):
            if row is not None:
                key = draws[position] if draws else int(self.keys[row])
                values[position, : self.frames[row]] = self._audio(self._windows[row], key)
        return values

    def _audio(self, window: Window, key: int) -> NDArray[np.int16]:
        rng = np.random.default_rng(key % 2**64)
        if not window.rows:
            return _noise(window.frames, rng)
        draws = rng.integers(2**63, size=len(window.rows)).tolist()
        stored = self.utterances.padded_features(window.rows, draws)
        parts, end = [], 0
        for frames, row, start in zip(stored, window.rows, window.starts, strict=True):
            speech = frames[: self._lengths[row]]
            parts += [_room_tone(speech, start - end, rng), speech]
            end = start + len(speech)
        return np.concatenate(parts)[: window.frames]


def _room_tone(
    speech: NDArray[np.int16], frames: int, rng: np.random.Generator
) -> NDArray[np.int16]:
    """A pause from the utterance's quietest frames. Real recordings have no digital silence."""
    if not frames:
        return speech[:0]
    quietest = np.argsort(speech.var(axis=1), kind="stable")[: 1 + int(QUIET_SHARE * len(speech))]
    return speech[rng.choice(quietest, frames)]


def _noise(frames: int, rng: np.random.Generator) -> NDArray[np.int16]:
    """Anything from white to brown noise, whose level drifts."""
    size = frames * HOP
    spectrum = np.fft.rfft(rng.standard_normal(size))
    hertz = np.fft.rfftfreq(size, 1 / SAMPLE_RATE).clip(min=50)
    samples = np.fft.irfft(spectrum * hertz ** -rng.uniform(0, 1), size)
    drift_db = np.interp(np.linspace(0, 7, size), np.arange(8), rng.normal(0, 3, 8))
    gain = 10 ** ((rng.uniform(*NOISE_LEVELS_DB) + drift_db) / 20) / samples.std()
    return (FULL_SCALE * (gain * samples).clip(-0.99, 0.99)).astype(np.int16).reshape(-1, HOP)
