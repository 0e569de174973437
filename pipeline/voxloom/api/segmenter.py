"""Segment a recording into utterances: by its subtitles, forced alignment or pseudo-labels."""

import itertools
import json
import warnings
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from voxloom.api.offline_recognizer import OfflineRecognizer
from voxloom.audio.samples import AudioError, Samples, resample, stretches
from voxloom.config.corpus import Corpus
from voxloom.corpus.formats.import_log import remark, watch, watch_audio
from voxloom.corpus.formats.rows import BadRowError
from voxloom.corpus.segmenting import transcripts
from voxloom.corpus.segmenting.alignment import Posteriors, aligned, words_of
from voxloom.corpus.segmenting.offsets import as_clock, offset_of
from voxloom.corpus.segmenting.recordings import Arrays, RecordingFiles, Segmented, Sound
from voxloom.corpus.segmenting.segments import (
    ALIGNED,
    CLAUSE,
    CUE_TIMED,
    DOUBTFUL,
    RATE,
    SENTENCE,
    Piece,
    joined,
)
from voxloom.corpus.segmenting.transcripts import Text, text_of
from voxloom.families.language_id import SAMPLED
from voxloom.families.long_audio.vad import VoiceDetector
from voxloom.scoring.disagreement import disagreement

LABELLED_AT_ONCE = 32
SENTENCE_PAUSE_SECONDS = 0.5
# Each piece is decoded again at this speed, because a hallucination seldom repeats.
RECHECK_SPEED, MAX_RECHECK_CER = 1.1, 0.1
LETTERS_PER_SECOND = (2.0, 40.0)


class Model(NamedTuple):
    """A recogniser, and a digest of its files."""

    recognizer: OfflineRecognizer
    digest: str


