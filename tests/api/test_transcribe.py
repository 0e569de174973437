"""Words with times and confidences, subtitles, and folders."""

import json
import shutil

import pytest

from support.recognizers import save_small
from support.workspace import SAMPLE
from voxloom.api.recognizer import words_of
from voxloom.cli.transcribe import Request, formatted, transcribe_all
from voxloom.families.recognizer import Emission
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
        return transcribe_all(Request(lambda: Recognizer(model), "srt"), [str(talks)], output)

    with pytest.raises(VoxloomError, match="Add `--output FOLDER`"):
        subtitles(None)
    assert not subtitles(talks) and " --> " in (talks / "old/a.srt").read_text()
    with pytest.raises(VoxloomError, match="exists, and is left as it is"):
        subtitles(talks)
