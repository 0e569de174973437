"""`format: recordings`: subtitles as people have them, and the rules that cut a folder."""

import csv
import os
import re

import numpy as np
import pytest
import soundfile

from support import media_files
from support.corpora import lay_out
from support.recordings import NOISE, cut_all, grid, rows_of, told
from support.untrained import saved
from support.workspace import SAMPLE, SHARED, experiment, needs_shared
from voxloom.api import segmenter
from voxloom.api.offline_recognizer import OfflineRecognizer
from voxloom.api.segmenter import Model, Segmenter
from voxloom.audio.samples import read_audio, resample
from voxloom.config.corpus import Corpus
from voxloom.corpus.formats.import_log import recording
from voxloom.corpus.segmenting.recordings import Sound, recordings_of
from voxloom.corpus.segmenting.segments import (
    DOUBTFUL,
    IN_A_GAP,
    OVERLAP,
    PAST_THE_END,
    TOO_SHORT,
    Piece,
)
from voxloom.data.cuts import read_cuts
from voxloom.util.errors import VoxloomError

SRT = """1
00:00:01,000 --> 00:00:03,000
{\\an8}<i>ANN: Good morning,</i>

2
00:00:03,100 --> 00:00:05,500
Tom &amp; Jerry. (laughs)
42

3
00:00:06,000 --> 00:00:08,000
[door slams]
♪ la la la ♪

4
00:00:09,000 --> 00:00:12,000 X1:10 X2:20
- BOB: Is it
<font color="red">late</font>?
"""
VTT = """WEBVTT - a title
Kind: captions

NOTE that this
is no cue

first
00:01.000 --> 00:03.000 align:start
<v.loud ANN>Good <00:02.000><c>morning,</c></v>

00:03.100 --> 00:05.500
Tom &amp; Jerry. 42

NOTE another

00:09.000 --> 00:12.000
<v BOB>Is it late?
"""
STM = """;; a comment
talk 1 ANN 1.0 3.0 <o,f0,female> Good(2) morning, {breath}
talk 1 BOB 9 12 <o> { Is / 's } it (late)?
talk 1 ANN 3.1 5.5 Tom & Jerry. <sil> 42
talk 1 inter_segment_gap 5.5 9 <o,,unknown> ignore_time_segment_in_scoring
"""
ASS = r"""[Script Info]
Title: A talk
ScriptType: v4.00+

[V4+ Styles]
Format: Name, Fontname, Fontsize
Style: Default,Arial,20

[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
Dialogue: 0,0:00:09.00,0:00:12.00,Default,BOB,0,0,0,,Is it\N{\i1}late{\i0}?{ask Tom}
Comment: 0,0:00:06.00,0:00:08.00,Default,BOB,0,0,0,,An old line
Dialogue: 0,0:00:01.00,0:00:03.00,Default,ANN,0,0,0,,{\an8}Good\hmor{\b1}ning,
Dialogue: 1,0:00:01.00,0:00:03.00,Default,ANN,0,0,0,,{\blur2}Good\hmorning,
Dialogue: 0,0:00:02.00,0:00:04.00,Signs,,0,0,0,,{\pos(9,9)}Post office
Dialogue: 0,0:00:02.00,0:00:04.00,Default,,0,0,0,Banner;5,Made by fans
Dialogue: 0,0:00:03.10,0:00:05.50,Default,ANN,0,0,0,,{\p1}m 0 0 l 9 9{\p0}Tom & Jerry. 42
"""
SSA = """[Events]
Format: Marked, Name, Start, End, Text
Dialogue: Marked=0,,0:00:01.00,0:00:05.50,ANN: Good morning, Tom & Jerry. 42
Dialogue: Marked=0,,0:00:09.00,0:00:12.00,BOB: Is it late?
"""
WANTED = [("Good morning, Tom & Jerry. 42", "ANN", 0.9, 5.6), ("Is it late?", "BOB", 8.9, 12.1)]


