"""Cut one recording into utterances, in the way that the text beside it allows."""

import itertools
import json
import warnings
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch

from voxloom.api.offline_recognizer import Hearing
from voxloom.audio.samples import AudioError, Samples, resample, stretches
from voxloom.config.corpus import Corpus
from voxloom.corpus.formats.import_log import remark, watch, watch_audio
from voxloom.corpus.formats.rows import BadRowError
from voxloom.corpus.segmenting import transcripts
from voxloom.corpus.segmenting.alignment import Posteriors, aligned, words_of
from voxloom.corpus.segmenting.offsets import as_clock, offset_of
from voxloom.corpus.segmenting.recordings import Arrays, Found, Segmented, Sound
from voxloom.corpus.segmenting.segments import (
    ALIGNED,
    CLAUSE,
    DOUBTFUL,
    GIVEN,
    RATE,
    SENTENCE,
    Piece,
    joined,
)
from voxloom.corpus.segmenting.transcripts import Text, text_of
from voxloom.families.language_id import SAMPLED
from voxloom.scoring.disagreement import disagreement

if TYPE_CHECKING:
    from voxloom.api.offline_recognizer import Hearing


LABELLED_AT_ONCE = 32


class Model(NamedTuple):
    """A recogniser, and a digest of its files."""

    hearing: "Hearing"
    digest: str


