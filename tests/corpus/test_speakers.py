"""Who spoke when: clustering, channels, and the commands that name speakers."""

import itertools
import json
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import transformers
from hypothesis import given
from hypothesis import strategies as st

from support import conversations, published
from support.recordings import told
from support.workspace import SAMPLE, SHARED, needs_shared
from voxloom.api.diarizer import Diarizer, Embedded
from voxloom.api.offline_recognizer import Label
from voxloom.api.segmenter import Model, Segmenter
from voxloom.audio.mel import mel_spectrogram
from voxloom.audio.samples import read_audio, resample
from voxloom.cli.transcribe import Request
from voxloom.config.corpus import Corpus
from voxloom.corpus.segmenting.recordings import recordings_of
from voxloom.corpus.speakers.channels import Channels
from voxloom.corpus.speakers.clustering import (
    Windows,
    best_path,
    speaker_centres,
    unit,
    window_spans,
)
from voxloom.corpus.speakers.turns import SpeakerLinker, Timeline, Turn
from voxloom.inference import Recognizer
from voxloom.util.errors import VoxloomError

SPEECH = [resample(*read_audio(p), 16000) for p in sorted(SAMPLE.glob("audio/train-*.opus"))[:4]]


@pytest.mark.parametrize(("size", "bins"), [(400, 40), (321, 120)])
def test_the_mel_spectrogram_is_librosas_as_transformers_computes_it(size, bins):
    tools = transformers.audio_utils
    filters = tools.mel_filter_bank(size // 2 + 1, bins, 0, 8000, 16000, "slaney", "slaney")
    if size % 2:  # its bins are right only for an even size
        filters = tools.mel_filter_bank(size + 1, bins, 0, 8000, 16000, "slaney", "slaney")[::2]
    window, options = tools.window_function(size), {"pad_mode": "constant", "mel_floor": 0}
    wanted = tools.spectrogram(
        SPEECH[0], window, size, 160, power=2, mel_filters=filters, **options
    )
    np.testing.assert_allclose(mel_spectrogram(SPEECH[0], size, bins), wanted.T, 1e-3, 1e-6)


@given(st.integers(0, 1000))
def test_the_best_path_is_the_best_of_all(seed):
    generator = np.random.default_rng(seed)
    scores, costs = generator.random((5, 3), np.float32), generator.random(5, np.float32) / 2

    def total(path):
        return scores[range(5), path].sum() - costs[1:] @ (np.diff(path) != 0)

    best = max(map(total, itertools.product(range(3), repeat=5)))
    assert total(best_path(scores, costs)) == pytest.approx(best)


@pytest.mark.parametrize(("speakers", "turns"), [(1, 10), (3, 12), (12, 400)])
def test_it_counts_clusters_or_takes_the_number(speakers, turns):
    generator = np.random.default_rng(0)
    voices = unit(generator.normal(1, 0.8, (speakers, 64)))
    said = np.repeat(np.arange(turns) % speakers, 10)
    embeddings = unit(voices[said] + generator.normal(0, 0.06, (len(said), 64))).astype(np.float32)
    spans = window_spans(77 * len(said) + 77)
    windows = Windows(embeddings, spans, np.full(spans.max(), 0.05, np.float32))
    centres = speaker_centres(windows)
    assert len(centres) == speakers and (centres @ voices.T).max(0).min() > 0.98
    assert len(speaker_centres(windows, 2)) == 2


@given(st.integers(1, 3000))
def test_windows_cover_a_phrase_and_overlap_by_half(frames):
    firsts, ends = window_spans(frames).T
    assert (firsts[0], ends[-1]) == (0, frames) and set(ends - firsts) == {min(frames, 154)}
    assert all(0 < step <= 77 for step in np.diff(firsts))


def labels_of(voices, said, phrases, generator):
    """Each frame's found speaker. `said` has the true one, and `phrases` their lengths."""
    firsts = np.cumsum([0, *phrases[:-1]])
    spans = np.concatenate([a + window_spans(n) for a, n in zip(firsts, phrases, strict=True)])
    heard = np.array([voices[said[first:end]].mean(0) for first, end in spans])
    embeddings = unit(heard + generator.normal(0, 0.02, heard.shape)).astype(np.float32)
    costs = np.where(np.diff(said, prepend=0), 0.02, 0.4).astype(np.float32)
    windows = Windows(embeddings, spans, costs)
    return windows.labels(speaker_centres(windows))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("frames", "phrases"), [(300, [1500]), (200, [600, 200, 600]), (70, [600, 70, 600])]
)
def test_a_short_turn_is_found_and_a_window_with_two_voices_is_none(seed, frames, phrases):
    generator = np.random.default_rng(seed)
    voices = unit(generator.normal(1 if frames >= 200 else 0.5, 1, (3, 256)))
    labels = labels_of(voices, np.repeat([0, 1, 2], [600, frames, 600]), phrases, generator)
    assert len(set(labels)) == 3 and np.flatnonzero(np.diff(labels)).tolist() == [599, 599 + frames]