GRID = grid(
    **{"ANN - words": [(1, 3, "Good morning,"), (3, 3.1, "sp"), (3.1, 5.5, "Tom & Jerry. 42")]},
    **{"ANN - phones": [(1, 2, "G")], "BOB": [(9, 12, "Is it late?")]},
)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("talk.srt", SRT),
        ("TALK.en.SRT", "\ufeff" + SRT.replace("\n", "\r\n")),
        ("talk.wav.srt", "A title\n\n" + SRT.replace(",", ".", 2).replace("\n\n", "\n\n\n")),
        ("talk.srt", SRT.replace("\n\n", "\n").replace("-->", "->")),
        ("talk.srt", re.sub(r"(?m)^\d\n", "", SRT)),
        ("talk.vtt", VTT),
        ("talk.ass", ASS),
        ("talk.ssa", SSA),
        ("talk.stm", STM),
        ("all.stm", STM),
        ("talk.TextGrid", GRID.rstrip().replace("\n", " \r")),
        ("talk.TextGrid", GRID),
    ],
)
def test_each_kind_of_file_gives_the_same_utterances(tmp_path, name, text):
    (found,) = cut_all(tmp_path, {"talk.wav": NOISE, name: text})
    assert told(found) == WANTED


def test_what_an_ass_file_holds_besides_speech_is_named(tmp_path):
    with recording() as read:
        cut_all(tmp_path, {"talk.wav": NOISE, "talk.ass": ASS})
    assert [text.partition(" not used")[0] for text in read.remarks] == [
        "its Comment lines are",
        'its style "Signs" is',
        'its style "Default (signs)" is',
    ]


def test_captions_that_roll_say_each_line_once(tmp_path):
    lines, cues = ["so today we", "talk about no", "no", "and about yes"], []
    for number, (before, line) in enumerate(zip([" ", *lines], lines, strict=False)):
        cues.append(f"00:0{2 * number}.000 --> 00:0{2 * number + 1}.990\n{before}\n<c>{line}</c>\n")
        cues.append(f"00:0{2 * number + 1}.990 --> 00:0{2 * number + 2}.000\n{line}\n \n")
    (found,) = cut_all(tmp_path, {"talk.wav": NOISE, "talk.vtt": "\n".join(["WEBVTT\n", *cues])})
    assert told(found) == [(" ".join(lines), "", 0, 8.09)]


def test_what_cannot_be_an_utterance_is_listed(tmp_path):
    spans = [("A", 1, 4), ("B", 3, 6), ("A", 8, 8.3), ("B", 10, 28), ("A", 29, 40)]
    text = "".join(f"t 1 {who} {start} {end} said {start}\n" for who, start, end in spans)
    (found,) = cut_all(tmp_path, {"t.wav": NOISE, "t.stm": text})
    assert [piece[1] for piece in told(found)] == [OVERLAP, OVERLAP, TOO_SHORT, "B", PAST_THE_END]
    assert [row.speaker for row in rows_of(found)] == ["t/B"]


def test_cues_are_not_joined_across_a_long_gap(tmp_path):
    (found,) = cut_all(
        tmp_path, {"t.wav": NOISE, "t.srt": as_srt([(1, 1.4, "No."), (5, 8, "So.")])}
    )
    assert told(found) == [("No.", TOO_SHORT, 1, 1.4), ("So.", "", 4.9, 8.1)]


def test_a_cue_within_another_is_someone_elses(tmp_path):
    cues = [(1, 6, "A long remark."), (2, 3.5, "No!"), (8, 10, "Next."), (13, 28, "It stays.")]
    srt = as_srt([*cues, (16, 18, "Last.")])
    (found,) = cut_all(tmp_path, {"t.wav": NOISE, "t.srt": srt})
    assert [piece[1] for piece in told(found)] == [OVERLAP, OVERLAP, "", ""]


def test_two_speakers_with_the_same_times_overlap(tmp_path):
    text = "t 1 ann 1 4 one\nt 1 bo 1 4 two\nt 1 bo 6 8 three\n"
    (found,) = cut_all(tmp_path, {"t.wav": NOISE, "t.stm": text})
    assert told(found) == [("one two", OVERLAP, 1, 4), ("three", "bo", 5.9, 8.1)]


def test_one_stm_file_serves_each_recording_that_it_names(tmp_path):
    text = "".join(f"{name} 1 ann 1 4 this is {name}\n" for name in "abcd")
    files = {f"{name}.wav": NOISE for name in "abc"} | {"a.stm": text, "c.srt": SRT}
    with recording() as read:
        found = cut_all(tmp_path, files)
    assert [told(each)[0][0] for each in found] == ["this is a", "this is b", WANTED[0][0]]
    assert [text[:33] for text in read.remarks] == ["its lines about c, d are not used"]