class Segmenter:
    """Segments recordings. Model outputs are cached in `memory`, so that a rerun costs little."""

    def __init__(
        self, corpus: Corpus, memory: Path, aligner: Model | None, labeller: Model | None
    ) -> None:
        self._corpus, self._memory, self._labeller = corpus, memory, labeller
        self._aligner = aligner if aligner and aligner.recognizer.frame_seconds else None
        self._language = corpus.segment.language or ""
        self._lengths = corpus.segment.min_seconds, corpus.segment.max_seconds

    def cut(self, recording: RecordingFiles, is_scored: bool) -> Segmented:
        watch_audio(recording.audio)
        texts = [str(watch("lists", text)) for text in recording.texts]
        result = Segmented(
            recording.name, str(recording.audio), "".join(texts[:1]), recording.speaker
        )
        try:
            text = (
                text_of(recording, self._corpus, bool(self._aligner))
                if texts
                else Text({None: self._may_label(is_scored)})
            )
            for channel, written in text.channels.items():
                sound = Sound(recording, channel, self._memory)
                if not texts:
                    pieces = self._pseudo_labelled(sound)
                elif self._aligner:
                    pieces = self._aligned(sound, written, self._aligner)
                else:
                    pieces = self._as_timed(sound, written, recording, text)
                result.channels.append((channel, pieces))
                result.seconds += sound.loudness.seconds
        except BadRowError as error:
            result.channels, result.fault = [], (error.kind, str(error))
        except AudioError as error:
            result.channels, result.fault = [], (error.kind, f"{recording.audio}: {error.detail}")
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
        self, sound: Sound, written: list[Piece], recording: RecordingFiles, text: Text
    ) -> list[Piece]:
        if self._labeller:
            remark(recording.texts[0], "its times stand, as `segment.model` has no CTC head.")
        loudness, offset = sound.loudness, self._corpus.segment.offset_of(recording.name)
        if offset is None:
            offset = offset_of(recording.name, written, loudness, sound.clock, text.timestamp_map)
            if offset:
                note = f"its clock is taken to read {as_clock(offset)} when its recording starts."
                remark(recording.texts[0], f"{note} `segment.offset` can say otherwise.")
        timed = transcripts.as_timed(written, loudness.seconds, offset, sound.clock.gaps)
        return list(joined(timed, loudness, self._lengths, CUE_TIMED))

    def _aligned(self, sound: Sound, written: list[Piece], aligner: Model) -> list[Piece]:
        recognizer = aligner.recognizer

        def compute() -> Arrays:
            posteriors = recognizer.posteriors(sound.blocks(recognizer.rate))
            return {"tokens": posteriors.tokens_tk, "costs": posteriors.costs_tk}

        arrays = sound.remembered("heard", aligner.digest, compute)
        posteriors = Posteriors(arrays["tokens"], arrays["costs"], recognizer.frame_seconds or 0)
        timed = aligned(words_of(written), posteriors, recognizer.tokenizer, self._language)
        return list(joined(timed, sound.loudness, self._lengths, ALIGNED))

    def _pseudo_labelled(self, sound: Sound) -> list[Piece]:
        assert self._labeller
        recognizer, digest = self._labeller

        def audio_of(pieces: list[Piece]) -> Iterator[Samples]:
            spans = (piece[1:3] for piece in pieces)
            return stretches(sound.blocks(recognizer.rate), spans, recognizer.rate)

        def label() -> Arrays:
            speech = voiced(sound.blocks(RATE), self._lengths[1] - 2 * CUE_TIMED.margin)
            pieces = list(joined(speech, sound.loudness, self._lengths, CUE_TIMED))
            results = [piece for piece in pieces if piece.left_out]
            kept = [piece for piece in pieces if not piece.left_out]
            sample = kept[:: 1 + len(kept) // SAMPLED]
            language = recognizer.language_of(audio_of(sample), self._language)
            audio = audio_of(kept)
            for first in range(0, len(kept), LABELLED_AT_ONCE):
                group = kept[first : first + LABELLED_AT_ONCE]
                samples = list(itertools.islice(audio, len(group)))
                results += pseudo_label(group, samples, recognizer, language)
            return {"pieces": np.array(json.dumps(sorted(results, key=lambda piece: piece.start)))}

        arrays = sound.remembered("labels", [digest, self._lengths, self._language], label)
        return [Piece(*piece) for piece in json.loads(str(arrays["pieces"]))]


@cache
def _silero() -> Any:
    threads = torch.get_num_threads()
    with warnings.catch_warnings(action="ignore"):
        import silero_vad

        torch.set_num_threads(threads)  # importing it sets the count to 1
        return silero_vad


def voiced(blocks: Iterable[Samples], most_seconds: float) -> list[Piece]:
    """Stretches of speech by Silero's VAD, none over `most_seconds`. The blocks are at 16 kHz."""
    detector = VoiceDetector()
    probs = [prob for block in blocks for prob in detector.accept(block).tolist()]
    timestamps = _silero().get_speech_timestamps_from_probs(
        probs, sampling_rate=RATE, max_speech_duration_s=most_seconds, speech_pad_ms=60
    )
    spans = [(speech["start"] / RATE, speech["end"] / RATE) for speech in timestamps]
    following = [start for start, _ in spans[1:]] + [np.inf]
    return [
        Piece("", start, end, ending=SENTENCE if after - end > SENTENCE_PAUSE_SECONDS else CLAUSE)
        for (start, end), after in zip(spans, following, strict=False)
    ]


def pseudo_label(
    pieces: list[Piece], audio: list[Samples], recognizer: OfflineRecognizer, language: str
) -> Iterator[Piece]:
    """Transcribe each piece. One with an unstable text or an unlikely pace is left out."""
    languages, rate = [language] * len(pieces), recognizer.rate
    faster = [resample(samples, RECHECK_SPEED * rate, rate) for samples in audio]
    texts = recognizer.texts(audio, languages), recognizer.texts(faster, languages)
    for piece, text, faster_text in zip(pieces, *texts, strict=True):
        change = disagreement(text, faster_text, language)
        pace = change.letters / (piece.end - piece.start)
        slowest, fastest = LETTERS_PER_SECOND
        is_reliable = change.cer <= MAX_RECHECK_CER and slowest <= pace <= fastest
        yield piece._replace(text=text, left_out="" if is_reliable else DOUBTFUL)