def test_single_words_that_resemble_each_other_are_no_speaker():
    generator, phrases = np.random.default_rng(0), [2000, 40] * 10
    voices = np.pad([[1, 0], [0.6, 0.8]], ((0, 0), (0, 254)))
    assert len(set(labels_of(voices, np.repeat([0, 1] * 10, phrases), phrases, generator))) == 1


def test_no_window_crosses_a_pause_and_a_phrase_goes_on_across_blocks():
    samples = np.concatenate([np.zeros(59 * 16000, np.float32), *SPEECH[:2]])
    embedder = Diarizer("auto").embedder
    late, early = (Embedded.of([samples[first * 16000 :]], embedder) for first in (0, 58))
    spans = late.frames_t[late.spans_w2 - [0, 1]]
    assert len(spans) == len(early.spans_w2) and any(a < 6000 < b for a, b in spans)
    assert all(np.diff(late.frames_t[first:end]).max() <= 10 for first, end in late.spans_w2)


def test_a_person_has_one_name_in_all_recordings():
    linker, (ann, ben, cem) = SpeakerLinker(), np.eye(3).tolist()
    assert linker.names("a", {"S1": ann, "S2": ben}) == {"S1": "a/S1", "S2": "a/S2"}
    assert linker.names("b", {"S1": cem, "S2": ann, "S3": ann}) == {
        "S1": "b/S1",
        "S2": "a/S1",
        "S3": "b/S3",
    }
    assert linker.names("c", {"S1": cem}) == {"S1": "b/S1"}


def test_a_word_belongs_to_who_speaks_most_or_nearest():
    timeline = Timeline([Turn(0, 2, "a"), Turn(2, 3, "b"), Turn(9, 10, "c")])
    spans = (1, 2.5), (1.9, 2.5), (4, 5), (7, 8), (11, 12)
    assert [timeline.speaker_of(*span) for span in spans] == [*"abbcc"]


def call(bleed=0.0):
    """Two channels that speak in turn, each for 3 s of every 8."""
    channels = np.random.default_rng(0).normal(0, 1e-4, (16 * 16000, 2))
    for turn, samples in enumerate(SPEECH):
        channels[turn * 64000 :, turn % 2][:48000] += np.resize(samples, 48000)
    return channels + bleed * channels[:, ::-1]


ONE, HISS = call().sum(1), np.random.default_rng(1).normal(0, 0.02, 16 * 16000)
STEREO = {
    "a call": (call(), [0, 1]),
    "a call with bleed and a soft side": (call(0.1) * [1, 0.1], [0, 1]),
    "a call with a dead channel": (np.insert(call(), 1, 0, axis=1), [0, 2]),
    "the same in both": (np.stack([ONE, ONE], 1), []),
    "panned": (np.stack([ONE, 0.1 * np.roll(ONE, 30)], 1), []),
    "two microphones in a room": (call(0.6), []),
    "one side empty": (np.stack([ONE, 0 * ONE], 1), []),
    "one side hisses": (np.stack([ONE, HISS], 1), []),
}


@pytest.mark.parametrize("kind", STEREO)
def test_channels_are_speakers_only_where_their_speech_differs(tmp_path, kind):
    soundfile.write(tmp_path / "a.wav", STEREO[kind][0], 16000)
    assert Channels.of(tmp_path / "a.wav").numbers == STEREO[kind][1]