def test_a_video_is_cut_on_its_own_clock_and_not_in_its_gaps(tmp_path):
    first, second = NOISE[:64000], NOISE[64000:128000] / 2
    video = media_files.save_timed(tmp_path / "talks/t.mp4", [(3, first), (12, second)], (0, 17))
    cues = [(3.2, 6.8, "Loud."), (9, 10.5, "Lost."), (12.2, 15.8, "Soft.")]
    (found,) = cut_all(tmp_path, {"t.srt": as_srt(cues)})
    assert [piece[:2] for piece in told(found)] == [
        ("Loud.", ""),
        ("Lost.", IN_A_GAP),
        ("Soft.", ""),
    ]
    levels = [read_audio(video, round(row.start * 16000), 56000)[0].std() for row in rows_of(found)]
    assert levels == pytest.approx([0.1, 0.05], rel=0.2)


def test_teams_counts_milliseconds_with_no_zeros_in_front(tmp_path):
    vtt = "WEBVTT\n\n0:0:1.80 --> 0:0:3.500\nOne.\n\n0:0:7.0 --> 0:0:9.60\nTwo.\n"
    (found,) = cut_all(tmp_path, {"t.wav": NOISE, "t.vtt": vtt})
    assert told(found) == [("One.", "", 0.98, 3.6), ("Two.", "", 6.9, 9.16)]


def test_each_side_of_a_call_is_cut_alone(tmp_path):
    files = {"t.wav": np.stack([NOISE, NOISE / 2], 1), "t.stm": "t A ann 1 4 hi\nt B bo 3 6 ho\n"}
    rows = rows_of(cut_all(tmp_path, files)[0], "en")
    assert [(row.id, row.channel) for row in rows] == [("t-00000900A", "A"), ("t-00002900B", "B")]


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("talk.srt", SRT.replace("00:00:05,500", "00:0"), r"line 6: .* is not a cue's times"),
        ("talk.srt", SRT[: SRT.index(" --> 00:00:12")], r"line 16: .* is not a cue's times"),
        ("talk.srt", SRT.replace("00:00:05,500", "00:00:02,000"), "line 6: the cue ends before"),
        ("talk.srt", "<html>Not found</html>", "no cue with times"),
        ("talk.srt", "a\0b\0", "line 1 holds a NUL byte, as UTF-16"),
        ("talk.stm", STM.replace("9 12", "9"), "line 3 is not FILE CHANNEL"),
        ("talk.TextGrid", GRID[:60], "no whole TextGrid"),
        ("talk.TextGrid", GRID[: GRID.rindex("9")], 'tier "BOB" has 0 of its 2 entries'),
        ("talk.TextGrid", GRID[: GRID.rindex('"Int')], "it has 2 of its 3 tiers"),
        ("talk.TextGrid", GRID.replace("3.1", "soon", 1), "as far as line 16\\."),
        ("talk.ass", ASS.replace("0:00:12.00", "soon"), 'line 11: "soon" is no time'),
        ("talk.ass", ASS.replace(r"\N", "\n"), "line 12: .* is no event"),
        ("talk.ass", ASS[: ASS.rindex("ANN")], "line 17 lacks some of"),
        ("talk.vtt", VTT.replace("Kind: ", "X-TIMESTAMP-MAP="), "line 2 is not X-TIMESTAMP-MAP"),
        ("talk.srt", re.sub(r"(-->.*\n)", r"\1早上好。\n", SRT), "a line in each of two scripts"),
        ("talk.txt", "Good morning.", "set `segment.model` to a CTC model"),
        ("other.txt", "Good morning.", "put its subtitles or its transcript beside it"),
    ],
)
def test_a_text_that_cannot_be_used_is_named_with_its_cause(tmp_path, name, text, said):
    (found,) = cut_all(tmp_path, {"talk.wav": NOISE, name: text})
    assert not rows_of(found) and re.search(said, ": ".join(found.fault))
    assert "talk." in (found.text_file or found.audio)


