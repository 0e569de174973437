"""Segment a recording into utterances: by its subtitles, forced alignment or pseudo-labels."""

import itertools
import json
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from voxloom.api.diarizer import Diarizer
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
    TWO_SPEAKERS,
    Piece,
    joined,
)
from voxloom.corpus.segmenting.transcripts import Text, text_of
from voxloom.corpus.speakers.channels import Channels
from voxloom.corpus.speakers.turns import Timeline, Turn
from voxloom.families.language_id import SAMPLED
from voxloom.families.long_audio.vad import VoiceDetector
from voxloom.scoring.disagreement import disagreement

LABELLED_AT_ONCE = 32
SENTENCE_PAUSE_SECONDS = 0.5
# Each piece is decoded again at this speed, because a hallucination seldom repeats.
RECHECK_SPEED, MAX_RECHECK_CER = 1.1, 0.1
LETTERS_PER_SECOND = (2.0, 40.0)
# A change of speaker is placed to about this much, and a cue's times are no better.
MIN_TURN_SECONDS, MAX_OTHER_SECONDS = 0.25, 0.7
Blocks = Callable[[int], Iterator[Samples]]  # at a given rate


class Model(NamedTuple):
    """A recogniser, and a digest of its files."""

    recognizer: OfflineRecognizer
    digest: str


class Segmenter:
    """Segments recordings. Model outputs are cached in `memory`, so that a rerun costs little."""

    def __init__(
        self,
        corpus: Corpus,
        memory: Path,
        aligner: Model | None,
        labeller: Model | None,
        diarizer: tuple[Diarizer, str] | None = None,
    ) -> None:
        """The `diarizer` comes with a digest of its model."""
        self._corpus, self._memory, self._labeller = corpus, memory, labeller
        self._diarizer = diarizer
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
            if texts:
                self._cut_by_text(recording, result)
            else:
                self._cut_and_label(recording, result, is_scored)
        except BadRowError as error:
            result.channels, result.fault = [], (error.kind, str(error))
        except AudioError as error:
            result.channels, result.fault = [], (error.kind, f"{recording.audio}: {error.detail}")
        if not result.fault and all(p.left_out for _, pieces in result.channels for p in pieces):
            where = "left_out.tsv says where its time went"
            if texts:
                result.fault = "no utterance", f"check that the text is this recording's; {where}"
            else:  # a quiet call is no fault, and its doubtful labels can still be reviewed
                remark(recording.audio, f"no speech was sure, so it gives no utterance; {where}.")
        return result

    def _cut_by_text(self, recording: RecordingFiles, result: Segmented) -> None:
        text = text_of(recording, self._corpus, bool(self._aligner))
        for channel, written in text.channels.items():
            sound = Sound(recording, channel, self._memory)
            if self._aligner:
                timed, policy = self._aligned(sound, written, self._aligner), ALIGNED
            else:
                timed, policy = self._as_timed(sound, written, recording, text), CUE_TIMED
            if channel is None and not any(piece.speaker for piece in timed):
                if (channels := Channels.of(recording.audio)).numbers:
                    timed = _by_speaker(timed, channels.turns(), "")
                else:
                    turns = self._turns(sound, sound.blocks, result)
                    timed = _by_speaker(timed, turns, TWO_SPEAKERS)
            result.channels.append(
                (channel, list(joined(timed, sound.loudness, self._lengths, policy)))
            )
            result.seconds += sound.loudness.seconds

    def _cut_and_label(self, recording: RecordingFiles, result: Segmented, is_scored: bool) -> None:
        if is_scored or not self._labeller:
            cure = "a model's labels are never scored" if is_scored else "or set `segment.model`"
            raise BadRowError(
                f"put its subtitles or its transcript beside it; {cure}", "empty text"
            )
        sides = Channels.of(recording.audio).sides()
        for channel, blocks in sides.items():
            sound = Sound(recording, channel or None, self._memory)
            turns = self._turns(sound, blocks, result, channel, len(sides))
            pieces = self._pseudo_labelled(sound, blocks, turns, channel)
            result.channels.append((channel or None, pieces))
            result.seconds += sound.loudness.seconds

    def _turns(
        self, sound: Sound, blocks: Blocks, result: Segmented, channel: str = "", of: int = 1
    ) -> list[Turn]:
        """None, unless `segment.speakers` asks for them. `result` gains their voices."""
        if not self._diarizer:
            return []
        diarizer, digest = self._diarizer

        def find() -> Arrays:
            return {"found": np.array(json.dumps(diarizer(blocks(RATE), channel, of)))}

        stored = sound.remembered("speakers", [digest, diarizer.speakers], find)
        turns, voices = json.loads(str(stored["found"]))
        result.voices |= voices
        return [Turn(*turn) for turn in turns]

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
        return transcripts.as_timed(written, loudness.seconds, offset, sound.clock.gaps)

    def _aligned(self, sound: Sound, written: list[Piece], aligner: Model) -> list[Piece]:
        recognizer = aligner.recognizer

        def compute() -> Arrays:
            posteriors = recognizer.posteriors(sound.blocks(recognizer.rate))
            return {"tokens": posteriors.tokens_tk, "costs": posteriors.costs_tk}

        arrays = sound.remembered("heard", aligner.digest, compute)
        posteriors = Posteriors(arrays["tokens"], arrays["costs"], recognizer.frame_seconds or 0)
        return aligned(words_of(written), posteriors, recognizer.tokenizer, self._language)

    def _pseudo_labelled(
        self, sound: Sound, blocks: Blocks, turns: list[Turn], channel: str
    ) -> list[Piece]:
        assert self._labeller
        recognizer, digest = self._labeller

        def audio_of(pieces: list[Piece]) -> Iterator[Samples]:
            spans = (piece[1:3] for piece in pieces)
            return stretches(sound.blocks(recognizer.rate), spans, recognizer.rate)

        def label() -> Arrays:
            speech = voiced(blocks(RATE), self._lengths[1] - 2 * CUE_TIMED.margin)
            speech = list(_cut_at_turns(speech, turns, channel))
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

        arrays = sound.remembered("labels", [digest, self._lengths, self._language, *turns], label)
        return [Piece(*piece) for piece in json.loads(str(arrays["pieces"]))]


