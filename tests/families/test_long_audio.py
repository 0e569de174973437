"""Finding speech, cutting and levelling it, and decoding again what is left without words."""

import warnings

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from support.recognizers import save_small
from support.workspace import SAMPLE
from voxloom.audio.samples import read_audio, resample
from voxloom.families.backend import backend_for
from voxloom.families.language_id import RecordingLanguage
from voxloom.families.long_audio.checking import Checker, Emission
from voxloom.families.long_audio.pieces import Piece, Splitter
from voxloom.families.long_audio.speech import levels_of
from voxloom.families.long_audio.vad import VoiceDetector
from voxloom.families.spec import ModelSpec
from voxloom.inference import Recognizer, VoxloomError

CLIPS = [resample(*read_audio(SAMPLE / f"audio/train-00{n}.opus"), 16000) for n in range(8)]


def hiss(seconds, level=1e-3):
    return (level * np.random.default_rng(0).standard_normal(round(16000 * seconds))).astype("f")


def test_the_detector_equals_sileros_own_however_the_audio_arrives():
    threads, audio = torch.get_num_threads(), np.concatenate([hiss(1), *CLIPS[:2]])
    with warnings.catch_warnings(action="ignore"):
        import silero_vad

        theirs = silero_vad.load_silero_vad()
    torch.set_num_threads(threads)
    windows = torch.from_numpy(audio[: len(audio) // 512 * 512]).view(-1, 512)
    wanted, ours = [theirs(window, 16000).item() for window in windows], VoiceDetector()
    found = np.concatenate([ours.accept(block) for block in np.split(audio, [100, 700, 9000])])
    np.testing.assert_allclose(found, wanted, atol=1e-4)
    assert min(wanted) < 0.1 and max(wanted) > 0.9


def levels_with_speech(parts, pause_db):
    """Speech has dips to its noise floor, as at each stop consonant."""
    said = np.resize([70.0] * 14 + [pause_db or 30] * 6, 10_000)
    levels = np.concatenate([np.r_[said[:size], [pause_db] * pause] for size, pause in parts])
    return levels, np.concatenate([np.arange(size + pause) < size for size, pause in parts])


@given(
    st.lists(st.tuples(st.integers(10, 3000), st.integers(0, 900)), min_size=1, max_size=12),
    st.sampled_from([0, 30]),
)
def test_spans_hold_all_speech_once(parts, pause_db):
    levels, speech = levels_with_speech(parts, pause_db)
    spans, heard = Splitter(16000, 300, 800).spans(levels, speech), np.zeros(len(levels))
    for first, last in spans:
        heard[first:last] += 1
    assert (heard[levels == 70] == 1).all() and all(0 < b - a <= 800 for a, b in spans)


@pytest.mark.parametrize(("pause_db", "margin"), [(0, 0), (30, 25)])
def test_joined_clips_come_apart_with_a_margin_that_is_never_digital_silence(pause_db, margin):
    found = Splitter(16000, 300, 800).spans(*levels_with_speech([(114, 86)] * 70, pause_db))[1:]
    assert [first for first, _ in found] == pytest.approx(range(200 - margin, 13900, 200), abs=3)
    assert [b - a for a, b in found] == pytest.approx([114 + 2 * margin] * 69, abs=5)


@pytest.mark.parametrize("packs", [False, True])
def test_pieces_hold_the_speech_and_no_long_pause_however_the_audio_arrives(packs):
    pauses = [0.5, 9, 1, 0.2, 4, 0.6, 14, 0.5] * 3
    parts = [part for n, pause in enumerate(pauses) for part in (CLIPS[n % 8], hiss(pause))]
    audio, splitter = np.concatenate(parts), Splitter(16000, 300, 800, packs)
    pieces, again = (list(splitter.pieces(np.array_split(audio, n))) for n in (1, 37))
    assert [piece.frames.tolist() for piece in pieces] == [piece.frames.tolist() for piece in again]
    heard = np.bincount(np.concatenate([p.frames for p in pieces]), minlength=len(audio) // 160)
    is_loud = levels_of(audio, 160) > 65
    assert heard.max() == 1 and heard[is_loud].all() and heard.mean() < 0.6
    assert all(len(piece.samples) <= 800 * 160 for piece in pieces)


def test_an_utterance_reaches_the_model_as_it_is_and_noise_does_not():
    splitter = Splitter(16000, 3000, 3000)
    for samples in CLIPS[0], np.r_[hiss(1), 0.01 * CLIPS[1], hiss(1, 1e-5)]:
        (piece,) = splitter.pieces([samples])
        np.testing.assert_array_equal(piece.samples, samples)
    for samples in hiss(70), hiss(3, 0.3), np.zeros(999, "f"), np.zeros(0, "f"):
        assert not list(splitter.pieces([samples]))


def test_a_soft_phrase_is_raised_to_just_below_the_loudest():
    audio = np.r_[CLIPS[0], hiss(1, 1e-5), 0.03 * CLIPS[0]]
    (piece,) = Splitter(16000, 3000, 3000).pieces([audio])
    loud, soft = piece.samples[: len(CLIPS[0])], piece.samples[-len(CLIPS[0]) :]
    np.testing.assert_array_equal(loud, CLIPS[0])
    assert 0.5 < soft.std() / loud.std() < 1


def checked(decode, max_tokens=1000):
    """Four stretches of speech of 3 s, each of which is to get a token every 0.5 s."""
    speech = np.arange(1600) % 400 < 300
    samples = np.resize([1.0, -1.0], 1600 * 4) * np.repeat(np.where(speech, 0.1, 1e-4), 4)
    piece = Piece(samples, 1000 + np.arange(1600), speech, 4)

    def right(part):
        frames = np.flatnonzero(part.speech & (part.frames % 50 == 0))
        return [Emission(int(part.frames[frame]), int(frame)) for frame in frames]

    checker = Checker(lambda parts: [decode(p, right(p)) for p in parts], list.extend, max_tokens)
    return checker([piece])[0], [token.token for token in right(piece)]


def test_skipped_speech_is_decoded_again_in_smaller_pieces():
    def skips(piece, tokens):
        return [t for t in tokens if len(piece) < 600 or not 1400 <= t.token < 1800]

    decoded, wanted = checked(skips)
    assert [(t.token, t.frame) for t in decoded.emissions] == [(n, n) for n in wanted]
    assert not decoded.missed


def test_a_text_that_was_cut_off_is_decoded_again():
    decoded, wanted = checked(lambda _, tokens: tokens[:23], max_tokens=23)
    assert [token.token for token in decoded.emissions] == wanted and len(wanted) == 24


def test_speech_that_never_gets_words_is_reported():
    decoded, _ = checked(lambda _, tokens: [t for t in tokens if not 1400 <= t.token < 1800])
    ((first, last),) = decoded.missed
    assert first == pytest.approx(1400, abs=40) and last == pytest.approx(1700, abs=40)


def test_a_token_in_a_pause_moves_to_speech():
    decoded, _ = checked(
        lambda _, tokens: [t._replace(frame=t.frame - 40 * (t.token == 1400)) for t in tokens]
    )
    assert {token.token: token.frame for token in decoded.emissions}[1400] == 1400


def test_a_recording_leaves_its_language_only_on_clear_evidence():
    language, english = RecordingLanguage(), {"en": 0.99, "de": 0.01, "zh": 0}
    accented, mandarin = {"en": 0.1, "de": 0.9, "zh": 0}, {"en": 0.001, "de": 0, "zh": 0.999}
    assert language.of([accented, english, english], [30, 30, 30]) == ["en"] * 3
    assert language.of([mandarin, accented], [5, 30]) == ["zh", "en"]


def test_a_batch_that_does_not_fit_is_halved(tmp_path):
    backend = backend_for(ModelSpec.load(save_small("conformer_ctc", tmp_path)))
    model, settings, usual = (
        backend.load(tmp_path),
        backend.spec.settings.decode,
        backend.transcribe,
    )
    wanted, sizes, room = backend.texts(model, CLIPS, [""] * 8, settings), [], 3

    def cramped(model, inputs, *others):
        sizes.append(len(inputs))
        if len(inputs) > room:
            raise torch.OutOfMemoryError
        return usual(model, inputs, *others)

    backend.transcribe = cramped
    assert backend.texts(model, CLIPS, [""] * 8, settings) == wanted and sizes[0] >= 8
    room = 0
    with pytest.raises(VoxloomError, match="does not hold this model and one piece"):
        backend.texts(model, CLIPS, [""] * 8, settings)


def test_progress_is_told_as_it_goes(tmp_path):
    audio, done = np.resize(np.concatenate([*CLIPS, hiss(0.5)]), 700 * 16000), []
    Recognizer(save_small("conformer_ctc", tmp_path), method="greedy").transcribe(
        audio, progress=done.append
    )
    assert len(done) > 1 and done == sorted(done) and done[-1] == pytest.approx(700, abs=2)