def test_the_language_chooses_among_subtitles_and_the_rest_is_named(tmp_path):
    files = {
        "talk.wav": NOISE,
        "talk.de.srt": "",
        "talk.en-GB.srt": SRT,
        "talk.docx": "",
        "x.srt": "",
    }
    assert "set `segment.language`" in cut_all(tmp_path, files)[0].fault[1]
    with recording() as read:
        assert told(cut_all(tmp_path, files, segment={"language": "en"})[0]) == WANTED
    named = {place.rpartition("/")[2] for places in read.remarks.values() for place in places}
    assert named == {"talk.de.srt", "talk.docx", "x.srt"}


@needs_shared
def test_a_real_textgrid_keeps_its_speakers(tmp_path):
    corpus = Corpus(format="recordings", path=SHARED / "formats/audio/michaelandsickmichael.wav")
    (found,) = recordings_of(corpus, "train")
    rows = rows_of(Segmenter(corpus, tmp_path, None, None).cut(found, False))
    assert {row.speaker for row in rows} == {"michael", "sickmichael"}
    assert rows[0].text.startswith("this is the acoustic corpus") and "who cares" in rows[0].text


def digits(first, number):
    """A recording of the sample's utterances with a second between them, and its cues."""
    rows = list(csv.DictReader((SAMPLE / "train.csv").read_text().splitlines()))[first:][:number]
    parts, cues, clock = [], [], 0
    for row in rows:
        parts += [np.zeros(16000), resample(*read_audio(SAMPLE / row["audio"]), 16000)]
        cues.append((clock + 1, clock := clock + 1 + len(parts[-1]) / 16000, row["text"]))
    return np.concatenate([*parts, np.zeros(16000)]), cues


def as_srt(cues):
    return "".join(f"00:{start:06.3f} --> 00:{end:06.3f}\n{text}\n\n" for start, end, text in cues)


def test_the_voice_detector_finds_each_utterance():
    sound, cues = digits(0, 5)
    found = segmenter.voiced(np.array_split(sound.astype("f"), 7), 15)
    assert all(any(a - 0.3 < p.start and p.end < b + 0.3 for a, b, _ in cues) for p in found)
    assert all(any(a < p.end and p.start < b for p in found) for a, b, _ in cues)


def test_a_label_that_changes_at_a_second_hearing_is_dropped():
    class Listener:
        rate = 16000
        answers = iter([["I have 2 dogs", "thank you", "a"], ["i have two dogs.", "bye now", "a"]])

        def texts(self, audio, languages):
            return next(self.answers)

        def labels(self, audio, languages):
            return [(text, None, False) for text in self.texts(audio, languages)]

    found = segmenter.pseudo_label([Piece("", 0, 2)] * 3, [NOISE[:99]] * 3, Listener(), "")
    assert [piece.left_out for piece in found] == ["", DOUBTFUL, DOUBTFUL]


@pytest.mark.parametrize("family", ["conformer_ctc", "wav2vec2"])
def test_windows_give_a_frame_for_each_step_of_the_audio(tmp_path, family):
    from support import published

    published.ctc_model(tmp_path) if family == "wav2vec2" else saved(family, tmp_path)
    recognizer, sound = OfflineRecognizer(tmp_path), np.tile(NOISE, 2).astype("f")
    whole, parted = (recognizer.posteriors(np.array_split(sound, parts)) for parts in (1, 41))
    assert len(whole.tokens_tk) * whole.frame_seconds == pytest.approx(60, abs=0.1)
    assert np.array_equal(whole.costs_tk, parted.costs_tk)


def test_a_model_hears_a_recording_once_whatever_its_text(tmp_path, monkeypatch):
    saved("conformer_ctc", tmp_path / "model")
    recognizer, calls = OfflineRecognizer(tmp_path / "model"), []
    listen = recognizer.posteriors
    monkeypatch.setattr(recognizer, "posteriors", lambda blocks: calls.append(1) or listen(blocks))
    for sound, text, digest, wanted in (
        *((NOISE, "One.", "a", 1), (NOISE, "Two.", "a", 1)),
        *((NOISE / 2, "Two.", "a", 2), (NOISE / 2, "Two.", "b", 3)),
    ):
        cut_all(tmp_path, {"talk.wav": sound, "talk.txt": text}, Model(recognizer, digest))
        assert len(calls) == wanted
    (scored,) = cut_all(tmp_path / "test", {"talk.wav": NOISE}, Model(recognizer, "a"), True)
    assert "a model's labels are never scored" in scored.fault[1]