def _by_speaker(pieces: list[Piece], turns: list[Turn], left_out: str) -> list[Piece]:
    """Name who says each word or cue. One that two share names neither, and is `left_out`."""
    timeline = Timeline(turns)

    def named(piece: Piece) -> Piece:
        seconds = list(timeline.seconds_of_each(piece.start, piece.end).values())
        if sum(seconds[1:]) > MAX_OTHER_SECONDS:
            return piece._replace(left_out=left_out)
        return piece._replace(speaker=timeline.speaker_of(piece.start, piece.end))

    return [piece if piece.left_out else named(piece) for piece in pieces]


def _cut_at_turns(speech: list[Piece], turns: list[Turn], channel: str) -> Iterator[Piece]:
    """Cut stretches of voice wherever the speaker changes."""
    timeline = Timeline(turns)
    changes = [
        (a.end + b.start) / 2 for a, b in itertools.pairwise(turns) if a.speaker != b.speaker
    ]
    for piece in speech:
        inner = piece.start + MIN_TURN_SECONDS, piece.end - MIN_TURN_SECONDS
        first, last = np.searchsorted(changes, inner)
        for start, end in itertools.pairwise([piece.start, *changes[first:last], piece.end]):
            speaker = timeline.speaker_of(start, end) or channel
            yield piece._replace(start=start, end=end, speaker=speaker)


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
    texts = recognizer.labels(audio, languages), recognizer.texts(faster, languages)
    for piece, (text, confidence, _), faster_text in zip(pieces, *texts, strict=True):
        change = disagreement(text, faster_text, language)
        pace = change.letters / (piece.end - piece.start)
        slowest, fastest = LETTERS_PER_SECOND
        is_reliable = change.cer <= MAX_RECHECK_CER and slowest <= pace <= fastest
        left_out = "" if is_reliable else DOUBTFUL
        yield piece._replace(text=text, left_out=left_out, confidence=confidence)
