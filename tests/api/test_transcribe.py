"""Words with times and confidences, subtitles, folders, and cutting long audio at its pauses."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.recognizers import save_small
from support.workspace import SAMPLE
from voxloom.api.recognizer import words_of
from voxloom.cli.transcribe import formatted, transcribe_all
from voxloom.families.recognizer import Emission, PauseSplitter
from voxloom.inference import Recognizer, Transcript, VoxloomError, Word


def test_a_word_has_its_tokens_times_and_chances():
    symbols = [b" hi", b",", b" \xe4\xbd", b"\xa0", "好".encode(), b" a", b"b", b" "]
    frames = [0, 90, 100, 104, 110, 300, 305, 400]
    found = [Emission(token, frame, 0.5, 310) for token, frame in enumerate(frames)]
    words = words_of(
        found, lambda ids: b"".join(symbols[token] for token in ids).decode(errors="replace")
    )
    assert words == [
        Word("hi,", 0, 0.2, 0.5),
        Word("你", 1, 1.1, 0.25),
        Word("好", 1.1, 1.3, 0.5),
        Word("ab", 3, 3.1, 0.125),
    ]
    assert words_of([Emission(0, 3)], lambda ids: "a")[0].confidence is None


def test_subtitles_break_at_pauses_and_keep_text_as_text():
    timed = [("<b>", 0, 0.2), ("R&D.", 0.3, 0.5), ("你", 3600.6, 3600.7), ("好", 3600.7, 3601.2)]
    transcript = Transcript("", [], [], [Word(*word, 1) for word in timed])
    assert formatted("a", transcript.text, transcript.words, "vtt") == (
        "WEBVTT\n\n1\n00:00:00.000 --> 00:00:01.000\n&lt;b&gt; R&amp;D.\n\n"
        "2\n01:00:00.600 --> 01:00:01.200\n你好\n\n"
    )
    assert formatted("a", transcript.text, transcript.words, "srt").startswith(
        "1\n00:00:00,000 --> 00:00:01,000\n‹b› R&D."
    )


def test_the_command_takes_a_folder_and_goes_on_after_a_bad_file(workspace):
    model, talks = save_small("conformer_ctc", workspace.folder / "m"), workspace.folder / "talks"
    (talks / "old").mkdir(parents=True)
    for name in "b.OPUS", "old/a.opus", "._b.opus":
        shutil.copy(SAMPLE / "audio/test-000.opus", talks / name)
    (talks / "a.wav").write_text("no audio")
    (talks / "notes.doc").touch()
    output = workspace.voxloom("transcribe", model, "talks", "--format", "JSON", ok=False)
    assert "talks/a.wav" in output and "notes.doc" in output
    rows = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    assert [row["path"] for row in rows] == ["talks/b.OPUS", "talks/old/a.opus"]
    words = rows[0]["words"]
    assert " ".join(word["word"] for word in words) == rows[0]["text"] != ""
    assert all(word["start"] < word["end"] and 0 <= word["confidence"] <= 1 for word in words)

    def subtitles(output):
        return transcribe_all(lambda: Recognizer(model), [str(talks)], "srt", output, False)

    with pytest.raises(VoxloomError, match="Add `--output FOLDER`"):
        subtitles(None)
    assert not subtitles(talks) and " --> " in (talks / "old/a.srt").read_text()
    with pytest.raises(VoxloomError, match="exists, and is left as it is"):
        subtitles(talks)


def levels_of(parts, pause_db):
    """Speech has dips to its noise floor, as at each stop consonant."""
    speech = np.resize([70.0] * 14 + [pause_db or 30] * 6, 10_000)
    return np.concatenate([np.r_[speech[:said], [pause_db] * pause] for said, pause in parts])


@given(
    st.lists(st.tuples(st.integers(10, 3000), st.integers(0, 900)), min_size=1, max_size=12),
    st.sampled_from([0, 30]),
    st.integers(1, 9),
    st.booleans(),
)
def test_pieces_hold_all_speech_once_however_the_audio_arrives(parts, pause_db, blocks, packs):
    levels, cutting = (
        levels_of(parts, pause_db),
        PauseSplitter(lambda rows: rows, 300, 800, packs=packs),
    )
    spans = [(first, len(piece)) for first, piece in cutting.pieces(np.array_split(levels, blocks))]
    assert spans == [(first, len(piece)) for first, piece in cutting.pieces([levels])]
    heard = np.zeros(len(levels))
    for first, size in spans:
        heard[first : first + size] += 1
    assert (heard[levels == 70] == 1).all() and all(0 < size <= 800 for _, size in spans)


@pytest.mark.parametrize(("pause_db", "margin"), [(0, 0), (30, 25)])
def test_joined_clips_come_apart_with_a_margin_that_is_never_digital_silence(pause_db, margin):
    levels = levels_of([(114, 86)] * 70, pause_db)
    found = list(PauseSplitter(lambda rows: rows, 300, 800).pieces([levels]))[1:]
    assert [first for first, _ in found] == pytest.approx(range(200 - margin, 13900, 200), abs=3)
    assert [len(piece) for _, piece in found] == pytest.approx([114 + 2 * margin] * 69, abs=5)