def test_a_recording_with_no_text_and_no_speech_is_named_and_is_no_fault(tmp_path):
    saved("conformer_ctc", tmp_path / "model")
    labeller = Model(OfflineRecognizer(tmp_path / "model"), "a")
    with recording() as log:
        (quiet,) = cut_all(tmp_path / "calls", {"quiet.wav": NOISE}, labeller)
    assert not quiet.fault and any("no speech was sure" in remark for remark in log.remarks)


def test_after_an_upgrade_only_what_decodes_otherwise_is_heard_again(tmp_path, monkeypatch):
    stretches = {"even": [(0, NOISE[:64000])], "late": [(3, NOISE[:64000])]}
    corpus = Corpus(format="recordings", path=tmp_path / "talks")
    for name, sound in stretches.items():
        media_files.save_timed(corpus.path / f"{name}.mp4", sound, (0, 8))

    def heard_afresh():
        names = []
        for found in recordings_of(corpus, "train"):
            os.utime(found.audio, ns=(0, found.audio.stat().st_mtime_ns + 1))  # to decode it again
            sound = Sound(found, None, tmp_path / "memory")
            sound.remembered("heard", "model", lambda name=found.name: names.append(name) or {})
        return names

    with monkeypatch.context() as before:
        before.setattr("voxloom.corpus.segmenting.recordings.DECODER_VERSION", None)
        before.setattr("voxloom.audio.media.TIMESTAMPED", ())
        assert heard_afresh() == ["even", "late"]
    assert heard_afresh() == ["late"]
    assert heard_afresh() == []


def test_a_model_must_not_wait_for_the_corpus_that_it_cuts(workspace):
    workspace.config["corpora"]["digits"]["audit"] = {"model": "second"}
    workspace.config["experiments"]["second"] = {
        "pretrained": "asr",
        "corpus": "digits",
        "train": False,
    }
    with pytest.raises(VoxloomError, match=r"digits\.audit\.model` is second, which is trained on"):
        _ = workspace.project


@pytest.mark.long
@pytest.mark.forks
def test_a_folder_of_recordings_becomes_a_scored_model(workspace):
    folder, said = workspace.folder / "talks", []
    for number, suffix in enumerate([".m4a", ".mp4", ".webm", ".flac"]):
        sound, cues = digits(8 * number, 8)
        path = lay_out(folder, {f"{number}.srt": as_srt(cues)}) / f"{number}{suffix}"
        if suffix == ".flac":
            soundfile.write(path, sound, 16000)
        else:
            media_files.save(path, resample(sound, 16000, 48000), video_seconds=suffix == ".mp4")
        said += [text for *_, text in cues]
    lay_out(folder, {"broken.mp4": "half a download", "broken.srt": SRT})
    corpus = {"format": "recordings", "path": "talks", "max_rejected": 0.2}
    workspace.config["corpora"]["talks"] = corpus | {
        "segment": {"min_seconds": 0.2, "max_seconds": 6}
    }
    workspace.config["experiments"] = {"asr": experiment(corpus="talks")}
    workspace.snakemake_command()  # which writes the config
    assert "snakemake manifests" in workspace.voxloom("plan", ok=False)
    output, paths = workspace.snakemake(), workspace.project.paths
    assert "talks/broken.mp4: FFmpeg says" in output
    assert "Where the minutes went" in paths.report.read_text()

    def splits():
        return [
            list(read_cuts(paths.manifest("talks", split))) for split in ("train", "valid", "test")
        ]

    before = splits()
    assert [len({cut.audio.source for cut in cuts}) for cuts in before] == [2, 1, 1]
    texts = [cut.text for cut in sorted(cut for cuts in before for cut in cuts)]
    assert "".join(texts).replace(" ", "") == "".join(said).replace(" ", "")
    assert "Nothing to be done" in workspace.snakemake()
    assert "All prepared data is in use" in workspace.voxloom("clean")

    workspace.config["corpora"]["talks"]["shards"] = 1
    workspace.snakemake("manifests")
    assert splits() == before
    (folder / "3.srt").write_text((folder / "3.srt").read_text().replace("\n\n", " indeed\n\n"))
    workspace.snakemake("manifests")
    assert sum(cut.text.count("indeed") for cuts in splits() for cut in cuts) == 8
