"""A subword model's transcript, laid out as a CTC head over letters would give it.

Forced alignment then works by letters. By subwords, a text that differs from the model's only in
its capitals, or in one letter, would not match at all.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from voxloom.audio.fbank import FRAME_SECONDS
from voxloom.families.recognizer import Emission
from voxloom.text.normalize import Normalizer
from voxloom.text.tags import is_tag
from voxloom.text.tokenizers.base import Tokenizer
from voxloom.text.tokenizers.files import SPACE, SPECIALS
from voxloom.text.words import letters_of

FRAMES_A_LETTER = (2, 7)  # the least leaves room for a blank between two that are the same
UNSAID = -20.0  # the log-probability of any other letter


class LetterPosteriors:
    """Its `tokenizer` has the letters of the subwords, in lower case."""

    frame_seconds = FRAME_SECONDS

    def __init__(self, subwords: Tokenizer) -> None:
        spelled = ["" if is_tag(symbol) else letters_of(symbol) for symbol in subwords.symbols]
        symbols = [*SPECIALS, SPACE, *sorted(set("".join(spelled)) - {" "})]
        ids = {symbol: token for token, symbol in enumerate(symbols)}
        self._letters = [[ids[letter] for letter in text.replace(" ", SPACE)] for text in spelled]
        plain = {"case": "lower", "punctuation": "drop"}
        text = subwords.normalizer.settings.model_copy(update=plain)
        self.tokenizer = Tokenizer(symbols, None, Normalizer(text))

    def log_probs(self, emissions: Sequence[Emission], frames: int) -> NDArray[np.float32]:
        """(frames, letters). Each token's letters share the time until the next token."""
        best_t, free = np.zeros(frames, np.int64), 0
        ends = [*(emission.frame for emission in emissions[1:]), frames]
        for emission, end in zip(emissions, ends, strict=False):
            letters, free = self._letters[emission.token], max(free, emission.frame)
            step = int(np.clip((end - free) // max(1, len(letters)), *FRAMES_A_LETTER))
            for letter in letters:
                best_t[free : free + 1] = letter
                free += step
        log_probs_tv = np.full((frames, len(self.tokenizer)), UNSAID, np.float32)
        log_probs_tv[np.arange(frames), best_t] = 0
        return log_probs_tv