class Steady:
    """A recogniser that writes the same for any audio."""

    rate, frame_seconds = 16000, None

    def language_of(self, audio, named):
        return "en"

    def texts(self, audio, languages):
        return ["so many words are said here today"] * len(audio)

    def labels(self, audio, languages):
        return [Label(text, 0.9, False) for text in self.texts(audio, languages)]


def cut(folder, diarizer=None):
    corpus, model = Corpus(format="recordings", path=folder), Model(Steady(), "")
    segmenter = Segmenter(corpus, folder / ".memory", None, model, diarizer and (diarizer, ""))
    return segmenter.cut(*recordings_of(corpus, "train"), is_scored=False)


def test_a_call_is_cut_and_transcribed_by_channel_unasked(tmp_path):
    (folder := tmp_path / "calls").mkdir()
    soundfile.write(path := folder / "a.wav", call(0.05), 16000)
    rows = sorted((row for row, _ in cut(folder).rows("", {})), key=lambda row: row.start)
    assert [(row.speaker, row.channel, round(row.start / 4)) for row in rows] == [
        (f"a/{name}", name, turn) for turn, name in enumerate("ABAB")
    ]
    recognizer = Recognizer(published.ctc_model(tmp_path / "model"))
    words = json.loads(Request(lambda: recognizer, "json").output_for(str(path), False))["words"]
    assert words and all(
        word["speaker"] == "AB"[int(word["start"] + 0.5) // 4 % 2] for word in words
    )
    assert "<v B>" in Request(lambda: recognizer, "vtt").output_for(str(path), False)
    assert "\nB: " in Request(lambda: recognizer, "srt").output_for(str(path), False)


def test_any_speaker_model_of_transformers_can_replace_it(tmp_path):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "conv_dim": [8] * 7, "tdnn_dim": [8] * 5}
    config = transformers.WavLMConfig(num_hidden_layers=1, num_attention_heads=2, **sizes)
    transformers.WavLMForXVector(config).save_pretrained(tmp_path / "voices")
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(tmp_path / "voices")
    turns, voices = Diarizer(1, tmp_path / "voices")([ONE.astype(np.float32)])
    assert turns and len(voices["S1"]) == config.xvector_output_dim
    with pytest.raises(VoxloomError, match="is no speaker model"):
        Diarizer(1, published.ctc_model(tmp_path / "other"))([SPEECH[0]])


@needs_shared
def test_real_speakers_are_found_and_no_utterance_has_two(tmp_path):
    samples, truth = conversations.conversation(conversations.librispeech(SHARED), 3, 100, 2)
    soundfile.write(path := tmp_path / "my talk.wav", samples, 16000)
    command = sys.executable, "-m", "voxloom", "transcribe", "none", path, "--format", "rttm"
    lines = [line.split() for line in subprocess.check_output(command, text=True).splitlines()]
    assert {(*line[:3], len(line)) for line in lines} == {("SPEAKER", "my_talk", "1", 10)}
    found = [Turn(float(line[3]), float(line[3]) + float(line[4]), line[7]) for line in lines]
    wrong, seconds = conversations.errors(truth, found)
    assert wrong < 0.08 * seconds and len({turn.speaker for turn in found}) == 3

    def speakers_of_each(result):
        spans = (span for _, name, *span in told(result) if name in result.voices)
        return [sum(n > 0.5 for n in Timeline(truth).seconds_of_each(*s).values()) for s in spans]

    assert set(speakers_of_each(cut(tmp_path, Diarizer("auto")))) == {1}
    times = [f"00:{n // 60:02}:{n % 60:02}.000" for n in range(0, len(samples) // 16000, 3)]
    cues = (f"{a} --> {b}\nCue {n}.\n" for n, (a, b) in enumerate(itertools.pairwise(times)))
    path.with_suffix(".vtt").write_text("\n".join(["WEBVTT\n", *cues]))
    subtitled = cut(tmp_path, Diarizer("auto"))
    assert "two speakers in one cue" in [name for _, name, *_ in told(subtitled)]
    assert len({name for _, name, *_ in told(subtitled)} & subtitled.voices.keys()) == 3
