"""The same audio is found under any name, encoding or cut, and other audio never is."""

import hashlib
import io

import numpy as np
import pytest
import soundfile

from support.workspace import SAMPLE, SHARED, needs_shared
from voxloom.audio.landmarks import LandmarkFinder
from voxloom.audio.samples import read_audio, resample
from voxloom.corpus.fingerprints import NO_MATCH, Fingerprints, FingerprintWriter
from voxloom.corpus.trained_on import TrainedOn
from voxloom.data.cuts import Cut
from voxloom.util.errors import VoxloomError

RATE = 16000


def encoded(samples, rate=RATE, **how):
    soundfile.write(held := io.BytesIO(), resample(samples, RATE, rate), rate, **how)
    return soundfile.read(io.BytesIO(held.getvalue()), dtype="float32")


COPIES = {
    "mp3": lambda x: encoded(x, 44100, format="MP3"),
    "vorbis": lambda x: encoded(x, format="OGG"),
    "telephone": lambda x: encoded(x, 8000, format="WAV", subtype="ULAW"),
    "quieter, in opposite phase": lambda x: (-x / 8, RATE),
    "padded with silence": lambda x: (np.pad(x, (11_111, 5000)), RATE),
}


def landmarks(samples, rate, block=1 << 20):
    finder = LandmarkFinder(rate)
    for first in range(0, len(samples), block):
        finder.accept(samples[first : first + block])
    return finder.finish()


def prints_of(clips, speaker=""):
    writer = FingerprintWriter("c")
    for number, (samples, rate) in enumerate(clips):
        digest = hashlib.sha256(samples.tobytes()).hexdigest()[:16]
        cut = Cut(f"clip{number}", len(samples) / rate, "a secret", speaker, audio_digest=digest)
        writer.add(cut, landmarks(samples, rate))
    return writer.finish()


def spans_of(*spans, recording="ab"):
    writer = FingerprintWriter("c")
    for start, end in spans:
        writer.add(Cut(str(start), end - start, "", audio_digest=recording, start=start))
    return writer.finish()


def sample(pattern):
    files = sorted(SAMPLE.glob(f"audio/{pattern}"))
    return [(resample(*read_audio(path), RATE), RATE) for path in files]


@pytest.mark.parametrize("how", COPIES)
def test_a_copy_is_found(how):
    clips = sample("test-00*")
    copies = prints_of(COPIES[how](samples) for samples, _ in clips)
    assert copies.find_in(prints_of(clips)).tolist() == list(range(len(clips)))


def test_the_same_voices_saying_the_same_digits_are_no_copies():
    assert set(prints_of(sample("[tv][ea]*")).find_in(prints_of(sample("train-*")))) == {NO_MATCH}


def test_a_clip_is_found_in_the_recording_that_it_was_cut_from():
    clips = sample("test-00*")
    talk = np.concatenate([np.pad(samples, (0, 8000)) for samples, _ in clips[:6]])
    whole = prints_of([encoded(talk, format="MP3")])
    assert prints_of(clips).find_in(whole).tolist() == [0] * 6 + [NO_MATCH] * 4
    assert whole.find_in(prints_of(clips[5:])).tolist() == [0]


def test_landmarks_do_not_depend_on_the_blocks():
    talk = np.concatenate([samples for samples, _ in sample("test-00*")])
    whole, parts = landmarks(talk, RATE), landmarks(talk, RATE, block=7001)
    np.testing.assert_allclose(whole.seconds, parts.seconds, atol=1e-4)
    assert len(whole.codes) > 10 and (whole.codes == parts.codes).all()


def test_cuts_of_one_recording_match_where_they_share_more_than_a_margin():
    draw = np.random.default_rng(0)
    for _ in range(30):
        ours, theirs = (
            [(start, start + draw.uniform(1, 9)) for start in draw.uniform(0, 100, size)]
            for size in (20, 8)
        )
        shared = [max(min(b, d) - max(a, c) for c, d in theirs) for a, b in ours]
        found = spans_of(*ours).find_in(spans_of(*theirs))
        assert (found != NO_MATCH).tolist() == [seconds > 0.5 for seconds in shared]
        assert set(spans_of(*ours, recording="cd").find_in(spans_of(*theirs))) == {NO_MATCH}


def test_what_a_model_keeps_holds_no_name_or_text_and_little_else(tmp_path):
    clips = sample("test-*")
    prints_of(clips, "Ann Okafor").save(train := tmp_path / "train")
    TrainedOn.of_splits([train], []).save(path := tmp_path / "trained_on")
    stored = path.read_bytes()
    assert not any(word in stored for word in (b"Okafor", b"secret", b"clip"))
    assert len(stored) < 1000 + 80 * sum(len(samples) / rate for samples, rate in clips)
    assert TrainedOn.load(path).has_trained_on(Fingerprints.load(train)).all()
    path.write_bytes(stored[:100])
    with pytest.raises(VoxloomError, match="is damaged"):
        TrainedOn.load(path)


@needs_shared
@pytest.mark.long
def test_real_takes_of_the_same_words_are_told_from_copies():
    clips = [read_audio(path) for path in sorted(SHARED.glob("an4/wav/*/*/*.flac"))]
    every = prints_of(clips)
    assert len(every) == 1078 and set(every.find_earlier()) == {NO_MATCH}
    for how, copy in COPIES.items():
        found = prints_of(copy(samples) for samples, _ in clips[::20]).find_in(every)
        assert np.mean(found == np.arange(0, 1078, 20)) > 0.95, how