class Cutter:
    """What a model heard is kept in `memory`, so that an edited text or a kill costs little."""

    def __init__(
        self, corpus: Corpus, memory: Path, aligner: Model | None, labeller: Model | None
    ) -> None:
        self._corpus, self._memory, self._labeller = corpus, memory, labeller
        self._aligner = aligner if aligner and aligner.hearing.frame_seconds else None
        self._language = corpus.segment.language or ""
        self._lengths = corpus.segment.min_seconds, corpus.segment.max_seconds

    def cut(self, found: Found, is_scored: bool) -> Segmented:
        watch_audio(found.audio)
        texts = [str(watch("lists", text)) for text in found.texts]
        result = Segmented(found.name, str(found.audio), "".join(texts[:1]), found.speaker)
        try:
            text = (
                text_of(found, self._corpus, bool(self._aligner))
                if texts
                else Text({None: self._may_label(is_scored)})
            )
            for channel, written in text.channels.items():
                sound = Sound(found, channel, self._memory)
                if not texts:
                    pieces = self._labelled(sound)
                elif self._aligner:
                    pieces = self._aligned(sound, written, self._aligner)
                else:
                    pieces = self._as_timed(sound, written, found, text)
                result.channels.append((channel, pieces))
                result.seconds += sound.loudness.seconds
        except BadRowError as error:
            result.channels, result.fault = [], (error.kind, str(error))
        except AudioError as error:
            result.channels, result.fault = [], (error.kind, f"{found.audio}: {error.detail}")
        if not result.fault and all(p.left_out for _, pieces in result.channels for p in pieces):
            cure = "check that the text is this recording's" if texts else "no speech was sure"
            result.fault = "no utterance", f"{cure}; left_out.tsv says where its time went"
        return result

    def _may_label(self, is_scored: bool) -> list[Piece]:
        if is_scored or not self._labeller:
            cure = "a model's labels are never scored" if is_scored else "or set `segment.model`"
            raise BadRowError(
                f"put its subtitles or its transcript beside it; {cure}", "empty text"
            )
        return []

    def _as_timed(
        self, sound: Sound, written: list[Piece], found: Found, text: Text
    ) -> list[Piece]:
        if self._labeller:
            remark(found.texts[0], "its times stand, as `segment.model` has no CTC head.")
        loudness, offset = sound.loudness, self._corpus.segment.offset_of(found.name)
        if offset is None:
            offset = offset_of(found.name, written, loudness, sound.clock, text.timestamp_map)
            if offset:
                said = f"its clock is taken to read {as_clock(offset)} when its recording starts."
                remark(found.texts[0], f"{said} `segment.offset` can say otherwise.")
        timed = transcripts.as_timed(written, loudness.seconds, offset, sound.clock.gaps)
        return list(joined(timed, loudness, self._lengths, GIVEN))

    def _aligned(self, sound: Sound, written: list[Piece], aligner: Model) -> list[Piece]:
        hearing = aligner.hearing

        def listen() -> Arrays:
            heard = hearing.posteriors(sound.blocks(hearing.rate))
            return {"tokens": heard.tokens_tk, "costs": heard.costs_tk}

        arrays = sound.remembered("heard", aligner.digest, listen)
        heard = Posteriors(arrays["tokens"], arrays["costs"], hearing.frame_seconds or 0)
        timed = aligned(words_of(written), heard, hearing.tokenizer, self._language)
        return list(joined(timed, sound.loudness, self._lengths, ALIGNED))

    def _labelled(self, sound: Sound) -> list[Piece]:
        pass  # subtitles alone need no torch

        assert self._labeller
        hearing, digest = self._labeller

        def label() -> Arrays:
            voice = voiced(sound.blocks(RATE), self._lengths[1] - 2 * GIVEN.margin)
            pieces = list(joined(voice, sound.loudness, self._lengths, GIVEN))
            found, kept = (
                [piece for piece in pieces if piece.left_out],
                [piece for piece in pieces if not piece.left_out],
            )
            audio = stretches(
                sound.blocks(hearing.rate), (piece[1:3] for piece in kept), hearing.rate
            )
            sample = kept[:: 1 + len(kept) // SAMPLED]
            spans = (piece[1:3] for piece in sample)
            heard = stretches(sound.blocks(hearing.rate), spans, hearing.rate)
            language = hearing.language_of(heard, self._language)
            for first in range(0, len(kept), LABELLED_AT_ONCE):
                group = kept[first : first + LABELLED_AT_ONCE]
                found += labelled(
                    group, list(itertools.islice(audio, len(group))), hearing, language
                )
            return {"pieces": np.array(json.dumps(sorted(found, key=lambda piece: piece.start)))}

        arrays = sound.remembered("labels", [digest, self._lengths, self._language], label)
        return [Piece(*piece) for piece in json.loads(str(arrays["pieces"]))]


# Cut a recording that has no text where a voice is heard, and have a recogniser write it.


WINDOW = 512  # samples, as Silero's detector takes them
SENTENCE_PAUSE_SECONDS = 0.5
# A second hearing is this much faster. What a recogniser makes up, it seldom makes up twice.
FASTER, MOST_CHANGE = 1.1, 0.1
LETTERS_A_SECOND = (2.0, 40.0)


@cache
def _silero() -> tuple[Any, Any]:
    threads = torch.get_num_threads()
    with warnings.catch_warnings(action="ignore"):
        import silero_vad

        torch.set_num_threads(threads)  # its import leaves one
        return silero_vad, silero_vad.load_silero_vad()


@torch.inference_mode()
def voiced(blocks: Iterable[Samples], most_seconds: float) -> list[Piece]:
    """Stretches of speech, none longer than this. The blocks are at 16 kHz."""
    silero, detector = _silero()
    detector.reset_states()
    chances, held = list[float](), np.zeros(0, np.float32)
    for block in blocks:
        held = np.concatenate([held, block])
        whole = len(held) // WINDOW * WINDOW
        windows, held = torch.from_numpy(held[:whole]).view(-1, WINDOW), held[whole:]
        chances += [float(detector(window, RATE)) for window in windows]
    found = silero.get_speech_timestamps_from_probs(
        chances, sampling_rate=RATE, max_speech_duration_s=most_seconds, speech_pad_ms=60
    )
    spans = [(speech["start"] / RATE, speech["end"] / RATE) for speech in found]
    following = [start for start, _ in spans[1:]] + [np.inf]
    return [
        Piece("", start, end, ending=SENTENCE if after - end > SENTENCE_PAUSE_SECONDS else CLAUSE)
        for (start, end), after in zip(spans, following, strict=False)
    ]


def labelled(
    pieces: list[Piece], audio: list[Samples], hearing: Hearing, language: str
) -> Iterator[Piece]:
    languages = [language] * len(pieces)
    faster = [resample(samples, FASTER * hearing.rate, hearing.rate) for samples in audio]
    texts = hearing.texts(audio, languages), hearing.texts(faster, languages)
    for piece, text, again in zip(pieces, *texts, strict=True):
        found = disagreement(text, again, language)
        pace = found.letters / (piece.end - piece.start)
        is_sound = found.cer <= MOST_CHANGE and LETTERS_A_SECOND[0] <= pace <= LETTERS_A_SECOND[1]
        yield piece._replace(text=text, left_out="" if is_sound else DOUBTFUL)
