"""What a listener hears in a voice, beside its words: how good it sounds, and whose it is."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from voxloom.api.speaker_embedding import SpeakerEmbedder
from voxloom.audio.quality import mos
from voxloom.config.corpus import SPEAKER_WEIGHTS_CURE
from voxloom.corpus.speakers.clustering import Vectors, unit
from voxloom.data.cuts import Cut
from voxloom.families.synthesizer import AudioBackend, Resynthesized
from voxloom.util.errors import VoxloomError

log = logging.getLogger(__name__)
REFERENCES = 20  # recordings that stand for a speaker


class VoiceScorer:
    """Similarity is the cosine to the mean embedding of the speaker's other `cuts`."""

    def __init__(self, backend: AudioBackend[Any, Any], cuts: Sequence[Cut]) -> None:
        self._rate, self._embedder = backend.sample_rate, None
        self._references = defaultdict[str, dict[str, Vectors]](dict)  # by speaker and cut
        self._real_mos: dict[str, float] = {}  # by cut
        with suppress(VoxloomError):
            self._embedder = SpeakerEmbedder.load()
        if not self._embedder:
            log.warning("The voice's similarity is not scored. %s", SPEAKER_WEIGHTS_CURE)
            return
        for cut in cuts:
            if len(known := self._references[cut.speaker]) < REFERENCES:
                known[cut.id] = self._embedder.of_utterance(backend.real(cut), self._rate)

    def figures(self, row: Resynthesized) -> dict[str, float]:
        sounds, known = {"": row.made, "real_": row.real}, self._references[row.cut.speaker]
        if row.cut.id not in self._real_mos:
            self._real_mos[row.cut.id] = round(mos(row.real, self._rate), 2)
        figures = {
            "mos": round(mos(row.made, self._rate), 2),
            "real_mos": self._real_mos[row.cut.id],
        }
        others = [embedding for name, embedding in known.items() if name != row.cut.id]
        if self._embedder and others and row.made.any() and np.isfinite(row.made).all():
            speaker_d = unit(np.mean(others, axis=0))
            for kind, samples in sounds.items():
                cosine = self._embedder.of_utterance(samples, self._rate) @ speaker_d
                figures[f"{kind}similarity"] = round(float(cosine), 3)
        return figures
