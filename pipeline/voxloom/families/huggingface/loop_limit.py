"""Makes transformers end a decoder's loop, which it would otherwise write up to the token limit."""

import math
from typing import Any

from voxloom.util.files import Record

# Speakers repeat shorter phrases. In some scripts, 32 tokens are only two or three words.
MIN_TOKENS, MIN_SECONDS, FAST_SPEECH_QUANTILE = 32, 6, 0.9


def with_loop_limit(generation: Record, train: Any) -> Record:
    """The generation config, with a ban on writing any long phrase twice."""
    utterances = train.utterances
    rates = utterances.token_counts / utterances.seconds
    rates.sort()
    fast = float(rates[int(FAST_SPEECH_QUANTILE * len(rates))])
    return generation | {"no_repeat_ngram_size": max(MIN_TOKENS, math.ceil(MIN_SECONDS * fast))}
